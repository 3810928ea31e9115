"""A test between racks stops short of its five launches only where nothing is in doubt."""

from dataclasses import replace

import pytest

from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.judge import foresee_retest, judge
from rackcheck.engine.planner import foresee
from rackcheck.ledger.events import events_of
from rackcheck.ledger.ledger import Ledger
from rackcheck.model.criteria import Criteria
from rackcheck.model.earlier import Earlier
from rackcheck.model.finding import Phase
from rackcheck.model.plan import Owed, Rescored
from rackcheck.model.profile import Profile
from rackcheck.sim.sites import simulated_site
from tests.support.simulation import collect, plan_for
from tests.support.tampering import ALWAYS, Edited, scaled

RAIL_SPLIT = "scale-out.rail-split"
BETWEEN_RACKS = (
    RAIL_SPLIT,
    *(f"scale-out.{name}" for name in ("alltoall", "all-reduce", "all-gather", "across-units")),
)


def plan_of(racks, checks=(RAIL_SPLIT,), extra="", per_unit=None, **options):
    return plan_for(f"{extra}\n{simulated_site(racks, per_unit=per_unit, noise=0.002)}", (*ALWAYS, *checks), **options)


def launches(steps, check=RAIL_SPLIT):
    pairs = [str(step.ref.scope) for step in steps if step.purpose == check and step.kind.is_load]
    return {pair: pairs.count(pair) for pair in pairs}


def planned(plan, check=RAIL_SPLIT):
    return launches([step for step, _ in foresee(plan)], check)


def samples(results):
    return {figure.where: len(figure.samples) for figure in results.figures if figure.name == RAIL_SPLIT}


@pytest.fixture(scope="module")
def three_racks():
    return collect(plan_of(3))


def test_only_the_pairs_that_take_turns_share_the_launches_that_score_a_rack():
    plan = plan_of(7, BETWEEN_RACKS, per_unit=5)
    for check in (RAIL_SPLIT, "scale-out.alltoall"):
        assert planned(plan, check) == {"r01+r02": 3, "r01+r05": 3, "r03+r04": 5, "r06+r07": 5}
    for check in ("scale-out.all-reduce", "scale-out.all-gather"):
        assert planned(plan, check) == {"r01+r02": 2, "r01+r05": 2, "r03+r04": 3, "r06+r07": 3}
    assert set(planned(plan, "scale-out.across-units").values()) == {3}


def test_a_healthy_run_takes_what_was_planned(three_racks):
    results = judge(three_racks)
    assert (results.verdict, samples(results)) == ("accepted", {"r01+r02": 3, "r01+r03": 3})


@pytest.mark.parametrize("factor", [0.91, 0.6], ids=["just over the floor", "under it"])
def test_one_launch_near_a_limit_brings_on_the_rest(factor):
    plan = plan_of(3)
    results = judge(collect(plan, Edited(plan, r"r01\+r03/rail-split-2$", scaled(factor))))
    assert samples(results) == {"r01+r02": 3, "r01+r03": 5}


def with_full_counts(plan):
    method = plan.criteria.method.model_copy(update={"stop_when_clear": False})
    return replace(plan, criteria=plan.criteria.model_copy(update={"method": method}))


def test_a_site_that_never_stops_early_and_the_short_profiles_keep_their_counts():
    assert set(planned(with_full_counts(plan_of(3))).values()) == {5}
    assert set(planned(plan_of(3, profile=Profile.QUICK)).values()) == {3}


def test_a_retest_takes_every_launch():
    plan = plan_of(3)
    owed = Owed(phases=tuple((domain.name, Phase.SCALE_OUT) for domain in plan.domains))
    steps = foresee_retest(replace(plan, scope=replace(plan.scope, owed=owed))).finish()
    assert set(launches(steps).values()) == {5}


def test_a_rack_that_has_ever_failed_takes_every_launch():
    failing = plan_for(simulated_site(3, faults=["nic-slow:r03-t07/nic1"]), (*ALWAYS, RAIL_SPLIT))
    results = judge(collect(failing))
    ledger = Ledger(
        [events_of(results, failing.site, catalogue_for(failing.site))],
        failing.site,
        failing.criteria,
        catalogue_for(failing.site),
    )
    plan = replace(plan_of(3), earlier=Earlier(failures=tuple(ledger.failures("r03"))))
    assert planned(plan) == {"r01+r02": 3, "r01+r03": 5}


def test_launches_that_were_made_count_though_fewer_would_now_do():
    plan = with_full_counts(plan_of(3))
    made = collect(plan, Edited(plan, r"r01\+r03/rail-split-5$", scaled(0.3)))
    results = judge(replace(made, plan=replace(plan, criteria=plan_of(3).criteria)))
    assert (results.verdict, samples(results)["r01+r02"], samples(results)["r01+r03"]) == ("rejected", 5, 5)


def test_stricter_criteria_judge_the_launches_that_there_are(three_racks):
    plan = three_racks.plan
    stricter = plan.criteria.limits[RAIL_SPLIT].model_copy(update={"fail": 93.5})
    criteria = Criteria(**plan.criteria.model_dump() | {"limits": plan.criteria.limits | {RAIL_SPLIT: stricter}})
    scope = replace(plan.scope, rescored=Rescored(plan.scope.id, plan.criteria.digest))
    assert judge(replace(three_racks, plan=replace(plan, criteria=criteria, scope=scope))).verdict == "accepted"
    assert judge(replace(three_racks, plan=replace(plan, criteria=criteria))).verdict == "incomplete"
