from dataclasses import replace

import pytest

from rackcheck.engine.judge import Contents, judge
from rackcheck.model.artifacts import ErrorHistory
from rackcheck.model.finding import Status
from rackcheck.model.profile import Profile
from tests.support.simulation import collect, small_plan

CHECKS = ("nvlink.error-trend", "links.error-trend", "links.physical")


@pytest.fixture(scope="module")
def tonight():
    return collect(small_plan(1, "old-counters:r01", profile=Profile.NIGHTLY, checks=CHECKS))


def warnings_after(tonight, source, quantity, shares):
    """With earlier readings that were these shares of tonight's, for one link."""
    own, key = next(
        (each, key)
        for each in judge(tonight).error_histories
        for key in each.series
        if each.source == source and quantity in key
    )
    past = ErrorHistory(own.where, source, {key: tuple(own.series[key][-1] * share for share in shares)})
    plan = replace(tonight.plan, earlier=replace(tonight.plan.earlier, error_histories=(past,)))
    results = judge(Contents(plan, tonight.evidence))
    found = [each for each in results.findings if each.check.endswith("error-trend") and each.status is not Status.PASS]
    assert all(each.status is Status.WARN and key.startswith(each.where) for each in found)
    assert results.verdict == "passed" and len(results.changes.new) == len(found)
    return len(found)


@pytest.mark.parametrize(
    ("source", "quantity", "shares", "warnings"),
    [
        ("nic", "raw BER", (0.01, 0.05, 0.3), 1),
        ("nic", "raw BER", (0.01, 0.3), 0),
        ("nic", "raw BER", (0.7, 0.8, 0.9), 0),
        ("nic", "raw BER", (0.01, 0.1, 2), 0),
        ("nvlink", "/link", (0, 0.3, 0.6), 1),
        ("nvlink", "/link", (0, 0.5, 1), 0),
    ],
)
def test_only_a_steady_climb_warns(tonight, source, quantity, shares, warnings):
    assert warnings_after(tonight, source, quantity, shares) == warnings
