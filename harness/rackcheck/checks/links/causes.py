"""The causes that lie in a NIC or its cable."""

from rackcheck.checks.common.causes import NO_RESULT, ON_ITS_NIC, SLOW
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import UNREAD, Confidence
from rackcheck.sdk.check import OPTICS, Cause

CAUSES = {
    "nic-profile": Cause(
        "NIC profile does not fit",
        "Set the site's own profile; rackcheck discover proposes one.",
        on_tray=ON_ITS_NIC | UNREAD,
        rank=600,
    ),
    "leaf-missing": Cause(
        "Leaf switch is missing",
        "Check that leaf's power and uplinks.",
        RepairKind.CABLE,
        in_domain=NO_RESULT | {"nic-down"},
        confidence=Confidence.LIKELY,
        runbook="uplinks",
        rank=610,
    ),
    "nic-down": Cause(
        "Rail is down",
        OPTICS,
        RepairKind.CABLE,
        on_tray=ON_ITS_NIC | UNREAD,
        in_domain=NO_RESULT | UNREAD,
        rank=620,
    ),
    "nic-rate": Cause(
        "Rail runs below its line rate", OPTICS, RepairKind.CABLE, on_tray=ON_ITS_NIC, in_domain=SLOW, rank=630
    ),
    "plan-ports": Cause(
        "The cabling plan's ports are not known",
        'Say which NIC each label is, as in [fabric] cage_labels = { OSFP1 = "nic0" }. Move no cable yet.',
        runbook="rail-crossed",
        rank=1065,
    ),
    "nic-optics": Cause("Transceiver is out of its range", OPTICS, RepairKind.CABLE, on_tray={"nic-ber"}, rank=640),
    "nic-ber": Cause(
        "Rail has bit errors", OPTICS, RepairKind.CABLE, on_tray={"nic-slow", "old-counters"}, in_domain=SLOW, rank=650
    ),
    "gpu-direct": Cause(
        "NIC is slow from GPU memory only",
        "Check GPUDirect RDMA and the profile's GPU for this NIC. The cable is healthy.",
        on_tray=ON_ITS_NIC,
        in_domain=SLOW,
        runbook="nic-slow",
        rank=660,
    ),
    "nic-slow": Cause(
        "NIC is slow at full link rate",
        "Check its PCIe link and its leaf port; then replace it.",
        RepairKind.NIC,
        on_tray=ON_ITS_NIC | {"regression"},
        in_domain=SLOW,
        confidence=Confidence.LIKELY,
        rank=670,
    ),
    "rail-crossed": Cause(
        "Rails are crossed", "Move each cable to the leaf that the rack's other trays use.", RepairKind.CABLE, rank=690
    ),
    "miscabled": Cause(
        "Cable is not as planned",
        "Move the cable, or correct the plan.",
        RepairKind.CABLE,
        runbook="rail-crossed",
        rank=700,
    ),
    "port-order": Cause(
        "Leaf ports are out of order",
        "Swap the cables, or note the order. It costs no bandwidth.",
        RepairKind.CABLE,
        runbook="rail-crossed",
        rank=710,
    ),
    "uplinks": Cause("Leaf lacks uplinks", "Bring up the missing uplinks.", RepairKind.CABLE, rank=720),
    "unit-tier": Cause(
        "Unit is not joined at its tier",
        "Recable it, or correct the racks' `unit`.",
        RepairKind.CABLE,
        runbook="uplinks",
        rank=730,
    ),
    "ber-unproven": Cause(
        "Link is too young to prove its BER",
        "Leave the link up, and retest once the time has passed.",
        runbook=OPTICS,
        rank=1230,
    ),
}

OPTICS_ACTIONS = {
    "pluggable": "Reseat both modules and clean the fibre; then swap the module or the cable.",
    "co-packaged": (
        "Check the fibre, then the cleanliness of its connectors, then the switch. The switch end has no module."
    ),
}
