"""A site made of real parts: Slurm, sshd and the shell, with stand-ins for the GPU and network tools."""

import getpass
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from rackcheck.model import hosts
from tests.support.cli import RACKCHECK, rackcheck
from tests.support.simulation import plan_for
from tests.support.slurm import Slurm, private_slurm
from tests.support.sshd import Lab, sshd_lab
from tests.support.stand_ins import StandIns, stand_ins

LOGIN = "login"
# Fewer repeats and a soak of seconds. A test that hangs a tool shortens the time limits too.
_METHOD = {"repeats": 1, "short_repeats": 1, "confirmations": 2, "soak_hours": 0.0008}


@dataclass
class Cluster:
    racks: list[dict]
    tools: StandIns
    slurm: Slurm | None
    ssh: Lab

    @property
    def env(self):
        base = self.slurm.env if self.slurm else {"PATH": "/usr/bin:/bin"}
        return base | {"PATH": f"{self.tools.bin}:{base['PATH']}"}

    def site(self, folder: Path, *faults, method=None, intercept=None, **keys):
        """Writes a site file, and makes the stand-ins play that site with these faults."""
        trays = len(hosts.expand(self.racks[0]["nodes"]))
        shape = {"trays_per_rack": trays, "floors_from_trays": min(trays, 16)}
        criteria = {"extends": "gb300", "method": _METHOD | (method or {}), "shapes": {"nvl72": shape}}
        (folder / "criteria.toml").write_text(tomlkit.dumps(criteria))
        site = {"name": "lab", "generation": "gb300", "racks": self.racks} | keys
        self.tools.become(
            plan_for(tomlkit.dumps(site | {"simulator": {"faults": list(faults), "noise": 0.002}})), intercept
        )
        ssh = {"config": str(self.ssh.config), "switch_user": getpass.getuser()} | keys.get("ssh", {})
        (folder / "site.toml").write_text(tomlkit.dumps({"criteria": "criteria.toml"} | site | {"ssh": ssh}))
        return folder / "site.toml"

    def rackcheck(self, *arguments, code=0, env=None):
        return rackcheck(*arguments, code=code, env=self.env | (env or {}))

    def start(self, *arguments):
        argv = [RACKCHECK, *map(str, arguments)]
        return subprocess.Popen(
            argv, env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )


@contextmanager
def cluster(folder, racks, trays, slurm=True, dead=(), with_passwords=False):
    names = [f"r{number:02}" for number in range(1, racks + 1)]
    listed = [{"name": name, "nodes": f"{name}-t[01-{trays:02}]", "switches": f"{name}-sw[1-9]"} for name in names]
    members = {rack["name"]: hosts.expand(rack["nodes"]) for rack in listed}
    nodes = [tray for own in members.values() for tray in own]
    switches = [switch for rack in listed for switch in hosts.expand(rack["switches"])]
    with ExitStack() as stack:
        # The lab puts this same bin folder on the remote PATH.
        tools = stack.enter_context(stand_ins(folder))
        controller = stack.enter_context(private_slurm(members, tools.task_prolog)) if slurm else None
        host_env = {tray: tools.env_of(tray) for tray in nodes} | (
            {LOGIN: {"SLURM_CONF": controller.conf}} if slurm else {}
        )
        by_key, by_password = ([], switches) if with_passwords else (switches, [])
        lab = stack.enter_context(
            sshd_lab(folder, [*nodes, *by_key, LOGIN], host_env=host_env, dead=dead, switches=by_password)
        )
        yield Cluster(listed, tools, controller, lab)
