"""What was not examined, and why: the one list behind the report's first screen and the certificate."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Place, Status
from rackcheck.model.results import Results
from rackcheck.model.site import FABRIC

_NAME_OR_NUMBER = re.compile(r"(?<!\S)(?![a-z-]+\.[a-z])\S*\d\S*")
"""A word with a digit in it, unless it is the name of a check."""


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
    alike: tuple[str, ...] = ()
    """The words for each further rack, where they differ only in names and numbers. Its own are its first rack's."""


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


def _folded(entries: Iterable[NotExamined]) -> list[NotExamined]:
    """A gap that many racks have, each with its own names and numbers, is one entry."""
    groups: dict[object, list[NotExamined]] = defaultdict(list)
    for each in entries:
        shape = _NAME_OR_NUMBER.sub("", f"{each.what} {each.reason}")
        groups[(each.why, shape, each.leaves_leaks_unwatched) if each.racks else each].append(each)
    folded = []
    for first, *others in groups.values():
        racks = [rack for each in (first, *others) for rack in each.racks]
        if not others or len(set(racks)) < len(racks):
            folded += [first, *others]
            continue
        alike = tuple(f"{hosts.fold(each.racks)}: {each.what}: {each.reason}" for each in others)
        reason = f"{first.reason} (in {hosts.fold(first.racks)}, and likewise in the others)"
        folded.append(replace(first, reason=reason, racks=tuple(racks), alike=alike))
    return folded


def of_run(results: Results) -> tuple[NotExamined, ...]:
    return (*_folded(map(_entry, results.not_tested)), *BEYOND)


def gaps_of_rack(results: Results, rack: str) -> list[Untested]:
    """What the run says only of the fabric is none of one rack's."""
    of_the_fabric = {finding.message for finding in results.findings if not finding.racks}
    return [
        replace(gap, racks=(rack,) if gap.racks else ())
        for gap in results.not_tested
        if rack in gap.racks or (not gap.racks and gap.reason not in of_the_fabric)
    ]


def of_rack(results: Results, rack: str) -> list[NotExamined]:
    return [_entry(gap) for gap in gaps_of_rack(results, rack)]


def of_site(
    runs: Mapping[str, Results], fabric: Results | None = None, consistency: Sequence[Finding] = ()
) -> tuple[NotExamined, ...]:
    """`runs` gives the run that accepted each rack.

    What one of them lacks may be in `fabric`, the run that tested the fabric, or in the site's own comparison.
    """
    racks_of: dict[NotExamined, list[str]] = defaultdict(list)
    covered = _covered_by(fabric) if fabric else set()
    for finding in (each for each in consistency if each.status is Status.PASS):
        covered.update((f"{finding.phase}.rack-peers", rack) for rack in finding.racks or ())
    for rack, results in runs.items():
        for gap in (each for each in results.not_tested if (each.check, rack) not in covered):
            everywhere = not gap.racks and (gap.left_out or all(gap in other.not_tested for other in runs.values()))
            if everywhere or rack in gap.racks:
                racks_of[replace(_entry(gap), racks=())].append(rack)
    own = (replace(each, racks=() if len(racks) == len(runs) else tuple(racks)) for each, racks in racks_of.items())
    return (*_folded(own), *BEYOND)


def _covered_by(results: Results) -> set[tuple[str, str]]:
    """The check and the rack of each test that a run measured with no gap."""
    covered: set[tuple[str, str]] = set()
    racks_at = defaultdict(list)
    for name, rack in results.racks.items():
        for place in (rack.domain, rack.unit, FABRIC):
            racks_at[place].append(name)
    for finding in (each for each in results.findings if each.status.good):
        spanned = (rack for place in Place.of(finding.where).members for rack in racks_at.get(place, ()))
        covered |= {(finding.check, rack) for rack in finding.racks or spanned}
    return covered - {(gap.check, rack) for gap in results.not_tested for rack in gap.racks or results.racks}
