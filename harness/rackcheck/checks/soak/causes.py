"""The causes that show under hours of load."""

from rackcheck.checks.common.causes import SLOW_ON_NVLINK
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import Cause

CAUSES = {
    "thermal": Cause(
        "GPU throttles under load",
        "Check the tray's coolant flow and power; replace it if those are healthy.",
        RepairKind.TRAY,
        on_tray={"burn"},
        in_domain=SLOW_ON_NVLINK,
        rank=450,
    ),
    "burn": Cause(
        "The burn failed",
        "Read the diagnostic's own message; replace the tray if it repeats.",
        RepairKind.TRAY,
        casts_doubt=True,
        rank=540,
    ),
    "drift": Cause(
        "Bandwidth fell during the soak",
        "Look for rising temperature or a power cap.",
        RepairKind.RESEAT,
        confidence=Confidence.NARROWED,
        runbook="thermal",
        rank=820,
    ),
    "burn-setup": Cause(
        "The burn could not run",
        "Fix what DCGM names, or upgrade it. It is no sign of bad hardware.",
        runbook="burn",
        rank=1020,
    ),
    "still-loaded": Cause(
        "A load goes on after its step",
        "End the process that nvidia-smi lists on the tray, or restart nv-hostengine. Do it before any repair.",
        runbook="burn",
        rank=25,
    ),
    "stall": Cause(
        "Collectives stall",
        "Look for link recoveries, and for other work on the trays, at that hour.",
        RepairKind.RESEAT,
        confidence=Confidence.NARROWED,
        rank=1160,
    ),
    "host-memory": Cause(
        "Host memory is faulty or slow",
        "Read stressapptest's own lines, and the kernel's EDAC counts; then replace the tray.",
        RepairKind.TRAY,
        confidence=Confidence.LIKELY,
        rank=545,
    ),
    "drive-slow": Cause(
        "NVMe drive reads slowly",
        "Look for a RAID resync or other work on it, and read its temperature; then replace it.",
        hardware=True,
        confidence=Confidence.LIKELY,
        runbook="drive",
        rank=880,
    ),
    "no-host-load": Cause(
        "The hosts cannot be loaded",
        "Install stressapptest and fio on the trays, or name their checks under [skip].",
        runbook="tool-missing",
        unavailable=True,
        rank=1030,
    ),
    "uplink-flap": Cause(
        "Traffic between racks breaks down under hours of load",
        "Read the link-down and error counters of the unit's leaf and spine ports for that hour.",
        RepairKind.CABLE,
        confidence=Confidence.NARROWED,
        rank=845,
    ),
    "underpowered": Cause(
        "The burn did not load a GPU",
        "Check the burn's command, the module's power limit and the GPU's clocks.",
        rank=1170,
    ),
    "slowdown-counter": Cause(
        "Slowdown counted on a cool GPU",
        "None, unless it grows or the GPU runs hot.",
        hardware=True,
        runbook="thermal",
        rank=1190,
    ),
}
