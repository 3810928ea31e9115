"""Brings the failures of earlier runs, as frozen into a run, to bear on its results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.engine.catalogue import catalogue_for
from harness.ledger.book import Ledger
from harness.ledger.events import RunEvents
from harness.ledger.state import is_excused
from harness.model.criteria import RepairKind
from harness.model.failure import Failure
from harness.model.finding import Diagnosis, Finding, Status, host_of, phase_of
from harness.model.place import Place
from harness.model.plan import Plan
from harness.model.site import FABRIC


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


def still_standing(plan: Plan, failures: Sequence[Failure], findings: Sequence[Finding]) -> Iterator[Finding]:
    """The findings of each earlier failure that an acceptance has neither found again nor cleared."""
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
                status, fix = Status.FAIL, repair_needed(failure)
            elif (failure.check, failure.subject) in at_fault:
                continue
            else:
                status, fix = Status.SKIPPED, _test_needed(failure)
            yield replace(
                finding,
                status=status,
                message=f"{finding.message}, in run {failure.runs[-1]}; {fix}",
                racks=() if failure.subject == FABRIC else (failure.subject,),
                weight=0,
                carried=False,
                earlier=failure.runs[-1],
            )


def repair_needed(failure: Failure) -> str:
    why = "corrupted data" if failure.is_corruption else "a fault that has come back"
    return f"no clean retry clears {why}: replace the part, or state its repair with --repair {failure.item.part}=KIND"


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


def with_history(item: Diagnosis, failures: Sequence[Failure], run: str) -> Diagnosis:
    """A fault that stays with its slot when the part is replaced is not that part's."""
    before = [each for each in failures if each.key == (item.part, item.code)]
    before.sort(key=lambda each: (each.seen, -len(each.runs)))
    runs = dict.fromkeys(name for each in before for name in each.runs if name != run)
    if not runs or item.status.good:
        return item
    history = f"It failed like this in {len(runs)} earlier run{'s' * (len(runs) > 1)}, first in {next(iter(runs))}."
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
