"""One command on each host of a domain, and the finding for a command that went wrong."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

from rackcheck.model import hosts
from rackcheck.model.finding import NOT_UNDERSTOOD, Finding, Status
from rackcheck.model.plan import Domain, Plan
from rackcheck.model.step import Command, Exit, ExitReason, Step, StepKind
from rackcheck.sdk.context import Context
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools import signatures
from rackcheck.tools.signatures import ToolError
from rackcheck.tools.text import Problems

_NOT_FOUND = 127
_CAUSE_OF_ENDING = {
    ExitReason.NOT_STARTED: "unreachable",
    ExitReason.NODE_FAILED: "unreachable",
    ExitReason.INTERRUPTED: "interrupted",
    ExitReason.DAMAGED: "damaged-evidence",
}


def cause_of(end: Exit, complaint: str = "") -> str:
    """Why a command gave nothing to judge, from how it ended and what it printed."""
    if end.ending is not ExitReason.EXITED:
        return _CAUSE_OF_ENDING.get(end.ending, "not-measured")
    failure = signatures.explain(complaint)
    return failure.cause if failure else "tool-missing" if end.code == _NOT_FOUND else "not-measured"


def not_understood(where: str, program: str, what: str) -> Finding:
    """The one result of output that lacks a key, or has a word that is not known. The engine adds the version."""
    message = f"the output of {program} is not understood: {what}"
    return Finding(Status.ERROR, where, message, cause=NOT_UNDERSTOOD, program=program)


def parts_named(failure: ToolError, trays: Mapping[str, str]) -> tuple[str, ...]:
    """The trays, or the GPU, that a failure points to. `trays` gives the tray of each short host name."""
    named = [trays[name] for name in map(hosts.short, failure.hosts) if name in trays and failure.blames_host]
    # A program that ran on one tray failed there, unless what it lacked was MPI.
    alone = len(set(trays.values())) == 1 and failure.cause != "mpi-launch"
    own = tuple(dict.fromkeys(named or (trays.values() if alone else ())))
    return (f"{own[0]}/gpu{failure.gpu}",) if len(own) == 1 and failure.gpu is not None else own


def finding_of(failure: ToolError, where: str, message: str, trays: Mapping[str, str]) -> Finding:
    parts = parts_named(failure, trays)
    status = Status.FAIL if failure.proves_fault else Status.ERROR
    return Finding(status, where, message, cause=failure.cause, part=parts[0] if len(parts) == 1 else None)


def fault_of(
    tool: str, parsed: Parsed[Any], where: str, trays: Mapping[str, str] | None = None, program: str = ""
) -> Finding | None:
    """What went wrong with a command, if anything did. With no `trays`, it ran on `where` alone."""
    problems: Problems = getattr(parsed.value, "problems", ())
    if not (
        exit_error := parsed.exit_error or (problems and (parsed.complaint if parsed.failure else problems[0].message))
    ):
        return None
    if parsed.failure and parsed.exit.ending is ExitReason.EXITED:
        alone = {hosts.short(where): where} if where else {}
        return finding_of(parsed.failure, where, f"{tool}: {exit_error}", alone if trays is None else trays)
    if not parsed.exit_error and problems[0].sought:
        return replace(not_understood(where, program or tool, problems[0].message), metric=tool)
    # One message for a host that did not answer, whatever it was asked, so that it is one item.
    message = exit_error if parsed.exit.ending is ExitReason.NOT_STARTED else f"{tool}: {exit_error}"
    own = "" if parsed.exit.ending is ExitReason.NOT_STARTED else tool
    return Finding(Status.ERROR, where, message, cause=cause_of(parsed.exit), metric=own)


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
    kind: StepKind = StepKind.TRAYS
    in_container: bool = False
    slow: int = 1
    """How many times the usual time limit it gets."""
    on_host: bool = False
    program: str = ""
    """Whose output it is, where its name does not say."""


@dataclass
class Readings(Generic[T]):
    values: dict[str, T] = field(default_factory=dict)
    gaps: list[Finding] = field(default_factory=list)
    """A finding for each host that has no value, or whose command ended badly. A check yields these first."""

    def take(self, host: str, what: str, parsed: Parsed[T], cause: str | None = None, program: str = "") -> None:
        problems = parsed.value.problems
        if parsed.exit.ending is ExitReason.EXITED and not problems:
            # nvidia-smi can exit non-zero over a fault that its text describes.
            self.values[host] = parsed.value
        if fault := fault_of(what, parsed, host, program=program):
            self.gaps.append(replace(fault, cause=cause or fault.cause))


def read(
    run: Context, probe: Probe[T], domain: Domain, label: str = "", hosts: tuple[str, ...] | None = None
) -> Readings[T]:
    """Each host's first answer. `resume` asks again only the hosts that gave none."""
    if hosts is None:
        hosts = domain.switch_trays if probe.kind is StepKind.SWITCHES else domain.trays
    step_id = run.reading_id(f"{domain.name}/{probe.name}{label}")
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
        run.ask_for(Step(step_id, run.check.name, probe.kind, missing, command, attempt=len(attempts) + 1))
    readings: Readings[T] = Readings()
    for host in hosts:
        if host not in answers:
            readings.gaps.append(run.skipped(host))
        # Many sites let nobody log in to a tray that runs another's job. Only a nightly run can do without it.
        elif not (
            run.plan.policy.in_service and host in run.busy and answers[host].exit.ending is ExitReason.NOT_STARTED
        ):
            readings.take(host, probe.name, answers[host], program=probe.program)
    return readings
