"""The site certificate's folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from rackcheck.ledger.events import PartsSeen, RunEvents
from rackcheck.ledger.ledger import Ledger
from rackcheck.model.artifacts import fleet_of, without_failed_pairs
from rackcheck.model.finding import Place
from rackcheck.model.rack_sheet import RackSheet
from rackcheck.model.results import Results
from rackcheck.model.site_status import SiteStatus
from rackcheck.model.waiver import Withdrawal
from rackcheck.report.html.pages import render_status
from rackcheck.report.rack_sheet import HEADLINES, sheet_of
from rackcheck.store import criteria_file, files, seal
from rackcheck.store.migrations import certificates as migrations
from rackcheck.store.run_folder import REPORT, RunFolder
from rackcheck.store.settings import SiteFile, own_criteria_file
from rackcheck.store.site_file import write_copy
from rackcheck.workflows.results import SiteReader, events_in, results_today
from rackcheck.workflows.site.ledger import ledger_of, open_history, open_ledger
from rackcheck.workflows.site.status import cited_runs, status_from

FILE = "certificate.json"
_LEDGER = "ledger.json"


@dataclass(frozen=True)
class _Frozen:
    """The events of the runs that the certificate does not hold, so that its status can be worked out again."""

    today: date = date.min
    site_file: str | None = None
    runs: tuple[RunEvents, ...] = ()
    withdrawals: tuple[Withdrawal, ...] = ()
    format: int = 2


def write(site: SiteFile, status: SiteStatus, folder: Path) -> None:
    """Writes a certificate, with a copy of each signed run so that it verifies anywhere."""
    history = open_history(site)
    ledger, cited = open_ledger(site, history, now=status.made), cited_runs(status.racks, status.fabrics)
    sources = {run.run: history.folder / run.folder for run in ledger.runs if run.run in cited}
    for path in sources.values():
        seal.refuse_if_changed(path)
    reader = SiteReader(site.site)
    runs = {name: reader.results(RunFolder(path)) for name, path in sources.items()}
    status = replace(status, sheets=_sheets(status, runs, ledger))
    others, last = [], dict[str, PartsSeen]()
    for run in ledger.runs:
        new = tuple(seen for seen in run.parts if last.get(seen.rack) != seen or run.imported)
        last |= {seen.rack: seen for seen in new if not run.imported}
        if run.run not in cited:
            others.append(replace(run, parts=new, can_accept=False, fabrics={}, requirements=None))
    with files.new_folder(folder):
        for name, path in sources.items():
            files.copy(path, folder / "runs" / name, RunFolder(path).is_durable)
        write_copy(folder, site.text, site.path)
        own_criteria = own_criteria_file(site.site, site.path)
        files.write(folder / "criteria.toml", criteria_file.criteria_text(site.criteria), source=own_criteria)
        files.write(
            folder / _LEDGER,
            files.to_json(_Frozen(ledger.today, str(site.path.absolute()), tuple(others), history.withdrawals()), None),
        )
        files.write(folder / FILE, files.to_json(status))
        files.write(folder / REPORT, render_status(status, certificate=True))


def _sheets(status: SiteStatus, runs: Mapping[str, Results], ledger: Ledger) -> tuple[RackSheet, ...]:
    """Each rack's page. The fleet is every rack as it was accepted, and the pairs of the fabric's run."""
    accepted = {rack.name: runs[rack.run] for rack in status.racks if rack.run}
    fabric = next((runs[each.run] for each in status.fabrics[-1:] if each.run), None)
    figures = {}
    for results in runs.values():
        for figure in without_failed_pairs(
            (each for each in results.figures if each.name in HEADLINES), results.findings
        ):
            is_of_a_pair = Place.of(figure.where).is_joint
            is_of_a_rack = results.kind_of(figure.where) == "domain" and accepted.get(figure.racks[0]) is results
            if is_of_a_pair or is_of_a_rack:
                figures[figure.name, figure.where] = figure
    fleet = fleet_of(figures.values())
    return tuple(
        sheet_of(
            accepted[rack.name],
            rack.name,
            rack.signers,
            fleet,
            fabric,
            status.not_examined,
            ledger.parts_of(rack.name) if rack.in_service else (),
        )
        for rack in status.racks
        if rack.name in accepted
    )


def runs_in(folder: Path) -> list[RunFolder]:
    return [RunFolder(path) for path in sorted((folder / "runs").glob("*"))]


def site_file(folder: Path) -> Path | None:
    """Where the site file was when the certificate was made, if it says."""
    path = _frozen(folder).site_file
    return Path(path) if path else None


def _frozen(folder: Path) -> _Frozen:
    return files.read_json(folder / _LEDGER, _Frozen) if (folder / _LEDGER).exists() else _Frozen()


def stored_status(folder: Path) -> SiteStatus:
    return migrations.status(files.read_json(folder / FILE, SiteStatus))


def roll_up_again(folder: Path) -> SiteStatus:
    """The status that the certificate's own runs give today."""
    inputs, frozen = RunFolder(folder), _frozen(folder)
    results, events = {}, list(frozen.runs)
    for run in runs_in(folder):
        today = results_today(run)
        results[today.run] = today
        events.append(events_in(run, today))
    return status_from(
        ledger_of(inputs.site(), inputs.criteria(), events, frozen.today, withdrawals=frozen.withdrawals),
        lambda run: results[run.run],
    )
