"""The commands for when rackcheck may be wrong: show and support."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rackcheck.cli import options as o
from rackcheck.model.errors import InputError


def show(
    run: o.RunArgument,
    step: Annotated[str | None, Argument(metavar="[STEP]", help="A step, or one of its evidence files.")] = None,
    bare: Annotated[bool, Option("--bare", help="Print only what runs on each host, however long.")] = False,
) -> None:
    """List a run's steps, or print one as a command that can be pasted."""
    from rackcheck.cli import terminal
    from rackcheck.model import hosts
    from rackcheck.report.terminal import table
    from rackcheck.store.run_folder import RunFolder
    from rackcheck.workflows import steps

    folder = RunFolder.open(run)
    if step is None and bare:
        raise InputError("--bare prints one step; name it")
    if step is None:
        records = sorted(folder.records(), key=lambda record: record.started)
        rows = ([each.step.key, each.step.purpose, hosts.fold(filter(None, each.step.hosts))] for each in records)
        terminal.console().print(table(["Step", "Check", "Hosts"], rows))
        return
    record = steps.find(folder, step)
    if bare:
        print(steps.own_command(record.step))
        return
    terminal.say(f"# Its output is in {' and '.join(str(run / file) for file in record.files)}")
    terminal.say(steps.short_command(folder.plan(), record, folder))


def support(
    run: o.RunArgument,
    out: Annotated[Path, Option(metavar="FILE", help="The .tar.gz to write.")],
    plugin: o.Plugins = None,
) -> None:
    """Pack a run for the maintainers, with stand-ins for its names, addresses and serials. It sends nothing."""
    from rackcheck.cli import terminal
    from rackcheck.workflows.site.ledger import load_plugins
    from rackcheck.workflows.support.pack import write_pack

    load_plugins(plugin or ())
    packed = write_pack(run, out)
    if packed.kept:
        terminal.warn(f"these names are too short or too common to replace, and are in it: {', '.join(packed.kept)}")
    if not packed.scores_alike:
        terminal.warn("the pack does not score to the same findings as the run; say so when you send it")
    terminal.say(f"Wrote {out}. Logs are free text, so look through it before you send it.")
