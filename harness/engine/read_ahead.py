"""Reads a stored run's evidence on every core, which is most of the work of judging it.

Forked workers ask the checks about one domain each, and hand back only what those made of each load step and large
reading. The evaluator asks every check itself, as ever, and finds them already read. So the results cannot differ.
"""

import gc
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing import get_context

from harness.engine.catalogue import BUILT_IN
from harness.engine.evaluator import Evaluator
from harness.model.finding import Phase, phase_of
from harness.sdk.check import Check, Needs

WORTH_A_FORK_BYTES = 2**25
_LARGE_BYTES = 2**20
"""Workers skip a check that puts on no load and has no output this large. Such a check hands nothing back, so the
evaluator would parse its readings a second time."""
_SPARE_WORKERS = 2
"""With more workers than cores, the last parts end together, and no core idles while one of them finishes."""
_BEFORE_FORKING = (Phase.PREFLIGHT, Phase.INVENTORY)
"""They are quick, and tell the checks after them which trays the run holds."""
_Part = tuple[bool, str]
"""Whether it is the soak or what comes before it, and the domain's name."""
_Read = dict[tuple[str, int], tuple[object, list[str]]]
"""Assessments, each with the keys of its records."""
_inherited: Evaluator
_worth_asking: set[str]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def read_ahead(tell: Callable[[float], None], evaluator: Evaluator) -> Iterator[Callable[[Check], None]]:
    """What the evaluator is to call before each check. `tell` hears the share of the reading that is done."""
    sizes, evidence = _unread(evaluator), evaluator.run.evidence
    total, futures = 1 + sizes.total(), dict[_Part, Future[_Read]]()
    to_fork = sizes.total() >= WORTH_A_FORK_BYTES and min(len(sizes), cores()) > 1

    def before(check: Check) -> None:
        nonlocal to_fork
        if check.phase in _BEFORE_FORKING:
            return
        # Where the machine allows no more processes, the evaluator reads the rest itself.
        with suppress(OSError, BrokenExecutor):
            if to_fork:
                to_fork = False
                pool = stack.enter_context(_workers(evaluator, min(len(sizes), cores() + _SPARE_WORKERS)))
                futures.update({part: pool.submit(_read, part) for part in sorted(sizes, key=lambda part: part[0])})
            for part in [part for part in sizes if part[0] <= (check.phase is Phase.SOAK)]:
                for key, (value, records) in futures.pop(part).result().items() if part in futures else ():
                    evidence.assessments[key] = value, {each: evidence.records[each] for each in records}
                del sizes[part]
                tell(1 - (1 + sizes.total()) / total)

    with ExitStack() as stack:
        tell(0)
        yield before


def _unread(evaluator: Evaluator) -> Counter[_Part]:
    """The bytes of each part that has load steps still to be read, from the largest."""
    plan, evidence = evaluator.run.plan, evaluator.run.evidence
    sizes, loads, read = Counter[_Part](), Counter[_Part](), Counter[_Part]()
    for key, record in evidence.records.items():
        step = record.step
        if (name := step.ref.scope.members[0]) in plan.domain_of and step.purpose in BUILT_IN.checks:
            part = phase_of(step.purpose) is Phase.SOAK, name
            sizes[part] += sum(record.sizes)
            loads[part] += step.via.is_load
            read[part] += (key, evidence.visit.number) in evidence.assessments
    mine = {domain.name for domain in plan.domains}
    return Counter(
        {part: size for part, size in sizes.most_common() if part[1] in mine and 2 * read[part] < loads[part]}
    )


@contextmanager
def _workers(evaluator: Evaluator, count: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(count, get_context("fork"), _inherit, (evaluator,))
    # To search the objects that it shares with the others, each process would copy every page of them.
    gc.freeze()
    try:
        yield pool
    finally:
        gc.unfreeze()
        pool.shutdown(cancel_futures=True)


def _inherit(evaluator: Evaluator) -> None:
    global _inherited, _worth_asking
    _inherited, plan = evaluator, evaluator.run.plan
    records = evaluator.run.evidence.records.values()
    with_large_output = {record.step.purpose for record in records if sum(record.sizes) >= _LARGE_BYTES}
    _worth_asking = {
        check.name
        for check in evaluator.checks
        # What a plugin keeps of a step may not survive the way back from a worker.
        if check.name in BUILT_IN.checks and not check.of_site and check.phase not in _BEFORE_FORKING
        if check.needs is not Needs.READING or check.name in with_large_output
    }
    # A worker lacks the findings of the others, and would end a soak over a fault that is already known.
    evaluator.run.plan = replace(plan, scope=replace(plan.scope, keep_going=True))


def _read(part: _Part) -> _Read:
    (is_soak, name), run = part, _inherited.run
    known = set(run.evidence.assessments)
    for check in _inherited.checks:
        if check.name in _worth_asking and (check.phase is Phase.SOAK) == is_soak:
            _inherited.rehearse(check, run.plan.domain_of[name])
    fresh = run.evidence.assessments.keys() - known
    return {key: (run.evidence.assessments[key][0], list(run.evidence.assessments[key][1])) for key in fresh}
