"""A few minutes of the soak's burn, so that a cooling fault shows on the first day."""

from rackcheck.checks.common.programs import BURN
from rackcheck.checks.soak import burn
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.profile import Profile
from rackcheck.sdk import gates
from rackcheck.sdk.check import CheckOutput, Needs, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most

_SECONDS = 300


@domain_check(
    "compute.burn",
    "thermal",
    passes="GPUs stayed cool through a short burn",
    needs=Needs.TRAYS,
    profiles=frozenset({Profile.BRINGUP}),
    gate=gates.tray_load,
    tools=[BURN],
)
def short_burn(run: Context, domain: Domain) -> CheckOutput:
    """Five minutes of the soak's burn on all trays at once, with no slowdown for heat or the power brake."""
    broken = {
        each.where.partition("/")[0] for each in run.found(domain) if each.cause in ("gpu-missing", "unreachable")
    }
    trays = tuple(tray for tray in run.held_in(domain) if tray not in broken)
    burned = burn.launch(run, domain, f"{domain.name}/short-burn", trays, _SECONDS)
    faults = (*burned.faults, *burned.underpowered, *burned.throttled)
    yield from faults
    yield from (
        Finding(Status.SKIPPED, tray, "the tray could not be loaded")
        for tray in sorted(broken.intersection(domain.trays))
    )
    for where, celsius in burned.hottest_c.items():
        if all(each.where != where for each in faults):
            yield at_most(celsius, run.plan.limit("soak.temperature"), where, "its highest temperature")
