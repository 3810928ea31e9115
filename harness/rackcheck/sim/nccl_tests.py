"""The programs of nccl-tests, with the debug lines of NCCL."""

import getopt
import math
import random
from pathlib import PurePath

from rackcheck.sim import start_up
from rackcheck.sim.collectives import Job, busbw, job_of, takes_storage_nics
from rackcheck.sim.world import Call, Reply, World

_VERSION = "# nccl-tests version 2.19.6 nccl-headers=22902 nccl-library=22902\n"
_COLUMNS = (
    "#\n#                                                              out-of-place                       in-place  "
    "        \n"
    "#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw "
    " #wrong \n"
    "#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s) "
    "        \n"
)
_START_UP_S = 15
_STALL, _STALL_EVERY = 20, 12
_CYCLE_NOISE, _CYCLE_ROWS = 0.001, 64
_CORRUPT_SIZE = 2**24
# Under 1 GiB, times are noisy. A rack keeps its own latency; a launch's and a row's are multiples of the site's noise.
_NOISY_UNDER = 2**30
_RACK_LATENCY_SPREAD, _LAUNCH_LATENCY_NOISE, _ROW_NOISE = 0.03, 5, 3
_HIGH_LATENCY, _DIP, _DIP_SIZES = 3, 2.5, range(2**22, 2**27 + 1)


def _bytes(text: str) -> int:
    return int(text.rstrip("KMG")) * {"K": 2**10, "M": 2**20, "G": 2**30}.get(text[-1], 1)


def nccl_tests(world: World, call: Call) -> Reply:
    program = PurePath(call.argv[0]).name
    try:
        flags = {"-b": "32M", "-e": "32M", "-f": "2", "-g": "1", "-c": "1", "-N": "1", "-n": "20"} | dict(
            getopt.getopt(list(call.argv[1:]), "b:e:f:g:c:a:N:n:w:")[0]
        )
    except getopt.GetoptError:
        return Reply(f"invalid option '?'\nUSAGE: {program} \n\t[-t,--nthreads <num threads>] \n")
    job = job_of(world, call, program.startswith("alltoall"), int(flags["-g"]), program.partition("_perf")[0])
    first, last = _bytes(flags["-b"]), _bytes(flags["-e"])
    head = (
        f"{_VERSION}# Collective test starting: {program}\n"
        f"# nThread 1 nGpus {flags['-g']} minBytes {first} maxBytes {last} "
        f"step: {flags['-f']}(factor) warmup iters: 1 iters: {flags['-n']} agg iters: 1 validation: "
        f"{flags['-c']} graph: 0 unalign: 0\n#\n# Using devices\n"
    )
    if refusal := start_up.mpi_failure(world, call):
        return refusal
    if broken := start_up.cuda_error(world, call):
        culprit, _, words = broken
        return Reply(
            f"{head}{culprit}: Test CUDA failure util.cu:674 '{words}'\n .. {culprit} pid 4100: Test failure "
            "common.cu:1454\n",
            code=2,
        )
    if short := next((tray for tray, gpu in job.ranks if gpu >= len(world.gpus(tray))), None):
        return Reply(
            f"{head}Invalid number of GPUs: 4 requested but only 3 were found.\n .. {short} pid 4103: "
            "Test failure common.cu:1123\n",
            code=5,
            seconds=5,
        )
    head += "".join(
        f"#  Rank {rank:2} Group {rank % job.modulus:2} Pid {4100 + gpu:6} on "
        f"{world.hostname(tray).partition('.')[0]:>10} device {gpu:2} "
        f"[{world.model.buses[gpu].lower()}] {world.model.name}\n"
        for rank, (tray, gpu) in enumerate(job.ranks)
    )
    if (
        job.mnnvl
        and len(call.trays) > 1
        and (tray := next((t for t in call.trays if world.fault("imex-down", t)), None))
    ):
        warning = (
            f"MNNVL (cliqueSize {len(job.ranks)}) is available but not working on this system. "
            "Check the IMEX configuration (nvidia-imex-ctl -N)."
        )
        failure = f"{tray}: Test NCCL failure common.cu:1279 'unhandled system error'\n"
        return Reply(
            head + failure,
            code=3,
            seconds=_START_UP_S,
            debug=f"\n{tray}:4100:4100 [0] mnnvl.cc:88 NCCL WARN {warning}\n",
        )
    debug = debug_of(world, call, job)
    if job.nodes > 1 and not job.tcp and not world.can_lock_memory(call):
        warning = "misc/ibvwrap.cc:213 NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
        failure = f"{call.host}: Test NCCL failure common.cu:401 'unhandled system error'\n"
        warnings = "".join(f"\n{tray}:4100:4100 [0] {warning}\n" for tray in call.trays)
        return Reply(head + failure, code=3, seconds=_START_UP_S, debug=debug + warnings)
    if world.fault("hang", *call.trays):
        return Reply(head + _COLUMNS, seconds=math.inf, debug=debug)
    sizes = [size for power in range(64) if (size := first * int(flags["-f"]) ** power) <= last] * int(flags["-N"])
    table, seconds, wrong = _table(world, call, job, sizes, int(flags["-n"]), flags["-c"] != "0")
    verdict = f"{len(job.ranks)} FAILED" if wrong else "0 OK"
    footer = f"# Out of bounds values : {verdict}\n{table.pop()}#\n# Collective test concluded: {program}\n"
    failure = f"\n .. {call.host} pid 4100: Test failure common.cu:1189\n" if wrong else "\n"
    return Reply(
        head + _COLUMNS + "".join(table) + footer + failure, "", 7 if wrong else 0, _START_UP_S + seconds, debug
    )


def _cell(value: float, width: int) -> str:
    return next(
        (text for digits in (2, 1, 0) if len(text := f"{value:{width}.{digits}f}") <= width), f"{value:{width}.1e}"
    )


def _latency_factor(world: World, call: Call) -> float:
    racks = {world.rack(tray) for tray in call.trays}
    own = max(world.own_share(rack, "latency", _RACK_LATENCY_SPREAD) for rack in racks)
    high = _HIGH_LATENCY if len(call.trays) > 1 and world.fault("latency-high", *racks) else 1
    return own * high * math.pow(world.noise(call.key, call.host, "latency"), _LAUNCH_LATENCY_NOISE)


def _table(
    world: World, call: Call, job: Job, sizes: list[int], iterations: int, checked: bool
) -> tuple[list[str], float, bool]:
    """The rows and the average's line, the seconds that they took, and whether any value was wrong."""
    ranks, point_to_point = job.group_size, job.collective in ("alltoall", "sendrecv")
    scored = (8 if point_to_point else 16) * 2**30
    factor = 1 if job.collective == "sendrecv" else (2 if job.collective == "all_reduce" else 1) * (ranks - 1) / ranks
    # These print each rank's share as the count, rounded down to 16 bytes.
    shared = job.collective in ("alltoall", "all_gather", "reduce_scatter")
    redop = "none" if job.collective in ("alltoall", "all_gather") else "sum"
    peak = busbw(world, call, job) * world.noise(call.key, call.host)
    if job.modulus > 1:
        peak = min(peak, 0.995 * world.nics.gpu_gbit_s / 8)
    # A fixed latency and a fixed cost per byte, chosen to give the peak at the scored size.
    latency_s = (25e-6 + 3e-6 * min(ranks, 200)) * _latency_factor(world, call)
    per_byte_s = (scored / (peak / (factor or 1) * 1e9) - latency_s) / scored
    corrupts = checked and bool(world.fault("wrong-values", *call.trays))
    is_soak = len(sizes) > 1 == len(set(sizes))
    dips = len(call.trays) > 1 and world.fault("mid-size-dip", *map(world.rack, call.trays))
    draw, sigma = random.Random(world.noise(call.key, call.host, "rows", sigma=1)), _ROW_NOISE * world.settings.noise

    def row(size: int, slower: float) -> tuple[str, float, float]:
        count = size // 4 // ranks // 4 * 4 if shared else size // 4
        printed = count * 4 * ranks if shared else size
        seconds = (latency_s + printed * per_byte_s) * (_DIP if dips and size in _DIP_SIZES else 1) * slower
        algbw = printed / seconds / 1e9
        wrong = 96 if corrupts and (size == _CORRUPT_SIZE or is_soak) else 0
        # Noise can save a row its latency, and cannot make it faster than the wire.
        least = printed * per_byte_s / seconds
        jitter = [max(math.exp(draw.gauss(0, sigma)), least) if size < _NOISY_UNDER else 1 for _ in range(2)]
        halves = [
            f"  {_cell(seconds * each * 1e6, 7)}  {_cell(algbw / each, 6)}  {_cell(algbw * factor / each, 6)}  "
            for each in jitter
        ]
        checks = [f"{wrong if checked else 'N/A':>6}", f"{wrong if checked and not point_to_point else 'N/A':>6}"]
        text = f"{printed:12}  {count:12}     float  {redop:>6}      -1{halves[0]}{checks[0]}{halves[1]}{checks[1]}\n"
        return text, 2 * iterations * seconds, algbw * factor

    if is_soak:
        # A soak's rows are drawn from a few, since there are millions.
        usual = [row(sizes[0], math.exp(draw.gauss(0, _CYCLE_NOISE))) for _ in range(_CYCLE_ROWS)]
        table = draw.choices(usual, k=len(sizes))
        units = {world.plan.domain_of[tray].unit for tray in call.trays}
        if world.fault("stalls", *map(world.rack, call.trays)) or (job.nodes > 1 and world.fault("spine-flap", *units)):
            every = min(_STALL_EVERY, max(len(table) // 2, 1)) if job.nodes > 1 else _STALL_EVERY
            table[every - 1 :: every] = [row(sizes[0], _STALL)] * (len(table) // every)
    else:
        table = [row(size, 1) for size in sizes]
    rows, bandwidths = [text for text, _, _ in table], [bandwidth for _, _, bandwidth in table]
    total_s, any_wrong = sum(seconds for _, seconds, _ in table), corrupts and (_CORRUPT_SIZE in sizes or is_soak)
    if job.nodes > 1 and not job.tcp and not takes_storage_nics(world, call):
        for tray in call.trays:
            for nic in range(len(world.nics.gpus)):
                world.sent_bytes[tray, nic] += iterations * sum(sizes) if world.nic_share(tray, nic) else 0
    return [*rows, f"# Avg bus bandwidth    : {sum(bandwidths) / max(len(bandwidths), 1):g} \n"], total_s, any_wrong


def debug_of(world: World, call: Call, job: Job) -> str:
    lines = []
    fabric = {tray: world.cluster_uuid(tray).replace("-", "") for tray in call.trays}
    for rank, (tray, gpu) in enumerate(job.ranks):
        prefix, size, own = f"{tray}:{4100 + gpu}:{4100 + gpu} [{gpu}] NCCL INFO", job.group_size, rank // job.modulus
        ready = not world.fault("fabric-unready", tray)
        name = f"{fabric[tray][:16]}.{fabric[tray][16:]}" if ready else "0.0"
        said = [
            f"MNNVL busId 0x{gpu + 8}06000 fabric UUID {name} cliqueId 0x7ffe state {3 if ready else 2} healthMask "
            "0x1aa",
            f"comm 0xaaab1c40 rank {own} nRanks {size} nNodes {job.nodes} localRanks {size // job.nodes} localRank "
            f"{own % max(size // job.nodes, 1)} MNNVL {job.mnnvl:d}",
        ]
        channel = f"Channel 00/0 : {own}[{gpu}] -> {(own + 1) % size}[{gpu}]"
        if size > job.nodes:
            said.append(f"{channel} via P2P/{'MNNVL' if job.mnnvl else 'CUMEM'}")
        # The whole communicator must agree on one network, so the log does not show whose fault TCP is.
        plugin = "Libfabric" if world.nics.efa else "IB"
        said += [f"{channel} [send] via NET/{'Socket/0' if job.tcp else f'{plugin}/{gpu}/GDRDMA'}"] * (job.nodes > 1)
        if world.nics.efa and not job.tcp:
            said.append(f"NET/OFI Selected provider is efa, fabric is efa-direct (found {len(world.nics.gpus)} nics)")
        if rank == 0:
            said += [
                "NCCL version 2.29.2+cuda13.1",
                f"32 coll channels, 32 collnet channels, {24 * job.nvls} nvls channels, 32 p2p channels",
            ]
            said += [
                f"{name} set by environment to {value}."
                for name, value in call.env.items()
                if name.startswith("NCCL_") and "TESTS" not in name
            ]
        lines += [f"{prefix} {line}\n" for line in said]
    return "".join(lines)
