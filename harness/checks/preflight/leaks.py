"""Leak sensors, read before any load. `Context.need` starts none on a domain that leaks, or that nobody can watch."""

from harness.checks.bmc.readings import LEAK_CHECK, STATE, TRAYS, read_bmcs, visit_label
from harness.checks.common import leak_sensors
from harness.model.artifacts import Untested
from harness.model.finding import LEAK, Finding
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput, site_check
from harness.sdk.context import Context
from harness.sdk.limits import passed
from harness.sdk.readings import Readings


@site_check(
    "preflight.leak", LEAK, passes="switch trays report no leak", optional=True, never_skipped=True, watches_leaks=True
)
def leak(run: Context) -> CheckOutput:
    """No switch tray reports a leak, a partner's included, and every leak sensor that the site lists can be read.

    It is asked at each start and resume, and cannot be skipped.
    """
    for domain in (*run.plan.domains, *run.plan.partners):
        yield from _judge(run, domain)


def _judge(run: Context, domain: Domain) -> CheckOutput:
    now = run.evidence.visit.number
    leaks: list[Finding] = []
    unread: list[str] = []
    for visit in range(1, now + 1):
        label = visit_label(visit)
        if visit < now and not _was_read(run, domain, label):
            continue
        switches = leak_sensors.switch_health(run, domain, label)
        has_bmcs = run.plan.scope.was_due(LEAK_CHECK, visit)
        bmcs = read_bmcs(run, STATE, domain, label, TRAYS) if has_bmcs else Readings()
        # A leak stands though a later visit finds the sensor dry. preflight.bmc-leak reports those that a BMC shows.
        leaks += leak_sensors.sensors_in(run, domain, switches, Readings()).leaks
        if visit == now or _was_loaded(run, domain, visit):
            unread += leak_sensors.sensors_in(run, domain, switches, bmcs).unread
    yield from dict.fromkeys(leaks)
    if not leaks and domain in run.plan.domains:
        yield from (passed(tray) for tray in switches.values if tray not in unread)
    if run.plan.scope.imported:
        return
    yield from leak_sensors.unwatched(run, domain, tuple(dict.fromkeys(unread)))
    if not leak_sensors.has_sensors(run, domain):
        yield leak_sensors.not_watched(domain, "the site file lists neither switch trays nor BMCs")
    elif not domain.switch_trays:
        yield Untested("the switch trays' leak sensors", "no switch trays are listed", domain.racks)


def _was_read(run: Context, domain: Domain, label: str) -> bool:
    names = ("switch-system-health", STATE.name)
    return any(run.evidence.attempts(f"{domain.name}/{name}{label}") for name in names)


def _was_loaded(run: Context, domain: Domain, visit: int) -> bool:
    return any(visit in run.evidence.visits_with_load.get(tray, ()) for tray in domain.trays)
