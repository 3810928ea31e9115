"""The file beside a pinned site file, which holds everything that was agreed."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from rackcheck.model.errors import InputError
from rackcheck.store import files
from rackcheck.store.toml_tables import read_tables

_FORMAT = 1
_HEADING = "# What was agreed for this site, as `rackcheck criteria --pin` wrote it. Keep it with the site file.\n"


@dataclass(frozen=True)
class Pin:
    criteria: dict[str, Any]
    """The whole criteria."""
    own_criteria: dict[str, Any]
    """What the site's own criteria file said."""
    site: dict[str, Any] | None
    """The keys of the site file that decide a verdict. None where the pin did not record them."""

    @property
    def digest(self) -> str:
        """SHA-256 of the content, so that comments and line endings make no difference."""
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True, default=str).encode()).hexdigest()


def write(path: Path, pin: Pin, source: Path) -> None:
    tables = {"format": _FORMAT, "site": pin.site, "own_criteria": pin.own_criteria, "criteria": pin.criteria}
    files.write(path, _HEADING + tomlkit.dumps(tables), source=source)


def read(path: Path, digest: str | None) -> Pin:
    """Raises unless the file is the one that was pinned."""
    tables = read_tables(files.read_text(path, files.MAX_SETTINGS_BYTES), path)
    if tables.get("format", _FORMAT) != _FORMAT:
        raise InputError(f"{path}: written by a newer rackcheck; upgrade to read it")
    pin = Pin(tables.get("criteria", {}), tables.get("own_criteria", {}), tables.get("site", {}))
    if pin.digest != digest:
        raise InputError(f"{path}: it has been edited since it was pinned")
    return pin
