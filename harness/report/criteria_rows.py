"""The rows of the report's Criteria: each limit, with the checks that it judged and the values that they used."""

from collections import defaultdict
from dataclasses import dataclass

from harness.model.criteria import Limit
from harness.model.finding import Finding
from harness.model.results import Results


@dataclass(frozen=True)
class Row:
    name: str
    limit: Limit | None
    """None where a check takes its limit from the method or the hardware."""
    checks: list[str]
    applied: list[float]
    """The values that findings were judged at, lowest first, unless all are the limit's own."""
    example: Finding | None


def criterion_of(finding: Finding) -> str:
    """The name of the row that explains its limit. A limit that is not among the criteria's goes by its check."""
    return "" if finding.limit is None or finding.basis is None else finding.criterion or finding.check


def rows(results: Results) -> list[Row]:
    judged: dict[str, list[Finding]] = defaultdict(list)
    for finding in filter(criterion_of, results.findings):
        judged[criterion_of(finding)].append(finding)

    def row(name: str) -> Row:
        limit, own = results.limits.get(name), judged[name]
        values = {finding.limit for finding in own if finding.limit is not None}
        as_written = limit is not None and values <= {limit.fail, limit.warn}
        checks = list(dict.fromkeys(finding.check for finding in own))
        return Row(name, limit, checks, [] if as_written else sorted(values), next(iter(own), None))

    return [row(name) for name in dict.fromkeys((*results.limits, *judged))]
