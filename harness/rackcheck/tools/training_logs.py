"""The logs of Megatron-LM, Megatron-Bridge, NeMo and torchtitan."""

import math
import re
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from statistics import median

from rackcheck.tools import signatures
from rackcheck.tools.text import Code, Problem, Problems, clean, unrecognised

_MEGATRON = re.compile(r"iteration +(\d{1,12})/ *\d+ \| consumed ")
_NEMO_2 = re.compile(r"Training epoch \d+, iteration \d+/\d+ .{0,200}?global_step: (\d{1,12})")
_NEMO_1 = re.compile(r"Epoch \d+: .{0,300}?global_step=(\d[\d.]{0,12}(?:e\+\d\d?)?)")
_TORCHTITAN = re.compile(r"\bstep: +(\d{1,12}) +loss: ")
_STEP_LINES = {"Megatron": _MEGATRON, "NeMo 2": _NEMO_2, "NeMo 1": _NEMO_1, "torchtitan": _TORCHTITAN}
_MET_A_NAN = re.compile(
    r"(?:Rank \d+, node (\S+), device (\d{1,3}), iteration .{0,200}?)?found (?:NaN|Inf) in (.{1,80})"
)
MARK = "|".join(each.pattern for each in (*_STEP_LINES.values(), _MET_A_NAN))

_VALUE = r" *([-+]?(?:\d[\d,]{0,20}(?<!,)(?:\.\d{0,20})?(?:e[-+]?\d{1,3})?|nan|inf))"
_LOSS = re.compile(rf"(?:lm loss:|reduced_train_loss[:=]|\d +loss:){_VALUE}", re.I)
_GRAD_NORM = re.compile(rf"grad[ _]norm[:=]{_VALUE}", re.I)
_STEP_MS = re.compile(rf"elapsed time per iteration \(ms\):{_VALUE}", re.I)
_STEP_S = re.compile(rf"(?:train_step_timing in s[:=]|elapsed time per iteration \(s\):){_VALUE}", re.I)
_TFLOP_S = re.compile(rf"(?:\(TFLOP/s/GPU\):|TFLOPS_per_GPU[:=]|\btflops:){_VALUE}", re.I)
_BRIDGE_TFLOP_S = re.compile(rf"GPU utilization:{_VALUE} ?(?:MODEL_)?TFLOP/s/GPU", re.I)
_SKIPPED = re.compile(rf"number of skipped iterations:{_VALUE}")
_NANS = re.compile(rf"number of nan iterations:{_VALUE}")
_LOSS_SCALE = re.compile(rf"loss scale:{_VALUE}")
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(?:[.,](\d{1,6}))?")
_WORTH_READING = re.compile(f"{MARK}|GPU utilization:")
_WARM_UP_STEPS = 10


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    loss: float | None
    is_nan: bool
    seconds: float | None
    tflop_s: float | None
    printed_at: float | None


@dataclass(frozen=True, slots=True)
class TrainingLog:
    framework: str = ""
    steps: int = 0
    """How many were logged. Each rank may print its own copy of one."""
    last_loss: float | None = None
    step_s: float | None = None
    tflop_s: float | None = None
    """Of one GPU. Both are medians, without the warm-up."""
    nan: str = ""
    """Where a loss or a gradient first was not a number."""
    nan_host: str = ""
    nan_gpu: int | None = None
    """These two are given only by Megatron's own check."""
    problems: Problems = ()

    @property
    def in_words(self) -> str:
        figures = {
            "a last loss of {:.4g}": self.last_loss,
            "{:g} s a step": self.step_s,
            "{:g} TFLOP/s a GPU": self.tflop_s,
        }
        said = [words.format(value) for words, value in figures.items() if value is not None]
        return f"{self.framework} logged {self.steps} steps, with {', '.join(said) or 'no figure'}"

    def summary(self) -> dict[str, object]:
        figures = {"last_loss": self.last_loss, "step_s": self.step_s, "tflop_s_per_gpu": self.tflop_s}
        return {"framework": self.framework, "steps": self.steps, "nan": bool(self.nan), **figures}


def _value(pattern: re.Pattern[str], line: str) -> float | None:
    found = pattern.search(line)
    return float(found[1].replace(",", "")) if found else None


def _printed_at(line: str) -> float | None:
    try:
        clock = _CLOCK.search(line)
        return datetime.fromisoformat(f"{clock[1]}.{clock[2] or 0}+00:00").timestamp() if clock else None
    except ValueError:
        return None


def _step(number: int, line: str) -> Step:
    """Megatron drops a NaN loss from the line, and may not count it. Its gradient norm then shows it."""
    loss, norm, step_ms = _value(_LOSS, line), _value(_GRAD_NORM, line), _value(_STEP_MS, line)
    # FP16 training skips the steps whose scaled gradients overflow, and that is no fault.
    has_overflowed = bool(_value(_SKIPPED, line)) and (_value(_LOSS_SCALE, line) or 1) > 1
    numbers = [each for each in (loss, None if has_overflowed else norm) if each is not None]
    is_nan = not all(map(math.isfinite, numbers)) or bool(_value(_NANS, line))
    seconds = step_ms / 1000 if step_ms else _value(_STEP_S, line)
    return Step(number, loss, is_nan, seconds, _value(_TFLOP_S, line), _printed_at(line))


def _median(values: list[float | None]) -> float | None:
    known = [each for each in values if each is not None and math.isfinite(each) and each > 0]
    return round(median(known), 4) if known else None


def _seconds_between(before: Step, after: Step) -> float | None:
    """torchtitan prints no step time."""
    if before.printed_at is None or after.printed_at is None:
        return None
    return (after.printed_at - before.printed_at) / (after.number - before.number)


def lines_worth_reading(text: str) -> str:
    """A job's log can be far larger than memory. Its steps and its errors are enough."""
    lines = clean(text.replace("\r", "\n")).splitlines(keepends=True)
    return "".join(line for line in lines if _WORTH_READING.search(line) or signatures.is_error(line))


def parse(text: str) -> TrainingLog:
    """Reads ` iteration 20/ 100 | consumed samples: 15360 | lm loss: 7.365866E+00 |`, and the like."""
    framework, by_number = "", dict[int, Step]()
    for name, pattern in _STEP_LINES.items():
        starts = list(pattern.finditer(text))
        # A progress bar writes its steps on one line.
        for found, following in zip(starts, [*starts[1:], None], strict=False):
            end = min(following.start() if following else len(text), found.end() + 2000)
            line = text[max(text.rfind("\n", 0, found.start()) + 1, found.start() - 200) : end].partition("\n")[0]
            line = line if pattern is not _NEMO_1 else text[found.start() : end].partition("\n")[0]
            framework, step = name, _step(int(float(found[1])), line)
            if step.is_nan or step.number not in by_number:
                by_number[step.number] = step
    steps = [by_number[number] for number in sorted(by_number)]
    warm = [each for each in steps if each.number > _WARM_UP_STEPS] or steps[1:] or steps
    losses = [each.loss for each in steps if each.loss is not None]
    of_the_bridge: list[float | None] = [float(each.replace(",", "")) for each in _BRIDGE_TFLOP_S.findall(text)]
    log = TrainingLog(
        framework,
        len(steps),
        losses[-1] if losses and math.isfinite(losses[-1]) else None,
        _median([each.seconds for each in warm]) or _median([_seconds_between(*two) for two in pairwise(warm)]),
        _median([each.tflop_s for each in warm]) or _median(of_the_bridge),
        next((f"at step {each.number}" for each in steps if each.is_nan), ""),
    )
    if met := _MET_A_NAN.search(text):
        gpu = int(met[2]) if met[2] else None
        log = replace(log, nan=log.nan or f"in {met[3].strip()}", nan_host=met[1] or "", nan_gpu=gpu)
    if log.nan:
        return replace(log, problems=(Problem(Code.WRONG_VALUES, f"its loss or gradient is not a number {log.nan}"),))
    return log if steps else replace(log, problems=unrecognised(text, "a step of Megatron, NeMo or torchtitan"))
