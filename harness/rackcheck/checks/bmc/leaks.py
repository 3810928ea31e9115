"""The leak detectors of trays and switch trays. `Context.need` starts no load on a domain that has reported a leak."""

from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.bmc.readings import (
    LEAK_CHECK,
    STATE,
    TRAYS,
    hosts_with_bmc,
    read_bmcs,
    role_of,
    stored_state,
    unanswered,
    visit_label,
)
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.bmc import Role
from rackcheck.model.finding import LEAK, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import not_understood
from rackcheck.tools.redfish import Bmc
from rackcheck.tools.text import tells_of_a_fault

_DETECTORS_DUE = {Role.TRAY: "bmc.tray-leak-detectors", Role.SWITCH: "bmc.switch-leak-detectors"}
_NEEDING_BMCS = {
    Role.TRAY: "compute trays' leak detectors, cartridges, board firmware, sensors and event logs",
    Role.SWITCH: "switch trays' sensors and event logs",
    Role.SHELF: "power supplies",
}


def wet(run: Context, host: str, bmc: Bmc) -> Iterator[Finding]:
    # The address is given since a wrong list of BMCs would otherwise send people to the wrong tray.
    source = f" (BMC {listed.address})" if (listed := run.plan.site.bmc_of.get(host)) else ""
    for each in bmc.detectors:
        if each.is_wet:
            message = f"leak detector {each.name} reads {each.reads}{source}"
            yield Finding(Status.FAIL, host, message, cause=LEAK, metric=each.name)


def judge_detectors(run: Context, host: str, bmc: Bmc, peers_have: int = 0) -> Iterator[Finding]:
    """Whatever keeps a tray or a switch tray from being known to be dry."""
    yield from wet(run, host, bmc)
    for each in (each for each in bmc.detectors if not each.is_wet and not each.is_dry):
        message = f"leak detector {each.name} reads {each.reads or 'nothing'}, and is {each.status}"
        if each.is_broken:
            message = f"leak detector {each.name} is {each.status}: it is faulty, and cannot show a leak"
            yield Finding(Status.FAIL, host, message, cause="leak-detector", metric=each.name)
        elif tells_of_a_fault(f"{each.reads} {each.status}") or each.status.health == "Warning":
            yield Finding(Status.ERROR, host, message, cause="leak-detector", metric=each.name)
        else:
            unknown = not_understood(host, STATE.program, f"by its DetectorState and Status, {message}")
            yield replace(unknown, metric=each.name)
    due = max(run.plan.limit(_DETECTORS_DUE[role_of(run.plan, host)]).fail or 0, peers_have)
    is_short = len(bmc.detectors) < due
    failed = unanswered(host, bmc, r"Chassis(?:/[^/]+(?:/ThermalSubsystem|.*/Leak.*)?)?" if is_short else ".*/Leak.*")
    yield from failed
    if is_short and not failed and not bmc.detectors:
        yield not_understood(host, STATE.program, "it has no LeakDetectors under any chassis")
    elif is_short and not failed:
        message = f"its BMC has {len(bmc.detectors)} of {due:g} leak detectors"
        yield Finding(Status.ERROR, host, message, len(bmc.detectors), due, "detectors", cause="leak-detector")


@site_check(
    LEAK_CHECK,
    LEAK,
    passes="trays and switch trays have every leak detector dry",
    optional=True,
    limits=dict.fromkeys(_DETECTORS_DUE.values()),
    never_skipped=True,
    watches_leaks=True,
)
def bmc_leak(run: Context) -> CheckOutput:
    """Every leak detector that the BMCs should have is there and dry, and no partner's is wet.

    They are read at each start and resume, and cannot be skipped.
    """
    now = run.evidence.visit.number
    for domain in (*run.plan.domains, *run.plan.partners):
        readings = read_bmcs(run, STATE, domain, visit_label(now), TRAYS)
        # A leak stands though a later visit finds the detector dry, or the reading that saw it was stopped.
        leaks = dict.fromkeys(
            finding
            for visit in range(1, now + 1)
            for host, bmc in stored_state(run, domain, visit_label(visit)).items()
            for finding in wet(run, host, bmc)
        )
        yield from leaks
        if domain in run.plan.partners:
            continue
        yield from (_unless_risked(run, gap) for gap in readings.gaps)
        # Models of switch tray differ in their count of detectors, and a rack's are all of one model.
        switches = {host: len(bmc.detectors) for host, bmc in readings.values.items() if host in domain.switch_trays}
        for host, bmc in readings.values.items():
            found = judge_detectors(run, host, bmc, max(switches.values()) if host in switches else 0)
            faults = [_unless_risked(run, each) for each in found if each not in leaks]
            yield from faults or ([] if any(leak.where == host for leak in leaks) else [passed(host)])
        yield from _unlisted(run, domain)


def _unless_risked(run: Context, finding: Finding) -> Finding:
    """This check cannot be skipped, so it only warns of unreadable detectors where the site takes that risk."""
    if finding.status is Status.ERROR and run.plan.site.risks.unwatched_leaks:
        return replace(finding, status=Status.WARN)
    return finding


def _unlisted(run: Context, domain: Domain) -> Iterator[Untested]:
    listed = hosts_with_bmc(run, domain)
    for rack in domain.racks:
        roles = {role_of(run.plan, host) for host in listed if rack in run.plan.racks_at(host)}
        if lacking := [what for role, what in _NEEDING_BMCS.items() if role not in roles]:
            yield Untested("; ".join(lacking), "the site file lists no BMCs for them", (rack,))


@domain_check(
    "preflight.bmc-shut-off",
    "leak-policy",
    passes="trays switch themselves off on a leak",
    optional=True,
)
def shut_off(run: Context, domain: Domain) -> CheckOutput:
    """Each tray's leak policy is reported. One that leaves the tray on warns, since a site may react centrally."""
    bmcs = read_bmcs(run, STATE, domain, visit_label(run.evidence.visit.number), [Role.TRAY]).values
    for tray, bmc in bmcs.items():
        if bmc.shuts_off_on_leak:
            yield passed(tray)
        elif bmc.shuts_off_on_leak is not None:
            yield Finding(Status.WARN, tray, "its leak policy is disabled, so it stays on when it leaks")
    if unknown := [tray for tray, bmc in bmcs.items() if bmc.shuts_off_on_leak is None]:
        yield Untested(f"the leak policy of {hosts.fold(unknown)}", "the BMC shows none", domain.racks)
