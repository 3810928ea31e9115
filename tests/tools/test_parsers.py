"""The parsers, on output written from each tool's source and documentation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcheck.tools import (
    burn,
    gpu_query,
    ibnetdiscover,
    ibstat,
    imex,
    kernel_log,
    lldp,
    mlxlink,
    nccl_log,
    nics,
    nvbandwidth,
    nvlink,
    perftest,
    slurm,
)
from tests.support.cli import FIXTURES
from tests.support.samples import PARSERS, samples

LOG = (FIXTURES / "output/rack-all-reduce.log").read_text()
FOOTER = "# Out of bounds values : 0 OK\n"
DEBUG = "r01-t01:20114:20114 [0] NCCL INFO"
GPU = "GPU 1: NVIDIA GB300 (UUID: GPU-1)\n"


def codes(reading):
    return [str(problem.code) for problem in reading.problems]


@pytest.mark.parametrize(
    ("text", "busbw", "collective", "ranks"),
    [
        ("1024 256 float sum -1 10.0 100.00 150.00 0 10.0 99.00 148.50 0", 150, "all_reduce", None),
        (
            "#  Rank 3 Group 0 Pid 1 on a device 3 [0x01] X\n"
            "1024 64 float none -1 10.0 100.00 75.00 0 10 99.0 74.2 N/A",
            75,
            "alltoall",
            4,
        ),
        ("1024 64 float none -1 10.0 100.00 75.00 0 10.0 99.00 74.25 0", 75, "all_gather", None),
        ("1024 256 float sum -1 10.0 100.00 100.00 0 10.0 99.00 99.00 N/A", 100, "sendrecv", None),
        (
            "1024 256 float sum -1 1.2e+07 750.00 1479.2 0 1.2e+07 750.00 1479.2 0 2027-01-04 02:00:00",
            1479.2,
            "all_reduce",
            None,
        ),
        (
            "# size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv% "
            "time algbw busbw #wrong i_min i_max i_p99 i_cv%\n"
            "1024 256 float sum -1 10.0 100.00 150.00 0 9.0 11.0 11.0 2.00 10.0 99.00 148.50 0 9.0 11.0 11.0 2.00",
            150,
            "all_reduce",
            None,
        ),
        (
            "# size count type redop time algbw busbw error time algbw busbw error\n"
            "1024 256 float sum 10.0 100.00 150.00 5e-07 10.0 99.00 148.50 2e-07",
            150,
            "all_reduce",
            None,
        ),
        (
            f"1024 256 float sum -1{DEBUG} 1024 Bytes -> Algo 0\n"
            f"  10.0 100.00 150.00 0{DEBUG} more\n{DEBUG} more\n 10.0 99.00 148.50 0",
            150,
            "all_reduce",
            None,
        ),
        (f"1024 64 float none -1 10.0 100.00 75.00 0 10.0 99.00 74.25 N/A{DEBUG} more", 75, "alltoall", None),
        ("[0] 1024 256 float sum -1[0] 10.0 100.00 150.00 0[0] 10.0 99.00 148.50 0", 150, "all_reduce", None),
        (
            "[1,0]<stdout>: 1024 256 float sum -1[1,0]<stdout>: 10.0 100.00 150.00 0[1,0]<stdout>: 10.0 99.0 148.5 0",
            150,
            "all_reduce",
            None,
        ),
        (
            "1024 256 float sum -1\n17 more processes have sent 1 help message\n"
            "[02:00:01] 10.0 100.00 150.00 0\n[02:00:02] 10.0 99.00 148.50 0",
            150,
            "all_reduce",
            None,
        ),
    ],
)
def test_each_layout_of_an_nccl_row(text, busbw, collective, ranks):
    log = nccl_log.parse_text(f"{text}\n{FOOTER}")
    [run] = log.runs
    assert ([row.busbw for row in run.rows], run.collective, run.rank_count, codes(log)) == (
        [busbw],
        collective,
        ranks,
        [],
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LOG.replace("852.00       0\n", "852.00   2e+06\n"), ["wrong-values"]),
        (LOG.replace("0 OK", "4 FAILED") + " .. r01-t01 pid 1: Test failure common.cu:1189\n", ["wrong-values"]),
        (LOG.replace(FOOTER, ""), ["incomplete"]),
        (LOG.replace("  36709.1  468.00  923.00       0\n", "\n"), ["incomplete"]),
        (LOG + LOG[: LOG.index("#  Rank 71")], ["incomplete"]),
        (LOG.replace("Rank 71", "Rank  0"), ["ranks-alone"]),
        (f"8192 2048 float sum -1 4.0 212.41 0.00 0 0.5 2630.30 0.00 0\n{FOOTER}", ["ranks-alone"]),
        (LOG + f"{DEBUG} Channel 00/0 : 0[0] -> 4[0] [send] via NET/Socket/0\n", ["socket-transport"]),
        (LOG + f"{DEBUG} Using network Socket\n{DEBUG} Channel 00/0 : 0[0] -> 1[1] via P2P/MNNVL\n", []),
        (LOG[: LOG.index(FOOTER)] + "r01-t02: Test timeout (60s) common.cu:523\n", ["tool-error", "incomplete"]),
        ("", ["incomplete"]),
        (LOG.replace("-1  36709.1", "-1srun: 9 36709.1").replace("923.00       0\n", "923.00 0 1.0\n"), ["incomplete"]),
        (LOG.replace("-1  36709.1", "36709.1").replace("923.00       0\n", "923.00 0 1.0\n"), ["incomplete"]),
    ],
)
def test_what_makes_an_nccl_run_untrustworthy(text, expected):
    assert codes(nccl_log.parse_text(text)) == expected


def test_transports_belong_to_their_own_run_however_the_log_is_cut_into_pieces():
    text = (
        LOG
        + f"{DEBUG} Channel 00/0 : 0[0] -> 1[1] via P2P/MNNVL\n"
        + LOG
        + f"{DEBUG} Channel 01/0 : 0[0] -> 4[0] [send] via NET/AWS Libfabric/1/GDRDMA\n"
    )
    for pieces in ([text], text.splitlines(keepends=True)):
        assert [run.debug.transports for run in nccl_log.parse(pieces).runs] == [{"P2P"}, {"NET/AWS Libfabric"}]


def test_lines_that_differ_only_in_their_digits_all_count():
    noise = "".join(
        f"r01-t{n:02}:1:1 [0] NCCL INFO comm 0x1 rank 0 nRanks 72 nNodes {n} localRanks 4 localRank 0 MNNVL 1\n"
        f"r01-t{n:02}:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 4[0] [send] via NET/Socket/0\n"
        for n in (1, 18)
    )
    row = "1024 256 float sum -1\n 10.0 100.00 150.00 0\n 10.0 100.00 150.00 {}\n"
    [run] = nccl_log.parse([noise, row.format(0), row.format(7), FOOTER]).runs
    assert (run.debug.socket_hosts, {nodes for _, nodes, _ in run.debug.communicators}) == (
        {"r01-t01", "r01-t18"},
        {1, 18},
    )
    assert [row.wrong for row in run.rows] == [0, 7]


def test_a_later_run_is_read_afresh():
    socket = f"{DEBUG} Channel 00/0 : 0[0] -> 4[0] [send] via NET/IB/0\n"
    old = f"# size count type redop time algbw busbw error time algbw busbw error\n{socket}{FOOTER}"
    _, run = nccl_log.parse_text(f"{old}1024 256 float sum -1 10.0 100.00 150.00 3 10.0 99.00 148.50 0\n{socket}").runs
    assert (run.rows[0].busbw, run.rows[0].wrong, run.debug.transports) == (150, 3, {"NET/IB"})


def test_a_log_that_lost_its_comment_marks_keeps_its_ranks_and_footer():
    assert nccl_log.parse_text(LOG.replace("\n#", "\n").lstrip("#")).runs == nccl_log.parse_text(LOG).runs


def test_a_dead_link_is_not_hidden_by_the_next_gpu():
    dead, live = "\t Link 0: <inactive>\n", "\t Link 0: 50 GB/s\n"
    status = nvlink.parse_status(f"GPU 0: NVIDIA GB300\n{dead}GPU 1: NVIDIA GB300\n{live}")
    assert ([gpu.gbyte_s for gpu in status.gpus.values()], codes(status)) == ([{0: 0}, {0: 50}], [])
    assert codes(nvlink.parse_status(GPU + dead + live)) == ["unrecognised"]


def test_indented_nvbandwidth_keeps_its_gpus_and_errors():
    output = nvbandwidth.parse("    Device 0: NVIDIA H100 (00000000:01:00)\n    ERROR: Testcase x not found!\n")
    assert (output.gpu_names, codes(output)) == ({"NVIDIA H100"}, ["tool-error"])


def test_link_status_knows_only_rates_and_inactive():
    status = nvlink.parse_status(
        GPU + "\t Link 0: 41 GB/s\n  Link 1: <inactive>\n\t Link 2: <asleep>\n\t C2C Link 3: 44.7 GB/s\n"
    )
    assert status.gpus[1].gbyte_s == {0: 41, 1: 0, 2: None}


@pytest.mark.parametrize(
    ("lines", "counts", "rates"),
    [
        (["Replay Errors: 3", "CRC Errors: 0"], {"Replay Errors": 3}, {}),
        (["Tx bytes: 99", "Raw BER Total: 1037", "FEC Errors - 0: 481", "Symbol BER: 15E-255", "Rx Errors: 0"], {}, {}),
        (
            ["Link recovery successful events: 2", "Total link recovery events: 2"],
            {"Link recovery successful events": 2},
            {},
        ),
        (["Effective BER: 3e-11"], {}, {"Effective BER": 3e-11}),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_only_fault_counters_count(lines, counts, rates, nested):
    body = (
        "\t Link 4:\n" + "".join(f"\t\t{line}\n" for line in lines)
        if nested
        else "".join(f"\t Link 4: {line}\n" for line in lines)
    )
    errors = nvlink.parse_errors(GPU + body)
    assert ({key[2]: n for key, n in errors.counts.items()}, {key[2]: rate for key, rate in errors.rates.items()}) == (
        counts,
        rates,
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("<nvidia_smi_log><gpu>", "incomplete"),
        ("<nvidia_smi_log>" + "<a>" * 5000 + "</a>" * 5000 + "</nvidia_smi_log>", "unrecognised"),
        ('<!DOCTYPE x [<!ENTITY e "boom">]><nvidia_smi_log>&e;</nvidia_smi_log>', "tool-error"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "tool-error"),
    ],
)
def test_xml_that_cannot_be_used(text, problem):
    assert codes(gpu_query.parse(text)) == [problem]


def test_the_drivers_version_is_found_under_its_newer_name():
    [gpu] = gpu_query.parse(
        '<nvidia_smi_log><kmd_version>615.71.09</kmd_version><gpu id="00000002:81:00.0"/></nvidia_smi_log>'
    ).gpus
    assert (gpu.versions, gpu.bus, len(gpu.fabric_unknown)) == ({"driver": "615.71.09"}, "0002:81:00", 4)


def test_nvbandwidth_tables():
    output = nvbandwidth.parse(
        "Running a_ce.\ntitle\n     0   1\n 0  0.00  700.50\n 1  701.50  0.00\n\nSUM a_ce 1402.00\n"
        "Running b_ce.\ntitle\n     0\n 0-> 1  650.00\n 1-> 0  651.00\n\nSUM b_ce 1301.00\nWaived: \n"
        "Running host_device_latency_sm.\ntitle\n   0\n 0  586.00\n\nSUM host_device_latency_sm 586.00\n"
    )
    assert [(table.cells, table.targets) for table in output.tables] == [([700.5, 701.5], ()), ([650, 651], (1, 0))]
    assert (output.waived, codes(output)) == (1, [])


@pytest.mark.parametrize(
    ("line", "severity", "link"),
    [
        ("149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 07 (0x1)", "fatal", 7),
        ("149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 07 (0x1)", "minor", 7),
        ("145, pid=1, name=Fatal, RLW_RXPIPE Nonfatal XC0 i0 Link -1 (0x1)", "minor", None),
        ("45, pid=1, name=python3, Ch 00000001 caused by previous Xid 149", "echo", None),
        ("154, GPU recovery action changed from 0x4 (Drain and Reset) to 0x0 (None)", "minor", None),
        ("154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)", "fatal", None),
        ("31, pid=1, name=app, MMU Fault", "application", None),
        ("999, something new", "minor", None),
    ],
)
def test_xid_severity(line, severity, link):
    [xid] = kernel_log.parse(f"[ 1.0] NVRM: Xid (PCI:0018:06:00): {line}\n").xids
    assert (xid.severity, xid.link, xid.bus) == (severity, link, "0018:06:00")


def test_imex_with_a_version_mismatch_under_a_domain_that_is_up():
    text = "Node #0 * 192.0.2.1 * - READY - Version: 1\nNode #1 - 192.0.2.2 - READY\n"
    text += " From\\To 0 1\n 0  C !V!\n 1 !V! C\nDomain State: UP\n"
    assert imex.parse(text).summary() == {"nodes": 2, "ready": 2, "broken_connections": 2, "domain_state": "UP"}


def test_in_switchdev_mode_the_uplink_interface_is_the_judge():
    files = {"infiniband/rail0/ports/1/state": "1: DOWN", "infiniband/rail0/ports/1/link_layer": "Ethernet"}
    files |= {
        "net/a_rep/phys_port_name": "pf0vf0",
        "net/a_rep/operstate": "down",
        "net/up0/phys_port_name": "p0",
        "net/up0/operstate": "up",
        "net/up0/speed": "200000",
    }
    port = nics.parse("".join(f"0000:03:00.0/{name}:{value}\n" for name, value in files.items()) + "end\n").ports[
        "0000:03:00.0"
    ]
    assert (port.interface, port.up, port.gbit_s) == ("up0", True, 200)


def test_an_absent_mlxlink_counter_is_unknown_not_zero():
    output = {
        "Operational Info": {"State": "Active", "Speed": "IB-XDR", "Width": "2x"},
        "Physical Counters and BER Info": {"Raw Physical BER": "2E-9"},
    }
    link = mlxlink.parse(json.dumps({"result": {"output": output}, "status": {"code": 0}}))
    assert (link.gbit_s, link.raw_ber, link.effective_ber, link.errors) == (400, 2e-9, None, ())


@pytest.mark.parametrize(
    "interface",
    [
        {"eth0": {"chassis": {"leaf": {"id": {"value": "aa"}}}, "port": {"id": {"value": "swp1"}}}},
        [{"eth0": {"chassis": {"leaf": {"id": {"value": "aa"}}}, "port": {"id": {"value": "swp1"}}}}],
        [{"name": "eth0", "chassis": [{"name": [{"value": "leaf"}]}], "port": [{"id": [{"value": "swp1"}]}]}],
    ],
)
def test_each_shape_of_lldp(interface):
    assert lldp.parse(json.dumps({"lldp": {"interface": interface}})).neighbours == (
        lldp.Neighbour("eth0", "leaf", "swp1"),
    )


@pytest.mark.parametrize(("unit", "gbit_s"), [("Gb", 1000), ("MB", 8.388608), ("MiB", 8.388608)])
def test_perftest_units(unit, gbit_s):
    assert perftest.parse(
        f" #bytes #iterations BW peak[{unit}/sec] BW average[{unit}/sec] MsgRate\n 65536 5 0.00 1000.00 0.7\n"
    ).gbit_s == (gbit_s,)


def test_tools_that_print_good_records_and_then_fail():
    assert codes(
        ibstat.parse("CA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\nibpanic: [1] main: stat of IB device failed\n")
    ) == ["tool-error"]
    assert codes(perftest.parse("BW average[Gb/sec]\n 2 5 0.0 381.41 0.7\n Completion with error at client\n")) == [
        "tool-error"
    ]
    assert codes(ibnetdiscover.parse("# Topology file: generated on Monday\n")) == ["incomplete"]


@pytest.mark.parametrize(
    ("state", "free", "in_reservation"),
    [
        ("idle", True, True),
        ("idle~", True, True),
        ("idle*", False, False),
        ("reserved", False, True),
        ("idle$", False, True),
        ("draining", False, False),
        ("mixed", False, False),
    ],
)
def test_node_states(state, free, in_reservation):
    node = slurm.parse_nodes(f"t1|{state}|none\n").nodes["t1"]
    assert (node.is_free(False), node.is_free(True)) == (free, in_reservation)


@pytest.mark.parametrize(
    ("text", "seconds"), [("a|infinite", None), ("a|1:00\nb*|2-00:30:00", 174600), ("a|4:00:00", 14400)]
)
def test_partition_time_limits(text, seconds):
    assert slurm.parse_partition(text).seconds == seconds


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 60),
        st.text(max_size=8) | st.sampled_from(["N/A", "9" * 400, "\n", "-1", "{}", "[]", "null", "1e999"]),
    ),
    max_size=4,
)


@pytest.mark.parametrize("name", PARSERS)
@given(edits=EDITS, cut=st.floats(0, 1))
def test_no_input_makes_a_parser_raise(name, edits, cut):
    text = samples()[name]
    for place, length, inserted in edits:
        start = int(place * len(text))
        text = text[:start] + inserted + text[start + length :]
    for each in (text, text[: int(cut * len(text))]):
        assert isinstance(PARSERS[name](each).problems, tuple)


@given(edits=EDITS)
def test_a_plain_row_reads_as_any_other(edits):
    text = LOG
    for place, length, inserted in edits:
        start = int(place * len(text))
        text = text[:start] + inserted + text[start + length :]
    # A tab at the end of a line means nothing, and keeps the line from counting as plain.
    assert nccl_log.parse_text(text).runs == nccl_log.parse_text(text.replace("\n", "\t\n")).runs


SAMPLES = "".join(
    f"rackcheck-sample {gpu}, {60 + turn + gpu}, {990 + 7.13 * turn + gpu:.2f}, Not Active, Not Active, Not Active\n"
    for turn in range(3)
    for gpu in range(4)
)


@pytest.mark.parametrize("cells", ["[N/A], 990, Not Active", "99, [N/A], Not Active", "99, 990, [N/A]", "99, 990"])
def test_a_sample_with_a_cell_that_cannot_be_read_counts_as_no_power(cells):
    gpu = burn.parse(f"{SAMPLES}rackcheck-sample 2, {cells}, Not Active, Not Active\n").gpus[2]
    assert (gpu.samples, gpu.watts[3:]) == (3, (0,))
    assert gpu.hottest_c == (99 if cells.startswith("99") else 64)


def test_a_slowdown_counts_though_its_sample_has_no_temperature():
    gpu = burn.parse(f"{SAMPLES}rackcheck-sample 2, [N/A], 990, Active, Not Active, Not Active\n").gpus[2]
    assert len(gpu.slowdowns) == 1


def test_each_sample_of_a_burn_is_kept_in_order():
    gpu = burn.parse(SAMPLES).gpus[2]
    assert (gpu.hottest_c, gpu.peak_w, gpu.watts) == (64, 1006.26, (992, 999.13, 1006.26))


def test_a_debug_line_counts_though_it_lands_in_a_byte_count():
    cut = "rackcheck-sent before n1 0000:03n2:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0\n"
    assert "NET/Socket" in nccl_log.parse_text(LOG + cut).runs[0].debug.transports
