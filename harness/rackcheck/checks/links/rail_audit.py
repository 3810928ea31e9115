"""Whether each rail leads to the right leaf, and whether the leaves have their uplinks and join each unit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from rackcheck.checks.links.attachments import Cabling, cabling, lacks_cabling, natural
from rackcheck.model import hosts
from rackcheck.model.artifacts import Cable, FarEnd, Untested
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import PlannedCable
from rackcheck.model.site import FABRIC
from rackcheck.model.wording import some_of
from rackcheck.networks.interface import LeafPort
from rackcheck.sdk.check import CheckOutput, Requires, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import commonest, passed
from rackcheck.tools.ibnetdiscover import Topology

_A_DEVICE = re.compile(r"mlx5_\d+|nic\d+|(?:eth|en|ib|rdma)\w+")
"""A port that a tray could have, though none shows it on a leaf. Any other name is a label that must be mapped."""


@site_check(
    "links.rails",
    "rail-crossed",
    passes="rails are on the expected leaf",
    lacks=lacks_cabling,
    requires=[Requires.CABLE_VIEW],
    among_trays=True,
)
def audit(run: Context) -> CheckOutput:
    """With a cabling plan, every cable is as planned. Without one, each tray follows its rack's pattern."""
    found = cabling(run)
    yield from found.gaps
    yield from (FarEnd(each.where, each.leaf, each.port) for own in found.attachments.values() for each in own)
    if lack := found.lack:
        for domain in run.plan.domains:
            # A site that gives a cabling plan means its cables to be read in any profile.
            expected = Finding(Status.ERROR, domain.name, lack.in_words, cause=lack.cause)
            yield from [expected] if run.plan.scope.cabling else lack.reported(run.plan, domain)
    planned = {hosts.short(node) for cable in run.plan.scope.cabling for node in (cable.a_node, cable.z_node)}
    yield from _against_plan(run, found)
    for domain in run.plan.domains:
        for rack in domain.racks:
            own = [
                each for each in found.attachments.get(domain.name, ()) if run.plan.site.rack_of[each.tray].name == rack
            ]
            if not any(hosts.short(each.tray) in planned for each in own):
                yield from _against_pattern(own)
            yield from _missing_leaves(run, rack, own)


def _misplaced(cable: LeafPort, rack: list[LeafPort]) -> Cable:
    """The finding for a cable that is not on its rail's usual leaf. If its tray has one there, the two are swapped."""
    home = commonest(each.leaf for each in rack if each.rail == cable.rail and each.leaf != cable.leaf)
    ports = [each.port for each in rack if (each.tray, each.leaf) == (cable.tray, home)]
    due = f"{home} port {ports[0]}" if len(ports) == 1 else f"{home or f'the leaf of {cable.rail}'}, its free port"
    return Cable(f"{cable.tray} {cable.names[0]}", due, f"{cable.leaf} port {cable.port}", Status.FAIL)


def _against_pattern(rack: list[LeafPort]) -> CheckOutput:
    on_leaf: dict[str, list[LeafPort]] = defaultdict(list)
    for each in rack:
        on_leaf[each.leaf].append(each)
    has_a_leaf_a_rail = any(len(own) > 1 and len({each.rail for each in own}) == 1 for own in on_leaf.values())
    for leaf, cables in on_leaf.items():
        [(usual, count)] = Counter(each.rail for each in cables).most_common(1)
        # A leaf that serves several rails evenly is another design. Not so if the rack's other rails each have their
        # own leaf, and trays differ in the rail that they bring to this one.
        is_mixed_up = has_a_leaf_a_rail and len({each.tray for each in cables}) == len(cables)
        crossed = [each for each in cables if each.rail != usual] if count > 2 * len(cables) / 3 or is_mixed_up else []
        for each in crossed:
            message = (
                f"{each.names[0]} is on {leaf} port {each.port}, the leaf that the rack's other trays use for {usual}"
            )
            yield Finding(Status.FAIL, each.where, message, part=each.tray, metric=f"{leaf} {each.port}")
            yield _misplaced(each, rack)
        for rail in dict.fromkeys(each.rail for each in cables if each not in crossed):
            same = [each for each in cables if each.rail == rail]
            if (
                len(cables) == 1
                and (home := commonest(e.leaf for e in rack if e.rail == rail))
                and len(on_leaf[home]) > 2
            ):
                message = f"{same[0].names[0]} is on {leaf}, which no other tray of the rack uses; they use {home}"
                yield Finding(Status.FAIL, same[0].where, message, part=same[0].tray, metric=leaf)
                yield _misplaced(same[0], rack)
            else:
                yield from _port_order(same)


def _port_order(cables: list[LeafPort]) -> CheckOutput:
    """Checks that consecutive trays sit on consecutive switch ports, rising or falling."""
    ports = sorted((each.port for each in cables), key=natural)
    order = max(
        ports, ports[::-1], key=lambda order: sum(each.port == port for each, port in zip(cables, order, strict=True))
    )
    strays = {each: port for each, port in zip(cables, order, strict=True) if each.port != port}
    for each in cables:
        if each in strays and len(strays) < len(cables) / 2:
            message = (
                f"{each.names[0]} is on {each.leaf} port {each.port}; "
                f"in the order of the trays it would be {strays[each]}"
            )
            yield Finding(Status.WARN, each.where, message, cause="port-order")
            due, found = (f"{each.leaf} port {port}" for port in (strays[each], each.port))
            yield Cable(f"{each.tray} {each.names[0]}", due, found, Status.WARN)
        else:
            yield passed(each.where)


def _missing_leaves(run: Context, rack: str, own: list[LeafPort]) -> Iterator[Finding]:
    if len({each.tray for each in own}) <= run.plan.shape.trays_per_rack / 2:
        return
    seen = {each.where.partition("/")[2] for each in own}
    for nic in (f"nic{number}" for number in range(len(run.plan.nics.nics)) if f"nic{number}" not in seen):
        yield Finding(
            Status.FAIL,
            rack,
            f"no tray's {nic} is on any leaf: that rail's leaf is missing",
            cause="leaf-missing",
            metric=nic,
        )


def _port(text: str) -> str:
    """A switch port, comparable however it is written. On Quantum-2, side s of cage c is port 2(c-1)+s."""
    if cage := re.fullmatch(r"(?:1/)?(\d{1,4})/([12])|sw(\d{1,4})p([12])", text.lower()):
        number, side = (int(part) for part in cage.groups() if part)
        return str(2 * (number - 1) + side)
    return text.lower()


def _is_as_planned(actual: LeafPort, cable: PlannedCable) -> bool:
    return hosts.short(actual.leaf) == hosts.short(cable.z_node) and _port(actual.port) == _port(cable.z_port)


def _against_plan(run: Context, found: Cabling) -> CheckOutput:
    trays = {hosts.short(tray): tray for rack in run.plan.site.racks for tray in rack.trays}
    seen: dict[tuple[str, str], list[LeafPort]] = defaultdict(list)
    for each in (each for own in found.attachments.values() for each in own):
        for name in (*each.names, each.where.partition("/")[2]):
            seen[each.tray, name.lower()].append(each)
    labels = {label.lower(): nic for label, nic in run.plan.site.fabric.cage_labels.items()}
    known_names = {name for _, name in seen}
    unknown: dict[str, dict[str, None]] = defaultdict(dict)
    unread = {host_of(gap.where) for gap in found.gaps}
    matched: set[LeafPort] = set()
    trunks = []
    for cable in run.plan.scope.cabling:
        if hosts.short(cable.z_node) in trays:
            cable = PlannedCable(cable.z_node, cable.z_port, cable.a_node, cable.a_port)
        if (tray := trays.get(hosts.short(cable.a_node))) is None:
            trunks.append(cable)
            continue
        domain = run.plan.domain_of[tray]
        if domain.name not in found.attachments or tray not in domain.trays:
            continue
        # In NVIDIA's sheets, host port 1 is mlx5_0.
        device = f"mlx5_{int(cable.a_port) - 1}" if cable.a_port.isdecimal() else cable.a_port
        device = labels.get(cable.a_port.lower(), device)
        if device.lower() not in known_names and not _A_DEVICE.fullmatch(device):
            unknown[domain.name][cable.a_port] = None
            continue
        # A cage can hold several planes of one NIC.
        planes, expected = seen.get((tray, device.lower()), []), f"{cable.z_node} port {cable.z_port}"
        actual = next((each for each in planes if _is_as_planned(each, cable)), planes[0] if planes else None)
        if actual is None:
            status = Status.SKIPPED if tray in unread else Status.FAIL
            yield Cable(f"{tray} {device}", expected, "nothing", status)
            if tray not in unread:
                yield (
                    Finding(
                        status,
                        tray,
                        f"{device} should be on {expected}; no link was found",
                        cause="miscabled",
                        metric=device,
                    )
                )
            continue
        matched.add(actual)
        right = _is_as_planned(actual, cable)
        yield Cable(
            f"{tray} {device}", expected, f"{actual.leaf} port {actual.port}", Status.PASS if right else Status.FAIL
        )
        message = f"{device} is on {actual.leaf} port {actual.port}; the plan says {expected}"
        yield (
            passed(actual.where)
            if right
            else Finding(
                Status.FAIL, actual.where, message, cause="miscabled", part=tray, metric=f"{actual.leaf} {actual.port}"
            )
        )
    for name, ports in unknown.items():
        message = f"the cabling plan has the ports {some_of(ports)}, by which no NIC of these trays is known"
        yield Finding(Status.ERROR, name, message, cause="plan-ports")
    planned_racks = {run.plan.site.rack_of[each.tray].name for each in matched if not unknown}
    for each in dict.fromkeys(each for planes in seen.values() for each in planes):
        if each not in matched and run.plan.site.rack_of[each.tray].name in planned_racks:
            yield Cable(f"{each.tray} {each.names[0]}", "nothing", f"{each.leaf} port {each.port}", Status.WARN)
            yield Finding(Status.WARN, each.where, f"{each.names[0]} is not in the cabling plan", cause="miscabled")
    yield from _trunks(run, found, trunks)


def _trunks(run: Context, found: Cabling, cables: list[PlannedCable]) -> CheckOutput:
    """Checks the cables between switches. Only ibnetdiscover sees them, and only a whole site must have them all."""
    names = {guid: switch.name for guid, switch in found.topology.switches.items()} if found.topology else {}
    links = found.topology.trunks if found.topology else ()
    far_end = {(hosts.short(names[a]), str(a_port)): (names[z], str(z_port)) for a, a_port, z, z_port in links}
    switches = set(map(hosts.short, names.values()))
    for cable in cables:
        near, expected = f"{cable.a_node} port {cable.a_port}", f"{cable.z_node} port {cable.z_port}"
        actual = far_end.get((hosts.short(cable.a_node), _port(cable.a_port)))
        visible = hosts.short(cable.a_node) in switches and hosts.short(cable.z_node) in switches
        if not visible or (actual is None and len(run.plan.domains) < len(run.plan.all_domains)):
            yield Cable(near, expected, "not visible from the trays under test", Status.SKIPPED)
            continue
        right = actual is not None and (hosts.short(actual[0]), actual[1]) == (
            hosts.short(cable.z_node),
            _port(cable.z_port),
        )
        shown = " port ".join(actual) if actual else "nothing"
        yield Cable(near, expected, shown, Status.PASS if right else Status.FAIL)
        if not right:
            message = f"port {cable.a_port} leads to {shown}; the plan says {expected}"
            yield Finding(
                Status.FAIL, cable.a_node, message, cause="miscabled", racks=(), metric=f"{cable.a_port} {shown}"
            )


@site_check("links.uplinks", "uplinks", optional=True, requires=[Requires.CABLE_VIEW])
def uplinks(run: Context) -> CheckOutput:
    """Every leaf has as many uplinks as the best. Only ibnetdiscover shows them."""
    found = cabling(run)
    leaves = {each.leaf for own in found.attachments.values() for each in own}
    if found.topology is None:
        if leaves:
            yield (Untested("the leaves' uplinks", "LLDP shows a tray only its own leaf"))
        return
    counts = {
        switch.name: len(switch.neighbours) for switch in found.topology.switches.values() if switch.name in leaves
    }
    most = max(counts.values(), default=0)
    for leaf, count in counts.items():
        if count < most:
            yield Finding(
                Status.WARN, leaf, f"it has {count} uplinks, where others have {most}", count, most, "uplinks", racks=()
            )
    if counts and min(counts.values()) == most:
        yield Finding(Status.PASS, FABRIC, f"{len(counts)} leaves have {most} uplinks each", most, most, "uplinks")


@site_check("links.unit-tier", "unit-tier", optional=True, requires=[Requires.CABLE_VIEW])
def unit_tier(run: Context) -> CheckOutput:
    """On each rail, a unit's racks reach each other without crossing a switch above `fabric.unit_tier`."""
    allowed, found = run.plan.site.fabric.unit_tier, cabling(run)
    if allowed is None:
        return
    if found.topology is None and allowed > 1:
        yield Untested("the highest tier inside each unit", "only ibnetdiscover shows the switches above the leaves")
        return
    leaves: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, own in found.attachments.items():
        for each in own:
            leaves[run.plan.domain_of[name].unit][each.rail].add(each.leaf)
    islands = _islands(found.topology, allowed) if found.topology else {}
    for unit, rails in leaves.items():
        split = [rail for rail, names in rails.items() if len({islands.get(name, name) for name in names}) > 1]
        message = f"on {', '.join(split)}, traffic inside it must go above tier {allowed}"
        yield Finding(
            Status.FAIL if split else Status.PASS, unit, message if split else f"every rail stays within tier {allowed}"
        )


def _islands(topology: Topology, tier: int) -> dict[str, str]:
    """Gives the same name to switches that are joined at or below a tier. Leaves are tier 1."""
    low = {adapter.switch for adapter in topology.adapters}
    for _ in range(tier - 1):
        low |= {far for guid in low for far in topology.switches[guid].neighbours}
    island: dict[str, str] = {}
    for start in sorted(low):
        reached = [start]
        while reached:
            if (guid := reached.pop()) in low and guid not in island:
                island[guid] = start
                reached += topology.switches[guid].neighbours
    return {topology.switches[guid].name: start for guid, start in island.items()}
