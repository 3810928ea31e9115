"""Each tray's CPUs, memory, operating system, clock, PCIe links and drives."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.inventory.versions import agree
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.wording import amount
from rackcheck.sdk.check import Cause, CheckOutput, Lack, Requires, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.declared import check
from rackcheck.sdk.judging import Measuring
from rackcheck.sdk.limits import at_least, at_most, given, passed, usual
from rackcheck.sdk.readings import Probe, not_understood, read
from rackcheck.tools import chrony, host, nvme
from rackcheck.tools.host import Drive, Host, PcieDevice, PcieLink
from rackcheck.tools.sections import Section
from rackcheck.tools.text import tells_of_a_fault

HOST = Probe("host", lambda plan: host.argv(), host.parse, on_host=True, program="sysfs")
_CLOCK = Probe("clock", lambda plan: chrony.argv(plan.site), chrony.parse, on_host=True, program="chronyc")

UNLIKE_HOST = Cause(
    "Tray's CPUs or memory are not all there",
    "Compare its boot settings with a healthy tray's, and power-cycle it; then replace it.",
    RepairKind.TRAY,
    code="host-resources",
)
_LEAST_OF_ITS_TWIN = 0.8
"""Firmware and a crash kernel take a few percent of one node's memory."""
CLOCK_OFF = Cause("Clock is off", "Give chronyd a time source that it can reach.", code="clock")


@domain_check(
    "inventory.host", UNLIKE_HOST, passes="counts of CPUs, NUMA nodes and memory are the rack's", among_trays=True
)
def resources(run: Context, domain: Domain) -> CheckOutput:
    """Each tray has the CPUs, NUMA nodes and memory that the others have, and that the generation has."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    for name, what, unit, floor in (
        ("cpus", "the count of CPUs", "CPUs", "inventory.host-cpus"),
        ("numa_nodes", "the count of NUMA nodes", "nodes", None),
        ("memory_gib", "host memory", "GiB", "inventory.host-memory"),
    ):
        values = yield from given(
            domain, what, "sysfs", {tray: getattr(own, name) for tray, own in trays.values.items()}
        )
        common = usual(values.values())
        allowance = common * (run.plan.limit("inventory.host-memory-spread").fail or 0) / 100 if unit == "GiB" else 0
        for tray, value in values.items():
            if abs(value - common) > allowance:
                message = f"{what} is {amount(value, unit)}, where the others have {amount(common, unit)}"
                status = Status.FAIL if value < common else Status.WARN
                yield Finding(status, tray, message, value, common, unit, metric=name)
            else:
                yield at_least(value, run.plan.limit(floor), tray, what) if floor else passed(tray)
    for tray, own in trays.values.items():
        # A tray's CPUs are alike, so this needs no healthy tray beside it.
        if own.nodes_gib and (least := min(own.nodes_gib)) < _LEAST_OF_ITS_TWIN * (most := max(own.nodes_gib)):
            message = f"one of its CPUs has {least:g} GiB of memory, and another {most:g} GiB"
            yield Finding(Status.FAIL, tray, message, least, most, "GiB", metric="nodes_gib")


@domain_check(
    "inventory.host-software",
    "version-skew",
    passes="trays run the same kernel and OS",
    requires=[Requires.HOST_PROGRAMS],
    among_trays=True,
)
def software(run: Context, domain: Domain) -> CheckOutput:
    """Every tray runs the same kernel and the same release of its operating system."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    named = {tray: {"kernel": own.kernel, "OS": own.os} for tray, own in trays.values.items()}
    yield from agree({tray: {name: text for name, text in own.items() if text} for tray, own in named.items()}, {})


def _no_chrony(run: Context, domain: Domain) -> list[Lack]:
    clocks = [next(iter(own.sections.values())) for own in read(run, _CLOCK, domain).values.values()]
    if not clocks or any(own.value or not own.code for own in clocks):
        return []
    reason, fix = f"chronyc gave no reading ({clocks[0].last_words})", "run chrony, or set tools.chronyc"
    return [Lack("the trays' clocks", reason, fix, ("inventory.clock",), "no-chrony")]


@check(
    "inventory.clock", cause=CLOCK_OFF, passes="trays keep time", lacks=_no_chrony, requires=[Requires.HOST_PROGRAMS]
)
def clock(measuring: Measuring, tray: str) -> Finding:
    """Each tray's clock follows its time source, so that the trays' logs can be read side by side."""
    printed = next(iter(measuring.read(_CLOCK, tray).sections.values()))
    if printed.value is None and not printed.code:
        return not_understood(tray, _CLOCK.program, f"this is not the 14 fields of its tracking: {printed.last_words}")
    if printed.value is None:
        return Finding(Status.WARN, tray, f"chronyc reads the other trays' clocks, but here: {printed.last_words}")
    if not printed.value.synchronised:
        return Finding(Status.WARN, tray, "its clock follows no time source")
    if printed.value.is_own_source:
        return Finding(Status.WARN, tray, "chronyd follows the tray's own clock, and no time source")
    finding = at_most(abs(printed.value.offset_s), measuring.plan.limit("inventory.clock-offset"), tray, "its offset")
    return replace(finding, metric="offset")


SMART_LOGS = Probe("drives", lambda plan: nvme.argv(plan.site), nvme.parse, on_host=True, program="nvme")
_NOT_FOUND = 127
_DRIVE_HEALTH = "inventory.drive-health"
_ERROR_LIMITS = {"correctable": "inventory.pcie-errors", "nonfatal": "inventory.pcie-nonfatal"}

BAD_DRIVE = Cause(
    "NVMe drive is missing or failing",
    "Reseat a missing drive; replace one that reports a fault.",
    hardware=True,
    code="drive",
)


def devices_on(run: Context, tray: str, own: Host) -> Iterator[tuple[str, str, str, PcieDevice]]:
    """The place, description and PCI address of each rail NIC and drive. A NIC's planes share one link."""
    named = {nic.pci: (f"{tray}/nic{number}", f"the NIC at {nic.pci}") for number, nic in enumerate(run.plan.nics.nics)}
    named |= {drive.pci: (tray, f"the drive at {drive.pci}") for drive in own.drives.values()}
    return ((where, what, pci, own.devices[pci]) for pci, (where, what) in named.items() if pci in own.devices)


@domain_check("inventory.pcie", "pcie-link", passes="NICs and drives have a full, clean PCIe link", among_trays=True)
def pcie(run: Context, domain: Domain) -> CheckOutput:
    """Each rail NIC's and drive's PCIe link is as fast as in the other trays, and has few errors."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    devices = [each for tray, own in trays.values.items() for each in devices_on(run, tray, own)]
    links: dict[str, list[PcieLink]] = defaultdict(list)
    for _, _, pci, device in devices:
        links[pci] += [device.link] if device.link else []
    if trays.values and not (links and all(links.values())):
        yield Untested("some PCIe links", "sysfs does not show them, as in a virtual machine", domain.racks)
    if devices and not any(device.errors for *_, device in devices):
        yield Untested("PCIe error counts", "the kernel keeps none; the firmware may", domain.racks)
    common = {pci: usual(link.rate for link in own) for pci, own in links.items()}
    for where, what, pci, device in devices:
        faults = list(_errors(run, where, what, pci, device))
        if device.link is None:
            if links[pci]:
                faults.append(Finding(Status.FAIL, where, f"{what} shows no PCIe link", metric=pci))
        elif device.link.rate < common[pci]:
            others = next(link for link in links[pci] if link.rate == common[pci])
            message = f"{what} runs at {device.link}, and in the other trays at {others}"
            faults.append(Finding(Status.FAIL, where, message, device.link.rate, others.rate, "GT/s", metric=pci))
        elif device.best_link and device.link.rate < device.best_link.rate:
            # A slot can be wired with fewer lanes than its port has.
            message = f"{what} runs at {device.link}, as in the other trays, but could run at {device.best_link}"
            faults.append(Finding(Status.WARN, where, message, metric=pci))
        yield from faults or ([passed(where)] if device.link else [])


def _errors(run: Context, where: str, what: str, pci: str, device: PcieDevice) -> Iterator[Finding]:
    for kind, count in device.errors.items():
        counted = f"the count of {kind} PCIe errors of {what}"
        if count and kind == "fatal":
            yield Finding(
                Status.FAIL, where, f"{counted} is {count}", count, 0, "errors", cause="pcie-error", metric=pci
            )
        elif count and (found := at_most(count, run.plan.limit(_ERROR_LIMITS[kind]), where, counted)).message:
            yield replace(found, metric=f"{pci} {kind}")


@domain_check(
    "inventory.drives", BAD_DRIVE, passes="trays have as many live NVMe drives as the others", among_trays=True
)
def drives(run: Context, domain: Domain) -> CheckOutput:
    """Each tray has as many NVMe drives as the others, and the kernel can use them all."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    common = usual(len(own.drives) for own in trays.values.values())
    if trays.values and not any(own.drives for own in trays.values.values()):
        yield Untested("NVMe drives", "no tray shows one", domain.racks)
        return
    for tray, own in trays.values.items():
        count = len(own.drives)
        for name, drive in own.drives.items():
            if drive.state not in ("live", "new") and not tells_of_a_fault(drive.state):
                yield not_understood(tray, HOST.program, f"the state of {name} is {drive.state or 'missing'}")
            elif drive.state != "live":
                yield Finding(Status.FAIL, tray, f"{_name(name, drive)} is {drive.state}", metric=drive.pci)
        status = Status.PASS if count == common else Status.FAIL if count < common else Status.WARN
        message = f"it has {count} NVMe drives, where the others have {common}" if count != common else ""
        yield Finding(status, tray, message, count, common, "drives")


def _name(name: str, drive: Drive) -> str:
    return f"{name} (at {drive.pci}, serial {drive.serial})"


def _unreadable_drives(run: Context, domain: Domain) -> list[Lack]:
    logs, unread = read(run, SMART_LOGS, domain).values, defaultdict(list)
    for tray, output in logs.items():
        for lack in dict.fromkeys(filter(None, map(_lack, output.sections.values()))):
            unread[lack].append(tray)
    lacks = []
    for (reason, fix), trays in unread.items():
        which = "" if len(trays) == len(logs) else f" in {hosts.fold(trays)}"
        lacks.append(Lack(f"the health of the NVMe drives{which}", reason, fix, (_DRIVE_HEALTH,), "no-drive-log"))
    return lacks


def _lack(log: Section[nvme.Health | None]) -> tuple[str, str] | None:
    """What the site lacks for reading a drive's log and how to get it, if that is why there is none."""
    cause = log.failure.cause if log.failure else None
    if log.value:
        return None
    if log.code == _NOT_FOUND or cause == "tool-missing":
        return "nvme-cli is not installed", "install it, or set tools.nvme"
    if cause == "needs-root":
        return "nvme-cli needs root", "allow sudo -n for it, and set sudo = true"
    return None


@domain_check(
    _DRIVE_HEALTH,
    BAD_DRIVE,
    passes="drives report good health",
    optional=True,
    lacks=_unreadable_drives,
    requires=[Requires.HOST_PROGRAMS],
)
def drive_health(run: Context, domain: Domain) -> CheckOutput:
    """No NVMe drive has a critical warning, media errors or much wear. It needs nvme-cli and root."""
    logs, trays = read(run, SMART_LOGS, domain), read(run, HOST, domain)
    yield from (*logs.gaps, *trays.gaps)
    for tray in (tray for tray in logs.values if tray in trays.values):
        for name, drive in trays.values[tray].drives.items():
            log = logs.values[tray].sections.get(name)
            if log and log.value:
                yield from _health(run, tray, _name(name, drive), drive, log.value)
            elif not log or not log.code:
                sought = f"{nvme.SOUGHT} in a drive's smart-log" if log else f"smart-log of {name}"
                yield not_understood(tray, SMART_LOGS.program, f"it has no {sought}")
            elif not _lack(log):
                message = f"{_name(name, drive)} gave no health log: {log.last_words}"
                yield Finding(Status.ERROR, tray, message, metric=drive.pci)
    for lack in _unreadable_drives(run, domain):
        yield from lack.reported(run.plan, domain)


def _health(run: Context, tray: str, name: str, drive: Drive, health: nvme.Health) -> list[Finding]:
    findings = [
        Finding(Status.FAIL, tray, f"{name} says that {', and '.join(health.warnings)}") if health.warnings else None,
        at_most(
            health.media_errors, run.plan.limit("inventory.drive-errors"), tray, f"the media error count of {name}"
        ),
        at_most(health.percent_used, run.plan.limit("inventory.drive-wear"), tray, f"the wear of {name}"),
    ]
    return [replace(each, metric=drive.pci) for each in findings if each and each.message] or [passed(tray)]
