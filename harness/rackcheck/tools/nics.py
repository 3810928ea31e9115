"""The NICs as sysfs shows them, keyed by PCI address: device names and their order differ from site to site."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache

from rackcheck.tools.script import SYSFS, script
from rackcheck.tools.text import Problems, number, tells_of_a_fault, unrecognised

MELLANOX, AMAZON = "0x15b3", "0x1d0f"
"""PCI vendor ids."""
_READ = f"""
cd {SYSFS}/bus/pci/devices || exit 1;
for vendor in $(grep -l VENDOR */vendor); do d=${{vendor%/vendor}}; [ -e "$d/physfn" ] && continue;
  for p in "$d"/infiniband/*/ports/1; do grep -Hs . "$p/state" "$p/phys_state" "$p/rate" "$p/link_layer" "$p/gids/0"
    "$p/cap_mask" "$p"/counters/*error* "$p"/counters/link_downed MORE; done;
  grep -Hs . "$d/device" "$d/numa_node" "$d"/infiniband/*/fw_ver "$d"/infiniband/*/node_guid
    "$d"/net/*/operstate "$d"/net/*/speed "$d"/net/*/phys_port_name;
done; echo end
"""
_LINE = re.compile(r"^([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d)/([^:\n]+):(.*)$", re.M)
# The other counters with `error` in their name record congestion, partition keys, or faults further upstream.
_FAULT_COUNTERS = (
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_errors",
)
# Under hw_counters: RoCE's, then EFA's. Each is a transfer that failed, where the rest count packets and retries.
_HARDWARE_FAULT_COUNTERS = ("rnr_nak_retry_err", "rdma_read_wr_err", "rdma_write_wr_err")
_SUBNET_MANAGEMENT_DISABLED = 0x400
ADAPTERS = {
    "0x1021": "ConnectX-7",
    "0x1023": "ConnectX-8",
    "0x1025": "ConnectX-9",
    "0x101e": "ConnectX virtual function",
}
"""By PCI device id. BlueField, which serves the front end, is not among them.

A cloud's guest sees virtual functions.
"""


def argv(vendor: str = MELLANOX, retries: Collection[str] = ()) -> tuple[str, ...]:
    """With `retries`, it reads those hardware counters too, and the ones that count failed transfers."""
    names = (*retries, *_HARDWARE_FAULT_COUNTERS) if retries else ()
    more = "".join(f' "$p"/hw_counters/{name}' for name in names)
    return script("nics", _READ.replace("VENDOR", vendor).replace(" MORE", more))


@dataclass(frozen=True, slots=True)
class Port:
    """One physical function, and so one plane of a NIC."""

    adapter: str | None
    socket: str
    device: str
    interface: str
    infiniband: bool
    state: str
    up: bool
    gbit_s: float | None
    guid: str
    node_guid: str
    firmware: str
    errors: dict[str, int]
    management_device: str | None = ""
    """The device that ibnetdiscover can use. A four-plane ConnectX-8 has none until an smiN device is added."""
    efa: bool = False
    hardware_counts: dict[str, int] = field(default_factory=dict)

    @property
    def lacks(self) -> tuple[str, ...]:
        sought = ("symbol_error", "link_downed") if self.infiniband and self.errors else ()
        return tuple(f"counters/{name}" for name in sought if name not in self.errors)

    @property
    def is_down(self) -> bool:
        """A port that is neither up nor down has a state that is not understood. One with no driver has none."""
        return not self.up and (not (self.device or self.interface) or tells_of_a_fault(self.state))


@dataclass(frozen=True, slots=True)
class Nics:
    ports: dict[str, Port] = field(default_factory=dict)
    problems: Problems = ()


@lru_cache(maxsize=64)
def parse(text: str) -> Nics:
    """Reads `0000:03:00.0/infiniband/mlx5_0/ports/1/state:4: ACTIVE`.

    A soak reads the same listing until one of its counters grows. Callers share the result: do not change it.
    """
    if not text.rstrip().endswith("end"):
        return Nics(problems=unrecognised(text, "a whole listing of the NICs in sysfs"))
    files: dict[str, dict[str, str]] = {}
    for pci, path, value in _LINE.findall(text):
        files.setdefault(pci, {})[path] = value.strip()
    return Nics({pci: _port(own) for pci, own in files.items()})


@lru_cache(maxsize=64)
def _children(paths: tuple[str, ...]) -> tuple[list[str], ...]:
    """A function's RDMA devices, and its network interfaces. Every tray lists the same few sets of files."""
    folders = {tuple(path.split("/")[:2]) for path in paths if "/" in path}
    return tuple(sorted(name for kind, name in folders if kind == wanted) for wanted in ("infiniband", "net"))


def _port(files: dict[str, str]) -> Port:
    devices, interfaces = _children(tuple(files))
    # smiN devices are the planes of the same port, and would read as slow links.
    device = next((name for name in devices if not name.startswith("smi")), "")
    # In switchdev mode the representors (pf0vf0) sit beside the uplink (p0).
    uplinks = [name for name in interfaces if re.fullmatch(r"(p\d+)?", files.get(f"net/{name}/phys_port_name", ""))]
    interface = next(iter(uplinks), "")
    port = f"infiniband/{device}/ports/1"
    infiniband = files.get(f"{port}/link_layer") == "InfiniBand"
    if infiniband or not interface:
        logical, physical = (
            files.get(f"{port}/{name}", "unknown").rpartition(" ")[2] for name in ("state", "phys_state")
        )
        state, up, rate = (
            f"{logical}, {physical}",
            logical == "ACTIVE",
            number(files.get(f"{port}/rate", "").partition(" ")[0]),
        )
    else:
        # There the RDMA device's port 1 can read DOWN on a tray in service, so the interface is the judge.
        state = files.get(f"net/{interface}/operstate", "unknown")
        up, rate = state == "up", (number(files.get(f"net/{interface}/speed")) or 0) / 1000 or None
    counts = {name: number(files.get(f"{port}/counters/{name}")) for name in _FAULT_COUNTERS}
    hardware = {
        path.rpartition("/")[2]: int(count)
        for path, value in files.items()
        if "/hw_counters/" in path and path.startswith(f"{port}/") and (count := number(value)) is not None
    }
    counts |= {name: hardware.get(name) for name in _HARDWARE_FAULT_COUNTERS}
    mask = files.get(f"{port}/cap_mask", "")
    unmanaged = re.fullmatch(r"0x[0-9a-f]{1,8}", mask) and int(mask, 16) & _SUBNET_MANAGEMENT_DISABLED
    smi = next((name for name in devices if name.startswith("smi")), None)
    return Port(
        adapter=ADAPTERS.get(files.get("device", "")),
        socket=files.get("numa_node", ""),
        device=device,
        interface=interface,
        infiniband=infiniband,
        state=state,
        up=up,
        gbit_s=rate,
        guid=files.get(f"{port}/gids/0", "").replace(":", "")[-16:],
        node_guid=files.get(f"infiniband/{device}/node_guid", "").replace(":", ""),
        firmware=files.get(f"infiniband/{device}/fw_ver", ""),
        errors={name: int(count) for name, count in counts.items() if count is not None},
        management_device=smi or (None if unmanaged else device),
        efa=files.get("device", "").startswith("0xefa"),
        hardware_counts=hardware,
    )
