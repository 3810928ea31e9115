"""The ledger's rules and properties, on plain events."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackcheck.ledger.events import Catalogue, Observed, ObservedFault, PartsSeen, RackInRun, RunEvents
from rackcheck.ledger.failure_history import earlier_failures
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.standing import rack_standing
from rackcheck.ledger.state import Level
from rackcheck.model.artifacts import Asset
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Conditions
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Confidence, Diagnosis, FaultKind, Finding, Status, Verdict, phase_of
from rackcheck.model.plan import Repaired
from rackcheck.model.waiver import Waiver, WaiverKey
from rackcheck.workflows.site.baselines import refuse_unfit_partners
from tests.support.simulation import small_plan

PLAN = small_plan(1, simulator={"soak_hours": 72})
[RACK] = PLAN.site.racks
START, GPU = datetime(2027, 1, 1, tzinfo=UTC), "r01-t01/gpu0"
LINKS, BANDWIDTH, SOAK = CHECKS = "nvlink.link-state", "scale-up.all-reduce", "soak.error-growth"
CATALOGUE = Catalogue(frozenset({BANDWIDTH, SOAK}), {"slow": RepairKind.RESEAT, "wrong-values": RepairKind.TRAY})
FULL = Conditions(full_repeats=True, soak_hours=72)
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def fault(check=BANDWIDTH, cause="setting", value=600.0, where=GPU, status=Status.FAIL, **fields):
    finding = Finding(status, where, "", value, 700, "GB/s", cause=cause, part=where, racks=("r01",), check=check)
    item = Diagnosis(
        where, cause, "", status, FaultKind.HARDWARE, Confidence.CERTAIN, "", "", "", ("r01",), (), (), cause
    )
    return ObservedFault(item, (replace(finding, phase=phase_of(check), **fields),))


def waiver(of, expires=date(2099, 1, 1)):
    return Waiver(of.item.part, None, "agreed", "customer", expires, START, (), (WaiverKey.of(of.findings[0]),))


def run(day, *faults, checks=CHECKS, conditions=FULL, serial="A", asset=None, boot="1", whole=True, **fields):
    at = START + timedelta(days=day)
    observed = tuple(
        Observed(
            at + timedelta(hours=1),
            ("r01",),
            (check,),
            conditions,
            tuple(f for f in faults if f.findings[0].check == check),
        )
        for check in checks
    )
    failed = any(each.item.status is not Status.WAIVED for each in faults)
    whole &= checks == CHECKS and conditions == FULL
    verdict = Verdict.REJECTED if failed else Verdict.ACCEPTED if whole else Verdict.PASSED
    racks = {"r01": RackInRun(RACK.trays, RACK.unit, verdict, at + timedelta(hours=2))}
    parts = (PartsSeen("r01", (asset or Asset(GPU, serial),), {"r01-t01": boot}),)
    events = RunEvents(
        run=f"day-{day}", original=f"day-{day}", started=at, ended=at + timedelta(hours=2), dated=at, verdict=verdict,
        criteria_digest=PLAN.criteria.digest, racks=racks, observed=observed, parts=parts, can_accept=whole,
    )  # fmt: skip
    return replace(events, **fields)


def ledger(*runs, today=date.min):
    return Ledger(runs, PLAN.site, PLAN.criteria, CATALOGUE, today)


def stage(*runs, **options):
    return rack_standing(ledger(*runs, **options), RACK).stage


def levels(runs):
    """Of each check, for the acceptance of day 0."""
    return {each.requirement.check: each.level for each in rack_standing(ledger(*runs), RACK, basis=runs[0]).states}


def night(day, *faults, **fields):
    return run(day, *faults, checks=(LINKS, BANDWIDTH), conditions=Conditions(), in_service=True, **fields)


def test_a_failure_is_cleared_only_under_conditions_at_least_as_hard():
    assert stage(run(0), night(1, fault()), night(2)) == "accepted"
    assert stage(run(0), run(1, fault()), night(2)) == "rejected"
    in_a_pair = run(1, fault(where="r01+r02"))
    assert stage(run(0), in_a_pair, run(2)) == "rejected"
    assert stage(run(0), in_a_pair, run(2, conditions=replace(FULL, across_racks=True))) == "accepted"


def test_a_pass_by_looser_criteria_clears_nothing():
    assert stage(run(0), run(1, fault()), run(2, criteria_digest="looser")) == "rejected"


@pytest.mark.parametrize(
    ("showed", "clean", "expected"),
    [(9, 26, "rejected"), (9, 27, "accepted"), (30, 71, "rejected"), (30, 72, "accepted"), (None, 71, "rejected")],
)
def test_a_fault_at_hour_t_of_a_soak_owes_3t_clean_hours_up_to_a_whole_soak(showed, clean, expected):
    again = run(2, checks=(SOAK,), conditions=replace(FULL, soak_hours=clean))
    assert stage(run(0), run(1, fault(SOAK, soak_hours=showed)), again) == expected


@pytest.mark.parametrize(
    "before",
    [[run(1, fault(cause="wrong-values"))], [run(1, fault()), run(2), run(3, fault())]],
    ids=["corruption", "came back"],
)
def test_some_failures_also_need_a_repair_of_that_part(before):
    def stating(part):
        return run(4, stated=(Repaired(part, RepairKind.RESEAT),))

    assert stage(*before, run(4), run(5)) == stage(*before, stating("r01-t02")) == "rejected"
    assert stage(*before, run(4, stated=(Repaired("r01", RepairKind.SET_UP),))) == "rejected"
    assert stage(*before, run(4, serial="B")) == "accepted"
    assert stage(*before, stating("r01-t01")) == ("rejected" if len(before) == 1 else "accepted")
    assert stage(*before, run(4), night(5, serial="B")) != "accepted"


def corruption():
    return replace(fault(cause="wrong-values"), serials=("A",), gpu_serials=("A",))


def died():
    """A tray that stops answering under load."""
    return replace(fault(SOAK, "unreachable", where="r01-t01", status=Status.ERROR), under_load=True)


def history(*runs):
    return [each.since for each in earlier_failures(ledger(*runs).failures("r01"), ())]


@pytest.mark.parametrize(
    "repair", [("r01-sw1", "switch-tray"), ("r01-sw1", "firmware"), ("r01-t01", "reseat"), ("r01-t01", "tray")]
)
def test_only_a_new_serial_clears_a_gpu_of_corruption(repair):
    stated = (Repaired(repair[0], RepairKind(repair[1])),)
    assert stage(run(1, corruption()), run(2, stated=stated), run(3)) == "rejected"
    assert stage(run(1, corruption()), run(2, stated=stated, serial="B")) == "accepted"


def test_a_repair_counts_only_for_the_parts_that_it_touches():
    def after(cause, part, kind):
        came_back = run(1, fault(cause=cause)), run(2), run(3, fault(cause=cause))
        return stage(*came_back, run(4, stated=(Repaired(part, kind),)))

    assert after("thermal", "r01-sw1", RepairKind.SWITCH_TRAY) == "rejected"
    assert after("thermal", "r01-t01", RepairKind.CABLE) == "rejected"
    assert after("nvlink-errors", "r01-sw1", RepairKind.SWITCH_TRAY) == "accepted"


def test_an_error_under_load_has_a_history_and_needs_a_repair_when_it_comes_back():
    once, twice = [run(1, died())], [run(1, died()), run(2, died())]
    assert (stage(*once, run(3)), history(*once, run(3))) == (
        "accepted",
        ["no repair is recorded; it has passed since"],
    )
    assert stage(*twice, run(3)) != "accepted"
    assert stage(*twice, run(3, stated=(Repaired("r01-t01", RepairKind.RESEAT),))) == "accepted"


def test_history_says_only_what_is_known():
    late, short = run(1, fault(SOAK, soak_hours=9)), replace(FULL, soak_hours=2)
    sooner = run(2, fault(SOAK, soak_hours=1), conditions=short)
    assert history(late, sooner)[0] == "no repair is recorded; it failed again"
    assert history(late, run(2, conditions=short)) == ["no repair is recorded; it has not been tested as hard since"]


def test_a_fault_that_never_went_away_has_not_come_back():
    assert stage(run(1, fault()), run(2, fault()), run(3)) == "accepted"


def test_a_waiver_covers_nothing_worse_and_only_until_it_expires():
    slow = fault(cause="slow", status=Status.WAIVED)
    accepted = run(0, slow, waivers=(waiver(slow, date(2027, 6, 1)),))
    assert stage(accepted, night(1, fault(cause="slow", value=590))) == "accepted"
    assert stage(accepted, night(1, fault(cause="slow", value=560))) == "rejected"
    assert stage(accepted, today=date(2027, 6, 2)) == "rejected"


def test_a_waiver_that_the_acceptance_lacks_leaves_the_rack_incomplete():
    slow = fault(status=Status.WAIVED)
    assert stage(run(0), night(1, slow, waivers=(waiver(slow),))) == "incomplete"


def test_an_error_leaves_the_rack_in_doubt_until_that_check_passes():
    crash = night(1, fault(status=Status.ERROR, value=None))
    assert (stage(run(0), crash), stage(run(0), crash, night(2))) == ("incomplete", "accepted")


def test_a_serial_that_cannot_be_read_hides_no_swap_and_makes_up_none():
    assert stage(run(0), night(1, serial=""), night(2)) == "accepted"
    assert stage(run(0), night(1, serial=""), night(2, serial="B")) == "incomplete"
    assert stage(run(0, asset=Asset(GPU, uuid="1")), night(1, asset=Asset(GPU, uuid="2"))) == "incomplete"


@pytest.mark.parametrize(("boot", "expected"), [("1", "accepted"), ("2", "incomplete")])
def test_a_switch_tray_that_was_not_read_may_have_been_swapped_only_if_a_tray_has_rebooted(boot, expected):
    assert stage(run(0), night(1, boot=boot), night(2, boot=boot, asset=Asset("r01-sw1", "S"))) == expected


faults = st.builds(
    fault,
    st.sampled_from(CHECKS),
    st.sampled_from(["setting", "slow", "wrong-values"]),
    st.sampled_from([300.0, 600.0]),
    st.sampled_from([GPU, "r01-t02/gpu1", "r01"]),
    st.sampled_from([Status.FAIL, Status.FAIL, Status.ERROR]),
)
repairs = st.builds(Repaired, st.sampled_from(["r01-t01", "r01-t02", "r01-sw1"]), st.sampled_from(RepairKind))


@st.composite
def later_run(draw, day):
    found = draw(st.lists(faults, max_size=2, unique_by=lambda each: (each.findings[0].check, each.item.part)))
    fields = {"serial": draw(st.sampled_from("AAB")), "stated": tuple(draw(st.lists(repairs, max_size=1)))}
    kept = tuple(waiver(each) for each in found if draw(st.integers(0, 3)) == 0)
    return draw(st.sampled_from([run, night]))(day, *found, waivers=kept, **fields)


@st.composite
def histories(draw):
    return [run(0), *(draw(later_run(day)) for day in range(1, draw(st.integers(1, 6))))]


def is_no_better(runs, further):
    before, after = levels(runs), levels([*runs, further])
    return all(after[check] >= level for check, level in before.items())


@seeded
@given(histories(), faults, st.sampled_from([FULL, Conditions()]))
def test_a_further_failure_never_makes_a_rack_acceptable(runs, found, conditions):
    check = found.findings[0].check
    further = run(
        9,
        replace(found, findings=(replace(found.findings[0], value=1.0),)),
        checks=(check,),
        conditions=conditions,
        parts=(),
    )
    assert is_no_better(runs, further) and levels([*runs, further])[check] >= Level.DUE


@seeded
@given(histories(), repairs)
def test_a_further_new_serial_never_improves_a_state_and_nor_does_a_repair(runs, repair):
    assert is_no_better(runs, run(9, checks=(), serial="C"))
    # A stated repair takes the place of the usual one, which was only presumed.
    assert is_no_better(runs, run(9, checks=(), parts=(), stated=(repair,))) or any(
        not each.in_service for each in runs[1:]
    )
    assert all(
        levels([*runs, run(9, checks=(), stated=(repair,))])[check] is Level.FAILED
        for check, level in levels(runs).items()
        if level is Level.FAILED
    )


@seeded
@given(histories(), st.sampled_from([{"measured": False, "complete": False}, {"carried": True}]))
def test_what_was_not_measured_clears_nothing(runs, how):
    further = run(9, parts=(), whole=False)
    further = replace(further, observed=tuple(replace(each, **how) for each in further.observed))
    assert levels([*runs, further]) == levels(runs)


@seeded
@given(histories(), st.data())
def test_a_re_scored_copy_changes_nothing(runs, data):
    copied = data.draw(st.sampled_from(runs))
    assert stage(*runs, replace(copied, run=f"{copied.run}-scored")) == stage(*runs)
    looser = replace(copied, run=f"{copied.run}-scored", criteria_digest="looser", own_criteria=False, observed=())
    assert stage(*runs, looser) == stage(*runs)


@seeded
@given(histories(), st.data())
def test_cutting_a_run_and_resuming_it_changes_nothing(runs, data):
    """The rest of it is measured later, and a copy that was scored in between has only its first part."""
    last, cut = runs[-1], data.draw(st.integers(0, 2))
    rest = [replace(each, at=each.at + timedelta(hours=5)) for each in last.observed[cut:]]
    ended = last.ended + timedelta(hours=5)
    resumed = replace(
        last,
        observed=(*last.observed[:cut], *rest),
        ended=ended,
        racks={"r01": replace(last.racks["r01"], ended=ended)},
    )
    partial = replace(last, run=f"{last.run}-scored", observed=last.observed[:cut], verdict=Verdict.INCOMPLETE)
    assert stage(*runs[:-1], partial, resumed) == stage(*runs)


@seeded
@given(histories())
def test_a_rack_can_be_a_partner_exactly_when_its_status_is_accepted(runs):
    try:
        refuse_unfit_partners(["r01"], ledger(*runs))
    except InputError:
        assert stage(*runs) in ("rejected", "incomplete")
    else:
        assert stage(*runs) == "accepted"
