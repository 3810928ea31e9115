"""Keeps count of what the runner reports, and sums it up for each rack on request."""

import os
import socket
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from threading import Lock

from harness.engine.judge import Contents
from harness.model.finding import LEAK, SOAK_LOAD
from harness.model.plan import Domain
from harness.model.progress import Fault, RackProgress, RunProgress, RunState, fault_key, is_fault
from harness.model.step import Step
from harness.workflows.observer import CheckResult
from harness.workflows.timetable import Timetable, counts_as_soak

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
