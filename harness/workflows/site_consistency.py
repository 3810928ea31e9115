"""Each accepted domain against all others, from the stored figures, so that the first delivery at last has peers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import median

from harness.checks.compute import racks
from harness.checks.scale_up import curve
from harness.model.artifacts import Measurement
from harness.model.criteria import Criteria
from harness.model.finding import Finding, Status, phase_of
from harness.model.results import Results
from harness.sdk.statistics import noise_of, percent_below, threshold
from harness.store import criteria_file


def compare_all(criteria: Criteria, accepted: Mapping[str, Results]) -> Iterator[Finding]:
    """`accepted` gives the run that accepted each rack."""
    by_domain = {results.racks[rack].domain: results for rack, results in accepted.items()}
    if len(by_domain) < 2:
        return
    groups: dict[tuple[str, str], dict[str, Measurement]] = defaultdict(dict)
    for domain, results in by_domain.items():
        for figure in (figure for figure in results.figures if figure.where == domain and _limit_of(figure)):
            groups[figure.name, figure.setup][domain] = figure
    for group in groups.values():
        noise = noise_of(criteria, group.values())
        for domain, figure in group.items():
            finding = _against(criteria, figure, [other for other in group.values() if other is not figure], noise)
            excused = finding.status is Status.FAIL and _was_waived(by_domain[domain], figure)
            yield replace(
                finding,
                status=Status.WAIVED if excused else finding.status,
                racks=figure.racks,
                check=figure.name,
                phase=phase_of(figure.name),
            )


def _limit_of(figure: Measurement) -> str | None:
    if figure.path:
        return "consistency.rack"
    return racks.LIMIT if figure.name in racks.FIGURES else curve.LIMITS.get(figure.name)


def _against(criteria: Criteria, figure: Measurement, others: list[Measurement], noise: float) -> Finding:
    if not others:
        return Finding(Status.WARN, figure.where, f"{figure.name} has no peer that was measured with the same settings")
    limit = (criteria_file.newer_limits(criteria) | criteria.limits)[str(_limit_of(figure))]
    alike = [other for other in others if other.software == figure.software]
    decisive = len(alike) + 1 >= criteria.method.racks_to_compare
    peers = alike if decisive else others
    gap = percent_below(figure.value, median(peer.value for peer in peers))
    is_time = figure.name in curve.LIMITS
    side = "below" if gap > 0 else "above"
    gap = -gap if is_time else gap
    edge = threshold(criteria, limit.fail, noise, len(figure.samples), sum(len(peer.samples) for peer in peers))
    status = Status.FAIL if decisive else Status.WARN
    message = f"{figure.name} is {abs(gap):.1f}% {side} {len(peers)} peers"
    message += "" if peers == alike else ", not all on the same software"
    return Finding(Status.PASS if gap <= edge else status, figure.where, message, gap, edge, "%", limit.basis)


def _was_waived(results: Results, figure: Measurement) -> bool:
    return any(
        figure.name in (finding.check, finding.metric)
        for finding in results.findings
        if finding.status is Status.WAIVED and finding.where == figure.where
    )
