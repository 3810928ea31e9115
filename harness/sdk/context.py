"""What a check sees of the run: the plan, the evidence, and the findings of the checks before it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from harness.model.artifacts import Artifact, Asset, Measurement
from harness.model.finding import LEAK, Diagnosis, Finding, Phase, SkipReason, Status, host_of, phase_of
from harness.model.hosts import fold
from harness.model.plan import Domain, Plan, Repaired
from harness.model.step import Command, ExitReason, Record, Step, StepKind
from harness.model.waiver import is_missing, missing_trays
from harness.sdk.cause import Cause
from harness.sdk.check import Check, Figure, Needs
from harness.sdk.evidence import Evidence, K, Memo
from harness.sdk.facts import Alert, Allocated, Drained, Fact, Unwatched, Watched
from harness.sdk.tool import Tool

T = TypeVar("T")
NOT_IMPORTED = "nothing was imported for it"
NOT_RUN = "it has not been run"


@dataclass
class Redo:
    """In a retest: what is not carried over from the parent run."""

    phases: dict[str, set[Phase]]
    soak_hours: dict[str, float]
    repairs: list[Repaired]
    parent_assets: dict[str, Asset]
    parent_boots: dict[str, str] = field(default_factory=dict)
    """By tray: its boot when the first run of the chain read it."""
    parent_missing: set[str] = field(default_factory=set)
    """The trays that the parent was loaded without."""

    @classmethod
    def owed_by(cls, plan: Plan) -> "Redo":
        """What was fixed when the retest was planned."""
        owed, names = plan.scope.owed, [domain.name for domain in plan.domains]
        phases = {name: {phase for domain, phase in owed.phases if domain == name} for name in names}
        hours = {name: min(owed.soak_hours.get(name, 0), plan.soak_hours) for name in names}
        return cls(phases, hours, list(plan.scope.repairs), {})


@dataclass
class Context:
    plan: Plan
    evidence: Evidence
    redo: Redo | None = None
    dry_run: bool = False
    """There is no evidence yet, and the evaluator lists every step of a healthy run."""

    allocated: set[str] = field(default_factory=set)
    """The trays that may be loaded."""
    busy: set[str] = field(default_factory=set)
    known_issues: dict[str, str] = field(default_factory=dict)
    """In a nightly run: the trays that were already drained, with Slurm's reason."""
    findings: dict[str, list[Finding]] = field(default_factory=lambda: defaultdict(list))
    """By rack; the fabric's are under ""."""
    artifacts: list[Artifact] = field(default_factory=list)
    loads: dict[tuple[str, Phase], set[int]] = field(default_factory=lambda: defaultdict(set))
    """The visits in which a phase loaded a domain."""
    used: set[str] = field(default_factory=set)
    misses: int = 0
    tools: tuple[Tool, ...] = ()
    """The programs that the due checks declare."""
    parent_figures: tuple[Measurement, ...] = ()
    """In a retest: the parent run's figures, which serve as peers."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    compared_figures: Mapping[str, Figure] = field(default_factory=dict)
    causes: Mapping[str, Cause] = field(default_factory=dict)
    diagnose: Callable[[Sequence[Finding]], Sequence[Diagnosis]] = lambda findings: ()
    """The punch list that some findings give."""
    watched: dict[str, Watched] = field(default_factory=dict)
    unwatched: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By domain: the hosts whose leak sensors cannot be read."""
    progress: dict[object, Any] = field(default_factory=dict)
    """Where a long check keeps how far it has got. The same evidence must give the same answer without it."""
    _memo: Memo[object] = field(default_factory=dict)

    # The check that is being judged.
    check: Check = field(init=False)
    gate_reason: str | None = None
    wanted: list[Step] = field(default_factory=list)
    touched: dict[str, Record] = field(default_factory=dict)

    def begin(self, check: Check, domain: Domain | None = None) -> None:
        self.check = check
        self.gate_reason = check.gate(self, domain) if check.gate and domain else None
        if domain and not self.gate_reason:
            # Lifting the gates cannot make a missing program run.
            programs = (tool.program(self.plan.site) for tool in check.tools)
            self.gate_reason = next(
                (f"{each} is not usable" for each in programs if not self.usable(domain, each)), None
            )
        self.wanted, self.touched = [], {}

    def learn(self, fact: Fact) -> None:
        """Takes in what a finished check has told the checks after it."""
        if isinstance(fact, Drained):
            self.known_issues[fact.tray] = fact.reason
        elif isinstance(fact, Watched):
            self.watched[fact.domain] = fact
        elif isinstance(fact, Unwatched):
            self.unwatched[fact.domain] = fact.hosts
        elif not isinstance(fact, Alert):
            (self.allocated if isinstance(fact, Allocated) else self.busy).update(fact.trays)

    def launch_no_more(self, reason: str) -> None:
        """For the rest of this check, a step with no evidence is skipped for this reason."""
        self.gate_reason = reason

    def usable(self, domain: Domain, program: str) -> bool:
        return not any(f.tool == program and f.status is Status.ERROR for f in self.found(domain))

    @property
    def gated(self) -> bool:
        """Whether gates can close."""
        return not (self.plan.scope.keep_going or self.plan.scope.imported or self.dry_run)

    def need(
        self,
        step_id: str,
        via: StepKind,
        hosts: tuple[str, ...],
        command: Command,
        tasks: int = 1,
        ordered: bool = False,
    ) -> Record | None:
        """The step's record. Where there is none yet, the step is wanted, unless a gate is closed."""
        attempts = self.evidence.attempts(step_id)
        record = next((each for each in attempts if each.step.hosts == hosts and not self.is_retried(each)), None)
        if via.is_load and not record and not self.gate_reason:
            # Gates give the same reason, but no load may depend on its check having one.
            domains = {(domain := self.plan.domain_of[host]).name: domain for host in hosts}.values()
            self.gate_reason = next(filter(None, map(self.why_unsafe, domains)), None)
        if record:
            self.touch(record)
        elif hosts and not self.gate_reason:
            self.wanted.append(Step(step_id, self.check.name, via, hosts, command, tasks, ordered, len(attempts) + 1))
        if via.is_load and (record or (self.dry_run and hosts)):
            for name in {self.plan.domain_of[host].name for host in hosts}:
                self.loads[name, self.check.phase].add(record.visit if record else self.evidence.visit.number)
        return record

    def is_retried(self, record: Record, hosts: Iterable[str] | None = None) -> bool:
        """Whether an earlier visit left it unfinished for a reason that says nothing of the hardware."""
        exits = record.exits.values() if hosts is None else (record.exits[host] for host in hosts)
        unfinished = record.visit < self.evidence.visit.number and any(end.ending.is_retried for end in exits)
        return unfinished and not self.remember(("too late", record.step.key), lambda: self.is_too_late(record))

    def is_too_late(self, reading: Record) -> bool:
        """Whether the soak went on after one of its readings. Taken now, it would be that of another moment."""
        step = reading.step
        if step.via.is_load or step.purpose != "soak.load":
            return False
        return any(
            each.step.via.is_load and each.visit == reading.visit and each.started >= reading.ended
            for each in self.evidence.records.values()
            if each.step.purpose == step.purpose and each.step.ref.scope == step.ref.scope
            if any(end.ending is not ExitReason.NOT_STARTED for end in each.exits.values())
        )

    def touch(self, record: Record) -> None:
        self.touched[record.step.key] = record
        self.used.add(record.step.key)

    def skipped(self, where: str, racks: tuple[str, ...] | None = None) -> Finding:
        self.misses += 1
        reason = self.gate_reason or (NOT_IMPORTED if self.plan.scope.imported else NOT_RUN)
        skip = SkipReason.NOT_IMPORTED if self.plan.scope.imported and not self.gate_reason else None
        return Finding(Status.SKIPPED, where, reason, racks=racks, skip=skip)

    def remember(self, key: object, compute: Callable[[], T], cite: bool = False) -> T:
        """Caches a value that is asked for often, once all the evidence that it needs is there.

        With `cite`, what it read counts as the evidence of the check that asks.
        """
        return self._recall(self._memo, key, compute, cite)

    def assess(self, record: Record, compute: Callable[[], T]) -> T:
        """What is made of a load step's output, which is read only once. It outlives this pass, so keep it small."""
        return self._recall(self.evidence.assessments, (record.step.key, self.evidence.visit.number), compute, False)

    def condense(self, name: str, compute: Callable[[], T]) -> T:
        """The same for large readings, which are then let go of. They count as the evidence of the check that asks."""
        key, memo = (name, self.evidence.visit.number), self.evidence.assessments
        with self.evidence.passing_readings():
            value = self._recall(memo, key, compute, True)
        self.used.update(memo[key][1] if key in memo else ())
        return value

    def _recall(self, memo: Memo[K], key: K, compute: Callable[[], T], cite: bool) -> T:
        if key in memo:
            value, records = memo[key]
        else:
            misses, outer, self.touched = self.misses, self.touched, {}
            value, records, self.touched = compute(), self.touched, outer
            if misses == self.misses:
                memo[key] = value, records
        self.touched |= records if cite else {}
        return cast(T, value)

    def found(self, domain: Domain) -> list[Finding]:
        return [finding for rack in domain.racks for finding in self.findings[rack]]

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
        """Whether a waiver covers a finding that this check is about to give."""
        filled = replace(finding, check=self.check.name, cause=finding.cause or self.check.cause)
        return any(waiver.excuses(replace(filled, part=filled.part or filled.where)) for waiver in self.plan.waivers)

    def figures(self, phase: Phase) -> list[Measurement]:
        return [
            item
            for item in self.artifacts
            if isinstance(item, Measurement) and item.path and item.name.startswith(f"{phase}.")
        ]

    def held_in(self, domain: Domain) -> tuple[str, ...]:
        """The trays that may be loaded, with those that finished this phase in an earlier visit and were lost since."""
        finished = self.finished_earlier()
        return tuple(tray for tray in self.trays_of(domain) if tray in self.allocated or tray in finished)

    def holds(self, domain: Domain) -> bool:
        return self.held_in(domain) == self.trays_of(domain)

    def trays_of(self, domain: Domain) -> tuple[str, ...]:
        """Its trays, less any that is waived as missing and that this run has found to be."""
        waived = missing_trays(self.plan.waivers).intersection(domain.trays)
        if not waived or self.check.needs is Needs.READING:
            return domain.trays
        gone = {host_of(f.part or f.where) for f in self.found(domain) if is_missing(f)}
        return tuple(tray for tray in domain.trays if tray not in waived & gone)

    def repair_voids_soak(self, cause: str) -> bool:
        return Phase.SOAK in self.plan.criteria.repairs[self.causes[cause].repair].disturbs

    def finished_earlier(self) -> set[str]:
        """The trays whose loads of this phase all ended in an earlier visit."""
        phase = self.check.phase
        return self.remember(("finished", phase), lambda: self._finished(phase))

    def _finished(self, phase: Phase) -> set[str]:
        order, loaded, cut, went_on = list(Phase), set[str](), set[str](), False
        for record in self.evidence.records.values():
            if record.visit < self.evidence.visit.number and record.step.via.is_load:
                own, retried = phase_of(record.step.purpose), self.is_retried(record)
                went_on |= order.index(own) > order.index(phase) and not retried
                if own is phase:
                    (cut if retried else loaded).update(record.step.hosts)
        return loaded - cut if went_on else set()

    def carries(self, domain: Domain, phase: Phase) -> bool:
        """Whether a retest takes this phase's load tests from its parent."""
        return self.redo is not None and phase not in self.redo.phases.get(domain.name, ())

    def soak_hours(self, domain: Domain) -> float:
        return self.redo.soak_hours[domain.name] if self.redo else self.plan.soak_hours

    def loading(self, phase: Phase) -> list[Domain]:
        """The domains that are due to be loaded whole in this phase."""
        due = [domain for domain in self.plan.domains if not self.carries(domain, phase)]
        return [domain for domain in due if self.holds(domain)] if self.plan.policy.in_service else due
