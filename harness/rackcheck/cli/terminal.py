"""What a run prints while it goes and when it ends."""

import getpass
import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from datetime import datetime
from threading import Event
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rackcheck.cli import detach
from rackcheck.model import hosts
from rackcheck.model.finding import Finding, Phase, phase_of
from rackcheck.model.plan import Plan
from rackcheck.model.progress import fault_key, is_fault
from rackcheck.model.results import Results
from rackcheck.model.step import Step
from rackcheck.model.wording import counted, simulated_mark
from rackcheck.report import terminal
from rackcheck.store import files
from rackcheck.store.run_folder import REPORT, RunFolder
from rackcheck.workflows.observer import CheckResult, Observer, Progress

if TYPE_CHECKING:
    from rackcheck.workflows.run.retest import Forecast
    from rackcheck.workflows.run.visit import Concluded, Controls

_LINES_PER_CHECK = 3


def console() -> Console:
    """Hosts and tools supply much of what is printed, so none of it is read as markup."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def say(text: str) -> None:
    # A run outlives a closed terminal or pipe.
    with suppress(OSError):
        print(terminal.printable(text), flush=True)


def warn(text: str) -> None:
    with suppress(OSError):
        print(f"rackcheck: {terminal.printable(text)}", file=sys.stderr, flush=True)


class Terminal(Observer):
    _shown = ""

    def working(self, what: str, share: float) -> None:
        """One line on a terminal, which is wiped at the end."""
        line = terminal.printable(f"{what}: {share:.0%}") if share < 1 else ""
        if line != self._shown and sys.stderr.isatty():
            self._shown = line
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        self.working("", 1)
        say(text)

    def warn(self, text: str) -> None:
        self.working("", 1)
        warn(text)

    def retest_planned(self, plan: Plan, parent: Results) -> None:
        say_retest(plan, parent)

    @contextmanager
    def progress(self, plan: Plan, folder: RunFolder, now: Callable[[], datetime]) -> Iterator[Progress | None]:
        with progress(plan, folder, now) as show:
            yield show


@contextmanager
def paperwork() -> Iterator[Terminal]:
    """The observer of a command that judges or hashes a stored run. Its line of progress is wiped at the end."""
    observer = Terminal()
    try:
        yield observer
    finally:
        observer.working("", 1)


@contextmanager
def controls(
    job: str | None = None,
    trust_new_hosts: bool = False,
    ask_switch_password: bool = False,
    drain: bool = False,
    as_json: bool = False,
    detached: bool = False,
) -> Iterator["Controls"]:
    """For a workflow run from a shell.

    Ctrl-C, SIGTERM or a closed terminal stops it, and the report is still written.
    """
    from rackcheck.workflows.run.launchers import Access
    from rackcheck.workflows.run.visit import Controls

    password = getpass.getpass("Password of the switch trays: ") if ask_switch_password else None
    leave = detach.fork(as_json) if detached else None
    stop = Event()
    # Under nohup, a hang-up is to be ignored.
    hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    before = {
        number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM, *hang_up)
    }
    try:
        # Standard output then holds the JSON alone, or the folder of a detached run.
        with redirect_stdout(sys.stderr) if as_json or detached else nullcontext():
            yield Controls(Access(job, trust_new_hosts, password, drain), Terminal(), stop, leave)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def finish(done: "Concluded", controls: "Controls", as_json: bool = False) -> int:
    """Prints how a visit ended, and gives the exit code."""
    if as_json:
        print(json.dumps({"folder": str(done.folder.path)} | json.loads(files.to_json(done.results, None)), indent=1))
    else:
        conclude(done.folder, done.results)
    if controls.stop.is_set():
        warn(f"it was stopped; go on with: rackcheck resume {done.folder.path}")
    return done.results.verdict.exit_code


def say_retest(plan: Plan, before: Results) -> None:
    """What it will cost, while there is still time to state another repair."""
    owed = plan.scope.owed
    redone = {each.name: [phase for name, phase in owed.phases if name == each.name] for each in plan.domains}
    say(
        "\n  ".join(
            [
                f"Retest of {before.run}",
                *terminal.retest_lines(plan.scope.repairs, redone, owed.soak_hours, plan.scope.assumed or ()),
            ]
        )
    )


def say_forecast(forecast: "Forecast") -> None:
    plan = forecast.plan
    if plan.scope.serviced:
        longest = f"{max(forecast.rack_hours.values()):.1f} h{simulated_mark(plan.simulated)}"
        say(f"{hosts.fold(plan.scope.serviced)}: every test of a tray, and {plan.soak_hours:g} h of load")
        say(f"It takes {hosts.fold(plan.scope.trays)} for about {longest}. Nothing was run.")
        return
    for domain in plan.domains:
        say(f"{domain.name}: {forecast.rack_hours[domain.name]:.1f} rack-hours")
        phases = [phase for name, phase in plan.scope.owed.phases if name == domain.name]
        for phase in phases:
            reasons = forecast.reasons[domain.name, phase]
            more = [f"and {len(reasons) - _LINES_PER_CHECK} more"] if len(reasons) > _LINES_PER_CHECK else []
            hours = f", {plan.scope.owed.soak_hours[domain.name]:.3g} h" if phase is Phase.SOAK else ""
            say(f"  {phase}{hours}: {'; '.join([*reasons[:_LINES_PER_CHECK], *more])}")
        if not phases:
            say("  no load, only readings")
    for warning in forecast.warnings:
        say(f"Warning: {warning}")
    say(
        f"In all: {sum(forecast.rack_hours.values()):.1f} rack-hours{simulated_mark(plan.simulated)}, if every test "
        "passes. A new serial or firmware adds what its repair costs. Nothing was run."
    )


def conclude(folder: RunFolder, results: Results) -> int:
    with suppress(OSError):
        terminal.show(console(), results)
    say(f"Report: {folder.path / REPORT}")
    return results.verdict.exit_code


@contextmanager
def progress(plan: Plan, folder: RunFolder, now: Callable[[], datetime]) -> Iterator[Progress]:
    """A live table on a terminal, and otherwise one plain line as each rack enters a phase or meets a problem."""
    simulated = " (simulated)" if plan.simulated else ""
    say(
        f"{plan.site.name}{simulated}: {plan.scope.profile} of "
        f"{counted(len(plan.scope.racks), f'{plan.site.generation.upper()} rack')}, "
        f"in {folder.path}"
    )
    doing = dict.fromkeys((domain.name for domain in plan.domains), "")
    phases, problems = dict(doing), dict.fromkeys(doing, 0)
    told: set[str] = set()
    live = Live(console=console(), transient=True, refresh_per_second=4) if sys.stdout.isatty() else None

    def told_as(finding: Finding) -> str:
        # Several checks can lack the same program, and it is said once.
        return f"{finding.where} lacks {finding.cause}" if finding.unavailable else fault_key(finding)

    def show(running: Sequence[Step], settled: Sequence[CheckResult]) -> None:
        clock = f"{now():%H:%M:%S}"
        for result in settled:
            bad = [f for f in result.findings if (is_fault(f) or f.unavailable) and told_as(f) not in told]
            told.update(map(told_as, bad))
            for finding in bad:
                for name in {plan.domain_of[rack].name for rack in finding.racks or ()} & problems.keys():
                    problems[name] += 1
            lines = [f"{clock} {f.status.upper()} {f.where} {f.check}: {f.message}" for f in bad[:_LINES_PER_CHECK]]
            if len(bad) > len(lines):
                lines.append(f"{clock} and {len(bad) - len(lines)} more of {result.check}")
            for line in lines:
                live.console.print(terminal.printable(line), style="dim") if live else say(line)
        doing.update(dict.fromkeys(doing, "waiting"))
        entered: dict[str, list[str]] = {}
        for step in running:
            phase = str(phase_of(step.purpose))
            for name in dict.fromkeys(plan.domain_of[host].name for host in step.hosts if host in plan.domain_of):
                if name in doing:
                    doing[name] = f"{step.purpose}  ({step.ref.name})"
                    entered.setdefault(phase, []).extend([name] if phases[name] != phase else [])
                    phases[name] = phase
        if live:
            live.update(_table(doing, problems, clock, live.console.height - 4))
        for phase, names in entered.items() if not live else ():
            if names:
                say(f"{clock} {hosts.fold(names)}: {phase}")

    if live:
        with suppress(BrokenPipeError), live:
            yield show
    else:
        yield show


def _table(doing: dict[str, str], problems: dict[str, int], clock: str, rows: int) -> Table:
    table = Table("Rack", "Problems", f"Now ({clock})", box=None)
    shown = sorted(sorted(doing, key=lambda name: -problems[name])[:rows])
    for name in shown:
        table.add_row(name, Text(str(problems[name]), "red" if problems[name] else "green"), doing[name])
    if len(shown) < len(doing):
        table.add_row("...", "", f"{len(doing) - len(shown)} more racks")
    return table
