"""What the trays can see of the fabric: the leaf port of each rail, and whether adaptive routing is on."""

import re
from collections import Counter
from dataclasses import dataclass, field

from rackcheck.checks.common.programs import LLDP, NICS
from rackcheck.checks.links.ports import rails
from rackcheck.model import hosts
from rackcheck.model.finding import Finding, Phase, Status
from rackcheck.model.plan import Domain
from rackcheck.model.site import FABRIC
from rackcheck.networks import network_of
from rackcheck.networks.interface import LeafPort
from rackcheck.sdk.check import Lack, Requires
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, read
from rackcheck.sdk.unavailable_checks import skip_keys
from rackcheck.tools import adaptive_routing, ibnetdiscover
from rackcheck.tools.ibnetdiscover import Topology

TOPOLOGY_STEP = f"{FABRIC}/ibnetdiscover"


@dataclass
class Cabling:
    attachments: dict[str, list[LeafPort]] = field(default_factory=dict)
    """By domain."""
    gaps: list[Finding] = field(default_factory=list)
    topology: Topology | None = None
    lack: Lack | None = None
    """What the site lacks for its cabling to be read."""


def cabling(run: Context) -> Cabling:
    def gather() -> Cabling:
        imported_dump = bool(run.evidence.attempts(TOPOLOGY_STEP))
        whole_fabric = imported_dump if run.plan.scope.imported else network_of(run.plan).shows_switches
        return _from_topology(run) if whole_fabric else _from_lldp(run)

    return run.remember("cabling", gather, cite=run.check.phase is Phase.LINKS)


def lacks_cabling(run: Context, domain: Domain) -> list[Lack]:
    lack = cabling(run).lack
    return [lack] if lack else []


def _from_topology(run: Context) -> Cabling:
    nics = {tray: each for domain in run.plan.domains for tray, each in read(run, NICS, domain).values.items()}
    active = [(tray, port) for tray, own in nics.items() for _, _, port in rails(run, own) if port and port.up]
    usable = [(tray, port.management_device) for tray, port in active if port.management_device is not None]
    earlier = run.evidence.attempts(run.reading_id(TOPOLOGY_STEP))
    if active and not usable and not earlier:
        fix = ibnetdiscover.add_device_command(active[0][1].device)
        reason = "no tray has a subnet management device for ibnetdiscover"
        what = "which leaf each rail is cabled to"
        keys = skip_keys([check for check in run.registry.checks.values() if Requires.CABLE_VIEW in check.requires])
        return Cabling(lack=Lack(what, reason, f"run on {active[0][0]}: {fix}", keys, "no-subnet-device"))
    tray, device = usable[0] if usable else (run.plan.domains[0].trays[0], "")
    probe = Probe(
        "ibnetdiscover", lambda plan: ibnetdiscover.argv(plan.site, device), ibnetdiscover.parse, slow=5, on_host=True
    )
    dump = read(run, probe, Domain(FABRIC, (), earlier[0].step.hosts if earlier else (tray,), (), FABRIC))
    result = Cabling(topology=next(iter(dump.values.values()), None))
    for domain in run.plan.domains:
        result.gaps += [
            Finding(gap.status, domain.name, gap.message, cause=gap.cause, part=gap.where) for gap in dump.gaps
        ]
    if (topology := result.topology) is None:
        return result
    by_guid = {adapter.guid: adapter for adapter in topology.adapters}
    by_name, numbers = _by_description(run, topology)
    for domain in run.plan.domains:
        found = result.attachments[domain.name] = []
        for tray in domain.trays:
            # Descriptions are often factory defaults, so they serve only where no GUID was read from the tray.
            joined = [
                (numbers.get(name), name, adapter) for name, adapter in by_name.get(hosts.short(tray), {}).items()
            ]
            if tray in nics:
                up = [(number, port) for number, _, port in rails(run, nics[tray]) if port and port.up]
                joined = [
                    (n, port.device, seen)
                    for n, port in up
                    if (seen := by_guid.get(port.guid) or by_guid.get(port.node_guid))
                ]
                for number in {number for number, _ in up} - {number for number, _, _ in joined}:
                    message = "the tray sees this port as active, but ibnetdiscover does not list it"
                    result.gaps.append(Finding(Status.ERROR, f"{tray}/nic{number}", message, cause="not-measured"))
            elif len(joined) < len(run.plan.nics.nics):
                result.gaps.append(Finding(Status.SKIPPED, tray, "not all its rails are in the dump under its name"))
            for nic, name, adapter in joined:
                if nic is not None:
                    leaf = topology.switches[adapter.switch]
                    found.append(
                        LeafPort(tray, f"{tray}/nic{nic}", f"nic{nic}", (name,), leaf.name, str(adapter.port), leaf.lid)
                    )
    return result


def _by_description(
    run: Context, topology: Topology
) -> tuple[dict[str, dict[str, ibnetdiscover.Adapter]], dict[str, int]]:
    """Adapters by host and device, and the NIC number of each device that most trays have. `HCA-1` is `mlx5_0`."""
    trays = {hosts.short(tray) for domain in run.plan.domains for tray in domain.trays}
    named: dict[str, dict[str, ibnetdiscover.Adapter]] = {}
    for adapter in topology.adapters:
        host, _, device = adapter.description.partition(" ")
        if hosts.short(host) in trays:
            number = re.fullmatch(r"HCA-(\d{1,4})", device)
            named.setdefault(hosts.short(host), {})[f"mlx5_{int(number[1]) - 1}" if number else device] = adapter
    common = [
        name for name, _ in Counter(name for own in named.values() for name in own).most_common(len(run.plan.nics.nics))
    ]
    return named, {name: number for number, name in enumerate(sorted(common, key=natural))}


def _from_lldp(run: Context) -> Cabling:
    result = Cabling()
    for domain in run.plan.domains:
        neighbours, nics = read(run, LLDP, domain), read(run, NICS, domain).values
        result.gaps += neighbours.gaps
        found = result.attachments[domain.name] = []
        for tray, listed in neighbours.values.items():
            # A host hears itself through the representors of its virtual functions.
            heard = {
                each.interface: each for each in listed.neighbours if hosts.short(each.system) != hosts.short(tray)
            }
            if tray not in nics:
                result.gaps.append(
                    Finding(Status.SKIPPED, tray, "without the tray's sysfs, no interface is known to be a rail")
                )
                continue
            for number, pci, port in rails(run, nics[tray]):
                where, rail = (
                    f"{tray}/nic{number}",
                    f"nic{number}" + (f" plane {pci[-1]}" if run.plan.nics.planes > 1 else ""),
                )
                if port and (leaf := heard.get(port.interface)):
                    found.append(LeafPort(tray, where, rail, (port.interface, port.device), leaf.system, leaf.port))
                elif port and port.up:
                    message = f"{port.interface} is up but has no LLDP neighbour; is LLDP on at both ends?"
                    result.gaps.append(Finding(Status.ERROR, where, message, cause="not-measured"))
    return result


def natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d{0,9})", name)]


@dataclass(frozen=True)
class RoutingState:
    enabled: bool | None = None
    source: str = ""

    def __str__(self) -> str:
        return (
            "not readable from the trays"
            if self.enabled is None
            else f"{'on' if self.enabled else 'off'} at {self.source}"
        )


def read_routing(run: Context, domain: Domain) -> RoutingState:
    network = network_of(run.plan)
    audited = network.shows_switches and "links.rails" in run.plan.scope.checks
    rails = cabling(run).attachments.get(domain.name, []) if audited else []
    if (query := network.routing_query(run.plan, domain, rails)) is None:
        return RoutingState()
    probe = Probe("adaptive-routing", lambda plan: query.argv, adaptive_routing.parse, on_host=True)
    state = read(run, probe, domain, hosts=(query.tray,)).values.get(query.tray)
    return RoutingState(state.enabled, query.source) if state else RoutingState()
