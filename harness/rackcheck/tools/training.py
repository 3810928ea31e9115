"""The command line of the training load in training_load.py, and what it prints."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

from rackcheck.model.site import Site
from rackcheck.model.step import Command
from rackcheck.tools import burn, nccl
from rackcheck.tools.nccl_debug import Debug, lines_worth_reading
from rackcheck.tools.script import python_text
from rackcheck.tools.text import Problems, lacking, unrecognised

LABEL = "rackcheck-training"
START_UP_S, ROUND_S = 40, 50
"""Estimates: importing PyTorch and connecting, and three passes."""
_PATIENCE_S = 120
_LINE = re.compile(rf"{LABEL} (\w+) (\{{.*\}})$", re.M)


def command(
    site: Site, master: str, port: int, racks: int, trays: int, seconds: int, limit_s: float, rails: Iterable[str]
) -> Command:
    """Rounds are begun for `seconds`, and one is always run. `limit_s` is what may pass beyond those."""
    # Connecting takes longer with more ranks.
    patience_s = _PATIENCE_S * (1 + trays // 256)
    options = {"master": master, "port": port, "racks": racks, "seconds": seconds, "patience": patience_s}
    program = [site.tools.python, "-c", python_text("training_load.py"), LABEL]
    program += [f"--{name}={value}" for name, value in options.items()]
    program.append(f"--sampler={shlex.join(burn.sample_argv(site))}")
    typical_s = max(seconds + ROUND_S / 2, START_UP_S + ROUND_S)
    return nccl.wrapped(site, program, seconds + limit_s + patience_s, typical_s, rails)


def is_training(argv: Sequence[str]) -> bool:
    return LABEL in argv


@dataclass(frozen=True, slots=True)
class Rank:
    host: str
    gpu: int
    name: str
    software: str


@dataclass(frozen=True, slots=True)
class Model:
    ranks: int
    layers: int
    steps: int
    """In each pass."""
    step_flop: float
    """For one GPU."""


@dataclass(frozen=True, slots=True)
class Pass:
    step_s: float
    first_loss: float
    last_loss: float
    digest: str


@dataclass(frozen=True, slots=True)
class Difference:
    """The first place at which the three passes of a round differ, for one role."""

    side: str
    """`sent`, `received` or `updated`."""
    what: str
    ranks: tuple[int, ...]
    """The rank that played the role in each pass."""
    digests: tuple[str, ...]


@dataclass
class Training:
    ranks: dict[int, Rank] = field(default_factory=dict)
    model: Model | None = None
    passes: list[Pass] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    stuck: dict[int, bool] = field(default_factory=dict)
    """By each rank whose watchdog spoke: whether it was waiting in a collective."""
    busy_s: dict[int, float] = field(default_factory=dict)
    """By each rank that ended: how long it computed between the collectives of a step."""
    heat: dict[int, dict[int, burn.GpuUnderLoad]] = field(default_factory=dict)
    """By the first rank of each tray: its GPUs' samples."""
    debug: Debug = field(default_factory=Debug)
    problems: Problems = ()

    @property
    def software(self) -> str:
        return " and ".join(sorted({rank.software for rank in self.ranks.values()}))

    def summary(self) -> dict[str, object]:
        return {
            "ranks": len(self.ranks),
            "ranks_that_ended": len(self.busy_s),
            "passes": len(self.passes),
            "step_s": median(each.step_s for each in self.passes) if self.passes else None,
            "differences": [asdict(each) for each in self.differences],
            "stuck_outside_a_collective": [rank for rank, is_inside in self.stuck.items() if not is_inside],
            "transports": sorted(self.debug.transports),
        }


def parse(text: str) -> Training:
    """Reads lines like `rackcheck-training done {"rank": 3, "rounds": 1, "busy_s": 1.62}`, and NCCL's debug lines."""
    training, lines = Training(), _LINE.findall(text)
    samples: dict[int, list[str]] = defaultdict(list)
    for kind, printed in lines:
        try:
            _take(training, samples, kind, json.loads(printed))
        except (ValueError, LookupError, TypeError, RecursionError):
            training.problems = lacking(f"whole {kind} line of the training load")
    training.heat = {rank: burn.samples_in(rows)[0] for rank, rows in samples.items()}
    training.debug.read_sent(text)
    for line in lines_worth_reading(text + "\n"):
        if "rackcheck-sent" not in line:
            training.debug.read(line)
    if not lines:
        training.problems = unrecognised(text, "the output of the training load")
    return training


def _take(training: Training, samples: dict[int, list[str]], kind: str, said: dict[str, Any]) -> None:
    if kind == "rank":
        training.ranks[int(said["rank"])] = Rank(
            str(said["host"]), int(said["gpu"]), str(said["name"]), str(said["software"])
        )
    elif kind == "model":
        training.model = Model(int(said["ranks"]), int(said["layers"]), int(said["steps"]), float(said["step_flop"]))
    elif kind == "pass":
        figures = (float(said[key]) for key in ("step_s", "first_loss", "last_loss"))
        training.passes.append(Pass(next(figures), next(figures), next(figures), str(said["digest"])))
    elif kind == "difference":
        ranks, digests = tuple(map(int, said["ranks"])), tuple(map(str, said["digests"]))
        training.differences.append(Difference(str(said["side"]), str(said["what"]), ranks, digests))
    elif kind == "stuck":
        training.stuck[int(said["rank"])] = bool(said["in_collective"])
    elif kind == "done":
        training.busy_s[int(said["rank"])] = float(said["busy_s"])
    elif kind == "sample":
        samples[int(said["rank"])] += map(str, said["rows"])
