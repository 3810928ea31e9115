"""Tells from its content which tool wrote a file, and reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rackcheck.tools import (
    dcgm,
    gpu_query,
    ibnetdiscover,
    ibstat,
    imex,
    kernel_log,
    lldp,
    mlxlink,
    nccl_log,
    nvbandwidth,
    nvlink,
    perftest,
    redfish,
    signatures,
)
from rackcheck.tools.text import Problems, last_words


class Reading(Protocol):
    @property
    def problems(self) -> Problems: ...

    def summary(self) -> dict[str, object]: ...


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    mark: str
    parse: Callable[[str], Reading]


NCCL = Kind(
    "nccl",
    r"nccl-tests version|Collective test |nThread \d|# +Rank +\d|out-of-place|Out of bounds values|NCCL (?:INFO|WARN)"
    r"|Test (?:NCCL|CUDA) failure|\d +\d+ +(?:float|half|double|bfloat16) +(?:sum|none) ",
    nccl_log.parse_text,
)
NVBANDWIDTH = Kind(
    "nvbandwidth",
    r"nvbandwidth Version|SUM \w{1,80}_(?:ce|sm|tma|copy)\w{0,20} \d|Running \w+_(?:ce|sm)\.",
    nvbandwidth.parse,
)
KERNEL_LOG = Kind("kernel-log", kernel_log.MARK, kernel_log.parse)
GPU_QUERY = Kind("gpu-query", r"<nvidia_smi_log>", gpu_query.parse)
REDFISH = Kind("redfish", redfish.MARK, redfish.parse)
DCGM = Kind("dcgm", dcgm.MARK, dcgm.parse)
KINDS = (
    # These come first, since an event log or a DCGM error may quote any other tool.
    REDFISH,
    DCGM,
    GPU_QUERY,
    NCCL,
    NVBANDWIDTH,
    Kind("nvlink-errors", r"Link \d+:\s+[A-Za-z][\w -]*(?:Errors|packets|events):", nvlink.parse_errors),
    Kind("nvlink-status", rf"(?>{nvlink.GPU_LINE})(?s:.{{0,600}}?)(?:Link \d+:|NVML: |Nvlink )", nvlink.parse_status),
    Kind("imex", r"Node #\d+\s+[-*] ", imex.parse),
    KERNEL_LOG,
    Kind("ibstat", r"CA '[^'\n]+'\s", ibstat.parse),
    Kind("mlxlink", r'"Operational Info"', mlxlink.parse),
    Kind("ibnetdiscover", r"# Topology file: generated|switchguid=0x", ibnetdiscover.parse),
    Kind("lldp", r'"lldp"\s*:', lldp.parse),
    Kind("perftest", r"BW average\[|RDMA_\w+ BW Test", perftest.parse),
)
ERROR_OUTPUT = Kind("error-output", "", signatures.parse)
"""What is left of a program that failed before it printed any result. The table of signatures knows it."""

# Outputs that we know and do not read, each with the command that gives one we do.
_INSTEAD = {
    r"NVSMI LOG|ClusterUUID +:": "this is the text of nvidia-smi -q; save the XML instead: nvidia-smi -q -x",
    r'"nvbandwidth"\s*:': "this is nvbandwidth's JSON, which is wrong across trays; run it without -j",
    r'"out_of_bounds"': "this is the JSON of nccl-tests; save its standard output instead",
    r"\| Diagnostic +\| Result": "this is the table of dcgmi diag; save the JSON: dcgmi diag -r 3 -j",
    r"Operational Info|Raw Physical BER": "this is mlxlink's text; save the JSON: mlxlink -d DEVICE -m -c --json",
    r'"(?:nmxc-conn|nmx-controller|num-gpus|acp\d+|status-led)"': (
        "this is a switch tray's JSON, which only a run reads; list the rack's switches in the site file"
    ),
    r'"@odata\.id"': 'this is one Redfish resource; save a JSON map of them, as {"/redfish/v1/Chassis": {...}, ...}',
    r"CPU Affinity": "this is nvidia-smi topo, which shows no link's state; save nvidia-smi nvlink --status",
    r"BlockName=|SwitchName=|- topology:": "this is Slurm's topology, which holds no measurement",
    r"\x00": "it is binary or UTF-16; save it as UTF-8 text, gzipped or not",
}
_SHORT = 2000
_COMPLAINT = re.compile(r"^.*\b(?:error|failed|unable|not found|no such file|denied)\b.*", re.M | re.I)


def kind_of(text: str) -> Kind | None:
    return next((kind for kind in KINDS if re.search(kind.mark, text)), None)


def is_error_output(text: str) -> bool:
    """Whether it holds an error that says enough to import it for. Any file can hold `Permission denied`."""
    failure = signatures.parse(text).failure
    return failure is not None and failure.cause != "needs-root"


def others_in(text: str, kind: Kind) -> list[str]:
    """The further tools whose output the text holds. A listing of error counters has the mark of a status too."""
    if kind is REDFISH:
        return []
    found = (other.name for other in KINDS if other is not kind and re.search(other.mark, text))
    return [name for name in found if (kind.name, name) != ("nvlink-errors", "nvlink-status")]


def why_unknown(text: str) -> str:
    known = next((fix for mark, fix in _INSTEAD.items() if re.search(mark, text)), None)
    if known or not text.strip():
        return known or "it is empty"
    # A job that never started leaves a few lines, and they say why.
    if len(text) < _SHORT and (complaint := _COMPLAINT.search(text)):
        return f"it holds no output that rackcheck reads, only this: {last_words(complaint[0])}"
    return f"it is not the output of a tool that rackcheck reads ({', '.join(kind.name for kind in KINDS)})"
