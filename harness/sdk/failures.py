"""Turns a command that went wrong into a finding, with its cause and the part that its output names."""

from collections.abc import Mapping
from typing import Any

from harness.model import hosts
from harness.model.finding import Finding, Status
from harness.model.step import Exit, ExitReason
from harness.sdk.summaries import Parsed
from harness.tools import signatures
from harness.tools.signatures import Failure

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


def parts_named(failure: Failure, trays: Mapping[str, str]) -> tuple[str, ...]:
    """The trays, or the GPU, that a failure points to. `trays` gives the tray of each short host name."""
    named = [trays[name] for name in map(hosts.short, failure.hosts) if name in trays and failure.blames_host]
    # A program that ran on one tray failed there, unless what it lacked was MPI.
    alone = len(set(trays.values())) == 1 and failure.cause != "mpi-launch"
    own = tuple(dict.fromkeys(named or (trays.values() if alone else ())))
    return (f"{own[0]}/gpu{failure.gpu}",) if len(own) == 1 and failure.gpu is not None else own


def finding_of(failure: Failure, where: str, message: str, trays: Mapping[str, str]) -> Finding:
    parts = parts_named(failure, trays)
    status = Status.FAIL if failure.proves_fault else Status.ERROR
    return Finding(status, where, message, cause=failure.cause, part=parts[0] if len(parts) == 1 else None)


def fault_of(tool: str, parsed: Parsed[Any], where: str, trays: Mapping[str, str] | None = None) -> Finding | None:
    """What went wrong with a command, if anything did. With no `trays`, it ran on `where` alone."""
    problems = getattr(parsed.value, "problems", ())
    if not (
        exit_error := parsed.exit_error or (problems and (parsed.complaint if parsed.failure else problems[0].message))
    ):
        return None
    if parsed.failure and parsed.exit.ending is ExitReason.EXITED:
        alone = {hosts.short(where): where} if where else {}
        return finding_of(parsed.failure, where, f"{tool}: {exit_error}", alone if trays is None else trays)
    # One message for a host that did not answer, whatever it was asked, so that it is one item.
    message = exit_error if parsed.exit.ending is ExitReason.NOT_STARTED else f"{tool}: {exit_error}"
    own = "" if parsed.exit.ending is ExitReason.NOT_STARTED else tool
    return Finding(Status.ERROR, where, message, cause=cause_of(parsed.exit), metric=own)
