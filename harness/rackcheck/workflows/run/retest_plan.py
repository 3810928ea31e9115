"""Plans a retest from its parent run and the site's ledger."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from rackcheck.engine.catalogue import BUILT_IN, registry_for
from rackcheck.engine.planner import Options
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.retest_scope import Debt, debt_of, raised_conditions
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Source
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import SOAK_LOAD, Finding, Phase, Place, SkipReason, host_of
from rackcheck.model.plan import Plan, Repaired, is_skipped
from rackcheck.model.profile import Profile
from rackcheck.model.results import Results
from rackcheck.model.site import FABRIC


def options_for(parent: Plan, racks: Sequence[str], partners: Sequence[str]) -> Options:
    scope = parent.scope
    if scope.imported or scope.profile is Profile.NIGHTLY:
        raise InputError(
            f"{scope.id}: an imported or nightly run has no evidence to carry; leave out the run, or use rackcheck run"
        )
    if scope.is_partial:
        raise InputError(f"{scope.id}: a trial, or a run of chosen trays or checks, is not retested; run it again")
    phases = () if scope.has_every_phase else scope.phases
    return Options(scope.profile, phases, racks or scope.racks, partners or scope.partners)


def retest_from(
    ledger: Ledger, plan: Plan, parent: Plan, before: Results, repairs: Sequence[str], slow: Sequence[Finding] = ()
) -> tuple[Plan, Debt]:
    """The plan of the retest, and why it owes what it does. The ledger holds the parent, whose results are `before`.

    `slow` are the failures that only the comparison of all accepted racks shows.
    """
    _refuse_if_a_check_was_dropped(plan, parent)
    raised = raised_conditions(ledger, plan)
    if raised.pairs and len(plan.domains) + len(plan.partners) == 1:
        raise InputError("--rack: it failed a test between racks, which one rack cannot repeat; add --partner")
    own = stated_repairs(plan, repairs)
    debt = debt_of(ledger, plan, next(run for run in ledger.runs if run.run == before.run), own)
    _add_what_the_parent_lacks(debt, ledger, plan, parent, before)
    comparisons = dict.fromkeys(raised.comparisons)
    for finding in slow:
        if finding.phase in plan.scope.phases and set(finding.racks or ()).intersection(plan.scope.racks):
            debt.add(finding.where, finding.phase, finding.message, plan.soak_hours)
            comparisons[finding.where, finding.phase] = None
    scope = replace(
        plan.scope,
        id=plan.scope.id.replace(plan.scope.profile, "retest"),
        repairs=debt.repairs(),
        stated=own,
        assumed=debt.repairs(Source.PRESUMED),
        owed=replace(
            raised,
            comparisons=tuple(comparisons),
            phases=tuple(
                (each.name, phase) for each in plan.domains for phase in Phase if (each.name, phase) in debt.reasons
            ),
            soak_hours=debt.soak_hours,
        ),
    )
    return replace(plan, scope=scope, waivers=ledger.policy.waivers), debt


def _add_what_the_parent_lacks(debt: Debt, ledger: Ledger, plan: Plan, parent: Plan, before: Results) -> None:
    checks = registry_for(plan.site).checks
    for name in sorted(ledger.policy.load_checks.intersection(plan.scope.checks).difference(parent.scope.checks)):
        # A check that is new to rackcheck costs no second soak. One that the site has added is in the debt already.
        if checks[name].phase is Phase.SOAK and SOAK_LOAD in parent.scope.checks:
            continue
        for domain in plan.domains:
            debt.add(domain.name, checks[name].phase, f"the parent did not have {name}", plan.soak_hours)
    # The fabric's own tests run again with any rack's. Where only a partner held them back, one rack sets them off.
    held_back = any(f.skip is SkipReason.RACKS_UNFIT and not plan.reaches_outside(f.where) for f in before.findings)
    if held_back and all(phase is not Phase.SCALE_OUT for _, phase in debt.reasons):
        debt.add(plan.domains[0].name, Phase.SCALE_OUT, "the tests of the whole fabric were held back")


def refuse_if_unlike(plan: Plan, parent: Plan, before: Results, names: Collection[str]) -> None:
    """`names` are those that the site has had."""
    if new := set(plan.scope.racks) - set(parent.scope.racks):
        raise InputError(f"--rack: {', '.join(sorted(new))} was not in the parent run; use rackcheck run for it")
    for domain in plan.domains:
        name, then = domain.name, parent.domain_of.get(domain.name)
        if then is None or then not in parent.domains or (then.name, then.racks) != (name, domain.racks):
            raise InputError(f"{before.run} had no domain {name} of these racks; undo the change, or use rackcheck run")
        if then.trays != domain.trays:
            raise InputError(f"{before.run} had other trays in {name}; undo the change, or use rackcheck run")
    if plan.simulated != parent.simulated or plan.site.shape != parent.site.shape or parent.site.name not in names:
        raise InputError(
            f"{before.run} is a run of another site, or only one of the two is simulated; give its own site file"
        )
    if plan.site.generation != parent.site.generation:
        raise InputError(f"{before.run} is a run of {parent.site.generation} racks; give its own site file")


def _refuse_if_a_check_was_dropped(plan: Plan, parent: Plan) -> None:
    """A site's own check leaves a retest only through [skip], whose reason the report prints."""
    for name in parent.scope.checks:
        is_known = name in registry_for(plan.site).checks
        is_kept = name in plan.scope.checks or (is_known and is_skipped(plan.site.skip, name))
        if name not in BUILT_IN.checks and not is_kept:
            raise InputError(f"{parent.scope.id} had the check {name}; put it back, and give a reason under [skip]")


def stated_repairs(plan: Plan, texts: Sequence[str]) -> tuple[Repaired, ...]:
    """Reads each --repair."""
    places, repairs = {*plan.domain_of, *(domain.unit for domain in plan.all_domains), FABRIC}, []
    for text in texts:
        part, _, kind = text.partition("=")
        if kind.lower() not in tuple(RepairKind):
            raise InputError(f"--repair {text}: write PART=KIND; for the kind, {suggest(kind, RepairKind)}")
        if not set(Place.of(part).members) <= places:
            raise InputError(
                f"--repair {text}: the site has no {host_of(part)}; {suggest(host_of(part), sorted(places))}"
            )
        repairs.append(Repaired(part, RepairKind(kind.lower())))
    return tuple(dict.fromkeys(repairs))
