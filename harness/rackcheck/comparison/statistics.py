"""Gaps between figures, the noise that can explain a gap, and the healthy level among many parts."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import fmean, median

from rackcheck.comparison.rule import Worse
from rackcheck.model.criteria import Method

BEYOND_DOUBT = 3
"""A gap of this many times its limit is a fault, whatever the noise and however few the peers."""
GPU_SIGMAS = 5.5
"""A GPU's gap must exceed this many standard deviations of its rack's healthy GPUs. A rack has 72 chances to be
unlucky, and the deviation is itself an estimate: this keeps chance under one rack in 5,000 for each figure."""
_BREAK = 1 / 3
"""Sorted values fall into groups wherever two neighbours differ by this share of the limit."""


def percent_behind(value: float, level: float, worse: Worse = Worse.LOWER) -> float:
    """How much worse than `level` a value is. It is negative where the value is better."""
    scale = abs(level) or abs(value) or 1
    below = round(100 * (level - value) / scale, 2)
    if worse is Worse.EITHER:
        return abs(below)
    return below if worse is Worse.LOWER else -below


def relative_variance(samples: Sequence[float]) -> float | None:
    """The variance between launches, over the square of their mean. None where they cannot show one."""
    mean = fmean(samples)
    if len(samples) < 2 or not mean:
        return None
    return sum((sample / mean - 1) ** 2 for sample in samples) / (len(samples) - 1)


def pooled_noise(variances: Sequence[float], assumed_percent: float) -> float:
    """The standard deviation of one launch in percent, from the relative variances of several figures."""
    return 100 * math.sqrt(fmean(variances)) if variances else assumed_percent


def widened(limit_percent: float, by_noise_percent: float) -> float:
    """A limit that allows for noise. The allowance is bounded, so that faulty parts cannot widen it at will."""
    return round(min(max(limit_percent, by_noise_percent), BEYOND_DOUBT * limit_percent), 2)


def gap_by_chance(method: Method, noise_percent: float, samples: int, reference_samples: int) -> float:
    """The gap in percent between two means that launch noise alone would seldom exceed."""
    return method.sigmas * noise_percent * math.sqrt(1 / samples + 1 / reference_samples)


@lru_cache(maxsize=8)
def spread_of_the_better_half(values: tuple[float, ...], worse: Worse) -> float:
    """The standard deviation in percent. Only the values ahead of the median count, so slow ones do not add to it."""
    middle = median(values)
    gaps = [percent_behind(value, middle, worse) for value in values]
    squares = [gap**2 for gap in gaps if gap < 0]
    return math.sqrt(fmean(squares)) if squares else 0


@lru_cache(maxsize=8)
def healthy_values(
    values: tuple[float, ...], worse: Worse, limit_percent: float, sigmas: float, lead_of_one: float
) -> tuple[float, ...]:
    """The best group of values that agree and are clearly ahead of the rest; or all of them, if there is none.

    A fault makes a part slower and never faster, so the healthy parts are the best ones and need not be the most.
    A single value counts as a group only if it leads by `lead_of_one` times what a group must.
    """
    if worse is Worse.EITHER:
        return values
    ordered = sorted(values, reverse=worse is Worse.LOWER)
    breaks = []
    for index, (better, following) in enumerate(pairwise(ordered), 1):
        if percent_behind(following, better, worse) > _BREAK * limit_percent:
            breaks.append(index)
    groups = [ordered[start:end] for start, end in pairwise((0, *breaks, len(ordered)))]
    clear_lead = widened(limit_percent, sigmas * _spread_within(groups))
    for index in breaks:
        best, rest = ordered[:index], ordered[index:]
        lead = percent_behind(median(rest), median(best), worse)
        agrees = percent_behind(best[-1], median(best), worse) <= clear_lead
        if agrees and lead > (clear_lead if len(best) > 1 else lead_of_one * clear_lead):
            return tuple(best)
    return values


def _spread_within(groups: Sequence[Sequence[float]]) -> float:
    """The standard deviation in percent of values around the mean of their own group."""
    squares, degrees_of_freedom = 0.0, 0
    for group in groups:
        squares += (relative_variance(group) or 0) * (len(group) - 1)
        degrees_of_freedom += len(group) - 1
    return 100 * math.sqrt(squares / degrees_of_freedom) if degrees_of_freedom else 0
