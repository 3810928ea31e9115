"""The sections of figures that have no data path: each GPU's compute, and the values of declared checks."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from rackcheck.model.artifacts import GpuFigure, Measurement
from rackcheck.model.finding import Finding, Phase, Status, phase_of
from rackcheck.model.results import Results
from rackcheck.report.html.bandwidth import objections
from rackcheck.report.html.markup import number
from rackcheck.report.html.plots import Plot, Series, lay_out

_RACKS_DRAWN = 16
"""With more, only the racks that have a finding against them are drawn, to keep the page small."""
_TRAYS_LABELLED = 6
_MOST_NAMED = 8


@dataclass(frozen=True)
class RackPictures:
    where: str
    plots: list[Plot]
    findings: list[Finding]
    """Those of its phase that are neither a pass nor skipped."""


@dataclass(frozen=True)
class Section:
    racks: list[RackPictures]
    not_drawn: int


def section(results: Results, phase: Phase) -> Section:
    figures, against, marked = defaultdict(list), defaultdict(list), objections(results)
    for figure in sorted(results.gpu_figures, key=lambda each: each.edge_percent is None):
        if phase_of(figure.name) is phase:
            figures[figure.where].append(figure)
    for finding in results.findings:
        if finding.phase is phase and finding.status not in (Status.PASS, Status.SKIPPED):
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


@dataclass(frozen=True)
class Row:
    """One check's figures in one rack, lowest first."""

    racks: tuple[str, ...]
    figures: list[Measurement]
    status: Status | None
    """That of its worst finding, if anything judged it."""

    @property
    def median(self) -> float:
        return median(figure.value for figure in self.figures)


@dataclass(frozen=True)
class Table:
    check: str
    unit: str
    rows: list[Row]
    limits: list[str]
    """The names of the check's own limits."""


def tables(results: Results) -> list[Table]:
    figures: dict[str, dict[tuple[str, ...], list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for figure in (
        each for each in results.figures if each.path is None and each.samples and each.name != "training.stragglers"
    ):
        figures[figure.name][figure.racks].append(figure)
    findings: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in (each for each in results.findings if each.check in figures):
        for rack in finding.racks or ():
            findings[finding.check, rack].append(finding)

    def row(check: str, racks: tuple[str, ...], own: list[Measurement]) -> Row:
        statuses = (finding.status for rack in racks for finding in findings[check, rack])
        worst = max(statuses, key=lambda status: status.severity, default=None)
        return Row(racks, sorted(own, key=lambda figure: figure.value), worst)

    return [
        Table(
            check,
            next(iter(by_racks.values()))[0].unit,
            [row(check, racks, own) for racks, own in sorted(by_racks.items())],
            [name for name in (check, f"{check}.peers") if name in results.limits],
        )
        for check, by_racks in figures.items()
    ]
