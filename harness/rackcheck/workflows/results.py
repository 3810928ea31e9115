"""From a run folder to its results and report, as today's judge finds them."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

from rackcheck.engine import catalogue
from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.judge import Contents, judge, start_evaluator
from rackcheck.engine.planner import requirements_of
from rackcheck.engine.stored_findings import judge_digest
from rackcheck.ledger.events import RunEvents, events_of
from rackcheck.model.plan import Plan
from rackcheck.model.profile import POLICIES
from rackcheck.model.requirements import Requirements
from rackcheck.model.results import Results
from rackcheck.model.site import Site
from rackcheck.model.step import Record, Visit
from rackcheck.report.exports import junit
from rackcheck.sdk.evidence import Evidence
from rackcheck.sdk.summaries import Summaries
from rackcheck.store import attachments, files, seal
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.pages import write_pages

JUNIT = "junit.xml"
SUMMARIES = "summaries.sqlite"
BYTES_FOR_A_WORKER = 128 * 2**20
"""A worker takes half a second to start, so a run gets one for each so much output."""
_WORTH_SPREADING = 32
"""The steps of one command go to the workers if they hold one part in so many of a worker's share."""


def open_contents(folder: RunFolder, keeping_summaries: bool = False) -> Contents:
    """Opens a run for judging. Only a command that holds its lock may keep summaries; signing trusts none."""
    plan, path = folder.plan(), folder.path / SUMMARIES
    visits = folder.visits() or [Visit(1, plan.scope.started)]
    summaries = Summaries(folder, path, judge_digest()) if keeping_summaries and not path.is_symlink() else None
    evidence = Evidence(folder, folder.records(), visits, summaries)
    parent = open_contents(folder.parent, keeping_summaries) if folder.parent else None
    return Contents(plan, evidence, parent, attachments.listed(folder.path))


def discard_summaries(folder: RunFolder | None) -> None:
    """Deletes the stored summaries of a run and of its parents, which are no part of what is sealed."""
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
    write_pages(folder.path, results)
    if (folder.path / JUNIT).exists():
        files.write(folder.path / JUNIT, junit.render(results))


def has_work_left(contents: Contents) -> bool:
    """Whether another visit could add anything: a step is lacking, or one was cut short, or trays were unavailable."""
    evaluator = start_evaluator(contents)
    return evaluator.can_resume(evaluator.finish())


_CACHE = ".judged"
"""A folder beside the runs, and so outside every seal. It can be deleted."""


def results_today(folder: RunFolder) -> Results:
    """The stored results if this judge made them. Otherwise the evidence is judged again. Nothing is written."""
    stored = folder.results()
    return stored if stored.judge == judge_digest() else judge(open_contents(folder).beside(stored))


def results_to_show(folder: RunFolder) -> tuple[Results, bool]:
    """The stored results, which are what was signed, unless today's verdicts differ. It also says which it gives."""
    stored, today = folder.results(), results_today(folder)
    if stored.verdicts != today.verdicts:
        return today, False
    # What only the pages show comes from the same evidence, and another release may not have stored it.
    racks = {name: replace(rack, soaks=today.racks[name].soaks) for name, rack in stored.racks.items()}
    return replace(
        stored, racks=racks, soak_series=today.soak_series, fleet=today.fleet, published=today.published
    ), True


def events_in(folder: RunFolder, results: Results) -> RunEvents:
    plan = Plan(folder.site(), folder.criteria(), folder.scope())
    return events_of(
        results, plan.site, catalogue_for(plan.site), seal.signers(folder.path), folder.path.name, requirements_in(plan)
    )


def requirements_in(plan: Plan) -> Requirements:
    return requirements_of(plan.site, plan.criteria, plan.scope.limits)


@dataclass(frozen=True)
class SiteReader:
    """Reads the runs in a site's runs folder. Each that another judge concluded is judged again only once."""

    site: Site
    read_only: bool = False

    @property
    def stamp(self) -> str:
        return " ".join((judge_digest(), *catalogue.loaded(self.site.plugins), ""))

    def read(self, run: RunFolder) -> tuple[Results, RunEvents]:
        results = self.results(run)
        return results, events_in(run, results)

    def results(self, run: RunFolder) -> Results:
        """A run that is still going, or was killed, is judged as far as it has come."""
        if not run.has_results:
            return judge_folder(run)
        path, stamp = run.path.parent / _CACHE / f"{run.path.name}.json.gz", (self.stamp + run.stamp()).encode()
        if cached := _cached(path, stamp):
            return cached
        stored = run.results()
        if stored.judge == judge_digest():
            return stored
        results = judge(open_contents(run).beside(stored))
        # Of a nightly run, the index holds all that is needed.
        if not self.read_only and not POLICIES[results.profile].in_service:
            with suppress(OSError):
                files.write(path, gzip.compress(stamp + b"\n" + files.to_json(results, None), 1), durable=False)
        return results


def _cached(path: Path, stamp: bytes) -> Results | None:
    with suppress(OSError, EOFError, zlib.error, ValueError), gzip.open(path) as file:
        if file.readline() == stamp + b"\n":
            return files.from_json(file.read(), Results)
    return None
