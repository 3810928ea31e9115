"""What the BMCs say of a tray's firmware, of each part's health, and of each sensor against its own thresholds.

An absent part, a sensor with no reading and a stale value are neither faults nor passes: they are listed as not tested.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.bmc.readings import INVENTORY, TRAYS, not_served, read_bmcs, unanswered, untested
from rackcheck.checks.inventory.versions import agree
from rackcheck.model.bmc import Role
from rackcheck.model.finding import LEAK, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.wording import amount, some_of
from rackcheck.sdk.check import CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import commonest, passed
from rackcheck.sdk.readings import not_understood
from rackcheck.tools.redfish import Bmc, Health, Sensor

# Only these run one image. FW_CPLD_0 and FW_CPLD_2, for example, are different parts.
_ALIKE = re.compile(r"(\w*FW_(?:GPU|CPU|NVSwitch))_\d+")


@domain_check(
    "inventory.bmc-firmware",
    "version-skew",
    passes="trays and switch trays have the same firmware in every component",
    optional=True,
    among_trays=True,
)
def firmware(run: Context, domain: Domain) -> CheckOutput:
    """Each component that the BMCs list has one version across the trays, and the baseline's if there is one."""
    site = run.plan.site.versions
    for role, baseline in ((Role.TRAY, site.bmc_firmware), (Role.SWITCH, site.switch_bmc_firmware)):
        readings = read_bmcs(run, INVENTORY, domain, roles=[role])
        yield from readings.gaps
        versions, unknown, faults = {}, {}, []
        for host, bmc in readings.values.items():
            versions[host] = {name: each.version for name, each in bmc.firmware.items() if each.version}
            unknown[host] = {*bmc.firmware, *not_served(bmc, "UpdateService/FirmwareInventory/.*")}
            faults += [*unanswered(host, bmc, "UpdateService.*"), *_within_tray(host, versions[host])]
        yield from faults
        # A NIC or a DPU is listed only while it has power. Only a baseline makes such a component due.
        components, faulty = {name for own in versions.values() for name in own}, {each.where for each in faults}
        for finding in agree(versions, baseline, optional=components - baseline.keys()):
            if finding.status is Status.FAIL or finding.where not in faulty:
                yield finding
        lacking = {host: sorted((components | own) - versions[host].keys()) for host, own in unknown.items()}
        yield from untested(domain, "firmware", "the BMC gives no version", lacking)


def _within_tray(host: str, versions: dict[str, str]) -> Iterator[Finding]:
    """A tray's GPUs must agree with each other, though every tray has the same odd one. So must its CPUs."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for name, version in versions.items():
        if match := _ALIKE.fullmatch(name):
            kinds[match[1]][name] = version
    for alike in kinds.values():
        usual = commonest(alike.values())
        if odd := [f"{name} {version}" for name, version in alike.items() if version != usual]:
            yield Finding(
                Status.FAIL, host, f"{some_of(odd)}, where the tray's others have {usual}", metric=" ".join(odd)
            )


SEVERITIES = {"Critical": Status.FAIL, "Warning": Status.WARN}
_PARTS = r"(?:Chassis|Managers|Systems)(?:/[^/]+)?|Systems/[^/]+/Processors.*"
_SENSORS = r"Chassis/[^/]+/Sensors.*"
_NOT_RUNNING = ("Starting", "Updating", "Disabled", "StandbyOffline")
_THRESHOLDS = {"Fatal": Status.FAIL, "Critical": Status.FAIL, "Caution": Status.WARN}


def judge_part(where: str, status: Health) -> Iterator[Finding]:
    conditions = {said: SEVERITIES[severity] for severity, said in status.conditions if severity in SEVERITIES}
    own = [SEVERITIES[status.health]] if status.health in SEVERITIES else []
    if status.state != "Absent" and (found := [*own, *conditions.values()]):
        # A part that is not running calls itself Critical for that alone.
        is_idle = status.state in _NOT_RUNNING and not conditions
        worst = Status.WARN if is_idle else max(found, key=lambda each: each.severity)
        message = f"it is {status}: {some_of(conditions)}" if conditions else f"it is {status}"
        yield Finding(worst, where, message, metric=" ".join((status.health, *conditions)))


def _judge_parts(host: str, bmc: Bmc) -> Iterator[Finding]:
    yield from unanswered(host, bmc, _PARTS)
    if not any(status.health for status in bmc.parts.values()):
        yield not_understood(host, INVENTORY.program, "it has no Status with a Health for any part")
    for name, status in bmc.parts.items():
        yield from judge_part(f"{host}/{name}", status)
    for name, each in bmc.firmware.items():
        yield from judge_part(f"{host}/firmware.{name}", each.status)
    # A version shows that the part was there once, so this is not an empty bay.
    if lost := [name for name, each in bmc.firmware.items() if each.version and each.status.state == "Absent"]:
        message = f"{some_of(lost, shown=4)}: a version is listed, but the part is {bmc.firmware[lost[0]].status}"
        yield Finding(Status.WARN, f"{host}/firmware", message, metric=" ".join(lost))


@domain_check(
    "inventory.bmc-health",
    "bmc-health",
    passes="trays and switch trays have no part that reports a fault",
    optional=True,
)
def health(run: Context, domain: Domain) -> CheckOutput:
    """No chassis, processor, controller or firmware image reports a fault. A tray's own health does not sum them up."""
    readings = read_bmcs(run, INVENTORY, domain, roles=TRAYS)
    yield from readings.gaps
    unknown = {}
    for host, bmc in readings.values.items():
        yield from list(_judge_parts(host, bmc)) or [passed(host)]
        unknown[host] = [name for name, status in bmc.parts.items() if status.state == "Absent" or not status.health]
        unknown[host] += not_served(bmc, _PARTS)
    yield from untested(domain, "parts", "absent, or the BMC gives no health", unknown)


def _judge_sensor(host: str, sensor: Sensor, reading: float) -> Iterator[Finding]:
    where, unit = f"{host}/{sensor.name}", sensor.unit or None
    found = [
        Finding(status, where, f"it reads {amount(reading, unit)}, {word} its {name} threshold", reading, edge, unit)
        for level, status in _THRESHOLDS.items()
        for name, word, sign in ((f"Upper{level}", "over", 1), (f"Lower{level}", "under", -1))
        if (edge := sensor.thresholds.get(name)) is not None and sign * (reading - edge) > 0
    ]
    if own := SEVERITIES.get(sensor.status.health):
        found.append(
            Finding(own, where, f"it reads {amount(reading, unit)}, and is {sensor.status}", reading, unit=unit)
        )
    if found:
        worst = max(found, key=lambda finding: finding.status.severity)
        # A leak detector is also a sensor of its own name, whose voltage falls when it is wet.
        is_wet = reading < sensor.thresholds.get("LowerCritical", reading)
        yield replace(worst, cause=LEAK) if is_wet and "leakdetector" in sensor.name.lower() else worst


def _is_measured(bmc: Bmc, sensor: Sensor) -> bool:
    """Whether a sensor's reading means anything. With the host off, fans and rails read zero."""
    is_off = bmc.power_state == "Off" and sensor.unit != "°C"
    return sensor.reading is not None and sensor.status.state != "Absent" and not is_off


def sensor_faults(host: str, bmc: Bmc) -> Iterator[Finding]:
    for sensor in bmc.sensors:
        if _is_measured(bmc, sensor):
            yield from _judge_sensor(host, sensor, sensor.reading or 0)


@domain_check(
    "inventory.bmc-sensors",
    "bmc-sensor",
    passes="trays and switch trays have every sensor within its thresholds",
    optional=True,
)
def sensors(run: Context, domain: Domain) -> CheckOutput:
    """Every temperature, voltage, current and fan speed is within the thresholds that its own sensor gives."""
    readings = read_bmcs(run, INVENTORY, domain, roles=TRAYS)
    yield from readings.gaps
    unknown = {}
    for host, bmc in readings.values.items():
        measured = [each for each in bmc.sensors if _is_measured(bmc, each)]
        faults = unanswered(host, bmc, _SENSORS)
        faults += sensor_faults(host, bmc)
        if not measured and not faults:
            faults.append(not_understood(host, INVENTORY.program, "it has no sensor with a Reading"))
        if bmc.gpus_without_sensors and bmc.power_state != "Off":
            faults.append(Finding(Status.WARN, host, f"its BMC has no sensors for {some_of(bmc.gpus_without_sensors)}"))
        yield from faults or [passed(host)]
        unknown[host] = [each.name for each in bmc.sensors if not _is_measured(bmc, each)]
        unknown[host] += not_served(bmc, f"{_SENSORS}/.+")
    yield from untested(domain, "sensors", "absent, off, or with no reading", unknown)
    stale = {host: bmc.stale for host, bmc in readings.values.items()}
    yield from untested(domain, "sensors", "the BMC marks their values as stale", stale)
