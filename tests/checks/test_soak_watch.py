"""The soak stresses the rack, watches it in every cycle, and holds it no longer than it must."""

import re
import subprocess
from dataclasses import replace
from datetime import date
from itertools import pairwise
from threading import Event

import pytest

from rackcheck.engine.catalogue import CHECKS
from rackcheck.engine.judge import Contents, judge, judge_with_work_left
from rackcheck.engine.runner import run_campaign
from rackcheck.model.step import Exit, ExitReason, Output, Visit
from rackcheck.model.waiver import Waiver, WaiverKey
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.store.memory import MemoryStore
from rackcheck.tools import fingerprint
from tests.support.cli import findings_of, rackcheck, results_of
from tests.support.simulation import START, collect, punch_list, small_plan, verdicts
from tests.support.site_life import SiteLife
from tests.support.tampering import ALWAYS, Edited, swap

SOAK = (
    *ALWAYS,
    *("inventory.gpus", "nvlink.error-counters", "links.error-counters", "links.physical"),
    "preflight.bmc-leak",
    *(name for name in CHECKS if name.startswith("soak.") and name not in ("soak.drift", "soak.bmc-events")),
)
LINK, GPU, NIC = "r01-t03/gpu2/link11", "r01-t03/gpu2", "r01-t03/nic1"


def site(*faults, racks=1, hours=3, traits=(), **keys):
    return small_plan(racks, *faults, checks=SOAK, simulator={"soak_hours": hours, "traits": list(traits)}, **keys)


def soak(*faults, edit=None, **keys):
    plan = site(*faults, **keys)
    return judge(collect(plan, Edited(plan, *edit) if edit else None))


def bad(results):
    return [(f.check, f.where, f.status) for f in results.findings if f.status in ("fail", "error")]


def test_a_healthy_soak_is_mostly_under_power_and_reads_in_full_only_at_its_ends():
    results = soak()
    [trace] = results.soak
    assert (results.verdict, trace.powered_hours / trace.hours > 0.7) == ("accepted", True)
    assert sum("nvlink-errors" in step.key for step in results.steps) == 3
    burn = next(step.launched for step in results.steps if step.key.endswith("soak-1-burn.1"))
    assert "-r diagnostic,targeted_power" in burn and "test_duration=600" in burn and "target_power=1399" in burn
    rack = results.racks["r01"]
    assert 3 < rack.loaded_hours < rack.held_hours < 1.02 * rack.loaded_hours


def test_a_fault_at_hour_9_of_24_has_its_time_and_frees_its_rack_while_the_other_goes_on():
    results = soak(f"nvlink-errors:{LINK}@9", racks=2, hours=24)
    [found] = [f for f in results.findings if f.status == "fail"]
    assert (found.where, 9 <= found.soak_hours < 9.8) == (LINK, True)
    assert f"first seen {found.soak_hours:.3g} h into the soak" in found.message
    assert verdicts(results) == {"r01": "rejected", "r02": "accepted"}
    assert results.racks["r01"].held_hours < 10 < 24 < results.racks["r02"].held_hours


@pytest.mark.parametrize(
    ("fault", "check", "part"),
    [
        ("leak:r01-sw2", "soak.health", "r01-sw2"),
        (f"gpu-missing:{GPU}", "soak.xids", GPU),
        (f"thermal:{GPU}", "soak.thermal", GPU),
        (f"burn-fails:{GPU}", "soak.load", GPU),
        (f"nic-slow:{NIC}", "soak.nics", NIC),
        (f"nic-ber:{NIC}", "soak.error-growth", NIC),
        ("stalls:r01", "soak.load", "r01"),
    ],
)
def test_each_fault_ends_the_load_within_a_cycle(fault, check, part):
    results = soak(f"{fault}@1.2", hours=3)
    found = next(f for f in results.findings if (f.check, f.where, f.status) == (check, part, "fail"))
    assert 1.2 <= found.soak_hours < 2.2 and results.racks["r01"].loaded_hours < 2.3


def test_a_leak_in_a_compute_tray_ends_the_load_and_the_trays_power_is_recorded():
    results = soak("tray-leak:r01-t03@1.2", bmcs=True)
    assert (punch_list(results), results.racks["r01"].loaded_hours < 2) == ([("r01-t03", "leak")], True)
    [power] = [each for each in results.figures if each.name == "soak.tray-power"]
    assert len(power.samples) > 1 and min(power.samples) > 16


def test_a_leak_ends_the_load_though_the_gates_are_lifted():
    assert soak("leak:r01-sw2@0.2", keep_going=True).racks["r01"].loaded_hours < 1


def test_an_optic_that_flaps_early_is_told_at_once_and_does_not_end_the_soak():
    plan, store, told = site(f"nic-ber:{NIC}@0.2", hours=4), MemoryStore(), []
    contents, launcher = Contents(plan, Evidence(store, [], [Visit(1, plan.scope.started)])), SimulatedLauncher(plan)

    def progress(running, settled):
        told.extend((launcher.now() - plan.scope.started).seconds / 3600 for each in settled if each.provisional)

    run_campaign(contents, launcher, store, Event(), progress)
    results = judge(contents)
    assert told[0] < 1 and results.racks["r01"].loaded_hours > 4
    assert {f.soak_hours < 1 for f in results.findings if f.status == "fail"} == {True}


def idle_but_for_one_sample(output):
    kept = iter([True])
    return replace(
        output,
        stdout=re.sub(
            r"(?m)^(rackcheck-sample 2,[^,]*),[^,]*",
            lambda m: m[0] if next(kept, False) else f"{m[1]}, 180.0",
            output.stdout,
        ),
    )


@pytest.mark.parametrize("edit", [swap(r"^(rackcheck-sample 2,[^,]*),[^,]*", r"\1, 550.0"), idle_but_for_one_sample])
def test_a_gpu_that_was_not_near_its_limit_does_not_pass(edit):
    assert bad(soak(edit=("-burn", edit, "r01-t03"))) == [("soak.power", GPU, "error")]


def test_a_gpu_that_the_burn_leaves_at_a_low_power_ends_the_soak():
    assert punch_list(soak(f"underpowered:{GPU}")) == [(GPU, "underpowered")]


def test_a_capped_site_is_judged_by_its_own_limit():
    assert soak(gpu_power_cap_watts=500, hours=0.5).verdict == "accepted"


def test_the_power_of_a_rack_is_summed_by_the_time_of_the_samples():
    def in_turns(output):
        """Each GPU peaks in another sample."""
        numbers = iter(range(10**6))

        def sample(found):
            number = next(numbers)
            return f"{found[1]}, {1400 if number // 4 == number % 4 else 1000}"

        return replace(output, stdout=re.sub(r"(?m)^(rackcheck-sample \d,[^,]*),[^,]*", sample, output.stdout))

    [trace] = soak(edit=("-burn", in_turns), hours=0.5).soak
    assert max(point.power_kw or 0 for point in trace.points) == 4 * (1.4 + 3 * 1.0)


@pytest.mark.parametrize("status", ["Skip", "Warn", "Fail"])
def test_a_dcgm_test_that_gives_no_reason_neither_passes_nor_rejects(status):
    edit = swap(r'(?s)("name": "targeted_power".*?)"Pass"', rf'\1"{status}"', 1)
    results = soak(edit=("soak-1-burn", edit, "r01-t03"), hours=1)
    assert (results.verdict, results.racks["r01"].loaded_hours < 1) == ("incomplete", True)


def test_a_few_stalls_are_shown_though_the_floor_is_cleared():
    def one_slow_row(output):
        row = re.search(r"(?m)^ *\d+ +\d+ +float.*", output.stdout)[0]
        cells = [f"{float(cell) / 4:.2f}" if index in (6, 7) else cell for index, cell in enumerate(row.split())]
        return replace(output, stdout=output.stdout.replace(row, " ".join(cells), 1))

    results = soak(edit=("soak-1-all", one_slow_row), hours=1)
    assert (results.verdict, [item.code for item in results.diagnoses]) == ("accepted", ["stall"])
    assert len(results.soak[0].stalls) == 1


@pytest.mark.parametrize(("cycles", "verdict"), [("1$", "accepted"), ("[12]$", "accepted"), ("2", "incomplete")])
def test_a_switch_tray_that_misses_a_reading_is_asked_again(cycles, verdict):
    silent = Output(Exit(ExitReason.NOT_STARTED, note="no answer"))
    plan = site(hours=1)
    results, work_left = judge_with_work_left(
        collect(plan, Edited(plan, f"health-soak-{cycles}", lambda _: silent, "r01-sw2"))
    )
    assert results.verdict == verdict
    assert work_left or verdict == "accepted"


def test_a_site_can_cap_how_many_racks_burn_at_once():
    results = soak(racks=3, hours=0.5, soak={"max_burning_racks": 1})
    burns = sorted((step.started.timestamp(), step.seconds) for step in results.steps if "-burn." in step.key)
    assert results.verdict == "accepted" and all(a + seconds <= b + 0.1 for (a, seconds), (b, _) in pairwise(burns))


def test_a_rack_whose_repair_would_void_the_soak_is_not_soaked_unless_told():
    def hours(**keys):
        plan = small_plan(1, "version-skew:r01-t03", checks=(*SOAK, "inventory.versions"), **keys)
        return judge(collect(plan)).racks["r01"].loaded_hours

    assert hours() == 0 < hours(keep_going=True)


def test_a_rack_with_a_bad_cable_soaks_and_its_retest_owes_and_takes_only_what_it_must(tmp_path):
    life = SiteLife(tmp_path)
    run = life.now(f"nic-ber:{NIC}").run(code=1)
    assert results_of(run)["racks"]["r01"]["phases"]["soak"] == "warn"
    retest = life.now().retest(run)
    assert results_of(retest)["retest"]["redone"]["r01"] == ["links", "scale-out", "training"]
    assert "mean time between failures" in life.said.stdout

    untouched = results_of(life.retest(retest))
    assert [rack["held_hours"] for rack in untouched["racks"].values()] == [0, 0]
    swapped = results_of(life.now(simulator={"replaced": ["r02-t01"]}).retest(retest))
    assert swapped["racks"]["r02"]["loaded_hours"] > 0.1


@pytest.mark.parametrize(("fault", "part"), [("unreachable:r01-t04", "r01-t04"), (f"gpu-missing:{GPU}", GPU)])
def test_with_one_tray_waived_as_missing_the_others_are_soaked(tmp_path, fault, part):
    def state(*faults):
        life.now(*faults)
        criteria = tmp_path / "small.toml"
        criteria.write_text(criteria.read_text().replace("floors_from_trays = 4", "floors_from_trays = 3"))
        return life

    life = SiteLife(tmp_path)
    run = state(fault).run(code=None)
    assert "without that tray" in life.waive(run, part, code=0).stdout
    rackcheck("resume", run)
    results = results_of(run)
    assert results["verdict"] == "accepted-with-waivers"
    assert findings_of(results, check="soak.load", where="r01", status="pass")
    assert all(part[:7] not in step["launched"] for step in results["steps"] if "/soak-1-" in step["key"])
    # Once it is back, the rack is due again, and the waiver leaves nothing out.
    state().run("--profile", "quick", "--phase", "inventory", "--phase", "nvlink")
    assert life.stages() == ["incomplete", "accepted"]
    retest = results_of(life.retest(run, "--rack", "r01", "--partner", "r02"))
    assert (retest["verdict"], retest["retest"]["soak_hours"]) == ("accepted", {"r01": 0.1})


def waived(plan, contents):
    """The plan, with every failure and error of a run waived."""
    keys = tuple(WaiverKey.of(f) for f in judge(contents).findings if f.status in ("fail", "error"))
    return replace(plan, waivers=(Waiver("r01", None, "agreed", "the customer", date.max, START, (), keys),))


def test_a_counted_slowdown_in_dcgm_hides_no_later_failure_of_the_same_gpu():
    results = soak("burn-fails:r01-t03/gpu0@1.2", traits=["cool-thermal-counter"])
    assert (results.verdict, 1 < results.racks["r01"].loaded_hours < 2) == ("rejected", True)


@pytest.mark.parametrize(
    ("checks", "first", "later"),
    [
        ((), f"nic-slow:{NIC}:0.15@0.1", f"nic-down:{NIC}@1.2"),
        (("links.bandwidth",), f"nic-slow:{NIC}:0.15", f"nic-down:{NIC}@1.2"),
        (("scale-up.all-reduce", "scale-up.alltoall"), "rack-slow:r01:0.25", "tray-slow:r01-t03:0.6@0.1"),
        ((), f"nvlink-errors:{LINK}@0.1", "busy:r01@99"),
    ],
)
def test_a_waiver_lets_the_soak_go_on_and_covers_nothing_worse_in_it(checks, first, later):
    def plan(*faults):
        return small_plan(1, *faults, checks=(*SOAK, *checks), simulator={"soak_hours": 3})

    assert judge(collect(waived(plan(first, later), collect(plan(first))))).verdict == "rejected"
    if "errors" not in first:
        assert judge(collect(waived(plan(first), collect(plan(first))))).verdict == "accepted-with-waivers"


def with_waived_nics(slow, *faults, edit=None):
    def plan(*more):
        faults = (f"nic-slow:{nic}:0.15" for nic in slow)
        return small_plan(1, *faults, *more, checks=(*SOAK, "links.bandwidth"), simulator={"soak_hours": 1})

    excused = waived(plan(*faults), collect(replace(plan(), scope=replace(plan().scope, keep_going=True))))
    return judge(collect(excused, Edited(excused, *edit) if edit else None))


@pytest.mark.parametrize("tray", ["r01-t01", "r01-t02", "r01-t03"])
def test_a_nic_that_is_waived_as_slow_hides_no_flow_that_breaks(tray):
    aborts = swap(r"(?s)(== \S+ client.*?== exit )0", r"\g<1>1")
    results = with_waived_nics([NIC], edit=("bandwidth-soak-1", aborts, tray))
    assert any(check == "soak.nics" and where.endswith("/nic1") for check, where, _ in bad(results))


@pytest.mark.parametrize("tray", ["r01-t02", "r01-t03"])
def test_nor_does_one_that_was_waived_for_slowing_in_the_soak(tray):
    plan, aborts = site(f"nic-slow:{NIC}:0.15@0.1"), swap(r"(?s)(== 0002\S+ client.*?== exit )0", r"\g<1>1")
    excused = waived(plan, collect(plan))
    results = judge(collect(excused, Edited(excused, "bandwidth-soak-2", aborts, tray)))
    assert bad(results) == [("soak.nics", f"{tray}/nic1", "error")]


@pytest.mark.parametrize(("step", "host"), [("nvlink-errors-before-soak", "r01-t02"), ("soak", None)])
def test_a_soak_whose_first_readings_went_unanswered_waits_for_a_resume(step, host):
    plan, silent = site(hours=1), Output(Exit(ExitReason.NOT_STARTED, note="no answer"))
    contents = collect(plan, Edited(plan, step, lambda output: silent, host))
    results, work_left = judge_with_work_left(contents)
    assert (results.verdict, results.racks["r01"].loaded_hours, work_left) == ("incomplete", 0, True)
    first = contents.evidence
    first.visits = (*first.visits, Visit(2, first.last_ended()))
    run_campaign(contents, SimulatedLauncher(plan, first.records.values()), first.source, Event())
    assert judge(contents).verdict == "accepted"


def test_a_nic_between_two_slow_ones_is_listed_as_not_tested_and_fails_if_it_is_slower_still():
    slow = ["r01-t02/nic1", "r01-t04/nic1"]
    results = with_waived_nics(slow)
    assert results.verdict == "accepted-with-waivers"
    assert f"the rate of {NIC} in the soak" in [each.what for each in results.not_tested]
    assert ("soak.nics", NIC, "fail") in bad(with_waived_nics(slow, f"nic-slow:{NIC}:0.6@0.1"))


@pytest.mark.parametrize(("faults", "verdict"), [((), "accepted"), ((f"nic-slow:{NIC}@1.2",), "rejected")])
def test_a_later_visit_that_finds_the_rack_in_use_keeps_its_whole_soak(faults, verdict):
    plan, silent = site(*faults, hours=2), Output(Exit(ExitReason.NOT_STARTED, note="no answer"))
    first = collect(plan, Edited(plan, "health-soak-1$", lambda output: silent, "r01-sw2")).evidence
    visits = [*first.visits, Visit(2, first.last_ended())]
    contents = Contents(plan, Evidence(first.source, first.records.values(), visits))
    run_campaign(contents, SimulatedLauncher(site("busy:r01"), first.records.values()), first.source, Event())
    assert judge(contents).verdict == verdict


def test_a_leak_that_a_resume_finds_stops_the_loads_and_costs_the_partner_nothing():
    def plan(*faults):
        return small_plan(
            2, *faults, checks=(*SOAK, "preflight.leak", "scale-out.rail-split"), simulator={"soak_hours": 1}
        )

    whole = collect(plan()).evidence
    kept = [
        each for each in whole.records.values() if "soak-2" not in each.step.id and "after-soak" not in each.step.id
    ]
    contents = Contents(plan(), Evidence(whole.source, kept, [*whole.visits, Visit(2, whole.last_ended())]))
    run_campaign(contents, SimulatedLauncher(plan("leak:r02-sw2"), kept), whole.source, Event())
    later = [each.step for each in contents.evidence.records.values() if each.visit == 2 and each.step.kind.is_load]
    assert {step.hosts[0] for step in later} == {"r01-t01"}
    assert verdicts(judge(contents)) == {"r01": "accepted", "r02": "rejected"}


def test_bringup_burns_long_enough_to_show_a_cooling_fault():
    results = judge(collect(small_plan(1, f"thermal:{GPU}", checks=("compute.burn",), profile="bringup")))
    assert punch_list(results) == [(GPU, "thermal")]


def test_the_fingerprint_changes_with_the_lines_that_count_and_with_a_failure():
    def sums(*argv):
        command = fingerprint.argv({"nvlink": fingerprint.Lines(argv, "Link [0-9]+:", "Tx bytes")})
        return fingerprint.parse(subprocess.run(command, capture_output=True, text=True, check=True).stdout).sums

    def counters(sent, errors, code=0):
        return sums("sh", "-c", f"echo 'Link 0: Tx bytes: {sent}'; echo 'Link 0: Symbol Errors: {errors}'; exit {code}")

    assert counters(1, 0) == counters(2, 0)
    assert len({each["nvlink"] for each in (counters(1, 0), counters(1, 1), counters(1, 0, code=9))}) == 3


def test_a_gpu_that_is_low_in_the_steered_half_is_found_though_all_are_low_in_the_first():
    results = soak(f"underpowered:{GPU}", traits=["dcgm-uneven-power"], hours=1)
    assert punch_list(results) == [(GPU, "underpowered")]


def test_a_capped_gpu_does_not_lower_the_others_power_target():
    results = soak(f"gpu-capped:{GPU}:0.5", hours=0.5, skip={"soak.training": "It would straggle"})
    assert "target_power=1399" in next(step.launched for step in results.steps if step.key.endswith("-burn.1"))
