"""A run's records, with their text parsed on demand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from harness.model.step import JOB, Ending, Exit, Output, Record, Visit
from harness.tools import nccl_log
from harness.tools.text import clean, last_words

T = TypeVar("T")
Memo = dict[object, tuple[object, dict[str, Record]]]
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
    """The last words on stderr, or else on stdout."""

    @property
    def trouble(self) -> str | None:
        """What was wrong with the way it ended."""
        if self.exit.ending is not Ending.EXITED:
            return self.exit.note or self.exit.ending
        return f"exit code {self.exit.code}: {self.complaint or 'no output'}" if self.exit.code else None


class Evidence:
    def __init__(self, source: Source, records: Iterable[Record], visits: Iterable[Visit]) -> None:
        self.source = source
        self.visits = tuple(visits)
        self.records: dict[str, Record] = {}
        self.assessments: Memo = {}
        """What the checks made of each load step."""
        self._readings: dict[tuple[str, object], dict[str, Parsed[Any]]] = {}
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

    def last_ended(self) -> datetime:
        return max((record.ended for record in self.records.values()), default=self.visit.started)

    def attempts(self, step_id: str) -> list[Record]:
        """In order, up to the first that is missing: a later attempt never stands in for a lost one."""
        found: list[Record] = []
        while record := self.records.get(f"{step_id}.{len(found) + 1}"):
            found.append(record)
        return found

    def parsed(self, record: Record, parse: Callable[[str], T], with_stderr: bool = False) -> dict[str, Parsed[T]]:
        """A reading serves many checks, and is kept. A load's output is not: a soak's would fill the memory."""
        key = (record.step.key, parse)
        parsed = self._readings.get(key) or {
            host: Parsed(
                output.exit,
                parse(clean(f"{output.stdout}\n{output.stderr}" if with_stderr else output.stdout)),
                _complaint(output),
            )
            for host, output in self.source.outputs(record).items()
        }
        if not record.step.via.is_load:
            self._readings[key] = parsed
        return parsed

    def imported_log(self, record: Record) -> Parsed[nccl_log.Log]:
        """Unlike a live step's, an imported log can be larger than memory."""
        try:
            return Parsed(record.exits[JOB], nccl_log.parse(self.source.pieces(record)), "")
        except OSError as error:
            return Parsed(Exit(Ending.DAMAGED, note=str(error)), nccl_log.parse([]), "")


def _complaint(output: Output) -> str:
    lines = [
        line for line in output.stderr[-20_000:].splitlines() if "NCCL INFO" not in line and "rackcheck-" not in line
    ]
    # srun's own lines only repeat that the tool failed, unless they are all there is.
    own = [line for line in lines if not line.startswith(("srun:", "slurmstepd:"))]
    return last_words("\n".join(own)) or last_words("\n".join(lines)) or last_words(output.stdout)
