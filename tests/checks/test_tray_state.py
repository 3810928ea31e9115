"""What shows on a tray with no load: the GPUs' settings and wear, the host, its PCIe links and its drives."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from rackcheck.engine.catalogue import CHECKS
from rackcheck.engine.judge import judge
from rackcheck.model.profile import Profile
from rackcheck.sim import host as simulated
from rackcheck.sim import nics
from rackcheck.sim.programs import answer
from rackcheck.sim.world import Call, World
from rackcheck.tools import host, nvme
from tests.support.simulation import collect, small_plan
from tests.support.stand_ins import host_files, write_files
from tests.support.tampering import Edited, swap

TRAY, GPU = "r01-t02", "r01-t02/gpu0"
NEW = [
    name
    for name, check in CHECKS.items()
    if name == "inventory.clock" or check.function.__module__.endswith(("gpu_settings", ".host", "devices"))
]
CAPTURES = Path(__file__).parents[3] / "shared/corpus/smi-query"


def run(step, edit, on=TRAY, **keys):
    plan = small_plan(1, checks=NEW, profile=Profile.BRINGUP, **keys)
    launcher = Edited(plan, step, edit, on)
    results = judge(collect(plan, launcher))
    assert launcher.changed
    return results


def items(results):
    return [(item.status, item.part, item.code) for item in results.diagnoses]


def tag(name, value, count=1):
    return swap(rf"<{name}>[^<]*", f"<{name}>{value}", count)


@pytest.mark.parametrize(
    ("edit", "status", "cause"),
    [
        (tag("current_power_limit", "700.00 W"), "fail", "power-cap"),
        (swap("<current_power_limit>2900", "<current_power_limit>2000", 1), "fail", "power-cap"),
        (tag("current_power_limit", "N/A"), "error", "not-measured"),
        (tag("c2c_mode", "Disabled"), "fail", "gpu-setting"),
        (tag("current_mig", "Enabled"), "fail", "gpu-setting"),
        (tag("pending_mig", "Enabled"), "fail", "gpu-setting"),
        (tag("pending_ecc", "Disabled"), "fail", "gpu-setting"),
        (tag("sm_clock", "1500 MHz"), "fail", "gpu-setting"),
        (tag("graphics_clock", "1200 MHz"), "warn", "gpu-setting"),
        (tag("current_link_width", "4x"), "fail", "pcie-link"),
        (tag("current_link_gen", "1"), "warn", "pcie-link"),
        (tag("replay_counter", "90000"), "warn", "pcie-link"),
        (tag("dram_correctable", "48000000", 2), "warn", "memory-wear"),
        (tag("remapped_row_corr", "400"), "warn", "memory-wear"),
        (tag("row_remapper_histogram_none", "1 bank(s)"), "fail", "memory-wear"),
        (tag("clocks_event_reasons_counters_hw_power_brake", "2000000 us"), "warn", "earlier-slowdown"),
        (tag("clocks_event_reasons_counters_sw_therm_slowdown", "900000000 us"), "warn", "earlier-slowdown"),
    ],
)
def test_one_odd_gpu_is_named(edit, status, cause):
    assert items(run("gpu-query", edit)) == [(status, GPU, cause)]


@pytest.mark.parametrize(
    ("step", "edit", "item"),
    [
        ("gpu-query", tag("uuid", "GPU-1", 0), ("fail", "r01", "gpu-identity")),
        ("gpu-query", tag("serial", "1", 0), ("warn", "r01", "gpu-identity")),
        ("gpu-query", swap("<current_power_limit>1400", "<current_power_limit>700"), ("fail", "r01", "power-cap")),
        ("gpu-query", swap("1400.00 W", "1100.00 W"), ("warn", "r01", "power-cap")),
        ("host", swap("current_link_width:16", "current_link_width:4"), ("warn", "r01", "pcie-link")),
        ("host", swap("online:0-143", "online:0-71"), ("warn", "r01", "host-resources")),
    ],
)
def test_a_fault_that_every_tray_has_is_still_seen(step, edit, item):
    assert items(run(step, edit, on=None)) == [item]


def test_what_no_gpu_gives_is_listed_as_not_tested():
    results = run("gpu-query", tag("c2c_mode", "N/A", 0), on=None)
    assert (results.verdict, [gap.what for gap in results.not_tested if gap.unavailable]) == (
        "passed",
        ["the C2C mode"],
    )


def test_a_site_that_caps_power_says_so_once():
    def capped(watts):
        edit = swap("<current_power_limit>1000", f"<current_power_limit>{watts}", 1)
        return items(run("gpu-query", edit, gpu_power_cap_watts=1000))

    assert capped(900) == [("fail", GPU, "power-cap")]
    assert capped(1400) == [("warn", GPU, "power-cap")]


@pytest.mark.parametrize(
    ("step", "edit", "item"),
    [
        ("host", swap("online:0-143", "online:0-70,72-143"), ("fail", TRAY, "host-resources")),
        ("host", swap(r"^.*node1/.*\n", ""), ("fail", TRAY, "host-resources")),
        ("host", swap("kernel:6.14", "kernel:6.8"), ("fail", TRAY, "version-skew")),
        ("host", swap(r"^class/nvme/nvme1/.*\n", ""), ("fail", TRAY, "drive")),
        ("host", swap("state:live", "state:dead", 1), ("fail", TRAY, "drive")),
        ("host", swap("speed:32.0", "speed:2.5", 1), ("fail", f"{TRAY}/nic0", "pcie-link")),
        ("host", swap("COR 0", "COR 52000", 1), ("warn", f"{TRAY}/nic0", "pcie-link")),
        ("host", swap("ERR_FATAL 0", "ERR_FATAL 1", 1), ("fail", f"{TRAY}/nic0", "pcie-error")),
        ("host", swap(r"^end\n", ""), ("error", TRAY, "not-understood")),
        ("drives", swap('"media_errors": 0', '"media_errors": "3"', 1), ("warn", TRAY, "drive")),
        ("drives", swap('"critical_warning": 0', '"critical_warning": {"value": 8}', 1), ("fail", TRAY, "drive")),
        ("drives", swap(r"\{[^}]*\}", "smart log: Input/output error", 1), ("error", TRAY, "not-understood")),
        ("clock", swap(r"841,[-\d.]+,", "841,-42.5,"), ("warn", TRAY, "clock")),
        ("clock", swap("Normal", "Not synchronised"), ("warn", TRAY, "clock")),
    ],
)
def test_one_odd_host_is_named(step, edit, item):
    assert items(run(step, edit)) == [item]


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="the captures are kept outside the repository")
@pytest.mark.parametrize("generation", ["gb200", "gb300"])
def test_a_capture_of_a_healthy_tray_passes(generation):
    captured = (CAPTURES / f"{generation}-580.xml").read_text()
    one_tray = [{"name": "r01", "nodes": TRAY}]
    results = run("gpu-query", lambda output: replace(output, stdout=captured), generation=generation, racks=one_tray)
    assert {finding.check: finding.status for finding in results.findings} == dict.fromkeys(NEW, "pass")
    assert not [gap for gap in results.not_tested if gap.unavailable]


@pytest.fixture
def tray(tmp_path):
    """A simulated tray's files on disk, and a way to run a script on them."""
    world = World(small_plan(1, f"pcie-narrow:{TRAY}/nic1"))
    write_files(tmp_path, host_files(world, TRAY))
    write_files(tmp_path / "sys/bus/pci/devices", nics.sysfs(world, TRAY))
    roots = {f"RACKCHECK_{name}": str(tmp_path / name.lower().removesuffix("fs")) for name in ("SYSFS", "PROC", "ETC")}
    return world, lambda argv: subprocess.run(argv, env=os.environ | roots, capture_output=True, text=True).stdout


def test_the_host_script_reads_what_the_simulator_prints(tray):
    world, shell = tray
    found = host.parse(shell(host.argv()))
    assert found == host.parse(answer(world, Call(host.argv(), (TRAY,), "")).stdout)
    assert (found.cpus, found.numa_nodes, round(found.memory_gib), found.os) == (144, 2, 955, simulated.OS)
    assert (len(found.drives), str(found.devices["0002:03:00.0"].link)) == (4, "32 GT/s x4")


def test_a_link_can_do_no_more_than_its_port(tray, tmp_path):
    device, port = tmp_path / "sys/bus/pci/devices/0000:03:00.0", tmp_path / "sys/devices/0000:02:00.0"
    write_files(port, {"max_link_speed": "16.0 GT/s PCIe", "max_link_width": 16})
    device.symlink_to(device.rename(port / device.name))
    assert str(host.parse(tray[1](host.argv())).devices[device.name].best_link) == "16 GT/s x16"


def test_the_drive_script_asks_each_local_drive_and_tells_a_missing_program(tray, tmp_path):
    world, shell = tray
    write_files(tmp_path / "sys/class/nvme", {"nvme9/transport": "tcp"})
    program = tmp_path / "nvme"
    site = world.site.model_copy(update={"tools": world.site.tools.model_copy(update={"nvme": str(program)})})
    assert {log.code for log in nvme.parse(shell(nvme.argv(site))).sections.values()} == {127}
    program.write_text(
        """#!/bin/sh\necho '{"critical_warning":0,"media_errors":0,"percent_used":'"${2#/dev/nvme}}"\n"""
    )
    program.chmod(0o755)
    logs = nvme.parse(shell(nvme.argv(site))).sections
    assert {name: log.value.percent_used for name, log in logs.items()} == {f"nvme{n}": n for n in range(4)}


@pytest.mark.parametrize(("generation", "expected"), [("gb200", []), ("gb300", [("warn", "r01", "pcie-link")])])
def test_one_pcie_lane_on_every_gpu_is_usual_only_on_gb200(generation, expected):
    results = run("gpu-query", tag("current_link_width", "1x", 0), on=None, generation=generation)
    assert items(results) == expected
