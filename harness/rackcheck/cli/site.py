"""The commands about a whole site: discover, criteria, status and history."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rackcheck.cli import options as o
from rackcheck.model.errors import InputError


def discover(
    site: Annotated[Path, Option(help="The site file to write, or to add a delivery to.")],
    nodes: Annotated[str | None, Option(help="The trays to ask, as a range.")] = None,
    partition: Annotated[str | None, Option(help="Or the Slurm partition that holds them.")] = None,
    name: Annotated[str | None, Option(help="A new site's name. Default: the file's.")] = None,
    shape: Annotated[str | None, Option(help="A new site's domain shape. Default: nvl72.")] = None,
    manifest: Annotated[
        Path | None, Option(metavar="FILE", help="The integrator's CSV or xlsx of hosts, BMCs and serials.")
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="KEY=TITLE", help="The manifest's column for host, bmc or serial.")
    ] = None,
    trust_new_hosts: o.TrustNewHosts = False,
) -> None:
    """Write the site file by asking the trays which NVLink domain they are in, or Kubernetes for their labels."""
    from rackcheck.cli import terminal
    from rackcheck.store.manifest import read_manifest, titles_from
    from rackcheck.workflows.run.launchers import Access
    from rackcheck.workflows.setup import discover as workflow

    if nodes and partition:
        raise InputError("give either --nodes or --partition")
    if column and not manifest:
        raise InputError("--column names a column of the manifest; add --manifest FILE")
    listed = read_manifest(manifest, titles_from(column or ())) if manifest else []
    for note in workflow.discover(site, nodes, partition, name, shape, Access(trust_new_hosts=trust_new_hosts), listed):
        terminal.say(note)
    terminal.say(f"Wrote {site}")


def criteria(
    source: Annotated[
        str | None, Argument(metavar="[GENERATION|FILE]", help="What to show. A file is checked too.")
    ] = None,
    site: Annotated[Path | None, Option(help="Show this site's criteria.")] = None,
    generation: Annotated[str | None, Option(help="Show this generation's.")] = None,
    compare: Annotated[str | None, Option(metavar="GENERATION|FILE", help="List what differs in this one.")] = None,
    derive: Annotated[
        list[Path] | None,
        Option(metavar="RUN", help="Print a criteria file from this acceptance run. May be repeated."),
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
    from rackcheck.cli import criteria_text
    from rackcheck.store import criteria_file, files
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.results import results_today
    from rackcheck.workflows.setup.criteria import check_list, from_line_rates, from_runs
    from rackcheck.workflows.site.ledger import open_site

    if derive:
        runs = [RunFolder.open(run) for run in derive]
        print(from_runs([results_today(run) for run in runs], margin, runs[-1].criteria()), end="")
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
            from_line_rates(criteria_file.shipped_criteria(chosen.generation), link_rate, nic_rate),
            end="",
        )
    elif compare:
        criteria_text.show_differences(chosen, criteria_text.load(compare), as_json)
    elif as_json:
        print(files.to_json(chosen).decode(), end="")
    else:
        criteria_text.show(chosen, loaded.site if loaded else None)


def status(
    site: o.SiteOption,
    certificate: Annotated[
        Path | None, Option(help="Roll the signed runs into a site certificate in this new folder.")
    ] = None,
    summary: Annotated[
        bool, Option("--summary", help="Show only the first-pass yield, times and failures, for each delivery.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Show each rack's stage, open items and signatures, and write the site's status page."""
    from rackcheck.cli import terminal
    from rackcheck.report.terminal import show_status, show_summary
    from rackcheck.store import files
    from rackcheck.workflows.sign import certificate as certifying
    from rackcheck.workflows.site.ledger import open_site
    from rackcheck.workflows.site.status import write

    loaded = open_site(site)
    standing, page = write(loaded)
    if certificate and not standing.obstacles:
        certifying.write(loaded, standing, certificate)
    if as_json:
        print(files.to_json(standing.summary if summary else standing).decode(), end="")
    else:
        if summary and standing.summary:
            show_summary(terminal.console(), standing.summary)
        else:
            show_status(terminal.console(), standing)
        print(f"Page: {page}")
        if certificate:
            print(
                "The certificate is refused."
                if standing.obstacles
                else f"Certificate, ready for rackcheck sign: {certificate}"
            )
    raise typer.Exit(standing.verdict.exit_code if certificate else 0)


def history(
    site: o.SiteOption,
    rack: o.Racks = None,
    set_baseline: Annotated[
        Path | None, Option(metavar="RUN", help="From now on, compare its racks with this run.")
    ] = None,
    reason: Annotated[
        str | None, Option(help="Why the baseline moves, or the run is set aside. It is recorded.")
    ] = None,
    as_json: o.Json = False,
    part: Annotated[
        str | None, Option(help="Show the history of one place, such as r02-t07/gpu2, or of one serial.")
    ] = None,
    set_aside: Annotated[
        str | None, Option(metavar="RUN", help="Let the site be certified without a run that is lost or unreadable.")
    ] = None,
) -> None:
    """List a site's runs and trends, show a part's history, move a baseline, or set a lost run aside."""
    from rackcheck.cli import history_text
    from rackcheck.store.settings import load_site
    from rackcheck.workflows.site.ledger import open_site

    if sum(map(bool, (set_baseline, set_aside, part))) > 1:
        raise InputError("give only one of --part, --set-baseline and --set-aside")
    if bool(set_baseline or set_aside) != bool(reason and reason.strip()):
        raise InputError(f"{'--set-aside' if set_aside else '--set-baseline'} and --reason go together")
    if set_baseline and reason:
        history_text.move_baseline(load_site(site), set_baseline, rack or [], reason)
    elif set_aside and reason:
        history_text.set_aside(open_site(site), set_aside, reason)
    elif part is not None:
        history_text.show_part(open_site(site), part, as_json)
    else:
        history_text.show_history(load_site(site), rack or [], as_json)
