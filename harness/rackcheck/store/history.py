"""A site's stored runs: where they are, in what order, and which are lost."""

import fcntl
import hashlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Protocol

from rackcheck.ledger.events import RunEvents
from rackcheck.model.artifacts import Counts
from rackcheck.model.earlier import OpenItem
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Verdict
from rackcheck.model.profile import Profile
from rackcheck.model.results import Results
from rackcheck.model.site_status import LostRun, RunEntry
from rackcheck.model.waiver import Withdrawal
from rackcheck.store import attachments, files
from rackcheck.store.index import Digest, Index
from rackcheck.store.register import Register, Registered
from rackcheck.store.run_folder import RunFolder, exclusive
from rackcheck.store.settings import SiteFile


@dataclass(frozen=True)
class Move:
    """A baseline moved on purpose."""

    site: str
    run: str
    racks: tuple[str, ...]
    reason: str
    by: str
    recorded: datetime
    after: datetime
    """The start of the site's latest run at the time. An acceptance signed later takes over."""


@dataclass(frozen=True)
class _Moves:
    moves: tuple[Move, ...] = ()
    format: int = 1


_WITHDRAWALS = "withdrawn-waivers.json"


@dataclass(frozen=True)
class _Withdrawals:
    withdrawals: tuple[Withdrawal, ...] = ()
    format: int = 1


class Reader(Protocol):
    """Today's judge."""

    @property
    def stamp(self) -> str:
        """A text that changes whenever the judge does, so that every run is then read again."""

    def read(self, run: RunFolder) -> tuple[Results, RunEvents]: ...


class History:
    """Only this site's runs, and only simulated ones if it is simulated: the two kinds never mix."""

    def __init__(self, site: SiteFile, reader: Reader, read_only: bool = False) -> None:
        self.site, self.folder, self._key = site, site.runs, (site.site.name, site.site.simulator is not None)
        self._reader, self._read_only, self._register = reader, read_only, Register(site.runs, *self._key, site.path)
        self._unreadable: dict[str, str] = {}

    @contextmanager
    def locked(self, alone: bool = False) -> Iterator[None]:
        """A nightly run overlaps no other. Other runs may, so that one rack can be retested while the rest soak."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f".{hashlib.sha256(repr(self._key).encode()).hexdigest()[:12]}.lock"
        with exclusive(
            path,
            f"another run of {self._key[0]} is going on; try again when it has ended",
            fcntl.LOCK_EX if alone else fcntl.LOCK_SH,
        ):
            yield

    def enrol(self, run: RunFolder) -> None:
        """Lists a new run in the register. One that --out put elsewhere is also linked from here."""
        scope, name, entries = run.scope(), run.path.resolve().name, self._register.entries(self.names)
        if scope.id in entries and (self.folder / entries[scope.id].folder).exists():
            return
        if run.path.resolve().parent != self.folder.resolve():
            name = scope.id
            if not (link := self.folder / name).exists():
                link.unlink(missing_ok=True)
                link.symlink_to(run.path.resolve())
                files.sync(self.folder)
        if not scope.rescored and scope.id not in entries:
            self._register.write(self._register.new(scope.id, name))

    def note_results(self, results: Results) -> None:
        """Keeps how a run ended in the register, where it outlives the run's folder."""
        if entry := self._register.entries(self.names).get(results.run):
            rejected = tuple(name for name, rack in results.racks.items() if rack.verdict is Verdict.REJECTED)
            self._register.write(replace(entry, rejected=rejected))

    @cached_property
    def _index(self) -> Index:
        index = Index(self.folder / "history.sqlite")
        known = index.stamps()
        folders = {path.parent for name in ("plan.json", "results.json") for path in self.folder.glob(f"*/{name}")}
        found = {path.name: self._reader.stamp + RunFolder(path).stamp() for path in sorted(folders)}
        for name in (name for name in known if known[name] != found.get(name)):
            index.remove(name)
        for name in (name for name in found if found[name] != known.get(name)):
            run = RunFolder(self.folder / name)
            finished = run.has_results
            try:
                index.add(found[name], *self._reader.read(run), finished)
            except InputError as error:
                self._unreadable[name] = str(error).replace(f"{run.path}/", "")
        if not self._read_only:
            index.save()
        return index

    @cached_property
    def names(self) -> set[str]:
        """The site's names, now and before. Runs of another name are its own if they had its file or its GPUs."""
        folders = self._index.folders(self._key[1])
        names = {self._key[0], *self._register.names_of_its_file()}
        if folders.keys() <= names:
            return names
        gpus = {name: {gpu for each in own for gpu in self._index.gpus_in(each)} for name, own in folders.items()}
        names.update(name for name, own in folders.items() if any(map(self._had_its_file, own)))
        while linked := {
            other
            for other in gpus.keys() - names
            if any(not gpus[other].isdisjoint(gpus.get(name, ())) for name in names)
        }:
            names |= linked
        return names

    def _had_its_file(self, folder: str) -> bool:
        try:
            return RunFolder(self.folder / folder).site_file().resolve() == self.site.path.resolve()
        except InputError:
            return False

    def first_name(self) -> str:
        """The name in the site's first run."""
        started = {
            name: min(run.started for run in runs)
            for name in (self.names if len(self.names) > 1 else ())
            if (runs := self._index.events(name, self._key[1]))
        }
        return min(started, key=lambda name: started[name], default=self._key[0])

    def every_run(self) -> list[RunEntry]:
        """With those that are still going, or were killed."""
        return [entry for name in self.names for entry in self._index.entries(name, self._key[1])]

    @cached_property
    def _entries(self) -> dict[str, RunEntry]:
        own = (entry for entry in self.every_run() if entry.has_ended)
        entries = sorted(own, key=lambda entry: (entry.order, entry.run, entry.signed))
        return {entry.run: entry for entry in entries}

    @cached_property
    def _events(self) -> tuple[list[RunEvents], list[LostRun]]:
        events = [run for name in sorted(self.names) for run in self._index.events(name, self._key[1])]
        entries = self._register.entries(self.names)
        latest = {run.original: run for run in sorted(events, key=lambda run: (run.ended, run.run == run.original))}
        for run in latest.values():
            entry = entries.get(run.original)
            if not self._read_only and (entry is None or entry.ended is None or entry.ended < run.ended):
                rejected = tuple(name for name, rack in run.racks.items() if rack.verdict is Verdict.REJECTED)
                with suppress(OSError):
                    self._register.write(
                        replace(self._register.new(run.original, run.folder), ended=run.ended, rejected=rejected)
                    )
        lost = []
        for entry in entries.values():
            if (run_ := latest.get(entry.run)) and (entry.ended is None or run_.ended >= entry.ended):
                continue
            try:
                if entry.pruned:
                    events.append(self._register.pruned_events(entry))
                if not entry.pruned:
                    lost.append(self._lost(entry))
            except InputError:
                lost.append(self._lost(entry))
        listed = {entry.folder for entry in self._register.all_sites().values()}
        dangling = [path.name for path in self.folder.glob("*") if path.is_symlink() and not path.exists()]
        strays = [
            name for name in (*self._unreadable, *dangling) if name not in listed and self._may_be_ours(name, latest)
        ]
        return events, [*lost, *(self._lost(self._register.new(name, name)) for name in strays)]

    def _lost(self, entry: Registered) -> LostRun:
        if problem := self._unreadable.get(entry.folder):
            problem = f"{entry.folder} cannot be read ({problem}); restore it, or run rackcheck score on it"
        else:
            problem = f"its folder {entry.folder} is gone; put it back, or run rackcheck score on it where it is now"
        return LostRun(entry.run, entry.folder, problem, entry.rejected, entry.reason, entry.by, entry.recorded)

    def _may_be_ours(self, name: str, readable: Collection[str]) -> bool:
        """Whether a folder that is not in the register may hold a run of this site that no other folder holds."""
        run = RunFolder(self.folder / name)
        try:
            site, scope = run.site(), run.scope()
        except InputError:
            return not any(name.startswith(original) for original in readable)
        is_ours = site.name in self.names and (site.simulator is not None) == self._key[1]
        return is_ours and not (scope.rescored and scope.rescored.run in readable)

    def events(self) -> list[RunEvents]:
        """The events of every run, the pruned ones too."""
        return self._events[0]

    def lost(self) -> list[LostRun]:
        """The runs that cannot be read, or are gone other than by pruning."""
        return self._events[1]

    def set_aside(self, run: LostRun) -> None:
        entry = self._register.entries(self.names).get(run.run) or self._register.new(run.run, run.folder)
        self._register.write(replace(entry, reason=run.reason, by=run.by, recorded=run.recorded))

    def offset_s(self, now: datetime) -> float:
        """What to add to a clock that reads `now`, to put it after everything that is stored."""
        latest = max((run.ended for run in self.events()), default=now - timedelta(seconds=1))
        return max((latest - now).total_seconds() + 0.001, 0)

    def runs(self) -> list[RunEntry]:
        """Oldest first."""
        return list(self._entries.values())

    def open_items(self) -> tuple[OpenItem, ...]:
        """The punch-list items that are still open after the latest nightly run."""
        changes = self.digest(self.nights()[-1]).changes if self.nights() else None
        return (*changes.still_open, *changes.new) if changes else ()

    def open(self, run: str) -> RunFolder:
        return RunFolder(self.folder / self._entries[run].folder)

    def digest(self, run: str) -> Digest:
        return self._index.digest(self._entries[run].folder)

    def trends(self) -> dict[str, dict[str, list[tuple[RunEntry, float]]]]:
        """Each bandwidth's past values, by domain and figure, oldest first."""
        trends: dict[str, dict[str, list[tuple[RunEntry, float]]]] = {}
        for entry in (entry for entry in self.runs() if entry.profile != "import"):
            for domain, name, value in self._index.figures(entry.folder):
                trends.setdefault(domain, {}).setdefault(name, []).append((entry, round(value, 2)))
        return trends

    def nights(self) -> list[str]:
        return [entry.run for entry in self.runs() if entry.profile == Profile.NIGHTLY]

    def last_ended(self) -> datetime | None:
        return max((entry.ended for entry in self.runs()), default=None)

    def last_measured(self) -> dict[str, dict[str, datetime]]:
        """By figure and domain."""
        last: dict[str, dict[str, datetime]] = {}
        for domain, own in self.trends().items():
            for name, points in own.items():
                last.setdefault(name, {})[domain] = points[-1][0].started
        return last

    def last_counts(self, runs: int = 10) -> tuple[Counts, ...]:
        """Each tray's counters as the latest run that could read them left them."""
        latest = [entry for entry in self.runs() if entry.profile != "import"][-runs:]
        return tuple(
            {(each.where, each.source): each for entry in latest for each in self.digest(entry.run).counts}.values()
        )

    def moves(self) -> tuple[Move, ...]:
        path = self.folder / "baselines.json"
        return files.read_json(path, _Moves).moves if path.exists() else ()

    def move_baseline(self, move: Move) -> None:
        files.write(self.folder / "baselines.json", files.to_json(_Moves((*self.moves(), move))))

    def withdrawals(self) -> tuple[Withdrawal, ...]:
        path = self.folder / _WITHDRAWALS
        return files.read_json(path, _Withdrawals).withdrawals if path.exists() else ()

    def withdraw(self, withdrawals: Sequence[Withdrawal]) -> None:
        files.write(self.folder / _WITHDRAWALS, files.to_json(_Withdrawals((*self.withdrawals(), *withdrawals))))

    def references(self) -> dict[str, tuple[str, str]]:
        """The run that each rack is compared with, and how to name it."""
        events = [
            (entry.order, 0, rack, entry.run, f"its signed acceptance of {entry.started:%Y-%m-%d}")
            for entry in self.runs()
            for rack, verdict in entry.racks.items()
            if entry.signed and verdict.is_acceptance
        ]
        events += [
            (move.after, order, rack, move.run, f"the baseline that {move.by} set ({move.reason})")
            for order, move in enumerate(self.moves(), 1)
            for rack in move.racks
            if move.run in self._entries
        ]
        return {rack: (run, origin) for _, _, rack, run, origin in sorted(events)}

    def prune(self, before: datetime, keep: Collection[str]) -> list[str]:
        """Removes old nightly runs. It keeps a baseline, one that found a failure which is still open, and any that
        somebody has signed, attached a file to or put elsewhere with --out.
        """
        kept = {
            *keep,
            *(move.run for move in self.moves()),
            *(item.failed_in for item in self.open_items()),
            *self.nights()[-1:],
        }
        old = [
            entry
            for entry in self.runs()
            if entry.ended < before and entry.profile == Profile.NIGHTLY and entry.run not in kept
        ]
        old = [entry for entry in old if not _is_the_users(self.open(entry.run))]
        events = {run.run: run for run in self.events()} if old else {}
        for entry in old:
            self._register.prune(events[entry.run])
            shutil.rmtree(self.open(entry.run).path)
        return [entry.run for entry in old]


def _is_the_users(run: RunFolder) -> bool:
    return run.is_sealed or run.path.is_symlink() or (run.path / attachments.FOLDER).exists()
