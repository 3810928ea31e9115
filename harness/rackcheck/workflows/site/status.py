"""Rolls a site's runs into its status and its two pages: where each rack stands, and what blocks the certificate."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rackcheck import __version__
from rackcheck.ledger import campaign, service
from rackcheck.ledger.events import RunEvents
from rackcheck.ledger.failure_history import earlier_failures, one_for_each_swap
from rackcheck.ledger.firmware import mixed_firmware
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.standing import Standing, since_basis, standings
from rackcheck.model import coverage, hosts
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Finding, Status, Verdict, host_of
from rackcheck.model.results import Results
from rackcheck.model.site import FABRIC
from rackcheck.model.site_status import Lapsed, LostRun, RackStatus, SiteStatus, Stage
from rackcheck.model.wording import some_of
from rackcheck.report.html import pages
from rackcheck.store import files, settings
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.results import SiteReader
from rackcheck.workflows.setup.pins import PIN_AGAIN, pin_faults
from rackcheck.workflows.site.ledger import open_history, open_ledger, time_at
from rackcheck.workflows.site.peers import compare_accepted

ResultsOf = Callable[[RunEvents], Results]


def status_of(site: SiteFile) -> SiteStatus:
    history, reader = open_history(site), SiteReader(site.site)
    now = time_at(site, history)

    def results_of(run: RunEvents) -> Results:
        return reader.results(RunFolder(history.folder / run.folder))

    against_the_pin = [f"{fault}; {PIN_AGAIN}" for fault in pin_faults(site)]
    ledger = open_ledger(site, history, now=now)
    status = status_from(ledger, results_of, history.lost(), [*mixed_firmware(ledger), *against_the_pin])
    return replace(status, made=now, summary=campaign.summary_of(ledger))


def status_from(
    ledger: Ledger, read: ResultsOf, lost: Sequence[LostRun] = (), of_today: Sequence[str] = ()
) -> SiteStatus:
    """`of_today` are obstacles to a new certificate, which take nothing from one that was made."""
    site, criteria, by_name = ledger.site, ledger.criteria, {run.run: run for run in ledger.runs}
    results_of = cache(lambda run: read(by_name[run]))
    of_racks, of_fabrics = standings(ledger)
    units = {rack.name: rack.unit for rack in site.racks}
    consistency = compare_accepted(ledger, results_of)
    racks = [_unless_slow(each, _shown(ledger, each, units[each.name], results_of), consistency) for each in of_racks]
    fabrics = [_shown(ledger, each, each.name, results_of) for each in of_fabrics]
    used = [results_of(run) for run in cited_runs(racks, fabrics)]
    accepted = {each.name: results_of(each.basis.run) for each in of_racks if each.basis and each.is_accepted}
    fabric_run = next((results_of(each.basis.run) for each in of_fabrics[-1:] if each.basis and each.is_accepted), None)
    obstacles = (
        *(
            f"{each.name}: {reason}; {_next_step(ledger, each, each.lapsed)}"
            for each in (*racks, *fabrics[-1:])
            if each.lapsed
            for reason in each.lapsed.reasons
        ),
        *_unsigned(racks, fabrics, any(each.was_accepted for each in of_fabrics[-1:])),
        *(f"{owed.part} owes {owed.what}" for each in racks for owed in each.owed),
        *(
            f"{rack.name} is in_service, and has no signed acceptance"
            for rack, each in zip(site.racks, racks, strict=True)
            if rack.in_service and not each.in_service
        ),
        *of_today,
        *(run.in_words for run in lost if run.reason is None),
    )
    waivers = tuple(
        dict.fromkeys(waiver for own in used for waiver in by_name[own.run].waivers if waiver not in ledger.withdrawn)
    )
    if any(each.stage is Stage.REJECTED for each in (*racks, *fabrics)):
        verdict = Verdict.REJECTED
    elif obstacles:
        verdict = Verdict.INCOMPLETE
    else:
        verdict = Verdict.ACCEPTED_WITH_WAIVERS if waivers else Verdict.ACCEPTED
    left_out = (each for own in used for each in own.not_tested if each.left_out)
    failures = [failure for subject in ledger.subjects for failure in ledger.failures(subject)]
    return SiteStatus(
        site=site.name,
        generation=site.generation,
        simulated=site.simulator is not None,
        verdict=verdict,
        criteria_digest=criteria.digest,
        racks=tuple(racks),
        fabrics=tuple(fabrics),
        consistency=consistency,
        obstacles=obstacles,
        provisional=tuple(sorted({name for own in used for name in own.provisional})),
        waivers=waivers,
        not_tested=tuple(dict.fromkeys(f"{each.what}: {each.reason}" for each in left_out)),
        judged_by=__version__,
        earlier_failures=earlier_failures(failures, ledger.policy.waivers),
        lost_runs=tuple(lost),
        repairs=one_for_each_swap(
            each.change for rack in units for each in ledger.changes(rack) if each.change.is_repair
        ),
        expiring=tuple(waiver for waiver in ledger.policy.waivers if waiver.ends_soon(ledger.today)),
        required_roles=site.signoff.roles,
        not_examined=coverage.of_site(accepted, fabric_run, consistency),
        soak_hours=ledger.policy.soak_hours,
        criteria_soak_hours=criteria.method.soak_hours,
        unsoaked=tuple(rack for rack, results in accepted.items() if results.planned_soak_hours == 0),
    )


def _next_step(ledger: Ledger, rack: RackStatus, lapsed: Lapsed) -> str:
    if not rack.in_service:
        return f"retest {lapsed.folder}"
    trays = ledger.site.rack_of
    if any(host_of(item.part) in trays for item in rack.open_items):
        return "repair the tray, and retest it"
    return f"once it is repaired and idle, test it with run --profile nightly --rack {rack.name}"


def cited_runs(racks: Sequence[RackStatus], fabrics: Sequence[RackStatus]) -> list[str]:
    """The site's own run covers every unit, so a unit's is cited only if it is signed."""
    cited = (*racks, *(each for each in fabrics if each.name == FABRIC or each.signers))
    return list(dict.fromkeys(each.lapsed.run if each.lapsed else each.run for each in cited if each.run))


def _shown(ledger: Ledger, standing: Standing, unit: str, results_of: Callable[[str], Results]) -> RackStatus:
    """A rack or a fabric, with the run that it stands on, or else the last that has failed it since."""
    found = {(each.item.part, each.item.code): each.item for each in standing.open_failures}
    if (basis := standing.basis) is None:
        return RackStatus(standing.name, unit, standing.stage, open_items=tuple(found.values()))
    results = results_of(basis.run)
    rack = results.racks.get(standing.name)
    own = [item for item in results.diagnoses if (standing.name in item.racks if rack else not item.racks)]
    lapsed = None
    if standing.was_accepted and not standing.is_accepted:
        failing = min((each.seen for each in standing.open_failures), default=None)
        reasons = (*since_basis(ledger, standing), *(each.words for each in standing.changed_requirements))
        lapsed = Lapsed(basis.run, basis.folder, results.ended, basis.signers, reasons, failing)
    elif not standing.is_accepted and any(signer.acceptance for signer in basis.signers):
        # It was signed as accepted, and today's judge finds otherwise in the same evidence.
        faults = [f"{item.part} ({item.cause})" for item in own if not item.status.good]
        reason = f"judged again by rackcheck {__version__}, its evidence shows {some_of(faults) or 'a missing test'}"
        lapsed = Lapsed(basis.run, basis.folder, results.ended, basis.signers, (reason,), None)
    failed_in = {each.runs[-1] for each in standing.open_failures} if lapsed else ()
    shown = next((run for run in reversed(ledger.runs) if run.run in failed_in and run.ended > basis.started), basis)
    return RackStatus(
        standing.name,
        unit,
        standing.stage,
        shown.run,
        shown.dated + (shown.ended - shown.started),
        tuple(({(item.part, item.code): item for item in own if not item.status.good} | found).values()),
        shown.signers,
        rack.scale_up_score if rack else None,
        rack.scale_out_score if rack else None,
        shown.folder,
        basis.missing_roles if basis.signers else (),
        lapsed,
        standing.in_service,
        standing.owed,
        tuple(service.since_signing(ledger, ledger.site.rack_of[rack.trays[0]], basis))
        if rack and standing.in_service
        else (),
        rack.scale_up_tests if rack else (),
        rack.scale_out_tests if rack else (),
    )


def _unless_slow(standing: Standing, shown: RackStatus, consistency: Sequence[Finding]) -> RackStatus:
    """An accepted rack that the later deliveries show to be slow is rejected."""
    reasons = [each.message for each in consistency if each.status is Status.FAIL and shown.name in (each.racks or ())]
    if not reasons or not (basis := standing.basis):
        return shown
    lapsed = Lapsed(
        basis.run, basis.folder, basis.dated + (basis.ended - basis.started), basis.signers, (reasons[0],), None
    )
    return replace(shown, stage=Stage.REJECTED, lapsed=lapsed)


def _unsigned(racks: Sequence[RackStatus], fabrics: Sequence[RackStatus], has_passed: bool) -> Iterator[str]:
    """`has_passed` is whether the fabric's run was good throughout, so that it lacks only signatures."""

    def words(each: RackStatus) -> str:
        roles = f" by {' and '.join(each.missing_roles)}" if each.missing_roles else ""
        return (
            f"{each.stage} since it was signed"
            if each.lapsed and each.lapsed.signers
            else f"{each.stage}, not signed{roles}"
        )

    behind = defaultdict(list)
    for each in (each for each in racks if each.stage is not Stage.SIGNED):
        behind[words(each)].append(each.name)
    yield from (f"{hosts.fold(names)}: {said}" for said, names in behind.items())
    for each in fabrics:
        if each.name == FABRIC and each.stage is not Stage.SIGNED:
            waits = not each.lapsed and each.stage in (Stage.INCOMPLETE, Stage.ACCEPTED) and not has_passed
            advice = "; it needs a run in which every rack passes" if waits else ""
            yield f"the fabric of the whole site: {words(each)}{advice}"
        elif each.stage in (Stage.REJECTED, Stage.INCOMPLETE):
            yield f"the fabric of {each.name}: {each.stage}"


_OWNER = ".pages.json"


@dataclass(frozen=True)
class _Owner:
    """The site whose pages are status.html and index.html."""

    site: str
    simulated: bool
    site_file: str
    format: int = 1


def page_suffix(site: SiteFile) -> str:
    """Nothing for the first site to use a runs folder. The pages of any other that shares it bear its name."""
    path = site.runs / _OWNER
    own = _Owner(site.site.name, site.site.simulator is not None, str(site.path.resolve()))
    try:
        owner = files.read_json(path, _Owner)
    except InputError:
        owner = None
    # A site that is renamed keeps its file, and one that is moved keeps its name.
    if owner is None or owner.site_file == own.site_file or (owner.site, owner.simulated) == (own.site, own.simulated):
        if owner != own:
            with suppress(OSError):
                files.write(path, files.to_json(own))
        return ""
    name = re.sub(r"[^a-z0-9]+", "-", own.site.lower()).strip("-")[:40]
    return f"-{name}-{hashlib.sha256(repr((own.site, own.simulated)).encode()).hexdigest()[:6]}"


def write(site: SiteFile) -> tuple[SiteStatus, Path]:
    """Gives the status, and where its page is."""
    status, suffix = status_of(site), page_suffix(site)
    page = site.runs / f"status{suffix}.html"
    files.write(page, pages.render_status(status, page_suffix=suffix))
    index = pages.render_index(status, open_history(site).every_run(), suffix)
    files.write(site.runs / f"index{suffix}.html", index)
    return status, page


def refresh(site_path: Path, observer: Observer) -> None:
    """Writes the site's pages again after paperwork, if it has any. The paperwork stands, whatever comes of this."""
    try:
        site = settings.load_site(site_path) if site_path.is_file() else None
        if site and any(site.runs.glob("status*.html")):
            write(site)
    except (InputError, OSError) as error:
        observer.warn(f"the site's status page could not be written again: {error}")
