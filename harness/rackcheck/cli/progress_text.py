"""What `watch`, `wait` and `stop` print."""

from datetime import UTC, datetime

from rich.console import Group
from rich.text import Text

from rackcheck.cli import terminal
from rackcheck.model.finding import Verdict
from rackcheck.model.progress import SILENCE, RunProgress, RunState
from rackcheck.model.wording import simulated_mark
from rackcheck.report.html import pages
from rackcheck.report.terminal import printable, styled, table
from rackcheck.store.controller import LOG
from rackcheck.store.run_folder import RunFolder

_FAULTS_SHOWN = 8


def screen(progress: RunProgress, height: int | None = None) -> Group:
    """Where `height` lines cannot hold every rack, those with faults come first."""
    state = Text(progress.state, "bold red") if progress.state is RunState.DEAD else Text(progress.state, "bold")
    title = f"{progress.site}{simulated_mark(progress.simulated)}: {progress.profile} run {progress.run}"
    top = [
        Text(printable(title), "bold"),
        Text.assemble(styled(progress.verdict) if progress.verdict else state, ": ", pages.headline(progress)),
    ]
    if progress.state is RunState.RUNNING and (silent := datetime.now(UTC) - progress.written) > SILENCE:
        since = pages.duration(silent.total_seconds() / 3600)
        top.append(Text(f"Its controller holds the lock, but has written nothing for {since}.", "yellow"))
    faults = [
        Text.assemble(
            f"{each.seen:%d %b %H:%M} ",
            styled(each.status),
            printable(f" {', '.join(filter(None, (each.where, pages.soak_time(each))))}: "),
            printable(" ".join(each.message.split())),
            no_wrap=height is not None,
            overflow="ellipsis",
        )
        for each in progress.faults[:_FAULTS_SHOWN]
    ]
    if more := progress.fault_count - len(faults):
        faults.append(Text(f"and {more} more"))
    room = max(height - len(top) - len(faults) - 6, 1) if height else len(progress.racks)
    shown = {rack.name for rack in sorted(progress.racks, key=lambda rack: -rack.faults)[:room]}
    rows: list[list[object]] = [
        [rack.name, styled(rack.verdict) if rack.verdict else doing, soak, left, rack.faults]
        for rack in progress.racks
        if rack.name in shown
        for doing, soak, left in [pages.cells(rack, progress.state)]
    ]
    if hidden := len(progress.racks) - len(rows):
        rows.append(["...", f"{hidden} more racks"])
    below = [Text("\nFaults so far (UTC)", "bold"), *faults] if faults else []
    return Group(*top, Text(), table(["Rack", "Now", "Soak", "Left", "Faults"], rows), *below)


def exit_code(folder: RunFolder, progress: RunProgress) -> int:
    """The verdict's, or 0 while the run goes on. Where it died or was stopped, this also says what to do."""
    if progress.state is RunState.DEAD:
        who = f", {progress.controller}," if progress.controller else ""
        log = f" See {folder.path / LOG}." if (folder.path / LOG).exists() else ""
        terminal.warn(
            f"{folder.path}: its controller{who} is dead, and the run has no verdict.{log} Go on with: "
            f"rackcheck resume {folder.path}; or give its racks back with: rackcheck stop {folder.path}"
        )
        return Verdict.INCOMPLETE.exit_code
    if progress.stopped and progress.state is RunState.ENDED and not folder.is_sealed:
        terminal.warn(f"it was stopped; go on with: rackcheck resume {folder.path}")
    return progress.verdict.exit_code if progress.verdict else 0
