"""Turns what a workflow says into events and messages for a Python caller."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from harness.model.finding import Finding
from harness.model.plan import Plan
from harness.model.progress import fault_key
from harness.model.step import Step
from harness.store.run_folder import RunFolder
from harness.workflows import observer


@dataclass(frozen=True)
class Progress:
    """What a `progress=` callable is given, in the run's own thread, each time that steps start or end."""

    folder: Path
    time: datetime
    """By the run's clock, which on a simulated site is virtual."""
    running: tuple[str, ...]
    """The ids of the steps now running."""
    findings: tuple[Finding, ...]
    """Those judged since the last event. A fault in the soak comes once, when it is first seen."""


class Listener(observer.Observer):
    def __init__(self, report: Callable[[Progress], object] | None) -> None:
        self._report = report
        self.messages: list[str] = []

    def note(self, text: str) -> None:
        self.messages.append(text)

    def warn(self, text: str) -> None:
        self.messages.append(text)

    @contextmanager
    def progress(
        self, plan: Plan, folder: RunFolder, now: Callable[[], datetime]
    ) -> Iterator[observer.Progress | None]:
        told_early: set[str] = set()

        def show(running: Sequence[Step], settled: Sequence[observer.CheckResult]) -> None:
            if self._report:
                findings = tuple(f for result in settled for f in result.findings if fault_key(f) not in told_early)
                told_early.update(fault_key(f) for result in settled if result.provisional for f in result.findings)
                self._report(Progress(folder.path, now(), tuple(step.id for step in running), findings))

        yield show
