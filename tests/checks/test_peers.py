"""The peers that are measured again beside a suspect are judged on what they then give."""

import pytest

from rackcheck.engine.judge import judge
from tests.support.simulation import collect, punch_list, small_plan, verdicts
from tests.support.tampering import ALWAYS, Edited, scaled, swap

RACKS = (*ALWAYS, "scale-up.all-reduce", "scale-up.rack-peers")


def collected(plan, step, share):
    launcher = Edited(plan, step, scaled(share))
    contents = collect(plan, launcher)
    assert launcher.changed
    return contents


@pytest.mark.parametrize("racks", [3, 5])
@pytest.mark.parametrize("share", [0.5, 0.95])
def test_a_rack_that_has_turned_slow_fails_and_clears_nobody(racks, share):
    plan = small_plan(racks, "rack-slow:r01:0.05", checks=RACKS)
    results = judge(collected(plan, "r02/all_reduce-confirm", share))
    assert [(part[:3], code) for part, code in punch_list(results)] == [("r01", "rack-slow"), ("r02", "rack-slow")]


def test_a_site_that_is_slower_throughout_when_measured_again_fails_only_its_suspect():
    plan = small_plan(4, "rack-slow:r01:0.05", checks=RACKS)
    assert punch_list(judge(collected(plan, "all_reduce-confirm", 0.95))) == [("r01", "rack-slow")]


def test_a_peer_that_was_lucky_the_second_time_rejects_no_other():
    plan = small_plan(3, "rack-slow:r01:0.05", checks=RACKS)
    assert punch_list(judge(collected(plan, "r02/all_reduce-confirm", 1.04))) == [("r01", "rack-slow")]


def test_a_tray_that_has_turned_slow_fails():
    checks = (*ALWAYS, "scale-up.tray-all-reduce", "scale-up.tray-peers")
    plan = small_plan(1, checks=checks)

    class Turning(Edited):
        def _edited(self, outcome):
            outcome = Edited(plan, "", self.edit, "r01-t01")._edited(outcome)
            return super()._edited(outcome) if "confirm" in outcome.step.id else outcome

    results = judge(collect(plan, Turning(plan, "tray-", scaled(0.9), "r01-t03")))
    assert punch_list(results) == [("r01-t01", "tray-slow"), ("r01-t03", "tray-slow")]


def test_fresh_launches_far_under_the_floor_reject_and_clear_nobody():
    plan = small_plan(3, "rack-slow:r01:0.05", checks=RACKS)

    class Levelling(Edited):
        def _edited(self, outcome):
            self.edit = scaled(0.5 / 0.95 if outcome.step.id.startswith("r01") else 0.5)
            return super()._edited(outcome)

    results = judge(collect(plan, Levelling(plan, "all_reduce-confirm", None)))
    assert verdicts(results) == dict.fromkeys(("r01", "r02", "r03"), "rejected")


def test_a_rack_with_another_nccl_is_compared_with_the_rest_and_the_report_says_so():
    plan = small_plan(4, "rack-slow:r01:0.05", checks=RACKS)
    results = judge(collect(plan, Edited(plan, "r01/", swap(r"NCCL version [\d.]+", "NCCL version 2.99.1"))))
    assert punch_list(results) == [("r01", "rack-slow")]
    assert [gap.racks for gap in results.not_tested if "same software" in gap.what] == [("r01",)]
