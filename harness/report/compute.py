"""The compute section: for each rack, one picture of all its GPUs for each figure."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from harness.model.artifacts import GpuFigure
from harness.model.finding import Finding, Phase, Status
from harness.model.results import Results
from harness.report.bandwidth import objections
from harness.report.markup import number
from harness.report.plots import Plot, Series, lay_out

_RACKS_DRAWN = 16
"""With more, only the racks that have a finding against them are drawn, to keep the page small."""
_TRAYS_LABELLED = 6
_MOST_NAMED = 8


@dataclass(frozen=True)
class RackPictures:
    where: str
    plots: list[Plot]
    findings: list[Finding]
    """Those of the compute phase that are neither a pass nor skipped."""


@dataclass(frozen=True)
class Section:
    racks: list[RackPictures]
    not_drawn: int


def section(results: Results) -> Section:
    figures, against, marked = defaultdict(list), defaultdict(list), objections(results)
    for figure in sorted(results.gpu_figures, key=lambda each: each.edge_percent is None):
        figures[figure.where].append(figure)
    for finding in results.findings:
        if finding.phase is Phase.COMPUTE and finding.status not in (Status.PASS, Status.SKIPPED):
            for domain in {results.racks[rack].domain for rack in finding.racks or () if rack in results.racks}:
                against[domain].append(finding)
    drawn = [where for where in figures if len(figures) <= _RACKS_DRAWN or against[where]][:_RACKS_DRAWN]
    racks = [RackPictures(where, [_plot(each, marked) for each in figures[where]], against[where]) for where in drawn]
    return Section(sorted(racks, key=lambda rack: not rack.findings), len(figures) - len(drawn))


def _plot(figure: GpuFigure, marked: set[tuple[str, str]]) -> Plot:
    per_tray = len(figure.values) // len(figure.trays)
    points = {
        f"{figure.trays[x // per_tray]}/gpu{x % per_tray}": (float(x), value)
        for x, value in enumerate(figure.values)
        if value is not None
    }
    middle = figure.level or median(value for _, value in points.values())
    named = [where for where in points if (figure.name, where) in marked]
    series = [Series(where, [points[where]], True) for where in named]
    if len(named) > _MOST_NAMED:
        series = [Series(f"{len(named)} GPUs", [points[where] for where in named], True)]
    if others := [point for where, point in points.items() if where not in named]:
        series.append(Series("", others))
    step = -(-len(figure.trays) // _TRAYS_LABELLED)
    ticks = [((index + 0.5) * per_tray - 0.5, figure.trays[index][-9:]) for index in range(0, len(figure.trays), step)]
    ticks += [(-1, ""), (len(figure.values), "")]
    lowest = round(middle * (1 - figure.edge_percent / 100), 1) if figure.edge_percent else None
    note = f"{len(points)} GPUs, by tray. Dotted: the healthy GPUs' median, {number(round(middle, 1))} {figure.unit}."
    note += (
        f" Dashed: the floor that it sets, {figure.edge_percent:g}% lower."
        if lowest
        else " It is recorded, not judged."
    )
    rules = (("floor", lowest), ("median", middle))
    return lay_out(figure.name, figure.unit, series, ticks, rules, scatter=True, note=note)
