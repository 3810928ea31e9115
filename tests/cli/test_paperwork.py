"""Waiving uses the summaries that a run stored, and signing makes them again. Neither may change a result."""

import gzip
import os
import pickle
import re
import shutil
import sqlite3
import subprocess
import zlib

import pytest

from rackcheck.engine.judge import judge
from rackcheck.sdk import summaries
from rackcheck.store import files
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows import results as run_results
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.results import SUMMARIES, judge_folder, on_every_core, open_contents
from rackcheck.workflows.sign import verify
from tests.support.cli import rackcheck, results_of
from tests.support.sites import Signers, write_small_site

GATING, IN_THE_SOAK = "r01-t02/gpu2/link11", "r02-t03/gpu1"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paperwork")
    site = write_small_site(folder, 2, f"nvlink-down:{GATING}", f"thermal:{IN_THE_SOAK}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "MEMORY_BYTES", 0)
        rackcheck("run", "--site", site, "--out", folder / "run", code=1)
    return folder / "run"


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def steps_read(monkeypatch):
    """The load steps, and the large readings on either side of the soak, whose output this process has opened."""
    read, outputs = [], RunFolder.outputs

    def noting(folder, record):
        is_large = re.search("(nvlink-errors|gpu-query)-(before|after)-soak", record.step.id)
        read.extend([record.step.id] * bool(record.step.kind.is_load or is_large))
        return outputs(folder, record)

    monkeypatch.setattr(RunFolder, "outputs", noting)
    return read


def waive(run, part, code=0):
    why = ("--reason", "agreed", "--approver", "A. Customer", "--expires", "2099-01-01")
    return rackcheck("waive", run, "--part", part, *why, code=code)


def assert_as_judged_afresh(run):
    assert (run / "results.json").read_bytes() == files.to_json(judge_folder(RunFolder(run)))


def test_waivers_that_open_gates_give_the_results_of_judging_without_reading_the_soak(run, steps_read, tmp_path):
    before = results_of(run)["findings"]
    for part in (GATING, IN_THE_SOAK):
        assert "can now run" in waive(run, part).stdout
        assert not [step for step in steps_read if "/soak-1-" in step or "/tray-" in step or "-soak" in step]
        assert_as_judged_afresh(run)
        assert [step for step in steps_read if "/soak-1-" in step]
        steps_read.clear()
    gated = [
        sum(f["status"] == "skipped" and "not whole" in f["message"] for f in own)
        for own in (before, results_of(run)["findings"])
    ]
    assert gated[0] > gated[1]
    signers = Signers(tmp_path)
    signers.sign(run)
    assert not (run / SUMMARIES).exists()
    assert "Verified" in signers.verify(run)


@pytest.mark.parametrize("spoiled", ["evidence/r02/soak-1-burn.1.out.gz", SUMMARIES])
def test_the_cache_is_not_used_once_it_or_the_evidence_has_changed(run, spoiled):
    (run / spoiled).write_bytes(gzip.compress(b"not what was there\n"))
    waive(run, GATING)
    assert_as_judged_afresh(run)


def test_a_summary_that_would_run_code_is_not_loaded(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    with sqlite3.connect(run / SUMMARIES) as file:
        assert file.execute("UPDATE summaries SET content = ?", [zlib.compress(pickle.dumps(Trap()))]).rowcount
    waive(run, GATING)
    assert not (tmp_path / "sprung").exists()
    assert_as_judged_afresh(run)


def test_every_stored_summary_loads(run):
    read = []
    contents = open_contents(RunFolder(run), keeping_summaries=True)
    with pytest.MonkeyPatch.context() as patch:
        summarise = summaries.Reader.summarise
        patch.setattr(summaries.Reader, "summarise", lambda *given: read.append(given[0]) or summarise(*given))
        judge(contents)
    assert [reader.parse for reader in read if reader.is_a_tools] == []


def test_workers_summarise_the_steps_and_change_no_result(run, monkeypatch, steps_read):
    monkeypatch.setattr(run_results, "BYTES_FOR_A_WORKER", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    shares, observer, contents = [], Observer(), open_contents(RunFolder(run))
    observer.working = lambda what, share: shares.append(share)
    with on_every_core(contents, observer):
        results = judge(contents)
    assert files.to_json(results) == (run / "results.json").read_bytes()
    assert not [step for step in steps_read if "nvlink-errors" in step or "tray-" in step]
    assert shares == sorted(shares) != []


def test_the_page_that_is_sealed_is_the_one_that_the_results_give(run, tmp_path):
    report, signers = (run / "report.html").read_text(), Signers(tmp_path)
    (run / "report.html").write_text("edited")
    for role in ("engineer", "customer"):
        signers.sign(run, role)
    sealed = (run / "report.html").read_text()
    assert sealed.partition("</header>")[2] == report.partition("</header>")[2]
    assert 'href="signoff/01-engineer.html"' in sealed
    assert all(f"{role}@example.com" in (run / "signoff/02-customer.html").read_text() for role in signers.keys)
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=run, check=True)
    assert "Verified" in signers.verify(run)


def test_mistakes_are_refused_before_any_evidence_is_judged(run, tmp_path, monkeypatch, steps_read):
    monkeypatch.setattr(verify, "judge", None)
    assert "needs a waiver" in waive(run, "r01-t04", code=2).stderr
    signers = Signers(tmp_path)
    signers.keys["customer"] = run / "site.toml"
    assert "could not sign" in signers.sign(run, "customer", code=2).stderr
    (run / "link").symlink_to("site.toml")
    assert "only plain files" in signers.sign(run, code=2).stderr
    assert steps_read == []
