"""The Redfish resources of simulated BMCs. Their paths and fields are those of real trays, with fewer parts."""

from collections.abc import Iterable
from typing import Any

from rackcheck.model.bmc import Role
from rackcheck.sim.hardware import GPUS
from rackcheck.sim.world import World

Body = dict[str, Any]
_ROOT = "/redfish/v1"
_IDLE_W, _LOADED_W = 1350, 6100
_SUPPLIES = 6
_TRAY_DETECTORS = [f"Chassis_0_LeakDetector_{board}_{at}" for board in (0, 1) for at in ("ColdPlate", "Manifold")]


class _Tree:
    """Resources by URI. Adding one links it from its parent, or lists it there if that is a collection."""

    def __init__(self) -> None:
        self.resources: dict[str, Body] = {_ROOT: {"@odata.id": _ROOT, "Vendor": "Simulated"}}

    def add(self, path: str, **fields: Any) -> None:
        parent, _, name = f"{_ROOT}/{path}".rpartition("/")
        uri = f"{parent}/{name}"
        if parent not in self.resources:
            self.add(parent.removeprefix(f"{_ROOT}/"))
        self.resources[uri] = {"@odata.id": uri, "Id": name, **fields}
        if "Members" in self.resources[parent]:
            self.resources[parent]["Members"].append({"@odata.id": uri})
        else:
            self.resources[parent][name] = {"@odata.id": uri}

    def member(self, collection: str, name: str, **fields: Any) -> None:
        if f"{_ROOT}/{collection}" not in self.resources:
            self.add(collection, Members=[])
        self.add(f"{collection}/{name}", **({"Status": _status()} | fields))


def _status(health: str = "OK", state: str = "Enabled") -> Body:
    return {"Conditions": [], "Health": health, "State": state}


def resources(world: World, host: str, is_loaded: bool = False) -> dict[str, Body]:
    """Everything that the BMC listed for a tray, a switch tray or a power shelf serves."""
    tree, role = _Tree(), world.site.bmc_of[host].role
    if role is Role.SHELF:
        _shelf(tree, world, host, is_loaded)
    elif role is Role.SWITCH:
        _switch_tray(tree, world, host)
    else:
        _compute_tray(tree, world, _really_of(world, host), is_loaded)
    return tree.resources


def _really_of(world: World, tray: str) -> str:
    """With `bmc-swapped`, a tray and the next have each other's BMC in the site file."""
    trays = world.site.rack_of[tray].trays
    for own, following in zip(trays, (*trays[1:], trays[0]), strict=True):
        if tray in (own, following) and world.fault("bmc-swapped", own):
            return following if tray == own else own
    return tray


def _serial(world: World, where: str) -> str:
    return str(1330000000000 + world.serial(where) % 10**10)


def _sensor(tree: _Tree, chassis: str, name: str, reading: float, unit: str, **thresholds: float) -> None:
    limits = {key: {"Reading": value} for key, value in thresholds.items()}
    tree.member(f"Chassis/{chassis}/Sensors", name, Reading=reading, ReadingUnits=unit, Thresholds=limits)


def _detectors(tree: _Tree, chassis: str, names: list[str], leaks: bool) -> None:
    for name in names:
        state = "Critical" if leaks and name == names[0] else "OK"
        collection = f"Chassis/{chassis}/ThermalSubsystem/LeakDetection/LeakDetectors"
        tree.member(collection, name, DetectorState=state, Status=_status(state))


def _system(tree: _Tree, is_off: bool, leaks: bool) -> None:
    """Adds the system and its event log, which has an old critical entry, as real ones do."""
    tree.member("Managers", "BMC_0")
    tree.member("Systems", "System_0", PowerState="Off" if is_off else "On")
    tree.member("Systems/System_0/LogServices", "EventLog")
    events = [("Critical", "A fan was below its threshold"), ("OK", "The host has booted")]
    events += [("Critical", "A leak detector is wet")] * leaks + [("Critical", "The host lost power")] * is_off
    entries = [
        {"Id": str(number), "Severity": severity, "Message": message}
        for number, (severity, message) in enumerate(events, 98)
    ]
    tree.add("Systems/System_0/LogServices/EventLog/Entries", Members=sorted(entries, key=lambda entry: entry["Id"]))


def _firmware(tree: _Tree, versions: Iterable[tuple[str, str]]) -> None:
    for name, version in versions:
        tree.member("UpdateService/FirmwareInventory", name, Version=version)


def _tray_watts(world: World, tray: str, is_loaded: bool) -> float:
    return round((_LOADED_W if is_loaded else _IDLE_W) * world.noise("watts", tray), 1)


def _compute_tray(tree: _Tree, world: World, tray: str, is_loaded: bool) -> None:
    rack, leaks = world.rack(tray), bool(world.fault("tray-leak", tray))
    policies = f"{_ROOT}/Chassis/Chassis_0/Oem/Nvidia/Policies"
    oem = {"Nvidia": {"Policies": {"@odata.id": policies}}}
    tree.member("Chassis", "Chassis_0", SerialNumber=_serial(world, f"{tray}/tray"), Oem=oem)
    tree.resources[policies] = {"Members": [{"@odata.id": f"{policies}/LeakDetectionPolicy"}]}
    tree.resources[f"{policies}/LeakDetectionPolicy"] = {"PolicyEnabled": True}
    _detectors(tree, "Chassis_0", _TRAY_DETECTORS, leaks)
    _sensor(tree, "Chassis_0", "Chassis_0_TotalHSC_Power_0", _tray_watts(world, tray, is_loaded), "W")
    _sensor(tree, "Chassis_0", "Chassis_0_Front_IO_Temp_0", 27, "Cel", UpperCaution=40, UpperFatal=45)
    for name in _TRAY_DETECTORS:
        _sensor(tree, "Chassis_0", name, 1.73, "V", LowerCritical=1.617)
    for index in range(4):
        own = _serial(world, f"{rack}/cartridge{index}") if index else world.chassis_serial(rack)
        place = {"Nvidia": {"ChassisPhysicalSlotNumber": world.slot(tray)}}
        tree.member("Chassis", f"CBC_{index}", SerialNumber=own, Oem=place)
    for index in range(2):
        tree.member("Chassis", f"HGX_ProcessorModule_{index}", SerialNumber=_serial(world, f"{tray}/board{index}"))
    own_version = "25.03-1" if world.fault("bmc-firmware-skew", tray) else "25.07-7"
    _firmware(tree, (("FW_BMC_0", own_version), ("HGX_FW_BMC_0", "25.07-7"), ("HGX_FW_CPLD_0", "0.22")))
    _firmware(tree, ((f"HGX_FW_GPU_{gpu}", world.vbios(tray)) for gpu in range(GPUS)))
    _system(tree, bool(world.fault("unreachable", tray)), leaks)


def _switch_tray(tree: _Tree, world: World, switch: str) -> None:
    leaks = bool(world.fault("leak", switch))
    tree.member("Chassis", "System_0", SerialNumber=world.switch_serial(switch))
    tree.member("Chassis", "MGX_BMC_0")
    sensors = 2 if world.site.generation == "gb300" else 6
    _detectors(tree, "MGX_BMC_0", [*(f"leakage{number + 1}" for number in range(sensors)), "leakage_aggr"], leaks)
    for chip in ("MGX_NVSwitch_0", "MGX_NVSwitch_1"):
        tree.member("Chassis", chip)
        _sensor(tree, chip, f"{chip}_TEMP_0", 58, "Cel", UpperCaution=100, UpperFatal=115)
    _firmware(tree, (("MGX_FW_BMC_0", "88.0002.1950"), ("MGX_FW_NVSwitch_0", "35_2014_4652")))
    _system(tree, bool(world.fault("switch-down", switch)), leaks)


def _shelf(tree: _Tree, world: World, shelf: str, is_loaded: bool) -> None:
    """Adds a power shelf in the Redfish standard's form. No real shelf has been captured."""
    rack = next(rack for rack in world.site.racks if shelf in rack.shelves)
    tree.member("Chassis", "PowerShelf", SerialNumber=_serial(world, shelf))
    _sensor(tree, "PowerShelf", "BusBarClip_Temp", 41, "Cel", UpperCaution=85, UpperCritical=95)
    tree.member("Managers", "PMC_0")
    tree.member("Managers/PMC_0/LogServices", "EventLog")
    tree.add("Managers/PMC_0/LogServices/EventLog/Entries", Members=[{"Id": "1", "Severity": "OK", "Message": "Up"}])
    share = len(rack.trays) * (_LOADED_W if is_loaded else _IDLE_W) / len(rack.shelves) / _SUPPLIES
    collection = "Chassis/PowerShelf/PowerSubsystem/PowerSupplies"
    for index in range(_SUPPLIES):
        is_dead = bool(world.fault("psu-dead", rack.name)) and (shelf, index) == (rack.shelves[0], 3)
        status = _status("Critical", "UnavailableOffline") if is_dead else _status()
        tree.member(collection, str(index), SerialNumber=_serial(world, f"{shelf}/psu{index}"), Status=status)
        watts = 0 if is_dead else round(share * world.noise("watts", shelf, index), 1)
        tree.add(f"{collection}/{index}/Metrics", OutputPowerWatts={"Reading": watts})
