"""`rackcheck verify`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.cli import options as o

_DIFFERENCES_SHOWN = 20


def verify(
    run: o.Signable,
    allowed_signers: Annotated[Path, Option(help="Who may sign, in ssh-keygen's format.")],
    plugin: o.Plugins = None,
) -> None:
    """Check offline that nothing has changed since it was signed, and judge its evidence again."""
    from harness.cli.terminal import paperwork, say
    from harness.workflows import sign as signing
    from harness.workflows.sites import load_plugins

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
        f"Verified: {last.subject} of {last.site} is {last.verdict}{' (SIMULATED)' * last.simulated}, "
        f"and its evidence gives the same {'verdicts' if result.notes else 'result'}{but}."
    )
