"""What the commands give other programs: the version, JSON and CSV."""

import csv
import io
import json

import pytest

from rackcheck import __version__
from tests.support.cli import rackcheck, results_of
from tests.support.sites import write_small_site


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    site = write_small_site(tmp_path_factory.mktemp("programs"), 2, "nvlink-down:r02-t03/gpu2/link11")
    phases = ("--phase", "inventory,nvlink,links")
    return site.parent / "run", rackcheck(
        "run", "--site", site, *phases, "--out", site.parent / "run", "--json", code=1
    )


def table(run, *flags):
    rackcheck("report", run, *flags, "--out", run.parent / "table.csv")
    return list(csv.DictReader(io.StringIO((run.parent / "table.csv").read_text(encoding="utf-8-sig"))))


def test_the_version_is_the_one_that_runs_record(ran):
    assert rackcheck("--version").stdout == f"rackcheck {__version__}\n"
    assert results_of(ran[0])["version"] == __version__


def test_run_prints_its_results_alone_and_its_progress_apart(ran):
    run, done = ran
    assert json.loads(done.stdout) == {"folder": str(run)} | results_of(run)
    assert "r02-t03/gpu2/link11" in done.stderr


def test_plan_prints_the_steps_that_a_run_takes(ran):
    planned = json.loads(rackcheck("plan", "--site", ran[0].parent / "site.toml", "--phase", "nvlink", "--json").stdout)
    own = {step["id"] for step in planned["steps"] if step["id"].startswith("r01/")}
    assert own and own <= {step["key"].rpartition(".")[0] for step in results_of(ran[0])["steps"]}


def test_the_punch_list_ends_with_the_code_and_keeps_its_other_columns(ran):
    first, *_ = table(ran[0], "--csv")
    released = "item racks part status kind cause confidence position detail action runbook evidence run simulated"
    assert list(first) == [*released.split(), "signed_by", "code"]
    assert (first["part"], first["code"]) == ("r02-t03/gpu2/link11", "nvlink-down")


def test_the_asset_table_has_every_part(ran):
    run, assets = ran[0], results_of(ran[0])["assets"]
    rows = table(run, "--assets")
    assert [(row["where"], row["serial"]) for row in rows] == [(each["where"], each["serial"]) for each in assets]
    assert {row["kind"] for row in rows} == {"gpu", "nic", "switch-tray"}
    for row, asset in zip(rows, assets, strict=True):
        for name, value in (asset["position"] | asset["versions"]).items():
            assert row.get(name) == value or f"{name} {value}" in row["other"]
    assert table(run, "--assets", "--rack", "r02") == [row for row in rows if row["where"].startswith("r02")]
    assert "leave out" in rackcheck("report", run, "--assets", "--csv", code=2).stderr
