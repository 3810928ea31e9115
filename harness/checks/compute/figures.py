"""Judges a figure that every GPU has: beside the rack's other GPUs first, and then by its floor."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from harness.checks.common.collective import setup_of
from harness.checks.common.loadable import left_out
from harness.model.artifacts import GpuFigure, Measurement, Untested
from harness.model.criteria import Limit
from harness.model.finding import Finding, Status, host_of
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput
from harness.sdk.context import Context
from harness.sdk.limits import amount, at_least, commonest
from harness.sdk.statistics import percent_below

CONFIRMATIONS = ("confirm-1", "confirm-2")
"""The labels of the fresh launches that a slow GPU must be slow in too."""
FEWEST_PEERS = 3
_SPREADS = 5.5
"""A gap must exceed this many standard deviations of the rack's own GPUs. A rack has 72 chances to be unlucky, and
the deviation is itself an estimate: this keeps chance under one rack in 5,000 for each figure."""
_TOO_WIDE = 3
"""A rack whose spread widens the limit this many times over gets a warning."""


@dataclass
class Launched:
    """What one launch on a domain's trays gave."""

    values: dict[str, float] = field(default_factory=dict)
    """By GPU."""
    software: dict[str, str] = field(default_factory=dict)
    """By tray."""
    gaps: list[Finding | Untested] = field(default_factory=list)


@dataclass(frozen=True)
class Figure:
    name: str
    """That of its check, and of its floor in the criteria."""
    what: str
    unit: str
    peers_limit: str
    launch: Callable[[Context, Domain, str], Launched]
    """It is given the launch's label."""
    follows_power: bool = False


@dataclass(frozen=True, slots=True)
class _Level:
    median: float
    edge_percent: float
    count: int


def _level(values: list[float], limit: Limit) -> _Level:
    middle = median(values)
    # Only the GPUs above the median give the spread, so that slow ones cannot hide each other.
    above = [percent_below(value, middle) ** 2 for value in values if value > middle]
    spread = math.sqrt(fmean(above)) if above else 0
    return _Level(middle, round(max(limit.fail or 0, _SPREADS * spread), 2), len(values))


def _levels(values: Mapping[str, float], software: Mapping[str, str], limit: Limit) -> dict[str, _Level]:
    """For each GPU, the level of those with its software, if there are enough."""
    groups = defaultdict(list)
    for where in values:
        groups[software[host_of(where)]].append(where)
    levels: dict[str, _Level] = {}
    for places in (places for places in groups.values() if len(places) >= FEWEST_PEERS):
        levels |= dict.fromkeys(places, _level([values[where] for where in places], limit))
    return levels


def _slow(values: Mapping[str, float], levels: Mapping[str, _Level]) -> dict[str, float]:
    """The gap, in percent, of each GPU that is too far below its peers."""
    gaps = {where: percent_below(values[where], level.median) for where, level in levels.items()}
    return {where: gap for where, gap in gaps.items() if gap > levels[where].edge_percent}


def judge(run: Context, domain: Domain, figure: Figure) -> CheckOutput:
    first, limit = figure.launch(run, domain, "1"), run.plan.limit(figure.peers_limit)
    yield from (*first.gaps, *left_out(run, domain))
    levels = _levels(first.values, first.software, limit)
    behind: dict[str, Finding] = {}
    if suspects := _slow(first.values, levels):
        fresh = [figure.launch(run, domain, label) for label in CONFIRMATIONS]
        yield from (gap for each in fresh for gap in each.gaps)
        behind = {finding.where: finding for finding in _confirm(run, figure, first, suspects, fresh)}
    floor = run.plan.limit(figure.name)
    if figure.follows_power and run.plan.site.gpu_power_cap_watts and first.values:
        floor = floor.model_copy(update={"fail": None, "warn": None})
        yield Untested("the GEMM floors", "the site caps the GPUs' power, so only peers judge them", domain.racks)
    yield from (
        behind.get(where) or at_least(value, floor, where, figure.what) for where, value in first.values.items()
    )
    widest = max((level.edge_percent for level in levels.values()), default=0)
    if widest > _TOO_WIDE * (limit.fail or math.inf):
        message = f"{figure.what} differs so much between its GPUs that only a gap over {widest:.0f}% can be told"
        yield Finding(
            Status.WARN,
            domain.name,
            message,
            widest,
            _TOO_WIDE * (limit.fail or 0),
            "%",
            limit.basis,
            criterion=limit.name,
        )
    if first.values:
        yield picture(run, domain, figure.name, figure.unit, first.values, widest or None)
    yield from rack_figure(run, domain, figure, [first])


def _confirm(
    run: Context, figure: Figure, first: Launched, suspects: Mapping[str, float], fresh: list[Launched]
) -> Iterator[Finding]:
    """The whole rack is measured again, since a GPU's rate depends on the heat around it.

    Any GPU that is then slow fails, though it was no suspect.
    """
    limit, once = run.plan.limit(figure.peers_limit), run.plan.limit("consistency.launch")
    whole = [where for where in first.values if all(where in each.values for each in fresh)]
    means = {where: fmean(each.values[where] for each in fresh) for where in whole}
    levels = _levels(means, first.software, limit)
    slow_again = _slow(means, levels)
    for where, gap in {**suspects, **slow_again}.items():
        if where in slow_again:
            level, gap = levels[where], slow_again[where]
            message = (
                f"{figure.what} is {amount(means[where], figure.unit)} in {len(fresh)} fresh measurements, "
                f"{gap:.1f}% below the median of {level.count} GPUs"
            )
            yield Finding(
                Status.FAIL,
                where,
                message,
                gap,
                level.edge_percent,
                "%",
                limit.basis,
                criterion=limit.name,
                metric=figure.name,
            )
        elif gap > (once.fail or math.inf) or where not in levels:
            after = "and normal when measured again" if where in levels else "and could not be measured again"
            status = Status.FAIL if gap > (once.fail or math.inf) else Status.WARN
            message = f"{figure.what} was {gap:.1f}% below the other GPUs' in one launch, {after}"
            yield Finding(
                status, where, message, gap, once.fail, "%", once.basis, criterion=once.name, metric=figure.name
            )


def picture(
    run: Context, domain: Domain, name: str, unit: str, values: Mapping[str, float], edge_percent: float | None = None
) -> GpuFigure:
    gpus = range(run.plan.criteria.hardware.gpus_per_tray)
    in_order = (values.get(f"{tray}/gpu{index}") for tray in domain.trays for index in gpus)
    rounded = tuple(None if value is None else float(f"{value:.5g}") for value in in_order)
    return GpuFigure(name, domain.name, unit, domain.trays, rounded, edge_percent)


def rack_figure(run: Context, domain: Domain, figure: Figure, launches: list[Launched]) -> Iterable[Measurement]:
    """The median GPU of each launch, which stands for the rack if most of its trays took part."""
    if all(2 * len(set(map(host_of, each.values))) > len(domain.trays) for each in launches):
        samples = tuple(float(f"{median(each.values.values()):.5g}") for each in launches)
        cap = run.plan.site.gpu_power_cap_watts
        setup = setup_of(run, domain.trays, f"capped at {cap:g} W" if cap else "")
        software = commonest(launches[0].software.values()) or ""
        measured = Measurement(figure.name, domain.name, domain.racks, None, samples, setup, software)
        yield replace(measured, unit=figure.unit)
