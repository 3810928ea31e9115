"""What a soak does to a rack is judged by the same rules as what was there before it."""

import pytest

from benchmarks import matrix
from rackcheck.engine.judge import judge
from tests.support.simulation import collect, punch_list, small_plan, small_run, verdicts
from tests.support.tampering import Edited, scaled, swap

TRAY, GPU = "r01-t02", "r01-t02/gpu0"
NO_LOAD_BUT_THE_SOAK = {"phases": ["inventory", "nvlink", "links", "soak"]}


def after(step, edit, host=TRAY, racks=1, **keys):
    plan = small_plan(racks, **NO_LOAD_BUT_THE_SOAK | keys)
    launcher = Edited(plan, step, edit, host)
    results = judge(collect(plan, launcher))
    assert launcher.changed
    return results


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("gpu_recovery_action", "Reset"),
        ("summary", "Unhealthy"),
        ("row_remapper_histogram_none", "2 bank(s)"),
        ("current_link_width", "4x"),
        ("dram_correctable", "86000000"),
    ],
)
def test_a_gpu_that_the_soak_has_harmed_rejects_its_rack(tag, value):
    of_the_first_gpu = 2 if tag == "dram_correctable" else 1
    results = after("gpu-query-after-soak", swap(f"<{tag}>[^<]*", f"<{tag}>{value}", of_the_first_gpu))
    assert (results.verdict, {part for part, _ in punch_list(results)}) == ("rejected", {GPU})


def test_a_link_that_drops_to_half_rate_is_found_in_that_cycle():
    results = small_run(1, f"nvlink-slow:{GPU}/link3@0.5", simulator={"soak_hours": 4}, **NO_LOAD_BUT_THE_SOAK)
    assert punch_list(results) == [(f"{GPU}/link3", "nvlink-slow")]
    assert results.racks["r01"].loaded_hours < 1.5


def test_a_rack_that_is_slower_than_its_peers_only_in_the_soak_is_rejected():
    results = after(r"r02/soak-\d+-all", scaled(0.91), None, racks=3, phases=[])
    assert verdicts(results) == {"r01": "accepted", "r02": "rejected", "r03": "accepted"}


def test_a_slow_flow_is_not_hidden_by_the_same_nics_good_one():
    results = after("nic-bandwidth-soak", swap(r"(0\.00 +)\d+\.\d+", r"\g<1>40.00"))
    assert punch_list(results) == [(TRAY, "nic-slow")]


@pytest.mark.parametrize("cell", matrix.sample(14), ids=lambda cell: "-".join(vars(cell).values()))
def test_no_cell_of_the_matrix_ends_in_a_certificate(cell):
    assert matrix.outcome(cell) != matrix.CERTIFIED


@pytest.mark.parametrize("delivery", matrix.DELIVERIES)
def test_the_matrix_certifies_a_site_with_no_fault_of_its_own(delivery):
    assert matrix.outcome(matrix.Cell("old-counters", "one part", "before", delivery)) == matrix.CERTIFIED


@pytest.mark.parametrize("kind", ["nic-down", "stalls", "socket-fallback", "drained", "gpu-slow-math"])
def test_a_fault_of_every_part_that_begins_in_the_last_burn_is_found(kind):
    faults = [f"{kind}:{place}@0.19" for place in matrix.places(matrix.KINDS[kind], "r01")]
    assert not small_run(1, *faults).verdict.is_acceptance


def test_memory_that_every_tray_lacks_is_found():
    faults = [f"host-memory-missing:{tray}" for tray in matrix.places("tray", "r01")]
    assert punch_list(small_run(1, *faults, phases=["inventory"])) == [("r01", "host-resources")]


@pytest.mark.parametrize(
    "cell",
    [
        matrix.Cell("rail-crossed", "half a rack", "before", "together"),
        matrix.Cell("version-skew", "a rack", "before", "together"),
        matrix.Cell("version-skew", "a rack", "last cycle", "together"),
        matrix.Cell("bmc-firmware-skew", "a rack", "last cycle", "together"),
    ],
    ids=str,
)
def test_a_difference_that_half_a_rack_or_a_whole_one_shares_ends_in_no_certificate(cell):
    assert matrix.outcome(cell) != matrix.CERTIFIED
