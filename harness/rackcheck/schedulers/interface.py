"""What the checks ask of a scheduler. Each operation gives a step and reads its record, so allocation is evidence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

from rackcheck.model.step import Command, Visit
from rackcheck.tools.text import Problems

T = TypeVar("T")


class TrayState(Enum):
    FREE = auto()
    BUSY = auto()
    DRAINED = auto()
    DEAD = auto()
    UNUSABLE = auto()


@dataclass(frozen=True, slots=True)
class ListedTray:
    state: TrayState
    words: str
    """The scheduler's own name for the state."""
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Listing:
    trays: dict[str, ListedTray] = field(default_factory=dict)
    problems: Problems = ()


@dataclass(frozen=True, slots=True)
class HeldJob:
    trays: tuple[str, ...] = ()
    """Empty unless it is running."""
    problems: Problems = ()


@dataclass(frozen=True, slots=True)
class TimeLeft:
    seconds: float | None
    """None where there is no limit."""
    problems: Problems = ()


@dataclass(frozen=True, slots=True)
class JobLimits:
    rests_on_one_tray: bool = False
    """An allocation can start no more steps once a certain one of its trays has left it, or has gone down."""
    max_steps: int | None = None
    problems: Problems = ()


@dataclass(frozen=True, slots=True)
class Holds:
    trays: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By the name of the hold."""
    problems: Problems = ()


@dataclass(frozen=True)
class Query(Generic[T]):
    name: str
    argv: tuple[str, ...]
    parse: Callable[[str], T]
    program: str = ""
    """As messages name it, where the argv is a script around it."""


class Scheduler(Protocol):
    name: str
    """As messages name it."""
    code: str
    """The cause of its refusals. With `-node`, that of a tray which it does not offer."""
    steps_see_host: bool
    """Whether every reading sees the tray's host. Otherwise only one that is marked `on_host` does."""

    @property
    def mpi_setting(self) -> str:
        """The key of the site file that says how MPI jobs start, with its value."""

    @property
    def reads_unallocated(self) -> bool:
        """Whether a tray that the run does not hold may still be read."""

    @property
    def pool(self) -> str:
        """Where the trays should be found, in words."""

    def list_trays(self, trays: tuple[str, ...], for_run: bool = False) -> Query[Listing]:
        """With `for_run`, whatever else would keep a run from its trays, such as a right, is among the problems."""

    def held_job(self, job: str) -> Query[HeldJob]:
        """The allocation that the user already holds."""

    def time_limits(self, visit: Visit) -> dict[str, Query[TimeLeft]]:
        """Whatever bounds an allocation, by its name in words."""

    def job_limits(self) -> Query[JobLimits] | None:
        """What could tie the racks of one allocation together. None where each tray is held by itself."""

    def take(self, minutes: int, wait_s: float, overdue: bool = False) -> Command:
        """The command of a step that allocates its hosts. An overdue rack may wait its turn, as the site says."""

    def granted_seconds(self, said: str) -> float | None:
        """How long an allocation will last, if what its step printed says so."""

    def left_out(self, said: str) -> dict[str, str]:
        """The trays that an allocation went without, and why, from what its step printed."""

    def lost_race(self, complaint: str) -> bool:
        """Whether an allocation was refused only because another job got there first."""

    def drain(self, tray: str, reason: str) -> tuple[str, ...]:
        """The command that takes a tray out of service. `list_trays` must give the reason back."""

    def resume(self, tray: str) -> tuple[str, ...]:
        """The command that undoes `drain`."""

    def hold(self, name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
        """The command that keeps users' jobs off trays until `release`. Empty if the site's settings already do."""

    def release(self, name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
        """The command that ends a hold."""

    def list_holds(self) -> Query[Holds]: ...

    def settings_within(self, hold: str) -> dict[str, dict[str, object]]:
        """The keys of the site file, by table, with which a run may use the trays of a hold."""

    @property
    def hold_in_use(self) -> str | None:
        """The hold that the site's settings name."""
