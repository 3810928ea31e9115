"""Which racks are tested in pairs, and when a pair may stop short of its full count of launches.

Most of a launch is start-up, and the whole site waits for the pair that takes longest.
"""

from collections.abc import Iterable, Sequence
from itertools import count
from math import ceil

from rackcheck.checks.common.collective import Series
from rackcheck.model.criteria import Limit
from rackcheck.model.plan import Domain, by_unit
from rackcheck.model.site import FABRIC
from rackcheck.sdk.context import Context
from rackcheck.sdk.spans import Pair


def trays_of(domains: Sequence[Domain]) -> tuple[str, ...]:
    """The trays of a pair in rack order, as many of each as the shorter has, so that every GPU has a twin."""
    fewest = min(len(domain.trays) for domain in domains)
    return tuple(tray for domain in domains for tray in domain.trays[:fewest])


def across_units(domains: Sequence[Domain]) -> list[Pair]:
    """Pairs half of each unit with the next unit and half with the one before, so that a slow unit shows twice."""
    units = list(by_unit(domains).values())
    pairs: dict[frozenset[Domain], Pair] = {}
    for unit, following in zip(units, units[1:] + units[:1], strict=True) if len(units) > 1 else ():
        for pair in zip(unit[len(unit) // 2 :], following[: max(len(following) // 2, 1)], strict=False):
            pairs.setdefault(frozenset(pair), pair)
    return _turn_by_turn(list(pairs.values()))


def _turn_by_turn(pairs: list[Pair]) -> list[Pair]:
    """The pairs that can run together first. Units of one rack make a ring, in which each would wait for the last."""
    turns: dict[Pair, int] = {}
    for pair in pairs:
        taken = {turn for other, turn in turns.items() if not set(other).isdisjoint(pair)}
        turns[pair] = next(turn for turn in count() if turn not in taken)
    return sorted(pairs, key=turns.__getitem__)


def new_partners(domains: Sequence[Domain], healthy: Sequence[Domain], tried: Sequence[Pair]) -> list[Pair]:
    """A healthy partner for each domain: one that it has not met, of its own unit and not yet taken, where possible."""
    pairs: list[Pair] = []
    for domain in domains:
        taken = [partner for partner, _ in pairs]
        fresh = [
            other for other in healthy if other != domain and not any({other, domain} == set(pair) for pair in tried)
        ]
        if fresh:
            pairs.append((min(fresh, key=lambda other: (other.unit != domain.unit, taken.count(other))), domain))
    return pairs


_SCORE_A_RACK = ("scale-out.rail-split", "scale-out.alltoall")
_TO_SHOW_A_SPREAD = 2


def fewest(run: Context, name: str, pair: Sequence[Domain], pairs: Iterable[Sequence[str]], full: int) -> int:
    """The launches after which a pair may stop, if they are clear. `pairs` names every pair of the same check.

    A test that scores no rack takes the short count. Two pairs that share a rack must run one after the other, so
    each takes half.
    """
    method = run.plan.criteria.method
    if not (method.stop_when_clear and run.plan.policy.full_repeats) or _is_in_doubt(run, pair):
        return full
    count, own = full if name in _SCORE_A_RACK else min(full, method.short_repeats), {each.name for each in pair}
    takes_turns = any(len(own.intersection(other)) == 1 for other in pairs)
    return min(count, max(ceil(count / 2), _TO_SHOW_A_SPREAD)) if takes_turns else count


def _is_in_doubt(run: Context, pair: Sequence[Domain]) -> bool:
    """Whether this is a retest, or either rack or the fabric has ever failed."""
    subjects = {FABRIC, *(rack for domain in pair for rack in domain.racks)}
    return run.retest is not None or any(failure.subject in subjects for failure in run.plan.earlier.failures)


def needs_more(run: Context, series: Series, limit: Limit | None) -> bool:
    """Whether a launch so far is under a limit, or within noise of one.

    A run that is scored by other criteria can launch nothing, so it is judged on the launches that it has.
    """
    rescored, method = run.plan.scope.rescored, run.plan.criteria.method
    if series.faulty or limit is None or (rescored and rescored.criteria_digest != run.plan.criteria.digest):
        return False
    within_noise = 1 - method.sigmas * method.assumed_noise_percent / 100
    return min(series.samples) * within_noise <= max(limit.fail or 0, limit.warn or 0)
