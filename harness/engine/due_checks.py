"""Which checks a site's run has, and what the site asks of an acceptance."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from harness.engine.catalogue import BUILT_IN, registry_for
from harness.model.criteria import Criteria, Limit
from harness.model.finding import SOAK_LOAD, Phase
from harness.model.plan import Plan, Scope
from harness.model.profile import Profile
from harness.model.requirements import Requirements, Term
from harness.model.site import Rack, Site
from harness.model.skips import is_skipped
from harness.sdk.check import Check, Needs
from harness.sdk.out_of_reach import unavailable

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
            and plan.scope.profile in check.profiles
            and is_wanted
            and lacking.isdisjoint(check.requires)
        ):
            due.append(check)
    return due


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
