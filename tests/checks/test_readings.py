"""Each check that reads, against output that the simulator's faults do not produce."""

from dataclasses import replace

import pytest

from rackcheck.engine.catalogue import CHECKS
from rackcheck.model.step import Exit, ExitReason
from rackcheck.sdk.check import Needs
from tests.support.tampering import judged, swap

TRAY, SWITCH = "r01-t05", "r01-sw1"
FATAL_XID = "[ 9001.1] NVRM: Xid (PCI:0018:06:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 07 (0x0044e5c6)\n"

# The check, the step whose output changes, the text and its replacement; then the status, place and cause.
CASES = [
    ("inventory.gpus", "gpu-query", "31C210DE", "294110DE", "fail", "/gpu0", "wrong-gpu"),
    ("inventory.gpus", "gpu-query", "284208 MiB", "270000 MiB", "fail", "/gpu0", "wrong-gpu"),
    ("inventory.gpus", "gpu-query", "284208 MiB", "GPU is lost", "fail", "/gpu0", "gpu-missing"),
    ("inventory.gpus", "gpu-query", "284208 MiB", "N/A", "error", "/gpu0", "not-understood"),
    ("inventory.fabric", "gpu-query", ">Success<", ">Insufficient Resources<", "fail", "/gpu0", "fabric-unready"),
    ("inventory.fabric", "gpu-query", ">Healthy<", ">Unhealthy<", "fail", "/gpu0", "fabric-degraded"),
    ("inventory.fabric", "gpu-query", ">Healthy<", ">Something New<", "error", "/gpu0", "not-understood"),
    (
        "inventory.fabric",
        "gpu-query",
        "<clusterUuid>.*<",
        "<clusterUuid>00000000-0000-0000-0000-000000000000<",
        "fail",
        "/gpu0",
        "fabric-unready",
    ),
    ("inventory.domain", "gpu-query", ">32766<", ">4026<", "fail", "", "wrong-domain"),
    ("inventory.memory-errors", "gpu-query", "<dram_uncorrectable>0", "<dram_uncorrectable>2", "fail", "/gpu0", "ecc"),
    (
        "inventory.memory-errors",
        "gpu-query",
        "<remapped_row_pending>No",
        "<remapped_row_pending>Yes",
        "fail",
        "/gpu0",
        "ecc",
    ),
    ("inventory.memory-errors", "gpu-query", "<remapped_row_unc>0", "<remapped_row_unc>1", "warn", "/gpu0", "ecc"),
    (
        "inventory.memory-errors",
        "gpu-query",
        "<dram_uncorrectable>0",
        "<dram_uncorrectable>Unknown Error",
        "error",
        "/gpu0",
        "not-understood",
    ),
    (
        "inventory.memory-errors",
        "gpu-query",
        "<current_ecc>Enabled",
        "<current_ecc>Disabled",
        "fail",
        "/gpu0",
        "ecc-off",
    ),
    (
        "inventory.versions",
        "gpu-query",
        "<gsp_firmware_version>580",
        "<gsp_firmware_version>570",
        "fail",
        "/gpu0",
        "version-skew",
    ),
    ("inventory.imex", "imex", "10.64.0.18 ", "10.64.9.99 ", "fail", "", "imex"),
    ("inventory.imex-channel", "identity", "imex-channels 1", "imex-channels 0", "error", "", "imex-channel"),
    ("inventory.xids", "kernel-log", r"\Z", FATAL_XID, "warn", "/gpu2/link7", "xid"),
    ("scale-up.xids", "kernel-log-after", r"\Z", FATAL_XID, "fail", "/gpu2/link7", "xid"),
    (
        "scale-up.xids",
        "kernel-log-after",
        r"\Z",
        FATAL_XID.replace("Fatal", "Nonfatal"),
        "warn",
        "/gpu2/link7",
        "xid-minor",
    ),
    ("scale-up.xids", "identity-after", "^boot ", "boot 1", "error", "", "rebooted"),
    (
        "nvlink.link-state",
        "nvlink-status",
        "Link 4: 53.125 GB/s",
        "Link 4: <sleeping>",
        "error",
        "/gpu0",
        "not-understood",
    ),
    ("nvlink.link-state", "nvlink-status", "Link 4: 53.125", "Link 4: 50", "fail", "/gpu0/link4", "nvlink-slow"),
    (
        "nvlink.link-state",
        "nvlink-status",
        r"(\t Link.*\n)+",
        "NVML: Unable to retrieve Nvlink information as all links are inActive\n",
        "fail",
        "/gpu0",
        "nvlink-down",
    ),
    (
        "nvlink.error-counters",
        "nvlink-errors",
        "Link 3: Rx Errors: 0",
        "Link 3: Rx Errors: N/A",
        "error",
        "",
        "not-measured",
    ),
    (
        "nvlink.error-counters",
        "nvlink-errors",
        "Link 3: Effective BER: 15e-255",
        "Link 3: Effective BER: 2e-11",
        "fail",
        "/gpu0/link3",
        "nvlink-errors",
    ),
    (
        "nvlink.error-counters",
        "nvlink-errors",
        "Link 3: Rx Errors: 0",
        "Link 3: Brand New Errors: 4",
        "warn",
        "/gpu0/link3",
        "old-counters",
    ),
    (
        "scale-up.error-growth",
        "nvlink-errors-after",
        "Link 3: Tx discards: 0",
        "Link 3: Tx discards: 1",
        "fail",
        "/gpu0/link3",
        "nvlink-errors",
    ),
    (
        "scale-up.error-growth",
        "nvlink-errors$",
        "Link 3: Tx discards: 0",
        "Link 3: Tx discards: 1",
        "warn",
        "",
        "old-counters",
    ),
    (
        "links.state",
        "nics",
        "mlx5_1/ports/1/state:4: ACTIVE",
        "mlx5_1/ports/1/state:2: INIT",
        "fail",
        "/nic1",
        "nic-down",
    ),
    ("links.state", "nics", r"(^0002:03:00.0.*\n)+", "", "fail", "/nic1", "nic-down"),
    ("links.state", "nics", "mlx5_1/ports/1/rate:800", "mlx5_1/ports/1/rate:400", "fail", "/nic1", "nic-rate"),
    ("links.physical", "mlxlink", '"4x"', '"2x"', "fail", "/nic0", "nic-rate"),
    ("links.physical", "mlxlink", '"Symbol BER": "15E-255"', '"Symbol BER": "7E-15"', "warn", "/nic0", "nic-ber"),
    ("links.physical", "mlxlink", '"Effective Physical BER": "15E-255",', "", "error", "/nic0", "not-understood"),
    ("links.physical", "mlxlink", "1.402,1.118", "1.402,-11.5", "fail", "/nic0", "nic-optics"),
    ("links.physical", "mlxlink", "2718.1", "40.0", "warn", "/nic0", "ber-unproven"),
    (
        "links.physical",
        "mlxlink",
        r"\{[^=]*== exit 0",
        "-E- Failed to open device: Permission denied\n== exit 1",
        "error",
        "",
        "needs-root",
    ),
    (
        "links.physical",
        "mlxlink",
        r"\{[^=]*== exit 0",
        "sh: mlxlink: not found\n== exit 127",
        "error",
        "",
        "tool-missing",
    ),
    ("links.error-counters", "nics", "link_downed:0", "link_downed:2", "warn", "/nic0", "old-counters"),
]


@pytest.mark.parametrize(("check", "step", "text", "replacement", "status", "inside", "cause"), CASES)
def test_a_trays_reading(check, step, text, replacement, status, inside, cause):
    load = ("scale-up.bisect",) if check.startswith("scale-up") else ()
    found = judged((check, *load), f"/{step}", swap(text, replacement, 1), TRAY)
    assert [(f.status, f.where, f.cause) for f in found] == [(status, TRAY + inside, cause)]


@pytest.mark.parametrize(
    ("check", "step", "text", "replacement", "status"),
    [
        ("nvlink.switch-health", "health", r'"OK"', '"Not OK"', "fail"),
        ("nvlink.switch-health", "health", r'"status"', '"overall"', "error"),
        ("nvlink.switch-leader", "cluster$", '"enabled"', '"disabled"', "fail"),
        ("nvlink.switch-leader", "cluster$", '"up"', '{"state": "down"}', "fail"),
        ("nvlink.switch-leader", "apps", "STATE_CONFIGURED", "STATE_UNCONFIGURED", "fail"),
        ("nvlink.switch-leader", "apps", '"reason": ""', '"reason": "no chassis mapping"', "fail"),
        ("nvlink.switch-leader", "apps", r"(?s)\A.*", "{}", "error"),
        ("nvlink.switch-partition", "partition", '"72"', "68", "fail"),
        ("nvlink.switch-partition", "partition", r"(?s)\A.*", "{}", "error"),
        ("nvlink.switch-ports", "interface", '"LinkUp"', '"Polling"', "fail"),
        ("nvlink.switch-ports", "interface", '"400G"', '"200G"', "fail"),
        ("nvlink.switch-ports", "interface", '"acp144"', '"fnm1"', "error"),
        ("nvlink.switch-firmware", "firmware", "4463", "4400", "fail"),
    ],
)
def test_a_switch_trays_reading(check, step, text, replacement, status):
    assert [f.status for f in judged(check, step, swap(text, replacement, 1), SWITCH)] == [status]


@pytest.mark.parametrize(
    ("step", "text", "replacement"),
    [("interface", r'\{"up": \{\}\}', '"up"'), ("apps", "addition-info", "additional-info")],
)
def test_each_known_shape_of_nvos_passes(step, text, replacement):
    assert judged(("nvlink.switch-ports", "nvlink.switch-leader"), step, swap(text, replacement), SWITCH) == []


def test_the_site_can_make_old_counts_fail_and_set_a_baseline(tmp_path):
    (tmp_path / "strict.toml").write_text('extends = "gb300"\nmethod.old_counters = "fail"')
    extra = f'criteria = "{tmp_path}/strict.toml"\nversions.driver = "590.1"'
    found = judged(
        ("nvlink.error-counters", "inventory.versions"),
        "nvlink-errors",
        swap("Rx Errors: 0", "Rx Errors: 1", 1),
        TRAY,
        extra=extra,
    )
    assert {(f.status, f.cause) for f in found} == {("fail", "nvlink-errors"), ("fail", "version-skew")}
    assert len(found) == 1 + 72


def test_two_racks_in_one_nvlink_domain_both_fail():
    found = judged(
        "inventory.domain",
        "gpu-query",
        swap("<clusterUuid>.*<", "<clusterUuid>10000000-0000-0000-0000-000000000001<"),
        racks=2,
    )
    assert [(f.status, f.where) for f in found] == [("fail", "r01"), ("fail", "r02")]


NEEDS_NO_OUTPUT = ("preflight.nodes", "preflight.allocation", "inventory.rack-size")
READING = [
    name
    for name, check in CHECKS.items()
    if check.needs is Needs.READING and not check.optional and name not in NEEDS_NO_OUTPUT
]
SPOILERS = {
    "nothing": lambda output: replace(output, stdout=""),
    "another format": lambda output: replace(output, stdout='{"unexpected": []}\n'),
    "half": lambda output: replace(output, stdout=output.stdout[: len(output.stdout) // 2]),
    "a bad exit": lambda output: replace(output, exit=Exit(ExitReason.EXITED, 9)),
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_no_reading_passes_on_output_that_says_too_little(spoiler):
    found = judged(READING, "^(?!slurm)", SPOILERS[spoiler])
    unmet = {f.check for f in found if not f.status.good}
    # Half of a kernel log is a shorter one. Only a later reading is held against an earlier.
    assert set(READING) - unmet <= ({"inventory.xids"} if spoiler == "half" else set())
