"""Tells from its content which tool wrote a file, and reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from rackcheck.tools import (
    adaptive_routing,
    burn,
    chrony,
    dcgm,
    fingerprint,
    fio,
    gemm,
    gpu_query,
    host,
    ibnetdiscover,
    ibstat,
    imex,
    kernel_log,
    kubernetes,
    lldp,
    mlxlink,
    nccl_log,
    nics,
    nvbandwidth,
    nvlink,
    nvme,
    nvos,
    perftest,
    redfish,
    sections,
    signatures,
    slurm,
    stressapptest,
    system,
    training,
    training_logs,
    versions,
)
from rackcheck.tools.text import Problems, lacking, last_words


class Reading(Protocol):
    @property
    def problems(self) -> Problems: ...

    def summary(self) -> dict[str, object]: ...


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    mark: str
    parse: Callable[[str], Reading]
    is_judged: bool = True
    """Whether `import` can judge it. Only a run knows enough of the others."""


@dataclass(frozen=True)
class _Plain:
    """A reading whose summary is all that its parser gives."""

    parsed: Any

    @property
    def problems(self) -> Problems:
        return tuple(self.parsed.problems)

    def summary(self) -> dict[str, object]:
        if isinstance(self.parsed, sections.Sections):
            return {name: to_jsonable_python(each.value) for name, each in self.parsed.sections.items()}
        return {key: value for key, value in to_jsonable_python(self.parsed).items() if key != "problems"}


def _shown(name: str, mark: str, parse: Callable[[str], Any]) -> Kind:
    return Kind(name, mark, lambda text: _Plain(parse(text)), is_judged=False)


def _of_each(parse_one: Callable[[str], Any], sought: str) -> Callable[[str], sections.Sections[Any]]:
    """For what one device printed, or several in sections."""

    def parse(text: str) -> sections.Sections[Any]:
        found = sections.parse(text, parse_one).sections or {"reading": sections.Section(parse_one(text), 0, "")}
        is_read = all(each.value is not None for each in found.values())
        return sections.Sections(found, () if is_read else lacking(sought))

    return parse


def _of_a_switch_tray(text: str) -> nvos.Shown[Any]:
    return next(parse for key, parse in nvos.BY_KEY.items() if re.search(key, text))(text)


_SECTION = r"== [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d\n"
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
TRAINING = Kind("training", training_logs.MARK, training_logs.parse)
TRAINING_LOAD = Kind("training-load", rf"{training.LABEL} \w+ {{", training.parse, is_judged=False)
KINDS = (
    # A job's log holds NCCL's lines too.
    TRAINING,
    TRAINING_LOAD,
    # These come first, since an event log or a DCGM error may quote any other tool.
    REDFISH,
    _shown("burn", r"rackcheck-sample \d", burn.parse),
    DCGM,
    _shown("versions", r"version of sysfs: ", versions.parse),
    _shown("nvbandwidth-testcases", r"\d+, host_to_device_memcpy_ce:", nvbandwidth.parse_list),
    _shown("mlxlink-ports", rf'(?s){_SECTION}.{{0,600}}"(?:Operational Info|result)"', mlxlink.parse_each),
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
    _shown("nvos", "|".join(nvos.BY_KEY), _of_a_switch_tray),
    _shown("gemm", r"rackcheck-probe \{", gemm.parse),
    _shown("nvme", r'"(?:critical_warning|media_errors)"\s*:', _of_each(nvme.parse_one, nvme.SOUGHT)),
    _shown(
        "chrony", r"== tracking\n|\d,(?:Normal|Not synchronised)\s", _of_each(chrony.parse_one, "line of 14 fields")
    ),
    _shown("stressapptest", stressapptest.MARK, stressapptest.parse),
    _shown("fio", fio.MARK, _of_each(fio.parse_one, fio.SOUGHT)),
    _shown("host", r"devices/system/cpu/online:", host.parse),
    _shown("nics", r"\.\d/vendor:0x", nics.parse),
    _shown("identity", r"boot [0-9a-f-]{16,36}\n", system.parse_identity),
    _shown("job-step", r"locked-memory (?:\d|unlimited)", system.parse_job_step),
    _shown("programs", r"(?m)^(?:\S+: )?(?:found|missing) \S+$", system.parse_found),
    _shown("checksums", r"(?m)^(?:\S+: )?(?:nvlink|kernel) \d+ \d+$", fingerprint.parse),
    _shown("adaptive-routing", r"AR Status|adaptive_routing_forced_en", adaptive_routing.parse),
    _shown("kubernetes-nodes", r"(?m)^node\|\S+\|", kubernetes.parse_cluster),
    _shown("slurm-job", r"\A[A-Z]+\|\S*\|[\dUNLIMTED:-]+\s*\Z", slurm.parse_job),
    _shown("slurm-nodes", r"\A[\w.-]+\|[a-z_]+\W?\|", slurm.parse_nodes),
    _shown("slurm-partition", r"\A[\w-]+\*?\|(?:infinite|[\d:-]+)\n", slurm.parse_partition),
    _shown("slurm-settings", r"MaxStepCount +=", slurm.parse_config),
    _shown("slurm-reservation", r"ReservationName=", slurm.parse_reservation),
    _shown("slurm-allocation", slurm.GRANTED.pattern, slurm.parse_granted),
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
    if kind in (REDFISH, TRAINING) or not kind.is_judged:
        return []
    found = (other.name for other in KINDS if other is not kind and other.is_judged and re.search(other.mark, text))
    return [name for name in found if (kind.name, name) != ("nvlink-errors", "nvlink-status")]


def why_unknown(text: str) -> str:
    known = next((fix for mark, fix in _INSTEAD.items() if re.search(mark, text)), None)
    if known or not text.strip():
        return known or "it is empty"
    # A job that never started leaves a few lines, and they say why.
    if len(text) < _SHORT and (complaint := _COMPLAINT.search(text)):
        return f"it holds no output that rackcheck reads, only this: {last_words(complaint[0])}"
    judged = ", ".join(kind.name for kind in KINDS if kind.is_judged)
    return f"it is not the output of a tool that rackcheck reads ({judged})"
