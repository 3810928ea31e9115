"""A tray's CPUs, memory, PCIe links, drives and clock."""

from rackcheck.sim import nics
from rackcheck.sim.faults import Trait
from rackcheck.sim.world import Call, Reply, World, as_json

KERNEL, OS = "6.14.0-1015-nvidia-64k", "Ubuntu 24.04.3 LTS"
DRIVES = {f"nvme{number}": f"00{domain}:01:00.0" for number, domain in enumerate(("06", "07", "14", "15"))}
_FAILING_DRIVE = "nvme2"
_NODE_KIB = 501_000_000
_MEMORY_MIB_S, _DRIVE_BYTE_S = 400_000, 6.8e9
"""Both are assumptions."""
_GPU_NODES = (2, 10, 18, 26)
_AER_TOTALS = {"correctable": "COR", "nonfatal": "NONFATAL", "fatal": "FATAL"}


def sysfs(world: World, tray: str) -> dict[str, str]:
    """The files under /sys, less those of the PCI devices."""
    files = {"devices/system/cpu/online": "0-143"}
    # The kernel keeps a little more or less for itself at each boot.
    sizes_kib = {node: _NODE_KIB - world.number("memory", tray, node) % 200_000 for node in (0, 1)}
    sizes_kib[1] //= 2 if world.fault("host-memory-missing", tray) else 1
    for node, kib in (sizes_kib | dict.fromkeys(_GPU_NODES, world.model.memory_mib * 1024)).items():
        folder = f"devices/system/node/node{node}"
        files[f"{folder}/cpulist"] = f"{72 * node}-{72 * node + 71}" if node in sizes_kib else ""
        files[f"{folder}/meminfo"] = f"Node {node} MemTotal:       {kib} kB"
    for name, pci in DRIVES.items():
        serial = f"S7RG{world.serial(f'{tray}/{name}') % 10**10:010}      "
        own = {"address": pci, "state": "live", "serial": serial, "transport": "pcie"}
        files |= {f"class/nvme/{name}/{file}": value for file, value in own.items()}
    return files


def pci_devices(world: World, tray: str) -> dict[str, str]:
    """The files under /sys/bus/pci/devices that tell of the NICs' and drives' links."""
    links = {
        each.pci: (4 if world.fault("pcie-narrow", f"{tray}/nic{each.nic}") else 16, 16)
        for each in nics.functions(world, tray)
    }
    files = {f"{pci}/class": "0x010802" for pci in DRIVES.values()}
    for pci, (width, widest) in (links | dict.fromkeys(DRIVES.values(), (4, 4))).items():
        files |= {f"{pci}/{kind}_link_speed": "32.0 GT/s PCIe" for kind in ("current", "max")}
        files |= {f"{pci}/current_link_width": str(width), f"{pci}/max_link_width": str(widest)}
        files |= {f"{pci}/aer_dev_{kind}": f"TOTAL_ERR_{total} 0" for kind, total in _AER_TOTALS.items()}
    return files


def listing(world: World, call: Call) -> Reply:
    """What rackcheck's own script prints of those files."""
    files = sysfs(world, call.host) | pci_devices(world, call.host)
    lines = "".join(f"{path}:{value}\n" for path, value in files.items() if value and not path.endswith("/class"))
    return Reply(f'{lines}kernel:{KERNEL}\nos:"{OS}"\nend\n')


def nvme(world: World, call: Call) -> Reply:
    if call.argv[1:2] + call.argv[3:] != ("smart-log", "-o", "json"):
        return Reply(stderr="ERROR: Invalid sub-command\n", code=1)
    device = call.argv[2]
    if Trait.NO_ROOT in world.traits or device.removeprefix("/dev/") not in DRIVES:
        why = "Permission denied" if Trait.NO_ROOT in world.traits else "No such file or directory"
        return Reply(stderr=f"{device}: {why}\nUsage: nvme smart-log <device> [OPTIONS]\n", code=1)
    failing = device.endswith(_FAILING_DRIVE) and world.fault("nvme-failing", call.host)
    log = {
        "critical_warning": 0b101 if failing else 0,
        "temperature": 308,
        "avail_spare": 4 if failing else 100,
        "spare_thresh": 10,
        "percent_used": 0,
        "media_errors": 1873 if failing else 0,
    }
    return Reply(as_json(log), seconds=0.1)


def stressapptest(world: World, call: Call) -> Reply:
    seconds, megabytes = (int(call.argv[call.argv.index(option) + 1]) for option in ("-s", "-M"))
    # The trial before the soak tests too little memory to meet the fault.
    incidents = 2 * bool(world.fault("host-memory-errors", call.host)) * (megabytes > 1000)
    rate = _MEMORY_MIB_S * world.noise(call.key, call.host, "host memory")
    miscompare = "Hardware Error: miscompare on CPU 7(0x80) at 0xfffd51b4ade8(0x411ad5:DIMM Unknown): "
    miscompare += "read:0x0000000000000400, reread:0x0000000000000400 expected:0x0000000000000000\n"
    status = "FAIL - test discovered HW problems" if incidents else "PASS - please verify no corrected errors"
    return Reply(
        f"Stats: SAT revision 1.0.9_autoconf, 64 bit binary\nStats: Starting SAT, {megabytes}M, {seconds} seconds\n"
        f"{miscompare * incidents}Stats: Completed: {rate * seconds:.2f}M in {seconds:.2f}s {rate:.2f}MB/s, "
        f"with {incidents} hardware incidents, 0 errors\n\nStatus: {status}\n",
        code=int(bool(incidents)),
        seconds=seconds + 1,
    )


def fio(world: World, call: Call) -> Reply:
    options = dict(word.partition("=")[::2] for word in call.argv[1:])
    device, seconds = options["--filename"], int(options["--runtime"])
    if "--readonly" not in options or Trait.NO_ROOT in world.traits:
        return Reply(stderr=f"fio: failed opening blockdev {device} for size check\nerror=Permission denied\n", code=1)
    slower = world.fault("drive-slow", call.host) * device.startswith(f"/dev/{_FAILING_DRIVE}n")
    rate = _DRIVE_BYTE_S * (1 - slower) * world.noise(call.key, call.host, device)
    job = {"jobname": "read", "error": 0, "read": {"bw_bytes": round(rate), "runtime": 1000 * seconds + 3}}
    return Reply(as_json({"fio version": "fio-3.36", "jobs": [job]}), seconds=seconds + 1)


def chronyc(world: World, call: Call) -> Reply:
    if call.argv[1:] != ("-c", "tracking"):
        return Reply(stderr="Unrecognized command\n", code=1)
    offset_s = (world.number("clock", call.host) % 2001 - 1000) * 1e-7
    return Reply(
        f"0A400001,10.64.0.1,3,1798250400.008376841,{offset_s:.9f},0.000003998,0.000021310,19.860,0.001,0.020,"
        "0.000195609,0.000683136,64.2,Normal\n"
    )
