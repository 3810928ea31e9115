"""Compares every accepted rack with all the others, so that the first delivery at last has peers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from rackcheck.comparison.compare import Compared, compare
from rackcheck.comparison.references import Part, value_of
from rackcheck.comparison.rule import Limits, Rule
from rackcheck.comparison.statistics import percent_behind
from rackcheck.engine.catalogue import registry_for
from rackcheck.ledger.ledger import NOW, Ledger
from rackcheck.ledger.standing import standings
from rackcheck.model.artifacts import Measurement
from rackcheck.model.finding import Finding, Status, phase_of
from rackcheck.model.results import Results
from rackcheck.store import criteria_file

ResultsOf = Callable[[str], Results]
"""Gives a run's results by its id."""


def compare_accepted(ledger: Ledger, results_of: ResultsOf) -> tuple[Finding, ...]:
    """Each accepted rack against the others. Measuring a slow rack again with other settings does not make it level."""
    accepted = {}
    for standing in standings(ledger)[0]:
        if standing.basis and standing.is_accepted:
            accepted[standing.name] = results_of(standing.basis.run)
    findings = list(_compare_all(ledger, accepted))
    unsure = {(rack, each.check) for each in findings if each.status is Status.WARN for rack in each.racks or ()}
    for rack in sorted({rack for rack, _ in unsure} & accepted.keys()):
        for run in _earlier_acceptances(ledger, rack, accepted[rack].run):
            for finding in _compare_all(ledger, accepted | {rack: results_of(run)}):
                if finding.status is Status.FAIL and rack in (finding.racks or ()) and (rack, finding.check) in unsure:
                    message = f"{finding.message} in run {run}, and no comparable figure has cleared that"
                    findings.append(replace(finding, message=message))
    return tuple(findings)


def _earlier_acceptances(ledger: Ledger, rack: str, latest: str) -> Iterator[str]:
    """The other runs that have accepted a rack since it was last repaired."""
    repairs = [each.at for each in ledger.changes(rack) if each.change.is_repair and each.at < NOW]
    for run in ledger.runs:
        has_accepted = run.can_accept and rack in run.racks and run.racks[rack].verdict.is_acceptance
        if has_accepted and run.run != latest and all(repaired <= run.started for repaired in repairs):
            yield run.run


def _compare_all(ledger: Ledger, accepted: Mapping[str, Results]) -> Iterator[Finding]:
    """`accepted` gives the run that accepted each rack."""
    by_domain = {results.racks[rack].domain: results for rack, results in accepted.items()}
    if len(by_domain) < 2:
        return
    registry, criteria = registry_for(ledger.site), ledger.criteria
    limits = criteria_file.newer_limits(criteria) | criteria.limits
    for check in registry.checks.values():
        limits |= {name: limit for name, limit in check.limits.items() if limit}
    groups: dict[tuple[str, str], dict[str, Part]] = defaultdict(dict)
    for domain, results in by_domain.items():
        for figure in results.figures:
            if figure.where == domain and figure.name in registry.figures:
                best = _better_of_first_and_fresh(results, figure, registry.figures[figure.name].rule)
                groups[figure.name, figure.setup][domain] = Part(best, run=results.run)
    for (name, _), parts in groups.items():
        declared = registry.figures[name]
        for outcome in compare(list(parts.values()), declared.rule, Limits(criteria.method, limits[declared.limit])):
            figure = outcome.part.figure
            alone = Finding(Status.WARN, figure.where, f"{name} has no peer that was measured with the same settings")
            finding = replace(outcome.finding or alone, racks=figure.racks, check=name, phase=phase_of(name))
            if finding.status is Status.FAIL and _was_waived(by_domain[figure.where], figure):
                finding = replace(finding, status=Status.WAIVED)
            elif finding.status is Status.FAIL and _has_only_peers_of_its_own_run(outcome):
                finding = replace(finding, status=Status.WARN)
            yield finding


def _has_only_peers_of_its_own_run(outcome: Compared) -> bool:
    """That run has made the same comparison, with fresh launches at hand, and its verdict stands."""
    return outcome.gap is not None and all(peer.run == outcome.part.run for peer in outcome.gap.peers)


def _better_of_first_and_fresh(results: Results, figure: Measurement, rule: Rule) -> Measurement:
    """An unlucky first figure that its own run has cleared must not count against the rack again."""
    for measured in results.fresh_figures:
        if (measured.name, measured.where) == (figure.name, figure.where):
            fresh = replace(figure, samples=measured.samples)
            if percent_behind(value_of(figure, rule), value_of(fresh, rule), rule.worse) > 0:
                return fresh
    return figure


def _was_waived(results: Results, figure: Measurement) -> bool:
    return any(
        figure.name in (finding.check, finding.metric)
        for finding in results.findings
        if finding.status is Status.WAIVED and finding.where == figure.where
    )
