"""No secret reaches a run, no copy is more readable than its source, and no file of the user's is lost."""

import os
import stat
import tarfile
from datetime import UTC, datetime

import pytest

from rackcheck.model.variables import is_tuning
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.run.launchers import passed_variables, private_env_in
from tests.support.cli import FIXTURES, rackcheck
from tests.support.private_variables import files_holding
from tests.support.site_life import SiteLife
from tests.support.sites import write_small_site

TOKEN = "hf_not-a-real-token"
ENV = {"HF_TOKEN": TOKEN, "NCCL_IB_TIMEOUT": "22"}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", ["NCCL_IB_PKEY", "UCX_TLS", "OMPI_MCA_pml", "FI_PROVIDER", "LD_LIBRARY_PATH", "PATH"])
def test_tuning_variables_are_shown(name):
    assert is_tuning(name)


@pytest.mark.parametrize("name", ["HF_TOKEN", "https_proxy", "NVIDIA_API_KEY", "NCCL_AUTH", "AWS_PROFILE", "FILES"])
def test_other_variables_are_not(name):
    assert not is_tuning(name)


def test_a_token_under_env_reaches_no_run_page_case_or_certificate(tmp_path):
    life = SiteLife(tmp_path, racks=1, env=ENV)
    life.site.chmod(0o600)
    rackcheck("criteria", "--site", life.site, "--pin")
    run = life.accept()
    certificate = life.certify()
    rackcheck("report", run, "--bundle", "r01-t01", "--out", tmp_path / "case.tgz")
    with tarfile.open(tmp_path / "case.tgz") as case:
        commands = case.extractfile("r01-t01/commands.txt").read().decode()
    planned = rackcheck("plan", "--site", life.site).stdout
    assert files_holding(tmp_path, TOKEN) == [life.site]
    assert TOKEN not in commands + planned and "NCCL_IB_TIMEOUT=22" in planned
    copies = (life.site, tmp_path / "site.pinned.toml", run / "site.toml", *certificate.rglob("site.toml"))
    assert {mode_of(path) for path in copies} == {0o600}
    # A resumed run takes the value from the site file again.
    assert passed_variables(RunFolder(run).plan(), private_env_in(life.site)).values == {"HF_TOKEN": TOKEN}


def test_a_variable_that_is_passed_by_name_must_be_set(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    site = tmp_path / "site.toml"
    site.write_text('pass_env = ["HF_TOKEN"]\n' + (FIXTURES / "sites/slurm.toml").read_text())
    assert "HF_TOKEN is not set" in rackcheck("run", "--site", site, code=2).stderr
    assert list(tmp_path.glob("runs/*/plan.json")) == []


def test_an_attachment_of_any_name_goes_into_every_copy_and_stays_private(tmp_path):
    life, file = SiteLife(tmp_path, racks=1), tmp_path / "field-diag.partial"
    file.write_text("PASS")
    file.chmod(0o600)
    run = life.run()
    rackcheck("attach", run, file, "--about", "The vendor's")
    rackcheck("score", run, "--out", tmp_path / "scored")
    life.signers.sign(life.retest(run))
    life.certify()
    copies = [path for path in tmp_path.rglob(file.name) if path != file]
    assert [(path.read_text(), mode_of(path)) for path in copies] == [("PASS", 0o600)] * 4


def test_imported_output_stays_as_private_as_it_was(tmp_path):
    log = tmp_path / "r01-t01-dmesg.txt"
    log.write_text((FIXTURES / "output/kernel-log.txt").read_text())
    log.chmod(0o640)
    rackcheck("import", log, "--site", write_small_site(tmp_path, 1), "--out", tmp_path / "run", code=None)
    assert [mode_of(path) for path in tmp_path.glob("run/evidence/*/*.gz")] == [0o640]


def test_a_nightly_run_with_an_attachment_is_never_pruned(tmp_path):
    life, file = SiteLife(tmp_path, racks=1, nightly={"keep_days": 1}), tmp_path / "note.txt"
    file.write_text("PASS")

    def night(day):
        return life.now(simulator={"start": datetime(2027, 1, day, tzinfo=UTC)}).night("--phase", "inventory")

    attached = night(1)
    rackcheck("attach", attached, file, "--about", "A note")
    plain = night(2)
    night(9)
    assert (attached.exists(), plain.exists()) == (True, False)


def test_sites_that_share_a_runs_folder_have_their_own_pages(tmp_path):
    pages = {}
    for name in ("hall-a", "hall b/2", "hall-a"):
        (folder := tmp_path / name[:6]).mkdir(exist_ok=True)
        site = write_small_site(folder, 1, name=name, runs="../runs")
        report = rackcheck("run", "--site", site, "--phase", "inventory").stdout.rpartition("Report: ")[2].strip()
        pages[name] = rackcheck("status", "--site", site).stdout.rpartition("/")[2].strip()
        assert f'href="../{pages[name]}"' in (folder / report).read_text()
    assert pages["hall-a"] == "status.html"
    for name, status in pages.items():
        for page in (status, status.replace("status", "index")):
            assert f"<h1>{name} " in (tmp_path / "runs" / page).read_text()
