"""The `rackcheck` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import atexit
import errno
import gc
import os
import sys
import traceback
from typing import Annotated

import typer

from rackcheck import __version__
from rackcheck.cli import looking_closer, reports, runs, schedule, signing, site, streams, topology, unattended
from rackcheck.model.errors import InputError

app = typer.Typer(
    help="Accepts or rejects NVL72 racks. Exit codes: 0 accepted or passed, 1 rejected, 2 bad input, 3 incomplete.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(runs.demo, runs.plan, runs.run, runs.resume, runs.retest, unattended.watch, unattended.wait, unattended.stop),
    *(runs.import_, runs.score, reports.report, reports.capacity),
    *(signing.waive, signing.attach, signing.sign, signing.verify),
    *(site.status, reports.inspect, site.history, reports.compare),
    *(looking_closer.show, looking_closer.support),
    *(site.discover, site.criteria, topology.topology, schedule.schedule),
):
    app.command(_command.__name__.rstrip("_"))(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rackcheck {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    # A run's millions of small objects hold no cycles, yet would be searched for them all along, and at the exit.
    gc.set_threshold(100_000, 100)
    atexit.register(gc.freeze)
    streams.prepare()
    try:
        app()
    except InputError as error:
        print(f"rackcheck: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = (
            "; the disk is full. What was stored is kept: free some space, then rackcheck resume the run, "
            "or repeat the command if it had started none"
            if full
            else ""
        )
        print(f"rackcheck: {error}{fix}", file=sys.stderr)
        sys.exit(3 if full else 2)
    except Exception:
        # Python's own exit code for a crash is 1, which would read as a rejected rack.
        traceback.print_exc()
        print("rackcheck: this is a fault in rackcheck itself; the evidence collected so far is kept", file=sys.stderr)
        sys.exit(os.EX_SOFTWARE)
