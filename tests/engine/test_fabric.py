"""Rails, units and shapes."""

import pytest
import tomlkit

from rackcheck.checks.scale_out import pairing
from rackcheck.cli.plan_text import rounds
from rackcheck.engine.judge import judge
from rackcheck.engine.planner import foresee
from rackcheck.model.finding import Phase
from rackcheck.sdk import spans
from rackcheck.sim.sites import simulated_site
from rackcheck.workflows.run.plan import timetable
from tests.support.simulation import collect, plan_for, punch_list, simulate, small_run, verdicts

FABRIC = [Phase.LINKS, Phase.SCALE_OUT]


def of(results, check):
    return [finding for finding in results.findings if finding.check == check]


def test_one_slow_nic_of_288_hides_from_all_reduce_but_not_from_the_run():
    results = simulate(4, "nic-slow:r02-t07/nic1", keep_going=True)
    assert [(f.where, f.status, f.path) for f in of(results, "scale-out.all-reduce")] == [
        ("r01+r02", "pass", "mixed"),
        ("r03+r04", "pass", "mixed"),
    ]
    assert (results.verdict, punch_list(results)) == ("rejected", [("r02-t07/nic1", "nic-slow")])
    assert verdicts(results) == {"r01": "accepted", "r02": "rejected", "r03": "accepted", "r04": "accepted"}


def test_rubin_is_judged_at_1600_and_a_tray_at_800_fails():
    results = simulate(2, "nic-half-rate:r02-t07", generation="rubin", phases=FABRIC)
    [healthy] = [f for f in of(results, "links.state") if f.where == "r01"]
    assert (healthy.status, healthy.value, healthy.limit) == ("pass", 1600, 1600)
    assert punch_list(results) == [("r02-t07", "nic-rate")]
    assert results.diagnoses[0].runbook == "optics-co-packaged"
    assert "no module" in results.diagnoses[0].action


@pytest.mark.parametrize("extra", ["", 'fabric.network = "ethernet"', 'fabric.nic_profile = "connectx-8-planes"'])
def test_crossed_rails_show_on_infiniband_ethernet_and_planes(extra):
    results = simulate(1, "rail-crossed:r01-t06", extra=extra, phases=[Phase.LINKS])
    assert punch_list(results) == [("r01-t06", "rail-crossed")]


def test_a_lone_rack_tests_its_nics_and_says_that_its_uplinks_were_not():
    results = simulate(1, phases=FABRIC)
    [solo] = of(results, "scale-out.rail-split")
    assert (solo.status, solo.path, "Group column: 4 groups" in solo.proofs) == ("pass", "scale-out", True)
    assert any("uplinks" in gap.what for gap in results.not_tested)


def test_a_pair_whose_racks_are_fine_inside_their_units_points_at_the_spine():
    results = small_run(6, "spine-slow:su2", per_unit=2, phases=[Phase.SCALE_OUT])
    assert punch_list(results) == [("su2", "spine")]
    assert (set(verdicts(results).values()), results.fabric.verdict) == ({"passed"}, "rejected")


def test_oversubscription_lowers_only_the_limit_between_units():
    results = small_run(4, fabric={"oversubscription": 3}, phases=[Phase.SCALE_OUT])
    inside, across = (of(results, check)[0] for check in ("scale-out.alltoall", "scale-out.across-units"))
    assert (results.verdict, round(inside.limit / across.limit, 2)) == ("passed", 3)


def test_adaptive_routing_is_the_suspect_when_the_rails_are_healthy():
    results = small_run(2, "adaptive-routing-off:su1", phases=FABRIC)
    assert punch_list(results) == [("su1", "adaptive-routing")]
    assert set(verdicts(results).values()) == {"passed"}


def test_beyond_three_racks_a_low_alltoall_only_warns():
    results = small_run(4, "adaptive-routing-off:su1", per_unit=4, phases=[Phase.SCALE_OUT])
    assert [f.status for f in of(results, "scale-out.unit")] == ["warn"]


@pytest.mark.parametrize(("tier", "status"), [(1, "fail"), (2, "pass")])
def test_a_unit_must_be_joined_at_its_tier(tier, status):
    results = simulate(4, extra=f"fabric.unit_tier = {tier}", checks=("links.unit-tier",))
    assert [(f.where, f.status) for f in results.findings] == [("su1", status), ("su2", status)]


def test_with_no_third_rack_the_sound_one_is_not_rejected_for_its_partner():
    results = small_run(2, "nic-slow:r02-t03/nic1", phases=FABRIC)
    assert verdicts(results) == {"r01": "incomplete", "r02": "rejected"}


@pytest.mark.parametrize(("sizes", "per_unit"), [((16, 48), 8), ((5, 11), 1)])
def test_rounds_do_not_grow_with_the_number_of_racks(sizes, per_unit):
    plans = [plan_for(simulated_site(racks, per_unit=per_unit)) for racks in sizes]
    counts = [rounds([step for step, _ in foresee(plan)]) for plan in plans]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("racks", [3, 13, 16, 17])
def test_an_acceptance_is_planned_at_36_minutes_before_the_soak_and_10_for_training_with_the_slowest_nics(racks):
    seconds = timetable(plan_for(simulated_site(racks, "gb200"))).seconds
    for own in seconds.values():
        training = sum(each for check, each in own.items() if check.startswith("training."))
        assert (0 < training <= 10 * 60, sum(own.values()) - training <= 36 * 60) == (True, True)


@pytest.mark.parametrize(("racks", "per_unit"), [(2, 2), (7, 3), (9, 1), (16, 8), (17, 8)])
def test_pairs_cover_every_rack_in_at_most_two_turns(racks, per_unit):
    domains = plan_for(simulated_site(racks, per_unit=per_unit)).domains
    within = [domain for pair in spans.within_units(domains, []) for domain in pair]
    across = pairing.across_units(domains)
    assert set(within) == set(domains)
    assert all(a.unit != b.unit for a, b in across)
    assert all(max(within.count(domain), sum(domain in pair for pair in across)) <= 2 for domain in domains)


@pytest.mark.parametrize(
    ("shape", "racks", "trays", "gpus"), [("nvl36", 1, 9, 36), ("nvl36x2", 2, 9, 72), ("nvl576", 8, 18, 576)]
)
def test_scale_up_is_inside_the_domain_whatever_the_racks_are(shape, racks, trays, gpus):
    listed = [
        {"name": f"r{n}", "nodes": f"r{n}-t[01-{trays:02}]", "switches": f"r{n}-sw[1-9]", "domain": f"d{n // racks}"}
        for n in range(2 * racks)
    ]
    site = tomlkit.dumps({"name": "shapes", "generation": "gb200", "shape": shape, "simulator": {}, "racks": listed})
    checks = (
        "preflight.nodes",
        "preflight.allocation",
        "inventory.rack-size",
        "inventory.domain",
        "nvlink.switch-ports",
        "nvlink.switch-partition",
    )
    results = judge(collect(plan_for(site, (*checks, "scale-up.all-reduce", "scale-out.alltoall"))))
    assert results.diagnoses == ()
    assert [(f.where, f.basis, f"on {gpus} GPUs" in f.message) for f in of(results, "scale-up.all-reduce")] == [
        ("d0", "provisional", True),
        ("d1", "provisional", True),
    ]
    assert [(f.where, f.path) for f in of(results, "scale-out.alltoall")] == [("d0+d1", "scale-out")]


def test_the_fabric_is_not_accepted_while_no_pair_of_racks_crossed_it():
    results = small_run(2, "nvlink-down:r02-t03/gpu2/link11", phases=[Phase.LINKS, Phase.SCALE_OUT, Phase.NVLINK])
    assert results.fabric.verdict == "incomplete"
