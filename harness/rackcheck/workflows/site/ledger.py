"""Opens a site's file, its history and its ledger, and sets aside a run that is lost."""

import getpass
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

from rackcheck.engine import catalogue
from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.catalogue import load as load_plugins
from rackcheck.engine.planner import requirements_of
from rackcheck.ledger.events import RunEvents
from rackcheck.ledger.ledger import Ledger
from rackcheck.model.criteria import Criteria
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.site import Site
from rackcheck.model.site_status import LostRun
from rackcheck.model.waiver import Withdrawal
from rackcheck.store import settings
from rackcheck.store.history import History
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.results import SiteReader, judge_folder

__all__ = ["load_plugins", "open_site"]


def open_site(path: Path, text: str | None = None) -> SiteFile:
    """The site with its criteria, and with the plugins that it names loaded."""
    site = settings.load_site(path, text)
    catalogue.load(site.site.plugins)
    return site


def open_history(site: SiteFile, read_only: bool = False) -> History:
    """The site's runs as today's judge finds them, with those that are still going or were killed."""
    return History(site, SiteReader(site.site, read_only), read_only)


def open_ledger(site: SiteFile, history: History, own: RunEvents | None = None, now: datetime | None = None) -> Ledger:
    """`own` is a run that is being signed or retested. It counts even if the site's runs folder lacks it."""
    runs: Iterable[RunEvents] = history.events()
    if own:
        runs = [*(run for run in runs if run.run != own.run), own]
    today = (now or time_at(site, history)).date()
    return ledger_of(site.site, site.criteria, runs, today, own.run if own else "", history.withdrawals())


def ledger_of(
    site: Site,
    criteria: Criteria,
    runs: Iterable[RunEvents],
    today: date,
    prefer: str = "",
    withdrawals: Sequence[Withdrawal] = (),
) -> Ledger:
    requirements = requirements_of(site, criteria)
    return Ledger(
        runs, site, criteria, catalogue_for(site), today, prefer, requirements=requirements, withdrawals=withdrawals
    )


def time_at(site: SiteFile, history: History) -> datetime:
    """Now. A simulated site's clock may be ahead."""
    now, simulator = datetime.now(UTC).replace(microsecond=0), site.site.simulator
    virtual = simulator and (simulator.start or history.last_ended())
    return max(now, virtual.replace(tzinfo=virtual.tzinfo or UTC)) if virtual else now


def withdraw_waiver(run: RunFolder, part: str, reason: str) -> list[Withdrawal]:
    """A sealed run cannot change, so the site keeps the record. What the waiver covered is open again."""
    site = open_site(run.site_file())
    history, now = open_history(site), datetime.now(UTC).replace(microsecond=0)
    in_force = open_ledger(site, history).policy.waivers
    waivers = [waiver for waiver in in_force if waiver.part == part]
    if not waivers:
        others = f"; {suggest(part, [each.part for each in in_force])}" if in_force else ""
        raise InputError(f"--withdraw: no waiver of {part} is in force{others}")
    if not reason.strip():
        raise InputError("--withdraw needs a --reason")
    withdrawals = [Withdrawal(part, each.recorded, reason.strip(), getpass.getuser(), now) for each in waivers]
    history.withdraw(withdrawals)
    return withdrawals


def set_aside(site: SiteFile, name: str, reason: str) -> LostRun:
    """Lets the site be certified without a run that is lost. The certificate says so."""
    history = open_history(site)
    lost = {key: run for run in history.lost() for key in (run.folder, run.run)}
    run = lost.get(name) or lost.get(Path(name).name)
    if run is None:
        others = f"; {suggest(name, lost)}" if lost else ""
        raise InputError(f"--set-aside: {name} is not a lost run, and a run that can be read always counts{others}")
    if _can_be_judged(history.folder / run.folder):
        raise InputError(f"{run.folder}: its evidence is whole; make its results again with rackcheck score")
    run = replace(
        run, reason=" ".join(reason.split()), by=getpass.getuser(), recorded=datetime.now(UTC).replace(microsecond=0)
    )
    history.set_aside(run)
    return run


def _can_be_judged(path: Path) -> bool:
    try:
        return bool(judge_folder(RunFolder.open(path)).steps)
    except InputError:
        return False
