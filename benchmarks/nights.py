"""How soon simulated nights catch a step or a slide, and how often they cry wolf.

python -m benchmarks.nights [--scale 0.1]
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

from rackcheck.engine.judge import judge
from rackcheck.model.profile import Profile
from rackcheck.sim.sites import simulated_site
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import load_site
from rackcheck.workflows.sign import signatures as signing
from rackcheck.workflows.site import baselines
from rackcheck.workflows.site.ledger import open_history, open_ledger
from tests.support.simulation import START, collect, plan_for
from tests.support.sshd import make_key

RACKS = ("r01", "r02", "r03", "r04")
# The figures whose noise is that of a whole launch. Those taken on each tray average out over 18 trays.
CHECKS = (
    *("preflight.nodes", "preflight.allocation", "scale-up.all-reduce", "scale-up.alltoall", "scale-up.bisect"),
    *("scale-out.rail-split", "scale-out.alltoall", "scale-up.rack-peers", "scale-out.rack-peers"),
    *("regression.scale-up", "regression.scale-out"),
)


class Site:
    """Four racks, with a real history. The seed goes up by one each night."""

    def __init__(self, folder, name, signed):
        self.folder, self.name, self.day = Path(folder), name, 0
        if signed:
            self.run(Profile.ACCEPTANCE)
        for _ in range(0 if signed else 5):
            self.run()

    def run(self, profile=Profile.NIGHTLY, **slow):
        self.day += 1
        text = simulated_site(
            4,
            faults=[f"rack-slow:{rack}:{share:.3f}" for rack, share in slow.items()],
            name=self.name,
            seed=self.seed,
            per_unit=4,
        )
        site = load_site(self.folder / "site.toml", text)
        plan = plan_for(text, CHECKS, START + timedelta(days=self.day), profile=profile)
        history = open_history(site)
        plan = baselines.with_earlier(plan, history, open_ledger(site, history))
        folder = RunFolder.create(site.runs / plan.scope.id, plan, text)
        # Only a run that is to be signed needs its evidence on disk.
        results = judge(collect(plan, store=folder if profile is Profile.ACCEPTANCE else None))
        folder.write_results(results)
        if results.verdict.is_acceptance:
            signing.sign(folder.path, make_key(self.folder / "key"), "benchmark", "engineer", accept_provisional=True)
        return results

    @property
    def seed(self):
        return 1000 * int(self.name.rpartition("-")[2]) + self.day


def regressed(results):
    return {
        rack for f in results.findings if f.check.startswith("regression.") and f.status == "fail" for rack in f.racks
    }


def scenario(kind, number):
    """Even sites have a signed acceptance, and odd ones five earlier nights."""
    with tempfile.TemporaryDirectory() as folder:
        site, rack = Site(folder, f"{kind}-{number}", signed=number % 2 == 0), RACKS[number % 4]
        if kind == "one":
            return rack in regressed(site.run(**{rack: 0.05}))
        if kind == "all":
            return len(regressed(site.run(**dict.fromkeys(RACKS, 0.04))))
        if kind == "slide":
            return next(
                (0.3 * night for night in range(1, 20) if regressed(site.run(**dict.fromkeys(RACKS, 0.003 * night)))), 6
            )
        nights = [site.run() for _ in range(25)]
        return sum(sum(not item.status.good for item in night.diagnoses) for night in nights)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual number of sites")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    print("All figures are simulated.", flush=True)
    with ProcessPoolExecutor(arguments.workers) as pool:

        def sites(kind, usual):
            count = max(round(usual * arguments.scale), 2)
            return list(pool.map(scenario, [kind] * count, range(count)))

        one, every, slides = sites("one", 20), sites("all", 20), sites("slide", 10)
        print(f"5% step in one rack: caught on the first night at {sum(one)} of {len(one)} sites")
        print(
            f"4% step in all racks: caught on the first night at {sum(map(bool, every))} of {len(every)} sites "
            f"({sum(every)} of {4 * len(every)} racks)"
        )
        print(
            f"slide of 0.3% a night in all racks: caught between {min(slides):.1f}% and {max(slides):.1f}% at "
            f"{len(slides)} sites",
            flush=True,
        )
        alarms = sites("healthy", 30)
        print(f"false alarms: {sum(alarms)} in {len(alarms) * 25 * len(RACKS)} rack-nights")


if __name__ == "__main__":
    main()
