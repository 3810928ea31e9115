"""One command on each host of a domain, with whatever could not be read set apart."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

from harness.model.finding import Finding
from harness.model.plan import Domain, Plan
from harness.model.step import Command, ExitReason, Step, StepKind
from harness.sdk.context import Context
from harness.sdk.failures import fault_of
from harness.sdk.summaries import Parsed
from harness.tools.text import Problems


class HasProblems(Protocol):
    @property
    def problems(self) -> Problems: ...


T = TypeVar("T", bound=HasProblems)


@dataclass(frozen=True)
class Probe(Generic[T]):
    """A command that only reads, and its parser."""

    name: str
    argv: Callable[[Plan], tuple[str, ...]]
    parse: Callable[[str], T]
    via: StepKind = StepKind.TRAYS
    in_container: bool = False
    slow: int = 1
    """How many times the usual time limit it gets."""
    on_host: bool = False


@dataclass
class Readings(Generic[T]):
    values: dict[str, T] = field(default_factory=dict)
    gaps: list[Finding] = field(default_factory=list)
    """A finding for each host that has no value, or whose command ended badly. A check yields these first."""

    def take(self, host: str, what: str, parsed: Parsed[T], cause: str | None = None) -> None:
        problems = parsed.value.problems
        if parsed.exit.ending is ExitReason.EXITED and not problems:
            # nvidia-smi can exit non-zero over a fault that its text describes.
            self.values[host] = parsed.value
        if fault := fault_of(what, parsed, host):
            self.gaps.append(replace(fault, cause=cause or fault.cause))


def read(
    run: Context, probe: Probe[T], domain: Domain, label: str = "", hosts: tuple[str, ...] | None = None
) -> Readings[T]:
    """Each host's first answer. `resume` asks again only the hosts that gave none."""
    if hosts is None:
        hosts = domain.switch_trays if probe.via is StepKind.SWITCHES else domain.trays
    step_id = f"{domain.name}/{probe.name}{label}"
    attempts = run.evidence.attempts(step_id)
    answers: dict[str, Parsed[T]] = {}
    for record in attempts:
        for host, parsed in run.evidence.parsed(record, probe.parse).items():
            if host in hosts and host not in answers and not run.is_retried(record, [host]):
                answers[host] = parsed
                run.cite(record)
    if missing := tuple(host for host in hosts if host not in answers):
        limit_s = run.plan.criteria.method.reading_seconds * probe.slow
        env = run.plan.site.tuning if probe.in_container else {}
        command = Command(
            probe.argv(run.plan), limit_s, env=env, in_container=probe.in_container, on_host=probe.on_host
        )
        run.ask_for(Step(step_id, run.check.name, probe.via, missing, command, attempt=len(attempts) + 1))
    readings: Readings[T] = Readings()
    for host in hosts:
        if host not in answers:
            readings.gaps.append(run.skipped(host))
        # Many sites let nobody log in to a tray that runs another's job. Only a nightly run can do without it.
        elif not (
            run.plan.policy.in_service and host in run.busy and answers[host].exit.ending is ExitReason.NOT_STARTED
        ):
            readings.take(host, probe.name, answers[host])
    return readings
