"""Waiving, signing and verifying take short cuts. None may change a result."""

import gzip
import multiprocessing
import os
import re
import shutil
import subprocess

import pytest
from jinja2 import Environment

from harness.checks.soak import stored
from harness.engine import read_ahead
from harness.engine.judge import judge
from harness.report import markup, page
from harness.store import files
from harness.store.run_folder import RunFolder
from harness.workflows import judge_again, kept_readings, sign
from harness.workflows import waive as waiving
from harness.workflows.meanwhile import meanwhile
from harness.workflows.observer import Observer
from harness.workflows.results import judge_folder, open_contents
from tests.support.cli import rackcheck, results_of
from tests.support.sites import Signers, write_small_site

GATING, IN_THE_SOAK = "r01-t02/gpu2/link11", "r02-t03/gpu1"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paperwork")
    site = write_small_site(folder, 2, f"nvlink-down:{GATING}", f"thermal:{IN_THE_SOAK}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kept_readings, "WORTH_KEEPING_BYTES", 0)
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
        read.extend([record.step.id] * bool(record.step.via.is_load or is_large))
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
    assert not (run / kept_readings.FILE).exists()
    assert "Verified" in signers.verify(run)


@pytest.mark.parametrize("spoiled", ["evidence/r02/soak-1-burn.1.out.gz", kept_readings.FILE])
def test_the_cache_is_not_used_once_it_or_the_evidence_has_changed(run, spoiled):
    (run / spoiled).write_bytes(gzip.compress(b"not what was there\n"))
    waive(run, GATING)
    assert_as_judged_afresh(run)


@pytest.mark.parametrize(("faults", "code"), [((), 0), ((f"nvlink-down:{GATING}", "nic-ber:r02-t01/nic1"), 1)])
def test_workers_read_the_loads_and_change_no_result(tmp_path, monkeypatch, steps_read, faults, code):
    rackcheck("run", "--site", write_small_site(tmp_path, 2, *faults), "--out", tmp_path / "run", code=code)
    monkeypatch.setattr(read_ahead, "WORTH_A_FORK_BYTES", 0)
    monkeypatch.setattr(read_ahead, "cores", lambda: 2)
    monkeypatch.setattr(stored, "CYCLES_A_PIECE", 1)
    assert list((tmp_path / "run/evidence").glob("*/soak-2-burn.1.json"))
    shares, observer = [], Observer()
    observer.working = lambda what, share: shares.append(share)
    steps_read.clear()
    results = judge(open_contents(RunFolder(tmp_path / "run"), observer))
    assert files.to_json(results) == (tmp_path / "run/results.json").read_bytes()
    assert steps_read
    assert not [step for step in steps_read if "soak" in step]
    assert (shares == sorted(shares), shares[0], shares[-1] > 0.99) == (True, 0, True)


def test_templates_compiled_on_another_core_give_the_same_report(run, monkeypatch):
    def forget_the_templates():
        markup._environment.cache_clear()
        markup._bytecode.clear()

    compiled_here, compile_source = [], Environment.compile

    def noting(environment, source, name, *more):
        compiled_here.append(name)
        return compile_source(environment, source, name, *more)

    monkeypatch.setattr(waiving, "LARGE_RUN_STEPS", 0)
    monkeypatch.setattr(Environment, "compile", noting)
    forget_the_templates()
    waive(run, GATING)
    assert compiled_here == []
    forget_the_templates()
    assert (run / "report.html").read_text() == page.render(RunFolder(run).results(), files.runbooks())
    assert compiled_here


def test_pages_and_digests_made_on_another_core_are_the_ones_that_are_sealed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sign, "LARGE_RUN_STEPS", 0)
    report, signers = (run / "report.html").read_text(), Signers(tmp_path)
    (run / "report.html").write_text("edited")
    for role in ("engineer", "customer"):
        signers.sign(run, role)
    assert (run / "report.html").read_text() == report
    assert all(f"{role}@example.com" in (run / "signoff/02-customer.html").read_text() for role in signers.keys)
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=run, check=True)
    assert "Verified" in signers.verify(run)


@pytest.mark.parametrize("worth_a_fork", [False, True])
def test_work_on_another_core_gives_its_result_or_its_error_and_leaves_no_process(worth_a_fork):
    with meanwhile(os.getpid, worth_a_fork) as result:
        assert (result() != os.getpid()) == worth_a_fork
    with meanwhile(lambda: 1 / 0, worth_a_fork) as result, pytest.raises(ZeroDivisionError):
        result()
    with meanwhile(lambda: bytes(2**22), worth_a_fork):
        pass
    assert multiprocessing.active_children() == []


def test_mistakes_are_refused_before_any_evidence_is_judged(run, tmp_path, monkeypatch, steps_read):
    monkeypatch.setattr(judge_again, "judge", None)
    assert "needs a waiver" in waive(run, "r01-t04", code=2).stderr
    signers = Signers(tmp_path)
    signers.keys["customer"] = run / "site.toml"
    assert "could not sign" in signers.sign(run, "customer", code=2).stderr
    (run / "link").symlink_to("site.toml")
    assert "only plain files" in signers.sign(run, code=2).stderr
    assert steps_read == []
