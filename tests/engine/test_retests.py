"""A retest carries only evidence that still holds, and loads no more than it must."""

from dataclasses import replace
from datetime import timedelta
from threading import Event

import pytest

from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.judge import Contents, judge
from rackcheck.engine.runner import run_campaign
from rackcheck.ledger.events import events_of
from rackcheck.ledger.ledger import Ledger
from rackcheck.model.criteria import RepairKind
from rackcheck.model.errors import InputError
from rackcheck.model.plan import Repaired
from rackcheck.model.step import Exit, ExitReason, Output, Visit
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.store.memory import MemoryStore
from rackcheck.workflows.run.retest_plan import refuse_if_unlike, retest_from
from tests.support.simulation import START, collect, punch_list, small_plan, small_site, verdicts, waiver_of
from tests.support.tampering import ALWAYS, Edited, scaled

SOAK = (*ALWAYS, "soak.load", "soak.thermal")
PARTS = (*SOAK, "inventory.gpus", "nvlink.switch-firmware", "inventory.changes")
PEERS = (*ALWAYS, "scale-up.all-reduce", "scale-up.rack-peers")
CURVE = (*ALWAYS, "scale-up.all-reduce", "scale-up.curve", "scale-up.curve-peers")
PAIRS = (*ALWAYS, "links.state", "scale-out.rail-split")
ALLTOALL = (*ALWAYS, "scale-out.alltoall", "scale-out.unit")


def site(size, checks, *faults, day=0, simulator=None, **keys):
    now, simulator = START + timedelta(days=day), {"soak_hours": 1} | (simulator or {})
    return small_plan(size, *faults, checks=checks, now=now, simulator=simulator, **keys)


def retest(parent, plan, *repairs, later=(), edit=None):
    before, store = judge(parent), MemoryStore()
    chain = [parent.parent] if parent.parent else []
    runs = [
        events_of(results, plan.site, catalogue_for(plan.site)) for results in (before, *map(judge, (*chain, *later)))
    ]
    ledger = Ledger(runs, plan.site, plan.criteria, catalogue_for(plan.site))
    refuse_if_unlike(plan, parent.plan, before, [plan.site.name])
    plan, _ = retest_from(ledger, plan, parent.plan, before, repairs)
    contents = Contents(plan, Evidence(store, [], [Visit(1, plan.scope.started)]), parent)
    run_campaign(contents, Edited(plan, *edit) if edit else SimulatedLauncher(plan), store, Event())
    return contents


def soaked(contents):
    """In hours of a real soak."""
    return round(72 * judge(contents).retest.soak_hours["r01"])


@pytest.fixture(scope="module")
def accepted():
    return collect(site(1, PARTS))


def test_it_runs_the_checks_that_its_parent_left_out():
    results = judge(retest(collect(site(1, ALWAYS)), site(1, SOAK, "thermal:r01-t02/gpu2")))
    assert punch_list(results) == [("r01-t02/gpu2", "thermal")]


@pytest.mark.parametrize(("fault", "verdict"), [("nvls-off:r01", "rejected"), ("fabric-unready:r01-t03", "incomplete")])
def test_it_does_not_carry_what_went_wrong_in_a_later_run(fault, verdict):
    parent, later = collect(site(1, PEERS)), collect(site(1, PEERS, fault, day=1))
    assert judge(retest(parent, site(1, PEERS, fault, day=2))).verdict == "accepted"
    assert judge(retest(parent, site(1, PEERS, fault, day=2), later=[later])).verdict == verdict


def test_it_owes_the_soak_for_a_repair_that_an_unfinished_sibling_stated(accepted):
    sibling = retest(accepted, site(1, PARTS, "drained:r01-t01", day=1), "r01-sw4=switch-tray")
    assert soaked(retest(accepted, site(1, PARTS, day=2), later=[sibling])) == 24


def test_a_short_soak_that_never_began_stays_short(accepted):
    first = retest(accepted, site(1, PARTS, "drained:r01-t01", day=1), "r01-t01/nic1=nic")
    second = retest(first, site(1, PARTS, day=2))
    assert (judge(first).verdict, judge(second).verdict, soaked(second)) == ("incomplete", "accepted", 4)


@pytest.mark.parametrize(("replaced", "hours"), [([], 0), (["r01-sw4"], 24)])
def test_a_part_that_one_retest_could_not_read_is_held_against_the_run_before(accepted, replaced, hours):
    unread = ("gpu-query|switch", lambda output: Output(Exit(ExitReason.NOT_STARTED, note="no answer")))
    first = retest(accepted, site(1, PARTS, day=1), edit=unread)
    second = retest(first, site(1, PARTS, day=2, simulator={"replaced": replaced}))
    assert soaked(second) == hours
    assert judge(second).retest.repairs == (Repaired("r01-sw4", RepairKind.SWITCH_TRAY),) * bool(hours)


def test_a_busy_rack_that_cannot_be_read_is_not_accepted_unseen(accepted):
    unread = ("gpu-query", lambda output: Output(Exit(ExitReason.NOT_STARTED, note="access denied")))
    assert judge(retest(accepted, site(1, PARTS, "busy:r01", day=1))).verdict == "accepted"
    assert judge(retest(accepted, site(1, PARTS, "busy:r01", day=1), edit=unread)).verdict == "incomplete"


def test_a_rack_that_failed_in_a_pair_is_not_retested_alone_until_it_has_passed_in_one():
    plan, alone = site(3, PAIRS), site(3, PAIRS, day=2, only=["r02"])
    parent = collect(plan, Edited(plan, r"^(r0\d\+r02|r02\+r0\d)/rail-split", scaled(0.5)))
    assert verdicts(judge(parent))["r02"] == "rejected"
    for run in (parent, retest(parent, site(3, PAIRS, "nic-down:r02-t02/nic1", day=1))):
        with pytest.raises(InputError, match="--partner"):
            retest(run, alone)
    assert judge(retest(retest(parent, site(3, PAIRS, day=1)), alone)).verdict == "accepted"


@pytest.mark.parametrize(
    ("faults", "simulator", "verdict"),
    [(["rack-slow:r03:0.05"], {}, "rejected"), ([], {"driver": "590.48.01"}, "incomplete"), ([], {}, "accepted")],
)
def test_a_rack_that_was_slower_than_its_peers_must_be_level_with_them(faults, simulator, verdict):
    parent = collect(site(3, PEERS, "rack-slow:r03:0.05"))
    plan = site(3, PEERS, *faults, day=1, simulator=simulator, only=["r03"])
    peers = tuple(figure for figure in judge(parent).figures if figure.where != "r03")
    assert judge(retest(parent, replace(plan, earlier=replace(plan.earlier, peers=peers)))).verdict == verdict


@pytest.mark.parametrize(
    ("checks", "slow", "as_slow"),
    [(PEERS, "rack-slow:r03:0.05", ()), (CURVE, "latency-high:r03", ("latency-high:r01",))],
)
def test_a_slow_rack_is_not_cleared_by_a_peer_with_a_dead_link(checks, slow, as_slow):
    checks, faults = (*checks, "nvlink.link-state"), (slow, "nvlink-down:r01-t02/gpu1/link3", *as_slow)
    parent = collect(site(3, checks, slow))
    plan = site(3, checks, *faults, day=1, only=["r01", "r03"], keep_going=True)
    assert verdicts(judge(retest(parent, plan, "r01=reseat")))["r03"] == "incomplete"


def test_scoring_it_again_keeps_its_own_measurements_where_the_parent_would_now_pass():
    plan = site(2, ALLTOALL)
    parent = collect(plan, Edited(plan, "alltoall", scaled(0.65)))
    worse = retest(parent, site(2, ALLTOALL, day=1), edit=("alltoall", scaled(0.25)))
    lowered = {"scale-out.alltoall": plan.limit("scale-out.alltoall").model_copy(update={"fail": 50})}
    criteria = plan.criteria.model_copy(update={"limits": plan.criteria.limits | lowered})
    parent = replace(parent, plan=replace(plan, criteria=criteria))
    assert judge(parent).verdict == "accepted"
    assert judge(replace(worse, plan=replace(worse.plan, criteria=criteria), parent=parent)).verdict == "rejected"


def test_a_waived_pair_is_carried_while_others_are_loaded_and_its_waiver_goes_with_its_repair():
    plan = site(4, ALLTOALL)
    parent = collect(plan, Edited(plan, r"r03\+r04/alltoall", scaled(0.5)))
    waiver = waiver_of("su2", judge(parent))
    parent = replace(parent, plan=replace(plan, waivers=(waiver,)))
    elsewhere, mended = (judge(retest(parent, site(4, ALLTOALL, day=1), f"{rack}=cable")) for rack in ("r01", "r03"))
    assert (elsewhere.verdict, [each.part for each in elsewhere.waivers]) == ("accepted-with-waivers", ["su2"])
    assert (mended.verdict, mended.waivers) == ("accepted", ())


def test_the_fabric_is_tested_once_the_partner_that_held_it_back_is_free():
    options = {"only": ["r03"], "partners": ["r01", "r02"]}
    parent = collect(site(3, ALLTOALL, "busy:r02", **options))
    assert judge(parent).verdict == "incomplete"
    assert judge(retest(parent, site(3, ALLTOALL, day=1, **options))).verdict == "accepted"


def test_racks_that_were_put_in_other_units_are_paired_again():
    parent = collect(site(2, ALLTOALL))
    assert judge(retest(parent, site(2, ALLTOALL, day=1, per_unit=1))).retest.redone == {
        "r01": (),
        "r02": ("scale-out",),
    }


def test_a_repair_is_not_charged_again_for_a_sibling_that_only_detected_it(accepted):
    swapped = {"replaced": ["r01-t03"]}
    first, sibling = (retest(accepted, site(1, PARTS, day=day, simulator=swapped)) for day in (1, 2))
    assert (soaked(first), soaked(retest(first, site(1, PARTS, day=3, simulator=swapped), later=[sibling]))) == (72, 0)


def test_a_waived_fault_that_a_later_run_finds_again_costs_nothing():
    plan, strict = site(1, PEERS, "nvls-off:r01"), {"scale-up.all-reduce": {"fail": 840}}
    plan = replace(plan, waivers=(waiver_of("r01", judge(collect(plan))),))
    parent, later = collect(plan), collect(site(1, PEERS, "nvls-off:r01", day=1))
    results = judge(retest(parent, site(1, PEERS, "nvls-off:r01", day=2), later=[later]))
    assert (results.verdict, results.retest.redone) == ("accepted-with-waivers", {"r01": ()})
    limits = plan.criteria.limits | {name: plan.limit(name).model_copy(update=own) for name, own in strict.items()}
    rescored = replace(plan, criteria=plan.criteria.model_copy(update={"limits": limits}))
    assert judge(replace(parent, plan=rescored)).verdict == "accepted-with-waivers"


def test_evidence_is_not_carried_to_a_domain_of_another_name(accepted):
    renamed = site(1, PARTS, racks=[rack | {"domain": "d1"} for rack in small_site(1)["racks"]])
    with pytest.raises(InputError, match="no domain d1"):
        retest(accepted, renamed)
