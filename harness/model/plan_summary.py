"""What a healthy run would cost and what it would judge, before anything is run."""

from dataclasses import dataclass

from harness.model.artifacts import Untested
from harness.model.finding import Phase


@dataclass(frozen=True, slots=True)
class PhaseSummary:
    phase: Phase
    checks: dict[str, str]
    """What must hold, by the name of each check."""
    hours: float
    """For the rack that takes longest. Racks run side by side."""
    rack_hours: float


@dataclass(frozen=True, kw_only=True)
class PlanSummary:
    format: int = 2
    site: str
    simulated: bool
    generation: str
    profile: str
    can_accept: bool
    racks: tuple[str, ...]
    partners: tuple[str, ...]
    criteria_digest: str
    phases: tuple[PhaseSummary, ...]
    hours: float
    rack_hours: float
    limits: tuple[str, ...]
    """The names of those that belong to its phases."""
    not_tested: tuple[Untested, ...]
    """What is already known to be left out. A run may find more that the site lacks."""
