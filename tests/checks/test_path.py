"""A figure counts only where the evidence bears out what it was meant to measure."""

import re
from dataclasses import replace

import pytest

from rackcheck.model.step import Exit, ExitReason
from tests.support.simulation import simulate
from tests.support.tampering import judged, scaled, swap

RACK, SPLIT, ACROSS = "scale-up.all-reduce", "scale-out.rail-split", "scale-out.alltoall"
STEPS = {RACK: "r01/all_reduce-1$", SPLIT: r"r01\+r02/rail-split-1$", ACROSS: r"r01\+r02/alltoall-1$"}


@pytest.mark.parametrize(
    ("check", "edit", "status", "reason"),
    [
        (RACK, swap("nNodes 1 ", "nNodes 18 "), "invalid", "fell back to the NICs"),
        (RACK, swap("via P2P/MNNVL", "via NET/IB/0/GDRDMA", 1), "invalid", "left NVLink"),
        (RACK, swap("via P2P/MNNVL", "via NET/Socket/0", 1), "invalid", "over TCP"),
        (RACK, scaled(2.5), "invalid", "that NVLink can carry"),
        (RACK, swap(r"Rank +\d+ ", "Rank  0 "), "invalid", "separate jobs"),
        (RACK, swap(r"^#  Rank 71.*\n", ""), "invalid", "71 ranks"),
        (RACK, swap("on +r01-t18", "on r09-t18"), "invalid", "not meant to"),
        (RACK, swap("NVIDIA GB300", "NVIDIA GB200"), "invalid", "not on gb300"),
        (RACK, swap(r"^ +(8589934592|17179869184) .*\n", ""), "invalid", "counts from 8 GiB"),
        (RACK, swap(r"^# Out of bounds.*\n", ""), "error", "before its footer"),
        (RACK, swap(r"(?s)\A.*", "USAGE: all_reduce_perf\n"), "error", "USAGE"),
        (RACK, swap(r"(?s)\A.*", ""), "error", "nothing was printed"),
        (RACK, lambda output: replace(output, exit=Exit(ExitReason.EXITED, 139)), "error", "exit code 139"),
        (RACK, swap("validation: 1", "validation: 0"), "warn", "checking off"),
        (RACK, scaled(0.88), "warn", "one launch gave"),
        (SPLIT, swap(r"Group +\d+", "Group  0"), "invalid", "no split"),
        (SPLIT, swap("MNNVL 0$", "MNNVL 1"), "invalid", "stayed on NVLink"),
        (SPLIT, scaled(7), "invalid", "that the NICs can carry"),
        (SPLIT, swap(r"(after r02-t03 0002:\S+:)\d+", r"\g<1>0"), "invalid", "1 of 144 NICs carried little"),
        (SPLIT, swap(r"^rackcheck-sent.*\n", ""), "warn", "could not be read"),
        (
            SPLIT,
            swap(r"(rackcheck-sent (\w+) .*:)\d+", lambda m: m[1] + str(9 * (m[2] == "after"))),
            "warn",
            "not be read",
        ),
        (ACROSS, swap("nNodes 2 ", "nNodes 1 "), "invalid", "stayed on NVLink"),
        (ACROSS, scaled(3.8), "invalid", "that the NICs can carry"),
    ],
)
def test_a_collective(check, edit, status, reason):
    first = next(f for f in judged(check, STEPS[check], edit, racks=2) if reason in f.message)
    assert first.status == status
    assert first.path is None or status == "warn"


@pytest.mark.parametrize(
    "edit", [swap(r"\Z", "h:1:1 [0] NCCL INFO Using network Socket\n"), swap(r"\Z", "h:1:1 [0] NCCL WARN no plugin\n")]
)
def test_debug_lines_that_prove_nothing_spoil_nothing(edit):
    assert judged(RACK, STEPS[RACK], edit) == []


def test_a_rack_that_silently_fell_back_to_its_nics_names_the_tray():
    results = simulate(
        1, "fabric-unready:r01-t04", keep_going=True, checks=("preflight.nodes", "preflight.allocation", RACK)
    )
    [finding] = [f for f in results.findings if f.check == RACK]
    assert (finding.status, finding.cause, finding.part) == ("invalid", "nic-fallback", "r01-t04")


def cells(change):
    """Changes the cells of the one-way matrix, and keeps its SUM true."""

    def edit(output):
        lines, total = output.stdout.splitlines(), 0.0
        for index, line in enumerate(lines):
            if re.fullmatch(r"[ \d]\d( +(N/A|\d+\.\d\d)){72}", line):
                row, *values = line.split()
                values = [
                    None if value == "N/A" else change(int(row), column, float(value))
                    for column, value in enumerate(values)
                ]
                lines[index] = f"{row} " + " ".join("N/A" if value is None else f"{value:.2f}" for value in values)
                total += sum(round(value or 0, 2) for value in values)
        return replace(output, stdout=re.sub(r"(SUM \w+) \S+", rf"\1 {total:.2f}", "\n".join(lines)))

    return edit


@pytest.mark.parametrize(
    ("step", "edit", "expected"),
    [
        ("-1$", cells(lambda row, column, value: value * (0.96 if row == 26 else 1)), [("fail", "r01-t07/gpu2")]),
        ("-1$", cells(lambda row, column, value: value * (0.96 if column == 5 else 1)), [("fail", "r01-t02/gpu1")]),
        ("-1$", cells(lambda row, column, value: value * (0.98 if row == 26 else 1)), []),
        (
            "-1$",
            cells(lambda row, column, value: 500 if (row, column) == (4, 9) else value),
            [("warn", "r01-t02/gpu0")],
        ),
        (
            "-[12]$",
            cells(lambda row, column, value: 500 if (row, column) == (4, 9) else value),
            [("fail", "r01-t02/gpu0")],
        ),
        ("-1$", cells(lambda row, column, value: value * 0.8), [("fail", "r01")]),
        ("-1$", cells(lambda row, column, value: 3233 if row // 4 == column // 4 else value), [("invalid", "r01")]),
        ("-1$", cells(lambda row, column, value: None if (row, column) == (4, 9) else value), [("invalid", "r01")]),
        ("-1$", swap(r"device \d:", "device 0:"), [("invalid", "r01")]),
        ("-1$", swap(r"(?s)^Running.*", "Waived: \n"), [("error", "r01")]),
        ("-1$", swap(r"(?s)^Running.*", "ERROR: Testcase x not found!\n"), [("error", "r01")]),
        ("-1$", swap(r"^40 .*\n", ""), [("error", "r01")]),
    ],
)
def test_an_nvbandwidth_matrix(step, edit, expected):
    assert [(f.status, f.where) for f in judged("scale-up.pair-one-way", f"pair-one-way{step}", edit)] == expected


def test_a_nic_that_is_slow_only_from_gpu_memory_is_not_blamed_on_its_cable():
    edit = swap(r"(== 0010:03:00.0 client\n(?:.*\n)*? 1048576 +\d+ +0.00 +)\S+", r"\g<1>141.00")
    found = judged("links.bandwidth", r"nic-bandwidth-(1|stride)", edit, "r01-t05")
    assert [(f.status, f.where, f.cause) for f in found] == [("fail", "r01-t05/nic2", "gpu-direct")]


def test_perftest_that_aborts_after_a_good_row_does_not_pass():
    found = judged("links.bandwidth", "nic-bandwidth", swap("== exit 0", "== exit 1", 1), "r01-t05")
    assert [(f.status, f.where) for f in found] == [("error", "r01-t05/nic0")]
