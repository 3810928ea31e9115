"""What the checks make of hardware errors in a kernel log, and of a log that is not whole."""

import json

import pytest

from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.engine.judge import judge
from rackcheck.sim.sites import simulated_site
from rackcheck.tools import kernel_log
from rackcheck.tools.kernel_errors import Fault
from tests.support.cli import rackcheck
from tests.support.simulation import collect, plan_for
from tests.support.tampering import ALWAYS, Edited, judged, swap

TRAY = "r01-t03"
LOADED = ("scale-up.all-reduce", "scale-up.xids")
OFF_BUS = "NVRM: GPU 0018:06:00.0: GPU has fallen off the bus."
RESET = "NVRM: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)"
LOST_PAGE = "Memory failure: 0x4a1f2: recovery action for free buddy page: Recovered"
AER = "pcieport 0002:00:00.0: AER: Uncorrectable ({}) error message received from {}"
# A line, its place and cause, and its status before the run and during it.
LINES = [
    (OFF_BUS, "/gpu2", "gpu-off-bus", "warn", "fail"),
    (RESET, "", "gpu-reset", "warn", "fail"),
    ("NVRM: Failed to update Rx Detect Link mask!", "", "nvlink-discovery", "warn", "fail"),
    ("SError Interrupt on CPU3, code 0x00000000be000011 -- SError", "", "machine-check", "warn", "fail"),
    (LOST_PAGE, "", "host-memory", "fail", "fail"),
    (AER.format("Fatal", "0002:03:00.0"), "/nic1", "pcie-error", "warn", "fail"),
    (AER.format("Non-Fatal", "0018:06:00.0"), "/gpu2", "kernel-minor", "warn", "warn"),
    ("mlx5_core 0010:03:00.0: Fatal error 1 detected", "/nic2", "nic-fatal", "warn", "fail"),
    ("mlx5_core 0016:03:00.0: Fatal error 1 detected", "", "nic-fatal", "warn", "fail"),
    ("nvme nvme1: controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10", "", "nvme-dead", "warn", "fail"),
    ("nvme nvme1: Disabling device after reset failure: -19", "", "nvme-dead", "fail", "fail"),
    ("NVRM: Xid (PCI:0018:06:00): 136, Link Training Failed", "/gpu2", "xid", "warn", "fail"),
]


def logging(*lines):
    return swap(f"^(?={kernel_log.END})", "".join(f"[ 9001.100000] {line}\n" for line in lines))


def brief(findings):
    return [(f.status, f.where, f.cause) for f in findings]


def test_every_fault_is_a_cause():
    assert set(Fault) <= BUILT_IN.causes.keys()


@pytest.mark.parametrize(("line", "inside", "cause", "before", "during"), LINES)
def test_an_error_before_the_run_and_during_it(line, inside, cause, before, during):
    old = judged(("inventory.xids", *LOADED), "kernel-log", logging(line), TRAY)
    new = judged(LOADED, "kernel-log-after", logging(line), TRAY)
    assert brief(old + new) == [(before, TRAY + inside, cause), (during, TRAY + inside, cause)]
    assert line[-20:] in new[0].message


def test_an_error_under_the_compute_load_needs_no_later_phase_to_show():
    found = judged(("compute.memory-bandwidth", "compute.xids"), "kernel-log-after-compute", logging(OFF_BUS), TRAY)
    assert brief(found) == [("fail", f"{TRAY}/gpu2", "gpu-off-bus")]


def test_lines_that_repeat_a_fatal_xid_add_no_finding():
    edit = logging("NVRM: Xid (PCI:0018:06:00): 79, GPU has fallen off the bus.", OFF_BUS, RESET)
    assert brief(judged(LOADED, "kernel-log-after", edit, TRAY)) == [("fail", f"{TRAY}/gpu2", "xid")]


def test_a_gpu_that_its_tray_no_longer_lists_is_named_by_the_other_trays():
    edit = swap(r"NVRM: Xid.*", OFF_BUS)
    found = judged("inventory.xids", "kernel-log", edit, TRAY, faults=[f"gpu-missing:{TRAY}/gpu2"])
    assert brief(found) == [("warn", f"{TRAY}/gpu2", "gpu-off-bus")]


@pytest.mark.parametrize(
    ("checks", "step"), [("inventory.xids", "kernel-log"), (LOADED, "kernel-log$"), (LOADED, "kernel-log-after")]
)
def test_a_live_reading_without_its_end_marker_is_an_error(checks, step):
    assert brief(judged(checks, step, swap(f"{kernel_log.END}\n", ""), TRAY)) == [("error", TRAY, "not-measured")]


def test_an_error_before_the_cut_still_fails():
    found = judged(LOADED, "kernel-log-after", swap(kernel_log.END, f"[ 9001.100000] {RESET}"), TRAY)
    assert brief(found) == [("error", TRAY, "not-measured"), ("fail", TRAY, "gpu-reset")]


@pytest.mark.parametrize(
    ("line", "statuses"),
    [
        ("EDAC MC: Ver: 3.0.0", {"pass"}),
        (LOST_PAGE, {"pass", "fail"}),
        ("NVRM: Xid (PCI:0018:06:00): 136, Link Training Failed", {"pass", "fail"}),
        ("NVRM: Xid (PCI:0018:06:00): 110, Security fault", {"pass", "fail"}),
    ],
)
def test_a_run_that_stored_plain_dmesg_is_judged_like_any_other(line, statuses, monkeypatch):
    plan = plan_for(simulated_site(1), (*ALWAYS, "inventory.xids", *LOADED))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(kernel_log, "argv", lambda site: ("dmesg",))
        contents = collect(plan, Edited(plan, "kernel-log-after", swap(r"\Z", f"[ 9001.100000] {line}\n"), TRAY))
    results = judge(contents)
    assert {finding.status for finding in results.findings} == statuses


def test_a_log_that_does_not_reach_back_to_boot_passes_and_says_so():
    plan = plan_for(simulated_site(1), (*ALWAYS, "inventory.xids"))
    results = judge(collect(plan, Edited(plan, "kernel-log", swap(r"^<4>\[ +0\.0+\].*\n", ""), TRAY)))
    whole = judge(collect(plan))
    assert {finding.status for finding in results.findings} == {"pass"}
    assert not any("since boot" in finding.message for finding in results.findings)
    [added] = set(results.not_tested) - set(whole.not_tested)
    assert (added.what, added.racks) == (f"the start of the kernel log of {TRAY}", ("r01",))


@pytest.mark.parametrize(
    ("lines", "code", "statuses"),
    [
        ("perf: interrupt took too long\n", 3, ["pass"]),
        ("perf: interrupt to", 3, ["error"]),
        (f"{RESET}\n", 1, ["fail"]),
        (f"{RESET}\nperf: interrupt to", 1, ["error", "fail"]),
    ],
)
def test_an_imported_journal_is_placed_by_its_host_name(lines, code, statuses, tmp_path):
    site, log, out = tmp_path / "site.toml", tmp_path / "journal.txt", tmp_path / "run"
    site.write_text('name = "a"\ngeneration = "gb200"\n[[racks]]\nname = "r01"\nnodes = "r01-t[01-18]"\n')
    log.write_text("".join(f"Jan 04 02:11:07 {TRAY} kernel: {line}" for line in lines.splitlines(keepends=True)))
    rackcheck("import", log, "--site", site, "--out", out, code=code)
    findings = json.loads((out / "results.json").read_text())["findings"]
    assert [f["status"] for f in findings if f["check"] == "inventory.xids" and f["status"] != "skipped"] == statuses
