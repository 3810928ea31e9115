"""A leak stops the load under every setting, and so do leak sensors that cannot be read."""

from threading import Event

import pytest

from rackcheck.engine.judge import Contents, judge
from rackcheck.engine.runner import run_campaign
from rackcheck.model.profile import Profile
from rackcheck.model.step import Exit, ExitReason, Output, Visit
from rackcheck.report.html import page
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.tools import nvos
from tests.support.cli import rackcheck, results_of
from tests.support.simulation import collect, punch_list, small_plan, small_run
from tests.support.sites import write_small_site
from tests.support.tampering import Edited

UNKNOWN, SILENT = "switch-health-unknown:r01-sw4", Output(Exit(ExitReason.NOT_STARTED, note="no answer"))
LONG = {"simulator": {"soak_hours": 3}}
RISK = {"risks": {"unwatched_leaks": "The hall has its own detectors"}}


def loaded_hours(results):
    return results.racks["r01"].loaded_hours


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"keep_going": True},
        {"phases": ["soak"]},
        {"skip": dict.fromkeys(("preflight", "soak.health", "nvlink.switch-*", "*.bmc-*"), "Not needed")},
        {"skip": {"soak.[!l]*": "Not needed"}},
        {"tools": {"burn": ["gpu-burn"]}},
        {"kubernetes": {"namespace": "a", "image": "b"}},
        RISK,
    ],
    ids=str,
)
@pytest.mark.parametrize("leak", ["leak:r01-sw4", "tray-leak:r01-t03"])
def test_a_leak_that_starts_in_the_soak_stops_it(setting, leak):
    results = small_run(1, f"{leak}@0.5", bmcs=leak.startswith("tray"), **LONG, **setting)
    assert (results.verdict, results.diagnoses[0].code, loaded_hours(results) < 1.5) == ("rejected", "leak", True)


def test_a_site_file_that_names_an_edition_opens_and_turns_nothing_off(tmp_path):
    site = write_small_site(tmp_path, 1, "leak:r01-sw4@0.5", edition=1, format=1, **LONG)
    (tmp_path / "small.toml").write_text("edition = 1\n" + (tmp_path / "small.toml").read_text())
    rackcheck("run", "--site", site, "--out", tmp_path / "run", code=1)
    assert results_of(tmp_path / "run")["racks"]["r01"]["loaded_hours"] < 1.5


@pytest.mark.parametrize(
    "setting", [{"profile": each} for each in Profile if each != "service"] + [{"keep_going": True}], ids=str
)
def test_switch_health_in_an_unknown_shape_keeps_the_rack_from_any_load(setting):
    results = small_run(1, UNKNOWN, "leak:r01-sw4", skip={"nvlink.switch-*": "Not needed"}, **setting)
    assert (results.verdict, punch_list(results)) == ("incomplete", [("r01", "leaks-unwatched")])
    assert loaded_hours(results) == 0


@pytest.mark.parametrize(
    "text",
    [
        '{"status": "OK", "issues": {}, "leakage": {"sensor1": "wet"}}',
        '{"status": "Not OK", "health-issues": {"LEAKAGE-1": "detected"}}',
    ],
)
def test_a_leak_in_a_place_that_is_not_known_is_not_read_as_health(text):
    assert nvos.parse_health(text).problems


def test_no_waiver_gets_round_it(tmp_path):
    run = tmp_path / "run"
    rackcheck("run", "--site", write_small_site(tmp_path, 1, UNKNOWN), "--out", run, code=3)
    why = ("--reason", "agreed", "--approver", "me", "--expires", "2099-01-01", "--output-read")
    for part in ("r01-sw4", "r01"):
        rackcheck("waive", run, "--part", part, *why, code=None)
    rackcheck("resume", run, code=3)
    assert results_of(run)["racks"]["r01"]["loaded_hours"] == 0


def test_a_site_that_names_the_risk_is_loaded_and_its_first_screen_says_so():
    results = small_run(1, UNKNOWN, skip={"nvlink.switch-health": "Not understood"}, **RISK)
    first_screen = page.render(results, {}).partition("</header>")[0]
    assert results.verdict == "accepted"
    assert "Leaks were not watched" in first_screen and "its own detectors" in first_screen
    assert "Leaks were not watched" in page.render(results, {}, rack="r01").partition("</section>")[0]
    assert "Leaks were not watched" not in page.render(small_run(1, **RISK), {})


def test_a_tenant_with_no_sensors_is_loaded_and_told_the_same():
    results = small_run(1, switch_access=False, racks=[{"name": "r01", "nodes": "r01-t[01-04]"}])
    assert (results.verdict, "Leaks were not watched" in page.render(results, {})) == ("accepted", True)


def test_a_switch_trays_bmc_watches_in_its_place():
    results = small_run(1, UNKNOWN, "leak:r01-sw4@0.5", bmcs=True, **LONG)
    assert (results.diagnoses[0].code, 0.5 < loaded_hours(results) < 1.5) == ("leak", True)


def test_sensors_that_stop_making_sense_in_the_soak_end_it():
    results = small_run(1, f"{UNKNOWN}@0.5", "leak:r01-sw4@0.5", **LONG)
    assert (results.verdict, loaded_hours(results) < 1.5) == ("incomplete", True)
    assert ("r01", "leaks-unwatched") in punch_list(results)


@pytest.mark.parametrize("steps", ["bmc-watch-soak-1", "bmc-(state|watch)-after-compute"])
def test_a_bmc_that_falls_silent_stops_the_load_until_the_run_is_resumed(steps):
    plan = small_plan(1, bmcs=True, **LONG)
    first = collect(plan, Edited(plan, steps, lambda output: SILENT, "r01-t02"))
    assert (judge(first).verdict, loaded_hours(judge(first)) < 1.5) == ("incomplete", True)
    evidence = first.evidence
    visits = [*evidence.visits, Visit(2, evidence.last_ended())]
    second = Contents(plan, Evidence(evidence.source, evidence.records.values(), visits))
    run_campaign(second, SimulatedLauncher(plan, evidence.records.values()), evidence.source, Event())
    assert (judge(second).verdict, loaded_hours(judge(second)) < 4.5) == ("accepted", True)


def test_a_bmc_that_restarts_costs_the_soak_only_minutes():
    plan = small_plan(1, bmcs=True, **LONG)
    launcher = Edited(plan, "bmc-watch-soak-1(-again-1-[123])?$", lambda output: SILENT, "r01-t02")
    assert judge(collect(plan, launcher)).verdict == "accepted"
