"""From a site and the user's options to a plan."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from harness import __version__
from harness.engine import plugins
from harness.engine.catalogue import registry_for
from harness.engine.due_checks import due_checks
from harness.engine.evaluator import Evaluator
from harness.model import hosts
from harness.model.criteria import Criteria
from harness.model.errors import InputError, suggest
from harness.model.finding import Phase, phase_of
from harness.model.plan import Plan, PlannedCable, Scope, domains_of
from harness.model.profile import Profile
from harness.model.site import Site, Tools
from harness.model.step import Step, Visit
from harness.sdk.check import Requires
from harness.sdk.evidence import Evidence
from harness.sdk.out_of_reach import unavailable
from harness.store import files
from harness.store.memory import MemoryStore


@dataclass(frozen=True)
class Options:
    profile: Profile = Profile.ACCEPTANCE
    phases: Sequence[Phase] = ()
    racks: Sequence[str] = ()
    partners: Sequence[str] = ()
    keep_going: bool = False


def make_plan(
    site: Site, criteria: Criteria, options: Options, now: datetime, cabling: tuple[PlannedCable, ...] = ()
) -> Plan:
    partners = _racks(site, options.partners, "--partner")
    racks = _racks(site, options.racks, "--rack") or tuple(
        r.name for r in site.racks if not r.planned and r.name not in partners
    )
    if not racks:
        raise InputError("no rack is left to test; remove `planned = true` from the racks that have arrived")
    if both := set(racks) & set(partners):
        raise InputError(f"{hosts.fold(both)} is both under test and a partner; name it once")
    chosen = {Phase.PREFLIGHT, *options.phases} if options.phases else set(Phase)
    plugins.load(site.plugins)
    registry = registry_for(site)
    in_profile = [check for check in registry.checks.values() if options.profile in check.profiles]
    if lacking := set(options.phases) - {check.phase for check in in_profile}:
        raise InputError(
            f"the {options.profile} profile has no {', '.join(lacking)} phase; leave out --phase, or use acceptance"
        )
    due = [check for check in in_profile if check.phase in chosen]
    _refuse_unknown_skips(site)
    registry.refuse_if_incomplete(due, criteria.limits, files.runbooks())
    declared = {tool.key for tool in registry.tools}
    for key in site.tools.others.keys() - declared:
        raise InputError(f"tools: unknown key {key!r}; {suggest(key, {*Tools.model_fields, *declared} - {'others'})}")
    scope = Scope(
        id=f"{now:%Y%m%dT%H%M%SZ}-{options.profile}-{secrets.token_hex(2)}",
        started=now,
        version=__version__,
        profile=options.profile,
        phases=tuple(phase for phase in Phase if any(check.phase is phase for check in due)),
        checks=(),
        racks=racks,
        partners=partners,
        keep_going=options.keep_going,
        cabling=cabling,
        essential=tuple(name for name, check in registry.checks.items() if check.essential),
        has_every_phase=chosen == set(Phase),
        limits={name: limit for check in due for name, limit in check.limits.items() if limit},
    )
    plan = Plan(site, criteria, scope)
    if cabling and Requires.CABLE_VIEW in unavailable(plan):
        raise InputError("fabric.cabling_plan: this site's cables cannot be read from its trays; remove the key")
    return Plan(site, criteria, replace(scope, checks=tuple(check.name for check in due_checks(plan, chosen))))


def _racks(site: Site, names: Sequence[str], option: str) -> tuple[str, ...]:
    """The named racks, with every other rack of their domains."""
    known = {rack.name: rack for rack in site.racks}
    named = [name for text in names for name in hosts.expand(text)]
    for name in named:
        if name not in known:
            raise InputError(f"{option}: the site has no rack {name!r}; {suggest(name, known)}")
        if known[name].planned:
            raise InputError(f"{option}: {name} is only planned; remove `planned = true` when it arrives")
    return tuple(rack for domain in domains_of(site) if set(domain.racks) & set(named) for rack in domain.racks)


def _refuse_unknown_skips(site: Site) -> None:
    registry = registry_for(site)
    for pattern in site.skip:
        if not registry.named(pattern):
            raise InputError(
                f"skip: {pattern!r} names no check or phase; {suggest(pattern, (*Phase, *registry.checks))}"
            )


def foresee(plan: Plan, job: str | None = None) -> list[tuple[Step, float]]:
    """Every step of a healthy run, with the second at which it would start. Of the soak, only the first cycle."""
    return timed_steps(plan, dry_run_of(plan, job))


def dry_run_of(plan: Plan, job: str | None = None) -> Evaluator:
    return Evaluator(plan, Evidence(MemoryStore(), [], [Visit(1, plan.scope.started, job)]), dry_run=True)


def timed_steps(plan: Plan, evaluator: Evaluator) -> list[tuple[Step, float]]:
    checks, free_at = registry_for(plan.site).checks, dict[str, float]()
    timed, barrier, last = [], 0.0, ""
    for step in evaluator.finish():
        if step.purpose != last and (checks[step.purpose].of_site or (last and checks[last].of_site)):
            barrier = max(free_at.values(), default=0)
        start = max(barrier, *(free_at.get(host, 0) for host in step.occupies))
        free_at |= dict.fromkeys(step.occupies, start + step.command.typical_s)
        timed.append((step, start))
        last = step.purpose
    return timed


def rack_hours(plan: Plan, evaluator: Evaluator) -> dict[str, float]:
    """How long a healthy run would keep each domain, from an evaluator that is a dry run."""
    seconds = {domain.name: 0.0 for domain in plan.domains}
    for step, start in timed_steps(plan, evaluator):
        for name in {plan.domain_of[host].name for host in step.hosts if host in plan.domain_of} & seconds.keys():
            seconds[name] = seconds[name] if phase_of(step.purpose) is Phase.SOAK else start + step.command.typical_s
    hours = {name: own / 3600 for name, own in seconds.items()}
    if Phase.SOAK in plan.scope.phases:
        for domain in evaluator.loads(Phase.SOAK):
            hours[domain.name] += evaluator.view.soak_hours(domain)
    return hours
