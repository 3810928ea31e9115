"""The compute phase: rates beside peers, the vote, and what a site without PyTorch is told."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from rackcheck.checks.compute import vote
from rackcheck.engine.catalogue import CHECKS
from rackcheck.engine.judge import judge
from rackcheck.model.earlier import Baseline, Earlier
from rackcheck.model.finding import Phase
from rackcheck.model.profile import Profile
from rackcheck.model.step import Exit, ExitReason, Output
from rackcheck.report.html import figures, page
from rackcheck.tools.gemm import Vote
from tests.support.simulation import collect, punch_list, small_plan, verdicts
from tests.support.tampering import Edited, swap

TRAY, GPU = "r01-t02", "r01-t02/gpu1"
COMPUTE = [name for name, check in CHECKS.items() if check.phase is Phase.COMPUTE and name != "compute.burn"]
NO_PYTHON = Output(Exit(ExitReason.EXITED, 127), "", "timeout: failed to run command 'python3': No such file")


def plan_of(*faults, racks=1, checks=COMPUTE, **keys):
    return small_plan(racks, *faults, checks=checks, profile=Profile.BRINGUP, **keys)


def run(step, edit, on=TRAY, faults=(), **keys):
    plan = plan_of(*faults, **keys)
    launcher = Edited(plan, step, edit, on)
    results = judge(collect(plan, launcher))
    assert launcher.changed
    return results


def changing(change, indexes=(1,)):
    """An edit that lets `change` alter what the probe printed of some GPUs."""

    def edit(output):
        label, _, text = output.stdout.partition(" ")
        printed = json.loads(text)
        for index in indexes:
            change(printed["gpus"][index])
        return replace(output, stdout=f"{label} {json.dumps(printed)}\n")

    return edit


def slowed(share, names=("burst", "bf16", "fp8"), indexes=(1,)):
    return changing(lambda gpu: gpu["tflop_s"].update({n: gpu["tflop_s"][n] * (1 - share) for n in names}), indexes)


def test_a_healthy_rack_is_launched_once_and_its_figures_have_no_path():
    contents = collect(plan_of())
    results = judge(contents)
    assert results.verdict == "passed"
    loads = [key for key, record in contents.evidence.records.items() if record.step.kind.is_load]
    assert loads == ["r01/local-copy-1.1", "r01/gemm-probe-1.1"]
    assert {each.path for each in (*results.findings, *results.figures)} == {None}
    assert {len(figure.values) for figure in results.gpu_figures} == {16}


@pytest.mark.parametrize(
    ("step", "edit", "items"),
    [
        ("probe-1", slowed(0.06), []),
        ("probe-1", slowed(0.4), [(GPU, "gemm-slow")]),
        ("probe", slowed(0.15, ["fp8"]), [(GPU, "gemm-slow")]),
        ("probe", slowed(0.03, ["bf16", "fp8"]), []),
        ("probe", slowed(0.06, indexes=range(4)), [(TRAY, "gemm-slow")]),
        ("probe", changing(lambda gpu: gpu["tflop_s"].pop("fp8")), [(GPU, "not-understood")]),
        ("probe", changing(lambda gpu: gpu["tflop_s"].update(bf16=float("nan"))), [(GPU, "not-understood")]),
        ("probe", changing(lambda gpu: gpu["votes"].pop("fp32")), [(GPU, "not-understood")]),
        ("probe", changing(lambda gpu: gpu.update(error="RuntimeError: illegal instruction")), [(GPU, "crash")]),
        ("probe", changing(lambda gpu: gpu.update(name="cpu")), [(GPU, "wrong-gpu")]),
        ("probe", changing(lambda gpu: gpu.update(sms=76)), [(GPU, "no-vote")]),
        ("probe", swap(r"\]\}$", ""), [(TRAY, "not-understood")]),
        ("probe", lambda output: NO_PYTHON, [(TRAY, "tool-missing")]),
        ("local-copy", swap("device_local_copy", "other"), [(TRAY, "not-measured")]),
    ],
)
def test_what_one_tray_prints(step, edit, items):
    assert punch_list(run(step, edit)) == items


def test_a_rack_that_is_slow_throughout_fails_the_floor_or_its_peers():
    every = range(4)
    assert punch_list(run("probe", slowed(0.6, indexes=every), on=None)) == [("r01", "gemm-slow")]
    assert punch_list(run("r02/gemm", slowed(0.1, indexes=every), on=None, racks=3)) == [("r02", "gemm-slow")]


def test_a_rack_that_has_slowed_since_its_baseline_fails():
    plan = plan_of()
    baselines = [
        Baseline(replace(figure, samples=(figure.value * 1.1,)), "its acceptance")
        for figure in judge(collect(plan)).figures
    ]
    results = judge(collect(replace(plan, earlier=Earlier(baselines=tuple(baselines)))))
    assert punch_list(results) == [("r01", "regression")]


def test_half_a_rack_that_is_slow_is_rejected():
    results = run("probe", slowed(0.2, indexes=(0, 1)), on=None)
    assert results.verdict == "rejected"
    assert [(item.part, item.code) for item in results.diagnoses] == [("r01", "gemm-slow")]


def test_the_floors_do_not_apply_where_the_site_caps_power():
    results = judge(collect(plan_of(gpu_power_cap_watts=500)))
    assert results.verdict == "passed"
    assert "the GEMM floors" in [gap.what for gap in results.not_tested]


def test_python_is_optional_outside_an_acceptance_unless_the_site_names_it():
    results = judge(collect(plan_of(traits=["no-pytorch"])))
    assert results.verdict == "passed"
    assert any("PyTorch cannot be imported" in gap.reason for gap in results.not_tested)
    named = judge(collect(plan_of(traits=["no-pytorch"], tools={"python": "/opt/env/bin/python"})))
    assert punch_list(named) == [("r01", "tool-missing")]


def test_a_wrong_bit_in_a_confirming_launch_counts():
    edit = changing(lambda gpu: gpu["votes"]["fp8"].update(differing=1))
    results = run("confirm-2", edit, faults=["gpu-slow-math:r01-t04/gpu0:0.1"], checks=COMPUTE[1:])
    assert punch_list(results) == [(GPU, "wrong-values"), ("r01-t04/gpu0", "gemm-slow")]


def test_a_gpu_that_turns_slow_in_the_confirming_launches_fails():
    results = run("probe-confirm", slowed(0.15), faults=["gpu-slow-math:r01-t04/gpu0:0.1"], checks=COMPUTE[1:])
    assert punch_list(results) == [(GPU, "gemm-slow"), ("r01-t04/gpu0", "gemm-slow")]


def ballot(*trays, **earlier):
    """Each tray is four letters, its GPUs' digests. A capital is a GPU that does not repeat its own result."""
    ballots = [
        (f"t{tray}/gpu{index}", Vote(letter.lower(), 9, letter.isupper()))
        for tray, letters in enumerate(trays)
        for index, letter in enumerate(letters)
    ]
    return [f"{each.status} {each.where}" for each in vote.count("fp8", ballots, earlier)]


def test_the_vote():
    assert ballot("aaaa", "aaaa") == []
    assert ballot("aaba") == ["fail t0/gpu2"]
    assert ballot("aaaa", "aAab") == ["fail t1/gpu1", "fail t1/gpu3"]
    assert ballot("aaaa", "aaaa", "aaab", "aaab") == ["error t2/gpu3", "error t3/gpu3"]


def test_gpus_that_do_not_repeat_themselves_are_wrong_once_any_others_do():
    def statuses(*trays, **earlier):
        return Counter(each.split()[0] for each in ballot(*trays, **earlier))

    assert statuses("aaaa", *["AAAA"] * 17) == {"fail": 68}
    assert statuses(*["AAAA"] * 18, a=72) == {"fail": 72}
    assert statuses(*["AAAA"] * 18) == {"error": 72}
    assert statuses("abcd", "efgh") == {"error": 8}


def test_a_rack_that_corrupts_throughout_is_rejected_beside_a_healthy_one():
    every = [f"bit-flips:r02-t{tray:02}/gpu{gpu}" for tray in range(1, 5) for gpu in range(4)]
    assert verdicts(judge(collect(plan_of(*every, racks=2)))) == {"r01": "passed", "r02": "rejected"}


def test_the_report_draws_each_figure_and_marks_the_slow_gpu():
    results = judge(collect(plan_of(f"hbm-slow:{GPU}:0.05")))
    [rack] = figures.section(results, Phase.COMPUTE).racks
    marked = {plot.title: [trace.name for trace in plot.traces if trace.style == "marked"] for plot in rack.plots}
    assert (len(marked), {title: own for title, own in marked.items() if own}) == (7, {COMPUTE[0]: [GPU]})
    assert {sum(trace.dots.count("M") for trace in plot.traces) for plot in rack.plots} == {16}
    assert f"{GPU}: see findings" in page.render(results, {})


def test_an_nvbandwidth_that_counts_each_byte_twice_hides_no_slow_memory():
    checks = ["preflight.nvbandwidth", "compute.memory-bandwidth"]
    slow = [f"hbm-slow:r01-t{tray:02}/gpu{gpu}:0.3" for tray in range(1, 5) for gpu in range(4)]
    for faults, verdict in (([], "passed"), (slow, "rejected")):
        plan = plan_of(*faults, checks=checks, simulator={"traits": ["nvbandwidth-counts-twice"]})
        assert judge(collect(plan)).verdict == verdict
