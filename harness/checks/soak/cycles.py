"""The soak's cycles: a checked collective, a burn, a load on every NIC, and a look at what they did."""

import math
from dataclasses import dataclass, field, replace

from harness.checks.common import after_load, leak_sensors
from harness.checks.common.collective import Launch, Series, judge, launch, operation_seconds
from harness.checks.common.probes import IDENTITY, KERNEL_LOG
from harness.checks.inventory.gpu_state import gpus_of
from harness.checks.scale_up.collectives import TESTS, explain, limit_for
from harness.checks.soak import burn, nics, watch
from harness.ledger.state import CLEAN_HOURS_PER_HOUR
from harness.model import hosts
from harness.model.artifacts import SoakPoint
from harness.model.criteria import Limit
from harness.model.finding import LEAK, Finding, Phase, Status, host_of
from harness.model.plan import Domain
from harness.model.step import Record
from harness.model.waiver import worst_covered
from harness.sdk.context import Context
from harness.sdk.readings import read
from harness.tools import nccl

LOAD, STALLS = "soak.load", "soak.stalls"


@dataclass
class Soak:
    seconds: float = 0
    """Of load alone: start-up and the gaps between steps do not count."""
    points: list[SoakPoint] = field(default_factory=list)
    busbw: dict[str, list[float]] = field(default_factory=dict)
    hottest_c: dict[str, float] = field(default_factory=dict)
    slowdowns: dict[str, str] = field(default_factory=dict)
    faults: list[Finding] = field(default_factory=list)
    """Each fault once, at its worst and with its first time, under the name of the check that reports it."""
    peak_w: dict[str, float] = field(default_factory=dict)
    cycles: int = 0
    elapsed_s: float = 0
    """How long its loads have run, whatever came of them. A fault's time is told by this."""
    powered_s: float = 0
    """With every GPU near its own power limit."""
    collective_s: float = 0
    stalls: list[tuple[float, int, float]] = field(default_factory=list)
    """Of each collective that stalled: the hour, how often, and the seconds lost."""
    slowdown_hours: dict[str, float] = field(default_factory=dict)
    nic_loads: int = 0
    watched: watch.Watch = field(default_factory=watch.Watch)
    is_ended: bool = False
    """By a fault."""
    lacks_steps: bool = False
    first_steps: dict[str, Record] = field(default_factory=dict)

    @property
    def hours(self) -> float:
        return round(self.elapsed_s / 3600, 3)

    def copy(self) -> "Soak":
        lists = {name: [*getattr(self, name)] for name in ("points", "faults", "stalls")}
        tables = {name: dict(getattr(self, name)) for name in ("hottest_c", "peak_w", "slowdowns", "slowdown_hours")}
        busbw = {name: [*own] for name, own in self.busbw.items()}
        return replace(self, **lists, **tables, busbw=busbw, watched=self.watched.copy())  # type: ignore[arg-type]

    def alerts(self) -> list[Finding]:
        checks = dict.fromkeys(each.check for each in self.faults if each.status is Status.FAIL)
        return [each for check in checks for each in self.found_by(check) if each.status is Status.FAIL]

    def found_by(self, check: str) -> list[Finding]:
        own = (finding for finding in self.faults if finding.check == check)
        return [after_load.at_hour(each, each.soak_hours) if each.soak_hours else each for each in own]


def _visit_of(run: Context, domain: Domain, cycle: int) -> int:
    """The visit in which a cycle's burn last ran, or else this one."""
    attempts = run.evidence.attempts(burn.cycle_step_id(domain, cycle))
    if attempts and not run.is_retried(attempts[-1]):
        return attempts[-1].visit
    return run.evidence.visit.number


def _has_readings(run: Context, domain: Domain, cycle: int) -> bool:
    """Every cycle that is launched has them. A stored one lacks them if its run did not yet have soak.health."""
    return run.plan.scope.was_due(watch.HEALTH, _visit_of(run, domain, cycle))


def soaked(run: Context, domain: Domain) -> Soak:
    return run.remember(("soak", domain.name), lambda: _soak(run, domain), cite=True)


def _soak(run: Context, domain: Domain) -> Soak:
    """Cycles until the hours are in, or a fault makes further hours worthless."""
    # Each cycle that is whole is kept, so that asking for the next step does not go through three days again.
    key, misses = ("soak so far", domain.name), run.misses
    done: Soak = run.progress.get(key) or _begin(run, domain)
    while True:
        soak, first_steps, run.touched = done.copy(), done.first_steps or run.touched, {}
        _cycle(run, domain, soak)
        if _has_rebooted(run, domain):
            # The gate is closed now, and the findings should say why.
            soak = done.copy()
            _cycle(run, domain, soak)
        soak.first_steps = done.first_steps or first_steps | run.touched
        soak.lacks_steps = run.misses != misses
        if soak.lacks_steps or soak.is_ended or soak.seconds >= 3600 * run.soak_hours(domain):
            run.touched |= soak.first_steps
            return soak
        done = run.progress[key] = soak
        run.evidence.forget(
            each
            for each in run.touched.values()
            if each.step.key not in soak.first_steps and each.step.id.endswith(f"-soak-{soak.cycles}")
        )


def _begin(run: Context, domain: Domain) -> Soak:
    watched = watch.begin(run, domain) if _has_readings(run, domain, 1) else watch.Watch()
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


def _has_rebooted(run: Context, domain: Domain) -> bool:
    """Before a later visit loads it again: whether a tray has rebooted since the soak began. That closes the gate."""
    visit, wanted = run.evidence.visit.number, run.wanted
    if visit == 1 or "soak.xids" not in run.plan.scope.checks or not any(step.via.is_load for step in wanted):
        return False
    run.wanted = []
    before, now = (read(run, IDENTITY, domain, label).values for label in (after_load.SOAK_START, f"-visit-{visit}"))
    if rebooted := [tray for tray in now if tray in before and now[tray].boot != before[tray].boot]:
        run.launch_no_more(f"{hosts.fold(rebooted)} rebooted, so further hours could not count; retest the run")
    else:
        run.wanted = run.wanted or wanted
    return bool(rebooted)


def _cycle(run: Context, domain: Domain, soak: Soak) -> None:
    soak.cycles += 1
    misses = run.misses
    for load in (_memory_test, _collective, _burn, _nics):
        if run.dry_run or not (soak.is_ended or run.misses != misses):
            load(run, domain, soak)
    if _has_readings(run, domain, soak.cycles) and (run.dry_run or run.misses == misses):
        visit = _visit_of(run, domain, soak.cycles)
        _note(run, soak, watch.after_cycle(run, domain, soak.watched, soak.cycles, soak.hours, visit))
        soak.is_ended |= bool(soak.watched.unread) and not leak_sensors.takes_the_risk(run)


def read_without_judging(run: Context, domain: Domain, numbers: range) -> None:
    """Reads the steps of some cycles, without those before them, and drops what they show of the soak."""
    soak = Soak(
        watched=watch.as_after(run, domain, numbers.start - 1)
        if _has_readings(run, domain, numbers.start)
        else watch.Watch()
    )
    for number in numbers:
        soak.cycles, soak.is_ended = number - 1, False
        _cycle(run, domain, soak)


def _note(run: Context, soak: Soak, findings: list[Finding], check: str = "", ends: bool = False) -> None:
    """Keeps what is new among the findings. `ends` is for a load that failed, which cannot count or be repeated."""
    for finding in (replace(each, check=each.check or check) for each in findings):
        same = [index for index, each in enumerate(soak.faults) if _key(each) == _key(finding)]
        if same and finding.status is not Status.SKIPPED:
            since = soak.faults[same[0]].soak_hours
            finding = replace(after_load.merged(soak.faults[same[0]], finding), soak_hours=since)
            soak.faults[same[0]] = finding
        elif finding.status is Status.SKIPPED:
            soak.faults.append(finding)
        else:
            soak.faults.append(replace(finding, soak_hours=soak.hours))
        soak.is_ended |= ends or _voids_the_soak(run, soak, finding)


def _key(finding: Finding) -> tuple[object, ...]:
    return finding.check, *after_load.same_fault(finding)


def _voids_the_soak(run: Context, soak: Soak, finding: Finding) -> bool:
    """Whether going on would be dangerous, or would only add hours that must be done again."""
    if finding.cause in (LEAK, "rebooted", "unreachable"):
        return True
    cause = finding.cause or run.checks[finding.check].cause
    filled = replace(finding, cause=cause, part=finding.part or finding.where)
    if finding.status is not Status.FAIL or any(waiver.excuses(filled) for waiver in run.plan.waivers):
        return False
    owes_it_all = CLEAN_HOURS_PER_HOUR * (finding.soak_hours or soak.hours) >= run.plan.soak_hours
    return run.gated and (owes_it_all or run.repair_voids_soak(cause))


def _ran(run: Context, soak: Soak, step_id: str) -> None:
    soak.elapsed_s += sum(each.seconds for each in run.evidence.attempts(step_id) if each.step.key in run.touched)


def _memory_test(run: Context, domain: Domain, soak: Soak) -> None:
    if soak.cycles == 1 and _has_readings(run, domain, 1) and not run.plan.site.tools.burn:
        _note(run, soak, burn.memory_test(run, domain), LOAD, ends=True)


def _collective(run: Context, domain: Domain, soak: Soak) -> None:
    name, test = list(TESTS.items())[(soak.cycles - 1) % len(TESTS)]
    minutes = burn.step_minutes(run, domain)
    cycles, trays = math.ceil(60 * minutes / operation_seconds(run, test)), run.trays_of(domain)
    step_id = f"{domain.name}/soak-{soak.cycles}-{test.collective}"
    measured = launch(run, step_id, test, trays, cycles=cycles)
    _ran(run, soak, step_id)
    if proven := measured.proven:
        soak.stalls += [(soak.hours, proven.stalls, proven.stalled_s)] if proven.stalls else []
        measured = Launch(proven=replace(proven, busbw=proven.busbw_by_time))
    series = Series(test, trays, (measured,))
    finding = judge(series, domain.name, _floor(run, domain, name))
    if proven is None or finding.status is Status.FAIL:
        stalled = proven and proven.stalls
        faults = [replace(finding, cause="stall")] if stalled else list(explain(run, domain, series, finding))
        _note(run, soak, faults, LOAD, ends=True)
        return
    soak.seconds += proven.loaded_s
    soak.collective_s += proven.loaded_s
    soak.busbw.setdefault(test.collective, []).append(measured.busbw)
    if test.collective is nccl.Collective.ALL_REDUCE:
        soak.points.append(SoakPoint(round(soak.seconds / 3600, 3), busbw_gbyte_s=round(measured.busbw, 1)))


def _floor(run: Context, domain: Domain, name: str) -> Limit | None:
    """A floor that was passed over with --keep-going does not end the soak.

    A figure that was waived is the new floor.
    """
    limit = limit_for(run, name, domain, run.trays_of(domain))
    missed = [f for f in run.found(domain) if f.check == name and f.status not in (Status.PASS, Status.WARN)]
    waived = [worst_covered(f.value, "GB/s") for f in missed if f.status is Status.WAIVED and f.value]
    if limit and len(waived) == len(missed) > 0:
        return limit.model_copy(update={"fail": round(min(waived), 2), "warn": None})
    return None if missed else limit


def _burn(run: Context, domain: Domain, soak: Soak) -> None:
    burned = burn.launch(run, domain, soak.cycles)
    _ran(run, soak, burn.cycle_step_id(domain, soak.cycles))
    if _has_readings(run, domain, soak.cycles):
        _note(run, soak, watch.under_power(run, domain, soak.watched, soak.cycles, burn.spell_seconds(run, domain) / 2))
    _note(run, soak, list(burned.faults), LOAD, ends=True)
    _note(run, soak, list(burned.doubts), LOAD)
    _note(run, soak, list(burned.underpowered), burn.POWER, ends=True)
    soak.seconds += burned.loaded_s
    soak.powered_s += burned.powered_s
    hours = soak.seconds / 3600
    for where, celsius in burned.hottest_c.items():
        soak.hottest_c[where] = max(soak.hottest_c.get(where, 0), celsius)
    for where, watts in burned.peak_w.items():
        soak.peak_w[where] = max(soak.peak_w.get(where, 0), watts)
    # The throttling of a GPU that has been waived does not end it.
    waived = {where for waiver in run.plan.waivers for check, where, _ in waiver.covers if check == "soak.thermal"}
    for each in burned.throttled:
        message = f"{each.message} after {hours:.1f} h, at up to {burned.hottest_c[each.where]:g} C"
        soak.slowdowns.setdefault(each.where, message)
        soak.slowdown_hours.setdefault(each.where, soak.hours)
        soak.is_ended |= each.where not in waived
    if burned.hottest_c:
        soak.points.append(SoakPoint(round(hours, 3), max(burned.hottest_c.values()), burned.power_kw))


def _nics(run: Context, domain: Domain, soak: Soak) -> None:
    """Straight after the burn, while the optics are hot."""
    if nics.is_due(run, domain):
        misses, faults = run.misses, nics.load(run, domain, soak.cycles)
        _ran(run, soak, nics.step_id(domain, soak.cycles))
        _note(
            run,
            soak,
            [each for each in faults if each.cause == "interrupted" or each.status is Status.SKIPPED],
            LOAD,
            ends=True,
        )
        _note(
            run,
            soak,
            [each for each in faults if each.cause != "interrupted" and each.status is not Status.SKIPPED],
            nics.CHECK,
        )
        soak.nic_loads += run.misses == misses
