"""Which of a plan's checks this site will run, and which limits will judge them."""

from collections.abc import Collection, Iterator

from rackcheck.engine.catalogue import BUILT_IN, registry_for
from rackcheck.model.bmc import Role
from rackcheck.model.limit_uses import USES
from rackcheck.model.plan import Plan, is_skipped
from rackcheck.networks import network_of
from rackcheck.sdk.check import Check, Needs

_HOUSEKEEPING = ("soak.release", "soak.part", "soak.give-back", "preflight.lacks", "preflight.versions")
"""They give racks back, or gather what other checks report. They ask nothing of a rack."""


def checks_that_run(plan: Plan, with_findings: Collection[str]) -> list[Check]:
    """`with_findings` are the checks that had something to judge in a dry run."""
    racks = [rack for rack in plan.site.racks if rack.name in plan.scope.racks]
    roles = {controller.role for rack in racks for controller in rack.controllers.values()}
    is_met = {
        ("*.bmc-*",): bool(roles),
        ("inventory.cartridges",): Role.TRAY in roles,
        ("inventory.power-shelves",): Role.SHELF in roles,
        ("inventory.manifest",): any(rack.serials for rack in racks),
        ("links.unit-tier",): bool(plan.site.fabric.unit_tier),
        ("*.retries",): bool(network_of(plan).retry_limits),
        ("*.rack-peers", "scale-up.curve-peers"): len(plan.all_domains) > 1,
        _HOUSEKEEPING: False,
    }
    idle = [pattern for patterns, met in is_met.items() if not met for pattern in patterns]
    checks = (registry_for(plan.site).checks[name] for name in plan.scope.checks if not is_skipped(idle, name))
    return [check for check in checks if check.name in with_findings or not _spans_racks(check)]


def _spans_racks(check: Check) -> bool:
    """Whether it is a load on several racks, which a run may have too few racks or units for."""
    return check.of_site and check.optional and check.needs is Needs.DOMAIN and check.stage is None


def limits_of(plan: Plan, check: Check) -> Iterator[str]:
    """The names of the limits that judge it here. One with no value judges nothing."""
    retry_limits = set(network_of(plan).retry_limits.values())
    for name, limit in plan.limits.items():
        use = USES.get(name)
        is_its_own = name in check.limits and (use is None or check.name not in BUILT_IN.checks)
        if not (is_its_own or (use and is_skipped(use.checks, check.name))) or (limit.fail, limit.warn) == (None, None):
            continue
        if not check.name.endswith(".retries") or name in retry_limits:
            yield name
