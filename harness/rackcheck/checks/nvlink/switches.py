"""The NVLink switch trays, over SSH."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rackcheck.checks.inventory.versions import agree
from rackcheck.model import hosts
from rackcheck.model.artifacts import Asset, Untested
from rackcheck.model.finding import LEAK, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import StepKind
from rackcheck.sdk.check import CheckOutput, Requires, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import Probe, Readings, not_understood, read
from rackcheck.tools import nvos

T = TypeVar("T")


def show(
    run: Context,
    domain: Domain,
    words: str,
    parse: Callable[[str], nvos.Shown[T]],
    trays: tuple[str, ...] | None = None,
    label: str = "",
) -> Readings[nvos.Shown[T]]:
    name = f"switch-{words.replace(' ', '-')}"
    probe = Probe(name, lambda plan: nvos.argv(*words.split()), parse, StepKind.SWITCHES, program="NVOS")
    readings = read(run, probe, domain, label, trays)
    readings.gaps = [
        replace(gap, cause="switch-unreachable") if gap.cause == "unreachable" else gap for gap in readings.gaps
    ]
    if not domain.switch_trays:
        fix = 'give the rack its `switches` in the site file, or a reason under [skip] for "nvlink.switch-*"'
        readings.gaps.append(Finding(Status.SKIPPED, domain.name, f"no switch trays are listed; {fix}"))
    return readings


def _leaders(run: Context, domain: Domain) -> tuple[str, ...]:
    clusters = show(run, domain, "cluster", nvos.parse_cluster).values
    if run.dry_run:
        return domain.switch_trays[:1]
    return tuple(tray for tray, cluster in clusters.items() if cluster.value[0] == "enabled")


_switch_check = partial(domain_check, requires=[Requires.SWITCH_LOGIN])


@_switch_check("nvlink.switch-health", "switch-health", passes="switch trays answer and report no issue")
def health(run: Context, domain: Domain) -> CheckOutput:
    """Every switch tray answers, and reports no issue and no leak."""
    readings = show(run, domain, "system health", nvos.parse_health)
    yield from readings.gaps
    due = run.plan.shape.switch_trays_per_rack * len(domain.racks)
    if (listed := len(domain.switch_trays)) not in (0, due):
        message = f"the site lists {listed} of {due} switch trays"
        yield Finding(Status.ERROR, domain.name, message, listed, due, "switch trays", cause="short-rack")
    for tray, issues in readings.values.items():
        for issue in issues.value:
            yield Finding(Status.FAIL, tray, issue, cause=LEAK if nvos.is_leak(issue) else None, metric=issue)
        if not issues.value:
            yield passed(tray)


@_switch_check("nvlink.switch-leader", "fabric-manager")
def leader(run: Context, domain: Domain) -> CheckOutput:
    """One switch tray runs the fabric manager, and its control plane is configured."""
    clusters = show(run, domain, "cluster", nvos.parse_cluster)
    yield from clusters.gaps
    leaders, due = _leaders(run, domain), run.plan.shape.leaders
    if len(leaders) > due or (len(leaders) < due and not clusters.gaps):
        message = f"the cluster is enabled on {hosts.fold(leaders) or 'no switch tray'}; {due} should lead"
        yield Finding(Status.FAIL, domain.name, message, len(leaders), due, "leaders")
    apps = show(run, domain, "cluster apps", nvos.parse_apps, leaders)
    yield from apps.gaps
    for tray, faults in apps.values.items():
        connection = clusters.values[tray].value[1]
        said = [*faults.value, *([] if connection == "up" else [f"nmxc-conn is {connection or 'not given'}"])]
        yield Finding(
            Status.FAIL if said else Status.PASS,
            tray,
            "; ".join(said) or "it leads, and is configured",
            metric=" ".join(faults.value),
        )


@_switch_check("nvlink.switch-partition", "switch-partition")
def partition(run: Context, domain: Domain) -> CheckOutput:
    """One healthy partition holds every GPU."""
    leaders = _leaders(run, domain)[:1]
    readings = show(run, domain, "sdn partition", nvos.parse_partitions, leaders)
    yield from readings.gaps or (
        [] if leaders else [Finding(Status.SKIPPED, domain.name, "no leader was found to ask")]
    )
    due = len(set(domain.trays) - run.known_issues.keys()) * run.plan.criteria.hardware.gpus_per_tray
    for partitions in readings.values.values():
        largest = max(partitions.value, key=lambda each: each.gpus)
        # A tray that is already drained may well be what degrades it.
        whole = largest.gpus >= due and (largest.health == "healthy" or bool(_may_be_down(run, domain)))
        message = f"{largest.name} holds {largest.gpus} of {due} GPUs and is {largest.health}"
        yield Finding(
            Status.PASS if whole else Status.FAIL,
            domain.name,
            message,
            largest.gpus,
            due,
            "GPUs",
            metric=largest.health,
        )


@_switch_check("nvlink.switch-ports", "switch-port", passes="switch trays have every access port up at rate")
def ports(run: Context, domain: Domain) -> CheckOutput:
    """Each switch tray has its share of the domain's links as access ports, all up at rate."""
    readings = show(run, domain, "interface", nvos.parse_ports)
    yield from readings.gaps
    for tray, shown in readings.values.items():
        yield from list(_judge_ports(run, domain, tray, shown.value)) or [passed(tray)]


def _may_be_down(run: Context, domain: Domain) -> set[str]:
    """The trays that are known to be out of service, or may be."""
    return (run.known_issues.keys() & set(domain.trays)) | run.plan.trays_in_use(domain)


def _judge_ports(run: Context, domain: Domain, tray: str, ports: dict[str, nvos.Port]) -> Iterator[Finding]:
    hardware, shape = run.plan.criteria.hardware, run.plan.shape
    per_tray = hardware.gpus_per_tray * hardware.links_per_gpu // shape.switch_trays_per_rack
    due, floor = per_tray * shape.trays_per_rack, 8 * (run.plan.limit("nvlink.link-rate").fail or 0)
    if len(ports) < due:
        message = f"it lists {len(ports)} of {due} access ports"
        yield Finding(Status.ERROR, tray, message, len(ports), due, "ports", cause="not-measured")
    down = {name: port for name, port in ports.items() if port.faults}
    if len(down) > per_tray * len(_may_be_down(run, domain)):
        yield from (Finding(Status.FAIL, f"{tray}/{name}", ", ".join(port.faults)) for name, port in down.items())
    for name, port in ports.items():
        if name not in down and port.gbit_s is None:
            yield not_understood(f"{tray}/{name}", "NVOS", 'it has no "speed"')
        elif name not in down and port.gbit_s is not None and port.gbit_s < floor:
            yield Finding(Status.FAIL, f"{tray}/{name}", f"it runs at {port.gbit_s:g}G", port.gbit_s, floor, "Gb/s")


@_switch_check("nvlink.switch-firmware", "version-skew", passes="switch trays have the same firmware")
def firmware(run: Context, domain: Domain) -> CheckOutput:
    """Each component's firmware is equal across the switch trays, and equal to the baseline if there is one."""
    readings = show(run, domain, "platform firmware", nvos.parse_firmware)
    serials = show(run, domain, "platform", nvos.parse_serial)
    yield from (*readings.gaps, *serials.gaps)
    versions = {tray: shown.value for tray, shown in readings.values.items()}
    yield from (
        Asset(tray, serials.values[tray].value, versions=own)
        for tray, own in versions.items()
        if tray in serials.values
    )
    # NVOS gives N/A for a component that it cannot read just then. Only a baseline makes that one due.
    baseline = run.plan.site.versions.switch_firmware
    components = {name for own in versions.values() for name in own} - baseline.keys()
    partial = {name for name in components if any(name not in own for own in versions.values())}
    for name in sorted(partial):
        silent = hosts.fold(tray for tray, own in versions.items() if name not in own)
        yield Untested(f"the {name} firmware of {silent}", "NVOS gives no version for it", domain.racks)
    yield from agree(versions, baseline, optional=partial)
