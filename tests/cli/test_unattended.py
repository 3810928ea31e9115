"""Detaching, watching, waiting and stopping, and what a run tells other systems as it goes."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from threading import Event

import pytest
from junitparser import JUnitXml

import rackcheck as api
from rackcheck.store.controller import ControllerFiles
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.run import progress as monitor
from rackcheck.workflows.run import watch, webhook
from rackcheck.workflows.site.ledger import open_history
from tests.support.cli import RACKCHECK, installed, rackcheck, results_of
from tests.support.sites import Signers, write_small_site
from tests.support.sshd import wait_until
from tests.support.webhook import SECRET, webhook_server

DOWN = "nvlink-down:r01-t02/gpu2/link11"
BURN = "thermal:r01-t02/gpu1"
AS_JSON = {"webhook_variable": "HOOK", "webhook_format": "json"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for module, name in ((monitor, "POLL_S"), (monitor, "REWRITE_S"), (watch, "POLL_S"), (webhook, "RETRY_S")):
        monkeypatch.setattr(module, name, 0.05)


@pytest.fixture
def hook(monkeypatch):
    with webhook_server(monkeypatch) as server:
        yield server


@contextmanager
def held(site, out, when):
    """A run in a thread, held at the first event that `when` accepts until the block ends. Gives its stop event."""
    reached, go_on, stop = Event(), Event(), Event()

    def progress(event):
        if when(event):
            reached.set()
            while not (go_on.wait(0.01) or stop.is_set()):
                pass

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(api.run, site, out=out, progress=progress, stop=stop)
        try:
            wait_until(lambda: reached.is_set() or run.done(), 60)
            assert reached.is_set(), run.result()
            yield stop
        finally:
            go_on.set()
        run.result()


def minutes_into_the_soak(minutes):
    began = []

    def reached(event):
        began.extend(event.time for step in event.running if "/soak-" in step)
        return began and event.time >= began[0] + timedelta(minutes=minutes)

    return reached


def looked_at(run, code=0):
    return json.loads(rackcheck("watch", run, "--json", code=code).stdout)


def test_a_running_run_is_watched_stopped_resumed_and_signed(tmp_path):
    site, run = write_small_site(tmp_path, 2, DOWN, name="<b>hall</b>"), tmp_path / "run"
    with held(site, run, minutes_into_the_soak(2)):
        wait_until(lambda: looked_at(run)["racks"][1]["soaked_hours"], 30)
        seen = looked_at(run)
        failed, soaking = seen["racks"]
        assert (seen["state"], seen["verdict"], failed["faults"] > 0, soaking["faults"]) == ("running", None, True, 0)
        assert soaking["doing"].startswith("soak.")
        assert 0.19 < soaking["hours_left"] + soaking["soaked_hours"] < 0.3
        assert "r01-t02/gpu2/link11" in rackcheck("watch", run).stdout
        wait_until(lambda: "r01-t02/gpu2/link11" in (run / "progress.html").read_text(), 30)
        assert "<b>hall" not in (run / "progress.html").read_text()
        assert "rackcheck resume" in rackcheck("stop", run).stdout
    assert results_of(run)["racks"]["r02"]["phases"]["soak"] != "pass"
    assert "it was stopped" in rackcheck("wait", run, code=1).stderr
    # A request that a killed `stop` left behind is not meant for the next visit.
    ControllerFiles(RunFolder(run)).ask_to_stop("someone")
    rackcheck("resume", run, code=1)
    assert [rack["verdict"] for rack in looked_at(run, code=1)["racks"]] == ["rejected", "incomplete"]
    assert results_of(run)["racks"]["r02"]["phases"]["soak"] == "pass"
    signers = Signers(tmp_path)
    signers.sign(run)
    assert "had already ended" in rackcheck("stop", run).stdout
    rackcheck("wait", run, code=1)
    assert "Verified" in signers.verify(run)
    assert open_history(api.load_site(site)).lost() == []


def test_a_detached_run_outlives_its_shell_and_a_hang_up(tmp_path):
    site = write_small_site(tmp_path, 1, DOWN)
    # The shell hangs up its whole process group as it ends, as the shell of a closed terminal does.
    script = '"$0" run --site "$1" --detach --ask-switch-password; kill -HUP 0'
    shell = subprocess.run(
        ["env", "--default-signal=HUP", "sh", "-c", script, RACKCHECK, site],
        input=f"{SECRET}\n",
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    [run] = tmp_path.glob("runs/2*")
    assert (shell.returncode, shell.stdout) == (-signal.SIGHUP, f"{run}\n")
    assert "Verdict: rejected" in rackcheck("wait", run, code=1).stdout
    assert (run / "run.log").read_text().endswith(f"Report: {run}/report.html\n")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_bad_input_is_refused_before_the_run_detaches(tmp_path):
    site = write_small_site(tmp_path, 1)
    for arguments in (("run", "--site", site, "--rack", "r09"), ("resume", tmp_path)):
        done = installed(*arguments, "--detach", code=2)
        assert (done.stdout, done.stderr[:11]) == ("", "rackcheck: ")
    assert not list(tmp_path.glob("runs/*/plan.json"))
    for command in ("watch", "wait", "stop"):
        assert "not a run folder" in rackcheck(command, tmp_path, code=2).stderr


def test_a_killed_controller_shows_as_dead_and_stop_concludes_its_run(tmp_path):
    site, run = write_small_site(tmp_path, 1, simulator={"soak_hours": 500}), tmp_path / "run"
    assert json.loads(installed("run", "--site", site, "--out", run, "--detach", "--json").stdout) == {
        "folder": str(run)
    }
    try:
        assert "another rackcheck" in rackcheck("resume", run, code=2).stderr
    finally:
        wait_until(lambda: "preflight" in (run / "run.log").read_text(), 30)
        os.kill(int(looked_at(run)["controller"].split()[1]), signal.SIGKILL)
    assert "is dead" in rackcheck("wait", run, code=3).stderr
    assert looked_at(run, code=3)["state"] == "dead"
    assert "controller died" in (run / "progress.html").read_text()
    rackcheck("stop", run)
    assert looked_at(run, code=3)["verdict"] == "incomplete"


def test_a_soak_fault_is_sent_once_while_the_run_goes_on(tmp_path, hook):
    site, run = write_small_site(tmp_path, 2, BURN, outputs=AS_JSON), tmp_path / "run"
    hook.status = 500
    with held(site, run, lambda event: any(f.phase == "soak" and f.status == "fail" for f in event.findings)) as stop:
        hook.status = 200
        wait_until(lambda: hook.bodies, 30)
        assert not (run / "results.json").exists()
        stop.set()
    rackcheck("resume", run, code=1)
    fault, stopped, ended = hook.bodies
    assert (fault["event"], fault["simulated"], fault["faults"][0]["racks"]) == ("fault", True, ["r01"])
    assert (stopped["event"], stopped["stopped"], ended["stopped"]) == ("ended", True, False)
    assert ended["racks"] == {"r01": "rejected", "r02": "accepted"}


def test_a_webhook_that_never_answers_holds_up_no_result(tmp_path, hook, monkeypatch):
    monkeypatch.setattr(webhook, "LAST_TRY_S", 0.1)
    hook.may_answer.clear()
    site = write_small_site(tmp_path, 1, BURN, outputs={"webhook_variable": "HOOK"})
    said = rackcheck("run", "--site", site, code=1).stderr
    assert "the webhook has not heard" in said
    assert SECRET not in said
    # The sender outlives the command here, and would otherwise tell the next test's server how this run ended.
    hook.may_answer.set()
    wait_until(lambda: len(hook.bodies) == 2, 30)
    assert hook.bodies[0].keys() == {"text", "mrkdwn"}
    assert "a fault in r01" in hook.heard[0]


def test_outputs_serve_every_profile_and_the_nightly_keys_only_their_own(tmp_path, hook):
    outputs = AS_JSON | {"prometheus": "{profile}.prom", "junit": "all.xml"}
    site = write_small_site(tmp_path, 1, DOWN, outputs=outputs, nightly={"prometheus": "own.prom"})
    rackcheck("run", "--site", site, "--profile", "quick", code=1)
    assert JUnitXml.fromfile(str(tmp_path / "all.xml")).failures
    assert [path.name for path in tmp_path.glob("*.prom")] == ["quick.prom"]
    assert 'profile="quick"' in (tmp_path / "quick.prom").read_text()
    for _ in range(2):
        rackcheck("run", "--site", site, "--profile", "nightly", code=1)
    assert sorted(path.name for path in tmp_path.glob("*.prom")) == ["own.prom", "quick.prom"]
    assert "profile=" not in (tmp_path / "own.prom").read_text()
    assert [(body["profile"], body["verdict"]) for body in hook.bodies] == [
        ("quick", "rejected"),
        ("nightly", "rejected"),
    ]


def test_an_unset_webhook_is_named_at_the_start_and_a_crash_is_sent(tmp_path, hook, monkeypatch):
    site = write_small_site(tmp_path, 1, outputs=AS_JSON)

    def crash(_):
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        api.run(site, "quick", out=tmp_path / "run", progress=crash)
    assert [body["event"] for body in hook.bodies] == ["crashed"]
    monkeypatch.delenv("HOOK")
    assert "will hear nothing" in rackcheck("resume", tmp_path / "run").stderr
