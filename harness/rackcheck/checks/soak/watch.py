"""What is read after each cycle of the soak: counters, kernel logs, the switch trays and the leak sensors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from itertools import product

from rackcheck.checks.bmc import power as bmcs
from rackcheck.checks.bmc.readings import TRAYS, WATCH, read_bmcs, visit_label
from rackcheck.checks.common import after_load, again, counters, leak_sensors, programs
from rackcheck.model.artifacts import Measurement
from rackcheck.model.finding import Finding, Phase, Place, Status, host_of
from rackcheck.model.plan import Domain, Plan
from rackcheck.schedulers import scheduler_of
from rackcheck.sdk.context import Context
from rackcheck.sdk.facts import SoakReading
from rackcheck.sdk.readings import Probe, Readings, read
from rackcheck.tools import fingerprint, gpu_query, mlxlink, nvlink, nvos
from rackcheck.tools.fingerprint import Lines

HEALTH, INVENTORY = "soak.health", "soak.inventory"
_LINKS, _LINK_STATE = "link-status", "nvlink.link-state"
_SOURCE_OF = {"identity": after_load.KERNEL, "mlxlink": counters.NIC.name}
"""For a checksum that does not bear the name of the full reading which it sets off."""


def _probes(plan: Plan) -> list[Probe[fingerprint.Fingerprints]]:
    """The readings that give the checksums: one, or two where a step cannot see what the host sees."""
    readings = {
        counters.NVLINK.name: Lines(programs.LINK_ERRORS.argv(plan), "Link [0-9]+:", f"{nvlink.HARMLESS}|BER"),
        counters.MEMORY.name: Lines(programs.GPU_QUERY.argv(plan), gpu_query.LINES_OF_STATE),
        counters.NIC.name: Lines(programs.NICS.argv(plan), "counters/|state:|rate:"),
        after_load.KERNEL: Lines(programs.KERNEL_LOG.argv(plan), "."),
        "identity": Lines(programs.IDENTITY.argv(plan), "^boot"),
    }
    if _watches_links(plan):
        readings[_LINKS] = Lines(programs.LINK_STATUS.argv(plan), ".")
    if "links.physical" in plan.scope.checks:
        readings["mlxlink"] = Lines(programs.MLXLINK.argv(plan), "|".join(mlxlink.NEVER_RESENT))
    if not scheduler_of(plan.site).steps_see_host:
        on_host = {name: readings.pop(name) for name in (after_load.KERNEL, "mlxlink") if name in readings}
        if {"soak.xids", "links.physical"} & set(plan.scope.checks):
            return [_probe("fingerprint", readings), replace(_probe("host-fingerprint", on_host), on_host=True)]
    return [_probe("fingerprint", readings)]


def _watches_links(plan: Plan) -> bool:
    return {INVENTORY, _LINK_STATE} <= set(plan.scope.checks)


def _probe(name: str, readings: dict[str, Lines]) -> Probe[fingerprint.Fingerprints]:
    argv = fingerprint.argv(readings)
    return Probe(name, lambda plan: argv, fingerprint.parse, slow=4)


@dataclass(frozen=True, slots=True)
class Checksums:
    """What the trays' quick readings showed at one time."""

    sums: dict[str, str]
    """By reading: one checksum for all the trays."""
    is_whole: bool
    """Every tray gave its checksums."""


@dataclass(frozen=True)
class Watch:
    """What the readings so far have shown."""

    sums: Mapping[str, str] = field(default_factory=dict)
    readings: tuple[SoakReading, ...] = ()
    cycles: int = 0
    """How many cycles were followed by a reading."""
    silent: tuple[Finding, ...] = ()
    """The switch trays that did not answer last time, and did before the soak."""
    missed: tuple[str, ...] = ()
    """The hosts whose leak sensors ever could not be read."""
    unread: tuple[str, ...] = ()
    """Those that stayed so when asked again. The soak goes no further, unless the site takes the risk."""
    power_kw: Mapping[str, Measurement] = field(default_factory=dict)
    errors: tuple[tuple[float, str, float], ...] = ()
    """The hour, the GPU, NIC or tray, and the count of each error that was beyond a limit, if only to warn."""


def begin(run: Context, domain: Domain) -> Watch:
    """Takes the first checksums. Call it before the full readings, so that no fault falls between them."""
    return Watch(_checksums(run, domain, after_load.SOAK_START).sums)


def _checksums(run: Context, domain: Domain, label: str) -> Checksums:
    each_probe, trays = run.remember("fingerprint", partial(_probes, run.plan)), run.trays_of(domain)
    answers = [read(run, probe, domain, label, trays).values for probe in each_probe]
    whole = [tray for tray in trays if all(tray in each for each in answers)]
    sums: dict[str, list[str]] = defaultdict(list)
    for tray, each in product(whole, answers):
        for name, value in each[tray].sums.items():
            sums[name] += tray, value
    digests = {name: sha256(" ".join(own).encode()).hexdigest() for name, own in sums.items()}
    return Checksums(digests, len(whole) == len(trays))


def _answering_switches(run: Context, domain: Domain, visit: int) -> dict[str, tuple[str, ...]]:
    """The switch trays that had answered by the start of a visit, each with the issues that it first reported."""
    issues: dict[str, tuple[str, ...]] = {}
    for label in map(visit_label, range(1, visit + 1)):
        if run.evidence.attempts(health_step_id(domain, label)) or not label:
            shown = leak_sensors.switch_health(run, domain, label).values
            issues = {tray: each.value for tray, each in shown.items()} | issues
    return issues


def health_step_id(domain: Domain, label: str) -> str:
    return f"{domain.name}/switch-system-health{label}"


def _read_health(run: Context, domain: Domain, watch: Watch, label: str, visit: int) -> tuple[Watch, list[Finding]]:
    """Reads the switch trays and the BMCs. The checks before the soak reported any switch tray that is not asked."""
    before = run.remember(("switches", domain.name, visit), partial(_answering_switches, run, domain, visit), cite=True)
    switches = leak_sensors.switch_health(run, domain, label, tuple(before)) if before else Readings()
    found = [
        Finding(Status.FAIL, tray, issue, cause="switch-health", metric=issue)
        for tray, issues in switches.values.items()
        for issue in issues.value
        if not nvos.is_leak(issue) and issue not in before[tray]
    ]
    found += _faults_among(bmcs.watch(run, domain, label))
    sensors = leak_sensors.sensors_in(run, domain, switches, read_bmcs(run, WATCH, domain, label, TRAYS))
    missed = tuple(dict.fromkeys((*watch.missed, *sensors.unread)))
    is_behind_it = False
    if sensors.unread:
        names = ("switch-system-health", WATCH.name)
        reading = [each for name in names for each in run.evidence.attempts(f"{domain.name}/{name}{label}")][-1]
        sensors = leak_sensors.asked_again(run, domain, label, sensors, reading)
        is_behind_it = run.evidence.was_loaded_after(domain.trays, reading)
    unread = () if is_behind_it else sensors.unread
    silent = tuple(gap for gap in switches.gaps if gap.where in sensors.unread)
    found += (leak for leak in sensors.leaks if leak not in found)
    found = [replace(each, check=HEALTH, shown_in=each.shown_in or health_step_id(domain, label)) for each in found]
    return replace(watch, missed=missed, unread=unread, silent=silent), found


def after_cycle(
    run: Context, domain: Domain, watch: Watch, cycle: int, hours: float, visit: int
) -> tuple[Watch, list[Finding]]:
    """Reads checksums and health after a cycle. It gives each new fault under the check that will report it."""
    label, misses = f"-soak-{cycle}", run.misses
    checksums = _checksums(run, domain, label)
    watch, found = _read_health(run, domain, watch, label, visit)
    if run.misses != misses:
        return watch, found
    changed = {_SOURCE_OF.get(name, name) for name, _ in checksums.sums.items() ^ watch.sums.items()}
    absent, readings = set(domain.trays) - set(run.trays_of(domain)), watch.readings
    errors = list(watch.errors)
    for source, check, judge in _sources(run):
        # A tray that gives no checksum is read in full, which says what is wrong with it.
        if (not checksums.is_whole or source in changed) and check in run.plan.scope.checks:
            before = next((each.label for each in reversed(readings) if each.source == source), after_load.SOAK_START)
            for each in _faults_among(judge(run, domain, before, label)):
                if each.status is not Status.ERROR and source != _LINKS:
                    is_counted = each.value is not None and each.unit in ("errors", "errors an hour")
                    errors.append((hours, str(Place.of(each.where).device), (is_counted and each.value) or 1))
                if host_of(each.where) not in absent and not after_load.unless_known(run, domain, each).status.good:
                    found.append(replace(each, check=check))
            readings += (SoakReading(source, label, max(each.started for each in run.cited.values()), hours),)
    return replace(watch, sums=checksums.sums, readings=readings, cycles=watch.cycles + 1, errors=tuple(errors)), found


def _sources(run: Context) -> Iterator[tuple[str, str, after_load.Between]]:
    for each in after_load.counters_after(run, Phase.SOAK):
        yield each.name, "soak.error-growth", partial(after_load.growth_between, each)
    yield after_load.KERNEL, "soak.xids", after_load.logged_in
    if _watches_links(run.plan):
        yield _LINKS, INVENTORY, _link_state


def _link_state(run: Context, domain: Domain, before: str, after: str) -> Iterator[Finding]:
    for finding in again.on_later_readings(run, domain, again.due(run, [_LINK_STATE]), after):
        yield replace(finding, shown_in=f"{domain.name}/{programs.LINK_STATUS.name}{after}")


def under_power(run: Context, domain: Domain, watch: Watch, label: str, delay_s: float) -> tuple[Watch, list[Finding]]:
    """Reads the BMCs beside a load that is asked for in the same pass, to record the power of whole trays."""
    items, power_kw = list(bmcs.watch(run, domain, label, delay_s)), dict(watch.power_kw)
    for item in items:
        if isinstance(item, Measurement):
            earlier = power_kw[item.name].samples if item.name in power_kw else ()
            power_kw[item.name] = replace(item, samples=(*earlier, *item.samples))
    return replace(watch, power_kw=power_kw), [replace(each, check=HEALTH) for each in _faults_among(items)]


def _faults_among(items: Iterable[object]) -> list[Finding]:
    return [each for each in items if isinstance(each, Finding) and each.status not in (Status.PASS, Status.SKIPPED)]
