"""Compares what a run or a certificate stored with what its evidence gives today."""

from collections import Counter
from dataclasses import dataclass, field

from rackcheck import __version__
from rackcheck.engine.judge import judge
from rackcheck.engine.stored_findings import judge_digest, unknown_checks
from rackcheck.model.finding import Status
from rackcheck.model.results import Results
from rackcheck.model.site_status import SiteStatus
from rackcheck.store import attachments
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.results import on_every_core, open_contents


@dataclass(frozen=True)
class Differences:
    differences: list[str] = field(default_factory=list)
    """Any of these means that it does not verify."""
    notes: list[str] = field(default_factory=list)
    unjudged: tuple[str, ...] = ()
    """The checks of plugins that are not loaded. Their findings were taken as stored."""
    is_another_judges: bool = False


def compare_certificate(stored: SiteStatus, again: SiteStatus) -> Differences:
    if again.verdict is stored.verdict:
        return Differences()
    return Differences([f"its runs now give {again.verdict}, not {stored.verdict}", *again.obstacles])


def compare_run(stored: Results, folder: RunFolder, observer: Observer) -> Differences:
    """Results of another release need only give the same verdicts. Those of this one must be the same throughout."""
    contents = open_contents(folder)
    unloaded, is_another_judges = unknown_checks(contents.plan), stored.judge != judge_digest()
    with on_every_core(contents, observer):
        fresh = judge(contents.beside(stored) if unloaded else contents)
    notes = []
    if unloaded:
        flags = " ".join(f"--plugin {name}" for name in contents.plan.site.plugins)
        fix = f"With their package, add {flags}" if flags else "This rackcheck does not have them"
        notes.append(f"not judged again, and taken as stored: {', '.join(unloaded)}. {fix}")
    if faults := _attachment_faults(stored, folder):
        return Differences(faults, notes, unloaded)
    verdicts = _differences(_verdicts(stored), _verdicts(fresh))
    others = _differences(_findings(stored), _findings(fresh))
    if verdicts and is_another_judges:
        return Differences([*verdicts, *_found_today(fresh)], notes, unloaded, is_another_judges)
    if verdicts or not (is_another_judges or unloaded):
        return Differences([*verdicts, *others], notes, unloaded)
    if others:
        # Other checks depend on a plugin's too: preflight looks for its programs, and counters are read after its load.
        by = f"rackcheck {stored.judged_by}{' with its plugins' if unloaded else ''}"
        notes += [f"{by} judged it; {__version__} gives the same verdicts, from other findings", *others]
    return Differences([], notes, unloaded, is_another_judges)


def _found_today(results: Results) -> list[str]:
    items = [f"{item.part}: {item.cause}: {item.detail}" for item in results.diagnoses if not item.status.good]
    missing = (f"{f.where}: {f.check}: {f.message}" for f in results.findings if f.status is Status.SKIPPED)
    return [f"found now: {each}" for each in items or missing]


def _attachment_faults(stored: Results, folder: RunFolder) -> list[str]:
    """Attachments that are missing, changed, or listed wrongly in the results."""
    faults = [
        f"{each.path} is not the file that was attached: put that back" for each in attachments.altered(folder.path)
    ]
    if stored.attachments != attachments.listed(folder.path):
        faults.append(f"the results do not list what {attachments.LIST} does")
    return faults


def _verdicts(results: Results) -> Counter[str]:
    return Counter(
        [
            *(f"{name} is {verdict or 'not tested'}" for name, verdict in results.verdicts.items()),
            f"simulated is {results.simulated}",
            f"the criteria are {results.criteria_digest[:12]}",
        ]
    )


def _findings(results: Results) -> Counter[str]:
    return Counter(
        f"{f.check} of {f.where} is {f.status}" + (f" at {f.value:g}" if f.value is not None else "")
        for f in results.findings
    )


def _differences(was: Counter[str], now: Counter[str]) -> list[str]:
    return [f"stored: {each}" for each in was - now] + [f"judged now: {each}" for each in now - was]
