"""When a measurement would be meaningless. Each gate gives its reason, or None if it is open."""

from harness.model import hosts
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.sdk.context import Context

BREAKS_DOMAIN = ("gpu-missing", "fabric-unready", "wrong-domain", "nvlink-down", "imex")
_COLLECTIVES = ("scale-up.all-reduce", "scale-up.alltoall")
_FLOORS = (*_COLLECTIVES, "scale-up.pair-one-way", "scale-up.pair-both-ways", "scale-up.bisect")


def tray_load(run: Context, domain: Domain, program: str = "") -> str | None:
    # A leak that a later visit finds stops every new load, and takes back nothing that was measured before it.
    if (reason := run.why_unsafe(domain)) and run.finished_earlier().isdisjoint(domain.trays):
        return reason
    if not run.held_in(domain):
        return "none of its trays could be allocated"
    return None if not program or run.usable(domain, program) else f"{program} is not usable"


def scale_up(run: Context, domain: Domain, program: str = "") -> str | None:
    if (reason := tray_load(run, domain, program)) or not run.gated:
        return reason
    if not run.holds(domain):
        return f"{hosts.fold(set(run.trays_of(domain)) - run.allocated)} could not be allocated"
    return _because(run.failures(domain, BREAKS_DOMAIN), "the NVLink domain is not whole") or _because(
        run.failures(domain, ("hang",)), "a collective hung"
    )


def beyond_scale_up(run: Context, domain: Domain, program: str = "") -> str | None:
    if not run.holds(domain) and not run.why_unsafe(domain):
        return f"{hosts.fold(set(run.trays_of(domain)) - run.allocated)} could not be allocated"
    if (reason := scale_up(run, domain, program)) or not run.gated:
        return reason
    found = [finding for finding in run.found(domain) if finding.check in _FLOORS]
    # An error in a copy test is a side matter; a collective that was never measured is not.
    unmet = [f for f in found if f.status is Status.FAIL or (not f.status.good and f.check in _COLLECTIVES)]
    return _because(unmet, "scale-up did not clear its floors")


def scale_out(run: Context, domain: Domain, program: str = "") -> str | None:
    if (reason := beyond_scale_up(run, domain, program)) or not run.gated:
        return reason
    rails = [
        f for f in run.found(domain) if f.check == "scale-out.rail-split" and f.status in (Status.FAIL, Status.INVALID)
    ]
    return _because(run.failures(domain, ("nic-down",)), "a rail is down") or _because(
        rails, ("its rails are not healthy")
    )


def _because(findings: list[Finding], reason: str) -> str | None:
    return f"{reason} ({findings[0].part or findings[0].where})" if findings else None
