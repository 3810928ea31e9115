"""The bandwidth sections. Each is built from one path's figures alone, so no axis can hold two paths."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from rackcheck.model.artifacts import Measurement
from rackcheck.model.finding import DataPath, Finding, Phase, Place, Status, phase_of
from rackcheck.model.results import Results
from rackcheck.report.html import plots
from rackcheck.report.html.markup import number
from rackcheck.report.html.plots import Plot, Series, lay_out

_ROWS_IN_VIEW = 8
_MOST_ROWS = 400
_RACKS_IN_A_TABLE = 12


@dataclass(frozen=True)
class Measured:
    """One check's figures. In a long list those that passed are folded away, and summed up."""

    check: str
    in_view: list[list[Finding]]
    """In groups that share their proofs."""
    folded: list[list[Finding]]
    left_out: int = 0


@dataclass(frozen=True)
class PairMatrix:
    check: str
    racks: list[str]
    cells: dict[tuple[str, str], Finding]


@dataclass(frozen=True)
class Section:
    measured: list[Measured]
    curves: list[Plot]
    peers: list[Plot]
    behind: list[Finding]
    """What was said against these figures by comparing them with peers or with earlier runs."""
    pairs: list[PairMatrix]
    pair_map: plots.Grid | None
    """In place of `pairs`, where there are too many racks for tables."""


def section(results: Results, path: DataPath, peers: Sequence[Measurement] = ()) -> Section:
    """The report's section for one path. `peers` are figures of racks that the page must not name."""
    by_check = defaultdict(list)
    for finding in results.findings:
        if finding.path is path and finding.phase is not Phase.TRAINING:
            by_check[finding.check].append(finding)
    judged = {(f.check, f.where): f for own in by_check.values() for f in own if f.value is not None}
    in_gbit_s = {check for (check, _), finding in judged.items() if finding.unit == "Gb/s"}
    figures = [
        _as_in_its_table(figure, judged.get((figure.name, figure.where)), figure.name in in_gbit_s)
        for figure in results.figures
        if figure.path is path and figure.samples and phase_of(figure.name) is not Phase.TRAINING
    ]
    peers = [_as_in_its_table(figure, None, figure.name in in_gbit_s) for figure in peers]
    names, marked = {figure.name for figure in figures}, objections(results)
    order = list(dict.fromkeys(rack.domain for rack in results.racks.values()))
    paired = by_check if path is DataPath.SCALE_OUT and len(order) > 1 else {}
    pairs = [matrix for check, own in paired.items() if (matrix := _pairs(check, own, order)).cells]
    pair_map = None
    if pairs and len(order) > _RACKS_IN_A_TABLE:
        worst = _pairs("", [finding for own in paired.values() for finding in own], order)
        pairs, pair_map = [], plots.pair_map(worst.racks, {pair: each.status for pair, each in worst.cells.items()})
    return Section(
        [_measured(check, own) for check, own in by_check.items()],
        list(_curves(figures, marked)),
        list(_peers(results, figures, [figure for figure in peers if figure.path is path], marked)),
        [f for f in results.findings if f.path is None and _objects(f) and f.metric in names],
        pairs,
        pair_map,
    )


def _as_in_its_table(figure: Measurement, finding: Finding | None, in_gbit_s: bool) -> Measurement:
    """A figure in its table's unit, with the table's limit where that only warns and so is no floor."""
    if in_gbit_s and figure.unit == "GB/s":
        samples = tuple(8 * sample for sample in figure.samples)
        figure = replace(figure, samples=samples, floor=figure.floor and 8 * figure.floor, unit="Gb/s")
    if figure.floor is None and finding and finding.unit == figure.unit:
        return replace(figure, floor=finding.limit)
    return figure


def _objects(finding: Finding) -> bool:
    return finding.status not in (Status.PASS, Status.SKIPPED)


def objections(results: Results) -> set[tuple[str, str]]:
    """Name and place of each figure that a finding objects to."""
    return {(name, f.where) for f in results.findings if _objects(f) for name in (f.check, f.metric)}


def _measured(check: str, findings: list[Finding]) -> Measured:
    def by_proofs(own: list[Finding]) -> list[list[Finding]]:
        groups = defaultdict(list)
        for finding in own:
            groups[finding.proofs].append(finding)
        return list(groups.values())

    passed = [finding for finding in findings if finding.status is Status.PASS]
    folded = passed if len(passed) > _ROWS_IN_VIEW else []
    in_view = sorted(findings, key=lambda each: -each.status.severity)[: len(findings) - len(folded)]
    return Measured(check, by_proofs(in_view[:_MOST_ROWS]), by_proofs(folded), len(in_view[_MOST_ROWS:]))


def title(figure: Measurement) -> str:
    """A figure's title, with its path where its name suggests another or none."""
    return figure.name if figure.name.startswith(figure.path or "") else f"{figure.name} ({figure.path})"


def _size(power: int) -> str:
    return f"{2 ** (power % 10)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[min(power // 10, 4)]}"


def _curves(figures: Sequence[Measurement], marked: set[tuple[str, str]]) -> Iterator[Plot]:
    groups = defaultdict(list)
    for figure in figures:
        if points := [(math.log2(size), busbw) for size, busbw in figure.curve if size > 0]:
            series = Series(figure.where, points, (figure.name, figure.where) in marked)
            groups[title(figure), figure.floor, figure.bound].append(series)
    for (name, floor, bound), lines in groups.items():
        powers = [round(x) for line in lines for x, _ in line.points]
        step = max(1, math.ceil((max(powers) - min(powers)) / 6))
        ticks = [(power, _size(power)) for power in range(max(powers), min(powers) - 1, -step)]
        note = "The floor applies at the largest size." if floor else "No floor applies to this group."
        if bound is None and "reduce" in name:
            note += " No bound is drawn: an all_reduce's ceiling applies to algbw, not to busbw."
        rules = (("floor", floor), ("bound", bound))
        yield lay_out(f"{name}, by message size", "busbw, GB/s", lines, ticks, rules, from_zero=True, note=note)


def _peers(
    results: Results, figures: Sequence[Measurement], unnamed: Sequence[Measurement], marked: set[tuple[str, str]]
) -> Iterator[Plot]:
    trays = {tray for rack in results.racks.values() for tray in rack.trays}
    of_parts = {figure.name for figure in figures if figure.where in trays} | {"scale-up.bisect"}
    groups = defaultdict(list)
    for figure in figures:
        if figure.where not in trays:
            groups[figure.name, figure.setup].append(figure)
    for (name, setup), own in groups.items():
        others = sorted(figure.value for figure in unnamed if (figure.name, figure.setup) == (name, setup))
        values = [figure.value for figure in own] + others
        if len(values) < 2:
            continue
        flagged = [(name, figure.where) in marked for figure in own]
        series = [Series(own[x].where, [(x, values[x])], True) for x in range(len(own)) if flagged[x]]
        series.append(Series("", [(x, y) for x, y in enumerate(values) if x >= len(own) or not flagged[x]]))
        step = math.ceil(len(own) * (max(len(figure.where) for figure in own) + 2) / 60)
        ticks: list[tuple[float, str]] = [(x, own[x].where) for x in range(0, len(own), step)]
        if others:
            ticks.append((len(own) + (len(others) - 1) / 2, "its peers"))
        ticks += [(-0.5, ""), (len(values) - 0.5, "")]
        rules = (("floor", own[0].floor), ("median", median(values)))
        note = f"Dotted: the median, {number(round(median(values), 1))} {own[0].unit}. Set-up: {setup}."
        if name in of_parts:
            note = f"A dot is the median of a rack's parts; the table gives its slowest. {note}"
        yield lay_out(title(own[0]), own[0].unit, series, ticks, rules, scatter=True, note=note)


def _pairs(check: str, findings: Sequence[Finding], order: Sequence[str]) -> PairMatrix:
    """The matrices of rack pairs. A pair that has several findings shows its worst."""
    cells = {}
    for finding in sorted(findings, key=lambda each: each.status.severity):
        if len(Place.of(finding.where).members) == 2:
            one, other = Place.of(finding.where).members
            cells[one, other] = cells[other, one] = finding
    return PairMatrix(check, list(dict.fromkeys((*order, *(one for one, _ in cells)))), cells)
