"""Compares two runs: verdicts, figures, punch lists, versions and serials."""

from collections import defaultdict
from typing import Any

import pandas as pd

from rackcheck.model import hosts
from rackcheck.model.earlier import configuration_of
from rackcheck.model.results import Results
from rackcheck.workflows.site import frames

_KEYS = ["name", "where", "unit"]


def _means(results: Results) -> pd.DataFrame:
    figures = frames.figures(results)
    whole = figures[figures["kind"].isin(["domain", "group"])]
    return whole.groupby(_KEYS, sort=False).agg(value=("value", "mean"), setup=("setup", "first"))


def figures(first: Results, second: Results) -> pd.DataFrame:
    """The mean of each figure of a domain or a group. There is a change only where the set-up was the same."""
    a, b = _means(first), _means(second)
    either = a.index.append(b.index).unique()
    a, b = a.reindex(either), b.reindex(either)
    comparable = (a["setup"] == b["setup"]).fillna(False) & (a["value"] != 0)
    change = (100 * (b["value"] / a["value"] - 1)).where(comparable)
    table = pd.DataFrame({"first": a["value"], "second": b["value"], "change_percent": change})
    return table.reset_index().astype(dict.fromkeys(_KEYS, "string"))


def _rounded(value: float) -> float | None:
    return None if pd.isna(value) else round(value, 2)


def _changes(a: Results, b: Results) -> list[dict[str, str]]:
    before, after = configuration_of(a.assets), configuration_of(b.assets)
    changes: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for host in before.keys() & after.keys():
        for name in before[host].keys() & after[host].keys():
            if before[host][name] != after[host][name]:
                changes[name, before[host][name], after[host][name]].append(host)
    return [
        {"what": what, "first": was, "second": now, "hosts": hosts.fold(where)}
        for (what, was, now), where in sorted(changes.items())
    ]


def comparison(a: Results, b: Results) -> dict[str, Any]:
    """The document that `compare --json` prints."""
    items = [{(item.part, item.cause) for item in run.diagnoses if not item.status.good} for run in (a, b)]
    return {
        "runs": [
            {"run": run.run, "verdict": run.verdict, "simulated": run.simulated, "criteria_digest": run.criteria_digest}
            for run in (a, b)
        ],
        "racks": {
            name: [run.racks[name].verdict if name in run.racks else None for run in (a, b)]
            for name in a.racks | b.racks
        },
        "figures": [
            {
                "figure": row["name"],
                "where": row["where"],
                **{column: _rounded(row[column]) for column in ("first", "second", "change_percent")},
                "unit": row["unit"],
            }
            for row in figures(a, b).to_dict("records")
        ],
        "only_in_first": [{"part": part, "cause": cause} for part, cause in sorted(items[0] - items[1])],
        "only_in_second": [{"part": part, "cause": cause} for part, cause in sorted(items[1] - items[0])],
        "changes": _changes(a, b),
    }
