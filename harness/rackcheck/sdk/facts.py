"""What a check can tell the checks after it. It yields these beside its findings, and changes nothing itself."""

from dataclasses import dataclass
from datetime import datetime

from rackcheck.model.finding import Finding
from rackcheck.model.plan import Disturbed


@dataclass(frozen=True, slots=True)
class Allocated:
    """These trays may be loaded."""

    trays: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Busy:
    """These trays run another's job, and the run can do without them."""

    trays: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Drained:
    """This tray was out of service before the run."""

    tray: str
    reason: str


@dataclass(frozen=True, slots=True)
class SoakReading:
    """A full reading between two cycles of a soak."""

    source: str
    label: str
    at: datetime
    hours: float


@dataclass(frozen=True, slots=True)
class Watched:
    """The full readings that this domain's soak took between its cycles, and how long it lasted."""

    domain: str
    readings: tuple[SoakReading, ...]
    hours: float
    faults: tuple[Finding, ...] = ()
    """What the readings showed that soak.inventory reports."""


@dataclass(frozen=True, slots=True)
class Unwatched:
    """The leak sensors of these hosts cannot be read, so their domain may not be loaded."""

    domain: str
    hosts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Alert:
    """A failure to tell the user of now, though the check that reports it will not end for hours."""

    finding: Finding


Fact = Allocated | Busy | Drained | Watched | Unwatched | Disturbed | Alert
