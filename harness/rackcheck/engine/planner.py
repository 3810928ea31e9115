"""From a site and the user's options to a plan: which checks are due, and what a healthy run of them would do."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from rackcheck import __version__
from rackcheck.engine import catalogue
from rackcheck.engine.catalogue import BUILT_IN, registry_for
from rackcheck.engine.evaluator import Evaluator
from rackcheck.model import hosts
from rackcheck.model.criteria import Criteria, Limit
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import SOAK_LOAD, Phase, phase_of
from rackcheck.model.plan import Plan, PlannedCable, Scope, domains_of, is_skipped, names_check
from rackcheck.model.profile import Profile
from rackcheck.model.requirements import Requirements, Term
from rackcheck.model.site import Rack, Site, Tools
from rackcheck.model.step import Step, Visit
from rackcheck.sdk.check import Check, Needs, Requires
from rackcheck.sdk.evidence import Evidence
from rackcheck.sdk.unavailable_checks import is_asked_for, unavailable
from rackcheck.store import files
from rackcheck.store.memory import MemoryStore

_ON_THE_NICS = ("links", "scale-out", "soak.nics")
_NO_PART_IN_A_VERDICT = {"stop_when_clear", "baseline_nights", "collective_seconds", "reading_seconds"}
"""Keys under [method] that decide how long a run takes, or only what a nightly run is compared with."""


def due_checks(plan: Plan, phases: Iterable[Phase]) -> list[Check]:
    """Today's checks of these phases for the plan's site and profile, whichever the plan itself has."""
    site, phases, lacking, due = plan.site, set(phases), unavailable(plan), []
    for check in registry_for(site).checks.values():
        # No soak runs with its leak sensors unread.
        is_kept = check.never_skipped or (check.watches_leaks and not is_skipped(site.skip, SOAK_LOAD))
        is_wanted = is_kept or not is_skipped(site.skip, check.name)
        if (
            check.phase in phases
            and (is_asked_for(plan, check) or (check.is_in(plan.scope.profile) and _is_indispensable(plan, check)))
            and is_wanted
            and lacking.isdisjoint(check.requires)
        ):
            due.append(check)
    return due


def _is_indispensable(plan: Plan, check: Check) -> bool:
    """Whether it runs though --check does not name it."""
    return check.never_skipped or (check.watches_leaks and is_skipped(plan.scope.named_checks, SOAK_LOAD))


def added_since(plan: Plan) -> list[str]:
    """The checks that the same run would have if it were planned today, and that it lacks."""
    phases = Phase if plan.scope.has_every_phase else plan.scope.phases
    return [check.name for check in due_checks(plan, phases) if check.name not in plan.scope.checks]


def with_leak_checks(plan: Plan, visit: int) -> Scope:
    """The scope of a run that is to be resumed. However old its plan, it loads nothing unless leaks are watched."""
    scope = plan.scope
    added = [name for name in added_since(plan) if registry_for(plan.site).checks[name].watches_leaks]
    if not added:
        return scope
    in_order = tuple(name for name in registry_for(plan.site).checks if name in (*scope.checks, *added))
    return replace(scope, checks=in_order, added_in_visit=scope.added_in_visit | dict.fromkeys(added, visit))


def requirements_of(site: Site, criteria: Criteria, own_limits: Mapping[str, Limit] | None = None) -> Requirements:
    """`own_limits` are those that a stored run froze for the checks that declare their own."""
    scope = Scope("", datetime.min.replace(tzinfo=UTC), "", Profile.ACCEPTANCE, (), (), ())
    plan = Plan(site, criteria, scope)
    checks = due_checks(plan, Phase)

    def term(value: object, *patterns: str) -> Term:
        return Term(repr(value), tuple(check.name for check in checks if is_skipped(patterns, check.name)))

    rails = [(nic.pci, nic.gpu) for nic in plan.nics.nics]
    terms = {
        "shape": term(site.shape, "*"),
        "fabric.nics": term((plan.nics.network, plan.nics.planes, rails), *_ON_THE_NICS),
        "fabric.nic_gbit_s": term(float(plan.nic_gbit_s), *_ON_THE_NICS),
        "fabric.oversubscription": term(float(site.fabric.oversubscription), "scale-out"),
        "fabric.unit_tier": term(site.fabric.unit_tier, "links.unit-tier"),
        "gpu_power_cap_watts": term(site.gpu_power_cap_watts, "inventory.power-limit", "compute", "soak.power"),
    }
    for check in checks:
        if check.name not in BUILT_IN.checks:
            terms[f"the check {check.name}"] = term(_definition(site, check, own_limits or {}), check.name)
    rack_terms = {rack.name: {"its list of BMCs": _bmc_term(rack, checks)} for rack in site.racks}
    return Requirements(_deciding(plan), terms, rack_terms, tuple(check.name for check in checks))


def _definition(site: Site, check: Check, frozen: Mapping[str, Limit]) -> object:
    """What a site's own check runs and is judged by, whether it is a table of the site file or a plugin's."""
    tables = [table.digest for table in site.checks if table.name == check.name]
    limits = {name: frozen.get(name, limit).fail for name, limit in check.limits.items() if limit}
    return tables, limits


def _bmc_term(rack: Rack, checks: Iterable[Check]) -> Term:
    """BMCs that are listed after an acceptance are read. The loads are not repeated for their sake."""
    roles = sorted({str(each.role) for each in rack.controllers.values()})
    readings = (check.name for check in checks if check.needs is Needs.READING and ".bmc-" in check.name)
    return Term(repr(roles), tuple(readings) if roles else ())


def _deciding(plan: Plan) -> dict[str, str]:
    """The values of the criteria that can change a verdict. The NICs are among the site's terms."""
    criteria = plan.criteria
    tables = {
        "hardware": criteria.hardware.model_dump(exclude={"nic_gbit_s", "nic_profile", "optics"}),
        "method": criteria.method.model_dump(exclude=_NO_PART_IN_A_VERDICT),
        f"shapes.{plan.site.shape}": plan.shape.model_dump(exclude={"published"}),
    }
    values = {f"{table}.{key}": repr(value) for table, own in tables.items() for key, value in own.items()}
    return values | {f'limits."{name}"': f"{limit.fail} {limit.unit}" for name, limit in criteria.limits.items()}


@dataclass(frozen=True)
class Options:
    profile: Profile = Profile.ACCEPTANCE
    phases: Sequence[Phase] = ()
    racks: Sequence[str] = ()
    partners: Sequence[str] = ()
    keep_going: bool = False
    trays: Sequence[str] = ()
    checks: Sequence[str] = ()


def make_plan(
    site: Site, criteria: Criteria, options: Options, now: datetime, cabling: tuple[PlannedCable, ...] = ()
) -> Plan:
    partners = _racks(site, options.partners, "--partner")
    if (options.trays or options.checks) and options.profile is Profile.NIGHTLY:
        raise InputError("a nightly run takes whatever is free; leave out --nodes and --check, or use another profile")
    if options.trays and options.racks:
        raise InputError("--nodes chooses its own racks; leave out --rack")
    trays = _trays(site, options.trays)
    if options.profile is Profile.SERVICE and not trays:
        raise InputError("the service profile tests repaired trays; start it with rackcheck retest")
    named = [name for tray in trays if (name := site.rack_of[tray].name) not in partners] or options.racks
    racks = _racks(site, named, "--nodes" if trays else "--rack") or tuple(
        r.name for r in site.racks if not r.planned and r.name not in partners
    )
    if not racks:
        raise InputError("no rack is left to test; remove `planned = true` from the racks that have arrived")
    if both := set(racks) & set(partners):
        raise InputError(f"{hosts.fold(both)} is both under test and a partner; name it once")
    chosen = {Phase.PREFLIGHT, *options.phases} if options.phases else set(Phase)
    catalogue.load(site.plugins)
    registry = registry_for(site)
    in_profile = [check for check in registry.checks.values() if check.is_in(options.profile)]
    if lacking := set(options.phases) - {check.phase for check in in_profile}:
        raise InputError(
            f"the {options.profile} profile has no {', '.join(lacking)} phase; leave out --phase, or use acceptance"
        )
    if options.checks:
        chosen &= {Phase.PREFLIGHT, *_phases_of(options, [check for check in in_profile if check.phase in chosen])}
    due = [check for check in in_profile if check.phase in chosen]
    _refuse_unknown_skips(site)
    registry.refuse_if_incomplete(due, criteria.limits, files.runbooks())
    declared = {tool.key for tool in registry.tools}
    if unknown := sorted(site.tools.others.keys() - declared):
        key = unknown[0]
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
        keep_going=options.keep_going or options.profile is Profile.TRIAL,
        trays=trays,
        named_checks=tuple(options.checks),
        cabling=cabling,
        essential=tuple(name for name, check in registry.checks.items() if check.essential),
        has_every_phase=chosen == set(Phase),
        limits={name: limit for check in due for name, limit in check.limits.items() if limit},
    )
    plan = Plan(site, criteria, scope)
    if cabling and Requires.CABLE_VIEW in unavailable(plan):
        raise InputError("fabric.cabling_plan: this site's cables cannot be read from its trays; remove the key")
    checks = tuple(check.name for check in due_checks(plan, chosen))
    if skipped := [name for name in options.checks if not any(names_check(name, check) for check in checks)]:
        raise InputError(f"--check: {skipped[0]} is under [skip], or needs an access that the site file does not give")
    return Plan(site, criteria, replace(scope, checks=checks))


def _trays(site: Site, names: Sequence[str]) -> tuple[str, ...]:
    known = {hosts.short(tray): tray for rack in site.racks for tray in rack.trays}
    for name in (name for name in names if hosts.short(name) not in known):
        raise InputError(f"--nodes: {name} is not a compute tray of the site; {suggest(name, known.values())}")
    return tuple(known[hosts.short(name)] for name in names)


def _phases_of(options: Options, checks: Sequence[Check]) -> set[Phase]:
    """Those of the checks that --check names."""
    for name in options.checks:
        if not any(names_check(name, check.name) for check in checks):
            choices = suggest(name, [check.name for check in checks])
            raise InputError(f"--check: this {options.profile} run has no check {name!r}; {choices}")
    return {check.phase for check in checks if is_skipped(options.checks, check.name)}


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
