"""Whether a domain's leak sensors can be read. No rack is loaded while they cannot, unless its site takes that risk."""

from collections.abc import Iterator
from dataclasses import dataclass

from rackcheck.checks.bmc.leaks import judge_detectors, wet
from rackcheck.checks.bmc.readings import TRAYS, WATCH, hosts_with_bmc, read_bmcs, role_of
from rackcheck.checks.nvlink.switches import show
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import LEAK, LEAKS_UNWATCHED, Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.step import Command, Record, StepKind
from rackcheck.model.waiver import is_missing, missing_trays
from rackcheck.sdk.context import Context
from rackcheck.sdk.facts import Unwatched
from rackcheck.sdk.readings import Readings
from rackcheck.tools import nvos
from rackcheck.tools.redfish import Bmc

SwitchHealth = Readings[nvos.Shown[tuple[str, ...]]]
_FURTHER_TRIES = 5
"""Each comes `method.reading_seconds` after the last, so that a BMC that restarts does not end a soak."""


@dataclass(frozen=True)
class Sensors:
    """What one reading of a domain's leak sensors showed."""

    leaks: tuple[Finding, ...]
    unread: tuple[str, ...]
    """The hosts whose sensors were asked, and that neither the switch tray itself nor a BMC showed to be dry or wet."""


def switch_health(run: Context, domain: Domain, label: str, trays: tuple[str, ...] | None = None) -> SwitchHealth:
    return show(run, domain, "system health", nvos.parse_health, trays, label)


def sensors_in(run: Context, domain: Domain, switches: SwitchHealth, bmcs: Readings[Bmc]) -> Sensors:
    leaks = [
        Finding(Status.FAIL, tray, issue, cause=LEAK, metric=issue)
        for tray, issues in switches.values.items()
        for issue in issues.value
        if nvos.is_leak(issue)
    ]
    understood = {tray for tray, issues in switches.values.items() if nvos.UNEXPLAINED not in issues.value}
    for host, bmc in bmcs.values.items():
        leaks += wet(run, host, bmc)
        if all(finding.cause == LEAK for finding in judge_detectors(run, host, bmc)):
            understood.add(host)
    failed = (gap.where for gap in (*switches.gaps, *bmcs.gaps) if gap.status is not Status.SKIPPED)
    asked = {*switches.values, *bmcs.values, *failed}
    unread = asked - understood - _taken_out(run, domain)
    return Sensors(tuple(leaks), tuple(host for host in (*domain.trays, *domain.switch_trays) if host in unread))


def _taken_out(run: Context, domain: Domain) -> set[str]:
    """The trays that are waived as missing. Before the trays have been read, the waiver alone must do."""
    waived = missing_trays(run.plan.waivers).intersection(domain.trays)
    if run.check.phase is Phase.PREFLIGHT:
        return waived
    return waived & {host_of(each.part or each.where) for each in run.found(domain) if is_missing(each)}


def takes_the_risk(run: Context) -> bool:
    return run.plan.site.risks.unwatched_leaks is not None


def asked_again(run: Context, domain: Domain, label: str, first: Sensors, reading: Record) -> Sensors:
    """Asks some more times for the sensors that a reading between two loads missed. Every leak that was seen stands."""
    sensors, leaks = first, list(first.leaks)
    for visit in range(reading.visit, run.evidence.visit.number + 1):
        for number in range(1, _FURTHER_TRIES + 1):
            if not sensors.unread or takes_the_risk(run):
                break
            own_label = f"{label}-again-{visit}-{number}"
            if not _has_paused(run, domain, own_label, visit, reading):
                break
            misses = run.misses
            again = _read(run, domain, own_label, sensors.unread)
            leaks += again.leaks
            if run.misses != misses:
                break
            sensors = again
    return Sensors(tuple(dict.fromkeys(leaks)), sensors.unread)


def _has_paused(run: Context, domain: Domain, label: str, visit: int, reading: Record) -> bool:
    """Whether the pause before a further try is over. None begins once the domain has been loaded again."""
    step_id = f"{domain.name}/pause{label}"
    if run.evidence.attempts(step_id):
        return True
    if visit == run.evidence.visit.number and not run.evidence.was_loaded_after(domain.trays, reading):
        seconds = run.plan.criteria.method.reading_seconds
        command = Command(("sleep", str(seconds)), 2 * seconds, seconds)
        run.need(step_id, StepKind.TRAYS, run.trays_of(domain)[:1], command)
        run.skipped(domain.name)
    return False


def _read(run: Context, domain: Domain, label: str, unread: tuple[str, ...]) -> Sensors:
    switch_trays = tuple(host for host in unread if host in domain.switch_trays)
    switches = switch_health(run, domain, label, switch_trays) if switch_trays else SwitchHealth()
    sensors = sensors_in(run, domain, switches, read_bmcs(run, WATCH, domain, label, TRAYS))
    return Sensors(sensors.leaks, tuple(host for host in sensors.unread if host in unread))


def unwatched(run: Context, domain: Domain, unread: tuple[str, ...]) -> Iterator[Finding | Untested | Unwatched]:
    """What to say of sensors that could not be read, and what keeps the domain from being loaded."""
    if not unread:
        return
    said = f"the leak sensors of {hosts.fold(unread)} cannot be read or understood"
    if reason := run.plan.site.risks.unwatched_leaks:
        yield not_watched(domain, f"{said}, and the site takes the risk: {reason}")
        return
    message = (
        f"{said}, so the rack is not loaded. Restore them and resume the run; or to load it all the same, add "
        '[risks] unwatched_leaks = "REASON" to the site file'
    )
    yield Finding(Status.ERROR, domain.name, message, cause=LEAKS_UNWATCHED)
    yield Unwatched(domain.name, unread)


def not_watched(domain: Domain, reason: str) -> Untested:
    return Untested("leak sensors", reason, domain.racks, leaves_leaks_unwatched=True)


def has_sensors(run: Context, domain: Domain) -> bool:
    """Whether the site file lists anything of this domain that has leak sensors."""
    return bool(domain.switch_trays) or any(role_of(run.plan, host) in TRAYS for host in hosts_with_bmc(run, domain))
