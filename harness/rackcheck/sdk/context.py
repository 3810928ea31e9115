"""What a check sees of the run: the plan, the evidence, and the findings of the checks before it.

A check changes none of it. It asks for steps, and yields what it has to say.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from rackcheck.model.artifacts import Artifact, Measurement
from rackcheck.model.finding import LEAK, SOAK_LOAD, Diagnosis, Finding, Phase, SkipReason, Status, host_of, phase_of
from rackcheck.model.hosts import fold
from rackcheck.model.plan import Domain, Plan, RetestScope
from rackcheck.model.step import Command, ExitReason, Record, Step, StepKind
from rackcheck.model.waiver import is_missing, missing_trays
from rackcheck.sdk.check import Check, Needs
from rackcheck.sdk.evidence import Evidence
from rackcheck.sdk.facts import Watched
from rackcheck.sdk.registry import Registry

T = TypeVar("T")
NOT_IMPORTED = "nothing was imported for it"
NOT_RUN = "it has not been run"


@dataclass
class Request:
    """What a check has asked for and read, in one pass over it."""

    gate_reason: str | None = None
    wanted: list[Step] = field(default_factory=list)
    cited: dict[str, Record] = field(default_factory=dict)
    misses: int = 0


def is_supporting(record: Record) -> bool:
    """Whether it is one of the steps that many checks read beside their own."""
    names = ("identity", "fingerprint", "host-fingerprint", "optional-programs", "job-step", "adaptive-routing")
    return record.step.ref.name.startswith(names)


@dataclass
class Trail:
    """What all the passes so far have read, and what they have worked out from it."""

    used: set[str] = field(default_factory=set)
    loads: dict[tuple[str, Phase], set[int]] = field(default_factory=lambda: defaultdict(set))
    memo: dict[object, tuple[Any, dict[str, Record]]] = field(default_factory=dict)
    """Each value with the records that it rests on."""


@dataclass(frozen=True)
class _Again:
    asker: Check
    domain: str
    label: str


@dataclass(frozen=True)
class Context:
    plan: Plan
    evidence: Evidence
    registry: Registry
    check: Check
    """The one that is being judged."""
    retest: RetestScope | None
    dry_run: bool
    """There is no evidence yet, and the evaluator lists every step of a healthy run."""
    allocated: Set[str]
    """The trays that may be loaded."""
    busy: Set[str]
    """The trays that run another's job."""
    known_issues: Mapping[str, str]
    """In a nightly run: the trays that were already drained, with Slurm's reason."""
    findings: Mapping[str, Sequence[Finding]]
    """By rack. The fabric's are under ""."""
    artifacts: Sequence[Artifact]
    parent_figures: Sequence[Measurement]
    """In a retest: the parent run's figures, which serve as peers."""
    watched: Mapping[str, Watched]
    """By domain: what its soak read between the cycles."""
    unwatched: Mapping[str, tuple[str, ...]]
    """By domain: the hosts whose leak sensors cannot be read."""
    diagnose: Callable[[Sequence[Finding]], Sequence[Diagnosis]]
    """The punch list that some findings give."""
    _trail: Trail
    _request: Request
    _again: _Again | None = None

    def again(self, check: Check, domain: Domain, label: str) -> "Context":
        """The context in which another check judges one domain afresh, on steps that bear this label.

        A check that only reads takes all its readings again. One that loads keeps the run's first readings.
        """
        narrowed = replace(self.plan, scope=replace(self.plan.scope, racks=domain.racks, partners=()))
        plan, trail = self.remember(("plan of", domain.name), lambda: narrowed), self._trail
        if check.needs is Needs.READING:
            trail = replace(trail, memo=self.remember(("memo", domain.name, label), dict))
        again = _Again(self.check, domain.name, label)
        return replace(self, plan=plan, check=check, retest=None, _trail=trail, _again=again)

    def aside(self) -> "Context":
        """The same context, in which no step is asked for, and none that is missing counts."""
        return replace(self, _request=Request(gate_reason=NOT_RUN, cited=self._request.cited))

    def stored_id(self, step_id: str) -> str:
        """The id under which a step is stored. It differs only where a check is run again."""
        if self._again is None:
            return step_id
        scope, _, name = step_id.partition("/")
        own = name if scope == self._again.domain else f"{scope}-{name}"
        return f"{self._again.domain}/{own}{self._again.label}"

    def reading_id(self, step_id: str) -> str:
        """The same, for a reading that checks share."""
        return self.stored_id(step_id) if self.check.needs is Needs.READING else step_id

    @property
    def is_repeated(self) -> bool:
        """Whether another check runs this one a second time."""
        return self._again is not None

    @property
    def _asker(self) -> Check:
        """The check of the plan for which the steps are run."""
        return self._again.asker if self._again else self.check

    def need(
        self,
        step_id: str,
        kind: StepKind,
        hosts: tuple[str, ...],
        command: Command,
        tasks: int = 1,
        ordered: bool = False,
    ) -> Record | None:
        """The step's record. Where there is none yet, the step is asked for, unless a gate is closed."""
        step_id = self.stored_id(step_id)
        attempts = self.evidence.attempts(step_id)
        for record in attempts:
            if record.step.hosts == hosts and not self.is_retried(record):
                self.cite(record)
                return record
        if kind.is_load and not self.gate_reason:
            # Gates give the same reason, but no load may depend on its check having one.
            reasons = map(self.why_unsafe, self._domains_of(hosts))
            self._request.gate_reason = next(filter(None, reasons), None)
        if hosts:
            self.ask_for(Step(step_id, self.check.name, kind, hosts, command, tasks, ordered, len(attempts) + 1))
        if kind.is_load and self.dry_run:
            self._note_load(hosts, self.evidence.visit.number)
        return None

    def ask_for(self, step: Step) -> None:
        if not self.gate_reason:
            self._request.wanted.append(replace(step, purpose=self._asker.name) if self._again else step)

    def cite(self, record: Record) -> None:
        """Counts a step as evidence of this check's findings."""
        self._request.cited[record.step.key] = record
        self._trail.used.add(record.step.key)
        if record.step.kind.is_load:
            self._note_load(record.step.hosts, record.visit)

    def _note_load(self, hosts: Iterable[str], visit: int) -> None:
        for domain in self._domains_of(hosts):
            self._trail.loads[domain.name, self._asker.phase].add(visit)

    def _domains_of(self, hosts: Iterable[str]) -> Iterable[Domain]:
        domain_of = self.plan.domain_of
        return {domain_of[host].name: domain_of[host] for host in hosts}.values()

    def skipped(self, where: str, racks: tuple[str, ...] | None = None) -> Finding:
        """The finding for a place whose step has no record."""
        self._request.misses += 1
        if self.plan.scope.imported and not self.gate_reason:
            return Finding(Status.SKIPPED, where, NOT_IMPORTED, racks=racks, skip=SkipReason.NOT_IMPORTED)
        return Finding(Status.SKIPPED, where, self.gate_reason or NOT_RUN, racks=racks)

    @property
    def cited(self) -> Mapping[str, Record]:
        """The steps that this check has read so far, by key."""
        return self._request.cited

    @property
    def wanted(self) -> Sequence[Step]:
        """The steps that this check has asked for, and that have not run."""
        return self._request.wanted

    @property
    def misses(self) -> int:
        """How often it has found a step missing. Work that leaves this unchanged had all its evidence."""
        return self._request.misses

    @property
    def gate_reason(self) -> str | None:
        """Why this check may launch nothing more."""
        return self._request.gate_reason

    @property
    def gated(self) -> bool:
        """Whether gates can close."""
        return not (self.plan.scope.keep_going or self.plan.scope.imported or self.dry_run)

    def launch_no_more(self, reason: str | None) -> None:
        """For the rest of this check, a step with no evidence is skipped for this reason."""
        self._request.gate_reason = reason or self.gate_reason

    @contextmanager
    def behind_gate(self, reason: str | None) -> Iterator[None]:
        """For a check of the site, whose domains each have a gate of their own."""
        outer, self._request.gate_reason = self.gate_reason, reason or self.gate_reason
        try:
            yield
        finally:
            self._request.gate_reason = outer

    def remember(self, key: object, compute: Callable[[], T], cite: bool = False) -> T:
        """Works a value out only once, when all the evidence that it needs is there.

        With `cite`, what it read counts as the evidence of each check that asks.
        """
        request, memo = self._request, self._trail.memo
        value: T
        if key in memo:
            value, records = memo[key]
        else:
            misses, outer, request.cited = self.misses, request.cited, {}
            value = compute()
            records, request.cited = request.cited, outer
            if misses == self.misses:
                memo[key] = value, records
        if cite:
            request.cited |= records
        return value

    def with_its_step(self, compute: Callable[[], T]) -> tuple[T, str]:
        """A value, and the id of the last step that was read for it, the supporting ones aside."""
        request = self._request
        outer, request.cited = request.cited, {}
        value = compute()
        own, request.cited = request.cited, outer
        request.cited |= own
        return value, next((each.step.id for each in reversed(own.values()) if not is_supporting(each)), "")

    def fold(self, key: object, begin: Callable[[], T], advance: Callable[[T], T], is_done: Callable[[T], bool]) -> T:
        """Advances a state round by round, until it is done or lacks evidence. The next pass starts where this stopped.

        Only the first round and the last are cited.
        """
        request, memo, misses = self._request, self._trail.memo, self.misses
        state: T
        state, first_cited = memo.get(key) or (begin(), {})
        while True:
            state = advance(state)
            first_cited = first_cited or dict(request.cited)
            if self.misses != misses or is_done(state):
                request.cited |= first_cited
                return state
            memo[key], request.cited = (state, first_cited), {}

    def is_retried(self, record: Record, hosts: Iterable[str] | None = None) -> bool:
        """Whether an earlier visit left it unfinished for a reason that says nothing of the hardware."""
        if record.visit >= self.evidence.visit.number:
            return False
        exits = record.exits.values() if hosts is None else (record.exits[host] for host in hosts)
        if not any(end.ending.is_retried for end in exits):
            return False
        return not self.remember(("too late", record.step.key), lambda: self.is_too_late(record))

    def is_too_late(self, reading: Record) -> bool:
        """Whether the soak went on after one of its readings. Taken now, it would be that of another moment."""
        step = reading.step
        if step.kind.is_load or step.purpose != SOAK_LOAD:
            return False
        trays = set(self.plan.domain_of[step.ref.scope.members[0]].trays)
        for later in self.evidence.records.values():
            is_same_soak = later.step.purpose == step.purpose and not trays.isdisjoint(later.step.hosts)
            follows = later.step.kind.is_load and later.visit == reading.visit and later.started >= reading.ended
            if (
                is_same_soak
                and follows
                and any(end.ending is not ExitReason.NOT_STARTED for end in later.exits.values())
            ):
                return True
        return False

    def visits_that_loaded(self, domain: Domain, phase: Phase) -> Set[int]:
        return self._trail.loads.get((domain.name, phase), frozenset())

    def found(self, domain: Domain) -> list[Finding]:
        """What the checks before this one have found in a domain."""
        return [finding for rack in domain.racks for finding in self.findings[rack]]

    def usable(self, domain: Domain, program: str) -> bool:
        return not any(each.tool == program and each.status is Status.ERROR for each in self.found(domain))

    def why_unsafe(self, domain: Domain) -> str | None:
        """Why the domain may not be loaded: it leaks, or nobody could tell. No waiver or flag lifts this."""
        for finding in self.found(domain):
            if finding.cause == LEAK:
                return f"{finding.where} reports a coolant leak"
        if unread := self.unwatched.get(domain.name):
            return (
                f"the leak sensors of {fold(unread)} cannot be read, and the site file has no [risks] unwatched_leaks"
            )
        return None

    def failures(self, domain: Domain, causes: Collection[str]) -> list[Finding]:
        return [finding for finding in self.found(domain) if finding.status is Status.FAIL and finding.cause in causes]

    def known_faults(self, domain: Domain, causes: Collection[str]) -> list[Finding]:
        """Its failures of these causes. One that is waived is still there, and still explains what follows from it."""
        return [f for f in self.found(domain) if f.status in (Status.FAIL, Status.WAIVED) and f.cause in causes]

    def is_waived(self, finding: Finding) -> bool:
        """Whether a waiver covers a finding that this check, or the one that the finding names, is about to give."""
        check = self.registry.checks[finding.check] if finding.check else self.check
        filled = replace(
            finding, check=check.name, cause=finding.cause or check.cause, part=finding.part or finding.where
        )
        return any(waiver.excuses(filled) for waiver in self.plan.waivers)

    def figures(self, phase: Phase) -> list[Measurement]:
        """The bandwidths that a phase has measured so far."""
        measured = (item for item in self.artifacts if isinstance(item, Measurement))
        return [figure for figure in measured if figure.path and figure.name.startswith(f"{phase}.")]

    def held_in(self, domain: Domain) -> tuple[str, ...]:
        """The trays that may be loaded, with those that finished this phase in an earlier visit and were lost since."""
        finished = self.finished_earlier()
        return tuple(tray for tray in self.trays_of(domain) if tray in self.allocated or tray in finished)

    def holds(self, domain: Domain) -> bool:
        """Whether the whole domain may be loaded."""
        return self.held_in(domain) == self.trays_of(domain)

    def trays_of(self, domain: Domain) -> tuple[str, ...]:
        """Its trays, less any that is waived as missing and that this run has found to be."""
        waived = missing_trays(self.plan.waivers).intersection(domain.trays)
        if not waived or self.check.needs is Needs.READING:
            return domain.trays
        gone = {host_of(f.part or f.where) for f in self.found(domain) if is_missing(f)}
        return tuple(tray for tray in domain.trays if tray not in waived & gone)

    def repair_voids_soak(self, cause: str) -> bool:
        return Phase.SOAK in self.plan.criteria.repairs[self.registry.causes[cause].repair].disturbs

    def finished_earlier(self) -> set[str]:
        """The trays whose loads of this phase all ended in an earlier visit."""
        phase = self._asker.phase
        return self.remember(("finished", phase), lambda: self._finished(phase))

    def _finished(self, phase: Phase) -> set[str]:
        order, loaded, cut, went_on = list(Phase), set[str](), set[str](), False
        for record in self.evidence.records.values():
            if record.visit < self.evidence.visit.number and record.step.kind.is_load:
                own, retried = phase_of(record.step.purpose), self.is_retried(record)
                went_on |= order.index(own) > order.index(phase) and not retried
                if own is phase:
                    (cut if retried else loaded).update(record.step.hosts)
        return loaded - cut if went_on else set()

    def carries(self, domain: Domain, phase: Phase) -> bool:
        """Whether a retest takes this phase's load tests from its parent."""
        return self.retest is not None and phase not in self.retest.phases.get(domain.name, ())

    def soak_hours(self, domain: Domain) -> float:
        return self.retest.soak_hours[domain.name] if self.retest else self.plan.soak_hours

    def loading(self, phase: Phase) -> list[Domain]:
        """The domains that are due to be loaded whole in this phase."""
        due = [domain for domain in self.plan.domains if not self.carries(domain, phase)]
        return [domain for domain in due if self.holds(domain)] if self.plan.policy.in_service else due
