"""How a delivery is going: the yield, the time and the failures of a site's acceptance."""

from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum
from typing import Any

from rackcheck.model.finding import FaultKind


class FailureState(StrEnum):
    OPEN = "open"
    WAIVED = "waived"
    FIXED = "fixed"
    ACCEPTED = "accepted"
    """At a new level: its baseline was moved."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SiteFailure:
    """One fault of one part, however many checks and runs saw it."""

    part: str
    part_kind: str
    racks: tuple[str, ...]
    code: str
    cause: str
    kind: FaultKind
    serial: str
    runs: tuple[str, ...]
    first_seen: datetime
    last_seen: datetime
    state: FailureState
    in_service: bool
    """A nightly run, or a test of a tray in service, found it. It is no failure of the delivery."""


@dataclass(frozen=True, kw_only=True)
class Tally:
    racks: tuple[str, ...]
    accepted: int
    first_pass_yield: float | None
    """Of the racks that have passed or failed, the share that passed with no failure. None while there are none."""
    passed_first_time: int
    failed_first_time: int
    median_hours_to_accept: float | None
    longest_hours_to_accept: float | None
    """From a rack's first run to the end of the first that accepted it."""
    rack_hours: float
    """For which runs have held its racks."""
    failures: int
    failures_by_cause: dict[str, int]
    failures_by_part_kind: dict[str, int]

    def as_keys(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Tally)}


@dataclass(frozen=True, kw_only=True)
class Delivery(Tally):
    """The racks whose first acceptance was the same run."""

    run: str
    started: datetime


@dataclass(frozen=True, kw_only=True)
class CampaignSummary(Tally):
    site: str
    simulated: bool
    deliveries: tuple[Delivery, ...]
    causes: dict[str, str]
    """The title of each cause, by its code."""
    format: int = 1
