"""Sums up a plan by phase."""

from harness.engine.catalogue import registry_for
from harness.model.artifacts import LEFT_OUT, Untested
from harness.model.finding import Phase, phase_of
from harness.model.plan import Plan
from harness.model.plan_summary import PhaseSummary, PlanSummary
from harness.workflows.timetable import timetable


def summary_of(plan: Plan) -> PlanSummary:
    times, checks, scope = timetable(plan), registry_for(plan.site).checks, plan.scope

    def hours(domain: str, phase: Phase) -> float:
        seconds = sum(own for check, own in times.seconds[domain].items() if phase_of(check) is phase)
        return seconds / 3600 + (times.soak_hours[domain] * times.soak_stretch if phase is Phase.SOAK else 0)

    phases = tuple(
        PhaseSummary(
            phase,
            {name: checks[name].about for name in scope.checks if checks[name].phase is phase},
            round(max(hours(each.name, phase) for each in plan.domains), 3),
            round(sum(hours(each.name, phase) * len(each.racks) for each in plan.domains), 3),
        )
        for phase in scope.phases
    )
    absent = [phase for phase in Phase if phase not in scope.phases]
    unused = {*absent, *([] if plan.policy.follows_history else ["regression"])}
    not_tested = [Untested(name, f"{LEFT_OUT}: {why}", left_out=True) for name, why in plan.site.skip.items()]
    not_tested += [Untested(", ".join(absent), "not among the phases of this run")] if absent else []
    not_tested += dict.fromkeys(Untested(each.what, each.reason) for each in times.not_tested)
    return PlanSummary(
        site=plan.site.name,
        simulated=plan.simulated,
        generation=plan.site.generation,
        profile=scope.profile,
        can_accept=plan.is_acceptance,
        racks=scope.racks,
        partners=scope.partners,
        criteria_digest=plan.criteria.digest,
        phases=phases,
        hours=round(max(sum(hours(each.name, phase) for phase in scope.phases) for each in plan.domains), 3),
        rack_hours=round(sum(each.rack_hours for each in phases), 3),
        limits=tuple(name for name in plan.limits if name.partition(".")[0] not in unused),
        not_tested=tuple(not_tested),
    )
