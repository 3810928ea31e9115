"""The commands that show stored runs and saved output: report, capacity, compare and inspect."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rackcheck.cli import options as o
from rackcheck.model.errors import InputError
from rackcheck.model.wording import simulated_mark


def report(
    run: o.RunArgument,
    rack: Annotated[str | None, Option(help="Write this rack's certificate.")] = None,
    csv: Annotated[bool, Option("--csv", help="Write the punch list as CSV; with --rack, that rack's.")] = False,
    bundle: Annotated[str | None, Option(metavar="PART", help="Write a part's evidence as a .tar.gz.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The file to write. Default: report.html in the run; others here.")
    ] = None,
    assets: Annotated[
        bool, Option("--assets", help="Write serials, positions and versions as CSV; with --rack, that rack's.")
    ] = False,
    work_order: Annotated[
        bool, Option("--work-order", help="Write the repair cards for a phone or paper; with --rack, that rack's.")
    ] = False,
    site: Annotated[
        Path | None, Option(help="The site file: gives --bundle the part's history, and --work-order its commands.")
    ] = None,
    bug_report: Annotated[
        bool, Option("--bug-report", help="With --bundle and --site, run nvidia-bug-report.sh on the tray and add it.")
    ] = False,
) -> None:
    """Write a run's report again, or a rack's certificate, a work order, the punch list, the assets, or an RMA case."""
    import os

    from rackcheck.cli.terminal import warn
    from rackcheck.report.exports import spreadsheets
    from rackcheck.report.exports import vendor_case as rma
    from rackcheck.report.html import one_rack
    from rackcheck.report.html import pages as order
    from rackcheck.store import files, seal
    from rackcheck.store.run_folder import REPORT, RunFolder
    from rackcheck.workflows.pages import copy_of_report, write_pages
    from rackcheck.workflows.results import results_to_show

    if bundle is not None and (csv or rack is not None):
        raise InputError("--bundle names its own part; leave out --rack and --csv")
    if assets and (csv or bundle is not None):
        raise InputError("--assets writes a CSV of its own; leave out --csv and --bundle")
    if work_order and (csv or assets or bundle is not None):
        raise InputError("--work-order writes a page of its own; leave out --csv, --assets and --bundle")
    if bug_report and (bundle is None or site is None):
        raise InputError("--bug-report goes into a bundle, and must reach the tray; add --bundle PART and --site SITE")
    if site is not None and bundle is None and not work_order:
        raise InputError("--site is only for --bundle and --work-order; leave it out")
    folder = RunFolder.open(run)
    results, is_as_stored = results_to_show(folder)
    signers = seal.signers(run) if folder.is_sealed and is_as_stored else ()
    if not is_as_stored:
        warn(f"this rackcheck judges the run otherwise than the one that made it, and finds it {results.verdict}")
    whole = rack is None and bundle is None and not (csv or assets or work_order)
    if whole and out is None and (is_as_stored or not folder.is_sealed):
        if not folder.is_sealed:
            with folder.locked():
                write_pages(run, results)
        print(run / seal.SIGNOFF / f"{signers[-1].stem}.html" if signers else run / REPORT)
        return

    names = {
        f"{bundle}.tar.gz": bundle is not None,
        "assets.csv": assets,
        "punch-list.csv": csv,
        "work-order.html": work_order,
        REPORT: whole,
    }
    ending = next((name for name, is_asked_for in names.items() if is_asked_for), "certificate.html")
    target = out or Path(rma.file_name("-".join(filter(None, (results.run, rack, ending)))))
    _check_target(target, run, chosen=out is not None)
    # Otherwise the signers' names would be put to results that they never saw.
    if folder.is_sealed:
        seal.refuse_if_changed(run)
    content: str | bytes
    if bundle is not None:
        content = rma.build(results, bundle, lambda path: _evidence(run, path), signers)
        # Only now that the part is known to be one of the run's, since collecting may take an hour.
        if site is not None:
            from rackcheck.workflows.service import vendor_case
            from rackcheck.workflows.site.ledger import open_site

            loaded = open_site(site)
            history = vendor_case.history_lines(loaded, results, bundle)
            collected = vendor_case.collect_bug_report(loaded, results, bundle) if bug_report else None
            content = rma.build(results, bundle, lambda path: _evidence(run, path), signers, history, collected)
    elif work_order:
        content = order.render_work_order(results, files.runbooks(), rack, str(run), str(site or "SITE"))
    elif csv or assets:
        render = spreadsheets.assets_csv if assets else spreadsheets.punch_list_csv
        content = render(results if rack is None else one_rack.only(results, rack), signers)
    else:
        base = os.path.relpath(run.resolve(), target.parent.resolve())
        content = copy_of_report(run, results, signers, rack, f"{base}/")
    files.write(target, content)
    print(target)


def _check_target(target: Path, run: Path, chosen: bool) -> None:
    from rackcheck.store import seal

    if target.exists() and not target.is_file():
        raise InputError(f"{target}: it is not a plain file; give --out a file's name")
    path = target.parent.resolve() / target.name
    for parent in path.parents:
        if (parent / seal.SUMS).exists() and (parent / "site.toml").exists():
            raise InputError(f"{target}: it is inside {parent}, which is signed; give --out a file outside")
    if path.is_relative_to(run.resolve()):
        if not chosen:
            raise InputError(f"{target}: it would be inside the run; give --out a file outside")
        if path.parent != run.resolve() or path.suffix in (".json", ".toml") or path.name == seal.SUMS:
            raise InputError(f"{target}: it would be taken for one of the run's own files; give --out another name")


def _evidence(run: Path, relative: str) -> str | None:
    """A run folder may come from someone else, so a path that leads out of it is not followed."""
    from rackcheck.store import files

    path = (run / relative).resolve()
    try:
        return files.read_text(path) if path.is_relative_to(run.resolve()) and path.is_file() else None
    except InputError:
        return None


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

    from rackcheck.cli import terminal
    from rackcheck.model import capacity as model
    from rackcheck.report.terminal import table
    from rackcheck.store import criteria_file
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.results import results_today

    sizes = list(dict.fromkeys(segment or ()))
    source: dict[str, object]
    if run is not None and racks is None and unavailable is None:
        results = results_today(RunFolder.open(run))
        found = model.of_run(results, sizes)
        source = {"run": results.run, "simulated": results.simulated}
        lead = f"{results.run}{simulated_mark(results.simulated)}: {found.available_nodes:,} of {found.nodes:,} nodes"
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
    terminal.console().print(table(columns, rows))
    terminal.say(found.note)


def compare(first: o.RunArgument, second: o.RunArgument, as_json: o.Json = False) -> None:
    """Set two runs side by side: verdicts, figures, punch lists, versions and serials."""
    from rackcheck.cli import history_text
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.results import results_today

    history_text.show_comparison(results_today(RunFolder.open(first)), results_today(RunFolder.open(second)), as_json)


def inspect(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Saved tool output.")], as_json: o.Json = False
) -> None:
    """Show what the parsers read in tool output. It needs no site, and judges nothing."""
    from rackcheck.report.terminal import printable
    from rackcheck.workflows import importing

    readings = [importing.inspect(path) for path in files]
    if as_json:
        print(json.dumps(readings, indent=1))
        return
    for reading in readings:
        lines = [f"{reading['file']}: {reading['kind']}"]
        lines += [
            f"  {key}: {json.dumps(value) if isinstance(value, dict | list) else value}"
            for key, value in reading["summary"].items()
        ]
        lines += [f"  PROBLEM {problem['code']}: {problem['message']}" for problem in reading["problems"]]
        print(printable("\n".join(lines)))
