"""The PCIe links of the NICs and drives, and the drives' count and health."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from harness.checks.common.alike import usual
from harness.checks.inventory.host import HOST
from harness.model import hosts
from harness.model.artifacts import Untested
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.sdk.cause import Cause
from harness.sdk.check import CheckOutput, Requires, domain_check
from harness.sdk.context import Context
from harness.sdk.lacks import Lack
from harness.sdk.limits import at_most, passed
from harness.sdk.readings import Probe, read
from harness.tools import nvme
from harness.tools.host import Drive, Host, PcieDevice, PcieLink
from harness.tools.sections import Section

_SMART_LOGS = Probe("drives", lambda plan: nvme.argv(plan.site), nvme.parse, on_host=True)
_NOT_FOUND = 127
_DRIVE_HEALTH = "inventory.drive-health"
_ERROR_LIMITS = {"correctable": "inventory.pcie-errors", "nonfatal": "inventory.pcie-nonfatal"}

BAD_DRIVE = Cause(
    "NVMe drive is missing or failing",
    "Reseat a missing drive; replace one that reports a fault.",
    hardware=True,
    code="drive",
)


def _devices(run: Context, tray: str, own: Host) -> Iterator[tuple[str, str, str, PcieDevice]]:
    """The place, description and PCI address of each rail NIC and drive. A NIC's planes share one link."""
    named = {nic.pci: (f"{tray}/nic{number}", f"the NIC at {nic.pci}") for number, nic in enumerate(run.plan.nics.nics)}
    named |= {drive.pci: (tray, f"the drive at {drive.pci}") for drive in own.drives.values()}
    return ((where, what, pci, own.devices[pci]) for pci, (where, what) in named.items() if pci in own.devices)


@domain_check("inventory.pcie", "pcie-link", passes="NICs and drives have a full, clean PCIe link")
def pcie(run: Context, domain: Domain) -> CheckOutput:
    """Each rail NIC's and drive's PCIe link is as fast as in the other trays, and has few errors."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    devices = [each for tray, own in trays.values.items() for each in _devices(run, tray, own)]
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
            faults += [Finding(Status.FAIL, where, f"{what} shows no PCIe link", metric=pci)] if links[pci] else []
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


@domain_check("inventory.drives", BAD_DRIVE, passes="trays have as many live NVMe drives as the others")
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
            if drive.state != "live":
                yield Finding(
                    Status.FAIL, tray, f"{_name(name, drive)} is {drive.state or 'in no state'}", metric=drive.pci
                )
        status = Status.PASS if count == common else Status.FAIL if count < common else Status.WARN
        message = f"it has {count} NVMe drives, where the others have {common}" * (count != common)
        yield Finding(status, tray, message, count, common, "drives")


def _name(name: str, drive: Drive) -> str:
    return f"{name} (at {drive.pci}, serial {drive.serial})"


def _unreadable_drives(run: Context, domain: Domain) -> list[Lack]:
    logs, unread = read(run, _SMART_LOGS, domain).values, defaultdict(list)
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
    logs, trays = read(run, _SMART_LOGS, domain), read(run, HOST, domain)
    yield from (*logs.gaps, *trays.gaps)
    for tray in (tray for tray in logs.values if tray in trays.values):
        for name, drive in trays.values[tray].drives.items():
            log = logs.values[tray].sections.get(name)
            if log and log.value:
                yield from _health(run, tray, _name(name, drive), drive, log.value)
            elif not (log and _lack(log)):
                message = f"{_name(name, drive)} gave no health log: {log.last_words if log else 'it was not listed'}"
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
