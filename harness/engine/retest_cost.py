"""What the retest of each item on the punch list will cost, by the same rules as `retest --dry-run`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from harness.engine.catalogue import catalogue_for
from harness.engine.earlier_failures import ledger_of_run
from harness.engine.evaluator import Evaluator
from harness.engine.planner import rack_hours
from harness.ledger import parts
from harness.ledger.book import presumed
from harness.ledger.events import events_of
from harness.ledger.owed import debt_of
from harness.model.finding import Diagnosis, Phase, RetestCost
from harness.model.plan import Owed, Plan
from harness.model.results import Results


def with_costs(plan: Plan, results: Results, foresee: Callable[[Plan], Evaluator]) -> Results:
    """`foresee` gives the dry run of a retest's plan."""
    if plan.scope.imported or all(item.status.good for item in results.diagnoses):
        return results
    catalogue = catalogue_for(plan.site)
    cost_of = _in_service(plan) if plan.policy.in_service else _owed(plan, results, foresee)
    items = (
        item if item.status.good else replace(item, repair=catalogue.usual_repair(item).kind, cost=cost_of(item))
        for item in results.diagnoses
    )
    return replace(results, diagnoses=tuple(items))


def _in_service(plan: Plan) -> Callable[[Diagnosis], RetestCost]:
    """It is the rack's acceptance that gets retested, so only what the repair disturbs is known."""
    catalogue = catalogue_for(plan.site)

    def cost_of(item: Diagnosis) -> RetestCost:
        change = parts.with_cost(presumed(catalogue.usual_repair(item)), plan.criteria, plan.soak_hours)
        return RetestCost(change.phases, round(change.soak_hours, 3))

    return cost_of


def _owed(plan: Plan, results: Results, foresee: Callable[[Plan], Evaluator]) -> Callable[[Diagnosis], RetestCost]:
    events = events_of(results, plan.site, catalogue_for(plan.site))
    debt = debt_of(ledger_of_run(plan, events), plan, events, ())
    # Racks that owe the same take as long, so two of them stand for a site of any size.
    sample = plan.domains[:2]
    racks = tuple(rack for domain in sample for rack in domain.racks)

    @cache
    def hours(phases: tuple[Phase, ...], soak_hours: float) -> float:
        owed = Owed(tuple((sample[0].name, phase) for phase in phases), {sample[0].name: soak_hours})
        retest = replace(plan, scope=replace(plan.scope, racks=racks, owed=owed, repairs=()))
        return round(rack_hours(retest, foresee(retest))[sample[0].name], 2)

    def cost_of(item: Diagnosis) -> RetestCost:
        names = {plan.domain_of[rack].name for rack in item.racks} & debt.soak_hours.keys()
        names = names or {domain.name for domain in parts.domains_at(item.part, plan.domains)}
        phases = tuple(phase for phase in Phase if any((name, phase) in debt.reasons for name in names))
        soak_hours = max(debt.soak_hours[name] for name in names)
        return RetestCost(phases, round(soak_hours, 3), hours(phases, soak_hours))

    return cost_of
