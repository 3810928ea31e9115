"""What stands between signed runs and the site's certificate."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import pytest

from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.judge import judge
from rackcheck.ledger.events import events_of
from rackcheck.ledger.ledger import Ledger
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Phase, Status, Verdict
from rackcheck.model.plan import Repaired, Rescored
from rackcheck.model.results import Retest, Signer
from rackcheck.model.waiver import Waiver, WaiverKey
from rackcheck.workflows.site.status import status_from
from tests.support.simulation import START, collect, small_plan
from tests.support.tampering import ALWAYS

CHECKS = (
    *ALWAYS,
    "links.firmware",
    "scale-up.all-reduce",
    "scale-up.rack-peers",
    "links.rails",
    "scale-out.alltoall",
    "scale-out.unit",
)
EVERY_FIGURE = (*CHECKS, "scale-up.curve", "compute.gemm-bf16", "compute.memory-bandwidth")
SIGNED = (Signer("01-engineer", "engineer@example.com", "engineer", START, True, ()),)


@dataclass(frozen=True)
class StoredRun:
    results: object
    signers: tuple
    site: object
    folder: str

    @property
    def events(self):
        return events_of(self.results, self.site, catalogue_for(self.site), self.signers, self.folder)


def past(size, *faults, day=0, checks=CHECKS, **keys):
    plan = small_plan(size, *faults, checks=checks, per_unit=2, now=START + timedelta(days=day), **keys)
    return StoredRun(judge(collect(plan)), SIGNED, plan.site, f"day-{day}")


def waived(run):
    """With every failure waived."""
    failed = [f for f in run.results.findings if f.status is Status.FAIL]
    waiver = Waiver("rack", None, "agreed", "the customer", date.max, START, (), tuple(map(WaiverKey.of, failed)))
    verdict = Verdict.ACCEPTED_WITH_WAIVERS if run.results.can_accept else Verdict.PASSED
    results = replace(
        run.results,
        verdict=verdict,
        racks={name: replace(rack, verdict=verdict) for name, rack in run.results.racks.items()},
        findings=tuple(replace(f, status=Status.WAIVED) if f in failed else f for f in run.results.findings),
        waivers=(waiver,),
    )
    return replace(run, results=results)


def status(*runs):
    site, results = runs[-1].site, {run.results.run: run.results for run in runs}
    ledger = Ledger([run.events for run in runs], site, small_plan(1).criteria, catalogue_for(site))
    return status_from(ledger, lambda run: results[run.run])


@pytest.fixture(scope="module")
def two_racks():
    return past(2)


def test_the_fabric_is_due_again_when_the_site_grows(two_racks):
    assert status(two_racks).verdict == "accepted"
    grown = status(two_racks, past(4, day=1, only=["r[03-04]"]))
    assert grown.obstacles == ("the fabric of the whole site: untested, not signed",)


def test_any_later_run_can_reject_the_fabric(two_racks):
    assert status(two_racks, past(2, "adaptive-routing-off:su1", day=1, phases=[Phase.SCALE_OUT])).verdict == "rejected"


def test_a_slow_rack_that_was_waived_does_not_block_the_certificate():
    run = past(4, "rack-slow:r02:0.05")
    assert (status(run).verdict, status(waived(run)).obstacles) == ("rejected", ())


def test_a_rack_that_only_the_whole_site_shows_slow_is_not_cleared_by_other_settings():
    slow = "rack-slow:r04:0.06"
    first, rest = past(4, slow, only=["r04"]), past(4, slow, day=1, only=["r[01-03]"])
    again = past(4, slow, day=2, only=["r04"], env={"NCCL_BUFFSIZE": "8388608"})
    assert status(first, rest, again).obstacles[0].startswith("r04: scale-up.all-reduce is ")


def test_a_part_that_was_swapped_after_the_acceptance_needs_a_retest(two_racks):
    swapped = past(2, day=1, simulator={"replaced": ["r02-t02"]}, phases=[Phase.LINKS])
    assert status(two_racks, swapped).obstacles[0] == "r02: r02-t02 changed after its acceptance; retest day-0"


def test_a_run_that_began_earlier_and_failed_later_takes_the_acceptance_away(two_racks):
    failed = past(2, "nvls-off:r01", day=1, phases=[Phase.SCALE_UP])
    resumed = replace(failed, results=replace(failed.results, started=START - timedelta(days=1)))
    assert status(resumed, two_racks).verdict == "rejected"
    assert status(past(2, "nvls-off:r01", day=-1), two_racks).verdict == "accepted"


def test_only_a_waiver_in_the_acceptance_excuses_a_fault_that_is_found_again(two_racks):
    again = past(2, "nvls-off:r01", day=1, phases=[Phase.SCALE_UP])
    assert status(two_racks, waived(again)).racks[0].stage == "incomplete"
    known = replace(two_racks.results, waivers=waived(again).results.waivers)
    assert status(replace(two_racks, results=known), again).racks[0].stage == "signed"


def test_an_unsigned_copy_does_not_take_the_place_of_a_signed_run(two_racks):
    results = two_racks.results
    copy = replace(results, run=f"{results.run}-scored", rescored=Rescored(results.run, results.criteria_digest))
    assert status(two_racks, replace(two_racks, results=copy, signers=())).obstacles == ()


def test_a_copy_does_not_hide_what_its_original_found_afterwards(two_racks):
    failed = past(2, "nvls-off:r01", day=1, phases=[Phase.SCALE_UP])
    results = failed.results
    copy = replace(
        results, run=f"{results.run}-scored", rescored=Rescored(results.run, ""), ended=results.started, diagnoses=()
    )
    assert status(two_racks, failed, replace(failed, results=copy)).verdict == "rejected"


@pytest.mark.parametrize(("kind", "stage"), [(RepairKind.CABLE, "signed"), (RepairKind.RESEAT, "incomplete")])
def test_a_repair_that_a_retest_of_the_fabric_cannot_prove_needs_another(two_racks, kind, stage):
    fabric, stated = past(2, day=1, phases=[Phase.LINKS, Phase.SCALE_OUT]), (Repaired("r01-t02", kind),)
    retested = replace(fabric.results, retest=Retest("fabric", (), stated, {}, stated=stated))
    assert [rack.stage for rack in status(two_racks, replace(fabric, results=retested)).racks] == [stage, "signed"]


@pytest.fixture(scope="module")
def deliveries():
    """Three racks that were accepted one at a time, with every kind of figure."""
    return [past(3, day=day, only=[f"r0{day + 1}"], checks=EVERY_FIGURE) for day in range(3)]


@pytest.mark.parametrize("slow", range(3))
@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("scale-up.all-reduce", 0.94),
        ("scale-up.latency", 2.7),
        ("scale-up.time-4m-32m", 1.6),
        ("compute.gemm-bf16", 0.75),
        ("compute.memory-bandwidth", 0.9),
    ],
)
def test_a_slow_rack_is_rejected_whatever_its_figure_and_whenever_it_came(deliveries, slow, name, factor):
    results = deliveries[slow].results
    figures = [
        replace(figure, samples=tuple(factor * each for each in figure.samples)) if figure.name == name else figure
        for figure in results.figures
    ]
    runs = [*deliveries]
    runs[slow] = replace(runs[slow], results=replace(results, figures=tuple(figures)))
    assert [rack.stage for rack in status(*runs).racks] == ["rejected" if n == slow else "signed" for n in range(3)]
