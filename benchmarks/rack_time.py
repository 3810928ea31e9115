"""How much of the time for which a delivery's racks are held is wasted, from acceptance through repair to retest.

    python -m benchmarks.rack_time

An hour is of use if the rack was under a load that could still count, or still find a fault. So waste is every held
hour with no load, and every hour of soak after a fault that voids it has begun.
"""

import sys
import tempfile
from datetime import datetime
from pathlib import Path

from tests.support.cli import rackcheck, results_of
from tests.support.sites import write_site

RACKS, SOAK_HOURS, MOST_WASTED, LEAST_POWERED, LEAST_COMBINED = 8, 72, 0.03, 0.6, 0.4
FAULTS = (
    "nic-ber:r02-t07/nic1",
    "nvlink-errors:r03-t11/gpu2/link11@9",
    "burn-fails:r05-t04/gpu1@20",
    "nvlink-down:r07-t15/gpu0/link3",
)
VOID_FROM_HOUR = {"r03": 9, "r05": 20, "r07": 0}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, simulator = Path(scratch), {"soak_hours": SOAK_HOURS}
        site = write_site(folder, RACKS, FAULTS, simulator=simulator)
        rackcheck("run", "--site", site, "--out", folder / "run", code=1)
        write_site(folder, RACKS, simulator=simulator | {"replaced": ["r05-t04"]})
        repairs = ("--repair=r02-t07/nic1=cable", "--repair=r03-t11=reseat", "--repair=r07-t15=reseat")
        rackcheck("retest", folder / "run", "--site", site, *repairs, "--out", folder / "retest")
        first, retest = results_of(folder / "run"), results_of(folder / "retest")
    held = wasted = 0
    print("SIMULATED\nRack  Held, h  Retest, h  Wasted, h")
    for name in first["racks"]:
        visits = [each["racks"][name] for each in (first, retest)]
        soaked = sum(each["hours"] for each in first["soak"] if each["where"] == name)
        in_vain = max(soaked - VOID_FROM_HOUR.get(name, float("inf")), 0)
        own = sum(each["held_hours"] - each["loaded_hours"] for each in visits) + in_vain
        held, wasted = held + sum(each["held_hours"] for each in visits), wasted + own
        print(f"{name}  {visits[0]['held_hours']:8.1f}  {visits[1]['held_hours']:9.1f}  {own:9.1f}")
    powered = min(each["powered_hours"] / each["hours"] for each in retest["soak"])
    print(f"Wasted: {wasted:.1f} of {held:.0f} rack-hours, {wasted / held:.1%}. Under power: {powered:.0%} of the soak")
    combined = min(each["combined_hours"] / each["hours"] for each in retest["soak"])
    began = [
        datetime.fromisoformat(step["started"]) for step in first["steps"] if step["purpose"].startswith("training.")
    ]
    print(f"GPUs, NVLink and NICs together: {combined:.0%} of the soak")
    print(f"The training phase: {(max(began) - min(began)).total_seconds() / 60:.1f} minutes")
    return wasted / held > MOST_WASTED or powered < LEAST_POWERED or combined < LEAST_COMBINED


if __name__ == "__main__":
    sys.exit(main())
