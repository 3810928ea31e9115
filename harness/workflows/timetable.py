"""How long each check of a healthy run takes on each domain, from a dry run."""

from dataclasses import dataclass

from harness.engine.judge import foresee_retest
from harness.engine.planner import dry_run_of, timed_steps
from harness.model.artifacts import Untested
from harness.model.finding import SOAK_LOAD, Phase, phase_of
from harness.model.plan import Plan
from harness.model.step import Step, StepKind
from harness.tools import burn


@dataclass(frozen=True)
class Timetable:
    seconds: dict[str, dict[str, float]]
    """By domain and check, with the wait for other domains before it. The soak is apart."""
    soak_hours: dict[str, float]
    soak_stretch: float
    """Hours on the clock for each soak hour: some loads do not count, and racks may have to take turns to burn."""
    not_tested: tuple[Untested, ...]


def counts_as_soak(step: Step) -> bool:
    """The soak's hours are those of its collectives and burns."""
    return step.purpose == SOAK_LOAD and (step.via is StepKind.MPI or burn.is_burn(step.command.argv))


def timetable(plan: Plan, is_retest: bool = False) -> Timetable:
    dry_run = foresee_retest(plan) if is_retest else dry_run_of(plan)
    seconds: dict[str, dict[str, float]] = {domain.name: {} for domain in plan.domains}
    reached, soaks = dict.fromkeys(seconds, 0.0), SOAK_LOAD in plan.scope.checks
    cycle_s = counted_s = burn_s = 0.0
    for step, start in timed_steps(plan, dry_run):
        if soaks and phase_of(step.purpose) is Phase.SOAK:
            cycle_s += step.command.typical_s * step.via.is_load
            counted_s += step.command.typical_s * counts_as_soak(step)
            burn_s += step.command.typical_s * burn.is_burn(step.command.argv)
            continue
        for name in {plan.domain_of[host].name for host in step.hosts if host in plan.domain_of} & seconds.keys():
            longer = max(start + step.command.typical_s - reached[name], 0)
            seconds[name][step.purpose] = seconds[name].get(step.purpose, 0) + longer
            reached[name] += longer
    soaking = dry_run.view.loading(Phase.SOAK) if soaks else []
    soak_hours = {each.name: dry_run.view.soak_hours(each) * (each in soaking) for each in plan.domains}
    most = plan.site.soak.max_burning_racks
    stretch = max(cycle_s, burn_s * len(soaking) / most if most else 0) / counted_s if counted_s else 1
    not_tested = tuple(each for each in dry_run.view.artifacts if isinstance(each, Untested))
    return Timetable(seconds, soak_hours, stretch, not_tested)
