"""Tells this judge from any other, and keeps the stored findings that it cannot make again."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from rackcheck import __version__
from rackcheck.engine.catalogue import registry_for
from rackcheck.model.artifacts import Measurement
from rackcheck.model.finding import FaultKind, Finding, Status
from rackcheck.model.plan import Plan
from rackcheck.model.results import Results
from rackcheck.sdk.check import Cause


@cache
def judge_digest() -> str:
    """A digest of rackcheck's own code. A version number alone would miss a correction made between releases."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(package.rglob("*.py"), key=str):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def unknown_checks(plan: Plan) -> tuple[str, ...]:
    """The run's checks that this judge lacks: those of a plugin that is not loaded, and any that were withdrawn."""
    known = registry_for(plan.site).checks
    return tuple(name for name in plan.scope.checks if name not in known)


def without_unknown_checks(plan: Plan) -> Plan:
    unknown = unknown_checks(plan)
    checks = tuple(name for name in plan.scope.checks if name not in unknown)
    return replace(plan, scope=replace(plan.scope, checks=checks)) if unknown else plan


def kept_findings(plan: Plan, stored: Results, fresh: Sequence[Finding], steps: set[str]) -> list[Finding]:
    """The stored findings of unknown checks. Where evidence has been lost, every stored failure is kept too."""
    known = registry_for(plan.site).checks
    is_damaged = any(finding.cause == "damaged-evidence" for finding in fresh)
    has_lost_evidence = is_damaged or any(step.key not in steps for step in stored.steps)
    found_again = {(finding.check, finding.where, finding.cause) for finding in fresh}
    kept = []
    for finding in stored.findings:
        is_lost_failure = (
            finding.status is Status.FAIL and (finding.check, finding.where, finding.cause) not in found_again
        )
        if not finding.earlier and (finding.check not in known or (has_lost_evidence and is_lost_failure)):
            kept.append(finding)
    return kept


def with_stored_causes(causes: Mapping[str, Cause], stored: Results) -> dict[str, Cause]:
    """Today's causes, and then those that only the stored punch list knows."""
    merged = dict(causes)
    for item in stored.diagnoses:
        cause = Cause(
            item.cause,
            item.action,
            confidence=item.confidence,
            runbook=item.runbook,
            hardware=item.kind is FaultKind.HARDWARE,
            steps=stored.runbooks.get(item.runbook, ""),
        )
        merged.setdefault(item.code, cause)
    for finding in stored.findings:
        if finding.cause:
            merged.setdefault(finding.cause, Cause(finding.cause, "Read its finding."))
    return merged


def kept_figures(plan: Plan, stored: Results) -> list[Measurement]:
    """The figures of unknown checks, each of which bears its check's name."""
    unknown = {finding.check for finding in stored.findings} - registry_for(plan.site).checks.keys()
    return [figure for figure in stored.figures if figure.name in unknown]
