"""Verdicts and scores from findings."""

from collections.abc import Iterable, Sequence

from harness.model.finding import SOAK_LOAD, DataPath, Finding, Phase, Status, Verdict
from harness.model.plan import Plan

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
    if not own:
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


def score(findings: Sequence[Finding], path: DataPath) -> float | None:
    """The weighted mean of each check's worst figure as a percentage of its floor, so 100 is at the floors.

    A rack does not score well on the part of its tests that happened to run.
    """
    ratios: dict[str, tuple[float, float]] = {}
    for finding in findings:
        if finding.path is path and finding.weight and finding.value is not None and finding.limit:
            ratio = (finding.value / finding.limit, finding.weight)
            ratios[finding.check] = min(ratio, ratios.get(finding.check, ratio))
    weights = sum(weight for _, weight in ratios.values())
    mean = 100 * sum(ratio * weight for ratio, weight in ratios.values()) / weights if weights else None
    partial = any(f.phase == path.value and f.status in _UNMEASURED for f in findings)
    return None if mean is None or (partial and mean >= 100) else round(mean, 1)
