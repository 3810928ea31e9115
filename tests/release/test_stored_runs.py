"""What each release stored opens whole, and work can go on from it. make.py tells the story of these runs."""

import json
import os
import shutil
from datetime import UTC, datetime

import pytest

from tests.release import stored
from tests.release.commands import printed_json, rackcheck, results_of, set_simulator, sign
from tests.support.programs import require
from tests.support.sshd import make_key, public_key

UNDOCUMENTED_KEYS = ("edition", "newer_edition")


@pytest.fixture(scope="module", params=stored.RELEASES, ids=lambda release: release.version)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def sites(release, tmp_path_factory):
    """For the tests that change no run."""
    return release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def hall(sites, tmp_path):
    """A copy of the site to work on, a day after its last run, with its faults repaired."""

    def copy(source, target):
        # Evidence is written once, and is most of the files.
        (os.link if "/evidence/" in source else shutil.copy2)(source, target)

    folder = tmp_path / "hall"
    shutil.copytree(sites / "hall", folder, copy_function=copy, ignore=shutil.ignore_patterns("certificate"))
    set_simulator(folder / "site.toml", start=datetime(2026, 11, 11, 2, tzinfo=UTC), faults=[])
    return folder


@pytest.fixture(scope="module")
def scored(sites, tmp_path_factory):
    """Each run's exit code and results when its evidence is judged again."""
    folder = tmp_path_factory.mktemp("scored")
    codes = {
        name: rackcheck("score", sites / "hall/runs" / name, "--out", folder / name, code=None).code
        for name in stored.FINISHED
    }
    return {name: (code, results_of(folder / name)) for name, code in codes.items()}


@pytest.fixture(scope="module")
def outputs(sites):
    return stored.json_outputs(sites / "hall")


def verify(path, allowed_signers, code=0):
    require("ssh-keygen")
    return rackcheck("verify", path, "--allowed-signers", allowed_signers, code=code).stdout


@pytest.mark.parametrize(
    "path", [*(f"hall/runs/{name}" for name in stored.SIGNED), "hall/certificate", "ethernet/runs/accepted"]
)
def test_what_was_signed_verifies(sites, path):
    assert "Good signature" in verify(sites / path, sites / "allowed_signers")


def test_a_change_to_a_signed_run_is_still_caught(sites, tmp_path):
    run = shutil.copytree(sites / "hall/runs/import", tmp_path / "import")
    next(run.glob("evidence/*/*.out.gz")).write_bytes(b"")
    verify(run, sites / "allowed_signers", code=1)


@pytest.mark.parametrize("name", stored.FINISHED)
def test_judging_a_run_again_gives_the_same_verdicts(release, scored, name):
    code, results = scored[name]
    assert stored.verdicts(results) == release.decided["runs"][name]
    assert code == {"rejected": 1, "incomplete": 3}.get(results["verdict"], 0)


@pytest.mark.parametrize("name", stored.FINISHED)
def test_a_run_gives_its_report(release, sites, tmp_path, name):
    rackcheck("report", sites / "hall/runs" / name, "--out", tmp_path / "report.html")
    assert release.decided["runs"][name]["run"] in (tmp_path / "report.html").read_text()


def test_a_run_gives_its_exports(sites, tmp_path):
    runs, link = sites / "hall/runs", "r02-t03/gpu2/link11"
    rackcheck("report", runs / "rejected", "--csv", "--out", tmp_path / "list.csv")
    assert link in (tmp_path / "list.csv").read_text()
    rackcheck("report", runs / "rejected", "--bundle", link, "--out", tmp_path / "bundle.tar.gz")
    rackcheck("report", runs / "waived", "--rack", "r02", "--out", tmp_path / "r02.html")
    assert "customer@example.com" in (tmp_path / "r02.html").read_text()


def test_the_status_and_history_are_the_same(release, outputs):
    """But for one result that was wrong: a run that was abandoned left the signed racks incomplete."""
    corrected = dict.fromkeys(release.decided["status"], "signed by waived") | {"site": "accepted-with-waivers"}
    assert stored.stages(outputs["status"]) == corrected
    assert stored.listed_runs(outputs["history"]) == release.decided["history"]
    assert [move["reason"] for move in outputs["history"]["baseline_moves"]] == ["New switch firmware"]


def test_json_keeps_its_keys(release, scored, outputs):
    found = {name: stored.key_paths(output) for name, output in outputs.items()}
    found["results.json"] = {path for _, results in scored.values() for path in stored.key_paths(results)}
    keys = [line.split(" ", 1) for line in release.lines_of("json-keys.txt")]
    assert [(name, path) for name, path in keys if path not in found[name] and path not in UNDOCUMENTED_KEYS] == []


def test_every_check_keeps_its_name(sites):
    listed = rackcheck("criteria", "--checks").stdout
    planned = {name for plan in sites.glob("hall/runs/*/plan.json") for name in json.loads(plan.read_text())["checks"]}
    assert [name for name in sorted(planned) if f"`{name}`" not in listed] == []


@pytest.mark.parametrize("site", ["hall/site.toml", *(f"shipped/{name}.toml" for name in stored.GENERATIONS)])
def test_a_pinned_site_still_plans(sites, site):
    assert "all_reduce_perf" in rackcheck("plan", "--site", sites / site).stdout


def test_a_pin_still_refuses_other_criteria(sites, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('criteria = "own.toml"\n' + (sites / "shipped/gb300.toml").read_text())
    (tmp_path / "own.toml").write_text('extends = "gb300"\nmethod.repeats = 1\n')
    assert "pins.criteria" in rackcheck("plan", "--site", site, code=2).stderr


def test_an_unfinished_run_resumes(hall):
    run = hall / "runs/unfinished"
    visits = json.loads((run / "visits.json").read_text())
    (run / "visits.json").write_text(json.dumps(visits | {"site_file": str(hall / "site.toml")}))
    collected = {path: path.read_bytes() for path in run.glob("evidence/*/*")}
    rackcheck("resume", run)
    assert results_of(run)["verdict"] == "accepted"
    assert {path: path.read_bytes() for path in collected} == collected


def test_a_rejected_run_can_be_retested(hall):
    rackcheck("retest", hall / "runs/rejected", "--site", hall / "site.toml", "--out", hall / "runs/again")
    results = results_of(hall / "runs/again")
    assert results["verdict"] == "accepted"
    assert results["retest"]["parent"] == results_of(hall / "runs/rejected")["run"]
    assert any(finding["carried"] for finding in results["findings"])


def test_a_nightly_run_builds_on_the_history(hall):
    site, night = hall / "site.toml", hall / "runs/night-3"
    rackcheck("run", "--site", site, "--profile", "nightly", "--out", night)
    earlier = [results_of(hall / "runs" / name)["run"] for name in ("night-1", "night-2")]
    assert [each["run"] for each in results_of(night)["changes"]["nights"]][:2] == earlier
    assert stored.listed_runs(printed_json("history", "--site", site))[-1] == "night-3 nightly passed"


def test_the_signed_runs_still_give_a_certificate(hall):
    status = printed_json("status", "--site", hall / "site.toml", "--certificate", hall / "certificate")
    assert status["verdict"] == "accepted-with-waivers"


@pytest.mark.parametrize(("path", "signatures"), [("runs/waived", 3), ("certificate", 2)])
def test_a_signature_can_be_added(sites, tmp_path, path, signatures):
    signed, key = shutil.copytree(sites / "hall" / path, tmp_path / "signed"), make_key(tmp_path / "vendor")
    allowed = tmp_path / "allowed_signers"
    allowed.write_text(f"{(sites / 'allowed_signers').read_text()}vendor@example.com {public_key(key)}\n")
    sign(signed, key, "vendor")
    assert verify(signed, allowed).count("Good signature") == signatures
