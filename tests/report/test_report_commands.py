"""`rackcheck report` and `rackcheck capacity`, on run folders."""

import html
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import unquote

import pytest
from typer.testing import CliRunner

from rackcheck.cli import app
from rackcheck.model.errors import InputError
from rackcheck.store import seal
from tests.support.programs import require

LINK = "r02-t07/gpu2/link11"


def rackcheck(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run, and a copy of it that two people have signed."""
    home = tmp_path_factory.mktemp("made")
    rackcheck("demo", "--racks", 2, "--fault", f"nvlink-down:{LINK}", "--out", home / "run")
    shutil.copytree(home / "run", home / "signed")
    for role in ("engineer", "customer"):
        subprocess.run([require("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", home / role], check=True)
        with (home / "allowed").open("a") as allowed:
            allowed.write(f"{role}@example.com {(home / f'{role}.pub').read_text()}")
        rackcheck("sign", home / "signed", "--key", home / role, "--as", f"{role}@example.com", "--role", role)
    return home


@pytest.fixture(autouse=True)
def here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))


def members(bundle):
    with tarfile.open(bundle) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}


def test_report_writes_the_page_again():
    first = Path("run/report.html").read_text()
    Path("run/report.html").unlink()
    assert rackcheck("report", "run") == "run/report.html"
    assert Path("run/report.html").read_text() == first


def test_a_sealed_run_is_left_alone_and_its_signers_go_with_every_extract():
    assert rackcheck("report", "signed") == "signed/signoff/02-customer.html"
    for options in (["--out", "copy.html"], ["--rack", "r01"], ["--csv"]):
        assert "customer@example.com" in Path(rackcheck("report", "signed", *options)).read_text()
    assert "customer@example.com" in members(rackcheck("report", "signed", "--bundle", LINK))["summary.txt"]
    assert seal.tampering(Path("signed"), Path("allowed")) == []


def test_signers_are_not_put_to_results_that_changed():
    results = Path("signed/results.json")
    results.write_text(results.read_text().replace('"rejected"', '"accepted"'))
    with pytest.raises(InputError, match=r"results\.json: changed"):
        rackcheck("report", "signed", "--rack", "r02")


@pytest.mark.parametrize("where", ["run/report.html", "signed/signoff/02-customer.html", "deep/er/r02.html"])
def test_every_link_leads_to_a_file(where):
    rackcheck("report", "run", "--rack", "r02", "--out", "deep/er/r02.html")
    links = set(re.findall(r'<a href="([^#][^"]*)"', Path(where).read_text()))
    assert len(links) > 20
    assert [link for link in links if not (Path(where).parent / unquote(link)).exists()] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report signed --out signed/copy.html", "which is signed"),
        ("report run --csv --out signed/signoff/list.csv", "which is signed"),
        ("report run --csv --out run/results.json", "the run's own files"),
        ("report run --csv --out run", "not a plain file"),
        ("report run --rack r2", "did you mean 'r02'"),
        ("report run --bundle r02-t7", "did you mean 'r02-t"),
        ("report run --bundle r02 --csv", "leave out"),
        ("report nowhere", "not a run folder"),
        ("capacity", "either a run folder"),
        ("capacity run --racks 2", "either a run folder"),
        ("capacity run --segment 19", "1 to 18 nodes"),
        ("capacity --racks 2 --unavailable 101", "2% or 0.02"),
        ("capacity --racks 2 --unavailable nan", "2% or 0.02"),
        ("capacity --racks 2 --unavailable few", "2% or 0.02"),
    ],
)
def test_a_mistake_gets_its_mend(arguments, message):
    with pytest.raises(InputError, match=message):
        rackcheck(*arguments.split())


def test_an_extract_does_not_default_into_the_run(monkeypatch):
    monkeypatch.chdir("run")
    with pytest.raises(InputError, match="inside the run"):
        rackcheck("report", ".", "--csv")


def test_a_bundle_has_the_part_and_only_its_hosts_lines():
    found = members(rackcheck("report", "run", "--bundle", LINK))
    assets = json.loads(Path("run/results.json").read_text())["assets"]
    serial = next(each["serial"] for each in assets if each["where"] == "r02-t07/gpu2")
    for words in ("SIMULATED", f"serial {serial}", "slot 7", "driver ", "the link is inactive", "limit 50"):
        assert words in found["summary.txt"]
    assert "part number SIM-" in found["summary.txt"] and len(found["summary.txt"].splitlines()) <= 60
    assert "nvlink --status" in found["commands.txt"] or "nvlink -s" in found["commands.txt"]
    status = found["evidence/r02/nvlink-status.1.out"]
    assert "inactive" in status and {line.partition(":")[0] for line in status.splitlines()} == {"r02-t07"}
    assert not [name for name in found if "r01" in name]


def test_a_bundle_names_evidence_that_is_lost_or_lies_outside_the_run():
    evidence = Path("run/evidence/r02/nvlink-status.1.out.gz")
    evidence.rename("outside.gz")
    evidence.symlink_to(Path("outside.gz").resolve())
    found = members(rackcheck("report", "run", "--bundle", "r02-t07"))
    assert "nvlink-status.1.out.gz: missing or damaged" in found["summary.txt"]
    assert "evidence/r02/nvlink-status.1.out" not in found


@pytest.mark.parametrize(
    ("damage", "verified"),
    [
        ("true", True),
        ("echo >> results.json", False),
        ("touch evidence/added", False),
        ("rm evidence/r02/imex.1.json", False),
        ("echo >> signoff/01-engineer.html", False),
        ("echo >> signoff/02-customer.json", False),
        ("echo >> results.json; sha256sum $(cut -c67- SHA256SUMS) > ../sums; mv ../sums SHA256SUMS", False),
        ("rm signoff/*", False),
        ("grep engineer ../allowed > ../fewer; mv ../fewer ../allowed", False),
    ],
)
def test_the_commands_on_the_page_verify_with_stock_tools(damage, verified):
    script = re.search(r'<pre id="stock-tools">(.*?)</pre>', Path("signed/report.html").read_text(), re.S)[1]
    subprocess.run(["sh", "-c", damage], cwd="signed", check=True)
    environment = os.environ | {"ALLOWED": "../allowed"}
    done = subprocess.run(["sh", "-c", html.unescape(script)], cwd="signed", env=environment, capture_output=True)
    assert (done.stdout.endswith(b"VERIFIED\n"), done.returncode == 0) == (verified, verified)


@pytest.mark.parametrize("unavailable", ["2%", "0.02", "2"])
def test_capacity_says_how_it_read_the_share(unavailable):
    text = rackcheck("capacity", "--racks", 128, "--unavailable", unavailable, "--segment", 16, "--segment", 18)
    for words in ("unavailable 2% of", "2,037", "1,602", "not training speed"):
        assert words in text


def test_capacity_of_a_run_as_json():
    found = json.loads(rackcheck("capacity", "run", "--segment", 18, "--json"))
    assert found["segments"] == [{"size": 18, "usable_nodes": 18, "best_repair": "r02-t07", "gain": 18}]
    assert found["simulated"] is True
