"""What can go wrong with Slurm, on a real one. The racks are two trays each, to keep it quick."""

import signal
import subprocess
from pathlib import Path

import pytest
import tomlkit

from rackcheck.engine.planner import Options, make_plan
from rackcheck.model.step import Command, ExitReason, Step, StepKind
from rackcheck.store.settings import load_site
from rackcheck.tools import burn
from rackcheck.workflows.run.launchers import Access, cluster_launcher
from tests.support.cli import RACKCHECK, findings_of, open_items, rackcheck, results_of
from tests.support.cluster import LOGIN, cluster
from tests.support.simulation import START
from tests.support.sshd import wait_until

SCALE_UP = ("--phase", "scale-up")
ONE_RACK = ("--rack", "r01")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("lab"), racks=2, trays=2) as started:
        yield started


@pytest.fixture
def racks(lab):
    yield lab
    lab.slurm.reset()


class Hold:
    """Holds the first all_reduce over r01 for a while, so that a test can strike in the middle of a step."""

    def __init__(self, seconds=600):
        self.reached, self.seconds = False, seconds

    def __call__(self, call):
        if not self.reached and "16G" in call.argv and call.trays == ("r01-t01", "r01-t02"):
            self.reached = True
            return f"sleep {self.seconds}"
        return None


def start_and_hold(racks, tmp_path, *arguments, **keys):
    hold = Hold()
    process = racks.start(
        "run", "--site", racks.site(tmp_path, intercept=hold, **keys), *SCALE_UP, *arguments, "--out", tmp_path / "run"
    )
    wait_until(lambda: hold.reached or process.poll() is not None, 120)
    assert hold.reached, process.communicate()[0]
    return process


def finish(process, code):
    said = process.communicate(timeout=180)[0]
    assert (process.returncode, "Traceback" in said) == (code, False), said
    return said


def keys_of(run):
    return {step["key"] for step in results_of(run)["steps"]}


@pytest.mark.parametrize(
    ("number", "arguments"), [(signal.SIGINT, ()), (signal.SIGTERM, ONE_RACK)], ids=["INT", "TERM"]
)
def test_a_signal_leaves_no_job_and_still_writes_the_report(racks, tmp_path, number, arguments):
    process = start_and_hold(racks, tmp_path, *arguments)
    process.send_signal(number)
    assert "rackcheck resume" in finish(process, 3)
    assert racks.slurm.jobs() == []
    assert (tmp_path / "run/report.html").stat().st_size
    [cut] = findings_of(results_of(tmp_path / "run"), check="scale-up.all-reduce", where="r01")
    assert (cut["status"], cut["cause"]) == ("error", "interrupted")


def test_resume_after_sigkill_ends_the_leftover_job_and_repeats_nothing(racks, tmp_path):
    process = start_and_hold(racks, tmp_path, *ONE_RACK)
    process.kill()
    process.communicate()
    assert len(racks.slurm.jobs()) == 1
    racks.rackcheck("resume", tmp_path / "run")
    assert racks.slurm.jobs() == []
    assert all(key.endswith(".1") for key in keys_of(tmp_path / "run"))
    bisects = [
        call
        for call in racks.tools.calls
        if {"512", "multinode_bisect_write_ce"} <= {*call.argv} and call.host == "r01-t01"
    ]
    assert len(bisects) == 1


def test_a_detached_run_outlives_its_shell_and_leaves_no_job(racks, tmp_path):
    hold, run = Hold(), tmp_path / "run"
    site = racks.site(tmp_path, intercept=hold)
    command = [RACKCHECK, "run", "--site", site, *SCALE_UP, *ONE_RACK, "--out", run, "--detach"]
    # The shell hangs up its whole process group as it ends, as the shell of a closed terminal does.
    hanging_up = ["env", "--default-signal=HUP", "sh", "-c", '"$@"; kill -HUP 0', "sh"]
    shell = subprocess.run([*hanging_up, *command], env=racks.env, start_new_session=True)
    try:
        wait_until(lambda: hold.reached, 120)
        assert (shell.returncode, len(racks.slurm.jobs())) == (-signal.SIGHUP, 1)
        assert "running" in rackcheck("watch", run).stdout
    finally:
        rackcheck("stop", run)
    assert racks.slurm.jobs() == []
    racks.rackcheck("resume", run, "--detach")
    assert "Verdict: passed" in rackcheck("wait", run).stdout
    assert racks.slurm.jobs() == []


def test_a_cancelled_job_is_named_and_resume_goes_on(racks, tmp_path):
    process = start_and_hold(racks, tmp_path, *ONE_RACK)
    racks.slurm.run("scancel", *racks.slurm.jobs())
    finish(process, 3)
    results = results_of(tmp_path / "run")
    assert {code for _, code in open_items(results)} == {"interrupted"}
    assert "was cancelled" in results["diagnoses"][0]["detail"]
    racks.rackcheck("resume", tmp_path / "run")
    assert {"r01/all_reduce-1.1", "r01/all_reduce-1.2"} <= keys_of(tmp_path / "run")


def test_a_node_that_goes_down_is_named_and_stops_no_other_rack(racks, tmp_path):
    process = start_and_hold(racks, tmp_path)
    racks.slurm.run("scontrol", "update", "NodeName=r01-t02", "State=DOWN", "Reason=test")
    finish(process, 3)
    results = results_of(tmp_path / "run")
    assert open_items(results) == [("r01-t02", "unreachable")]
    assert results["racks"]["r02"]["verdict"] == "passed"


def test_a_restart_of_the_controller_is_ridden_out(racks, tmp_path):
    process = racks.start("run", "--site", racks.site(tmp_path), *SCALE_UP, *ONE_RACK, "--out", tmp_path / "run")
    wait_until(lambda: any("multinode_bisect_write_ce" in call.argv for call in racks.tools.calls), 120)
    racks.slurm.stop("slurmctld")
    racks.slurm.start_controller()
    finish(process, 0)
    assert racks.slurm.jobs() == []


def test_a_tool_that_hangs_at_start_up_is_ended_by_the_time_limit(racks, tmp_path):
    def hang(call):
        return "exec sleep 600" if "8G" in call.argv and call.trays == ("r02-t01", "r02-t02") else None

    site = racks.site(tmp_path, intercept=hang, method={"collective_seconds": 8})
    racks.rackcheck("run", "--site", site, *SCALE_UP, "--out", tmp_path / "run", code=3)
    results = results_of(tmp_path / "run")
    assert open_items(results) == [("r02", "hang")]
    assert "hung at start-up" in results["diagnoses"][0]["detail"]
    assert results["racks"]["r01"]["verdict"] == "passed"


def test_a_dead_link_rejects_its_rack_and_is_drained_only_on_request(racks, tmp_path):
    site = racks.site(tmp_path, "nvlink-down:r02-t02/gpu2/link11")
    racks.rackcheck("run", "--site", site, "--out", tmp_path / "run", "--drain", code=1)
    results = results_of(tmp_path / "run")
    assert open_items(results) == [("r02-t02/gpu2/link11", "nvlink-down")]
    assert results["racks"]["r02"]["verdict"] == "rejected"
    assert findings_of(results, check="scale-up.all-reduce", where="r02")[0]["status"] == "skipped"
    # The other rack goes through every phase, but has no partner for its uplinks.
    assert results["racks"]["r01"]["verdict"] == "incomplete"
    for check in ("scale-up.all-reduce", "scale-out.rail-split", "soak.load"):
        assert findings_of(results, check=check, where="r01", status="pass")
    # Under enable_stepmgr the job is not shrunk. It ends, and the rack that soaks takes one of its own.
    giving_back = [step for step in results["steps"] if step["purpose"] in ("soak.release", "soak.part")]
    assert {step["ending"] for step in giving_back} == {"exit 0"}
    assert racks.slurm.run("sinfo", "--noheader", "--states=drain", "--format=%N").split() == ["r02-t02"]
    assert racks.slurm.jobs() == []


def test_a_rack_is_given_back_and_retested_while_another_still_soaks(racks, tmp_path):
    go_on, run = tmp_path / "go-on", tmp_path / "run"

    def hold_r01(call):
        """Its burn lasts until the test says so."""
        is_its_burn = call.host.startswith("r01") and "targeted_power" in " ".join(call.argv)
        return f"until [ -e {go_on} ]; do sleep 0.2; done; exit 1" if is_its_burn else None

    skip = {"preflight.burn": "time", "soak.nics": "time", "soak.error-growth": "time"}
    site = racks.site(tmp_path, "thermal:r02-t02/gpu2", intercept=hold_r01, skip=skip)
    process = racks.start("run", "--site", site, "--phase", "soak", "--out", run)
    try:
        wait_until(lambda: list(run.glob("evidence/r02/release-1*.json")) or process.poll() is not None, 120)
        assert racks.slurm.run("squeue", "--noheader", "--format=%N").split() == ["r01-t[01-02]"]
        racks.site(tmp_path, intercept=hold_r01, skip=skip)
        assert "given back r02" in racks.rackcheck("retest", run, "--site", site, "--rack", "r01", code=2).stderr
        racks.rackcheck("retest", run, "--site", site, "--out", tmp_path / "retest")
        assert (list(results_of(tmp_path / "retest")["racks"]), process.poll()) == (["r02"], None)
    finally:
        go_on.touch()
        finish(process, 1)
    assert open_items(results_of(run))[0] == ("r02-t02/gpu2", "thermal")
    assert racks.slurm.jobs() == []


def test_drained_and_busy_trays_are_named_and_not_waited_for(racks, tmp_path):
    racks.slurm.run("scontrol", "update", "NodeName=r01-t01", "State=DRAIN", "Reason=fan")
    job = racks.slurm.allocate("r02-t02")
    racks.rackcheck("run", "--site", racks.site(tmp_path), "--phase", "inventory", "--out", tmp_path / "run", code=3)
    results = results_of(tmp_path / "run")
    assert [item["detail"] for item in results["diagnoses"]] == ["drained in Slurm (fan)", "allocated in Slurm"]
    # Both were still read, over SSH.
    assert [f["message"][:6] for f in findings_of(results, check="inventory.gpus")] == ["8 GPUs", "8 GPUs"]
    assert racks.slurm.jobs() == [job]


def test_it_works_inside_an_allocation_that_the_user_holds(racks, tmp_path):
    job = racks.slurm.allocate("r01-t[01-02]")
    arguments = ("run", "--site", racks.site(tmp_path), *SCALE_UP, *ONE_RACK, "--out", tmp_path / "run")
    racks.rackcheck(*arguments, env={"SLURM_JOB_ID": job, "SLURM_NTASKS": "7", "SLURM_EXPORT_ENV": "NONE"})
    assert (racks.slurm.jobs(), racks.slurm.steps()) == ([job], [])


def test_preflight_says_how_to_mend_each_gap_before_any_load(racks, tmp_path):
    def single_node_build(call):
        return "printf '0, host_to_device_memcpy_ce:\\n'" if call.argv == ("nvbandwidth", "-l") else None

    site = racks.site(tmp_path, intercept=single_node_build, tools={"alltoall_perf": "/opt/nowhere/alltoall_perf"})
    racks.tools.with_mpi = False
    racks.rackcheck("run", "--site", site, *SCALE_UP, *ONE_RACK, "--out", tmp_path / "run", code=3)
    results = results_of(tmp_path / "run")
    said = " ".join(finding["message"] for finding in findings_of(results, phase="preflight", status="error"))
    for fix in ("set tools.alltoall_perf", "-DMULTINODE=1", "MPI=1"):
        assert fix in said
    assert {step["purpose"].partition(".")[0] for step in results["steps"] if "srun" in step["launched"]} == {
        "preflight"
    }


def test_trays_that_refuse_ssh_are_read_through_srun(racks, tmp_path):
    site = racks.site(tmp_path, ssh={"user": "nobody"})
    racks.rackcheck("run", "--site", site, "--phase", "inventory", "--out", tmp_path / "run")
    assert all(
        step["launched"].startswith("srun")
        for step in results_of(tmp_path / "run")["steps"]
        if "gpu-query" in step["key"]
    )


def test_from_a_laptop_slurm_runs_on_the_login_node(racks, tmp_path):
    site = racks.site(tmp_path, slurm={"login_node": LOGIN})
    racks.rackcheck(
        "run", "--site", site, *SCALE_UP, *ONE_RACK, "--out", tmp_path / "run", env={"SLURM_CONF": "/nowhere"}
    )
    assert racks.slurm.jobs() == []


def test_a_dropped_link_to_the_login_node_is_named(racks, tmp_path):
    process = start_and_hold(racks, tmp_path, *ONE_RACK, slurm={"login_node": LOGIN})
    # Cuts the connections, which are children of the lab's own sshd. It still accepts new ones.
    for pid in racks.ssh.sessions():
        subprocess.run(["kill", str(pid)], check=False)
    finish(process, 3)
    [cut] = findings_of(results_of(tmp_path / "run"), check="scale-up.all-reduce", where="r01")
    assert (cut["cause"], LOGIN in cut["message"]) == ("interrupted", True)
    assert racks.slurm.jobs() == []
    racks.rackcheck("resume", tmp_path / "run")


def test_a_night_tests_the_free_rack_and_leaves_the_busy_one_alone(racks, tmp_path):
    job = racks.slurm.allocate("r02-t[01-02]")
    racks.rackcheck("run", "--site", racks.site(tmp_path), "--profile", "nightly", "--out", tmp_path / "run")
    results = results_of(tmp_path / "run")
    assert [finding["where"] for finding in findings_of(results, check="scale-up.all-reduce")] == ["r01"]
    assert findings_of(results, check="nvlink.link-state", where="r02", status="pass")
    assert any(gap["racks"] == ["r02"] and "never tested" in gap["reason"] for gap in results["not_tested"])
    loads = ("all_reduce_perf", "alltoall_perf", "nvbandwidth", "ib_write_bw")
    assert not [call for call in racks.tools.calls if call.argv[0] in loads and call.host.startswith("r02")]
    assert racks.slurm.run("squeue", "--noheader", "--format=%i %T").split() == [job, "RUNNING"]


def test_the_plan_runs_nothing_and_can_be_pasted_into_a_shell(racks, tmp_path):
    script = racks.rackcheck("plan", "--site", racks.site(tmp_path), *SCALE_UP, *ONE_RACK).stdout
    assert (racks.tools.calls, racks.slurm.jobs()) == ([], [])
    pasted = subprocess.run(["bash", "-e"], input=script, env=racks.env, capture_output=True, text=True, timeout=180)
    assert pasted.returncode == 0, pasted.stderr[-2000:]
    assert "SUM multinode_bisect_write_ce" in pasted.stdout
    assert "Collective test concluded: alltoall_perf" in pasted.stdout
    wait_until(lambda: not racks.slurm.jobs())


def test_discover_finds_the_racks_of_a_partition_without_ssh(racks, tmp_path):
    racks.site(tmp_path)
    found = tmp_path / "found.toml"
    found.write_text('[ssh]\ntrays = "srun"\n')
    said = racks.rackcheck("discover", "--partition", "racks", "--site", found).stdout
    site = tomlkit.parse(Path(found).read_text()).unwrap()
    assert site["racks"] == [{"name": "r01", "nodes": "r01-t[01-02]"}, {"name": "r02", "nodes": "r02-t[01-02]"}]
    assert (site["generation"], site["fabric"]["nic_profile"]) == ("gb300", "connectx-8")
    assert "short rack: r02 has 2 of 18 trays" in said
    assert racks.slurm.jobs() == []


def endless_burn(folder):
    """A dcgmi that runs until it gets a TERM, and then needs a second to end its load."""

    def dcgmi(call):
        if call.argv[0] != "dcgmi" or "--enable-heartbeat" not in call.argv:
            return None
        ended, started = folder / f"ended-{call.host}", folder / f"started-{call.host}"
        return (
            f"trap 'trap : TERM; sleep 1; touch {ended}; exit 226' TERM; touch {started}; while :; do sleep 0.2; done"
        )

    return dcgmi


@pytest.mark.parametrize("ending", ["time limit", "leak"])
def test_dcgmi_gets_its_signal_while_the_run_goes_on(racks, tmp_path, monkeypatch, ending):
    site = load_site(racks.site(tmp_path, intercept=endless_burn(tmp_path)))
    for name, value in racks.env.items():
        monkeypatch.setenv(name, value)
    plan, trays = make_plan(site.site, site.criteria, Options(), START), ("r01-t01", "r01-t02")
    command = Command(burn.burn_argv(site.site, 600, None), 3 if ending == "time limit" else 600)
    step, launcher = (
        Step("r01/burn", "soak.load", StepKind.LOAD, trays, command),
        cluster_launcher(plan, site.path, Access()),
    )
    try:
        launcher.slurm.allocate(Step("take", "take", StepKind.ALLOCATE, trays, Command(("--time=10",), 30)))
        launcher.submit(step)
        wait_until(lambda: len(list(tmp_path.glob("started-*"))) == 2, 60)
        if ending == "leak":
            launcher.end(step, "a leak")
        while not (outcomes := launcher.wait()):
            pass
    finally:
        launcher.close()
    expected = ExitReason.INTERRUPTED if ending == "leak" else ExitReason.TIMED_OUT
    assert {output.exit.ending for output in outcomes[0].outputs.values()} == {expected}
    assert sorted(path.name for path in tmp_path.glob("ended-*")) == ["ended-r01-t01", "ended-r01-t02"]


@pytest.mark.parametrize("ending", ["stop", "cancelled job"])
def test_dcgmi_gets_its_signal_and_has_time_to_end_the_burn(racks, tmp_path, ending):
    site = racks.site(tmp_path, intercept=endless_burn(tmp_path))
    process = racks.start("run", "--site", site, "--phase", "soak", *ONE_RACK, "--out", tmp_path / "run")
    wait_until(lambda: len(list(tmp_path.glob("started-*"))) == 2 or process.poll() is not None, 180)
    if ending == "stop":
        process.terminate()
    else:
        racks.slurm.run("scancel", *racks.slurm.jobs())
    finish(process, 3)
    assert sorted(path.name for path in tmp_path.glob("ended-*")) == ["ended-r01-t01", "ended-r01-t02"]
    assert {code for _, code in open_items(results_of(tmp_path / "run"))} == {"interrupted"}


def reject_r01_and_soak_r02(racks, tmp_path, **keys):
    """r01 must be idle in Slurm, its first tray too, while r02 burns."""
    held = []

    def note_who_is_held(call):
        if call.argv[0] == "dcgmi" and "--enable-heartbeat" in call.argv:
            held.extend(racks.slurm.run("squeue", "--noheader", "--states=RUNNING", "--format=%N").split())

    site = racks.site(tmp_path, "nvlink-down:r01-t02/gpu2/link11", intercept=note_who_is_held, **keys)
    racks.rackcheck("run", "--site", site, "--phase", "nvlink", "--phase", "soak", "--out", tmp_path / "run", code=1)
    results = results_of(tmp_path / "run")
    assert open_items(results) == [("r01-t02/gpu2/link11", "nvlink-down")]
    assert findings_of(results, check="soak.load", where="r02", status="pass")
    assert (set(held), racks.slurm.jobs()) == ({"r02-t[01-02]"}, [])
    return results


def test_the_first_rack_is_given_back_while_the_second_soaks(racks, tmp_path):
    """From Slurm 24.05 on, the lab's jobs have their steps managed by the first tray."""
    reject_r01_and_soak_r02(racks, tmp_path)


def test_the_second_rack_soaks_though_one_job_would_run_out_of_steps(racks, tmp_path):
    with racks.slurm.configured("MaxStepCount=12"):
        results = reject_r01_and_soak_r02(racks, tmp_path, ssh={"trays": "ssh"})
    assert sum("srun" in step["launched"] for step in results["steps"]) > 12


def test_the_second_rack_soaks_with_maintenance_in_three_hours(racks, maintenance, tmp_path):
    maintenance("now+3hours")
    reject_r01_and_soak_r02(racks, tmp_path, slurm={"wait_seconds": 4})


@pytest.fixture
def maintenance(racks):
    def reserve(start):
        named = ("ReservationName=upgrade", "Nodes=ALL", "Users=nobody", "Flags=MAINT", "Duration=60")
        racks.slurm.run("scontrol", "create", "reservation", *named, f"StartTime={start}")

    yield reserve
    racks.slurm.run("scontrol", "delete", "ReservationName=upgrade")


def test_maintenance_in_three_hours_shortens_the_job_and_says_so(racks, maintenance, tmp_path):
    maintenance("now+3hours")
    site = racks.site(tmp_path, method={"soak_hours": 72}, slurm={"wait_seconds": 4})
    process = racks.start("run", "--site", site, "--phase", "soak", *ONE_RACK, "--out", tmp_path / "run")
    wait_until(lambda: any("all_reduce_perf" in call.argv for call in racks.tools.calls), 120)
    process.terminate()
    finish(process, 3)
    [warning] = findings_of(results_of(tmp_path / "run"), check="preflight.allocation", status="warn")
    assert "the time that Slurm granted leaves" in warning["message"]


def test_maintenance_within_the_hour_is_given_as_the_reason_for_a_refusal(racks, maintenance, tmp_path):
    maintenance("now+20minutes")
    site = racks.site(tmp_path, slurm={"wait_seconds": 2})
    racks.rackcheck("run", "--site", site, *SCALE_UP, *ONE_RACK, "--out", tmp_path / "run", code=3)
    [refusal] = findings_of(results_of(tmp_path / "run"), check="preflight.allocation", status="error")
    assert "Reserved for maintenance" in refusal["message"]


def test_a_trial_launches_each_program(racks, tmp_path):
    site = racks.site(tmp_path)
    racks.rackcheck("run", "--site", site, "--profile", "trial", "--nodes", "r01-t[01-02]", "--out", tmp_path / "run")
    rows = {each["program"]: each for each in results_of(tmp_path / "run")["trial"]}
    assert {each["is_understood"] for each in rows.values()} == {True}
    assert (rows["nvme"]["version"], rows["all_reduce_perf"]["figure"]["status"]) == ("0.0-simulated", "pass")


def test_one_check_runs_on_two_trays_and_its_step_can_be_pasted(racks, tmp_path):
    chosen = ("--nodes", "r02-t[01-02]", "--check", "scale-up.alltoall")
    racks.rackcheck("run", "--site", racks.site(tmp_path), *chosen, "--out", tmp_path / "run")
    assert {tray for call in racks.tools.calls if "_perf" in call.argv[0] for tray in call.trays} == {
        "r02-t01",
        "r02-t02",
    }
    command = rackcheck("show", tmp_path / "run", "r02/alltoall-1").stdout
    pasted = subprocess.run(["sh", "-c", command], env=racks.env, capture_output=True, text=True, timeout=120)
    assert (pasted.returncode, pasted.stdout.count("#  Rank")) == (0, 8), pasted.stderr
