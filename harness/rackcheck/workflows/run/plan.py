"""From a site and what the user chose to a plan, and to what a healthy run of it would do."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import TypeVar

from rackcheck.engine.catalogue import registry_for
from rackcheck.engine.judge import foresee_retest
from rackcheck.engine.planner import Options as Options
from rackcheck.engine.planner import dry_run_of, make_plan, timed_steps
from rackcheck.engine.planner import foresee as foresee
from rackcheck.engine.runner import draws_full_power
from rackcheck.model import hosts
from rackcheck.model.artifacts import LEFT_OUT, Untested
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import SOAK_LOAD, Phase, phase_of
from rackcheck.model.plan import PhaseSummary, Plan, PlanSummary
from rackcheck.model.profile import Profile
from rackcheck.model.step import Step, StepKind
from rackcheck.sdk import unavailable_checks
from rackcheck.sim.world import World
from rackcheck.store.cabling_plan import cabling_of
from rackcheck.store.settings import SiteFile
from rackcheck.tools import burn
from rackcheck.workflows.run.plan_contents import checks_that_run, limits_of
from rackcheck.workflows.setup.pins import refuse_if_not_as_pinned


@dataclass(frozen=True)
class Timetable:
    seconds: dict[str, dict[str, float]]
    """By domain and check, with the wait for other domains before it. The soak is apart."""
    soak_hours: dict[str, float]
    soak_stretch: float
    """Hours on the clock for each soak hour: some loads do not count, and racks may have to take turns to burn."""
    not_tested: tuple[Untested, ...]
    with_findings: frozenset[str]
    """The checks that have something to judge before any figure is known."""


def counts_as_soak(step: Step) -> bool:
    """The soak's hours are those of its collectives, training and burns."""
    return step.purpose == SOAK_LOAD and (step.kind is StepKind.MPI or burn.is_burn(step.command.argv))


def timetable(plan: Plan, is_retest: bool = False) -> Timetable:
    dry_run = foresee_retest(plan) if is_retest else dry_run_of(plan)
    seconds: dict[str, dict[str, float]] = {domain.name: {} for domain in plan.domains}
    reached, soaks = dict.fromkeys(seconds, 0.0), SOAK_LOAD in plan.scope.checks
    cycle_s = counted_s = burn_s = 0.0
    for step, start in timed_steps(plan, dry_run):
        if soaks and phase_of(step.purpose) is Phase.SOAK:
            cycle_s += step.command.typical_s * (step.kind.is_load and not step.command.beside)
            counted_s += step.command.typical_s * counts_as_soak(step)
            burn_s += step.command.typical_s * draws_full_power(step)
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
    with_findings = frozenset(result.check for result in dry_run.results.values() if result.findings)
    return Timetable(seconds, soak_hours, stretch, not_tested, with_findings)


def summary_of(plan: Plan) -> PlanSummary:
    times, due, scope = timetable(plan), registry_for(plan.site).checks, plan.scope
    limits = {check.name: tuple(limits_of(plan, check)) for check in checks_that_run(plan, times.with_findings)}

    def hours(domain: str, phase: Phase) -> float:
        seconds = sum(own for check, own in times.seconds[domain].items() if phase_of(check) is phase)
        return seconds / 3600 + (times.soak_hours[domain] * times.soak_stretch if phase is Phase.SOAK else 0)

    phases = tuple(
        PhaseSummary(
            phase,
            {name: due[name].about for name in scope.checks if due[name].phase is phase},
            round(max(hours(each.name, phase) for each in plan.domains), 3),
            round(sum(hours(each.name, phase) * len(each.racks) for each in plan.domains), 3),
        )
        for phase in scope.phases
    )
    absent = [phase for phase in Phase if phase not in scope.phases]
    not_tested = [Untested(name, f"{LEFT_OUT}: {why}", left_out=True) for name, why in plan.site.skip.items()]
    if absent:
        not_tested.append(Untested(", ".join(absent), "not among the phases of this run"))
    out_of_reach = unavailable_checks.untested(plan, due.values())
    not_tested += dict.fromkeys(Untested(each.what, each.reason) for each in (*out_of_reach, *times.not_tested))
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
        limits=tuple(dict.fromkeys(name for own in limits.values() for name in own)),
        limits_by_check=limits,
        not_tested=tuple(not_tested),
    )


E = TypeVar("E", bound=StrEnum)


def choice(text: str, choices: Sequence[E], option: str) -> E:
    for each in choices:
        if each == text.lower():
            return each
    raise InputError(f"{option}: unknown value {text!r}; {suggest(text, choices)}")


def options(
    profile: str,
    phases: list[str] | None,
    racks: list[str] | None,
    partners: list[str] | None,
    keep_going: bool,
    nodes: str | None = None,
    checks: list[str] | None = None,
) -> Options:
    chosen = [choice(name, list(Phase), "--phase") for text in phases or () for name in text.split(",")]
    trays = hosts.expand(nodes) if nodes is not None else ()
    named = [name.strip() for text in checks or () for name in text.split(",")]
    return Options(
        choice(profile, list(Profile), "--profile"), chosen, racks or (), partners or (), keep_going, trays, named
    )


def plan_for(site: SiteFile, chosen: Options, not_before: datetime | None = None) -> Plan:
    simulator = site.site.simulator
    now = datetime.now(UTC).replace(microsecond=0)
    if simulator and simulator.start:
        now = simulator.start.replace(tzinfo=simulator.start.tzinfo or UTC).astimezone(UTC)
    if simulator and not_before:
        now = max(now, not_before)
    plan = make_plan(site.site, site.criteria, chosen, now, cabling_of(site))
    refuse_if_not_as_pinned(site, plan.scope.racks)
    if simulator:
        try:
            World(plan, registry_for(plan.site).tools)
        except InputError as error:
            raise InputError(f"{site.path}: simulator: {error}") from error
    return plan
