"""Criteria files: the shipped ones in each edition, and a site's own that extend them."""

import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from harness.model.criteria import NEWEST_EDITION, Criteria
from harness.model.errors import InputError, suggest
from harness.store import files
from harness.store.toml_tables import read_tables, validate

GENERATIONS = ("gb200", "gb300", "rubin")


def shipped_criteria(generation: str, edition: int = NEWEST_EDITION) -> Criteria:
    if generation.lower() not in GENERATIONS:
        raise InputError(f"unknown generation {generation!r}; {suggest(generation, GENERATIONS)}")
    path = files.shipped("criteria") / f"{generation.lower()}.toml"
    return validate(Criteria, _edition_tables(generation.lower(), edition), path)


def _edition_tables(generation: str, edition: int) -> dict[str, Any]:
    """The first edition's tables, with what each later edition up to this one adds.

    A released edition never changes.
    """
    tables = _shipped_tables(generation)
    for number in range(2, edition + 1):
        added = tomllib.loads((files.shipped("criteria") / f"edition-{number}.toml").read_text(encoding="utf-8"))
        tables = _merge(_merge(tables, added.get("common", {})), added.get(generation, {}))
    return tables | {"edition": edition}


def _shipped_tables(name: str) -> dict[str, Any]:
    tables = tomllib.loads((files.shipped("criteria") / f"{name}.toml").read_text(encoding="utf-8"))
    return _merge(_shipped_tables(tables.pop("extends")), tables) if "extends" in tables else tables


def load_criteria(path: Path, edition: int = NEWEST_EDITION) -> Criteria:
    """A file that extends a shipped one, or a whole one such as a run folder holds.

    One that extends builds on `edition`, unless it names its own.
    """
    tables = {
        key.lower(): value for key, value in read_tables(files.read_text(path, files.MAX_SETTINGS_BYTES), path).items()
    }
    whole = "extends" not in tables and "hardware" in tables
    name = str(tables.pop("extends", tables.get("generation", ""))).lower().removesuffix(".toml")
    if name not in GENERATIONS:
        raise InputError(
            f'{path}: extends: name the generation that it builds on, as in extends = "gb300"; '
            f"{suggest(name, GENERATIONS)}"
        )
    if str(tables.get("generation", name)).lower() != name:
        raise InputError(
            f"{path}: extends: a {tables['generation']} file cannot extend {name}; extend its own generation"
        )
    edition = tables.get("edition", 1 if whole else edition)
    if edition not in range(1, NEWEST_EDITION + 1):
        raise InputError(f"{path}: edition: this rackcheck has editions 1 to {NEWEST_EDITION}, not {edition!r}")
    base = _edition_tables(name, int(edition))
    own = tables.get("limits", {})
    for key, limit in own.items() if isinstance(own, dict) else ():
        _check_limit(path, key, limit, base["limits"])
    # A whole file keeps its own values. A limit that a later rackcheck added is not among its run's checks.
    return validate(Criteria, tables if whole else _merge(base, tables), path)


def _check_limit(path: Path, key: str, limit: object, shipped: dict[str, Any]) -> None:
    if key not in shipped and key in _edition_tables(GENERATIONS[0], NEWEST_EDITION)["limits"]:
        raise InputError(f'{path}: limits."{key}": it is from a later edition; set edition = {NEWEST_EDITION}')
    if key not in shipped:
        raise InputError(f'{path}: limits: unknown limit {key!r}; {suggest(key, shipped)} Write it as [limits."NAME"]')
    if not isinstance(limit, dict):
        raise InputError(f'{path}: limits."{key}": it must be a table with `fail`, `source` and `basis`')
    given, usual = {name.lower(): value for name, value in limit.items()}, shipped[key]
    units = {usual["unit"]}
    if usual["unit"] in ("% of link rate", "% of NIC rate", "% of bound"):
        units.add("GB/s")
    if given.get("unit", usual["unit"]) not in units:
        raise InputError(f'{path}: limits."{key}".unit: use {" or ".join(map(repr, sorted(units)))}')
    changed = any(given.get(name, usual.get(name)) != usual.get(name) for name in ("fail", "warn", "unit"))
    if changed and not {"source", "basis"} <= given.keys():
        raise InputError(f'{path}: limits."{key}": a changed limit needs its own `source` and `basis`')


def _merge(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        key = key.lower() if key.lower() in base else key
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        # A limit in a new unit keeps none of the old numbers.
        if both and value.get("unit", base[key].get("unit")) != base[key].get("unit"):
            merged[key] = {"weight": base[key].get("weight", 0)} | value
        else:
            merged[key] = _merge(base[key], value) if both else value
    return merged


def criteria_text(criteria: Criteria) -> str:
    return tomlkit.dumps(criteria.model_dump(mode="json", exclude_none=True))


def extending_text(criteria: Criteria, limits: dict[str, dict[str, Any]]) -> str:
    """A file that extends the shipped criteria with all that these have of their own, and then with `limits`."""
    shipped = shipped_criteria(criteria.generation, criteria.edition)
    own = _changed(*(each.model_dump(mode="json", exclude_none=True) for each in (shipped, criteria)))
    own["limits"] = {
        name: criteria.limits[name].model_dump(mode="json", exclude_none=True) for name in own.get("limits", ())
    }
    return tomlkit.dumps({"extends": criteria.generation} | own | {"limits": own["limits"] | limits})


def _changed(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changed(base[key], value) if isinstance(value, dict) and key in base else value
        for key, value in own.items()
        if base.get(key) != value
    }
