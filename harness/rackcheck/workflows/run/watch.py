"""Looks at a run, waits for it or stops it, from its folder alone."""

import getpass
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from rackcheck.model.errors import InputError
from rackcheck.model.plan import Plan
from rackcheck.model.progress import RackProgress, RunProgress, RunState
from rackcheck.report.html import pages
from rackcheck.store.controller import ControllerFiles
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.run.progress import ended

POLL_S = 0.5
START_UP_S = 2.0
"""A new run's folder exists for a moment before its controller has locked it."""


def state_of(folder: RunFolder) -> RunState:
    """A process id means nothing on another login node, but the kernel frees a dead process's lock on all of them."""
    own, patience = ControllerFiles(folder), time.monotonic() + START_UP_S
    while not own.is_locked():
        if own.has_results():
            return RunState.ENDED
        if folder.visits() or time.monotonic() > patience:
            # A resume may have taken the run since the first look.
            return RunState.RUNNING if own.is_locked() else RunState.DEAD
        time.sleep(POLL_S)
    return RunState.RUNNING


def look(folder: RunFolder) -> RunProgress:
    """The run as it stands now."""
    own, state = ControllerFiles(folder), state_of(folder)
    stored = own.progress()
    progress = replace(stored or _untracked(folder.plan()), state=state, verdict=None)
    if state is RunState.ENDED:
        return ended(progress, folder.results())
    if state is RunState.DEAD and stored and stored.state is not state:
        # Its page would say "running" for ever. Someone who may only read the run leaves the page as it is.
        with suppress(OSError, InputError), folder.locked():
            if not own.has_results():
                own.write(progress, pages.render_progress(progress))
    return progress


def _untracked(plan: Plan) -> RunProgress:
    """The progress of a run that has written none, as when it is just starting or was imported."""
    scope = plan.scope
    return RunProgress(
        run=scope.id,
        site=plan.site.name,
        profile=scope.profile,
        simulated=plan.simulated,
        state=RunState.RUNNING,
        started=scope.started,
        clock=scope.started,
        written=scope.started,
        racks=tuple(RackProgress(domain.name, "-", None, 0) for domain in plan.domains),
    )


def follow(folder: RunFolder) -> Iterator[RunProgress]:
    """Each look, up to the one that finds the run over."""
    while (progress := look(folder)).state is RunState.RUNNING:
        yield progress
        time.sleep(2 * POLL_S)
    yield progress


def wait(folder: RunFolder) -> RunProgress:
    """Returns once the controller has let go of the run, so that the next command can take it."""
    while True:
        if state_of(folder) is not RunState.RUNNING and (progress := look(folder)).state is not RunState.RUNNING:
            return progress
        time.sleep(POLL_S)


def stop(folder: RunFolder) -> RunProgress:
    """Asks the controller to stop, and waits for it. No signal is sent, so no other process can be hit."""
    own = ControllerFiles(folder)
    try:
        while state_of(folder) is RunState.RUNNING:
            # With results, the lock is that of a controller on its way in or out, or of `sign`, which seals each file.
            if not own.has_results() and not own.who_asked_to_stop():
                own.ask_to_stop(f"{getpass.getuser()} on {socket.gethostname()}")
            time.sleep(POLL_S)
    except PermissionError as error:
        raise InputError(f"{folder.path}: you may not write to it; ask the run's owner to stop it") from error
    if own.who_asked_to_stop() and not folder.is_sealed:
        own.forget_stop()
    return look(folder)
