"""The campaign: start what is due, store what ends, and ask again."""

from collections.abc import Iterator, Mapping, Sequence
from threading import Event
from typing import Protocol

from rackcheck.engine.carrying import CheckResult
from rackcheck.engine.judge import Contents, start_evaluator
from rackcheck.launch.interface import Launcher
from rackcheck.model.finding import SOAK_LOAD
from rackcheck.model.plan import Plan
from rackcheck.model.step import Outcome, Record, Step, StepKind
from rackcheck.tools import burn, training

MAX_RUNNING = 160
"""Steps at once, without the loads beside them. Each is one srun on the login node, with its threads and sockets."""


class Recorder(Protocol):
    def record(self, outcome: Outcome, visit: int) -> Record: ...


class Progress(Protocol):
    def __call__(self, running: Sequence[Step], settled: Sequence[CheckResult]) -> None:
        """Told of the steps now running, and of what has been judged since the last call."""


def draws_full_power(step: Step) -> bool:
    """Whether `soak.max_burning_racks` holds for it."""
    return burn.is_burn(step.command.argv) or training.is_training(step.command.argv)


def _can_end_early(step: Step) -> bool:
    """These take many minutes."""
    return (
        burn.is_burn(step.command.argv)
        or bool(step.command.beside)
        or (draws_full_power(step) and step.purpose == SOAK_LOAD)
    )


def _to_start(plan: Plan, due: Sequence[Step], running: Mapping[str, Step]) -> Iterator[Step]:
    def racks_burning(step: Step) -> int:
        return len({plan.domain_of[host].name for host in step.hosts}) if most and draws_full_power(step) else 0

    most = plan.site.soak.max_burning_racks
    taken = {host for step in running.values() for host in step.occupies}
    burning, count = (
        sum(map(racks_burning, running.values())),
        sum(not step.command.beside for step in running.values()),
    )
    waiting: set[str] = set()
    # What runs beside a load, and the reading of its power, must wait whenever the load does.
    for step in sorted(due, key=draws_full_power, reverse=True):
        if step.key in running or not taken.isdisjoint(step.occupies):
            continue
        if (step.command.beside or step.kind is StepKind.BMCS) and not waiting.isdisjoint(step.hosts):
            continue
        is_over_the_limit = most is not None and burning + racks_burning(step) > most
        if is_over_the_limit or (count >= MAX_RUNNING and not step.command.beside):
            waiting.update(step.hosts if draws_full_power(step) else ())
            continue
        taken.update(step.occupies)
        burning, count = burning + racks_burning(step), count + (not step.command.beside)
        yield step


def run_campaign(
    contents: Contents, launcher: Launcher, store: Recorder, stop: Event, progress: Progress | None = None
) -> None:
    """Returns when nothing more is due, or soon after `stop` is set. Whatever has ended by then is stored."""
    evaluator, evidence = start_evaluator(contents), contents.evidence
    running: dict[str, Step] = {}
    ended: set[str] = set()
    reported, news, stopping = 0, True, False
    while True:
        if stop.is_set() and not stopping:
            stopping = True
            launcher.stop()
        if news and not stopping:
            due = evaluator.next_steps()
            for key in running.keys() - {step.key for step in due} - ended:
                if _can_end_early(running[key]):
                    ended.add(key)
                    launcher.end(running[key], "it was ended early, since its rack may no longer be loaded")
            for step in list(_to_start(contents.plan, due, running)):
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
