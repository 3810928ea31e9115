"""When nearly all parts fail alike, their hardware is the least likely cause. They become one item, which says so."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rackcheck.model import hosts
from rackcheck.model.finding import (
    LEAK,
    NOT_UNDERSTOOD,
    WRONG_VALUES,
    Basis,
    Confidence,
    Diagnosis,
    FaultKind,
    Finding,
    Status,
    host_of,
)
from rackcheck.model.plan import Domain, Plan

_NEARLY_ALL = 0.85
_FEWEST_PARTS = 3
_NEVER_MERGED = (
    # Each of these is followed part by part, however many there are.
    *(LEAK, WRONG_VALUES, "corrupting-part", "regression"),
    # These already name what the parts share.
    *("switch-down", "shared-link", "uplinks"),
)
_LIKELIER = (
    "Parts seldom all break alike: the set-up, the limit or rackcheck is the likelier cause. Replace nothing yet. To "
    "tell, run the step by hand (rackcheck show RUN) and read its output beside the message, or test a rack that is "
    "known to be good."
)


def merged(plan: Plan, items: Sequence[Diagnosis], findings: Sequence[Finding]) -> list[Diagnosis]:
    """The punch list with each common cause as one item, ahead of the rest."""
    alike: dict[tuple[str, str], list[Diagnosis]] = defaultdict(list)
    for item in items:
        root = findings[item.findings[0]]
        is_blamed = item.status is Status.FAIL or item.kind is FaultKind.HARDWARE or item.code == NOT_UNDERSTOOD
        is_placed = host_of(item.part) in plan.domain_of and not root.earlier
        if is_blamed and is_placed and not item.status.good and item.code not in _NEVER_MERGED:
            alike[item.code, root.program if item.code == NOT_UNDERSTOOD else root.check].append(item)
    common = [same for same in alike.values() if _is_common(plan, same, findings)]
    taken = {id(item) for same in common for item in same}
    listed = [*(_as_one(plan, same) for same in common), *(item for item in items if id(item) not in taken)]
    return [_with_its_limit(item, findings[item.findings[0]]) for item in listed]


def _is_common(plan: Plan, same: list[Diagnosis], findings: Sequence[Finding]) -> bool:
    root = findings[same[0].findings[0]]
    if same[0].code == NOT_UNDERSTOOD:
        return len(same) > 1
    own = (findings[index] for item in same for index in item.findings)
    places = {each.where for each in own if (each.check, each.cause) == (root.check, root.cause)}
    domains = {plan.domain_of[host_of(item.part)] for item in same}
    # A rack that was accepted shows that the set-up and the limit can be met.
    if len(domains) == 1 and (len(places) < _FEWEST_PARTS or plan.earlier.peers):
        return False
    measuring = (each for each in findings if each.check == root.check and each.status is not Status.SKIPPED)
    measured = {plan.domain_of[rack] for each in measuring for rack in each.racks or ()}
    every = {host for domain in measured for host in _hosts_like(plan, host_of(root.where), domain)}
    failing = {host_of(place) for place in places}
    failing |= {
        tray for domain in domains if not failing.isdisjoint((domain.name, *domain.racks)) for tray in domain.trays
    }
    return bool(every) and len(every & failing) >= _NEARLY_ALL * len(every)


def _hosts_like(plan: Plan, host: str, domain: Domain) -> tuple[str, ...]:
    """A domain's trays, switch trays or power shelves: whichever this host is."""
    rack = plan.site.rack_of.get(host)
    if rack and host in rack.switch_trays:
        return domain.switch_trays
    if not rack and host in plan.site.bmc_of:
        return tuple(shelf for each in plan.site.racks if each.name in domain.racks for shelf in each.shelves)
    return plan.all_trays_of(domain)


def _as_one(plan: Plan, same: list[Diagnosis]) -> Diagnosis:
    first = same[0]
    domains = dict.fromkeys(plan.domain_of[host_of(item.part)].name for item in same)
    lead = "" if first.part in domains and len(domains) == 1 else f"for example, {first.part}: "
    one = replace(
        first,
        part="+".join(domains),
        status=max((item.status for item in same), key=lambda status: status.severity),
        position="",
        detail=lead + first.detail,
        racks=tuple(dict.fromkeys(rack for item in same for rack in item.racks)),
        findings=tuple(index for item in same for index in item.findings),
        is_common=True,
    )
    if first.code == NOT_UNDERSTOOD:
        return one
    return replace(
        one,
        cause=f"Nearly every part of {hosts.fold(domains)} fails alike: {first.cause}",
        kind=FaultKind.SET_UP,
        confidence=Confidence.NARROWED,
        action=f"{_LIKELIER} If the fault is real: {first.action}",
    )


def _with_its_limit(item: Diagnosis, root: Finding) -> Diagnosis:
    if root.status is not Status.FAIL or root.basis is not Basis.PROVISIONAL or not root.criterion:
        return item
    said = f"The limit {root.criterion} is provisional: no measurement backs it."
    if item.is_common:
        said += " If the racks agree with each other, make limits from them with rackcheck criteria --derive RUN."
        return replace(item, action=f"{said} {item.action}")
    return replace(item, action=f"{item.action} {said}")
