"""Loads site and criteria files. A mistake gets a message with the file, the key and the mend."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from pydantic import ValidationError

from harness.model.criteria import Criteria
from harness.model.errors import InputError, suggest
from harness.model.plan import domains_of, nic_profile_of
from harness.model.schema import Table
from harness.model.site import Site
from harness.store import files

T = TypeVar("T", bound=Table)
GENERATIONS = ("gb200", "gb300", "rubin")


@dataclass(frozen=True)
class SiteFile:
    path: Path
    text: str
    site: Site
    criteria: Criteria

    def beside(self, relative: str) -> Path:
        return self.path.absolute().parent / Path(relative).expanduser()

    @property
    def runs(self) -> Path:
        return self.beside(self.site.runs)


def load_site(path: Path, text: str | None = None) -> SiteFile:
    text = files.read_text(path, files.MAX_SETTINGS_BYTES) if text is None else text
    site = parse(Site, text, path)
    criteria = (
        load_criteria(path.parent / Path(site.criteria).expanduser())
        if site.criteria
        else shipped_criteria(site.generation)
    )
    check_fit(site, criteria, path)
    return SiteFile(path, text, site, criteria)


def check_fit(site: Site, criteria: Criteria, path: Path) -> None:
    """What a site file can only get wrong in the light of its criteria."""
    if criteria.generation != site.generation:
        raise InputError(
            f"{path}: the criteria are for {criteria.generation}, and the site is {site.generation}; "
            "use that generation's"
        )
    if site.shape not in criteria.shapes:
        raise InputError(f"{path}: shape: unknown shape {site.shape!r}; {suggest(site.shape, criteria.shapes)}")
    if (profile := site.fabric.nic_profile) and profile not in criteria.nic_profiles:
        raise InputError(
            f"{path}: fabric.nic_profile: unknown profile {profile!r}; {suggest(profile, criteria.nic_profiles)}"
        )
    served = sorted(nic.gpu for nic in nic_profile_of(site, criteria).nics)
    gpus = criteria.hardware.gpus_per_tray
    if served != sorted(list(range(gpus)) * (len(served) // gpus)):
        raise InputError(f"{path}: fabric.nics: give each of GPUs 0 to {gpus - 1} the same number of NICs")
    if site.nightly.when_overdue == "reservation" and not site.nightly.reservation:
        raise InputError(f"{path}: nightly.reservation: name the reservation that overdue racks may use")
    racks = {rack.name: rack for rack in site.racks}
    for domain in domains_of(site):
        if len({(racks[name].unit, racks[name].planned) for name in domain.racks}) > 1:
            raise InputError(f"{path}: racks: give the racks of domain {domain.name} the same `unit` and `planned`")


def shipped_criteria(generation: str) -> Criteria:
    if generation.lower() not in GENERATIONS:
        raise InputError(f"unknown generation {generation!r}; {suggest(generation, GENERATIONS)}")
    path = files.shipped("criteria") / f"{generation.lower()}.toml"
    return _validate(Criteria, _shipped_tables(generation.lower()), path)


def _shipped_tables(name: str) -> dict[str, Any]:
    tables = tomllib.loads((files.shipped("criteria") / f"{name}.toml").read_text())
    return _merge(_shipped_tables(tables.pop("extends")), tables) if "extends" in tables else tables


def load_criteria(path: Path) -> Criteria:
    """A file that extends a shipped one, or a whole one such as a run folder holds."""
    tables = {key.lower(): value for key, value in _toml(files.read_text(path, files.MAX_SETTINGS_BYTES), path).items()}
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
    base = _shipped_tables(name)
    own = tables.get("limits", {})
    for key, limit in own.items() if isinstance(own, dict) else ():
        _check_limit(path, key, limit, base["limits"])
    # A whole file keeps its own values. A limit that a later rackcheck added is not among its run's checks.
    return _validate(Criteria, tables if whole else _merge(base, tables), path)


def _check_limit(path: Path, key: str, limit: object, shipped: dict[str, Any]) -> None:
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


def parse(kind: type[T], text: str, path: Path) -> T:
    return _validate(kind, _toml(text, path), path)


def _toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hints = {
            "\x00": "save it as UTF-8",
            "\u201c": "use straight quotes",
            "\xa0": "replace its no-break spaces",
            "```": "remove the ``` lines around it",
        }
        hint = next((mend for mark, mend in hints.items() if mark in text), "text values need quotes")
        raise InputError(f"{path}: not valid TOML: {error}; {hint}") from error


def _validate(kind: type[T], tables: dict[str, Any], path: Path) -> T:
    try:
        return kind.model_validate(tables)
    except ValidationError as error:
        # A list whose only entry is wrong is also reported as too short.
        faults = [fault for fault in error.errors() if fault["type"] != "too_short" or error.error_count() == 1]
        raise InputError("\n".join(f"{path}: {_explain(fault)}" for fault in faults[:10])) from error


def _explain(fault: Any) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    if fault["type"] == "missing":
        return f"{key}: it is required; add it"
    if key == "format":
        return "format: this rackcheck reads format 1; upgrade to read the file"
    said = (
        fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").replace("valid tuple", "list")
    )
    said = said.replace("a valid dictionary or instance of", "a table:")
    shown = (
        "" if fault["type"] == "value_error" or isinstance(fault["input"], dict | list) else f", not {fault['input']!r}"
    )
    return f"{key}: {said}{shown}" if key else f"{said}{shown}"
