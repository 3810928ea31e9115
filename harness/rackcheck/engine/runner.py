"""The campaign: start what is due, store what ends, and ask again."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Event
from typing import Protocol

from rackcheck.engine.carrying import CheckResult
from rackcheck.engine.judge import Contents, start_evaluator
from rackcheck.launch.interface import Launcher
from rackcheck.model.step import Outcome, Record, Step, StepKind
from rackcheck.tools import burn

MAX_RUNNING = 160
"""Steps at once. Each is one srun on the login node, with its threads and sockets."""


class Recorder(Protocol):
    def record(self, outcome: Outcome, visit: int) -> Record: ...


class Progress(Protocol):
    def __call__(self, running: Sequence[Step], settled: Sequence[CheckResult]) -> None:
        """Told of the steps now running, and of what has been judged since the last call."""


def run_campaign(
    contents: Contents, launcher: Launcher, store: Recorder, stop: Event, progress: Progress | None = None
) -> None:
    """Returns when nothing more is due, or soon after `stop` is set. Whatever has ended by then is stored."""
    evaluator, evidence = start_evaluator(contents), contents.evidence
    running: dict[str, Step] = {}
    most_burning = contents.plan.site.soak.max_burning_racks
    reported, news, stopping = 0, True, False
    while True:
        if stop.is_set() and not stopping:
            stopping = True
            launcher.stop()
        if news and not stopping:
            taken = {host for step in running.values() for host in step.occupies}
            burning = sum(burn.is_burn(step.command.argv) for step in running.values()) if most_burning else 0
            for step in evaluator.next_steps():
                if step.key not in running and len(running) < MAX_RUNNING and taken.isdisjoint(step.occupies):
                    if most_burning and burn.is_burn(step.command.argv) and (burning := burning + 1) > most_burning:
                        # The reading of its power waits with it.
                        taken.update(replace(step, kind=StepKind.BMCS).occupies)
                        continue
                    taken.update(step.occupies)
                    running[step.key] = step
                    launcher.submit(step)
        if progress and news:
            progress(list(running.values()), evaluator.news[reported:])
            reported = len(evaluator.news)
        if not running:
            return
        outcomes = launcher.wait()
        news = bool(outcomes)
        for outcome in outcomes:
            evidence.add(store.record(outcome, evidence.visit.number))
            del running[outcome.step.key]
