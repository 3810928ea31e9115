"""Works beside the runner: it keeps count of each rack's progress, publishes that, and listens for a stop."""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from threading import Event, Lock, Thread

from rackcheck.engine.judge import Contents
from rackcheck.model.finding import LEAK, SOAK_LOAD, Verdict
from rackcheck.model.plan import Domain
from rackcheck.model.progress import Fault, RackProgress, RunProgress, RunState, fault_key, is_fault
from rackcheck.model.results import Results
from rackcheck.model.step import Step
from rackcheck.report.html import pages
from rackcheck.store.controller import ControllerFiles
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.observer import CheckResult, Observer, Progress
from rackcheck.workflows.run.plan import Timetable, counts_as_soak, timetable
from rackcheck.workflows.run.webhook import Alerts

_FAULTS_LISTED = 200


class Tracker:
    """`hear` is called by the runner, and is cheap. `progress` does the sums, and may be called from another thread."""

    def __init__(self, contents: Contents, now: Callable[[], datetime], earlier: Sequence[Fault] = ()) -> None:
        """A fault among `earlier`, those of the last visit, keeps its time if it is found again."""
        self._plan, self._records, self._now = contents.plan, contents.evidence.records, now
        self._first_seen = {fault.key: fault.seen for fault in earlier}
        self._earlier = list(earlier)
        self._lock = Lock()
        self._running: dict[str, tuple[Step, datetime]] = {}
        self._settled: set[tuple[str, str | None]] = set()
        self._faults: dict[str, Fault] = {}
        self._soaked_s: dict[str, float] = {}
        self._records_counted = 0

    def hear(self, running: Sequence[Step], settled: Sequence[CheckResult]) -> list[Fault]:
        """Gives the faults that are new."""
        now, new = self._now(), []
        with self._lock:
            self._running = {step.key: self._running.get(step.key) or (step, now) for step in running}
            for result in settled:
                if not result.provisional:
                    self._settled.add((result.check, result.domain))
                for f in filter(is_fault, result.findings):
                    if (key := fault_key(f)) not in self._faults:
                        seen = self._first_seen.get(key, now)
                        fault = Fault(f.check, f.where, f.cause, f.status, f.message, f.racks or (), seen, f.soak_hours)
                        self._faults[key] = fault
                        new.append(fault)
        return new

    def progress(self, times: Timetable | None) -> RunProgress:
        plan, now = self._plan, self._now()
        with self._lock:
            running, settled, faults = list(self._running.values()), set(self._settled), list(self._faults.values())
        # A resume goes through the checks again. Until it reaches one, the last visit's faults of it stand.
        known = {fault.key for fault in faults}
        faults += [
            fault
            for fault in self._earlier
            if fault.key not in known
            if settled.isdisjoint(
                (fault.check, name) for name in (None, *(plan.domain_of[rack].name for rack in fault.racks))
            )
        ]
        doing = {
            plan.domain_of[host].name: step.purpose
            for step, _ in running
            for host in step.hosts
            if host in plan.domain_of
        }
        counts = Counter(name for fault in faults for name in {plan.domain_of[rack].name for rack in fault.racks})
        soaked_s = self._soaked_seconds(running, now)

        def of(domain: Domain) -> RackProgress:
            name, soaked = domain.name, max(soaked_s.get(tray, 0) for tray in domain.trays) / 3600
            if times is None:
                due = (plan.scope.owed.soak_hours.get(name) or plan.soak_hours) if soaked else 0
                return RackProgress(
                    name, doing.get(name, "waiting"), None, counts[name], round(min(soaked, due), 2), due
                )
            ahead = {check for check in plan.scope.checks if settled.isdisjoint(((check, name), (check, None)))}
            due, left = times.soak_hours[name], sum(s for check, s in times.seconds[name].items() if check in ahead)
            hours = left / 3600 + (max(due - soaked, 0) * times.soak_stretch if SOAK_LOAD in ahead else 0)
            idle = "waiting" if hours or (due and SOAK_LOAD in ahead) else "done"
            return RackProgress(
                name, doing.get(name, idle), round(hours, 3), counts[name], round(min(soaked, due), 2), due
            )

        return RunProgress(
            run=plan.scope.id,
            site=plan.site.name,
            profile=plan.scope.profile,
            simulated=plan.simulated,
            state=RunState.RUNNING,
            started=plan.scope.started,
            clock=now,
            written=datetime.now(UTC),
            controller=f"process {os.getpid()} on {socket.gethostname()}",
            racks=tuple(map(of, plan.domains)),
            faults=tuple(sorted(faults, key=lambda f: (f.cause == LEAK, f.seen), reverse=True)[:_FAULTS_LISTED]),
            fault_count=len(faults),
        )

    def _soaked_seconds(self, running: list[tuple[Step, datetime]], now: datetime) -> dict[str, float]:
        """By tray: the soak's stored loads, of earlier visits too, and what has passed of those now running."""
        records = list(self._records.values())
        for record in records[self._records_counted :]:
            _add_soak(self._soaked_s, record.step, record.seconds)
        self._records_counted, seconds = len(records), dict(self._soaked_s)
        for step, since in running:
            if step.key not in self._records:
                _add_soak(seconds, step, (now - since).total_seconds())
        return seconds


def _add_soak(by_tray: dict[str, float], step: Step, seconds: float) -> None:
    if counts_as_soak(step):
        by_tray.update({tray: by_tray.get(tray, 0) + seconds for tray in step.hosts})


POLL_S = 0.5
REWRITE_S = 3.0
"""The least real time between two writes, so that a simulated run of thousands of steps is no slower."""
HEARTBEAT_S = 30.0


class Monitor:
    """Nothing that goes wrong in it can stop the run or change a result."""

    def __init__(
        self, folder: RunFolder, contents: Contents, now: Callable[[], datetime], stop: Event, observer: Observer
    ) -> None:
        self._files, self._contents, self._stop, self._observer = ControllerFiles(folder), contents, stop, observer
        self._last = self._files.progress()
        self._tracker = Tracker(contents, now, self._last.faults if self._last else ())
        self._alerts = Alerts(contents.plan, folder, self._last.alerted if self._last else (), observer)
        self._times: Timetable | None = None
        self._news, self._ended = Event(), Event()
        self._results: Results | None = None
        self._visited = self._has_warned = False

    def announce(self) -> None:
        """Writes the first progress of a visit."""
        self._visited = True
        self._alerts.check_setting()
        self._write()

    def also(self, show: Progress | None) -> Progress:
        """What to give the runner, in place of `show`."""

        def hear(running: Sequence[Step], settled: Sequence[CheckResult]) -> None:
            self._alerts.add(self._tracker.hear(running, settled))
            self._news.set()
            if show:
                show(running, settled)

        return hear

    def concluded(self, results: Results) -> None:
        self._results = results

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = Thread(target=self._work, name="monitor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()
            self._alerts.close(self._results, self._stop.is_set())
            with suppress(OSError):
                self._files.forget_stop()
            self._write(last=True)

    def _work(self) -> None:
        written = time.monotonic()
        while not self._ended.wait(POLL_S):
            with self._harmless():
                if not self._stop.is_set() and (asker := self._files.who_asked_to_stop()):
                    self._observer.note(f"Stopping, as {asker} asked")
                    self._stop.set()
                    self._news.set()
            if time.monotonic() - written >= (REWRITE_S if self._news.is_set() else HEARTBEAT_S):
                self._news.clear()
                with self._harmless():
                    self._times = self._times or timetable(self._contents.plan, self._contents.parent is not None)
                self._write()
                written = time.monotonic()

    def _write(self, last: bool = False) -> None:
        with self._harmless():
            # A resume that finds nothing to do hears nothing from the runner, and keeps what the last visit wrote.
            progress = self._last if self._last and not self._visited else self._tracker.progress(self._times)
            progress = replace(progress, stopped=self._stop.is_set(), alerted=self._alerts.sent)
            if last:
                progress = ended(progress, self._results) if self._results else replace(progress, state=RunState.DEAD)
            self._files.write(progress, pages.render_progress(progress))

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                self._observer.warn(f"the run goes on, but its progress may be out of date: {error}")
            self._has_warned = True


def ended(progress: RunProgress, results: Results) -> RunProgress:
    """The progress of a run that has its results. A domain has the worst verdict of its racks."""
    order = list(Verdict)
    worst_last = sorted(results.racks.values(), key=lambda rack: order.index(rack.verdict))
    verdicts = {rack.domain: rack.verdict for rack in worst_last}
    racks = tuple(replace(each, doing="done", hours_left=0, verdict=verdicts.get(each.name)) for each in progress.racks)
    return replace(progress, state=RunState.ENDED, verdict=results.verdict, racks=racks, clock=results.ended)
