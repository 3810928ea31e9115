"""A cache of what has been read from each run folder. It can always be made again, and it decides nothing.

SQLite's own locks cannot be trusted on NFS, so they are not used: the index is read into memory, brought up to date
there, and put back by a rename.
"""

import hashlib
import sqlite3
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rackcheck.ledger.events import PartsSeen, RunEvents
from rackcheck.model.artifacts import Agreed, Asset, Counts, ErrorHistory, Measurement
from rackcheck.model.finding import Place, Status, Verdict
from rackcheck.model.results import Changes, Results
from rackcheck.model.site_status import RunEntry
from rackcheck.store import files

_VERSION = 7
_SCHEMA = f"""
CREATE TABLE runs (folder TEXT PRIMARY KEY, stamp TEXT, site TEXT, simulated INT, events BLOB, entry TEXT, digest BLOB);
CREATE TABLE figures (folder TEXT REFERENCES runs ON DELETE CASCADE, domain TEXT, name TEXT, gbyte_s REAL);
CREATE TABLE readings (folder TEXT REFERENCES runs ON DELETE CASCADE, parts TEXT);
CREATE TABLE parts (sha256 TEXT PRIMARY KEY, content BLOB);
CREATE INDEX figures_by_folder ON figures (folder);
CREATE INDEX readings_by_folder ON readings (folder);
PRAGMA user_version = {_VERSION};
"""


@dataclass(frozen=True)
class Digest:
    """What later runs need of one, besides its events."""

    figures: tuple[Measurement, ...]
    assets: tuple[Asset, ...]
    counts: tuple[Counts, ...]
    failed: frozenset[str]
    """The racks and pairs that had a failure."""
    changes: Changes | None
    error_histories: tuple[ErrorHistory, ...] = ()
    votes: tuple[Agreed, ...] = ()


class Index:
    def __init__(self, path: Path) -> None:
        self._path, self._db = path, sqlite3.connect(":memory:", isolation_level=None)
        try:
            self._db.deserialize(path.read_bytes() or b"\0")
            checks = [self._db.execute(f"PRAGMA {name}").fetchone() for name in ("user_version", "quick_check")]
        except (OSError, sqlite3.DatabaseError):
            checks = []
        if checks != [(_VERSION,), ("ok",)]:
            self._db = sqlite3.connect(":memory:", isolation_level=None)
            self._db.executescript(_SCHEMA)
        self._db.execute("PRAGMA foreign_keys = ON")
        self._saved = 0
        self._parts: dict[str, PartsSeen] = {}

    def save(self) -> None:
        # Someone who may only read the runs can still read their history.
        with suppress(OSError):
            if self._db.total_changes != self._saved:
                files.write(self._path, self._db.serialize())
                self._saved = self._db.total_changes

    def stamps(self) -> dict[str, str]:
        """By folder: what its files were like when it was indexed."""
        return dict(self._db.execute("SELECT folder, stamp FROM runs"))

    def remove(self, folder: str) -> None:
        self._db.execute("DELETE FROM runs WHERE folder = ?", (folder,))

    def add(self, stamp: str, results: Results, events: RunEvents, finished: bool) -> None:
        """A run that has not finished has no digest and no figures."""
        folder, packed = events.folder, zlib.compress(files.to_json(replace(events, parts=()), None))
        entry = files.to_json(replace(_entry(results, events), has_ended=finished))
        digest = zlib.compress(files.to_json(_digest(results), None)) if finished else None
        row = (folder, stamp, results.site, results.simulated, packed, entry, digest)
        self._db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        # Most runs read the same parts as the one before, so each reading is kept once.
        for content in (files.to_json(each, None) for each in events.parts):
            sha256 = hashlib.sha256(content).hexdigest()
            self._db.execute("INSERT OR IGNORE INTO parts VALUES (?, ?)", (sha256, zlib.compress(content)))
            self._db.execute("INSERT INTO readings VALUES (?, ?)", (folder, sha256))
        domains = {own.domain for own in results.racks.values()}
        self._db.executemany(
            "INSERT INTO figures VALUES (?, ?, ?, ?)",
            [
                (folder, where, each.name, round(each.value, 2))
                for each in results.figures
                for where in Place.of(each.where).members
                if where in domains and each.path and finished and not results.is_partial
            ],
        )

    def folders(self, simulated: bool) -> dict[str, list[str]]:
        """The run folders of each site's name."""
        folders = defaultdict(list)
        for site, folder in self._db.execute("SELECT site, folder FROM runs WHERE simulated = ?", (simulated,)):
            folders[site].append(folder)
        return folders

    def gpus_in(self, folder: str) -> set[str]:
        """The UUIDs of the GPUs that a run read."""
        return {asset.uuid for seen in self._parts_of(folder) for asset in seen.assets if asset.uuid}

    def entries(self, site: str, simulated: bool) -> list[RunEntry]:
        query = "SELECT entry FROM runs WHERE site = ? AND simulated = ?"
        return [files.from_json(entry, RunEntry) for (entry,) in self._db.execute(query, (site, simulated))]

    def events(self, site: str, simulated: bool) -> list[RunEvents]:
        rows = self._db.execute("SELECT folder, events FROM runs WHERE site = ? AND simulated = ?", (site, simulated))
        return [
            replace(files.from_json(zlib.decompress(packed), RunEvents), parts=self._parts_of(folder))
            for folder, packed in rows.fetchall()
        ]

    def _parts_of(self, folder: str) -> tuple[PartsSeen, ...]:
        digests = [sha256 for (sha256,) in self._db.execute("SELECT parts FROM readings WHERE folder = ?", (folder,))]
        for sha256 in set(digests) - self._parts.keys():
            [(packed,)] = self._db.execute("SELECT content FROM parts WHERE sha256 = ?", (sha256,))
            self._parts[sha256] = files.from_json(zlib.decompress(packed), PartsSeen)
        return tuple(self._parts[sha256] for sha256 in digests)

    def digest(self, folder: str) -> Digest:
        [(packed,)] = self._db.execute("SELECT digest FROM runs WHERE folder = ?", (folder,))
        return files.from_json(zlib.decompress(packed), Digest)

    def figures(self, folder: str) -> list[tuple[str, str, float]]:
        """Each domain's mean of each figure."""
        query = "SELECT domain, name, avg(gbyte_s) FROM figures WHERE folder = ? GROUP BY domain, name"
        return self._db.execute(query, (folder,)).fetchall()


def _entry(results: Results, events: RunEvents) -> RunEntry:
    return RunEntry(
        results.run,
        events.folder,
        "import" if results.imported else results.profile,
        results.started,
        results.ended,
        results.verdict,
        {rack: own.verdict for rack, own in results.racks.items()},
        sum(not item.status.good for item in results.diagnoses),
        events.is_signed,
        results.offset_s,
        f"signoff/{events.signers[-1].stem}.html" if events.signers else None,
        {word: tuple(item.part for item in items) for word, items in results.changes.by_word.items()}
        if results.changes
        else {},
        tuple(f"{item.part}: {item.cause}" for item in results.diagnoses if not item.status.good),
    )


def _digest(results: Results) -> Digest:
    failed = {name for name, rack in results.racks.items() if rack.verdict is Verdict.REJECTED}
    failed |= {
        name for f in results.findings if f.status is Status.FAIL and not f.racks for name in Place.of(f.where).members
    }
    return Digest(
        results.figures,
        results.assets,
        results.counts,
        frozenset(failed),
        results.changes,
        results.error_histories,
        results.votes,
    )
