"""Reads and writes criteria files, and refuses a floor that no healthy rack could reach."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import tomlkit

from rackcheck.model.criteria import GIGABYTES_IN, Criteria, Limit, Published
from rackcheck.model.errors import InputError, suggest
from rackcheck.store import files
from rackcheck.store.migrations import settings as migrations
from rackcheck.store.toml_tables import read_tables, validate

GENERATIONS = ("gb200", "gb300", "rubin")
_SHARES_OF_A_RATE = ("% of link rate", "% of line rate", "% of NIC rate", "% of bound")


@cache
def shipped_criteria(generation: str) -> Criteria:
    if generation.lower() not in GENERATIONS:
        raise InputError(f"unknown generation {generation!r}; {suggest(generation, GENERATIONS)}")
    return validate(Criteria, shipped_tables(generation.lower()), files.shipped("criteria"))


def shipped_tables(name: str, folder: Path | None = None) -> dict[str, Any]:
    """A shipped file's tables, with those of the file that it extends."""
    path = (folder or files.shipped("criteria")) / f"{name}.toml"
    tables = tomllib.loads(path.read_text(encoding="utf-8"))
    return merged(shipped_tables(tables.pop("extends"), folder), tables) if "extends" in tables else tables


@cache
def published_figures(generation: str) -> dict[str, Published]:
    tables = shipped_tables("published").get(generation, {})
    return {name: Published.model_validate(table) for name, table in tables.items()}


def frozen_criteria(path: Path) -> Criteria:
    """The whole criteria in a run folder or a certificate, as they were when it was made."""
    tables = read_tables(files.read_text(path, files.MAX_SETTINGS_BYTES), path)
    return validate(migrations.kind_of_frozen(tables), tables, path)


def newer_limits(criteria: Criteria) -> dict[str, Limit]:
    """The shipped limits that these criteria lack."""
    shipped = shipped_criteria(criteria.generation).limits
    return {name: limit for name, limit in shipped.items() if name not in criteria.limits}


def own_tables(path: Path) -> dict[str, Any]:
    """What a user's criteria file says."""
    tables = read_tables(files.read_text(path, files.MAX_SETTINGS_BYTES), path)
    tables = {key.lower(): value for key, value in tables.items()}
    return migrations.own_tables(migrations.with_compute_repeated(tables) if _is_whole(tables) else tables)


def _is_whole(tables: dict[str, Any]) -> bool:
    return "extends" not in tables and "hardware" in tables


def load_criteria(path: Path) -> Criteria:
    """A user's file that extends a shipped one, or a whole one such as a run folder holds."""
    tables = own_tables(path)
    is_whole = _is_whole(tables)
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
    shipped = shipped_tables(name)
    if isinstance(limits := tables.get("limits"), dict):
        tables["limits"] = {key: _own_limit(path, key, limit, shipped["limits"]) for key, limit in limits.items()}
    return completed(tables, path) if is_whole else validate(Criteria, merged(shipped, tables), path)


def completed(whole: dict[str, Any], path: Path) -> Criteria:
    """Whole criteria, which keep their own values and take the shipped ones for whatever is newer than they."""
    tables = shipped_tables(str(whole.get("generation")).lower())
    for key, own in whole.items():
        both_are_tables = isinstance(own, dict) and isinstance(tables.get(key), dict)
        tables[key] = tables[key] | own if both_are_tables else own
    return validate(Criteria, tables, path)


def _own_limit(path: Path, key: str, limit: object, shipped: dict[str, Any]) -> dict[str, Any]:
    """A limit of a user's file, checked. A rate is put in the unit that its check measures in."""
    if key not in shipped:
        raise InputError(f'{path}: limits: unknown limit {key!r}; {suggest(key, shipped)} Write it as [limits."NAME"]')
    if not isinstance(limit, dict):
        raise InputError(f'{path}: limits."{key}": it must be a table with `fail`, `source` and `basis`')
    given, usual = {name.lower(): value for name, value in limit.items()}, shipped[key]
    unit = given.get("unit", usual["unit"])
    is_rate = usual["unit"] in (*GIGABYTES_IN, *_SHARES_OF_A_RATE)
    units = dict.fromkeys((usual["unit"], *GIGABYTES_IN)) if is_rate else [usual["unit"]]
    if not isinstance(unit, str) or unit not in units:
        raise InputError(f'{path}: limits."{key}".unit: use {" or ".join(map(repr, units))}')
    changed = any(given.get(name, usual.get(name)) != usual.get(name) for name in ("fail", "warn", "unit"))
    if changed and not {"source", "basis"} <= given.keys():
        raise InputError(f'{path}: limits."{key}": a changed limit needs its own `source` and `basis`')
    if unit == usual["unit"]:
        return limit
    if not given.keys() & {"fail", "warn"}:
        raise InputError(f'{path}: limits."{key}": a limit in another unit needs its own `fail` or `warn`')
    if usual["unit"] in _SHARES_OF_A_RATE:
        return limit
    converted = validate(Limit, given, path).scaled(0, usual["unit"])
    return given | converted.model_dump(include={"unit", "fail", "warn"})


def merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    tables = dict(base)
    for key, value in own.items():
        key = key.lower() if key.lower() in base else key
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        # A limit in a new unit keeps none of the old numbers.
        if both and value.get("unit", base[key].get("unit")) != base[key].get("unit"):
            tables[key] = {"weight": base[key].get("weight", 0)} | value
        else:
            tables[key] = merged(base[key], value) if both else value
    return tables


def criteria_text(criteria: Criteria) -> str:
    return tomlkit.dumps(tables_of(criteria))


def tables_of(criteria: Criteria) -> dict[str, Any]:
    return criteria.model_dump(mode="json", exclude_none=True)


def extending_text(criteria: Criteria, limits: dict[str, dict[str, Any]]) -> str:
    """A file that extends the shipped criteria with all that these have of their own, and then with `limits`."""
    whole = migrations.own_tables(migrations.with_compute_repeated(tables_of(criteria)))
    own = _changed(tables_of(shipped_criteria(criteria.generation)), whole)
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


def flat(tables: object, path: str = "") -> dict[str, object]:
    """Nested tables as one, by dotted key."""
    if not isinstance(tables, dict):
        return {path.lstrip("."): tables}
    return {name: leaf for key, own in tables.items() for name, leaf in flat(own, f"{path}.{key}").items()}


_ON_NVLINK = {
    **dict.fromkeys(("scale-up.alltoall", "scale-up.all-gather", "scale-up.reduce-scatter", "scale-up.sendrecv"), 1),
    **dict.fromkeys(("scale-up.pair-one-way", "scale-up.bisect", "scale-out.mixed-all-gather"), 1),
    # With reduction in the switches, all_reduce's busbw can come near twice the rate of the links.
    **dict.fromkeys(("scale-up.all-reduce", "scale-out.mixed-all-reduce", "scale-up.pair-both-ways"), 2),
}
"""The most that each figure can be, as a multiple of the rate of one GPU's links."""
_ON_THE_NICS = {
    "scale-out.rail-split": 1,
    # Between two racks, half of what a GPU sends stays on NVLink.
    **dict.fromkeys(("scale-out.alltoall", "scale-out.alltoall-across-units", "scale-out.alltoall-large"), 2),
}
"""The same, as a multiple of one GPU's scale-out rate."""


def refuse_floors_out_of_reach(criteria: Criteria, nic_gbit_s: float, nics_per_gpu: float, path: Path) -> None:
    hardware = criteria.hardware
    links_gbyte_s, nics_gbyte_s = hardware.links_per_gpu * hardware.link_gbyte_s, nic_gbit_s / 8
    of_links, of_nics = "hardware.link_gbyte_s", "fabric.nic_gbit_s"

    def refuse(name: str, most_gbyte_s: float, whole_gbyte_s: float, rate_key: str) -> None:
        """`whole_gbyte_s` is the rate that a share of 100% stands for."""
        limit = criteria.limits.get(name)
        if limit is None or limit.fail is None:
            return
        floor_gbyte_s = limit.scaled(whole_gbyte_s).fail or 0
        if floor_gbyte_s > round(most_gbyte_s, 2):
            raise InputError(
                f'{path}: limits."{name}": no rack can reach a floor of {limit.fail:g} {limit.unit}, since the '
                f"hardware carries at most {most_gbyte_s:g} GB/s, which is {8 * most_gbyte_s:g} Gb/s. Check its "
                f"unit; or if the hardware is faster, set {rate_key}"
            )

    refuse("nvlink.link-rate", hardware.link_gbyte_s, hardware.link_gbyte_s, of_links)
    refuse("links.bandwidth", nics_gbyte_s / nics_per_gpu, nics_gbyte_s / nics_per_gpu, of_nics)
    for name, times in _ON_NVLINK.items():
        refuse(name, times * links_gbyte_s, links_gbyte_s, of_links)
    for name, times in _ON_THE_NICS.items():
        refuse(name, times * nics_gbyte_s, times * nics_gbyte_s, of_nics)
