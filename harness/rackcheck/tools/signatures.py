"""The table of failure signatures: from a line that a tool prints to its cause, and to the tray that printed it.

Live runs and imports both use it. It explains output that is already known to have failed, and never fails any:
healthy runs print some of these lines too.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from rackcheck.tools.text import PREFIX, Code, Problem, Problems, without_margin

MAX_LINE = 2000
"""A longer line is not an error message."""


@dataclass(frozen=True, slots=True)
class Signature:
    cause: str
    pattern: str
    meaning: str = ""
    """What the line means, where its own words do not say."""
    proves_fault: bool = False
    """The line alone shows that the hardware is faulty. Otherwise it shows only that a test could not run."""
    blames_host: bool = True
    """False for a line that bystanders print too."""
    wrapped: bool = False
    """The line is part of a paragraph, which is quoted whole."""


# The first row that matches wins, so a cause comes before whatever can follow from it.
SIGNATURES = (
    Signature(
        "wrong-values",
        r"h_errorFlag == 0|Invalid value when checking the pattern",
        "a copy did not arrive as it was sent",
        proves_fault=True,
    ),
    Signature(
        "gpu-missing",
        r"Unable to determine the device handle for GPU|GPU is lost|NVML_ERROR_GPU_IS_LOST|GPU has fallen off the bus",
        "the driver has lost a GPU",
        proves_fault=True,
    ),
    Signature("gpu-missing", r"No devices were found", "the driver sees no GPU"),
    Signature("ecc", r"uncorrectable ECC error|CUDA_ERROR_ECC_UNCORRECTABLE", proves_fault=True),
    Signature("nvlink-errors", r"uncorrectable NVLink error|CUDA_ERROR_NVLINK_UNCORRECTABLE", proves_fault=True),
    Signature(
        "nvlink-errors",
        r"Invalid access of peer GPU memory over nvlink|CUDA_ERROR_CONTAINED|cudaErrorContained|Cuda failure 226\b",
        "CUDA error 226: a GPU contained an error of its own or of NVLink, which may move no counter",
        proves_fault=True,
    ),
    Signature(
        "nic-fatal",
        r"NET/IB.*(?:async .*event.*local catastrophic error|async fatal event: )|IBV_EVENT_DEVICE_FATAL",
        "this tray's NIC died; the other trays only lose their traffic to it",
        proves_fault=True,
    ),
    Signature(
        "nic-down",
        r"NET/IB.*async .*event.*port error|IBV_EVENT_PORT_ERR",
        "a port of this tray's NIC went down; the other trays only lose their traffic to it",
        proves_fault=True,
    ),
    Signature(
        "driver",
        r"Driver/library version mismatch|unsupported display driver / cuda driver|CUDA driver version is insufficient"
        r"|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|couldn't communicate with the NVIDIA driver"
        r"|Failed to initialize NVML: (?!Insufficient Permissions)",
    ),
    Signature(
        "fabric-unready",
        r"system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady",
        "CUDA error 802: the GPUs have not joined the NVLink fabric",
    ),
    Signature("fabric-unready", r"^\s*(?:State\s+: (?:In Progress|Not Started)|Status\s+: Insufficient Resources)\s*$"),
    Signature(
        "fabric-degraded",
        r"^\s*(?:Bandwidth\s+: Degraded|Summary\s+: (?:Unhealthy|Limited Capacity)|Route Unhealthy\s+: True)\s*$",
        proves_fault=True,
    ),
    Signature("imex-channel", r"is available but not (?:working|supported) .*IMEX channel"),
    Signature("imex", r"is available but not (?:working|supported) |Failed to read node configuration file"),
    Signature(
        "imex-channel",
        r"CUDA_ERROR_NOT_PERMITTED.* cu(?:Mem|Multicast)|Cuda failure 800 ",
        "the job has no usable IMEX channel",
    ),
    Signature(
        "imex-channel",
        r"(?:nvls|p2p|mnnvl|alloc)\.(?:cc|h):\d+ .*Cuda failure 801 |CUDA_ERROR_NOT_SUPPORTED.* cu(?:Mem|Multicast)",
        "CUDA error 801 is what a job gets that has no IMEX channel, as on Kubernetes with no ComputeDomain",
    ),
    Signature("imex", r"in expression cuMemImportFromShareableHandle", "IMEX could not share memory between trays"),
    Signature(
        "nvls-setup",
        r"nvls\.cc:\d+ (?:\(\w+\) )?NCCL WARN|Failed to bind NVLink SHARP|in expression cuMulticast",
        "NVLS multicast could not be set up",
    ),
    Signature(
        "gpu-direct",
        r"ibv_reg_(?:dmabuf_)?mr\w* failed.*Bad address|Couldn't allocate MR with error=(?:14|95)\b"
        r"|DMA-BUF is not supported",
        "the NIC cannot register GPU memory",
    ),
    Signature(
        "memlock",
        r"ibv_(?:reg_\w+|create_[cq][qp]) failed.*Cannot allocate memory|Couldn't allocate MR|RLIMIT_MEMLOCK"
        r"|Couldn't create CQ",
        "RDMA could not lock memory",
    ),
    Signature(
        "network-path",
        r"Got completion .*(?:status=|error )(?:12\b|IBV_WC_RETRY_EXC_ERR)|Failed status 12\b",
        "retries ran out: the network path to the peer is broken",
    ),
    Signature("network-path", r"Got completion .*(?:status=|with error )|Failed status \d+:|ibv_modify_qp failed"),
    Signature(
        "gpu-unavailable",
        r"Invalid number of GPUs|CUDA_ERROR_(?:NO_DEVICE|OUT_OF_MEMORY|DEVICE_UNAVAILABLE)|invalid device ordinal"
        r"|no CUDA-capable device|(?i:cuda failure) .*out of memory|busy or unavailable|Duplicate GPU detected",
    ),
    Signature("container", r"pyxis: (?:.*\bfailed|couldn't)|unrecognized option '--container"),
    Signature(
        "tool-missing",
        r"error while loading shared libraries|execve\(\): .*No such file|: command not found|^\S*sh: \d+: .*not found"
        r"|failed to run command .*No such file",
    ),
    Signature("mpi-launch", r"OMPI was not built with|No PMIx server was reachable", blames_host=False, wrapped=True),
    Signature(
        "mpi-launch",
        r"An error occurred in MPI_Init|before MPI_INIT completed|Invalid MPI type"
        r"|[Cc]annot (?:find|create) (?:mpi|context for mpi)|MPI_INIT failed"
        r"|Couldn't find the specified plugin name for mpi|Fatal error in \w*MPI_Init",
        "MPI could not join the tasks into one job",
        blames_host=False,
    ),
    Signature(
        "tool-arguments",
        r"unrecognized option '--use_(?:data_direct|cuda_dmabuf)|Data Direct is not supported",
        "this perftest is too old for the option, or was built without it; 25.01 has both --use_cuda_dmabuf and "
        "--use_data_direct",
    ),
    Signature(
        "tool-arguments",
        r"cannot be used without|Invalid Command line|unrecognized option|invalid option|Invalid Arguments"
        r"|Unsupported memory type|DMABUF must be enabled|multiple memory types"
        r"|is not a valid field to query|Testcase \S+ not found",
    ),
    Signature("tool-arguments", r"Parser function exited with Error"),
    Signature(
        "rdma-missing",
        r"Did not detect devices|No IB devices found|Unable to find the Infiniband/RoCE device"
        r"|IB device \S+ not found|Error: network \S+ not found",
    ),
    Signature("tool-build", r"no kernel image is available|CUDA_ERROR_(?:NO_BINARY_FOR_GPU|UNSUPPORTED_PTX_VERSION)"),
    Signature("tray-network", r"Couldn't connect to \S+:\d+|socket\w*Connect\w*:.*(?:No route to host|timed out)"),
    Signature("hang", r"Test timeout", blames_host=False),
    Signature("crash", r"Signal: (?:Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point)"),
    Signature("crash", r"Caught signal (?:4|6|7|8|11) |terminate called after| in expression "),
    Signature("crash", r"Test CUDA failure"),
    Signature("crash", r"NCCL WARN", blames_host=False),
    Signature("crash", r"Test NCCL failure", blames_host=False),
    Signature("crash", r"Segmentation fault|Bus error|Illegal instruction"),
    Signature(
        "needs-root",
        r"(?i:not permitted|permission denied|insufficient permissions|^sudo:|as root|be root|root priv)",
    ),
)
# These are compiled when they are first used: it is slow, and few commands meet an error.
_ANY = "|".join(f"(?:{each.pattern})" for each in SIGNATURES)

_NAME = r"[A-Za-z0-9][\w.-]{0,127}+"
# As nvbandwidth, NCCL, Open MPI and nccl-tests name the host; then as clush and pdsh do.
_HOSTS = [
    re.compile(pattern)
    for pattern in (
        rf" on ({_NAME}), rank = ",
        rf"(?<![\w.:-])({_NAME}):\d+:\d+ \[\d+\] ",
        rf"\[({_NAME}):\d+(?::\d+)*\]",
        rf"({_NAME}): Test (?:NCCL |CUDA )?(?:failure|timeout)",
        rf"^(?=\S*[A-Za-z]\S*\d\S*: )({_NAME}): ",
    )
]
_FIRST_TO_FAIL = re.compile(
    rf"srun: error: ({_NAME}): tasks? [\d,-]+: (?:Exited with exit code (?!137|143)|(?!Terminated|Killed|Exited)[A-Z])"
)
_GPU = re.compile(r"handle for GPU ?(\d{1,2})\b(?!:\w\w:)|^(?:rackcheck-sample )?(\d{1,2}), .*GPU is lost")
_LABEL = re.compile(rf"^{PREFIX}")
# Launchers say that a job ended, and never why.
_LAUNCHER = re.compile(
    r"\s*(?:\d+: )?(?:srun:|slurmstepd|\[[^\]]*\] error: \*\*\* STEP|-{20}|Terminated$|Killed$|mpirun |prterun )"
    r"|.*(?:NCCL INFO|rackcheck-|PMIX ERROR)"
)
_MPI_NOTICE = re.compile(r"^-{74}\n(?:(?!-{74}$).*\n){1,40}?-{74}$", re.M)


@dataclass(frozen=True, slots=True)
class ToolError:
    """What failed output says of itself."""

    cause: str
    line: str
    """The tool's own error, whole."""
    meaning: str = ""
    hosts: tuple[str, ...] = ()
    """Those that printed such a line, as they name themselves."""
    gpu: int | None = None
    proves_fault: bool = False
    blames_host: bool = True

    @property
    def quote(self) -> str:
        unnamed = [host for host in self.hosts if host not in self.line]
        shown = ", ".join(unnamed[:3]) + (f" and {len(unnamed) - 3} more" if len(unnamed) > 3 else "")
        origin = f"{'also ' if len(unnamed) < len(self.hosts) else ''}from {shown}" if unnamed else ""
        notes = "; ".join(filter(None, (self.meaning, origin)))
        return f"{self.line} ({notes})" if notes else self.line


def is_error(line: str) -> bool:
    """Whether the line can help to explain a failure."""
    return len(line) <= MAX_LINE and _has_signature(line)


@lru_cache(maxsize=1024)
def _has_signature(line: str) -> bool:
    """Whether it matches a known error. Cached: the search is slow, and every launch prints the same headings."""
    return bool(re.search(_ANY, line) or _FIRST_TO_FAIL.search(line))


def explain(text: str) -> ToolError | None:
    """The most telling error in output that failed, or None if no signature fits."""
    # Debug lines far outnumber the rest, and a job of many ranks prints each error many times.
    lines = [line for line in dict.fromkeys(text.splitlines()) if "NCCL INFO" not in line and is_error(line)]
    for signature in SIGNATURES if lines else ():
        pattern = re.compile(signature.pattern)
        if found := [without_margin(line).strip() for line in lines if pattern.search(line)]:
            hosts = [host for line in found if (host := _host_in(line))] or _FIRST_TO_FAIL.findall(text)
            gpu = _GPU.search(_LABEL.sub("", found[0])) if signature.cause == "gpu-missing" else None
            quoted = _paragraph(text, pattern) if signature.wrapped else found[0]
            return ToolError(
                signature.cause,
                " ".join(quoted.split())[:MAX_LINE],
                signature.meaning,
                tuple(dict.fromkeys(hosts)),
                int(gpu[1] or gpu[2]) if gpu else None,
                signature.proves_fault,
                signature.blames_host,
            )
    return None


def _paragraph(text: str, pattern: re.Pattern[str]) -> str:
    return next(part for part in re.split(r"\n\s*\n|-{20,}", text) if pattern.search(part))


def _host_in(line: str) -> str | None:
    return next((found[1] for pattern in _HOSTS if (found := pattern.search(line))), None)


def own_lines(stderr: str) -> str:
    """Error output without what Slurm and MPI add to it."""
    return "\n".join(line for line in _MPI_NOTICE.sub("", stderr).splitlines() if not _LAUNCHER.match(line))


@dataclass(frozen=True, slots=True)
class ErrorOutput:
    """Saved output that holds an error and no result, such as a job's stderr."""

    failure: ToolError | None
    problems: Problems

    def summary(self) -> dict[str, object]:
        return {"cause": self.failure.cause, "hosts": list(self.failure.hosts)} if self.failure else {}


def parse(text: str) -> ErrorOutput:
    """Reads `[r01-t03:19923] Signal: Segmentation fault (11)`."""
    failure = explain(text)
    if failure is None and (ended := _FIRST_TO_FAIL.search(text)):
        line = text[ended.start() :].partition("\n")[0]
        failure = ToolError(
            "crash", line, "these are Slurm's words; the program's own may be in its stdout", (ended[1],)
        )
    return ErrorOutput(failure, (Problem(Code.TOOL_ERROR, failure.quote if failure else "it holds no known error"),))
