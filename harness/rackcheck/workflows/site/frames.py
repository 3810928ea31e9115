"""Results as tidy pandas frames, whose columns and dtypes never vary. Import it only where a frame is wanted."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import pandas as pd

from rackcheck.model.artifacts import Gauges
from rackcheck.model.campaign import SiteFailure
from rackcheck.model.finding import host_of
from rackcheck.model.results import Results
from rackcheck.model.site_status import SiteStatus
from rackcheck.report.exports import spreadsheets
from rackcheck.report.html import racks
from rackcheck.store.history import History

Row = tuple[object, ...]
_TEXT, _NUMBER, _COUNT, _FLAG, _TIME = "string", "float64", "int64", "bool", "datetime64[us, UTC]"


def _texts(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, _TEXT)


def _frame(columns: Mapping[str, str], rows: Iterable[Row]) -> pd.DataFrame:
    # An enum becomes its plain text, which pickles and prints without rackcheck.
    plain = [[str(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    return pd.DataFrame(plain, columns=list(columns), dtype=object).astype(dict(columns))


def _of_run(results: Results, columns: Mapping[str, str], rows: Iterable[Row]) -> pd.DataFrame:
    """A frame with the run's name and simulated mark on each row, so that frames of several runs can be joined."""
    marked = ((*row, results.run, results.simulated) for row in rows)
    return _frame({**columns, "run": _TEXT, "simulated": _FLAG}, marked)


def _place(results: Results, where: str) -> Row:
    return where, results.kind_of(where), results.rack_of.get(host_of(where))


_PLACE = _texts("where", "kind", "rack")
_MEASUREMENTS = {
    "name": _TEXT,
    **_PLACE,
    "channel": _TEXT,
    "sample": _COUNT,
    "value": _NUMBER,
    **_texts("unit", "path", "setup"),
}


def _figure_rows(results: Results) -> Iterator[Row]:
    for figure in results.figures:
        place = _place(results, figure.where)
        for sample, value in enumerate(figure.samples):
            yield figure.name, *place, figure.channel or None, sample, value, figure.unit, figure.path, figure.setup


def _gauge_rows(results: Results, gauges: Gauges) -> Iterator[Row]:
    for where, channel, sample, value in gauges.values():
        yield gauges.name, *_place(results, where), channel or None, sample, value, gauges.unit, gauges.path, None


def figures(results: Results) -> pd.DataFrame:
    """The rows of `measurements` that peers and baselines are compared by."""
    return _of_run(results, _MEASUREMENTS, _figure_rows(results))


def measurements(results: Results) -> pd.DataFrame:
    gauged = (row for gauges in results.gauges for row in _gauge_rows(results, gauges))
    return _of_run(results, _MEASUREMENTS, chain(_figure_rows(results), gauged))


def sweeps(results: Results) -> pd.DataFrame:
    columns = {"name": _TEXT, **_PLACE, "size_bytes": _COUNT, "busbw": _NUMBER, **_texts("unit", "path")}
    rows = (
        (figure.name, *_place(results, figure.where), size_bytes, busbw, figure.unit, figure.path)
        for figure in results.figures
        for size_bytes, busbw in figure.curve
    )
    return _of_run(results, columns, rows)


def findings(results: Results) -> pd.DataFrame:
    after = {
        "status": _TEXT,
        "value": _NUMBER,
        "limit": _NUMBER,
        **_texts("unit", "basis", "path", "metric", "cause", "part", "message"),
        "carried": _FLAG,
    }
    rows = (
        (each.check, each.phase, *_place(results, each.where), *(getattr(each, name) for name in after))
        for each in results.findings
    )
    return _of_run(results, _texts("check", "phase") | _PLACE | after, rows)


def punch_list(results: Results) -> pd.DataFrame:
    fields = _texts("part", "code", "cause", "status", "kind", "confidence", "position", "detail", "action")
    rows = (
        (number, " ".join(item.racks), *(getattr(item, name) for name in fields))
        for number, item in racks.numbered(results)
    )
    return _of_run(results, {"item": _COUNT, "racks": _TEXT} | fields, rows)


def assets(results: Results) -> pd.DataFrame:
    return _of_run(results, _texts(*spreadsheets.COLUMNS), spreadsheets.rows(results))


def runs(history: History, simulated: bool) -> pd.DataFrame:
    """One row for each rack of each run."""
    columns = {
        **_texts("run", "folder", "profile"),
        "started": _TIME,
        "ended": _TIME,
        **_texts("rack", "verdict"),
        "signed": _FLAG,
        "simulated": _FLAG,
    }
    rows = (
        (e.run, str(history.folder / e.folder), e.profile, e.started, e.ended, rack, verdict, e.signed, simulated)
        for e in history.runs()
        for rack, verdict in e.racks.items()
    )
    return _frame(columns, rows)


_UNITS = {"training.rack": "TFLOP/s", "soak.mean-training": "TFLOP/s", "training.pairs": "%"}


def trends(history: History, simulated: bool) -> pd.DataFrame:
    """One row for each bandwidth of each domain in each run, by domain and figure, oldest first."""
    columns = {
        **_texts("run", "profile"),
        "started": _TIME,
        **_texts("name", "where"),
        "value": _NUMBER,
        "unit": _TEXT,
        "simulated": _FLAG,
    }
    rows = (
        (entry.run, entry.profile, entry.started, name, domain, value, _UNITS.get(name, "GB/s"), simulated)
        for domain, own in sorted(history.trends().items())
        for name, line in own.items()
        for entry, value in line
    )
    return _frame(columns, rows)


def failures(found: Iterable[SiteFailure], simulated: bool) -> pd.DataFrame:
    columns = {
        **_texts("part", "part_kind", "rack", "code", "cause", "kind", "serial", "state", "first_run"),
        "runs": _COUNT,
        "first_seen": _TIME,
        "last_seen": _TIME,
        "in_service": _FLAG,
        "simulated": _FLAG,
    }
    rows = (
        (
            *(each.part, each.part_kind, " ".join(each.racks) or None, each.code, each.cause, each.kind),
            *(each.serial or None, each.state, each.runs[0], len(each.runs), each.first_seen, each.last_seen),
            *(each.in_service, simulated),
        )
        for each in found
    )
    return _frame(columns, rows)


def status(site: SiteStatus) -> pd.DataFrame:
    columns = {
        **_texts("name", "kind", "unit", "stage", "run"),
        "ended": _TIME,
        "open_items": _COUNT,
        "scale_up_score": _NUMBER,
        "scale_out_score": _NUMBER,
        "simulated": _FLAG,
    }
    rows = (
        (
            *(each.name, kind, each.unit, each.stage, each.run, each.ended, len(each.open_items)),
            *(each.scale_up_score, each.scale_out_score, site.simulated),
        )
        for kind, places in (("rack", site.racks), ("fabric", site.fabrics))
        for each in places
    )
    return _frame(columns, rows)
