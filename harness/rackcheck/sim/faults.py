"""Faults, written `KIND:TARGET[:AMOUNT][@HOURS]`, and the traits in which healthy sites differ."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from rackcheck.model.errors import InputError, suggest
from rackcheck.model.plan import Plan
from rackcheck.sim.hardware import GPUS, MODELS, nic_layout


class Trait(StrEnum):
    PER_JOB_IMEX = "per-job-imex"
    SLURM_IMEX_CHANNELS = "slurm-imex-channels"
    NVBANDWIDTH_0_8 = "nvbandwidth-0.8"
    NVBANDWIDTH_LARGE_BUFFERS = "nvbandwidth-large-buffers"
    NVBANDWIDTH_COUNTS_TWICE = "nvbandwidth-counts-twice"
    PLR_RETRIES = "plr-retries"
    COOL_THERMAL_COUNTER = "cool-thermal-counter"
    LOW_MEMLOCK = "low-memlock"
    STORAGE_NICS_ACTIVE = "storage-nics-active"
    SLURM_WAIT_TIME = "slurm-wait-time"
    SLURM_STEPMGR = "slurm-stepmgr"
    SLURM_STEP_LIMIT = "slurm-step-limit"
    SLURM_MAINTENANCE_SOON = "slurm-maintenance-soon"
    NVBANDWIDTH_SLOW_PAIRS = "nvbandwidth-slow-pairs"
    UNRESOLVED_TRAY_NAMES = "unresolved-tray-names"
    CONTAINER_BRIDGE = "container-bridge"
    PERFTEST_WARNINGS = "perftest-warnings"
    NO_SMI_DEVICE = "no-smi-device"
    SWITCH_FIRMWARE_UNREAD = "switch-firmware-unread"
    DCGM_UNKNOWN_GPU = "dcgm-unknown-gpu"
    DCGM_UNEVEN_POWER = "dcgm-uneven-power"
    TWO_NCCL_TESTS = "two-nccl-tests"
    NO_PYTORCH = "no-pytorch"
    NO_NVME_CLI = "no-nvme-cli"
    NO_ROOT = "no-root"
    NO_CHRONY = "no-chrony"
    NO_HOST_LOADS = "no-host-loads"


def parse_traits(names: Iterable[str]) -> frozenset[Trait]:
    lowered = [name.strip().lower() for name in names]
    if unknown := [name for name in lowered if name not in tuple(Trait)]:
        raise InputError(f"trait {unknown[0]!r}: unknown; {suggest(unknown[0], Trait)}")
    return frozenset(map(Trait, lowered))


_TARGETS = {
    "link": ("nvlink-down", "nvlink-slow", "nvlink-errors"),
    "gpu": (
        "gpu-missing",
        "gpu-unresponsive",
        "thermal",
        "gpu-capped",
        "burn-fails",
        "underpowered",
        "gpu-slow-math",
        "hbm-slow",
        "bit-flips",
        "straggler",
        "training-bit-flips",
        "training-hang",
    ),
    "tray": (
        "fabric-unready",
        "imex-down",
        "wrong-domain",
        "version-skew",
        "unreachable",
        "hang",
        "wrong-values",
        "tray-slow",
        "rail-crossed",
        "drained",
        "driver-mismatch",
        "dcgm-busy",
        "host-memory-missing",
        "nvme-failing",
        "host-memory-errors",
        "drive-slow",
    ),
    "rack": (
        "old-counters",
        "rack-slow",
        "stalls",
        "nvls-off",
        "socket-fallback",
        "mpi-mismatch",
        "memlock-limited",
        "latency-high",
        "mid-size-dip",
        "pytorch-broken",
    ),
    "switch": ("switch-down", "leak", "switch-health-unknown"),
    "nic": ("nic-down", "nic-ber", "nic-retries", "gpu-direct-slow", "pcie-narrow"),
    "nic or tray": ("nic-slow", "nic-half-rate"),
    "rack or tray": ("busy",),
    "unit": ("spine-slow", "spine-flap", "adaptive-routing-off"),
}
BMC_KINDS = {"tray-leak": "tray", "bmc-firmware-skew": "tray", "bmc-swapped": "tray", "psu-dead": "rack"}
"""Only a BMC shows these, so their rack must list its BMCs."""
KINDS = {kind: target for target, kinds in _TARGETS.items() for kind in kinds} | BMC_KINDS
_AMOUNTS = {
    "tray-slow": 0.2,
    "rack-slow": 0.05,
    "nic-slow": 0.5,
    "spine-slow": 0.5,
    "gpu-capped": 0.2,
    "gpu-slow-math": 0.04,
    "hbm-slow": 0.05,
    "straggler": 0.05,
    "drive-slow": 0.5,
}


@dataclass(frozen=True)
class SimulatedFault:
    kind: str
    target: str
    amount: float
    hours: float | None = None
    """How long after its rack's soak starts it begins."""


def parse_fault(text: str, plan: Plan, of_tools: Iterable[str] = ()) -> SimulatedFault:
    """`of_tools` are the kinds that checks' own tools declare. Each is a fault of a tray."""
    kinds = KINDS | dict.fromkeys(of_tools, "tray")
    fault, at, hours = text.strip().partition("@")
    if at and not re.fullmatch(r"\d{1,6}(\.\d+)?", hours):
        raise InputError(f"fault {text!r}: after @ give the hours into the soak at which it begins, such as @9")
    kind, _, rest = fault.partition(":")
    target, _, written = rest.partition(":")
    kind = kind.lower()
    if kind not in kinds:
        raise InputError(f"fault {text!r}: unknown kind; {suggest(kind, kinds)}")
    if _kind_of_place(target, plan) not in kinds[kind].split(" or "):
        rack = plan.site.racks[-1]
        tray, switch = rack.trays[0], (*rack.switch_trays, "one of the rack's `switches`")[0]
        examples = {"link": f"{tray}/gpu2/link11", "gpu": f"{tray}/gpu2", "nic": f"{tray}/nic1", "tray": tray}
        example = (examples | {"rack": rack.name, "switch": switch, "unit": rack.unit})[kinds[kind].split()[0]]
        raise InputError(f"fault {text!r}: its target must be a {kinds[kind]} of this site, such as {example}")
    if kind in BMC_KINDS:
        own = next(rack for rack in plan.site.racks if target in (rack.name, *rack.trays))
        key = "power_shelves" if kind == "psu-dead" else "bmcs"
        if not getattr(own, key):
            raise InputError(f"fault {text!r}: only a BMC shows it; give {own.name} its `{key}`")
    if written and (kind not in _AMOUNTS or not re.fullmatch(r"0?\.\d+|0", written)):
        raise InputError(f"fault {text!r}: only {', '.join(_AMOUNTS)} take an amount, a share such as 0.05")
    return SimulatedFault(
        kind, target, float(written) if written else _AMOUNTS.get(kind, 1), float(hours) if at else None
    )


def _kind_of_place(target: str, plan: Plan) -> str | None:
    host, _, inside = target.partition("/")
    rack, links = plan.site.rack_of.get(host), MODELS[plan.site.generation].links
    if rack is None:
        kinds = {each.unit: "unit" for each in plan.site.racks} | {each.name: "rack" for each in plan.site.racks}
        return kinds.get(target)
    if host in rack.switch_trays:
        return None if inside else "switch"
    gpus = [f"gpu{index}" for index in range(GPUS)]
    places = (
        {"": "tray"}
        | dict.fromkeys(gpus, "gpu")
        | {f"nic{index}": "nic" for index in range(len(nic_layout(plan).gpus))}
    )
    return (places | {f"{gpu}/link{link}": "link" for gpu in gpus for link in range(links)}).get(inside)
