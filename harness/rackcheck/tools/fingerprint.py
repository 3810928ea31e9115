"""A checksum of the lines of each reading that would show a fault.

A soak asks for these in every cycle, and takes the full reading only of what has changed. The full readings of one
rack's counters are megabytes, and three days of them would be most of a run's evidence.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rackcheck.tools.script import script
from rackcheck.tools.text import Problems, unrecognised

_SUM = """
while [ $# -ge 4 ]; do
  echo "$1 $({ sh -c "$2" 2>&1 || echo "rackcheck-failed $?"; } | grep -Ei "$3|rackcheck-failed" |
    grep -Ev "$4" | cksum)";
  shift 4; done; echo end
"""
_LINE = re.compile(r"^([a-z-]+) (\d+ \d+)$", re.M)
NO_LINE = "^$"


@dataclass(frozen=True, slots=True)
class Lines:
    """Which lines of a command's output count, as extended regular expressions."""

    argv: Sequence[str]
    matching: str
    without: str = NO_LINE


def argv(readings: Mapping[str, Lines]) -> tuple[str, ...]:
    words = (word for name, own in readings.items() for word in (name, shlex.join(own.argv), own.matching, own.without))
    return script("fingerprint", _SUM, *words)


@dataclass(frozen=True, slots=True)
class Fingerprints:
    sums: dict[str, str] = field(default_factory=dict)
    problems: Problems = ()


def parse(text: str) -> Fingerprints:
    """Reads `nvlink 3015617425 61344`."""
    if not text.rstrip().endswith("end"):
        return Fingerprints(problems=unrecognised(text, "a whole list of checksums"))
    return Fingerprints(dict(_LINE.findall(text)))
