"""Today's rules hold for every site, and for the runs that earlier releases stored."""

import gzip
import json
import shutil
import tarfile
from datetime import UTC, datetime

import pytest
import tomlkit

import rackcheck as api
from rackcheck.engine.catalogue import CHECKS
from rackcheck.store.run_folder import RunFolder
from tests.release import stored
from tests.release.commands import printed_json, rackcheck, results_of, set_simulator, sign
from tests.support.cli import open_items
from tests.support.sshd import make_key

LATER = datetime(2026, 11, 20, 2, tzinfo=UTC)


def site_of(release, name, folder):
    release.unpack(folder, name, "allowed_signers")
    set_simulator(folder / name / "site.toml", start=LATER, faults=[])
    return folder / name / "site.toml"


def edit(site, **keys):
    site.write_text(tomlkit.dumps(tomlkit.parse(site.read_text()).unwrap() | keys))


def stages(site):
    return [rack["stage"] for rack in printed_json("status", "--site", site)["racks"]]


def verify(path, folder, code=0):
    return rackcheck("verify", path, "--allowed-signers", folder / "allowed_signers", code=code).stdout


@pytest.mark.parametrize(("release", "name"), [(stored.FIRST, "ethernet"), (stored.SECOND, "first-edition")])
def test_a_site_that_was_on_edition_1_gets_every_check_and_its_leak_stops_the_load(release, name, tmp_path):
    site = site_of(release, name, tmp_path)
    assert stages(site) == ["signed", "signed"]
    set_simulator(site, soak_hours=3, faults=["leak:r01-sw4@0.5"])
    rackcheck("run", "--site", site, "--rack", "r01", "--out", tmp_path / "new", code=1)
    results = results_of(tmp_path / "new")
    assert (open_items(results), results["racks"]["r01"]["loaded_hours"] < 1.5) == ([("r01-sw4", "leak")], True)
    planned = json.loads((tmp_path / "new/plan.json").read_text())["checks"]
    assert planned == [name for name, check in CHECKS.items() if "acceptance" in check.profiles]


def test_an_unfinished_run_of_edition_1_is_watched_for_leaks_when_it_is_resumed(tmp_path):
    run = RunFolder(site_of(stored.FIRST, "hall", tmp_path).parent / "runs/unfinished")
    set_simulator(run.path / "site.toml", soak_hours=3, faults=["leak:r01-sw4@0.5"])
    rackcheck("resume", run.path, code=1)
    results = results_of(run.path)
    assert (open_items(results), results["racks"]["r01"]["loaded_hours"] < 1.5) == ([("r01-sw4", "leak")], True)


def test_a_soak_of_edition_1_goes_on_under_todays_cycle(tmp_path):
    run = site_of(stored.FIRST, "ethernet", tmp_path).parent / "runs/accepted"
    shutil.rmtree(run / "signoff")
    (run / "SHA256SUMS").unlink()
    set_simulator(run / "site.toml", soak_hours=2, faults=["leak:r01-sw4@1"])
    rackcheck("resume", run, code=1)
    assert results_of(run)["racks"]["r02"]["verdict"] == "accepted"
    assert open_items(results_of(run)) == [("r01-sw4", "leak")]


def append_to_evidence(run, step, text):
    """As if the tool had printed it. The stored results stay as the release made them."""
    record, stream = (run / f"evidence/{step}.1{ending}" for ending in (".json", ".out.gz"))
    lines = gzip.decompress(stream.read_bytes()).decode().splitlines(keepends=True)
    last = max(index for index, line in enumerate(lines) if line.startswith(text.partition(" ")[0]))
    content = "".join((*lines[: last + 1], text, *lines[last + 1 :])).encode()
    stream.write_bytes(gzip.compress(content))
    record.write_text(json.dumps(json.loads(record.read_text()) | {"sizes": [len(content), 0]}))


def test_a_fatal_xid_in_a_run_of_the_first_release_reaches_the_status(tmp_path):
    site = site_of(stored.FIRST, "ethernet", tmp_path)
    run = site.parent / "runs/accepted"
    line = "r01-t02: [99999.000000] NVRM: Xid (PCI:0018:06:00): 110, Security fault\n"
    append_to_evidence(run, "r01/kernel-log-after-soak-1", line)
    assert results_of(run)["verdict"] == "accepted"
    assert stages(site) == ["rejected", "signed"]
    assert api.open_run(run).racks == {"r01": "rejected", "r02": "accepted"}
    rackcheck("status", "--site", site, "--certificate", tmp_path / "certificate", code=1)


@pytest.mark.parametrize("step", ["nvlink-errors", "kernel-log"])
def test_a_first_reading_that_was_taken_after_the_load_is_no_pass(tmp_path, step):
    site = site_of(stored.FIRST, "ethernet", tmp_path)
    evidence = site.parent / "runs/accepted/evidence/r01"
    late = json.loads((evidence / f"{step}-after-scale-up-1.1.json").read_text())
    first = json.loads((evidence / f"{step}.1.json").read_text())
    (evidence / f"{step}.1.json").write_text(json.dumps(first | {key: late[key] for key in ("started", "ended")}))
    status = printed_json("status", "--site", site)
    assert [rack["stage"] for rack in status["racks"]] == ["incomplete", "signed"]
    assert "judged again" in status["racks"][0]["lapsed"]["reasons"][0]


def test_losing_the_evidence_of_an_old_failure_does_not_clear_it(tmp_path):
    run = site_of(stored.FIRST, "hall", tmp_path).parent / "runs/rejected"
    shutil.rmtree(run / "evidence")
    assert "r02-t03/gpu2/link11" in [item.part for item in api.open_run(run).results.diagnoses if item.status == "fail"]


def test_each_old_run_is_judged_again_only_once(tmp_path, monkeypatch):
    site = site_of(stored.SECOND, "equipped", tmp_path)
    assert stages(site) == ["signed", "signed"]
    monkeypatch.delattr("rackcheck.workflows.results.judge")
    assert stages(site) == ["signed", "signed"]


def test_checks_that_were_added_since_are_listed_and_unsign_no_rack(tmp_path):
    site = site_of(stored.SECOND, "first-edition", tmp_path)
    status = printed_json("status", "--site", site, "--certificate", tmp_path / "new")
    [added] = [each for each in status["not_examined"] if each["why"] == "added since"]
    assert (status["verdict"], "compute.corruption" in added["reason"]) == ("accepted", True)
    assert "added since" in (tmp_path / "new/report.html").read_text()
    assert "soak.stalls" in printed_json("plan", "--site", site)["limits_since_the_pin"]


def test_a_retest_of_edition_1_runs_the_newer_loads_and_repeats_no_soak_for_them(tmp_path):
    site = site_of(stored.SECOND, "first-edition", tmp_path)
    set_simulator(site, faults=["bit-flips:r02-t01/gpu1"])
    rackcheck("retest", site.parent / "runs/accepted", "--site", site, "--out", tmp_path / "again", code=1)
    results = results_of(tmp_path / "again")
    assert open_items(results) == [("r02-t01/gpu1", "wrong-values")]
    assert "soak" not in results["retest"]["redone"]["r01"]
    assert "soak.power" in [gap["what"] for gap in results["not_tested"] if gap["added_since"]]


@pytest.mark.parametrize("path", ["equipped/runs/accepted", "equipped/certificate", "first-edition/certificate"])
def test_the_further_signatures_of_the_second_release_verify(tmp_path, path):
    stored.SECOND.unpack(tmp_path, path, "allowed_signers")
    assert "Verified" in verify(tmp_path / path, tmp_path)


def test_an_acceptance_that_lacked_pytorch_lapses_until_the_site_says_so(tmp_path):
    site = site_of(stored.SECOND, "no-pytorch", tmp_path)
    run = site.parent / "runs/accepted"
    for path in (run, site.parent / "certificate"):
        said = verify(path, tmp_path, code=1)
        assert "the seal and the signatures hold" in said and "PyTorch cannot be used" in said
    assert stages(site) == ["incomplete", "incomplete"]
    rackcheck("report", run, "--rack", "r01", "--out", tmp_path / "r01.html")
    assert "engineer@example.com" not in (tmp_path / "r01.html").read_text()

    edit(
        site,
        skip=dict.fromkeys(("compute.gemm-*", "compute.corruption", "training", "soak.training"), "No PyTorch here"),
    )
    assert "skip.compute.corruption" in rackcheck("retest", run, "--site", site, code=2).stderr
    rackcheck("criteria", "--site", site, "--pin")
    rackcheck("retest", run, "--site", site, "--out", site.parent / "runs/again")
    assert results_of(site.parent / "runs/again")["retest"]["redone"] == {"r01": [], "r02": []}
    sign(site.parent / "runs/again", make_key(tmp_path / "key"), "engineer")
    rackcheck("status", "--site", site, "--certificate", tmp_path / "new")


def test_a_token_in_an_old_run_reaches_no_new_page_or_case(tmp_path):
    run = site_of(stored.SECOND, "equipped", tmp_path).parent / "runs/accepted"
    assert stored.TOKEN in (run / "report.html").read_text()
    rackcheck("report", run, "--out", tmp_path / "report.html")
    rackcheck("report", run, "--bundle", "r01-t01", "--out", tmp_path / "case.tar.gz")
    rackcheck("score", run, "--out", tmp_path / "scored")
    with tarfile.open(tmp_path / "case.tar.gz") as case:
        texts = [case.extractfile(member).read().decode() for member in case]
    texts += [(tmp_path / name).read_text() for name in ("report.html", "scored/report.html", "scored/results.json")]
    assert not any(stored.TOKEN in text for text in texts)
    assert "NCCL_IB_TIMEOUT=22" in texts[-1]


def test_old_baselines_still_apply_at_a_site_with_a_token(tmp_path):
    site = site_of(stored.SECOND, "equipped", tmp_path)
    old = api.open_run(site.parent / "runs/night-4").findings()
    assert "pass" in set(old.query("check == 'regression.scale-up'")["status"])
    set_simulator(site, faults=["rack-slow:r02:0.06"])
    rackcheck("run", "--site", site, "--profile", "nightly", "--out", tmp_path / "night", code=1)
    assert ("r02", "regression") in open_items(results_of(tmp_path / "night"))
