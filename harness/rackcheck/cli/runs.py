"""The commands that make a run: demo, plan, run, resume, retest, import and score."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rackcheck.cli import options as o
from rackcheck.model import hosts
from rackcheck.model.errors import InputError


def demo(
    racks: Annotated[int, Option(min=1, max=512, help="How many racks.")] = 4,
    generation: Annotated[str, Option(help="gb200, gb300 or rubin.")] = "gb300",
    fault: Annotated[
        list[str] | None, Option(help="KIND:TARGET[:AMOUNT], in place of the three usual ones. May be repeated.")
    ] = None,
    healthy: Annotated[bool, Option("--healthy", help="No faults.")] = False,
    out: o.Out = None,
) -> None:
    """Run an acceptance on a simulated site, and write its report."""
    from rackcheck.cli import terminal
    from rackcheck.workflows.run import start as workflow

    with terminal.controls() as controls:
        terminal.finish(workflow.demo(racks, generation, fault or [], healthy, out, controls), controls)


def plan(
    site: o.SiteOption,
    profile: o.ProfileOption = "acceptance",
    phase: o.Phases = None,
    rack: o.Racks = None,
    nodes: o.Nodes = None,
    check: o.Checks = None,
    partner: o.Partners = None,
    keep_going: o.KeepGoing = False,
    jobid: o.JobId = None,
    out: o.Out = None,
    as_json: o.Json = False,
    summary: Annotated[
        bool, Option("--summary", help="Print the phases, times and rack-hours, in place of the commands.")
    ] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="With the summary, write a test plan to print, with every limit.")
    ] = None,
) -> None:
    """Print the commands of a healthy run and how long it would take. Runs nothing."""
    from rackcheck.cli import plan_text
    from rackcheck.report.html import pages
    from rackcheck.store import files
    from rackcheck.workflows.run import plan as workflow
    from rackcheck.workflows.run.plan import summary_of
    from rackcheck.workflows.setup.pins import limits_since_the_pin
    from rackcheck.workflows.site.ledger import open_site

    if html and (html.suffix.lower() not in (".html", ".htm") or html.is_dir()):
        raise InputError(f"--html: {html} is not the name of a page; give one that ends in .html")
    loaded = open_site(site)
    planned = workflow.plan_for(loaded, workflow.options(profile, phase, rack, partner, keep_going, nodes, check))
    if not (summary or html):
        show = plan_text.document if as_json else plan_text.script
        print(show(planned, workflow.foresee(planned, jobid), jobid, limits_since_the_pin(loaded)))
        return
    summed = summary_of(planned)
    if html:
        files.write(html, pages.render_plan(planned, summed))
    if as_json:
        print(files.to_json(summed).decode(), end="")
    else:
        plan_text.show(planned, summed, limits_since_the_pin(loaded))
        print(f"Test plan: {html}" if html else "For a test plan to print, with every limit, add --html FILE.")


def run(
    site: o.SiteOption,
    profile: o.ProfileOption = "acceptance",
    phase: o.Phases = None,
    rack: o.Racks = None,
    nodes: o.Nodes = None,
    check: o.Checks = None,
    partner: o.Partners = None,
    keep_going: o.KeepGoing = False,
    out: o.Out = None,
    jobid: o.JobId = None,
    trust_new_hosts: o.TrustNewHosts = False,
    ask_switch_password: o.AskPassword = False,
    drain: o.Drain = False,
    as_json: o.Json = False,
    repair: o.Repairs = None,
    detach: o.Detach = False,
) -> None:
    """Test racks, and write the results and the report."""
    from rackcheck.cli import terminal
    from rackcheck.workflows.run import start as workflow
    from rackcheck.workflows.run.plan import options
    from rackcheck.workflows.site.ledger import open_site

    loaded, chosen = open_site(site), options(profile, phase, rack, partner, keep_going, nodes, check)
    with terminal.controls(jobid, trust_new_hosts, ask_switch_password, drain, as_json, detach) as controls:
        done = workflow.run(loaded, chosen, out, controls, repair or ())
    raise typer.Exit(terminal.finish(done, controls, as_json))


def resume(
    run: o.RunArgument,
    jobid: o.JobId = None,
    trust_new_hosts: o.TrustNewHosts = False,
    ask_switch_password: o.AskPassword = False,
    drain: o.Drain = False,
    plugin: o.Plugins = None,
    detach: o.Detach = False,
) -> None:
    """Go on with a run that was cut short. No finished step is repeated."""
    from rackcheck.cli import terminal
    from rackcheck.workflows.run import start as workflow
    from rackcheck.workflows.site.ledger import load_plugins

    load_plugins(plugin or ())
    with terminal.controls(jobid, trust_new_hosts, ask_switch_password, drain, detached=detach) as controls:
        raise typer.Exit(terminal.finish(workflow.resume(run, controls), controls))


def retest(
    site: o.SiteOption,
    run: Annotated[Path | None, Argument(metavar="[RUN]", help="By default, the run that the racks stand on.")] = None,
    nodes: Annotated[str | None, Option(help="In service: the trays to test. By default, all that are due.")] = None,
    repair: o.Repairs = None,
    rack: o.Racks = None,
    partner: o.Partners = None,
    out: o.Out = None,
    jobid: o.JobId = None,
    trust_new_hosts: o.TrustNewHosts = False,
    ask_switch_password: o.AskPassword = False,
    drain: o.Drain = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print what is owed, why, and the rack-hours. Run nothing.")
    ] = False,
    return_drained: Annotated[
        bool, Option("--return", help="Hold, resume and test the trays that --drain took out; return those that pass.")
    ] = False,
    detach: o.Detach = False,
) -> None:
    """After a repair, run again what failed, was gated or could have been disturbed, and carry the rest.

    In a rack that is in service, test only the repaired trays.
    """
    from rackcheck.cli import terminal
    from rackcheck.workflows.run import retest as workflow
    from rackcheck.workflows.site.ledger import open_site

    loaded, trays = open_site(site), hosts.expand(nodes) if nodes else ()
    if dry_run:
        terminal.say_forecast(workflow.forecast(run, loaded, repair or [], rack or [], partner or [], trays))
        return
    with terminal.controls(jobid, trust_new_hosts, ask_switch_password, drain, detached=detach) as controls:
        done = workflow.retest(
            run, loaded, repair or [], rack or [], partner or [], out, controls, return_drained, trays
        )
        raise typer.Exit(terminal.finish(done, controls))


def import_(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Saved tool output, or folders of it.")],
    site: o.SiteOption,
    nodes: Annotated[
        str | None, Option(help="The trays that it ran on, where the output does not list them all.")
    ] = None,
    expect: Annotated[str | None, Option(help="What the logs were meant to measure: scale-up or scale-out.")] = None,
    out: o.Out = None,
) -> None:
    """Judge output that was collected without rackcheck."""
    from rackcheck.cli import terminal
    from rackcheck.workflows.importing import import_files
    from rackcheck.workflows.site.ledger import open_site

    done = import_files(paths, open_site(site), nodes, expect, out, terminal.Terminal())
    raise typer.Exit(terminal.conclude(done.folder, done.results))


def score(
    run: o.RunArgument,
    criteria: Annotated[Path | None, Option(help="Judge by these criteria. This makes a new run.")] = None,
    out: o.Out = None,
    plugin: o.Plugins = None,
) -> None:
    """Judge a run's evidence again."""
    from rackcheck.cli import terminal
    from rackcheck.workflows.sign import score as workflow
    from rackcheck.workflows.site.ledger import load_plugins

    load_plugins(plugin or ())
    with terminal.paperwork() as observer:
        done = workflow.score(run, criteria, out, observer)
    raise typer.Exit(terminal.conclude(done.folder, done.results))
