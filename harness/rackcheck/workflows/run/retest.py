"""Starts a retest of a run, or says what one would cost."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.judge import Contents, foresee_retest, judge
from rackcheck.engine.planner import dry_run_of, rack_hours, requirements_of
from rackcheck.ledger.events import events_of
from rackcheck.ledger.standing import standings
from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Phase, Status, host_of
from rackcheck.model.plan import Plan
from rackcheck.model.results import Results
from rackcheck.model.step import StepKind
from rackcheck.store import settings
from rackcheck.store.history import History
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows import results as run_results
from rackcheck.workflows.observer import SILENT, Observer
from rackcheck.workflows.results import SiteReader, requirements_in
from rackcheck.workflows.run.launchers import Access
from rackcheck.workflows.run.plan import plan_for
from rackcheck.workflows.run.retest_plan import options_for, refuse_if_unlike, retest_from
from rackcheck.workflows.run.start import create_folder, warnings_for
from rackcheck.workflows.run.visit import Concluded, Controls, visit
from rackcheck.workflows.service.return_trays import with_trays_returned
from rackcheck.workflows.service.tray_test import plan_tray_test
from rackcheck.workflows.sign.score import score_by
from rackcheck.workflows.site import baselines
from rackcheck.workflows.site.ledger import open_history, open_ledger
from rackcheck.workflows.site.peers import compare_accepted


@dataclass(frozen=True)
class Forecast:
    """What a retest would do."""

    plan: Plan
    reasons: dict[tuple[str, Phase], list[str]]
    """Why each domain owes each phase."""
    rack_hours: dict[str, float]
    """By domain, if every test passes and no new serial turns up."""
    warnings: list[str]


def retest(
    path: Path | None,
    site: SiteFile,
    repairs: list[str],
    racks: list[str],
    partners: list[str],
    out: Path | None,
    controls: Controls,
    return_drained: bool = False,
    nodes: Sequence[str] = (),
) -> Concluded:
    """With no `path`, it finds the racks' acceptance. The trays of racks in service get a test of their own."""
    history = open_history(site)
    chosen = (path, repairs, racks, nodes, controls.access, controls.observer, return_drained)
    if of_trays := _tray_test(site, history, *chosen):
        return _test_trays(of_trays, site, history, out, controls, return_drained)
    if path is None:
        path, racks = _acceptance_of(site, history, repairs, racks)
    parent = RunFolder.open(path)
    with history.locked():
        if _has_other_criteria(parent, site):
            # Planning first refuses what is wrong with the command, before anything is written.
            racks = list(_plan(parent, site, history, repairs, racks, partners)[0].scope.racks)
            source = settings.own_criteria_file(site.site, site.path)
            parent, history = score_by(path, site.criteria, source, None, None).folder, open_history(site)
            controls.observer.note(f"The criteria have changed, so the run was first judged by them: {parent.path}")
        plan, before, _ = _plan(parent, site, history, repairs, racks, partners)
        controls.observer.retest_planned(plan, before)
        for warning in warnings_for(plan):
            controls.observer.warn(warning)

        def test(held: SiteFile) -> Concluded:
            own = plan if held is site else _plan(parent, held, history, repairs, list(plan.scope.racks), partners)[0]
            return visit(create_folder(history, own, held, out, parent), controls, held, history)

        return with_trays_returned(plan, site, controls, test) if return_drained else test(site)


def _test_trays(
    plan: Plan, site: SiteFile, history: History, out: Path | None, controls: Controls, return_drained: bool
) -> Concluded:
    """It takes no lock of the site, so that a nightly run need not wait for it. The scheduler keeps the two apart."""
    beside = [tray for tray in plan.scope.trays if tray not in plan.scope.serviced]
    company = f"beside {hosts.fold(beside)}" if beside else "alone"
    controls.observer.note(f"{hosts.fold(plan.scope.serviced)} is tested {company}, with {plan.soak_hours:g} h of load")

    def test(held: SiteFile) -> Concluded:
        return visit(create_folder(history, replace(plan, site=held.site), held, out), controls, held, history)

    return with_trays_returned(plan, site, controls, test) if return_drained else test(site)


def _racks_meant(site: SiteFile, path: Path | None, repairs: Sequence[str], racks: Sequence[str]) -> list[str]:
    """Those of --rack, or else of the run, or else of the repairs, or else all."""
    rack_of = site.site.rack_of
    repaired = [rack_of[host].name for text in repairs if (host := host_of(text.partition("=")[0])) in rack_of]
    named = [name for text in racks for name in hosts.expand(text)]
    of_the_run = list(RunFolder.open(path).scope().racks) if path else []
    return named or of_the_run or repaired or [rack.name for rack in site.site.racks if not rack.planned]


def _tray_test(
    site: SiteFile,
    history: History,
    path: Path | None,
    repairs: list[str],
    racks: list[str],
    nodes: Sequence[str],
    access: Access,
    observer: Observer,
    takes_drained: bool,
) -> Plan | None:
    if not nodes and not any(rack.in_service for rack in site.site.racks):
        return None
    meant, ledger = _racks_meant(site, path, repairs, racks), open_ledger(site, history)
    return plan_tray_test(site, history, ledger, meant, repairs, nodes, access, observer, takes_drained)


def _acceptance_of(site: SiteFile, history: History, repairs: list[str], racks: list[str]) -> tuple[Path, list[str]]:
    """The one run that the racks which need a retest stand on, and those racks."""
    meant = _racks_meant(site, None, repairs, racks)
    own = [each for each in standings(open_ledger(site, history))[0] if each.name in meant]
    if serving := [each.name for each in own if each.in_service]:
        own = [each for each in own if not each.in_service or each.changed_requirements]
    due = [each for each in own if each.basis and (racks or repairs or not each.is_accepted)]
    folders = {each.basis.folder: None for each in due if each.basis}
    if len(folders) == 1:
        return history.folder / next(iter(folders)), [each.name for each in due]
    if folders:
        raise InputError(f"these racks stand on several runs ({', '.join(folders)}); name one, or add --rack")
    if serving:
        raise InputError(
            f"no tray of {hosts.fold(serving)} is due; name one with --nodes or --repair. What needs a whole rack is "
            "tested by rackcheck run --profile nightly, which takes --repair too"
        )
    raise InputError("no rack needs a retest; name a run, or a rack with --rack")


def forecast(
    path: Path | None,
    site: SiteFile,
    repairs: list[str],
    racks: list[str],
    partners: list[str],
    nodes: Sequence[str] = (),
) -> Forecast:
    """It writes nothing. Only for racks in service does it ask the scheduler, which trays are idle."""
    history = open_history(site, read_only=True)
    if plan := _tray_test(site, history, path, repairs, racks, nodes, Access(), SILENT, takes_drained=True):
        return Forecast(plan, {}, rack_hours(plan, dry_run_of(plan)), [])
    if path is None:
        path, racks = _acceptance_of(site, history, repairs, racks)
    plan, _, reasons = _plan(RunFolder.open(path), site, history, repairs, racks, partners)
    return Forecast(plan, reasons, rack_hours(plan, foresee_retest(plan)), warnings_for(plan))


def _plan(
    parent: RunFolder, site: SiteFile, history: History, repairs: list[str], racks: list[str], partners: list[str]
) -> tuple[Plan, Results, dict[tuple[str, Phase], list[str]]]:
    contents = run_results.open_contents(parent)
    racks = _given_back(contents, racks) if _is_going(parent) else racks
    if _has_other_criteria(parent, site):
        contents = contents.under(site.criteria)
    chosen, before = options_for(contents.plan, racks, partners), judge(contents)
    plan = plan_for(site, chosen, max(before.ended, history.last_ended() or before.ended))
    refuse_if_unlike(plan, contents.plan, before, history.names)
    ledger = open_ledger(
        site,
        history,
        events_of(
            before, contents.plan.site, catalogue_for(contents.plan.site), requirements=requirements_in(contents.plan)
        ),
    )
    reader, folders = SiteReader(site.site, read_only=True), {run.run: run.folder for run in ledger.runs}

    @cache
    def results_of(run: str) -> Results:
        return before if run == before.run else reader.results(RunFolder(history.folder / folders[run]))

    slow = [finding for finding in compare_accepted(ledger, results_of) if finding.status is Status.FAIL]
    plan, debt = retest_from(ledger, plan, contents.plan, before, repairs, slow)
    reasons = {key: list(filter(None, own)) for key, own in debt.reasons.items()}
    return baselines.with_earlier(plan, history, ledger), before, reasons


def _has_other_criteria(parent: RunFolder, site: SiteFile) -> bool:
    """Whether what a retest would carry was judged by other limits than the site's are today."""
    then = parent.plan()
    if (then.site.generation, then.site.shape) != (site.site.generation, site.site.shape):
        return False
    return bool(requirements_of(site.site, site.criteria).criteria_changed_since(requirements_in(then)))


def _is_going(run: RunFolder) -> bool:
    try:
        with nullcontext() if run.has_results else run.locked():
            return False
    except InputError:
        return True


def _given_back(contents: Contents, named: list[str]) -> list[str]:
    """The racks to retest of a run that is still going: only those that it has finished with."""
    plan, evidence = contents.plan, contents.evidence
    trays: set[str] = set()
    for record in sorted(evidence.records.values(), key=lambda each: each.ended):
        if record.visit == evidence.visit.number and record.step.kind is StepKind.RELEASE:
            trays.update(record.step.hosts)
        elif record.step.kind is StepKind.ALLOCATE:
            trays.difference_update(record.step.hosts)
    free = [rack.name for rack in plan.site.racks if rack.name in plan.scope.racks and trays.intersection(rack.trays)]
    if not free or not set(free).issuperset(name for text in named for name in hosts.expand(text)):
        raise InputError(f"{plan.scope.id} is still going, and has given back {hosts.fold(free) or 'no rack'} so far")
    return named or free
