"""Reads a cabling plan, as CSV or xlsx, in the columns of NVIDIA's cable validation tool.

A-Node Name,A-Port,Z-Node Name,Z-Port        (Ethernet)
Rack,U,Name,HCA/Port,Rack,U,Name,Port        (InfiniBand)
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.plan import PlannedCable
from rackcheck.store.settings import SiteFile
from rackcheck.store.sheets import Row, letters, read_sheets, titles_of

_COLUMNS = "A-Node Name, A-Port, Z-Node Name and Z-Port, or Name, HCA/Port, Name and Port"
_NAMED = ("anodename", "aport", "znodename", "zport")
_PORT = re.compile(r"\d{1,4}(?:/\d{1,4}){0,2}|[A-Za-z][\w./:-]{0,63}", re.ASCII)
# What a spreadsheet makes of the split port 1/2: 2-Jan, Jan-02, 01. Feb, 1/2/2027, 1/2/27 or 2027-01-02.
_DATE = re.compile(
    r"\d\d?[-. /]+[^\W\d_]{3,9}\.?(?:[-. /]+\d{2,4})?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[-. /]+\d+"
    r"|\d\d?[-./]\d\d?[-./](?:\d{4}|[2-9]\d)(?: .*)?|\d{4}[-./]\d\d?[-./]\d\d?(?:[ T].*)?|[3-6]\d{4}",
    re.I,
)

_End = tuple[str, str]


def read_cabling_plan(path: Path) -> tuple[PlannedCable, ...]:
    cables = []
    used: dict[_End, tuple[_End, str]] = {}
    for sheet, rows in read_sheets(path, _header):
        for row, cable in _cables(path, sheet, rows):
            a, z = _end(cable.a_node, cable.a_port), _end(cable.z_node, cable.z_port)
            # A sheet for each switch lists a cable between two switches once from either end.
            if a in used and used[a][0] == z:
                continue
            for near, far in ((a, z), (z, a)):
                if near in used:
                    raise InputError(
                        f"{path}: {row}: {near[0]} port {near[1]} already has a cable, in {used[near][1]}; "
                        "correct one of the two"
                    )
                used[near] = far, row
            cables.append(cable)
    if not cables:
        raise InputError(f"{path}: no cables found; list them under a header row with the columns {_COLUMNS}")
    return tuple(cables)


def _end(node: str, port: str) -> _End:
    return hosts.short(node), port.lower()


def _cables(path: Path, sheet: str, rows: Iterable[Row]) -> Iterator[tuple[str, PlannedCable]]:
    """Each cable, and where it is listed. A sheet of notes has no header, and gives none."""
    columns, almost = None, None
    for number, cells in rows:
        row = f"{sheet}row {number}"
        if header := _header(cells):
            columns = header
        elif columns is None:
            almost = almost or (row if {*titles_of(cells)} & {*_NAMED, "hcaport"} else None)
        else:
            values = [cells[column].strip() if column < len(cells) else "" for column in columns]
            # A heading or a total fills one cell, and a spare port has nothing at its far end.
            if sum(map(bool, values)) < 2 or not any(values[:2]) or not any(values[2:]):
                continue
            places = [f"{path}: {sheet}cell {letters(column)}{number}" for column in columns]
            readers = (_node, _port, _node, _port)
            yield row, PlannedCable(*(read(*cell) for read, *cell in zip(readers, values, places, strict=True)))
    if columns is None and almost:
        raise InputError(f"{path}: {almost}: a column is missing from this header; it needs {_COLUMNS}")


def _header(cells: Sequence[str]) -> list[int] | None:
    """The columns of the two ends' nodes and ports, if this row is a header."""
    if "port" not in "".join(cells).lower():
        return None
    titles = titles_of(cells)
    if all(title in titles for title in _NAMED):
        return [titles.index(title) for title in _NAMED]
    # NVIDIA's own example also heads the far end's U column `Name`, so each port takes the last one before it.
    columns, name = [], None
    for column, title in enumerate(titles):
        if title == "name":
            name = column
        elif title in ("hcaport", "port") and name is not None:
            columns += [name, column]
            name = None
    if len(columns) == len(_NAMED):
        return columns
    names = [column for column, title in enumerate(titles) if title == "name"]
    ports = [column for column, title in enumerate(titles) if title in ("hcaport", "port")]
    return [names[0], ports[0], names[1], ports[1]] if len(names) == len(ports) == 2 else None


def _node(text: str, place: str) -> str:
    if not hosts.NAME.fullmatch(text):
        said = f"{text[:80]!r} is not a host name" if text else "it is empty"
        raise InputError(f"{place}: {said}; give the name of one tray or switch")
    return text


def _port(text: str, place: str) -> str:
    text = re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", text.removeprefix("'")[:80])
    if _DATE.fullmatch(text):
        raise InputError(
            f"{place}: the port is the date {text}, as a spreadsheet makes of a split port such as 1/2; "
            "format the column as text and type its ports again"
        )
    if not _PORT.fullmatch(text):
        said = f"{text!r} is not a port" if text else "it is empty"
        raise InputError(f"{place}: {said}; write one port, such as 1, 1/2, sw1p1, swp1s0 or mlx5_0")
    return text


def cabling_of(site: SiteFile) -> tuple[PlannedCable, ...]:
    """The site's planned cables. There are none if it names no plan."""
    sheet = site.site.fabric.cabling_plan
    return read_cabling_plan(site.beside(sheet)) if sheet else ()
