"""`chronyc -c tracking`: how far a tray's clock is from its time source."""

from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools import sections
from rackcheck.tools.sections import Sections
from rackcheck.tools.text import number

_FIELDS, _OFFSET, _LEAP_STATUS = 14, 4, 13
_LEAP_STATUSES = ("Normal", "Insert second", "Delete second", "Not synchronised")
_LOCAL_REFERENCE = "7F7F0101"


def argv(site: Site) -> tuple[str, ...]:
    return sections.each_argv(["tracking"], site.tools.chronyc, "-c")


@dataclass(frozen=True, slots=True)
class Tracking:
    offset_s: float
    synchronised: bool
    is_own_source: bool = False
    """With `local` in its settings, chronyd calls itself synchronised though it follows nothing."""


def parse_one(text: str) -> Tracking | None:
    """Reads `0A400001,10.64.0.1,3,1788459803.008,-0.000000113,` and nine more fields, the last of them `Normal`."""
    fields = text.strip().split(",")
    offset_s = number(fields[_OFFSET]) if len(fields) == _FIELDS else None
    if offset_s is None or fields[_LEAP_STATUS] not in _LEAP_STATUSES:
        return None
    return Tracking(offset_s, fields[_LEAP_STATUS] != "Not synchronised", fields[0].upper() == _LOCAL_REFERENCE)


def parse(text: str) -> Sections[Tracking | None]:
    return sections.parse(text, parse_one)
