"""The output of nccl-tests, read in pieces so that a log of any size fits in memory."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat, takewhile

from harness.tools import signatures
from harness.tools.nccl_run import Rank, Row, Run
from harness.tools.text import PREFIX, Problems, clean, number, unrecognised, without_margin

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


# A line's shape is the line without its digits, hexadecimal ones too. These lines are always read: a row, a piece of
# one, a header or footer, or a debug line whose numbers count. Any other says no more than the first of its shape did.
_ALWAYS_READ = re.compile(
    r"\s(?:u?int|half|b?float|double|fem)\b|\s\.\s++\.\s|Rank\s|nccl-tests|Collective test|nThread|busbw|Out of bounds"
    r"|nNodes|fabric UUID|set by environment|NCCL version|nvls channels|rackcheck-sent"
)
_NO_DIGITS = dict.fromkeys(b"0123456789")
_MAX_SHAPES = 20_000
_MAX_SHAPE_BYTES = 500
_MAX_FAULT_LINES = 20_000
"""Errors and TCP connections are read one by one for their host names. Further lines could only add suspects."""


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
        reader.skim(piece)
        tail = clean(piece[-2000:]).strip() or tail
    reader.close_row()
    runs = tuple(run for run in reader.runs if run.has_begun or run.failures or run.debug.warnings)
    problems = tuple(dict.fromkeys(problem for run in runs for problem in run.problems()))
    return Log(runs, problems if runs else unrecognised(tail, "the output of nccl-tests"))


def parse_text(text: str) -> Log:
    return parse([text])


@dataclass
class _Reader:
    runs: list[Run] = field(default_factory=lambda: [Run()])
    columns: list[str] = field(default_factory=list)
    open_row: tuple[int, str, str, list[str]] | None = None
    """A row is written in three pieces, and debug lines can land between them."""
    known_shapes: set[bytes] = field(default_factory=set)
    telling_shapes: set[bytes] = field(default_factory=set)
    fault_lines: int = 0

    @property
    def run(self) -> Run:
        return self.runs[-1]

    def skim(self, piece: str) -> None:
        """Millions of noise lines have a few hundred shapes, and comparing shapes costs less than any pattern."""
        if not self.known_shapes or not self.known_shapes.issuperset(filter(None, _shapes(piece))):
            for index, part in enumerate(_PLAIN_LINES.split(piece)):
                if part and index % 3 == 2:
                    self.run.debug.read_sent(part)
                elif part and not (index % 3 == 1 and self._read_plain_rows(part)):
                    self._read_lines(part)

    def _read_lines(self, text: str) -> None:
        for shape, line in zip(_shapes(text), clean(text).split("\n"), strict=True):
            if line and shape not in self.known_shapes:
                self._read(line)
                self._learn(shape, line)

    def _learn(self, shape: bytes, line: str) -> None:
        if len(shape) > _MAX_SHAPE_BYTES or shape in self.telling_shapes:
            return
        if len(self.known_shapes) + len(self.telling_shapes) >= _MAX_SHAPES:
            self.known_shapes.clear()
            self.telling_shapes.clear()
        if _is_always_read(line.translate(_NO_DIGITS)):
            self.telling_shapes.add(shape)
        elif self.fault_lines < _MAX_FAULT_LINES and ("via NET/Socket" in line or _is_error(line)):
            self.fault_lines += 1
        else:
            self.known_shapes.add(shape)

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
            self.columns, self.fault_lines = [], 0
            self.known_shapes.clear()

    def _extend_row(self, cells: list[str]) -> None:
        assert self.open_row
        size, datatype, redop, seen = self.open_row
        seen += cells
        # A root is a bare integer; old all_reduce and alltoall tables have no such column.
        has_root = "root" in self.columns if self.columns else bool(seen) and seen[0] in ("-1", "0")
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


def _shapes(text: str) -> list[bytes]:
    # Unlike text, bytes translate at full speed whatever characters they hold.
    return text.encode(errors="replace").translate(None, b"0123456789abcdef").split(b"\n")


@lru_cache(maxsize=1024)
def _is_always_read(without_digits: str) -> bool:
    """Cached: the search is slow, and every launch prints the same kinds of line."""
    return bool(_ALWAYS_READ.search(without_digits))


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
