"""Output that nobody foresaw is neither a pass nor a fault of the hardware."""

import json
from dataclasses import replace

import pytest

from benchmarks import changed_output
from rackcheck.engine.judge import judge
from rackcheck.model.criteria import Limit
from rackcheck.model.errors import InputError
from rackcheck.model.plan import PlannedCable
from rackcheck.tools import nvbandwidth, signatures
from rackcheck.workflows.setup.criteria import from_runs
from tests.support.simulation import collect, punch_list, small_plan, small_run
from tests.support.tampering import Edited, swap

TRAY, NIC = "r01-t02", "r01-t02/nic0"
READINGS = ["inventory", "nvlink", "links"]
ONE_LOAD = {"phases": ["compute"], "profile": "quick"}


def after(step, edit, host=None, racks=1, **keys):
    plan = small_plan(racks, **{"phases": READINGS, "profile": "quick"} | keys)
    launcher = Edited(plan, step, edit, host)
    results = judge(collect(plan, launcher))
    assert launcher.changed
    return results


def items(results):
    return [(item.part, item.code, item.status) for item in results.diagnoses]


def test_no_change_to_any_kind_of_output_blames_hardware_or_passes():
    wrong = {change: changed_output.wrong_with(change) for change in changed_output.sample()}
    assert len(wrong) > 120
    assert {change: said for change, said in wrong.items() if said} == {}


def test_a_renamed_key_is_one_error_that_names_the_program_its_version_and_the_key():
    results = after("drives", swap("percent_used", "percentage_used"), racks=2)
    [item] = results.diagnoses
    assert (results.verdict, item.part, item.code, item.kind) == ("incomplete", "r01+r02", "not-understood", "set-up")
    assert '"percent_used"' in item.detail and "(nvme 0.0-simulated)" in item.detail


@pytest.mark.parametrize(
    ("step", "word"),
    [
        ("gpu-query", "gpu_recovery_action"),
        ("gpu-query", "remapped_row_failure"),
        ("gpu-query", "Completed"),
        ("r01/host", "MemTotal"),
        ("r01/host", "live"),
        ("clock", "Normal"),
        ("mlxlink", "Link Down Counter"),
        ("mlxlink", "Active"),
        ("nvlink-errors", "Errors"),
        ("nvlink-errors", "FEC"),
        ("switch-interface", "LinkUp"),
        ("bmc-inventory", "Enabled"),
        ("bmc-inventory", "Thresholds"),
        ("bmc-state", "Severity"),
    ],
)
def test_a_key_that_would_show_a_fault_is_missed_when_it_is_renamed(step, word):
    results = after(step, swap(word, "Other"), bmcs=step.startswith("bmc"))
    assert (results.verdict, {item.code for item in results.diagnoses}) == ("incomplete", {"not-understood"})


def test_a_clock_that_follows_itself_warns():
    assert items(after("clock", swap("0A400001", "7F7F0101"), TRAY)) == [(TRAY, "clock", "warn")]


def with_floor(plan, name, gbyte_s):
    floor = Limit(unit="GB/s", fail=gbyte_s, source="a guess", basis="provisional")
    return replace(plan, criteria=plan.criteria.model_copy(update={"limits": plan.criteria.limits | {name: floor}}))


def test_racks_that_agree_and_miss_a_provisional_floor_are_one_item_and_a_reference():
    results = judge(collect(with_floor(small_plan(3), "scale-up.alltoall", 850)))
    [item] = results.diagnoses
    assert (results.verdict, item.part, item.kind, item.is_common) == ("rejected", "r01+r02+r03", "set-up", True)
    assert "scale-up.alltoall is provisional" in item.action and "--derive" in item.action
    assert "under the slowest of 3 SIMULATED racks" in from_runs([results], 5)


def test_a_rack_with_another_fault_is_no_reference():
    with pytest.raises(InputError, match="failed only provisional limits"):
        from_runs([small_run(1, "nvlink-down:r01-t02/gpu1/link3")], 5)


def test_every_tray_of_one_rack_is_its_own_fault_beside_a_healthy_rack():
    faults = [f"nvme-failing:r01-t{tray:02}" for tray in range(1, 5)]
    kinds = [small_run(racks, *faults, phases=["inventory"]).diagnoses[0].kind for racks in (1, 2)]
    assert kinds == ["set-up", "hardware"]


def logging(*lines):
    return swap("^rackcheck-end-of", "".join(f"<3>[  900.{n:06}] {line}\n" for n, line in enumerate(lines)) + r"\g<0>")


@pytest.mark.parametrize(
    ("line", "host", "expected"),
    [
        ("c2c_link 0008:00:00.0: lane 3 retrained", TRAY, [(TRAY, "kernel-unknown", "warn")]),
        ("c2c_link 0008:00:00.0: lane 3 retrained", None, []),
        ("I/O error, dev loop3, sector 0 op 0x0:(READ)", TRAY, []),
        ("blk_update_request: I/O error, dev nvme1n1, sector 8", TRAY, [(TRAY, "drive", "fail")]),
        ("EXT4-fs error (device md0): ext4_journal_check_start:84", TRAY, [(TRAY, "drive", "fail")]),
        ("rcu: INFO: rcu_sched self-detected stall on CPU", TRAY, [(TRAY, "host-stuck", "warn")]),
        ("arm-smmu-v3 arm-smmu-v3.0.auto: CMDQ timeout", TRAY, [(TRAY, "host-stuck", "fail")]),
        (
            "mlx5_core 0000:03:00.0: Port module event[error]: module 0, Cable error, Bus stuck",
            TRAY,
            [(NIC, "nic-optics", "fail")],
        ),
        ("EDAC MC0: 3 CE single-bit ECC on unknown memory", TRAY, []),
        ("EDAC MC0: 300 CE single-bit ECC on unknown memory", TRAY, [(TRAY, "kernel-minor", "warn")]),
    ],
)
def test_what_the_kernel_logs_under_load(line, host, expected):
    results = after("kernel-log-after", logging(line), host, **ONE_LOAD)
    assert items(results) == expected
    assert all(line[-12:] in item.detail for item in results.diagnoses)


@pytest.mark.parametrize(("raw_ber", "expected"), [("2E-4", ["fail"]), ("2E-6", ["warn"]), ("1E-9", [])])
def test_mlxlinks_own_verdict_counts_unless_the_raw_ber_is_clean(raw_ber, expected):
    verdict = json.dumps({"Status Opcode": "15", "Recommendation": "Bad signal integrity"})
    say = swap('"Operational Info"', f'"Troubleshooting Info": {verdict}, "Operational Info"', count=1)
    ber = swap('("Raw Physical BER": )"[^"]*"', rf'\1"{raw_ber}"', count=1)
    assert [item.status for item in after("mlxlink", lambda own: ber(say(own)), TRAY).diagnoses] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a:1:2 [0] transport/p2p.cc:281 NCCL WARN Cuda failure 801 'operation not supported'", "imex-channel"),
        ("a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 Got async error event: port error", "nic-down"),
        ("a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 async fatal event: local catastrophic error", "nic-fatal"),
        ("a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 Got async event : client reregistration", "crash"),
        ("[CUDA_ERROR_CONTAINED] in expression cuStreamSynchronize(stream)", "nvlink-errors"),
    ],
)
def test_a_programs_own_words_on_the_hardware(line, cause):
    assert signatures.explain(line).cause == cause


def test_nvbandwidth_s_list_of_the_fabric_blames_the_minority_though_it_holds_rank_0():
    def listed(rank):
        clique = f"fabricUuid=a1, cliques={{UNICAST_POINTER:{7 if rank < 4 else 9}}}"
        return f"rank {rank} (r01-t0{rank // 4 + 1}), device {rank % 4}: {clique}, state=COMPLETED, status=Success\n"

    edit = swap(r"\A", "".join(map(listed, range(16))))
    assert len(nvbandwidth.parse("".join(map(listed, range(16)))).fabric) == 16
    results = after(
        "r01/bisect", edit, phases=["scale-up"], checks=["preflight.nodes", "preflight.allocation", "scale-up.bisect"]
    )
    assert punch_list(results) == [("r01-t01", "wrong-domain")]


def test_cage_labels_in_a_cabling_plan_are_an_error_until_they_are_mapped():
    def run(**fabric):
        plan = small_plan(1, phases=["links"], profile="bringup", fabric=fabric)
        cables = [
            PlannedCable(f"r01-t0{t}", f"OSFP{n + 1}", f"leaf-r01-{n}", str(t)) for t in range(1, 5) for n in range(4)
        ]
        return judge(collect(replace(plan, scope=replace(plan.scope, cabling=tuple(cables)))))

    assert items(run()) == [("r01", "plan-ports", "error")]
    assert items(run(cage_labels={f"osfp{n + 1}": f"nic{n}" for n in range(4)})) == []
