"""Runs a check a second time, on later evidence. What is judged before a load is judged after it, by the same rule."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rackcheck.model.artifacts import Artifact
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import Check, CheckOutput
from rackcheck.sdk.context import Context
from rackcheck.sdk.facts import Fact


def due(run: Context, names: Iterable[str]) -> list[Check]:
    """Those of the checks that the run has."""
    return [run.registry.checks[name] for name in names if name in run.plan.scope.checks]


def output_of(later: Context, domain: Domain) -> list[Finding | Artifact | Fact]:
    """What a check that only reads says now. Many are run under one name, so each finding names its own reading."""
    output, step_id = later.with_its_step(lambda: list(later.check.judge(later, domain)))
    return [replace(each, shown_in=each.shown_in or step_id) if isinstance(each, Finding) else each for each in output]


def on_later_readings(run: Context, domain: Domain, checks: Iterable[Check], label: str) -> Iterator[Finding]:
    """What is new in the readings of this label. It asks for those that have not been taken."""
    for check in checks:
        yield from news_in(run, domain, check, output_of(run.again(check, domain, label), domain))


def on_stored_readings(run: Context, domain: Domain, checks: Iterable[Check], label: str) -> Iterator[Finding]:
    """The same, for readings that another check has asked for, and whose gaps it reports."""
    for check in checks:
        found = output_of(run.again(check, domain, label).aside(), domain)
        yield from (each for each in news_in(run, domain, check, found) if each.status in (Status.FAIL, Status.WARN))


def news_in(run: Context, domain: Domain, check: Check, output: CheckOutput) -> Iterator[Finding]:
    """What a check now has against a domain, less what the run had found already or has a waiver for."""
    known = {(each.where, each.cause, each.metric, each.status) for each in run.found(domain) if each.cause}
    for finding in output:
        if not isinstance(finding, Finding) or finding.status is Status.PASS or finding.racks == ():
            continue
        finding = replace(finding, cause=finding.cause or check.cause)
        # An error that all the trays share was reported for the domain.
        places = (finding.where, domain.name) if finding.status is Status.ERROR else (finding.where,)
        is_known = any((where, finding.cause, finding.metric, finding.status) in known for where in places)
        if finding.status is Status.SKIPPED:
            yield finding
        elif not is_known and not run.is_waived(replace(finding, check=check.name)):
            yield replace(finding, message=f"after the load, {finding.message}", weight=0)
