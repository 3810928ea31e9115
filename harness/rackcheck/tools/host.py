"""A tray's CPUs, memory, operating system and PCIe devices, as sysfs and /proc show them."""

import re
from dataclasses import dataclass, field

from rackcheck.tools.script import SYSFS, script
from rackcheck.tools.text import Problems, number, unrecognised

# Each device is a symbolic link, so `..` is the port that it is plugged into. Class 0x010802 is NVMe.
_READ = f"""
cd {SYSFS} || exit 1;
grep -Hs . devices/system/cpu/online devices/system/node/node*/cpulist class/nvme/*/address class/nvme/*/state
  class/nvme/*/serial class/nvme/*/transport;
grep -Hs MemTotal devices/system/node/node*/meminfo;
cd bus/pci/devices && for file in $(grep -ls 0x15b3 */vendor; grep -ls 0x010802 */class); do d=${{file%/*}};
  [ -e "$d/physfn" ] && continue;
  grep -Hs . "$d"/current_link_* "$d"/max_link_* "$d"/../max_link_*; grep -Hs TOTAL_ERR "$d"/aer_dev_*; done;
echo "kernel:$(cat "${{RACKCHECK_PROC:-/proc}}/sys/kernel/osrelease")";
sed -n "s/^PRETTY_NAME=/os:/p" "${{RACKCHECK_ETC:-/etc}}/os-release"; echo end
"""
_PCI = r"[0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.\d"
_LINE = re.compile(rf"^(?:({_PCI})/)?([\w./-]+):(.*)$", re.M)
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)
"""A link that is hidden from a virtual machine reads 0, 63 or 255."""


def argv() -> tuple[str, ...]:
    return script("host", _READ)


@dataclass(frozen=True, slots=True)
class PcieLink:
    gt_s: float
    width: int

    def __str__(self) -> str:
        return f"{self.gt_s:g} GT/s x{self.width}"

    @property
    def rate(self) -> float:
        return self.gt_s * self.width


@dataclass(frozen=True, slots=True)
class PcieDevice:
    link: PcieLink | None
    best_link: PcieLink | None
    """The most that both the device and its port can do."""
    errors: dict[str, int]
    """AER totals since boot: `correctable`, `nonfatal` and `fatal`. Empty where the firmware keeps them."""


@dataclass(frozen=True, slots=True)
class Drive:
    pci: str
    state: str
    serial: str


@dataclass(frozen=True, slots=True)
class Host:
    cpus: int | None = None
    numa_nodes: int | None = None
    """Those with CPUs. Each GPU's memory is a further node, which comes and goes with the driver."""
    memory_gib: float | None = None
    """Of the nodes with CPUs. /proc/meminfo would count the GPUs' memory too."""
    nodes_gib: tuple[float, ...] = ()
    """The same, node by node."""
    kernel: str = ""
    os: str = ""
    devices: dict[str, PcieDevice] = field(default_factory=dict)
    drives: dict[str, Drive] = field(default_factory=dict)
    """The NVMe controllers on PCIe, by names like `nvme0`, which can change at each boot."""
    problems: Problems = ()

    @property
    def lacks(self) -> tuple[str, ...]:
        """What every Linux host has."""
        facts = {"cpu/online": self.cpus, "node*/cpulist": self.numa_nodes, "MemTotal": self.memory_gib}
        facts |= {"kernel": bool(self.kernel), "address of a drive": all(each.pci for each in self.drives.values())}
        return tuple(name for name, value in facts.items() if not value)


def parse(text: str) -> Host:
    """Reads `devices/system/cpu/online:0-143` and `0000:03:00.0/current_link_speed:32.0 GT/s PCIe`."""
    if text.split()[-1:] != ["end"]:
        return Host(problems=unrecognised(text, "a whole listing of the tray in sysfs"))
    by_device: dict[str, dict[str, str]] = {}
    for pci, path, value in _LINE.findall(text):
        by_device.setdefault(pci, {})[path] = value.strip()
    files = by_device.pop("", {})
    nodes = [path.removesuffix("cpulist") for path, cpus in files.items() if path.endswith("/cpulist") and cpus]
    sizes_kib = [re.search(r"MemTotal: +(\d{1,20}) kB", files.get(f"{node}meminfo", "")) for node in nodes]
    controllers = [
        path.removesuffix("transport") for path, kind in files.items() if kind == "pcie" and path.endswith("/transport")
    ]
    return Host(
        cpus=_count_of(files.get("devices/system/cpu/online", "")),
        numa_nodes=len(nodes) or None,
        memory_gib=round(sum(int(size[1]) for size in sizes_kib if size) / 2**20, 1) if any(sizes_kib) else None,
        nodes_gib=tuple(round(int(size[1]) / 2**20, 1) for size in sizes_kib if size),
        kernel=files.get("kernel", ""),
        os=files.get("os", "").strip("\"'"),
        devices={pci: _device(own) for pci, own in by_device.items()},
        drives={
            folder.rstrip("/").rpartition("/")[2]: Drive(
                *(files.get(folder + name, "") for name in ("address", "state", "serial"))
            )
            for folder in controllers
        },
    )


def _count_of(cpu_list: str) -> int | None:
    """144 for `0-71,72-143`."""
    ranges = re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", cpu_list)
    return sum(int(last or first) - int(first) + 1 for first, last in ranges) or None


def _device(files: dict[str, str]) -> PcieDevice:
    def link(prefix: str) -> PcieLink | None:
        gt_s = number(files.get(f"{prefix}_link_speed", "").partition(" ")[0])
        width = number(files.get(f"{prefix}_link_width"))
        return PcieLink(gt_s, int(width)) if gt_s and width and width in _WIDTHS else None

    own, port = link("max"), link("../max")
    totals = {
        kind: number(files.get(f"aer_dev_{kind}", "").rpartition(" ")[2])
        for kind in ("correctable", "nonfatal", "fatal")
    }
    return PcieDevice(
        link("current"),
        PcieLink(min(own.gt_s, port.gt_s), min(own.width, port.width)) if own and port else own,
        {kind: int(total) for kind, total in totals.items() if total is not None},
    )
