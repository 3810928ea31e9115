"""From a tool's own error to a cause and a host, whatever MPI and Slurm print around it."""

from threading import Event

import pytest

from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.launch.commands import Commands
from rackcheck.launch.slurm import Slurm
from rackcheck.model.step import JOB, Command, Exit, ExitReason, Output, Step, StepKind
from rackcheck.tools import nccl_log, nvbandwidth, perftest, signatures
from rackcheck.tools.text import by_label, without_margin
from tests.support.simulation import small_plan

RULE = "-" * 74
AFTERMATH = f"""
{RULE}
MPI_ABORT was invoked on rank 9 in communicator MPI_COMM_WORLD
{RULE}
slurmstepd: error: *** STEP 8.2 ON n01 CANCELLED AT 2027-01-04T02:10:00 ***
srun: Job step aborted: Waiting up to 32 seconds for job step to finish.
Terminated
srun: error: n01: tasks 0-3: Killed
"""
BYSTANDER = "n01: Test NCCL failure common.cu:401 'remote process exited or there was a network error / '\n"


def copy_error(name, expression):
    return f"[CUDA_ERROR_{name}] words in expression {expression} on n07, rank = 25 in f({'size_t, ' * 40}) : a.cpp:5"


@pytest.mark.parametrize(
    ("line", "cause", "host"),
    [
        (copy_error("NOT_PERMITTED", "cuMemCreate(&h)"), "imex-channel", "n07"),
        (copy_error("SYSTEM_NOT_READY", "cuInit(0)"), "fabric-unready", "n07"),
        (copy_error("ECC_UNCORRECTABLE", "cuStreamSynchronize(s)"), "ecc", "n07"),
        (copy_error("LAUNCH_FAILED", "cuStreamSynchronize(s)"), "crash", "n07"),
        ("ASSERT in expression h_errorFlag == 0 on n07, rank = 25 in f() : a.cpp:9", "wrong-values", "n07"),
        ("n07: Test CUDA failure util.cu:674 'system not yet initialized'", "fabric-unready", "n07"),
        (
            "n07: Test CUDA failure common.cu:9 'uncorrectable NVLink error detected during the execution'",
            "nvlink-errors",
            "n07",
        ),
        ("n07: Test CUDA failure common.cu:9 'out of memory'", "gpu-unavailable", "n07"),
        ("n07:5:6 [1] transport/nvls.cc:158 NCCL WARN Cuda failure 2 'out of memory'", "nvls-setup", "n07"),
        (
            "n07:5:6 [1] a.cc:1 NCCL WARN NET/IB : Got completion from peer 10.0.0.2<9> with error 12, opcode 0",
            "network-path",
            "n07",
        ),
        ("n07:5:6 [1] a.cc:1 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory", "memlock", "n07"),
        ("[n07:4410] Signal: Bus error (7)", "crash", "n07"),
        ("n07: Unable to determine the device handle for GPU0000:18:00.0: Unknown Error", "gpu-missing", "n07"),
        ("*** An error occurred in MPI_Init_thread", "mpi-launch", None),
        ("all_reduce_perf: error while loading shared libraries: libmpi.so.40: cannot open", "tool-missing", None),
        ("slurmstepd: error: pyxis: couldn't start container", "container", None),
        ("CUDA DMA-BUF cannot be used without CUDA", "tool-arguments", None),
    ],
)
def test_the_tools_own_line_is_quoted_whole(line, cause, host):
    failure = signatures.explain(f"{BYSTANDER}{line}\n{AFTERMATH}")
    assert (failure.cause, failure.line, failure.hosts) == (cause, line, (host,) if host else ())


def test_every_signature_has_a_cause():
    assert {signature.cause for signature in signatures.SIGNATURES} <= BUILT_IN.causes.keys()


def test_a_line_with_no_host_takes_the_first_tray_that_slurm_saw_fail():
    said = "Segmentation fault\nsrun: error: n01: task 0: Exited with exit code 143\n"
    assert signatures.explain(said + "srun: error: n03: task 9: Exited with exit code 139\n").hosts == ("n03",)


def test_launchers_words_explain_nothing():
    assert signatures.explain(AFTERMATH) is None
    assert signatures.own_lines(f"my own last words\n{AFTERMATH}").strip() == "my own last words"


def test_no_flood_of_warnings_hides_the_telling_one_or_its_hosts():
    noise = "".join(f"n01:5:6 [0] a.cc:1 NCCL WARN Failed to open plugin {number}\n" for number in range(30_000))
    telling = "".join(f"n0{n}:5:6 [0] mnnvl.cc:9 NCCL WARN MNNVL is available but not working here\n" for n in (2, 3))
    [run] = nccl_log.parse_text(f"# nThread 1\n{telling}{noise}{BYSTANDER}").runs
    assert (run.failure.cause, run.failure.hosts) == ("imex", ("n02", "n03"))


def test_only_the_float_sum_of_a_mixed_sweep_is_scored():
    rows = [("int8", "sum", 690), ("float", "sum", 884), ("float", "max", 693)]
    table = "".join(f"8589934592 2147483648 {t} {op} -1 1.0 448.0 {bw}.0 0 1.0 448.0 {bw}.0 0\n" for t, op, bw in rows)
    [run] = nccl_log.parse_text(table).runs
    assert [row.busbw for row in run.largest] == [884]


@pytest.mark.parametrize(
    "prefix",
    [
        "Tue Mar 10 14:02:37 2026[1,0]<stdout>:",
        "Tue Mar  3 14:02:37 2026<stdout>:",
        "[Tue Mar 10 14:02:37 2026][prterun-n1-7@1,0]<stdout>: ",
    ],
)
def test_mpiruns_clock_hides_no_matrix(prefix):
    lines = ["Running a_ce.", " 0  N/A  800.00", " 1  801.00  N/A", "SUM a_ce 1601.00"]
    [text] = by_label(without_margin("".join(f"{prefix}{line}\n" for line in lines))).values()
    assert nvbandwidth.parse(text).tables[0].cells == [800, 801]


def perftest_run(device, gbit_s, title="RDMA_Write BW Test"):
    head = (
        f"  {title}\n Dual-port : OFF  Device         : {device}\n #bytes #iterations BW peak[Gb/sec] BW "
        "average[Gb/sec]\n"
    )
    return f"{head} 1048576  5000  0.00  {gbit_s}  0.04\n"


def test_each_perftest_run_in_a_file_is_read_and_a_warning_is_no_error():
    text = perftest_run("mlx5_0", 197.6) + "Warning: Failed to migrate memory to node 0\n"
    result = perftest.parse(text + perftest_run("mlx5_1", 780.0, "RDMA_Write Bidirectional BW Test"))
    assert ([(t.device, t.gbit_s, t.flows) for t in result.tables], result.problems) == (
        [("mlx5_0", 197.6, 1), ("mlx5_1", 780, 2)],
        (),
    )


class Scripted:
    """A login node whose srun prints `stderr` and is killed."""

    def __init__(self, stderr=""):
        self.stderr, self.lines = stderr, []

    def run(self, argv, limit_s, stop, private=None):
        self.lines.append(" ".join(argv))
        if argv[0] == "srun":
            return Output(Exit(ExitReason.EXITED, 137), "", self.stderr)
        return Output(
            Exit(ExitReason.EXITED, 0), "r01-t[01-02]" if "--format=%N" in argv else "", "Granted job allocation 8"
        )


def launched(shell, **keys):
    slurm, trays = Slurm(Commands(small_plan(1, **keys)), shell, Event(), None), ("r01-t01", "r01-t02")
    slurm.allocate(Step("a", "a", StepKind.ALLOCATE, trays, Command((), 5)))
    return slurm, slurm.run(Step("b", "b", StepKind.MPI, trays, Command(("x",), 5, in_container=True)), trays)[1][JOB]


@pytest.mark.parametrize(
    ("stderr", "ending"), [(AFTERMATH, "exited"), (AFTERMATH.replace("MPI_ABORT", ""), "interrupted")]
)
def test_an_mpi_abort_is_no_interruption(stderr, ending):
    assert launched(Scripted(stderr))[1].exit.ending == ending


def test_a_containers_image_is_removed_before_each_tray_is_given_back():
    shell = Scripted()
    slurm, _ = launched(shell, slurm={"container": "nccl.sqsh"})
    slurm.shrink(Step("c", "c", StepKind.SHRINK, ("r01-t01",), Command((), 5)))
    slurm.clean_up()
    order = [
        line for line in shell.lines if "enroot remove" in line or "scontrol" in line or line.startswith("scancel")
    ]
    assert [
        "--nodelist=r01-t02 " in order[0],
        "scontrol" in order[1],
        "--nodelist=r01-t01 " in order[2],
        len(order),
    ] == [True, True, True, 4]
