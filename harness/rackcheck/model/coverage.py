"""What was not examined, and why: the one list behind the report's first screen and the certificate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from rackcheck.model.artifacts import Untested
from rackcheck.model.results import Results


class Omission(StrEnum):
    SKIPPED = "skipped"
    """The site or the run's options left it out, or an earlier fault kept it from running."""
    UNAVAILABLE = "unavailable"
    """The site lacks what it needs: a program, an access, a partner or time."""
    ADDED_SINCE = "added since"
    """rackcheck has gained the check since the run was planned."""
    BEYOND = "beyond rackcheck"


@dataclass(frozen=True, slots=True)
class NotExamined:
    why: Omission
    what: str
    reason: str = ""
    racks: tuple[str, ...] = ()
    """Empty where it holds for all."""
    leaves_leaks_unwatched: bool = False


_BEYOND = (
    "a customer's own job",
    "FP4 and FP64 rates",
    "CPU arithmetic and drive writes",
    "storage and front-end networks",
    "failover of cooling and power",
    "security",
    "a slowdown that every rack shares, and that stays within the floors",
    "a version that every rack shares, or a cabling that a whole rack does, unless the site file says what is due",
    "the fabric after the soak's first hours",
    "faults too rare to show in one run",
)
BEYOND = tuple(NotExamined(Omission.BEYOND, what) for what in _BEYOND)
"""What no run examines, whatever the site has."""


def _entry(gap: Untested) -> NotExamined:
    if gap.added_since:
        why = Omission.ADDED_SINCE
    elif gap.unavailable:
        why = Omission.UNAVAILABLE
    else:
        why = Omission.SKIPPED
    return NotExamined(why, gap.what, gap.reason, gap.racks, gap.leaves_leaks_unwatched)


def of_run(results: Results) -> tuple[NotExamined, ...]:
    return (*map(_entry, results.not_tested), *BEYOND)


def of_site(runs: Mapping[str, Results]) -> tuple[NotExamined, ...]:
    """`runs` gives the run that accepted each rack. What one run lacks of the fabric, another may have covered."""
    racks_of: dict[NotExamined, list[str]] = defaultdict(list)
    for rack, results in runs.items():
        for gap in results.not_tested:
            everywhere = not gap.racks and (gap.left_out or all(gap in other.not_tested for other in runs.values()))
            if everywhere or rack in gap.racks:
                racks_of[replace(_entry(gap), racks=())].append(rack)
    own = (replace(each, racks=() if len(racks) == len(runs) else tuple(racks)) for each, racks in racks_of.items())
    return (*own, *BEYOND)
