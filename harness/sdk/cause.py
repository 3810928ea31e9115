"""What a failure points to, and what to do about it."""

from collections.abc import Set
from dataclasses import dataclass

from harness.model.criteria import RepairKind
from harness.model.finding import Confidence, FaultKind

ANY = frozenset({"*"})
OPTICS = "optics"
"""Stands for the runbook and the action that fit the site's optics."""


@dataclass(frozen=True)
class Cause:
    title: str
    action: str
    repair: RepairKind = RepairKind.SET_UP
    on_tray: Set[str] = frozenset()
    """The causes that it explains on its own tray."""
    in_domain: Set[str] = frozenset()
    """And anywhere in its domain."""
    confidence: Confidence = Confidence.CERTAIN
    runbook: str | None = None
    """By default it is the page that bears the cause's code."""
    hardware: bool | None = None
    code: str = ""
    """For a cause that a check declares: its fixed name. By default it is the check's."""
    steps: str = ""
    """A runbook in Markdown, for a cause that has none shipped with rackcheck."""
    unavailable: bool = False
    """It is the want of a program, a right or an access, which a skip or a waiver can settle."""
    rank: int = 865
    """Where one cause explains another, the lower rank is the root. The default comes after the hardware's causes."""

    @property
    def kind(self) -> FaultKind:
        physical = (
            self.repair not in (RepairKind.SET_UP, RepairKind.FIRMWARE) if self.hardware is None else self.hardware
        )
        return FaultKind.HARDWARE if physical else FaultKind.SET_UP
