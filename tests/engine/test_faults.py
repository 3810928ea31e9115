"""Each simulated fault gives one item on the punch list, at the right part, and rejects no other rack."""

import pytest

from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.model.finding import Phase
from rackcheck.sim.faults import BMC_KINDS, KINDS
from tests.support.simulation import punch_list, simulate, small_run, verdicts

CASES = [
    ("nvlink-down:r02-t03/gpu2/link11", "r02-t03/gpu2/link11", "nvlink-down"),
    ("nvlink-slow:r02-t03/gpu2/link11", "r02-t03/gpu2/link11", "nvlink-slow"),
    ("nvlink-errors:r02-t03/gpu2/link11", "r02-t03/gpu2/link11", "nvlink-errors"),
    ("gpu-missing:r02-t03/gpu2", "r02-t03/gpu2", "gpu-missing"),
    ("thermal:r02-t03/gpu2", "r02-t03/gpu2", "thermal"),
    ("fabric-unready:r02-t03", "r02-t03", "fabric-unready"),
    ("imex-down:r02-t03", "r02-t03", "imex"),
    ("wrong-domain:r02-t03", "r02-t03", "wrong-domain"),
    ("version-skew:r02-t03", "r02-t03", "version-skew"),
    ("unreachable:r02-t03", "r02-t03", "unreachable"),
    ("drained:r02-t03", "r02-t03", "slurm-node"),
    ("busy:r02", "r02", "slurm-node"),
    ("hang:r02-t07", "r02-t07", "hang"),
    ("wrong-values:r02-t07", "r02-t07", "wrong-values"),
    ("tray-slow:r02-t07:0.2", "r02-t07", "tray-slow"),
    ("rack-slow:r02:0.05", "r02", "rack-slow"),
    ("nvls-off:r02", "r02", "nvls-off"),
    ("switch-down:r02-sw4", "r02-sw4", "switch-down"),
    ("leak:r02-sw4", "r02-sw4", "leak"),
    ("nic-down:r02-t03/nic1", "r02-t03/nic1", "nic-down"),
    ("nic-slow:r02-t03/nic1", "r02-t03/nic1", "nic-slow"),
    ("nic-half-rate:r02-t03/nic1", "r02-t03/nic1", "nic-rate"),
    ("nic-ber:r02-t03/nic1", "r02-t03/nic1", "nic-ber"),
    ("rail-crossed:r02-t03", "r02-t03", "rail-crossed"),
    ("socket-fallback:r02", "r02", "socket-fallback"),
    ("gpu-capped:r02-t03/gpu2:0.2", "r02-t03/gpu2", "power-cap"),
    ("gpu-slow-math:r02-t03/gpu2:0.04", "r02-t03/gpu2", "gemm-slow"),
    ("hbm-slow:r02-t03/gpu2:0.05", "r02-t03/gpu2", "hbm-slow"),
    ("bit-flips:r02-t03/gpu2", "r02-t03/gpu2", "wrong-values"),
    ("latency-high:r02", "r02", "curve"),
    ("mid-size-dip:r02", "r02", "curve"),
    ("pcie-narrow:r02-t03/nic1", "r02-t03/nic1", "pcie-link"),
    ("host-memory-missing:r02-t03", "r02-t03", "host-resources"),
    ("nvme-failing:r02-t03", "r02-t03", "drive"),
    ("pytorch-broken:r02", "r02", "no-pytorch"),
]
NEED_A_WHOLE_RACK = ("hang", "wrong-values", "tray-slow", "switch-down")
"""These are found by splitting the rack into groups of trays, or from what all 72 GPUs have in common."""


@pytest.mark.parametrize(("fault", "part", "cause"), CASES)
def test_a_fault_in_a_rack(fault, part, cause):
    if fault.partition(":")[0] in NEED_A_WHOLE_RACK:
        results = simulate(3, fault, phases=[phase for phase in Phase if phase not in (Phase.COMPUTE, Phase.SOAK)])
    else:
        results = small_run(3, fault)
    assert punch_list(results) == [(part, cause)]
    assert [rack.verdict.exit_code == 0 for rack in results.racks.values()] == [True, False, True]
    assert all(finding.cause in (None, *BUILT_IN.causes) for finding in results.findings)


FIRST_DAY_KINDS = (
    "gpu-unresponsive",
    "driver-mismatch",
    "dcgm-busy",
    "mpi-mismatch",
    "memlock-limited",
    "gpu-direct-slow",
)
"""Tested in test_first_day.py."""


def test_every_kind_of_fault_has_a_test():
    in_the_soak = ("stalls", "burn-fails", "underpowered", "spine-flap", "host-memory-errors", "drive-slow")
    elsewhere = {
        *in_the_soak,
        *("straggler", "training-bit-flips", "training-hang"),
        "old-counters",
        "spine-slow",
        "adaptive-routing-off",
        "nic-retries",
        "switch-health-unknown",
        *BMC_KINDS,
        *FIRST_DAY_KINDS,
    }
    assert {fault.partition(":")[0] for fault, _, _ in CASES} | elsewhere == set(KINDS)


@pytest.mark.parametrize("generation", ["gb200", "gb300", "rubin"])
def test_a_healthy_site_is_accepted(generation):
    results = simulate(2, generation=generation)
    assert (results.verdict, results.diagnoses) == ("accepted", ())
    assert all(rack.scale_up_score > 100 and rack.scale_out_score > 100 for rack in results.racks.values())


def test_old_counters_only_warn():
    results = small_run(1, "old-counters:r01")
    assert (results.verdict, [(item.status, item.code) for item in results.diagnoses]) == (
        "accepted",
        [("warn", "old-counters")],
    )


def test_two_faults_in_different_racks_are_both_named():
    results = small_run(4, "hang:r01-t02", "nic-slow:r04-t04/nic3")
    assert punch_list(results) == [("r01-t02", "hang"), ("r04-t04/nic3", "nic-slow")]
    assert verdicts(results) == {"r01": "rejected", "r02": "accepted", "r03": "accepted", "r04": "rejected"}


@pytest.mark.parametrize("trays", [("r01-t07",), ("r01-t07", "r01-t08"), ("r01-t01", "r01-t18")])
@pytest.mark.parametrize("kind", ["tray-slow", "hang"])
def test_bad_trays_are_found_in_three_rounds(kind, trays):
    checks = ("preflight.nodes", "preflight.allocation", "scale-up.all-reduce")
    results = simulate(1, *(f"{kind}:{tray}" for tray in trays), checks=checks)
    assert punch_list(results) == [(tray, kind) for tray in trays]
    assert len({step.started for step in results.steps if "-find-" in step.key}) <= 3


def test_a_dead_switch_tray_is_narrowed_down_when_no_switch_can_be_asked():
    no_login = 'skip."nvlink.switch-*" = "no login yet"\nrisks.unwatched_leaks = "a person watches the rack"'
    results = simulate(1, "switch-down:r01-sw4", extra=no_login)
    assert [(item.part, item.code, item.confidence) for item in results.diagnoses] == [
        ("r01", "shared-link", "narrowed")
    ]
    assert ("nvlink.switch-*", "left out by the site: no login yet") in [
        (gap.what, gap.reason) for gap in results.not_tested
    ]


def test_a_dead_link_beside_a_dead_switch_tray_is_an_item_of_its_own():
    results = simulate(1, "switch-down:r01-sw4", "nvlink-down:r01-t03/gpu0/link5")
    assert punch_list(results) == [("r01-sw4", "switch-down"), ("r01-t03/gpu0/link5", "nvlink-down")]


def test_with_two_racks_a_slow_one_only_warns():
    results = small_run(2, "rack-slow:r02:0.05", phases=[Phase.SCALE_UP])
    assert (results.verdict, [(item.part, item.status) for item in results.diagnoses]) == ("passed", [("r02", "warn")])


def test_a_noisy_site_widens_the_threshold_and_says_so():
    results = simulate(
        4, noise=0.03, checks=("preflight.nodes", "preflight.allocation", "scale-up.alltoall", "scale-up.rack-peers")
    )
    compared = [f for f in results.findings if f.check == "scale-up.rack-peers"]
    assert all(f.status == "pass" and f.limit > 2.5 and "can be told" in f.message for f in compared)
    assert len(compared) == 4


@pytest.mark.parametrize(
    ("fault", "skipped"), [("version-skew:r01-t03", False), ("nvlink-down:r01-t03/gpu0/link0", True)]
)
def test_only_what_makes_a_measurement_meaningless_closes_a_gate(fault, skipped):
    phases = [Phase.INVENTORY, Phase.NVLINK, Phase.SCALE_UP]
    gated, lifted = (small_run(1, fault, phases=phases, keep_going=keep_going) for keep_going in (False, True))
    assert any(f.check == "scale-up.all-reduce" and f.status == "skipped" for f in gated.findings) is skipped
    assert any(f.check == "scale-up.all-reduce" and f.value for f in lifted.findings)
