"""The table of a trial: what each program made of its first launch at the site."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackcheck.model.artifacts import ProgramVersion
from rackcheck.model.finding import UNREAD, Finding, Phase, Status
from rackcheck.model.plan import Plan
from rackcheck.model.results import Tried
from rackcheck.model.step import Record
from rackcheck.tools.commands import family_of, program_of


def table_of(
    plan: Plan, records: Sequence[Record], findings: Sequence[Finding], versions: Sequence[ProgramVersion]
) -> Iterator[Tried]:
    steps: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if program := program_of(plan.site, record.step):
            steps[program].append(record)
    for program, own in steps.items():
        files, loads = {file for each in own for file in each.files}, [each for each in own if each.step.kind.is_load]
        citing = [each for each in findings if not files.isdisjoint(each.evidence)]
        unread = (each for each in citing if each.cause in UNREAD and each.program in ("", family_of(program)))
        has_run = all(end.code == 0 for each in own for end in each.exits.values())
        checks = {each.step.purpose for each in loads}
        figure = _figure([each for each in citing if each.check in checks and each.phase is not Phase.PREFLIGHT])
        yield Tried(
            program,
            next((each.version for each in versions if each.program == family_of(program)), ""),
            is_understood=not any(unread) if has_run else None,
            figure=figure,
            seconds=round(sum(each.seconds for each in loads or own), 1),
            planned_s=round(sum(each.step.command.typical_s for each in loads), 1) if loads else None,
        )


def _figure(findings: Sequence[Finding]) -> Finding | None:
    """The worst, or else the first that has a limit. The soak's is only its length."""
    measured = [each for each in findings if each.value is not None and each.unit != "h"]
    in_order = sorted(
        measured, key=lambda each: (each.status is Status.PASS, each.limit is None, each.phase is Phase.SOAK)
    )
    return next(iter(in_order), None)
