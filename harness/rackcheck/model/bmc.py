"""What the BMC client, the simulator, the parser and the checks agree on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

FAILED = "@rackcheck.failed"
"""In a stored reading, a request that gave no resource has the body `{FAILED: why}`."""
NOT_FOUND = "HTTP 404"
"""The one reason that says the BMC has no such resource. Every other leaves it unknown."""
_DELAY = "--after-seconds="


class Role(StrEnum):
    TRAY = "compute tray"
    SWITCH = "switch tray"
    SHELF = "power shelf"


class Subject(StrEnum):
    """What a step reads from each BMC."""

    LEAKS = "leaks"
    """Leak detectors and a tray's power; of a power shelf, its supplies."""
    EVENTS = "events"
    """The host's power state and the event logs."""
    INVENTORY = "inventory"
    """Parts with their serials and health, firmware and sensors; of a power shelf, its supplies."""


@dataclass(frozen=True, slots=True)
class Controller:
    """The BMC of a tray, a switch tray or a power shelf."""

    address: str
    role: Role


def argv_of(subjects: Iterable[Subject], delay_s: float = 0) -> tuple[str, ...]:
    """The argv of a step that waits for `delay_s`, and then reads these subjects."""
    return (*map(str, subjects), *([f"{_DELAY}{delay_s:g}"] if delay_s else []))


def subjects_in(argv: Sequence[str]) -> list[Subject]:
    return [Subject(word) for word in argv if not word.startswith(_DELAY)]


def delay_in(argv: Sequence[str]) -> float:
    return sum(float(word.removeprefix(_DELAY)) for word in argv if word.startswith(_DELAY))
