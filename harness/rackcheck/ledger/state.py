"""The one function that says whether a check of a rack is met. Its rules are listed in docs/standing.md."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum, auto

from rackcheck.ledger.events import Observed, ObservedFault, RunEvents
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Change, Conditions, Failure, FailureOutcome, Source
from rackcheck.model.finding import Finding, Phase, Place, host_of, is_cartridge, is_within, phase_of
from rackcheck.model.site import FABRIC
from rackcheck.model.waiver import Waiver

CLEAN_HOURS_PER_HOUR = 3
"""A fault that recurs every t hours shows within 3t hours 95% of the time."""
_ALSO_WITH_BASELINES = ("compute.rack-peers", "training.rack-peers")
_ON_NVLINK = (
    "nvlink-down",
    "nvlink-slow",
    "nvlink-errors",
    "nvlink-discovery",
    "fabric-unready",
    "fabric-degraded",
    "gpu-slow",
    "tray-slow",
    "hang",
)
"""The causes that can lie anywhere along an NVLink, though they are laid to its tray or its GPU."""


@dataclass(frozen=True, slots=True)
class Seen:
    """An observation, with the run that made it."""

    run: RunEvents
    observed: Observed


@dataclass(frozen=True, slots=True)
class Changed:
    at: datetime
    change: Change


Event = Seen | Changed | Failure
"""A Failure stands for all the earlier events that led to it. A run freezes those when it starts."""


@dataclass(frozen=True, slots=True)
class AcceptingRun:
    """The run that a rack's acceptance rests on, or that a retest carries results from."""

    run: str
    started: datetime
    soak_hours: float
    waivers: tuple[Waiver, ...] = ()
    supporting: tuple[str, ...] = ()
    """Other runs whose passes count, because they are signed with it: the fabric's."""


@dataclass(frozen=True, slots=True)
class Requirement:
    check: str
    subject: str
    basis: AcceptingRun | None = None
    """None for a check that the basis does not have. Only a failure can then count against it."""
    signed_waivers: tuple[Waiver, ...] | None = None
    """The waivers that the acceptance holds. None where any waiver in force will do."""


@dataclass(frozen=True, slots=True)
class Rules:
    criteria_digest: str = ""
    soak_hours: float = 0
    """Of a whole soak."""
    load_checks: frozenset[str] = frozenset()
    comparing: frozenset[str] = frozenset()
    among_trays: frozenset[str] = frozenset()
    waivers: tuple[Waiver, ...] = ()
    """Those in force."""
    switch_trays: frozenset[str] = frozenset()
    domains_and_units: frozenset[str] = frozenset()
    site_checks: Mapping[str, str] = field(default_factory=dict)


def _limits(of: RunEvents | Rules, check: str) -> str:
    """A digest of what judges a check: the criteria, and its table in the site file if it has one."""
    return of.criteria_digest + of.site_checks.get(check, "")


def _site_terms(run: RunEvents, check: str) -> str:
    return run.requirements.terms_digest(check) if run.requirements else ""


def _has_other_limits(run: RunEvents, failure: Failure) -> bool:
    """Whether a run judges a check by other limits, rates or caps than those under which it failed."""
    terms = _site_terms(run, failure.check)
    has_other_terms = bool(terms and failure.site_terms) and terms != failure.site_terms
    return has_other_terms or _limits(run, failure.check) != failure.criteria_digest


class Level(IntEnum):
    """From best to worst."""

    MET = auto()
    EXCUSED = auto()
    DUE = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class State:
    requirement: Requirement
    level: Level
    failures: tuple[Failure, ...] = ()
    """Every failure that it has had, cleared or not, and the errors that stand."""
    open_failures: tuple[Failure, ...] = ()
    """Those that stand with no waiver, or with none that the acceptance holds."""
    disturbed_by: tuple[Change, ...] = ()
    unmet: Conditions | None = None
    """What the basis itself left to be shown."""


def is_excused(findings: Iterable[Finding], waivers: Sequence[Waiver]) -> bool:
    return all(any(waiver.excuses(finding) for waiver in waivers) for finding in findings)


def state(requirement: Requirement, events: Iterable[Event], policy: Rules) -> State:
    """`events` are those of the requirement's subject, oldest first."""
    basis, phase = requirement.basis, phase_of(requirement.check)
    failures: list[Failure] = []
    disturbed: list[Change] = []
    unmet = Conditions(soak_hours=basis.soak_hours * (phase is Phase.SOAK)) if basis else None
    for event in events:
        if isinstance(event, Failure):
            if event.check == requirement.check:
                failures.append(event)
        elif isinstance(event, Changed):
            failures = [after_change(failure, event.change, policy) for failure in failures]
            # Work on a rack is that rack's to prove, and not the fabric's.
            if basis and event.at > basis.started and phase in event.change.phases and requirement.subject != FABRIC:
                disturbed.append(event.change)
        elif requirement.check in event.observed.checks:
            seen, is_basis = event.observed, basis is not None and event.run.run == basis.run
            if is_basis:
                # The basis has measured this afresh, so the errors of runs before it no longer matter.
                failures = [failure for failure in failures if failure.is_remembered or seen.carried]
            else:
                # That another run lacked a program or a right says nothing of the rack.
                faults = tuple(each for each in seen.faults if not each.is_unavailable)
                event = Seen(event.run, replace(seen, faults=faults))
            failures = _after_observation(failures, requirement, event, policy)
            if is_basis and seen.complete:
                bad = [fault for fault in seen.faults if not is_excused(fault.findings, policy.waivers)]
                unmet = _hardest(_needs(fault, seen, policy) for fault in bad) if bad else None
            if basis and (is_basis or event.run.run in basis.supporting) and seen.complete and not seen.carried:
                disturbed = [each for each in disturbed if not seen.conditions.at_least(_cost(each, phase))]
    standing = [failure for failure in failures if failure.stands]
    signed = [
        each for each in policy.waivers if requirement.signed_waivers is None or each in requirement.signed_waivers
    ]
    still_open = [failure for failure in standing if not is_excused(failure.findings, signed)]
    if any(not each.is_error and not is_excused(each.findings, policy.waivers) for each in still_open):
        level = Level.FAILED
    elif unmet or disturbed or still_open:
        level = Level.DUE
    else:
        level = Level.EXCUSED if standing else Level.MET
    return State(requirement, level, tuple(failures), tuple(still_open), tuple(disturbed), unmet)


def _hardest(all_conditions: Iterable[Conditions]) -> Conditions:
    hardest = Conditions()
    for conditions in all_conditions:
        hardest = hardest.raised_to(conditions)
    return hardest


def _cost(change: Change, phase: Phase) -> Conditions:
    return Conditions(soak_hours=change.soak_hours * (phase is Phase.SOAK))


def _needs(fault: ObservedFault, seen: Observed, policy: Rules) -> Conditions:
    """What a pass must have to clear a fault: the conditions under which it showed."""
    first = fault.findings[0]
    hours = (CLEAN_HOURS_PER_HOUR * (f.soak_hours or policy.soak_hours) for f in fault.findings)
    return Conditions(
        full_repeats=seen.conditions.full_repeats and first.check in policy.load_checks,
        across_racks=any(Place.of(finding.where).is_joint for finding in fault.findings),
        against_peers=first.check in policy.comparing and first.value is not None,
        soak_hours=min(max(hours), policy.soak_hours) if first.phase is Phase.SOAK else 0,
        beside_trays=seen.conditions.beside_trays and first.check in policy.among_trays,
    )


def after_change(failure: Failure, change: Change, policy: Rules) -> Failure:
    """Notes a change that is known for a fact, and that could have fixed the failure."""
    if change.source not in (Source.STATED, Source.SERIAL, Source.FIRMWARE) or not failure.stands:
        return failure
    if failure.subject == FABRIC and change.source is not Source.STATED:
        return failure
    return replace(failure, changes=(*failure.changes, change)) if _touches(change, failure, policy) else failure


def _touches(change: Change, failure: Failure, policy: Rules) -> bool:
    """Whether the work was on a part in which the fault can lie."""
    part, host, place = failure.item.part, host_of(failure.item.part), Place.of(failure.item.part)
    if failure.subject == FABRIC:
        return True
    is_inside = is_within(part, change.part)
    if change.kind in (RepairKind.NIC, RepairKind.CABLE) and not failure.is_on_the_nics:
        return is_inside and place.gpu is None
    if is_inside:
        return True
    # A fault that is narrowed no further than the rack can lie in any tray, and work on the rack can reach any part.
    if _is_wider_than_a_host(part, policy) or change.part in policy.domains_and_units:
        return True
    # An NVLink runs through a cartridge to a switch tray.
    is_on_its_way = host_of(change.part) in policy.switch_trays or (
        is_cartridge(change.part) and host_of(change.part) == host
    )
    if is_on_its_way and host not in policy.switch_trays:
        return place.link is not None or failure.item.code in _ON_NVLINK
    return is_within(change.part, part)


def _is_wider_than_a_host(part: str, policy: Rules) -> bool:
    return host_of(part) in policy.domains_and_units or Place.of(part).is_joint


def has_looked_at(seen: Observed, check: str, places: Iterable[str], policy: Rules) -> bool:
    """Whether an observation has measured these places afresh."""
    names = {name for where in places for name in Place.of(where).members}
    if not seen.measured or seen.carried:
        return False
    if FABRIC in seen.subjects:
        return FABRIC in seen.spans or (names & policy.domains_and_units).issubset(seen.spans)
    whole = not names.isdisjoint(policy.domains_and_units)
    missed = {*seen.unread, *(seen.unloaded if check in policy.load_checks else ())}
    return names.isdisjoint(missed) and (seen.complete or not whole)


def _is_tested_again(failure: Failure, event: Seen, policy: Rules) -> bool:
    """Whether it was looked for again: in its place, at least as hard, and by its own limits or the site's."""
    # Any pair between the same units crosses the spine.
    places = [failure.item.part] if failure.item.code == "spine" else [finding.where for finding in failure.findings]
    return (
        has_looked_at(event.observed, failure.check, places, policy)
        and event.observed.conditions.at_least(failure.needs)
        and _limits(event.run, failure.check) in (failure.criteria_digest, _limits(policy, failure.check))
    )


def _after_observation(failures: list[Failure], requirement: Requirement, event: Seen, policy: Rules) -> list[Failure]:
    seen, run = event.observed, event.run
    found = [
        Failure(
            requirement.check,
            requirement.subject,
            fault.item,
            fault.findings,
            (run.run,),
            run.dated,
            _needs(fault, seen, policy),
            _limits(run, requirement.check),
            fault.serials,
            site_terms=_site_terms(run, requirement.check),
            under_load=fault.under_load,
            gpu_serials=fault.gpu_serials,
            is_wide=requirement.subject == FABRIC or _is_wider_than_a_host(fault.item.part, policy),
        )
        for fault in seen.faults
    ]
    # What a retest carries is the same observation as its parent's.
    new = {each.key: each for each in found if not (each.findings[0].carried and each.key in {f.key for f in failures})}
    kept = []
    for old in failures:
        again, tested = new.get(old.key), old.stands and _is_tested_again(old, event, policy)
        if again and again.is_remembered and old.is_remembered:
            # An error that shows twice has come back, with or without a pass between.
            twice = old.is_error and again.is_error and run.run not in old.runs
            again = new[old.key] = replace(
                again, came_back=again.came_back or old.came_back or bool(old.passed_in) or twice
            )
        recurs = again is not None and old.is_error and again.is_error and again.is_remembered
        if not old.is_remembered:
            if not (tested or (again and again.needs.at_least(old.needs))):
                kept.append(old)
        elif (
            not old.stands
            or not (recurs or tested)
            or (not recurs and any(each.is_error or each.findings[0].carried for each in found))
        ) or (again is None and _is_under_another_item(old, found)):
            kept.append(old)
        elif again is None:
            kept.append(_passed(old, seen, run))
        elif old.is_corruption and old.awaits_repair and not again.is_corruption:
            kept.append(old)
        else:
            again = new[old.key] = replace(again, needs=again.needs.raised_to(old.needs))
            if old.changes or old.passed_in or old.findings[0].status is not again.findings[0].status:
                kept.append(replace(old, outcome=FailureOutcome.FAILED_AGAIN))
            else:
                new[old.key] = replace(again, runs=(*old.runs, run.run))
    return [*kept, *new.values()]


def _is_under_another_item(old: Failure, found: Sequence[Failure]) -> bool:
    """Whether its check has failed in the same place again, and another fault has taken the blame."""
    places = {(finding.where, finding.metric) for finding in old.findings}
    return any((finding.where, finding.metric) in places for each in found for finding in each.findings)


def _passed(failure: Failure, seen: Observed, run: RunEvents) -> Failure:
    outcome = FailureOutcome.STANDS if failure.awaits_repair else FailureOutcome.CLEARED
    if host_of(failure.item.part) in seen.absent:
        return replace(failure, outcome=outcome, was_absent=True)
    other_limits = _has_other_limits(run, failure)
    names = {failure.subject, *(name for finding in failure.findings for name in Place.of(finding.where).members)}
    was_moved = any(run.baseline_moves[name] >= failure.seen for name in names & run.baseline_moves.keys())
    return replace(
        failure,
        passed_in=failure.passed_in or run.run,
        outcome=outcome,
        passed_other_limits=other_limits,
        at_new_level=was_moved and (failure.check.startswith("regression.") or failure.check in _ALSO_WITH_BASELINES),
    )
