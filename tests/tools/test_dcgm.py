"""Whose fault each of DCGM's errors is, and the shell around a burn. The ids are those of dcgm_errors.h."""

import json
import signal
import subprocess

import pytest

from rackcheck.tools import burn, dcgm
from tests.support.cli import findings_of, rackcheck, results_of
from tests.support.simulation import small_plan
from tests.support.sites import write_site
from tests.support.sshd import wait_until


def error(number, category, severity, said="words"):
    return {"error_id": number, "error_category": category, "error_severity": severity, "warning": said}


def output(name="diagnostic", by_gpu=None, of_no_gpu=(), others="Pass"):
    by_gpu = by_gpu or {}
    results = [{"entity_group": "GPU", "entity_id": gpu, "status": others} for gpu in range(4)]
    for gpu, own in by_gpu.items():
        results[gpu] |= {"status": "Fail", "warnings": [own]}
    warnings = [*by_gpu.values(), *of_no_gpu]
    summary = {"status": "Fail", "warnings": warnings} if warnings else {"status": others}
    test = {"name": name, "results": results, "test_summary": summary}
    return json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}}, indent=1)


def blamed(text):
    return [(each.gpu, each.blame) for each in dcgm.parse(text).errors]


REMAP_FAILED = error(80, 10, 6)
OUT_OF_MEMORY = error(51, 6, 1, "Error using CUDA API cuMemAlloc 'out of memory' for GPU 2")
LOW_POWER = error(63, 14, 4)


@pytest.mark.parametrize("test", ["software", "diagnostic", "Targeted Power"])
@pytest.mark.parametrize(
    ("warning", "blame"),
    [
        (REMAP_FAILED, "hardware"),
        (error(9, 15, 4, "A corrupt InfoROM has been detected in GPU 2."), "hardware"),
        (error(118, 10, 2), "hardware"),
        (error(125, 15, 6), "hardware"),
        (error(101, 5, 4, "Detected XID 79 for GPU 2"), "hardware"),
        (error(46, 13, 5), "hardware"),
        (error(51, 6, 1, "Error using CUDA API cuCtxSynchronize 'uncorrectable ECC error encountered'"), "hardware"),
        (error(999, 0, 3), "hardware"),
        (LOW_POWER, "hardware"),
        (OUT_OF_MEMORY, "set-up"),
        (error(29, 8, 5, "Persistence mode for GPU 2 is disabled."), "set-up"),
        (error(38, 10, 2, "The memory copy utilization for the GPU: 2 is greater than 10%."), "set-up"),
        (error(40, 9, 1, "There were thermal violations totaling 0.0 seconds for GPU 2"), "counted-slowdown"),
    ],
)
def test_an_error_is_classed_alike_in_every_test(test, warning, blame):
    assert blamed(output(test, {2: warning})) == [(2, blame)]


@pytest.mark.parametrize(("warning", "blame"), [(OUT_OF_MEMORY, "set-up"), (REMAP_FAILED, "hardware")])
def test_gpus_that_are_only_marked_as_failed_take_no_blame(warning, blame):
    assert blamed(output(by_gpu={2: warning}, others="Fail")) == [(2, blame)]
    assert blamed(output(of_no_gpu=[warning], others="Fail")) == [(None, blame)]
    assert blamed(output(of_no_gpu=[warning], others="Skip")) == [(None, blame)]


@pytest.mark.parametrize(("count", "blame"), [(2, "hardware"), (4, "set-up")])
def test_a_power_target_that_no_gpu_reaches_is_the_loads_fault(count, blame):
    text = output("targeted_power", dict.fromkeys(range(count), LOW_POWER))
    assert blamed(text) == [(gpu, blame) for gpu in range(count)]


def test_a_failure_with_no_reason_is_kept():
    assert blamed(output(others="Fail")) == [(gpu, "unexplained") for gpu in range(4)]


def test_output_that_was_cut_short_is_a_problem():
    assert dcgm.parse(output()[:-20]).problems


@pytest.mark.parametrize(
    ("text", "faulty", "code", "found"),
    [
        (output(), 0, 3, ("skipped", "r01")),
        (output("software", {2: REMAP_FAILED}, others="Fail"), 1, 1, ("fail", "r01-t03/gpu2")),
        (output(by_gpu={2: OUT_OF_MEMORY}, others="Fail"), 0, 3, ("error", "r01-t03/gpu2")),
    ],
    ids=["healthy", "remap", "busy"],
)
def test_saved_output_is_inspected_and_imported(tmp_path, text, faulty, code, found):
    saved = tmp_path / "r01-t03.json"
    saved.write_text(text)
    [reading] = json.loads(rackcheck("inspect", saved, "--json").stdout)
    summary = reading["summary"]
    assert (reading["kind"], summary["gpus"], summary["gpus_with_hardware_faults"]) == ("dcgm", 4, faulty)
    rackcheck("import", saved, "--site", write_site(tmp_path, 1), "--out", tmp_path / "run", code=code)
    findings = findings_of(results_of(tmp_path / "run"), check="soak.load")
    assert found in [(each["status"], each["where"]) for each in findings]


def start_burn(folder, version, body):
    dcgmi = folder / "dcgmi"
    dcgmi.write_text(f'#!/bin/sh\n[ "$1" != --version ] || exec printf "\\ndcgmi  version: {version}\\n"\n{body}\n')
    dcgmi.chmod(0o755)
    site = small_plan(1, tools={"dcgmi": str(dcgmi), "nvidia_smi": "true"}).site
    return subprocess.Popen(burn.burn_argv(site, 1200, None), stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("version", "has_it"), [("3.3.9", False), ("4.4.1", False), ("4.4.2", True), ("4.10.0", True), ("", False)]
)
def test_the_heartbeat_is_asked_for_only_where_dcgm_has_it(tmp_path, version, has_it):
    process = start_burn(tmp_path, version, 'echo "$@"; exit 226')
    said = process.communicate()[0]
    assert ("--enable-heartbeat" in said, process.returncode) == (has_it, 226)


def test_a_term_to_the_shell_alone_reaches_dcgmi_which_has_time_to_end(tmp_path):
    body = f"trap 'sleep 0.2; echo aborted; exit 9' TERM; sleep 0.2; touch {tmp_path}/up; while :; do sleep 0.05; done"
    process = start_burn(tmp_path, "4.6.0", body)
    wait_until((tmp_path / "up").exists)
    process.send_signal(signal.SIGTERM)
    assert (process.communicate(timeout=30)[0].strip(), process.returncode) == ("aborted", 9)
