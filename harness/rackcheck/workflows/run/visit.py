"""One visit to the racks: choose the launcher, run the steps that are due, and leave nothing behind."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Event
from typing import IO

from rackcheck.engine.judge import Contents
from rackcheck.engine.planner import with_leak_checks
from rackcheck.engine.runner import run_campaign
from rackcheck.launch.interface import Launcher
from rackcheck.model.errors import InputError
from rackcheck.model.results import Results
from rackcheck.model.step import Visit
from rackcheck.schedulers.kubernetes import NO_JOBS
from rackcheck.store.controller import ControllerFiles
from rackcheck.store.history import History
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows import results as run_results
from rackcheck.workflows.observer import SILENT, Observer
from rackcheck.workflows.run.launchers import (
    Access,
    cluster_launcher,
    passed_variables,
    private_env_in,
    refuse_without_bmc_password,
    simulated_launcher,
)
from rackcheck.workflows.run.outputs import deliver
from rackcheck.workflows.run.progress import Monitor
from rackcheck.workflows.service.drain import drain_blamed


@dataclass(frozen=True)
class Controls:
    """What the caller of a workflow that visits the racks may give it."""

    access: Access = field(default_factory=Access)
    observer: Observer = SILENT
    stop: Event = field(default_factory=Event)
    """Setting it ends the steps and the jobs. The results are still written."""
    detach: Callable[[RunFolder, IO[str]], None] | None = None
    """Called with the run and its lock, once all input is checked and before any rack is taken."""


@dataclass(frozen=True)
class Concluded:
    folder: RunFolder
    results: Results


def visit(
    folder: RunFolder, controls: Controls, site: SiteFile | None = None, history: History | None = None
) -> Concluded:
    observer = controls.observer
    with folder.locked() as lock:
        ControllerFiles(folder).forget_stop()
        contents = run_results.open_contents(folder, keeping_summaries=True)
        resuming = bool(folder.visits())
        only_tidies = resuming and controls.stop.is_set()
        has_work = not resuming or (not only_tidies and run_results.has_work_left(contents))
        if resuming and has_work:
            contents = _watching_for_leaks(folder, contents)
        plan, site_path, private = contents.plan, site.path if site else folder.site_file(), None
        if not only_tidies:
            refuse_without_bmc_password(plan)
        if has_work:
            private = passed_variables(plan, private_env_in(site_path))
        # Under scrontab, the job around a nightly run is not an allocation of the racks.
        inherited = None if plan.policy.in_service or plan.site.slurm.login_node else os.environ.get("SLURM_JOB_ID")
        job = None if plan.simulated or not plan.uses_slurm else controls.access.job or inherited
        if plan.kubernetes and controls.access.job:
            raise InputError(NO_JOBS)
        job = None if plan.kubernetes else job
        access = replace(controls.access, job=job)
        cluster = None if plan.simulated else cluster_launcher(plan, site_path, access, private)
        launcher: Launcher = cluster or simulated_launcher(plan, contents.evidence.records.values())
        monitor = Monitor(folder, contents, launcher.now, controls.stop, observer)
        if has_work:
            offset_s = history.offset_s(launcher.now() if resuming else plan.scope.started) if history else 0
            folder.add_visit(Visit(len(folder.visits()) + 1, launcher.now(), job, offset_s), site_path)
            contents.evidence.visits = folder.visits()
            monitor.announce()
        if controls.detach:
            controls.detach(folder, lock)
        with monitor.running():
            try:
                if cluster and resuming and plan.uses_slurm:
                    cluster.scheduler.clean_up(always=True)
                if has_work:
                    with observer.progress(plan, folder, launcher.now) as show:
                        run_campaign(contents, launcher, folder, controls.stop, monitor.also(show))
            finally:
                if leftover := launcher.close():
                    observer.warn(leftover)
            results = run_results.conclude(folder, contents)
            monitor.concluded(results)
            if history:
                history.note_results(results)
            if access.drain:
                drain_blamed(plan, results, site_path, access, observer)
            if site:
                deliver(site, folder, results, observer)
    return Concluded(folder, results)


def _watching_for_leaks(folder: RunFolder, contents: Contents) -> Contents:
    """A run that was planned before rackcheck had all of today's leak checks gains them, before it loads anything."""
    scope = with_leak_checks(contents.plan, len(folder.visits()) + 1)
    if scope == contents.plan.scope:
        return contents
    refuse_without_bmc_password(replace(contents.plan, scope=scope))
    folder.write_scope(scope)
    return replace(contents, plan=replace(contents.plan, scope=scope))
