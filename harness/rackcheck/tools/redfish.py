"""What a BMC says over Redfish, from a JSON map of URI to body.

"/redfish/v1/Chassis/CBC_0": {"SerialNumber": "1821425000731", "Status": {"Health": "OK", "State": "Enabled"}, ...}
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rackcheck.model.bmc import Role
from rackcheck.tools.redfish_resources import (
    Body,
    Resources,
    Unread,
    name_of,
    number,
    objects,
    path_of,
    serial,
    text,
    whole_number,
)
from rackcheck.tools.text import Code, Problem, Problems, first_object, table
from rackcheck.tools.xid import Xid, read_bmc_xid

_POWER_CYCLE = re.compile(r"SHDN_FORCE_L-O|Host Main Power is Off|powerctrl\.sh cannot run")
MARK = r'/redfish\\?/v1[^"\n]{0,300}"\s*:\s*\{'
_DETECTORS = "Chassis/*(?:/ThermalSubsystem/LeakDetection)?/LeakDetectors/*"
_MANY_SENSORS = 3
_FIRMWARE = "UpdateService/FirmwareInventory"
_TRAY_CHASSIS = ("Chassis/Chassis_0", "Chassis/System_0")
_NUMBERED_PARTS = {"board": r"Chassis/\w{0,9}ProcessorModule_(\d{1,3})", "cartridge": r"Chassis/CBC_(\d{1,3})"}


@dataclass(frozen=True, slots=True)
class Health:
    """A resource's own `Status`. That of a chassis says nothing of the parts in it."""

    state: str
    health: str
    conditions: tuple[tuple[str, str], ...] = ()
    """The severity of each, with its error id or else its message."""

    def __str__(self) -> str:
        return " and ".join(filter(None, (self.state, self.health))) or "of unknown state"


@dataclass(frozen=True, slots=True)
class Detector:
    name: str
    reads: str
    """`OK`, `Warning`, `Critical`, `Unavailable` or `Absent`."""
    status: Health

    @property
    def is_broken(self) -> bool:
        """A detector that does not work reads Critical for that alone. A shorted or open one is Degraded."""
        return self.status.state in ("Degraded", "UnavailableOffline", "Disabled", "StandbyOffline", "Quiesced")

    @property
    def is_wet(self) -> bool:
        return self.reads in ("Warning", "Critical") and not self.is_broken and self.status.state != "Absent"

    @property
    def is_dry(self) -> bool:
        return self.reads == "OK" and self.status.state in ("Enabled", "") and self.status.health in ("OK", "")


@dataclass(frozen=True, slots=True)
class Sensor:
    name: str
    reading: float | None
    unit: str
    status: Health
    thresholds: dict[str, float]
    """By names such as `UpperCritical`."""


@dataclass(frozen=True, slots=True)
class Firmware:
    version: str
    status: Health


@dataclass(frozen=True, slots=True)
class Event:
    log: str
    id: str
    severity: str
    message: str

    @property
    def xid(self) -> Xid | None:
        return read_bmc_xid(self.message)

    @property
    def is_of_a_power_cycle(self) -> bool:
        """A healthy GB300 tray logs these as critical when it is switched off or on."""
        return bool(_POWER_CYCLE.search(self.message))


@dataclass(frozen=True, slots=True)
class Supply:
    name: str
    serial: str
    status: Health
    is_off: bool
    watts: float | None


@dataclass(frozen=True)
class Bmc:
    role: Role | None = None
    """What its parts show it to be."""
    serials: dict[str, str] = field(default_factory=dict)
    """Those that are known, by part: `tray`, `board0`, `cartridge1`."""
    slots: tuple[int, ...] = ()
    """Every slot number that its cartridges and GPUs give, once. There should be one."""
    part_number: str = ""
    """That of the whole tray."""
    power_state: str = ""
    detectors: tuple[Detector, ...] = ()
    shuts_off_on_leak: bool | None = None
    parts: dict[str, Health] = field(default_factory=dict)
    firmware: dict[str, Firmware] = field(default_factory=dict)
    firmware_members: int = 0
    sensors: tuple[Sensor, ...] = ()
    stale: tuple[str, ...] = ()
    """The sensors that only a metric report lists, with a value that it marks as stale."""
    gpus_without_sensors: tuple[str, ...] = ()
    logs: dict[str, tuple[Event, ...]] = field(default_factory=dict)
    """Each event log, oldest first."""
    supplies: tuple[Supply, ...] = ()
    unread: tuple[Unread, ...] = ()
    problems: Problems = ()

    @property
    def slot(self) -> int | None:
        return self.slots[0] if self.slots else None

    @property
    def lacks(self) -> tuple[str, ...]:
        """The keys by which a fault would be told, and that nothing in it has."""
        severities = {event.severity for events in self.logs.values() for event in events}
        present = {
            "known Severity in its event log": not severities
            or not severities.isdisjoint(("OK", "Warning", "Critical")),
            "Thresholds of a sensor": len(self.sensors) < _MANY_SENSORS
            or any(each.thresholds for each in self.sensors),
        }
        return tuple(key for key, is_there in present.items() if not is_there)

    @property
    def tray_watts(self) -> float | None:
        return next((each.reading for each in self.sensors if "totalhsc_power" in each.name.lower()), None)

    def summary(self) -> dict[str, object]:
        return {
            "tray_serial": self.serials.get("tray"),
            "slot": self.slot,
            "leak_detectors": len(self.detectors),
            "leaking": sum(each.is_wet for each in self.detectors),
            "broken_leak_detectors": sum(each.is_broken for each in self.detectors),
            "firmware_members": self.firmware_members,
            "power_supplies": sum(each.status.state != "Absent" for each in self.supplies),
        }


def parse(output: str) -> Bmc:
    found = Resources(first_object(output) or {})
    if not found.bodies:
        return Bmc(
            problems=(Problem(Code.INCOMPLETE, "it is not a whole JSON map from Redfish URI to body", "a JSON map"),)
        )
    sensors = {path: _sensor(path, body) for path, body in found.at("Chassis/*/Sensors/*")}
    supplies = _supplies(found)
    policies = [body for path, body in found.at("Chassis/*/Oem/Nvidia/Policies/*") if "leak" in name_of(path).lower()]
    # HGX_Baseboard_0 is the second controller's view of the GPUs; the other system is the host.
    hosts = (body for path, body in found.at("Systems/*") if "HGX" not in path)
    return Bmc(
        role=_role(found, supplies),
        serials=_serials(found),
        part_number=serial(_whole_tray(found).get("PartNumber")),
        slots=_slots(found),
        power_state=text(next(hosts, {}).get("PowerState")),
        detectors=tuple(_detectors(found).values()),
        shuts_off_on_leak=any(each.get("PolicyEnabled") is True for each in policies) if policies else None,
        parts=_parts(found),
        firmware={
            name_of(path): Firmware(text(body.get("Version")), _health(body))
            for path, body in found.at(f"{_FIRMWARE}/*")
        },
        firmware_members=len({*found.listed(_FIRMWARE), *dict(found.at(f"{_FIRMWARE}/*"))}),
        sensors=tuple(sensors.values()),
        stale=tuple(name_of(path) for path in _stale(found) if path not in sensors),
        gpus_without_sensors=tuple(
            name_of(path.removesuffix("/Sensors"))
            for path, _ in found.at(r"Chassis/(?:HGX_)?GPU_\d+/Sensors")
            if not found.listed(path)
        ),
        logs={path: _events(found, path) for path, _ in found.at("(?:Systems|Managers)/*/LogServices/*/Entries")},
        supplies=supplies,
        unread=found.unread,
    )


def _health(body: Body) -> Health:
    status = table(body, "Status")
    conditions = (
        (text(each.get("Severity")), text(table(each, "Oem", "Nvidia").get("ErrorId") or each.get("Message")))
        for each in objects(status.get("Conditions"))
    )
    return Health(text(status.get("State")), text(status.get("Health")), tuple(dict.fromkeys(conditions)))


def _role(found: Resources, supplies: tuple[Supply, ...]) -> Role | None:
    names = " ".join(path for path, _ in found.at("Chassis/*"))
    if re.search("GPU|ProcessorModule", names):
        return Role.TRAY
    return Role.SWITCH if "NVSwitch" in names else Role.SHELF if supplies else None


def _whole_tray(found: Resources) -> dict[str, Any]:
    chassis = dict(found.at("Chassis/*"))
    whole = [chassis[path] for path in _TRAY_CHASSIS if path in chassis]
    whole += [body for body in chassis.values() if body.get("ChassisType") in ("Shelf", "RackMount", "Sled")]
    if len(chassis) == 1:
        whole += chassis.values()
    return whole[0] if whole else {}


def _serials(found: Resources) -> dict[str, str]:
    chassis, serials = dict(found.at("Chassis/*")), {"tray": serial(_whole_tray(found).get("SerialNumber"))}
    for kind, pattern in _NUMBERED_PARTS.items():
        for path, body in chassis.items():
            if match := re.fullmatch(pattern, path):
                serials[f"{kind}{match[1]}"] = serial(body.get("SerialNumber"))
    return {part: own for part, own in serials.items() if own}


def _slots(found: Resources) -> tuple[int, ...]:
    given = [table(body, "Oem", "Nvidia").get("ChassisPhysicalSlotNumber") for _, body in found.at("Chassis/*")]
    given += [
        table(body, "Oem", "Nvidia", "MNNVLinkTopology").get("TraySlotNumber")
        for _, body in found.at("Systems/*/Processors/*")
    ]
    return tuple(dict.fromkeys(slot for slot in map(whole_number, given) if slot is not None))


def _detectors(found: Resources) -> dict[tuple[str, str], Detector]:
    """The leak detectors by chassis and name. A BMC may list one at both of its paths, and a bad reading wins."""
    detectors: dict[tuple[str, str], Detector] = {}
    for path, body in found.at(_DETECTORS):
        own = Detector(name_of(path), text(body.get("DetectorState")), _health(body))
        if detectors.setdefault(key := (path.split("/")[1], own.name), own).is_dry:
            detectors[key] = own
    return detectors


def _parts(found: Resources) -> dict[str, Health]:
    """A manager or a system may have the id of a chassis, so theirs are marked."""
    parts = {name_of(path): _health(body) for path, body in found.at("Chassis/*")}
    for kind, pattern in (("manager", "Managers/*"), ("system", "Systems/*"), ("processor", "Systems/*/Processors/*")):
        for path, body in found.at(pattern):
            name = f"{kind}.{name_of(path)}"
            parts[name if name not in parts else f"{name}.{name_of(path.split('/')[1])}"] = _health(body)
    return parts


def _sensor(path: str, body: Body) -> Sensor:
    limits = {name: number(table(each).get("Reading")) for name, each in table(body, "Thresholds").items()}
    unit = text(body.get("ReadingUnits"))
    known = {name: limit for name, limit in limits.items() if limit is not None}
    return Sensor(name_of(path), number(body.get("Reading")), "°C" if unit == "Cel" else unit, _health(body), known)


def _stale(found: Resources) -> Iterator[str]:
    for _, report in found.at("TelemetryService/MetricReports/*"):
        for value in objects(report.get("MetricValues")):
            path = path_of(text(value.get("MetricProperty")))
            if "/Sensors/" in path and table(value, "Oem", "Nvidia").get("MetricValueStale") is True:
                yield path


def _events(found: Resources, log: str) -> tuple[Event, ...]:
    events = {}
    for member in found.members.get(log, ()):
        path = path_of(text(member.get("@odata.id")))
        entry = member if "Id" in member else found.bodies.get(path, member)
        own = text(entry.get("Id")) or name_of(path)
        events[own] = Event(log, own, text(entry.get("Severity")), text(entry.get("Message")))
    # A BMC lists them as text (153, 187, 2, 200), and its clock cannot be trusted.
    return tuple(events[own] for own in sorted(events, key=lambda own: (len(own), own)))


def _supplies(found: Resources) -> tuple[Supply, ...]:
    """A shelf may list a supply under two chassis, and again in the older `Power` resource. Its serial tells."""
    listed = [
        _supply(name_of(path), body, found.bodies.get(f"{path}/Metrics", {}))
        for path, body in found.at("Chassis/*/PowerSubsystem/PowerSupplies/*")
    ]
    older = [
        _supply(name_of(text(body.get("MemberId")) or str(index)), body, {})
        for _, power in found.at("Chassis/*/Power")
        for index, body in enumerate(objects(power.get("PowerSupplies")))
    ]
    watts = {each.serial or each.name: each.watts for each in older if each.watts is not None}
    supplies: dict[str, Supply] = {}
    for each in listed or older:
        key = each.serial or each.name
        supplies.setdefault(key, replace(each, watts=watts.get(key)) if each.watts is None else each)
    return tuple(supplies.values())


def _supply(name: str, body: Body, metrics: Body) -> Supply:
    powers = (
        table(metrics, "OutputPowerWatts").get("Reading"),
        table(metrics, "InputPowerWatts").get("Reading"),
        body.get("PowerOutputWatts"),
        body.get("PowerInputWatts"),
    )
    # LiteOn and Delta each have a flag of their own.
    flags = (body.get("PowerState"), table(body, "Oem", "deltaenergysystems").get("Power"))
    is_off = any(flag is False or flag == "Off" for flag in flags) or body.get("LineInputStatus") == "LossOfInput"
    watts = next((own for own in map(number, powers) if own is not None), None)
    return Supply(name, serial(body.get("SerialNumber")), _health(body), is_off, watts)
