"""What the checks that have ended have found. Each later check sees it through a `Context`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rackcheck.engine.diagnosis import diagnose
from rackcheck.model.artifacts import Artifact, Measurement
from rackcheck.model.finding import Diagnosis, Finding
from rackcheck.model.plan import Disturbed, Domain, Plan, RetestScope
from rackcheck.sdk.check import Check
from rackcheck.sdk.context import Context, Request, Trail
from rackcheck.sdk.evidence import Evidence
from rackcheck.sdk.facts import Allocated, Busy, Drained, Fact, Unwatched, Watched
from rackcheck.sdk.registry import Registry


@dataclass
class RunState:
    """Its fields are those of `Context`, which describes them."""

    plan: Plan
    evidence: Evidence
    registry: Registry
    retest: RetestScope | None = None
    dry_run: bool = False
    allocated: set[str] = field(default_factory=set)
    busy: set[str] = field(default_factory=set)
    known_issues: dict[str, str] = field(default_factory=dict)
    findings: dict[str, list[Finding]] = field(default_factory=lambda: defaultdict(list))
    artifacts: list[Artifact] = field(default_factory=list)
    parent_figures: tuple[Measurement, ...] = ()
    watched: dict[str, Watched] = field(default_factory=dict)
    unwatched: dict[str, tuple[str, ...]] = field(default_factory=dict)
    trail: Trail = field(default_factory=Trail)

    def context(self, check: Check, domain: Domain | None = None) -> Context:
        """The context for one pass over a check. With a domain, the check's gate is tried first."""
        run = Context(
            self.plan,
            self.evidence,
            self.registry,
            check,
            self.retest,
            self.dry_run,
            self.allocated,
            self.busy,
            self.known_issues,
            self.findings,
            self.artifacts,
            self.parent_figures,
            self.watched,
            self.unwatched,
            self._diagnose,
            self.trail,
            Request(),
        )
        if domain:
            run.launch_no_more(_closed_gate(run, domain))
        return run

    def _diagnose(self, findings: Sequence[Finding]) -> Sequence[Diagnosis]:
        return diagnose(self.plan, self.registry.causes, findings, ())

    def add(self, findings: Iterable[Finding], artifacts: Iterable[Artifact], facts: Iterable[Fact]) -> None:
        for finding in findings:
            for rack in finding.racks or [""]:
                self.findings[rack].append(finding)
        self.artifacts += artifacts
        for fact in facts:
            if isinstance(fact, Allocated):
                self.allocated.update(fact.trays)
            elif isinstance(fact, Busy):
                self.busy.update(fact.trays)
            elif isinstance(fact, Drained):
                self.known_issues[fact.tray] = fact.reason
            elif isinstance(fact, Watched):
                self.watched[fact.domain] = fact
            elif isinstance(fact, Unwatched):
                self.unwatched[fact.domain] = fact.hosts
            elif isinstance(fact, Disturbed) and self.retest:
                self.retest = self.retest.after(fact)


def _closed_gate(run: Context, domain: Domain) -> str | None:
    if run.check.gate and (reason := run.check.gate(run, domain)):
        return reason
    # Lifting the gates cannot make a missing program run.
    for tool in run.check.tools:
        if not run.usable(domain, program := tool.program(run.plan.site)):
            return f"{program} is not usable"
    return None
