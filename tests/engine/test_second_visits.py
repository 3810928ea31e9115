"""`resume` neither erases a failure nor throws away what was proved."""

from dataclasses import replace
from threading import Event

import pytest

from rackcheck.engine.judge import Contents, judge
from rackcheck.engine.runner import run_campaign
from rackcheck.model.step import Exit, ExitReason, Output, Visit
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.store.memory import MemoryStore
from tests.support.simulation import collect, punch_list, small_plan, verdicts, waiver_of
from tests.support.tampering import ALWAYS, Edited, scaled, swap

SOAK = (*ALWAYS, "nvlink.error-counters", "soak.load", "soak.thermal", "soak.error-growth")
PAIRS = (*ALWAYS, "scale-up.all-reduce", "scale-out.rail-split")


def site(racks=1, *faults, **keys):
    return small_plan(racks, *faults, simulator={"soak_hours": 1}, **keys)


class CutShort(Edited):
    """Also ends one tray's part of `cut` early, so that `resume` runs that step again."""

    cut = "soak-1-burn"

    def wait(self):
        early = {"r01-t04": Output(Exit(ExitReason.INTERRUPTED, note="job 7 reached its time limit"))}
        return [
            replace(each, outputs=each.outputs | early) if each.step.id.endswith(self.cut) else each
            for each in super().wait()
        ]


def resumed(plan, first, second):
    store = MemoryStore()
    evidence = collect(plan, first, store).evidence
    visits = [*evidence.visits, Visit(2, evidence.last_ended())]
    contents = Contents(plan, Evidence(store, evidence.records.values(), visits))
    run_campaign(contents, second, store, Event())
    return judge(contents)


@pytest.mark.parametrize(
    ("step", "edit", "found"),
    [
        ("soak-1-burn", lambda output: output, set()),
        ("soak-1-burn", swap('"Pass"', '"Fail"'), {"burn"}),
        ("soak-1-burn", swap(r"Not Active(, \d+)$", r"Active\1"), {"thermal"}),
        ("soak-1-burn", lambda output: Output(Exit(ExitReason.EXITED, 139), "", "Segmentation fault"), {"crash"}),
        ("nvlink-errors-after-soak-1", swap(r"(Link 3: .*[Rr]ecovery.*: )0", r"\g<1>9", 1), {"nvlink-errors"}),
    ],
    ids=["nothing", "failed-burn", "throttled", "crash", "counters-since-reset"],
)
def test_what_a_visit_saw_before_it_was_cut_short_stands(step, edit, found):
    plan = site(checks=SOAK)
    results = resumed(plan, CutShort(plan, step, edit, "r01-t03"), SimulatedLauncher(plan))
    assert {code for part, code in punch_list(results) if part.startswith("r01-t03")} == found
    assert (results.verdict.exit_code != 0) == bool(found)


def test_a_rack_keeps_its_pair_tests_when_its_partner_is_drained_for_repair():
    plan = site(2, "thermal:r02-t02/gpu2", checks=(*PAIRS, *SOAK))
    drained = Edited(plan, "slurm/nodes-2", swap(r"r02-t02\|idle\|\S*", "r02-t02|drained|repair"))
    results = resumed(plan, None, drained)
    assert drained.changed
    assert verdicts(results) == {"r01": "accepted", "r02": "rejected"}


def test_a_failed_pair_stands_when_a_rack_joins_and_the_pairs_change():
    plan = site(4, per_unit=4, checks=(*ALWAYS, "scale-out.alltoall"))

    class First(Edited):
        def wait(self):
            drain = swap(r"r01-t02\|idle\|\S*", "r01-t02|drained|repair")
            return [
                replace(each, outputs={host: drain(own) for host, own in each.outputs.items()})
                for each in super().wait()
            ]

    results = resumed(plan, First(plan, r"r02\+r03/alltoall", scaled(0.5)), SimulatedLauncher(plan))
    assert {f.where: f.status for f in results.findings if f.check == "scale-out.alltoall"} == {
        "r01+r02": "pass",
        "r03+r04": "pass",
        "r02+r03": "fail",
        "r02+r04": "pass",
    }


def test_a_soak_does_not_go_on_after_a_reboot():
    plan = site(checks=(*SOAK, "soak.xids"))
    rebooted = Edited(plan, "identity", swap("^boot .*", "boot another"), "r01-t03")
    results = resumed(plan, CutShort(plan, "soak-1-burn", lambda output: output), rebooted)
    assert results.verdict == "incomplete"
    assert any("r01-t03 rebooted" in gap.reason for gap in results.not_tested)
    assert not [step.key for step in results.steps if "soak-2" in step.key or step.key.endswith("burn.2")]


@pytest.mark.parametrize(("rack", "due"), [("r01", "incomplete"), ("r02", "accepted")])
def test_a_rack_that_is_busy_on_a_later_visit_keeps_only_what_it_finished(rack, due):
    plan = site(2, checks=SOAK)
    first = CutShort(plan, "soak-1-burn", lambda output: output)
    first.cut = "r01/soak-1-burn"
    results = resumed(plan, first, Edited(plan, "slurm/nodes-2", swap(rf"({rack}-t..)\|idle", r"\1|allocated")))
    assert verdicts(results)[rack] == due


def test_a_soak_goes_on_past_a_slowdown_that_was_waived():
    plan = site(1, "thermal:r01-t02/gpu2", checks=SOAK)
    waiver = waiver_of("r01-t02/gpu2", judge(collect(plan)))
    assert judge(collect(replace(plan, waivers=(waiver,)))).verdict == "accepted-with-waivers"
