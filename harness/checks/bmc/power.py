"""The power shelves. Their redundancy hides a dead supply from every other test."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from harness.checks.bmc.health import SEVERITIES
from harness.checks.bmc.readings import INVENTORY, read_bmcs, unanswered
from harness.model import hosts
from harness.model.artifacts import Untested
from harness.model.bmc import Role
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput, domain_check
from harness.sdk.context import Context
from harness.sdk.limits import at_most, passed
from harness.tools.redfish import Bmc, Supply

_COUNT, _SHARE, _LEAST_LOAD = "bmc.shelf-supplies", "bmc.supply-share", "bmc.supply-share-from"
_SPARE = "StandbySpare"


def _place(shelf: str, supply: Supply) -> str:
    return f"{shelf}/{f'psu{supply.name}' if supply.name.isdecimal() else supply.name}"


def _judge_supply(shelf: str, supply: Supply) -> Iterator[Finding]:
    status, where = supply.status, _place(shelf, supply)
    name = f"the supply with serial {supply.serial}" if supply.serial else "the supply"
    is_off = supply.is_off and status.state != _SPARE
    if is_off or status.state not in ("Enabled", _SPARE, "") or status.health in SEVERITIES:
        only_warns = not is_off and status.state in ("Enabled", _SPARE) and status.health == "Warning"
        message = f"{name} is {status}" + ", and gives no power" * is_off
        yield Finding(
            Status.WARN if only_warns else Status.FAIL, where, message, cause="power-supply", metric=str(status)
        )
    elif status.health != "OK":
        yield Finding(Status.ERROR, where, f"the shelf gives no health for {name}", cause="not-measured")


def _sharing(run: Context, shelf: str, bmc: Bmc) -> dict[str, float]:
    """The watts of the supplies that should share the load, if there is enough of it to judge them by."""
    working = (each for each in bmc.supplies if each.status.state != _SPARE and not any(_judge_supply(shelf, each)))
    watts = {_place(shelf, each): each.watts for each in working if each.watts is not None}
    is_loaded = len(watts) > 2 and median(watts.values()) > (run.plan.limit(_LEAST_LOAD).fail or 0)
    return watts if is_loaded else {}


def judge_shelf(run: Context, shelf: str, bmc: Bmc) -> Iterator[Finding]:
    """Whatever is wrong with a shelf's supplies."""
    if bmc.role not in (None, Role.SHELF):
        yield Finding(Status.FAIL, shelf, f"it is the BMC of a {bmc.role}, not of a power shelf", cause="wrong-bmc")
        return
    failed = unanswered(shelf, bmc, ".*")
    yield from failed
    for supply in bmc.supplies:
        yield from _judge_supply(shelf, supply)
    if len(bmc.supplies) < (due := run.plan.limit(_COUNT).fail or 0) and not failed:
        # With none at all, it is likelier that this maker lists them somewhere else.
        status, message = (
            Status.FAIL if bmc.supplies else Status.ERROR,
            f"it lists {len(bmc.supplies)} of {due:g} supplies",
        )
        yield Finding(status, shelf, message, len(bmc.supplies), due, "supplies", cause="power-supply")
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
    """Each power shelf has all its supplies, each is healthy, and they share the load."""
    readings = read_bmcs(run, INVENTORY, domain, roles=[Role.SHELF])
    yield from readings.gaps
    for shelf, bmc in readings.values.items():
        yield from list(judge_shelf(run, shelf, bmc)) or [passed(shelf)]
    if idle := [shelf for shelf, bmc in readings.values.items() if not _sharing(run, shelf, bmc)]:
        what = f"how the supplies of {hosts.fold(idle)} share the load, before any test"
        yield Untested(what, "they gave too little power, or no figure", domain.racks)
