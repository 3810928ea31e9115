"""JSON as tools print it: after a banner or a prompt, and in whatever shape they please."""

import json
import re
from typing import Any

_START, _DECODER = re.compile(r"^[ \t]*\{", re.M), json.JSONDecoder()


def first_object(text: str) -> dict[str, Any] | None:
    start = _START.search(text)
    try:
        return _DECODER.raw_decode(text, start.end() - 1)[0] if start else None
    except (ValueError, RecursionError):
        return None


def table(value: object, *keys: str) -> dict[str, Any]:
    """The object under a path of keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
