"""One pass over the due checks. It gives both the steps to run next and the findings, so the two cannot disagree."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from rackcheck.engine.carrying import CheckResult, carried
from rackcheck.engine.catalogue import BUILT_IN, registry_for
from rackcheck.engine.normalize import normalize
from rackcheck.engine.run_state import RunState
from rackcheck.model.artifacts import Artifact, Measurement, Untested
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Finding, Phase, Status
from rackcheck.model.plan import Domain, Plan, RetestScope
from rackcheck.model.step import Step, StepKind
from rackcheck.sdk.check import Check, CheckStage, Needs
from rackcheck.sdk.context import Context
from rackcheck.sdk.evidence import Evidence
from rackcheck.sdk.facts import Alert, Fact

_Item = Finding | Artifact | Fact
_TAKE_THE_TRAYS = ("preflight.nodes", "preflight.allocation")


@dataclass(frozen=True)
class _Answer:
    """What a check said when it was asked once."""

    run: Context
    due: Sequence[Domain]
    items: Sequence[_Item]
    wanted: Sequence[Step] = ()


class Evaluator:
    """Its answers depend only on the plan and the evidence. It keeps what is settled, so that asking again is cheap."""

    def __init__(
        self,
        plan: Plan,
        evidence: Evidence,
        retest: RetestScope | None = None,
        parent: Iterable[CheckResult] = (),
        dry_run: bool = False,
    ) -> None:
        self.plan, self.registry = plan, registry_for(plan.site)
        if unknown := [name for name in plan.scope.checks if name not in self.registry.checks]:
            flags = " ".join(f"--plugin {name}" for name in plan.site.plugins)
            fix = f"install its package, and add {flags}" if flags else "upgrade rackcheck"
            raise InputError(f"{plan.scope.id}: its check {unknown[0]} is not loaded; {fix}")
        self.checks = [self.registry.checks[name] for name in plan.scope.checks]
        self._parent = {(result.check, result.domain): result for result in parent}
        of_the_parent = (item for result in self._parent.values() for item in result.artifacts)
        parent_figures = tuple(item for item in of_the_parent if isinstance(item, Measurement))
        self.state = RunState(plan, evidence, self.registry, retest, dry_run, parent_figures=parent_figures)
        if not plan.uses_slurm or plan.scope.imported:
            self.state.allocated.update(tray for domain in plan.domains for tray in domain.trays)
        self.results: dict[tuple[str, str | None], CheckResult] = {}
        self.news: list[CheckResult] = []
        """The results in the order in which they were reached, with the failures of soaks that go on."""
        self._alerted: set[tuple[str, str, str | None]] = set()
        self._first_read: set[str] = set()
        """The domains whose first readings are all in."""
        self._unsettled = list(self._tasks())
        self._waiting: dict[tuple[str, str | None], Sequence[Step]] = {}

    @property
    def view(self) -> Context:
        """The run as the last check would see it."""
        return self.state.context(list(self.registry.checks.values())[-1])

    def loads(self, phase: Phase) -> list[Domain]:
        return self.view.loading(phase)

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
            if steps := self._first_readings(check, domain) or self._steps_of(check, domain):
                wanted += steps
                stopped.add(name)
        if len(self.results) > settled:
            self._unsettled = [
                (check, domain)
                for check, domain in self._unsettled
                if (check.name, domain and domain.name) not in self.results
            ]
        return list({step.key: step for step in wanted}.values())

    def _steps_of(self, check: Check, domain: Domain | None) -> Sequence[Step]:
        """The steps that a check waits for. It is asked again only once one of them has ended."""
        name = domain.name if domain else None
        steps = self._waiting.get((check.name, name))
        if steps and not any(step.key in self.state.evidence.records for step in steps):
            return steps
        answer = self._ask(check, domain)
        self._waiting[check.name, name] = answer.wanted
        if answer.wanted:
            self._alert(name, answer)
        else:
            self.keep(self._result(name, answer))
        return answer.wanted

    def _first_readings(self, check: Check, domain: Domain | None) -> list[Step]:
        """The readings that later checks compare with, if any are lacking now that this check is next.

        In a whole run, the checks that judge those readings have taken them already.
        """
        wanted: list[Step] = []
        if not check.comes_after_readings:
            return wanted
        for each in [domain] if domain else self.plan.domains:
            if each.name in self._first_read:
                continue
            count = len(wanted)
            for later in self.checks:
                if later.first_readings and self._is_due(later, each):
                    run = self.state.context(later, each)
                    later.first_readings(run, each)
                    wanted += run.wanted
            if len(wanted) == count or self.state.dry_run:
                self._first_read.add(each.name)
        return wanted

    def _alert(self, domain: str | None, answer: _Answer) -> None:
        for finding in (item.finding for item in answer.items if isinstance(item, Alert)):
            if (key := (finding.check, finding.where, finding.cause)) not in self._alerted:
                self._alerted.add(key)
                filled = normalize(replace(answer.run, check=self.registry.checks[finding.check]), [finding])
                self.news.append(CheckResult(finding.check, domain, tuple(filled), provisional=True))

    def finish(self) -> list[Step]:
        """Judges everything with the evidence that there is, and gives the steps that were lacking."""
        lacking: dict[str, Step] = {}
        for check, domain in self._tasks():
            first = self._first_readings(check, domain) if self.state.dry_run else []
            answer = self._ask(check, domain)
            self.keep(self._result(domain.name if domain else None, answer))
            for step in (*first, *answer.wanted):
                lacking.setdefault(step.key, step)
        return list(lacking.values())

    def can_resume(self, lacking: Iterable[Step]) -> bool:
        """Whether `resume` would have anything to run. `lacking` is what `finish` gave."""
        state = self.state
        if state.unwatched or (state.busy and not self.plan.policy.in_service):
            return True
        if any(step.kind is not StepKind.RELEASE for step in lacking):
            return True
        for result in self.results.values():
            if result.check in _TAKE_THE_TRAYS and not all(finding.status.good for finding in result.findings):
                return True
        in_order = sorted(state.evidence.records.values(), key=lambda record: record.step.attempt)
        for record in {record.step.id: record for record in in_order}.values():
            was_cut_short = any(end.ending.is_retried for end in record.exits.values())
            if was_cut_short and record.step.key in state.trail.used and not self.view.is_too_late(record):
                return True
        return False

    def _tasks(self) -> Iterator[tuple[Check, Domain | None]]:
        for check in self.checks:
            for domain in [None] if check.of_site else self.plan.domains:
                yield check, domain

    def keep(self, result: CheckResult) -> None:
        self.results[result.check, result.domain] = result
        self.news.append(result)
        self.state.add(result.findings, result.artifacts, result.facts)

    def _is_due(self, check: Check, domain: Domain) -> bool:
        if check.needs is Needs.READING:
            return True
        if self.plan.has_one_serviced_tray(domain) and check.takes_two_trays:
            return False
        run = self.state.context(check)
        if self.plan.policy.in_service:
            return run.holds(domain) if check.needs is Needs.DOMAIN else bool(run.held_in(domain))
        return not run.carries(domain, check.phase)

    def _ask(self, check: Check, domain: Domain | None) -> _Answer:
        due = [each for each in ([domain] if domain else self.plan.domains) if self._is_due(check, each)]
        if not due:
            return _Answer(self.state.context(check), (), ())
        run = self.state.context(check, domain)
        items = self._judge(run, domain, due)
        if _is_past_the_budget(run, items):
            racks = tuple(rack for each in due for rack in each.racks)
            return _Answer(run, (), [Untested("some load tests", "the night's time budget was spent", racks)])
        return _Answer(run, due, items, run.wanted)

    def _judge(self, run: Context, domain: Domain | None, due: list[Domain]) -> list[_Item]:
        if run.check.name in BUILT_IN.checks:
            return list(run.check.judge(run, domain))
        # A slip in a site's own code must cost neither the other checks nor the rack time already spent.
        try:
            items = list(run.check.judge(run, domain))
        except Exception as error:
            message = f"the check itself failed: {type(error).__name__}: {error}"
            return [Finding(Status.ERROR, each.name, message, cause="not-measured") for each in due]
        known = self.registry.causes
        return [
            replace(item, cause=None) if isinstance(item, Finding) and item.cause and item.cause not in known else item
            for item in items
        ]

    def _result(self, name: str | None, answer: _Answer) -> CheckResult:
        run, items = answer.run, answer.items
        findings = normalize(run, [item for item in items if isinstance(item, Finding)])
        spoken = {rack for finding in findings for rack in finding.racks or ()}
        spoken.update(rack for item in items if isinstance(item, Untested) for rack in item.racks)
        for domain in answer.due:
            # Nothing passes by default. At night, a rack whose trays all run others' jobs may well be unreadable.
            is_busy = self.plan.policy.in_service and self.state.busy.intersection(domain.trays)
            if not run.check.optional and spoken.isdisjoint(domain.racks) and not is_busy:
                findings += normalize(run, [Finding(Status.SKIPPED, domain.name, "there was nothing for it to judge")])
        artifacts = tuple(
            replace(item, check=run.check.name) if isinstance(item, Untested) else item
            for item in items
            if not isinstance(item, Finding | Fact)
        )
        facts = tuple(item for item in items if isinstance(item, Fact))
        kept = carried(run, self._parent, name, {rack for each in answer.due for rack in each.racks}, findings)
        return CheckResult(run.check.name, name, (*kept.findings, *findings), (*kept.artifacts, *artifacts), facts)


def _is_past_the_budget(run: Context, items: list[_Item]) -> bool:
    """Once a night's time is spent no further test begins. One that has begun ends, with its confirmations."""
    check = run.check
    if not run.plan.policy.has_time_budget or check.needs is Needs.READING or check.stage is CheckStage.COMPARE:
        return False
    if run.gate_reason or (check.optional and not items and not run.wanted):
        return False
    budget = timedelta(minutes=run.plan.site.nightly.budget_minutes)
    spent = run.evidence.last_ended() - run.plan.scope.started >= budget
    begun = any(record.step.kind.is_load for record in run.cited.values())
    only_reads = run.wanted and not any(step.kind.is_load for step in run.wanted)
    unmeasured = all(item.status is Status.SKIPPED for item in items if isinstance(item, Finding))
    return spent and unmeasured and not begun and not only_reads
