"""Says in the first minutes what the site lacks for the checks that are to come."""

from harness.model.finding import Finding, Phase, Status
from harness.model.plan import Domain
from harness.model.skips import is_skipped
from harness.sdk import out_of_reach
from harness.sdk.check import ACCEPTANCE, Check, CheckOutput, Needs, Stage, domain_check
from harness.sdk.context import Context


@domain_check("preflight.lacks", "tool-missing", profiles=ACCEPTANCE, optional=True, stage=Stage.AFTER_READINGS)
def lacks(run: Context, domain: Domain) -> CheckOutput:
    """The site has every program, right and access that the run's checks need, or names those checks under [skip].

    It only warns. The check that cannot run is what leaves the rack incomplete, so skipping or waiving that settles it.
    """
    to_come = _to_come(run, domain)
    found = [lack for _, lack in out_of_reach.undeclared(run.plan, to_come)]
    for check in to_come:
        if check.lacks and out_of_reach.unavailable(run.plan).isdisjoint(check.requires):
            found += check.lacks(run, domain)
    for lack in dict.fromkeys(found):
        yield Finding(Status.WARN, domain.name, lack.in_words, cause=lack.cause)


def _to_come(run: Context, domain: Domain) -> list[Check]:
    """A run of preflight alone looks ahead to a whole acceptance."""
    plan = run.plan
    if plan.scope.imported:
        return []
    phases = tuple(Phase) if plan.scope.phases == (Phase.PREFLIGHT,) else plan.scope.phases
    return [
        check
        for check in run.registry.checks.values()
        if check.phase in phases and plan.scope.profile in check.profiles
        if not is_skipped(plan.site.skip, check.name)
        if check.needs is Needs.READING or not run.carries(domain, check.phase)
    ]
