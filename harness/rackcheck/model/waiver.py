"""What a waiver covers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from rackcheck.model.finding import UNREAD, Finding, Phase, Place, host_of

NOTICE = timedelta(days=7)


def is_missing(finding: Finding) -> bool:
    """Whether it shows, before any load, that a tray cannot take part in one."""
    before_load = finding.phase in (Phase.PREFLIGHT, Phase.INVENTORY)
    return before_load and finding.cause in ("unreachable", "slurm-node", "gpu-missing")


@dataclass(frozen=True, slots=True)
class WaiverKey:
    """One finding as its approver saw it. No wording is part of it, nor the limit, which re-scoring may move."""

    check: str
    where: str
    cause: str | None
    metric: str
    value: float | None
    part: str | None = None

    @classmethod
    def of(cls, finding: Finding) -> "WaiverKey":
        return cls(finding.check, finding.where, finding.cause, finding.metric, finding.value, finding.part)

    def covers(self, finding: Finding) -> bool:
        """Whether a finding is this one, or the same measured again and no worse."""
        # A rack's partner differs from run to run.
        in_a_pair = Place.of(self.where).is_joint and Place.of(finding.where).is_joint and self.part == finding.part
        is_unread = {self.cause, finding.cause} <= UNREAD
        if (self.check, self.metric) != (finding.check, finding.metric) or not (
            is_unread or self.cause == finding.cause
        ):
            return False
        if not (self.where == finding.where or in_a_pair):
            return False
        # A GPU that throttles fails at any temperature, and is the worse the hotter it runs.
        limit = 0 if finding.unit == "C" else finding.limit
        if self.value is None or finding.value is None or limit is None:
            return self.value == finding.value
        worse_by = self.value - finding.value if finding.value < limit else finding.value - self.value
        return worse_by <= _repeat_noise(self.value, finding.unit or "")


def worst_covered(rate: float, unit: str) -> float:
    """The lowest rate that a waiver of this one covers."""
    return rate - _repeat_noise(rate, unit)


def _repeat_noise(value: float, unit: str) -> float:
    """How much worse a second measurement of the same fault can read. A count gets no allowance."""
    if unit.endswith("/s") or unit in ("C", "W"):
        return 0.04 * abs(value)
    return {"%": 2.5, "BER": value}.get(unit, 0)


@dataclass(frozen=True, slots=True)
class Waiver:
    part: str
    check: str | None
    reason: str
    approver: str
    expires: date
    recorded: datetime
    covers: tuple[tuple[str, str, str], ...]
    """The check, place and message of each finding that the approver saw."""
    keys: tuple[WaiverKey, ...] = ()
    """The same findings, as they are recognised."""

    missing: bool = False
    """The part's tray cannot be used, so the rack is loaded without it for as long as that is so."""

    def excuses(self, finding: Finding) -> bool:
        if (
            self.missing
            and (is_missing(finding) or finding.cause == "unreachable")
            and host_of(finding.part or "") == host_of(self.part)
        ):
            return True
        return any(key.covers(finding) for key in self.keys)

    def ends_soon(self, today: date) -> bool:
        return today <= self.expires <= today + NOTICE

    def with_keys_among(self, findings: Iterable[Finding]) -> "Waiver":
        """Itself. A waiver that was stored without keys takes them from the findings that it excuses."""
        return self


@dataclass(frozen=True, slots=True)
class Withdrawal:
    """It ends a waiver early, in every run that holds it."""

    part: str
    waiver_recorded: datetime
    reason: str
    by: str
    recorded: datetime

    def ends(self, waiver: Waiver) -> bool:
        return (waiver.part, waiver.recorded) == (self.part, self.waiver_recorded)


def cover_of(finding: Finding) -> tuple[str, str, str]:
    """A finding as a waiver lists it for its reader: without the limit."""
    return finding.check, finding.where, re.sub(r", (?:under|over) the limit of [^;]*", "", finding.message)


def missing_trays(waivers: Iterable[Waiver]) -> set[str]:
    return {host_of(waiver.part) for waiver in waivers if waiver.missing}
