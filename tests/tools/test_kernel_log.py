"""The kernel log's parser, on lines written from the source of Linux and of NVIDIA's open driver."""

import subprocess

import pytest

from rackcheck.sim.sites import simulated_site
from rackcheck.tools import kernel_log
from rackcheck.tools.kernel_errors import Harm
from rackcheck.workflows.importing import inspect, items_in
from tests.support.simulation import plan_for

MINOR, FATAL, LASTING = Harm
GPU, NIC, PORT = "0018:06:00.0", "0002:03:00.0", "0002:00:00.0"
MLX5, AER = f"mlx5_core {NIC}:", f"pcieport {PORT}: AER:"
BOOT = "Booting Linux on physical CPU 0x0000000000 [0x410fd4f0]"
OFF_BUS = (
    f"NVRM: The NVIDIA GPU {GPU}\nNVRM: (PCI ID: 10de:2941) installed in this system has\n"
    "NVRM: fallen off the bus and is not responding to commands."
)


def dmesg(text):
    return "".join(f"[{number:5}.250000] {line}\n" for number, line in enumerate(text.splitlines(), 40))


def record(severity, *sections, number="{3}"):
    """An APEI record. Each section is its severity and its lines."""
    lines = [f"event severity: {severity}"]
    for index, (own, *rest) in enumerate(sections):
        lines += [f" Error {index}, type: {own}", *(f"  {line}" for line in rest)]
    return "\n".join(f"{number}[Hardware Error]: {line}" for line in lines)


MEMORY, PCIE = "section_type: memory error", "section_type: PCIe error"
ERRORS = [
    (OFF_BUS, "gpu-off-bus", FATAL, GPU),
    (OFF_BUS.replace("\n", "#012"), "gpu-off-bus", FATAL, GPU),
    (OFF_BUS.replace("\n", "\nnvme nvme0: 64/0/0 default/read/poll queues\n"), "gpu-off-bus", FATAL, GPU),
    (OFF_BUS.splitlines()[-1], "gpu-off-bus", FATAL, None),
    (f"NVRM: GPU {GPU}: GPU has fallen off the bus.", "gpu-off-bus", FATAL, GPU),
    ("NVRM: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F)", "gpu-off-bus", FATAL, None),
    ("NVRM: GPU1 Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)", "gpu-reset", FATAL, None),
    ("NVRM: rpcRmApiAlloc_GSP: GspRmAlloc failed: hClient=0xc1d00007; status=0x00000062", "gpu-reset", FATAL, None),
    (f"NVRM: GPU {GPU}: RmInitAdapter failed! (0x62:0x65:2028)", "gpu-reset", FATAL, GPU),
    ("NVRM: knvlinkDiscover_GH100: Getting peer1's postRxDetLinkMask failed!", "nvlink-discovery", FATAL, None),
    ("NVRM: knvlinkUpdate_IMPL: Failed to update Rx Detect Link mask!", "nvlink-discovery", FATAL, None),
    ("mce: [Hardware Error]: CPU 9: Machine Check Exception: 5 Bank 1: bd80000000100134", "machine-check", FATAL, None),
    ("mce: [Hardware Error]: CPU 9: Machine Check: 0 Bank 4: b200000000070005", "machine-check", FATAL, None),
    ("mce: [Hardware Error]: Machine check events logged", "machine-check", MINOR, None),
    ("SError Interrupt on CPU71, code 0x00000000be000011 -- SError", "machine-check", FATAL, None),
    ("Internal error: synchronous external abort: 0000000096000410 [#1] SMP", "machine-check", FATAL, None),
    ("Kernel panic - not syncing: Fatal local machine check", "machine-check", FATAL, None),
    (record("fatal"), "machine-check", FATAL, None),
    (record("recoverable", ("recoverable", "section_type: ARM processor error")), "machine-check", FATAL, None),
    (record("fatal", ("fatal", "section type: unknown, 6d5244f2")), "machine-check", FATAL, None),
    (record("recoverable", ("recoverable", MEMORY)), "host-memory", LASTING, None),
    (record("fatal", ("corrected", PCIE, f"device_id: {NIC}"), ("fatal", MEMORY)), "host-memory", LASTING, None),
    (record("fatal", ("fatal", PCIE, f"device_id: {NIC}")), "pcie-error", FATAL, NIC),
    (record("recoverable", ("recoverable", PCIE, f"device_id: {NIC}")), "pcie-error", MINOR, NIC),
    (
        "BERT: Error records from previous boot:\n" + record("fatal", ("fatal", MEMORY), number=""),
        "host-memory",
        MINOR,
        None,
    ),
    ("EDAC MC0: 1 UE multi-bit ECC on unknown memory (page:0x4a1f2 offset:0x0 grain:1)", "host-memory", LASTING, None),
    ("Memory failure: 0x4a1f2: recovery action for dirty LRU page: Recovered", "host-memory", LASTING, None),
    ("mce: Uncorrected hardware memory error in user-access at 4a1f2000", "host-memory", LASTING, None),
    (f"{AER} Uncorrectable (Fatal) error message received from {NIC}", "pcie-error", FATAL, NIC),
    (f"{AER} Multiple Uncorrected (Fatal) error received: {NIC}", "pcie-error", FATAL, NIC),
    (f"nvidia {GPU}: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible", "pcie-error", FATAL, GPU),
    (f"{MLX5} AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible", "pcie-error", FATAL, NIC),
    (f"{AER} Uncorrectable (Non-Fatal) error message received from {GPU}", "pcie-error", MINOR, GPU),
    (f"pcieport {PORT}: DPC: containment event, status:0x1f01 source:0x0000", "pcie-error", FATAL, PORT),
    (f"{MLX5} poll_health:785:(pid 0): Fatal error 3 detected", "nic-fatal", FATAL, NIC),
    (f"{MLX5} poll_health:801:(pid 0): device's health compromised - reached miss count", "nic-fatal", FATAL, NIC),
    (f"{MLX5} mlx5_health_try_recover:343:(pid 9): health recovery failed", "nic-fatal", FATAL, NIC),
    (f"{MLX5} Health issue observed, High temperature, severity(2) CRITICAL:", "nic-fatal", FATAL, NIC),
    (f"{MLX5} Health issue observed, EQ error, severity(4) WARNING:", "nic-fatal", MINOR, NIC),
    (f"{MLX5} print_health_info:447:(pid 0): synd 0x8: unrecoverable hardware error", "nic-fatal", FATAL, NIC),
    ("nvme nvme2: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0xffff", "nvme-dead", FATAL, None),
    ("nvme nvme2: Device not ready; aborting reset, CSTS=0x1", "nvme-dead", FATAL, None),
    ("nvme nvme2: Disabling device after reset failure: -19", "nvme-dead", LASTING, None),
    ("nvme nvme2: I/O tag 7 (1007) opcode 0x2 (Read) QID 3 timeout, reset controller", "nvme-dead", MINOR, None),
]
HARMLESS = [
    f"{AER} enabled with IRQ 214",
    f"{AER} Correctable error message received from {NIC}",
    f"{MLX5} PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
    f"pcieport {PORT}: DPC: enabled with IRQ 214",
    f"pcieport {PORT}: DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+ SwTrigger+",
    "acpi PNP0A08:02: _OSC: platform does not support [SHPCHotplug AER DPC]",
    "EDAC MC: Ver: 3.0.0",
    "EDAC MC0: 1 CE single-bit ECC on unknown memory (page:0x4a1f2 offset:0x0 grain:1 syndrome:0x0)",
    "Soft offline: 0x4a1f2: invalidated",
    "mce: CPU supports 20 MCE banks",
    "mce: [Hardware Error]: CPU 9: Machine Check: 0 Bank 7: 9c00004001010090",
    "GHES: APEI firmware first mode is enabled by APEI bit.",
    record("corrected", ("corrected", MEMORY), ("corrected", PCIE, f"device_id: {NIC}")),
    "BERT: Error records from previous boot:\n" + record("info", ("info", "section type: unknown, 0"), number=""),
    "NVRM: loading NVIDIA UNIX Open Kernel Module for aarch64  580.105.08  Release Build",
    "NVRM: Assertion failed: (status == NV_OK) || (status == NV_ERR_GPU_IS_LOST) @ rs_client.c:844",
    "NVRM: rpcRmApiAlloc_GSP: GspRmAlloc failed: hClient=0xc1d00062; status=0x00000056",
    f"{MLX5} mlx5_pcie_event:302:(pid 9): Detected insufficient power on the PCIe slot (27W).",
    f"{MLX5} Port module event: module 0, Cable unplugged",
    f"{MLX5} mlx5_cmd_out_err:808:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, syndrome (0x305684), err(-22)",
    f"{MLX5} Health issue observed, unrecognized error, severity(6) INFO:",
    "nvme nvme0: Shutdown timeout set to 10 seconds",
    "nvme nvme0: I/O tag 7 (1007) QID 3 timeout, completion polled",
]
FORMS = {
    "dmesg": "[  812.004417] {}",
    "dmesg -T": "[Mon Jan  4 02:11:07 2027] {}",
    "dmesg -x": "kern  :err   : [  812.004417] {}",
    "dmesg -H": "[  +0.000213] {}",
    "dmesg -t": "{}",
    "dmesg iso": "2027-01-04T02:11:07,004417+00:00 {}",
    "kmsg": "3,1502,812004417,-;{}",
    "journal": "Jan 04 02:11:07 r01-t03 kernel: {}",
    "journal iso": "2027-01-04T02:11:07+0000 r01-t03 kernel: {}",
    "journal monotonic": "[  812.004417] r01-t03 kernel: {}",
    "journal without host": "Jan 04 02:11:07 kernel: {}",
    "syslog": "Jan  4 02:11:07 r01-t03 kernel: [  812.004417] {}",
}
QUIET = f"{MLX5} Port module event: module 0, Cable plugged\nperf: interrupt took too long (2600 > 2500)"


def written(form, text):
    return "".join(FORMS[form].format(line) + "\n" for line in text.splitlines())


def saved(folder, text):
    (folder / "saved").write_text(text)
    return folder / "saved"


@pytest.mark.parametrize(("text", "fault", "harm", "pci"), ERRORS)
def test_each_error_is_read_in_every_form(text, fault, harm, pci):
    for form in FORMS:
        log = kernel_log.parse(written(form, f"{BOOT}\n{text}"))
        assert ([(e.fault, e.harm, e.pci) for e in log.errors], log.problems) == ([(fault, harm, pci)], ()), form


@pytest.mark.parametrize("text", HARMLESS)
def test_what_a_healthy_tray_logs_is_no_error(text):
    log = kernel_log.parse(dmesg(text))
    assert (log.errors, log.xids, log.problems) == ((), (), ())


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        *((f"{n}, text", "fatal") for n in (46, 48, 54, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151)),
        *((f"{n}, text", "fatal") for n in (150, 155, 156, 158, 173)),
        *((f"{n}, text", "minor") for n in (8, 63, 92, 94, 121, 137, 157, 160, 163)),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 02 (0x00000001 0x00000008)", "minor"),
        ("144, SAW_MVB Nonfatal XC0 i0 Link 02 (0x00000001 0x00000010)", "fatal"),
        ("145, pid=7, name=app, RLW_SRC_TRACK Nonfatal XC0 i0 Link 02 (0x00000007 0x00000004 0x0)", "minor"),
        ("145, pid=7, name=app, RLW_SRC_TRACK Nonfatal XC0 i0 Link 02 (0x00000007 0x00000020 0x0)", "fatal"),
        ("145, RLW_RXPIPE Fatal XC0 i0 Link 02 (0x00000006 0x00000001)", "fatal"),
        ("146, TLW_RX_PIPE1 Nonfatal XC0 i0 Link 02 (0x0000000b 0x00000004)", "fatal"),
        ("149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 02 (0x002001c6 0x00000000)", "fatal"),
        ("149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 02 (0x00200011 0x00000000)", "fatal"),
        ("149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 02 (0x02600011 0x00000000)", "minor"),
        ("149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 02 (0x00000013 0x00000001)", "minor"),
        ("149, NETIR_MFDE_EVENT Nonfatal XC0 i0 Link 02 (0x00000014 0x00000003)", "minor"),
        ("149, NETIR_MFDE_EVENT Nonfatal XC0 i0 Link 02 (0x00000014 0x00000005)", "fatal"),
    ],
)
def test_an_xid_has_the_catalogues_severity(line, severity):
    [xid] = kernel_log.parse(dmesg(f"NVRM: Xid (PCI:0018:06:00): {line}")).xids
    assert xid.severity == severity


@pytest.mark.parametrize("form", FORMS)
def test_a_quiet_log_is_known_in_every_form(form, tmp_path):
    found = inspect(saved(tmp_path, written(form, QUIET)))
    summary = {"xids": 0, "other_errors": 0, "fatal": 0, "from_boot": False}
    assert (found["kind"], found["summary"], found["problems"]) == ("kernel-log", summary, [])


@pytest.mark.parametrize("form", FORMS)
def test_each_host_behind_a_prefix_has_its_own_log(form, tmp_path):
    logs = {"r01-t01": written(form, QUIET), "r01-t02": written(form, OFF_BUS), "r01-t04": "dmesg: not permitted\n"}
    text = "".join(f"{host}: {line}\n" for host, log in logs.items() for line in log.splitlines())
    read = {item.label: item.read() for item in items_in(saved(tmp_path, text))}
    counts = {host: (len(log.errors), len(log.problems)) for host, log in read.items()}
    assert counts == {"r01-t01": (0, 0), "r01-t02": (1, 0), "r01-t04": (0, 1)}


@pytest.mark.parametrize("form", FORMS)
def test_the_kernels_own_prefixes_are_not_taken_for_hosts(form, tmp_path):
    text = written(form, "docker0: port 1(veth3f) entered blocking state\n" * 9 + f"{MLX5} Fatal error 1 detected")
    [item] = items_in(saved(tmp_path, text))
    assert len(item.read().errors) == 1


def test_a_syslog_of_several_hosts_is_parted_and_only_the_last_is_cut(tmp_path):
    text = written("syslog", OFF_BUS) + written("syslog", QUIET).replace("r01-t03", "r01-t04")[:-9]
    read = {item.label: item.read() for item in items_in(saved(tmp_path, text))}
    assert {host: (len(log.errors), log.cut) for host, log in read.items()} == {
        "r01-t03": (1, False),
        "r01-t04": (0, True),
    }


@pytest.mark.parametrize(
    "text",
    [
        "[Mon Jan  4 02:11:07 2027] srun: error: Unable to allocate resources\n",
        "Jan 04 02:11:07 r01-t03 sshd[812]: Accepted publickey for root\n",
        "error: failed to launch kernel: out of memory\n",
    ],
)
def test_another_programs_output_is_no_clean_kernel_log(text, tmp_path):
    assert inspect(saved(tmp_path, text))["kind"] == "unknown"


@pytest.mark.parametrize(
    "tail",
    [
        "[   41.250000] mlx5_core 0002:03:00.0: poll_hea",
        "[   41.2\n",
        dmesg("NVRM: Xid (PCI:0018:0"),
        dmesg("NVRM: Xid (PCI:0018:06:00): 7"),
        dmesg("NVRM: Xid (PCI:0018:06:00): 149, NETIR_LINK_EVT Fat"),
        dmesg("NVRM: GPU at PCI:0018:06:00: GPU-7c1e"),
        dmesg(OFF_BUS.splitlines()[0]),
        dmesg(OFF_BUS.rpartition("\n")[0]),
        dmesg("{1}[Hardware Error]: Hardware error from APEI Generic Hardware Error Source: 2"),
    ],
)
def test_a_saved_log_that_stops_mid_line_or_mid_report_is_incomplete(tail, tmp_path):
    found = inspect(saved(tmp_path, dmesg(BOOT) + tail))
    assert [problem["code"] for problem in found["problems"]] == ["incomplete"]


@pytest.mark.parametrize(("code", "has_end"), [(0, True), (1, False)])
def test_the_script_prints_its_marker_only_after_dmesg_succeeds(code, has_end, tmp_path):
    (tmp_path / "dmesg").write_text(f"#!/bin/sh\necho '[    0.000000] {BOOT}'\nexit {code}\n")
    (tmp_path / "dmesg").chmod(0o755)
    argv = kernel_log.argv(plan_for(simulated_site(1)).site)
    done = subprocess.run(argv, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True, check=False)
    assert (done.returncode, kernel_log.parse(done.stdout).has_end) == (code, has_end)
    assert kernel_log.prints_end(argv)


def test_a_cleared_log_is_not_a_clean_one():
    assert kernel_log.parse(f"{kernel_log.END}\n").problems
