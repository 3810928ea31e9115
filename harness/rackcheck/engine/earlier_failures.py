"""Brings earlier runs to bear on a run's results: the failures that still stand, and what a night has changed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from rackcheck.engine.catalogue import catalogue_for
from rackcheck.ledger.events import RunEvents
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.state import has_looked_at, is_excused
from rackcheck.model.artifacts import Measurement, Untested
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Failure, Night, OpenItem, TrendBaseline
from rackcheck.model.finding import Diagnosis, Finding, Phase, Place, Status, host_of, phase_of
from rackcheck.model.plan import Plan
from rackcheck.model.results import Changes, Results
from rackcheck.model.site import FABRIC
from rackcheck.model.wording import counted
from rackcheck.tools.kernel_errors import Fault


def ledger_of_run(plan: Plan, events: RunEvents) -> Ledger:
    """What the run froze, and then what it has found itself."""
    return Ledger(
        [replace(events, waivers=plan.waivers)],
        plan.site,
        plan.criteria,
        catalogue_for(plan.site),
        earlier=plan.earlier,
    )


def failures_after(plan: Plan, ledger: Ledger) -> list[Failure]:
    """The failures that earlier runs found in this run's racks or their fabric, as they stand after it."""
    return [
        failure
        for subject in (*plan.scope.racks, FABRIC)
        for failure in ledger.failures(subject)
        if failure.runs[0] != plan.scope.id
    ]


def found_now(plan: Plan, ledger: Ledger) -> set[tuple[str, str]]:
    """The part and the cause of each failure that this run has found itself."""
    failures = (failure for subject in (*plan.scope.racks, FABRIC) for failure in ledger.failures(subject))
    return {failure.key for failure in failures if plan.scope.id in failure.runs and not failure.findings[0].carried}


def _recalled(failure: Failure, finding: Finding, status: Status, fix: str) -> Finding:
    """An earlier run's finding, as one of this run."""
    return replace(
        finding,
        status=status,
        message=f"{finding.message}, in run {failure.runs[-1]}; {fix}",
        racks=() if failure.subject == FABRIC else (failure.subject,),
        weight=0,
        carried=False,
        earlier=failure.runs[-1],
    )


def still_standing(plan: Plan, failures: Sequence[Failure], findings: Sequence[Finding]) -> Iterator[Finding]:
    """The findings of each earlier failure that an acceptance or a tray's test has neither found nor cleared."""
    if plan.scope.serviced:
        own_trays = (each for each in failures if host_of(each.item.part) in plan.scope.serviced)
        failures = [each for each in own_trays if each.is_remembered and not each.awaits_a_night]
    own = {(f.check, f.where, f.cause) for f in findings if f.cause}
    at_fault = {(f.check, rack) for f in findings if not f.status.good for rack in f.racks or (FABRIC,)}
    for failure in failures:
        if not failure.stands or failure.runs[-1] == plan.scope.id or phase_of(failure.check) not in plan.scope.phases:
            continue
        for finding in failure.findings:
            outside = failure.subject == FABRIC and plan.reaches_outside(finding.where)
            if outside or (finding.check, finding.where, finding.cause) in own:
                continue
            if is_excused([finding], plan.waivers):
                status, fix = Status.WAIVED, "it is waived"
            elif failure.awaits_repair:
                status, fix = Status.ERROR if failure.is_error else Status.FAIL, repair_needed(failure)
            elif (failure.check, failure.subject) in at_fault:
                continue
            elif plan.scope.serviced:
                status, fix = Status.SKIPPED, _tray_test_needed(failure)
            else:
                status, fix = Status.SKIPPED, _test_needed(failure)
            yield _recalled(failure, finding, status, fix)


def open_tonight(
    plan: Plan, failures: Sequence[Failure], findings: Sequence[Finding], drained: Collection[str]
) -> Iterator[Finding]:
    """The findings of each earlier failure that a nightly run has neither found again nor cleared.

    One only warns while its tray is drained, or once it has been repaired.
    """
    own = {(f.check, f.where, f.cause) for f in findings if f.cause}
    for failure in failures:
        if not failure.stands or failure.runs[-1] == plan.scope.id:
            continue
        for finding in (each for each in failure.findings if (each.check, each.where, each.cause) not in own):
            status = Status.ERROR if failure.is_error else Status.FAIL
            fix = repair_needed(failure) if failure.awaits_repair else "no test has cleared it since"
            if is_excused([finding], plan.waivers):
                continue
            if failure.awaits_a_night:
                status, fix = Status.WARN, "it has been repaired, and that test has not run since"
            elif host_of(failure.item.part) in drained:
                status, fix = Status.WARN, "its tray is drained"
            yield _recalled(failure, finding, status, fix)


def repair_needed(failure: Failure) -> str:
    part = failure.item.part
    if not failure.is_corruption:
        fix = f"replace the part, or state its repair with --repair {part}=KIND"
        return f"no clean retry clears a fault that has come back: {fix}"
    shown_by = "a new serial must show that" if failure.gpu_serials else f"then state that with --repair {part}=KIND"
    return f"no clean retry clears corrupted data: replace the part ({shown_by}), or have it waived"


def _test_needed(failure: Failure) -> str:
    needs = failure.needs
    if needs.against_peers:
        return "it must be level with racks that have the same software and settings"
    if needs.across_racks:
        return "it must pass in a pair; add --partner"
    return (
        f"it needs {needs.soak_hours:.3g} clean hours"
        if needs.soak_hours
        else f"{failure.check} must pass again, or be waived"
    )


def _tray_test_needed(failure: Failure) -> str:
    if failure.findings[0].phase is Phase.SOAK:
        return "it must soak beside an idle tray of its rack"
    stated = f"--repair {host_of(failure.item.part)}=KIND"
    return f"this test cannot clear it: state its repair with {stated}, and a nightly run will test it with its rack"


def with_history(item: Diagnosis, failures: Sequence[Failure], run: str) -> Diagnosis:
    """A fault that stays with its slot when the part is replaced is not that part's."""
    before = [each for each in failures if each.key == (item.part, item.code)]
    before.sort(key=lambda each: (each.seen, -len(each.runs)))
    runs = dict.fromkeys(name for each in before for name in each.runs if name != run)
    if not runs or item.status.good:
        return item
    history = f"It failed like this in {counted(len(runs), 'earlier run')}, first in {next(iter(runs))}."
    place = Place.of(item.part)
    swapped = any(
        change.is_repair
        and change.kind in (RepairKind.TRAY, RepairKind.NIC)
        and host_of(change.part) == host_of(item.part)
        for each in before
        for change in each.changes
    )
    if not swapped or (place.link is None and place.nic is None):
        return replace(item, history=history)
    part, suspects = (
        ("NIC", "the cable and its leaf port")
        if place.link is None
        else ("tray", "the cable cartridge and the switch tray's port")
    )
    return replace(
        item,
        history=f"{history} It has failed again after its {part} was replaced.",
        action=f"The fault has stayed with the slot, so do not replace the {part} again: inspect {suspects}.",
    )


_WARNINGS_THAT_ALERT = ("xid", "ecc", "thermal", "errors-climbing", *Fault)
TRENDS = ("scale-up.all-reduce", "scale-up.alltoall", "scale-out.rail-split", "scale-out.alltoall")


def since_last_night(plan: Plan, results: Results, ledger: Ledger, failures: Sequence[Failure]) -> Changes:
    """`ledger` holds this run, and `failures` are the earlier ones as they stand after it."""
    before = {(item.part, item.cause): item for item in plan.earlier.open_items}
    now = {
        (item.part, item.cause): OpenItem(
            item.part,
            item.cause,
            plan.scope.started,
            item.racks,
            tuple(sorted({results.findings[index].check for index in item.findings})),
            plan.scope.id if item.status is Status.FAIL else None,
        )
        for item in results.diagnoses
        if not item.status.good or (item.code in _WARNINGS_THAT_ALERT and item.status is not Status.WAIVED)
        if not all(results.findings[index].earlier for index in item.findings)
    }
    for failure in (each for each in failures if each.stands and not is_excused(each.findings, plan.waivers)):
        # A run of another profile may have found it.
        item = OpenItem(failure.item.part, failure.item.cause, failure.seen, failure.item.racks, (failure.check,))
        if plan.scope.id not in failure.runs:
            before.setdefault((item.part, item.cause), item)
    waived = {(item.part, item.cause) for item in results.diagnoses if item.status is Status.WAIVED}
    standing = {(each.item.part, each.item.cause) for each in failures if each.stands} - waived
    cleared = {(each.item.part, each.item.cause) for each in failures if not each.stands and not each.is_error}
    moved = {
        (each.item.part, each.item.cause) for each in failures if each.at_new_level and each.passed_in == plan.scope.id
    }
    fixed = [
        item
        for key, item in before.items()
        if key not in now and key not in standing
        if (key in cleared and item.failed_in) or _looked_at(item, results, ledger)
    ]
    return Changes(
        new=tuple(item for key, item in now.items() if key not in before),
        still_open=tuple(
            replace(item, failed_in=now.get(key, item).failed_in or item.failed_in)
            for key, item in before.items()
            if item not in fixed and key not in waived
        ),
        fixed=tuple(item for item in fixed if (item.part, item.cause) not in {*waived, *moved}),
        nights=(*plan.earlier.nights, _tonight(plan, results)),
        accepted=tuple(item for item in fixed if (item.part, item.cause) in moved),
        expiring=tuple(waiver for waiver in plan.waivers if waiver.ends_soon(plan.scope.started.date())),
    )


def _looked_at(item: OpenItem, results: Results, ledger: Ledger) -> bool:
    """A warning or an error is gone only when what found it has looked again. A busy rack has proved nothing."""
    if item.checks == ("preflight.coverage",):
        return any(each.where == item.part and each.name.startswith("scale-up.") for each in results.figures)
    [run] = ledger.runs
    # A tray that did not answer made every check give an error. That it answers is all that is left to show.
    reading = [check for check in item.checks if check not in ledger.policy.load_checks]
    in_this_run = {check for seen in run.observed for check in seen.checks}
    checks = [check for check in reading if check in in_this_run] if item.failed_in is None else []
    return all(
        any(
            subject in seen.subjects and check in seen.checks and has_looked_at(seen, check, [item.part], ledger.policy)
            for seen in run.observed
        )
        for check in checks or item.checks
        for subject in item.racks or (FABRIC,)
    )


def _tonight(plan: Plan, results: Results) -> Night:
    values = {
        name: {
            place: round(figure.value, 2)
            for figure in results.figures
            if figure.name == name
            for place in Place.of(figure.where).members
        }
        for name in TRENDS
    }
    usable = sum(len(rack.trays) - len(rack.unusable) for rack in results.racks.values())
    return Night(plan.scope.id, plan.scope.started, values, usable)


_WATCHED = {
    "scale-out.alltoall": "the fabric between two racks",
    "scale-out.across-units": "the spine",
    "training.rack": "training",
}


def not_measured_lately(plan: Plan, figures: Sequence[Measurement]) -> Iterator[Untested]:
    """What a nightly run has left out of the fabric and of training, each with its age."""
    units = {domain.unit for domain in plan.all_domains}
    has = {"scale-out.alltoall": len(plan.all_domains) > 1, "scale-out.across-units": len(units) > 1}
    for name, what in _WATCHED.items() if plan.policy.in_service else ():
        tonight = {rack for figure in figures if figure.name == name for rack in figure.racks}
        for domain in plan.domains if name in plan.scope.checks and has.get(name, True) else ():
            if tonight.isdisjoint(domain.racks):
                last = plan.earlier.last_measured.get(name, {}).get(domain.name)
                age = (
                    f"last measured {counted(round((plan.scope.started - last) / timedelta(days=1)), 'day')} ago"
                    if last
                    else "never measured"
                )
                yield Untested(what, age, domain.racks)


def trend_baselines(plan: Plan, figures: Sequence[Measurement]) -> tuple[TrendBaseline, ...]:
    """The baselines of the plotted figures. Where a domain has several set-ups, that of this run's figure counts."""
    tonight = {(each.name, each.setup, name) for each in figures for name in Place.of(each.where).members}
    own = [each for each in plan.earlier.baselines if each.figure.name in TRENDS]
    own.sort(key=lambda each: (each.figure.name, each.figure.setup, each.figure.where) in tonight)
    chosen = {(each.figure.name, each.figure.where, each.recent): each for each in own}
    return tuple(
        TrendBaseline(name, where, round(each.figure.value, 2), each.origin, recent)
        for (name, where, recent), each in chosen.items()
    )
