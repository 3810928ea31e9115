"""Cleans and reads what programs print, as text or as JSON."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Any


class Code(StrEnum):
    INCOMPLETE = "incomplete"
    WRONG_VALUES = "wrong-values"
    RANKS_ALONE = "ranks-alone"
    SOCKET_TRANSPORT = "socket-transport"
    TOOL_ERROR = "tool-error"
    UNRECOGNISED = "unrecognised"


@dataclass(frozen=True, slots=True)
class Problem:
    code: Code
    message: str
    sought: str = ""
    """The key or the line that the parser did not find. Such output is not understood, and proves nothing."""


Problems = tuple[Problem, ...]

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# srun --label; mpirun --tag-output (Open MPI 4 and 5, MPICH); clush and pdsh.
PREFIX = (
    r"(?:[ \t]*+\d{1,7}:(?: |$)|\[[^\]\s]{1,80}\]<std(?:out|err)>:|\[\d{1,7}\] (?! *\")"
    r"|[A-Za-z0-9][\w.-]{0,127}+:(?: |$))"
)
# A Markdown quotation; kubectl's --prefix; the clock of ts, kubectl, a CI job or mpirun --timestamp-output.
_MARGIN = re.compile(
    r"^[ \t]*+(?:>(?: |$)|\[pod/[^\]\s]{1,300}\] "
    r"|\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:[A-Z][a-z]{2} ){1,2} ?\d\d? )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
    r"(?:Z| ?[-+]\d\d:?\d\d| UTC)?"
    r"(?:(?: \d{4})?\]?(?:<std(?:out|err)>:|(?=\[[^\]\s]{1,80}\]<std))|(?: \d{4}\]|\])?:?(?: |$))){1,4}",
    re.M,
)
_PREFIXED = re.compile(rf"^({PREFIX})(.*)", re.M)
_CLUSH_BLOCK = re.compile(r"^-{15}\n([\w.-]+)\n-{15}\n", re.M)


def clean(text: str) -> str:
    """Text without colour codes, carriage returns or the no-break spaces of a web page."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\r" in text:
        text = text.replace("\r", "")
    return text.replace("\xa0", " ")


def without_margin(text: str) -> str:
    """Text without the timestamps or quotation marks that were put in front of its lines."""
    return _MARGIN.sub("", text)


def by_label(text: str) -> dict[str, str]:
    """The output of each host or task, without its prefix. Text that has no prefixes comes back under ""."""
    if len(blocks := _CLUSH_BLOCK.split(text)) > 1:
        return dict(zip(blocks[1::2], blocks[2::2], strict=True))
    prefixed = _PREFIXED.findall(text)
    # The rest may be a shell prompt, or the launcher's own messages.
    if len(prefixed) <= 0.6 * sum(1 for line in text.split("\n") if line.strip()):
        return {"": text}
    lines: dict[str, list[str]] = {}
    for prefix, line in prefixed:
        lines.setdefault(re.sub(r"<std\w+>", "", prefix).strip(" \t:[]"), []).append(line)
    for launcher in ("srun", "slurmstepd", "clush", "Warning"):
        lines.pop(launcher, None)
    return {label: "\n".join(own) + "\n" for label, own in lines.items()} or {"": text}


_NUMBER = re.compile(r"\s*([-+]?\d{1,30}(?:\.\d*)?(?:[eE][-+]?0?[12]?\d{1,2})?)\s*")


def number(text: object) -> float | None:
    """A finite number, or None for `N/A` and the like."""
    found = _NUMBER.fullmatch(str(text))
    value = float(found[1]) if found else None
    return value if value is not None and abs(value) < 1e300 else None


def bit_error_rate(text: object) -> float | None:
    """NVIDIA's tools print `15E-255` (or another absurdly small floor) for no errors."""
    rate = number(text)
    return 0.0 if rate is not None and rate < 1e-200 else rate


def last_words(text: str, limit: int = 240) -> str:
    """The end of some output, on one line, to quote in a message."""
    last = islice(filter(None, map(str.strip, reversed(text[-2000:].splitlines()))), 2)
    return " | ".join(reversed(list(last)))[-limit:]


def unrecognised(text: str, expected: str) -> Problems:
    if not text.strip():
        return (Problem(Code.INCOMPLETE, f"nothing was printed where {expected} was expected", expected),)
    return (Problem(Code.TOOL_ERROR, f"this is not {expected}: {last_words(text)}", expected),)


def lacking(sought: str) -> Problems:
    """For output that is the program's own, and lacks a key or has it in an unknown shape."""
    return (Problem(Code.UNRECOGNISED, f"it has no {sought}", sought),)


_OF_A_FAULT = re.compile(
    r"down|dead|fail|error|fault|critical|lost|missing|absent|disab|degrad|unhealthy|unavail|inactive|offline|standby"
    r"|quiesc|sleep|poll|init|armed|defer|start|updat|test|training|negotiat|dormant|recover|reset|reboot|drain"
    r"|connecting|disconnect|delet|in progress|in use|\bnot\b|notpresent|\bno\b|insufficient|timeout|limited"
    r"|incorrect|incompatible|invalid|unconfigured|mismatch|stopped|n/a",
    re.I,
)


def tells_of_a_fault(state: str) -> bool:
    """For a state that is not the good one. A word that no program uses for a fault may be a new good one."""
    return bool(_OF_A_FAULT.search(state.replace("_", " ")))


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
