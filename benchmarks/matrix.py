"""Crosses every kind of simulated fault with its extent, its time and the delivery, and looks for a certificate.

    python -m benchmarks.matrix [KIND ...] [--workers 2]

Each cell is a site of small racks. It is first run in memory, and only one that is accepted there goes on through the
real commands: the runs, their signatures, and the certificate.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from threading import Event

from rackcheck.engine.judge import Contents, judge
from rackcheck.engine.runner import run_campaign
from rackcheck.model.step import Visit
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.faults import BMC_KINDS, KINDS
from rackcheck.store.memory import MemoryStore
from rackcheck.workflows.run.launchers import simulated_launcher
from tests.support.simulation import small_plan
from tests.support.site_life import SiteLife

EXTENTS = ("one part", "half a rack", "a rack", "the site")
SOAK_HOURS = 0.2
TIMES = {"before": "", "early": "@0.01", "last cycle": "@0.19"}
DELIVERIES = ("together", "one at a time")
CERTIFIED = "certified"
_SLOWDOWNS = ("gpu-slow-math", "hbm-slow", "rack-slow", "latency-high", "mid-size-dip", "straggler")
_DIFFERENCES = ("version-skew", "bmc-firmware-skew", "rail-crossed")


@dataclass(frozen=True)
class Cell:
    kind: str
    extent: str
    time: str
    delivery: str

    @property
    def racks(self):
        """A unit's fault takes two units. Otherwise three racks are the fewest that can be peers."""
        return ("r01", "r02", "r03", "r04") if KINDS[self.kind] == "unit" else ("r01", "r02", "r03")

    @property
    def keys(self):
        keys = {"per_unit": 2 if KINDS[self.kind] == "unit" else 3, "bmcs": self.kind in BMC_KINDS}
        # Only Ethernet NICs count their retries.
        return keys | ({"fabric": {"nic_profile": "oracle"}} if self.kind == "nic-retries" else {})

    @property
    def targets(self):
        """The first rack is the faulty one, since it has no peer when it is delivered."""
        racks = self.racks if self.extent == "the site" else self.racks[:1]
        every = list(dict.fromkeys(place for rack in racks for place in places(KINDS[self.kind], rack)))
        return every[: {"one part": 1, "half a rack": max(len(every) // 2, 1)}.get(self.extent)]

    def faults(self, soaked=()):
        """A rack that has soaked keeps the fault that began then."""
        late = TIMES[self.time]
        return [f"{self.kind}:{each}{'' if each.startswith(tuple(soaked)) else late}" for each in self.targets]


def places(target, rack):
    trays = [f"{rack}-t{number:02}" for number in range(1, 5)]
    gpus = [f"{tray}/gpu{index}" for tray in trays for index in range(4)]
    return {
        "link": [f"{gpu}/link7" for gpu in gpus],
        "gpu": gpus,
        "nic": [f"{tray}/nic{index}" for tray in trays for index in range(4)],
        "tray": trays,
        "switch": [f"{rack}-sw{number}" for number in range(1, 10)],
        "rack": [rack],
        "unit": ["su1" if rack <= "r02" else "su2"],
    }[target.split()[0]]


def cells(kinds=KINDS):
    """Less the extents that are the same as a smaller one, as half of a fault that only a whole rack can have."""
    found = {}
    for cell in (Cell(*each) for each in product(kinds, EXTENTS, TIMES, DELIVERIES)):
        found.setdefault((replace(cell, extent=""), tuple(cell.targets)), cell)
    return list(found.values())


def sample(count, seed=0):
    return random.Random(seed).sample([cell for cell in cells() if not excuse(cell)], count)


def outcome(cell):
    """`certified`, or the verdict that stopped it."""
    first = cell.racks if cell.delivery == "together" else cell.racks[:1]
    verdict = _verdict(small_plan(len(cell.racks), *cell.faults(), only=first, **cell.keys))
    if not verdict.is_acceptance:
        return str(verdict)
    with tempfile.TemporaryDirectory() as folder:
        return _through_the_commands(cell, SiteLife(Path(folder), len(cell.racks), **cell.keys))


def _verdict(plan):
    """The run is stopped at its first failure, and judged as far as it has come."""
    stop, store = Event(), MemoryStore()

    def hear(running, settled):
        if any(finding.status == "fail" for result in settled for finding in result.findings):
            stop.set()

    contents = Contents(plan, Evidence(store, [], [Visit(1, plan.scope.started)]))
    run_campaign(contents, simulated_launcher(plan), store, stop, hear)
    return judge(contents).verdict


def _through_the_commands(cell, life):
    if cell.delivery == "together":
        runs = [((), ())]
    else:
        runs = [((f"--rack={rack}",), cell.racks[:index]) for index, rack in enumerate(cell.racks)]
        runs.append((("--phase=links", "--phase=scale-out"), (*cell.racks, "su")))
    for arguments, soaked in runs:
        life.now(*cell.faults(soaked), simulator={"soak_hours": SOAK_HOURS})
        life.signers.sign(life.run(*arguments, code=None), code=None)
    life.certify(code=None)
    return CERTIFIED if life.said.returncode == 0 else life.status()["verdict"]


def excuse(cell):
    """Why the cell may end in a certificate. The report lists all but the first as not examined."""
    is_late, is_everywhere = cell.time != "before", cell.extent == "the site"
    if cell.kind in ("old-counters", "nic-retries") or (is_late and cell.kind in ("busy", "dcgm-busy")):
        return "it is no fault of the rack"
    if is_everywhere and not is_late and cell.kind in _SLOWDOWNS:
        return "every rack is as slow, and within the floors"
    if is_everywhere and cell.kind == "drive-slow":
        return "every rack is as slow, and within the floors"
    if (is_everywhere and cell.kind in _DIFFERENCES) or (cell.kind, cell.extent) == ("rail-crossed", "a rack"):
        return "every tray has the same version, or every tray of a rack the same cabling"
    if cell.kind == "spine-flap" and cell.delivery != "together":
        return "racks that are delivered one at a time never soak together"
    if is_late and KINDS[cell.kind] == "unit" and (cell.kind, cell.time) != ("spine-flap", "early"):
        return "the fabric between racks changes late, or between units in the soak"
    return None


def _better_with_more(outcomes):
    """The cells whose verdict is better than that of the same fault in fewer parts."""
    rank = {"rejected": 0, "incomplete": 1, CERTIFIED: 2}
    series = {}
    for cell in outcomes:
        series.setdefault(replace(cell, extent=""), []).append(cell)
    pairs = (pair for own in series.values() for pair in pairwise(own))
    return [more for fewer, more in pairs if rank[outcomes[more]] > rank[outcomes[fewer]]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    every, outcomes = cells(arguments.kinds), {}
    with ProcessPoolExecutor(arguments.workers) as pool:
        for cell, result in zip(every, pool.map(outcome, every), strict=True):
            outcomes[cell] = result
            if result == CERTIFIED and not excuse(cell):
                print(f"FALSE PASS: {cell}", flush=True)
    for cell in _better_with_more(outcomes):
        if not (outcomes[cell] == CERTIFIED and excuse(cell)):
            print(f"More of the fault gives a better verdict, {outcomes[cell]}: {cell}")
    excuses = Counter(excuse(cell) or "FALSE PASS" for cell, result in outcomes.items() if result == CERTIFIED)
    print(f"SIMULATED: {len(arguments.kinds)} kinds in {len(every)} cells: {dict(Counter(outcomes.values()))}")
    print(*(f"Certified, {count}: {reason}" for reason, count in excuses.items()), sep="\n")
    sys.exit("FALSE PASS" in excuses)


if __name__ == "__main__":
    main()
