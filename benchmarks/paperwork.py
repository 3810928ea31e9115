"""Waiving, signing and verifying a simulated run with a long soak.

python -m benchmarks.paperwork [--racks 4] [--hours 72] [--repeats 3] [--run DIR]
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.cli import RACKCHECK, installed
from tests.support.sites import Signers, write_site


def timed(*argv):
    """Wall seconds, and CPU seconds with those of its workers."""

    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began, spent = time.monotonic(), cpu()
    subprocess.run(list(map(str, argv)), stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began, cpu() - spent


def commands(run, signers):
    part = json.loads((run / "results.json").read_text())["diagnoses"][0]["part"]
    waiver = ("--part", part, "--reason", "benchmark", "--approver", "nobody", "--expires", "2099-01-01")
    signer = ("--key", signers.keys["engineer"], "--as", "engineer@example.com", "--role", "engineer")
    return {
        "waive": (RACKCHECK, "waive", run, *waiver),
        "sign": (RACKCHECK, "sign", run, *signer, "--accept-provisional"),
        "verify": (RACKCHECK, "verify", run, "--allowed-signers", signers.allowed),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=4)
    parser.add_argument("--hours", type=float, default=72)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--run", type=Path, help="an unsigned run with a failure, to copy in place of a new one")
    options, seconds = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        original, run, signers = options.run or scratch / "original", scratch / "run", Signers(scratch)
        if not options.run:
            site = write_site(scratch, options.racks, ["nic-ber:r01-t12/nic1"], simulator={"soak_hours": options.hours})
            installed("run", "--site", site, "--out", original, code=1)
        for _ in range(options.repeats):
            shutil.copytree(original, run)
            for command, argv in commands(run, signers).items():
                seconds[command].append(timed(*argv))
            shutil.rmtree(run)
    medians = {command: [*map(statistics.median, zip(*own, strict=True))] for command, own in seconds.items()}
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}, medians of {options.repeats}")
    for command, (wall, cpu) in medians.items():
        print(f"{command}: {wall:.1f} s wall, {cpu:.1f} s CPU")


if __name__ == "__main__":
    main()
