"""The causes that lie in an NVLink or a switch tray."""

from rackcheck.checks.common.causes import NO_RESULT, OFF_FABRIC, ON_ITS_LINKS, SLOW_ON_NVLINK, UNWATCHED
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import ANY, Cause

CAUSES = {
    "switch-down": Cause(
        "Switch tray is down",
        "Check its power and seating, and replace it if it stays down.",
        RepairKind.SWITCH_TRAY,
        on_tray=ANY,
        in_domain=NO_RESULT | {"fabric-degraded", "switch-partition", "xid", "xid-echo", "gpu-slow"} | UNWATCHED,
        confidence=Confidence.LIKELY,
        rank=170,
    ),
    "shared-link": Cause(
        "The same links are down on most trays",
        "Suspect a switch tray or a cable cartridge. The link number does not say which: ask the switch trays.",
        RepairKind.SWITCH_TRAY,
        in_domain=NO_RESULT | {"fabric-degraded", "switch-partition", "switch-port", "xid", "xid-echo", "gpu-slow"},
        confidence=Confidence.NARROWED,
        runbook="switch-down",
        rank=180,
    ),
    "switch-unreachable": Cause(
        "Switch tray does not answer",
        "Check its management network and the switch login.",
        in_domain=UNWATCHED,
        confidence=Confidence.NARROWED,
        rank=200,
    ),
    "fabric-manager": Cause(
        "Fabric manager is not running",
        "Enable and configure it on one switch tray, then restart the trays.",
        in_domain=OFF_FABRIC | {"fabric-unready"},
        rank=210,
    ),
    "nvlink-down": Cause(
        "NVLink is down",
        "Reseat the tray and inspect its connectors; replace it if the link stays down.",
        RepairKind.RESEAT,
        on_tray=ON_ITS_LINKS,
        in_domain=NO_RESULT | {"switch-port", "switch-partition", "xid-echo"},
        rank=280,
    ),
    "nvlink-slow": Cause(
        "NVLink runs below its rate",
        "Reseat the tray and inspect its connectors.",
        RepairKind.RESEAT,
        on_tray=ON_ITS_LINKS,
        in_domain=SLOW_ON_NVLINK | {"switch-port"},
        runbook="nvlink-down",
        rank=290,
    ),
    "nvlink-errors": Cause(
        "NVLink has errors",
        "Reseat the tray and inspect its connectors; replace it if they return.",
        RepairKind.RESEAT,
        on_tray=ON_ITS_LINKS,
        in_domain=SLOW_ON_NVLINK | {"xid-echo"},
        rank=300,
    ),
    "switch-health": Cause(
        "Switch tray reports an issue", "Fix the component that it names.", RepairKind.SWITCH_TRAY, rank=320
    ),
    "switch-port": Cause(
        "Switch port is not up at rate",
        "Reseat the switch tray; then suspect the cable cartridge.",
        RepairKind.SWITCH_TRAY,
        confidence=Confidence.NARROWED,
        rank=330,
    ),
    "switch-partition": Cause(
        "Partition lacks GPUs or is unhealthy", "Put every GPU in one partition.", runbook="fabric-manager", rank=340
    ),
}
