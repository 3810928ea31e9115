"""nvbandwidth v0.9, or v0.8 by a trait, built for several nodes."""

import random
import re
from collections.abc import Iterator

from rackcheck.sim import start_up
from rackcheck.sim.faults import Trait
from rackcheck.sim.world import Call, Reply, World

_SINGLE = (
    "host_to_device_memcpy_ce",
    "device_to_host_memcpy_ce",
    "device_to_device_memcpy_read_ce",
    "device_local_copy",
)
_MULTI = (
    "multinode_device_to_device_memcpy_read_ce",
    "multinode_device_to_device_bidirectional_memcpy_read_ce",
    "multinode_bisect_write_ce",
)
_CELL_SPREAD = 0.003
_MEMORY_SPREAD, _MEMORY_NOISE = 0.003, 0.2
"""How much healthy GPUs differ for good, and how much a launch differs as a share of the site's noise."""
Cells = list[list[float | None]]


def nvbandwidth(world: World, call: Call) -> Reply:
    old = Trait.NVBANDWIDTH_0_8 in world.traits
    head = "nvbandwidth Version: {0}\nBuilt from Git version: {0}\n\n".format("v0.8" if old else "v0.9")
    if call.argv[1:] == ("-l",):
        known = _SINGLE + _MULTI * (old or len(call.trays) * call.tasks > 1)
        listed = "".join(f"{index}, {name}:\n\tMeasures copy bandwidth.\n\n" for index, name in enumerate(known))
        if Trait.NVBANDWIDTH_COUNTS_TWICE in world.traits:
            note = "\tReported bandwidth counts device-memory traffic as 2*size (read + write).\n"
            listed = listed.replace("device_local_copy:\n", f"device_local_copy:\n{note}")
        return Reply(f"{head}Index, Name:\n\tDescription\n=======================\n{listed}")
    if not (words := re.fullmatch(r"(?:-b (\d+) )?-t((?: \w+)+)", " ".join(call.argv[1:]))):
        return Reply(f"{head}ERROR: Invalid Arguments \n{' '.join(call.argv)} :\n", code=1)
    if refusal := start_up.mpi_failure(world, call):
        return refusal
    if broken := start_up.cuda_error(world, call):
        return Reply(head, _abort(call, *broken, "cuInit(0)"), code=1)
    ranks = [(tray, task % len(world.gpus(tray))) for tray in call.trays for task in range(call.tasks)]
    text = [
        f"{head}CUDA Runtime Version: 13000\nCUDA Driver Version: 13000\nDriver Version: {world.driver(call.host)}\n\n"
    ]
    width = len(str(len(ranks) - 1))
    text += [
        f"Process {rank:{width}} ({tray}): device {gpu}: {world.model.name} (0000{world.model.buses[gpu]})\n"
        for rank, (tray, gpu) in enumerate(ranks)
    ]
    text.append("\n")
    seconds = 5.0
    for name in words[2].split():
        if name not in _SINGLE + _MULTI:
            text.append(f"ERROR: Testcase {name} not found!\n")
        elif name in _MULTI and len(ranks) == 1:
            text.append("Waived: \n")
        elif name in _MULTI and (error := _cannot_share_memory(world, call)):
            return Reply("".join(text) + f"Running {name}.\n", error, code=1, seconds=seconds)
        else:
            local = name == "device_local_copy"
            text += [
                f"Running {name}.\n",
                *([_local_copy(world, call)] if local else _testcase(world, call, name, ranks)),
            ]
            if not old:
                text.append(f"COEFFICIENT_OF_VARIATION {name} 0.00\n\n")
            large = "bidirectional" in name and Trait.NVBANDWIDTH_LARGE_BUFFERS in world.traits
            buffer_mib = int(words[1] or (4096 if large else 512))
            # What it costs to map a pair's buffers on every rank is not known.
            mapping_s = 0.02 * len(ranks) if Trait.NVBANDWIDTH_SLOW_PAIRS in world.traits else 0
            is_matrix = "device_to_device" in name and name in _MULTI
            seconds += (0.033 * buffer_mib / 512 + mapping_s) * len(ranks) ** 2 if is_matrix else 2
    return Reply(
        "".join(text) + "NOTE: The reported results may not reflect the full capabilities of the platform.\n",
        seconds=seconds,
    )


def _cannot_share_memory(world: World, call: Call) -> str | None:
    for tray in call.trays if world.faults else ():
        if world.fault("fabric-unready", tray):
            return _abort(call, tray, "SYSTEM_NOT_READY", "system not yet initialized", "cuMemCreate(&handle)")
        if world.fault("imex-down", tray) or (world.fault("wrong-domain", tray) and len(call.trays) > 1):
            return _abort(
                call, tray, "INVALID_HANDLE", "invalid resource handle", "cuMemImportFromShareableHandle(&handle)"
            )
    return None


def _abort(call: Call, tray: str, name: str, words: str, expression: str) -> str:
    rank = call.trays.index(tray) * call.tasks
    line = (
        f"[CUDA_ERROR_{name}] {words} in expression {expression} on {tray}, rank = {rank} in main() : "
        "nvbandwidth.cpp:270"
    )
    return start_up.mpi_abort(line, tray)


def _local_copy(world: World, call: Call) -> str:
    def rate(where: str) -> float:
        own = world.own_share(where, "memory", _MEMORY_SPREAD) * (1 - world.fault("hbm-slow", where))
        noise = world.noise(call.key, where, sigma=_MEMORY_NOISE * world.settings.noise)
        times_counted = 2 if Trait.NVBANDWIDTH_COUNTS_TWICE in world.traits else 1
        return round(times_counted * world.model.local_copy * own * noise, 2)

    cells: Cells = [[rate(f"{call.host}/gpu{gpu}") for gpu in world.gpus(call.host)]]
    return _matrix("device_local_copy", "memcpy local GPU(column) bandwidth (GB/s)", cells)


def _testcase(world: World, call: Call, name: str, ranks: list[tuple[str, int]]) -> Iterator[str]:
    model = world.model
    level = world.offset(call.trays) * world.noise(call.key, call.host, name)
    spread = random.Random(world.noise(call.key, call.host, name, "cells", sigma=1))
    gpus = ranks if name in _MULTI else [(call.host, gpu) for gpu in world.gpus(call.host)]
    shares = [world.link_share(tray, gpu) for tray, gpu in gpus]

    def cell(gbyte_s: float) -> float:
        return round(gbyte_s * level * (1 + _CELL_SPREAD * (spread.random() - 0.5)), 2)

    def pairs(gbyte_s: float) -> Cells:
        return [
            [None if a == b else cell(gbyte_s * min(mine, theirs)) for b, theirs in enumerate(shares)]
            for a, mine in enumerate(shares)
        ]

    if "host" in name:
        rate = model.host_to_gpu if name.startswith("host") else model.gpu_to_host
        yield _matrix(name, "memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)", [[cell(rate) for _ in gpus]])
    elif "bisect" in name:
        width, targets = len(str(len(gpus) - 1)), [(rank + len(gpus) // 2) % len(gpus) for rank in range(len(gpus))]
        rows: Cells = [
            [cell(0.965 * model.pair * min(shares[rank], shares[target]))] for rank, target in enumerate(targets)
        ]
        labels = [f"{rank:{width}}->{target:{width}}" for rank, target in enumerate(targets)]
        yield _matrix(name, "Bisect benchmarking, simultaneous write CE BW", rows, labels)
    elif "bidirectional" in name:
        there, back = pairs(0.96 * model.pair), pairs(0.96 * model.pair)
        total = [
            [None if a is None or b is None else a + b for a, b in zip(*rows, strict=True)]
            for rows in zip(there, back, strict=True)
        ]
        for part, cells in (("Read1", there), ("Read2", back), ("Total", total)):
            yield _matrix(
                f"{name}_{part.lower()}", f"memcpy CE CPU(row) <-> GPU(column) {part} bandwidth (GB/s)", cells
            )
    else:
        yield _matrix(name, "memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)", pairs(model.pair))


def _matrix(name: str, title: str, cells: Cells, labels: list[str] | None = None) -> str:
    labels = labels or [f"{row:2}" for row in range(len(cells))]
    lines = [title, " " * len(labels[0]) + "".join(f"{column:10}" for column in range(len(cells[0])))]
    lines += [
        label + "".join("       N/A" if cell is None else f"{cell:10.2f}" for cell in row)
        for label, row in zip(labels, cells, strict=True)
    ]
    return "\n".join(lines) + f"\n\nSUM {name} {sum(cell or 0 for row in cells for cell in row):.2f}\n\n"
