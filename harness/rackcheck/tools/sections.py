"""Runs one program for each of several devices in a single visit to a tray, and parts the output again."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from rackcheck.tools.script import script
from rackcheck.tools.signatures import ToolError, explain
from rackcheck.tools.text import Problems, last_words, unrecognised

T = TypeVar("T")

_EACH = """
items=$1; shift;
for item in $items; do echo "== $item"; "$@" "$item" 2>&1; code=$?; echo; echo "== exit $code"; done
"""
_SECTION = re.compile(r"^== (?!exit )(.+)\n((?:(?!== ).*+\n)*)== exit (\d{1,3})$", re.M)


def each_argv(items: list[str], *argv: str) -> tuple[str, ...]:
    """Runs `argv` with each item as its last word."""
    return script("each", _EACH, " ".join(items), *argv)


@dataclass(frozen=True, slots=True)
class Section(Generic[T]):
    value: T
    code: int
    last_words: str
    failure: ToolError | None = None


@dataclass(frozen=True, slots=True)
class Sections(Generic[T]):
    sections: dict[str, Section[T]]
    problems: Problems = ()


def parse(text: str, parse_one: Callable[[str], T], unread: Mapping[str, T] | None = None) -> Sections[T]:
    """Reads what stands between `== 0000:03:00.0` and `== exit 0`.

    `unread` gives, by the last word of their names, the value of sections that need no reading if they ended well.
    """
    sections = {}
    for name, body, code in _SECTION.findall(text):
        if unread and code == "0" and (value := unread.get(name.rpartition(" ")[2])):
            sections[name] = Section(value, 0, "")
        else:
            sections[name] = Section(parse_one(body), int(code), last_words(body), explain(body) if int(code) else None)
    return Sections(sections, () if sections else unrecognised(text, "one section for each device"))
