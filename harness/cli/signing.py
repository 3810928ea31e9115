"""The commands that put a name to a result."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.cli import options as o

app = typer.Typer()
_DIFFERENCES_SHOWN = 20
Signable = Annotated[Path, Argument(metavar="RUN", help="A run folder, or a site certificate.")]


@app.command()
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
) -> None:
    """Accept a failure as it is. Its measured value stays in view."""
    from harness.campaign import runs, waiving
    from harness.cli import terminal
    from harness.store.run_folder import RunFolder

    folder = RunFolder.open(run)
    with folder.locked():
        waiver = waiving.waive(folder, part, check, reason, approver, expires.date(), output_read)
        contents = runs.open_contents(folder)
        terminal.conclude(folder, runs.conclude(folder, contents))
    terminal.say(f"Waived until {waiver.expires}: {len(waiver.covers)} findings of {part}.")
    if runs.has_work_left(contents):
        terminal.say(f"Tests that were held back can now run: rackcheck resume {run}")


@app.command()
def sign(
    run: Signable,
    key: Annotated[Path, Option(help="An SSH private key, or the public key of one in your agent or hardware token.")],
    identity: Annotated[str, Option("--as", help="Your name in the allowed-signers file.")],
    role: Annotated[str, Option(help="Such as engineer, vendor or customer.")],
    accept_provisional: Annotated[
        bool, Option("--accept-provisional", help="Accept limits that no measurement backs.")
    ] = False,
) -> None:
    """Seal a run and sign it. One that is not accepted is signed as a record."""
    from harness.campaign import signoff

    statement = signoff.sign(run, key.expanduser(), identity, role, accept_provisional)
    kind = "an acceptance" if statement.signer.acceptance else "a record, not an acceptance"
    print(f"{identity} signed as {role}: {statement.verdict}{', SIMULATED' * statement.simulated} ({kind})")
    print(f"Signed report: {run / 'signoff' / statement.signer.stem}.html")


@app.command()
def verify(
    run: Signable, allowed_signers: Annotated[Path, Option(help="Who may sign, in ssh-keygen's format.")]
) -> None:
    """Check offline that nothing has changed since it was signed, and judge its evidence again."""
    from harness.campaign import signoff
    from harness.cli.terminal import say

    result = signoff.verify(run, allowed_signers)
    if result.tampering:
        say("\n  ".join(["NOT VERIFIED: it is not as it was signed, or a signer is unknown.", *result.tampering]))
        raise typer.Exit(1)
    for each in result.statements:
        kind = "acceptance" if each.signer.acceptance else "record only"
        provisional = ", provisional limits accepted" if each.signer.accepted_provisional else ""
        say(
            f"Good signature: {each.signer.identity}, {each.signer.role}, "
            f"{each.signer.signed:%Y-%m-%d %H:%M} UTC ({kind}{provisional})"
        )
    if result.differences:
        lead = (
            "NOT VERIFIED: nothing was tampered with since signing, but this rackcheck judges the evidence differently."
        )
        say("\n  ".join([lead, *result.differences[:_DIFFERENCES_SHOWN]]))
        raise typer.Exit(1)
    last = result.statements[-1]
    say(
        f"Verified: {last.subject} of {last.site} is {last.verdict}{' (SIMULATED)' * last.simulated}, "
        "and its evidence gives the same result."
    )


@app.command()
def status(
    site: o.SiteOption,
    certificate: Annotated[
        Path | None, Option(help="Roll the signed runs into a site certificate in this new folder.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Show each rack's stage, open items and signatures, and write the site's status page."""
    from harness.campaign import certificate as certifying
    from harness.campaign import site_status
    from harness.cli import terminal
    from harness.report import site_page, summary
    from harness.store import files, settings

    loaded = settings.load_site(site)
    standing = site_status.status_of(loaded)
    files.write(loaded.runs / "status.html", site_page.render(standing))
    if certificate and not standing.obstacles:
        certifying.write(loaded, standing, certificate)
        files.write(certificate / "report.html", site_page.render(standing, certificate=True))
    if as_json:
        print(files.to_json(standing).decode(), end="")
    else:
        summary.show_status(terminal.console(), standing)
        print(f"Page: {loaded.runs / 'status.html'}")
        if certificate:
            print(
                "The certificate is refused."
                if standing.obstacles
                else f"Certificate, ready for rackcheck sign: {certificate}"
            )
    raise typer.Exit(standing.verdict.exit_code if certificate else 0)
