"""The causes that lie between the racks."""

from rackcheck.checks.common.causes import NO_RESULT, SLOW
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import Cause

CAUSES = {
    "network-path": Cause(
        "RDMA traffic was lost between two trays",
        "Check the named tray's rail, its peer's, and the switches between them.",
        RepairKind.CABLE,
        in_domain={"crash"},
        confidence=Confidence.NARROWED,
        casts_doubt=True,
        rank=680,
    ),
    "socket-fallback": Cause(
        "NCCL fell back to TCP",
        "Give the job its RDMA devices and NCCL's network plugin.",
        in_domain=NO_RESULT,
        rank=740,
    ),
    "nic-idle": Cause(
        "NIC carried no traffic", "Check NCCL_IB_HCA and the profile.", in_domain=SLOW, runbook="wrong-path", rank=760
    ),
    "tray-rails": Cause(
        "Tray is slow on its NICs",
        "Check the PCIe links of its NICs.",
        RepairKind.NIC,
        in_domain=SLOW,
        confidence=Confidence.LIKELY,
        runbook="nic-slow",
        rank=770,
    ),
    "rack-rails": Cause(
        "Rack is slow toward other racks",
        "Check its leaves and their uplinks.",
        RepairKind.CABLE,
        confidence=Confidence.NARROWED,
        runbook="uplinks",
        rank=810,
    ),
    "adaptive-routing": Cause(
        "Adaptive routing is off",
        "Turn it on, and retest.",
        confidence=Confidence.LIKELY,
        runbook="fabric-slow",
        rank=830,
    ),
    "spine": Cause(
        "Traffic between units is slow",
        "Check the links and switches above the unit.",
        RepairKind.CABLE,
        confidence=Confidence.LIKELY,
        rank=840,
    ),
    "fabric-slow": Cause(
        "Fabric or its tuning is slow",
        "If the rails are healthy, suspect adaptive routing, congestion control and NCCL's tuning.",
        confidence=Confidence.NARROWED,
        rank=850,
    ),
}
