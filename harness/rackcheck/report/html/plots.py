"""Lays out the page's pictures: line and dot plots, and maps of many small cells.

Each kind of cell is one SVG path of runs, which keeps 128 racks small.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from rackcheck.model.artifacts import BANDS, LinkMap, Matrix
from rackcheck.model.finding import Status, host_of
from rackcheck.report.html.markup import number

CELL = 8
"""The side of a cell, and of the patterns in base.html that fill them."""
_LINKS = {".": ("up", "up"), "s": ("slow", "slow"), "x": ("down", "down"), "?": ("unknown", "not read")}
_BANDS = {
    "0": ("h0", f"within {BANDS[0]}% or above"),
    **{str(band): (f"h{band}", f"{low} to {high}% below") for band, (low, high) in enumerate(pairwise(BANDS), 1)},
    str(len(BANDS)): (f"h{len(BANDS)}", f"over {BANDS[-1]}% below"),
    " ": ("blank", "not measured"),
}
_PAIRS = {
    " ": ("blank", "not paired"),
    ".": ("paired", "pass"),
    "s": ("slow", "warn or waived"),
    "x": ("down", "not passed"),
}


@dataclass(frozen=True)
class Grid:
    title: str
    width: int
    height: int
    ground: str
    """The style of the commonest kind of cell, which is drawn as one rectangle."""
    paths: dict[str, str]
    columns: list[tuple[int, str]]
    rows: list[tuple[int, str]]
    """Where each labelled group starts."""
    legend: list[tuple[str, str, int]]
    note: str


def _grid(
    title: str,
    cells: Sequence[str],
    kinds: Mapping[str, tuple[str, str]],
    columns: Sequence[str],
    rows: Sequence[str],
    note: str,
) -> Grid:
    counts = Counter("".join(cells))
    ground = max(kinds, key=lambda kind: counts[kind])
    paths: dict[str, list[str]] = defaultdict(list)
    pens: dict[str, tuple[int, int]] = {}
    for y, row in enumerate(cells):
        x = 0
        for kind, run in groupby(row):
            length = len(list(run))
            if kind != ground and kind in kinds:
                pen_x, pen_y = pens.get(kind, (0, 0))
                paths[kinds[kind][0]].append(f"m{x - pen_x} {y - pen_y}h{length}")
                pens[kind] = (x + length, y)
            x += length

    def starts(labels: Sequence[str]) -> list[tuple[int, str]]:
        return [(at * CELL, label) for at, label in enumerate(labels) if label and (not at or labels[at - 1] != label)]

    return Grid(
        title,
        len(columns) * CELL,
        len(cells) * CELL,
        kinds[ground][0],
        {style: "".join(moves) for style, moves in paths.items()},
        starts(columns),
        starts(rows),
        [(style, words, counts[kind]) for kind, (style, words) in kinds.items()],
        note,
    )


def _short(tray: str) -> str:
    """`t07` of `r02-t07`: a label has the width of four cells."""
    return tray.rpartition("-")[2][-4:]


def link_map(trays: Sequence[str], maps: Mapping[str, LinkMap]) -> Grid | None:
    """The grid of NVLinks, one column a GPU. A tray that was not read keeps its place."""
    known = [maps[tray].rows for tray in trays if tray in maps and maps[tray].rows]
    if not known:
        return None
    gpus, links = max(map(len, known)), max(len(row) for rows in known for row in rows)
    columns = [
        row.ljust(links, "?")
        for tray in trays
        for row in (*(maps[tray].rows if tray in maps else ()), *[""] * gpus)[:gpus]
    ]
    return _grid(
        "NVLinks, by GPU and link",
        ["".join(row) for row in zip(*columns, strict=True)],
        _LINKS,
        [_short(tray) for tray in trays for _ in range(gpus)],
        [str(link) if link % 3 == 0 else "" for link in range(links)],
        f"One column a GPU, {gpus} to a tray; one row a link, by its number.",
    )


def heat_map(matrix: Matrix) -> Grid:
    labels = [_short(host_of(gpu)) for gpu in matrix.gpus]
    title = f"{len(matrix.rows)} x {len(labels)} GPUs, {'both ways' if 'bidirectional' in matrix.name else 'one way'}"
    note = f"{matrix.name}, against its median of {number(round(matrix.median, 1))} GB/s."
    return _grid(title, matrix.rows, _BANDS, labels, labels, note)


def pair_map(racks: Sequence[str], statuses: Mapping[tuple[str, str], Status]) -> Grid:
    def cell(status: Status | None) -> str:
        return " " if status is None else "." if status is Status.PASS else "s" if status.good else "x"

    labels = [rack[-6:] if index % 8 == 0 else "" for index, rack in enumerate(racks)]
    cells = ["".join(cell(statuses.get((one, other))) for other in racks) for one in racks]
    note = "Each pair shows twice. Its figures are in the tables above."
    return _grid("The worst scale-out status of each pair", cells, _PAIRS, labels, labels, note)


LEFT, RIGHT, TOP, BOTTOM = 46, 432, 22, 186
_NAMED_LINES = 4
"""More lines than this cannot be told apart, so only the marked ones are named."""
_DOTS_UP_TO = 14


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    marked: bool = False


@dataclass(frozen=True)
class Trace:
    name: str
    style: str
    line: str
    dots: str


@dataclass(frozen=True)
class Plot:
    title: str
    unit: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    rules: list[tuple[float, str, str]]
    """Height, kind and label."""
    traces: list[Trace]
    legend: list[tuple[str, str]]
    """Style and name."""
    note: str
    moments: list[tuple[float, str]]
    """The position and the label of each upright line."""


def round_ticks(low: float, high: float) -> list[float]:
    """About five round numbers that enclose the range."""
    if high - low < 1e-9:
        low, high = low - 1, high + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * each for each in (1, 2, 2.5, 5, 10, 20) if power * each * 5 >= high - low)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def lay_out(
    title: str,
    unit: str,
    series: Sequence[Series],
    x_ticks: Sequence[tuple[float, str]],
    rules: Sequence[tuple[str, float | None]] = (),
    *,
    from_zero: bool = False,
    scatter: bool = False,
    note: str = "",
    moments: Sequence[tuple[float, str]] = (),
) -> Plot:
    """`rules` are level lines by kind: floor, limit, bound or median. The x axis spans the ticks and the points."""
    levels = [(kind, level) for kind, level in rules if level is not None]
    series = [Series(s.name, [p for p in s.points if math.isfinite(p[1])], s.marked) for s in series]
    xs = [x for each in series for x, _ in each.points] + [x for x, _ in x_ticks]
    ys = [y for each in series for _, y in each.points] + [level for _, level in levels] or [0]
    # An axis that hugs the points would make noise look like a fault.
    margin = max(ys) * 0.02
    y_ticks = round_ticks(0 if from_zero else max(0, min(ys) - margin), max(ys) + margin)
    first, span = min(xs), max(xs) - min(xs)

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * ((x - first) / span if span else 0.5), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    named = len(series) <= _NAMED_LINES and not scatter
    traces = []
    for index, each in sorted(enumerate(series), key=lambda pair: pair[1].marked):
        places = [f"{across(x):g} {up(y):g}" for x, y in each.points]
        dotted = scatter or len(places) == 1 or (named and len(places) <= _DOTS_UP_TO)
        style = "marked" if each.marked else f"t{index}" if named else "t0" if scatter else "crowd"
        mark = "m-3-3l6 6m0-6l-6 6" if each.marked else "h0"
        dots = "".join(f"M{place}{mark}" for place in places) if dotted else ""
        traces.append(Trace(each.name, style, "" if scatter else " ".join(places), dots))
    legend = [(trace.style, trace.name) for trace in traces if named and trace.name and trace.style != "marked"]
    marked = [each.name for each in series if each.marked]
    if not named and not scatter and len(marked) < len(series):
        legend.append(("crowd", f"{len(series) - len(marked)} {'others' if marked else 'lines'}"))
    if marked:
        names = ", ".join(marked) if len(marked) <= 4 else f"{len(marked)} of them"
        legend.append(("marked", f"{names}: see findings"))
    return Plot(
        title,
        unit,
        [(across(x), label) for x, label in x_ticks if label],
        [(up(y), number(y)) for y in y_ticks],
        [(up(level), kind, f"{kind} {number(round(level, 1))}") for kind, level in levels],
        traces,
        legend,
        note,
        [(across(x), label) for x, label in moments],
    )
