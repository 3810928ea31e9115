"""Training before and in the soak, the racks' hours together, and the loads on the hosts."""

from itertools import pairwise

import pytest

from rackcheck.checks.training import blame
from rackcheck.engine.judge import judge
from rackcheck.model.finding import DataPath, Phase
from rackcheck.report.html import page
from rackcheck.store import files
from rackcheck.tools.training import Difference, Rank, Training, is_training
from tests.support.cli import open_items, rackcheck, results_of
from tests.support.simulation import collect, punch_list, small_plan, small_run, verdicts
from tests.support.sites import write_small_site

GPU = "r02-t03/gpu2"
ALONE = {"phases": [Phase.TRAINING]}
HOURS = {"soak_hours": 4}


def stuck(inside, silent=()):
    ranks = dict.fromkeys(range(4), Rank("host", 0, "GB300", ""))
    return Training(ranks, stuck={rank: rank in inside for rank in ranks if rank not in silent})


@pytest.mark.parametrize(
    ("training", "hung"),
    [
        (stuck({0, 1, 3}), [2]),
        (stuck({0, 1}), [2, 3]),
        (stuck({0, 2, 3}, {1}), [1]),
        (stuck({0, 1, 2, 3}), []),
        (stuck(()), []),
    ],
)
def test_the_rank_that_hangs_is_outside_a_collective_or_silent(training, hung):
    assert blame.hung_ranks(training) == hung


@pytest.mark.parametrize(("digests", "odd"), [("baa", [4]), ("aba", [5]), ("aab", [6]), ("abc", [])])
def test_the_odd_one_of_three_replays_is_blamed(digests, odd):
    assert list(blame.odd_ranks([Difference("sent", "tokens", (4, 5, 6), tuple(digests))])) == odd


@pytest.fixture(scope="module")
def healthy():
    return collect(small_plan(3, simulator=HOURS))


def test_racks_train_alone_in_pairs_and_as_a_site_each_on_its_proved_path(healthy):
    results = judge(healthy)
    assert results.verdict == "accepted"
    jobs = {each.where: each for each in results.training}
    assert list(jobs) == ["r01", "r02", "r03", "r01+r02", "r01+r03", "fabric"]
    assert (jobs["r01"].path, jobs["r01"].proofs[-1]) == (DataPath.SCALE_UP, "NCCL: nNodes 1, via P2P")
    assert (jobs["fabric"].path, jobs["fabric"].proofs[-1]) == (DataPath.MIXED, "NCCL: nNodes 3, via NET/IB and P2P")
    assert 80 < jobs["fabric"].kept_percent < 100
    assert not [each for each in results.findings if each.phase is Phase.TRAINING and each.path and each.limit]
    html = page.render(results, files.runbooks())
    before, training = html.split('<section id="training">')
    assert f"{jobs['fabric'].kept_percent}%" in training
    assert "training.rack<" not in before[before.index('<section id="scale-up">') :]


def test_the_soak_loads_everything_together_and_begins_with_the_racks_in_one_job(healthy):
    for trace in judge(healthy).soak:
        assert trace.combined_hours > 0.4 * trace.hours
        assert trace.powered_hours > 0.6 * trace.hours
        assert 4 / 18 < trace.joint_hours < 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("straggler", "straggler"), ("training-bit-flips", "wrong-values"), ("training-hang", "hang")],
)
@pytest.mark.parametrize("when", ["", "@0.2", "@2"], ids=["at once", "with other racks", "alone"])
def test_a_fault_of_training_names_its_gpu_and_costs_the_other_racks_nothing(fault, cause, when):
    results = small_run(3, f"{fault}:{GPU}{when}", simulator={"soak_hours": 2.5})
    assert punch_list(results) == [(GPU, cause)]
    assert verdicts(results) == {"r01": "accepted", "r02": "rejected", "r03": "accepted"}
    assert [each.where for each in results.findings if each.check == "soak.together"] == ["r01+r03"] or when == "@2"


def every_gpu(kind, trays):
    return [f"{kind}:r02-t0{tray}/gpu{gpu}" for tray in trays for gpu in range(4)]


@pytest.mark.parametrize("kind", ["straggler", "training-bit-flips", "training-hang"])
@pytest.mark.parametrize("trays", [(1, 2), (1, 2, 3, 4)], ids=["half", "all"])
def test_a_widespread_fault_of_training_is_rejected_too(kind, trays):
    faults = [f"{each}:0.1" if kind == "straggler" else each for each in every_gpu(kind, trays)]
    assert verdicts(small_run(3, *faults, **ALONE))["r02"] == "rejected"


def test_wrong_bits_with_no_clean_replay_anywhere_blame_no_hardware():
    results = small_run(2, *every_gpu("training-bit-flips", (1, 2, 3, 4)), only=["r02"], **ALONE)
    assert (punch_list(results), results.verdict) == ([("r02", "no-vote")], "incomplete")


def test_one_rack_proves_its_wrong_gpu_by_a_replay():
    results = small_run(2, f"training-bit-flips:{GPU}", only=["r02"], **ALONE)
    assert punch_list(results) == [(GPU, "wrong-values")]
    assert "r02/training-1-replay.1" in [step.key for step in results.steps]


def test_a_flapping_uplink_fails_the_fabric_and_no_rack_until_a_retest_soaks_it_again(tmp_path):
    site = write_small_site(tmp_path, 2, "spine-flap:su1")
    rackcheck("run", "--site", site, "--out", tmp_path / "run", code=1)
    first = results_of(tmp_path / "run")
    assert (open_items(first), first["fabric"]["verdict"]) == ([("su1", "uplink-flap")], "rejected")
    assert {rack["verdict"] for rack in first["racks"].values()} == {"accepted"}
    rackcheck("retest", tmp_path / "run", "--site", site, "--out", tmp_path / "same", code=1)
    rackcheck("retest", tmp_path / "same", "--site", write_small_site(tmp_path, 2), "--out", tmp_path / "mended")
    assert [each["outcome"] for each in results_of(tmp_path / "mended")["earlier_failures"]][-1] == "cleared"


@pytest.mark.parametrize(
    ("fault", "item"),
    [("stalls:r02", ("r02", "stall")), ("nic-slow:r02-t03/nic1@0.01", ("r02-t03/nic1", "nic-slow"))],
)
def test_a_rack_that_spoils_the_joint_job_is_blamed_and_not_the_fabric(fault, item):
    results = small_run(3, fault, simulator=HOURS)
    assert (punch_list(results), results.fabric.verdict) == ([item], "accepted")


@pytest.mark.parametrize("most", [1, 2])
def test_no_more_racks_train_at_once_than_may_burn(most):
    contents = collect(small_plan(4, soak={"max_burning_racks": most}))
    loads = [each for each in contents.evidence.records.values() if is_training(each.step.command.argv)]
    for load in loads:
        beside = [each for each in loads if each.started <= load.started < each.ended]
        assert len({tray[:3] for each in beside for tray in each.step.hosts}) <= most
    results = judge(contents)
    assert results.verdict == "accepted"
    assert all(each.combined_hours and bool(each.joint_hours) == (most > 1) for each in results.soak)


@pytest.mark.parametrize(("kind", "cause"), [("host-memory-errors", "host-memory"), ("drive-slow", "drive-slow")])
@pytest.mark.parametrize("trays", [(3,), (1, 2), (1, 2, 3, 4)], ids=["one", "half", "all"])
@pytest.mark.parametrize("when", ["", "@1.5"])
def test_a_hosts_fault_rejects_its_rack(kind, cause, trays, when):
    faults = [f"{kind}:r02-t0{tray}{when}" for tray in trays]
    results = small_run(3, *faults, phases=[Phase.SOAK], simulator={"soak_hours": 2})
    assert verdicts(results) == {"r01": "passed", "r02": "rejected", "r03": "passed"}
    assert {code for _, code in punch_list(results)} == {cause}
    assert len(trays) > 1 or punch_list(results)[0][0] == "r02-t03"


def test_a_site_without_the_host_loads_is_told_before_any_load_and_may_skip_them():
    lacking = small_run(1, traits=["no-host-loads"])
    warned = [each.message for each in lacking.findings if each.check == "preflight.lacks"]
    assert (lacking.verdict, len(warned)) == ("incomplete", 2)
    assert '"soak.drives" = "REASON"' in warned[1]
    skip = dict.fromkeys(("soak.host-memory", "soak.drives"), "Tested at the factory")
    assert small_run(1, traits=["no-host-loads"], skip=skip).verdict == "accepted"


def test_the_steps_of_a_cycle_leave_no_gap_in_which_the_gpus_wait_for_a_host(healthy):
    own = [each for each in healthy.evidence.records.values() if each.step.purpose == "soak.load"]
    loads = [
        each for each in own if each.step.kind.is_load and not each.step.command.beside and "r01-t01" in each.step.hosts
    ]
    loads.sort(key=lambda each: each.started)
    assert max((later.started - earlier.ended).total_seconds() for earlier, later in pairwise(loads)) < 60


def own_job(folder, on, output="step: 1  loss: 3.5  tflops: 900", code=0, **keys):
    table = {"name": "training.ours", "command": ["train.sh"], "on": on, "simulated_output": output} | keys
    site = write_small_site(folder, 4, per_unit=2, checks=[table])
    rackcheck("run", "--site", site, "--check", "training.ours", "--out", folder / "run", code=code)
    return results_of(folder / "run")


@pytest.mark.parametrize(
    ("on", "places"),
    [("pair", ["r01+r02", "r03+r04"]), ("unit", ["su1", "su2"]), ("site", ["fabric"])],
)
def test_a_sites_own_job_spans_pairs_units_or_the_site(tmp_path, on, places):
    results = own_job(tmp_path, on, kind="training", at_least=800)
    own = [(f["where"], f["value"], f["unit"]) for f in results["findings"] if f["check"] == "training.ours"]
    assert own == [(where, 900, "TFLOP/s") for where in places]
    racks = [len(step["racks"]) for step in results["steps"] if step["purpose"] == "training.ours"]
    assert racks == [4 // len(places)] * len(places)


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"kind": "training", "at_least": 901}, 1),
        ({"output": "step: 1  loss: nan  tflops: 900"}, 1),
        ({"output": "step: 1  loss: nan  tflops: 900", "pattern": "tflops: (?P<value>.*)", "at_least": 1}, 1),
        ({"output": "it never began", "kind": "training"}, 3),
    ],
)
def test_its_log_fails_on_a_low_rate_or_a_nan_and_never_passes_without_a_step(tmp_path, keys, code):
    assert own_job(tmp_path, "site", code=code, **keys)["fabric"]["verdict"] != "passed"


def test_an_imported_log_passes_nothing_and_its_nan_names_the_gpu(tmp_path):
    site, log = write_small_site(tmp_path, 2), tmp_path / "job.log"
    log.write_text("step: 1  loss: 3.5  tflops: 900\n")
    rackcheck("import", log, "--site", site, "--nodes", "r01-t[01-04]", "--out", tmp_path / "clean", code=3)
    assert open_items(results_of(tmp_path / "clean")) == []
    log.write_text("Rank 3, node r01-t02, device 3, iteration 2: Unexpected result nan (message='found NaN in loss')")
    rackcheck("import", log, "--site", site, "--out", tmp_path / "nan", code=3)
    assert open_items(results_of(tmp_path / "nan")) == [("r01-t02/gpu3", "training-nan")]
