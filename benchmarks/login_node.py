"""What a 128-rack run takes of the login node: processes, threads and open files, with the real srun and sshd.

    python -m benchmarks.login_node [--racks 128]

The launcher gets one step for each rack at once, as in a run, and each step only sleeps. A private Slurm has far fewer
nodes than the site, so there a rack's step runs on one node, and steps of 18 and 36 nodes show what a node adds.
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from rackcheck.launch.cluster import ClusterLauncher
from rackcheck.launch.ssh.pool import SshPool
from rackcheck.model.profile import Profile
from rackcheck.model.site import Ssh
from rackcheck.model.step import Command, Step, StepKind
from rackcheck.sim.sites import simulated_site
from tests.support.simulation import plan_for
from tests.support.slurm import private_slurm
from tests.support.sshd import sshd_lab


def descendants(pid, leave_out):
    yield pid
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            for child in map(int, (task / "children").read_text().split()):
                yield from descendants(child, leave_out) if child not in leave_out else ()


def usage(servers):
    """Processes, threads, this process's open files, and the most that any other has."""
    threads, files = [], []
    for pid in descendants(os.getpid(), servers):
        with suppress(OSError):
            threads.append(len(list(Path(f"/proc/{pid}/task").iterdir())))
            files.append(len(list(Path(f"/proc/{pid}/fd").iterdir())))
    return len(threads), sum(threads), files[0], max(files[1:], default=0)


def peak(title, launcher, steps, servers):
    for step in steps:
        launcher.submit(step)
    outcomes, samples = [], []
    while len(outcomes) < len(steps):
        time.sleep(2)
        outcomes += launcher.wait()
        samples.append(usage(servers))
    failed = [output for outcome in outcomes for output in outcome.outputs.values() if output.exit.code != 0]
    assert not failed, (len(failed), failed[0])
    processes, threads, files, others = map(max, zip(*samples, strict=True))
    print(f"{title}: {processes} processes, {threads} threads, {files} open files; in one srun, {others}", flush=True)


def sleep(via, hosts, seconds, tasks=1):
    return Step("sleep", "sleep", via, hosts, Command(("sleep", str(seconds)), 600), tasks)


def through_slurm(racks):
    plan = plan_for(simulated_site(2))
    with private_slurm({domain.name: domain.trays for domain in plan.domains}, "/bin/true") as slurm:
        os.environ["SLURM_CONF"] = str(slurm.conf)
        trays, servers = tuple(slurm.trays), {daemon.pid for daemon in slurm.daemons.values()}
        launcher = ClusterLauncher(plan, SshPool(Ssh()))
        try:
            launcher.slurm.allocate(Step("allocate", "allocate", StepKind.ALLOCATE, trays, Command(("--time=30",), 60)))
            for count in (18, 36):
                peak(f"1 srun on {count} nodes", launcher, [sleep(StepKind.MPI, trays[:count], 10, 4)], servers)
            steps = [sleep(StepKind.MPI, (trays[number % len(trays)],), 45, 4) for number in range(racks)]
            peak(f"{racks} sruns", launcher, steps, servers)
        finally:
            launcher.close()


def over_ssh(racks):
    plan = plan_for(simulated_site(racks), profile=Profile.BRINGUP)
    trays = [tray for domain in plan.domains for tray in domain.trays]
    with tempfile.TemporaryDirectory() as folder, sshd_lab(folder, trays) as lab:
        launcher = ClusterLauncher(plan, SshPool(Ssh(config=str(lab.config), connect_seconds=120)))
        try:
            for title, via, seconds in (("A reading", StepKind.TRAYS, 1), ("A bringup load", StepKind.LOAD, racks)):
                steps = [sleep(via, domain.trays, seconds) for domain in plan.domains]
                peak(f"{title} on {len(trays)} trays over SSH", launcher, steps, set(lab.servers))
        finally:
            launcher.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--racks", type=int, default=128)
    racks = parser.parse_args().racks
    through_slurm(racks)
    over_ssh(racks)


if __name__ == "__main__":
    main()
