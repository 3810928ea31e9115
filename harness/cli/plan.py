"""`rackcheck plan`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from harness.cli import options as o
from harness.model.errors import InputError


def plan(
    site: o.SiteOption,
    profile: o.ProfileOption = "acceptance",
    phase: o.Phases = None,
    rack: o.Racks = None,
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
    from harness.cli import plan_summary_text, plan_text
    from harness.report import plan_page
    from harness.store import files
    from harness.workflows import plan as workflow
    from harness.workflows.pins import limits_since_the_pin
    from harness.workflows.plan_summary import summary_of
    from harness.workflows.sites import open_site

    if html and (html.suffix.lower() not in (".html", ".htm") or html.is_dir()):
        raise InputError(f"--html: {html} is not the name of a page; give one that ends in .html")
    loaded = open_site(site)
    planned = workflow.plan_for(loaded, workflow.options(profile, phase, rack, partner, keep_going))
    if not (summary or html):
        show = plan_text.document if as_json else plan_text.script
        print(show(planned, workflow.foresee(planned, jobid), jobid, limits_since_the_pin(loaded)))
        return
    summed = summary_of(planned)
    if html:
        files.write(html, plan_page.render(planned, summed))
    if as_json:
        print(files.to_json(summed).decode(), end="")
    else:
        plan_summary_text.show(planned, summed, limits_since_the_pin(loaded))
        print(f"Test plan: {html}" if html else "For a test plan to print, with every limit, add --html FILE.")
