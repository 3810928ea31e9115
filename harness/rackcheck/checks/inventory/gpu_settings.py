"""The GPUs' power limits, modes, clocks, PCIe links and wear: all that shows with no load."""

from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import TypeVar

from rackcheck.checks.common.programs import GPU_QUERY
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.model.artifacts import Untested
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import Cause, CheckOutput, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, at_most, given, passed, usual
from rackcheck.sdk.readings import read
from rackcheck.tools.gpu_query import Gpu, PowerLimit

T = TypeVar("T")
_ROUNDING_WATTS = 1
_GPUS_PER_BOARD = 2

WRONG_SETTING = Cause(
    "GPU has a wrong setting", "Put the setting back, and reset the GPU.", RepairKind.FIRMWARE, code="gpu-setting"
)
WORN_MEMORY = Cause(
    "GPU memory is worn",
    "Replace the tray if a bank has no spare row, or if the counts keep growing.",
    RepairKind.TRAY,
    code="memory-wear",
)
SLOWED_BEFORE = Cause(
    "GPU was slowed down before this run",
    "Check the tray's cooling and power, and watch it in the soak.",
    hardware=True,
    code="earlier-slowdown",
    runbook="thermal",
)
SAME_IDENTITY = Cause(
    "GPUs share an identity", "Check that each tray's name leads to a tray of its own.", code="gpu-identity"
)


def _each(
    run: Context, domain: Domain, what: str, value_of: Callable[[Gpu], T | None]
) -> Generator[Finding | Untested, None, dict[str, T]]:
    values = {where: value_of(gpu) for where, gpu in gpus_of(run, domain).items() if not gpu.lost}
    return given(domain, what, "nvidia-smi", values)


def _watts(limit: PowerLimit) -> tuple[float, float] | None:
    return (limit.watts, limit.default_watts) if limit.watts and limit.default_watts else None


def _under(status: Status, where: str, what: str, value: float, due: float, unit: str, whose: str) -> Finding:
    message = f"its {what} is {value:,g} {unit}, under {whose} {due:,g}"
    return Finding(status, where, message, value, due, unit, metric=what)


@domain_check("inventory.power-limit", "power-cap", passes="GPUs have their full power limit")
def power_limit(run: Context, domain: Domain) -> CheckOutput:
    """Each GPU and board may draw its default power, or what the site's `gpu_power_cap_watts` says."""
    yield from read(run, GPU_QUERY, domain).gaps
    cap = run.plan.site.gpu_power_cap_watts
    limits = yield from _each(run, domain, "the GPUs' power limit", lambda gpu: _watts(gpu.settings.power))
    common = usual(watts for watts, _ in limits.values())
    for where, (watts, default) in limits.items():
        due = min(cap or default, default)
        if watts < due - _ROUNDING_WATTS:
            yield _under(Status.FAIL, where, "power limit", watts, due, "W", "the site's" if cap else "its default of")
        elif watts != common and common > due - _ROUNDING_WATTS:
            yield Finding(Status.WARN, where, f"its power limit is {watts:,g} W, where the others have {common:,g}")
        elif cap:
            yield Finding(Status.PASS, where, "", watts, due, "W")
        else:
            name = run.plan.criteria.power_limit_for(gpus_of(run, domain)[where].device_id)
            yield at_least(watts, run.plan.limit(name), where, "its power limit")
    boards = yield from _each(run, domain, "the boards' power limit", lambda gpu: _watts(gpu.settings.module_power))
    common = usual(watts for watts, _ in boards.values())
    for where, (watts, default) in boards.items():
        # A site that caps power may do it at the board, so there the boards need only be alike.
        due, whose = (common, "the others'") if cap else (default, "its default of")
        if watts < due - _ROUNDING_WATTS:
            yield _under(Status.FAIL, where, "board's power limit", watts, due, "W", whose)


@domain_check("inventory.gpu-modes", WRONG_SETTING, passes="GPU modes are right: C2C on, MIG off, ECC on")
def modes(run: Context, domain: Domain) -> CheckOutput:
    """The C2C link to the CPU is on, MIG is off, and ECC will still be on after a reset."""
    yield from read(run, GPU_QUERY, domain).gaps
    for name, due, wrong in (
        ("c2c", True, "its C2C link to the CPU is off"),
        ("mig", False, "MIG is on, or will be after the next reset"),
        ("ecc_after_reset", True, "ECC will be off after the next reset"),
    ):
        what = f"the {name.partition('_')[0].upper()} mode"
        for where, mode in (yield from _each(run, domain, what, _setting(name))).items():
            yield passed(where) if mode == due else Finding(Status.FAIL, where, wrong, metric=name)


def _setting(name: str) -> Callable[[Gpu], float | None]:
    return lambda gpu: getattr(gpu.settings, name)


@domain_check("inventory.gpu-clocks", WRONG_SETTING, passes="GPUs may run at their full clocks", among_trays=True)
def clocks(run: Context, domain: Domain) -> CheckOutput:
    """Each GPU's highest clocks are the rack's and the generation's, and its application clock is not lowered."""
    yield from read(run, GPU_QUERY, domain).gaps
    for name, what in (("max_sm_mhz", "highest SM clock"), ("max_memory_mhz", "highest memory clock")):
        highest = yield from _each(run, domain, f"the {what}", _setting(name))
        common = usual(highest.values())
        for where, mhz in highest.items():
            if mhz < common:
                yield _under(Status.FAIL, where, what, mhz, common, "MHz", "the others'")
            elif name == "max_sm_mhz":
                yield at_least(mhz, run.plan.limit("inventory.sm-clock"), where, f"its {what}")
    # Newer drivers have no application clocks, so there is nothing to lower.
    for where, gpu in gpus_of(run, domain).items():
        chosen, default = gpu.settings.application_mhz, gpu.settings.default_application_mhz
        if chosen and default and chosen < default:
            yield _under(Status.WARN, where, "application clock", chosen, default, "MHz", "its default of")


@domain_check("inventory.gpu-pcie", "pcie-link", passes="GPUs have their full PCIe link", among_trays=True)
def pcie(run: Context, domain: Domain) -> CheckOutput:
    """No GPU's PCIe link is narrower or slower than the rack's, or has had to resend much."""
    yield from read(run, GPU_QUERY, domain).gaps
    widths = yield from _each(run, domain, "the GPUs' PCIe link", _setting("pcie_width"))
    gpus, common = gpus_of(run, domain), usual(widths.values())
    common_generation = usual(gpu.settings.pcie_generation or 0 for gpu in gpus.values())
    # A GB200's GPU may have one lane by design, since its traffic to the CPU goes over NVLink-C2C.
    may_be_narrow = run.plan.site.generation == "gb200" and len(set(widths.values())) == 1
    for where, width in widths.items():
        own = gpus[where].settings
        if width < common:
            yield _under(Status.FAIL, where, "PCIe width", width, common, "lanes", "the others'")
        elif own.pcie_max_width and width < own.pcie_max_width and not may_be_narrow:
            yield _under(Status.WARN, where, "PCIe width", width, own.pcie_max_width, "lanes", "a possible")
        elif own.pcie_generation and own.pcie_generation < common_generation:
            # An idle GPU may lower its link's speed to save power.
            message = f"its PCIe link is at generation {own.pcie_generation:g}, the others' at {common_generation:g}"
            yield Finding(Status.WARN, where, message)
        else:
            yield at_most(own.pcie_replays or 0, run.plan.limit("inventory.pcie-errors"), where, "its replay count")


@domain_check("inventory.memory-wear", WORN_MEMORY, passes="counts show no worn GPU memory")
def memory_wear(run: Context, domain: Domain) -> CheckOutput:
    """Few correctable ECC errors, few rows remapped for them, and a spare row left in every bank."""
    yield from read(run, GPU_QUERY, domain).gaps
    for name, limit, what in (
        ("correctable_errors", "inventory.correctable-errors", "the count of correctable ECC errors"),
        (
            "rows_remapped_for_correctable",
            "inventory.remapped-rows",
            "the count of rows remapped for correctable errors",
        ),
        ("banks_without_spares", "inventory.spare-rows", "the count of banks with no spare row"),
    ):
        for where, count in (yield from _each(run, domain, what, _setting(name))).items():
            finding = at_most(count, run.plan.limit(limit), where, what)
            yield finding if finding.status is Status.PASS else replace(finding, metric=name)


@domain_check("inventory.slowdowns", SLOWED_BEFORE, passes="GPUs count no slowdown of note")
def slowdowns(run: Context, domain: Domain) -> CheckOutput:
    """No GPU has been slowed for heat or by the power brake since its driver was loaded."""
    yield from read(run, GPU_QUERY, domain).gaps
    counted = yield from _each(run, domain, "the time of earlier slowdowns", lambda gpu: gpu.slowdown_us or None)
    for where, counters in counted.items():
        findings = (
            at_most(us / 1e6, run.plan.limit(f"inventory.{name[:2]}-slowdown"), where, f"its time in {name}")
            for name, us in counters.items()
            if us
        )
        yield max(findings, key=lambda finding: finding.status.severity, default=passed(where))


@site_check("inventory.gpu-identity", SAME_IDENTITY, passes="GPUs have a UUID of their own")
def identity(run: Context) -> CheckOutput:
    """No two GPUs have one UUID. Only the two GPUs of a board have one serial."""
    by_uuid, by_serial = defaultdict(list), defaultdict(list)
    for domain in run.plan.domains:
        yield from read(run, GPU_QUERY, domain).gaps
        uuids = yield from _each(run, domain, "the GPUs' UUID", lambda gpu: gpu.settings.uuid or None)
        gpus = gpus_of(run, domain)
        for where, uuid in uuids.items():
            by_uuid[uuid].append(where)
            by_serial[gpus[where].serial or where].append(where)
    for uuid, places in by_uuid.items():
        message = f"{len(places)} GPUs have the UUID {uuid}, among them {' and '.join(places[:2])}"
        yield from (Finding(Status.FAIL, where, message) if places[1:] else passed(where) for where in places)
    for serial, places in by_serial.items():
        if len(places) > _GPUS_PER_BOARD or len(set(map(host_of, places))) > 1:
            message = f"{len(places)} GPUs that are not on one board have the serial {serial}"
            yield from (Finding(Status.WARN, where, message) for where in places)
