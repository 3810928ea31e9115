"""What a tray and Slurm say of themselves, the kernel log, and the errors that keep a program from starting."""

from dataclasses import replace

from rackcheck.model import hosts
from rackcheck.sim.faults import Trait
from rackcheck.sim.hardware import GPUS
from rackcheck.sim.world import Call, Reply, World, as_json


def dmesg(world: World, call: Call) -> Reply:
    tray, buses = call.host, [bus.lower() for bus in world.model.buses]
    lines = [
        "[    0.000000] Booting Linux on physical CPU 0x0000000000",
        f"[   21.402118] NVRM: loading NVIDIA UNIX Open Kernel Module {world.driver(call.host)}",
    ]
    for kind, target in world.faults:
        host, *inside = target.split("/")
        if kind == "gpu-missing" and host == tray:
            lines.append(f"[  310.550271] NVRM: Xid (PCI:{buses[int(inside[0][3:])]}): 79, GPU has fallen off the bus.")
        elif kind == "nvlink-down" and host == tray:
            link = int(inside[1][4:])
            lines.append(
                f"[  412.118604] NVRM: Xid (PCI:{buses[int(inside[0][3:])]}): 149, "
                f"NETIR_LINK_EVT  Fatal   XC0 i0 Link {link:02} (0x0044e5c6)"
            )
        elif kind == "nvlink-down" and world.rack(host) == world.rack(tray):
            lines.append(
                f"[  412.190013] NVRM: Xid (PCI:{buses[0]}): 145, RLW_RXPIPE Nonfatal XC0 i0 Link -1 (0x040000c2)"
            )
    level = "<4>" * ("-r" in call.argv)
    return Reply("".join(f"{level}{line}\n" for line in lines))


def with_end(reply: Reply) -> Reply:
    """What the script around dmesg adds: the end marker, if dmesg succeeded."""
    return reply if reply.code else replace(reply, stdout=f"{reply.stdout}rackcheck-end-of-kernel-log\n")


def hostname(world: World, call: Call) -> Reply:
    if "-I" not in call.argv:
        return Reply(f"{call.host}\n")
    return Reply(f"{'172.17.0.1 ' * (Trait.CONTAINER_BRIDGE in world.traits)}{world.address(call.host)}\n")


def imex_ctl(world: World, call: Call) -> Reply:
    members = world.domain(call.host).trays
    if Trait.PER_JOB_IMEX in world.traits:
        if call.host not in world.job_trays:
            return Reply("Failed to read node configuration file\n")
        members = world.job_trays
    down = [bool(world.fault("imex-down", tray) or world.fault("unreachable", tray)) for tray in members]

    def cell(a: int, b: int) -> str:
        return "I" if down[a] else "D" if down[b] else "C"

    lines = ["Nodes:"]
    lines += [
        f"Node #{n:<3} - {world.address(tray):<15} - {'UNAVAILABLE' if down[n] else 'READY':<20} - Version: "
        f"{world.driver(call.host)}"
        for n, tray in enumerate(members)
    ]
    lines += ["", " Nodes From\\To " + "".join(f" {n:<3}" for n in range(len(members)))]
    lines += [f"{a:8}       " + "".join(f"{cell(a, b):^4}" for b in range(len(members))) for a in range(len(members))]
    return Reply("\n".join(lines) + f"\n\nDomain State: {'DEGRADED' if any(down) else 'UP'}\n")


def nv(world: World, call: Call) -> Reply:
    switch, domain = call.host, world.plan.domain_of[call.host]
    leads, leaking = switch == domain.switch_trays[0], world.fault("leak", switch)
    what = " ".join(call.argv[2:-2]) if call.argv[1:2] + call.argv[-2:] == ("show", "-o", "json") else ""
    shown: object
    if what == "cluster":
        shown = {"state": "enabled", "nmxc-conn": "up"} if leads else {"state": "disabled", "nmxc-conn": "n/a"}
    elif what == "cluster apps":
        controller = {"status": "ok", "reason": "", "addition-info": "CONTROL_PLANE_STATE_CONFIGURED"}
        shown = {"nmx-controller": controller, "nmx-telemetry": {"status": "ok"}} if leads else {}
    elif what == "system health":
        shown = (
            {"status": "Not OK", "issues": {"LEAKAGE-2": {"issue": "detected leakage"}}}
            if leaking
            else {"status": "OK", "issues": {}}
        )
        if world.fault("switch-health-unknown", switch):
            shown = {"system": {"health": shown}}
    elif what == "sdn partition":
        gpus = sum(len(world.gpus(tray)) for tray in domain.trays if not world.fault("fabric-unready", tray))
        whole = all(0 not in links for tray in domain.trays for links in world.links(tray))
        shown = (
            {
                "32766": {
                    "name": "Default Partition",
                    "num-gpus": str(gpus),
                    "health": "healthy" if whole else "degraded_bandwidth",
                }
            }
            if leads
            else {}
        )
    elif what == "platform":
        shown = {"product-name": "N5400_LD", "serial-number": world.switch_serial(switch)}
    elif what == "platform firmware":
        shown = {"ASIC": {"actual-firmware": "35.2014.4463"}, "BMC": {"actual-firmware": "88.0002.1950"}}
        if Trait.SWITCH_FIRMWARE_UNREAD in world.traits and switch == domain.switch_trays[-1]:
            shown |= {"BMC": {"actual-firmware": "N/A"}}
    elif what == "interface":
        shown = _ports(world, switch)
    else:
        return Reply(stderr="Error: Invalid Command\n", code=1)
    return Reply(as_json(shown), seconds=2)


def _ports(world: World, switch: str) -> dict[str, object]:
    trays = world.site.rack_of[switch].trays
    mine = [link for link in range(world.model.links) if world.switch_of(trays[0], link) == switch]
    shares = [
        world.links(tray)[gpu][link] * (gpu in world.gpus(tray))
        for tray in trays
        for gpu in range(GPUS)
        for link in mine
    ]
    gbit_s = min(8 * world.model.link_gbyte_s, 400)
    up = {"state": {"up": {}}, "logical-state": "Active", "physical-state": "LinkUp"}
    down = {"state": {"down": {}}, "logical-state": "Down", "physical-state": "Polling"}
    return {
        f"acp{n}": {"type": "nvl", "link": up | {"speed": f"{gbit_s * share:g}G"} if share else down}
        for n, share in enumerate(shares, 1)
    }


def node_state(world: World, tray: str) -> tuple[str, str]:
    if world.fault("unreachable", tray):
        return "down*", "Not responding"
    if world.fault("drained", tray):
        return "drained", "awaiting repair"
    return "allocated" if world.fault("busy", tray, world.rack(tray)) else "idle", "none"


def sinfo(world: World, call: Call) -> Reply:
    options = dict(word.partition("=")[::2] for word in call.argv[1:])
    if options.get("--format") == "%P|%l":
        return Reply("batch*|infinite\n")
    trays = [tray for rack in world.site.racks if not rack.planned for tray in rack.trays]
    named = set(hosts.expand(options["--nodes"])) if "--nodes" in options else set(trays)
    return Reply("".join(f"{tray}|{'|'.join(node_state(world, tray))}\n" for tray in trays if tray in named))


def scontrol(world: World, call: Call) -> Reply:
    if call.argv[1:3] == ("show", "topology"):
        blocks = (
            f"BlockName={d.name} BlockIndex={n} Nodes={hosts.fold(d.trays)} BlockSize={len(d.trays)}\n"
            for n, d in enumerate(world.plan.all_domains)
        )
        return Reply("".join(blocks))
    return Reply() if call.argv[1:2] == ("update",) else Reply(stderr="scontrol: not simulated\n", code=1)


def cluster(world: World, call: Call) -> Reply:
    """What kubectl lists of the nodes, and of the pods that hold GPUs."""
    lines = []
    for tray in (tray for rack in world.site.racks if not rack.planned for tray in rack.trays):
        state = node_state(world, tray)[0]
        clique = "" if world.fault("fabric-unready", tray) else f"{world.cluster_uuid(tray)}.32766"
        ready, cordoned = "Unknown" if state == "down*" else "True", "true" * (state == "drained")
        lines.append(f"node|{tray}|{ready}|{cordoned}|{GPUS}|{clique}|{world.model.name.replace(' ', '-')}|||\n")
        lines += [f"pod|{tray}|{GPUS}|\n"] * (state == "allocated")
    return Reply("".join(lines) + "end\n")
