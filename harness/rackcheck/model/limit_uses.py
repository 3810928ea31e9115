"""What each shipped limit bounds, from which side, and in which checks. It is no part of a criteria file."""

from dataclasses import dataclass
from enum import StrEnum


class Side(StrEnum):
    AT_LEAST = "at least"
    AT_MOST = "at most"
    SETTING = "setting"
    """It says when or how another limit applies, and fails nothing itself."""


@dataclass(frozen=True, slots=True)
class Use:
    side: Side
    checks: tuple[str, ...]
    """Names, or patterns as under [skip]."""
    what: str


def _least(checks: str, what: str) -> Use:
    return Use(Side.AT_LEAST, tuple(checks.split()), what)


def _most(checks: str, what: str) -> Use:
    return Use(Side.AT_MOST, tuple(checks.split()), what)


def _setting(checks: str, what: str) -> Use:
    return Use(Side.SETTING, tuple(checks.split()), what)


_NVLINK_GROWTH = "scale-up.error-growth scale-out.error-growth training.error-growth soak.error-growth"
_NIC_GROWTH = "links.error-growth scale-out.error-growth training.error-growth soak.error-growth"
_BEHIND_ITS_PEERS = "A rack's gap behind its peers"

USES = {
    "inventory.gpu-memory": _most("inventory.gpus", "A GPU's memory, away from the size that is due"),
    "inventory.ecc": _most("inventory.memory-errors soak.error-growth", "A GPU's uncorrectable memory errors"),
    "inventory.power-limit": _least("inventory.power-limit", "A GPU's power limit"),
    "inventory.power-limit-31a1": _least("inventory.power-limit", "The power limit of a MaxQ GPU"),
    "inventory.sm-clock": _least("inventory.gpu-clocks", "A GPU's highest clock"),
    "inventory.correctable-errors": _most("inventory.memory-wear", "A GPU's correctable memory errors"),
    "inventory.remapped-rows": _most("inventory.memory-wear", "A GPU's remapped rows"),
    "inventory.spare-rows": _most("inventory.memory-wear", "Memory banks with no spare row"),
    "inventory.sw-slowdown": _most("inventory.slowdowns", "A GPU's counted software slowdown"),
    "inventory.hw-slowdown": _most("inventory.slowdowns", "A GPU's counted hardware slowdown"),
    "inventory.pcie-errors": _most("inventory.pcie inventory.gpu-pcie", "A device's correctable PCIe errors"),
    "inventory.pcie-nonfatal": _most("inventory.pcie", "A device's non-fatal PCIe errors"),
    "inventory.host-cpus": _least("inventory.host", "A tray's CPUs"),
    "inventory.host-memory": _least("inventory.host", "A tray's memory"),
    "inventory.host-memory-spread": _most("inventory.host", "A tray's memory, below that of the others"),
    "inventory.clock-offset": _most("inventory.clock", "A tray's clock offset"),
    "inventory.drive-errors": _most("inventory.drive-health", "A drive's media errors"),
    "inventory.drive-wear": _most("inventory.drive-health", "A drive's wear"),
    "bmc.tray-leak-detectors": _least("preflight.bmc-leak", "A tray's leak detectors"),
    "bmc.switch-leak-detectors": _least("preflight.bmc-leak", "A switch tray's leak detectors"),
    "bmc.cartridges": _least("inventory.cartridges", "The cartridges that a tray reads"),
    "bmc.shelf-supplies": _least("inventory.power-shelves", "A shelf's supplies"),
    "bmc.supply-share": _most("inventory.power-shelves", "A supply's gap from its shelf's median"),
    "bmc.supply-share-from": _setting("inventory.power-shelves", "Sharing is judged above this power"),
    "nvlink.link-rate": _least("nvlink.link-state nvlink.switch-ports", "Each link's rate"),
    "nvlink.errors": _most(f"nvlink.error-counters {_NVLINK_GROWTH}", "An NVLink's new errors"),
    "nvlink.effective-ber": _most("nvlink.error-counters", "An NVLink's effective bit error rate"),
    "compute.gpu-peers": _most("compute.memory-bandwidth compute.gemm-burst", "A GPU's gap behind its rack"),
    "compute.sustained-peers": _most("compute.gemm-bf16 compute.gemm-fp8", "A GPU's gap behind its rack"),
    "compute.rack-peers": _most("compute.rack-peers", f"{_BEHIND_ITS_PEERS}, in a sustained rate"),
    "compute.memory-bandwidth": _least("compute.memory-bandwidth", "Each GPU's rate"),
    "compute.gemm-burst": _least("compute.gemm-burst", "Each GPU's rate"),
    "compute.gemm-bf16": _least("compute.gemm-bf16", "Each GPU's rate"),
    "compute.gemm-fp8": _least("compute.gemm-fp8", "Each GPU's rate"),
    "scale-up.matrix-line": _most("scale-up.pair-* scale-up.bisect", "A GPU's gap behind its rack"),
    "scale-up.latency-peers": _most("scale-up.curve-peers", f"{_BEHIND_ITS_PEERS}, in latency"),
    "scale-up.middle-sizes-peers": _most("scale-up.curve-peers", f"{_BEHIND_ITS_PEERS}, at middle sizes"),
    "scale-up.in-place-peers": _most("scale-up.curve-peers", f"{_BEHIND_ITS_PEERS}, in place"),
    "scale-up.in-place": _most("scale-up.curve", "The time in place, of that out of place"),
    "scale-up.all-reduce": _least("scale-up.all-reduce soak.load", "all_reduce's busbw"),
    "scale-up.alltoall": _least("scale-up.alltoall soak.load", "alltoall's busbw"),
    "scale-up.all-gather": _least("scale-up.all-gather", "Its busbw"),
    "scale-up.reduce-scatter": _least("scale-up.reduce-scatter", "Its busbw"),
    "scale-up.sendrecv": _least("scale-up.sendrecv", "Its busbw"),
    "scale-up.pair-one-way": _least("scale-up.pair-one-way", "The rate between two GPUs"),
    "scale-up.pair-both-ways": _least("scale-up.pair-both-ways", "The rate between two GPUs"),
    "scale-up.bisect": _least("scale-up.bisect", "Each GPU's rate"),
    "scale-up.host-to-gpu": _least("scale-up.host-to-gpu", "Each GPU's rate"),
    "scale-up.gpu-to-host": _least("scale-up.gpu-to-host", "Each GPU's rate"),
    "consistency.rack": _most("scale-up.rack-peers links.rack-peers scale-out.rack-peers soak.drift", "The gap"),
    "consistency.tray": _most("*.tray-peers", "A tray's gap behind its rack"),
    "consistency.launch": _most("*.launches", "One launch's gap behind the others"),
    "links.errors": _most(f"links.error-counters {_NIC_GROWTH}", "A NIC's new errors"),
    "links.effective-ber": _most("links.physical", "A port's effective bit error rate, with low-latency FEC"),
    "links.effective-ber-standard-fec": _most("links.physical", "The same, with standard FEC"),
    "links.symbol-ber": _most("links.physical", "A port's symbol error rate"),
    "links.ber-table-rate": _setting("links.physical", "These limits count as provisional on a port faster than"),
    "links.ber-minutes": _least("links.physical", "The time that a port's counters cover"),
    "links.bandwidth": _least("links.bandwidth soak.nics", "Each NIC's rate"),
    "links.ack-timeouts": _most("*.retries", "A RoCE NIC's timeouts"),
    "links.slow-restarts": _most("*.retries", "A RoCE NIC's slow restarts"),
    "links.efa-events": _most("*.retries", "An EFA device's timeouts"),
    "links.climbing-runs": _most("*.error-trend", "Nights in a row on which a link's errors rose"),
    "links.climbing-ber": _most("*.error-trend", "The rise of a link's bit error rate"),
    "scale-out.rail-split": _least("scale-out.rail-split", "Its busbw"),
    "scale-out.rail-bytes": _least("scale-out.rail-split", "What each NIC sent"),
    "scale-out.alltoall": _least("scale-out.alltoall scale-out.unit soak.together", "alltoall's busbw"),
    "scale-out.alltoall-across-units": _least("scale-out.across-units", "Its busbw"),
    "scale-out.alltoall-large": _least("scale-out.unit scale-out.site", "Its busbw, on more than three racks"),
    "scale-out.mixed-all-reduce": _least("scale-out.all-reduce", "Its busbw"),
    "scale-out.mixed-all-gather": _least("scale-out.all-gather", "Its busbw"),
    "training.gpu-peers": _most("training.stragglers soak.training", "A GPU's gap behind its rack"),
    "training.rack-peers": _most("training.rack-peers", _BEHIND_ITS_PEERS),
    "soak.host-peers": _most("soak.host-memory soak.drives", "A tray's gap behind the others"),
    "soak.temperature": _most("soak.thermal", "A GPU's temperature"),
    "soak.memory-temperature": _most("soak.thermal", "The temperature of a GPU's memory"),
    "soak.slowdown-share": _most("soak.thermal", "A GPU's counted software slowdown, of the soak's time"),
    "soak.correctable-errors": _most("soak.error-growth", "A GPU's new correctable memory errors"),
    "soak.pcie-errors": _most("soak.error-growth", "A GPU's new PCIe replays"),
    "soak.power": _least("soak.power", "A GPU's highest power, where its own limit cannot be read"),
    "soak.powered-from": _setting("soak.power", "A GPU counts as loaded from this share of its power limit"),
    "soak.powered-share": _least("soak.power", "The share of a burn for which a GPU is loaded"),
    "soak.drift": _most("soak.drift", "A rate's fall since the soak began"),
    "soak.stalls": _most("soak.stalls soak.together", "The collectives' time that is lost to stalls"),
    "regression.rack": _most("regression.*", "A rack's gap behind its baseline"),
    "regression.tray": _most("regression.*", "A tray's gap behind its baseline"),
}
