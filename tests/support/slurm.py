"""A private Slurm: munged, slurmctld and one slurmd for each tray, all on loopback and all children of the test."""

import getpass
import os
import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from rackcheck.model import hosts
from tests.support.programs import require
from tests.support.sshd import wait_until


class Slurm:
    def __init__(self, folder, racks):
        self.folder, self.racks = folder, racks
        self.trays = [tray for trays in racks.values() for tray in trays]
        self.conf = folder / "slurm.conf"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        self.env["SLURM_CONF"] = str(self.conf)
        # Otherwise PMIx has hwloc search the machine for devices on each tray of each launch, which doubles its cost.
        self.env["HWLOC_PLUGINS_PATH"] = "/dev/null"
        self.daemons = {}

    def run(self, *argv):
        return subprocess.run(argv, env=self.env, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def steps(self):
        return re.findall(
            r"^StepId=(\d+\.\d+)", "".join(self.run("scontrol", "show", "step", job) for job in self.jobs()), re.M
        )

    def allocate(self, nodes):
        """A job as another user would hold it."""
        before = set(self.jobs())
        count = len(hosts.expand(nodes))
        self.run("salloc", "--no-shell", "--exclusive", "--gpus-per-node=4", "--time=30", f"-N{count}", "-w", nodes)
        [job] = set(self.jobs()) - before
        return job

    def start(self, name, *argv):
        with (self.folder / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(argv, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self, *names):
        for name in names:
            self.daemons[name].terminate()
        for name in names:
            self.daemons.pop(name).wait()

    def start_controller(self):
        self.start("slurmctld", require("slurmctld"), "-D")
        wait_until(lambda: "UP" in self.run("scontrol", "ping"))

    @contextmanager
    def configured(self, line):
        """With one more line in its configuration, for a while."""
        before = self.conf.read_text()
        self._reconfigure(f"{line}\n{before}")
        try:
            yield
        finally:
            self._reconfigure(before)

    def _reconfigure(self, text):
        self.conf.write_text(text)
        self.run("scontrol", "reconfigure")
        wait_until(lambda: "UP" in self.run("scontrol", "ping"))
        self.reset()

    def reset(self):
        """Ends every job and brings every node back."""
        for job in self.jobs():
            self.run("scancel", job)
        wait_until(lambda: not self.jobs(), 60)
        for tray in self.run("sinfo", "--noheader", "--Node", "--states=down,drain", "--format=%N").split():
            self.run("scontrol", "update", f"NodeName={tray}", "State=RESUME")
        wait_until(
            lambda: self.run("sinfo", "--noheader", "--Node", "--format=%T").split() == ["idle"] * len(self.trays), 120
        )


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _configure(slurm, task_prolog):
    folder, user, host = slurm.folder, getpass.getuser(), socket.gethostname().partition(".")[0]
    # Block topology and the step manager are used wherever this Slurm has them.
    modern = int(re.search(r"(\d+)\.", slurm.run(require("slurmd"), "-V"))[1]) >= 24
    controller, *ports = _free_ports(1 + len(slurm.trays))
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": controller,
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder}/munge.sock",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": f"{folder}/%n",
        "TmpFS": f"{folder}/%n",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
        "PlugStackConfig": folder / "plugstack.conf",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/pgid",
        "TaskPlugin": "task/none",
        "TaskProlog": task_prolog,
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "GresTypes": "gpu",
        "ReturnToService": 1,
        "KillWait": 2,
        "SchedulerParameters": "bf_interval=1",
        "MessageTimeout": 30,
        "TopologyPlugin": "topology/block" if modern else "topology/tree",
    }
    if modern:
        settings |= {"SlurmctldParameters": "enable_stepmgr", "PrologFlags": "Contain"}
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [
        f"NodeName={tray} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=16 RealMemory=1000 Gres=gpu:4"
        for tray, port in zip(slurm.trays, ports, strict=True)
    ]
    slurm.conf.write_text("\n".join((*lines, "PartitionName=racks Nodes=ALL Default=YES MaxTime=INFINITE\n")))
    groups = [
        f"{'BlockName' if modern else 'SwitchName'}={rack} Nodes={hosts.fold(trays)}"
        for rack, trays in slurm.racks.items()
    ]
    top = (
        f"BlockSizes={len(slurm.trays) // len(slurm.racks)}"
        if modern
        else f"SwitchName=top Switches={','.join(slurm.racks)}"
    )
    (folder / "topology.conf").write_text("\n".join((*groups, top, "")))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    (folder / "cgroup.conf").write_text(f"CgroupPlugin={'disabled' if modern else 'cgroup/v1'}\n")
    (folder / "plugstack.conf").touch()
    # Slurm sets CUDA_VISIBLE_DEVICES only for character devices.
    for gpu in range(4):
        (folder / f"gpu{gpu}").symlink_to("/dev/null")
    for name in ("state", *slurm.trays):
        (folder / name).mkdir()


@contextmanager
def private_slurm(racks, task_prolog):
    """`racks` gives the trays of each rack."""
    for program in ("munged", "slurmctld", "slurmd", "srun"):
        require(program)
    # The daemons listen on the address of this host's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this host's name does not resolve to loopback, where the test Slurm must listen")
    # A short path, for the sake of the sockets under it.
    with tempfile.TemporaryDirectory(prefix="slurm") as scratch:
        slurm = Slurm(Path(scratch), racks)
        _configure(slurm, task_prolog)
        key = slurm.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = (
            f"--{name}={slurm.folder}/munge.{name.partition('-')[0]}" for name in ("key-file", "pid-file", "seed-file")
        )
        try:
            slurm.start(
                "munged",
                require("munged"),
                "-F",
                "--force",
                f"--socket={slurm.folder}/munge.sock",
                "--origin=127.0.0.1",
                *files,
            )
            wait_until((slurm.folder / "munge.sock").exists)
            slurm.start_controller()
            for tray in slurm.trays:
                slurm.start(tray, require("slurmd"), "-D", "-N", tray)
            slurm.reset()
            yield slurm
            slurm.reset()
        finally:
            for names in (slurm.trays, ["slurmctld"], ["munged"]):
                slurm.stop(*(name for name in names if name in slurm.daemons))
