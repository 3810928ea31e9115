"""The punch list and the assets as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from rackcheck.model.finding import host_of
from rackcheck.model.results import Results, Signer
from rackcheck.report.html import racks

# A spreadsheet runs a cell that starts like a formula, and in some locales a semicolon starts a cell.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
ORIGIN = ("run", "simulated", "signed_by")
"""The columns that say where a row came from."""


def origin(results: Results, signers: Sequence[Signer]) -> tuple[str, str, str]:
    return results.run, "yes" if results.simulated else "no", ", ".join(f"{s.identity} ({s.role})" for s in signers)


def _cell(value: object) -> str:
    return _FORMULA.sub(r"\1'", re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", "" if value is None else str(value)))


def write(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in rows)
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    return text.getvalue().encode("utf-8-sig")


_FACTS = ("chassis", "slot", "tray", "module", "pci", "gpu", "driver", "vbios", "gsp_firmware", "nic_firmware")
COLUMNS = ("where", "kind", "rack", "serial", *_FACTS, "other")
"""`other` holds what has no fixed name, such as a switch tray's firmware, so that the columns never vary."""


def rows(results: Results) -> Iterator[tuple[str | None, ...]]:
    for asset in results.assets:
        facts = asset.position | asset.versions
        other = ", ".join(f"{name} {value}" for name, value in facts.items() if name not in _FACTS)
        place = asset.where, results.kind_of(asset.where), results.rack_of.get(host_of(asset.where))
        yield *place, asset.serial or None, *map(facts.get, _FACTS), other or None


def assets_csv(results: Results, signers: Sequence[Signer] = ()) -> bytes:
    source = origin(results, signers)
    return write((*COLUMNS, *ORIGIN), ((*row, *source) for row in rows(results)))


_PUNCH_LIST_COLUMNS = ("part", "status", "kind", "cause", "confidence", "position", "detail", "action", "runbook")


def punch_list_csv(results: Results, signers: Sequence[Signer] = ()) -> bytes:
    """A new column goes last, so that programs which count columns keep working."""
    source, lines = origin(results, signers), []
    for number, item in racks.numbered(results):
        own = (getattr(item, column) for column in _PUNCH_LIST_COLUMNS)
        lines.append((number, " ".join(item.racks), *own, " ".join(item.evidence), *source, item.code))
    return write(("item", "racks", *_PUNCH_LIST_COLUMNS, "evidence", *ORIGIN, "code"), lines)
