"""How far a run has come, as its controller last wrote it. Judging never reads it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from rackcheck.model.finding import LEAK, Finding, Status, Verdict

SILENCE = timedelta(minutes=3)
"""A controller that has written nothing for this long has died, or hangs."""


class RunState(StrEnum):
    RUNNING = "running"
    ENDED = "ended"
    DEAD = "dead"
    """Nothing holds the run's lock, and it has no results."""


@dataclass(frozen=True, slots=True)
class Fault:
    """A finding that stands in the way of an acceptance, as it was first seen."""

    check: str
    where: str
    cause: str | None
    status: Status
    message: str
    racks: tuple[str, ...]
    seen: datetime
    soak_hours: float | None = None

    @property
    def key(self) -> str:
        return fault_key(self)


def fault_key(fault: Fault | Finding) -> str:
    """What makes two reports one fault: a soak reports it when it happens, and again when its check ends."""
    return f"{fault.check} {fault.where} {fault.cause}"


def is_fault(finding: Finding) -> bool:
    return not finding.status.good and finding.status is not Status.SKIPPED and not finding.carried


@dataclass(frozen=True, slots=True)
class RackProgress:
    """Of one NVLink domain, which in an NVL72 is one rack."""

    name: str
    doing: str
    """The check that is running there, or `waiting` or `done`."""
    hours_left: float | None
    """If nothing more goes wrong. None until it has been estimated."""
    faults: int
    soaked_hours: float = 0
    soak_hours: float = 0
    verdict: Verdict | None = None


@dataclass(frozen=True, kw_only=True)
class RunProgress:
    format: int = 1
    run: str
    site: str
    profile: str
    simulated: bool
    state: RunState
    started: datetime
    clock: datetime
    """The run's own time, which on a simulated site is virtual."""
    written: datetime
    """Real time. A controller that is well writes at least once a minute."""
    controller: str = ""
    """Its host and process, for people. Whether it lives is told by the run's lock."""
    stopped: bool = False
    racks: tuple[RackProgress, ...] = ()
    faults: tuple[Fault, ...] = ()
    """Leaks first, then the newest. There may be more: `fault_count` has them all."""
    fault_count: int = 0
    verdict: Verdict | None = None
    alerted: tuple[str, ...] = ()
    """The keys of the faults that the webhook has taken, which a resumed run does not send again."""

    @property
    def leaks(self) -> list[str]:
        return list(dict.fromkeys(fault.where for fault in self.faults if fault.cause == LEAK))

    @property
    def hours_left(self) -> float | None:
        return max((rack.hours_left for rack in self.racks if rack.hours_left is not None), default=None)
