"""The commands that lead from results to a verified signature: waive, attach, sign and verify."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rackcheck.cli import options as o
from rackcheck.model.errors import InputError
from rackcheck.model.wording import counted, simulated_mark


def _refresh_status(run: Path) -> None:
    from rackcheck.cli.terminal import paperwork
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.site.status import refresh

    if (run / "visits.json").is_file():
        with paperwork() as observer:
            refresh(RunFolder(run).site_file(), observer)


def waive(
    run: o.RunArgument,
    part: Annotated[str, Option(help="A part on the punch list, or the place of a finding.")],
    reason: Annotated[str, Option(help="Why it can be accepted as it is, or why the waiver is withdrawn.")],
    approver: Annotated[str | None, Option(help="Who approved it.")] = None,
    expires: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day on which it holds.")
    ] = None,
    withdraw: Annotated[bool, Option("--withdraw", help="End the part's waiver now, in signed runs too.")] = False,
    check: Annotated[str | None, Option(help="Only this check's finding there.")] = None,
    output_read: Annotated[
        bool, Option("--output-read", help="Cover errors too: the approver has read their raw output.")
    ] = False,
    plugin: o.Plugins = None,
) -> None:
    """Accept a failure as it is. Its measured value stays in view."""
    from rackcheck.cli import terminal
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.sign import amend as waiving
    from rackcheck.workflows.site.ledger import load_plugins, withdraw_waiver

    load_plugins(plugin or ())
    folder = RunFolder.open(run)
    if withdraw:
        withdraw_waiver(folder, part, reason)
        _refresh_status(run)
        terminal.say(f"The waiver of {part} is withdrawn. What it covered is open again: see rackcheck status.")
        return
    if approver is None or expires is None:
        raise InputError("a waiver needs --approver and --expires")
    with folder.locked(), terminal.paperwork() as observer:
        waiver = waiving.waive(folder, part, check, reason, approver, expires.date(), output_read)
        results, work_left = waiving.conclude(folder, observer)
    _refresh_status(run)
    terminal.conclude(folder, results)
    terminal.say(f"Waived until {waiver.expires}: {counted(len(waiver.covers), 'finding')} of {part}.")
    if waiver.missing:
        terminal.say("The rack is loaded without that tray for as long as it is missing.")
    if any(f.status == "waived" and f.unit == "errors" and waiver.excuses(f) for f in results.findings):
        terminal.say("It covers the errors counted so far. If a further test counts more, the part fails again.")
    if work_left:
        terminal.say(f"Tests that were held back can now run: rackcheck resume {run}")


def attach(
    run: o.RunArgument,
    file: Annotated[Path, Argument(metavar="FILE", help="The file to copy into the run.")],
    about: Annotated[str, Option(metavar="TEXT", help="What the file is. The report shows this.")],
) -> None:
    """Keep an outside report with a run: it is listed in the report, and sealed when the run is signed."""
    from rackcheck.workflows.sign import amend as workflow

    print(f"Attached as {run / workflow.attach(run, file, about).path}")


def sign(
    run: o.Signable,
    key: Annotated[Path, Option(help="An SSH private key, or the public key of one in your agent or hardware token.")],
    identity: Annotated[str, Option("--as", help="Your name in the allowed-signers file.")],
    role: Annotated[str, Option(help="Such as engineer, vendor or customer.")],
    accept_provisional: Annotated[
        bool, Option("--accept-provisional", help="Accept limits that no measurement backs.")
    ] = False,
    plugin: o.Plugins = None,
) -> None:
    """Seal a run and sign it. One that is not accepted is signed as a record."""
    from rackcheck.cli.terminal import paperwork
    from rackcheck.workflows.sign import signatures as signing
    from rackcheck.workflows.site.ledger import load_plugins

    load_plugins(plugin or ())
    with paperwork() as observer:
        statement = signing.sign(run, key.expanduser(), identity, role, accept_provisional, observer)
    _refresh_status(run)
    kind = "an acceptance" if statement.signer.acceptance else "a record, not an acceptance"
    print(f"{identity} signed as {role}: {statement.verdict}{', SIMULATED' if statement.simulated else ''} ({kind})")
    print(f"Signed report: {run / 'signoff' / statement.signer.stem}.html")


_DIFFERENCES_SHOWN = 20


def verify(
    run: o.Signable,
    allowed_signers: Annotated[Path, Option(help="Who may sign, in ssh-keygen's format.")],
    plugin: o.Plugins = None,
) -> None:
    """Check offline that nothing has changed since it was signed, and judge its evidence again."""
    from rackcheck.cli.terminal import paperwork, say
    from rackcheck.workflows.sign import signatures as signing
    from rackcheck.workflows.site.ledger import load_plugins

    load_plugins(plugin or ())
    with paperwork() as observer:
        result = signing.verify(run, allowed_signers, observer)
    if result.tampering:
        say(
            "\n  ".join(
                ["NOT VERIFIED: it is not as it was signed, or a signer is unknown or missing.", *result.tampering]
            )
        )
        raise typer.Exit(1)
    for each in result.statements:
        kind = "acceptance" if each.signer.acceptance else "record only"
        provisional = ", provisional limits accepted" if each.signer.accepted_provisional else ""
        say(
            f"Good signature: {each.signer.identity}, {each.signer.role}, "
            f"{each.signer.signed:%Y-%m-%d %H:%M} UTC ({kind}{provisional})"
        )
    if result.differences:
        lead = "NOT VERIFIED: the seal and the signatures hold, but this rackcheck judges the evidence differently."
        say("\n  ".join([lead, *result.differences[:_DIFFERENCES_SHOWN]]))
        raise typer.Exit(1)
    for note in result.notes[:_DIFFERENCES_SHOWN]:
        say(f"Note: {note}")
    if (more := len(result.notes) - _DIFFERENCES_SHOWN) > 0:
        say(f"Note: and {more} more")
    but = f", but for {', '.join(result.unjudged)}, which could not be judged again" if result.unjudged else ""
    last = result.statements[-1]
    say(
        f"Verified: {last.subject} of {last.site} is {last.verdict}{simulated_mark(last.simulated)}, "
        f"and its evidence gives the same {'verdicts' if result.notes else 'result'}{but}."
    )
