"""What findings and steps add up to: verdicts, scores, and the hours that each rack was held and loaded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from rackcheck.model.finding import SOAK_LOAD, DataPath, Finding, Phase, Status, Verdict
from rackcheck.model.plan import Plan
from rackcheck.model.step import JOB, Record, StepKind

_UNMEASURED = (Status.SKIPPED, Status.INVALID, Status.ERROR)


def verdict_of(plan: Plan, findings: Sequence[Finding]) -> Verdict:
    statuses = {finding.status for finding in findings}
    if Status.FAIL in statuses:
        return Verdict.REJECTED
    if not findings or not all(status.good for status in statuses):
        return Verdict.INCOMPLETE
    if not plan.is_acceptance:
        return Verdict.PASSED
    return Verdict.ACCEPTED_WITH_WAIVERS if Status.WAIVED in statuses else Verdict.ACCEPTED


def fabric_verdict(plan: Plan, findings: Sequence[Finding], covers: tuple[str, ...]) -> Verdict | None:
    """Pairs of racks test the fabric too: it is not accepted while one is unmeasured, or on less than a whole unit."""
    own = [finding for finding in findings if not finding.racks]
    # A test of repaired trays sees the leaves, and loads no path between racks.
    if not own or (plan.scope.serviced and all(finding.status.good for finding in own)):
        return None
    unmeasured = [f for f in findings if f.phase is Phase.SCALE_OUT and f.status in _UNMEASURED]
    verdict = verdict_of(plan, [*own, *unmeasured])
    return Verdict.PASSED if verdict.is_acceptance and not covers else verdict


def waived_unmeasured(findings: Sequence[Finding], rack: str) -> Iterable[Finding]:
    """A waiver can excuse a figure or an error, but not a whole load phase without one measurement."""
    for phase in (Phase.SCALE_UP, Phase.SCALE_OUT, Phase.SOAK):
        own = [finding for finding in findings if finding.phase is phase]
        loads = [f for f in own if (f.check == SOAK_LOAD if phase is Phase.SOAK else f.path is DataPath(phase.value))]
        if any(f.status is Status.WAIVED for f in own) and not any(f.value is not None for f in loads):
            check = next(f.check for f in own if f.status is Status.WAIVED)
            yield Finding(
                Status.SKIPPED,
                rack,
                "a waiver cannot stand for a phase that measured nothing",
                racks=(rack,),
                check=check,
                phase=phase,
            )


def worst(findings: Iterable[Finding]) -> Status:
    return max((finding.status for finding in findings), key=lambda status: status.severity)


def scored_tests(findings: Sequence[Finding], path: DataPath) -> dict[str, tuple[float, float]]:
    """By check: its worst figure as a share of its floor, and its weight."""
    ratios: dict[str, tuple[float, float]] = {}
    for finding in findings:
        if finding.path is path and finding.weight and finding.value is not None and finding.limit:
            ratio = (finding.value / finding.limit, finding.weight)
            ratios[finding.check] = min(ratio, ratios.get(finding.check, ratio))
    return ratios


def score(findings: Sequence[Finding], path: DataPath) -> float | None:
    """The weighted mean of each check's worst figure as a percentage of its floor, so 100 is at the floors.

    A rack does not score well on the part of its tests that happened to run.
    """
    ratios = scored_tests(findings, path)
    weights = sum(weight for _, weight in ratios.values())
    mean = 100 * sum(ratio * weight for ratio, weight in ratios.values()) / weights if weights else None
    partial = any(f.phase == path.value and f.status in _UNMEASURED for f in findings)
    return None if mean is None or (partial and mean >= 100) else round(mean, 1)


_Spans = dict[str, list[tuple[datetime, datetime]]]


def hours_of(plan: Plan, records: Sequence[Record]) -> dict[str, tuple[float, float]]:
    """By rack: its held hours and its loaded hours. `records` are in the order in which they started."""
    held: _Spans = defaultdict(list)
    loaded: _Spans = defaultdict(list)
    visits: dict[int, list[Record]] = defaultdict(list)
    for record in records:
        visits[record.visit].append(record)
    for own in visits.values():
        since = {} if plan.uses_slurm else dict.fromkeys(plan.scope.racks, own[0].started)
        for record in own:
            kind = record.step.kind
            if not (kind.is_load or kind.changes_allocation):
                continue
            racks = {plan.site.rack_of[host].name for host in record.step.hosts}
            if kind.is_load:
                for rack in racks:
                    loaded[rack].append((record.started, record.ended))
            elif record.exits[JOB].code == 0 and kind is StepKind.ALLOCATE:
                since = dict.fromkeys(racks, record.ended) | since
            elif record.exits[JOB].code == 0:
                for rack in since.keys() & racks if kind is StepKind.RELEASE else since.keys() - racks:
                    held[rack].append((since.pop(rack), record.ended))
        ended = max(record.ended for record in own)
        for rack, start in since.items():
            held[rack].append((start, ended))
    return {rack: (_hours(held[rack]), _hours(loaded[rack])) for rack in plan.scope.racks}


def _hours(spans: Iterable[tuple[datetime, datetime]]) -> float:
    """Steps on different trays of a rack overlap, and that time counts once."""
    seconds, reached = 0.0, None
    for start, end in sorted(spans):
        start = max(start, reached or start)
        seconds, reached = seconds + max((end - start).total_seconds(), 0), max(end, start)
    return round(seconds / 3600, 3)
