"""Eight mostly busy racks through 90 days after their certificate, with swaps, a rollout and faults.

    python -m benchmarks.service [--days 90]

The racks have four trays each, and go through the real commands. A rack is idle on a night with a chance of one in
five, and a tray of a busy rack with one in twenty.
"""

import argparse
import random
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tomlkit

from rackcheck.model import hosts
from tests.support.cli import results_of
from tests.support.site_life import SiteLife

RACKS = [f"r{number:02}" for number in range(1, 9)]
TRAYS = [f"{rack}-t{number:02}" for rack in RACKS for number in range(1, 5)]
UNITS = (set(RACKS[:4]), set(RACKS[4:]))
DRIVERS = ["580.82.07", "610.10"]
BREAKS = {
    8: "nvlink-down:r02-t03/gpu1/link4",
    23: "bit-flips:r05-t01/gpu0",
    47: "gpu-missing:r07-t04/gpu3",
    71: "straggler:r03-t02/gpu2:0.1",
}
"""By day. Each tray is replaced two days after a run has found its fault."""
SPINE_DAYS, ROLLOUT_FROM = (14, 56, 80), 30
MOST_HOURS, MOST_SHARE, MOST_NIGHTS = 5, 0.02, 2


class Site:
    def __init__(self, folder):
        self.life, self.draw = SiteLife(folder, 8, per_unit=4), random.Random(32)
        self.start = datetime.now(UTC).replace(microsecond=0)
        self.faults, self.replaced, self.drained, self.drivers = set(), [], {}, {}
        self.life.now(simulator={"driver": DRIVERS[0]}).accept()
        self.tray_hours, self.wrongly_fixed = 0.0, []

    def be(self, day, hour, busy):
        at = self.start + timedelta(days=day, hours=hour)
        simulator = {"driver": DRIVERS[0], "drivers": self.drivers, "replaced": self.replaced, "start": at}
        out = [f"drained:{tray}" for tray in self.drained]
        self.life.now(*sorted(self.faults), *out, *(f"busy:{tray}" for tray in busy), simulator=simulator)
        site = tomlkit.parse(self.life.site.read_text()).unwrap()
        site["racks"] = [rack | {"in_service": True} for rack in site["racks"]]
        site |= {"versions": {"driver": DRIVERS}, "nightly": {"overdue_days": 60}}
        self.life.site.write_text(tomlkit.dumps(site))

    def busy_trays(self):
        idle = {rack for rack in RACKS if self.draw.random() < 0.2}
        return [
            tray for tray in TRAYS if tray[:3] not in idle and self.draw.random() > 0.05 and tray not in self.drained
        ]

    def count(self, results):
        """Every tray that a run took counts from then until the run's end."""
        for step in (step for step in results["steps"] if step["key"].startswith("slurm/allocate")):
            held = datetime.fromisoformat(results["ended"]) - datetime.fromisoformat(step["started"])
            self.tray_hours += len(hosts.expand(step["hosts"])) * held.total_seconds() / 3600
        return results

    def night(self, day):
        busy = self.busy_trays()
        self.be(day, 2, busy)
        results = self.count(results_of(self.life.night(code=None)))
        faulty = {fault.split(":")[1].partition("/")[0] for fault in self.faults}
        self.wrongly_fixed += [
            (day, item["part"])
            for item in results["changes"]["fixed"]
            if faulty.intersection(item["part"].partition("/")[0].split("+"))
        ]
        for item in (item for item in results["diagnoses"] if item["status"] == "fail"):
            if (tray := item["part"].partition("/")[0]) in faulty.intersection(TRAYS):
                self.drained.setdefault(tray, day + 2)
        idle = {rack for rack in RACKS if not any(tray.startswith(rack) for tray in (*busy, *self.drained))}
        return results, idle

    def replace(self, day, tray):
        """Gives the hours from the repair until the tray may go back, or None if it may not."""
        self.faults = {fault for fault in self.faults if tray not in fault}
        self.replaced.append(tray)
        del self.drained[tray]
        self.be(day, 10, [each for each in self.busy_trays() if each != tray])
        results = self.count(results_of(self.life.command("retest", "--repair", f"{tray}=tray", code=None)))
        took = datetime.fromisoformat(results["ended"]) - datetime.fromisoformat(results["started"])
        return took.total_seconds() / 3600 if results["verdict"] == "passed" else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=90)
    days, back, found_after, chances, alarms = parser.parse_args().days, [], [], 0, set()
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch))
        for day in range(1, days + 1):
            site.faults |= {BREAKS[day]} if day in BREAKS else {"spine-slow:su1"} if day in SPINE_DAYS else set()
            if 0 <= day - ROLLOUT_FROM < len(RACKS):
                site.drivers[RACKS[day - ROLLOUT_FROM]] = DRIVERS[1]
            results, idle = site.night(day)
            places = {fault.split(":")[1].partition("/")[0] for fault in site.faults}
            alarms |= {
                (item["part"], item["cause"])
                for item in results["changes"]["new"]
                if item["failed_in"] and places.isdisjoint(item["part"].partition("/")[0].split("+"))
            }
            if "spine-slow:su1" in site.faults:
                chances += all(idle & unit for unit in UNITS)
                if any(item["cause"].startswith("Traffic between units") for item in results["changes"]["new"]):
                    found_after.append(chances)
                    site.faults, chances = site.faults - {"spine-slow:su1"}, 0
            back += [site.replace(day, tray) for tray, due in list(site.drained.items()) if due == day]
        status = site.life.status()
    share = site.tray_hours / (len(TRAYS) * 24 * days)
    print(f"SIMULATED: {days} days")
    print(f"Hours from a repair until the tray was back: {[each and round(each, 2) for each in back]}")
    print(f"Tests took {share:.2%} of the site's GPU-hours")
    print(f"Nights with an idle rack in each unit until a halved spine was found: {found_after}; unfound: {chances}")
    print(f"Called fixed while faulty: {site.wrongly_fixed}. False alarms: {sorted(alarms)}")
    print(f"At the end: {[(rack['stage'], len(rack['owed'])) for rack in status['racks']]}, as stage and tests owed")
    is_late = any(each is None or each > MOST_HOURS for each in back) or max([chances, *found_after]) > MOST_NIGHTS
    return is_late or share > MOST_SHARE or bool(site.wrongly_fixed)


if __name__ == "__main__":
    sys.exit(main())
