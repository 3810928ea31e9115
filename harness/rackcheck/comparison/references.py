"""What each part is compared with, and how far behind each of those it is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from rackcheck.comparison import statistics
from rackcheck.comparison.rule import Limits, Noise, Rule, Worse
from rackcheck.comparison.statistics import BEYOND_DOUBT, GPU_SIGMAS, percent_behind
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Limit
from rackcheck.model.earlier import Baseline
from rackcheck.model.finding import Place, Status, host_of

_FEW_PARTS = 3
"""Among this few, one part is a large enough share to show the healthy level by itself."""
_LEAD_OF_ONE_AMONG_MANY = 1.5
"""Among more, one part must lead by this many times the usual gap, since its luck would reject all the others."""
_MORE_THAN_SOFTWARE_EXPLAINS = 20
"""In percent. It is an assumption that releases of the driver, NCCL or cuBLAS differ by less."""


@dataclass(frozen=True, eq=False)
class Part:
    """A GPU, tray, rack or pair of racks, with its first figure."""

    figure: Measurement
    is_judged: bool = True
    """Otherwise it serves only as a peer."""
    can_repeat: bool = True
    run: str = ""
    """Tells the parts that were measured together from those of other runs."""
    baselines: tuple[Baseline, ...] = ()
    was_slow: bool = False
    """An earlier run found it behind its peers."""
    is_impaired: bool = False
    """It has a known fault that lowers such figures."""

    @cached_property
    def members(self) -> frozenset[str]:
        """The two racks of a pair, or else the part itself."""
        place = Place.of(self.figure.where)
        return frozenset(place.members if place.is_joint else [self.figure.where])


@dataclass(frozen=True)
class Peers:
    """Some of the parts that one part is compared with."""

    parts: tuple[Part, ...]
    fails_from_percent: float
    """A smaller gap only warns. It is 0 where these peers are enough to decide."""


@dataclass(frozen=True)
class Gap:
    """How far a figure is behind one level."""

    percent: float
    edge_percent: float
    """The limit, widened for noise."""
    level: float
    limit: Limit
    fails_from_percent: float = 0
    peers: tuple[Part, ...] = ()
    """Those that gave the level."""
    baseline: Baseline | None = None

    @property
    def status(self) -> Status:
        if self.percent <= self.edge_percent:
            return Status.PASS
        return Status.FAIL if self.percent > self.fails_from_percent else Status.WARN

    @property
    def is_suspicious(self) -> bool:
        """Whether it calls for fresh launches. A baseline's limit can ask for them before it is crossed."""
        if self.baseline and self.limit.warn is not None and self.percent > self.limit.warn:
            return True
        return self.status is not Status.PASS


def worst(gaps: Sequence[Gap]) -> Gap:
    return max(gaps, key=lambda gap: (gap.status.severity, gap.percent - gap.edge_percent))


def peers_of(part: Part, parts: Sequence[Part], rule: Rule, limits: Limits) -> list[Peers]:
    """The peers that decide; and then all of them, if some have other software than the part."""
    if limits.peers is None or limits.peers.fail is None:
        return []
    enough = limits.method.racks_to_compare
    others = [other for other in parts if part.members.isdisjoint(other.members)]
    if part.was_slow:
        others = [other for other in others if not other.was_slow and not other.is_impaired]
    deciding = [other for other in others if other.figure.software == part.figure.software]
    if len(deciding) < len(others) and len({host_of(each.figure.where) for each in (part, *deciding)}) < enough:
        # Software of its own does not excuse a part from the comparison with those that were tested beside it.
        deciding = [other for other in others if other.figure.software == part.figure.software or other.run == part.run]
    # Where either way is worse, nothing tells which of two parts is the odd one.
    beyond_doubt = math.inf if rule.worse is Worse.EITHER else BEYOND_DOUBT * limits.peers.fail
    found = []
    if deciding:
        found.append(Peers(tuple(deciding), 0 if len(deciding) + 1 >= enough else beyond_doubt))
    if len(deciding) < len(others) and not part.was_slow:
        found.append(Peers(tuple(others), max(beyond_doubt, _MORE_THAN_SOFTWARE_EXPLAINS)))
    return found


class Scale:
    """Measures gaps among one set of figures: the first ones, or those after fresh launches."""

    def __init__(self, figures: Mapping[Part, Measurement], rule: Rule, limits: Limits) -> None:
        if rule.sigmas:
            limits = replace(limits, method=limits.method.model_copy(update={"sigmas": rule.sigmas}))
        self.figures, self.rule, self.limits = figures, rule, limits
        self.values = {part: value_of(figure, rule) for part, figure in figures.items()}
        self._variances: list[tuple[Part | None, float]] = []
        for part, figure in figures.items():
            self._add_variance(part, figure)
            if figure is not part.figure:
                self._add_variance(part, part.figure)
            for baseline in part.baselines:
                if not baseline.recent:
                    self._add_variance(None, baseline.figure)

    def _add_variance(self, part: Part | None, figure: Measurement) -> None:
        variance = statistics.relative_variance(figure.samples)
        if variance is not None:
            self._variances.append((part, variance))

    def behind_peers(self, part: Part, figure: Measurement, peers: Peers, two_must_agree: bool = False) -> Gap:
        """How far a figure of the part is behind the healthy level of these peers."""
        limit = self.limits.peers
        assert limit
        everyone = tuple(sorted(self.values[each] for each in (part, *peers.parts)))
        sigmas = GPU_SIGMAS if self.rule.noise is Noise.PARTS else self.limits.method.sigmas
        least_lead = self._edge(part, figure, limit, self._launches(peers.parts), ())
        lead_of_one = math.inf if two_must_agree else self._lead_of_one(len(everyone))
        healthy = statistics.healthy_values(everyone, self.rule.worse, least_lead, sigmas, lead_of_one)
        is_healthy = set(healthy)
        giving_level = tuple(peer for peer in peers.parts if self.values[peer] in is_healthy) or peers.parts
        values = [self.values[peer] for peer in giving_level]
        if self.rule.worse is Worse.EITHER and len(values) > 1:
            # One odd peer must not pull the median of two away from a healthy part.
            values.append(self.values[part])
        level = median(values)
        edge = self._edge(part, figure, limit, self._launches(giving_level), healthy)
        percent = percent_behind(value_of(figure, self.rule), level, self.rule.worse)
        return Gap(percent, edge, level, limit, peers.fails_from_percent, giving_level)

    def _lead_of_one(self, parts: int) -> float:
        if parts <= _FEW_PARTS:
            return 1
        return _LEAD_OF_ONE_AMONG_MANY if self.rule.one_can_lead else math.inf

    def behind_baselines(self, part: Part) -> list[Gap]:
        limit, gaps = self.limits.baselines, []
        if limit is None or limit.fail is None:
            return []
        for baseline in part.baselines:
            level = value_of(baseline.figure, self.rule)
            edge = self._edge(part, self.figures[part], limit, len(baseline.figure.samples), ())
            percent = percent_behind(self.values[part], level, self.rule.worse)
            gaps.append(Gap(percent, edge, level, limit, baseline=baseline))
        return gaps

    def _launches(self, peers: Sequence[Part]) -> int:
        return sum(len(self.figures[peer].samples) for peer in peers)

    def _edge(
        self, part: Part, figure: Measurement, limit: Limit, level_launches: int, healthy: tuple[float, ...]
    ) -> float:
        by_noise = 0.0
        if self.rule.noise is Noise.PARTS and healthy:
            by_noise = GPU_SIGMAS * statistics.spread_of_the_better_half(healthy, self.rule.worse)
        elif self.rule.noise in (Noise.LAUNCHES, Noise.MEASURED_LAUNCHES):
            noise = self._noise_beside(part)
            by_noise = statistics.gap_by_chance(self.limits.method, noise, len(figure.samples), level_launches)
        return statistics.widened(limit.fail or 0, by_noise)

    def _noise_beside(self, part: Part) -> float:
        """The noise is that of the others where they show any, so that an erratic part cannot widen its own limit."""
        of_others = [variance for owner, variance in self._variances if owner is not part]
        variances = of_others or [variance for _, variance in self._variances]
        assumed = self.limits.method.assumed_noise_percent if self.rule.noise is Noise.LAUNCHES else 0
        return statistics.pooled_noise(variances, assumed)


def value_of(figure: Measurement, rule: Rule) -> float:
    return median(figure.samples) if rule.noise is Noise.NONE else figure.value
