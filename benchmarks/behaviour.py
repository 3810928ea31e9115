"""Records what rackcheck decides on the simulator, to show that a refactoring changes no decision.

    python -m benchmarks.behaviour record FILE [--only NAME]
    python -m benchmarks.behaviour compare FILE [--only NAME]

Seeds and clocks are fixed. Messages and run ids are left out, so rewording changes nothing. `compare` exits 1 if a
recorded case differs or is gone. A case that the file lacks, such as a new fault kind, is only listed.
"""

import argparse
import json
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path

import tomlkit

from rackcheck.engine.judge import judge
from rackcheck.model.errors import InputError
from rackcheck.model.profile import Profile
from rackcheck.sim.faults import BMC_KINDS, KINDS, parse_fault
from rackcheck.store.files import to_json
from tests.release.commands import command_names, flags_of, printed_json, rackcheck, results_of, set_simulator, sign
from tests.release.stored import GENERATIONS, listed_runs, save_output, stages
from tests.support.simulation import START, collect, plan_for
from tests.support.sshd import make_key, public_key

PLACES = ("r02-t03/gpu2/link11", "r02-t03/gpu2", "r02-t03/nic1", "r02-t03", "r02-sw4", "r02", "su1")
"""One of each kind, from the narrowest. A fault goes to the first that it takes."""
WAIVER = ("--reason", "To be replaced", "--approver", "customer@example.com", "--expires", "2099-12-31")
FINDING = ("check", "where", "status", "cause", "part", "value", "limit")
DIFFERENCES_SHOWN = 12


class Site:
    """A small simulated site in a folder, and the lines that say what was decided there."""

    def __init__(self, folder):
        self.folder = folder
        self.file, self.runs, self.key = folder / "site.toml", folder / "runs", folder / "key"
        self.decided, self._days = [], 0

    def build(self, generation="gb300", units=(2,), faults=()):
        """`units` gives the racks in each unit."""
        # With three trays, GB200's NICs cannot reach its floor between racks, and a crossed rail is not outvoted.
        trays = 4 if generation == "gb200" or any(fault.startswith("rail-") for fault in faults) else 3
        criteria = {
            "extends": generation,
            "method": {"repeats": 2, "short_repeats": 1, "confirmations": 3},
            "shapes": {"nvl72": {"trays_per_rack": trays, "floors_from_trays": trays}},
        }
        (self.folder / "criteria.toml").write_text(tomlkit.dumps(criteria))
        unit_of = [f"su{unit}" for unit, racks in enumerate(units, 1) for _ in range(racks)]
        site = {
            "name": "hall",
            "generation": generation,
            "criteria": str(self.folder / "criteria.toml"),
            "simulator": {"seed": 7, "noise": 0.003, "soak_hours": 0.1, "faults": list(faults)},
            "racks": [
                {"name": f"r{n:02}", "nodes": f"r{n:02}-t[01-{trays:02}]", "switches": f"r{n:02}-sw[1-9]", "unit": unit}
                for n, unit in enumerate(unit_of, 1)
            ],
        }
        self.file.write_text(tomlkit.dumps(site))

    def plan(self, **options):
        return plan_for(self.file.read_text(), **options)

    def note(self, label, lines):
        self.decided += [f"{label}: {line}" for line in lines]

    def simulate(self, **options):
        """A run in memory."""
        results = judge(collect(self.plan(**options)))
        self.note("run", [f"exit {results.verdict.exit_code}", *decisions(json.loads(to_json(results)))])

    def command(self, label, *arguments, run=None):
        """Notes its exit code, and the results that it leaves in `run`."""
        self.note(label, [f"exit {rackcheck(*arguments, code=None).code}"])
        if run and (run / "results.json").exists():
            self.note(label, decisions(results_of(run)))

    def start(self, name, *command, faults=(), **simulator):
        """A command that makes a run, a day after the last."""
        self._days += 1
        set_simulator(self.file, start=START + timedelta(days=self._days), faults=list(faults), **simulator)
        self.command(name, *command, "--site", self.file, "--out", self.runs / name, run=self.runs / name)
        return self.runs / name

    def sign(self, path):
        allowed = self.folder / "allowed_signers"
        if not allowed.exists():
            allowed.write_text(f"engineer@example.com {public_key(make_key(self.key))}\n")
        self.note(f"sign {path.name}", [f"exit {sign(path, self.key, 'engineer', code=None).code}"])
        self.command(f"verify {path.name}", "verify", path, "--allowed-signers", allowed)

    def status(self, label):
        standing = stages(printed_json("status", "--site", self.file))
        self.note(f"status {label}", (f"{name} {stage}" for name, stage in standing.items()))


def decisions(results):
    yield f"verdict {results['verdict']}"
    yield f"verdict of the fabric {results['fabric']['verdict']}"
    for name, rack in results["racks"].items():
        yield f"verdict of {name} {rack['verdict']}"
        yield from (f"phase {phase} of {name} {status}" for phase, status in rack["phases"].items())
    for finding in results["findings"]:
        fields = (f"{key}={_shown(finding[key])}" for key in FINDING if finding[key] is not None)
        yield " ".join(("finding", *fields, *(["carried"] if finding["carried"] else [])))
    yield from (f"diagnosis {item['part']} {item['code']} {item['status']}" for item in results["diagnoses"])
    yield from (f"step {step['key']}" for step in results["steps"])
    if changes := results["changes"]:
        yield from (f"{state} {item['part']}" for state in ("new", "still_open", "fixed") for item in changes[state])


def _shown(value):
    """A sum taken in another order differs in its last digits."""
    return f"{value:.8g}" if isinstance(value, float) else value


def healthy(generation, profile, site):
    site.build(generation)
    site.simulate(profile=profile)


def one_fault(kind, generation, profile, site, **options):
    # Three racks are the fewest that can be compared with their peers.
    units = (2, 2) if "unit" in KINDS[kind] else (3,) if "slow" in kind else (2,)
    site.build(generation, units)
    plan = site.plan()
    for place in PLACES:
        try:
            parse_fault(f"{kind}:{place}", plan)
        except InputError:
            continue
        site.build(generation, units, faults=[f"{kind}:{place}"])
        return site.simulate(profile=profile, **options)
    raise SystemExit(f"the fault {kind} takes none of PLACES; add a {KINDS[kind]} to them")


def cut_and_resumed(faults, site):
    site.build()
    whole = site.start("whole", "run", faults=faults)
    for percent in (15, 55, 90):
        run = shutil.copytree(whole, site.folder / f"cut-{percent}")
        _cut(run, percent)
        site.command(f"cut at {percent}%", "score", run, run=run)
        site.command(f"resumed from {percent}%", "resume", run, run=run)


def _cut(run, percent):
    """Leaves what a run killed at that share of its steps would have stored."""
    records = sorted(run.glob("evidence/*/*.json"), key=lambda path: (json.loads(path.read_text())["ended"], path))
    for record in records[len(records) * percent // 100 :]:
        for suffix in (".json", ".out.gz", ".err.gz"):
            record.with_suffix(suffix).unlink(missing_ok=True)
    (run / "results.json").unlink()


def retests(site):
    link, nic = "nvlink-down:r02-t03/gpu2/link11", "nic-slow:r01-t02/nic1"
    site.build()
    run = site.start("first", "run", faults=[link, nic])
    run = site.start("not-repaired", "retest", run, faults=[link, nic])
    run = site.start("link-repaired", "retest", run, faults=[nic])
    site.status("with one fault left")
    run = site.start("tray-replaced", "retest", run, "--repair", "r01-t02=tray", replaced=["r01-t02"])
    site.sign(run)
    site.status("at the end")


def waivers(site):
    site.build()
    run = site.start("slow", "run", faults=["rack-slow:r01:0.12", "nic-slow:r02-t02/nic1:0.08"])
    for part in ("r01", "r02-t02/nic1", "r02-t01"):
        site.command(f"waive {part}", "waive", run, "--part", part, *WAIVER, run=run)
    site.command("resume", "resume", run, run=run)
    site.sign(run)
    site.command("score", "score", run, "--out", site.folder / "scored", run=site.folder / "scored")
    site.status("at the end")


def imports(site):
    site.build()
    faults = {"healthy": [], "faulty": ["rack-slow:r01:0.2", "old-counters:r01", "version-skew:r01-t01"]}
    for name, own in faults.items():
        save_output(site.start(f"{name}-live", "run", "--rack", "r01", faults=own), site.folder / name)
        site.sign(site.start(name, "import", site.folder / name))


def deliveries(site):
    """One rack at a time, and then the whole fabric."""
    site.build()
    site.start("bringup", "run", "--profile", "bringup")
    site.status("after bring-up")
    site.sign(site.start("first", "run", "--rack", "r01"))
    site.command("early certificate", "status", "--site", site.file, "--certificate", site.folder / "early")
    site.sign(site.start("second", "run", "--rack", "r02", "--partner", "r01"))
    site.status("after both racks")
    site.sign(site.start("fabric", "run", "--phase", "links", "--phase", "scale-out"))
    site.command("certificate", "status", "--site", site.file, "--certificate", site.folder / "certificate")
    site.sign(site.folder / "certificate")
    site.status("at the end")


def nightly_runs(site):
    site.build()
    site.sign(site.start("accepted", "run"))
    slow = ["rack-slow:r02:0.07"]
    for number, faults in enumerate(([], slow, slow, ["busy:r01"], []), 1):
        run = site.start(f"night-{number}", "run", "--profile", "nightly", faults=faults)
        site.status(f"after night {number}")
    site.command("baseline", "history", "--site", site.file, "--set-baseline", run, "--reason", "New firmware")
    site.start("night-6", "run", "--profile", "nightly", faults=slow)
    site.note("history", listed_runs(printed_json("history", "--site", site.file)))


def help_texts(site):
    site.note("rackcheck", flags_of())
    for name in command_names():
        site.note(name, flags_of(name))


def cases():
    yield "help", help_texts
    for generation in GENERATIONS:
        for profile in Profile:
            yield f"healthy/{generation}/{profile}", partial(healthy, generation, profile)
    others = [(generation, profile) for generation in ("gb200", "rubin") for profile in Profile]
    for kind in (kind for kind in KINDS if kind not in BMC_KINDS):
        # Every combination would take twelve times as long. The name picks one, so that a new kind moves no other.
        for generation, profile in (("gb300", Profile.ACCEPTANCE), others[zlib.crc32(kind.encode()) % len(others)]):
            yield f"fault/{kind}/{generation}/{profile}", partial(one_fault, kind, generation, profile)
    yield "keep-going", partial(one_fault, "nvlink-down", "gb300", Profile.ACCEPTANCE, keep_going=True)
    yield "resume/healthy", partial(cut_and_resumed, [])
    yield "resume/slow-tray", partial(cut_and_resumed, ["tray-slow:r02-t03"])
    yield from {"retests": retests, "waivers": waivers, "imports": imports}.items()
    yield from {"certificate": deliveries, "nightly-runs": nightly_runs}.items()


def play(case):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        case(site)
        return sorted(site.decided)


def compare(recorded, chosen):
    """Prints what differs, and gives the number of cases that do."""
    differing = [name for name in recorded if name not in chosen]
    for name in differing:
        print(f"{name}: gone")
    for name, case in chosen.items():
        if name not in recorded:
            print(f"{name}: new, so not compared")
            continue
        was, now = Counter(recorded[name]), Counter(play(case))
        changes = sorted([*((line, "-") for line in was - now), *((line, "+") for line in now - was)])
        if changes:
            differing.append(name)
            shown = changes if len(chosen) == 1 else changes[:DIFFERENCES_SHOWN]
            print(f"{name}:", *(f"  {mark} {line}" for line, mark in shown), sep="\n", flush=True)
            if len(shown) < len(changes):
                print(f"  and {len(changes) - len(shown)} more; see them with --only {name}")
    print(f"{len(differing)} of {len(recorded)} cases differ")
    return len(differing)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", metavar="NAME", default="", help="the cases whose name holds this")
    given = parser.parse_args()
    chosen = {name: case for name, case in cases() if given.only in name}
    if not chosen:
        parser.error(f"no case is named like {given.only!r}; they are {', '.join(dict(cases()))}")
    if given.action == "compare" and not given.file.is_file():
        parser.error(f"{given.file}: no such file; record it first")
    stored = json.loads(given.file.read_text()) if given.file.is_file() else {}
    if given.action == "compare":
        recorded = {name: lines for name, lines in stored.items() if given.only in name}
        sys.exit(int(compare(recorded, chosen) > 0))
    played = {name: play(case) for name, case in chosen.items()}
    kept = {name: lines for name, lines in stored.items() if given.only not in name}
    given.file.write_text(json.dumps(kept | played, indent=0) + "\n")
    print(f"{given.file}: {len(played)} cases, {sum(map(len, played.values())):,} decisions")


if __name__ == "__main__":
    main()
