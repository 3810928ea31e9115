"""From a run folder to its results and report."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context

from harness.engine.judge import Contents, judge, start_evaluator
from harness.engine.judge_digest import judge_digest
from harness.model.results import Results
from harness.model.step import Record, Visit
from harness.report import junit, page
from harness.sdk.evidence import Evidence
from harness.sdk.summaries import Summaries
from harness.store import attachments, files
from harness.store.run_folder import REPORT, RunFolder
from harness.workflows.observer import Observer

JUNIT = "junit.xml"
SUMMARIES = "summaries.sqlite"
BYTES_FOR_A_WORKER = 128 * 2**20
"""A worker takes half a second to start, so a run gets one for each so much output."""
_WORTH_SPREADING = 32
"""The steps of one command go to the workers if they hold one part in so many of a worker's share."""


def open_contents(folder: RunFolder, keeping_summaries: bool = False) -> Contents:
    """Only a command that holds the run's lock may keep summaries. Signing and verifying trust none."""
    plan, path = folder.plan(), folder.path / SUMMARIES
    visits = folder.visits() or [Visit(1, plan.scope.started)]
    summaries = Summaries(folder, path, judge_digest()) if keeping_summaries and not path.is_symlink() else None
    evidence = Evidence(folder, folder.records(), visits, summaries)
    parent = open_contents(folder.parent, keeping_summaries) if folder.parent else None
    return Contents(plan, evidence, parent, attachments.listed(folder.path))


def discard_summaries(folder: RunFolder | None) -> None:
    """They are no part of what is sealed."""
    while folder:
        (folder.path / SUMMARIES).unlink(missing_ok=True)
        folder = folder.parent


@contextmanager
def on_every_core(contents: Contents, observer: Observer) -> Iterator[None]:
    """While it lasts, a long run's output is summarised by worker processes, and the observer hears of it."""
    total = sum(sum(record.sizes) for each in contents.chain for record in each.evidence.records.values())
    workers, done = min(os.cpu_count() or 1, total // BYTES_FOR_A_WORKER), 0

    def spread(summarise: Callable[[Record], bytes], records: Sequence[Record]) -> Iterator[bytes]:
        nonlocal done
        if sum(sum(record.sizes) for record in records) * _WORTH_SPREADING < BYTES_FOR_A_WORKER:
            return
        # Where the machine allows no more processes, each step is summarised when it is asked for.
        with suppress(OSError, BrokenExecutor):
            for record, summary in zip(records, pool.map(summarise, records, chunksize=8), strict=True):
                done += sum(record.sizes)
                observer.working(f"Judging {contents.plan.scope.id}", min(done / total, 0.99))
                yield summary

    if workers < 2:
        yield
        return
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        for each in contents.chain:
            each.evidence.summaries.spread = spread
        yield


def judge_folder(folder: RunFolder) -> Results:
    return judge(open_contents(folder))


def conclude(folder: RunFolder, contents: Contents | None = None) -> Results:
    contents = contents or open_contents(folder)
    results = judge(contents)
    write_out(folder, contents, results)
    return results


def write_out(folder: RunFolder, contents: Contents, results: Results) -> None:
    for each in contents.chain:
        each.evidence.summaries.close()
    folder.write_results(results)
    files.write(folder.path / REPORT, page.render(results, files.runbooks()))
    if (folder.path / JUNIT).exists():
        files.write(folder.path / JUNIT, junit.render(results))


def has_work_left(contents: Contents) -> bool:
    """Whether another visit could add anything: a step is lacking, or one was cut short, or trays were unavailable."""
    evaluator = start_evaluator(contents)
    return evaluator.can_resume(evaluator.finish())
