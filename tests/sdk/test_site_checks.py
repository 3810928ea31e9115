"""A site file's [[checks]] in whole runs, on the simulator."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from rackcheck.model.step import Exit, ExitReason, Output
from rackcheck.sim.launcher import SimulatedLauncher
from tests.support.cli import findings_of, open_items, rackcheck, results_of
from tests.support.site_life import SiteLife, earlier
from tests.support.sites import Signers, write_small_site

PAGE = (Path(__file__).parents[2] / "docs/writing-checks.md").read_text()
[READ] = tomllib.loads(re.search(r"```toml\n(\[\[checks.*?)```", PAGE, re.S)[1])["checks"]
NAME, INVENTORY = READ["name"], ("--phase", "inventory")
JOB = {
    "name": "compute.train",
    "on": "rack",
    "command": ["/opt/site/train"],
    "pattern": r"(?P<value>\d+) tokens/s",
    "within_percent_of_peers": 5,
    "simulated_output": "1000 tokens/s",
}


@pytest.fixture
def says(monkeypatch):
    """By tray, or by a job's first tray: what a site's command gives there in place of its simulated output."""
    outputs, usual = {}, SimulatedLauncher._run

    def run(launcher, step, trays, srun):
        if (given := outputs.get(trays[0])) is None or step.purpose not in (NAME, JOB["name"]):
            return usual(launcher, step, trays, srun)
        given = given(step) if callable(given) else given
        return Output(given) if isinstance(given, Exit) else Output(Exit(ExitReason.EXITED, 0), given), 1

    monkeypatch.setattr(SimulatedLauncher, "_run", run)
    return outputs


def run(folder, name, *options, code=0, command=("run",)):
    rackcheck(*command, "--site", folder / "site.toml", *options, "--out", folder / "runs" / name, code=code)
    return results_of(folder / "runs" / name)


def retest(folder, parent, name, *options, code=0):
    return run(folder, name, *options, code=code, command=("retest", folder / "runs" / parent))


def test_the_example_is_judged_shown_waived_and_verified(tmp_path, says, monkeypatch):
    site, folder = write_small_site(tmp_path, 1, checks=[READ]), tmp_path / "runs/first"
    says["r01-t03"] = "read: 4.25 GB/s"
    [item] = run(tmp_path, "first", *INVENTORY, code=1)["diagnoses"]
    assert (item["part"], item["code"], item["action"]) == ("r01-t03", NAME, "Call the storage team")
    page = (folder / "report.html").read_text()
    assert re.search(r'id="other-figures".*?4\.25<td>r01-t03.*?12\.5', page, re.S)
    assert re.search(
        rf'{NAME}</b><td class="n"><small>[a-z ]+</small> 10<.*The site file', page.partition('id="criteria"')[2]
    )

    site.write_text(site.read_text().replace("at_least = 10", "at_least = 1"))
    rackcheck("score", folder, code=1)
    rackcheck("waive", folder, "--part", "r01-t03", "--reason", "a", "--approver", "b", "--expires", "2099-01-01")
    signers = Signers(tmp_path)
    signers.sign(folder)
    started, popen = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda p, argv, **k: started.append(argv[0]) or popen(p, argv, **k)
    )
    assert "its evidence gives the same result" in signers.verify(folder)
    assert {Path(program).name for program in started} == {"ssh-keygen"}


def test_a_waiver_does_not_cover_a_worse_value_in_a_retest(tmp_path, says):
    write_small_site(tmp_path, 1, checks=[READ])
    says["r01-t03"] = "read: 0.0004 GB/s"
    run(tmp_path, "first", *INVENTORY, code=1)
    waiver = ("--part", "r01-t03", "--reason", "a", "--approver", "b", "--expires", "2099-01-01")
    rackcheck("waive", tmp_path / "runs/first", *waiver)
    assert findings_of(retest(tmp_path, "first", "same"), check=NAME, status="waived")
    says["r01-t03"] = "read: 0.0001 GB/s"
    assert open_items(retest(tmp_path, "first", "worse", code=1)) == [("r01-t03", NAME)]


@pytest.mark.parametrize("name", [NAME, "compute.scratch-read"])
def test_resume_asks_only_the_tray_that_gave_no_answer(tmp_path, says, monkeypatch, name):
    monkeypatch.setitem(globals(), "NAME", name)
    write_small_site(tmp_path, 1, checks=[READ | {"name": name}])
    says |= {"r01-t01": "read: 4 GB/s", "r01-t02": Exit(ExitReason.INTERRUPTED, note="stopped")}
    run(tmp_path, "first", "--phase", name.partition(".")[0], code=1)
    says.clear()
    rackcheck("resume", tmp_path / "runs/first", code=1)
    results = results_of(tmp_path / "runs/first")
    assert open_items(results) == [("r01-t01", name)]
    assert [step["hosts"] for step in results["steps"] if step["purpose"] == name] == ["r01-t[01-04]", "r01-t02"]


def test_a_slow_rack_is_compared_with_the_others_in_its_retest(tmp_path, says):
    write_small_site(tmp_path, 3, checks=[JOB])
    says["r02-t01"] = "900 tokens/s"
    assert open_items(run(tmp_path, "first", "--phase", "compute", code=1)) == [("r02", JOB["name"])]
    assert open_items(retest(tmp_path, "first", "second", "--rack", "r02", code=1)) == [("r02", JOB["name"])]
    says.clear()
    results = retest(tmp_path, "first", "third")
    assert {step["hosts"] for step in results["steps"] if step["purpose"] == JOB["name"]} == {"r02-t[01-04]"}
    assert len(findings_of(results, check=JOB["name"], status="pass")) == 3


@pytest.mark.parametrize(("again", "code"), [("read: 12.5 GB/s", 0), ("read: 11 GB/s", 1), ("", 3)])
def test_a_gap_to_its_peers_is_measured_again(tmp_path, says, again, code):
    write_small_site(tmp_path, 1, checks=[READ | {"within_percent_of_peers": 5}])
    says["r01-t02"] = lambda step: again if "confirm" in step.id else "read: 11 GB/s"
    run(tmp_path, "first", *INVENTORY, code=code)


@pytest.mark.parametrize(("again", "status"), [("read: 4 GB/s", "fail"), ("read: 11 GB/s", "warn")])
def test_a_peer_that_is_measured_again_is_judged_again(tmp_path, says, again, status):
    write_small_site(tmp_path, 1, checks=[READ | {"within_percent_of_peers": 5}])
    says["r01-t02"] = lambda step: "read: 12.5 GB/s" if "confirm" in step.id else "read: 11 GB/s"
    says["r01-t03"] = lambda step: again if "confirm" in step.id else "read: 12.5 GB/s"
    results = run(tmp_path, "first", *INVENTORY, code=int(status == "fail"))
    assert [(item["part"], item["status"]) for item in results["diagnoses"]] == [("r01-t03", status)]


def test_a_retest_takes_todays_definition_and_refuses_a_check_that_was_dropped(tmp_path, says):
    write_small_site(tmp_path, 1, checks=[READ | {"pattern": "wrote (?P<value>.)"}])
    assert open_items(run(tmp_path, "typo", *INVENTORY, code=3)) == [("r01", "not-understood")]
    write_small_site(tmp_path, 1, checks=[READ])
    says["r01-t03"] = "read: 4 GB/s"
    retest(tmp_path, "typo", "slow", code=1)
    site = write_small_site(tmp_path, 1, checks=[])
    assert "put it back" in rackcheck("retest", tmp_path / "runs/slow", "--site", site, code=2).stderr
    write_small_site(tmp_path, 1, checks=[READ], skip={NAME: "No scratch disk yet"})
    assert NAME in [gap["what"] for gap in retest(tmp_path, "slow", "skipped", code=3)["not_tested"]]
    # Leaving the check out does not clear its failure. A waiver does.
    why = ("--reason", "agreed", "--approver", "the customer", "--expires", "2099-01-01")
    assert "Verdict: passed" in rackcheck("waive", tmp_path / "runs/skipped", "--part", "r01-t03", *why).stdout


def test_a_nightly_run_compares_it_with_its_baseline(tmp_path, says):
    write_small_site(tmp_path, 1, checks=[READ])
    run(tmp_path, "accepted")
    Signers(tmp_path).sign(tmp_path / "runs/accepted")
    nightly = ("--profile", "nightly", *INVENTORY)
    says["r01-t04"] = "read: 11 GB/s"
    assert open_items(run(tmp_path, "slow", *nightly, code=1)) == [("r01-t04", "regression")]
    says.clear()
    assert [item["part"] for item in run(tmp_path, "fixed", *nightly)["changes"]["fixed"]] == ["r01-t04"]


def test_a_nightly_run_loads_only_the_free_trays(tmp_path):
    write_small_site(tmp_path, 1, "busy:r01-t02", checks=[READ | {"name": "compute.read"}, JOB])
    results = run(tmp_path, "night", "--profile", "nightly", "--phase", "compute")
    assert {each["where"] for each in results["figures"] if each["name"] in ("compute.read", JOB["name"])} == {
        "r01-t01",
        "r01-t03",
        "r01-t04",
    }


def test_a_leak_stops_a_site_s_job(tmp_path):
    write_small_site(tmp_path, 2, "leak:r01-sw1", checks=[JOB])
    steps = run(tmp_path, "first", "--phase", "compute", "--keep-going", code=1)["steps"]
    assert [step["hosts"] for step in steps if step["purpose"] == JOB["name"]] == ["r02-t[01-04]"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"pattern": "(?P<value>"}, "not a regular expression"),
        ({"pattern": "[0-9]+"}, "mark the number"),
        ({"name": "scratch"}, "must begin with its phase"),
        ({"name": "inventory.gpus"}, "declared twice"),
        ({"at_most": 20}, "not both"),
        ({"on": "rack"}, "loads whole racks"),
        ({"on": "rack", "name": "soak.job", "profiles": ["bringup"]}, "needs Slurm"),
        ({"command": "read-speed /scratch"}, "list"),
        ({"command": ["A=1"]}, "must be the program"),
        ({"command": ["true", ":", "false"]}, "lone ':'"),
        ({"at_lest": 1}, "did you mean 'at_least'"),
    ],
)
def test_a_mistake_is_refused_when_the_plan_is_made(tmp_path, keys, said):
    assert said in rackcheck("plan", "--site", write_small_site(tmp_path, 1, checks=[READ | keys]), code=2).stderr


def test_a_pass_by_a_looser_limit_clears_a_failure_only_while_that_limit_holds_and_says_so(tmp_path, says):
    life = SiteLife(tmp_path, 1, checks=[READ])
    says["r01-t03"] = "read: 4 GB/s"
    life.run(*INVENTORY, code=1)
    loose = life.now(checks=[READ | {"at_least": 1}]).run()
    assert earlier(loose) == [("r01-t03", "no repair is recorded, and the limits were changed; it has passed since")]
    assert (life.stages(), life.now().stages()) == (["accepted"], ["rejected"])
