"""Reads a cabling plan, as CSV or xlsx, in the columns of NVIDIA's cable validation tool.

A-Node Name,A-Port,Z-Node Name,Z-Port        (Ethernet)
Rack,U,Name,HCA/Port,Rack,U,Name,Port        (InfiniBand)
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.plan import PlannedCable
from rackcheck.store import files
from rackcheck.store.settings import SiteFile

MAX_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 256
_HEADER_WITHIN = 50
"""The rows with something in them that are searched for a header."""
_COLUMNS = "A-Node Name, A-Port, Z-Node Name and Z-Port, or Name, HCA/Port, Name and Port in that order"
_NAMED = ("anodename", "aport", "znodename", "zport")
_PORT = re.compile(r"\d{1,4}(?:/\d{1,4}){0,2}|[A-Za-z][\w./:-]{0,63}", re.ASCII)
# What a spreadsheet makes of the split port 1/2: 2-Jan, Jan-02, 01. Feb, 1/2/2027, 1/2/27 or 2027-01-02.
_DATE = re.compile(
    r"\d\d?[-. /]+[^\W\d_]{3,9}\.?(?:[-. /]+\d{2,4})?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[-. /]+\d+"
    r"|\d\d?[-./]\d\d?[-./](?:\d{4}|[2-9]\d)(?: .*)?|\d{4}[-./]\d\d?[-./]\d\d?(?:[ T].*)?|[3-6]\d{4}",
    re.I,
)

_Row = tuple[int, Sequence[str]]
_End = tuple[str, str]


def read_cabling_plan(path: Path) -> tuple[PlannedCable, ...]:
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of workbook cannot be read; save it as .xlsx or .csv")
    sheets = _workbook(path) if path.suffix.lower() in (".xlsx", ".xlsm") else [("", _delimited(path))]
    cables = []
    used: dict[_End, tuple[_End, str]] = {}
    for sheet, rows in sheets:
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


def _cables(path: Path, sheet: str, rows: Iterable[_Row]) -> Iterator[tuple[str, PlannedCable]]:
    """Each cable, and where it is listed. A sheet of notes has no header, and gives none."""
    columns, almost = None, None
    for number, cells in rows:
        row = f"{sheet}row {number}"
        if number > MAX_ROWS:
            raise InputError(f"{path}: {sheet}more than {MAX_ROWS:,} rows; delete those below the plan")
        if header := _header(cells):
            columns = header
        elif columns is None:
            almost = almost or (row if {*_titles(cells)} & {*_NAMED, "hcaport"} else None)
        else:
            values = [cells[column].strip() if column < len(cells) else "" for column in columns]
            # A heading or a total fills one cell, and a spare port has nothing at its far end.
            if sum(map(bool, values)) < 2 or not any(values[:2]) or not any(values[2:]):
                continue
            places = [f"{path}: {sheet}cell {_letters(column)}{number}" for column in columns]
            readers = (_node, _port, _node, _port)
            yield row, PlannedCable(*(read(*cell) for read, *cell in zip(readers, values, places, strict=True)))
    if columns is None and almost:
        raise InputError(f"{path}: {almost}: a column is missing from this header; it needs {_COLUMNS}")


def _titles(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _header(cells: Sequence[str]) -> list[int] | None:
    """The columns of the two ends' nodes and ports, if this row is a header."""
    if "port" not in "".join(cells).lower():
        return None
    titles = _titles(cells)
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
    return columns if len(columns) == len(_NAMED) else None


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


def _letters(column: int) -> str:
    """A column as a spreadsheet names it."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _delimited(path: Path) -> Iterator[_Row]:
    """The delimiter is the one that makes a header of some line: a title above it may hold any of them."""
    text = files.read_text(path, MAX_BYTES)
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8, or as .xlsx")
    try:
        lines = [line for line in text.split("\n", 20 * _HEADER_WITHIN)[:-1] if line.strip(",;\t ")][:_HEADER_WITHIN]
        fits = (mark for line in lines for mark in ",;\t" if _header(next(csv.reader([line], delimiter=mark))))
        delimiter = next(fits, None) or max(",;\t", key=text.count)
        # Strictly, since a quote left open would otherwise swallow the cables below it.
        padded = io.StringIO(re.sub(r'" +(?=[,;\t\n]|\Z)', '"', text))
        yield from enumerate(csv.reader(padded, delimiter=delimiter, skipinitialspace=True, strict=True), 1)
    except csv.Error as error:
        raise InputError(f"{path}: not valid CSV ({error}); look for a stray quote") from error


def _workbook(path: Path) -> Iterator[tuple[str, list[_Row]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if path.stat().st_size > MAX_BYTES or unpacked > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB ({MAX_UNPACKED_BYTES // 2**20} unpacked); "
                "keep only the sheets that list cables"
            )
        yield from _sheets(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    # openpyxl has no exception of its own for a damaged workbook.
    except Exception as error:
        raise InputError(f"{path}: not an xlsx workbook, or damaged ({error}); save it again") from error


def _sheets(path: Path) -> list[tuple[str, list[_Row]]]:
    import openpyxl

    sheets = []
    # It warns of each style and drop-down list that it does not keep.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            # Some programs state a sheet's size wrongly, and the rows beyond it would be dropped.
            sheet.reset_dimensions()
            rows: list[_Row] = []
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                if any(value is not None for value in values):
                    rows.append((number, [_text(value) for value in values[:MAX_COLUMNS]]))
                if number > MAX_ROWS:
                    rows.append((number, []))
                    break
            sheets.append((f"sheet {sheet.title!r}, ", rows))
    return sheets


def _text(value: object) -> str:
    return "" if value is None else f"{value:%Y-%m-%d}" if isinstance(value, date) else str(value)


def cabling_of(site: SiteFile) -> tuple[PlannedCable, ...]:
    """The site's planned cables. There are none if it names no plan."""
    sheet = site.site.fabric.cabling_plan
    return read_cabling_plan(site.beside(sheet)) if sheet else ()
