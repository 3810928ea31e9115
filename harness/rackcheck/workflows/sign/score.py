"""Judges a run's evidence again, by its own criteria or by others."""

import os
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from rackcheck.model.criteria import Criteria
from rackcheck.model.plan import Rescored
from rackcheck.store import criteria_file, settings
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows import results as run_results
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.run.visit import Concluded
from rackcheck.workflows.site.ledger import open_history


def score(path: Path, criteria: Path | None, out: Path | None, observer: Observer | None = None) -> Concluded:
    return score_by(path, criteria_file.load_criteria(criteria) if criteria else None, criteria, out, observer)


def score_by(
    path: Path, criteria: Criteria | None, source: Path | None, out: Path | None, observer: Observer | None
) -> Concluded:
    """`source` is the file that the criteria came from. With no criteria, the run's own judge it."""
    folder = RunFolder.open(path)
    if criteria or out or folder.is_sealed:
        plan = folder.plan()
        other = criteria or plan.criteria
        if criteria:
            settings.check_fit(plan.site, criteria, source or path)
        scope = plan.scope
        first = scope.rescored or Rescored(scope.id, plan.criteria.digest)
        scope = replace(scope, id=f"{first.run}-scored-{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3], rescored=first)
        folder = folder.copy_inputs(out or path.absolute().parent / scope.id)
        folder.freeze(replace(plan, criteria=other, scope=scope), source)
        # What a retest carries is judged by the same criteria.
        ancestor = folder.parent
        while ancestor:
            ancestor.freeze(replace(ancestor.plan(), criteria=other), source)
            ancestor = ancestor.parent
    plan = folder.plan()
    site = SiteFile(folder.site_file(), "", plan.site, plan.criteria)
    # A copy counts once it is signed or waived, and a run that was moved is found again.
    if site.runs.is_dir() and os.access(site.runs, os.W_OK):
        open_history(site).enrol(folder)
    with folder.locked():
        run_results.discard_summaries(folder)
        contents = run_results.open_contents(folder, keeping_summaries=True)
        with run_results.on_every_core(contents, observer) if observer else nullcontext():
            return Concluded(folder, run_results.conclude(folder, contents))
