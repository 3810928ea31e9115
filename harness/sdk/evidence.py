"""A run's records, with their text parsed on demand."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from harness.model.finding import Phase, phase_of
from harness.model.step import JOB, Exit, ExitReason, Output, Record, Visit
from harness.tools import nccl_log, signatures
from harness.tools.signatures import Failure
from harness.tools.text import clean, last_words

T = TypeVar("T")
K = TypeVar("K")
Memo = dict[K, tuple[object, dict[str, Record]]]
"""Each value with the records that it rests on."""


class Source(Protocol):
    def outputs(self, record: Record) -> dict[str, Output]:
        """The stored text. Where that is damaged, the ending says so."""

    def pieces(self, record: Record) -> Iterator[str]:
        """A job's stdout in pieces that end at a line's end. Raises OSError where it is damaged."""


@dataclass(frozen=True, slots=True)
class Parsed(Generic[T]):
    exit: Exit
    value: T
    complaint: str
    """For a command that went wrong: its own error, or else its last words."""
    failure: Failure | None = None
    """What the table of signatures makes of it."""

    @property
    def exit_error(self) -> str | None:
        """What was wrong with the way it ended."""
        if self.exit.ending is ExitReason.EXITED:
            return f"exit code {self.exit.code}: {self.complaint or 'no output'}" if self.exit.code else None
        said = (
            f"; it had printed: {self.complaint}" if self.failure and self.exit.ending is ExitReason.TIMED_OUT else ""
        )
        return (self.exit.note or self.exit.ending) + said


class Evidence:
    def __init__(self, source: Source, records: Iterable[Record], visits: Iterable[Visit]) -> None:
        self.source = source
        self.visits = tuple(visits)
        self.records: dict[str, Record] = {}
        self.first_loaded: dict[tuple[str, Phase], tuple[int, datetime]] = {}
        """By tray and phase: the visit and the time at which that phase's first load began."""
        self.last_loaded: dict[str, tuple[int, datetime]] = {}
        """By tray: the same of its latest load."""
        self.visits_with_load: dict[str, set[int]] = {}
        """By tray."""
        self.assessments: Memo[tuple[str, int]] = {}
        """What the checks made of load steps and of large readings, by name and visit. None depends on a finding."""
        self._readings: dict[str, dict[object, dict[str, Parsed[Any]]]] = {}
        self._seen: dict[object, Any] = {}
        for record in records:
            self.add(record)

    @property
    def visit(self) -> Visit:
        return self.visits[-1]

    def add(self, record: Record) -> None:
        """A soak launches the same few commands hundreds of times, so records share what they have in common."""
        step, shared = record.step, self._seen.setdefault
        command = replace(step.command, argv=shared(step.command.argv, step.command.argv))
        self.records[step.key] = replace(
            record,
            step=replace(step, hosts=shared(step.hosts, step.hosts), command=command),
            launched=shared(record.launched, record.launched),
            exits=shared(("exits", *record.exits.items()), record.exits),
        )
        if step.via.is_load and not record.origin:
            self._note_load(record)

    def _note_load(self, record: Record) -> None:
        began, phase = (record.visit, record.started), phase_of(record.step.purpose)
        for tray in record.step.hosts:
            if (record.exits.get(tray) or record.exits[JOB]).ending is not ExitReason.NOT_STARTED:
                self.first_loaded[tray, phase] = min(began, self.first_loaded.get((tray, phase), began))
                self.visits_with_load.setdefault(tray, set()).add(record.visit)
                self.last_loaded[tray] = max(began, self.last_loaded.get(tray, began))

    def was_loaded_after(self, trays: Iterable[str], record: Record) -> bool:
        """Whether a load began on any of these trays once a step had ended."""
        ended = (record.visit, record.ended)
        return any(tray in self.last_loaded and self.last_loaded[tray] >= ended for tray in trays)

    def last_ended(self) -> datetime:
        return max((record.ended for record in self.records.values()), default=self.visit.started)

    def attempts(self, step_id: str) -> list[Record]:
        """A step's records in order, up to the first missing one: a later attempt never stands in for a lost one."""
        found: list[Record] = []
        while record := self.records.get(f"{step_id}.{len(found) + 1}"):
            found.append(record)
        return found

    def parsed(self, record: Record, parse: Callable[[str], T], with_stderr: bool = False) -> dict[str, Parsed[T]]:
        """Each host's parsed output.

        A reading is cached; a load's output is not, since a soak's would fill the memory.
        """
        key = record.step.key
        parsed = self._readings.get(key, {}).get(parse) or {
            host: _parsed(output, parse, with_stderr) for host, output in self.source.outputs(record).items()
        }
        if not record.step.via.is_load:
            self._readings.setdefault(key, {})[parse] = parsed
        return parsed

    def forget(self, records: Iterable[Record]) -> None:
        """Lets go of readings that will not be asked for again soon, so that a soak's do not fill the memory."""
        for record in records:
            self._readings.pop(record.step.key, None)

    def forget_all(self) -> None:
        self._readings.clear()

    @contextmanager
    def passing_readings(self) -> Iterator[None]:
        """Lets go, at its end, of the readings that were first parsed within it."""
        count = len(self._readings)
        yield
        while len(self._readings) > count:
            self._readings.popitem()

    def imported_log(self, record: Record) -> Parsed[nccl_log.Log]:
        """An imported nccl-tests log, read in pieces since it can be larger than memory."""
        try:
            return Parsed(record.exits[JOB], nccl_log.parse(self.source.pieces(record)), "")
        except OSError as error:
            return Parsed(Exit(ExitReason.DAMAGED, note=str(error)), nccl_log.parse([]), "")


def _parsed(output: Output, parse: Callable[[str], T], with_stderr: bool) -> Parsed[T]:
    value = parse(clean(f"{output.stdout}\n{output.stderr}" if with_stderr else output.stdout))
    if output.exit.code == 0 and not getattr(value, "problems", ()):
        return Parsed(output.exit, value, "")
    stdout, stderr = clean(output.stdout), clean(output.stderr)
    if failure := signatures.explain(f"{stdout}\n{stderr}"):
        return Parsed(output.exit, value, failure.quote, failure)
    # Slurm's and MPI's lines only repeat that the tool failed, unless they are all there is.
    own = last_words(signatures.own_lines(stderr[-200_000:]), signatures.MAX_LINE)
    launcher = "\n".join(line for line in stderr[-20_000:].splitlines() if re.match("srun|salloc|slurmstepd", line))
    said = own or " | ".join(filter(None, (last_words(stdout, signatures.MAX_LINE), last_words(launcher))))
    return Parsed(output.exit, value, said)
