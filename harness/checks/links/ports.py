"""The scale-out NICs, as each tray sees them."""

from collections import Counter
from collections.abc import Iterator

from harness.checks.common import counters
from harness.checks.common.probes import NICS
from harness.checks.inventory.versions import agree
from harness.model.artifacts import Asset
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.networks import network_of
from harness.sdk.check import CheckOutput, domain_check
from harness.sdk.context import Context
from harness.sdk.readings import read
from harness.tools.nics import Nics, Port


def rails(run: Context, nics: Nics) -> Iterator[tuple[int, str, Port | None]]:
    """The NIC's number, the PCI function and its port, for each plane that the profile expects."""
    for number, nic in enumerate(run.plan.nics.nics):
        yield from ((number, pci, nics.ports.get(pci)) for pci in run.plan.nics.functions(nic))


@domain_check("links.state", "nic-down", passes="GPUs have their rails up at the full rate")
def state(run: Context, domain: Domain) -> CheckOutput:
    """Every rail of the NIC profile is up at its line rate. Front-end NICs and plane devices are not rails."""
    readings = read(run, NICS, domain)
    yield from readings.gaps
    due = run.plan.port_gbit_s
    for tray, nics in readings.values.items():
        ports = list(rails(run, nics))
        if not any(port for _, _, port in ports):
            message = "no NIC is at any address of the profile; let rackcheck discover propose the site's own"
            yield Finding(Status.ERROR, tray, message, cause="nic-profile")
            continue
        per_gpu: Counter[int] = Counter()
        for number, pci, port in ports:
            where = f"{tray}/nic{number}"
            if port is None:
                yield Finding(Status.FAIL, where, f"there is no NIC at {pci}")
            elif not network_of(run.plan).carries(port):
                message = f"{pci} is not in {run.plan.nics.network} mode; set fabric.network or fabric.nic_profile"
                yield Finding(Status.ERROR, where, message, cause="nic-profile")
            elif not port.up:
                # A port that is down still shows a rate.
                yield Finding(
                    Status.FAIL, where, f"{port.device or port.interface} ({pci}) is {port.state}", 0, due, "Gb/s"
                )
            elif not network_of(run.plan).shows_links:
                # EFA's driver may print a fixed rate. links.bandwidth measures the real one.
                per_gpu[run.plan.nics.nics[number].gpu] += round(due)
            elif port.gbit_s is None:
                yield Finding(Status.ERROR, where, f"the rate of {pci} cannot be read", cause="not-measured")
            elif port.gbit_s < due:
                message = f"{pci} runs at {port.gbit_s:g} of {due:g} Gb/s; each GPU needs {run.plan.nic_gbit_s:g}"
                yield Finding(Status.FAIL, where, message, port.gbit_s, due, "Gb/s", cause="nic-rate")
            else:
                per_gpu[run.plan.nics.nics[number].gpu] += round(port.gbit_s)
        for gbit_s in (rate for rate in per_gpu.values() if rate >= run.plan.nic_gbit_s):
            rated = Finding(Status.PASS, tray, "", gbit_s, run.plan.nic_gbit_s, "Gb/s")
            yield rated if network_of(run.plan).shows_links else Finding(Status.PASS, tray, "")


@domain_check("links.firmware", "version-skew", passes="NICs have the same firmware")
def firmware(run: Context, domain: Domain) -> CheckOutput:
    """NIC firmware is equal across the domain, and equal to the baseline if there is one."""
    readings = read(run, NICS, domain)
    yield from readings.gaps
    assets = [
        Asset(
            f"{tray}/nic{number}",
            port.node_guid,
            {"pci": nic.pci, "gpu": str(nic.gpu)},
            {"nic_firmware": port.firmware} if port.firmware else {},
        )
        for tray, nics in readings.values.items()
        for number, nic in enumerate(run.plan.nics.nics)
        if (port := nics.ports.get(nic.pci))
    ]
    yield from assets
    yield from agree(
        {asset.where: asset.versions for asset in assets}, {"nic_firmware": run.plan.site.versions.nic_firmware}
    )


@domain_check("links.error-counters", "nic-ber", passes="trays show no NIC error or link-down")
def error_counters(run: Context, domain: Domain) -> CheckOutput:
    """No NIC error or link-down counter is above zero before the load. Old counts warn."""
    return counters.before_load(run, domain, counters.NIC)
