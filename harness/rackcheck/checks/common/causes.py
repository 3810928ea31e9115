"""The causes that a test of any phase can show, and the groups of causes that one fault can explain."""

from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import NOT_UNDERSTOOD, UNREAD, Confidence
from rackcheck.sdk.check import Cause

SLOW = {"rack-slow", "rack-rails", "regression", "drift", "caveat"}
SLOW_ON_NVLINK = SLOW | {"curve"}
NO_RESULT = SLOW | {
    "crash",
    "network-path",
    "tray-network",
    "gpu-unavailable",
    "wrong-path",
    "nic-fallback",
    "interrupted",
}
OFF_FABRIC = NO_RESULT | {"imex", "nvls-setup", "switch-port", "switch-partition"}
ON_ITS_LINKS = {"gpu-slow", "tray-slow", "fabric-degraded", "nvlink-errors", "xid", "xid-minor", "old-counters"}
ON_ITS_NIC = {"nic-slow", "nic-idle", "nic-ber", "nic-optics", "tray-rails", "miscabled", "ber-unproven"}
UNWATCHED = {"leaks-unwatched"}

CAUSES = {
    "damaged-evidence": Cause("Evidence is damaged", "Restore the run folder from a copy, or run again.", rank=20),
    "rebooted": Cause(
        "Tray rebooted during the run",
        "Find out why, then retest.",
        RepairKind.RESEAT,
        on_tray={"old-counters"},
        runbook="unreachable",
        casts_doubt=True,
        rank=490,
    ),
    "wrong-values": Cause(
        "Data is corrupted",
        "Take the part out of service and replace it. A clean retry does not clear it.",
        RepairKind.TRAY,
        in_domain=NO_RESULT,
        confidence=Confidence.LIKELY,
        rank=500,
    ),
    "hang": Cause(
        "Collectives hang",
        "Read the tray's kernel log, then power-cycle it; replace it if they hang again.",
        RepairKind.RESEAT,
        on_tray=UNREAD,
        in_domain=NO_RESULT,
        confidence=Confidence.LIKELY,
        casts_doubt=True,
        rank=510,
    ),
    "regression": Cause(
        "Slower than its own past",
        "Undo or accept what changed; move the baseline only on purpose.",
        in_domain={"rack-slow"},
        confidence=Confidence.NARROWED,
        rank=780,
    ),
    "unsteady": Cause(
        "One launch was far slower than the rest",
        "Look for a link that retrains, a slowdown or another process at that time.",
        RepairKind.RESEAT,
        on_tray={"tray-slow"},
        in_domain=SLOW,
        confidence=Confidence.NARROWED,
        rank=790,
    ),
    "interrupted": Cause(
        "Step was interrupted", "Fix whatever the message names, then rackcheck resume.", runbook="slurm", rank=1090
    ),
    "wrong-path": Cause(
        "It did not measure what it was meant to", "Read the reason, fix the settings, and run again.", rank=1100
    ),
    "crash": Cause(
        "Test program failed",
        "Read its last words in the evidence.",
        confidence=Confidence.NARROWED,
        runbook="not-measured",
        casts_doubt=True,
        rank=1110,
    ),
    "not-placed": Cause(
        "Output cannot be placed",
        "Import it again with --nodes, or a site file that lists its hosts.",
        runbook="not-measured",
        rank=1120,
    ),
    NOT_UNDERSTOOD: Cause(
        "Output is not understood",
        "It says nothing of the hardware. Read it in the evidence; rackcheck support packs it for the maintainers.",
        rank=1125,
    ),
    "not-measured": Cause(
        "Could not be measured", "Read the tool's output in the evidence.", confidence=Confidence.NARROWED, rank=1130
    ),
    "old-counters": Cause(
        "Error counts from before the run",
        "None, if they do not grow and the part was reseated.",
        hardware=True,
        rank=1140,
    ),
    "errors-climbing": Cause(
        "Link errors are climbing",
        "Plan a window to reseat the tray (NVLink), or to clean and reseat the optics (NIC), before the link fails.",
        hardware=True,
        rank=1180,
    ),
    "no-vote": Cause(
        "GPUs' results cannot be compared",
        "Give every tray the same PyTorch, libraries and settings, and run again.",
        confidence=Confidence.NARROWED,
        rank=1240,
    ),
    "caveat": Cause("Figure has a caveat", "Read the message.", runbook="wrong-path", rank=1250),
}

UNEXPLAINED_DROP = (
    "No version or serial has changed, so look at the hardware. First compare its GPUs' clocks, power and temperature "
    "under load with a healthy rack's (nvidia-smi -q -d CLOCK,POWER,TEMPERATURE); then its link error counters."
)
"""The action for a regression where there is no change to undo."""
