"""Each step's output, summarised once by its tool's parser.

A summary depends only on the output and on the parser: never on a limit, a finding or a waiver. The latest ones stay in
memory. The rest go to a file, so that three days of soak fill no memory, and `waive` and `resume` parse nothing again.
"""

import dataclasses
import hashlib
import io
import pickle
import re
import sqlite3
import sys
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from rackcheck import model, tools
from rackcheck.model.step import Exit, ExitReason, Output, Record
from rackcheck.tools import signatures
from rackcheck.tools.signatures import ToolError
from rackcheck.tools.text import clean, last_words

T = TypeVar("T")
MEMORY_BYTES = 32 * 2**20
"""The summaries of this much output stay in memory."""
_PLAIN_DATA = (f"{tools.__name__}.", f"{model.__name__}.")


class Source(Protocol):
    def outputs(self, record: Record) -> dict[str, Output]:
        """The stored text. Where that is damaged, the ending says so."""

    def pieces(self, record: Record) -> Iterator[str]:
        """A job's stdout in pieces that end at a line's end. Raises OSError where it is damaged."""

    def digest(self, record: Record) -> str:
        """A digest of the output as it is stored now."""


@dataclass(frozen=True, slots=True)
class Parsed(Generic[T]):
    """The summary of what one host printed."""

    exit: Exit
    value: T
    complaint: str
    """For a command that went wrong: its own error, or else its last words."""
    failure: ToolError | None = None
    """What the table of signatures makes of it."""

    @property
    def exit_error(self) -> str | None:
        """What was wrong with the way it ended."""
        if self.exit.ending is ExitReason.EXITED:
            return f"exit code {self.exit.code}: {self.complaint or 'no output'}" if self.exit.code else None
        error = self.exit.note or str(self.exit.ending)
        if self.failure and self.exit.ending is ExitReason.TIMED_OUT:
            error += f"; it had printed: {self.complaint}"
        return error


Summary = dict[str, Parsed[Any]]
"""By host."""
Spread = Callable[[Callable[[Record], bytes], Sequence[Record]], Iterable[bytes]]
"""Maps a function over many steps, on several cores."""


@dataclass(frozen=True)
class Reader:
    """A parser, and what it is given."""

    parse: Callable[[str], Any]
    with_stderr: bool

    @property
    def is_a_tools(self) -> bool:
        """Whether the parser is rackcheck's own. A plugin's summary may be of any type, so it is not stored."""
        return self.parse.__module__.startswith(_PLAIN_DATA) and "<" not in self.parse.__qualname__

    def summarise(self, source: Source, record: Record) -> Summary:
        return {host: self._parsed(output) for host, output in source.outputs(record).items()}

    def packed_summary(self, source: Source, record: Record) -> bytes:
        return _pack(self.summarise(source, record))

    def _parsed(self, output: Output) -> Parsed[Any]:
        value = self.parse(clean(f"{output.stdout}\n{output.stderr}" if self.with_stderr else output.stdout))
        if output.exit.code == 0 and not getattr(value, "problems", ()):
            return Parsed(output.exit, value, "")
        stdout, stderr = clean(output.stdout), clean(output.stderr)
        if failure := signatures.explain(f"{stdout}\n{stderr}"):
            return Parsed(output.exit, value, failure.quote, failure)
        # Slurm's and MPI's lines only repeat that the tool failed, unless they are all there is.
        if own := last_words(signatures.own_lines(stderr[-200_000:]), signatures.MAX_LINE):
            return Parsed(output.exit, value, own)
        launcher = [line for line in stderr[-20_000:].splitlines() if re.match("srun|salloc|slurmstepd", line)]
        said = (last_words(stdout, signatures.MAX_LINE), last_words("\n".join(launcher)))
        return Parsed(output.exit, value, " | ".join(filter(None, said)))


class Summaries:
    def __init__(self, source: Source, path: Path | None = None, version: str = "") -> None:
        """Without a `path`, no earlier summary is trusted. `version` must change with the parsers."""
        self.source, self._path, self._version = source, path, version
        self.spread: Spread | None = None
        """With this, the steps that ran the same command are summarised side by side when the first is asked for."""
        self._recent: OrderedDict[tuple[str, Reader], tuple[Record, Summary, bool]] = OrderedDict()
        """Each with its record, and whether the file has it."""
        self._recent_bytes = 0
        self._has_file = bool(path and path.exists())

    def get(self, record: Record, reader: Reader, same_command: Sequence[Record] = ()) -> Summary:
        key = record.step.key, reader
        if key in self._recent:
            self._recent.move_to_end(key)
            return self._recent[key][1]
        summary = self._load(record, reader)
        if summary is None and self.spread and reader.is_a_tools and len(same_command) > 1:
            packed = self.spread(partial(reader.packed_summary, self.source), same_command)
            for each, content in zip(same_command, packed, strict=False):
                self._store(each, reader, content)
            summary = self._load(record, reader)
        is_stored = summary is not None
        if summary is None:
            summary = reader.summarise(self.source, record)
        self._recent[key] = record, summary, is_stored
        self._recent_bytes += _weight(record)
        while self._recent_bytes > MEMORY_BYTES and len(self._recent) > 1:
            self._write_out_oldest()
        return summary

    def close(self) -> None:
        """Completes the file, if one was begun. A short run is quick to read again, and gets none."""
        if self._has_file:
            while self._path and self._recent:
                self._write_out_oldest()
            with suppress(sqlite3.Error):
                self._file.commit()
                self._file.close()
            self.__dict__.pop("_file", None)

    def _write_out_oldest(self) -> None:
        (_, reader), (record, summary, is_stored) = self._recent.popitem(last=False)
        self._recent_bytes -= _weight(record)
        if reader.is_a_tools and not is_stored:
            self._store(record, reader, _pack(summary))

    @cached_property
    def _file(self) -> sqlite3.Connection:
        """The file of summaries. It is only a cache: it is never synced, and any fault in it is ignored."""
        file = sqlite3.connect(self._path or "", isolation_level=None, check_same_thread=False)
        file.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE")
        file.execute("CREATE TABLE IF NOT EXISTS summaries (name TEXT PRIMARY KEY, digest TEXT, content BLOB)")
        return file

    def _identity(self, record: Record, reader: Reader) -> tuple[str, str]:
        """The summary's name, and a digest of all that it was made from."""
        name = f"{record.step.key} {reader.parse.__module__}.{reader.parse.__qualname__} {reader.with_stderr}"
        if self._path is None:
            return name, ""
        made_from = f"{self._version} {self.source.digest(record)} {record.sizes} {record.exits}"
        return name, hashlib.sha256(made_from.encode()).hexdigest()

    def _store(self, record: Record, reader: Reader, content: bytes) -> None:
        self._has_file = True
        with suppress(sqlite3.Error):
            self._file.execute("REPLACE INTO summaries VALUES (?, ?, ?)", (*self._identity(record, reader), content))

    def _load(self, record: Record, reader: Reader) -> Summary | None:
        if self._has_file and reader.is_a_tools:
            query = "SELECT content FROM summaries WHERE name = ? AND digest = ?"
            with suppress(sqlite3.Error, zlib.error, pickle.UnpicklingError):
                if row := self._file.execute(query, self._identity(record, reader)).fetchone():
                    summary: Summary = _Unpickler(io.BytesIO(zlib.decompress(row[0]))).load()
                    return summary
        return None


def _weight(record: Record) -> int:
    """Even a step that printed nothing has a summary for each of its hosts."""
    return sum(record.sizes) + 200 * len(record.exits)


def _pack(summary: Summary) -> bytes:
    packed = io.BytesIO()
    _Pickler(packed, pickle.HIGHEST_PROTOCOL).dump(summary)
    return zlib.compress(packed.getvalue(), 1)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A dataclass with slots goes as its arguments, which loads three times as fast as its state."""
        if isinstance(value, Enum):
            return type(value), (value.value,)
        if hasattr(type(value), "__dataclass_fields__") and hasattr(value, "__slots__"):
            return type(value), tuple(getattr(value, name) for name in value.__dataclass_fields__)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """A run folder may come from anyone, so nothing but the parsers' own plain data is ever built from the file."""

    def find_class(self, module: str, name: str) -> type:
        found = getattr(sys.modules.get(module), name, None)
        is_ours = found is Parsed or module.startswith(_PLAIN_DATA)
        if is_ours and isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, Enum)):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a summary")
