"""perftest's `ib_write_bw`."""

import re
from dataclasses import dataclass
from itertools import pairwise

from rackcheck.model.site import Site
from rackcheck.tools import sections, signatures
from rackcheck.tools.script import RDMA_DEVICE, SYSFS, script
from rackcheck.tools.text import Code, Problem, Problems, unrecognised

SECONDS = 10
_START_UP_S = 80
_USE_CUDA = "--use_cuda=GPU"
"""The script puts each NIC's own GPU in the place of `GPU`."""
OWN_GID = "--gid-index=OWN"
"""And each NIC's own index in the place of `OWN`. If it finds none, perftest is left to choose."""
# A pod sees the GIDs of the host and of other pods too. It can use only one whose interface it has. IPv4 comes first.
_FIND_GID = f"""
own_gid() {{ p={SYSFS}/class/infiniband/$1/ports/1;
  for type in $(grep -ls "RoCE v2" "$p"/gid_attrs/types/*); do n=${{type##*/}}; gid=$(cat "$p/gids/$n");
    interface=$(cat "$p/gid_attrs/ndevs/$n" 2>/dev/null) && [ -e {SYSFS}"/class/net/$interface" ] || continue;
    case $gid in fe80:*) ;; *0000:ffff:????:????) echo "4 $n";; *[1-9a-f]*) echo "6 $n";; esac;
  done | sort -k1,1n -k2,2n | sed 's/. /--gid-index=/; q'; }};
"""

# Every tray runs this at once. For each PCI function it serves the tray before it in the ring and writes to the tray
# after it, on the same rail. A client does not wait for its server, so it is started again while none is listening.
_RING = f"""
{RDMA_DEVICE.strip()} {_FIND_GID.strip()}
ring=$1; functions=$2; limit=$3; shift 3; out=$(mktemp -d) || exit 1; port=18515;
for link in $ring; do [ "${{link%=*}}" = "$RACKCHECK_HOST" ] && peer=${{link#*=}}; done;
one() {{ name=$1; shift;
  for word; do shift; case $word in {_USE_CUDA}) set -- "$@" "--use_cuda=$gpu";;
    {OWN_GID}) set -- "$@" $(own_gid "$device");; *) set -- "$@" "$word";; esac; done;
  {{ echo "== $name"; timeout --foreground "$limit" "$@" 2>&1; code=$?;
    echo; echo "== exit $code"; }} >"$out/$name"; }};
for f in $functions; do pci=${{f%=*}}; gpu=${{f#*=}}; port=$((port + 1)); device=$(rdma_device "$pci");
  [ -n "$device" ] || continue;
  one "$pci server" "$@" -d "$device" -p $port &
  (for try in 1 2 3 4 5 6 7 8 9 10; do sleep 1; one "$pci client" "$@" -d "$device" -p $port "$peer";
    grep -q "Couldn.t connect to" "$out/$pci client" || break; done) &
done; wait; cat "$out"/*; rm -rf "$out"
"""
_CHOOSES_GPU = re.compile(r"--use_cuda(?:_bus_id)?(?:=.*)?")
_NEEDS_GPU = re.compile(r"--(?:use_cuda|use_data_direct|cuda_|gpu_touch).*")

_COLUMNS = re.compile(r"BW average\[(Gb|MB|MiB)/sec\]")
_TITLE = re.compile(r" BW Test.*")
_DEVICE = re.compile(r"Device\s+: (\S+)")
_DUAL_PORT = re.compile(r"Dual-port\s+: ON")
_ROW = re.compile(r"\n[ \t]*(\d{1,12})[ \t]+\d+[ \t]+[\d.]+[ \t]+(\d{1,12}(?:\.\d+)?)[ \t]+[\d.]+")
# Other lines that say `Failed` are warnings, and the run goes on.
_FATAL = re.compile(
    r"Failed (?:status|to (?:complete|create|exchange|modify|connect|init|allocate))"
    r"|Couldn't|Unable to|with [Ee]rror|not found|unrecognized option"
)


def ring_argv(
    site: Site, ring: dict[str, str], gpus: dict[str, int | None], extra: tuple[str, ...], seconds: int = SECONDS
) -> tuple[str, ...]:
    """`ring` gives the address that each tray writes to; `gpus`, each PCI function's GPU, or None for host memory."""
    links = " ".join(f"{tray}={peer}" for tray, peer in ring.items())
    functions = " ".join(f"{pci}={'' if gpu is None else gpu}" for pci, gpu in gpus.items())
    from_gpu = None not in gpus.values()
    # perftest refuses --use_cuda_dmabuf before --use_cuda, and refuses a second --use_cuda.
    own = _without(extra, _CHOOSES_GPU if from_gpu else _NEEDS_GPU)
    flags = ("--report_gbits", "-F", "-s", "1048576", "-q", "8", "-D", str(seconds), *[_USE_CUDA] * from_gpu, *own)
    return script("perftest", _RING, links, functions, seconds + _START_UP_S, site.tools.ib_write_bw, *flags)


def _without(words: tuple[str, ...], option: re.Pattern[str]) -> list[str]:
    """The words without these options, or the values that follow them."""
    kept, dropping = [], False
    for word in words:
        dropping = bool(option.fullmatch(word)) if word.startswith("-") else dropping
        if not dropping:
            kept.append(word)
    return kept


@dataclass(frozen=True, slots=True)
class Table:
    """One run's result, at its last and largest message size."""

    device: str
    size: int
    gbit_s: float
    flows: int
    """How many flows the figure adds up: two directions with `-b`, and two ports with `-O`."""
    parts_shown: bool
    """`--report-both` follows the sum with a table for each side."""


@dataclass(frozen=True, slots=True)
class Perftest:
    gbit_s: tuple[float, ...]
    """The average of each row."""
    problems: Problems = ()
    tables: tuple[Table, ...] = ()

    def summary(self) -> dict[str, object]:
        last = self.gbit_s[-1] if self.gbit_s else None
        return {"rows": len(self.gbit_s), "last_gbit_s": last, "runs": len(self.tables)}


_NO_TABLE = Perftest(())


def parse(text: str) -> Perftest:
    """Reads ` 8388608    5000     140.55     140.40     0.002092`. A run can print good rows and then abort."""
    rates: list[float] = []
    tables, unfinished = [], False
    for run in _runs_in(text):
        _, *parts = _COLUMNS.split(run)
        if not parts:
            unfinished |= " BW Test" in run
            continue
        device = _DEVICE.search(run)
        flows = (1 + ("Bidirectional" in run)) * (1 + bool(_DUAL_PORT.search(run)))
        for unit, body in zip(parts[::2], parts[1::2], strict=True):
            # What older versions label MB/sec is MiB/s too.
            scale = 1 if unit == "Gb" else 8 * 2**20 / 1e9
            rows = [(int(size), round(float(rate) * scale, 6)) for size, rate in _ROW.findall(body)]
            rates += [rate for _, rate in rows]
            unfinished |= not rows
            if rows:
                tables.append(Table(device[1] if device else "", *rows[-1], flows, "Local results" in run))
    problems: Problems = ()
    if fatal := _fatal_line(text):
        failure = signatures.explain(text)
        problems = (Problem(Code.TOOL_ERROR, failure.quote if failure else fatal[: signatures.MAX_LINE]),)
    elif not rates:
        problems = unrecognised(text, "a result of ib_write_bw")
    elif unfinished:
        problems = (Problem(Code.INCOMPLETE, "one of its runs printed no result"),)
    return Perftest(tuple(rates), problems, tuple(tables))


def _runs_in(text: str) -> list[str]:
    """The text, cut before each title line."""
    starts = [text.rfind("\n", 0, title.start()) + 1 for title in _TITLE.finditer(text)]
    return [text[start:end] for start, end in pairwise((0, *starts, len(text)))]


def _fatal_line(text: str) -> str:
    lines = (line.strip() for line in text.split("\n") if _FATAL.search(line)) if _FATAL.search(text) else ()
    return next((line for line in lines if not line.lower().startswith("warning")), "")


def parse_ring(text: str) -> sections.Sections[Perftest]:
    """Sections are named `<PCI function> client` and `<PCI function> server`. Only a client's table is read."""
    return sections.parse(text, parse, unread={"server": _NO_TABLE})
