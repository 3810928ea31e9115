"""Where published images and packages put each test program, and a script that looks there."""

import re
from dataclasses import dataclass, field

from rackcheck.tools.script import script
from rackcheck.tools.text import Problems, unrecognised

_NCCL_FOLDERS = (
    "/opt/nccl-tests/build",
    "/opt/oci-hpc/nccl-test/build",
    "/workspace/nccl-tests/build",
    "/third_party/nccl-tests/build",
)
_NCCL_IMAGE = "ghcr.io/coreweave/nccl-tests and nvcr.io/nvidia/pytorch have it"


@dataclass(frozen=True)
class Program:
    places: tuple[str, ...]
    """Names on the PATH, and whole paths. The best comes first."""
    source: str
    """Where to get it, with no compiling."""


def _nccl_test(name: str) -> Program:
    # Where both are installed, the one without the suffix was built without MPI.
    return Program((f"{name}_mpi", name, *(f"{folder}/{name}" for folder in _NCCL_FOLDERS)), _NCCL_IMAGE)


PROGRAMS = {
    "all_reduce_perf": _nccl_test("all_reduce_perf"),
    "alltoall_perf": _nccl_test("alltoall_perf"),
    "nvbandwidth": Program(
        (
            "/opt/nvidia/nvbandwidth/nvbandwidth",
            "nvbandwidth",
            "/usr/libexec/datacenter-gpu-manager-4/plugins/cuda13/nvbandwidth",
        ),
        "ghcr.io/nvidia/k8s-samples:nvbandwidth-6dc12f17 has a multinode build",
    ),
    "ib_write_bw": Program(
        ("/opt/oci-hpc/perftest/bin/ib_write_bw", "/opt/oci-hpc/perftest/ib_write_bw", "ib_write_bw"),
        "DOCA's perftest package has it, and so has iad.ocir.io/idxzjcdglx2s/nccl-tests",
    ),
    "dcgmi": Program(("dcgmi",), "the package datacenter-gpu-manager-4-cuda13 has it, in NVIDIA's CUDA repository"),
    "python": Program(("python3",), "nvcr.io/nvidia/pytorch has one with PyTorch"),
}
"""By the key under [tools]."""

# A program that is there but will not serve is noted, in case there is no better one. Nothing here loads a GPU.
_LOCATE = """
serves() { case $1 in
  nvbandwidth) grep -qs multinode_ "$(command -v "$2")";;
  ib_write_bw) "$2" --help 2>&1 | grep -q use_cuda;;
  python) "$2" -c "import importlib.util as u; exit(not u.find_spec('torch'))" 2>/dev/null;; esac; };
for line; do set -- $line; key=$1; shift; unfit=;
  for place; do command -v "$place" >/dev/null || continue;
    if serves "$key" "$place"; then echo "$key $place"; continue 2; fi; unfit=${unfit:-$place}; done;
  [ -z "$unfit" ] || echo "$key $unfit unfit"; done; echo end
"""
UNFIT = {
    "nvbandwidth": "is not a multinode build",
    "ib_write_bw": "was built without CUDA",
    "python": "has no PyTorch",
}


def locate_argv(keys: tuple[str, ...]) -> tuple[str, ...]:
    return script("locate", _LOCATE, *(" ".join((key, *PROGRAMS[key].places)) for key in keys))


@dataclass(frozen=True, slots=True)
class Located:
    paths: dict[str, str] = field(default_factory=dict)
    unfit: frozenset[str] = frozenset()
    """The keys of those that were found, and will not serve."""
    problems: Problems = ()


def parse(text: str) -> Located:
    """Reads `all_reduce_perf all_reduce_perf_mpi` and `nvbandwidth nvbandwidth unfit`."""
    if not text.endswith("end\n"):
        return Located(problems=unrecognised(text, "a whole list of programs"))
    rows = [row for row in re.findall(r"^(\w+) (\S+)( unfit)?$", text, re.M) if row[0] in PROGRAMS]
    return Located({key: path for key, path, _ in rows}, frozenset(key for key, _, unfit in rows if unfit))
