"""rackcheck's own speed, each figure beside a yardstick measured in the same run.

python -m benchmarks.speed [start] [log] [awkward] [score] [soak] [kills] [long_soak] [--folder DIR]
"""

import argparse
import json
import math
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rackcheck.cli.plan_text import rounds
from rackcheck.engine.planner import foresee
from rackcheck.sim.sites import simulated_site
from rackcheck.store.run_folder import RunFolder
from rackcheck.tools import detect
from rackcheck.tools.text import by_label, without_margin
from tests.support.cli import FIXTURES, RACKCHECK
from tests.support.samples import PARSERS
from tests.support.simulation import plan_for

EMPTY_TYPER = "import typer\napp = typer.Typer()\napp.command('a')(lambda: None)\napp.command('b')(lambda: None)\napp()"
PLAIN_LOOP = """
import gzip, sys
from pathlib import Path
root = Path(sys.argv[1])
for path in root.rglob("*.gz") if root.is_dir() else [root]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for line in file:
            line.split()
"""
# A child's peak memory is at least its parent's, so the parent must be small.
METER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
# The parser, the start of a line, and what is repeated after it.
LONG_LINES = [
    ("nccl", "NCCL ", "a"),
    ("nccl", "NCCL ", "[a]"),
    ("nccl", "NCCL ", " nRanks 1 nNodes 1 "),
    ("nccl", "NCCL INFO NCCL_A set by environment to ", " "),
    ("nccl", "1 1 float sum ", "1"),
    ("nvlink-status", "GPU 1: NVIDIA GB300 (UUID: GPU-1)\nLink 1:", " "),
    ("nvlink-status", "", "GPU 1: (UUID"),
    ("nvlink-errors", "GPU 1: NVIDIA GB300 (UUID: GPU-1)\nLink 1:", " "),
    ("nvbandwidth", "SUM ", "a_ce"),
    ("kernel-log", "NVRM: Xid (", "0"),
    *((name, "", "\n") for name in ("imex", "ibstat", "lldp", "testcases")),
    ("kernel-log", "", "[ 1"),
]


def measure(*argv):
    """CPU seconds, which other work on the machine disturbs least, and peak megabytes."""
    said = subprocess.run([sys.executable, "-S", "-c", METER, *map(str, argv)], stdout=subprocess.PIPE, check=True)
    code, seconds, megabytes = map(float, said.stdout.split())
    assert code in (0, 1, 3), argv
    return seconds, megabytes


def start(folder):
    pairs = [
        (measure(RACKCHECK, "--help")[0], measure(sys.executable, "-c", EMPTY_TYPER, "--help")[0]) for _ in range(15)
    ]
    ours, empty = map(statistics.median, zip(*pairs, strict=True))
    print(f"--help: {ours:.3f} s beside {empty:.3f} s for an empty typer program: {ours / empty:.2f} times")


def debug_line(draw):
    """Channels, trees, and the line that NCCL_DEBUG_SUBSYS=COLL prints for each operation, with random numbers."""
    rank, peer, count = draw.randrange(144), draw.randrange(144), draw.getrandbits(20)
    said = draw.choice(
        [
            f"Channel {count % 32:02}/1 : {rank}[{rank % 4}] -> {peer}[1] [send] via NET/IB/{rank % 4}/GDRDMA/Shared",
            f"Trees [0] {peer}/-1/-1->{rank}->-1 [1] 1/-1/-1->0->-1",
            f"AllReduce: opCount {count:x} sendbuff {draw.getrandbits(48):#x} recvbuff {draw.getrandbits(48):#x} "
            f"count {count} datatype 7 op 0 root 0 comm {draw.getrandbits(48):#x} [nranks=144] stream {rank << 24:#x}",
        ]
    )
    return f"r01-t{rank % 18 + 1:02}:20114:{20200 + rank % 9} [{rank % 4}] NCCL INFO {said}\n"


def log(folder):
    lines = (FIXTURES / "output/rack-all-reduce.log").read_text().splitlines(keepends=True)
    draw = random.Random(500)
    noise = "".join(debug_line(draw) for _ in range(500_000))
    for where, line in (("before the header", 0), ("inside the table", 13), ("after the footer", len(lines))):
        with (folder / "big.log").open("w") as file:
            file.writelines([*lines[:line], *[noise] * math.ceil(500e6 / len(noise)), *lines[line:]])
        [reading] = json.loads(
            subprocess.run([RACKCHECK, "inspect", folder / "big.log", "--json"], capture_output=True).stdout
        )
        assert (reading["summary"]["rows"], reading["summary"]["transports"], reading["problems"]) == (
            4,
            ["NET/IB"],
            [],
        )
        (ours, megabytes), (plain, _) = (
            measure(RACKCHECK, "inspect", folder / "big.log"),
            measure(sys.executable, "-c", PLAIN_LOOP, folder / "big.log"),
        )
        print(
            f"500 MB log, noise {where}: {ours:.2f} s beside {plain:.2f} s: {ours / plain:.2f} times, "
            f"in {megabytes:.0f} MB",
            flush=True,
        )
    (folder / "big.log").unlink()


def awkward(folder):
    """A pattern that backtracks would take minutes over these."""
    seconds = {}
    for name, start, unit in LONG_LINES:
        text, began = start + unit * (100_000 // len(unit)) + "x:", time.process_time()
        for read in (PARSERS[name], detect.kind_of, by_label, without_margin):
            read(text)
        seconds[name, unit] = time.process_time() - began
    print(f"the slowest of {len(seconds)} awkward texts of 100,000 characters: {max(seconds.values()):.2f} s")


def score(folder):
    figures = {}
    for racks in (13, 16, 128):
        run = folder / f"healthy-{racks}"
        if not run.exists():
            measure(RACKCHECK, "demo", "--healthy", "--racks", racks, "--out", run)
        planned = rounds(
            [step for step, _ in foresee(plan_for(simulated_site(racks))) if not step.purpose.startswith("soak")]
        )
        steps = [record.step for record in sorted(RunFolder(run).records(), key=lambda record: record.started)]
        print(
            f"{racks} racks, {RunFolder(run).results().verdict}: {planned} rounds planned and "
            f"{rounds([s for s in steps if not s.purpose.startswith('soak')])} run before the soak",
            flush=True,
        )
        figures[racks] = measure(RACKCHECK, "score", run) if racks != 16 else None
    (small, _), (large, megabytes) = figures[13], figures[128]
    plain, _ = measure(sys.executable, "-c", PLAIN_LOOP, run / "evidence")
    print(
        f"score and report, 128 racks: {large:.1f} s, {large / small:.1f} times 13 racks ({small:.1f} s), "
        f"{large / plain:.1f} times a plain loop ({plain:.1f} s), in {megabytes:.0f} MB"
    )
    print(f"report.html: {(run / 'report.html').stat().st_size / 1e6:.1f} MB")


def soak(folder):
    for hours in (1, 72):
        site, run = folder / f"soak-{hours}.toml", folder / f"soak-{hours}"
        site.write_text(simulated_site(16).replace("[simulator]", f"[simulator]\nsoak_hours = {hours}"))
        _, running = measure(RACKCHECK, "run", "--site", site, "--out", run)
        (ours, scoring), (plain, _) = measure(RACKCHECK, "score", run), measure(sys.executable, "-c", PLAIN_LOOP, run)
        print(
            f"16 racks, {hours} h of soak: {running:.0f} MB to run; {scoring:.0f} MB and {ours:.1f} s to score, "
            f"{ours / plain:.1f} times a plain loop",
            flush=True,
        )


def long_soak(folder):
    """128 racks for 72 hours. It takes half an hour, so it runs only when named."""
    site, run = folder / "long-soak.toml", folder / "long-soak"
    site.write_text(simulated_site(128).replace("[simulator]", "[simulator]\nsoak_hours = 72"))
    seconds, megabytes = measure(RACKCHECK, "run", "--site", site, "--out", run)
    evidence = sum(path.stat().st_size for path in run.glob("evidence/*/*")) / 1e6
    print(
        f"128 racks, 72 h of soak: {RunFolder(run).results().verdict}, in {seconds:.0f} s and {megabytes:.0f} MB; "
        f"{evidence / 128:.1f} MB of evidence a rack; report.html {(run / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def records_in(run):
    return {path: path.read_bytes() for path in run.glob("evidence/*/*.json")}


def kills(folder):
    """SIGKILL at 50 random points: ten runs, each killed five times."""
    site, draw, killed, same, repeated = folder / "site.toml", random.Random(50), 0, 0, 0
    site.write_text(simulated_site(4, faults=["nvlink-errors:r01-t02/gpu0/link1", "hang:r02-t05"]))
    measure(RACKCHECK, "run", "--site", site, "--out", folder / "whole")
    whole = RunFolder(folder / "whole").results()
    for number in range(10):
        run, finished = folder / f"killed-{number}", {}
        for kill, count in enumerate(sorted(draw.sample(range(1, len(whole.steps)), 5))):
            arguments = ("resume", run) if kill else ("run", "--site", site, "--out", run)
            with subprocess.Popen([RACKCHECK, *arguments], stdout=subprocess.DEVNULL) as process:
                while len(list(run.glob("evidence/*/*.json"))) < count and process.poll() is None:
                    time.sleep(0.005)
                time.sleep(draw.random() / 50)
                process.kill()
            killed += process.returncode == -signal.SIGKILL
            finished = records_in(run) | finished
        measure(RACKCHECK, "resume", run)
        results = RunFolder(run).results()
        same += outcome(results) == outcome(whole)
        repeated += len(finished.items() - records_in(run).items())
        repeated += sum(not step.key.endswith(".1") for step in results.steps)
    print(
        f"{killed} kills in 10 runs: {same} ended with the undisturbed verdicts and punch list; "
        f"{repeated} finished steps were repeated"
    )


def outcome(results):
    verdicts = [results.verdict, results.fabric.verdict, *(rack.verdict for rack in results.racks.values())]
    return verdicts, [(item.part, item.code) for item in results.diagnoses]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (start, log, awkward, score, soak, kills)}
    parser.add_argument("parts", nargs="*", default=[*parts])
    parts["long_soak"] = long_soak
    parser.add_argument("--folder", type=Path, help="keeps the runs of `score` and `long_soak` here, to use again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            parts[name](arguments.folder if name in ("score", "long_soak") and arguments.folder else Path(scratch))


if __name__ == "__main__":
    main()
