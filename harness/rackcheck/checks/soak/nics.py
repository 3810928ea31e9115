"""The soak's load on every NIC: a ring of the rack's own trays, so that no rack waits for another."""

import math
from dataclasses import replace

from rackcheck.checks.common.after_load import is_known_bad
from rackcheck.checks.common.programs import IB_WRITE_BW
from rackcheck.checks.links import nic_bandwidth
from rackcheck.checks.links.nic_bandwidth import Ring
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import Basis, DataPath, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import Record
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least

CHECK = "soak.nics"
_SECONDS = 60
_SHORTEST_S = 5
_OF_THE_BETTER_FLOWS = 0.75
_OF_ONE_FLOW = _BROKEN_FLOW, _SLOW_FLOW = "broken flow", "slow flow"


def is_due(run: Context, domain: Domain) -> bool:
    usable = run.usable(domain, IB_WRITE_BW.program(run.plan.site))
    return CHECK in run.plan.scope.checks and len(run.trays_of(domain)) > 1 and usable


def step_id(domain: Domain, cycle: int) -> str:
    return f"{domain.name}/nic-bandwidth-soak-{cycle}"


def after_the_burn(run: Context, domain: Domain, cycle: int) -> Record | None:
    seconds = round(max(min(_SECONDS, 100 * run.soak_hours(domain)), _SHORTEST_S))
    return nic_bandwidth.ring_step(run, domain, f"soak-{cycle}", trays=run.trays_of(domain), seconds=seconds)


def beside_training(run: Context, domain: Domain, label: str, seconds: int) -> Record | None:
    trays, seconds = run.trays_of(domain), max(seconds, _SHORTEST_S)
    return nic_bandwidth.ring_step(run, domain, label, trays=trays, seconds=seconds, beside="nics")


def faults_of(run: Context, domain: Domain, record: Record | None, shares_the_gpus: bool = False) -> list[Finding]:
    """The faults of one round, less those of NICs that were known to be bad before the soak."""
    if record is None:
        return [run.skipped(domain.name)]
    trays, ring, limit = run.trays_of(domain), nic_bandwidth.ring_in(run, record), nic_bandwidth.nic_limit(run)
    if shares_the_gpus and ring.sent:
        # Nobody has published what training costs a flow from the same GPU, so the better flows set the level.
        level = _OF_THE_BETTER_FLOWS * sorted(ring.sent.values())[3 * len(ring.sent) // 4]
        limit = limit.model_copy(update={"warn": None})
        if level < (limit.fail or 0):
            limit = limit.model_copy(update={"fail": round(level, 1), "basis": Basis.DERIVED})
    faults = _faults(run, trays, ring, limit, "beside training" if shares_the_gpus else "after the burn")
    if not faults:
        return []
    neighbours = _neighbours(run, trays)

    def is_explained_by(nic: str, fault: Finding) -> bool:
        return is_known_bad(run, domain, replace(fault, where=nic))

    # A flow is no faster than its slower end, so two bad neighbours explain a NIC that is no worse than they.
    named = [
        each
        for each in faults
        if each.metric not in _OF_ONE_FLOW and not is_known_bad(run, domain, each)
        if each.where not in neighbours or not all(is_explained_by(nic, each) for nic in neighbours[each.where])
    ]
    # A flow that broke, or was slow, has two ends. Unless one of them is bad both ways, the sender is named.
    blamed = {each.where for each in named}
    without_flows = {each.where for each in named if each.status is Status.ERROR}
    for each in faults:
        if each.metric in _OF_ONE_FLOW:
            explained = without_flows if each.metric == _BROKEN_FLOW else blamed
            if not any(
                end in explained or is_explained_by(end, each) for end in (each.where, neighbours[each.where][1])
            ):
                named.append(each)
    return named


def unprovable(run: Context, domain: Domain) -> list[str]:
    """The NICs between two that were known to be bad, which have no flow to show their own rate."""
    neighbours = _neighbours(run, run.trays_of(domain))
    known = {
        nic for nic in neighbours if is_known_bad(run, domain, Finding(Status.FAIL, nic, "", math.inf, unit="Gb/s"))
    }
    return [nic for nic, others in neighbours.items() if nic not in known and known.issuperset(others)]


def _neighbours(run: Context, trays: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """By NIC: the one that sends to it, and the one that it sends to."""
    return {
        f"{tray}/nic{number}": (f"{trays[index - 1]}/nic{number}", f"{trays[(index + 1) % len(trays)]}/nic{number}")
        for index, tray in enumerate(trays)
        for number in range(len(run.plan.nics.nics))
    }


def _faults(run: Context, trays: tuple[str, ...], ring: Ring, limit: Limit, when: str) -> tuple[Finding, ...]:
    """A bad NIC spoils its flow out and its flow in. Each of its neighbours has one good flow."""
    if ring.gaps:
        return tuple(ring.gaps)
    faults = []
    for nic in (f"{tray}/nic{number}" for tray in trays for number in range(len(run.plan.nics.nics))):
        if not (flows := [each[nic] for each in (ring.sent, ring.received) if nic in each]):
            faults.append(ring.error_of(nic))
        elif max(flows) < (limit.fail or 0):
            finding = at_least(max(flows), limit, nic, f"its better flow, {when},", DataPath.SCALE_OUT)
            faults.append(replace(finding, weight=0))
        elif nic in ring.sent and ring.sent[nic] < (limit.fail or 0):
            finding = at_least(ring.sent[nic], limit, nic, f"its flow to the next tray, {when},", DataPath.SCALE_OUT)
            faults.append(replace(finding, weight=0, metric=_SLOW_FLOW))
    return (*faults, *(replace(ring.error_of(nic), metric=_BROKEN_FLOW) for nic in ring.complaints))
