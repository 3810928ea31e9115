"""Reads a stored run's evidence on every core, which is most of the work of judging it.

Forked workers each read one piece of a domain's evidence, and hand back only what the checks made of each load step
and large reading. The evaluator asks every check itself, as ever, and finds them already read. So the results cannot
differ.
"""

import gc
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing import get_context

from harness.checks.soak import stored
from harness.checks.soak.cycles import LOAD
from harness.engine.catalogue import BUILT_IN
from harness.engine.evaluator import BeforeCheck, Evaluator
from harness.model.finding import Phase, phase_of
from harness.model.plan import Domain
from harness.sdk.check import Check, Needs

WORTH_A_FORK_BYTES = 2**25
_LARGE_BYTES = 2**20
"""Workers skip a check that puts on no load and has no output this large. Such a check hands nothing back, so the
evaluator would parse its readings a second time."""
_BEFORE_FORKING = (Phase.PREFLIGHT, Phase.INVENTORY)
"""They are quick, and tell the checks after them which trays the run holds."""
_Part = tuple[bool, str]
"""Whether it is the soak or what comes before it, and the domain's name."""
_Piece = Callable[[], None]
_Read = dict[tuple[str, int], tuple[object, list[str]]]
"""Assessments, each with the keys of its records."""
_inherited: tuple[Evaluator, dict[_Part, list[_Piece]]]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def read_ahead(tell: Callable[[float], None], evaluator: Evaluator) -> Iterator[BeforeCheck]:
    """What the evaluator is to call before each check. `tell` hears the share of the reading that is done."""
    sizes, evidence = _unread(evaluator), evaluator.run.evidence
    total, futures = 1 + sizes.total(), defaultdict[_Part, list[Future[_Read]]](list)
    to_fork = sizes.total() >= WORTH_A_FORK_BYTES and cores() > 1

    def before(check: Check, domain: Domain | None) -> None:
        nonlocal to_fork
        if check.phase in _BEFORE_FORKING:
            return
        # Where the machine allows no more processes, the evaluator reads the rest itself.
        with suppress(OSError, BrokenExecutor):
            if to_fork:
                to_fork, pieces = False, _pieces(evaluator, list(sizes))
                pool = stack.enter_context(_workers(evaluator, pieces))
                for part, own in pieces.items():
                    futures[part] += (pool.submit(_read, part, index) for index in range(len(own)))
            if domain and (part := (check.phase is Phase.SOAK, domain.name)) in sizes:
                del sizes[part]
                for future in futures.pop(part, ()):
                    for key, (value, records) in future.result().items():
                        evidence.assessments[key] = value, {each: evidence.records[each] for each in records}
                tell(1 - (1 + sizes.total()) / total)

    with ExitStack() as stack:
        tell(0)
        yield before


def _unread(evaluator: Evaluator) -> Counter[_Part]:
    """The bytes of each part that has load steps still to be read, in the order in which the evaluator needs them."""
    plan, evidence = evaluator.run.plan, evaluator.run.evidence
    sizes, loads, read = Counter[_Part](), Counter[_Part](), Counter[_Part]()
    for key, record in evidence.records.items():
        step = record.step
        if step.purpose in BUILT_IN.checks:
            part = phase_of(step.purpose) is Phase.SOAK, str(step.ref.scope)
            sizes[part] += sum(record.sizes)
            loads[part] += step.via.is_load
            read[part] += (key, evidence.visit.number) in evidence.assessments
    parts = ((is_soak, domain.name) for is_soak in (False, True) for domain in plan.domains)
    return Counter({part: sizes[part] for part in parts if 2 * read[part] < loads[part]})


def _pieces(evaluator: Evaluator, parts: list[_Part]) -> dict[_Part, list[_Piece]]:
    """What comes before a domain's soak is one piece. The soak is many, so that a few racks keep many cores busy."""
    run = evaluator.run
    with_large_output = {each.step.purpose for each in run.evidence.records.values() if sum(each.sizes) >= _LARGE_BYTES}
    worth_asking = [
        check
        for check in evaluator.checks
        # What a plugin keeps of a step may not survive the way back from a worker.
        if check.name in BUILT_IN.checks and not check.of_site and check.phase not in (*_BEFORE_FORKING, Phase.SOAK)
        if check.needs is not Needs.READING or check.name in with_large_output
    ]

    def rehearse(domain: Domain) -> None:
        for check in worth_asking:
            evaluator.rehearse(check, domain)

    return {
        (is_soak, name): [*stored.pieces(run, domain)] if is_soak else [partial(rehearse, domain)]
        for is_soak, name in parts
        for domain in [run.plan.domain_of[name]]
    }


@contextmanager
def _workers(evaluator: Evaluator, pieces: dict[_Part, list[_Piece]]) -> Iterator[ProcessPoolExecutor]:
    count = min(cores(), sum(map(len, pieces.values())))
    pool = ProcessPoolExecutor(count, get_context("fork"), _inherit, (evaluator, pieces))
    # To search the objects that it shares with the others, each process would copy every page of them.
    gc.freeze()
    try:
        yield pool
    finally:
        gc.unfreeze()
        pool.shutdown(cancel_futures=True)


def _inherit(evaluator: Evaluator, pieces: dict[_Part, list[_Piece]]) -> None:
    global _inherited
    _inherited, plan = (evaluator, pieces), evaluator.run.plan
    # A worker lacks the findings of the others, and would close a gate over a fault that is already known.
    evaluator.run.plan = replace(plan, scope=replace(plan.scope, keep_going=True))


def _read(part: _Part, index: int) -> _Read:
    evaluator, pieces = _inherited
    evidence = evaluator.run.evidence
    known = len(evidence.assessments)
    evaluator.run.begin(BUILT_IN.checks[LOAD])
    with evidence.passing_readings():
        pieces[part][index]()
    fresh = islice(evidence.assessments.items(), known, None)
    return {key: (value, list(records)) for key, (value, records) in fresh}
