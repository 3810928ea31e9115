"""The BMC checks on simulated racks, with some resources changed to what the simulator has no fault for."""

import json
from dataclasses import replace
from datetime import timedelta
from threading import Event

import pytest
from pydantic import ValidationError

from rackcheck.checks.bmc.power import watch
from rackcheck.engine.catalogue import CHECKS
from rackcheck.engine.evaluator import Evaluator
from rackcheck.engine.judge import judge
from rackcheck.engine.runner import run_campaign
from rackcheck.model.errors import InputError
from rackcheck.model.profile import Profile
from rackcheck.model.step import StepKind, Visit
from rackcheck.sim import bmc
from rackcheck.sim.faults import parse_fault
from rackcheck.sim.world import World
from rackcheck.workflows.run.launchers import simulated_launcher
from tests.support.cli import open_items, rackcheck, results_of
from tests.support.simulation import START, collect, punch_list, small_plan, small_run
from tests.support.sites import write_small_site

ROOT = "/redfish/v1/"
OWN = [name for name, check in CHECKS.items() if check.function.__module__.startswith("rackcheck.checks.bmc")]
ONE_LOAD = (*OWN, "preflight.reach", "nvlink.switch-firmware", "scale-up.tray-all-reduce")
TRAY, SHELF = "r01-t02", "r01-ps1"
DETECTOR = "Chassis/Chassis_0/ThermalSubsystem/LeakDetection/LeakDetectors/Chassis_0_LeakDetector_1_Manifold"
SENSOR = "Chassis/Chassis_0/Sensors/Chassis_0_Front_IO_Temp_0"
VOLTAGE = "Chassis/Chassis_0/Sensors/Chassis_0_LeakDetector_1_Manifold"
SUPPLY = "Chassis/PowerShelf/PowerSubsystem/PowerSupplies/2"
LOG = "Systems/System_0/LogServices/EventLog/Entries"
GPU_FIRMWARE = "UpdateService/FirmwareInventory/HGX_FW_GPU_1"


def plan_of(*faults, **keys):
    return small_plan(1, *faults, bmcs=True, checks=ONE_LOAD, profile=Profile.BRINGUP, **keys)


def status(health, state="Enabled", **more):
    return {"Status": {"Health": health, "State": state, **more}}


def loads(results):
    return [step for step in results.steps if step.purpose == "scale-up.tray-all-reduce"]


@pytest.fixture
def change(monkeypatch):
    """Changes fields of a host's resource, or with None removes it. `after_load` waits until the rack was loaded."""

    def change(host, path, fields, after_load=False):
        unchanged = bmc.resources

        def changed(world, own, *rest):
            served = unchanged(world, own, *rest)
            if host in (own, "*") and ROOT + path in served and (world.load_seconds or not after_load):
                body = served.pop(ROOT + path)
                served |= {} if fields is None else {ROOT + path: body | (fields(body) if callable(fields) else fields)}
            return served

        monkeypatch.setattr(bmc, "resources", changed)

    return change


def test_a_healthy_rack_is_accepted_with_its_serials():
    results = small_run(1, bmcs=True)
    assert (results.verdict, results.diagnoses) == ("accepted", ())
    assert {f.check for f in results.findings} >= set(OWN) - {"preflight.bmc-power", "scale-out.bmc-events"}
    assets = {asset.where: asset for asset in results.assets}
    assert all(assets[f"{TRAY}/{part}"].serial for part in ("tray", "board1", "cartridge3"))
    assert assets[f"{TRAY}/tray"].versions["FW_BMC_0"] == "25.07-7"


def test_a_site_without_bmcs_passes_and_says_what_was_not_tested():
    results = small_run(1, checks=ONE_LOAD, profile=Profile.BRINGUP)
    assert (results.verdict, [f for f in results.findings if f.check in OWN]) == ("passed", [])
    [gap] = (each for each in results.not_tested if "BMC" in each.reason)
    assert "leak detectors" in gap.what
    assert "power supplies" in gap.what


@pytest.mark.parametrize(
    ("fault", "items"),
    [
        (f"tray-leak:{TRAY}", [(TRAY, "leak")]),
        ("leak:r01-sw4", [("r01-sw4", "leak")]),
        (f"bmc-firmware-skew:{TRAY}", [(TRAY, "version-skew")]),
        (f"bmc-swapped:{TRAY}", [(TRAY, "wrong-bmc"), ("r01-t03", "wrong-bmc")]),
        ("psu-dead:r01", [(f"{SHELF}/psu3", "power-supply")]),
    ],
)
def test_each_fault_rejects_its_rack_and_names_its_part(fault, items):
    results = judge(collect(plan_of(fault, keep_going=True)))
    assert (results.verdict, punch_list(results)) == ("rejected", items)
    assert bool(loads(results)) == (items[0][1] != "leak")
    # Another tray's serial must not reach a return form.
    assert any(asset.where == f"{TRAY}/tray" for asset in results.assets) == (items[0][1] != "wrong-bmc")


CONDITION = {"Conditions": [{"Severity": "Critical", "Message": "It failed its self-test"}]}
NO_SLOT = {"Oem": {"Nvidia": {"ChassisPhysicalSlotNumber": 9}}}


@pytest.mark.parametrize(
    ("host", "path", "fields", "verdict", "item"),
    [
        (TRAY, DETECTOR, {"DetectorState": "Warning"}, "rejected", (TRAY, "leak")),
        (TRAY, DETECTOR, {"DetectorState": "Critical", "Status": {}}, "rejected", (TRAY, "leak")),
        (
            TRAY,
            DETECTOR,
            {"DetectorState": "Critical", **status("Critical", "Degraded")},
            "rejected",
            (TRAY, "leak-detector"),
        ),
        (TRAY, DETECTOR, {"DetectorState": "Unavailable"}, "incomplete", (TRAY, "leak-detector")),
        (TRAY, DETECTOR, None, "incomplete", (TRAY, "leak-detector")),
        (TRAY, "Chassis/CBC_2", {"SerialNumber": "177"}, "rejected", (f"{TRAY}/cartridge2", "cartridge")),
        (TRAY, "Chassis/CBC_2", {"SerialNumber": "NA"}, "incomplete", (TRAY, "cartridge")),
        (TRAY, "Chassis/CBC_2", NO_SLOT, "rejected", (TRAY, "cartridge")),
        ("*", GPU_FIRMWARE, {"Version": "97.00"}, "rejected", ("r01", "version-skew")),
        (TRAY, "Chassis/CBC_1", status("OK", **CONDITION), "rejected", (f"{TRAY}/CBC_1", "bmc-health")),
        (TRAY, "Managers/BMC_0", status("Critical"), "rejected", (f"{TRAY}/manager.BMC_0", "bmc-health")),
        (TRAY, SENSOR, {"Reading": 46}, "rejected", (f"{TRAY}/Chassis_0_Front_IO_Temp_0", "bmc-sensor")),
        (TRAY, SENSOR, {"Reading": 41}, "passed", (f"{TRAY}/Chassis_0_Front_IO_Temp_0", "bmc-sensor")),
        (
            TRAY,
            "Chassis/Chassis_0/Oem/Nvidia/Policies/LeakDetectionPolicy",
            {"PolicyEnabled": False},
            "passed",
            (TRAY, "leak-policy"),
        ),
        (SHELF, SUPPLY, {"PowerState": False}, "rejected", (f"{SHELF}/psu2", "power-supply")),
        (SHELF, SUPPLY, {"Status": {"State": "Absent"}}, "rejected", (f"{SHELF}/psu2", "power-supply")),
        (SHELF, SUPPLY, None, "rejected", (SHELF, "power-supply")),
    ],
)
def test_what_a_resource_says_is_judged(change, host, path, fields, verdict, item):
    change(host, path, fields)
    results = judge(collect(plan_of()))
    assert (results.verdict, [(each.part, each.code) for each in results.diagnoses]) == (verdict, [item])


def test_an_absent_sensor_is_neither_a_fault_nor_a_pass(change):
    change(TRAY, SENSOR, {"Reading": None, **status("Critical", "Absent")})
    results = judge(collect(plan_of()))
    assert results.diagnoses == ()
    assert any(each.what == f"sensors of {TRAY}: Chassis_0_Front_IO_Temp_0" for each in results.not_tested)


def test_two_trays_in_one_slot_and_a_baseline_that_is_not_met(change):
    for index in range(4):
        change("*", f"Chassis/CBC_{index}", NO_SLOT)
    results = judge(collect(plan_of(versions={"switch_bmc_firmware": {"MGX_FW_BMC_0": "89"}})))
    said = {(f.check, f.where): f.message for f in results.findings if f.status == "fail"}
    assert said["inventory.cartridges", TRAY] == "it reads slot 9, and so does r01-t[01,03-04]"
    assert "the baseline is 89" in said["inventory.bmc-firmware", "r01-sw1"]


def test_a_supply_that_does_not_share_the_load(change):
    for index in range(6):
        change(SHELF, f"{SUPPLY[:-1]}{index}/Metrics", {"OutputPowerWatts": {"Reading": 400 if index == 2 else 2500}})
    assert punch_list(judge(collect(plan_of()))) == [(f"{SHELF}/psu2", "power-supply")]


def test_a_supply_counts_against_a_load_only_if_it_died_under_it(change):
    def failed(*faults):
        return [f.check for f in judge(collect(plan_of(*faults))).findings if f.status == "fail"]

    assert failed("psu-dead:r01") == ["inventory.power-shelves"]
    change(SHELF, SUPPLY, status("Critical"), after_load=True)
    assert failed() == ["scale-up.bmc-events"]


def test_a_faulty_detector_whose_voltage_is_that_of_a_leak_stops_the_load(change):
    change(TRAY, DETECTOR, {"DetectorState": "Critical", **status("Critical", "Degraded")})
    change(TRAY, VOLTAGE, {"Reading": 1.2})
    results = judge(collect(plan_of()))
    assert ([item.code for item in results.diagnoses], loads(results)) == (["leak", "leak-detector"], [])


def logged(severity, number):
    entry = {"Id": number, "Severity": severity, "Message": "A regulator failed", "Created": "1970-01-01T00:00:00Z"}
    return lambda log: {"Members": [entry, *log["Members"]]}


@pytest.mark.parametrize(
    ("fields", "verdict", "codes"),
    [
        (logged("Critical", "100"), "rejected", ["bmc-event"]),
        (logged("Warning", "100"), "passed", ["bmc-event"]),
        (logged("OK", "100"), "passed", []),
        (lambda log: logged("Warning", "101")(logged("Critical", "100")(log)), "rejected", ["bmc-event"]),
        (lambda log: logged("Critical", "100")(logged("Warning", "101")(log)), "rejected", ["bmc-event"]),
        ({"Members": []}, "incomplete", ["not-measured"]),
    ],
)
def test_only_events_that_are_new_since_the_load_began_count(change, fields, verdict, codes):
    change(TRAY, LOG, fields, after_load=True)
    results = judge(collect(plan_of()))
    assert (results.verdict, [item.code for item in results.diagnoses]) == (verdict, codes)


def test_a_system_whose_health_turns_critical_under_load_rejects_its_rack(change):
    change(TRAY, "Systems/System_0", status("Critical"), after_load=True)
    assert punch_list(judge(collect(plan_of()))) == [(f"{TRAY}/system.System_0", "bmc-health")]


def test_a_tray_whose_host_is_down_has_its_power_events_and_serial_on_its_card():
    [item] = judge(collect(plan_of(f"unreachable:{TRAY}"))).diagnoses
    assert (item.part, item.code) == (TRAY, "unreachable")
    assert "its power is Off" in item.detail
    assert "#100: The host lost power" in item.detail
    assert "slot 2, tray serial 133" in item.position


@pytest.mark.parametrize(("fault", "repair"), [(f"tray-leak:{TRAY}", "tray"), ("leak:r01-sw4", "switch-tray")])
def test_a_leak_is_taken_to_need_a_repair_of_the_kind_of_tray_that_has_it(fault, repair):
    [item] = judge(collect(plan_of(fault))).diagnoses
    assert item.repair == repair


def test_a_leak_cannot_be_skipped_and_stands_after_a_resume_that_finds_it_dry():
    skip = {"preflight.bmc-*": "No time"}
    contents = collect(plan_of(f"tray-leak:{TRAY}", skip=skip))
    contents.evidence.visits += (Visit(2, START + timedelta(hours=1)),)
    run_campaign(contents, simulated_launcher(plan_of(skip=skip)), contents.evidence.source, Event())
    results = judge(contents)
    assert "r01/bmc-state-visit-2.1" in contents.evidence.records
    assert (punch_list(results), loads(results)) == ([(TRAY, "leak")], [])


def watched(plan, delay_s=0):
    """What one watch yields, once the step that it wants has run."""
    contents = collect(replace(plan, scope=replace(plan.scope, checks=())))
    run = Evaluator(plan, contents.evidence).state.context(CHECKS["preflight.bmc-leak"])
    launcher = simulated_launcher(plan)
    list(watch(run, plan.domains[0], "-1", delay_s))
    for step in run.wanted:
        assert step.kind is StepKind.BMCS
        assert set(step.occupies).isdisjoint(step.hosts)
        launcher.submit(step)
        contents.evidence.add(contents.evidence.source.record(*launcher.wait(), 1))
    return list(watch(run, plan.domains[0], "-1"))


def test_the_watch_gives_only_faults_and_power_and_nothing_without_bmcs():
    leak, trays, shelves = watched(plan_of(f"tray-leak:{TRAY}"))
    assert (leak.where, leak.cause, trays.name, shelves.name) == (TRAY, "leak", "soak.tray-power", "soak.shelf-power")
    assert trays.value == pytest.approx(4 * 1.35, rel=0.02)
    assert [each.value for each in watched(plan_of(), 60)] == pytest.approx([4 * 6.1] * 2, rel=0.02)
    assert watched(small_plan(1)) == []


def test_bmcs_are_paired_with_trays_in_the_order_written():
    [rack] = small_plan(1, racks=[{"name": "r01", "nodes": "t[1-2],t3", "bmcs": "10.0.0.9 10.0.0.[1-2]"}]).site.racks
    assert [each.address for each in rack.controllers.values()] == ["10.0.0.9", "10.0.0.1", "10.0.0.2"]
    with pytest.raises(ValidationError, match="`bmcs` names 2 hosts and `nodes` names 3"):
        small_plan(1, racks=[{"name": "r01", "nodes": "t[1-3]", "bmcs": "b[1-2]"}])
    with pytest.raises(InputError, match="give r01 its `bmcs`"):
        parse_fault(f"tray-leak:{TRAY}", small_plan(1))


def test_saved_maps_are_imported_for_a_site_that_lists_no_bmcs(tmp_path):
    world = World(plan_of(f"tray-leak:{TRAY}", "leak:r01-sw4"))
    (saved := tmp_path / "saved").mkdir()
    for host in ("r01-t01", TRAY, "r01-sw4"):
        (saved / f"{host}.json").write_text(json.dumps(bmc.resources(world, host), indent=2))
    rackcheck("import", saved, "--site", write_small_site(tmp_path, 1), "--out", tmp_path / "run", code=1)
    assert open_items(results_of(tmp_path / "run")) == [("r01-sw4", "leak"), (TRAY, "leak")]


def new_entry(message):
    return lambda log: {"Members": [*log["Members"], {"Id": "500", "Severity": "Critical", "Message": message}]}


def driver_event(words):
    said = f"[Sat Mar 14 22:00:43 2026][61][0] XID {words}"
    return f"The resource property GPU_0 Driver Event Message has detected errors of type '{said}'."


@pytest.mark.parametrize(
    ("message", "verdict", "code"),
    [
        (driver_event("45 channel 0x22000004"), "passed", "xid-minor"),
        (driver_event("94 Contained: SM (0x1). RST: No; D-RST: No"), "passed", "xid-minor"),
        (driver_event("145 RLW_SRC_TRACK Nonfatal XC1 i0 Link 15 (0x04083d07 0x00000004)"), "passed", "xid-minor"),
        (driver_event("145 RLW_SRC_TRACK Nonfatal XC1 i0 Link 15 (0x04083d07 0x00000001)"), "rejected", "xid"),
        (driver_event("79 GPU has fallen off the bus"), "rejected", "xid"),
        ("SHDN_FORCE_L-O: RUN_POWER_PG-I failed to deassert after 40 seconds.", "passed", "bmc-event"),
        ("FW_CPLD_1 has detected errors of type 'Host Main Power is Off'.", "passed", "bmc-event"),
        (
            "HGX_CPU_0 has detected errors of type 'PerformanceDegraded due to high temperature'.",
            "rejected",
            "bmc-event",
        ),
    ],
)
def test_a_critical_entry_is_weighed_by_what_it_is(change, message, verdict, code):
    change(TRAY, LOG, new_entry(message), after_load=True)
    results = judge(collect(plan_of()))
    assert (results.verdict, [item.code for item in results.diagnoses]) == (verdict, [code])


@pytest.mark.parametrize(
    ("path", "fields", "after_load", "code"),
    [
        ("Chassis/PowerShelf", status("Critical"), False, "bmc-health"),
        ("Chassis/PowerShelf", status("Critical"), True, "bmc-health"),
        ("Chassis/PowerShelf/Sensors/BusBarClip_Temp", {"Reading": 101}, False, "bmc-sensor"),
        (
            "Managers/PMC_0/LogServices/EventLog/Entries",
            new_entry("The hot-swap controller tripped"),
            True,
            "bmc-event",
        ),
    ],
)
def test_a_power_shelf_is_judged_beyond_its_supplies(change, path, fields, after_load, code):
    change(SHELF, path, fields, after_load)
    results = judge(collect(plan_of()))
    assert (results.verdict, [item.code for item in results.diagnoses]) == ("rejected", [code])


@pytest.mark.parametrize(("host", "items"), [("*", []), ("r01-sw4", [("r01-sw4", "leak-detector")])])
def test_gb300_switch_trays_need_two_detectors_and_as_many_as_each_other(change, host, items):
    detectors = "Chassis/MGX_BMC_0/ThermalSubsystem/LeakDetection/LeakDetectors"
    change(host, detectors, lambda listed: {"Members": listed["Members"][:2]})
    assert punch_list(judge(collect(plan_of()))) == items
