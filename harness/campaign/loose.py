"""Judges the records that no check asked for: imports, and steps that a later visit set aside."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from harness.campaign.stamping import stamp
from harness.campaign.walk import Piece, Walk
from harness.checks import burn, imported
from harness.checks.catalogue import CHECKS
from harness.checks.readings import HasProblems
from harness.checks.run import Run
from harness.model.exhibits import Exhibit
from harness.model.finding import Finding, Status
from harness.model.site import FABRIC
from harness.model.step import Ending, Record
from harness.tools import nccl_log, nvbandwidth
from harness.tools.text import Code

# Any other exit may only follow from the interruption of a neighbour.
_CRASHES = [128 + number for number in (4, 6, 7, 8, 11)]
"""How a Linux shell reports SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV."""


def judge_loose(walk: Walk) -> None:
    run = walk.run
    covered: dict[str, set[str]] = defaultdict(set)
    for record in [record for key, record in run.evidence.records.items() if key not in run.used]:
        if record.origin and record.step.id.startswith("import/"):
            run.begin(walk.checks[0])
            for index, judged in enumerate(list(imported.judge(run, record, record.origin))):
                covered[judged.check].update(judged.trays)
                findings = [item for item in judged.items if isinstance(item, Finding)]
                named = [replace(f, message=f"{record.origin.file}: {f.message}") if f.message else f for f in findings]
                _keep(
                    walk,
                    record,
                    index,
                    judged.check,
                    named,
                    [item for item in judged.items if not isinstance(item, Finding)],
                )
        elif record.step.via.is_load and record.step.purpose in CHECKS:
            _keep(walk, record, 0, record.step.purpose, _never_hidden(run, record), [])
    # An import of a whole rack answers for the step that was due.
    for key, piece in walk.pieces.items():
        if trays := covered.get(piece.check):
            whole = {domain.name for domain in run.plan.domains if trays.issuperset(domain.trays)}
            kept = (
                f for f in piece.findings if f.status is not Status.SKIPPED or not whole.issuperset(f.where.split("+"))
            )
            walk.pieces[key] = replace(piece, findings=tuple(kept))


def _keep(walk: Walk, record: Record, index: int, check: str, findings: list[Finding], exhibits: list[Exhibit]) -> None:
    stamped = [replace(finding, evidence=record.files) for finding in stamp(walk.run, CHECKS[check], findings)]
    walk.keep(Piece(f"{record.step.key} {index}", None, tuple(stamped), tuple(exhibits)))


def _never_hidden(run: Run, record: Record) -> list[Finding]:
    """Wrong values, hangs, crashes and a failed burn stand, whatever was measured afterwards."""
    findings = burn.failures_in(run, record)
    domains = {run.plan.domain_of[host].name for host in record.step.hosts}
    parsers: tuple[Callable[[str], HasProblems], ...] = (nccl_log.parse_text, nvbandwidth.parse)
    for parse in parsers:
        for host, parsed in run.evidence.parsed(record, parse, with_stderr=True).items():
            where = host or (min(domains) if len(domains) == 1 else FABRIC)
            if any(problem.code is Code.WRONG_VALUES for problem in parsed.value.problems):
                findings.append(
                    Finding(Status.FAIL, where, f"{record.step.key} gave wrong values", cause="wrong-values")
                )
            elif parsed.exit.ending is Ending.TIMED_OUT:
                findings.append(Finding(Status.ERROR, where, f"{record.step.key} hung", cause="hang"))
            elif parsed.exit.ending is Ending.EXITED and parsed.exit.code in _CRASHES:
                findings.append(Finding(Status.ERROR, where, f"{record.step.key}: {parsed.trouble}", cause="crash"))
    return list(dict.fromkeys(findings))
