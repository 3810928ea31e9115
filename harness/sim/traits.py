"""Ways in which a healthy site can be built. Only those that lack a program or a right need anything under [skip]."""

from collections.abc import Iterable
from enum import StrEnum

from harness.model.errors import InputError, suggest


class Trait(StrEnum):
    PER_JOB_IMEX = "per-job-imex"
    SLURM_IMEX_CHANNELS = "slurm-imex-channels"
    NVBANDWIDTH_0_8 = "nvbandwidth-0.8"
    NVBANDWIDTH_LARGE_BUFFERS = "nvbandwidth-large-buffers"
    PLR_RETRIES = "plr-retries"
    COOL_THERMAL_COUNTER = "cool-thermal-counter"
    LOW_MEMLOCK = "low-memlock"
    STORAGE_NICS_ACTIVE = "storage-nics-active"
    SLURM_WAIT_TIME = "slurm-wait-time"
    UNRESOLVED_TRAY_NAMES = "unresolved-tray-names"
    CONTAINER_BRIDGE = "container-bridge"
    PERFTEST_WARNINGS = "perftest-warnings"
    NO_SMI_DEVICE = "no-smi-device"
    SWITCH_FIRMWARE_UNREAD = "switch-firmware-unread"
    DCGM_UNKNOWN_GPU = "dcgm-unknown-gpu"
    TWO_NCCL_TESTS = "two-nccl-tests"
    NO_PYTORCH = "no-pytorch"
    NO_NVME_CLI = "no-nvme-cli"
    NO_ROOT = "no-root"
    NO_CHRONY = "no-chrony"


def parse_traits(names: Iterable[str]) -> frozenset[Trait]:
    lowered = [name.strip().lower() for name in names]
    if unknown := [name for name in lowered if name not in tuple(Trait)]:
        raise InputError(f"trait {unknown[0]!r}: unknown; {suggest(unknown[0], Trait)}")
    return frozenset(map(Trait, lowered))
