"""The switches above the trays: even uplinks, and units that stay below their tier."""

from collections import defaultdict

from harness.checks.links.attachments import cabling
from harness.model.artifacts import Untested
from harness.model.finding import Finding, Status
from harness.model.site import FABRIC
from harness.sdk.check import CheckOutput, Requires, site_check
from harness.sdk.context import Context
from harness.tools.ibnetdiscover import Topology


@site_check("links.uplinks", "uplinks", optional=True, requires=[Requires.CABLE_VIEW])
def uplinks(run: Context) -> CheckOutput:
    """Every leaf has as many uplinks as the best. Only ibnetdiscover shows them."""
    found = cabling(run)
    leaves = {each.leaf for own in found.attachments.values() for each in own}
    if found.topology is None:
        yield from [Untested("the leaves' uplinks", "LLDP shows a tray only its own leaf")] if leaves else []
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
