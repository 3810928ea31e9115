"""What a retest must measure again: whatever is due or has failed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from rackcheck.ledger.events import RunEvents
from rackcheck.ledger.ledger import Ledger, presumed, stated
from rackcheck.ledger.state import Level, State, is_excused
from rackcheck.model.earlier import Change, Failure, Source
from rackcheck.model.finding import Phase, host_of, is_within, phase_of
from rackcheck.model.plan import Domain, Owed, Plan, Repaired, is_skipped
from rackcheck.model.site import FABRIC


@dataclass
class Debt:
    """What a retest owes, and why."""

    soak_hours: dict[str, float] = field(default_factory=dict)
    reasons: dict[tuple[str, Phase], dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """By domain and phase."""
    changes: dict[Change, None] = field(default_factory=dict)

    def add(self, domain: str, phase: Phase, reason: str, soak_hours: float = 0) -> None:
        self.reasons[domain, phase][reason] = None
        self.soak_hours[domain] = max(self.soak_hours[domain], soak_hours if phase is Phase.SOAK else 0)

    def repairs(self, *sources: Source) -> tuple[Repaired, ...]:
        """A part that was swapped counts under its host."""
        return tuple(
            dict.fromkeys(
                Repaired(
                    each.part if each.source in (Source.STATED, Source.PRESUMED) else host_of(each.part), each.kind
                )
                for each in self.changes
                if each.kind and each.source in (sources or Source)
            )
        )


def raised_conditions(ledger: Ledger, plan: Plan) -> Owed:
    """The failures that stand, and that a rack cannot clear by itself: in a pair, or against its peers."""
    failures = [
        (domain.name, failure)
        for domain in plan.domains
        for rack in domain.racks
        for failure in ledger.failures(rack)
        if failure.stands and not is_excused(failure.findings, ledger.policy.waivers)
        if phase_of(failure.check) in plan.scope.phases
    ]
    return Owed(
        pairs=tuple(dict.fromkeys(name for name, each in failures if each.needs.across_racks)),
        comparisons=tuple(
            dict.fromkeys((name, phase_of(each.check)) for name, each in failures if each.needs.against_peers)
        ),
    )


def debt_of(ledger: Ledger, plan: Plan, parent: RunEvents, repairs: Sequence[Repaired]) -> Debt:
    """`repairs` are those stated for the retest. Each other failure since the parent began gets its usual one."""
    debt = Debt(soak_hours={domain.name: 0 for domain in plan.domains})
    subjects = {rack: [plan.domain_of[rack]] for rack in plan.scope.racks} | {FABRIC: list(plan.domains)}
    bases = {subject: ledger.basis(parent, subject) for subject in subjects}
    since = {run.run for run in ledger.runs if run.ended >= parent.started}
    failed = [
        failure.item
        for subject, basis in bases.items()
        for state in ledger.states(subject, basis)
        for failure in _concerning(ledger, plan, state)
        if not failure.is_error and not is_excused(failure.findings, ledger.policy.waivers)
        if failure.runs[-1] in since or failure.awaits_repair
    ]
    own = [stated(repair) for repair in repairs]
    usual = [presumed(ledger.catalogue.usual_repair(item)) for item in failed]
    planned = [*own, *(each for each in usual if not _is_replaced(each, own))]
    debt.changes = dict.fromkeys(planned)
    for subject, domains in subjects.items():
        there = [each for each in planned if subject == FABRIC or subject in ledger.racks_at(each.part)]
        for state in ledger.states(subject, bases[subject], there):
            _add(debt, ledger, plan, state, domains, own)
    for rack in plan.scope.racks:
        for changed in ledger.changed_requirements(parent, rack):
            for check in ledger.policy.load_checks.intersection(changed.checks, plan.scope.checks):
                debt.add(plan.domain_of[rack].name, phase_of(check), changed.words, plan.soak_hours)
    return debt


def _is_replaced(change: Change, own: Sequence[Change]) -> bool:
    """Whether a stated repair takes the place of a presumed one."""
    return change.source is Source.PRESUMED and any(is_within(change.part, each.part) for each in own)


def _concerning(ledger: Ledger, plan: Plan, state: State) -> list[Failure]:
    """A check's open failures, less those of the fabric that lie among other racks."""
    mine = set(plan.scope.racks)
    return [
        each
        for each in state.open_failures
        if each.subject != FABRIC or mine.intersection(ledger.racks_at(each.item.part))
    ]


def _add(debt: Debt, ledger: Ledger, plan: Plan, state: State, domains: list[Domain], own: list[Change]) -> None:
    check = state.requirement.check
    phase = phase_of(check)
    if state.level < Level.DUE or check not in ledger.policy.load_checks or phase not in plan.scope.phases:
        return
    if is_skipped(plan.site.skip, check) and check not in plan.scope.checks:
        return
    changes = [each for each in state.disturbed_by if not _is_replaced(each, own)]
    failures = _concerning(ledger, plan, state)
    debt.changes |= dict.fromkeys(changes)
    for domain in domains:
        for failure in failures:
            debt.add(domain.name, phase, failure.in_words, failure.needs.soak_hours)
        if state.unmet:
            debt.add(
                domain.name, phase, "" if failures or changes else "it has not been measured", state.unmet.soak_hours
            )
        for change in changes:
            debt.add(domain.name, phase, f"{host_of(change.part)}: {change.words}", change.soak_hours)
