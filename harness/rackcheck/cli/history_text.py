"""What `history` and `compare` print."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from rackcheck.cli import terminal
from rackcheck.model import hosts
from rackcheck.model.results import Results
from rackcheck.model.wording import simulated_mark
from rackcheck.report.terminal import failure_line, printable, styled, table
from rackcheck.store import files
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.site import history, ledger

_RUNS_SHOWN = 20
_BARS = "▁▂▃▄▅▆▇█"


def _print_json(document: object) -> None:
    print(json.dumps(document, indent=1, default=datetime.isoformat))


def _sparkline(values: list[float]) -> str:
    """On a fixed scale of 8% under the best, so that noise looks flat."""
    return "".join(_BARS[max(0, len(_BARS) - 1 - round(100 * (1 - value / (max(values) or 1))))] for value in values)


def show_history(site: SiteFile, racks: list[str], as_json: bool) -> None:
    past = history.history_of(site, racks)
    runs, moves = past.runs, past.moves
    if as_json:
        points: dict[str, dict[str, list[dict[str, Any]]]] = {}
        for row in past.trends.to_dict("records"):
            point = {"run": row["run"], "started": row["started"], "gbyte_s": row["value"]}
            points.setdefault(row["where"], {}).setdefault(row["name"], []).append(point)
        _print_json(
            {
                "site": site.site.name,
                "simulated": site.site.simulator is not None,
                "runs": list(map(asdict, runs)),
                "trends": points,
                "baseline_moves": list(map(asdict, moves)),
            }
        )
        return
    console = terminal.console()
    console.print(f"{len(runs)} {'simulated ' if site.site.simulator else ''}runs in {site.runs}\n")
    rows = [
        [
            e.run,
            f"{e.started:%Y-%m-%d %H:%M}",
            hosts.fold(e.racks),
            styled(e.verdict),
            e.open_items,
            "yes" if e.signed else None,
        ]
        for e in runs[-_RUNS_SHOWN:]
    ]
    console.print(table(["Run", "Started (UTC)", "Racks", "Verdict", "Open items", "Signed"], rows))
    lines = [
        [
            domain,
            name,
            f"{values[0]:.1f}",
            f"{values[-1]:.1f}",
            f"{values[-1] / (values[0] or 1) - 1:+.1%}",
            _sparkline(values[-30:]),
        ]
        for (domain, name), line in past.trends.groupby(["where", "name"], sort=False)
        for values in [line["value"].tolist()]
    ]
    console.print()
    console.print(table(["Rack", "Figure", "First GB/s", "Last GB/s", "Change", "Last 30 runs"], lines))
    for move in moves:
        terminal.say(
            f"{move.recorded:%Y-%m-%d}: {move.by} moved the baseline of {hosts.fold(move.racks)} to {move.run}: "
            f"{move.reason}"
        )


def move_baseline(site: SiteFile, path: Path, racks: list[str], reason: str) -> None:
    move = history.move_baseline(site, path, racks, reason)
    print(f"The baseline of {hosts.fold(move.racks)} is now {move.run}")


def show_comparison(a: Results, b: Results, as_json: bool) -> None:
    from rackcheck.workflows.site import run_differences

    comparison = run_differences.comparison(a, b)
    if as_json:
        _print_json(comparison)
        return
    console = terminal.console()
    rows: list[list[object]] = [
        ["run", *(run.run + simulated_mark(run.simulated) for run in (a, b))],
        ["criteria", a.criteria_digest[:12], b.criteria_digest[:12]],
    ]
    rows += [["verdict", styled(a.verdict), styled(b.verdict)]]
    rows += [
        [name, *(styled(verdict or "-") for verdict in verdicts)] for name, verdicts in comparison["racks"].items()
    ]
    figures = [
        [
            row["figure"] + ("" if row["unit"] == "GB/s" else f" (in {row['unit'] or 'no unit'})"),
            *(row[column] for column in ("where", "first", "second")),
            None if row["change_percent"] is None else f"{row['change_percent']:+.1f}%",
        ]
        for row in comparison["figures"]
    ]
    items = [
        [item["part"], item["cause"], which] for which in ("first", "second") for item in comparison[f"only_in_{which}"]
    ]
    for columns, lines in (
        (["", "First", "Second"], rows),
        (["Figure", "Where", "First GB/s", "Second GB/s", "Change"], figures),
        (["Part", "Cause", "Only in the"], items),
        (["Changed", "First", "Second", "Hosts"], [list(change.values()) for change in comparison["changes"]]),
    ):
        if lines:
            console.print(table(columns, lines), "")


def show_part(site: SiteFile, part: str, as_json: bool) -> None:
    past = history.history_of_part(site, part)
    if as_json:
        print(files.to_json(past).decode(), end="")
        return
    console = terminal.console()
    console.print(printable(f"{past.part}{simulated_mark(past.simulated)}"), style="bold")
    rows = [
        [each.where, each.serial, f"{each.first_seen:%Y-%m-%d %H:%M}", f"{each.last_seen:%Y-%m-%d %H:%M}"]
        for each in past.stays
    ]
    if rows:
        console.print(table(["Place", "Serial", "First seen", "Last seen"], sorted(rows)))
    lines = [(each.seen, failure_line(each)) for each in past.failures]
    lines += [
        (each.dated, f"{each.dated:%Y-%m-%d %H:%M} {each.part}: {each.what} (run {each.run})") for each in past.work
    ]
    terminal.say("\n".join(["", *(line for _, line in sorted(lines, key=lambda each: each[0]))]) if lines else "")
    if not past.failures:
        terminal.say("No run has found a failure in it.")


def set_aside(site: SiteFile, run: str, reason: str) -> None:
    lost = ledger.set_aside(site, run, reason)
    terminal.say(f"{lost.run} is set aside. The certificate will name it, with the reason.")
