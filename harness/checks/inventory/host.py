"""Each tray's CPUs, memory, operating system and clock."""

from dataclasses import replace

from harness.checks.common.alike import given, usual
from harness.checks.inventory.versions import agree
from harness.model.criteria import RepairKind
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.model.wording import amount
from harness.sdk.cause import Cause
from harness.sdk.check import CheckOutput, Requires, domain_check
from harness.sdk.context import Context
from harness.sdk.declared import check
from harness.sdk.lacks import Lack
from harness.sdk.limits import at_least, at_most, passed
from harness.sdk.measuring import Measuring
from harness.sdk.readings import Probe, read
from harness.tools import chrony, host

HOST = Probe("host", lambda plan: host.argv(), host.parse, on_host=True)
_CLOCK = Probe("clock", lambda plan: chrony.argv(plan.site), chrony.parse, on_host=True)

UNLIKE_HOST = Cause(
    "Tray's CPUs or memory are not all there",
    "Compare its boot settings with a healthy tray's, and power-cycle it; then replace it.",
    RepairKind.TRAY,
    code="host-resources",
)
CLOCK_OFF = Cause("Clock is off", "Give chronyd a time source that it can reach.", code="clock")


@domain_check("inventory.host", UNLIKE_HOST, passes="counts of CPUs, NUMA nodes and memory are the rack's")
def resources(run: Context, domain: Domain) -> CheckOutput:
    """Each tray has the CPUs, NUMA nodes and memory that the others have, and that the generation has."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    for name, what, unit, floor in (
        ("cpus", "the count of CPUs", "CPUs", "inventory.host-cpus"),
        ("numa_nodes", "the count of NUMA nodes", "nodes", None),
        ("memory_gib", "host memory", "GiB", "inventory.host-memory"),
    ):
        values = yield from given(
            domain, what, "sysfs", {tray: getattr(own, name) for tray, own in trays.values.items()}
        )
        common = usual(values.values())
        allowance = common * (run.plan.limit("inventory.host-memory-spread").fail or 0) / 100 if unit == "GiB" else 0
        for tray, value in values.items():
            if abs(value - common) > allowance:
                message = f"{what} is {amount(value, unit)}, where the others have {amount(common, unit)}"
                status = Status.FAIL if value < common else Status.WARN
                yield Finding(status, tray, message, value, common, unit, metric=name)
            else:
                yield at_least(value, run.plan.limit(floor), tray, what) if floor else passed(tray)


@domain_check(
    "inventory.host-software",
    "version-skew",
    passes="trays run the same kernel and OS",
    requires=[Requires.HOST_PROGRAMS],
)
def software(run: Context, domain: Domain) -> CheckOutput:
    """Every tray runs the same kernel and the same release of its operating system."""
    trays = read(run, HOST, domain)
    yield from trays.gaps
    named = {tray: {"kernel": own.kernel, "OS": own.os} for tray, own in trays.values.items()}
    yield from agree({tray: {name: text for name, text in own.items() if text} for tray, own in named.items()}, {})


def _no_chrony(run: Context, domain: Domain) -> list[Lack]:
    clocks = [next(iter(own.sections.values())) for own in read(run, _CLOCK, domain).values.values()]
    if not clocks or any(own.value for own in clocks):
        return []
    reason, fix = f"chronyc gave no reading ({clocks[0].last_words})", "run chrony, or set tools.chronyc"
    return [Lack("the trays' clocks", reason, fix, ("inventory.clock",), "no-chrony")]


@check(
    "inventory.clock", cause=CLOCK_OFF, passes="trays keep time", lacks=_no_chrony, requires=[Requires.HOST_PROGRAMS]
)
def clock(measuring: Measuring, tray: str) -> Finding:
    """Each tray's clock follows its time source, so that the trays' logs can be read side by side."""
    printed = next(iter(measuring.read(_CLOCK, tray).sections.values()))
    if printed.value is None:
        return Finding(Status.WARN, tray, f"chronyc reads the other trays' clocks, but here: {printed.last_words}")
    if not printed.value.synchronised:
        return Finding(Status.WARN, tray, "its clock follows no time source")
    finding = at_most(abs(printed.value.offset_s), measuring.plan.limit("inventory.clock-offset"), tray, "its offset")
    return replace(finding, metric="offset")
