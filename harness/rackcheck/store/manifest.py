"""Reads an integrator's list of hosts, BMCs and serials. Other columns may hold passwords, and are left."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rackcheck.model import hosts
from rackcheck.model.errors import InputError, suggest
from rackcheck.store.sheets import letters, read_sheets, titles_of

_USUAL_TITLES = {
    "host": "(?:host|node|tray|device)(?:name)?|name|fqdn",
    "bmc": "(?:bmc|ipmi|oob)(?:ip|ipaddress|address|host|hostname|name)?",
    "serial": "(?:tray|system|node|device)?(?:serial(?:number|no)?|sn)",
}
_SERIAL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{3,63}")
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+?\d{1,2}|\d{1,3}(?:[.,]\d{3}){2,}", re.I)
_NO_VALUE = ("", "n/a", "na", "-", "tbd", "none", "null", "unknown", "#n/a")


@dataclass(frozen=True, slots=True)
class Listed:
    host: str
    bmc: str
    serial: str


def titles_from(options: Sequence[str]) -> dict[str, str]:
    """Reads `serial=Chassis S/N`."""
    titles = {}
    for text in options:
        key, _, title = (part.strip() for part in text.partition("="))
        if key.lower() not in _USUAL_TITLES or not titles_of([title])[0]:
            raise InputError(f"--column {text}: write host=TITLE, bmc=TITLE or serial=TITLE")
        titles[key.lower()] = title
    return titles


def read_manifest(path: Path, titles: Mapping[str, str]) -> list[Listed]:
    listed: dict[str, Listed] = {}
    first_in: dict[tuple[str, str], str] = {}
    for row, own in _rows(path, titles):
        if listed.get(hosts.short(own.host)) == own:
            continue
        for key, value in (("host", hosts.short(own.host)), ("BMC", own.bmc), ("serial", own.serial)):
            if value and first_in.setdefault((key, value.lower()), row) != row:
                raise InputError(f"{path}: {row}: the {key} {value} is in {first_in[key, value.lower()]} too")
        listed[hosts.short(own.host)] = own
    if not listed:
        sought = ", ".join(map(repr, titles.values())) or "Host, and BMC or Serial"
        raise InputError(
            f"{path}: no hosts are under a header with {sought}; name the columns with --column host=TITLE"
        )
    return list(listed.values())


def _matching(titles: Mapping[str, str], cells: Sequence[str]) -> dict[str, list[int]] | None:
    """The columns that may be each key's, if this row is the header."""
    patterns = _USUAL_TITLES | {key: re.escape(titles_of([title])[0]) for key, title in titles.items()}
    own = titles_of(cells)
    found = {key: [at for at, title in enumerate(own) if re.fullmatch(each, title)] for key, each in patterns.items()}
    return found if found["host"] and (found["bmc"] or found["serial"] or "host" in titles) else None


def _columns(
    place: str, titles: Mapping[str, str], cells: Sequence[str], found: dict[str, list[int]]
) -> dict[str, int]:
    for key, columns in found.items():
        if len(columns) > 1:
            either = " and ".join(repr(cells[column]) for column in columns)
            raise InputError(f"{place}: {either} could each be the {key}; choose with --column {key}=TITLE")
        if key in titles and not columns:
            raise InputError(f"{place}: it has no column {titles[key]!r}; {suggest(titles[key], cells)}")
    return {key: columns[0] for key, columns in found.items() if columns}


def _rows(path: Path, titles: Mapping[str, str]) -> Iterator[tuple[str, Listed]]:
    for sheet, rows in read_sheets(path, partial(_matching, titles)):
        columns: dict[str, int] = {}
        width = 0
        for number, cells in rows:
            if found := _matching(titles, cells):
                columns, width = _columns(f"{path}: {sheet}row {number}", titles, cells, found), len(cells)
                continue
            values = {key: _cell(cells, column) for key, column in columns.items()}
            # A heading or a total fills one cell.
            is_a_host = hosts.NAME.fullmatch(host := values.get("host", "")) and re.search(r"\d", host)
            if not any(values.values()) or (sum(bool(cell.strip()) for cell in cells) < 2 and not is_a_host):
                continue
            if not sheet and any(cell.strip() for cell in cells[width:]):
                raise InputError(f"{path}: row {number} has more cells than the header; quote a cell that has a comma")
            for key, value in values.items():
                _refuse_if_unfit(key, value, f"{path}: {sheet}cell {letters(columns[key])}{number}")
            yield f"{sheet}row {number}", Listed(values["host"], values.get("bmc", ""), values.get("serial", ""))


def _cell(cells: Sequence[str], column: int) -> str:
    """A spreadsheet marks text with an apostrophe or as `="..."`, and may give a whole number a decimal point."""
    text = cells[column].strip() if column < len(cells) else ""
    text = re.sub(r"""^'|^="(.*)"$|^(\d+)[.,]0+$""", r"\1\2", text)
    return "" if text.lower() in _NO_VALUE else text


def _refuse_if_unfit(key: str, value: str, place: str) -> None:
    """The value is not quoted, since a row that has slipped could put a password there."""
    if key == "serial" and _ROUNDED.fullmatch(value):
        raise InputError(f"{place}: a spreadsheet has made a number of the serial; format the column as text")
    if (value or key == "host") and not (_SERIAL if key == "serial" else hosts.NAME).fullmatch(value):
        what = "serial" if key == "serial" else "host name or IPv4 address"
        raise InputError(f"{place}: it {'is not one' if value else 'is empty, and should be a'} {what}")
