"""How often simulated faults are caught and named, and how often a healthy rack is rejected.

python -m benchmarks.detection [faults] [pairs] [slow] [healthy] [slow-gpu] [whole-tray] [curve] [odd-rack]
                               [straggler] [--scale 0.1] [--workers 1]
"""

import argparse
import math
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from rackcheck.engine.catalogue import CHECKS
from rackcheck.model.finding import Phase, is_within
from rackcheck.sim.faults import BMC_KINDS, KINDS
from tests.support.simulation import punch_list, simulate

GENERATIONS = ("gb200", "gb300", "rubin")
# Less those that are no fault of a rack's hardware or fabric, and the retries that InfiniBand does not count.
KINDS = {
    kind: target
    for kind, target in KINDS.items()
    if kind not in ("busy", "drained", "leak", "nic-half-rate", "nic-retries", "switch-health-unknown", *BMC_KINDS)
}
ALWAYS = ["preflight.nodes", "preflight.allocation"]
# Copies between every pair, and what is measured on each tray, take most of the time and carry the least noise.
BANDWIDTH = [
    *ALWAYS,
    *(f"scale-up.{name}" for name in ("all-reduce", "alltoall", "bisect", "rack-peers")),
    *(f"scale-out.{name}" for name in ("rail-split", "all-reduce", "alltoall", "unit", "across-units", "site")),
    "scale-out.rack-peers",
]
SCALE_UP = [name for name in BANDWIDTH if name.startswith(("preflight", "scale-up"))]
SCALE_OUT = [
    "preflight.nodes",
    "preflight.allocation",
    *(f"scale-out.{name}" for name in ("rail-split", "all-reduce", "alltoall", "all-gather", "across-units")),
    "scale-out.rack-peers",
]
GEMM = ["compute.gemm-burst", "compute.gemm-bf16", "compute.gemm-fp8"]
# The checks of trays, of compute and of the further collectives, with the sweep that they read and their comparisons.
WHOLE_TRAY = [
    *ALWAYS,
    *(name for name, check in CHECKS.items() if check.phase in (Phase.INVENTORY, Phase.COMPUTE) and "bmc" not in name),
    *(f"scale-up.{name}" for name in ("all-reduce", "all-gather", "reduce-scatter", "sendrecv", "curve")),
    *(f"scale-up.{name}" for name in ("curve-peers", "launches", "rack-peers")),
    *(f"scale-out.{name}" for name in ("all-gather", "launches", "rack-peers")),
]


def site_for(label, number):
    draw = random.Random(f"{label} {number}")
    return draw, {
        "name": f"site-{draw.getrandbits(32)}",
        "seed": draw.getrandbits(32),
        "generation": draw.choice(GENERATIONS),
    }


def place(draw, kind, rack):
    tray = f"{rack}-t{draw.randint(1, 18):02}"
    gpu = f"{tray}/gpu{draw.randrange(4)}"
    places = {
        "rack": rack,
        "tray": tray,
        "gpu": gpu,
        "link": f"{gpu}/link{draw.randrange(18)}",
        "nic": f"{tray}/nic{draw.randrange(4)}",
    }
    return (places | {"switch": f"{rack}-sw{draw.randint(1, 9)}", "unit": f"su{draw.randint(1, 3)}"})[
        KINDS[kind].split()[0]
    ]


def named(results, target):
    return any(item.part == target for item in results.diagnoses if not item.status.good)


def bystanders(results, involved):
    return sum(rack.verdict == "rejected" for name, rack in results.racks.items() if name not in involved)


def one_fault(kind, number):
    """Whether it was caught, named, and the only item; and how many other racks were rejected."""
    draw, site = site_for(kind, number)
    rack = f"r{draw.randint(1, 3):02}"
    target = place(draw, kind, rack)
    shape = {"racks": 6, "per_unit": 2} if KINDS[kind] == "unit" else {"racks": 3}
    results = simulate(shape.pop("racks"), f"{kind}:{target}", **shape, **site)
    items = [item for item in results.diagnoses if not item.status.good]
    if kind == "old-counters":
        warned = any(item.code == kind and item.racks == (rack,) for item in results.diagnoses)
        return results.verdict == "accepted", warned, not items, bystanders(results, ())
    return (
        results.verdict.exit_code != 0,
        named(results, target),
        len(items) == 1,
        bystanders(results, () if KINDS[kind] == "unit" else (rack,)),
    )


def two_faults(number):
    draw, site = site_for("two", number)
    kinds = draw.choices([kind for kind, target in KINDS.items() if target != "unit" and kind != "old-counters"], k=2)
    racks = draw.sample(["r01", "r02", "r03", "r04"], 2)
    targets = [place(draw, kind, rack) for kind, rack in zip(kinds, racks, strict=True)]
    results = simulate(
        4, *(f"{kind}:{target}" for kind, target in zip(kinds, targets, strict=True)), per_unit=4, **site
    )
    return all(named(results, target) for target in targets), bystanders(results, racks), kinds


def slow_rack(racks, number):
    draw, site = site_for(f"slow {racks}", number)
    rack = f"r{draw.randint(1, racks):02}"
    results = simulate(racks, f"rack-slow:{rack}:0.05", checks=SCALE_UP, **site)
    right = any(is_within(item.part, rack) for item in results.diagnoses if not item.status.good)
    return results.racks[rack].verdict == "rejected" and right, bystanders(results, (rack,))


def healthy(number):
    """Sites of 4 and of 16 racks, five of the first to one of the second."""
    racks = 16 if number % 6 == 5 else 4
    results = simulate(racks, checks=BANDWIDTH, **site_for("healthy", number)[1])
    return (
        racks,
        bystanders(results, ()),
        results.fabric.verdict == "rejected",
        any("confirm" in step.key for step in results.steps),
    )


def gpus_of_one_rack(label, number, spread, *faults):
    """`spread` is that of healthy GPUs in a burst, in percent. A launch's own noise of 0.2% is part of it."""
    lasting = math.sqrt(spread**2 - 0.2**2) / 100
    site = site_for(label, number)[1]
    return simulate(1, *faults, checks=[*ALWAYS, *GEMM], simulator={"gpu_spread": lasting}, **site)


def slow_gpu(spread, share, number):
    """Whether a slow GPU, in a rack with no peer, was the one item."""
    gpu = place(site_for("slow gpu", number)[0], "gpu-slow-math", "r01")
    results = gpus_of_one_rack("slow gpu", number, spread, f"gpu-slow-math:{gpu}:{share}")
    return results.verdict == "rejected" and punch_list(results) == [(gpu, "gemm-slow")]


def healthy_gpus(spread, number):
    """Whether a healthy rack was rejected, and whether it got a warning."""
    results = gpus_of_one_rack("healthy gpus", number, spread)
    return results.verdict == "rejected", bool(results.diagnoses)


def straggler(number):
    """Whether a GPU that is 5% slow in training, in a rack with no peer, was the one item."""
    draw, site = site_for("straggler", number)
    gpu = place(draw, "straggler", "r01")
    results = simulate(1, f"straggler:{gpu}:0.05", checks=[*ALWAYS, "training.stragglers"], **site)
    return punch_list(results) == [(gpu, "straggler")]


def healthy_training(number):
    """How many of three racks were rejected, and whether the fabric was."""
    checks = [*ALWAYS, *(f"training.{name}" for name in ("stragglers", "rack", "pairs", "rack-peers"))]
    results = simulate(3, checks=checks, **site_for("healthy training", number)[1])
    return bystanders(results, ()), results.fabric.verdict == "rejected"


def healthy_trays(number):
    """A site of four racks: how many did not pass, what else than a pass was found, and whether any ran again."""
    results = simulate(4, checks=WHOLE_TRAY, per_unit=4, **site_for("whole tray", number)[1])
    bad = {(rack, f.check, f.status) for f in results.findings if f.status != "pass" for rack in f.racks or ["fabric"]}
    unmet = sum(rack.verdict.exit_code != 0 for rack in results.racks.values())
    return (
        unmet,
        [f"{status} {check}" for _, check, status in bad],
        any("confirm" in step.key for step in results.steps),
    )


def healthy_curves(number):
    """How many of three racks were rejected. That is the fewest at which peers decide, and so the noisiest case."""
    checks = [*ALWAYS, "scale-up.all-reduce", "scale-up.curve", "scale-up.curve-peers"]
    return bystanders(simulate(3, checks=checks, **site_for("curve", number)[1]), ())


def odd_rack(number):
    """Whether the rack that is left over in a unit of five was rejected, with one tray's NICs 5% slow."""
    draw, site = site_for("odd rack", number)
    checks = [*SCALE_OUT[:3], SCALE_OUT[-1]]
    results = simulate(7, f"nic-slow:r05-t{draw.randint(1, 18):02}:0.05", checks=checks, per_unit=5, **site)
    return results.racks["r05"].verdict == "rejected", results.verdict == "rejected", bystanders(results, ("r05",))


def healthy_odd_units(number):
    """Two units of three racks: the racks rejected, whether the site did not pass, and whether any test ran again."""
    results = simulate(6, checks=SCALE_OUT, **site_for("odd units", number)[1])
    again = any("confirm" in step.key for step in results.steps)
    return bystanders(results, ()), results.verdict.exit_code != 0, again


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every_part = ["faults", "pairs", "slow", "healthy", "slow-gpu", "whole-tray", "curve", "odd-rack", "straggler"]
    parser.add_argument("parts", nargs="*", default=every_part)
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual number of runs")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    def runs(usual):
        return range(max(round(usual * arguments.scale), 1))

    print("All figures are simulated.", flush=True)
    with ProcessPoolExecutor(arguments.workers) as pool:
        if "straggler" in arguments.parts:
            caught, sites = list(pool.map(straggler, runs(500))), list(pool.map(healthy_training, runs(1000)))
            print(f"A straggler of 5%: caught and named in {sum(caught)} of {len(caught)}")
            racks, fabrics = map(sum, zip(*sites, strict=True))
            print(f"Healthy training: {racks} of {3 * len(sites)} racks and {fabrics} fabrics rejected", flush=True)
        for kind in KINDS if "faults" in arguments.parts else ():
            caught, right, alone, others = map(
                sum, zip(*pool.map(one_fault, [kind] * len(runs(20)), runs(20)), strict=True)
            )
            print(
                f"{kind}: of {len(runs(20))}, caught {caught}, named {right}, the only item {alone}; "
                f"other racks rejected {others}",
                flush=True,
            )
        if "pairs" in arguments.parts:
            outcomes = list(pool.map(two_faults, runs(40)))
            missed = [kinds for both, _, kinds in outcomes if not both]
            print(
                f"two faults: both named in {len(outcomes) - len(missed)} of {len(outcomes)} {missed or ''}; "
                f"other racks rejected {sum(each[1] for each in outcomes)}",
                flush=True,
            )
        for racks, usual in ((4, 200), (16, 100)) if "slow" in arguments.parts else ():
            caught, others = map(sum, zip(*pool.map(slow_rack, [racks] * len(runs(usual)), runs(usual)), strict=True))
            print(
                f"5% slow among {racks}: caught in {caught} of {len(runs(usual))}; other racks rejected {others}",
                flush=True,
            )
        if "healthy" in arguments.parts:
            racks, rejected, fabrics, again = map(sum, zip(*pool.map(healthy, runs(834)), strict=True))
            print(
                f"healthy: {rejected} of {racks} racks and {fabrics} of {len(runs(834))} fabrics rejected; "
                f"{again} sites were measured again"
            )
        for spread, shares in ((0.4, (0.04,)), (1.5, (0.04, 0.08, 0.12))) if "slow-gpu" in arguments.parts else ():
            for share in shares:
                caught = sum(pool.map(partial(slow_gpu, spread, share), runs(300)))
                print(f"spread {spread}%, a GPU {share:.0%} slow: caught and named in {caught} of {len(runs(300))}")
            rejected, warned = map(sum, zip(*pool.map(partial(healthy_gpus, spread), runs(1000)), strict=True))
            print(f"spread {spread}%, healthy: of {len(runs(1000))}, {rejected} rejected, {warned} warned", flush=True)
        if "whole-tray" in arguments.parts:
            unmet, found, again = zip(*pool.map(healthy_trays, runs(375)), strict=True)
            print(
                f"healthy, by {len(WHOLE_TRAY)} checks: {sum(unmet)} of {4 * len(unmet)} racks did not pass; "
                f"{sum(again)} sites were measured again; other than passes: "
                f"{dict(Counter(each for own in found for each in own))}"
            )
        if "curve" in arguments.parts:
            rejected = sum(pool.map(healthy_curves, runs(3000)))
            print(f"healthy curves, at sites of three: {rejected} of {3 * len(runs(3000))} racks rejected", flush=True)
        if "odd-rack" in arguments.parts:
            named_rack, caught, others = map(sum, zip(*pool.map(odd_rack, runs(300)), strict=True))
            print(
                f"the odd rack's rails 5% slow: of {len(runs(300))}, caught {caught}, laid to it {named_rack}; "
                f"other racks rejected {others}",
                flush=True,
            )
            rejected, unmet, again = map(sum, zip(*pool.map(healthy_odd_units, runs(500)), strict=True))
            print(
                f"healthy units of three: {rejected} of {6 * len(runs(500))} racks rejected, and {unmet} of "
                f"{len(runs(500))} sites did not pass; {again} sites were measured again"
            )


if __name__ == "__main__":
    main()
