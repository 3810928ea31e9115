"""The loads on each host's memory and drives, beside the burn."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from statistics import median

from rackcheck.checks.inventory.host import HOST
from rackcheck.model import hosts
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.site import Site
from rackcheck.model.step import Command, ExitReason, Record, StepKind
from rackcheck.sdk.check import Lack
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most
from rackcheck.sdk.readings import Probe, fault_of, not_understood, read
from rackcheck.tools import fio, stressapptest

LIMIT = "soak.host-peers"
_OF_THE_BURN = 0.8
"""Filling the memory takes time too, and the GPUs must not wait for the host."""
_SHORTEST_S, _CONFIRMING_S, _OVERRUN_S = 5, 60, 900
_NOT_FOUND = 127
_Part = tuple[str, str]
"""A tray, and the name of its memory or of one of its drives."""


@dataclass
class Loaded:
    """What one step gave."""

    gbyte_s: dict[_Part, float] = field(default_factory=dict)
    faults: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class HostLoad:
    check: str
    name: str
    what: str
    cause: str
    program: str
    """Its key under [tools]."""
    argv: Callable[[Site, int], tuple[str, ...]]
    trial: Probe[stressapptest.MemoryTest] | Probe[fio.Reads]
    assess: Callable[[Context, Record], Loaded]
    about: str


@dataclass(frozen=True)
class HostRates:
    cycles: int = 0
    medians: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By the name of a part: the median tray of each cycle."""
    first_levels: Mapping[str, float] = field(default_factory=dict)
    """By the name of a part: the rack's level in its first cycle. It shows a later slowdown of every tray."""


def at_the_start(run: Context, domain: Domain, load: HostLoad) -> HostRates:
    """Serviced trays with no other beside them start from the levels of their rack's signed soak."""
    if not run.plan.has_only_serviced_trays(domain):
        return HostRates()
    figures = (each.figure for each in run.plan.earlier.baselines)
    own = (each for each in figures if (each.name, each.where) == (load.check, domain.name))
    return HostRates(first_levels={figure.channel: figure.value for figure in own})


def _cut_short(fault: Finding, record: Record) -> Finding:
    return replace(fault, cause="interrupted") if record.exits[fault.where].ending.is_retried else fault


def _memory(run: Context, record: Record) -> Loaded:
    loaded = Loaded()
    for tray, parsed in run.evidence.parsed(record, stressapptest.parse).items():
        test = parsed.value
        if test.incidents:
            message = f"stressapptest read back wrong data from the host's memory. {test.first_incident}".strip()
            loaded.faults.append(Finding(Status.FAIL, tray, message, test.incidents, 0, "errors", cause="host-memory"))
        elif fault := fault_of("stressapptest", parsed, tray):
            loaded.faults.append(_cut_short(fault, record))
        elif test.gbyte_s is not None:
            loaded.gbyte_s[tray, "its host memory"] = test.gbyte_s
    return loaded


def _drive_at(pci: str) -> str:
    return f"the drive at {pci}"


def with_drive_serials(run: Context, domain: Domain, faults: Iterable[Finding]) -> Iterator[Finding]:
    """fio knows a drive by its address. The inventory has its serial."""
    for fault in faults:
        host = read(run.aside(), HOST, domain).values.get(fault.where)
        drives = host.drives.values() if host else ()
        serial = next((each.serial for each in drives if _drive_at(each.pci) == fault.metric), "")
        yield replace(fault, message=f"{fault.message}; its serial is {serial}") if serial else fault


def _drives(run: Context, record: Record) -> Loaded:
    loaded, due_s = Loaded(), fio.seconds_in(record.step.command.argv)
    for tray, parsed in run.evidence.parsed(record, fio.parse).items():
        fault = fault_of("fio", parsed, tray)
        loaded.faults += [_cut_short(fault, record)] if fault else []
        for pci, section in parsed.value.sections.items():
            drive, own = _drive_at(pci), section.value
            if own and own.failed_read:
                message = f"{drive} failed a read: {own.failed_read}"
                loaded.faults.append(Finding(Status.FAIL, tray, message, cause="drive", metric=drive))
            elif fault:
                continue
            elif own is None and not section.code:
                loaded.faults.append(not_understood(tray, "fio", f"it has no {fio.SOUGHT}"))
            elif own is None or own.error or section.code or own.seconds < 0.9 * due_s:
                message = f"fio did not read {drive} for its {due_s} s: {own.complaint if own else section.last_words}"
                loaded.faults.append(Finding(Status.ERROR, tray, message, cause="not-measured", metric=drive))
            else:
                loaded.gbyte_s[tray, drive] = own.gbyte_s
    return loaded


LOADS = (
    HostLoad(
        "soak.host-memory",
        "host-memory",
        "the hosts' memory",
        "host-memory",
        "stressapptest",
        stressapptest.argv,
        Probe("stressapptest", lambda plan: stressapptest.trial_argv(plan.site), stressapptest.parse, on_host=True),
        _memory,
        "Beside each burn, stressapptest finds no error in a host's memory, and copies as fast as on the other trays.",
    ),
    HostLoad(
        "soak.drives",
        "drive-load",
        "the NVMe drives",
        "drive-slow",
        "fio",
        fio.argv,
        Probe("fio", lambda plan: fio.argv(plan.site, 1), fio.parse, on_host=True),
        _drives,
        "Beside each burn, fio reads each NVMe drive without an error, as fast as on the other trays. It never writes.",
    ),
)


def lacks(load: HostLoad, run: Context, domain: Domain) -> list[Lack]:
    """Tries the program for a second on each tray, before any load."""
    return run.remember(("lacks", load.name, domain.name), lambda: _lacks(load, run, domain))


def _lacks(load: HostLoad, run: Context, domain: Domain) -> list[Lack]:
    read(run, load.trial, domain, hosts=run.held_in(domain))  # type: ignore[misc]
    lacking: dict[tuple[str, str], list[str]] = defaultdict(list)
    for record in run.evidence.attempts(f"{domain.name}/{load.trial.name}"):
        for tray, parsed in run.evidence.parsed(record, str, with_stderr=True).items():
            ran = fio.parse(parsed.value).sections.values()
            codes = [parsed.exit.code if parsed.exit.ending is ExitReason.EXITED else 0, *(each.code for each in ran)]
            causes = [each.failure.cause for each in ran if each.failure]
            if _NOT_FOUND in codes or "tool-missing" in causes:
                lacking[f"{load.program} is not installed", f"install it, or set tools.{load.program}"].append(tray)
            elif "needs-root" in causes:
                lacking[f"{load.program} needs root", "allow sudo -n for it, and set sudo = true"].append(tray)
    return [
        Lack(f"{load.what} under load", reason + _on(run, domain, trays), fix, (load.check,), "no-host-load")
        for (reason, fix), trays in lacking.items()
    ]


def _on(run: Context, domain: Domain, trays: list[str]) -> str:
    return "" if set(trays).issuperset(run.held_in(domain)) else f" on {hosts.fold(trays)}"


def due(run: Context, domain: Domain) -> list[HostLoad]:
    return [load for load in LOADS if load.check in run.plan.scope.checks and not lacks(load, run, domain)]


def _launch(run: Context, domain: Domain, load: HostLoad, label: str, seconds: int) -> Loaded:
    argv = load.argv(run.plan.site, seconds)
    command = Command(argv, seconds + _OVERRUN_S, seconds, on_host=True, beside=load.name)
    record = run.need(f"{domain.name}/soak-{label}-{load.name}", StepKind.LOAD, run.trays_of(domain), command)
    return load.assess(run, record) if record else Loaded(faults=[run.skipped(domain.name)])


def _by_name(rates: Mapping[_Part, float]) -> dict[str, list[float]]:
    """A slot is compared with the same slot of other trays, since a tray holds drives of several models."""
    by_name = defaultdict(list)
    for (_, name), rate in rates.items():
        by_name[name].append(rate)
    return by_name


def _levels(rates: Mapping[_Part, float]) -> dict[str, float]:
    """For each part, the rate of the better trays, so that half of them can be slow."""
    return {name: sorted(own)[3 * len(own) // 4] for name, own in _by_name(rates).items()}


def _slow(run: Context, rates: Mapping[_Part, float], first_levels: Mapping[str, float]) -> dict[_Part, Finding]:
    levels, slow = _levels(rates), {}
    for (tray, name), rate in rates.items():
        level = max(levels[name], first_levels.get(name, 0))
        finding = at_most(round(100 * (1 - rate / level), 1) if level else 100, run.plan.limit(LIMIT), tray, "")
        if finding.status is not Status.PASS:
            than = "the other trays'" if level == levels[name] else "the rack's earlier level"
            message = f"{name} gave {rate:.3g} GB/s, {finding.value:.0f}% below {than}, {level:.3g} GB/s"
            slow[tray, name] = replace(finding, message=message, metric=name)
    return slow


def beside_the_burn(
    run: Context, domain: Domain, load: HostLoad, cycle: int, burn_s: int, before: HostRates, known: Set[_Part]
) -> tuple[HostRates, list[Finding]]:
    """A slow part is measured again, since other work can slow a host for a while. `known` parts have failed."""
    loaded = _launch(run, domain, load, str(cycle), max(round(_OF_THE_BURN * burn_s), _SHORTEST_S))
    if any(each.status is Status.SKIPPED for each in loaded.faults):
        return before, loaded.faults
    slow = {part: each for part, each in _slow(run, loaded.gbyte_s, before.first_levels).items() if part not in known}
    faults = list(loaded.faults)
    if slow:
        fresh = _launch(run, domain, load, f"{cycle}-confirm", _CONFIRMING_S)
        still_slow = _slow(run, fresh.gbyte_s, before.first_levels)
        faults += fresh.faults
        for part, finding in slow.items():
            if part not in still_slow:
                finding = replace(finding, status=Status.WARN, message=f"{finding.message}; that did not repeat")
            faults += [finding] if part in fresh.gbyte_s else []
    medians = dict(before.medians)
    for name, own in _by_name(loaded.gbyte_s).items():
        medians[name] = (*medians.get(name, ()), round(median(own), 3))
    return HostRates(before.cycles + 1, medians, _levels(loaded.gbyte_s) | dict(before.first_levels)), faults


def failures_in(run: Context, record: Record) -> list[Finding]:
    """What a step showed before it was cut short, if it was one of these loads."""
    own = [load for load in LOADS if load.name == record.step.command.beside]
    return [each for load in own for each in load.assess(run, record).faults if each.status is Status.FAIL]
