"""A run folder: the frozen plan, the evidence, and what was made of them."""

import fcntl
import gzip
import hashlib
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import IO

from rackcheck.model.criteria import Criteria
from rackcheck.model.earlier import Earlier
from rackcheck.model.errors import InputError
from rackcheck.model.plan import Plan, Scope
from rackcheck.model.results import Results
from rackcheck.model.site import Site
from rackcheck.model.step import JOB, Exit, ExitReason, Origin, Outcome, Output, Record, Visit
from rackcheck.model.waiver import Waiver
from rackcheck.store import attachments, criteria_file, files, seal, site_file
from rackcheck.store.migrations import runs as migrations
from rackcheck.store.migrations import waivers as old_waivers

REPORT = "report.html"
"""The page in a run folder or a certificate, without its signatures."""
_INPUTS = (
    "site.toml",
    "criteria.toml",
    "plan.json",
    "earlier.json",
    "waivers.json",
    "visits.json",
    "evidence",
    attachments.FOLDER,
    attachments.LIST,
    "parent",
)
_GZIP_FRAMING = 16 + zlib.MAX_WBITS
"""Tells zlib to expect gzip's header, and to check its trailer."""
_ROOM_FOR_FRAMING = 4096
"""A short text packs to more than twice its size, since gzip adds a header with the file's name."""


@dataclass(frozen=True)
class _Visits:
    visits: tuple[Visit, ...]
    site_file: str | None = None
    """Where the site file was, since paths in it are relative to that."""
    format: int = 1


@dataclass(frozen=True)
class _Waivers:
    waivers: tuple[Waiver, ...]
    format: int = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if not (path / "plan.json").is_file():
            raise InputError(f"{path}: not a run folder (it has no plan.json); give the folder that a run printed")
        return cls(path)

    @classmethod
    def create(
        cls, path: Path, plan: Plan, site_text: str, parent: "RunFolder | None" = None, site_path: Path | None = None
    ) -> "RunFolder":
        folder = cls(path)
        with files.new_folder(path):
            site_file.write_copy(path, site_text, site_path)
            if parent:
                parent.copy_inputs(path / "parent")
            own_criteria = site_path and plan.site.criteria and site_path.parent / Path(plan.site.criteria).expanduser()
            folder.freeze(plan, own_criteria or None)
        return folder

    def freeze(self, plan: Plan, criteria_source: Path | None = None) -> None:
        criteria = self.path / "criteria.toml"
        files.write(criteria, criteria_file.criteria_text(plan.criteria), source=criteria_source or criteria)
        if plan.earlier != Earlier():
            files.write(self.path / "earlier.json", files.to_json(plan.earlier, None))
        if plan.waivers:
            self.write_waivers(plan.waivers)
        self.write_scope(plan.scope)

    def write_scope(self, scope: Scope) -> None:
        files.write(self.path / "plan.json", files.to_json(scope))

    def copy_inputs(self, path: Path) -> "RunFolder":
        """Copies everything that judging reads, and none of the results."""
        if path.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{path}: it is inside the run itself; choose a folder outside")
        with files.new_folder(path):
            for source in (self.path / name for name in _INPUTS if (self.path / name).exists()):
                files.copy(source, path / source.name, self.is_durable)
        return RunFolder(path)

    @property
    def parent(self) -> "RunFolder | None":
        return RunFolder(self.path / "parent") if (self.path / "parent").is_dir() else None

    @cached_property
    def is_durable(self) -> bool:
        """Whether each step waits for the disk. A simulated step can be made again, in less time than the wait."""
        return not (self.path / "site.toml").exists() or self.site().simulator is None

    @property
    def is_sealed(self) -> bool:
        return (self.path / seal.SUMS).exists()

    def refuse_if_sealed(self, instead: str) -> None:
        if self.is_sealed:
            raise InputError(f"{self.path}: it is signed, and so cannot change; {instead}")

    @contextmanager
    def locked(self) -> Iterator[IO[str]]:
        refusal = f"{self.path}: another rackcheck is working on this run; wait for it"
        with exclusive(self.path / "site.toml", refusal) as lock:
            yield lock

    def plan(self) -> Plan:
        site, criteria = self.site(), self.criteria()
        earlier, waivers = Earlier(), _Waivers(())
        if (self.path / "earlier.json").exists():
            earlier = migrations.earlier(files.read_json(self.path / "earlier.json", Earlier), site)
        if (self.path / "waivers.json").exists():
            waivers = files.read_json(self.path / "waivers.json", _Waivers)
        newer_limits = criteria_file.newer_limits(criteria)
        return Plan(site, criteria, self.scope(), earlier, old_waivers.waivers(waivers.waivers), newer_limits)

    def criteria(self) -> Criteria:
        return criteria_file.frozen_criteria(self.path / "criteria.toml")

    def site(self) -> Site:
        return site_file.parse_site(files.read_text(self.path / "site.toml"), self.path / "site.toml")

    def scope(self) -> Scope:
        return files.read_json(self.path / "plan.json", Scope, migrations.plan_keys)

    def write_waivers(self, waivers: Iterable[Waiver]) -> None:
        files.write(self.path / "waivers.json", files.to_json(_Waivers(tuple(waivers))))

    def _visits(self) -> _Visits:
        path = self.path / "visits.json"
        return files.read_json(path, _Visits) if path.exists() else _Visits(())

    def visits(self) -> tuple[Visit, ...]:
        return self._visits().visits

    def site_file(self) -> Path:
        return Path(self._visits().site_file or self.path / "site.toml")

    def add_visit(self, visit: Visit, site_path: Path | None = None) -> None:
        """Records a visit, and removes the results until it ends, so that a crash leaves none that are out of date."""
        stored = self._visits()
        visits = _Visits((*stored.visits, visit), str(site_path.absolute()) if site_path else stored.site_file)
        files.write(self.path / "visits.json", files.to_json(visits))
        (self.path / "results.json").unlink(missing_ok=True)

    @property
    def has_results(self) -> bool:
        return (self.path / "results.json").is_file()

    def results(self) -> Results:
        """The results as they were stored, by whichever rackcheck judged the run then."""
        if not self.has_results:
            raise InputError(f"{self.path}: the run has no results yet; rackcheck resume or rackcheck score makes them")
        return migrations.results(files.read_json(self.path / "results.json", Results), self.plan)

    def stamp(self) -> str:
        """A text that changes whenever the run's results or signatures may have."""
        if self.has_results:
            paths = [self.path / "results.json", *sorted(self.path.glob("signoff/*.json*"))]
        else:
            paths = [*self.path.glob("*.json"), *sorted(self.path.glob("evidence/*"))]
        stats = [path.stat() for path in paths if path.exists()]
        return hashlib.sha256(repr([(each.st_mtime_ns, each.st_size) for each in stats]).encode()).hexdigest()

    def write_results(self, results: Results) -> None:
        files.write(self.path / "results.json", files.to_json(results, None if len(results.racks) > 16 else 1))

    def records(self) -> Iterator[Record]:
        """The stored steps. A record that cannot be read is left out, and so counts as not run."""
        for path in sorted((self.path / "evidence").rglob("*.json"), key=attrgetter("parts")):
            with suppress(InputError):
                yield migrations.record(files.read_json(path, Record))

    def record(self, outcome: Outcome, visit: int, origin: Origin | None = None, source: Path | None = None) -> Record:
        """Stores a step, one file a stream. With several hosts, each line starts with its own, as clush prints them."""
        streams = [
            "".join(_labelled(host, getattr(output, name)) for host, output in outcome.outputs.items())
            for name in ("stdout", "stderr")
        ]
        return self.record_streams(outcome, visit, [[text] if text else [] for text in streams], origin, source)

    def record_streams(
        self, outcome: Outcome, visit: int, streams: list[Iterable[str]], origin: Origin | None, source: Path | None
    ) -> Record:
        """`source` is the file that imported output was copied from."""
        exits = {host: output.exit for host, output in outcome.outputs.items()}
        record = Record(outcome.step, outcome.launched, outcome.started, outcome.ended, exits, visit, origin=origin)
        sizes = [
            _write_gzip(self._stream(record, name), pieces, self.is_durable, source)
            for name, pieces in zip(("out", "err"), streams, strict=True)
        ]
        record = replace(record, sizes=(sizes[0], sizes[1]))
        # The record comes last: without it, the step counts as not run.
        files.write(self.path / "evidence" / f"{record.step.key}.json", files.to_json(record, None), self.is_durable)
        return record

    def _stream(self, record: Record, name: str) -> Path:
        return self.path / f"evidence/{record.step.key}.{name}.gz"

    def outputs(self, record: Record) -> dict[str, Output]:
        try:
            out, err = (_unlabelled(self._whole(record, name), record.exits) for name in ("out", "err"))
        except OSError as error:
            return {host: Output(Exit(ExitReason.DAMAGED, note=str(error))) for host in record.exits}
        return {host: Output(end, out[host], err[host]) for host, end in record.exits.items()}

    def digest(self, record: Record) -> str:
        digest = hashlib.sha256()
        for name, size in zip(("out", "err"), record.sizes, strict=True):
            with suppress(OSError):
                digest.update(self._stream(record, name).read_bytes() if size else b"")
        return digest.hexdigest()

    def _whole(self, record: Record, name: str) -> str:
        if not (due := record.sizes[name == "err"]):
            return ""
        # In one call, which takes half the time that GzipFile does.
        inflate = zlib.decompressobj(_GZIP_FRAMING)
        with self._opened(record, name) as file:
            content = inflate.decompress(file.read(2 * due + _ROOM_FOR_FRAMING), due + 1)
            if len(content) != due or not inflate.eof or inflate.unused_data:
                raise EOFError
        return content.decode(errors="replace")

    def pieces(self, record: Record) -> Iterator[str]:
        if not (due := record.sizes[0]):
            return
        with self._opened(record, "out") as packed, gzip.GzipFile(fileobj=packed) as file:
            while due >= 0 and (piece := file.read(4 * files.MAX_LINE) + file.readline(files.MAX_LINE)):
                due -= len(piece)
                yield piece.decode(errors="replace")
            if due:
                raise EOFError

    @contextmanager
    def _opened(self, record: Record, name: str) -> Iterator[IO[bytes]]:
        path = self._stream(record, name)
        try:
            with path.open("rb") as file:
                yield file
        except (OSError, EOFError, zlib.error) as error:
            raise OSError(f"{path.relative_to(self.path)} is missing, or is not what was collected") from error


@contextmanager
def exclusive(path: Path, refusal: str, mode: int = fcntl.LOCK_EX) -> Iterator[IO[str]]:
    """Locks a file. The kernel holds the lock, over NFS too, so a crash cannot leave it behind."""
    with path.open("r+" if path.exists() else "a+") as file:
        for _ in range(10):
            with suppress(BlockingIOError):
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                break
            # `watch` takes the lock for a moment, to see whether it is free.
            time.sleep(0.02)
        else:
            raise InputError(refusal)
        yield file


def _write_gzip(path: Path, pieces: Iterable[str], durable: bool, source: Path | None) -> int:
    if pieces == []:
        return 0
    files.make_folder(path.parent)
    with files.create(path, source) as packed, gzip.GzipFile(path, "wb", 2, packed, mtime=0) as file:
        size = sum(file.write(piece.encode(errors="replace")) for piece in pieces)
    files.sync(path, durable)
    return size


def _labelled(host: str, text: str) -> str:
    if host == JOB or not text:
        return text
    return f"{host}: " + text.removesuffix("\n").replace("\n", f"\n{host}: ") + "\n"


def _unlabelled(text: str, hosts: Iterable[str]) -> dict[str, str]:
    """Splits a stream by host. Each host's lines are together and in order, so no loop over lines is needed."""
    texts = dict.fromkeys(hosts, "")
    if JOB in texts or not text:
        return {JOB: text} if JOB in texts else texts
    starts, start = dict[str, int](), 0
    for host in texts:
        if not starts and text.startswith(f"{host}: "):
            starts[host] = 0
        elif (found := text.find(f"\n{host}: ", start)) >= 0:
            start = starts[host] = found + 1
    for host, (start, end) in zip(starts, pairwise((*starts.values(), len(text))), strict=True):
        # Splitting and joining is quicker here than str.replace, which searches the text twice.
        texts[host] = "\n".join(text[start + len(host) + 2 : end].split(f"\n{host}: "))
    return texts
