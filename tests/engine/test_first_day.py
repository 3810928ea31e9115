"""A real site's first day: healthy sites differ, set-up faults come several at once, and a leak stops the load."""

import re
from dataclasses import replace
from threading import Event

import pytest

from rackcheck.engine.catalogue import CHECKS
from rackcheck.engine.judge import Contents, judge
from rackcheck.engine.runner import run_campaign
from rackcheck.model.criteria import Nic
from rackcheck.model.finding import Phase
from rackcheck.model.profile import Profile
from rackcheck.model.step import Visit
from rackcheck.report.html.racks import numbered
from rackcheck.sim.faults import Trait
from rackcheck.sim.launcher import SimulatedLauncher
from tests.support.simulation import collect, punch_list, simulate, small_plan, small_run, verdicts, waiver_of
from tests.support.tampering import Edited, judged, swap

WARNINGS = {Trait.COOL_THERMAL_COUNTER: {"slowdown-counter"}}
NOT_TESTED = {Trait.NO_PYTORCH: "racks that train", Trait.SWITCH_FIRMWARE_UNREAD: "gives no version"}
SKIPS = {
    Trait.NO_SMI_DEVICE: ("links.rails", "links.uplinks", "links.unit-tier"),
    Trait.NO_PYTORCH: ("compute.gemm-*", "compute.corruption", "training", "soak.training"),
    Trait.TWO_NCCL_TESTS: ("*.all-gather", "*.reduce-scatter", "*.sendrecv"),
    Trait.NO_NVME_CLI: ("inventory.drive-health",),
    Trait.NO_ROOT: ("inventory.drive-health", "soak.drives"),
    Trait.NO_HOST_LOADS: ("soak.host-memory", "soak.drives"),
    Trait.NO_CHRONY: ("inventory.clock",),
}


def loads(results, rack):
    return [step.key for step in results.steps if rack in step.racks and "all_reduce_perf -b" in step.launched]


@pytest.mark.parametrize("trait", SKIPS)
def test_what_a_site_lacks_leaves_it_incomplete_and_preflight_gives_the_line_to_skip(trait):
    results = small_run(2, traits=[trait])
    said = " ".join(f.message for f in results.findings if f.check == "preflight.lacks")
    assert set(verdicts(results).values()) == {"incomplete"}
    assert set(re.findall(r'"(\S+)" = "REASON"', said)) == set(SKIPS[trait])
    # No gate is closed.
    assert [f for f in results.findings if f.status == "skipped"] == []


@pytest.mark.parametrize("profile", [Profile.BRINGUP, Profile.QUICK, Profile.NIGHTLY])
def test_other_profiles_only_list_what_a_site_lacks(profile):
    results = small_run(1, traits=list(SKIPS), profile=profile)
    assert results.verdict == "passed"
    assert "the trays' clocks" in {gap.what for gap in results.not_tested}


@pytest.mark.parametrize(
    "traits", [*([trait] for trait in Trait), list(Trait)], ids=lambda own: own[0] if len(own) == 1 else "all"
)
def test_a_healthy_site_is_accepted_however_it_is_built(traits):
    results = small_run(2, traits=traits, skip={key: "agreed" for trait in traits for key in SKIPS.get(trait, ())})
    assert results.verdict == "accepted"
    assert {item.code for item in results.diagnoses} == {code for trait in traits for code in WARNINGS.get(trait, ())}
    gaps = [gap.reason for gap in results.not_tested if "against peers" not in gap.what and "BMCs" not in gap.reason]
    gaps = [reason for reason in gaps if not reason.endswith(("agreed", "GPUs differ that much"))]
    due = [NOT_TESTED[trait] for trait in traits if trait in NOT_TESTED]
    assert all(any(words in gap for gap in gaps) for words in due) and bool(gaps) == bool(due)


@pytest.mark.parametrize("trait", ["slurm-stepmgr", "slurm-step-limit", "slurm-maintenance-soon"])
def test_a_rack_that_is_given_back_stops_no_other_s_soak(trait):
    results = small_run(
        4, "nvlink-down:r01-t02/gpu2/link11", traits=[trait], simulator={"soak_hours": 0.5}, ssh={"trays": "srun"}
    )
    assert verdicts(results) == {"r01": "rejected", "r02": "accepted", "r03": "accepted", "r04": "accepted"}
    assert results.racks["r01"].held_hours < results.racks["r02"].held_hours - 0.5


def test_racks_keep_their_one_job_where_it_ties_none_to_another():
    assert sum("salloc" in step.launched for step in small_run(2).steps) == 1


def test_the_time_limit_of_a_whole_matrix_follows_from_the_time_of_two_trays():
    results = simulate(1, simulator={"traits": '["nvbandwidth-slow-pairs"]'}, phases=[Phase.SCALE_UP])
    [matrix] = [step for step in results.steps if step.key == "r01/pair-one-way-1.1"]
    assert (results.verdict, matrix.seconds > 2 * 3600) == ("passed", True)


@pytest.mark.parametrize(("hour", "loads"), [(0.3, {"training", "nics"}), (0.6, {"burn", "host-memory", "drive-load"})])
def test_a_leak_ends_the_loads_that_are_running(hour, loads):
    results = small_run(1, f"tray-leak:r01-t02@{hour}", bmcs=True, simulator={"soak_hours": 2}, phases=[Phase.SOAK])
    ended = [step for step in results.steps if step.ending == "interrupted"]
    assert len(ended) == len(loads)
    assert all(step.seconds < 700 for step in ended)
    assert punch_list(results)[0] == ("r01-t02", "leak")


def test_imex_that_only_a_job_has_is_not_tested_without_one():
    results = small_run(1, traits=["per-job-imex", "slurm-imex-channels"], profile=Profile.BRINGUP)
    assert results.verdict == "passed"
    assert {"IMEX", "IMEX channels"} <= {gap.what for gap in results.not_tested}


def test_a_job_wide_imex_fault_is_only_its_own_racks():
    results = small_run(2, "imex-down:r02-t03", traits=["per-job-imex"], phases=[Phase.INVENTORY])
    assert punch_list(results) == [("r02-t03", "imex")]
    assert results.racks["r01"].verdict == "passed"


@pytest.mark.parametrize(
    ("fault", "part", "cause", "words"),
    [
        ("gpu-unresponsive:r01-t03/gpu2", "r01-t03/gpu2", "gpu-missing", "device handle for GPU2"),
        ("driver-mismatch:r01-t03", "r01-t03", "driver", "version mismatch"),
        ("mpi-mismatch:r01", "r01", "mpi-launch", "MPI_Init"),
        ("memlock-limited:r01", "r01", "memlock", "8,192 KiB"),
        ("gpu-direct-slow:r01-t03/nic1", "r01-t03/nic1", "gpu-direct", "from host memory it reaches 4"),
    ],
)
def test_a_fault_is_named_in_the_words_of_the_tool(fault, part, cause, words):
    results = small_run(1, fault)
    assert punch_list(results) == [(part, cause)]
    assert any(words in results.findings[index].message for index in results.diagnoses[0].findings)


def test_a_dcgm_test_that_could_not_run_is_no_hardware_fault():
    results = small_run(1, "dcgm-busy:r01-t03")
    assert (results.verdict, punch_list(results)) == ("incomplete", [("r01-t03/gpu0", "burn-setup")])


def test_preflight_lists_every_set_up_fault_in_its_first_minutes():
    tools = {"alltoall_perf": "/opt/nowhere/a2a", "dcgmi": "/opt/nowhere/dcgm"}
    results = small_run(1, "mpi-mismatch:r01", "memlock-limited:r01", tools=tools)
    faults = [f for f in results.findings if f.phase == "preflight" and f.status == "error"]
    assert {(f.cause, f.tool) for f in faults} == {
        ("tool-missing", "/opt/nowhere/a2a"),
        ("tool-missing", "/opt/nowhere/dcgm"),
        ("mpi-launch", "all_reduce_perf"),
        ("mpi-launch", "nvbandwidth"),
        ("memlock", None),
    }
    assert max((results.seen_at(f) - results.started).total_seconds() for f in faults) < 300


def test_preflight_launches_each_program_on_two_trays():
    two_trays = ("r01-t[01-02]", "r01-t[03-04]")
    steps = [step for step in small_run(1).steps if step.purpose.startswith("preflight.") and step.hosts in two_trays]
    for words in (
        "all_reduce_perf -b",
        "alltoall_perf -b",
        "NCCL_TESTS_SPLIT",
        "nvbandwidth -b",
        "ib_write_bw",
        "dcgmi diag",
    ):
        assert any(words in step.launched for step in steps), words


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keep_going": True},
        {"phases": [Phase.SCALE_UP]},
        {"skip": {"nvlink": "no login", "preflight.leak": "in a hurry"}},
        {"racks": ["r01"], "partners": ["r02"], "phases": [Phase.SCALE_OUT]},
        *({"profile": profile} for profile in (Profile.BRINGUP, Profile.QUICK, Profile.NIGHTLY)),
    ],
    ids=str,
)
def test_nothing_loads_a_rack_that_leaks(options):
    options = dict(options)
    subjects = options.pop("racks", ())
    contents = collect(small_plan(2, "leak:r02-sw4", "version-skew:r01-t01", only=subjects, **options))
    loaded = {
        host[:3]
        for record in contents.evidence.records.values()
        if record.step.kind.is_load
        for host in record.step.hosts
    }
    results = judge(contents)
    assert loaded == {"r01"}
    assert (results.verdict, results.diagnoses[0].part, numbered(results)[0][1].code) == ("rejected", "r02-sw4", "leak")


def test_a_waiver_does_not_let_a_leaking_rack_be_loaded():
    plan = small_plan(1, "leak:r01-sw4")
    results = judge(collect(replace(plan, waivers=(waiver_of("r01-sw4", judge(collect(plan))),))))
    assert (results.verdict, loads(results, "r01")) == ("incomplete", [])


def test_a_leak_that_begins_before_a_resume_stops_it():
    plan = small_plan(1)
    evidence = collect(
        replace(
            plan, scope=replace(plan.scope, checks=tuple(n for n in plan.scope.checks if CHECKS[n].phase != "soak"))
        )
    ).evidence
    evidence.visits += (Visit(2, evidence.last_ended()),)
    contents = Contents(plan, evidence)
    run_campaign(
        contents, SimulatedLauncher(small_plan(1, "leak:r01-sw4"), evidence.records.values()), evidence.source, Event()
    )
    assert punch_list(judge(contents))[0] == ("r01-sw4", "leak")
    assert not [key for key, record in evidence.records.items() if record.visit == 2 and record.step.kind.is_load]


def test_a_nightly_run_finds_corruption_at_a_middle_size():
    assert punch_list(small_run(1, "wrong-values:r01-t03", profile=Profile.NIGHTLY)) == [("r01-t03", "wrong-values")]


def test_the_simulated_nics_do_not_follow_the_criteria():
    plan = small_plan(1, phases=[Phase.LINKS])
    profile = plan.nics.model_copy(
        update={"nics": tuple(Nic(pci=nic.pci, gpu=n) for n, nic in enumerate(plan.nics.nics))}
    )
    criteria = plan.criteria.model_copy(update={"nic_profiles": {"connectx-8": profile}})
    assert judge(collect(replace(plan, criteria=criteria))).verdict == "rejected"


@pytest.mark.parametrize(
    ("generation", "profile"),
    [("gb200", "azure"), ("gb200", "oracle-v3"), ("gb300", "azure"), ("rubin", "connectx-9-200g")],
)
def test_the_clouds_trays_pass_with_their_profiles(generation, profile):
    results = small_run(
        1, generation=generation, fabric={"nic_profile": profile}, phases=[Phase.LINKS, Phase.SCALE_OUT]
    )
    assert (results.verdict, results.diagnoses) == ("passed", ())


def test_every_round_of_perftest_keeps_the_sites_own_arguments():
    fabric = {"perftest_args": ["--use_cuda", "3", "-x", "3", "--use_cuda_dmabuf"]}
    results = small_run(1, "nic-slow:r01-t03/nic1", fabric=fabric, phases=[Phase.LINKS])
    lines = {step.key: step.launched.partition(" ib_write_bw ")[2] for step in results.steps}
    assert lines["r01/nic-bandwidth-1.1"].endswith("-D 10 --use_cuda=GPU -x 3 --use_cuda_dmabuf")
    assert lines["r01/nic-bandwidth-host-memory.1"].endswith("-D 10 -x 3")
    assert punch_list(results) == [("r01-t03/nic1", "nic-slow")]


@pytest.mark.parametrize(
    ("counter", "microseconds", "status"),
    [
        ("sw_therm_slowdown", 7_000_000, "warn"),
        ("sw_therm_slowdown", 90_000_000, "fail"),
        ("hw_power_brake", 1, "fail"),
    ],
)
def test_a_counted_slowdown_fails_only_if_it_is_real(counter, microseconds, status):
    plan = small_plan(1, checks=("preflight.nodes", "preflight.allocation", "soak.load", "soak.thermal"))
    edit = swap(f"{counter}>0 us", f"{counter}>{microseconds} us", 1)
    results = judge(collect(plan, Edited(plan, "gpu-query-after", edit, "r01-t03")))
    assert [(item.part, item.status) for item in results.diagnoses] == [("r01-t03/gpu0", status)]


@pytest.mark.parametrize(
    ("fec", "found"), [("RS-FEC - (544,514) + PLR", []), ("Standard_RS-FEC - (544,514)", ["warn"])]
)
def test_effective_errors_count_only_on_a_link_that_does_not_resend(fec, found):
    def edit(output):
        return swap(r'"FEC": "[^"]*"', f'"FEC": "{fec}"')(
            swap('Physical Errors": "0"', 'Physical Errors": "1"', 1)(output)
        )

    assert [f.status for f in judged(("links.physical", "links.error-counters"), "mlxlink", edit, "r01-t03")] == found
