"""The soak's compute and memory burn, and the samples taken while it runs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from rackcheck.model.site import Site
from rackcheck.tools import dcgm
from rackcheck.tools.script import script
from rackcheck.tools.text import Problems, number

SAMPLE_SECONDS = 30
# Idling and the software power cap are normal, so they are not asked for. hw_slowdown is the sum of the last two.
SLOWDOWNS = ("sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
STRESS_TESTS = ("diagnostic", "targeted_stress", "targeted_power")
POWER_TESTS = ("diagnostic", "targeted_power")
SHORTEST_BURN_S = 120
"""targeted_power needs 30 s to reach its target."""
TRIAL_SECONDS = 10
_PARAMETERS = (
    # DCGM skips its stress tests on a GPU that it has no entry for: Rubin, and GB300 before 4.4.1.
    "diagnostic.is_allowed=true",
    "targeted_power.is_allowed=true",
    # Left alone, DCGM spends most of the time on FP64 on a GB200, and uses small matrices before 4.5.0.
    "diagnostic.precision=hs",
    "diagnostic.matrix_dim=8192",
    # rackcheck judges the power itself. With no minimum, DCGM also loads a GPU whose limit is under the target.
    "targeted_power.target_power_min_ratio=0",
)
_WITHOUT_FP64_GEMMS = ("targeted_power.use_dgemv=true", "targeted_power.use_dgemm=false")
_FOR_SLOW_FP64 = {"gb300": _WITHOUT_FP64_GEMMS, "rubin": (*_WITHOUT_FP64_GEMMS, "targeted_power.enable_fp16_gemm=true")}
"""As in NVIDIA's own entries for these GPUs. DCGM's default load is FP64 GEMMs, which draw little power on them."""
_REASONS = ",".join(f"clocks_event_reasons.{name}" for name in SLOWDOWNS)
# DCGM keeps only the last 630 s of a test's samples, so its own watch of the memory's temperature is not enough.
_FIELDS = f"index,temperature.gpu,power.draw,{_REASONS},temperature.memory"
_FALL_SECONDS = 15
"""How long the GPUs are given to fall under half their power limit, once the burn's program has ended."""
# Where nv-hostengine runs, the burn is its child. It ends early only if dcgmi catches a signal, or, from DCGM 4.4.2,
# if dcgmi's heartbeat stops. So the shell hands its signals on, and waits for the load to end.
_HEARTBEAT = """
version=$("$2" --version 2>/dev/null | sed -n 's/.*version: *//p');
if printf '%s\\n' 4.4.2 "$version" | sort -CV; then set -- "$@" --enable-heartbeat; fi;
"""
_BURN = f"""
smi=$1; shift; samples=$(mktemp) || exit 1;
(while sleep 1 && [ -e "$samples" ]; do [ $((tick % {SAMPLE_SECONDS})) != 0 ] ||
  "$smi" --query-gpu={_FIELDS} --format=csv,noheader,nounits >>"$samples"; tick=$((tick + 1)); done) >/dev/null 2>&1 &
sampler=$!; "$@" & load=$!; trap 'kill $load' TERM HUP;
while wait $load; code=$?; kill -0 $load 2>/dev/null; do :; done;
kill $sampler 2>/dev/null; echo; sed 's/^/rackcheck-sample /' "$samples"; rm -f "$samples"; tick=0;
while loaded=$("$smi" --query-gpu=index,power.draw,power.limit --format=csv,noheader,nounits |
  awk -F', ' '$3 + 0 > 0 && 2 * $2 > $3 + 0 {{print "rackcheck-still-loaded", $1, $2}}');
  [ -n "$loaded" ] && [ $((tick += 1)) -le {_FALL_SECONDS} ]; do sleep 1; done;
echo "$loaded"; exit $code
"""
_SAMPLE = re.compile(r"^rackcheck-sample (.*)", re.M)
_ROW = re.compile(r"^(\d{1,3}),([^,\n]*),([^,\n]*),(.*)", re.M)
_STILL_LOADED = re.compile(r"^rackcheck-still-loaded (\d{1,3}) (\d{1,6}(?:\.\d{1,6})?)$", re.M)


def is_level_3(argv: Sequence[str]) -> bool:
    """Whether a stored burn was `dcgmi diag -r 3`. Its tests are DCGM's own choice, and not all of them draw power."""
    return ("-r", "3") in pairwise(argv)


def _diag_argv(site: Site, seconds_each: int, target_watts: float | None = None) -> tuple[str, ...]:
    parameters = [f"{test}.test_duration={seconds_each}" for test in POWER_TESTS]
    parameters += [*_PARAMETERS, *_FOR_SLOW_FP64.get(site.generation, ())]
    if target_watts:
        parameters.append(f"targeted_power.target_power={target_watts:.0f}")
    return (site.tools.dcgmi, "diag", "-r", ",".join(POWER_TESTS), "-j", "-p", ";".join(parameters))


def burn_argv(site: Site, seconds: int, target_watts: float | None) -> tuple[str, ...]:
    """A long burn: checked GEMMs for half of it, and then a load that is steered to a given power.

    Without a target, targeted_power takes the GPU's default limit.
    """
    if site.tools.burn:
        return script("burn", _BURN, site.tools.nvidia_smi, *site.tools.burn)
    load = _diag_argv(site, seconds // 2, target_watts)
    return script("burn", _HEARTBEAT.rstrip() + _BURN, site.tools.nvidia_smi, *load)


def sample_argv(site: Site) -> tuple[str, ...]:
    return (site.tools.nvidia_smi, f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits")


def memory_argv(site: Site) -> tuple[str, ...]:
    return (site.tools.dcgmi, "diag", "-r", "memory", "-j", "-p", "memory.is_allowed=true")


def trial_argv(site: Site) -> tuple[str, ...]:
    """A few seconds of the burn, with all its parameters, so that a DCGM which is too old for them shows early."""
    return site.tools.burn or _diag_argv(site, TRIAL_SECONDS)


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
    hottest_memory_c: float | None = None


@dataclass(frozen=True, slots=True)
class Burn:
    gpus: dict[int, GpuUnderLoad]
    diagnostic: dcgm.Diagnostic
    """Empty for a site's own command."""
    lost: tuple[int, ...] = ()
    """The GPUs for which a sample read `GPU is lost`."""
    still_loaded_w: dict[int, float] = field(default_factory=dict)
    """The power of each GPU that stayed loaded after the burn's program had ended."""

    @property
    def problems(self) -> Problems:
        return self.diagnostic.problems


def parse(text: str) -> Burn:
    """Reads `rackcheck-sample 2, 71, 1320.55, Not Active, Not Active, Not Active, 78`, and `dcgmi diag`'s JSON."""
    gpus, lost = samples_in(_SAMPLE.findall(text))
    still_loaded_w = {int(gpu): float(watts) for gpu, watts in _STILL_LOADED.findall(text)}
    return Burn(gpus, dcgm.found_in(text), lost, still_loaded_w)


def samples_in(rows: Sequence[str]) -> tuple[dict[int, GpuUnderLoad], tuple[int, ...]]:
    """Each GPU that gave a sample which can be read, and the GPUs that were lost."""
    by_gpu: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for sample in _ROW.findall("\n".join(rows)):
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
    """One GPU's samples, column by column. A sample counts as load only if it is whole, but every cell is judged."""
    celsius_in = {cell: number(cell) for cell in set(temperatures)}
    slowdowns_in = {cell: _slowdowns(cell) for cell in set(reasons)}
    whole, in_order = 0, []
    slowdowns: set[str] = set()
    for temperature, power, reason in zip(temperatures, powers, reasons, strict=True):
        celsius, watts, active = celsius_in[temperature], number(power), slowdowns_in[reason]
        is_whole = None not in (celsius, watts, active)
        in_order.append(watts if watts and is_whole else 0.0)
        whole += is_whole
        slowdowns |= _active(reason) if active is None else active
    read_celsius = [celsius for celsius in celsius_in.values() if celsius is not None]
    if not whole and not slowdowns:
        return None
    memory_c = [number(cells.split(",")[-1].strip()) for cells in slowdowns_in]
    hottest_memory_c = max((celsius for celsius in memory_c if celsius is not None), default=None)
    return GpuUnderLoad(
        max(read_celsius, default=0), max(in_order), frozenset(slowdowns), whole, tuple(in_order), hottest_memory_c
    )


def _slowdowns(cells: str) -> set[str] | None:
    """The slowdowns that ` Active, Not Active, Not Active` shows, or None if it cannot be read."""
    states = [cell.strip() for cell in cells.split(",")[: len(SLOWDOWNS)]]
    if len(states) != len(SLOWDOWNS) or not set(states) <= {"Active", "Not Active"}:
        return None
    return _active(cells)


def _active(cells: str) -> set[str]:
    return {name for name, state in zip(SLOWDOWNS, cells.split(","), strict=False) if state.strip() == "Active"}
