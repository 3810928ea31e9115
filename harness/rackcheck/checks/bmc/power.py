"""The power shelves, and the cheap reading that watches them and the leak detectors under load."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from rackcheck.checks.bmc.hardware import SEVERITIES, judge_part, sensor_faults
from rackcheck.checks.bmc.leaks import judge_detectors
from rackcheck.checks.bmc.readings import INVENTORY, WATCH, hosts_with_bmc, read_bmcs, role_of, unanswered
from rackcheck.model import hosts
from rackcheck.model.artifacts import Artifact, Measurement, Untested
from rackcheck.model.bmc import Role, Subject, argv_of
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.waiver import WaiverKey
from rackcheck.sdk.check import CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most, passed
from rackcheck.sdk.readings import not_understood
from rackcheck.tools.redfish import Bmc, Supply
from rackcheck.tools.text import tells_of_a_fault

_COUNT, _SHARE, _LEAST_LOAD = "bmc.shelf-supplies", "bmc.supply-share", "bmc.supply-share-from"
_SPARE = "StandbySpare"


def _place(shelf: str, supply: Supply) -> str:
    return f"{shelf}/{f'psu{supply.name}' if supply.name.isdecimal() else supply.name}"


def _judge_supply(shelf: str, supply: Supply) -> Iterator[Finding]:
    status, where = supply.status, _place(shelf, supply)
    name = f"the supply with serial {supply.serial}" if supply.serial else "the supply"
    is_off = supply.is_off and status.state != _SPARE
    is_running = status.state in ("Enabled", _SPARE, "")
    if is_off or (not is_running and tells_of_a_fault(status.state)) or status.health in SEVERITIES:
        only_warns = not is_off and status.state in ("Enabled", _SPARE) and status.health == "Warning"
        message = f"{name} is {status}, and gives no power" if is_off else f"{name} is {status}"
        yield Finding(
            Status.WARN if only_warns else Status.FAIL, where, message, cause="power-supply", metric=str(status)
        )
    elif status.health != "OK" or not is_running:
        yield not_understood(where, INVENTORY.program, f"by its Status, {name} is {status}, not Enabled and OK")


def _sharing(run: Context, shelf: str, bmc: Bmc) -> dict[str, float]:
    """The watts of the supplies that should share the load, if there is enough of it to judge them by."""
    working = (each for each in bmc.supplies if each.status.state != _SPARE and not any(_judge_supply(shelf, each)))
    watts = {_place(shelf, each): each.watts for each in working if each.watts is not None}
    is_loaded = len(watts) > 2 and median(watts.values()) > (run.plan.limit(_LEAST_LOAD).fail or 0)
    return watts if is_loaded else {}


def judge_shelf(run: Context, shelf: str, bmc: Bmc) -> Iterator[Finding]:
    """Whatever is wrong with a shelf, its supplies or the sensors that were read."""
    if bmc.role not in (None, Role.SHELF):
        yield Finding(Status.FAIL, shelf, f"it is the BMC of a {bmc.role}, not of a power shelf", cause="wrong-bmc")
        return
    failed = unanswered(shelf, bmc, ".*")
    yield from failed
    yield from _unhealthy(shelf, bmc)
    yield from (replace(fault, cause=fault.cause or "bmc-sensor") for fault in sensor_faults(shelf, bmc))
    for supply in bmc.supplies:
        yield from _judge_supply(shelf, supply)
    if len(bmc.supplies) < (due := run.plan.limit(_COUNT).fail or 0) and not failed:
        short = Finding(Status.FAIL, shelf, f"it lists {len(bmc.supplies)} of {due:g} supplies", len(bmc.supplies), due)
        if bmc.supplies:
            yield replace(short, unit="supplies", cause="power-supply")
        else:
            yield not_understood(shelf, INVENTORY.program, "it has no PowerSupplies under any chassis")
    watts = _sharing(run, shelf, bmc)
    for where, own in watts.items():
        usual = median(watts.values())
        what = f"the gap between its {own:,.0f} W and the shelf's median of {usual:,.0f} W"
        if (finding := at_most(abs(100 * (own / usual - 1)), run.plan.limit(_SHARE), where, what)).message:
            yield replace(finding, cause="power-supply", metric="share")


@domain_check(
    "inventory.power-shelves",
    "power-supply",
    passes="power shelves have all their supplies working",
    optional=True,
    limits=dict.fromkeys((_COUNT, _SHARE, _LEAST_LOAD)),
)
def power_shelves(run: Context, domain: Domain) -> CheckOutput:
    """Each power shelf has all its supplies, which share the load. They, the shelf and its sensors are healthy."""
    readings = read_bmcs(run, INVENTORY, domain, roles=[Role.SHELF])
    yield from readings.gaps
    for shelf, bmc in readings.values.items():
        yield from list(judge_shelf(run, shelf, bmc)) or [passed(shelf)]
    if idle := [shelf for shelf, bmc in readings.values.items() if not _sharing(run, shelf, bmc)]:
        of_some = f" of {hosts.fold(idle)}" if len(idle) < len(readings.values) else ""
        what = f"how the power supplies{of_some} share the load, before any test"
        yield Untested(what, "they gave too little power, or no figure", domain.racks)


TRAY_POWER, SHELF_POWER = "soak.tray-power", "soak.shelf-power"
_LASTING = ("leak-detector", "power-supply", "wrong-bmc", "bmc-health", "not-understood")


def new_faults(run: Context, domain: Domain, host: str, bmc: Bmc) -> Iterator[Finding]:
    """Faults of leak detectors, power supplies and other parts that no earlier check has reported.

    A supply that was dead from the start is not the load's doing, and replacing it must not cost that load again.
    """

    def is_known(fault: Finding) -> bool:
        # A run without the inventory has only the waiver to tell it so.
        waived = (key for waiver in run.plan.waivers for key in waiver.keys)
        known: list[Finding | WaiverKey] = [*run.found(domain), *waived]
        return fault.cause in _LASTING and any(
            (each.where, each.cause, each.metric, each.value) == (fault.where, fault.cause, fault.metric, fault.value)
            for each in known
        )

    if role_of(run.plan, host) is Role.SHELF:
        faults = list(judge_shelf(run, host, bmc))
    else:
        faults = [*judge_detectors(run, host, bmc), *_unhealthy(host, bmc)]
    return (fault for fault in faults if not is_known(fault))


def _unhealthy(host: str, bmc: Bmc) -> Iterator[Finding]:
    """Of the parts that a reading happens to hold. A tray that is wet or switched off says so in its health too."""
    if bmc.power_state != "Off" and not any(detector.is_wet for detector in bmc.detectors):
        for name, health in bmc.parts.items():
            yield from (replace(fault, cause="bmc-health") for fault in judge_part(f"{host}/{name}", health))


def watch(run: Context, domain: Domain, label: str, delay_s: float = 0) -> Iterator[Finding | Artifact]:
    """Reads the leak detectors and the power under this label, and yields only faults, gaps and power figures.

    A finding whose status is not good should end the load. Each figure is the domain's total in kW, with one sample.
    The step runs beside a load that is asked for in the same pass, and `delay_s` lets that reach its full power first.
    """
    readings = read_bmcs(run, replace(WATCH, argv=lambda plan: argv_of([Subject.LEAKS], delay_s)), domain, label)
    findings = list(readings.gaps)
    for host, bmc in readings.values.items():
        findings += new_faults(run, domain, host, bmc)
    # A BMC that restarts must not cost a day's soak. It has to answer at the end, when its log shows what was missed.
    is_read_later = "soak.bmc-events" in run.plan.scope.checks
    for each in findings:
        each = replace(each, shown_in=f"{domain.name}/{WATCH.name}{label}")
        yield replace(each, status=Status.WARN) if is_read_later and each.cause == "bmc-unreachable" else each
    for name, role in ((TRAY_POWER, Role.TRAY), (SHELF_POWER, Role.SHELF)):
        due = [host for host in hosts_with_bmc(run, domain) if role_of(run.plan, host) is role]
        watts = [own for host in due if host in readings.values and (own := _watts(readings.values[host])) is not None]
        if due and len(watts) == len(due):
            setup = f"{run.plan.site.generation} {run.plan.site.shape} {len(due)}"
            yield Measurement(name, domain.name, domain.racks, None, (round(sum(watts) / 1000, 2),), setup, unit="kW")


def _watts(bmc: Bmc) -> float | None:
    supplied = [each.watts for each in bmc.supplies if each.watts is not None]
    return sum(supplied) if supplied else bmc.tray_watts
