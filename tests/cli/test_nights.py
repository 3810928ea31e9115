"""Night after night on one simulated site."""

import json
import shutil

import pytest

from rackcheck.store.settings import load_site
from rackcheck.workflows.site.ledger import open_history
from tests.support.cli import findings_of, installed, open_items, rackcheck, results_of
from tests.support.sites import Signers, write_small_site

SCALE_UP = ("--phase", "inventory", "--phase", "nvlink", "--phase", "scale-up")


def night(folder, day, *faults, code=0, simulator=None, **keys):
    start = {"seed": day, "start": f"2027-01-{day:02}T02:00:00Z"}
    site = write_small_site(folder, 2, *faults, simulator=start | (simulator or {}), **keys)
    said = rackcheck("run", "--site", site, "--profile", "nightly", *SCALE_UP, code=code).stdout
    return results_of(folder / said.rpartition("Report: ")[2].strip().removesuffix("/report.html"))


def changes(results):
    return {
        kind: [item["part"] for item in items]
        for kind, items in results["changes"].items()
        if items and kind != "nights"
    }


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accepted")
    site = write_small_site(folder, 2, simulator={"start": "2027-01-01T02:00:00Z"})
    rackcheck("run", "--site", site, "--out", folder / "runs/acceptance")
    Signers(folder).sign(folder / "runs/acceptance")
    return folder


@pytest.fixture
def site(accepted, tmp_path):
    return shutil.copytree(accepted, tmp_path / "site")


def test_a_driver_that_slows_every_rack_is_caught_until_the_baseline_is_moved(site):
    slow, driver = ("rack-slow:r01:0.05", "rack-slow:r02:0.05"), {"driver": "590.48.01"}
    assert changes(night(site, 2)) == {}
    results = night(site, 3, *slow, simulator=driver, code=1)
    assert open_items(results) == [("r01", "regression"), ("r02", "regression")]
    assert "driver 580.173.02 to 590.48.01 on 4 trays" in results["diagnoses"][0]["detail"]
    assert "signed acceptance of 2027-01-01" in results["diagnoses"][0]["detail"]
    assert changes(results) == {"new": ["r01", "r02"]}
    results = night(site, 4, *slow, simulator=driver, code=1)
    assert changes(results) == {"still_open": ["r01", "r02"]}
    rackcheck(
        "history",
        "--site",
        site / "site.toml",
        "--set-baseline",
        site / "runs" / results["run"],
        "--reason",
        "agreed with the vendor",
    )
    assert changes(night(site, 5, *slow, simulator=driver)) == {"accepted": ["r01", "r02"]}

    history = json.loads(rackcheck("history", "--site", site / "site.toml", "--json").stdout)
    assert (len(history["trends"]["r01"]["scale-up.all-reduce"]), history["baseline_moves"][0]["reason"]) == (
        5,
        "agreed with the vendor",
    )
    compared = json.loads(
        rackcheck("compare", site / "runs/acceptance", site / "runs" / results["run"], "--json").stdout
    )
    assert all(-8 < row["change_percent"] < -2 for row in compared["figures"] if row["figure"] == "scale-up.all-reduce")
    assert ("driver", "r[01-02]-t[01-04]") in [(change["what"], change["hosts"]) for change in compared["changes"]]


def test_idle_trays_of_a_busy_rack_are_tested_and_the_rack_becomes_overdue(site):
    busy = ("busy:r02-t01", "drained:r01-t04", "nvlink-down:r01-t04/gpu0/link3")
    results = night(site, 2, *busy, "tray-slow:r02-t03:0.1", code=1)
    assert open_items(results) == [("r02-t03", "tray-slow")]
    assert [item["part"] for item in results["diagnoses"] if item["code"] == "known-issue"] == ["r01-t04"]
    assert any("last tested whole 1.0 days ago" in gap["reason"] for gap in results["not_tested"])
    # A busy tray has proved nothing, so its item stays open.
    assert changes(night(site, 3, "busy:r02", code=1)) == {"still_open": ["r02-t03"]}
    assert set(open_items(night(site, 12, "busy:r02", code=1))) == {("r02", "overdue"), ("r02-t03", "tray-slow")}
    results = night(site, 13, "busy:r02", nightly={"when_overdue": "queue"})
    assert any("--nice" in step["launched"] for step in results["steps"])
    assert changes(results) == {"fixed": ["r02-t03", "r02"]}


def test_the_least_recently_tested_goes_first(site):
    tested = [
        findings_of(night(site, day, nightly={"max_racks": 1}), check="scale-up.all-reduce")[0]["where"]
        for day in (2, 3, 4)
    ]
    assert tested == ["r01", "r02", "r01"]


def test_the_time_budget_ends_the_night_without_an_alert(site):
    results = night(site, 2, nightly={"budget_minutes": 1})
    assert any("budget" in gap["reason"] for gap in results["not_tested"])
    assert findings_of(results, check="nvlink.link-state")
    assert not findings_of(results, check="scale-up.tray-all-reduce")


def test_counts_are_judged_by_their_growth_since_the_last_run(site):
    results = night(site, 2, "old-counters:r01", code=1)
    assert "gained since the last run" in results["diagnoses"][0]["detail"]
    assert night(site, 3, "old-counters:r01")["diagnoses"] == []
    # After a boot there is nothing to measure growth from.
    rebooted = {"replaced": [f"r01-t{number:02}" for number in range(1, 5)]}
    assert [item["status"] for item in night(site, 4, "old-counters:r01", simulator=rebooted)["diagnoses"]] == ["warn"]


def test_five_good_nights_make_a_baseline_which_pruning_spares(tmp_path):
    keep = {"nightly": {"keep_days": 1}}
    for day in range(1, 7):
        night(tmp_path, day, *(["nvlink-down:r01-t01/gpu0/link0"] if day == 2 else []), code=int(day == 2), **keep)
    results = night(tmp_path, 20, "rack-slow:r01:0.05", code=1, **keep)
    assert "first 5 good nights" in " ".join(
        f["message"] for f in findings_of(results, check="regression.scale-up", status="fail")
    )
    assert len(open_history(load_site(tmp_path / "site.toml")).runs()) == 7


def test_the_index_is_made_again_and_simulated_runs_stay_out_of_real_history(site):
    def runs(path):
        return [run["verdict"] for run in json.loads(rackcheck("history", "--site", path, "--json").stdout)["runs"]]

    assert runs(site / "site.toml") == ["accepted"]
    (site / "runs/history.sqlite").write_bytes(b"torn")
    assert runs(site / "site.toml") == ["accepted"]
    text = (site / "site.toml").read_text()
    (site / "real.toml").write_text(text[: text.index("[simulator]")] + text[text.index("[[racks]]") :])
    assert runs(site / "real.toml") == []


def test_a_night_overlaps_no_other_run(site):
    with open_history(load_site(site / "site.toml")).locked():
        assert "another run" in installed("run", "--site", site / "site.toml", "--profile", "nightly", code=2).stderr


def stages(folder):
    status = json.loads(rackcheck("status", "--site", folder / "site.toml", "--json").stdout)
    return [rack["stage"] for rack in status["racks"]]


def test_a_night_withholds_the_certificate_until_another_finds_its_fault_fixed(site):
    night(site, 2, "nvls-off:r01", code=1)
    night(site, 3, "busy:r01", "leak:r01-sw2", code=1)
    night(site, 4, "busy:r01", code=1)
    assert stages(site) == ["rejected", "signed"]
    night(site, 5, simulator={"replaced": ["r02-t02"]})
    rackcheck(
        "run",
        "--site",
        write_small_site(site, simulator={"start": "2027-01-06T02:00:00Z"}),
        "--profile",
        "nightly",
        "--rack",
        "r01",
        "--phase",
        "inventory",
    )
    assert stages(site) == ["signed", "incomplete"]


@pytest.mark.parametrize("profile", ["acceptance", "nightly"])
def test_a_run_that_was_killed_counts_in_the_status(site, profile):
    path = write_small_site(site, 2, "nvlink-down:r02-t02/gpu2/link11", simulator={"start": "2027-01-02T02:00:00Z"})
    rackcheck("run", "--site", path, "--profile", profile, "--phase", "nvlink", "--out", site / "runs/killed", code=1)
    (site / "runs/killed/results.json").unlink()
    assert stages(site) == ["signed", "rejected"]
