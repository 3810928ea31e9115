"""The output of nccl-tests, read in pieces so that a log of any size fits in memory."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat, takewhile

from rackcheck.tools import signatures
from rackcheck.tools.nccl_debug import lines_worth_reading
from rackcheck.tools.nccl_run import Rank, Row, Run
from rackcheck.tools.text import PREFIX, Problems, clean, number, unrecognised, without_margin

_TYPE = r"(?:u?int\d+|half|float|double|bfloat16|f8e\dm\d)"
_ROW_START = re.compile(rf"(?<![\w.])(\d{{1,20}})\s++\d{{1,20}}\s++({_TYPE})(?:\s+([a-z]+))?(?=\s|$)")
_RANK = re.compile(
    r"Rank\s+(\d{1,7})\s+(?:Group\s+(\d{1,7})\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+(\d{1,3})\s*(?:\[\S*\])?(.*)"
)
_DEBUG_START = re.compile(
    r"(?:\[[^\]\n]{1,80}+\](?:<\w+>:)? ?){0,4}[A-Za-z0-9][\w.-]{0,127}+:\d+:\d+ \[\d+\] |NCCL (?:INFO|WARN)"
)
_FAILURE = re.compile(r"Test (?:NCCL |CUDA )?(?:failure|timeout)|Invalid number of GPUs|USAGE: \S+|invalid option")
_PREFIXES = re.compile(rf"{PREFIX}*")
# mpirun tags each write, and a row takes three.
_TAG = re.compile(r"\[[^\]\s]{1,80}+\]<std(?:out|err)>:|\[\d{1,7}\]")
_CELL = re.compile(r"N/A|[-+]?(?:\d++\.?\d*+(?:e[-+]?\d+)?|nan|inf)")
_HALF = 4
"""time, algbw, busbw and #wrong."""
# A soak prints millions of rows, nearly all of them whole, checked and right.
# No group here repeats possessively: before Python 3.11.5, such a group keeps part of a failed try.
_PLAIN_COLUMNS = ["size", "count", "type", "redop", "root", *["time", "algbw", "busbw", "#wrong"] * 2]
_HALF_ROW = r" ++[0-9]{1,20}+(?:\.[0-9]{1,9}+)?" * 3
_PLAIN_ROW = rf" *+[0-9]{{1,20}}+ ++[0-9]{{1,20}}+ ++float ++(?:sum|none) ++-1{_HALF_ROW} ++0{_HALF_ROW} ++(?:0|N/A) *+"
_PLAIN_LINES = re.compile(rf"\n(?:((?:{_PLAIN_ROW}\n)+)|((?:rackcheck-sent \S++ \S++ \S++\n)+))")
"""A stretch of such rows, or of the NICs' byte counts."""


_LAUNCHER_TAG = r"(?: *+[0-9]{1,7}: |\[[^\]\s]{1,80}+\](?:<\w+>:)? ?)"
_INFO_LINE = rf"{_LAUNCHER_TAG}?[^\s:]{{1,128}}+:[0-9]++:[0-9]++ \[[0-9]++\] NCCL INFO .*+\n"
_INFO_LINES = re.compile(rf"^((?:{_INFO_LINE}){{1,5000}})", re.M)
"""A stretch of lines that hold nothing but NCCL's own INFO messages. A large log is nearly all of these."""


@dataclass(frozen=True, slots=True)
class Log:
    runs: tuple[Run, ...]
    problems: Problems

    def summary(self) -> dict[str, object]:
        rows = [row for run in self.runs for row in run.rows]
        return {
            "runs": len(self.runs),
            "rows": len(rows),
            "max_size_bytes": max((row.size for row in rows), default=None),
            "peak_busbw": max((row.busbw for row in rows), default=None),
            "collectives": [run.collective for run in self.runs],
            "ranks": [run.rank_count for run in self.runs],
            "transports": sorted({name for run in self.runs for name in run.debug.transports}),
        }


def parse(pieces: Iterable[str]) -> Log:
    """Reads rows like `8589934592 2147483648 float sum -1 20299 423.16 834.57 0 20006 429.37 846.82 0`.

    Each piece must end at the end of a line.
    """
    reader = _Reader()
    tail = ""
    for piece in pieces:
        reader.read_piece(clean(piece))
        tail = clean(piece[-2000:]).strip() or tail
    reader.close_row()
    runs = tuple(run for run in reader.runs if run.has_begun or run.failures or run.debug.warnings)
    problems = tuple(dict.fromkeys(problem for run in runs for problem in run.problems()))
    return Log(runs, problems if runs else unrecognised(tail, "the output of nccl-tests"))


def parse_text(text: str) -> Log:
    return parse([text])


def summarise(text: str) -> Log:
    log = parse_text(text)
    return Log(tuple(run.summarised() for run in log.runs), log.problems)


@dataclass
class _Reader:
    runs: list[Run] = field(default_factory=lambda: [Run()])
    columns: list[str] = field(default_factory=list)
    open_row: tuple[int, str, str, list[str]] | None = None
    """A row is written in three pieces, and debug lines can land between them."""

    @property
    def run(self) -> Run:
        return self.runs[-1]

    def read_piece(self, piece: str) -> None:
        for index, part in enumerate(_INFO_LINES.split(piece)):
            if index % 2:
                self._read_info_lines(part)
            elif part:
                self._read_other_lines(part)

    def _read_info_lines(self, text: str) -> None:
        # Inside an unfinished row, the start of a debug line can hold that row's last cell.
        lines = text.split("\n") if self.open_row else lines_worth_reading(text)
        for line in lines:
            self._read(line)

    def _read_other_lines(self, text: str) -> None:
        for index, part in enumerate(_PLAIN_LINES.split(text)):
            is_rows, is_byte_counts = index % 3 == 1, index % 3 == 2
            if not part or (is_rows and self._read_plain_rows(part)):
                continue
            if is_byte_counts:
                self.run.debug.read_sent(part)
                continue
            for line in filter(None, part.split("\n")):
                self._read(line)

    def _read_plain_rows(self, text: str) -> bool:
        """Reads them by columns, if the table is such that they mean what they seem to."""
        if self.open_row or self.run.footer is not None or self.columns != _PLAIN_COLUMNS:
            return False
        cells, width = text.split(), len(_PLAIN_COLUMNS)
        size, _, _, redop, _, time, algbw, busbw, _, in_place, _, _, wrong = (cells[at::width] for at in range(width))
        self.run.rows += map(
            Row,
            map(int, size),
            redop,
            repeat(False),
            map(float, algbw),
            map(float, busbw),
            repeat(0),
            repeat(True),
            map("0".__eq__, wrong),
            repeat("float"),
            map(float, time),
            map(float, in_place),
        )
        return True

    def _read(self, line: str) -> None:
        if "rackcheck-sent" in line:
            self.run.debug.read(line)
            return
        if line.startswith("#  Rank ") and "NCCL " not in line and self._read_comment(line):
            return
        if "NCCL " in line:
            self.run.debug.read(line)
            if "NCCL WARN" in line:
                self.run.add_error(line[: signatures.MAX_LINE])
            if debug := _DEBUG_START.search(line):
                if not debug.start() and not self.open_row:
                    return
                line = _before_debug(line, debug)
        bare = _PREFIXES.sub("", without_margin(line), count=1)
        # A web page that took the log for Markdown has dropped each leading `#`.
        if ("#" in line and self._read_comment(line.partition("#")[2])) or self._read_comment(bare):
            return
        if start := _ROW_START.search(line):
            self.close_row()
            self._restart_if(self.run.footer is not None)
            self.open_row = (int(start[1]), start[2], start[3] or "", [])
            self._extend_row(_cells(line[start.end() :]))
        elif _FAILURE.search(line):
            self.run.failures = self.run.failures or [" ".join(line[: signatures.MAX_LINE].split())]
            self.run.add_error(line[: signatures.MAX_LINE])
        elif _is_error(line):
            self.run.add_error(line)
        # Each half is written at once, so a launcher's line that starts with a number is none.
        elif self.open_row and len(cells := _cells(bare)) >= _HALF:
            self._extend_row(cells)

    def _read_comment(self, text: str) -> bool:
        if not (comment := text.strip(" \t#"))[:1].isalpha():
            return False
        if rank := _RANK.match(comment):
            self._restart_if(self.run.footer is not None)
            self.run.add_rank(int(rank[1]), Rank(rank[3], int(rank[4]), int(rank[2] or 0), rank[5].strip()))
        elif comment.startswith("nccl-tests version"):
            self._begin("version")
            if library := re.search(r"nccl-library=(\d)(\d\d)(\d\d)", comment):
                self.run.debug.version = ".".join(str(int(part)) for part in library.groups())
        elif named := re.match(r"Collective test (starting|concluded): (?:\S*/)?(\w{1,40}?)_perf", comment):
            if named[1] == "starting":
                self._begin("name")
            self.run.name = self.run.name or named[2]
        elif comment.startswith("nThread"):
            self._begin("parameters")
            self.run.checked = not re.search(r"validation: 0\b", comment)
        elif comment.startswith("size ") and "busbw" in comment:
            self.close_row()
            self._restart_if(self.run.footer is not None or bool(self.run.rows))
            self.columns = comment.split()
            self.run.headers.add("columns")
        elif footer := re.match(r"Out of bounds values\s*:\s*(\d{1,20})\s*(OK|FAILED)", comment):
            self.close_row()
            self.run.footer = int(footer[1]) == 0 and footer[2] == "OK" and self.run.footer is not False
        else:
            return False
        return True

    def _begin(self, header: str) -> None:
        """A header line opens a new run, unless it is the same run's header printed by another task."""
        run = self.run
        self._restart_if(bool(run.rows or run.ranks or run.failures) or run.footer is not None)
        self.run.interleaved |= header in self.run.headers
        self.run.headers.add(header)

    def _restart_if(self, over: bool) -> None:
        if over:
            self.close_row()
            self.runs.append(Run())
            self.columns = []

    def _extend_row(self, cells: list[str]) -> None:
        assert self.open_row
        size, datatype, redop, seen = self.open_row
        seen += cells
        # A root is a bare integer; old all_reduce and alltoall tables have no such column.
        has_root = "root" in self.columns or seen[:1] == ["-1"] or (not self.columns and seen[:1] == ["0"])
        times = [index for index, name in enumerate(self.columns) if name in ("time", "cputime")]
        half = times[1] - times[0] if len(times) == 2 else 2 * _HALF if len(seen) >= 4 * _HALF else _HALF
        values = seen[has_root:]
        if len(values) < max(half, _HALF) + _HALF:
            return
        algbw, busbw = number(values[1]), number(values[2])
        # A cell that was lost to other output moves the rest, and a time would be taken for a bandwidth.
        shifted = has_root and not seen[0].lstrip("-").isdecimal()
        if algbw is None or busbw is None or shifted or half < _HALF:
            self.close_row()
            return
        checks = (number(values[3]), number(values[half + 3]))
        # Before 2022 the column holds a rounding distance, and only the footer says whether it is too large.
        wrong = 0 if "error" in self.columns else sum(count for count in checks if count and count >= 1)
        root, times_us = has_root and seen[0] != "-1", (number(values[0]) or 0, number(values[half]) or 0)
        self.run.rows.append(
            Row(
                size,
                redop,
                root,
                algbw,
                busbw,
                wrong,
                checks[0] is not None,
                checks[1] is not None,
                datatype,
                *times_us,
            )
        )
        self.open_row = None

    def close_row(self) -> None:
        if self.open_row:
            self.run.broken_rows += 1
            self.open_row = None


def _is_error(line: str) -> bool:
    return "NCCL INFO" not in line and signatures.is_error(line)


def _cells(text: str) -> list[str]:
    """Up to the first word that is no cell: what follows it is other output, numbers included."""
    return list(takewhile(_CELL.fullmatch, _TAG.sub(" ", text).split()))


def _before_debug(line: str, debug: re.Match[str]) -> str:
    """What precedes a debug line that landed inside a row. Its host name can run straight on from the last cell."""
    cell = re.match(r"N/A|\d+(?=[A-Za-z])", debug[0])
    before = line[: debug.start()]
    if before.endswith("N/") and debug[0].startswith("A"):
        return before + "A"
    return before + (cell[0] if cell else "1" if before.endswith("-") else "")
