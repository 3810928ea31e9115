"""A stored run's results as today's judge finds them. Whatever decides anything uses these."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.engine import plugins
from harness.engine.catalogue import catalogue_for
from harness.engine.due_checks import requirements_of
from harness.engine.judge import judge
from harness.engine.judge_digest import judge_digest
from harness.ledger.events import RunEvents, events_of
from harness.model.plan import Plan
from harness.model.profile import POLICIES
from harness.model.requirements import Requirements
from harness.model.results import Results
from harness.model.site import Site
from harness.store import files, seal
from harness.store.run_folder import RunFolder
from harness.workflows.results import judge_folder, open_contents

_CACHE = ".judged"
"""A folder beside the runs, and so outside every seal. It can be deleted."""


def results_today(folder: RunFolder) -> Results:
    """The stored results if this judge made them. Otherwise the evidence is judged again. Nothing is written."""
    stored = folder.results()
    return stored if stored.judge == judge_digest() else judge(open_contents(folder).beside(stored))


def results_to_show(folder: RunFolder) -> tuple[Results, bool]:
    """The stored results, which are what was signed, unless today's verdicts differ. It also says which it gives."""
    stored, today = folder.results(), results_today(folder)
    return (stored, True) if stored.verdicts == today.verdicts else (today, False)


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
        return " ".join((judge_digest(), *plugins.loaded(self.site.plugins), ""))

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
