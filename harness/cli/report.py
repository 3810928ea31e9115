"""`rackcheck report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from harness.cli import options as o
from harness.model.errors import InputError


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

    from harness.cli.terminal import warn
    from harness.report import asset_csv, one_rack, page, punch_csv
    from harness.report import bundle as rma
    from harness.report import work_order as order
    from harness.store import files, seal
    from harness.store.run_folder import REPORT, RunFolder
    from harness.workflows.todays_results import results_to_show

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
    table, table_name = (asset_csv, "assets.csv") if assets else (punch_csv, "punch-list.csv") if csv else (None, "")
    folder = RunFolder.open(run)
    results, is_as_stored = results_to_show(folder)
    signers = seal.signers(run) if folder.is_sealed and is_as_stored else ()
    if not is_as_stored:
        warn(f"this rackcheck judges the run otherwise than the one that made it, and finds it {results.verdict}")
    whole = rack is None and bundle is None and not table and not work_order
    if whole and out is None and (is_as_stored or not folder.is_sealed):
        if not folder.is_sealed:
            with folder.locked():
                files.write(run / REPORT, page.render(results, files.runbooks()))
        print(run / seal.SIGNOFF / f"{signers[-1].stem}.html" if signers else run / REPORT)
        return

    ending = (
        f"{bundle}.tar.gz"
        if bundle is not None
        else table_name or ("work-order.html" if work_order else REPORT if whole else "certificate.html")
    )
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
            from harness.workflows import vendor_case
            from harness.workflows.sites import open_site

            loaded = open_site(site)
            history = vendor_case.history_lines(loaded, results, bundle)
            collected = vendor_case.collect_bug_report(loaded, results, bundle) if bug_report else None
            content = rma.build(results, bundle, lambda path: _evidence(run, path), signers, history, collected)
    elif work_order:
        content = order.render(results, files.runbooks(), rack, str(run), str(site or "SITE"))
    elif table:
        content = table.render(results if rack is None else one_rack.only(results, rack), signers)
    else:
        base = os.path.relpath(run.resolve(), target.parent.resolve())
        content = page.render(results, files.runbooks(), signers, rack, f"{base}/")
    files.write(target, content)
    print(target)


def _check_target(target: Path, run: Path, chosen: bool) -> None:
    from harness.store import seal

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
    from harness.store import files

    path = (run / relative).resolve()
    try:
        return files.read_text(path) if path.is_relative_to(run.resolve()) and path.is_file() else None
    except InputError:
        return None
