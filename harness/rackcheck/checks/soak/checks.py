"""The checks of the soak: what each rack's cycles show."""

from dataclasses import replace
from functools import partial

from rackcheck.checks.common import after_load, leak_sensors
from rackcheck.checks.common.programs import ALL_REDUCE_PERF, BURN, IB_WRITE_BW
from rackcheck.checks.compute import probe
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.checks.scale_up.collectives import TESTS
from rackcheck.checks.soak import burn, host, nics, rates, timeline, watch
from rackcheck.checks.soak.allocation import gate
from rackcheck.checks.soak.cycles import hours_due, soaked
from rackcheck.checks.soak.loads import slowed, throttled
from rackcheck.checks.soak.state import STALLS, THERMAL, TRAINING, Soak, last_load
from rackcheck.checks.training import stragglers
from rackcheck.model import hosts
from rackcheck.model.artifacts import SoakTrace, Untested
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import SOAK_LOAD, Basis, Finding, Phase, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import ACCEPTANCE, Check, CheckOutput, Needs, Requires, domain_check
from rackcheck.sdk.context import NOT_RUN, Context
from rackcheck.sdk.facts import Alert, Watched
from rackcheck.sdk.limits import at_least, at_most, gauges

_soak_check = partial(domain_check, needs=Needs.DOMAIN, profiles=ACCEPTANCE, gate=gate)


@_soak_check(SOAK_LOAD, "burn", tools=[ALL_REDUCE_PERF, BURN])
def load(run: Context, domain: Domain) -> CheckOutput:
    """The domain runs checked collectives, training and the burn in turn, without a fault, for the hours due."""
    soak = soaked(run, domain)
    faults = [each for each in soak.found_by(SOAK_LOAD) if each.status is not Status.SKIPPED or run.gate_reason]
    yield from faults
    yield from (Alert(each) for each in soak.alerts() if not soak.is_ended)
    yield Watched(domain.name, tuple(soak.watched.readings), soak.hours, tuple(soak.found_by(watch.INVENTORY)))
    yield from rates.figures(run, domain, soak)
    hours, due = soak.seconds / 3600, hours_due(run, domain)
    stalls = tuple(each.hours for each in soak.stalls)
    powered = round(soak.powered_s / 3600, 3) if soak.powered_s else None
    combined, joint = (round(seconds / 3600, 3) or None for seconds in (soak.combined_s, soak.joint_s))
    if soak.points:
        yield SoakTrace(domain.name, tuple(soak.points), round(hours, 3), powered, stalls, combined, joint)
    yield from timeline.series(run, domain, soak.timeline, soak.watched.errors)
    yield from gauges("soak.gpu-temperature", "C", soak.hottest_c.items())
    yield from gauges("soak.memory-temperature", "C", soak.hottest_memory_c.items())
    yield from gauges("soak.gpu-power", "W", soak.peak_w.items())
    for name, test in TESTS.items():
        cycles = ((domain.name, round(busbw, 2)) for busbw in soak.busbw.get(test.collective, ()))
        yield from gauges(f"soak.{name.partition('.')[2]}", "GB/s", cycles, test.path)
    if hours >= due and soak.burns and (due or not (faults or soak.lacks_steps)):
        power_kw = max(point.power_kw or 0 for point in soak.points)
        limit = Limit(unit="h", fail=due, source="method.soak_hours", basis=Basis.DERIVED)
        message = f"{hours:.2f} loaded hours; together its GPUs reached {power_kw:g} kW"
        yield replace(at_least(hours, limit, domain.name, ""), message=message, shown_in=last_load(run, "burn"))
    elif soak.seconds or soak.points or not faults:
        yield _not_run(run, domain)


def _not_run(run: Context, domain: Domain) -> Finding:
    soak = soaked(run, domain)
    stopped = f"the soak stopped after {soak.seconds / 3600:.1f} of {run.soak_hours(domain):g} loaded hours"
    return Finding(Status.SKIPPED, domain.name, stopped if soak.elapsed_s else run.gate_reason or NOT_RUN)


@_soak_check(burn.POWER, "underpowered")
def power(run: Context, domain: Domain) -> CheckOutput:
    """Each GPU is near its own power limit for most of each burn."""
    soak = soaked(run, domain)
    if faults := soak.found_by(burn.POWER):
        yield from faults
    elif soak.burns and soak.seconds:
        share = round(100 * soak.powered_s / soak.seconds, 1)
        yield Finding(
            Status.PASS,
            domain.name,
            f"every GPU was near its power limit for {share:.0f}% of the soak",
            share,
            unit="%",
            shown_in=last_load(run, "burn"),
        )
    else:
        yield _not_run(run, domain)


@_soak_check(STALLS, "stall", limits={STALLS: None})
def stalls(run: Context, domain: Domain) -> CheckOutput:
    """The collectives lose no time to operations that take many times as long as the rest."""
    soak = soaked(run, domain)
    if not soak.collective_s:
        yield _not_run(run, domain)
        return
    lost_s, count = sum(each.lost_s for each in soak.stalls), sum(each.count for each in soak.stalls)
    finding = at_most(round(100 * lost_s / soak.collective_s, 3), run.plan.limit(STALLS), domain.name, "")
    finding = replace(finding, shown_in=soak.stalls[0].step_id if soak.stalls else last_load(run, "-all"))
    finding = replace(
        finding, message=f"{count:,} stalls cost {lost_s:.0f} s, {finding.value:g}% of the collectives' time"
    )
    hours = f", from hour {soak.stalls[0].hours:.3g} to hour {soak.stalls[-1].hours:.3g}" if soak.stalls else ""
    yield replace(finding, message=finding.message + hours if soak.stalls else "no collective stalled")


@_soak_check(
    TRAINING, "straggler", lacks=probe.lacks_pytorch, limits={stragglers.LIMIT: None, stragglers.RACK_LIMIT: None}
)
def training(run: Context, domain: Domain) -> CheckOutput:
    """Training takes over two fifths of each cycle. Its replays agree, no GPU falls behind, and its rate holds."""
    if lacks := probe.lacks_pytorch(run, domain):
        yield from lacks[0].reported(run.plan, domain)
        return
    soak = soaked(run, domain)
    if faults := soak.found_by(TRAINING):
        yield from faults
    elif soak.trained_s:
        share = round(100 * soak.combined_s / soak.seconds, 1)
        message = f"it trained for {soak.trained_s / 3600:.2f} h; GPUs, NVLink and NICs were loaded together for "
        message += f"{share:.0f}% of the soak"
        shown_in = last_load(run, "-training")
        yield Finding(Status.PASS, domain.name, message, share, unit="%", shown_in=shown_in)
        if len(soak.tflop_s) > 1:
            drift = rates.against_its_start(run, domain, "training", soak.tflop_s, stragglers.RACK_LIMIT)
            yield replace(drift, cause="drift")
    else:
        yield _not_run(run, domain)


def _host_check(load: host.HostLoad) -> Check:
    @_soak_check(
        load.check,
        load.cause,
        lacks=partial(host.lacks, load),
        requires=[Requires.HOST_PROGRAMS],
        limits={host.LIMIT: None},
        about=load.about,
    )
    def check(run: Context, domain: Domain) -> CheckOutput:
        if lacks := host.lacks(load, run, domain):
            yield from lacks[0].reported(run.plan, domain)
            return
        soak = soaked(run, domain)
        faults, own = soak.found_by(load.check), soak.host_rates.get(load.check, host.HostRates())
        yield from host.with_drive_serials(run, domain, faults)
        if not own.cycles and not faults:
            yield _not_run(run, domain)
        elif not own.medians and not faults:
            yield Untested(load.what, "its trays have none", domain.racks)
        elif not faults:
            message = f"{load.what} gave no error beside {own.cycles} burns, at rates that are level between trays"
            yield Finding(Status.PASS, domain.name, message, shown_in=last_load(run, load.name))

    return check


HOST_CHECKS = tuple(map(_host_check, host.LOADS))


@_soak_check(nics.CHECK, "nic-slow", tools=[IB_WRITE_BW])
def nic_load(run: Context, domain: Domain) -> CheckOutput:
    """Straight after each burn, every NIC clears its floor to the next tray. Beside training, it reaches that
    floor or three quarters of the better flows' rate.

    One that was known to be bad is excused.
    """
    soak = soaked(run, domain)
    for nic in nics.unprovable(run, domain) if soak.nic_loads else ():
        yield Untested(f"the rate of {nic} in the soak", "both its neighbours on the rail are bad", domain.racks)
    if faults := soak.found_by(nics.CHECK):
        yield from faults
    elif soak.nic_loads:
        message = f"the NICs cleared the floor after each of {soak.nic_loads} burns"
        yield Finding(Status.PASS, domain.name, message, shown_in=nics.step_id(domain, soak.cycles))
    elif len(run.trays_of(domain)) < 2:
        yield Untested("the NICs in the soak", "it takes two trays", domain.racks)
    else:
        yield _not_run(run, domain)


@_soak_check(watch.HEALTH, "switch-health", watches_leaks=True)
def health(run: Context, domain: Domain) -> CheckOutput:
    """After each cycle no leak sensor is wet and no switch tray has a new issue.

    Counters and logs are read then too.
    """
    soak = soaked(run, domain)
    watched = soak.watched
    faults = soak.found_by(watch.HEALTH)
    if leak_sensors.takes_the_risk(run):
        yield from leak_sensors.unwatched(run, domain, tuple(watched.missed))
    elif watched.unread:
        faults += watched.silent
        yield from leak_sensors.unwatched(run, domain, watched.unread)
    elif missed := [tray for tray in watched.missed if tray in domain.switch_trays]:
        message = f"{hosts.fold(missed)} did not answer after some cycles, and did after the last"
        yield Finding(Status.WARN, domain.name, message, cause="switch-unreachable")
    yield from faults
    yield from watched.power_kw.values()
    if not soak.elapsed_s or soak.lacks_steps:
        yield _not_run(run, domain)
    elif not watched.cycles:
        yield Untested("leaks in the soak", "it had ended before the run gained this check", domain.racks)
    elif all(each.status.good for each in faults) and (leak_sensors.takes_the_risk(run) or not watched.unread):
        message = f"it was read after {watched.cycles} of {soak.cycles} cycles"
        yield Finding(Status.PASS, domain.name, message, shown_in=watch.health_step_id(domain, f"-soak-{soak.cycles}"))


@_soak_check(THERMAL, "thermal", passes="GPUs never slowed for heat or the power brake", clears=["compute.burn"])
def thermal(run: Context, domain: Domain) -> CheckOutput:
    """No thermal or power-brake slowdown, sampled or counted. Idling and the software power cap are normal."""
    soak = soaked(run, domain)
    if not soak.hottest_c:
        yield Finding(Status.SKIPPED, domain.name, run.gate_reason or "no burn has run")
        return
    # The driver's own totals catch a slowdown that falls between two samples.
    before = gpus_of(run, domain, after_load.SOAK_START)
    closing = f"-after-soak-{max(run.visits_that_loaded(domain, Phase.SOAK))}"
    after = gpus_of(run, domain, closing)
    last_burn = last_load(run, "burn")
    for where, celsius in soak.hottest_c.items():
        counted = after[where].slowdown_us if where in before and where in after else {}
        grown = {
            name: (us - was) / 1e6
            for name, us in counted.items()
            if us > (was := before[where].slowdown_us.get(name, us))
        }
        finding = at_most(celsius, run.plan.limit("soak.temperature"), where, "its highest temperature")
        counts = ", ".join(f"{name} for {seconds:g} s" for name, seconds in grown.items())
        if where in soak.slowdowns:
            finding = throttled(where, celsius, soak.slowdowns[where])
        elif grown and (finding.status is not Status.PASS or _is_real(run, soak, grown)):
            finding = slowed(where, celsius, f"it throttled: {counts}")
        elif grown:
            message = f"the driver counts {counts}, but it never ran hotter than {celsius:g} C"
            finding = replace(finding, status=Status.WARN, message=message, cause="slowdown-counter")
        elif finding.status is Status.PASS and where in soak.hottest_memory_c:
            limit = run.plan.limit("soak.memory-temperature")
            memory = at_most(soak.hottest_memory_c[where], limit, where, "its memory's highest temperature")
            finding = finding if memory.status is Status.PASS else memory
        yield replace(
            finding, shown_in=finding.shown_in or (f"{domain.name}/gpu-query{closing}" if grown else last_burn)
        )


def _is_real(run: Context, soak: Soak, seconds: dict[str, float]) -> bool:
    """Whether the counted slowdowns are more than the few seconds of software slowdown that cool GPUs count."""
    limit = run.plan.limit("soak.slowdown-share")
    share = 100 * seconds.get("sw_therm_slowdown", 0) / max(soak.seconds, 3600)
    too_long = at_most(share, limit, "", "").status is Status.FAIL
    return too_long or seconds.keys() != {"sw_therm_slowdown"}


@_soak_check("soak.drift", "drift", optional=True, figures=rates.FIGURES)
def drift(run: Context, domain: Domain) -> CheckOutput:
    """Each collective keeps its rate through the soak, has no slow cycle, and is level with other racks'."""
    for collective, values in soaked(run, domain).busbw.items():
        if len(values) > 1:
            yield rates.against_its_start(run, domain, collective, values)
    yield from rates.against_peers(run, domain)
