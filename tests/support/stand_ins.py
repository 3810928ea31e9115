"""The simulator's programs as real executables, for use under a real Slurm and a real sshd.

Each is a few lines of bash that ask one server on loopback, so all share one world and none pays for starting Python.
rackcheck's own scripts run for real around them, against a sysfs tree on disk.
"""

import math
import socketserver
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from shlex import quote

from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.sim import host, nics
from rackcheck.sim.programs import PROGRAMS, answer
from rackcheck.sim.world import Call, World
from rackcheck.tools.training import is_training
from tests.support.programs import require

_PROGRAM = """#!{bash}
exec 3<>/dev/tcp/127.0.0.1/{port}
for name in SLURMD_NODENAME TRAY SLURM_JOB_ID SLURM_STEP_ID SLURM_PROCID SLURM_NTASKS \\
  MPI_RANK MPI_HOSTS OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_MCA_orte_precondition_transports ${{!NCCL_*}}; do
  printf '%s=%s\\0' "$name" "${{!name}}"
done >&3
printf '%s\\0' -- "${{0##*/}}" "$@" >&3; echo >&3
eval "$(cat <&3)"
"""
MPI_PROGRAMS = (*(name for name in PROGRAMS if name.endswith("_perf")), "nvbandwidth")


class StandIns(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.bin, self.task_prolog = folder, folder / "bin", folder / "task-prolog"
        self.changed, self.answer = threading.Condition(), answer
        self.written = {}
        self.bin.mkdir(parents=True, exist_ok=True)
        for name in PROGRAMS.keys() - {"sinfo", "scontrol", "sleep"}:
            _executable(self.bin / name, _PROGRAM.format(bash=require("bash"), port=self.server_address[1]))
        exports = "".join(f"echo export {name}={value}\n" for name, value in self.env_of("$SLURMD_NODENAME").items())
        _executable(self.task_prolog, f"#!/bin/sh\n{exports}")

    def env_of(self, tray):
        roots = {"SYSFS": "sys", "DEV": "dev", "PROC": "proc", "ETC": "etc"}
        return {f"RACKCHECK_{name}": f"{self.folder}/{tray}/{root}" for name, root in roots.items()}

    def become(self, plan, intercept=None):
        """Stands in for this plan's simulated site. `intercept(call)` may give the shell text to run instead."""
        self.world, self.intercept, self.calls = World(plan, BUILT_IN.tools), intercept or (lambda call: None), []
        self.with_mpi = True
        self.ranks, self.replies = defaultdict(dict), {}
        for tray in (tray for rack in plan.site.racks for tray in rack.trays):
            self._write(tray, nics.sysfs(self.world, tray) | nics.sent_words(self.world, tray))
            self._write(tray, host_files(self.world, tray), under="")
            (self.folder / tray / "dev/nvidia-caps-imex-channels/channel0").mkdir(parents=True, exist_ok=True)

    def _write(self, tray, files, under="sys/bus/pci/devices"):
        new = {name: value for name, value in files.items() if self.written.get((tray, name)) != value}
        self.written |= {(tray, name): value for name, value in new.items()}
        write_files(self.folder / tray / under, new)

    def _answer(self, call):
        self.calls.append(call)
        if (instead := self.intercept(call)) is not None:
            return instead
        reply = self.answer(self.world, call)
        if call.argv[0] in (*MPI_PROGRAMS, "dcgmi") and math.isfinite(reply.seconds):
            for tray in call.trays:
                self.world.load_seconds[tray] += round(reply.seconds)
                self._write(tray, nics.sent_words(self.world, tray))
        return reply

    def _wait_for_a_sample(self, host):
        """A burn lasts until its GPUs have been sampled, however busy the machine is."""
        since = len(self.calls)

        def is_sampled():
            return any((call.host, call.argv[0]) == (host, "nvidia-smi") for call in self.calls[since:])

        self.changed.wait_for(is_sampled, 20)

    def script_for(self, env, argv):
        host, rank = env["SLURMD_NODENAME"] or env["TRAY"], 0
        settings = {name: value for name, value in env.items() if name.startswith("NCCL_") and "DEBUG" not in name}
        with self.changed:
            gathered = env["MPI_HOSTS"].split()
            # mpirun gives each of its jobs a random key.
            step = env["SLURM_STEP_ID"] or env["OMPI_MCA_orte_precondition_transports"]
            if step and (argv[0] in MPI_PROGRAMS or is_training(argv)) and self.with_mpi and len(gathered) != 1:
                # The placement is the one that Slurm really made. A real MPI has gathered it already; without one,
                # every rank waits here for the rest, as in MPI_Init.
                key = f"{env['SLURM_JOB_ID']}.{step}"
                rank = int(env["MPI_RANK"] or env["SLURM_PROCID"] or env["OMPI_COMM_WORLD_RANK"])
                size = len(gathered) or int(env["SLURM_NTASKS"] or env["OMPI_COMM_WORLD_SIZE"])
                ranks, replies = self.ranks[key], self.replies
                ranks.update(enumerate(gathered) if gathered else {rank: host})
                if key not in replies and len(ranks) == size:
                    trays = tuple(dict.fromkeys(ranks[number] for number in sorted(ranks)))
                    replies[key] = self._answer(Call(argv, trays, key, settings, len(ranks) // len(trays)))
                    self.changed.notify_all()
                if not self.changed.wait_for(lambda: key in replies, 120):
                    return "exit 1"
                reply, own = replies[key], f"{host}:{4100 + rank % 4}:"
            else:
                reply, own = self._answer(Call(argv, (host,), str(len(self.calls)), settings)), ""
            if "--enable-heartbeat" in argv and not isinstance(reply, str):
                self._wait_for_a_sample(host)
            elif argv[0] == "nvidia-smi":
                self.changed.notify_all()
        if isinstance(reply, str):
            return reply
        if rank:
            reply = replace(reply, stdout="", stderr="")
        debug = "".join(line for line in reply.debug.splitlines(keepends=True) if line.startswith(own))
        # Many more connection lines than are worth keeping, as NCCL writes.
        debug += "".join(line * 40 for line in debug.splitlines(keepends=True) if " via " in line)
        # A burn must let its sample be written, and a failing rank must let rank 0 print first.
        pause = 2 if "--enable-heartbeat" in argv else 1 if rank and reply.code else 0
        wait = "exec sleep 600" if math.isinf(reply.seconds) else f"sleep {pause}" if pause else ":"
        return (
            f"printf %s {quote(reply.stdout)}; printf %s {quote(reply.stderr)} >&2; "
            f'printf %s {quote(debug)} >"${{NCCL_DEBUG_FILE:-/dev/null}}"; {wait}; exit {reply.code}'
        )


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        words = self.rfile.readline().decode().split("\0")[:-1]
        if "--" in words:
            env = dict(word.split("=", 1) for word in words[: words.index("--")])
            self.wfile.write(self.server.script_for(env, tuple(words[words.index("--") + 1 :])).encode())


def host_files(world, tray):
    """What the script that reads a tray's host looks at, by its path from the root."""
    files = {"proc/sys/kernel/osrelease": host.KERNEL, "etc/os-release": f'NAME="Ubuntu"\nPRETTY_NAME="{host.OS}"'}
    files |= {f"sys/{name}": value for name, value in host.sysfs(world, tray).items()}
    for node in (0, 1):
        files[f"sys/devices/system/node/node{node}/meminfo"] += f"\nNode {node} MemFree:        480000000 kB"
    files |= {f"sys/class/nvme/{name}/{name}n1/size": "7501476528" for name in host.DRIVES}
    return files | {f"sys/bus/pci/devices/{name}": value for name, value in host.pci_devices(world, tray).items()}


def write_files(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")


def _executable(path, text):
    path.write_text(text)
    path.chmod(0o755)


@contextmanager
def stand_ins(folder):
    with StandIns(folder) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
