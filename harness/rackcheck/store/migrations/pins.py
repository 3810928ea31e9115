"""Pins of format 1, which hold only a digest of the criteria."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rackcheck.model.errors import InputError
from rackcheck.model.plan import Plan
from rackcheck.model.site import Site
from rackcheck.store import criteria_file, files
from rackcheck.store.migrations.settings import CriteriaOfFormat1
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.toml_tables import read_tables, validate

_RELEASED = Path(__file__).with_name("criteria-0.2.0")
"""The files that 0.2.0 shipped. Without edition-2.toml, they are those of 0.1.0. They must never change."""


def pinned_tables(site: Site, own_file: Path | None) -> dict[str, Any] | None:
    """The whole criteria that the site's digest stands for, if a release gave that digest for its criteria file."""
    own = read_tables(files.read_text(own_file, files.MAX_SETTINGS_BYTES), own_file) if own_file else {}
    own = {key.lower(): value for key, value in own.items() if key.lower() != "extends"}
    candidates = [own, *(criteria_file.merged(released, own) for released in _editions(site.generation))]
    for tables in candidates:
        with suppress(InputError):
            criteria = validate(CriteriaOfFormat1, tables, _RELEASED)
            if criteria.digest == site.pins.criteria:
                return criteria_file.tables_of(criteria)
    return None


def _editions(generation: str) -> Iterator[dict[str, Any]]:
    first = criteria_file.shipped_tables(generation, _RELEASED)
    yield first
    added = criteria_file.shipped_tables("edition-2", _RELEASED)
    for name in ("common", generation):
        first = criteria_file.merged(first, added[name])
    yield first | {"edition": 2}


def last_run_under(site: Site, runs: Path) -> Plan | None:
    """The plan of the site's latest run under the same pin. It shows the terms that the pin itself did not record."""
    started = {}
    for path in runs.glob("*/plan.json"):
        with suppress(InputError):
            folder = RunFolder(path.parent)
            scope = folder.scope()
            if not scope.rescored:
                started[folder] = scope.started
    for folder in sorted(started, key=lambda each: started[each], reverse=True):
        with suppress(InputError):
            then = folder.site()
            if (then.name, then.simulator is None) == (site.name, site.simulator is None):
                return folder.plan() if then.pins == site.pins else None
    return None
