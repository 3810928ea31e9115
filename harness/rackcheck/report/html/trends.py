"""Plots against time: the hours of a soak, and the nightly runs of a site."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from rackcheck.model.finding import SOAK_LOAD, Finding, Phase, Place, Status
from rackcheck.model.results import Results
from rackcheck.report.html.bandwidth import objections, title
from rackcheck.report.html.markup import number
from rackcheck.report.html.plots import Plot, Series, lay_out, round_ticks

_SOAK = (
    ("power_kw", "Power of the GPUs together", "kW", SOAK_LOAD),
    ("hottest_c", "Hottest GPU", "°C", "soak.thermal"),
    ("busbw_gbyte_s", "Scale-up all_reduce", "busbw, GB/s", "soak.drift"),
)
_POINTS = 120
_MOST_MOMENTS = 6
_FAILING_PLOTS = 12


@dataclass(frozen=True)
class Reached:
    where: str
    hours: float
    power_kw: float | None
    hottest_c: float | None


def reached(results: Results) -> list[Reached]:
    return [
        Reached(
            trace.where,
            max(point.hours for point in trace.points),
            max((point.power_kw for point in trace.points if point.power_kw is not None), default=None),
            max((point.hottest_c for point in trace.points if point.hottest_c is not None), default=None),
        )
        for trace in results.soak
        if trace.points
    ]


def _thinned(points: list[tuple[float, float]], most: int = _POINTS) -> list[tuple[float, float]]:
    """The lowest and highest of each stretch, so that a dip or a peak is never thinned away."""
    step = math.ceil(2 * len(points) / most)
    stretches = (points[start : start + step] for start in range(0, len(points), step))
    return sorted({pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)})


def hour_ticks(last_hour: float) -> list[tuple[float, str]]:
    return [(hour, f"{number(hour)} h") for hour in round_ticks(0, max(0.1, last_hour))]


def fault_hours(findings: Iterable[Finding]) -> list[tuple[float, str]]:
    """The hours at which faults first showed in the soak. Only the first has a label, so that none overlap."""
    hours = sorted({each.soak_hours for each in findings if each.soak_hours and each.status is not Status.PASS})
    return [(hour, "" if index else f"fault at {hour:.3g} h") for index, hour in enumerate(hours[:_MOST_MOMENTS])]


def soak_plots(results: Results) -> Iterator[Plot]:
    marked = {
        (finding.check, results.racks[rack].domain)
        for finding in results.findings
        if finding.phase is Phase.SOAK and finding.status is not Status.PASS
        for rack in finding.racks or ()
        if rack in results.racks
    }
    for field, heading, unit, check in _SOAK:
        series = []
        for trace in results.soak:
            if points := [(p.hours, getattr(p, field)) for p in trace.points if getattr(p, field) is not None]:
                series.append(Series(trace.where, _thinned(points), (check, trace.where) in marked))
        if series:
            moments = fault_hours(each for each in results.findings if not each.status.good and not each.earlier)
            ticks = hour_ticks(max(x for x, _ in (*moments, *(point for each in series for point in each.points))))
            limits = {"hottest_c": ("limit", "soak.temperature"), "busbw_gbyte_s": ("floor", "scale-up.all-reduce")}
            kind, name = limits.get(field, ("", ""))
            levels = (f.limit for f in results.findings if name and f.criterion == name and f.limit is not None)
            rules = [(kind, next(levels, None))]
            yield lay_out(heading, unit, series, ticks, rules, from_zero=field == "power_kw", moments=moments)


@dataclass(frozen=True)
class Lane:
    """One domain's figure over the nightly runs, in a drawing of its own, so that no line hides another."""

    line: str
    last: float
    baseline_y: float | None
    percent: float | None
    """The last value against its baseline."""
    marked: bool
    dated: str = ""
    """The day of the last value, where that is not this run's."""


def _lines(results: Results) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """By figure and domain: each nightly run's time and value."""
    lines: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for night in results.changes.nights if results.changes else ():
        for name, values in night.values.items():
            for domain, value in values.items():
                lines[name][domain].append((night.started.timestamp(), value))
    return lines


def _objected_to(results: Results) -> set[tuple[str, str]]:
    return {(name, member) for name, where in objections(results) for member in Place.of(where).members}


def lanes(results: Results) -> dict[str, dict[str, Lane]]:
    """By figure and domain. The lanes of a figure share their scale, so their heights compare."""
    fixed = {(each.name, each.where): each.value for each in sorted(results.baselines, key=lambda b: not b.recent)}
    marked, drawn = _objected_to(results), defaultdict[str, dict[str, Lane]](dict)
    for name, own in _lines(results).items():
        times, values = zip(*(point for points in own.values() for point in points), strict=True)
        levels = [*values, *(fixed[name, domain] for domain in own if (name, domain) in fixed)]
        first, span = min(times), max(times) - min(times) or 1
        # A scale that hugs the points would make noise look like a fault.
        top, height = max(levels), max(max(levels) - min(levels), 0.08 * max(levels)) or 1
        for domain, points in own.items():
            line = " ".join(
                f"{3 + 114 * (x - first) / span:.0f} {3 + 24 * (top - y) / height:.1f}" for x, y in _thinned(points, 40)
            )
            level, last = fixed.get((name, domain)), points[-1][1]
            y, percent = (
                (round(3 + 24 * (top - level) / height, 1), 100 * (last / level - 1)) if level else (None, None)
            )
            taken = datetime.fromtimestamp(points[-1][0], UTC)
            dated = f"{taken:%m-%d}" if taken < results.started else ""
            drawn[name][domain] = Lane(line, last, y, percent, (name, domain) in marked, dated)
    return dict(drawn)


def night_plots(results: Results, with_capacity: bool) -> Iterator[Plot]:
    """One plot for each figure that a finding objects to, with its baselines, and last the usable trays."""
    nights = results.changes.nights if results.changes else ()
    if not nights:
        return
    ticks = [(night.started.timestamp(), f"{night.started:%m-%d}") for night in nights[:: -math.ceil(len(nights) / 7)]]
    marked, titles = _objected_to(results), {figure.name: title(figure) for figure in results.figures}
    failing = [
        (name, domain, own[domain])
        for name, own in _lines(results).items()
        for domain in own
        if (name, domain) in marked
    ]
    for name, domain, points in failing[:_FAILING_PLOTS]:
        baselines = [each for each in results.baselines if (each.name, each.where) == (name, domain)]
        rules = [("median" if each.recent else "baseline", each.value) for each in baselines]
        note = " ".join(
            f"{'Dotted' if each.recent else 'Dashed'}: {number(round(each.value, 1))} GB/s, {each.origin}."
            for each in baselines
        )
        series = [Series(domain, _thinned(points))]
        yield lay_out(f"{domain}: {titles.get(name, name)}", "GB/s", series, ticks, rules, note=note)
    if with_capacity:
        usable = [(night.started.timestamp(), night.usable_trays) for night in nights]
        yield lay_out("Usable capacity", "trays", [Series("", usable)], ticks, from_zero=True)
