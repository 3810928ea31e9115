"""Reading users' files and writing our own."""

import gzip
import json
import os
import re
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rackcheck.model.errors import InputError

T = TypeVar("T")

MAX_SETTINGS_BYTES = 16 * 2**20
MAX_TEXT_BYTES = 256 * 2**20
"""For output that is read whole. An nccl-tests log is read in pieces, and may be as large as MAX_LOG_BYTES."""
MAX_LOG_BYTES = 64 * 2**30
MAX_LINE = 2**20
_SHORTEST_MEAN_LINE, _MOST_GROWTH = 3, 200
_BEING_WRITTEN = re.compile(r"\..+\.\d+\.partial")
"""The name under which `write` fills a file. No attachment's name begins with a dot."""


def shipped(name: str) -> Path:
    """`criteria` or `runbooks`: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parents[1] / name


def runbooks() -> dict[str, str]:
    """The Markdown page of each cause, by name."""
    return {
        path.stem: path.read_text(encoding="utf-8") for path in sorted((shipped("runbooks") / "causes").glob("*.md"))
    }


def pieces(path: Path, limit: int = MAX_LOG_BYTES) -> Iterator[str]:
    """A file's text, gzipped or not, in pieces that end at the end of a line."""
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        size = path.stat().st_size
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            read = 0
            while size <= limit and (piece := file.read(MAX_LINE)):
                rest = file.readline(MAX_LINE)
                if not read and piece.startswith("{") and "\n" not in piece:
                    # JSON that was saved without indentation is all one line.
                    rest += file.read(min(limit, MAX_TEXT_BYTES))
                    limit = min(limit, MAX_TEXT_BYTES)
                elif len(rest) + len(piece) - piece.rfind("\n") > MAX_LINE + 1:
                    raise InputError(f"{path}: a line is longer than {MAX_LINE:,} characters")
                read += len(piece) + len(rest)
                if piece.count("\n") > MAX_LINE // _SHORTEST_MEAN_LINE:
                    raise InputError(f"{path}: a megabyte of it is nearly all empty lines, which no tool prints")
                if opener is gzip.open and read > max(_MOST_GROWTH * path.stat().st_size, MAX_SETTINGS_BYTES):
                    raise InputError(
                        f"{path}: it unpacks to over {_MOST_GROWTH} times its size; unzip it if that is meant"
                    )
                size = max(size, read)
                yield piece + rest
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if size > limit:
        raise InputError(f"{path}: larger than the limit of {limit // 2**20:,} MiB for this kind of file")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return "".join(pieces(path, limit))


def write(path: Path, content: str | bytes, durable: bool = True, source: Path | None = None) -> None:
    """Writes a file whole or not at all, so that neither a crash nor a reader ever meets half a file.

    Nobody can read it who cannot read `source`, from which its content was copied.
    """
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with create(partial, source) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        sync(partial, durable)
        partial.replace(path)
        sync(path.parent, durable)
    finally:
        partial.unlink(missing_ok=True)


def rewrite(path: Path, text: str) -> None:
    """Writes a file of the user's, which keeps its permissions."""
    target = path.resolve()
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    write(target, text, source=target)
    if mode is not None:
        target.chmod(mode)


def create(path: Path, source: Path | None = None) -> IO[bytes]:
    """Opens a new file for writing. Nobody can read it who cannot read `source`."""
    if source is None or not source.exists():
        return path.open("wb")
    mode = _mode_for_copy(source.stat(), path.parent.stat()) & 0o666
    path.unlink(missing_ok=True)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def _mode_for_copy(source: os.stat_result, folder: os.stat_result) -> int:
    """The owner keeps every right. A copy that belongs to another group gives that group only what everyone had."""
    group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    of_others = source.st_mode & stat.S_IRWXO
    of_group = source.st_mode & stat.S_IRWXG if group == source.st_gid else of_others << 3
    return stat.S_IRWXU | of_group | of_others


def sync(path: Path, durable: bool = True) -> None:
    """Waits until a file's content, or a folder's list of names, has reached the disk."""
    if not durable:
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Makes a folder and those above it, so that a power cut loses none of them."""
    if not path.is_dir():
        make_folder(path.absolute().parent)
        path.mkdir(exist_ok=True)
        sync(path.absolute().parent)


def copy(source: Path, target: Path, durable: bool = True) -> None:
    """Copies a file or a folder, and makes nothing more readable than it was. It stops at the first error."""
    if source.is_dir():
        make_folder(target)
        target.chmod(target.stat().st_mode & (_mode_for_copy(source.stat(), target.parent.stat()) | stat.S_ISGID))
        for child in source.iterdir():
            # A run that is still going may be half-way through a write.
            if not _BEING_WRITTEN.fullmatch(child.name):
                copy(child, target / child.name, durable)
    else:
        with source.open("rb") as original, create(target, source) as file:
            shutil.copyfileobj(original, file)
    sync(target, durable)


@contextmanager
def new_folder(path: Path) -> Iterator[None]:
    """Fills a folder whole or not at all, so that the same command can be given again after a full disk."""
    refuse_if_used(path)
    make_folder(path)
    try:
        yield
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


def refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path}: it already exists; give --out a new folder")


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def to_json(value: object, indent: int | None = 1) -> bytes:
    return _adapter(type(value)).dump_json(value, indent=indent, by_alias=True) + b"\n"


def from_json(text: bytes, kind: type[T]) -> T:
    value: T = _adapter(kind).validate_json(text)
    return value


def read_json(path: Path, kind: type[T], migrate: Callable[[dict[str, Any]], dict[str, Any]] | None = None) -> T:
    """`migrate` is for a file whose older keys do not fit today's type."""
    try:
        text = path.read_bytes()
        if migrate:
            # Whatever is not an object of the right shape is left for the type to refuse.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                text = json.dumps(migrate(json.loads(text))).encode()
        value = from_json(text, kind)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path}: damaged, or from a newer rackcheck ({'.'.join(map(str, first['loc']))} {first['msg']})"
        ) from error
    if not 1 <= getattr(value, "format", 1) <= _newest_format(kind):
        raise InputError(f"{path}: written by a newer rackcheck; upgrade to read it")
    return value


def _newest_format(kind: Any) -> int:
    """The format that this rackcheck writes is the default of the type's `format` field."""
    field = kind.__dataclass_fields__.get("format")
    return int(field.default) if field else 1
