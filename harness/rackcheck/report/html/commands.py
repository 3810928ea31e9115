"""The commands of a run, each shown once however many racks and repeats ran it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rackcheck.model.results import StepResult

_PLACEMENT = (
    (re.compile(r"--jobid=\d+"), "--jobid=JOB"),
    (re.compile(r"--nodelist=[^\s']+"), "--nodelist=HOSTS"),
    (re.compile(r"--nodes=[^\s']*[^\s'\d][^\s']*"), "--nodes=HOSTS"),
    (re.compile(r"\bfor host in [^;]+;"), "for host in HOSTS;"),
)
_WORD = re.compile(r"""((?:'[^']*'|"[^"]*"|[^\s'"])+)""")
_SCRIPT_LENGTH = 120


@dataclass(frozen=True)
class Launches:
    """Steps that differ only in when they ran."""

    command: int
    steps: list[StepResult]


@dataclass(frozen=True)
class CommandList:
    commands: list[list[str | int]]
    """Each in pieces: text, or the number of a script."""
    scripts: list[str]
    by_rack: dict[str, list[Launches]]
    """Under "" are those of several racks, or of none."""


def catalogue(steps: Sequence[StepResult]) -> CommandList:
    numbers: dict[str, int] = {}
    number_of = {}
    for launched in dict.fromkeys(step.launched for step in steps):
        general = launched
        for pattern, replacement in _PLACEMENT:
            general = pattern.sub(replacement, general)
        number_of[launched] = numbers.setdefault(general, len(numbers) + 1)
    split = [_WORD.split(command) for command in numbers]
    long = Counter(word for words in split for word in words if len(word) >= _SCRIPT_LENGTH)
    scripts = {word: number for number, word in enumerate((word for word in long if long[word] > 1), 1)}
    groups = defaultdict(list)
    for step in steps:
        owner = step.racks[0] if len(step.racks) == 1 else ""
        groups[owner, number_of[step.launched], step.hosts, step.purpose, step.ending].append(step)
    by_rack = defaultdict(list)
    for (owner, command, *_), own in groups.items():
        by_rack[owner].append(Launches(command, own))
    return CommandList([[scripts.get(word, word) for word in words] for words in split], list(scripts), dict(by_rack))
