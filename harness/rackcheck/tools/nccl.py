"""The command lines of nccl-tests."""

from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum

from rackcheck.model.site import Site
from rackcheck.model.step import Command
from rackcheck.tools.script import RDMA_DEVICE, SYSFS, script


class Collective(StrEnum):
    ALL_REDUCE = "all_reduce"
    ALLTOALL = "alltoall"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    SENDRECV = "sendrecv"

    @property
    def largest_gib(self) -> int:
        return 8 if self in (Collective.ALLTOALL, Collective.SENDRECV) else 16

    def bus_factor(self, ranks: int) -> float:
        """busbw over algbw, for a group of this many ranks."""
        if self is Collective.SENDRECV:
            return 1
        return (2 if self is Collective.ALL_REDUCE else 1) * (ranks - 1) / ranks


REQUIRED = (Collective.ALL_REDUCE, Collective.ALLTOALL)
"""Those whose programs every site must have."""


ITERATIONS = 20
"""Timed operations per size and half: the tool's default."""

# Every rank runs inside this. NCCL's debug lines go to a file on the tray, away from the table, and only a bounded
# number per rank come back, on stderr: the `via` lines alone grow with the square of the ranks. The time limit is
# inside, so that a hung rank's warnings still come back. One rank a tray reads the NICs' sent words before and after.
# Left alone, NCCL takes every active port, and a storage NIC can win. So unless the site sets NCCL_IB_HCA, each tray
# sets it to its own rails; the leading = asks for exact names.
_WRAPPER = f"""
{RDMA_DEVICE.strip()}
if [ -z "$NCCL_IB_HCA" ]; then
  rails=$(for pci in $RACKCHECK_RAILS; do rdma_device "$pci"; done | paste -sd, -);
  [ -z "$rails" ] || export NCCL_IB_HCA="=$rails"; fi;
log=$(mktemp) || exit 1; limit=$1; shift; trap : TERM;
sent() {{ [ "${{SLURM_LOCALID:-${{OMPI_COMM_WORLD_LOCAL_RANK:-0}}}}" != 0 ] ||
  (cd {SYSFS}/bus/pci/devices && grep -Hs . */infiniband/*/ports/1/counters/port_xmit_data
    */infiniband/*/ports/1/hw_counters/tx_bytes) 2>/dev/null |
  awk -v p="rackcheck-sent $1 ${{RACKCHECK_HOST:-$SLURMD_NODENAME}} " '{{print p $0; fflush()}}' >&2; }};
sent before;
NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV NCCL_DEBUG_FILE=$log timeout --foreground -k 10 "$limit" "$@"; code=$?;
sent after;
awk 'function keep() {{print; fflush()}}
  / via / {{k=$0; sub(/.* via /,"",k); gsub(/[(][0-9]+[)]/,"",k); if (!seen[k]++) keep(); next}}
  /NCCL WARN|MNNVL|nNodes|set by environment|NCCL version|: Using|nvls channels|OFI Selected/ {{if (kept++<60) keep()}}'
  "$log" >&2;
rm -f "$log"; exit $code
"""


def rail_split_env(modulus: int) -> dict[str, str]:
    """One ring per rank modulo `modulus`, each GPU on its own NIC. Other algorithms flatter the network."""
    return {
        "NCCL_TESTS_SPLIT": f"MOD {modulus}",
        "NCCL_ALGO": "Ring",
        "NCCL_MNNVL_ENABLE": "0",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_PXN_DISABLE": "1",
    }


def command(
    site: Site,
    collective: Collective,
    *,
    limit_s: float,
    typical_s: float,
    sweep: bool = False,
    size: str | None = None,
    gpus: int = 1,
    split: int | None = None,
    cycles: int = 1,
    rails: Iterable[str] = (),
) -> Command:
    """The standard sweep, or one size: the sweep's largest unless `size` is given. `rails` are PCI functions."""
    last = size or f"{collective.largest_gib}G"
    first = ("8" if collective is Collective.ALL_REDUCE else "1M") if sweep else last
    flags = ["-b", first, "-e", last, "-f", "2", "-g", str(gpus), "-c", "1"]
    if split:
        # The slowest group's time. With the mean, one half-speed NIC of 72 would move the figure by 1.4%.
        flags += ["-a", "3"]
    if cycles > 1:
        flags += ["-N", str(cycles)]
    whole = wrapped(site, [site.tools.program(f"{collective}_perf"), *flags], limit_s, typical_s, rails)
    return replace(whole, env=whole.env | rail_split_env(split)) if split else whole


def wrapped(site: Site, program: Iterable[str], limit_s: float, typical_s: float, rails: Iterable[str]) -> Command:
    """Any program that uses NCCL, run so that its path can be proved."""
    env = dict(site.tuning)
    if functions := " ".join(rails):
        env["RACKCHECK_RAILS"] = functions
    argv = script("nccl", _WRAPPER, round(limit_s), *program)
    return Command(argv, limit_s + min(limit_s, 30), typical_s, env, in_container=True)
