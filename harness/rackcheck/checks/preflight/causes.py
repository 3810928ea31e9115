"""The causes that keep a run from starting, or a test from running."""

from rackcheck.checks.common.causes import NO_RESULT, OFF_FABRIC
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import UNREAD, Confidence
from rackcheck.sdk.check import ANY, Cause


def _lack(title: str, fix: str, rank: int) -> Cause:
    action = f"{fix} Or go without, by a reason under [skip] or a waiver. Then rackcheck retest."
    return Cause(title, action, runbook="unavailable", unavailable=True, rank=rank)


CAUSES = {
    "leak": Cause(
        "Coolant leak",
        "Follow the site's leak procedure now, before anything else.",
        RepairKind.SWITCH_TRAY,
        on_tray={"bmc-event", "bmc-health"},
        rank=10,
    ),
    "slurm": Cause(
        "Slurm did not grant the racks",
        "Fix what Slurm names, then rackcheck resume.",
        in_domain={"unreachable"},
        rank=30,
    ),
    "kubernetes": Cause(
        "Kubernetes did not grant the racks",
        "Fix what the message names, then rackcheck resume.",
        in_domain={"unreachable"},
        rank=40,
    ),
    "known-issue": Cause(
        "Already drained",
        "None: the tray was out of service before tonight.",
        on_tray=ANY,
        runbook="slurm-node",
        rank=50,
    ),
    "slurm-node": Cause(
        "Tray is not usable in Slurm",
        "Free or resume the tray, then rackcheck resume.",
        on_tray={"unreachable"},
        rank=60,
    ),
    "kubernetes-node": Cause(
        "Tray is not usable in Kubernetes",
        "Free the node or fix what keeps its pod from starting, then rackcheck resume.",
        on_tray={"unreachable"},
        runbook="kubernetes",
        rank=70,
    ),
    "unreachable": Cause(
        "Tray does not answer",
        "Check its power, its network and your login, then rackcheck resume.",
        on_tray=ANY,
        in_domain=OFF_FABRIC,
        confidence=Confidence.NARROWED,
        casts_doubt=True,
        rank=190,
    ),
    "leaks-unwatched": Cause(
        "Leak sensors cannot be read",
        "Restore the switch trays or BMCs that it names, then rackcheck resume. Until then the rack is not loaded.",
        rank=860,
    ),
    "tool-missing": Cause(
        "Program is missing",
        "Install it, or give its path under [tools].",
        on_tray=UNREAD,
        in_domain={"no-pytorch"},
        unavailable=True,
        rank=870,
    ),
    "no-pytorch": _lack("PyTorch cannot be used", "Use a container with PyTorch, or set tools.python.", rank=880),
    "no-nccl-test": _lack("An nccl-tests program is missing", "Install it, or give its path under [tools].", rank=890),
    "old-nvbandwidth": _lack("nvbandwidth is too old", "Build a current release.", rank=900),
    "no-drive-log": _lack("The drives' health cannot be read", "Install nvme-cli, and allow sudo -n for it.", rank=910),
    "no-serial": _lack("The trays' serials cannot be read", "List the racks' BMCs in the site file.", rank=915),
    "no-chrony": _lack("The trays' clocks cannot be read", "Install chrony, or set tools.chronyc.", rank=920),
    "no-subnet-device": _lack("The cabling cannot be read", "Give one tray a subnet management device.", rank=930),
    "no-host": _lack("The hosts cannot be read from a pod", 'Set kubernetes.host to "pod" or "ssh".', rank=940),
    "container": Cause(
        "Container does not start", "Correct slurm.container, or what pyxis names.", runbook="tool-missing", rank=950
    ),
    "mpi-launch": Cause(
        "MPI does not start across the trays",
        (
            "Choose a slurm.mpi or kubernetes.mpirun that suits the programs' "
            "MPI, and check that they were built with MPI."
        ),
        in_domain={"tool-build", "crash"},
        confidence=Confidence.LIKELY,
        rank=960,
    ),
    "memlock": Cause(
        "RDMA cannot lock memory",
        "Set LimitMEMLOCK=infinity for slurmd, or the container runtime, on the trays.",
        in_domain=NO_RESULT,
        confidence=Confidence.LIKELY,
        runbook="rdma-setup",
        rank=970,
    ),
    "rdma-missing": Cause(
        "RDMA device is missing", "Load the RDMA drivers, and give the job its devices.", runbook="rdma-setup", rank=980
    ),
    "tray-network": Cause(
        "Trays cannot open a TCP connection to each other",
        "Check the route and the firewall between the trays.",
        confidence=Confidence.NARROWED,
        runbook="rdma-setup",
        rank=990,
    ),
    "gpu-unavailable": Cause(
        "Job cannot use the tray's GPUs",
        "End what else is using them, and let every task see all four.",
        confidence=Confidence.LIKELY,
        runbook="tool-missing",
        rank=1000,
    ),
    "tool-arguments": Cause(
        "Program refuses its arguments",
        "Install a current build with CUDA support, or correct the site's own arguments.",
        runbook="tool-missing",
        rank=1010,
    ),
    "tool-build": Cause(
        "Program is not built as needed", "Rebuild it as the message says.", runbook="tool-missing", rank=1030
    ),
    "needs-root": Cause(
        "Program needs root",
        "Allow sudo -n for it, and set sudo = true.",
        runbook="tool-missing",
        unavailable=True,
        rank=1040,
    ),
    "host-names": Cause("Trays share a host name", "Give each tray its own.", runbook="unreachable", rank=1050),
    "time-limit": Cause(
        "Allocation is too short for the soak",
        "Raise the limit, or plan on rackcheck resume.",
        runbook="slurm",
        rank=1070,
    ),
    "overdue": Cause(
        "Rack is overdue for a load test",
        "Let the nightly run queue, or give it a reservation.",
        runbook="slurm",
        rank=1080,
    ),
}
