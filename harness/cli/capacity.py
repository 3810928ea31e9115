"""`rackcheck capacity`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli import options as o
from harness.model.errors import InputError


def _share(text: str) -> float:
    try:
        amount = float(text.strip().removesuffix("%"))
    except ValueError:
        amount = -1
    share = amount / 100 if "%" in text or amount >= 1 else amount
    if not 0 <= share <= 1:
        raise InputError(f"--unavailable: {text!r} is not a share of the nodes; write it as 2% or 0.02")
    return share


def capacity(
    run: Annotated[Path | None, Argument(metavar="[RUN]", help="A run folder.")] = None,
    racks: Annotated[int | None, Option(min=1, max=10**6, help="Model this many NVL72 racks instead.")] = None,
    unavailable: Annotated[
        str | None, Option(metavar="P", help="The share of nodes that are out: 2%, 0.02 or 2.")
    ] = None,
    segment: Annotated[list[int] | None, Option(min=1, help="Nodes in a segment. May be repeated.")] = None,
    as_json: o.Json = False,
) -> None:
    """Show how many nodes one large job can use at each segment size."""
    import json
    from dataclasses import asdict

    from harness.cli import terminal
    from harness.model import capacity as model
    from harness.report import summary
    from harness.store import criteria_file
    from harness.store.run_folder import RunFolder
    from harness.workflows.todays_results import results_today

    sizes = list(dict.fromkeys(segment or ()))
    source: dict[str, object]
    if run is not None and racks is None and unavailable is None:
        results = results_today(RunFolder.open(run))
        found = model.of_run(results, sizes)
        source = {"run": results.run, "simulated": results.simulated}
        lead = f"{results.run}{' (SIMULATED)' * results.simulated}: {found.available_nodes:,} of {found.nodes:,} nodes"
        lead += " are neither blamed nor unavailable."
    elif run is None and racks is not None and unavailable is not None:
        share, trays = _share(unavailable), criteria_file.shipped_criteria("gb200").shapes["nvl72"].trays_per_rack
        found = model.of_model(racks, trays, share, sizes)
        source = {"racks": racks, "unavailable": share}
        lead = f"{racks:,} racks of {trays} nodes, each node unavailable {share * 100:g}% of the time, independently."
    else:
        raise InputError("give either a run folder, or both --racks and --unavailable")
    if as_json:
        print(json.dumps(source | asdict(found), indent=1))
        return
    columns = ["Segment", "Usable nodes", "Share", *(["Best single repair"] if run else [])]
    rows = [
        [
            each.size,
            f"{each.usable_nodes:,}",
            f"{each.usable_nodes / found.nodes:.1%}",
            each.best_repair and f"{each.best_repair} (+{each.gain})",
        ][: len(columns)]
        for each in found.segments
    ]
    terminal.say(lead)
    terminal.console().print(summary.table(columns, rows))
    terminal.say(found.note)
