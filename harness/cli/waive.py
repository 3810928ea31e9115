"""`rackcheck waive`."""

from datetime import datetime
from typing import Annotated

from typer import Option

from harness.cli import options as o


def waive(
    run: o.RunArgument,
    part: Annotated[str, Option(help="A part on the punch list, or the place of a finding.")],
    reason: Annotated[str, Option(help="Why it can be accepted as it is.")],
    approver: Annotated[str, Option(help="Who approved it.")],
    expires: Annotated[
        datetime, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day on which it can be signed.")
    ],
    check: Annotated[str | None, Option(help="Only this check's finding there.")] = None,
    output_read: Annotated[
        bool, Option("--output-read", help="Cover errors too: the approver has read their raw output.")
    ] = False,
    plugin: o.Plugins = None,
) -> None:
    """Accept a failure as it is. Its measured value stays in view."""
    from harness.cli import terminal
    from harness.report.markup import count
    from harness.store.run_folder import RunFolder
    from harness.workflows import waive as waiving
    from harness.workflows.sites import load_plugins

    load_plugins(plugin or ())
    folder = RunFolder.open(run)
    with folder.locked(), terminal.paperwork() as observer:
        waiver = waiving.waive(folder, part, check, reason, approver, expires.date(), output_read)
        results, work_left = waiving.conclude(folder, observer)
    terminal.conclude(folder, results)
    terminal.say(f"Waived until {waiver.expires}: {count(len(waiver.covers), 'finding')} of {part}.")
    if waiver.missing:
        terminal.say("The rack is loaded without that tray for as long as it is missing.")
    if any(f.status == "waived" and f.unit == "errors" and waiver.excuses(f) for f in results.findings):
        terminal.say("It covers the errors counted so far. If a further test counts more, the part fails again.")
    if work_left:
        terminal.say(f"Tests that were held back can now run: rackcheck resume {run}")
