"""The causes that the inventory and the kernel logs show."""

from rackcheck.checks.common.causes import NO_RESULT, OFF_FABRIC, ON_ITS_NIC, SLOW, SLOW_ON_NVLINK
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import ANY, Cause

CAUSES = {
    "gpu-missing": Cause(
        "GPU is missing",
        "Power-cycle the tray; replace it if the GPU stays away.",
        RepairKind.TRAY,
        on_tray=ANY,
        in_domain=OFF_FABRIC | {"xid-echo"},
        rank=220,
    ),
    "driver": Cause(
        "NVIDIA driver is not usable",
        "Make the kernel module and the libraries one version, and restart the tray.",
        RepairKind.FIRMWARE,
        on_tray=ANY,
        in_domain=OFF_FABRIC,
        rank=230,
    ),
    "ecc-off": Cause("ECC is off", "Turn it on, and reset the GPU.", RepairKind.FIRMWARE, runbook="ecc", rank=240),
    "wrong-gpu": Cause(
        "Wrong kind of GPU", "Check the site's generation; otherwise return the tray.", RepairKind.TRAY, rank=250
    ),
    "wrong-domain": Cause(
        "Tray is in another NVLink domain",
        "Correct the site's node list, or the partition.",
        on_tray=ANY,
        in_domain=OFF_FABRIC,
        rank=260,
    ),
    "fabric-unready": Cause(
        "GPUs have not joined the fabric",
        "Check the fabric manager, then restart the tray.",
        on_tray=ANY,
        in_domain=OFF_FABRIC,
        rank=270,
    ),
    "fabric-degraded": Cause(
        "GPU reports an unhealthy fabric",
        "Check the partition and the switch trays.",
        RepairKind.RESEAT,
        confidence=Confidence.NARROWED,
        runbook="fabric-unready",
        rank=310,
    ),
    "version-skew": Cause(
        "Versions differ", "Bring it to the baseline, and restart it.", RepairKind.FIRMWARE, on_tray={"imex"}, rank=350
    ),
    "imex": Cause(
        "IMEX is not connected",
        "Restart nvidia-imex there, with the rack's own node list.",
        in_domain=NO_RESULT | {"imex-channel"},
        rank=360,
    ),
    "imex-channel": Cause(
        "No usable IMEX channel",
        "Create the channel device, and give jobs access to it.",
        in_domain=NO_RESULT,
        runbook="imex",
        rank=370,
    ),
    "host-memory": Cause(
        "Uncorrectable error in host memory",
        "Save the kernel log and the BMC's event log, then replace the tray.",
        RepairKind.TRAY,
        on_tray={"machine-check", "kernel-minor", "rebooted", "burn"},
        in_domain=NO_RESULT,
        rank=380,
    ),
    "machine-check": Cause(
        "Machine check",
        "Save the kernel log and the BMC's event log, then power-cycle the tray; replace it if it returns.",
        RepairKind.TRAY,
        on_tray={"kernel-minor", "rebooted", "burn"},
        in_domain=NO_RESULT,
        rank=390,
    ),
    "pcie-error": Cause(
        "Fatal PCIe error",
        "Find the device at that address, and power-cycle the tray; replace the device if it returns.",
        RepairKind.RESEAT,
        on_tray={"gpu-off-bus", "nic-fatal", "nvme-dead", "kernel-minor"},
        in_domain=NO_RESULT,
        rank=400,
    ),
    "gpu-off-bus": Cause(
        "GPU fell off the bus",
        "Power-cycle the tray; replace it if the GPU falls off again.",
        RepairKind.TRAY,
        on_tray={"gpu-reset", "nvlink-discovery", "xid-minor", "burn"},
        in_domain=NO_RESULT | {"xid-echo"},
        runbook="gpu-missing",
        rank=410,
    ),
    "nic-fatal": Cause(
        "NIC had a fatal error",
        "Save its health report, then power-cycle the tray; replace the NIC if it returns.",
        RepairKind.NIC,
        on_tray=ON_ITS_NIC | {"nic-down", "kernel-minor"},
        in_domain=NO_RESULT,
        rank=420,
    ),
    "nvme-dead": Cause(
        "NVMe controller is dead", "Reseat the drive; replace it if it fails again.", RepairKind.RESEAT, rank=430
    ),
    "host-stuck": Cause(
        "Host's kernel was stuck, or crashed",
        "Read the call trace, and power-cycle the tray; replace it if that returns there alone.",
        RepairKind.RESEAT,
        confidence=Confidence.NARROWED,
        rank=435,
    ),
    "ecc": Cause(
        "GPU memory errors",
        "Reset the GPU; replace the tray if they return or a remap failed.",
        RepairKind.TRAY,
        on_tray={"xid", "xid-minor", "burn"},
        rank=440,
    ),
    "xid": Cause(
        "Fatal Xid",
        "Do what NVIDIA's catalog says for this Xid.",
        RepairKind.RESEAT,
        on_tray={"xid-minor", "burn"},
        in_domain=NO_RESULT | {"xid-echo"},
        rank=460,
    ),
    "gpu-reset": Cause(
        "GPU needs a reset",
        "Reset the GPU or restart the tray; replace the tray if it returns.",
        RepairKind.RESEAT,
        on_tray={"nvlink-discovery", "xid-minor", "burn"},
        in_domain=NO_RESULT | {"xid-echo"},
        rank=470,
    ),
    "nvlink-discovery": Cause(
        "Driver could not discover a GPU's NVLinks",
        "Check the fabric manager, then restart the tray; reseat it if it returns.",
        RepairKind.RESEAT,
        in_domain=NO_RESULT,
        confidence=Confidence.NARROWED,
        rank=480,
    ),
    "power-cap": Cause(
        "Power limit is lowered",
        "Restore the default limit. If the cap is meant, set gpu_power_cap_watts in the site file.",
        on_tray={"tray-slow", "gemm-slow"},
        in_domain=SLOW_ON_NVLINK,
        rank=520,
    ),
    "pcie-link": Cause(
        "PCIe link is degraded",
        "Power-cycle the tray, then reseat the device; replace it if the link stays so.",
        RepairKind.NIC,
        on_tray=ON_ITS_NIC | {"gpu-direct", "regression"},
        in_domain=SLOW,
        rank=530,
    ),
    "short-rack": Cause(
        "Rack is listed short",
        "List every tray and switch tray, or set the site's `shape`.",
        runbook="wrong-domain",
        rank=1060,
    ),
    "corrupting-part": Cause(
        "GPU has corrupted data before",
        "Take it out of service and replace it. Another slot or a clean test does not clear it.",
        RepairKind.TRAY,
        on_tray={"failed-elsewhere"},
        runbook="wrong-values",
        rank=505,
    ),
    "failed-elsewhere": Cause(
        "Part that failed in another slot",
        "Ask for its repair record; if it has none, take it out.",
        hardware=True,
        rank=1150,
    ),
    "xid-echo": Cause("Xid that follows another", "Find the first Xid.", hardware=True, runbook="xid", rank=1200),
    "xid-minor": Cause("Non-fatal Xid", "Watch whether it returns.", hardware=True, runbook="xid", rank=1210),
    "kernel-unknown": Cause(
        "Kernel logged an error that rackcheck does not know",
        "Look the line up, and watch whether it returns.",
        confidence=Confidence.NARROWED,
        runbook="kernel-minor",
        rank=1225,
    ),
    "kernel-minor": Cause("Non-fatal hardware error", "Watch whether it returns.", hardware=True, rank=1220),
}
