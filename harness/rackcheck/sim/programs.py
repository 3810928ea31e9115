"""Finds the simulated program behind a command line, and plays the part of the shell for rackcheck's own scripts."""

import random
import re
import shlex
import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import PurePath

from rackcheck.sim import dcgm, fabric, gemm, host, jobs, nics, smi, system
from rackcheck.sim.faults import Trait
from rackcheck.sim.nccl_tests import nccl_tests
from rackcheck.sim.nvbandwidth import nvbandwidth
from rackcheck.sim.world import Call, Reply, World

Program = Callable[[World, Call], Reply]
_WATTS = re.compile(r"(\d\.\d\d)(?=,)")
_WHOLE_WATTS = re.compile(r"\d+(?=\.\d\d,)")
_CHECKED_GEMM_WATTS = "700"
_LAST_WATTS = [f"{number / 100:.2f}" for number in range(1000)]
_MORE_COLLECTIVES = ("all_gather_perf", "reduce_scatter_perf", "sendrecv_perf")
PROGRAMS: dict[str, Program] = {
    "nvidia-smi": smi.nvidia_smi,
    "dcgmi": dcgm.dcgmi,
    "nvbandwidth": nvbandwidth,
    "all_reduce_perf": nccl_tests,
    "alltoall_perf": nccl_tests,
    **dict.fromkeys(_MORE_COLLECTIVES, nccl_tests),
    "nvidia-imex-ctl": system.imex_ctl,
    "dmesg": system.dmesg,
    "hostname": system.hostname,
    "sleep": lambda world, call: Reply(seconds=float(call.argv[1])),
    "nv": system.nv,
    "mlxlink": nics.mlxlink,
    "mstlink": nics.mlxlink,
    "mlxreg": nics.mlxreg,
    "ib_write_bw": nics.ib_write_bw,
    "ibnetdiscover": fabric.ibnetdiscover,
    "smparquery": fabric.smparquery,
    "lldpctl": fabric.lldpctl,
    "sinfo": system.sinfo,
    "scontrol": system.scontrol,
    "python3": gemm.python,
    "nvme": host.nvme,
    "chronyc": host.chronyc,
    "stressapptest": host.stressapptest,
    "fio": host.fio,
}
_NOT_INSTALLED = {
    "nvme": Trait.NO_NVME_CLI,
    "chronyc": Trait.NO_CHRONY,
    **dict.fromkeys(_MORE_COLLECTIVES, Trait.TWO_NCCL_TESTS),
    **dict.fromkeys(("stressapptest", "fio"), Trait.NO_HOST_LOADS),
}


def _program(world: World, path: str) -> Program | None:
    if world.site.tools.burn[:1] == (path,):
        return lambda world, call: Reply("done\n", seconds=dcgm.BURN_SECONDS)
    name = "python3" if path == world.site.tools.python else PurePath(path).name.removesuffix("_mpi")
    return None if _NOT_INSTALLED.get(name) in world.traits else PROGRAMS.get(name)


_VERSIONS = {"dcgmi": "4.6.0"}
"""Of the programs whose version decides which flags they are given."""


def answer(world: World, call: Call) -> Reply:
    if output := world.outputs.get(call.argv):
        return Reply(output(call.host))
    argv = call.argv[2:] if call.argv[:2] == ("sudo", "-n") else call.argv
    if argv[:2] == ("sh", "-c"):
        return _SCRIPTS[argv[3]](world, replace(call, argv=argv[3:], env=call.env | {"script": argv[2]}))
    program = _program(world, argv[0])
    if program and argv[1:] in (("--version",), ("version",), ("-v",)):
        name = PurePath(argv[0]).name
        return Reply(f"{name} version: {_VERSIONS.get(name, '0.0')}-simulated\n")
    return (
        program(world, replace(call, argv=argv))
        if program
        else Reply(stderr=f"{argv[0]}: command not found\n", code=127)
    )


def _imex_channels(world: World, call: Call) -> str:
    return f"imex-channels {int(bool(call.srun) or Trait.SLURM_IMEX_CHANNELS not in world.traits)}\n"


def _identity(world: World, call: Call) -> Reply:
    name = world.hostname(call.host)
    boot, addresses = world.boot(call.host), system.hostname(world, replace(call, argv=("hostname", "-I"))).stdout
    return Reply(f"hostname {name}\nboot {boot:016x}\n{_imex_channels(world, call)}addresses {addresses}")


def _job_step(world: World, call: Call) -> Reply:
    return Reply(f"{_imex_channels(world, call)}locked-memory {'unlimited' if world.can_lock_memory(call) else 8192}\n")


def _nic_pairing(world: World, call: Call) -> Reply:
    rows = nics.product_data(world, call.host)
    as_root = call.argv[1:] == ("sudo", "-n")
    return Reply("".join(f"{pci} {device} {chip * as_root}\n" for pci, device, chip in rows) + "end\n")


def _find(world: World, call: Call) -> Reply:
    declared = {argv[0] for argv in world.outputs}
    found = {name: name in declared or _program(world, name) for name in call.argv[1:]}
    return Reply("".join(f"{'found' if there else 'missing'} {name}\n" for name, there in found.items()))


def _locate(world: World, call: Call) -> Reply:
    """The simulated programs are all on the PATH."""
    lines = []
    for key, *places in map(str.split, call.argv[1:]):
        lines += [f"{key} {place}\n" for place in places if "/" not in place and _program(world, place)][:1]
    return Reply("".join(lines) + "end\n")


def _versions(world: World, call: Call) -> Reply:
    asked = [shlex.split(words) for words in call.argv[1:]]
    there = {name: program == "uname" or _program(world, program) for name, program, *_ in asked}
    return Reply(
        "".join(f"version of {name}: {'0.0-simulated' * bool(own)}\n" for name, own in there.items()) + "end\n"
    )


def _nics(world: World, call: Call) -> Reply:
    return Reply("".join(f"{path}:{value}\n" for path, value in nics.sysfs(world, call.host).items()) + "end\n")


def _section(name: str, reply: Reply) -> str:
    return f"== {name}\n{reply.stdout}{reply.stderr}\n== exit {reply.code}\n"


def _each(world: World, call: Call) -> Reply:
    replies = {item: answer(world, replace(call, argv=(*call.argv[2:], item))) for item in call.argv[1].split()}
    return Reply(
        "".join(map(_section, replies, replies.values())), seconds=sum(reply.seconds for reply in replies.values())
    )


def _drives(world: World, call: Call) -> Reply:
    logs = (
        answer(world, replace(call, argv=(*call.argv[1:], "smart-log", f"/dev/{name}", "-o", "json")))
        for name in host.DRIVES
    )
    return Reply("".join(map(_section, host.DRIVES, logs)) + "end\n")


def _host_memory(world: World, call: Call) -> Reply:
    return answer(world, replace(call, argv=(*call.argv[1:], "-M", "650000", "-m", "72")))


def _drive_load(world: World, call: Call) -> Reply:
    replies = {
        pci: answer(world, replace(call, argv=(*call.argv[1:], f"--filename=/dev/{name}n1")))
        for name, pci in host.DRIVES.items()
    }
    printed = "".join(map(_section, replies, replies.values()))
    return Reply(f"{printed}end\n", seconds=max(reply.seconds for reply in replies.values()))


def _nccl(world: World, call: Call) -> Reply:
    def sent(when: str) -> str:
        return "".join(
            f"rackcheck-sent {when} {tray} {path}:{words}\n"
            for tray in call.trays
            for path, words in nics.sent_words(world, tray).items()
        )

    before = sent("before")
    named = call.env.get("RACKCHECK_RAILS", "").split()
    rails = ",".join(port.device for port in nics.functions(world, call.host) if port.up and port.pci in named)
    env = ({"NCCL_IB_HCA": f"={rails}"} if rails else {}) | call.env
    reply = answer(world, replace(call, argv=call.argv[2:], env=env))
    return replace(reply, stderr=before + reply.stderr + sent("after") + reply.debug)


def _perftest(world: World, call: Call) -> Reply:
    peer = dict(link.split("=") for link in call.argv[1].split())[call.host]
    sections = []
    gpus = dict(function.split("=") for function in call.argv[2].split())
    for port in (port for port in nics.functions(world, call.host) if port.up and port.pci in gpus):
        words = (f"--use_cuda={gpus[port.pci]}" if word == "--use_cuda=GPU" else word for word in call.argv[4:])
        server = (*words, "-d", port.device)
        sections += [
            _section(f"{port.pci} {role}", answer(world, replace(call, argv=argv)))
            for role, argv in (("client", (*server, peer)), ("server", server))
        ]
    return Reply("".join(sections), seconds=5 + int(call.argv[call.argv.index("-D") + 1]))


def _local_copy(world: World, call: Call) -> Reply:
    listed = answer(world, replace(call, argv=(call.argv[1], "-l"))).stdout.splitlines(keepends=True)
    sought = shlex.split(call.env["script"].partition(";")[0])[-1]
    reply = answer(world, replace(call, argv=call.argv[1:]))
    return replace(reply, stdout="".join(line for line in listed if sought in line) + reply.stdout)


def _burn(world: World, call: Call) -> Reply:
    reply = answer(world, replace(call, argv=call.argv[2:]))
    query = next(word for word in call.env["script"].split() if word.startswith("--query-gpu="))
    sample = answer(world, replace(call, argv=(call.argv[1], query, "--format=csv,noheader,nounits"))).stdout
    draw, count = random.Random(world.noise(call.key, call.host, "samples", sigma=1)), int(reply.seconds // 30)
    by_gpu = []
    for line in sample.splitlines():
        # From one sample to the next, the power wanders within 10 W.
        head, wanders, tail = _WATTS.split(line) if _WATTS.search(line) else (line, "", "")
        drawn = draw.choices(_LAST_WATTS if wanders else [""], k=count)
        by_gpu.append([f"rackcheck-sample {head}{watts}{tail}\n" for watts in drawn])
    if Trait.DCGM_UNEVEN_POWER in world.traits and not world.site.tools.burn:
        for own in by_gpu:
            own[: count // 2] = [_WHOLE_WATTS.sub(_CHECKED_GEMM_WATTS, line) for line in own[: count // 2]]
    samples = "".join(chain.from_iterable(zip(*by_gpu, strict=True)))
    return replace(reply, stdout=f"{reply.stdout}\n{samples}")


def _fingerprint(world: World, call: Call) -> Reply:
    """The readings are made again only where a fault could have changed them."""
    tray = call.host
    own = any(target.partition("/")[0] == tray for _, target in world.faults)
    state = len(world.faults), own and world.load_seconds[tray]
    if (known := world.fingerprints.get((tray, call.argv))) and known[0] == state:
        return Reply(known[1], seconds=4)
    sums = []
    for name, command, matching, without in zip(*[iter(call.argv[1:])] * 4, strict=True):
        reply = answer(world, replace(call, argv=tuple(shlex.split(command))))
        lines = (reply.stdout + reply.stderr).splitlines()
        wanted, unwanted = re.compile(matching, re.I), re.compile(without)
        kept = "\n".join(sorted(line for line in set(lines) if wanted.search(line) and not unwanted.search(line)))
        sums.append(f"{name} {zlib.crc32(f'{kept}{reply.code}'.encode())} {len(kept)}\n")
    world.fingerprints[tray, call.argv] = state, "".join(sums) + "end\n"
    return Reply(world.fingerprints[tray, call.argv][1], seconds=4)


_SCRIPTS: dict[str, Program] = {
    "rackcheck-fingerprint": _fingerprint,
    "rackcheck-identity": _identity,
    "rackcheck-find": _find,
    "rackcheck-cluster": system.cluster,
    "rackcheck-job-step": _job_step,
    "rackcheck-nic-pairing": _nic_pairing,
    "rackcheck-nics": _nics,
    "rackcheck-host": host.listing,
    "rackcheck-drives": _drives,
    "rackcheck-host-memory": _host_memory,
    "rackcheck-drive-load": _drive_load,
    "rackcheck-kernel-log": lambda world, call: system.with_end(answer(world, replace(call, argv=call.argv[1:]))),
    "rackcheck-each": _each,
    "rackcheck-nccl": _nccl,
    "rackcheck-perftest": _perftest,
    "rackcheck-burn": _burn,
    "rackcheck-local-copy": _local_copy,
    "rackcheck-slurm-config": lambda world, call: jobs.config(world),
    "rackcheck-locate": _locate,
    "rackcheck-versions": _versions,
}
