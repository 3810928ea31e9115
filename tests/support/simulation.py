"""Campaigns on the simulator, kept in memory."""

import tempfile
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from threading import Event

import tomlkit

from rackcheck.engine.judge import Contents, judge
from rackcheck.engine.planner import Options, make_plan
from rackcheck.engine.runner import run_campaign
from rackcheck.model.site import Site
from rackcheck.model.step import Visit
from rackcheck.model.waiver import Waiver, WaiverKey, cover_of
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.sites import simulated_site
from rackcheck.store.criteria_file import load_criteria
from rackcheck.store.memory import MemoryStore
from rackcheck.store.settings import load_site
from rackcheck.workflows.run.launchers import simulated_launcher

START = datetime(2027, 1, 4, 2, tzinfo=UTC)


def plan_for(text, checks=None, now=START, **options):
    """`checks` keeps only the checks that it names."""
    loaded = load_site(Path("site.toml"), text)
    return _keeping(make_plan(loaded.site, loaded.criteria, Options(**options), now), checks)


def _keeping(plan, checks):
    if checks is None:
        return plan
    return replace(plan, scope=replace(plan.scope, checks=tuple(name for name in plan.scope.checks if name in checks)))


def collect(plan, launcher=None, store=None):
    store = store or MemoryStore()
    contents = Contents(plan, Evidence(store, [], [Visit(1, plan.scope.started)]))
    run_campaign(contents, launcher or simulated_launcher(plan), store, Event())
    return contents


def simulate(
    racks,
    *faults,
    generation="gb300",
    seed=7,
    name="test",
    per_unit=None,
    extra="",
    noise=0.01,
    simulator=None,
    **options,
):
    """`extra` is put at the top of the site file, so its keys must be dotted. `simulator` adds to that table."""
    text = (
        extra + "\n" + simulated_site(racks, generation, faults, name=name, seed=seed, per_unit=per_unit, noise=noise)
    )
    for key, value in (simulator or {}).items():
        text = text.replace("[simulator]\n", f"[simulator]\n{key} = {value}\n")
    return judge(collect(plan_for(text, **options)))


def verdicts(results):
    return {name: str(rack.verdict) for name, rack in results.racks.items()}


def punch_list(results):
    """The items that stand in the way of acceptance."""
    return [(item.part, item.code) for item in results.diagnoses if not item.status.good]


_SMALL = {
    "method": {"repeats": 2, "short_repeats": 1},
    "shapes": {"nvl72": {"trays_per_rack": 4, "floors_from_trays": 4}},
}


def small_site(count, *faults, generation="gb300", simulator=None, per_unit=None, bmcs=False, **keys):
    """A site of four-tray racks and a short soak, as a table: about ten times quicker to simulate."""
    site = tomlkit.parse(
        simulated_site(count, generation, faults, name="test", per_unit=per_unit, noise=0.003, bmcs=bmcs)
    ).unwrap()
    for rack in site["racks"]:
        rack["nodes"] = rack["nodes"].replace("18]", "04]")
        if "bmcs" in rack:
            rack |= {"bmcs": rack["bmcs"].replace("18]", "04]"), "power_shelves": f"{rack['name']}-ps[1-2]"}
    site["simulator"] |= {"soak_hours": 0.2} | (simulator or {})
    return site | keys


def small_criteria(generation="gb300"):
    return tomlkit.dumps({"extends": generation} | _SMALL)


@cache
def _loaded_small_criteria(generation):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "small.toml").write_text(small_criteria(generation))
        return load_criteria(Path(scratch, "small.toml"))


def small_plan(count, *faults, traits=(), only=(), checks=None, now=START, simulator=None, **keys):
    """`keys` are the run's options, or else keys of the site file. `only` names the racks under test."""
    options = {name: keys.pop(name) for name in ("profile", "phases", "partners", "keep_going") if name in keys}
    simulator = {"traits": list(traits)} | (simulator or {})
    site = Site.model_validate(small_site(count, *faults, simulator=simulator, **keys))
    return _keeping(
        make_plan(site, _loaded_small_criteria(site.generation), Options(racks=only, **options), now), checks
    )


def small_run(count, *faults, **keys):
    return judge(collect(small_plan(count, *faults, **keys)))


def waiver_of(part, results):
    """A waiver of every failure in these results."""
    failed = [finding for finding in results.findings if finding.status == "fail"]
    covers, keys = tuple(map(cover_of, failed)), tuple(map(WaiverKey.of, failed))
    return Waiver(part, None, "agreed", "the customer", date(2099, 1, 1), START, covers, keys)
