"""One compute and memory burn on each tray of a domain, and what its samples show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from statistics import median

from rackcheck.checks.common.after_load import SOAK_START
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.model.finding import WRONG_VALUES, Finding, Phase, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import Command, ExitReason, Record, StepKind
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least
from rackcheck.sdk.readings import fault_of, not_understood
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools import burn, dcgm

POWER = "soak.power"
STILL_LOADED = "still-loaded"
_LIMIT_S = 3 * 3600
_TYPICAL_S = 1200
_OVERRUN_S = 900
_START_UP_SAMPLES = 2
"""The samples that may pass before a load has reached its power."""
_A_TEST_FAILED = 226
"""The exit code of `dcgmi diag` when a test failed, and DCGM does not ask for a GPU to be isolated."""
_JUDGED = {
    dcgm.Blame.HARDWARE: (Status.FAIL, "burn", "failed"),
    dcgm.Blame.WRONG_VALUES: (Status.FAIL, WRONG_VALUES, "found wrong values in"),
    dcgm.Blame.UNEXPLAINED: (Status.ERROR, "burn", "did not pass"),
    dcgm.Blame.SET_UP: (Status.ERROR, "burn-setup", "could not run"),
    dcgm.Blame.COUNTED_SLOWDOWN: (Status.WARN, "slowdown-counter", "counted a slowdown in"),
}
"""The status, the cause and the verb of each kind of DCGM's errors."""


@dataclass(frozen=True, slots=True)
class Burned:
    faults: tuple[Finding, ...]
    throttled: tuple[Finding, ...]
    loaded_s: float
    """As far as every GPU was sampled. A burn with a fault counts for nothing."""
    hottest_c: dict[str, float]
    """By GPU."""
    power_kw: float
    """The most that the GPUs drew at one time."""
    peak_w: dict[str, float] = field(default_factory=dict)
    """By GPU."""
    powered_s: float = 0
    """For how long the GPU that was loaded least was near its limit."""
    underpowered: tuple[Finding, ...] = ()
    hottest_memory_c: dict[str, float] = field(default_factory=dict)


_NOT_RUN = Burned((), (), 0, {}, 0)


def cycle_step_id(domain: Domain, cycle: int) -> str:
    return f"{domain.name}/soak-{cycle}-burn"


def launch(run: Context, domain: Domain, step_id: str, trays: tuple[str, ...], seconds: int) -> Burned:
    """One burn. It is one step, so it starts on all the trays together."""
    site, seconds, limits = run.plan.site, max(seconds, burn.SHORTEST_BURN_S), power_limits(run, domain)
    # DCGM's own targets lie a watt under the limit. A capped GPU must not pull the others down to its own.
    argv = burn.burn_argv(site, seconds, max(limits.values()) - 1 if limits else None)
    limit_s, typical_s = (_LIMIT_S, _TYPICAL_S) if site.tools.burn else (seconds + _OVERRUN_S, seconds)
    record = run.need(step_id, StepKind.LOAD, trays, Command(argv, limit_s, typical_s, site.tuning))
    if record is None:
        return replace(_NOT_RUN, faults=(run.skipped(domain.name),))
    by_name = not burn.is_level_3(record.step.command.argv)
    return _assess(run, record, limits if by_name else None)


def memory_test(run: Context, domain: Domain, step_id: str) -> list[Finding]:
    """DCGM's test of the GPUs' memory, which draws little power and so is no part of a burn."""
    command = Command(burn.memory_argv(run.plan.site), 2 * _OVERRUN_S, 60, run.plan.site.tuning)
    record = run.need(step_id, StepKind.LOAD, run.trays_of(domain), command)
    if record is None:
        return [run.skipped(domain.name)]
    outputs = run.evidence.parsed(record, burn.parse)
    return [each for tray, parsed in outputs.items() for each in diagnostic_faults(run, tray, parsed, ("memory",))]


def power_limits(run: Context, domain: Domain) -> dict[str, float]:
    label = SOAK_START if run.check.phase is Phase.SOAK else ""

    def limits() -> dict[str, float]:
        return {
            where: watts for where, gpu in gpus_of(run, domain, label).items() if (watts := gpu.settings.power.watts)
        }

    return run.remember(("power limits", domain.name), limits)


def failures_in(run: Context, record: Record) -> list[Finding]:
    """What a step showed before it was cut short, if it was a burn."""
    if not burn.is_burn(record.step.command.argv):
        return []
    burned = _assess(run, record)
    failures = [each for each in (*burned.faults, *burned.throttled) if each.status is Status.FAIL]
    # A test that did not pass stands too, though DCGM gave no reason for it.
    for tray, parsed in run.evidence.parsed(record, burn.parse).items():
        if parsed.exit.ending is ExitReason.EXITED:
            errors = parsed.value.diagnostic.errors
            failures += [finding_for(tray, error) for error in errors if error.blame is dcgm.Blame.UNEXPLAINED]
    return failures


def _assess(run: Context, record: Record, limits: dict[str, float] | None = None) -> Burned:
    """`limits` are the GPUs' power limits, for a burn whose tests were run by name."""
    outputs = run.evidence.parsed(record, burn.parse)
    gpus = {f"{tray}/gpu{index}": gpu for tray, parsed in outputs.items() for index, gpu in parsed.value.gpus.items()}
    tests = burn.POWER_TESTS if limits is not None else ()
    faults = tuple(
        fault for tray, parsed in outputs.items() for fault in _faults(run, tray, parsed, tests, bool(limits))
    )
    sampled_s = 0 if faults else burn.SAMPLE_SECONDS * min(gpu.samples for gpu in gpus.values())
    burned = replace(_heat_of(gpus, min(record.seconds, sampled_s)), faults=faults)
    if limits is None or faults:
        return burned
    near_watts = _near_watts(run, gpus, limits)
    low = tuple(each for where, near in near_watts.items() for each in _underpowered(run, where, gpus[where], near))
    if low:
        return replace(burned, loaded_s=0, underpowered=low)
    return _with_powered_time(burned, gpus, near_watts)


def under_training(run: Context, domain: Domain, gpus: dict[str, burn.GpuUnderLoad], loaded_s: float) -> Burned:
    """Training aims at no power, so a low one is no fault. That time only does not count as under power."""
    heat = _heat_of(gpus, loaded_s)
    if len(gpus) < len(run.trays_of(domain)) * run.plan.criteria.hardware.gpus_per_tray:
        return heat
    return _with_powered_time(heat, gpus, _near_watts(run, gpus, power_limits(run, domain)))


def _heat_of(gpus: dict[str, burn.GpuUnderLoad], loaded_s: float) -> Burned:
    at_once = map(sum, zip_longest(*(gpu.watts for gpu in gpus.values()), fillvalue=0))
    return Burned(
        (),
        throttled=tuple(
            Finding(Status.FAIL, where, f"it throttled: {' and '.join(sorted(gpu.slowdowns))}", cause="thermal")
            for where, gpu in gpus.items()
            if gpu.slowdowns
        ),
        loaded_s=loaded_s,
        hottest_c={where: gpu.hottest_c for where, gpu in gpus.items()},
        power_kw=round(max(at_once, default=0) / 1000, 1),
        peak_w={where: gpu.peak_w for where, gpu in gpus.items()},
        hottest_memory_c={where: gpu.hottest_memory_c for where, gpu in gpus.items() if gpu.hottest_memory_c},
    )


def _near_watts(run: Context, gpus: dict[str, burn.GpuUnderLoad], limits: dict[str, float]) -> dict[str, float]:
    """From what power each GPU counts as near its limit. Where nvidia-smi gives no limit, its own peak stands in."""
    share = (run.plan.limit("soak.powered-from").fail or 0) / 100
    return {where: (limits.get(where) or gpu.peak_w) * share for where, gpu in gpus.items() if not gpu.slowdowns}


def _with_powered_time(burned: Burned, gpus: dict[str, burn.GpuUnderLoad], near_watts: dict[str, float]) -> Burned:
    powered = min((_count_from(near, gpus[where].watts) for where, near in near_watts.items()), default=0)
    return replace(burned, powered_s=min(burned.loaded_s, burn.SAMPLE_SECONDS * powered))


def _count_from(near_watts: float, samples: Sequence[float]) -> int:
    return len([watts for watts in samples if watts >= near_watts])


def _underpowered(run: Context, where: str, gpu: burn.GpuUnderLoad, near_watts: float) -> list[Finding]:
    """Of DCGM's burn, only the second half aims at a power. What its checked GEMMs draw differs with the GPU."""
    steered = gpu.watts if run.plan.site.tools.burn else gpu.watts[len(gpu.watts) // 2 :]
    due = max(len(steered) - _START_UP_SAMPLES, 1)
    share = min(100, round(100 * _count_from(near_watts, steered) / due, 1))
    limit = run.plan.limit("soak.powered-share")
    if share >= (limit.fail or 0):
        return []
    finding = at_least(share, limit, where, "its share of the burn near its power limit")
    message = f"{finding.message}; its median power was {median(steered):.0f} W"
    return [replace(finding, status=Status.ERROR, cause="underpowered", message=message)]


def finding_for(tray: str, error: dcgm.Error) -> Finding:
    status, cause, verb = _JUDGED[error.blame]
    where = tray if error.gpu is None else f"{tray}/gpu{error.gpu}"
    message = f"dcgmi diag {verb} its {error.test} test: {error.message}"
    return Finding(status, where, message, cause=cause, metric=error.test)


def diagnostic_faults(run: Context, tray: str, parsed: Parsed[burn.Burn], tests: Sequence[str] = ()) -> list[Finding]:
    """What the burn's program itself reports, or fails to. Each of `tests` must have run on every GPU.

    A counted slowdown is no fault here. The samples show a real one, and `soak.thermal` judges the same count.
    """
    diagnostic, ending = parsed.value.diagnostic, parsed.exit.ending
    counted = set(dcgm.OF_THE_HARDWARE)
    # A diagnostic that was told to stop reports that as an error of its own.
    if ending is ExitReason.EXITED:
        counted |= {dcgm.Blame.SET_UP, dcgm.Blame.UNEXPLAINED}
    if errors := [error for error in diagnostic.errors if error.blame in counted]:
        return [finding_for(tray, error) for error in errors]
    exit_is_explained = bool(diagnostic.errors) and not diagnostic.problems and parsed.exit.code == _A_TEST_FAILED
    if diagnostic.problems and diagnostic.problems[0].sought and not (parsed.exit_error or run.plan.site.tools.burn):
        return [not_understood(tray, "dcgmi", diagnostic.problems[0].message)]
    if not exit_is_explained and (fault := fault_of("the burn", parsed, tray)):
        unexplained = "burn-setup" if diagnostic.problems else "burn"
        own = unexplained if ending is ExitReason.EXITED and not parsed.failure else fault.cause
        return [replace(fault, cause="interrupted" if ending.is_retried else own)]
    if run.plan.site.tools.burn:
        return []
    gpus = range(run.plan.criteria.hardware.gpus_per_tray)
    if lacking := [test for test in tests if not all(diagnostic.ran(test, gpu) for gpu in gpus)]:
        message = f"dcgmi diag did not run its {' or '.join(lacking)} test on every GPU; skipped is not passed"
        return [Finding(Status.ERROR, tray, message, cause="burn-setup")]
    if not tests and not all(any(diagnostic.ran(test, gpu) for test in burn.STRESS_TESTS) for gpu in gpus):
        message = "dcgmi diag ran no stress test on some GPU; skipped is not passed"
        return [Finding(Status.ERROR, tray, message, cause="burn-setup")]
    return []


def _faults(
    run: Context, tray: str, parsed: Parsed[burn.Burn], tests: Sequence[str], has_limits: bool
) -> Iterator[Finding]:
    output, gpus = parsed.value, run.plan.criteria.hardware.gpus_per_tray
    if output.still_loaded_w:
        message = f"a GPU still drew {max(output.still_loaded_w.values()):,.0f} W after the burn had ended"
        yield Finding(Status.ERROR, tray, message, cause=STILL_LOADED)
    if reported := diagnostic_faults(run, tray, parsed, tests):
        yield from reported
    elif output.lost:
        message = "nvidia-smi said during the burn that the GPU is lost"
        yield from (Finding(Status.FAIL, f"{tray}/gpu{gpu}", message, cause="gpu-missing") for gpu in output.lost)
    elif sorted(output.gpus) != list(range(gpus)):
        yield Finding(Status.ERROR, tray, f"the burn sampled {len(output.gpus)} of {gpus} GPUs", cause="not-measured")
    elif not has_limits:
        # Where the GPUs' own limits are known, they judge the power, so that a site can cap them.
        peak_w = min(gpu.peak_w for gpu in output.gpus.values())
        finding = at_least(peak_w, run.plan.limit("soak.power"), tray, "a GPU's highest power in the burn")
        if finding.status is Status.FAIL:
            yield replace(finding, status=Status.ERROR, cause="not-measured")
