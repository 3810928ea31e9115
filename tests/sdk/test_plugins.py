"""The example plugin, installed from its own wheel; and a new built-in check, dropped in as one module."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from rackcheck.engine import catalogue
from tests.support.cli import findings_of, installed, open_items, rackcheck, results_of
from tests.support.sites import Signers, write_small_site

ROOT = Path(__file__).parents[2]
EXAMPLE, NAME, PLUGIN = ROOT / "examples/acme-checks", "scale-up.acme-stream", ("--plugin", "acme")
WAIVER = ("--part", "r01", "--reason", "a", "--approver", "b", "--expires", "2099-01-01")


def forget():
    """As in a new process."""
    catalogue._loaded.clear()
    catalogue._extended.cache_clear()
    sys.modules.pop("acme_checks", None)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A folder with the example installed. To install a pure wheel that has no scripts is to unpack it."""
    folder = tmp_path_factory.mktemp("packages")
    [wheel] = WheelBuilder(str(EXAMPLE)).build(directory=str(folder / "dist"), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def acme(packages, monkeypatch):
    monkeypatch.syspath_prepend(packages)
    yield
    forget()


@pytest.fixture(scope="module")
def signed(packages, tmp_path_factory):
    """A signed acceptance and a signed certificate of a site that uses the plugin."""
    folder = tmp_path_factory.mktemp("site")
    site, signers, run = write_small_site(folder, 1, plugins=["acme"]), Signers(folder), folder / "runs/first"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(packages)
        rackcheck("run", "--site", site, "--out", run)
        forget()
        assert "--plugin acme" in signers.sign(run, code=2).stderr
        signers.sign(run, flags=("--accept-provisional", *PLUGIN))
        rackcheck("status", "--site", site, "--certificate", folder / "certificate")
        signers.sign(folder / "certificate")
    forget()
    return folder, signers


def test_the_page_shows_the_example_as_it_is():
    page = (ROOT / "docs/writing-checks.md").read_text()
    assert [
        name for name in ("acme_checks.py", "test_acme_checks.py") if (EXAMPLE / name).read_text() not in page
    ] == []


def test_the_example_s_own_table_passes(acme):
    table = runpy.run_path(str(EXAMPLE / "test_acme_checks.py"))
    assert table["CASES"]
    for case in table["CASES"]:
        table["test_stream"](case)


@pytest.mark.parametrize("path", ["runs/first", "certificate"])
def test_verify_judges_it_again_with_the_plugin(signed, acme, path):
    folder, signers = signed
    assert findings_of(results_of(folder / "runs/first"), check=NAME, status="pass", message="16 GPUs pass")
    said = rackcheck("verify", folder / path, "--allowed-signers", signers.allowed, *PLUGIN).stdout
    assert "gives the same result." in said


@pytest.mark.parametrize("path", ["runs/first", "certificate"])
def test_without_the_package_verify_names_what_it_could_not_judge(signed, tmp_path, path):
    folder, signers = signed
    assert f"but for {NAME}, which could not be judged again" in signers.verify(folder / path)
    copy = shutil.copytree(folder / path, tmp_path / "copy")
    next(copy.rglob("*acme_stream*.out.gz")).write_bytes(b"")
    assert "acme_stream" in signers.verify(copy, code=1)


def test_a_run_folder_never_loads_code(signed, acme, tmp_path):
    folder, signers = signed
    run = shutil.copytree(folder / "runs/first", tmp_path / "run", ignore=shutil.ignore_patterns("sign*", "SHA*"))
    signers.verify(folder / "certificate")
    signers.sign(shutil.copytree(folder / "runs/first", tmp_path / "sealed"), "customer")
    for command in (("report", run), ("capacity", run), ("compare", run, run), ("criteria", "--derive", run)):
        rackcheck(*command)
    for command in (("score", run), ("waive", run, *WAIVER), ("resume", run)):
        assert "--plugin acme" in rackcheck(*command, code=2).stderr
    assert "acme_checks" not in sys.modules
    assert results_of(run)["verdict"] == "accepted"
    rackcheck("score", run, *PLUGIN)


def test_a_run_that_lacked_the_plugin_s_program_verifies_without_it(acme, tmp_path, monkeypatch):
    site, run, signers = write_small_site(tmp_path, 1, plugins=["acme"]), tmp_path / "run", Signers(tmp_path)
    monkeypatch.setattr("rackcheck.workflows.run.launchers.registry_for", lambda site: catalogue.BUILT_IN)
    rackcheck("run", "--site", site, "--phase", "scale-up", "--out", run, code=3)
    assert open_items(results_of(run)) == [("r01", "tool-missing")]
    signers.sign(run)
    forget()
    assert "could not be judged again" in signers.verify(run)


def test_a_plugin_that_is_not_installed_is_refused(acme, tmp_path):
    said = rackcheck("plan", "--site", write_small_site(tmp_path, 1, plugins=["acne"]), code=2).stderr
    assert "did you mean 'acme'" in said


def test_a_new_built_in_check_takes_what_the_guide_shows_and_nothing_more(tmp_path):
    for name in ("harness", "criteria", "runbooks"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    guide = (ROOT / "docs/architecture.md").read_text()
    files = re.findall(r"^\d\. [^\n]*?`([\w/-]+\.(?:py|md))`.*?```\w+\n(.*?)   ```", guide, re.M | re.S)
    assert len(files) == 3
    for name, text in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    env = os.environ | {"PYTHONPATH": str(tmp_path / "harness")}
    subprocess.run([sys.executable, "-m", "pytest", "-q", files[2][0]], cwd=tmp_path, env=env, check=True)
    site = write_small_site(tmp_path, 1, "map-count-low:r01-t02")
    command = ("run", "--site", site, "--profile", "bringup", "--phase", "inventory", "--out", tmp_path / "run")
    installed(*command, env=env, code=1)
    assert open_items(results_of(tmp_path / "run")) == [("r01-t02", "map-count")]
    assert "sysctl.d" in (tmp_path / "run/report.html").read_text()
