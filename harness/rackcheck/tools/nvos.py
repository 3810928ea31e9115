"""`nv show ... -o json` on a switch tray.

No real output is public. These shapes come from NVIDIA's manuals and client code, so whatever differs from them is
reported as a problem, never guessed at.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rackcheck.tools.text import (
    Code,
    Problem,
    Problems,
    first_object,
    lacking,
    number,
    table,
    tells_of_a_fault,
    unrecognised,
)

T = TypeVar("T")
_CONFIGURED = "CONTROL_PLANE_STATE_CONFIGURED"
UNEXPLAINED = "status Not OK"
"""Stands for the issues of a switch tray that says it has some, and lists none. One may be a leak."""


def argv(*words: str) -> tuple[str, ...]:
    return ("nv", "show", *words, "-o", "json")


@dataclass(frozen=True, slots=True)
class Shown(Generic[T]):
    value: T
    problems: Problems = ()


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    gpus: int
    health: str


@dataclass(frozen=True, slots=True)
class Port:
    faults: tuple[str, ...]
    gbit_s: float | None


def parse_cluster(text: str) -> Shown[tuple[str, str]]:
    """`{"state": "enabled", "nmxc-conn": "up"}`, as the state and the connection."""

    def read(shown: dict[str, Any]) -> tuple[str, str] | None:
        state = _word(shown.get("state"))
        connection = _word(shown.get("nmxc-conn"))
        is_known = state == "disabled" or (state == "enabled" and _is_known(connection, "up"))
        return (state, connection) if is_known else None

    return _parse(text, "cluster", read, ("", ""), 'known "state" and "nmxc-conn"')


def parse_apps(text: str) -> Shown[tuple[str, ...]]:
    """`{"nmx-controller": {"status": "ok", "addition-info": "CONTROL_PLANE_STATE_CONFIGURED"}}`, as its faults."""

    def read(shown: dict[str, Any]) -> tuple[str, ...] | None:
        controller = table(shown, "nmx-controller")
        info = controller.get("addition-info", controller.get("additional-info"))
        if "status" not in controller or info is None:
            return None
        states = (_word(table(shown, app).get("status")) for app in shown)
        if not all(_is_known(state, "ok") for state in states) or not _is_known(str(info or "not"), _CONFIGURED):
            return None
        faults = [f"{app} is {state}" for app in shown if (state := _word(table(shown, app).get("status"))) != "ok"]
        if info != _CONFIGURED:
            faults.append(f"the control plane is {info or 'not configured'}")
        # An `ok` controller can still give a reason, such as a missing chassis mapping.
        return (*faults, *([str(controller["reason"])] if controller.get("reason") else []))

    return _parse(text, "cluster apps", read, (), '"nmx-controller" with a known "status" and "addition-info"')


def parse_health(text: str) -> Shown[tuple[str, ...]]:
    """`{"status": "Not OK", "issues": {"LEAKAGE-1": {"issue": "detected leakage"}}}`, as its issues."""

    def read(shown: dict[str, Any]) -> tuple[str, ...] | None:
        status, listed = _word(shown.get("status")), shown.get("issues") or {}
        if status not in ("ok", "not ok") or not isinstance(listed, dict):
            return None
        issues = tuple(f"{name}: {table(issue).get('issue', issue)}" for name, issue in listed.items())
        if is_leak(json.dumps(shown)) and not any(map(is_leak, issues)):
            # It speaks of leaks somewhere that rackcheck does not know how to read.
            return None
        return issues or (() if status == "ok" else (UNEXPLAINED,))

    return _parse(text, "system health", read, (), 'known "status" and "issues"')


def is_leak(issue: str) -> bool:
    """Whether one of `parse_health`'s issues is from a leak sensor."""
    return "leak" in issue.lower()


def parse_partitions(text: str) -> Shown[tuple[Partition, ...]]:
    """`{"32766": {"name": "Default Partition", "num-gpus": "72", "health": "healthy"}}`."""

    def read(shown: dict[str, Any]) -> tuple[Partition, ...] | None:
        partitions = []
        for key in shown:
            entry = table(shown, key)
            if (gpus := number(entry.get("num-gpus"))) is None or not _is_known(_word(entry.get("health")), "healthy"):
                return None
            partitions.append(Partition(str(entry.get("name", key)), int(gpus), _word(entry["health"])))
        return tuple(partitions)

    return _parse(text, "sdn partition", read, (), '"num-gpus" and known "health"')


def parse_ports(text: str) -> Shown[dict[str, Port]]:
    """`{"acp1": {"link": {"state": {"up": {}}, "speed": "400G", "logical-state": "Active"}}}`: the access ports."""

    def read(shown: dict[str, Any]) -> dict[str, Port] | None:
        ports = {}
        for name in filter(re.compile(r"acp\d+").fullmatch, shown):
            link = table(shown, name, "link")
            if not _word(link.get("state")):
                return None
            # `up` can stand beside a physical state of Polling.
            good = {"state": "up", "logical-state": "active", "physical-state": "linkup"}
            if not all(_is_known(_word(link[key]), good[key]) for key in good if key in link):
                return None
            faults = tuple(f"{key} {_word(link[key])}" for key in good if key in link and _word(link[key]) != good[key])
            ports[name] = Port(faults, number(str(link.get("speed")).upper().removesuffix("G")))
        return ports or None

    return _parse(text, "interface", read, {}, '"acp" ports whose "link" has known states')


def parse_firmware(text: str) -> Shown[dict[str, str]]:
    """`{"ASIC": {"actual-firmware": "35.2014.1660"}}`, as the version of each component. `N/A` is no version."""

    def read(shown: dict[str, Any]) -> dict[str, str] | None:
        versions = {name: table(shown, name).get("actual-firmware") for name in shown}
        return {name: str(version) for name, version in versions.items() if version and version != "N/A"} or None

    return _parse(text, "platform firmware", read, {}, '"actual-firmware"')


def parse_serial(text: str) -> Shown[str]:
    """`{"product-name": "N5110_LD", "serial-number": "MT2416X00000"}`."""
    return _parse(
        text, "platform", lambda shown: _word(shown.get("serial-number")).upper() or None, "", '"serial-number"'
    )


BY_KEY: dict[str, Callable[[str], Shown[Any]]] = {
    r'"nmxc-conn"': parse_cluster,
    r'"nmx-controller"': parse_apps,
    r'"num-gpus"': parse_partitions,
    r'"acp\d+"': parse_ports,
    r'"actual-firmware"': parse_firmware,
    r'"serial-number"': parse_serial,
    r'"status"\s*:\s*"(?:Not )?OK"': parse_health,
}
"""The parser of each `nv show`, by a pattern that only its output has."""


def _is_known(state: str, good: str) -> bool:
    return state == good or tells_of_a_fault(state)


def _parse(text: str, what: str, read: Callable[[dict[str, Any]], T | None], nothing: T, sought: str) -> Shown[T]:
    shown = first_object(text)
    if shown is None:
        return Shown(nothing, unrecognised(text, f"the JSON of nv show {what}"))
    if not shown:
        return Shown(nothing, (Problem(Code.INCOMPLETE, f"nv show {what} gave an empty object", sought),))
    if (value := read(shown)) is None:
        return Shown(nothing, lacking(f"{sought} in nv show {what}"))
    return Shown(value)


def _word(value: object) -> str:
    """A state written as `"up"`, `{"up": {}}` or `{"state": "up"}`."""
    if isinstance(value, dict):
        value = value.get("state", next(iter(value)) if len(value) == 1 else None)
    return value.strip().lower() if isinstance(value, str) else ""
