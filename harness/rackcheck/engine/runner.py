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


def _is_burn(step: Step) -> bool:
    return burn.is_burn(step.command.argv)


def run_campaign(
    contents: Contents, launcher: Launcher, store: Recorder, stop: Event, progress: Progress | None = None
) -> None:
    """Returns when nothing more is due, or soon after `stop` is set. Whatever has ended by then is stored."""
    evaluator, evidence = start_evaluator(contents), contents.evidence
    running: dict[str, Step] = {}
    ended: set[str] = set()
    most_burning = contents.plan.site.soak.max_burning_racks
    reported, news, stopping = 0, True, False
    while True:
        if stop.is_set() and not stopping:
            stopping = True
            launcher.stop()
        if news and not stopping:
            taken = {host for step in running.values() for host in step.occupies}
            burning = sum(map(_is_burn, running.values())) if most_burning else 0
            due = evaluator.next_steps()
            for key in running.keys() - {step.key for step in due} - ended:
                if _is_burn(running[key]):
                    ended.add(key)
                    launcher.end(running[key], "it was ended early, since its rack may no longer be loaded")
            # A burn comes before the reading of its power, which must wait whenever the burn does.
            for step in sorted(due, key=_is_burn, reverse=True):
                if step.key not in running and len(running) < MAX_RUNNING and taken.isdisjoint(step.occupies):
                    if most_burning and _is_burn(step) and (burning := burning + 1) > most_burning:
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
