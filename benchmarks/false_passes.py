"""Drives the real commands at random on a small simulated site, and looks for a rack that is wrongly accepted.

    python -m benchmarks.false_passes [OPERATIONS] [FIRST_SEED]

The model shares no code with the ledger. It knows what is really wrong with each rack and what each command has
reported, and holds that a reported failure stands until it is waived or is shown to be gone.
"""

import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.results import judge_folder
from tests.support.cli import rackcheck
from tests.support.site_life import SiteLife

RACKS = ("r01", "r02", "r03")
EPISODE = 25
"""Operations on one site, before it is repaired, certified and thrown away."""
FAULTS = {
    "link": ("nvlink-down:{}-t02/gpu1/link3", "nvlink-down", "nvlink"),
    "errors": ("nvlink-errors:{}-t03/gpu0/link2", "nvlink-errors", "scale-up"),
    "corruption": ("wrong-values:{}-t03", "wrong-values", "scale-up"),
    "slow": ("rack-slow:{}:0.06", "rack-slow", "scale-up"),
    "very slow": ("rack-slow:{}:0.3", "rack-slow", "scale-up"),
    "flips": ("bit-flips:{}-t03/gpu1", "wrong-values", "compute"),
    "slow math": ("gpu-slow-math:{}-t04/gpu0:0.15", "gemm-slow", "compute"),
    "optic": ("nic-ber:{}-t04/nic1", "nic-ber", "links"),
    "sockets": ("socket-fallback:{}", "socket-fallback", "scale-out"),
    "leak": ("leak:{}-sw2", "leak", "preflight"),
    "hot": ("thermal:{}-t01/gpu2", "thermal", "soak"),
}
"""By name: the simulator's fault, the code of its punch-list item, and the phase that shows it."""
_CORRUPTING = ("corruption", "flips")
_LEFT_OUT = ("scale-up.pair-*", "scale-up.*gpu*", "scale-up.bisect")


@dataclass
class Rack:
    faults: dict[str, bool] = field(default_factory=dict)
    """By name: whether it comes and goes."""
    swaps: int = 0
    swaps_seen: int = 0
    swaps_proven: int | None = None
    """As of its last acceptance."""
    reported: set[str] = field(default_factory=set)
    waived: set[str] = field(default_factory=set)
    repaired: bool = False
    """Its corrupting tray has been replaced since that was last reported."""

    @property
    def may_be_accepted(self):
        return self.reported <= self.waived and self.swaps_proven == self.swaps_seen


class Episode:
    def __init__(self, folder, seed):
        self.random, self.life = (
            random.Random(seed),
            SiteLife(folder, len(RACKS), skip=dict.fromkeys(_LEFT_OUT, "time")),
        )
        self.racks, self.log, self.counts = {name: Rack() for name in RACKS}, [], Counter()
        self.acceptances, self.killed, self.found_in = [], [], {}
        self.name, self.lost = "test", []

    def play(self, operations):
        """Gives the false passes."""
        choices = {
            self.accept: 2, self.retest: 4, self.quick: 2, self.night: 2, self.kill: 2, self.resume: 1,
            self.waive: 2, self.sign: 1, self.swap: 2, self.fail: 7, self.fix: 4,
            self.with_partner: 2, self.rename: 1, self.delete: 1, self.restore: 2,
        }  # fmt: skip
        wrong = []
        for operation in [
            self.fail,
            self.accept,
            *self.random.choices(list(choices), list(choices.values()), k=operations - 2),
        ]:
            self.counts[operation.__name__] += 1
            operation()
            self._arrange()
            if self.lost and operation not in (self.swap, self.fail, self.fix):
                wrong += self._paperwork_that_succeeds()
            elif operation not in (self.swap, self.fail, self.fix):
                for name, stage in zip(RACKS, self.life.stages(), strict=True):
                    self.counts["accepted" if stage in ("accepted", "signed") else "not accepted"] += 1
                    if stage in ("accepted", "signed") and not self.racks[name].may_be_accepted:
                        wrong.append(f"{name} is {stage}, as {self.racks[name]}, after:\n  " + "\n  ".join(self.log))
        return wrong

    def _paperwork_that_succeeds(self):
        """While a run is gone, nobody can know what it found."""
        self.life.certify(code=None)
        done = ["a certificate"] * (self.life.said.returncode == 0)
        # A run that is not accepted may always be signed as a record.
        done += ["a signature"] * ("(an acceptance)" in self.life.signers.sign(self.acceptances[-1], code=None).stdout)
        return [f"{each} while a run is gone, after:\n  " + "\n  ".join(self.log) for each in done]

    def can_be_recovered(self):
        """Whether, with every fault fixed and said to be, one run accepts the site."""
        for rack in self.racks.values():
            rack.faults.clear()
            rack.swaps += 1
        self.restore()
        self._arrange()
        self.life.run(*(f"--repair={name}=reseat" for name in RACKS), code=None)
        return self.life.stages() == ["accepted"] * len(RACKS)

    def fail(self):
        name, fault = self.random.choice(RACKS), self.random.choice(list(FAULTS))
        faults = self.racks[name].faults
        for other in ("slow", "very slow") if fault in ("slow", "very slow") else ():
            faults.pop(other, None)
        faults[fault] = self.random.random() < 0.3
        self.log.append(f"{name} gets {fault}{', which comes and goes' * faults[fault]}")

    def fix(self):
        name = self.random.choice([name for name, rack in self.racks.items() if rack.faults] or RACKS)
        self.racks[name].faults.clear()
        self.log.append(f"{name} is fixed, and nobody says so")

    def swap(self):
        name = self.random.choice(RACKS)
        rack = self.racks[name]
        rack.swaps, rack.repaired = rack.swaps + 1, True
        rack.faults = {fault: each for fault, each in rack.faults.items() if "t03" not in FAULTS[fault][0]}
        self.log.append(f"{name}-t03 is replaced")

    def accept(self):
        self.acceptances += self._command("run", *self._some_racks(), other_settings=self.random.random() < 0.25)

    def with_partner(self):
        name, partner = self.random.sample(RACKS, 2)
        self.acceptances += self._command("run", f"--rack={name}", f"--partner={partner}")

    def rename(self):
        self.name += "-b"
        self.log.append(f"the site is renamed {self.name}")

    def delete(self):
        there = [run for run in self.found_in if run.exists() and run not in self.killed]
        if there:
            self.lost.append(run := self.random.choice(there))
            run.rename(self.life.folder / run.name)
            self.log.append(f"{run.name} is deleted")

    def restore(self):
        for run in self.lost:
            (self.life.folder / run.name).rename(run)
            self.log.append(f"{run.name} is restored")
        self.lost = []

    def quick(self):
        self._command("run", "--profile=quick", *self._some_racks(), *self.random.choice([(), ("--phase=nvlink",)]))

    def night(self):
        self._command("run", "--profile=nightly")

    def retest(self):
        parent, stated = self.random.choice(self.acceptances[-3:]), self.random.choice([None, None, *RACKS])
        repair = [f"--repair={stated}-t03=reseat"] if stated else []
        self.acceptances += self._command("retest", parent, *repair)

    def kill(self):
        self.killed += self._command("run", *self._some_racks(), keep=self.random.random())

    def resume(self):
        # The simulator goes on with the site as the run froze it.
        if self.killed:
            run = self.killed.pop()
            known = {(f.check, f.where, f.status) for f in judge_folder(RunFolder(run)).findings}
            rackcheck("resume", run, code=None)
            self.log.append(f"resume {run.name}")
            self._learn(run, *self.found_in[run], known)

    def waive(self):
        run = self.random.choice(self.acceptances[-2:])
        if run in self.lost:
            return
        items = [item for item in RunFolder(run).results().diagnoses if item.status == "fail" and item.racks]
        if items and self.life.waive(run, (item := self.random.choice(items)).part).returncode == 0:
            showing = self.found_in[run][0][item.racks[0]] | self.racks[item.racks[0]].reported
            covered = {
                fault
                for fault in showing
                if FAULTS[fault][0].format(item.racks[0]).split(":")[1].startswith(item.part)
                or FAULTS[fault][1] == item.code
            }
            if item.code == "rack-slow" and "very slow" not in self.found_in[run][0][item.racks[0]]:
                covered.discard("very slow")
            self.racks[item.racks[0]].waived |= covered | ({"slow"} if "very slow" in covered else set())
            self.log.append(f"waive {item.part} in {run.name}")
            self._note_acceptances(RunFolder(run).results(), self.found_in[run][1])

    def sign(self):
        run = self.random.choice(self.acceptances[-3:])
        self.log.append(f"sign {run.name}: exit {self.life.signers.sign(run, code=None).returncode}")

    def _some_racks(self):
        return self.random.choice([[], [], *([f"--rack={name}"] for name in RACKS)]) if self.acceptances else []

    def _arrange(self, showing=None, other_settings=False):
        faults = [FAULTS[fault][0].format(name) for name, own in (showing or {}).items() for fault in sorted(own)]
        replaced = [f"{name}-t03" for name, rack in self.racks.items() for _ in range(rack.swaps)]
        env = {"NCCL_BUFFSIZE": "8388608"} if other_settings else {}
        self.life.now(*faults, simulator={"replaced": replaced, "soak_hours": 0.05}, env=env, name=self.name)

    def _command(self, *arguments, other_settings=False, keep=None):
        showing = {
            name: {
                fault
                for fault, comes_and_goes in rack.faults.items()
                if not comes_and_goes or self.random.random() < 0.5
            }
            for name, rack in self.racks.items()
        }
        self._arrange(showing, other_settings)
        run = self.life.command(*arguments, code=None)
        said = " ".join(getattr(each, "name", each) for each in arguments)
        self.log.append(
            f"{run.name}: {said}, with {showing}, other settings {other_settings}, kept {keep}: exit "
            f"{self.life.said.returncode}"
        )
        assert self.acceptances or run.exists(), self.life.said.stderr
        if not run.exists():
            return []
        if keep is not None:
            _cut(run, keep)
        self.found_in[run] = showing, {name: rack.swaps for name, rack in self.racks.items()}
        self._learn(run, *self.found_in[run])
        return [run]

    def _learn(self, run, showing, swaps, known=()):
        """`known` is what the run had found before it was killed, which is no news."""
        folder = RunFolder(run)
        results = folder.results() if folder.has_results else judge_folder(folder)
        for name in results.racks:
            rack = self.racks[name]
            fresh = [f for f in results.findings if name in f.racks and not f.carried and not f.earlier]
            fresh = [f for f in fresh if (f.check, f.where, f.status) not in known]
            if any(asset.where.startswith(f"{name}-t03") for asset in results.assets):
                rack.swaps_seen = max(rack.swaps_seen, swaps[name])
            for fault, (_, code, phase) in FAULTS.items():
                if fault in showing[name] and any(f.cause == code and f.status in ("fail", "waived") for f in fresh):
                    rack.reported.add(fault)
                    rack.repaired &= fault not in _CORRUPTING or swaps[name] < rack.swaps
                elif fault not in showing[name] and any(f.phase == phase and f.status != "skipped" for f in fresh):
                    rack.reported -= {fault} if fault not in _CORRUPTING or rack.repaired else set()
        for name in set(RACKS) - set(results.racks):
            laid_to_it = {
                f.cause for f in results.findings if f.status == "fail" and (f.part or "").startswith(f"{name}-")
            }
            self.racks[name].reported |= {fault for fault in showing[name] if FAULTS[fault][1] in laid_to_it}
        self._note_acceptances(results, swaps)

    def _note_acceptances(self, results, swaps):
        for name in (name for name, rack in results.racks.items() if rack.verdict.is_acceptance):
            self.racks[name].swaps_proven = max(self.racks[name].swaps_proven or 0, swaps[name])


def _cut(run, keep):
    """Leaves a run as a kill would have, after that share of its steps."""
    records = sorted(RunFolder(run).records(), key=lambda record: record.ended)
    for record in records[int(keep * len(records)) :]:
        (run / "evidence" / f"{record.step.key}.json").unlink()
    (run / "results.json").unlink()


def drive(operations, first_seed=0):
    """Gives the false passes, the seeds of the sites that could not be recovered, and counts of what was done."""
    wrong, stuck, counts = [], [], Counter()
    for seed, done in enumerate(range(0, operations, EPISODE), first_seed):
        with tempfile.TemporaryDirectory() as folder:
            episode = Episode(Path(folder), seed)
            wrong += [f"seed {seed}: {each}" for each in episode.play(min(EPISODE, operations - done))[:1]]
            stuck += [] if episode.can_be_recovered() else [seed]
            counts += episode.counts
    return wrong, stuck, counts


if __name__ == "__main__":
    wrong, stuck, counts = drive(*map(int, sys.argv[1:] or [2000]))
    print(*wrong, sep="\n")
    print(
        f"SIMULATED: {dict(counts)}\nFalse passes: {len(wrong)}. Sites that could not be recovered: {stuck or 'none'}"
    )
    sys.exit(bool(wrong or stuck))
