"""One pass over the due checks. It gives both the steps to run next and the findings, so the two cannot disagree."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from harness.engine.catalogue import BUILT_IN, registry_for
from harness.engine.diagnosis import diagnose
from harness.engine.normalize import normalize
from harness.model.artifacts import Artifact, FreshFigure, Measurement, Untested
from harness.model.errors import InputError
from harness.model.finding import Finding, Phase, Status, host_of, is_within
from harness.model.place import Place
from harness.model.plan import Domain, Plan
from harness.model.step import Step
from harness.sdk.check import Check, Needs, Stage
from harness.sdk.context import Context, Redo
from harness.sdk.evidence import Evidence
from harness.sdk.facts import Alert, Fact

BeforeCheck = Callable[[Check, Domain | None], None]
"""Called before a check is asked about a domain, or about the site."""


@dataclass(frozen=True)
class CheckResult:
    """What one check said of one domain, or of the site."""

    check: str
    domain: str | None
    findings: tuple[Finding, ...]
    artifacts: tuple[Artifact, ...]
    facts: tuple[Fact, ...] = ()
    provisional: bool = False
    """It is only news: the check has not ended, and will report the same again."""


class Evaluator:
    """Its answers depend only on the plan and the evidence. It keeps what is settled, so that asking again is cheap."""

    def __init__(
        self,
        plan: Plan,
        evidence: Evidence,
        redo: Redo | None = None,
        carried: Iterable[CheckResult] = (),
        dry_run: bool = False,
    ) -> None:
        self.registry = registry_for(plan.site)
        if unknown := [name for name in plan.scope.checks if name not in self.registry.checks]:
            flags = " ".join(f"--plugin {name}" for name in plan.site.plugins)
            fix = f"install its package, and add {flags}" if flags else "upgrade rackcheck"
            raise InputError(f"{plan.scope.id}: its check {unknown[0]} is not loaded; {fix}")
        self.checks = [self.registry.checks[name] for name in plan.scope.checks]
        self.run = Context(
            plan,
            evidence,
            redo,
            dry_run,
            tools=tuple(tool for each in self.checks for tool in each.tools),
            checks=self.registry.checks,
            compared_figures=self.registry.figures,
            causes=self.registry.causes,
            diagnose=lambda findings: diagnose(plan, self.registry.causes, findings, ()),
        )
        self.results: dict[tuple[str, str | None], CheckResult] = {}
        self._carried = {(result.check, result.domain): result for result in carried}
        self.run.parent_figures = tuple(
            item for result in self._carried.values() for item in result.artifacts if isinstance(item, Measurement)
        )
        self.news: list[CheckResult] = []
        """The results in the order in which they were reached, with the failures of soaks that go on."""
        self._alerted: set[tuple[str, str, str | None]] = set()
        self._phases_begun: set[Phase] = set()
        self._first_read: set[str] = set()
        """The domains whose first readings are all in."""
        self._unsettled = list(self._tasks())
        self._waiting: dict[tuple[str, str | None], list[Step]] = {}
        if not plan.uses_slurm or plan.scope.imported:
            self.run.allocated.update(tray for domain in plan.domains for tray in domain.trays)

    def next_steps(self) -> list[Step]:
        """The steps that are due now, most urgent first. Each domain stops at its first check that lacks evidence."""
        wanted: list[Step] = []
        stopped: set[str | None] = set()
        settled = len(self.results)
        for check, domain in self._unsettled:
            name = domain.name if domain else None
            if (check.name, name) in self.results or name in stopped:
                continue
            if None in stopped or (domain is None and stopped):
                break
            steps = self._waiting.get((check.name, name), [])
            if first := self._first_readings(check, domain):
                steps = first
            elif not steps or any(step.key in self.run.evidence.records for step in steps):
                due, items = self._ask(check, domain)
                steps = self._waiting[check.name, name] = self.run.wanted
                if not steps:
                    self.keep(self._result(check, name, due, items))
                else:
                    self._alert(name, [item.finding for item in items if isinstance(item, Alert)])
            wanted += steps
            stopped.update([name] if steps else [])
        if len(self.results) > settled:
            self._unsettled = [
                (check, domain)
                for check, domain in self._unsettled
                if (check.name, domain and domain.name) not in self.results
            ]
        return list({step.key: step for step in wanted}.values())

    def _first_readings(self, check: Check, domain: Domain | None) -> list[Step]:
        """The readings that later checks compare with, if any are lacking now that this check is next.

        In a whole run, the checks that judge those readings have taken them already.
        """
        wanted: list[Step] = []
        for each in ([domain] if domain else self.run.plan.domains) if check.comes_after_readings else ():
            if each.name in self._first_read:
                continue
            count = len(wanted)
            for later in self.checks:
                if later.first_readings and self._is_due(later, each):
                    self.run.begin(later, each)
                    later.first_readings(self.run, each)
                    wanted += self.run.wanted
            if len(wanted) == count or self.run.dry_run:
                self._first_read.add(each.name)
        return wanted

    def _alert(self, domain: str | None, findings: list[Finding]) -> None:
        for finding in (each for each in findings if (each.check, each.where, each.cause) not in self._alerted):
            self._alerted.add((finding.check, finding.where, finding.cause))
            filled = normalize(self.run, self.registry.checks[finding.check], [finding])
            self.news.append(CheckResult(finding.check, domain, tuple(filled), (), provisional=True))

    def finish(self, before: BeforeCheck | None = None) -> list[Step]:
        """Judges everything with the evidence that there is, and gives the steps that were lacking."""
        lacking: dict[str, Step] = {}
        for check, domain in self._tasks():
            if before:
                before(check, domain)
            if self.run.dry_run:
                lacking |= {step.key: step for step in self._first_readings(check, domain) if step.key not in lacking}
            self.keep(self._result(check, domain.name if domain else None, *self._ask(check, domain)))
            lacking |= {step.key: step for step in self.run.wanted if step.key not in lacking}
        return list(lacking.values())

    def rehearse(self, check: Check, domain: Domain) -> None:
        """Asks a check and drops its answer, for the sake of what it reads on the way."""
        self._ask(check, domain)

    def _tasks(self) -> Iterator[tuple[Check, Domain | None]]:
        for check in self.checks:
            yield from ((check, domain) for domain in ([None] if check.of_site else self.run.plan.domains))

    def keep(self, result: CheckResult) -> None:
        self.results[result.check, result.domain] = result
        self.news.append(result)
        self.run.artifacts += result.artifacts
        for fact in result.facts:
            self.run.learn(fact)
        for finding in result.findings:
            for rack in finding.racks or [""]:
                self.run.findings[rack].append(finding)

    def _is_due(self, check: Check, domain: Domain) -> bool:
        run = self.run
        if check.needs is Needs.READING:
            return True
        if run.plan.policy.in_service:
            return run.holds(domain) if check.needs is Needs.DOMAIN else bool(run.held_in(domain))
        return not run.carries(domain, check.phase)

    def _ask(self, check: Check, domain: Domain | None) -> tuple[list[Domain], list[Finding | Artifact | Fact]]:
        """The domains that the check is due for, and what it says."""
        run = self.run
        if check.phase not in self._phases_begun:
            # Few readings serve two phases, and those of a whole site would fill the memory.
            self._phases_begun.add(check.phase)
            run.evidence.forget_all()
        due = [each for each in ([domain] if domain else run.plan.domains) if self._is_due(check, each)]
        run.begin(check, domain if due else None)
        items = self._judge(check, domain, due) if due else []
        if due and self._is_past_the_budget(check, items):
            run.wanted = []
            racks = tuple(rack for each in due for rack in each.racks)
            return [], [Untested("some load tests", "the night's time budget was spent", racks)]
        return due, items

    def _judge(self, check: Check, domain: Domain | None, due: list[Domain]) -> list[Finding | Artifact | Fact]:
        if check.name in BUILT_IN.checks:
            return list(check.judge(self.run, domain))
        # A slip in a site's own code must cost neither the other checks nor the rack time already spent.
        try:
            items = list(check.judge(self.run, domain))
        except Exception as error:
            message = f"the check itself failed: {type(error).__name__}: {error}"
            return [Finding(Status.ERROR, each.name, message, cause="not-measured") for each in due]
        known = self.registry.causes
        return [
            replace(item, cause=None) if isinstance(item, Finding) and item.cause and item.cause not in known else item
            for item in items
        ]

    def _result(
        self, check: Check, name: str | None, due: list[Domain], items: list[Finding | Artifact | Fact]
    ) -> CheckResult:
        findings = normalize(self.run, check, [item for item in items if isinstance(item, Finding)])
        spoken = {rack for finding in findings for rack in finding.racks or ()}
        spoken.update(rack for item in items if isinstance(item, Untested) for rack in item.racks)
        # Nothing passes by default. At night, a rack whose trays all run others' jobs may well be unreadable.
        for silent in (each for each in due if not check.optional and not spoken.intersection(each.racks)):
            if not (self.run.plan.policy.in_service and self.run.busy.intersection(silent.trays)):
                findings += normalize(
                    self.run, check, [Finding(Status.SKIPPED, silent.name, "there was nothing for it to judge")]
                )
        artifacts = tuple(item for item in items if not isinstance(item, Finding | Fact))
        facts = tuple(item for item in items if isinstance(item, Fact))
        carried = self._carry(check, name, {rack for each in due for rack in each.racks}, findings)
        return CheckResult(check.name, name, (*carried.findings, *findings), (*carried.artifacts, *artifacts), facts)

    def _is_past_the_budget(self, check: Check, items: list[Finding | Artifact | Fact]) -> bool:
        """Once a night's time is spent no further test begins. One that has begun ends, with its confirmations."""
        run = self.run
        if (
            not run.plan.policy.has_time_budget
            or check.needs is Needs.READING
            or run.gate_reason
            or check.stage is Stage.COMPARE
            or (check.optional and not items and not run.wanted)
        ):
            return False
        spent = run.evidence.last_ended() - run.plan.scope.started >= timedelta(
            minutes=run.plan.site.nightly.budget_minutes
        )
        begun = any(record.step.via.is_load for record in run.touched.values())
        only_reads = run.wanted and not any(step.via.is_load for step in run.wanted)
        unmeasured = all(item.status is Status.SKIPPED for item in items if isinstance(item, Finding))
        return spent and unmeasured and not begun and not only_reads

    def _carry(self, check: Check, domain: str | None, redone: set[str], fresh: list[Finding]) -> CheckResult:
        """The parent's findings for the racks that this retest does not load again."""
        parent = self._carried.get((check.name, domain))
        if self.run.redo is None or check.needs is Needs.READING or (domain and redone):
            return CheckResult(check.name, domain, (), ())
        if parent is None:
            return CheckResult(check.name, domain, (), self._newer_than_the_parent(check, domain, redone))
        plan, measured = self.run.plan, {finding.where for finding in fresh}
        mine = set(plan.scope.racks)

        def holds(where: str) -> bool:
            """Of the fabric's findings. A unit or the site counts as all the racks."""
            spanned = {rack for name in Place.of(where).members for rack in plan.racks_at(name) or mine}
            return where not in measured and redone.isdisjoint(spanned) and not plan.reaches_outside(where)

        findings = []
        for finding in (each for each in parent.findings if not self._was_of_a_repaired_nic(each)):
            racks = tuple(rack for rack in finding.racks or () if rack in mine - redone)
            if racks or (not finding.racks and holds(finding.where)):
                findings.append(
                    replace(
                        finding,
                        racks=racks,
                        carried=True,
                        evidence=tuple(f"parent/{path}" for path in finding.evidence),
                    )
                )
        artifacts = [
            item
            for item in parent.artifacts
            if not isinstance(item, Measurement | FreshFigure | Untested)
            or not (redone.intersection(item.racks) if item.racks else redone)
            if not (isinstance(item, Measurement) and item.where in measured)
        ]
        return CheckResult(check.name, domain, tuple(findings), tuple(artifacts))

    def _newer_than_the_parent(self, check: Check, domain: str | None, redone: set[str]) -> tuple[Untested, ...]:
        """A check that rackcheck has gained since the parent ran has nothing to carry."""
        plan = self.run.plan
        racks = tuple(
            rack for rack in (plan.domain_of[domain].racks if domain else plan.scope.racks) if rack not in redone
        )
        if not racks or self.run.dry_run:
            return ()
        return (
            Untested(check.name, "its phase is carried from a run that was made before it", racks, added_since=True),
        )

    def _was_of_a_repaired_nic(self, finding: Finding) -> bool:
        """A NIC that was known to be bad only warned in the soak. Once it passes, that warning is history."""
        if finding.phase is not Phase.SOAK or finding.status is not Status.WARN or Place.of(finding.where).nic is None:
            return False

        def is_bad(findings: Iterable[Finding]) -> bool:
            return any(
                f.status not in (Status.PASS, Status.WARN) and is_within(f.part or "", finding.where) for f in findings
            )

        before = (f for result in self._carried.values() for f in result.findings)
        return is_bad(before) and not is_bad(self.run.found(self.run.plan.domain_of[host_of(finding.where)]))
