"""From a run folder to its results and report."""

from functools import partial

from harness.engine.judge import Contents, judge, start_evaluator
from harness.engine.read_ahead import read_ahead
from harness.engine.work_left import could_add
from harness.model.results import Results
from harness.model.step import Visit
from harness.report import junit, page
from harness.sdk.evidence import Evidence
from harness.store import attachments, files
from harness.store.run_folder import REPORT, RunFolder
from harness.workflows import kept_readings
from harness.workflows.observer import Observer

JUNIT = "junit.xml"


def open_contents(folder: RunFolder, observer: Observer | None = None) -> Contents:
    """With an observer, judging them uses every core and tells how far it is. It then forks, so hold no connection."""
    plan = folder.plan()
    evidence = Evidence(folder, folder.records(), folder.visits() or [Visit(1, plan.scope.started)])
    parent = open_contents(folder.parent, observer) if folder.parent else None
    ahead = partial(read_ahead, partial(observer.working, f"Judging {plan.scope.id}")) if observer else None
    return Contents(plan, evidence, parent, attachments.listed(folder.path), ahead)


def judge_folder(folder: RunFolder) -> Results:
    return judge(open_contents(folder))


def conclude(folder: RunFolder, contents: Contents | None = None) -> Results:
    contents = contents or open_contents(folder)
    results = judge(contents)
    write_out(folder, results)
    kept_readings.keep(folder, contents)
    return results


def write_out(folder: RunFolder, results: Results) -> None:
    folder.write_results(results)
    files.write(folder.path / REPORT, page.render(results, files.runbooks()))
    if (folder.path / JUNIT).exists():
        files.write(folder.path / JUNIT, junit.render(results))


def has_work_left(contents: Contents) -> bool:
    """Whether another visit could add anything: a step is lacking, or one was cut short, or trays were unavailable."""
    evaluator = start_evaluator(contents)
    return could_add(evaluator, evaluator.finish())
