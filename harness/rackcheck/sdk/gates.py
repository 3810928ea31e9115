"""When a measurement would be meaningless. Each gate gives its reason, or None if it is open."""

from rackcheck.model import hosts
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import HoldsBack
from rackcheck.sdk.context import Context

BREAKS_DOMAIN = ("gpu-missing", "fabric-unready", "wrong-domain", "nvlink-down", "imex")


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
    failed = _findings_of(run, domain, HoldsBack.LATER_PHASES_IF_FAILED)
    collectives = _findings_of(run, domain, HoldsBack.LATER_PHASES_UNLESS_PASSED)
    unmet = [each for each in failed if each.status is Status.FAIL] + [
        each for each in collectives if not each.status.good
    ]
    return _because(unmet, "scale-up did not clear its floors")


def scale_out(run: Context, domain: Domain, program: str = "") -> str | None:
    if (reason := beyond_scale_up(run, domain, program)) or not run.gated:
        return reason
    if reason := _because(run.failures(domain, ("nic-down",)), "a rail is down"):
        return reason
    rails = _findings_of(run, domain, HoldsBack.OTHER_PAIR_TESTS)
    return _because(
        [each for each in rails if each.status in (Status.FAIL, Status.INVALID)], "its rails are not healthy"
    )


def _findings_of(run: Context, domain: Domain, holds_back: HoldsBack) -> list[Finding]:
    checks = run.registry.checks
    return [finding for finding in run.found(domain) if checks[finding.check].holds_back is holds_back]


def _because(findings: list[Finding], reason: str) -> str | None:
    return f"{reason} ({findings[0].part or findings[0].where})" if findings else None
