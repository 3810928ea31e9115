"""The whole curve, one slow launch among several, and the collectives beyond all_reduce and alltoall."""

from dataclasses import replace

import pytest

from rackcheck.engine.judge import judge
from rackcheck.model.earlier import Baseline, Earlier
from rackcheck.model.site import Site
from tests.support.simulation import collect, punch_list, small_plan, small_run, small_site
from tests.support.tampering import ALWAYS, Edited, scaled, swap

CURVE = (*ALWAYS, "scale-up.all-reduce", "scale-up.curve", "scale-up.curve-peers", "scale-up.launches")
MORE = ("scale-up.all-gather", "scale-up.reduce-scatter", "scale-up.sendrecv", "scale-out.all-gather")
OUT_OF_PLACE, IN_PLACE = 5, 9


def slower(factor, sizes, halves=(OUT_OF_PLACE, IN_PLACE)):
    """The rows of these sizes take longer, in the halves that start at these columns."""

    def row(found):
        cells = found[0].split()
        for half in halves if int(cells[0]) in sizes else ():
            for column, by in ((half, factor), (half + 1, 1 / factor), (half + 2, 1 / factor)):
                cells[column] = f"{float(cells[column]) * by:.2f}"
        return " ".join(cells)

    return swap(r"^ *\d+ +\d+ +float.*", row)


def items(step, edit, racks=3, checks=CURVE):
    plan = small_plan(racks, checks=checks)
    launcher = Edited(plan, step, edit)
    results = judge(collect(plan, launcher))
    assert launcher.changed
    return [(item.status, item.part, item.code) for item in results.diagnoses]


@pytest.mark.parametrize(
    ("step", "edit", "racks", "status"),
    [
        ("r01/", slower(10, range(2**30)), 3, "fail"),
        ("r01/", slower(10, range(2**30)), 2, "fail"),
        ("r01/", slower(1.5, range(2**17)), 3, "fail"),
        ("r01/", slower(1.5, range(2**17)), 2, "warn"),
        ("r01/", slower(4, [2**28]), 3, "fail"),
        ("r01/", slower(10, range(2**40), [IN_PLACE]), 3, "fail"),
        ("r01/", slower(1.5, [2**34], [IN_PLACE]), 3, "fail"),
        ("r01/", slower(10, range(2**40), [IN_PLACE]), 1, "warn"),
        # One noisy sweep is cleared by fresh ones, and a dip that every rack has is no fault.
        ("r01/all_reduce-1", slower(2, range(2**17)), 3, None),
        # Nor does a peer's one lucky sweep reject the other two.
        ("r02/all_reduce-1", slower(0.65, range(2**17)), 3, None),
        ("all_reduce", slower(3, [2**30]), 3, None),
    ],
)
def test_a_rack_that_is_slow_at_some_sizes(step, edit, racks, status):
    assert items(step, edit, racks) == ([(status, "r01", "curve")] if status else [])


def test_a_peer_that_stays_faster_rejects_the_other_two():
    assert items("r02/", slower(0.65, range(2**17))) == [("fail", "r01", "curve"), ("fail", "r03", "curve")]


@pytest.mark.parametrize("racks", [3, 5])
def test_a_peer_that_has_turned_slow_fails_and_clears_nobody(racks):
    """All but r01 are level in their first sweeps. Whichever is swept again first has become as slow as r01."""
    plan, turned = small_plan(racks, checks=CURVE), []

    class Turning(Edited):
        def _edited(self, outcome):
            rack = outcome.step.id.partition("/")[0]
            turned.extend([rack] * (rack != "r01" and not turned))
            return super()._edited(outcome) if rack in ("r01", *turned) else outcome

    results = judge(collect(plan, Turning(plan, "r01/|curve-confirm", slower(1.5, range(2**17)))))
    assert len(turned) == 1
    assert [(item.status, item.part) for item in results.diagnoses] == [("fail", "r01"), ("fail", *turned)]


def test_a_suspect_whose_fresh_sweeps_lack_the_slow_sizes_does_not_pass():
    def edit(output):
        is_first = not edited
        edited.append(output)
        return (slower(1.5, range(2**17)) if is_first else swap(r"^ *\d{1,5} +\d+ +float.*\n", ""))(output)

    edited = []
    assert ("error", "r01", "not-measured") in items("r01/(all_reduce-1|curve-confirm)", edit)


def test_a_fault_in_a_peers_fresh_sweep_is_reported():
    plan = small_plan(3, checks=CURVE)

    class Twice(Edited):
        def _edited(self, outcome):
            is_fresh = "confirm" in outcome.step.id
            self.edit = swap("values : 0 OK", "values : 8 FAILED") if is_fresh else slower(0.65, range(2**17))
            return super()._edited(outcome)

    results = judge(collect(plan, Twice(plan, "r02/(all_reduce-1|curve-confirm)", None)))
    assert ("r02", "wrong-values") in punch_list(results)


def test_the_curve_is_compared_with_the_racks_own_past():
    before = [Baseline(figure, "its acceptance") for figure in small_run(1, checks=CURVE).figures]
    plan = replace(small_plan(1, "latency-high:r01", checks=CURVE), earlier=Earlier(baselines=tuple(before)))
    assert punch_list(judge(collect(plan))) == [("r01", "regression")]


def test_one_launch_in_five_at_60_percent_is_a_fault():
    plan = small_plan(1, checks=CURVE)
    method = plan.criteria.method.model_copy(update={"repeats": 5})
    plan = replace(plan, criteria=plan.criteria.model_copy(update={"method": method}))
    results = judge(collect(plan, Edited(plan, "all_reduce-4", scaled(0.6))))
    assert punch_list(results) == [("r01", "unsteady")]


def test_the_further_collectives_have_the_same_proof_of_path():
    found = {f.check: f for f in small_run(2, checks=(*ALWAYS, *MORE)).findings if f.check in MORE}
    assert [(found[name].status, found[name].path) for name in MORE] == [("pass", "scale-up")] * 3 + [("pass", "mixed")]
    assert all("NCCL: nNodes 1, via P2P" in found[name].proofs for name in MORE[:3])
    assert "NCCL: nNodes 2, via NET/IB and P2P" in found[MORE[3]].proofs


@pytest.mark.parametrize("name", MORE[:3])
def test_a_further_collective_that_is_slow_or_leaves_nvlink_does_not_pass(name):
    step = name.partition(".")[2].replace("-", "_")
    assert items(step, scaled(0.7), 1, (*ALWAYS, name)) == [("fail", "r01", "rack-slow")]
    assert items(step, swap("nNodes 1", "nNodes 4"), 1, (*ALWAYS, name)) == [("invalid", "r01", "nic-fallback")]


def test_a_further_program_is_beside_all_reduce_perf_and_is_expected_only_if_named():
    site = Site.model_validate(small_site(1, tools={"all_reduce_perf": "/opt/nccl/all_reduce_perf_mpi"}))
    assert site.tools.program("sendrecv_perf") == "/opt/nccl/sendrecv_perf_mpi"
    named = small_run(
        1, checks=(*ALWAYS, *MORE), traits=["two-nccl-tests"], tools={"sendrecv_perf": "/x/sendrecv_perf"}
    )
    assert sorted(punch_list(named)) == [("r01", "no-nccl-test"), ("r01", "tool-missing")]
    assert {"all_gather", "reduce_scatter"} <= {gap.what for gap in named.not_tested}


def test_the_noise_of_small_sizes_never_takes_a_simulated_row_over_the_line_rate():
    plan = small_plan(4, checks=(*ALWAYS, "scale-out.rail-split"), simulator={"noise": 0.1})
    assert "invalid" not in {finding.status for finding in judge(collect(plan)).findings}
