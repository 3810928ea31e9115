"""A run's attachments: the files in `attachments/`, and their list in `attachments.json`."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from rackcheck.model.results import Attachment
from rackcheck.store import files

FOLDER, LIST = "attachments", "attachments.json"
_LONGEST_NAME = 100


@dataclass(frozen=True)
class _Attachments:
    attachments: tuple[Attachment, ...]
    format: int = 1


def _own(run: Path) -> tuple[Attachment, ...]:
    return files.read_json(run / LIST, _Attachments).attachments if (run / LIST).exists() else ()


def listed(run: Path) -> tuple[Attachment, ...]:
    """Oldest first. A retest has those of its parent too."""
    inherited = listed(run / "parent") if (run / "parent").is_dir() else ()
    return (*(replace(each, path=f"parent/{each.path}") for each in inherited), *_own(run))


def add(run: Path, source: Path, about: str, now: datetime) -> Attachment:
    """Copies a file in whole or not at all. The same file with the same words is kept once."""
    own, digest = _own(run), _sha256(source)
    if twin := next((each for each in own if (each.sha256, each.about) == (digest, about)), None):
        return twin
    # A run may be copied to a file system that ignores case.
    taken = {Path(each.path).name.lower() for each in own} | {each.name.lower() for each in run.glob(f"{FOLDER}/*")}
    path = f"{FOLDER}/{next(name for name in _names_for(source.name) if name.lower() not in taken)}"
    target = run / path
    target.parent.mkdir(exist_ok=True)
    try:
        files.copy(source, target)
        attachment = Attachment(path, about, target.stat().st_size, _sha256(target), now)
        files.write(run / LIST, files.to_json(_Attachments((*own, attachment))))
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    return attachment


def altered(run: Path) -> list[Attachment]:
    """The attachments whose file is gone, or is no longer what was attached."""
    return [each for each in listed(run) if not (run / each.path).is_file() or _sha256(run / each.path) != each.sha256]


def _names_for(name: str) -> Iterator[str]:
    """`field-diag.tar.gz`, then `field-diag-2.tar.gz` and so on: safe in a shell, a link and the seal."""
    stem, dot, suffixes = re.sub(r"[^A-Za-z0-9_.]+", "-", name).partition(".")
    stem = stem.strip("-") or "file"
    room = _LONGEST_NAME // 2
    endings = chain([""], (f"-{number}" for number in count(2)))
    return (f"{stem[:room]}{ending}{dot}{suffixes[-room:]}".rstrip(".") for ending in endings)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
