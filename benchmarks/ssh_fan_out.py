"""One small command on 144 loopback hosts: SshPool beside ClusterShell's clush.

    python -m benchmarks.ssh_fan_out

Each client runs as a fresh process, so its CPU includes imports and children. The servers allow one key exchange, so
both use it. They share the machine with the client, so wall time includes their work, and there is no network delay.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.sshd import sshd_lab

FAN_OUT = 64
COMMAND = "echo $TRAY"
KEY_EXCHANGE = "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org"
"""One algorithm under its two names. paramiko knows only the second."""

POOL = f"""
import sys, threading
from rackcheck.launch.ssh.pool import SshPool
from rackcheck.model.site import Ssh

pool = SshPool(Ssh(config=sys.argv[1], fan_out={FAN_OUT}, connect_seconds=60))
for host, output in pool.run_each(dict.fromkeys(sys.argv[2:], {COMMAND!r}), 60, threading.Event()).items():
    print(f"{{host}}: {{output.stdout.strip() or output.exit.note}}")
pool.close()
"""


def measure(argv, hosts):
    """Wall and CPU seconds of one run, in which every host must give its own name."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if sorted(done.stdout.splitlines()) != sorted(f"{host}: {host}" for host in hosts):
        sys.exit(f"{argv[0]} gave wrong answers:\n{done.stdout}{done.stderr}")
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--racks", type=int, default=8)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    hosts = [f"r{rack:02}-t{tray:02}" for rack in range(1, options.racks + 1) for tray in range(1, 19)]
    with tempfile.TemporaryDirectory() as folder, sshd_lab(folder, hosts, settings=KEY_EXCHANGE) as lab:
        clush = [Path(sys.executable).with_name("clush"), "--nostdin", "-f", str(FAN_OUT), "-t", "60"]
        clients = {
            "SshPool": [sys.executable, "-c", POOL, lab.config, *hosts],
            "clush": [*clush, "-o", f"-F {lab.config}", "-w", ",".join(hosts), COMMAND],
        }
        # In turn, so that other load on the machine falls on both.
        rounds = [{name: measure(argv, hosts) for name, argv in clients.items()} for _ in range(options.runs)]
    print(f"{len(hosts)} hosts, {FAN_OUT} at a time, {os.cpu_count()} cores; median (range) of {options.runs} runs")
    for column, title in enumerate(("wall", "client CPU")):
        medians = {}
        for name in clients:
            seconds = [found[name][column] for found in rounds]
            medians[name] = statistics.median(seconds)
            print(f"{title:<11}{name:<8}{medians[name]:6.2f} s ({min(seconds):.2f}-{max(seconds):.2f})")
        print(f"{title:<11}{'ratio':<8}{medians['SshPool'] / medians['clush']:6.2f}")


if __name__ == "__main__":
    main()
