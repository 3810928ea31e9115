"""Reads the rows of a user's table, from CSV or xlsx."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

from rackcheck.model.errors import InputError
from rackcheck.store import files

MAX_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 256
_HEADER_WITHIN = 50
"""The rows with something in them that are searched for a header."""

Row = tuple[int, Sequence[str]]
IsHeader = Callable[[Sequence[str]], object]


def read_sheets(path: Path, is_header: IsHeader) -> Iterator[tuple[str, Iterator[Row]]]:
    """Each sheet's numbered rows, with the words that name the sheet in a message."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of workbook cannot be read; save it as .xlsx or .csv")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    for sheet, rows in _workbook(path) if is_workbook else [("", _delimited(path, is_header))]:
        yield sheet, _within_the_limit(path, sheet, rows)


def _within_the_limit(path: Path, sheet: str, rows: Iterable[Row]) -> Iterator[Row]:
    for number, cells in rows:
        if number > MAX_ROWS:
            raise InputError(f"{path}: {sheet}more than {MAX_ROWS:,} rows; delete those below the table")
        yield number, cells


def titles_of(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def letters(column: int) -> str:
    """A column as a spreadsheet names it."""
    return (letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _delimited(path: Path, is_header: IsHeader) -> Iterator[Row]:
    """The delimiter is the one that makes a header of some line: a title above it may hold any of them."""
    text = files.read_text(path, MAX_BYTES)
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8, or as .xlsx")
    try:
        lines = [line for line in text.split("\n", 20 * _HEADER_WITHIN)[:-1] if line.strip(",;\t ")][:_HEADER_WITHIN]
        fits = (mark for line in lines for mark in ",;\t" if is_header(next(csv.reader([line], delimiter=mark))))
        delimiter = next(fits, None) or max(",;\t", key=text.count)
        # Strictly, since a quote left open would otherwise swallow the rows below it.
        padded = io.StringIO(re.sub(r'" +(?=[,;\t\n]|\Z)', '"', text))
        yield from enumerate(csv.reader(padded, delimiter=delimiter, skipinitialspace=True, strict=True), 1)
    except csv.Error as error:
        raise InputError(f"{path}: not valid CSV ({error}); look for a stray quote") from error


def _workbook(path: Path) -> Iterator[tuple[str, list[Row]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if path.stat().st_size > MAX_BYTES or unpacked > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB ({MAX_UNPACKED_BYTES // 2**20} unpacked); "
                "keep only the sheets that are needed"
            )
        yield from _sheets(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    # openpyxl has no exception of its own for a damaged workbook.
    except Exception as error:
        raise InputError(f"{path}: not an xlsx workbook, or damaged ({error}); save it again") from error


def _sheets(path: Path) -> list[tuple[str, list[Row]]]:
    import openpyxl

    sheets = []
    # It warns of each style and drop-down list that it does not keep.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            # Some programs state a sheet's size wrongly, and the rows beyond it would be dropped.
            sheet.reset_dimensions()
            rows: list[Row] = []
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
