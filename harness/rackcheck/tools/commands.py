"""What a stored command line is: which program it runs, and the same without rackcheck's script round it."""

from collections.abc import Sequence
from pathlib import PurePath

from rackcheck.model.site import Site
from rackcheck.model.step import Step, StepKind

_OWN_ARGUMENTS = {
    "rackcheck-nccl": 1,
    "rackcheck-burn": 1,
    "rackcheck-local-copy": 0,
    "rackcheck-kernel-log": 0,
    "rackcheck-host-memory": 0,
}
"""For a script that only wraps one program: how many of its arguments come before that program."""
_READ_SYSFS = ("rackcheck-host", "rackcheck-nics")
_ONLY_LOOK = ("rackcheck-find", "rackcheck-fingerprint", "rackcheck-versions")
_KEYS = (
    *("nvidia_smi", "nvbandwidth", "all_reduce_perf", "alltoall_perf", "all_gather_perf", "reduce_scatter_perf"),
    *("sendrecv_perf", "imex_ctl", "mlxlink", "mlxreg", "ib_write_bw", "ibnetdiscover", "smparquery", "lldpctl"),
    *("dcgmi", "python", "nvme", "chronyc", "stressapptest", "fio"),
)
_NAMES = {"nvidia_smi": "nvidia-smi", "imex_ctl": "nvidia-imex-ctl"}


def _script_of(argv: Sequence[str]) -> str:
    return argv[3] if tuple(argv[:2]) == ("sh", "-c") and len(argv) > 3 else ""


def unwrapped(argv: Sequence[str]) -> Sequence[str]:
    """Of a script that runs a program for each device, it gives the first."""
    name, arguments = _script_of(argv), argv[4:]
    if name == "rackcheck-each":
        return (*arguments[1:], *arguments[0].split()[:1])
    if name == "rackcheck-drive-load":
        return (*arguments, "--filename=/dev/nvme0n1")
    if name == "rackcheck-drives":
        return (*arguments, "smart-log", "/dev/nvme0", "-o", "json")
    return arguments[_OWN_ARGUMENTS[name] :] if name in _OWN_ARGUMENTS else argv


def program_of(site: Site, step: Step) -> str | None:
    """None for the scheduler, and for a step that only looks for something."""
    argv = step.command.argv
    if step.kind in (StepKind.BMCS, StepKind.SWITCHES):
        return "the BMC" if step.kind is StepKind.BMCS else "NVOS"
    if _script_of(argv) in (*_READ_SYSFS, *_ONLY_LOOK):
        return "sysfs" if _script_of(argv) in _READ_SYSFS else None
    names = {site.tools.program(key): _NAMES.get(key, key) for key in _KEYS} | {"dmesg": "dmesg"}
    names |= {
        own[0]: PurePath(own[0]).name for own in (site.tools.burn, *(each.command for each in site.checks)) if own
    }
    return next((names[word] for word in unwrapped(argv) if word in names), None)


def family_of(program: str) -> str:
    """The name under which its version is known."""
    return "nccl-tests" if program.endswith("_perf") else program
