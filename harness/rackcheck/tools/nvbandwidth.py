"""nvbandwidth's text output. Its JSON is not used: in released versions, `-j` puts every rank on GPU 0."""

import re
from dataclasses import dataclass
from functools import cached_property

from rackcheck.model.site import Site
from rackcheck.tools.script import script
from rackcheck.tools.signatures import MAX_LINE
from rackcheck.tools.text import Code, Problem, Problems, number, unrecognised

PAIR_ONE_WAY = "multinode_device_to_device_memcpy_read_ce"
PAIR_BOTH_WAYS = "multinode_device_to_device_bidirectional_memcpy_read_ce"
BISECT = "multinode_bisect_write_ce"
HOST_TO_GPU = "host_to_device_memcpy_ce"
GPU_TO_HOST = "device_to_host_memcpy_ce"
TRAY_PAIRS = "device_to_device_memcpy_read_ce"
LOCAL_COPY = "device_local_copy"

BUFFER_MIB = 512
"""Always given, since the default differs between versions. The published figures behind the floors used this size."""
SECONDS_PER_PAIR = round(3 * 16 * BUFFER_MIB * 2**20 / 780e9, 3)
"""Three samples of sixteen copies of the buffer, at about 780 GB/s."""

_COUNTS_TWICE = "device-memory traffic as 2*size"
"""Builds after v0.10 count each byte of a local copy twice. Only the testcase's description says so."""
_PROCESS = re.compile(r"Process +(\d{1,6}) \(([^)\s]+)\): device (\d{1,3}): (.*)")
_DEVICE = re.compile(r"Device \d{1,3}: (.*)")
_ROW = re.compile(r"(\d{1,6})(?:\s*->\s*(\d{1,6}))?\s+((?:N/A|\d+\.\d)[\d.N/A\s]*)")
_FABRIC = re.compile(r"rank \d{1,6} \(([^)\s]+)\), device (\d{1,3}): (fabricUuid=.*?), (state=.*)")
_ERROR = re.compile(r"ERROR: .*|Error: .*|.* in expression .*|\[(?:CUDA|NVML)_ERROR.*")


def argv(site: Site, *testcases: str, buffer_mib: int = BUFFER_MIB) -> tuple[str, ...]:
    return (site.tools.nvbandwidth, "-b", str(buffer_mib), "-t", *testcases)


def local_copy_argv(site: Site) -> tuple[str, ...]:
    """It first prints how this tray's build counts the bytes."""
    return script("local-copy", f'"$1" -l | grep -F "{_COUNTS_TWICE}"; exec "$@"', *argv(site, LOCAL_COPY))


def buffer_in(argv: tuple[str, ...]) -> int | None:
    """The buffer size, in MiB, that a stored command line gave."""
    return int(argv[argv.index("-b") + 1]) if "-b" in argv else None


def list_argv(site: Site) -> tuple[str, ...]:
    """From v0.9, it lists the multinode testcases only when it runs as more than one MPI rank."""
    return (site.tools.nvbandwidth, "-l")


@dataclass(frozen=True)
class Table:
    """One matrix. Bisect has a single column, and `targets` holds the rank that each row writes to."""

    name: str
    rows: tuple[tuple[float | None, ...], ...]
    targets: tuple[int, ...] = ()

    @cached_property
    def cells(self) -> list[float]:
        return [cell for row in self.rows for cell in row if cell is not None]


@dataclass(frozen=True, slots=True)
class InFabric:
    """What builds after v0.9 print of each rank's GPU before they copy between trays."""

    host: str
    device: int
    clique: str
    state: str
    """As in `state=COMPLETED, status=Success, health=HEALTHY`."""

    @property
    def has_joined(self) -> bool:
        return self.state.startswith("state=COMPLETED, status=Success")

    @property
    def is_unhealthy(self) -> bool:
        return bool(re.search(r"health=(?:UNHEALTHY|LIMITED|DEGRADED)|healthIssues=\{\w", self.state))


@dataclass(frozen=True, slots=True)
class Bandwidths:
    tables: tuple[Table, ...] = ()
    ranks: tuple[tuple[str, int], ...] = ()
    """The host and device of each rank."""
    gpu_names: frozenset[str] = frozenset()
    waived: int = 0
    problems: Problems = ()
    doubles_local_copy: bool = False
    fabric: tuple[InFabric, ...] = ()

    def summary(self) -> dict[str, object]:
        cells = [cell for table in self.tables for cell in table.cells]
        return {
            "min": min(cells, default=None),
            "max": max(cells, default=None),
            "testcases": [table.name for table in self.tables],
            "ranks": len(self.ranks),
            "waived": self.waived,
        }


def parse(text: str) -> Bandwidths:
    """Reads rows like ` 1    798.10       N/A    797.80`, named by the `SUM` line below them: titles can be wrong."""
    tables: list[Table] = []
    ranks: dict[int, tuple[str, int]] = {}
    names: set[str] = set()
    problems: list[Problem] = []
    rows: list[re.Match[str]] = []
    running, waived, totals = "", 0, 0
    for line in map(str.strip, text.splitlines()):
        if row := _ROW.fullmatch(line):
            rows.append(row)
        elif total := re.fullmatch(r"SUM\s+(\w+)\s+(\S+)", line):
            totals += 1
            if rows and "latency" not in total[1]:
                tables.append(_table(total[1], rows, number(total[2]), problems))
            rows, running = [], ""
        elif started := re.fullmatch(r"Running (\w+)\.", line):
            if running:
                problems.append(Problem(Code.INCOMPLETE, f"{running} started but printed no result", "SUM"))
            rows, running = [], started[1]
        elif process := _PROCESS.search(line):
            place = (process[2], int(process[3]))
            if ranks.setdefault(int(process[1]), place) != place:
                problems.append(Problem(Code.RANKS_ALONE, f"more than one process has rank {process[1]}"))
            names.add(process[4].rpartition(" (")[0])
        elif device := _DEVICE.match(line):
            names.add(device[1].rpartition(" (")[0] or device[1])
        elif line.startswith(("Waived", "Waiving")):
            waived += 1
        elif "Invalid value when checking the pattern" in line or "h_errorFlag == 0" in line:
            problems.append(Problem(Code.WRONG_VALUES, f"a copy did not arrive as sent, in {running or 'a testcase'}"))
        elif _ERROR.match(line) and "PMIX" not in line:
            problems.append(Problem(Code.TOOL_ERROR, line[:MAX_LINE]))
    if running or rows:
        problems.append(Problem(Code.INCOMPLETE, f"{running or 'a matrix'} stops before its SUM line", "SUM"))
    if not tables and not problems:
        reason = "only SUM lines, no matrix" if totals else "the tool waived every testcase" if waived else ""
        problems += [Problem(Code.INCOMPLETE, reason)] if reason else unrecognised(text, "an nvbandwidth result")
    whole = sorted(ranks) == list(range(len(ranks)))
    placed = tuple(ranks[rank] for rank in sorted(ranks)) if whole else ()
    listed = _FABRIC.findall(text) if "fabricUuid=" in text else ()
    fabric = tuple(dict.fromkeys(InFabric(host, int(device), *words) for host, device, *words in listed))
    unique = tuple(dict.fromkeys(problems))
    return Bandwidths(tuple(tables), placed, frozenset(names), waived, unique, _COUNTS_TWICE in text, fabric)


def _table(name: str, rows: list[re.Match[str]], total: float | None, problems: list[Problem]) -> Table:
    try:
        cells = [[None if cell == "N/A" else float(cell) for cell in row[3].split()] for row in rows]
    except ValueError:
        cells = []
    if len(cells) > 1 and all(len(row) == len(cells) for row in cells):
        for index, row in enumerate(cells):
            # Before v0.5 the diagonal reads 0.00.
            row[index] = row[index] or None
    table = Table(name, tuple(map(tuple, cells)), tuple(int(row[2]) for row in rows if row[2]))
    measured = table.cells
    rounding = 0.005 * len(measured) + 0.01
    in_order = [int(row[1]) for row in rows] == list(range(len(cells)))
    if not in_order or len({len(row) for row in cells}) != 1 or total is None or abs(sum(measured) - total) > rounding:
        problems.append(
            Problem(
                Code.INCOMPLETE, f"the cells of {name} do not add up to its SUM line; some are missing", "its cells"
            )
        )
    return table


@dataclass(frozen=True, slots=True)
class Testcases:
    names: frozenset[str]
    problems: Problems = ()


def parse_list(text: str) -> Testcases:
    """Reads `35, multinode_device_to_device_memcpy_read_ce:`."""
    names = frozenset(re.findall(r"^[ \t]*\d+, (\w+):", text, re.M))
    problems = () if names else unrecognised(text, "nvbandwidth's list of testcases")
    return Testcases(names, problems)
