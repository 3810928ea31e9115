"""Each rail's port: its state, its firmware, its counters, and how often it had to send again under load.

On RoCE and EFA, congestion causes some sending again, so the shipped limits for that only warn.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.common import counters
from rackcheck.checks.common.programs import NICS, rail_functions
from rackcheck.checks.inventory.versions import agree, last_read
from rackcheck.model.artifacts import Asset, Untested
from rackcheck.model.finding import Finding, Phase, Status
from rackcheck.model.plan import Domain
from rackcheck.networks import network_of
from rackcheck.sdk.check import ACCEPTANCE, WITH_SLURM, Cause, Check, CheckOutput, CheckStage, Needs, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most, passed
from rackcheck.sdk.readings import not_understood, read
from rackcheck.tools.nics import Nics, Port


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
            elif not port.up and not port.is_down:
                yield not_understood(where, NICS.program, f"the state of {pci} is {port.state}")
            elif not port.up:
                # A port that is down still shows a rate.
                yield Finding(
                    Status.FAIL, where, f"{port.device or port.interface} ({pci}) is {port.state}", 0, due, "Gb/s"
                )
            elif not network_of(run.plan).shows_links:
                # EFA's driver may print a fixed rate. links.bandwidth measures the real one.
                per_gpu[run.plan.nics.nics[number].gpu] += round(due)
            elif port.gbit_s is None:
                yield not_understood(where, NICS.program, f"it has no rate for {pci}")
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
    baseline = {"nic_firmware": run.plan.site.versions.nic_firmware}
    yield from agree({asset.where: asset.versions for asset in assets}, baseline, beside=last_read(run, domain))


@domain_check("links.error-counters", "nic-ber", passes="trays show no NIC error or link-down")
def error_counters(run: Context, domain: Domain) -> CheckOutput:
    """No NIC error or link-down counter is above zero before the load. Old counts warn."""
    return counters.before_load(run, domain, counters.NIC)


RETRIES = Cause("NIC sends many packets again", "Have the path from this NIC checked for loss.", code="nic-retries")


def _retries_check(phase: Phase) -> Check:
    def judge(run: Context, domain: Domain) -> CheckOutput:
        limits, visits = network_of(run.plan).retry_limits, run.visits_that_loaded(domain, phase)
        if not (limits and visits):
            return
        # The reading after the load is the one that the phase's error-growth check takes.
        labels = ("", f"-after-{phase}-{max(visits)}")
        before, after = (read(run, NICS, domain, label) for label in labels)
        yield from after.gaps
        if not (trays := [tray for tray in after.values if tray in before.values]):
            return
        first, last = (run.evidence.attempts(f"{domain.name}/{NICS.name}{label}")[0] for label in labels)
        seconds, counted = max((last.ended - first.ended).total_seconds(), 1), False
        for tray in trays:
            for pci, number in rail_functions(run.plan).items():
                ports = before.values[tray].ports.get(pci), after.values[tray].ports.get(pci)
                old, new = (port.hardware_counts if port else {} for port in ports)
                for name in (name for name in limits if name in old and name in new):
                    counted, gained = True, new[name] - old[name] if new[name] >= old[name] else new[name]
                    where, limit = f"{tray}/nic{number}", run.plan.limit(limits[name])
                    finding = at_most(gained / seconds, limit, where, f"the mean growth of {name} ({pci})")
                    yield replace(finding, metric=name) if finding.message else passed(tray)
        if not counted:
            yield Untested("the NICs' retries", "sysfs shows none of their hardware counters", domain.racks)

    return domain_check(
        f"{phase}.retries",
        RETRIES,
        passes="retry counters of the NICs grew slowly or not at all",
        needs=Needs.DOMAIN,
        profiles=ACCEPTANCE if phase is Phase.SOAK else WITH_SLURM,
        optional=True,
        stage=CheckStage.WATCH,
        first_readings=lambda run, domain: network_of(run.plan).retry_limits and read(run, NICS, domain),
        about=(
            f"On RoCE and EFA, the NICs seldom had to send again, from the run's start to the end of the {phase} load."
        ),
    )(judge)


CHECKS = tuple(map(_retries_check, (Phase.LINKS, Phase.SCALE_OUT, Phase.SOAK)))
