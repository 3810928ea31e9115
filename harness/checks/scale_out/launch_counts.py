"""When a test between two racks may stop short of its full count of launches.

Most of a launch is start-up, and the whole site waits for the pair that takes longest.
"""

from collections.abc import Iterable, Sequence
from math import ceil

from harness.checks.common.collective import Series
from harness.model.criteria import Limit
from harness.model.plan import Domain
from harness.model.site import FABRIC
from harness.sdk.context import Context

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
