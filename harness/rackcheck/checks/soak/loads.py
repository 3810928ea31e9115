"""The loads and readings of which a soak's cycles are made. Each takes the soak so far, and gives it back with more."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import median

from rackcheck.checks.common import after_load, leak_sensors
from rackcheck.checks.common.collective import Launch, Series, judge, launch, operation_seconds
from rackcheck.checks.common.programs import IDENTITY, KERNEL_LOG
from rackcheck.checks.compute import gpu_figures, probe
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.checks.links import nic_bandwidth
from rackcheck.checks.scale_up.collectives import TESTS, explain, limit_for
from rackcheck.checks.soak import burn, host, nics, timeline, watch
from rackcheck.checks.soak.state import THERMAL, TRAINING, Slowdown, Soak, Stalls
from rackcheck.checks.soak.timeline import Quantity
from rackcheck.checks.training import launch as training
from rackcheck.checks.training import stragglers
from rackcheck.model import hosts
from rackcheck.model.artifacts import SoakPoint
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import LEAK, SOAK_LOAD, Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.step import Record
from rackcheck.model.waiver import worst_covered
from rackcheck.sdk.context import NOT_RUN, Context
from rackcheck.sdk.readings import read
from rackcheck.tools import nccl

_SHARES = {True: (0.5, 1.9, 2), False: (1, 0, 3)}
"""With training and without: how many times `method.soak_step_minutes` the collective, training and the burn last."""
_TO_SPARE = 1.06


def trains(run: Context, domain: Domain) -> bool:
    return TRAINING in run.plan.scope.checks and not probe.lacks_pytorch(run, domain)


def seconds_of_each(run: Context, domain: Domain) -> tuple[int, ...]:
    """How long the collective, training and the burn last in a cycle. A short soak has shorter steps."""
    minutes = min(run.plan.criteria.method.soak_step_minutes, 60 * run.soak_hours(domain) / 6)
    shares = _SHARES[trains(run, domain)]
    if run.plan.scope.serviced:
        # The tray is waited for, so whole cycles fill its hours, with a little to spare.
        steps = 60 * run.soak_hours(domain) / sum(shares)
        minutes = _TO_SPARE * steps / math.ceil(steps / minutes)
    return tuple(round(60 * minutes * share) for share in shares)


def begin(run: Context, domain: Domain) -> Soak:
    watched = watch.begin(run, domain) if has_readings(run, domain, 1) else watch.Watch()
    gaps = []
    if "soak.error-growth" in run.plan.scope.checks:
        for counters in after_load.counters_after(run, Phase.SOAK):
            gaps += counters.snapshot(run, domain, after_load.SOAK_START).gaps
    if "soak.xids" in run.plan.scope.checks:
        gaps += read(run, KERNEL_LOG, domain, after_load.SOAK_START).gaps
        gaps += read(run, IDENTITY, domain, after_load.SOAK_START).gaps
    gpus_of(run, domain, after_load.SOAK_START)
    silent = {host_of(gap.where) for gap in gaps if gap.cause in ("unreachable", "interrupted")}
    if run.gated and not run.gate_reason and (trays := silent.intersection(run.trays_of(domain))):
        # Without what the counters and logs held at its start, no hour of it could count.
        run.launch_no_more(f"{hosts.fold(trays)} did not answer just before the soak; resume the run")
    return Soak(watched=watched)


def read_after(run: Context, domain: Domain, soak: Soak, step_id: str) -> Soak:
    """The readings that end a cycle. `step_id` is that of its burn, or of its training with other racks."""
    watched, faults = watch.after_cycle(run, domain, soak.watched, soak.cycles, soak.hours, _visit_of(run, step_id))
    is_unwatched = bool(watched.unread) and not leak_sensors.takes_the_risk(run)
    return replace(soak, watched=watched, is_ended=soak.is_ended or is_unwatched).with_faults(run, faults)


def _visit_of(run: Context, step_id: str) -> int:
    """The visit in which a load last ran, or else this one."""
    attempts = run.evidence.attempts(step_id)
    if attempts and not run.is_retried(attempts[-1]):
        return attempts[-1].visit
    return run.evidence.visit.number


def has_readings(run: Context, domain: Domain, cycle: int) -> bool:
    """Every cycle that is launched has them. A stored one lacks them if its run did not yet have soak.health."""
    return run.plan.scope.was_due(watch.HEALTH, _visit_of(run, burn.cycle_step_id(domain, cycle)))


def hold_if_rebooted(run: Context, domain: Domain, step_id: str) -> None:
    """Before a later visit launches a load, it makes sure that no tray has rebooted since the soak began."""
    visit = run.evidence.visit.number
    if visit == 1 or run.gate_reason or "soak.xids" not in run.plan.scope.checks:
        return
    if any(not run.is_retried(record) for record in run.evidence.attempts(step_id)):
        return
    misses = run.misses
    before = read(run, IDENTITY, domain, after_load.SOAK_START).values
    now = read(run, IDENTITY, domain, f"-visit-{visit}").values
    if rebooted := [tray for tray in now if tray in before and now[tray].boot != before[tray].boot]:
        run.launch_no_more(f"{hosts.fold(rebooted)} rebooted, so further hours could not count; retest the run")
    elif run.misses != misses:
        run.launch_no_more(NOT_RUN)


def after_step(run: Context, soak: Soak, step_id: str) -> Soak:
    """The soak's record, with the time that one more load took."""
    seconds = sum(record.seconds for record in run.evidence.attempts(step_id) if record.step.key in run.cited)
    return replace(soak, elapsed_s=soak.elapsed_s + seconds)


def memory_test(run: Context, domain: Domain, soak: Soak) -> Soak:
    if soak.own_cycles > 1 or not has_readings(run, domain, soak.cycles) or run.plan.site.tools.burn:
        return soak
    step_id = f"{domain.name}/soak-memory"
    hold_if_rebooted(run, domain, step_id)
    return soak.with_faults(run, burn.memory_test(run, domain, step_id), SOAK_LOAD, ends=True)


def collective(run: Context, domain: Domain, soak: Soak) -> Soak:
    name = list(TESTS)[(soak.own_cycles - 1) % len(TESTS)]
    step_id = f"{domain.name}/soak-{soak.cycles}-{TESTS[name].collective}"
    return named_collective(run, domain, soak, name, step_id)


def named_collective(run: Context, domain: Domain, soak: Soak, name: str, step_id: str) -> Soak:
    test, trays = TESTS[name], run.trays_of(domain)
    operations = math.ceil(seconds_of_each(run, domain)[0] / operation_seconds(run, test))
    hold_if_rebooted(run, domain, step_id)
    measured = launch(run, step_id, test, trays, cycles=operations)
    soak, proven = after_step(run, soak, step_id), measured.proven
    if proven:
        measured = Launch(proven=replace(proven, busbw=proven.timing.busbw_by_time))
    has_stalled = proven is not None and proven.timing.stalls > 0
    if proven and has_stalled:
        stalls = Stalls(soak.hours, proven.timing.stalls, proven.timing.stalled_s, step_id)
        soak = replace(soak, stalls=(*soak.stalls, stalls))
    series = Series(test, trays, (measured,))
    finding = judge(series, domain.name, _floor(run, domain, name))
    if proven is None or finding.status is Status.FAIL:
        faults = [replace(finding, cause="stall")] if has_stalled else explain(run, domain, series, finding)
        return soak.with_faults(run, faults, SOAK_LOAD, ends=True)
    seconds, points = soak.seconds + proven.timing.loaded_s, soak.points
    if test.collective is nccl.Collective.ALL_REDUCE:
        points += (SoakPoint(round(seconds / 3600, 3), busbw_gbyte_s=round(measured.busbw, 1)),)
    return replace(
        soak,
        seconds=seconds,
        collective_s=soak.collective_s + proven.timing.loaded_s,
        busbw={**soak.busbw, test.collective: (*soak.busbw.get(test.collective, ()), measured.busbw)},
        points=points,
    )


def _floor(run: Context, domain: Domain, name: str) -> Limit | None:
    """A floor that was passed over with --keep-going does not end the soak. A waived figure is the new floor."""
    limit = limit_for(run, name, domain, run.trays_of(domain))
    missed = [f for f in run.found(domain) if f.check == name and f.status not in (Status.PASS, Status.WARN)]
    waived = [worst_covered(f.value, "GB/s") for f in missed if f.status is Status.WAIVED and f.value]
    if limit and len(waived) == len(missed) > 0:
        return limit.model_copy(update={"fail": round(min(waived), 2), "warn": None})
    return None if missed else limit


def _beside_a_load(run: Context, domain: Domain, soak: Soak, name: str, seconds: int) -> tuple[Soak, list[Finding]]:
    """Reads the BMCs halfway through a load. On a leak the load is no longer asked for, and so is ended."""
    if not has_readings(run, domain, soak.cycles):
        return soak, []
    watched, faults = watch.under_power(run, domain, soak.watched, f"-{name}-soak-{soak.cycles}", seconds / 2)
    run.launch_no_more(next((f"{each.where} reports a coolant leak" for each in faults if each.cause == LEAK), None))
    return replace(soak, watched=watched), faults


def _with_failure(run: Context, soak: Soak, of_the_bmcs: list[Finding], of_the_load: Iterable[Finding]) -> Soak:
    leaks = any(each.cause == LEAK for each in of_the_bmcs)
    own = (each for each in of_the_load if not (leaks and each.cause == "interrupted"))
    return soak.with_faults(run, of_the_bmcs).with_faults(run, own, SOAK_LOAD, ends=True)


def train(run: Context, domain: Domain, soak: Soak) -> Soak:
    """A rack's own training never leaves NVLink, so a ring of its trays loads the NICs beside it."""
    if not trains(run, domain):
        return soak
    step_id, seconds = f"{domain.name}/soak-{soak.cycles}-training", seconds_of_each(run, domain)[1]
    hold_if_rebooted(run, domain, step_id)
    # The power that is recorded is the burn's.
    _, of_the_bmcs = _beside_a_load(run, domain, soak, "training", seconds)
    launched = training.launch(run, step_id, [domain], seconds)
    soak = _with_failure(run, after_step(run, soak, step_id), of_the_bmcs, launched.faults)
    ring = None
    if nics.is_due(run, domain) and not (launched.record and launched.faults):
        ring = nics.beside_training(run, domain, f"soak-{soak.cycles}-training", seconds)
        soak = _with_side_faults(run, soak, nics.faults_of(run, domain, ring, shares_the_gpus=True), nics.CHECK)
        sent = nic_bandwidth.ring_in(run, ring).sent if ring else {}
        soak = _noted(run, domain, soak, Quantity.NIC_RATE_IN_TRAINING, sent)
    if launched.trained is None or launched.record is None:
        return soak
    soak = after_training(run, domain, soak, launched)
    combined_s = min(launched.checked_s, _overlap_s(launched.record, ring)) if ring else 0
    return replace(soak, tflop_s=(*soak.tflop_s, launched.trained.tflop_s), combined_s=soak.combined_s + combined_s)


def _overlap_s(one: Record, other: Record) -> float:
    return max((min(one.ended, other.ended) - max(one.started, other.started)).total_seconds(), 0)


def after_training(run: Context, domain: Domain, soak: Soak, launched: training.Launch) -> Soak:
    """Counts a clean launch, alone or with other racks, and judges the heat and the pace of this rack's GPUs."""
    gpus = {where: gpu for where, gpu in launched.heat.items() if host_of(where) in domain.trays}
    heat = burn.under_training(run, domain, gpus, launched.checked_s)
    soak = _with_heat(run, domain, soak, heat, launched.record.step.id if launched.record else "")
    soak = replace(soak, trained_s=soak.trained_s + launched.checked_s)
    measured = stragglers.by_gpu(run, domain, launched)
    soak = _noted(run, domain, soak, Quantity.PACE, measured.values)
    known = {each.where for each in soak.found_by(TRAINING) if each.status is Status.FAIL}
    rates = {where: rate for where, rate in measured.values.items() if where not in known}
    share = 1 - (run.plan.limit(stragglers.LIMIT).fail or 0) / 100
    if not rates or min(rates.values()) >= share * median(rates.values()):
        return soak

    def launch_of(run: Context, domain: Domain, label: str) -> gpu_figures.Launched:
        if label not in gpu_figures.CONFIRMATIONS:
            return replace(measured, values=rates)
        return stragglers.RATE.launch(run, domain, f"soak-{soak.cycles}-{label}")

    judged = gpu_figures.judge(run, domain, replace(stragglers.RATE, launch=launch_of))
    faults = [each for each in judged if isinstance(each, Finding) and not each.status.good]
    soak = soak.with_faults(run, (each for each in faults if each.value is None), SOAK_LOAD, ends=True)
    return soak.with_faults(run, (each for each in faults if each.value is not None), TRAINING)


def burn_in(run: Context, domain: Domain, soak: Soak) -> Soak:
    """The hosts' memory and drives are loaded beside it."""
    step_id, seconds = burn.cycle_step_id(domain, soak.cycles), seconds_of_each(run, domain)[2]
    hold_if_rebooted(run, domain, step_id)
    soak, of_the_bmcs = _beside_a_load(run, domain, soak, "burn", seconds)
    burned = burn.launch(run, domain, step_id, run.trays_of(domain), seconds)
    soak = _with_failure(run, after_step(run, soak, step_id), of_the_bmcs, burned.faults)
    soak = _with_heat(run, domain, soak.with_faults(run, burned.underpowered, burn.POWER, ends=True), burned, step_id)
    if burned.hottest_c:
        point = SoakPoint(round(soak.seconds / 3600, 3), max(burned.hottest_c.values()), burned.power_kw)
        soak = replace(soak, points=(*soak.points, point), burns=soak.burns + 1)
    if soak.is_ended and not any(each.status is Status.SKIPPED for each in burned.faults):
        # What still runs beside it is ended. A failure that it has found by then is judged with the unused steps.
        return soak
    for load in host.due(run, domain):
        known = {(each.where, each.metric) for each in soak.found_by(load.check) if each.status is Status.FAIL}
        before = soak.host_rates.get(load.check) or host.at_the_start(run, domain, load)
        rates, faults = host.beside_the_burn(run, domain, load, soak.cycles, seconds, before, known)
        soak = replace(soak, host_rates={**soak.host_rates, load.check: rates})
        soak = _with_side_faults(run, soak, faults, load.check)
    return soak


def _with_heat(run: Context, domain: Domain, soak: Soak, burned: burn.Burned, step_id: str) -> Soak:
    loaded_s, hottest_c = soak.seconds + burned.loaded_s, _highest(soak.hottest_c, burned.hottest_c)
    slowdowns, is_ended = dict(soak.slowdowns), soak.is_ended
    for each in burned.throttled:
        message = f"{each.message} after {loaded_s / 3600:.1f} h, at up to {burned.hottest_c[each.where]:g} C"
        slowdown = slowdowns.setdefault(each.where, Slowdown(message, soak.hours, step_id))
        # Throttling that has been waived does not end the soak, unless the GPU now runs hotter than was waived.
        is_ended = is_ended or not run.is_waived(throttled(each.where, hottest_c[each.where], slowdown))
    soak = _noted(run, domain, soak, Quantity.POWER, burned.peak_w)
    return replace(
        _noted(run, domain, soak, Quantity.TEMPERATURE, burned.hottest_c),
        seconds=loaded_s,
        powered_s=soak.powered_s + burned.powered_s,
        hottest_c=hottest_c,
        hottest_memory_c=_highest(soak.hottest_memory_c, burned.hottest_memory_c),
        peak_w=_highest(soak.peak_w, burned.peak_w),
        slowdowns=slowdowns,
        is_ended=is_ended,
    )


def _noted(run: Context, domain: Domain, soak: Soak, quantity: Quantity, values: Mapping[str, float]) -> Soak:
    return replace(soak, timeline=soak.timeline + timeline.reading(run, domain, quantity, soak.hours, values))


def slowed(where: str, celsius: float, message: str) -> Finding:
    """The failure of a GPU that slowed for heat or the power brake. It fails at any temperature, so no limit shows."""
    return Finding(Status.FAIL, where, message, celsius, unit="C", check=THERMAL)


def throttled(where: str, celsius: float, slowdown: Slowdown) -> Finding:
    return replace(slowed(where, celsius, slowdown.message), soak_hours=slowdown.hours, shown_in=slowdown.step_id)


def _highest(so_far: Mapping[str, float], latest: Mapping[str, float]) -> dict[str, float]:
    return {**so_far, **{where: value for where, value in latest.items() if value > so_far.get(where, -math.inf)}}


def nic_ring(run: Context, domain: Domain, soak: Soak) -> Soak:
    """Straight after the burn, while the optics are hot."""
    if not nics.is_due(run, domain):
        return soak
    step_id = nics.step_id(domain, soak.cycles)
    hold_if_rebooted(run, domain, step_id)
    ring = nics.after_the_burn(run, domain, soak.cycles)
    soak = _with_side_faults(run, after_step(run, soak, step_id), nics.faults_of(run, domain, ring), nics.CHECK)
    if ring is None:
        return soak
    soak = _noted(run, domain, soak, Quantity.NIC_RATE, nic_bandwidth.ring_in(run, ring).sent)
    return replace(soak, nic_loads=soak.nic_loads + 1)


def _with_side_faults(run: Context, soak: Soak, faults: list[Finding], check: str) -> Soak:
    """A load that was cut short ends the soak until it is resumed. Its other faults need not."""
    cut_short = [each for each in faults if each.cause == "interrupted" or each.status is Status.SKIPPED]
    soak = soak.with_faults(run, cut_short, SOAK_LOAD, ends=True)
    return soak.with_faults(run, (each for each in faults if each not in cut_short), check)
