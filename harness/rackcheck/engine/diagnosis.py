"""Turns findings into a punch list: one item for each cause, with its place and its consequences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rackcheck.checks.common.causes import UNEXPLAINED_DROP
from rackcheck.checks.links.causes import OPTICS_ACTIONS
from rackcheck.engine import common_causes
from rackcheck.model.artifacts import Asset
from rackcheck.model.finding import Confidence, Diagnosis, FaultKind, Finding, Place, host_of, is_within
from rackcheck.model.plan import Plan
from rackcheck.model.site import FABRIC
from rackcheck.sdk.check import ANY, OPTICS, Cause

_UNKNOWN = Asset("")


def position(plan: Plan, part: str, places: Mapping[str, Asset], is_supply: bool = False) -> str:
    """Gives one number for the tray: its slot, as the GPUs or the BMC read it from the rack.

    nvidia-smi also has a tray index, which starts at 0 and skips the switch trays. Beside the slot, it misleads.
    """
    host, *inside = part.split("/")
    if (rack := plan.site.rack_of.get(host)) is None:
        for each in (each for each in plan.site.racks if host in each.shelves):
            bay = f", bay {inside[0].removeprefix('psu')} as its BMC numbers them" if is_supply and inside else ""
            return f"rack {each.name}, power shelf {each.shelves.index(host) + 1} as listed{bay}"
        return ""
    if host in rack.switch_trays:
        listed = f"switch tray {rack.switch_trays.index(host) + 1} of {len(rack.switch_trays)} as listed"
        serial = places.get(host, _UNKNOWN).serial
        return ", ".join(
            [f"rack {rack.name}", listed, *[f"serial {serial}"] * bool(serial), *(f"port {p}" for p in inside)]
        )
    gpus = (places.get(f"{host}/gpu{index}") for index in range(plan.criteria.hardware.gpus_per_tray))
    tray = places.get(f"{host}/tray", _UNKNOWN)
    printed = next((gpu.position for gpu in gpus if gpu and gpu.position), tray.position)
    said = [f"rack {rack.name}" + (f" (chassis {printed['chassis']})" if "chassis" in printed else "")]
    said.append(f"slot {printed['slot']}" if "slot" in printed else f"the tray of host {host} (its slot was not read)")
    if tray.serial:
        said.append(f"tray serial {tray.serial}")
    if inside:
        device = f"{host}/{inside[0]}"
        said.append(_device(inside[0], places.get(device, _UNKNOWN)))
        said += [f"link {link[4:]}" for link in inside[1:]]
    return ", ".join(said)


def _device(name: str, own: Asset) -> str:
    if name.startswith("gpu"):
        details = [f"module {own.position['module']}"] if "module" in own.position else []
        if own.serial:
            details.append(f"serial {own.serial}")
        return f"GPU {name[3:]} in nvidia-smi" + (f" ({', '.join(details)})" if details else "")
    if name.startswith("nic"):
        return f"NIC {name[3:]}" + (f" at {own.position['pci']}" if "pci" in own.position else "")
    return name + (f" (serial {own.serial})" if own.serial else "")


_FABRIC_CAUSES = ("adaptive-routing", "spine", "fabric-slow")
_EVIDENCE_SHOWN = 6
_DOWN_TRAY = "preflight.bmc-power"
"""What this check says belongs on the face of the tray's card."""


@dataclass(frozen=True)
class _Clue:
    index: int
    finding: Finding
    cause: str
    part: str


def diagnose(
    plan: Plan, causes: Mapping[str, Cause], findings: Sequence[Finding], assets: Sequence[Asset]
) -> tuple[Diagnosis, ...]:
    by_domain: dict[str, list[_Clue]] = defaultdict(list)
    # With no pods, no tray answers. That belongs with the cluster's refusal, which lies in no domain.
    refused = {rack for finding in findings if finding.cause == "kubernetes" for rack in finding.racks or ()}
    for index, finding in enumerate(findings):
        if finding.cause and finding.part:
            podless = finding.cause == "unreachable" and not refused.isdisjoint(finding.racks or ())
            domain = None if podless else plan.domain_of.get(host_of(finding.part))
            by_domain[domain.name if domain else FABRIC].append(_Clue(index, finding, finding.cause, finding.part))
    places = {asset.where: asset for asset in assets}
    items = [
        _diagnosis(plan, causes, clues, places)
        for name, clues in by_domain.items()
        for clues in _group(plan, causes, list(_widen(plan, name, _shared_links(plan, name, clues))))
    ]
    items.sort(key=lambda item: (-item.status.severity, item.racks == (), item.racks, item.part))
    return tuple(sorted(common_causes.merged(plan, items, findings), key=lambda item: not item.is_leak))


def _shared_links(plan: Plan, name: str, clues: list[_Clue]) -> list[_Clue]:
    """A link number that is down on most trays is a switch's fault. Only the switch trays can say whose."""
    down = [
        (clue, link) for clue in clues if clue.cause == "nvlink-down" and (link := Place.of(clue.part).link) is not None
    ]
    trays = Counter(link for _, link in {(host_of(clue.part), link) for clue, link in down})
    shared = {
        clue.index for clue, link in down if trays[link] > max(len(plan.all_trays_of(plan.domain_of[name])) / 2, 1)
    }
    if not shared:
        return clues
    # A switch tray that is up has a port down for any dead link, so only one that has lost most of them is a suspect.
    ports_down = Counter(host_of(clue.part) for clue in clues if clue.cause == "switch-port")
    suspects = {host_of(clue.part) for clue in clues if clue.cause in ("switch-unreachable", "switch-health")}
    suspects |= {switch for switch, count in ports_down.items() if count > len(shared) / 2}
    # All of them being out of reach says only that the login is wrong.
    if len(suspects) != 1 or name in suspects:
        return [replace(clue, cause="shared-link", part=name) if clue.index in shared else clue for clue in clues]
    switch = suspects.pop()
    own = [clue for clue in clues if host_of(clue.part) == switch and clue.cause != "leak"]
    folded = [
        replace(clue, cause="switch-down", part=switch) for clue in (*own, *(c for c in clues if c.index in shared))
    ]
    return folded + [clue for clue in clues if clue.index not in shared and clue not in own]


def _widen(plan: Plan, name: str, clues: list[_Clue]) -> Iterator[_Clue]:
    """One cause on many parts of a GPU, a tray or a domain is a fault of the whole."""
    parts: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for clue in clues:
        parts[clue.cause, clue.finding.status.good].add(clue.part)
    wider = {}
    for key, same in parts.items():
        domain, hosts = plan.domain_of.get(name), Counter(map(host_of, same))
        many = domain and len(hosts) > max(
            len(domain.switch_trays if hosts.keys() <= {*domain.switch_trays} else plan.all_trays_of(domain)) / 2, 1
        )
        for part in same:
            siblings = [other for other in same if host_of(other) == host_of(part)] if not many else []
            gpus = {str(Place.of(other).device) for other in siblings}
            if many or (domain is None and key[0] == "uplinks" and len(same) > 1):
                wider[key, part] = name
            elif len(siblings) > 2:
                wider[key, part] = gpus.pop() if len(gpus) == 1 else host_of(part)
    for clue in clues:
        yield replace(clue, part=wider.get(((clue.cause, clue.finding.status.good), clue.part), clue.part))


def _group(plan: Plan, causes: Mapping[str, Cause], clues: list[_Clue]) -> list[list[_Clue]]:
    items: dict[tuple[str, str], list[_Clue]] = {}
    order = {name: rank for rank, name in enumerate(causes)}
    # Roots come first: failures before warnings, then by cause, then the narrower part.
    for clue in sorted(
        clues, key=lambda c: (c.finding.status.good and c.cause != "known-issue", order[c.cause], -len(c.part))
    ):
        home = items.get((clue.cause, clue.part)) or next(
            (item for item in items.values() if _explains(plan, causes, item[0], clue)), None
        )
        (home or items.setdefault((clue.cause, clue.part), [])).append(clue)
    return list(items.values())


def _explains(plan: Plan, causes: Mapping[str, Cause], root: _Clue, clue: _Clue) -> bool:
    cause = causes[root.cause]
    if root.cause in _FABRIC_CAUSES and clue.cause in _FABRIC_CAUSES:
        units = {plan.domain_of[name].unit if name in plan.domain_of else name for name in Place.of(clue.part).members}
        return clue.part == FABRIC or not units.isdisjoint(Place.of(root.part).members)
    whole = host_of(root.part) not in plan.site.rack_of
    if root.cause == clue.cause:
        return is_within(root.part, clue.part) or (host_of(clue.part) not in plan.site.rack_of and not whole)
    if cause.on_tray == ANY and (host_of(clue.part) == host_of(root.part)):
        return True
    # A fault of one GPU or NIC does not explain that of its neighbour.
    near = str(Place.of(root.part).device)
    if clue.cause in cause.on_tray and (whole or is_within(clue.part, near) or is_within(root.part, clue.part)):
        return None in (Place.of(root.part).link, Place.of(clue.part).link) or root.part == clue.part
    return clue.cause in cause.in_domain


def _diagnosis(plan: Plan, causes: Mapping[str, Cause], clues: list[_Clue], places: dict[str, Asset]) -> Diagnosis:
    root, cause = clues[0], causes[clues[0].cause]
    optics = plan.site.fabric.optics or plan.criteria.hardware.optics
    runbook = f"optics-{optics}" if OPTICS in (cause.action, cause.runbook) else cause.runbook or root.cause
    vague = (
        cause.confidence is Confidence.LIKELY
        and root.cause not in ("nvls-off", *_FABRIC_CAUSES)
        and host_of(root.part) not in plan.site.rack_of
    )
    lead = "" if root.finding.where == root.part else f"{root.finding.where}: "
    from_bmc = (c.finding.message for c in clues[1:] if (c.finding.check, c.finding.where) == (_DOWN_TRAY, root.part))
    unexplained = root.cause == "regression" and root.finding.unchanged
    action = OPTICS_ACTIONS[optics] if cause.action == OPTICS else UNEXPLAINED_DROP if unexplained else cause.action
    evidence = dict.fromkeys(path for clue in clues for path in clue.finding.evidence)
    return Diagnosis(
        part=root.part,
        cause=cause.title,
        runbook=runbook,
        status=max((clue.finding.status for clue in clues), key=lambda status: status.severity),
        kind=FaultKind.HARDWARE if unexplained else cause.kind,
        confidence=Confidence.NARROWED if vague or Place.of(root.part).is_joint else cause.confidence,
        position=position(plan, root.part, places, root.cause == "power-supply"),
        detail="; ".join((lead + root.finding.message, *from_bmc)),
        action=action,
        racks=tuple(dict.fromkeys(rack for clue in clues for rack in clue.finding.racks or ())),
        evidence=tuple(evidence)[:_EVIDENCE_SHOWN],
        findings=tuple(clue.index for clue in clues),
        code=root.cause,
    )
