"""Reads a TOML file into its model. A mistake gets a message with the file, the key and the fix."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from rackcheck.model.errors import InputError
from rackcheck.model.schema import Table

T = TypeVar("T", bound=Table)


def read_tables(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hints = {
            "\x00": "save it as UTF-8",
            "\u201c": "use straight quotes",
            "\xa0": "replace its no-break spaces",
            "```": "remove the ``` lines around it",
        }
        hint = next((fix for mark, fix in hints.items() if mark in text), "text values need quotes")
        raise InputError(f"{path}: not valid TOML: {error}; {hint}") from error


def validate(kind: type[T], tables: dict[str, Any], path: Path) -> T:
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
        return "format: this rackcheck reads formats 1 and 2; upgrade to read the file"
    said = (
        fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").replace("valid tuple", "list")
    )
    said = said.replace("a valid dictionary or instance of", "a table:")
    shown = (
        "" if fault["type"] == "value_error" or isinstance(fault["input"], dict | list) else f", not {fault['input']!r}"
    )
    return f"{key}: {said}{shown}" if key else f"{said}{shown}"
