"""A key that a program has renamed reads as no fault. So the keys by which faults are told must be there."""

from collections import defaultdict
from collections.abc import Iterator

from rackcheck.checks.bmc.readings import INVENTORY, STATE, TRAYS, read_bmcs
from rackcheck.checks.common.programs import GPU_QUERY, LINK_ERRORS, NICS, rail_functions
from rackcheck.checks.inventory.host import HOST
from rackcheck.checks.links.ber import ports_of
from rackcheck.model.finding import host_of
from rackcheck.model.plan import Domain
from rackcheck.model.wording import some_of
from rackcheck.sdk.check import CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import not_understood, read

Lacking = tuple[str, str, tuple[str, ...]]
"""A host, a program, and the keys that its output lacks."""


@domain_check("inventory.understood", "not-understood", passes="outputs have every key that is judged", optional=True)
def understood(run: Context, domain: Domain) -> CheckOutput:
    """Each program's output has the keys by which the other checks would tell a fault."""
    if run.plan.scope.imported:
        return
    keys: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for host, program, lacks in _lacking(run, domain):
        keys[host, program] |= dict.fromkeys(lacks)
    for (host, program), own in keys.items():
        yield not_understood(host, program, f"it has no {some_of(own)}") if own else passed(host)


def _lacking(run: Context, domain: Domain) -> Iterator[Lacking]:
    """Only of the readings that the run's other checks take."""
    due, rails = set(run.plan.scope.checks), rail_functions(run.plan)
    if "inventory.gpus" in due:
        for tray, query in read(run, GPU_QUERY, domain).values.items():
            yield from ((tray, GPU_QUERY.program, gpu.lacks) for gpu in query.gpus if not gpu.lost)
    if "inventory.host" in due:
        yield from ((tray, HOST.program, own.lacks) for tray, own in read(run, HOST, domain).values.items())
    if "nvlink.error-counters" in due:
        errors = read(run, LINK_ERRORS, domain).values
        yield from ((tray, LINK_ERRORS.program, own.lacks) for tray, own in errors.items())
    if "links.physical" in due:
        ports, _ = ports_of(run, domain)
        yield from ((host_of(where), "mlxlink", link.lacks) for (where, _), link in ports.items())
    elif "links.error-counters" in due:
        for tray, nics in read(run, NICS, domain).values.items():
            yield from ((tray, NICS.program, port.lacks) for pci, port in nics.ports.items() if pci in rails)
    if "inventory.bmc-sensors" in due:
        for probe in (STATE, INVENTORY):
            bmcs = read_bmcs(run, probe, domain, roles=TRAYS).values
            yield from ((host, probe.program, bmc.lacks) for host, bmc in bmcs.items())
