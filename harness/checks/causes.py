"""The causes that a finding can point to. Each has the runbook of its own name, unless it names another.

The order matters: where one cause explains another, the earlier is the root and the later folds under it.
"""

from harness.model.criteria import RepairKind
from harness.model.finding import LEAKS_UNWATCHED, Confidence
from harness.sdk.cause import ANY, OPTICS, Cause

_SLOW = frozenset({"rack-slow", "rack-rails", "regression", "drift", "caveat"})
_SLOW_ON_NVLINK = _SLOW | {"curve"}
_NO_RESULT = _SLOW | {
    "crash",
    "network-path",
    "tray-network",
    "gpu-unavailable",
    "wrong-path",
    "nic-fallback",
    "interrupted",
}
_OFF_FABRIC = _NO_RESULT | {"imex", "nvls-setup", "switch-port", "switch-partition"}
_LINK = frozenset({"gpu-slow", "tray-slow", "fabric-degraded", "nvlink-errors", "xid", "xid-minor", "old-counters"})
_NIC = frozenset({"nic-slow", "nic-idle", "nic-ber", "nic-optics", "tray-rails", "miscabled", "ber-unproven"})
_UNWATCHED = frozenset({LEAKS_UNWATCHED})
_CABLE, _RESEAT, _TRAY, _SWITCH = RepairKind.CABLE, RepairKind.RESEAT, RepairKind.TRAY, RepairKind.SWITCH_TRAY
_LIKELY, _NARROWED = Confidence.LIKELY, Confidence.NARROWED


def _lack(title: str, fix: str) -> Cause:
    action = f"{fix} Or go without, by a reason under [skip] or a waiver. Then rackcheck retest."
    return Cause(title, action, runbook="unavailable", unavailable=True)


CAUSES = {
    "leak": Cause("Coolant leak", "Follow the site's leak procedure now, before anything else.", _SWITCH),
    "damaged-evidence": Cause("Evidence is damaged", "Restore the run folder from a copy, or run again."),
    "slurm": Cause(
        "Slurm did not grant the racks",
        "Fix what Slurm names, then rackcheck resume.",
        in_domain=frozenset({"unreachable"}),
    ),
    "kubernetes": Cause(
        "Kubernetes did not grant the racks",
        "Fix what the message names, then rackcheck resume.",
        in_domain=frozenset({"unreachable"}),
    ),
    "known-issue": Cause(
        "Already drained", "None: the tray was out of service before tonight.", on_tray=ANY, runbook="slurm-node"
    ),
    "slurm-node": Cause(
        "Tray is not usable in Slurm",
        "Free or resume the tray, then rackcheck resume.",
        on_tray=frozenset({"unreachable"}),
    ),
    "kubernetes-node": Cause(
        "Tray is not usable in Kubernetes",
        "Free the node or fix what keeps its pod from starting, then rackcheck resume.",
        on_tray=frozenset({"unreachable"}),
        runbook="kubernetes",
    ),
    "wrong-bmc": Cause(
        "BMC is not that of the tray",
        "Correct the order of the rack's BMCs in the site file, or the BMC's address.",
        on_tray=frozenset({"cartridge"}),
    ),
    "leak-detector": Cause(
        "Leak detector is missing or faulty",
        "Inspect the tray for coolant, then have the detector replaced.",
        _RESEAT,
        in_domain=_UNWATCHED,
    ),
    "power-supply": Cause(
        "Power supply is not working",
        "Check its feed and its seating; replace it if it stays out.",
        hardware=True,
    ),
    "bmc-health": Cause("BMC reports a faulty part", "Follow the BMC's resolution; otherwise return the tray.", _TRAY),
    "bmc-sensor": Cause(
        "Sensor is past its threshold, or missing",
        "Check the cooling or the power that it measures.",
        _RESEAT,
        runbook="bmc-health",
    ),
    "bmc-event": Cause(
        "BMC logged an event under load", "Fix the part that the event names.", _RESEAT, runbook="bmc-health"
    ),
    "cartridge": Cause(
        "Tray misreads its cable cartridges",
        "Check that it is listed under the right rack, then reseat it; then suspect the cartridge.",
        _RESEAT,
        confidence=_NARROWED,
    ),
    "bmc-unreachable": Cause(
        "BMC cannot be read",
        "Check its network, its login and its pinned certificate.",
        in_domain=_UNWATCHED,
        confidence=_NARROWED,
    ),
    "leak-policy": Cause(
        "Tray stays on when it leaks",
        "Enable its leak policy, unless the site cuts the power centrally.",
        runbook="leak-detector",
    ),
    "switch-down": Cause(
        "Switch tray is down",
        "Check its power and seating, and replace it if it stays down.",
        _SWITCH,
        ANY,
        _NO_RESULT | {"fabric-degraded", "switch-partition", "xid", "xid-echo", "gpu-slow"} | _UNWATCHED,
        _LIKELY,
    ),
    "shared-link": Cause(
        "The same links are down on most trays",
        "Suspect a switch tray or a cable cartridge. The link number does not say which: ask the switch trays.",
        _SWITCH,
        in_domain=_NO_RESULT | {"fabric-degraded", "switch-partition", "switch-port", "xid", "xid-echo", "gpu-slow"},
        confidence=_NARROWED,
        runbook="switch-down",
    ),
    "unreachable": Cause(
        "Tray does not answer",
        "Check its power, its network and your login, then rackcheck resume.",
        on_tray=ANY,
        in_domain=_OFF_FABRIC,
        confidence=_NARROWED,
    ),
    "switch-unreachable": Cause(
        "Switch tray does not answer",
        "Check its management network and the switch login.",
        in_domain=_UNWATCHED,
        confidence=_NARROWED,
    ),
    "fabric-manager": Cause(
        "Fabric manager is not running",
        "Enable and configure it on one switch tray, then restart the trays.",
        in_domain=_OFF_FABRIC | {"fabric-unready"},
    ),
    "gpu-missing": Cause(
        "GPU is missing",
        "Power-cycle the tray; replace it if the GPU stays away.",
        _TRAY,
        ANY,
        _OFF_FABRIC | {"xid-echo"},
    ),
    "driver": Cause(
        "NVIDIA driver is not usable",
        "Make the kernel module and the libraries one version, and restart the tray.",
        RepairKind.FIRMWARE,
        ANY,
        _OFF_FABRIC,
    ),
    "ecc-off": Cause("ECC is off", "Turn it on, and reset the GPU.", RepairKind.FIRMWARE, runbook="ecc"),
    "wrong-gpu": Cause("Wrong kind of GPU", "Check the site's generation; otherwise return the tray.", _TRAY),
    "wrong-domain": Cause(
        "Tray is in another NVLink domain",
        "Correct the site's node list, or the partition.",
        on_tray=ANY,
        in_domain=_OFF_FABRIC,
    ),
    "fabric-unready": Cause(
        "GPUs have not joined the fabric",
        "Check the fabric manager, then restart the tray.",
        on_tray=ANY,
        in_domain=_OFF_FABRIC,
    ),
    "nvlink-down": Cause(
        "NVLink is down",
        "Reseat the tray and inspect its connectors; replace it if the link stays down.",
        _RESEAT,
        _LINK,
        _NO_RESULT | {"switch-port", "switch-partition", "xid-echo"},
    ),
    "nvlink-slow": Cause(
        "NVLink runs below its rate",
        "Reseat the tray and inspect its connectors.",
        _RESEAT,
        _LINK,
        _SLOW_ON_NVLINK | {"switch-port"},
        runbook="nvlink-down",
    ),
    "nvlink-errors": Cause(
        "NVLink has errors",
        "Reseat the tray and inspect its connectors; replace it if they return.",
        _RESEAT,
        _LINK,
        _SLOW_ON_NVLINK | {"xid-echo"},
    ),
    "fabric-degraded": Cause(
        "GPU reports an unhealthy fabric",
        "Check the partition and the switch trays.",
        _RESEAT,
        confidence=_NARROWED,
        runbook="fabric-unready",
    ),
    "switch-health": Cause("Switch tray reports an issue", "Fix the component that it names.", _SWITCH),
    "switch-port": Cause(
        "Switch port is not up at rate",
        "Reseat the switch tray; then suspect the cable cartridge.",
        _SWITCH,
        confidence=_NARROWED,
    ),
    "switch-partition": Cause(
        "Partition lacks GPUs or is unhealthy", "Put every GPU in one partition.", runbook="fabric-manager"
    ),
    "version-skew": Cause(
        "Versions differ", "Bring it to the baseline, and restart it.", RepairKind.FIRMWARE, frozenset({"imex"})
    ),
    "imex": Cause(
        "IMEX is not connected",
        "Restart nvidia-imex there, with the rack's own node list.",
        in_domain=_NO_RESULT | {"imex-channel"},
    ),
    "imex-channel": Cause(
        "No usable IMEX channel",
        "Create the channel device, and give jobs access to it.",
        in_domain=_NO_RESULT,
        runbook="imex",
    ),
    "host-memory": Cause(
        "Uncorrectable error in host memory",
        "Save the kernel log and the BMC's event log, then replace the tray.",
        _TRAY,
        frozenset({"machine-check", "kernel-minor", "rebooted", "burn"}),
        _NO_RESULT,
    ),
    "machine-check": Cause(
        "Machine check",
        "Save the kernel log and the BMC's event log, then power-cycle the tray; replace it if it returns.",
        _TRAY,
        frozenset({"kernel-minor", "rebooted", "burn"}),
        _NO_RESULT,
    ),
    "pcie-error": Cause(
        "Fatal PCIe error",
        "Find the device at that address, and power-cycle the tray; replace the device if it returns.",
        _RESEAT,
        frozenset({"gpu-off-bus", "nic-fatal", "nvme-dead", "kernel-minor"}),
        _NO_RESULT,
    ),
    "gpu-off-bus": Cause(
        "GPU fell off the bus",
        "Power-cycle the tray; replace it if the GPU falls off again.",
        _TRAY,
        frozenset({"gpu-reset", "nvlink-discovery", "xid-minor", "burn"}),
        _NO_RESULT | {"xid-echo"},
        runbook="gpu-missing",
    ),
    "nic-fatal": Cause(
        "NIC had a fatal error",
        "Save its health report, then power-cycle the tray; replace the NIC if it returns.",
        RepairKind.NIC,
        _NIC | {"nic-down", "kernel-minor"},
        _NO_RESULT,
    ),
    "nvme-dead": Cause("NVMe controller is dead", "Reseat the drive; replace it if it fails again.", _RESEAT),
    "ecc": Cause(
        "GPU memory errors",
        "Reset the GPU; replace the tray if they return or a remap failed.",
        _TRAY,
        frozenset({"xid", "xid-minor", "burn"}),
    ),
    "thermal": Cause(
        "GPU throttles under load",
        "Check the tray's coolant flow and power; replace it if those are healthy.",
        _TRAY,
        frozenset({"burn"}),
        _SLOW_ON_NVLINK,
    ),
    "xid": Cause(
        "Fatal Xid",
        "Do what NVIDIA's catalog says for this Xid.",
        _RESEAT,
        frozenset({"xid-minor", "burn"}),
        _NO_RESULT | {"xid-echo"},
    ),
    "gpu-reset": Cause(
        "GPU needs a reset",
        "Reset the GPU or restart the tray; replace the tray if it returns.",
        _RESEAT,
        frozenset({"nvlink-discovery", "xid-minor", "burn"}),
        _NO_RESULT | {"xid-echo"},
    ),
    "nvlink-discovery": Cause(
        "Driver could not discover a GPU's NVLinks",
        "Check the fabric manager, then restart the tray; reseat it if it returns.",
        _RESEAT,
        in_domain=_NO_RESULT,
        confidence=_NARROWED,
    ),
    "rebooted": Cause(
        "Tray rebooted during the run",
        "Find out why, then retest.",
        _RESEAT,
        frozenset({"old-counters"}),
        runbook="unreachable",
    ),
    "wrong-values": Cause(
        "Data is corrupted",
        "Take the part out of service and replace it. A clean retry does not clear it.",
        _TRAY,
        in_domain=_NO_RESULT,
        confidence=_LIKELY,
    ),
    "hang": Cause(
        "Collectives hang",
        "Read the tray's kernel log, then power-cycle it; replace it if they hang again.",
        _RESEAT,
        frozenset({"not-measured"}),
        _NO_RESULT,
        _LIKELY,
    ),
    "power-cap": Cause(
        "Power limit is lowered",
        "Restore the default limit. If the cap is meant, set gpu_power_cap_watts in the site file.",
        on_tray=frozenset({"tray-slow", "gemm-slow"}),
        in_domain=_SLOW_ON_NVLINK,
    ),
    "pcie-link": Cause(
        "PCIe link is degraded",
        "Power-cycle the tray, then reseat the device; replace it if the link stays so.",
        RepairKind.NIC,
        _NIC | {"gpu-direct", "regression"},
        _SLOW,
    ),
    "burn": Cause("The burn failed", "Read the diagnostic's own message; replace the tray if it repeats.", _TRAY),
    "gpu-slow": Cause(
        "GPU copies slowly",
        "Reseat the tray; replace it if the GPU stays slow.",
        _RESEAT,
        frozenset({"tray-slow"}),
        _SLOW_ON_NVLINK,
        _LIKELY,
    ),
    "tray-slow": Cause(
        "Tray slows every collective",
        "Compare its clocks and power limit with a neighbour's; then replace it.",
        _TRAY,
        frozenset({"regression", "tray-rails"}),
        _SLOW_ON_NVLINK,
        _LIKELY,
    ),
    "host-link": Cause(
        "Copies between CPU and GPU are slow",
        "Check what else runs on the tray; then replace it.",
        _TRAY,
        frozenset({"regression"}),
        confidence=_LIKELY,
    ),
    "nvls-setup": Cause(
        "NVLS multicast could not be set up",
        "Check the fabric manager. If it was restarted, reset the GPUs.",
        in_domain=_NO_RESULT,
        confidence=_LIKELY,
        runbook="nvls-off",
    ),
    "nvls-off": Cause(
        "No reduction in the switches (NVLS)",
        "Find out why NCCL set up no NVLS channel.",
        in_domain=_SLOW_ON_NVLINK,
        confidence=_LIKELY,
    ),
    "nic-profile": Cause(
        "NIC profile does not fit",
        "Set the site's own profile; rackcheck discover proposes one.",
        on_tray=_NIC | {"not-measured"},
    ),
    "leaf-missing": Cause(
        "Leaf switch is missing",
        "Check that leaf's power and uplinks.",
        _CABLE,
        in_domain=_NO_RESULT | {"nic-down"},
        confidence=_LIKELY,
        runbook="uplinks",
    ),
    "nic-down": Cause("Rail is down", OPTICS, _CABLE, _NIC | {"not-measured"}, _NO_RESULT | {"not-measured"}),
    "nic-rate": Cause("Rail runs below its line rate", OPTICS, _CABLE, _NIC, _SLOW),
    "nic-optics": Cause("Optical power is out of range", OPTICS, _CABLE, frozenset({"nic-ber"})),
    "nic-ber": Cause("Rail has bit errors", OPTICS, _CABLE, frozenset({"nic-slow", "old-counters"}), _SLOW),
    "gpu-direct": Cause(
        "NIC is slow from GPU memory only",
        "Check GPUDirect RDMA and the profile's GPU for this NIC. The cable is healthy.",
        on_tray=_NIC,
        in_domain=_SLOW,
        runbook="nic-slow",
    ),
    "nic-slow": Cause(
        "NIC is slow at full link rate",
        "Check its PCIe link and its leaf port; then replace it.",
        RepairKind.NIC,
        _NIC | {"regression"},
        _SLOW,
        _LIKELY,
    ),
    "network-path": Cause(
        "RDMA traffic was lost between two trays",
        "Check the named tray's rail, its peer's, and the switches between them.",
        _CABLE,
        in_domain=frozenset({"crash"}),
        confidence=_NARROWED,
    ),
    "rail-crossed": Cause("Rails are crossed", "Move each cable to the leaf that the rack's other trays use.", _CABLE),
    "miscabled": Cause(
        "Cable is not as planned", "Move the cable, or correct the plan.", _CABLE, runbook="rail-crossed"
    ),
    "port-order": Cause(
        "Leaf ports are out of order",
        "Swap the cables, or note the order. It costs no bandwidth.",
        _CABLE,
        runbook="rail-crossed",
    ),
    "uplinks": Cause("Leaf lacks uplinks", "Bring up the missing uplinks.", _CABLE),
    "unit-tier": Cause(
        "Unit is not joined at its tier", "Recable it, or correct the racks' `unit`.", _CABLE, runbook="uplinks"
    ),
    "socket-fallback": Cause(
        "NCCL fell back to TCP", "Give the job its RDMA devices and NCCL's network plugin.", in_domain=_NO_RESULT
    ),
    "nic-fallback": Cause(
        "NCCL left NVLink",
        "Check every tray's fabric state, and NCCL's settings.",
        in_domain=_SLOW,
        runbook="wrong-path",
    ),
    "nic-idle": Cause(
        "NIC carried no traffic", "Check NCCL_IB_HCA and the profile.", in_domain=_SLOW, runbook="wrong-path"
    ),
    "tray-rails": Cause(
        "Tray is slow on its NICs",
        "Check the PCIe links of its NICs.",
        RepairKind.NIC,
        in_domain=_SLOW,
        confidence=_LIKELY,
        runbook="nic-slow",
    ),
    "regression": Cause(
        "Slower than its own past",
        "Undo or accept what changed; move the baseline only on purpose.",
        in_domain=frozenset({"rack-slow"}),
        confidence=_NARROWED,
    ),
    "unsteady": Cause(
        "One launch was far slower than the rest",
        "Look for a link that retrains, a slowdown or another process at that time.",
        _RESEAT,
        frozenset({"tray-slow"}),
        _SLOW,
        _NARROWED,
    ),
    "rack-slow": Cause(
        "Rack is slow, and no tray stands out",
        "Compare its power limits, cooling and switch firmware with a healthy rack's.",
        _SWITCH,
        in_domain=frozenset({"rack-rails", "drift", "curve"}),
        confidence=_NARROWED,
    ),
    "rack-rails": Cause(
        "Rack is slow toward other racks",
        "Check its leaves and their uplinks.",
        _CABLE,
        confidence=_NARROWED,
        runbook="uplinks",
    ),
    "drift": Cause(
        "Bandwidth fell during the soak",
        "Look for rising temperature or a power cap.",
        _RESEAT,
        confidence=_NARROWED,
        runbook="thermal",
    ),
    "adaptive-routing": Cause(
        "Adaptive routing is off", "Turn it on, and retest.", confidence=_LIKELY, runbook="fabric-slow"
    ),
    "spine": Cause(
        "Traffic between units is slow", "Check the links and switches above the unit.", _CABLE, confidence=_LIKELY
    ),
    "fabric-slow": Cause(
        "Fabric or its tuning is slow",
        "If the rails are healthy, suspect adaptive routing, congestion control and NCCL's tuning.",
        confidence=_NARROWED,
    ),
    "leaks-unwatched": Cause(
        "Leak sensors cannot be read",
        "Restore the switch trays or BMCs that it names, then rackcheck resume. Until then the rack is not loaded.",
    ),
    "tool-missing": Cause(
        "Program is missing",
        "Install it, or give its path under [tools].",
        on_tray=frozenset({"not-measured"}),
        in_domain=frozenset({"no-pytorch"}),
        unavailable=True,
    ),
    "no-pytorch": _lack("PyTorch cannot be used", "Use a container with PyTorch, or set tools.python."),
    "no-nccl-test": _lack("An nccl-tests program is missing", "Install it, or give its path under [tools]."),
    "old-nvbandwidth": _lack("nvbandwidth is too old", "Build a current release."),
    "no-drive-log": _lack("The drives' health cannot be read", "Install nvme-cli, and allow sudo -n for it."),
    "no-chrony": _lack("The trays' clocks cannot be read", "Install chrony, or set tools.chronyc."),
    "no-subnet-device": _lack("The cabling cannot be read", "Give one tray a subnet management device."),
    "no-host": _lack("The hosts cannot be read from a pod", 'Set kubernetes.host to "pod" or "ssh".'),
    "container": Cause(
        "Container does not start", "Correct slurm.container, or what pyxis names.", runbook="tool-missing"
    ),
    "mpi-launch": Cause(
        "MPI does not start across the trays",
        "Choose a slurm.mpi or kubernetes.mpirun that suits the programs' "
        "MPI, and check that they were built with MPI.",
        in_domain=frozenset({"tool-build", "crash"}),
        confidence=_LIKELY,
    ),
    "memlock": Cause(
        "RDMA cannot lock memory",
        "Set LimitMEMLOCK=infinity for slurmd, or the container runtime, on the trays.",
        in_domain=_NO_RESULT,
        confidence=_LIKELY,
        runbook="rdma-setup",
    ),
    "rdma-missing": Cause(
        "RDMA device is missing", "Load the RDMA drivers, and give the job its devices.", runbook="rdma-setup"
    ),
    "tray-network": Cause(
        "Trays cannot open a TCP connection to each other",
        "Check the route and the firewall between the trays.",
        confidence=_NARROWED,
        runbook="rdma-setup",
    ),
    "gpu-unavailable": Cause(
        "Job cannot use the tray's GPUs",
        "End what else is using them, and let every task see all four.",
        confidence=_LIKELY,
        runbook="tool-missing",
    ),
    "tool-arguments": Cause(
        "Program refuses its arguments",
        "Install a current build with CUDA support, or correct the site's own arguments.",
        runbook="tool-missing",
    ),
    "burn-setup": Cause(
        "The burn could not run", "Fix what DCGM names, or upgrade it. It is no sign of bad hardware.", runbook="burn"
    ),
    "tool-build": Cause("Program is not built as needed", "Rebuild it as the message says.", runbook="tool-missing"),
    "needs-root": Cause(
        "Program needs root", "Allow sudo -n for it, and set sudo = true.", runbook="tool-missing", unavailable=True
    ),
    "host-names": Cause("Trays share a host name", "Give each tray its own.", runbook="unreachable"),
    "short-rack": Cause(
        "Rack is listed short", "List every tray and switch tray, or set the site's `shape`.", runbook="wrong-domain"
    ),
    "time-limit": Cause(
        "Allocation is too short for the soak", "Raise the limit, or plan on rackcheck resume.", runbook="slurm"
    ),
    "overdue": Cause(
        "Rack is overdue for a load test", "Let the nightly run queue, or give it a reservation.", runbook="slurm"
    ),
    "interrupted": Cause(
        "Step was interrupted", "Fix whatever the message names, then rackcheck resume.", runbook="slurm"
    ),
    "wrong-path": Cause("It did not measure what it was meant to", "Read the reason, fix the settings, and run again."),
    "crash": Cause(
        "Test program failed", "Read its last words in the evidence.", confidence=_NARROWED, runbook="not-measured"
    ),
    "not-placed": Cause(
        "Output cannot be placed",
        "Import it again with --nodes, or a site file that lists its hosts.",
        runbook="not-measured",
    ),
    "not-measured": Cause("Could not be measured", "Read the tool's output in the evidence.", confidence=_NARROWED),
    "old-counters": Cause(
        "Error counts from before the run", "None, if they do not grow and the part was reseated.", hardware=True
    ),
    "failed-elsewhere": Cause(
        "Part that failed in another slot", "Ask for its repair record; if it has none, take it out.", hardware=True
    ),
    "stall": Cause(
        "Collectives stall",
        "Look for link recoveries, and for other work on the trays, at that hour.",
        _RESEAT,
        confidence=_NARROWED,
    ),
    "underpowered": Cause(
        "The burn did not load a GPU", "Check the burn's command, the module's power limit and the GPU's clocks."
    ),
    "errors-climbing": Cause(
        "Link errors are climbing",
        "Plan a window to reseat the tray (NVLink), or to clean and reseat the optics (NIC), before the link fails.",
        hardware=True,
    ),
    "slowdown-counter": Cause(
        "Slowdown counted on a cool GPU", "None, unless it grows or the GPU runs hot.", hardware=True, runbook="thermal"
    ),
    "xid-echo": Cause("Xid that follows another", "Find the first Xid.", hardware=True, runbook="xid"),
    "xid-minor": Cause("Non-fatal Xid", "Watch whether it returns.", hardware=True, runbook="xid"),
    "kernel-minor": Cause("Non-fatal hardware error", "Watch whether it returns.", hardware=True),
    "ber-unproven": Cause(
        "Link is too young to prove its BER", "Leave the link up, and retest once the time has passed.", runbook=OPTICS
    ),
    "no-vote": Cause(
        "GPUs' results cannot be compared",
        "Give every tray the same PyTorch, libraries and settings, and run again.",
        confidence=_NARROWED,
    ),
    "caveat": Cause("Figure has a caveat", "Read the message.", runbook="wrong-path"),
}

UNEXPLAINED_DROP = (
    "No version or serial has changed, so look at the hardware. First compare its GPUs' clocks, power and temperature "
    "under load with a healthy rack's (nvidia-smi -q -d CLOCK,POWER,TEMPERATURE); then its link error counters."
)
"""The action for a regression where there is no change to undo."""

OPTICS_ACTIONS = {
    "pluggable": "Reseat both modules and clean the fibre; then swap the module or the cable.",
    "co-packaged": (
        "Check the fibre, then the cleanliness of its connectors, then the switch. The switch end has no module."
    ),
}
