"""The BMCs' event logs: what is new after a load, and what a tray whose host is down logged last."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackcheck.checks.bmc.hardware import SEVERITIES
from rackcheck.checks.bmc.power import new_faults
from rackcheck.checks.bmc.readings import STATE, TRAYS, read_bmcs, role_of, stored_state, unanswered, visit_label
from rackcheck.checks.common import leak_sensors
from rackcheck.checks.common.after_load import needs_after
from rackcheck.checks.inventory.kernel_events import weighed
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.bmc import Role
from rackcheck.model.finding import Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import (
    ACCEPTANCE,
    EVERY,
    FOR_TRAINING,
    WITH_SLURM,
    Check,
    CheckOutput,
    CheckStage,
    domain_check,
)
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import Readings
from rackcheck.tools.redfish import Bmc, Event

_PROFILES = {
    Phase.COMPUTE: EVERY,
    Phase.SCALE_UP: EVERY,
    Phase.SCALE_OUT: WITH_SLURM,
    Phase.TRAINING: FOR_TRAINING,
    Phase.SOAK: ACCEPTANCE,
}
_LOGS = r"(?:Systems|Managers)(?:/[^/]+(?:/LogServices.*)?)?"
_SHOWN = 3


def _notable(events: Sequence[Event]) -> list[Event]:
    """The warnings and worse, each once: the SEL repeats much of the event log."""
    return list({(event.severity, event.message): event for event in events if event.severity in SEVERITIES}.values())


def _quoted(events: Sequence[Event]) -> str:
    said = "; ".join(f"{event.severity} #{event.id}: {event.message}" for event in events[-_SHOWN:])
    return f"{said} (and {len(events) - _SHOWN} earlier)" if len(events) > _SHOWN else said


@domain_check("preflight.bmc-power", "unreachable", optional=True)
def down_trays(run: Context, domain: Domain) -> CheckOutput:
    """For a tray whose host does not answer, its BMC gives the power state and the last events."""
    down = {host_of(each.where) for each in run.found(domain) if each.cause == "unreachable"}
    bmcs = read_bmcs(run, STATE, domain, visit_label(run.evidence.visit.number), [Role.TRAY]).values
    for tray, bmc in bmcs.items():
        if tray in down or (domain.name in down and bmc.power_state != "On"):
            last = [event for events in bmc.logs.values() for event in _notable(events)[-_SHOWN:]]
            logged = f"its last events are {_quoted(_notable(last))}" if last else "it shows no warning in a log"
            yield Finding(Status.WARN, tray, f"its BMC says that its power is {bmc.power_state or 'unknown'}; {logged}")


def _after_label(run: Context, domain: Domain, phase: Phase) -> str | None:
    """A visit that loads the domain again needs a reading of its own."""
    visits = run.visits_that_loaded(domain, phase)
    return f"-after-{phase}-{max(visits)}" if visits else None


def _before(run: Context, domain: Domain, phase: Phase) -> dict[str, dict[str, tuple[Event, ...]]]:
    """Each host's logs as last read before this phase: at the start of the first load's visit, or after a phase."""
    first = min(visit for each in Phase for visit in run.visits_that_loaded(domain, each))
    earlier = list(_PROFILES)[: list(_PROFILES).index(phase)]
    labels = [*map(visit_label, range(1, first + 1)), *(_after_label(run, domain, each) for each in earlier)]
    logs: dict[str, dict[str, tuple[Event, ...]]] = {}
    for label in (label for label in labels if label is not None):
        for host, bmc in stored_state(run, domain, label).items():
            if not unanswered(host, bmc, _LOGS):
                logs[host] = bmc.logs
    return logs


def _weighed(event: Event) -> tuple[Status, str | None]:
    """The status and the cause of a new entry. A BMC calls every Xid critical, so the Xid's own number decides."""
    if xid := event.xid:
        return weighed(xid.severity)
    if event.is_of_a_power_cycle:
        return Status.WARN, None
    return SEVERITIES[event.severity], None


def _judge_logs(host: str, bmc: Bmc, before: dict[str, tuple[Event, ...]] | None) -> Iterator[Finding]:
    failed = unanswered(host, bmc, _LOGS)
    yield from failed
    # An entry is known by its id, and by its words too since a cleared log counts from 1 again. Dates are often wrong.
    old = {event for events in (before or {}).values() for event in events}
    new = _notable([event for events in bmc.logs.values() for event in events if event not in old])
    alike: dict[tuple[Status, str | None], list[Event]] = defaultdict(list)
    for event in new:
        alike[_weighed(event)].append(event)
    for (status, cause), own in alike.items():
        ids = " ".join(event.id for event in own)
        if before is not None:
            yield Finding(status, host, f"its BMC logged, during the run: {_quoted(own)}", cause=cause, metric=ids)
        elif status is Status.FAIL:
            message = f"its log was not read before the load, so these may be new: {_quoted(own)}"
            yield Finding(Status.ERROR, host, message, cause="not-measured", metric=ids)
    for log, events in (before or {}).items():
        if events and set(events).isdisjoint(bmc.logs.get(log, ())) and not failed:
            message = f"{log} wrapped or was cleared during the run, so events may be lost"
            yield Finding(Status.ERROR, host, message, cause="not-measured", metric=log)


def _while_watched(run: Context, domain: Domain, label: str) -> CheckOutput:
    """Keeps the next phase from loading trays whose leak detectors have fallen silent. Only their BMCs read those."""
    attempts = run.evidence.attempts(f"{domain.name}/{STATE.name}{label}")
    if not attempts or run.check.phase is Phase.SOAK or domain.name in run.unwatched:
        return
    first = leak_sensors.sensors_in(run, domain, Readings(), read_bmcs(run, STATE, domain, label, [Role.TRAY]))
    sensors = leak_sensors.asked_again(run, domain, label, first, attempts[-1])
    yield from (leak for leak in sensors.leaks if leak not in first.leaks)
    if not run.evidence.was_loaded_after(domain.trays, attempts[-1]) or leak_sensors.takes_the_risk(run):
        yield from leak_sensors.unwatched(run, domain, sensors.unread)


def _events_check(phase: Phase) -> Check:
    def judge(run: Context, domain: Domain) -> CheckOutput:
        if (label := _after_label(run, domain, phase)) is None or run.plan.scope.imported:
            return
        readings = read_bmcs(run, STATE, domain, label)
        yield from readings.gaps
        before = _before(run, domain, phase) if readings.values else {}
        for host, bmc in readings.values.items():
            faults = list(new_faults(run, domain, host, bmc))
            # Not every power shelf keeps a log.
            if role_of(run.plan, host) in TRAYS or bmc.logs:
                faults += _judge_logs(host, bmc, before.get(host) or None)
            yield from faults
            if not faults and (bmc.logs or bmc.supplies):
                yield passed(host)
        yield from _while_watched(run, domain, label)
        if silent := [host for host, bmc in readings.values.items() if not bmc.logs and host in run.plan.site.rack_of]:
            yield Untested(f"the event logs of {hosts.fold(silent)}", "the BMC shows none", domain.racks)

    return domain_check(
        f"{phase}.bmc-events",
        "bmc-event",
        passes="BMCs show no new event, leak or failed supply",
        needs=needs_after(phase),
        profiles=_PROFILES[phase],
        optional=True,
        stage=CheckStage.WATCH,
        about=f"After the {phase} load, no BMC has a new critical event, a leak, or a newly failed power supply.",
    )(judge)


CHECKS = tuple(map(_events_check, _PROFILES))
