"""A trial, chosen trays and checks, the stored steps, and the pack for the maintainers."""

import gzip
import json
import re
import shlex
import tarfile

import pytest

import rackcheck as api
from rackcheck.model.profile import Profile
from tests.support.cli import open_items, rackcheck, results_of
from tests.support.simulation import simulate, small_run
from tests.support.site_life import SiteLife
from tests.support.sites import write_small_site

TWO = "r01-t[02-03]"


def test_a_trial_of_two_trays_gives_a_row_for_each_program(tmp_path):
    life = SiteLife(tmp_path)
    results = results_of(life.run("--profile", "trial", "--nodes", TWO))
    rows = {each["program"]: each for each in results["trial"]}
    assert rows.keys() >= {"nvidia-smi", "nvbandwidth", "all_reduce_perf", "dcgmi", "python", "ib_write_bw", "NVOS"}
    assert {each["is_understood"] for each in rows.values()} == {True}
    assert re.search(
        r"nvbandwidth +v0\.9 +yes +[\d,.]+ GB/s in \S+ +[\d,.]+ GB/s: pass +\d+ s +\d+ s", life.said.stdout
    )
    assert (results["verdict"], life.stages()[1]) == ("passed", "untested")


def test_a_trial_of_a_whole_rack_launches_an_acceptances_programs_within_15_minutes():
    trial = simulate(1, profile=Profile.TRIAL)
    assert (trial.verdict, (trial.ended - trial.started).seconds < 15 * 60) == ("passed", True)

    def programs(results):
        return {
            name
            for step in results.steps
            for name in re.findall(r"\w+_perf|dcgmi|nvbandwidth|ib_\w+_bw", step.launched)
        }

    assert programs(trial) == programs(small_run(1))


def test_chosen_trays_and_checks_can_fail_a_rack_and_cannot_clear_it(tmp_path):
    life, link = SiteLife(tmp_path, 1), "r01-t03/gpu2/link11"
    life.accept()
    chosen = ("--nodes", TWO, "--check", "nvlink.link-state")
    life.now("nvlink-down:r01-t04/gpu0/link1").run(*chosen)
    assert life.stages() == ["signed"]
    assert open_items(results_of(life.now(f"nvlink-down:{link}").run(*chosen, code=1))) == [(link, "nvlink-down")]
    assert results_of(life.now().run(*chosen))["verdict"] == "passed"
    assert results_of(life.run("--check", "*"))["verdict"] == "passed"
    assert life.stages() == ["rejected"]


def test_the_api_loads_only_the_chosen_trays(tmp_path):
    run = api.run(write_small_site(tmp_path), nodes=["r01-t02", "r01-t03"], checks="scale-up.all-reduce")
    loads = {step.hosts for step in run.results.steps if "_perf" in step.launched or "salloc" in step.launched}
    assert (run.verdict, loads) == ("passed", {TWO})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--nodes", "r01-t9"), "not a compute tray"),
        (("--check", "scale-up.allreduce"), "did you mean scale-up.all-reduce"),
        (("--nodes", TWO, "--profile", "nightly"), "whatever is free"),
    ],
)
def test_a_wrong_choice_is_refused(tmp_path, arguments, said):
    assert said in rackcheck("run", "--site", write_small_site(tmp_path), *arguments, code=2).stderr.replace("'", "")


NAMES = {"r01": "osl-a17", "r02": "osl-b04", "su1": "fjord", '"test"': '"Northwind AI"'}
SECRET = "hf_Zq81secretsecret"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    tools = {"nvbandwidth": "/home/kari/build/nvbandwidth"}
    keys = {"bmcs": True, "env": {"HF_TOKEN": SECRET}, "tools": tools, "ssh": {"user": "kari"}, "per_unit": 2}
    site = write_small_site(folder, 2, "nic-ber:r02-t03/nic1", **keys)
    site.write_text(re.sub("|".join(NAMES), lambda found: NAMES[found[0]], site.read_text()) + "# ask Ola Nordmann\n")
    rackcheck("run", "--site", site, "--out", folder / "run", code=1)
    return folder / "run"


def test_a_step_is_shown_as_a_short_command(run):
    assert "osl-a17/all_reduce-1.1" in rackcheck("show", run).stdout
    where, command = rackcheck("show", run, "osl-a17/all_reduce-1").stdout.splitlines()
    assert "all_reduce-1.1.out.gz" in where and len(command) < 600
    assert shlex.split(command)[:3] == ["srun", "--nodes=4", "--nodelist=osl-a17-t[01-04]"]
    shown = rackcheck("show", run, "evidence/osl-a17/gpu-query.1.out.gz").stdout
    assert shown.endswith("ssh -l kari osl-a17-t01 'nvidia-smi -q -x'\n")
    assert "did you mean" in rackcheck("show", run, "osl-a17/gpu-qery", code=2).stderr


def test_inspect_reads_every_kind_of_evidence_that_a_run_stores(run):
    stored = [path for path in run.glob("evidence/*/*.gz") if "osl-b04" not in path.parent.name[:7]]
    readings = json.loads(rackcheck("inspect", *stored, "--json").stdout)
    assert [(each["file"], each["problems"]) for each in readings if each["problems"]] == []
    assert {each["kind"] for each in readings} >= {"nvos", "gemm", "nvme", "chrony", "burn", "host", "slurm-nodes"}


def test_a_support_pack_has_none_of_the_sites_names_and_scores_alike(run, tmp_path):
    assert rackcheck("support", run, "--out", tmp_path / "pack.tar.gz").stderr == ""
    with tarfile.open(tmp_path / "pack.tar.gz") as tar:
        contents = {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}
        tar.extractall(tmp_path)
    texts = (gzip.decompress(own) if name.endswith(".gz") else own for name, own in contents.items())
    text = " ".join((*contents, *(each.decode() for each in texts))).lower()
    results = results_of(run)
    parts = [
        each[key] for each in results["assets"] + results["transceivers"] for key in ("serial", "uuid") if each.get(key)
    ]
    names = ["osl-", "fjord", "northwind", "nordmann", "kari", SECRET, "10.64.", str(run.parent)]
    assert len(parts) > 100 and [each for each in (*names, *parts) if each.lower() in text] == []
    rackcheck("score", tmp_path / "run", code=1)
    assert open_items(results_of(tmp_path / "run")) == [("rack002-tray03/nic1", "nic-ber")]


def test_a_gzip_of_empty_lines_is_refused(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"\n" * 2**21))
    assert "empty lines" in rackcheck("inspect", tmp_path / "log.gz", code=2).stderr


def test_a_site_checks_pattern_cannot_hang_the_judge():
    table = {"name": "inventory.own", "command": ["own"], "pattern": "(a|aa)+b(?P<value>1)", "at_least": 1}
    results = small_run(
        1, phases=["inventory"], checks=None, **{"Checks": [table | {"simulated_output": "a" * 80 + "cb1"}]}
    )
    assert (results.verdict, "takes too long" in results.diagnoses[0].detail) == ("incomplete", True)
