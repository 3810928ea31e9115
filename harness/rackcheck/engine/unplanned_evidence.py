"""Judges the records that no check asked for: imports, and steps that a later visit set aside."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from rackcheck.checks import imported
from rackcheck.checks.soak import burn, host
from rackcheck.checks.training import launch as training
from rackcheck.engine.carrying import CheckResult
from rackcheck.engine.evaluator import Evaluator
from rackcheck.engine.normalize import normalize
from rackcheck.model.artifacts import Artifact
from rackcheck.model.finding import Finding, Place, Status
from rackcheck.model.site import FABRIC
from rackcheck.model.step import ExitReason, Record
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import HasProblems
from rackcheck.tools import nccl_log, nvbandwidth
from rackcheck.tools.text import Code

# Any other exit may only follow from the interruption of a neighbour.
_CRASHES = [128 + number for number in (4, 6, 7, 8, 11)]
"""How a Linux shell reports SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV."""


def judge_unplanned(evaluator: Evaluator) -> None:
    state = evaluator.state
    covered: dict[str, set[str]] = defaultdict(set)
    for record in [record for key, record in state.evidence.records.items() if key not in state.trail.used]:
        if record.origin and record.step.ref.scope.members == ("import",):
            run = state.context(evaluator.checks[0])
            for index, judged in enumerate(list(imported.judge(run, record, record.origin))):
                covered[judged.check].update(judged.trays)
                findings = [item for item in judged.items if isinstance(item, Finding)]
                named = [replace(f, message=f"{record.origin.file}: {f.message}") if f.message else f for f in findings]
                artifacts = [item for item in judged.items if not isinstance(item, Finding)]
                _keep(evaluator, record, index, judged.check, named, artifacts)
        elif record.step.kind.is_load and record.step.purpose in evaluator.registry.checks:
            _keep(evaluator, record, 0, record.step.purpose, _never_hidden(evaluator.view, record), [])
    # An import of a whole rack answers for the step that was due.
    for key, result in evaluator.results.items():
        if trays := covered.get(result.check):
            whole = {domain.name for domain in state.plan.domains if trays.issuperset(domain.trays)}
            kept = (
                f
                for f in result.findings
                if f.status is not Status.SKIPPED or not whole.issuperset(Place.of(f.where).members)
            )
            evaluator.results[key] = replace(result, findings=tuple(kept))


def _keep(
    evaluator: Evaluator, record: Record, index: int, check: str, findings: list[Finding], artifacts: list[Artifact]
) -> None:
    stamped = [
        replace(finding, evidence=record.files)
        for finding in normalize(evaluator.state.context(evaluator.registry.checks[check]), findings)
    ]
    evaluator.keep(CheckResult(f"{record.step.key} {index}", None, tuple(stamped), tuple(artifacts)))


def _never_hidden(run: Context, record: Record) -> list[Finding]:
    """Wrong values, hangs, crashes and a failed burn stand, whatever was measured afterwards."""
    findings = burn.failures_in(run, record)
    domains = {run.plan.domain_of[host].name for host in record.step.hosts}
    findings += training.failures_in(run, record, min(domains) if len(domains) == 1 else FABRIC)
    findings += host.failures_in(run, record)
    parsers: tuple[Callable[[str], HasProblems], ...] = (nccl_log.summarise, nvbandwidth.parse)
    for parse in parsers:
        for tray, parsed in run.evidence.parsed(record, parse, with_stderr=True).items():
            where = tray or (min(domains) if len(domains) == 1 else FABRIC)
            if any(problem.code is Code.WRONG_VALUES for problem in parsed.value.problems):
                findings.append(
                    Finding(Status.FAIL, where, f"{record.step.key} gave wrong values", cause="wrong-values")
                )
            elif parsed.exit.ending is ExitReason.TIMED_OUT:
                findings.append(Finding(Status.ERROR, where, f"{record.step.key} hung", cause="hang"))
            elif parsed.exit.ending is ExitReason.EXITED and parsed.exit.code in _CRASHES:
                findings.append(Finding(Status.ERROR, where, f"{record.step.key}: {parsed.exit_error}", cause="crash"))
    return list(dict.fromkeys(findings))
