"""Keeps what the checks made of a long run's loads and large readings, so that `waive` need not read their output
again.

None of it depends on a waiver. It is only a cache: `score`, `sign` and `verify` never read it, and it is not sealed.
"""

import gzip
import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.checks.common.collective import Launch
from harness.checks.common.counters import Snapshot
from harness.checks.inventory.gpu_state import GpuReading
from harness.checks.scale_up.nvbandwidth import Copies
from harness.checks.scale_up.single_tray import TrayLaunch
from harness.checks.soak.burn import Burned
from harness.checks.soak.watch import Checksums
from harness.engine.judge import Contents
from harness.engine.judge_digest import judge_digest
from harness.model.finding import Finding
from harness.model.place import Place
from harness.model.step import StepRef
from harness.store import files
from harness.store.run_folder import RunFolder

FILE = "readings.cache.gz"
WORTH_KEEPING_BYTES = 32 * 2**20
_RESTS_ON = ("site.toml", "criteria.toml", "plan.json", "earlier.json", "visits.json")


_FORMAT = 3


@dataclass(frozen=True)
class _Counters:
    """A snapshot, in a form that JSON can hold."""

    counts: dict[str, list[tuple[tuple[str, str], int]]]
    gaps: list[Finding]
    rates: list[Finding]


@dataclass(frozen=True)
class _Line:
    """What was made of one place in a run or in one of its parents, by name. Only the kinds that are slow to read."""

    stamp: str
    depth: int
    format: int
    launches: dict[str, Launch] = field(default_factory=dict)
    burns: dict[str, Burned] = field(default_factory=dict)
    faults: dict[str, tuple[Finding, ...]] = field(default_factory=dict)
    glances: dict[str, Checksums] = field(default_factory=dict)
    counters: dict[str, _Counters] = field(default_factory=dict)
    copies: dict[str, Copies] = field(default_factory=dict)
    tray_launches: dict[str, dict[str, TrayLaunch]] = field(default_factory=dict)
    gpus: dict[str, GpuReading] = field(default_factory=dict)
    records: dict[str, list[str]] = field(default_factory=dict)
    """The keys of those that each rests on."""

    def add(self, name: str, value: object, records: list[str]) -> None:
        if isinstance(value, Launch):
            self.launches[name] = value
        elif isinstance(value, Copies):
            self.copies[name] = value
        elif isinstance(value, Burned):
            self.burns[name] = value
        elif isinstance(value, tuple) and all(isinstance(each, Finding) for each in value):
            self.faults[name] = value
        elif isinstance(value, Checksums):
            self.glances[name], self.records[name] = value, records
        elif isinstance(value, Snapshot):
            counts = {tray: list(own.items()) for tray, own in value.counts.items()}
            self.counters[name], self.records[name] = _Counters(counts, value.gaps, value.rates), records
        elif isinstance(value, GpuReading):
            self.gpus[name], self.records[name] = value, records
        elif isinstance(value, dict) and all(isinstance(each, TrayLaunch) for each in value.values()):
            self.tray_launches[name] = value

    def values(self) -> dict[str, object]:
        snapshots = {
            name: Snapshot({tray: dict(own) for tray, own in each.counts.items()}, each.gaps, each.rates)
            for name, each in self.counters.items()
        }
        of_loads = {**self.launches, **self.copies, **self.tray_launches, **self.burns, **self.faults}
        return {**of_loads, **self.glances, **self.gpus, **snapshots}


def keep(folder: RunFolder, contents: Contents) -> None:
    """To call after judging. A short run is quick to read again, and gets no cache."""
    chain = list(_chain(contents))
    if sum(sum(record.sizes) for each in chain for record in each.evidence.records.values()) < WORTH_KEEPING_BYTES:
        return
    with suppress(OSError):
        stamp, packed = _stamp(folder), []
        for depth, evidence in enumerate(each.evidence for each in chain):
            by_place: dict[Place, _Line] = defaultdict(partial(_Line, stamp, depth, _FORMAT))
            for (name, visit), (value, records) in evidence.assessments.items():
                if visit == evidence.visit.number:
                    by_place[StepRef.of(name).scope].add(name, value, list(records))
            packed += [gzip.compress(files.to_json(line, None), 1, mtime=0) for line in by_place.values()]
        files.write(folder.path / FILE, b"".join(packed), durable=False)


def recall(folder: RunFolder, contents: Contents) -> bool:
    """Whether it could. If any file that they rest on has been touched, or the cache is damaged, nothing is taken."""
    try:
        with gzip.open(folder.path / FILE) as file:
            lines = [files.from_json(text, _Line) for text in file]
    except (OSError, EOFError, zlib.error, ValueError):
        return False
    chain, stamp = list(_chain(contents)), _stamp(folder)
    if not lines or any((line.stamp, line.format) != (stamp, _FORMAT) or line.depth >= len(chain) for line in lines):
        return False
    for line in lines:
        evidence = chain[line.depth].evidence
        for name, value in line.values().items():
            records = {key: evidence.records[key] for key in line.records.get(name, ())}
            evidence.assessments[name, evidence.visit.number] = value, records
    return True


def discard(path: Path) -> None:
    (path / FILE).unlink(missing_ok=True)


def _chain(contents: Contents | None) -> Iterator[Contents]:
    while contents:
        yield contents
        contents = contents.parent


def _stamp(folder: RunFolder | None) -> str:
    digest = hashlib.sha256(judge_digest().encode())
    while folder:
        paths = [str(folder.path / name) for name in _RESTS_ON if (folder.path / name).exists()]
        paths += sorted(f"{parent}/{name}" for parent, _, names in os.walk(folder.path / "evidence") for name in names)
        for path in paths:
            status = os.lstat(path)
            digest.update(f"{status.st_size} {status.st_mtime_ns}\n".encode())
        folder = folder.parent
    return digest.hexdigest()
