"""The peers that are measured again beside a suspect are judged on what they then give."""

import pytest

from harness.engine.judge import judge
from tests.support.simulation import collect, punch_list, small_plan
from tests.support.tampering import ALWAYS, Edited, scaled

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
    assert punch_list(judge(collected(plan, "all_reduce-confirm", 0.9))) == [("r01", "rack-slow")]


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
