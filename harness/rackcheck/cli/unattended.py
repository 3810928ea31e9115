"""The commands for a run that another process drives: watch, wait and stop."""

import sys
from typing import Annotated

import typer
from typer import Option

from rackcheck.cli import options as o


def watch(
    run: o.RunArgument,
    once: Annotated[bool, Option("--once", help="Print it once, as when the output is not a terminal.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show each rack's progress, time left and faults so far. Ctrl-C leaves the run going."""
    from rich.live import Live

    from rackcheck.cli import progress_text, terminal
    from rackcheck.store import files
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.run import watch as follow

    folder, console = RunFolder.open(run), terminal.console()
    if once or as_json or not sys.stdout.isatty():
        progress = follow.look(folder)
    else:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            for progress in follow.follow(folder):
                live.update(progress_text.screen(progress, console.height), refresh=True)
    if as_json:
        print(files.to_json(progress).decode(), end="")
    else:
        console.print(progress_text.screen(progress))
    raise typer.Exit(progress_text.exit_code(folder, progress))


def wait(run: o.RunArgument) -> None:
    """Wait until a run ends, and exit with its verdict's code; with 3 if its controller has died."""
    from rackcheck.cli import progress_text, terminal
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.run import watch

    folder = RunFolder.open(run)
    progress = watch.wait(folder)
    if progress.verdict:
        terminal.conclude(folder, folder.results())
    raise typer.Exit(progress_text.exit_code(folder, progress))


def stop(run: o.RunArgument, plugin: o.Plugins = None) -> None:
    """End a run cleanly: its jobs are cancelled and its report is written. It can be resumed."""
    from rackcheck.cli import terminal
    from rackcheck.model.progress import RunState
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows.run import start as workflow
    from rackcheck.workflows.run import watch
    from rackcheck.workflows.site.ledger import load_plugins

    folder = RunFolder.open(run)
    progress = watch.look(folder)
    was_over = progress.state is RunState.ENDED
    if progress.state is RunState.RUNNING:
        terminal.say(f"Waiting for its controller ({progress.controller or 'just starting'}) to give the racks back")
        progress = watch.stop(folder)
    if progress.state is RunState.DEAD:
        terminal.say("Its controller is dead. Giving its racks back, and judging what it had collected")
        load_plugins(plugin or ())
        with terminal.controls() as controls:
            controls.stop.set()
            workflow.resume(run, controls)
    elif was_over or not progress.stopped:
        terminal.say(f"{run} had already ended: {progress.verdict}")
        return
    terminal.conclude(folder, folder.results())
    terminal.say(f"Stopped. Go on with: rackcheck resume {run}")
