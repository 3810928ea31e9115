"""What a retest takes over from its parent run, for the racks and phases that it does not load again."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from rackcheck.model.artifacts import Agreed, Artifact, FreshFigure, Measurement, Trained, Untested
from rackcheck.model.finding import Finding, Phase, Place, Status, host_of, is_within
from rackcheck.model.plan import Plan
from rackcheck.sdk.check import Needs
from rackcheck.sdk.context import Context
from rackcheck.sdk.facts import Fact


@dataclass(frozen=True)
class CheckResult:
    """What one check said of one domain, or of the site."""

    check: str
    domain: str | None
    findings: tuple[Finding, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    facts: tuple[Fact, ...] = ()
    provisional: bool = False
    """It is only news: the check has not ended, and will report the same again."""


CheckResults = Mapping[tuple[str, str | None], CheckResult]
"""By check and domain."""


def carried(
    run: Context, parent: CheckResults, domain: str | None, redone: Set[str], fresh: list[Finding]
) -> CheckResult:
    """The parent's result of this check, less what concerns the racks in `redone` or has been measured afresh."""
    name, plan = run.check.name, run.plan
    if run.retest is None or run.check.needs is Needs.READING or (domain and redone):
        return CheckResult(name, domain)
    before = parent.get((name, domain))
    if before is None:
        return CheckResult(name, domain, artifacts=_newer_than_the_parent(run, domain, redone))
    measured, kept_racks = {finding.where for finding in fresh}, set(plan.scope.racks) - redone
    findings = []
    for finding in before.findings:
        racks = tuple(rack for rack in finding.racks or () if rack in kept_racks)
        if finding.racks:
            is_kept = bool(racks)
        else:
            is_kept = finding.where not in measured and _can_carry_for_the_fabric(plan, finding.where, redone)
        if is_kept and not _was_of_a_repaired_nic(run, parent, finding):
            evidence = tuple(f"parent/{path}" for path in finding.evidence)
            findings.append(replace(finding, racks=racks, carried=True, evidence=evidence))
    artifacts = [item for item in before.artifacts if not _is_outdated(item, redone, measured)]
    return CheckResult(name, domain, tuple(findings), tuple(artifacts))


def _can_carry_for_the_fabric(plan: Plan, where: str, redone: Set[str]) -> bool:
    """Whether no rack that took part is loaded again. A unit, or the site, counts as all the racks."""
    spanned = {rack for name in Place.of(where).members for rack in plan.racks_at(name) or plan.scope.racks}
    return redone.isdisjoint(spanned) and not plan.reaches_outside(where)


def _is_outdated(item: Artifact, redone: Set[str], measured: Set[str]) -> bool:
    if not isinstance(item, Measurement | FreshFigure | Untested | Agreed | Trained):
        return False
    if isinstance(item, Measurement | Trained) and item.where in measured:
        return True
    return not redone.isdisjoint(item.racks) if item.racks else bool(redone)


def _newer_than_the_parent(run: Context, domain: str | None, redone: Set[str]) -> tuple[Untested, ...]:
    """A check that rackcheck has gained since the parent ran has nothing to carry."""
    own = run.plan.domain_of[domain].racks if domain else run.plan.scope.racks
    racks = tuple(rack for rack in own if rack not in redone)
    if not racks or run.dry_run:
        return ()
    reason = "its phase is carried from a run that was made before it"
    return (Untested(run.check.name, reason, racks, added_since=True),)


def _was_of_a_repaired_nic(run: Context, parent: CheckResults, finding: Finding) -> bool:
    """A NIC that was known to be bad only warned in the soak. Once it passes, that warning is history."""
    if finding.phase is not Phase.SOAK or finding.status is not Status.WARN or Place.of(finding.where).nic is None:
        return False

    def is_bad(findings: Iterable[Finding]) -> bool:
        of_the_nic = (each for each in findings if is_within(each.part or "", finding.where))
        return any(each.status not in (Status.PASS, Status.WARN) for each in of_the_nic)

    before = (each for result in parent.values() for each in result.findings)
    return is_bad(before) and not is_bad(run.found(run.plan.domain_of[host_of(finding.where)]))
