"""The soak as a fold over its cycles: a checked collective, a burn, a load on every NIC, and then readings."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from rackcheck.checks.common import after_load, leak_sensors
from rackcheck.checks.common.collective import Launch, Series, judge, launch, operation_seconds
from rackcheck.checks.common.programs import IDENTITY, KERNEL_LOG
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.checks.scale_up.collectives import TESTS, explain, limit_for
from rackcheck.checks.soak import burn, nics, watch
from rackcheck.checks.soak.watch import Watch
from rackcheck.ledger.state import CLEAN_HOURS_PER_HOUR
from rackcheck.model import hosts
from rackcheck.model.artifacts import SoakPoint
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import LEAK, SOAK_LOAD, Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.waiver import worst_covered
from rackcheck.sdk.context import NOT_RUN, Context
from rackcheck.sdk.limits import at_most
from rackcheck.sdk.readings import read
from rackcheck.tools import nccl


@dataclass(frozen=True, slots=True)
class Stalls:
    """Those of one collective."""

    hours: float
    count: int
    lost_s: float


@dataclass(frozen=True, slots=True)
class Slowdown:
    """The first time that a GPU throttled."""

    message: str
    hours: float


@dataclass(frozen=True)
class Soak:
    cycles: int = 0
    seconds: float = 0
    """Of load alone: start-up and the gaps between steps do not count."""
    elapsed_s: float = 0
    """How long its loads have run, whatever came of them. A fault's time is told by this."""
    powered_s: float = 0
    """With every GPU near its own power limit."""
    collective_s: float = 0
    nic_loads: int = 0
    points: tuple[SoakPoint, ...] = ()
    busbw: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By collective."""
    stalls: tuple[Stalls, ...] = ()
    hottest_c: Mapping[str, float] = field(default_factory=dict)
    hottest_memory_c: Mapping[str, float] = field(default_factory=dict)
    peak_w: Mapping[str, float] = field(default_factory=dict)
    slowdowns: Mapping[str, Slowdown] = field(default_factory=dict)
    """These four are by GPU."""
    faults: tuple[Finding, ...] = ()
    """Each fault once, at its worst and with its first time, under the name of the check that reports it."""
    watched: Watch = field(default_factory=Watch)
    is_ended: bool = False
    """By a fault."""
    lacks_steps: bool = False

    @property
    def hours(self) -> float:
        return round(self.elapsed_s / 3600, 3)

    def alerts(self) -> list[Finding]:
        checks = dict.fromkeys(each.check for each in self.faults if each.status is Status.FAIL)
        return [each for check in checks for each in self.found_by(check) if each.status is Status.FAIL]

    def found_by(self, check: str) -> list[Finding]:
        own = (finding for finding in self.faults if finding.check == check)
        return [after_load.at_hour(each, each.soak_hours) if each.soak_hours else each for each in own]

    def with_faults(self, run: Context, findings: Iterable[Finding], check: str = "", ends: bool = False) -> "Soak":
        """`ends` is for the faults of a load that failed, which cannot count or be repeated."""
        findings = [replace(each, check=each.check or check) for each in findings]
        if not findings:
            return self
        faults, is_ended = list(self.faults), self.is_ended or ends
        for finding in findings:
            known = [index for index, each in enumerate(faults) if _is_same_fault(each, finding)]
            if finding.status is Status.SKIPPED:
                faults.append(finding)
            elif known:
                first = faults[known[0]]
                finding = faults[known[0]] = replace(after_load.merged(first, finding), soak_hours=first.soak_hours)
            else:
                faults.append(replace(finding, soak_hours=self.hours))
            is_ended = is_ended or self._is_voided_by(run, finding)
        return replace(self, faults=tuple(faults), is_ended=is_ended)

    def _is_voided_by(self, run: Context, finding: Finding) -> bool:
        """Whether going on would be dangerous, or would only add hours that must be done again."""
        if finding.cause in (LEAK, "rebooted", "unreachable"):
            return True
        if finding.status is not Status.FAIL or run.is_waived(finding) or not run.gated:
            return False
        owes_it_all = CLEAN_HOURS_PER_HOUR * (finding.soak_hours or self.hours) >= run.plan.soak_hours
        return owes_it_all or run.repair_voids_soak(finding.cause or run.registry.checks[finding.check].cause)


def _is_same_fault(one: Finding, other: Finding) -> bool:
    return one.check == other.check and after_load.same_fault(one) == after_load.same_fault(other)


STALLS, THERMAL = "soak.stalls", "soak.thermal"


def soaked(run: Context, domain: Domain) -> Soak:
    """Cycles until the hours are in, a step is lacking, or a fault makes further hours worthless."""

    def fold() -> Soak:
        misses = run.misses
        soak = run.fold(
            ("soak so far", domain.name),
            begin=lambda: _begin(run, domain),
            advance=lambda soak: _cycle(run, domain, soak),
            is_done=lambda soak: soak.is_ended or soak.seconds >= 3600 * hours_due(run, domain),
        )
        return replace(soak, lacks_steps=run.misses != misses)

    return run.remember(("soak", domain.name), fold, cite=True)


def hours_due(run: Context, domain: Domain) -> float:
    """A trial has one cycle, however long that takes."""
    return 0 if run.plan.policy.is_trial else run.soak_hours(domain)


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


def _cycle(run: Context, domain: Domain, before: Soak) -> Soak:
    soak, misses = replace(before, cycles=before.cycles + 1), run.misses
    for load in (_memory_test, _collective, _burn, _nics):
        if run.dry_run or not (soak.is_ended or run.misses != misses):
            soak = load(run, domain, soak)
    if not _has_readings(run, domain, soak.cycles) or (run.misses != misses and not run.dry_run):
        return soak
    visit = _visit_of(run, domain, soak.cycles)
    watched, faults = watch.after_cycle(run, domain, soak.watched, soak.cycles, soak.hours, visit)
    is_unwatched = bool(watched.unread) and not leak_sensors.takes_the_risk(run)
    return replace(soak, watched=watched, is_ended=soak.is_ended or is_unwatched).with_faults(run, faults)


def _visit_of(run: Context, domain: Domain, cycle: int) -> int:
    """The visit in which a cycle's burn last ran, or else this one."""
    attempts = run.evidence.attempts(burn.cycle_step_id(domain, cycle))
    if attempts and not run.is_retried(attempts[-1]):
        return attempts[-1].visit
    return run.evidence.visit.number


def _has_readings(run: Context, domain: Domain, cycle: int) -> bool:
    """Every cycle that is launched has them. A stored one lacks them if its run did not yet have soak.health."""
    return run.plan.scope.was_due(watch.HEALTH, _visit_of(run, domain, cycle))


def _hold_if_rebooted(run: Context, domain: Domain, step_id: str) -> None:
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


def _after_step(run: Context, soak: Soak, step_id: str) -> Soak:
    """The soak's record, with the time that one more load took."""
    seconds = sum(record.seconds for record in run.evidence.attempts(step_id) if record.step.key in run.cited)
    return replace(soak, elapsed_s=soak.elapsed_s + seconds)


def _memory_test(run: Context, domain: Domain, soak: Soak) -> Soak:
    if soak.cycles > 1 or not _has_readings(run, domain, 1) or run.plan.site.tools.burn:
        return soak
    step_id = f"{domain.name}/soak-memory"
    _hold_if_rebooted(run, domain, step_id)
    return soak.with_faults(run, burn.memory_test(run, domain, step_id), SOAK_LOAD, ends=True)


def _collective(run: Context, domain: Domain, soak: Soak) -> Soak:
    name, test = list(TESTS.items())[(soak.cycles - 1) % len(TESTS)]
    operations = math.ceil(60 * burn.step_minutes(run, domain) / operation_seconds(run, test))
    step_id, trays = f"{domain.name}/soak-{soak.cycles}-{test.collective}", run.trays_of(domain)
    _hold_if_rebooted(run, domain, step_id)
    measured = launch(run, step_id, test, trays, cycles=operations)
    soak, proven = _after_step(run, soak, step_id), measured.proven
    if proven:
        measured = Launch(proven=replace(proven, busbw=proven.timing.busbw_by_time))
    has_stalled = proven is not None and proven.timing.stalls > 0
    if proven and has_stalled:
        soak = replace(soak, stalls=(*soak.stalls, Stalls(soak.hours, proven.timing.stalls, proven.timing.stalled_s)))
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


def _burn(run: Context, domain: Domain, soak: Soak) -> Soak:
    step_id, seconds = burn.cycle_step_id(domain, soak.cycles), burn.seconds_in_a_cycle(run, domain)
    _hold_if_rebooted(run, domain, step_id)
    faults: list[Finding] = []
    if _has_readings(run, domain, soak.cycles):
        watched, faults = watch.under_power(run, domain, soak.watched, soak.cycles, seconds / 2)
        soak = replace(soak, watched=watched)
    # A burn that is no longer asked for is ended, if it is still running.
    leak = next((f"{each.where} reports a coolant leak" for each in faults if each.cause == LEAK), None)
    run.launch_no_more(leak)
    burned = burn.launch(run, domain, step_id, run.trays_of(domain), seconds)
    soak = _after_step(run, soak, step_id).with_faults(run, faults)
    own_faults = (each for each in burned.faults if not (leak and each.cause == "interrupted"))
    soak = soak.with_faults(run, own_faults, SOAK_LOAD, ends=True)
    soak = soak.with_faults(run, burned.underpowered, burn.POWER, ends=True)
    loaded_s, hottest_c = soak.seconds + burned.loaded_s, _highest(soak.hottest_c, burned.hottest_c)
    slowdowns, is_ended, points = dict(soak.slowdowns), soak.is_ended, soak.points
    for each in burned.throttled:
        message = f"{each.message} after {loaded_s / 3600:.1f} h, at up to {burned.hottest_c[each.where]:g} C"
        slowdown = slowdowns.setdefault(each.where, Slowdown(message, soak.hours))
        # Throttling that has been waived does not end the soak, unless the GPU now runs hotter than was waived.
        is_ended = is_ended or not run.is_waived(throttled(run, each.where, hottest_c[each.where], slowdown))
    if burned.hottest_c:
        points += (SoakPoint(round(loaded_s / 3600, 3), max(burned.hottest_c.values()), burned.power_kw),)
    return replace(
        soak,
        seconds=loaded_s,
        powered_s=soak.powered_s + burned.powered_s,
        hottest_c=hottest_c,
        hottest_memory_c=_highest(soak.hottest_memory_c, burned.hottest_memory_c),
        peak_w=_highest(soak.peak_w, burned.peak_w),
        slowdowns=slowdowns,
        points=points,
        is_ended=is_ended,
    )


def throttled(run: Context, where: str, celsius: float, slowdown: Slowdown) -> Finding:
    """The failure of a GPU that slowed for heat or the power brake, with its highest temperature."""
    finding = at_most(celsius, run.plan.limit("soak.temperature"), where, "")
    return replace(finding, status=Status.FAIL, message=slowdown.message, soak_hours=slowdown.hours, check=THERMAL)


def _highest(so_far: Mapping[str, float], latest: Mapping[str, float]) -> dict[str, float]:
    return {**so_far, **{where: value for where, value in latest.items() if value > so_far.get(where, -math.inf)}}


def _nics(run: Context, domain: Domain, soak: Soak) -> Soak:
    """Straight after the burn, while the optics are hot."""
    if not nics.is_due(run, domain):
        return soak
    step_id = nics.step_id(domain, soak.cycles)
    _hold_if_rebooted(run, domain, step_id)
    misses, faults = run.misses, nics.load(run, domain, soak.cycles)
    soak = _after_step(run, soak, step_id)
    cut_short = [each for each in faults if each.cause == "interrupted" or each.status is Status.SKIPPED]
    soak = soak.with_faults(run, cut_short, SOAK_LOAD, ends=True)
    soak = soak.with_faults(run, (each for each in faults if each not in cut_short), nics.CHECK)
    return replace(soak, nic_loads=soak.nic_loads + 1) if run.misses == misses else soak
