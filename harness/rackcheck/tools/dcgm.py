"""The JSON of `dcgmi diag -j`, and whether each error in it is the hardware's.

An error is classed by its id, category and severity, from DCGM's dcgm_errors.h. The name of the test says nothing:
`software` finds failed row remaps, and `diagnostic` fails every GPU when one of them is busy.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from rackcheck.tools.signatures import MAX_LINE, explain
from rackcheck.tools.text import Code, Problem, Problems, first_object, number, table, unrecognised

MARK = r'"DCGM (?:GPU )?Diagnostic"\s*:'

_SOFTWARE_CATEGORIES = (3, 4, 6, 7, 8, 16)
"""Configuration, libraries, CUDA, EUD, other software, and DCGM's own internal errors."""
_CONFIGURATION_SEVERITY = 5
_HARDWARE_IDS = (46, 95)
"""A narrow PCIe link and a failed EUD, which DCGM files under configuration and software."""
_SET_UP_IDS = (11, 32)
"""Power that cannot be read, and a field that DCGM cannot find. It files some of these under hardware."""
_WRONG_VALUE_IDS = (52, 58, 79)
"""Faulty elements in a checked product, a mismatch in memory, and one in the L1 cache."""
_COUNTED_SLOWDOWN_IDS = (40, 41)
_TARGET_POWER_ID = 63
_KERNEL_DIED = re.compile(
    r"launch fail|illegal (?:memory access|instruction|address)|misaligned address|hardware stack error"
    r"|EXECUTION_FAILED|LAUNCH_FAILED|launch timed out",
    re.I,
)


class Blame(StrEnum):
    HARDWARE = "hardware"
    WRONG_VALUES = "wrong-values"
    """The hardware computed or stored a value wrongly."""
    SET_UP = "set-up"
    """The test could not run, for a reason that says nothing of the hardware."""
    COUNTED_SLOWDOWN = "counted-slowdown"
    """The driver's count of thermal slowdown rose. DCGM fails a GPU for any rise, even one of 0.0 s."""
    UNEXPLAINED = "unexplained"
    """DCGM gave no reason, or one that may be the hardware's or not."""


OF_THE_HARDWARE = (Blame.HARDWARE, Blame.WRONG_VALUES)


@dataclass(frozen=True, slots=True)
class Result:
    """One of DCGM's tests on one GPU, or on the tray."""

    test: str
    gpu: int | None
    status: str


@dataclass(frozen=True, slots=True)
class Error:
    test: str
    gpu: int | None
    blame: Blame
    message: str


@dataclass(frozen=True, slots=True)
class Diagnostic:
    results: tuple[Result, ...] = ()
    errors: tuple[Error, ...] = ()
    problems: Problems = ()

    def ran(self, test: str, gpu: int) -> bool:
        """Whether the test ran on the GPU. What it found is in `errors`."""
        return Result(test, gpu, "pass") in self.results or Result(test, gpu, "fail") in self.results

    def summary(self) -> dict[str, object]:
        faulty = {error.gpu for error in self.errors if error.blame in OF_THE_HARDWARE}
        return {
            "gpus": len({result.gpu for result in self.results} - {None}),
            "gpus_with_hardware_faults": len(faulty - {None}),
            "tests": list(dict.fromkeys(result.test for result in self.results)),
            "errors": [_described(error) for error in self.errors],
        }


def _described(error: Error) -> str:
    where = "" if error.gpu is None else f" on GPU {error.gpu}"
    return f"{error.blame}: {error.test}{where}: {error.message}"


def parse(text: str) -> Diagnostic:
    diagnostic = found_in(text)
    if diagnostic.results or diagnostic.errors or diagnostic.problems:
        return diagnostic
    return Diagnostic(problems=unrecognised(text, "a whole result of dcgmi diag -j"))


def found_in(text: str) -> Diagnostic:
    """The diagnostic in some output. It is empty if the output holds none, as that of a site's own burn does."""
    document = first_object(text)
    root = table(document, "DCGM Diagnostic") or table(document, "DCGM GPU Diagnostic")
    results: list[Result] = []
    errors: list[Error] = []
    for category in _tables(root.get("test_categories")):
        for test in _tables(category.get("tests")):
            # DCGM 3 writes `Targeted Power` for DCGM 4's `targeted_power`.
            name = str(test.get("name")).lower().replace(" ", "_")
            results += [Result(name, _gpu(each), _status(each)) for each in _tables(test.get("results"))]
            errors += _errors(name, test)
    failed = root.get("runtime_error") or table(document).get("runtime_error")
    problems = (Problem(Code.TOOL_ERROR, str(failed)[:MAX_LINE]),) if failed else ()
    return Diagnostic(tuple(results), tuple(errors), problems)


def _errors(name: str, test: dict[str, object]) -> Iterator[Error]:
    """One error can mark every GPU as failed. Its reason stands on one GPU, or only in the test's summary."""
    results, summary = _tables(test.get("results")), table(test, "test_summary")
    failed = [result for result in results if _status(result) in ("fail", "warn")]
    explained = [(_gpu(result), warning) for result in failed for warning in _tables(result.get("warnings"))]
    if failed or _status(summary) == "fail":
        # The summary repeats the errors of the GPUs, and adds those of no GPU.
        of_gpus = [warning for _, warning in explained]
        explained += [(None, warning) for warning in _tables(summary.get("warnings")) if warning not in of_gpus]
    missed_power = {gpu for gpu, warning in explained if warning.get("error_id") == _TARGET_POWER_ID}
    all_missed_power = missed_power >= {_gpu(result) for result in results if _status(result) != "skip"}
    for gpu, warning in explained:
        yield Error(name, gpu, _blame(warning, all_missed_power), str(warning.get("warning", ""))[:MAX_LINE])
    if not explained:
        bare = Error(name, None, Blame.UNEXPLAINED, "it gives no reason")
        yield from (replace(bare, gpu=_gpu(result)) for result in failed)
        if not failed and _status(summary) == "fail":
            yield bare


def _blame(warning: dict[str, object], all_missed_power: bool) -> Blame:
    error_id, said = warning.get("error_id"), str(warning.get("warning"))
    if error_id in _WRONG_VALUE_IDS:
        return Blame.WRONG_VALUES
    # Every failed CUDA call has the same id, whether it met a busy GPU or an uncorrectable ECC error.
    if (known := explain(said)) and known.proves_fault:
        return Blame.HARDWARE
    # A kernel that dies in the middle of DCGM's own load may well have met bad hardware.
    if _KERNEL_DIED.search(said):
        return Blame.UNEXPLAINED
    if error_id in _COUNTED_SLOWDOWN_IDS:
        return Blame.COUNTED_SLOWDOWN
    if error_id in _HARDWARE_IDS:
        return Blame.HARDWARE
    if error_id == _TARGET_POWER_ID and all_missed_power:
        # DCGM's load does not suit this model of GPU.
        return Blame.SET_UP
    # Up to 4.5.0, the nvbandwidth test will not start on a busy GPU, and gives that the id of a real fault.
    if error_id in _SET_UP_IDS or "memory copy util" in said:
        return Blame.SET_UP
    if (
        warning.get("error_category") in _SOFTWARE_CATEGORIES
        or warning.get("error_severity") == _CONFIGURATION_SEVERITY
    ):
        return Blame.SET_UP
    return Blame.HARDWARE


def _tables(value: object) -> list[dict[str, object]]:
    return [item if isinstance(item, dict) else {} for item in value] if isinstance(value, list) else []


def _status(result: dict[str, object]) -> str:
    return str(result.get("status")).lower()


def _gpu(result: dict[str, object]) -> int | None:
    """DCGM 3 writes `gpu_id` for DCGM 4's `entity_id`."""
    index = number(result.get("entity_id", result.get("gpu_id")))
    return None if index is None or result.get("entity_group", "GPU") != "GPU" else int(index)
