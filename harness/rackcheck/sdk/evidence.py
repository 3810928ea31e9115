"""A run's records, and the summary of each one's output."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from rackcheck.model.finding import Phase, phase_of
from rackcheck.model.step import JOB, Exit, ExitReason, Record, Visit
from rackcheck.sdk.summaries import Parsed, Reader, Source, Summaries
from rackcheck.tools import nccl_log

T = TypeVar("T")


class Evidence:
    def __init__(
        self, source: Source, records: Iterable[Record], visits: Iterable[Visit], summaries: Summaries | None = None
    ) -> None:
        self.source = source
        self.summaries = summaries or Summaries(source)
        self.visits = tuple(visits)
        self.records: dict[str, Record] = {}
        self.first_loaded: dict[tuple[str, Phase], tuple[int, datetime]] = {}
        """By tray and phase: the visit and the time at which that phase's first load began."""
        self.last_loaded: dict[str, tuple[int, datetime]] = {}
        """By tray: the same of its latest load."""
        self.visits_with_load: dict[str, set[int]] = {}
        """By tray."""
        self._by_command: dict[tuple[str, ...], list[Record]] = defaultdict(list)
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
        self._by_command[command.argv].append(self.records[step.key])
        if step.kind.is_load and not record.origin:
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
        """The summary that a tool's parser makes of each host's output. Checks share it, so change nothing in it."""
        return self.summaries.get(record, Reader(parse, with_stderr), self._by_command[record.step.command.argv])

    def imported_log(self, record: Record) -> Parsed[nccl_log.Log]:
        """An imported nccl-tests log, read in pieces since it can be larger than memory."""
        try:
            return Parsed(record.exits[JOB], nccl_log.parse(self.source.pieces(record)), "")
        except OSError as error:
            return Parsed(Exit(ExitReason.DAMAGED, note=str(error)), nccl_log.parse([]), "")
