"""Starts a run, or goes on with one."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from rackcheck.engine.earlier_failures import repair_needed
from rackcheck.engine.planner import Options
from rackcheck.ledger.failure_history import awaiting_repair
from rackcheck.ledger.retest_scope import raised_conditions
from rackcheck.model.errors import InputError
from rackcheck.model.plan import Plan
from rackcheck.model.profile import Profile
from rackcheck.sim.sites import simulated_site
from rackcheck.store.history import History
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.run.launchers import passed_variables, refuse_without_bmc_password
from rackcheck.workflows.run.plan import plan_for
from rackcheck.workflows.run.retest_plan import stated_repairs
from rackcheck.workflows.run.visit import Concluded, Controls, visit
from rackcheck.workflows.service.return_trays import refuse_to_resume
from rackcheck.workflows.site import baselines
from rackcheck.workflows.site.ledger import open_history, open_ledger, open_site
from rackcheck.workflows.site.status import page_suffix


def run(
    site: SiteFile, chosen: Options, out: Path | None, controls: Controls, repairs: Sequence[str] = ()
) -> Concluded:
    history = open_history(site)
    with history.locked(alone=chosen.profile is Profile.NIGHTLY):
        # A virtual clock that is not set goes on from the site's last run, so that runs stay in order.
        simulator = site.site.simulator
        plan = plan_for(site, chosen, history.last_ended() if simulator and not simulator.start else None)
        ledger = open_ledger(site, history)
        scope = replace(plan.scope, stated=stated_repairs(plan, repairs), owed=raised_conditions(ledger, plan))
        plan = baselines.with_earlier(replace(plan, scope=scope), history, ledger)
        for warning in warnings_for(plan):
            controls.observer.warn(warning)
        return visit(create_folder(history, plan, site, out), controls, site, history)


def warnings_for(plan: Plan) -> list[str]:
    """What is known, before any rack is taken, to stand in the way of an acceptance."""
    if plan.scope.profile is not Profile.ACCEPTANCE:
        return []
    said = [
        f"{each.item.part} failed in {each.runs[-1]} ({each.item.cause}), and {repair_needed(each)}"
        for each in awaiting_repair(plan)
    ]
    if plan.scope.owed.pairs and len(plan.domains) + len(plan.partners) == 1:
        said.append(
            f"{plan.scope.owed.pairs[0]} failed a test between racks, which it cannot clear alone; add --partner"
        )
    if plan.skips_an_essential:
        said.append(
            "[skip] leaves out the GPUs, their links or the rack's collectives, so this run cannot accept a rack"
        )
    return list(dict.fromkeys(said))


def create_folder(
    history: History, plan: Plan, site: SiteFile, out: Path | None, parent: RunFolder | None = None
) -> RunFolder:
    refuse_without_bmc_password(plan)
    passed_variables(plan, site.site.private_env)
    path = out or site.runs / plan.scope.id
    scope = replace(
        plan.scope, in_runs_folder=path.resolve().parent == site.runs.resolve(), page_suffix=page_suffix(site)
    )
    folder = RunFolder.create(path, replace(plan, scope=scope), site.text, parent, site.path)
    history.enrol(folder)
    return folder


def resume(path: Path, controls: Controls) -> Concluded:
    folder = RunFolder.open(path)
    folder.refuse_if_sealed("start a new run, or rackcheck retest")
    plan = folder.plan()
    if plan.scope.imported or plan.scope.rescored:
        raise InputError(f"{path}: an imported or re-scored run has nothing to go on with; resume the original")
    refuse_to_resume(plan)
    site = SiteFile(folder.site_file(), "", plan.site, plan.criteria)
    if not site.runs.is_dir():
        return visit(folder, controls)
    history = open_history(site)
    with nullcontext() if plan.scope.serviced else history.locked(alone=plan.policy.in_service):
        return visit(folder, controls, site, history)


_DEMO_FAULTS = {2: "nvlink-down:r02-t07/gpu2/link11", 3: "rack-slow:r03:0.05", 4: "nic-slow:r04-t12/nic1"}
"""By the racks that each needs: one that a reading shows, one that only peers do, one that all_reduce hides."""


def demo(
    racks: int, generation: str, faults: list[str], healthy: bool, out: Path | None, controls: Controls
) -> Concluded:
    if healthy and faults:
        raise InputError("--healthy and --fault contradict each other; give one")
    usual = [fault for needed, fault in _DEMO_FAULTS.items() if racks >= needed] or ["nvlink-down:r01-t07/gpu2/link11"]
    faults = [] if healthy else faults or usual
    site = open_site(Path("demo"), simulated_site(racks, generation, faults))
    plan = plan_for(site, Options())
    controls.observer.note(f"Simulated faults: {', '.join(faults) or 'none'}")
    return visit(RunFolder.create(out or site.runs / plan.scope.id, plan, site.text), controls)
