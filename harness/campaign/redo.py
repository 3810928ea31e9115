"""What a retest cannot carry over from its parent."""

from harness.checks.catalogue import CHECKS
from harness.checks.check import Needs
from harness.checks.repairs import disturb
from harness.checks.run import Redo
from harness.checks.units import HELD_BACK
from harness.model.finding import Finding, Phase, Status
from harness.model.plan import Plan
from harness.model.results import Results


def voided(plan: Plan, finding: Finding) -> list[tuple[str, Phase]]:
    """The domains that must be loaded again in the phase of a bad finding."""
    # The fabric's own tests run again with the racks that held them back, if there are any.
    held_back = finding.status is Status.SKIPPED and finding.message.startswith(HELD_BACK)
    if CHECKS[finding.check].needs is Needs.READING:
        return []
    return [
        (domain.name, finding.phase)
        for domain in plan.domains
        if set(domain.racks) & set(finding.racks or ()) or not (finding.racks or held_back)
    ]


def redo_after(plan: Plan, parent: Plan, before: Results) -> Redo:
    """What failed or was never measured, and what the stated repairs could have disturbed."""
    names = [domain.name for domain in plan.domains]
    redo = Redo({name: set() for name in names}, dict.fromkeys(names, 0.0), [], {a.where: a for a in before.assets})
    newly_due = [CHECKS[name] for name in plan.scope.checks if name not in parent.scope.checks]
    for name, phase in (
        *(each for finding in before.findings if not finding.status.good for each in voided(plan, finding)),
        *((name, check.phase) for check in newly_due if check.needs is not Needs.READING for name in names),
        *((own.name, Phase.SCALE_OUT) for own in plan.domains if own.unit != parent.domain_of[own.racks[0]].unit),
        *plan.scope.failed_since,
    ):
        redo.phases[name].add(phase)
        if phase is Phase.SOAK:
            redo.soak_hours[name] = plan.soak_hours
    for repaired in plan.scope.repairs:
        disturb(plan, redo, repaired)
    return redo
