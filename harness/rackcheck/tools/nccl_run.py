"""One run of nccl-tests as it was printed, and what can be told from it alone."""

import re
from dataclasses import dataclass, field, replace
from operator import attrgetter
from statistics import fmean, median

from rackcheck.tools.nccl import ITERATIONS, Collective
from rackcheck.tools.nccl_debug import Debug
from rackcheck.tools.signatures import ToolError, explain
from rackcheck.tools.text import Code, Problem, Problems

_SWITCH_TYPES = ("float", "half", "bfloat16", "double", "int32", "uint32", "int64", "uint64")
_LINES_OF_A_KIND, _KINDS_OF_LINE = 100, 200
_ROWS_OF_A_SWEEP = 40
_WRONG_ROWS_NAMED = 4
_STALL = 3
"""A row that takes this many times as long as the median row has stalled."""
_LEAST_PRINTED = 0.005
_KIND = attrgetter("datatype", "redop")


@dataclass(frozen=True, slots=True)
class Rank:
    host: str
    device: int
    group: int
    gpu_name: str


# Not frozen, since that would triple the time to make one, and a soak has millions.
@dataclass(slots=True, unsafe_hash=True)
class Row:
    """Bandwidths are out-of-place; `wrong` counts both halves."""

    size: int
    redop: str
    has_root: bool
    algbw: float
    busbw: float
    wrong: float
    checked: bool
    checked_in_place: bool
    datatype: str = "float"
    time_us: float = 0
    in_place_us: float = 0

    @property
    def is_standard(self) -> bool:
        """Whether floors apply to it. Reduction in the switches serves only some operations and types."""
        return self.redop in ("sum", "none", "") and (self.redop != "sum" or self.datatype in _SWITCH_TYPES)


@dataclass(frozen=True, slots=True)
class Timing:
    """What all the rows of a run show together."""

    busbw: float
    """The mean at the largest size."""
    busbw_by_time: float
    """The bytes of those rows over the time that they took. A few slow rows weigh in this, and not in a mean."""
    loaded_s: float
    stalls: int
    stalled_s: float


@dataclass
class Run:
    name: str | None = None
    headers: set[str] = field(default_factory=set)
    ranks: dict[int, Rank] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    broken_rows: int = 0
    checked: bool = True
    footer: bool | None = None
    """Whether it says `0 OK`; None where there is none."""
    interleaved: bool = False
    failures: list[str] = field(default_factory=list)
    debug: Debug = field(default_factory=Debug)
    error_lines: dict[str, list[str]] = field(default_factory=dict)
    """Lines that could explain a failure, by their text without digits, so that no flood crowds out another line."""
    summarised_timing: Timing | None = None
    """In a summary, which keeps only some of the rows."""

    def add_error(self, line: str) -> None:
        kind = re.sub(r"\d+", "", line)
        if kind in self.error_lines or len(self.error_lines) < _KINDS_OF_LINE:
            same = self.error_lines.setdefault(kind, [])
            if len(same) < _LINES_OF_A_KIND:
                same.append(line)

    @property
    def failure(self) -> ToolError | None:
        """What explains the run, if it failed."""
        return explain("\n".join(line for same in self.error_lines.values() for line in same))

    def add_rank(self, number: int, rank: Rank) -> None:
        self.interleaved |= number in self.ranks
        self.ranks[number] = rank

    @property
    def has_begun(self) -> bool:
        return bool(self.headers or self.ranks or self.rows or self.broken_rows) or self.footer is not None

    @property
    def scored_rows(self) -> list[Row]:
        """The rows of one operation and type: the float sum, where a run sweeps several with `-o all` or `-d all`."""
        if len(set(map(_KIND, self.rows))) < 2:
            return self.rows
        kinds = {_KIND(row): row for row in self.rows}
        best = max(kinds, key=lambda kind: (kinds[kind].is_standard, kind[0] == "float"))
        return [row for row in self.rows if _KIND(row) == best]

    @property
    def largest(self) -> list[Row]:
        """The scored rows of the largest size: one for each cycle of `-N`."""
        rows = self.scored_rows
        size = max((row.size for row in rows), default=0)
        return [row for row in rows if row.size == size]

    @property
    def timing(self) -> Timing:
        """What its rows show together. There must be at least one."""
        if self.summarised_timing:
            return self.summarised_timing
        largest = self.largest
        gbyte = ITERATIONS * largest[0].size / 1e9
        row_s = [gbyte / (row.algbw or _LEAST_PRINTED) for row in largest]
        busbw, usual_s = [row.busbw for row in largest], median(row_s)
        lost_s = [seconds - usual_s for seconds in row_s if seconds > _STALL * usual_s]
        return Timing(
            busbw=fmean(busbw),
            busbw_by_time=len(busbw) / sum([1 / (each or _LEAST_PRINTED) for each in busbw]),
            loaded_s=sum([2 * ITERATIONS * row.size / 1e9 / row.algbw for row in self.rows if row.algbw]),
            stalls=len(lost_s),
            stalled_s=sum(lost_s),
        )

    def summarised(self) -> "Run":
        """The same run with a soak's thousands of rows thinned to those that anything is told from."""
        if len(self.rows) <= _ROWS_OF_A_SWEEP:
            return self
        rows = self.rows
        last_of_each_size = {(row.size, row.datatype, row.redop): row for row in rows}
        telling = [
            self.largest[0],
            *last_of_each_size.values(),
            max(rows, key=attrgetter("algbw")),
            max(rows, key=attrgetter("busbw")),
            *[row for row in rows if row.wrong][:_WRONG_ROWS_NAMED],
            *[row for row in rows if not row.checked][:1],
        ]
        kept = set(map(id, telling))
        return replace(self, rows=[row for row in rows if id(row) in kept], summarised_timing=self.timing)

    @property
    def rank_count(self) -> int | None:
        """Known where the log shows it: publishers cut rank lines, often to the first or last alone."""
        if not self.ranks:
            return None
        count = max(self.ranks) + 1
        return count if count > 1 and (self.groups > 1 or self.misfit(count) < MISFIT_LIMIT) else None

    @property
    def groups(self) -> int:
        return max((rank.group for rank in self.ranks.values()), default=0) + 1

    @property
    def collective(self) -> str | None:
        """The collective's name, as the log gives it or else as its columns show."""
        if self.name or not self.rows:
            return self.name
        row = self.largest[0]
        if row.has_root or not row.algbw or not row.busbw:
            return None
        ratio = row.busbw / row.algbw
        only_out_of_place = row.checked and not row.checked_in_place
        if row.redop in ("none", ""):
            # all_gather has the same columns, but checks both halves. With checking off they cannot be told apart.
            return Collective.ALLTOALL if only_out_of_place else "all_gather" if row.checked else None
        if only_out_of_place:
            return "sendrecv"
        return Collective.ALL_REDUCE if ratio >= 1 else "reduce_scatter"

    def misfit(self, group_size: int) -> float:
        """How far busbw is, beyond rounding, from what a group of this size would print. A share of busbw."""
        if self.collective not in tuple(Collective) or not self.rows:
            return 0
        row = max(self.rows, key=attrgetter("algbw"))
        rounding = 0.16 if max(row.algbw, row.busbw) >= 1000 else 0.016
        expected = row.algbw * Collective(self.collective).bus_factor(max(group_size, 1))
        return max(0, abs(expected - row.busbw) - rounding) / max(row.busbw, rounding)

    def problems(self) -> Problems:
        found = []
        wrong = [row for row in self.rows if row.wrong]
        if wrong or self.footer is False:
            sizes = ", ".join(dict.fromkeys(f"{row.size:,}" for row in wrong[:_WRONG_ROWS_NAMED]))
            found.append(Problem(Code.WRONG_VALUES, f"wrong values at {sizes} bytes" if wrong else "wrong values"))
        if self.interleaved:
            found.append(Problem(Code.RANKS_ALONE, "the tasks ran as separate jobs, each with its own rank 0"))
        elif any(row.algbw >= 1 for row in self.rows) and not any(row.busbw for row in self.rows):
            found.append(Problem(Code.RANKS_ALONE, "busbw is 0 at every size: each job had a single rank"))
        if "NET/Socket" in self.debug.transports:
            found.append(Problem(Code.SOCKET_TRANSPORT, "the data went over TCP (via NET/Socket)"))
        # Wrong values end in a `Test failure` line too. NCCL's warnings are common in healthy runs.
        explained = self.footer is False
        if not explained and (self.failures or (self.footer is None and self.error_lines)):
            failure = self.failure
            found.append(Problem(Code.TOOL_ERROR, failure.quote if failure else "; ".join(self.failures)))
        if self.footer is None:
            found.append(Problem(Code.INCOMPLETE, "the run stops before its footer", "Out of bounds values"))
        elif self.broken_rows or not self.rows:
            found.append(
                Problem(Code.INCOMPLETE, "a row of the table is cut short" if self.rows else "no rows", "a whole row")
            )
        return tuple(found)


MISFIT_LIMIT = 0.0012
"""Tells 64 ranks from 72 (0.18%). Among larger counts the ratio is too coarse to overrule the rank lines."""
