"""`rackcheck criteria`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli import options as o
from harness.model.errors import InputError


def criteria(
    source: Annotated[
        str | None, Argument(metavar="[GENERATION|FILE]", help="What to show. A file is checked too.")
    ] = None,
    site: Annotated[Path | None, Option(help="Show this site's criteria.")] = None,
    generation: Annotated[str | None, Option(help="Show this generation's.")] = None,
    compare: Annotated[str | None, Option(metavar="GENERATION|FILE", help="List what differs in this one.")] = None,
    derive: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Print a criteria file from this accepted run. May be repeated.")
    ] = None,
    margin: Annotated[float, Option(min=0, max=50, help="With --derive: percent under the slowest rack.")] = 5,
    link_rate: Annotated[
        float | None, Option(min=1, help="Print a criteria file for NVLinks of this many GB/s.")
    ] = None,
    nic_rate: Annotated[float | None, Option(min=1, help="Print a criteria file for this many Gb/s per GPU.")] = None,
    pin: Annotated[
        bool, Option("--pin", help="With --site: fix all that decides its verdicts, and its node lists.")
    ] = False,
    checks: Annotated[bool, Option("--checks", help="List the checks, as Markdown.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show, check, compare, derive or pin criteria."""
    from harness.cli import criteria_text
    from harness.store import criteria_file, files
    from harness.store.run_folder import RunFolder
    from harness.workflows import derive_criteria
    from harness.workflows.criteria import check_list
    from harness.workflows.sites import open_site
    from harness.workflows.todays_results import results_today

    if derive:
        runs = [RunFolder.open(run) for run in derive]
        print(derive_criteria.from_runs([results_today(run) for run in runs], margin, runs[-1].criteria()), end="")
        return
    if checks:
        print(check_list(), end="")
        return
    if sum(map(bool, (source, site, generation))) != 1 or (pin and not site):
        raise InputError(
            f"name one generation ({', '.join(criteria_file.GENERATIONS)}), one criteria file, or --site; --pin "
            "needs --site"
        )
    loaded = open_site(site) if site else None
    chosen = loaded.criteria if loaded else criteria_text.load(str(source or generation))
    if loaded and pin:
        criteria_text.pin(loaded)
    elif link_rate or nic_rate:
        print(
            derive_criteria.from_line_rates(criteria_file.shipped_criteria(chosen.generation), link_rate, nic_rate),
            end="",
        )
    elif compare:
        criteria_text.show_differences(chosen, criteria_text.load(compare), as_json)
    elif as_json:
        print(files.to_json(chosen).decode(), end="")
    else:
        criteria_text.show(chosen, loaded.site if loaded else None)
