"""Steps, and what is recorded when they run."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from rackcheck.model.finding import Place

JOB = ""
"""The key of the single output of a step that does not run once per host."""
WIND_DOWN_S = 30
"""How long a command has to end by itself after a TERM. A burn waits in that time for the GPUs' power to fall."""


class StepKind(StrEnum):
    LOGIN = "login"
    """Once, where Slurm's commands run."""
    ALLOCATE = "allocate"
    """Takes the hosts from Slurm. The argv holds further salloc options."""
    SHRINK = "shrink"
    """Gives back to Slurm all but the hosts. Only stored runs have such steps."""
    RELEASE = "release"
    """Gives the hosts back to the scheduler."""
    TRAYS = "trays"
    """Once on each tray. It only reads, so it needs no allocation."""
    SWITCHES = "switches"
    """Once on each switch tray."""
    LOAD = "load"
    """Once on each tray, all at the same time, loading its GPUs."""
    MPI = "mpi"
    """One job with `tasks` ranks on each tray."""
    BMCS = "bmcs"
    """Reads the BMC of each tray, switch tray or power shelf. The argv names the subjects to read."""

    @property
    def is_load(self) -> bool:
        return self in (StepKind.LOAD, StepKind.MPI)

    @property
    def changes_allocation(self) -> bool:
        return self in (StepKind.ALLOCATE, StepKind.SHRINK, StepKind.RELEASE)

    @property
    def is_per_host(self) -> bool:
        return self in (StepKind.TRAYS, StepKind.SWITCHES, StepKind.LOAD, StepKind.BMCS)


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    limit_s: float
    typical_s: float = 2
    env: dict[str, str] = field(default_factory=dict)
    in_container: bool = False
    """It runs as the load tests do: through srun where Slurm is used, in the site's container if there is one."""
    on_host: bool = False
    """It reads what a pod cannot see, such as the kernel log."""
    beside: str = ""
    """For a load that runs beside the GPUs' own: the part of the tray that it loads."""


@dataclass(frozen=True, slots=True)
class StepRef:
    """A step's id in its parts. It prints as the id: `r01+r02/alltoall-1`."""

    scope: Place
    """The domain, pair or unit that it belongs to; or `slurm`, `fabric` or `import`."""
    name: str

    @staticmethod
    def of(step_id: str) -> "StepRef":
        scope, _, name = step_id.partition("/")
        return StepRef(Place.of(scope), name)

    def __str__(self) -> str:
        return f"{self.scope}/{self.name}"


@dataclass(frozen=True, slots=True)
class Step:
    id: str
    purpose: str
    kind: Annotated[StepKind, Field(alias="via")]
    """Stored records call it `via`."""
    hosts: tuple[str, ...]
    command: Command
    tasks: int = 1
    ordered: bool = False
    """Ranks must follow the order of `hosts`, not Slurm's own."""
    attempt: int = 1

    @property
    def key(self) -> str:
        return f"{self.id}.{self.attempt}"

    @property
    def occupies(self) -> tuple[str, ...]:
        """What no other step may use while it runs. A tray's BMC is free whatever its host is doing."""
        part = "bmc" if self.kind is StepKind.BMCS else self.command.beside
        return tuple(f"{host}/{part}" for host in self.hosts) if part else self.hosts

    @property
    def runs_a_test_program(self) -> bool:
        """Whether it is given the site's variables."""
        return self.kind.is_load or self.command.in_container

    @property
    def ref(self) -> StepRef:
        return StepRef.of(self.id)


class ExitReason(StrEnum):
    EXITED = "exited"
    TIMED_OUT = "timed-out"
    NOT_STARTED = "not-started"
    """No connection, or no allocation."""
    INTERRUPTED = "interrupted"
    """Stopped from outside: a signal, a cancelled job, a dropped connection."""
    NODE_FAILED = "node-failed"
    DAMAGED = "damaged"
    """The stored output is not what was collected."""

    @property
    def is_retried(self) -> bool:
        """Whether `resume` tries again: the ending says nothing about the hardware."""
        return self in (ExitReason.NOT_STARTED, ExitReason.INTERRUPTED)


@dataclass(frozen=True, slots=True)
class Exit:
    ending: ExitReason
    code: int | None = None
    note: str = ""
    """Why it did not exit by itself, in words for the user."""
    lost: tuple[str, ...] = ()
    """The trays whose loss ended it."""


@dataclass(frozen=True, slots=True)
class Output:
    exit: Exit
    stdout: str = ""
    stderr: str = ""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a launcher gives back."""

    step: Step
    launched: str
    started: datetime
    ended: datetime
    outputs: dict[str, Output]


@dataclass(frozen=True, slots=True)
class Origin:
    """Where imported output came from."""

    file: str
    declared: tuple[str, ...] = ()
    expect: str | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """An outcome as stored. Its text stays on disk until a check asks for it."""

    step: Step
    launched: str
    started: datetime
    ended: datetime
    exits: dict[str, Exit]
    visit: int = 1
    sizes: tuple[int, int] = (0, 0)
    """Bytes of stored stdout and stderr, by which a cut file is noticed."""
    origin: Origin | None = None
    format: int = 1

    @property
    def seconds(self) -> float:
        return (self.ended - self.started).total_seconds()

    @property
    def files(self) -> tuple[str, ...]:
        stem = f"evidence/{self.step.key}"
        streams = [f"{stem}.{name}.gz" for name, size in zip(("out", "err"), self.sizes, strict=True) if size]
        return tuple(streams) or (f"{stem}.json",)


@dataclass(frozen=True, slots=True)
class Visit:
    """One `run` or `resume` of a run folder."""

    number: int
    started: datetime
    job: str | None = None
    """An allocation that the user already held."""
    offset_s: float = 0
    """What puts its times after all that the site had stored. It is zero unless some run's clock was wrong."""
