"""rackcheck's training load. Its rates, its power and their spread are assumptions."""

import json
import math
import shlex
from dataclasses import replace

from rackcheck.sim import smi, start_up
from rackcheck.sim.collectives import busbw, job_of
from rackcheck.sim.faults import Trait
from rackcheck.sim.nccl_tests import debug_of
from rackcheck.sim.world import Call, Reply, World

_SOFTWARE = "PyTorch 2.9.0+cu130, CUDA 13.0"
_LAYERS, _STEPS, _PASSES, _STEP_TFLOP = 36, 8, 3, 1500
_OF_THE_GEMM_RATE = 0.7
_SPREAD, _LAUNCH_NOISE = 0.005, 0.3
"""How much healthy GPUs differ for good, and how much a launch differs as a share of the site's noise."""
_NVLINK_SHARE, _NIC_SHARE = 0.2, 0.08
"""The time in collectives, beside the time of computing."""
_START_UP_S, _SAMPLE_S = 30, 30


def _line(kind: str, **fields: object) -> str:
    return f"rackcheck-training {kind} {json.dumps(fields)}\n"


def _busy_s(world: World, call: Call, tray: str, gpu: int, rack_speed: float) -> float:
    where = f"{tray}/gpu{gpu}"
    speed = rack_speed * world.speed_by_power(tray, gpu) * (1 - world.fault("gpu-slow-math", where))
    speed *= world.own_share(where, "training", _SPREAD)
    speed *= world.noise(call.key, where, "training", sigma=_LAUNCH_NOISE * world.settings.noise)
    return _STEP_TFLOP / (_OF_THE_GEMM_RATE * world.model.bf16_tflop_s * speed) * (1 + world.fault("straggler", where))


def _collectives_share(world: World, call: Call, racks: int) -> float:
    per_rack = len(call.trays) // racks
    alone = [replace(call, trays=call.trays[first : first + per_rack]) for first in range(0, len(call.trays), per_rack)]
    slowest = min(busbw(world, each, job_of(world, each, True, 1)) for each in alone)
    share = _NVLINK_SHARE * world.model.alltoall / max(slowest, 1)
    if racks > 1:
        on_rails = replace(job_of(world, call, False, 1), modulus=per_rack * call.tasks)
        share += _NIC_SHARE * world.nics.gpu_gbit_s / 8 / busbw(world, call, on_rails)
    return share


def _samples(world: World, call: Call, sampler: str, count: int) -> str:
    lines = []
    for index, tray in enumerate(call.trays if count else ()):
        rows = smi.nvidia_smi(world, replace(call, argv=tuple(shlex.split(sampler)), trays=(tray,))).stdout.splitlines()
        lines.append(_line("sample", rank=index * call.tasks, rows=rows))
    return "".join(lines) * count


def _failure(world: World, call: Call) -> Reply | None:
    racks = {world.rack(tray) for tray in call.trays}
    if Trait.NO_PYTORCH in world.traits or world.fault("pytorch-broken", *racks):
        return Reply(stderr="ModuleNotFoundError: No module named 'torch'\n", code=1)
    if broken := start_up.cuda_error(world, call):
        return Reply(stderr=f"RuntimeError: CUDA error: {broken[2]}\n", code=1)
    if any(len(world.gpus(tray)) < call.tasks for tray in call.trays):
        return Reply(stderr="RuntimeError: CUDA error: invalid device ordinal\n", code=1)
    return None


def train(world: World, call: Call) -> Reply:
    if failure := _failure(world, call):
        return failure
    options = dict(word.partition("=")[::2] for word in call.argv[4:])
    job, racks = job_of(world, call, True, 1), int(options["--racks"])
    gpus, debug = [f"{tray}/gpu{gpu}" for tray, gpu in job.ranks], debug_of(world, call, job)
    lines = [
        _line("rank", rank=rank, host=world.hostname(tray), gpu=gpu, name=world.model.name, software=_SOFTWARE)
        for rank, (tray, gpu) in enumerate(job.ranks)
    ]
    lines.append(_line("model", ranks=len(gpus), steps=_STEPS, layers=_LAYERS, step_flop=_STEP_TFLOP * 1e12))
    hung = [bool(world.fault("training-hang", where)) for where in gpus]
    if any(hung) or world.fault("hang", *call.trays):
        lines += [_line("stuck", rank=rank, in_collective=not is_hung) for rank, is_hung in enumerate(hung)]
        return Reply("".join(lines), code=3, seconds=_START_UP_S + 1.25 * float(options["--patience"]), debug=debug)
    speeds = {tray: world.offset((tray,)) for tray in call.trays}
    busy_s = [_busy_s(world, call, tray, gpu, speeds[tray]) for tray, gpu in job.ranks]
    step_s = max(busy_s) + min(busy_s) * _collectives_share(world, call, racks)
    flipping = [rank for rank, where in enumerate(gpus) if world.fault("training-bit-flips", where)]
    round_s = _PASSES * _STEPS * step_s
    rounds = 1 if flipping else max(math.ceil((float(options["--seconds"]) - _START_UP_S) / round_s), 1)
    lines += [_line("pass", step_s=step_s, first_loss=9.06, last_loss=3.41, digest="5ca1ab1e")] * (_PASSES * rounds)
    if flipping:
        # Only the first wrong result of a launch is printed.
        rank, roles = flipping[world.number(call.key) % len(flipping)], len(gpus) // racks
        holders = [rank - rank % roles + (rank + turn * (roles // _PASSES)) % roles for turn in range(_PASSES)]
        lines.append(_line("difference", side="sent", what="tokens from expert 3", ranks=holders, digests=list("baa")))
    lines.append(_samples(world, call, options["--sampler"], int(rounds * round_s // _SAMPLE_S)))
    lines += [_line("done", rank=rank, rounds=rounds, busy_s=round(own, 5)) for rank, own in enumerate(busy_s)]
    return Reply("".join(lines), seconds=_START_UP_S + rounds * round_s, debug=debug)
