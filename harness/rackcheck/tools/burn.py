"""The soak's compute and memory burn, and the samples taken while it runs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from rackcheck.model.site import Site
from rackcheck.tools.script import script
from rackcheck.tools.signatures import MAX_LINE
from rackcheck.tools.text import Code, Problem, Problems, first_object, number, table

SAMPLE_SECONDS = 30
# Idling and the software power cap are normal, so they are not asked for. hw_slowdown is the sum of the last two.
SLOWDOWNS = ("sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
# DCGM 4's names, from its PluginStrings.h. DCGM 3 writes `Targeted Power`, and `gpu_id` for `entity_id`.
_STRESS_TESTS = ("diagnostic", "targeted_stress", "targeted_power")
POWER_TESTS = ("diagnostic", "targeted_power")
SHORTEST_BURN_S = 120
"""targeted_power needs 30 s to reach its target, and fails a GPU that has not."""
TRIAL_SECONDS = 10
_ON_ANY_GPU = "diagnostic.is_allowed=true"
"""DCGM skips its stress tests on a GPU that it has no entry for: Rubin, and GB300 before 4.4.1."""
# From DCGM's dcgm_errors.h: the categories of software and internal errors, and the severity of a configuration error.
_SOFTWARE_CATEGORIES, _CONFIGURATION = (3, 4, 6, 7, 8, 16), 5
_HARDWARE_ALL_THE_SAME = (46, 81, 95, 101, 109, 131)
"""Error ids: PCIe width, an uncontained error, a failed EUD, an Xid, an SXid and a contained error."""
_FIELDS = ",".join(("index", "temperature.gpu", "power.draw", *(f"clocks_event_reasons.{name}" for name in SLOWDOWNS)))
_BURN = f"""
smi=$1; shift; samples=$(mktemp) || exit 1;
(while sleep 1 && [ -e "$samples" ]; do [ $((tick % {SAMPLE_SECONDS})) != 0 ] ||
  "$smi" --query-gpu={_FIELDS} --format=csv,noheader,nounits >>"$samples"; tick=$((tick + 1)); done) >/dev/null 2>&1 &
"$@"; code=$?; kill $!; echo; sed 's/^/rackcheck-sample /' "$samples"; rm -f "$samples"; exit $code
"""
_SAMPLE = re.compile(r"^rackcheck-sample (\d{1,3}),([^,\n]*),([^,\n]*),(.*)", re.M)


def is_level_3(argv: Sequence[str]) -> bool:
    """Whether a stored burn was `dcgmi diag -r 3`. Its tests are DCGM's own choice, and not all of them draw power."""
    return ("-r", "3") in pairwise(argv)


def burn_argv(site: Site, seconds: int, target_watts: float | None) -> tuple[str, ...]:
    """A long burn: checked GEMMs for half of it, and then a load that is steered to a given power.

    Without a target, targeted_power takes the GPU's default limit, and skips a GPU that the site has capped.
    """
    parameters = [
        f"{test}.{each}" for test in POWER_TESTS for each in (f"test_duration={seconds // 2}", "is_allowed=true")
    ]
    if target_watts:
        parameters.append(f"targeted_power.target_power={target_watts:.0f}")
    load = site.tools.burn or (site.tools.dcgmi, "diag", "-r", ",".join(POWER_TESTS), "-j", "-p", ";".join(parameters))
    return script("burn", _BURN, site.tools.nvidia_smi, *load)


def memory_argv(site: Site) -> tuple[str, ...]:
    return (site.tools.dcgmi, "diag", "-r", "memory", "-j", "-p", "memory.is_allowed=true")


def trial_argv(site: Site) -> tuple[str, ...]:
    """A few seconds of DCGM's burn.

    Its targeted tests are left out: they fail a healthy GPU that has no time to ramp.
    """
    parameters = f"diagnostic.test_duration={TRIAL_SECONDS};{_ON_ANY_GPU}"
    return site.tools.burn or (site.tools.dcgmi, "diag", "-r", "diagnostic", "-j", "-p", parameters)


def is_burn(argv: tuple[str, ...]) -> bool:
    return "rackcheck-burn" in argv


@dataclass(frozen=True, slots=True)
class GpuUnderLoad:
    hottest_c: float
    peak_w: float
    slowdowns: frozenset[str]
    samples: int
    watts: tuple[float, ...] = ()
    """Each sample's power, in order. One that could not be read is zero."""


@dataclass(frozen=True, slots=True)
class Result:
    """One of DCGM's tests on one GPU, or on the tray."""

    test: str
    gpu: int | None
    status: str
    message: str
    could_not_run: bool = False
    """It failed for a reason that says nothing of the hardware."""


@dataclass(frozen=True, slots=True)
class Burn:
    gpus: dict[int, GpuUnderLoad]
    results: tuple[Result, ...]
    """None for a site's own command."""
    problems: Problems = ()
    lost: tuple[int, ...] = ()
    """The GPUs for which a sample read `GPU is lost`."""

    def stressed(self, gpu: int) -> bool:
        """Whether it passed one of the DCGM tests that draw power."""
        return any(each.test in _STRESS_TESTS and each.gpu == gpu and each.status == "pass" for each in self.results)


def parse(text: str) -> Burn:
    """Reads `rackcheck-sample 2, 71, 1320.55, Not Active, Not Active, Not Active`, and `dcgmi diag`'s JSON."""
    gpus, lost = _samples(text)
    document = first_object(text)
    diagnostic = table(document, "DCGM Diagnostic") or table(document, "DCGM GPU Diagnostic")
    results = tuple(
        _result(str(test.get("name")), result)
        for category in _tables(diagnostic.get("test_categories"))
        for test in _tables(category.get("tests"))
        for result in _tables(test.get("results"))
    )
    failed = diagnostic.get("runtime_error") or table(document).get("runtime_error")
    return Burn(gpus, results, (Problem(Code.TOOL_ERROR, str(failed)[:MAX_LINE]),) if failed else (), lost)


def _samples(text: str) -> tuple[dict[int, GpuUnderLoad], tuple[int, ...]]:
    """Each GPU that gave a sample which can be read, and the GPUs that were lost."""
    by_gpu: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for sample in _SAMPLE.findall(text):
        by_gpu[sample[0]].append(sample)
    gpus, lost = {}, []
    for index, samples in by_gpu.items():
        _, temperatures, powers, reasons = zip(*samples, strict=True)
        if any("GPU is lost" in cell for cell in set(temperatures)):
            lost.append(int(index))
        if gpu := _under_load(temperatures, powers, reasons):
            gpus[int(index)] = gpu
    return gpus, tuple(sorted(lost))


def _under_load(temperatures: Sequence[str], powers: Sequence[str], reasons: Sequence[str]) -> GpuUnderLoad | None:
    """One GPU's samples, column by column. A sample counts only if each of its cells can be read."""
    celsius_in = {cell: number(cell) for cell in set(temperatures)}
    slowdowns_in = {cell: _slowdowns(cell) for cell in set(reasons)}
    read_celsius, in_order = [], []
    slowdowns: set[str] = set()
    for temperature, power, reason in zip(temperatures, powers, reasons, strict=True):
        celsius, watts, active = celsius_in[temperature], number(power), slowdowns_in[reason]
        if celsius is None or watts is None or active is None:
            in_order.append(0.0)
            continue
        in_order.append(watts)
        read_celsius.append(celsius)
        slowdowns |= active
    if not read_celsius:
        return None
    return GpuUnderLoad(max(read_celsius), max(in_order), frozenset(slowdowns), len(read_celsius), tuple(in_order))


def _slowdowns(cells: str) -> set[str] | None:
    """The slowdowns that ` Active, Not Active, Not Active` shows, or None if it cannot be read."""
    states = [cell.strip() for cell in cells.split(",")]
    if len(states) != len(SLOWDOWNS) or not set(states) <= {"Active", "Not Active"}:
        return None
    return {name for name, state in zip(SLOWDOWNS, states, strict=True) if state == "Active"}


def _tables(value: object) -> list[dict[str, object]]:
    return [item if isinstance(item, dict) else {} for item in value] if isinstance(value, list) else []


def _result(test: str, result: dict[str, object]) -> Result:
    bare = _bare_result(test, _gpu(result), str(result.get("status")))
    if "warnings" not in result:
        return bare
    return replace(bare, message=_warning(result), could_not_run=bare.could_not_run or _could_not_run(result))


@lru_cache(maxsize=256)
def _bare_result(test: str, gpu: int | None, status: str) -> Result:
    """A DCGM test's result without its warnings. Cached: every tray gives the same few in every cycle."""
    return Result(test.lower().replace(" ", "_"), gpu, status.lower(), "", test in ("software", "Software"))


def _gpu(result: dict[str, object]) -> int | None:
    given = result.get("entity_id", result.get("gpu_id"))
    index = given if type(given) is int else number(given)
    return None if index is None or result.get("entity_group", "GPU") != "GPU" else int(index)


def _warning(result: dict[str, object]) -> str:
    return " ".join(str(warning.get("warning", "")) for warning in _tables(result.get("warnings")))[:MAX_LINE]


def _could_not_run(result: dict[str, object]) -> bool:
    def is_software(warning: dict[str, object]) -> bool:
        # Up to 4.5.0, the nvbandwidth test will not start on a GPU that is still busy, and files that under hardware.
        return "memory copy util" in str(warning.get("warning")) or (
            warning.get("error_id") not in _HARDWARE_ALL_THE_SAME
            and (
                warning.get("error_category") in _SOFTWARE_CATEGORIES or warning.get("error_severity") == _CONFIGURATION
            )
        )

    warnings = _tables(result.get("warnings"))
    return bool(warnings) and all(map(is_software, warnings))
