"""The trays answer, and the programs that the run will need are there."""

from functools import partial

from harness.checks.common.probes import IDENTITY
from harness.checks.common.programs import NVIDIA_SMI
from harness.model import hosts
from harness.model.finding import Finding, Status
from harness.model.plan import Domain, Plan
from harness.sdk.check import CheckOutput, domain_check
from harness.sdk.context import Context
from harness.sdk.declared import check
from harness.sdk.limits import passed
from harness.sdk.measuring import Measuring
from harness.sdk.readings import Probe, read
from harness.tools import system


def programs_due(run: Context, in_container: bool) -> dict[str, str]:
    """The key under [tools] of each program that the due checks declare, on the host or in the container."""
    declared = (tool for name in run.plan.scope.checks for tool in run.registry.checks[name].tools)
    tools = (tool for tool in (NVIDIA_SMI, *declared) if tool.in_container == in_container)
    return {tool.program(run.plan.site): tool.key for tool in tools}


def _find_argv(programs: tuple[str, ...], plan: Plan) -> tuple[str, ...]:
    return system.find_argv(programs)


@check("preflight.reach", cause="unreachable", passes="trays answer")
def reach(measuring: Measuring, tray: str) -> Finding:
    """Every tray answers, over SSH or through srun, under a host name of its own."""
    name = measuring.read(IDENTITY, tray).hostname
    names = [hosts.short(identity.hostname) for identity in measuring.read_all(IDENTITY).values()]
    if names.count(hosts.short(name)) > 1:
        message = f"several trays call themselves {name}; the test programs pick GPUs by host name"
        return Finding(Status.ERROR, tray, message, cause="host-names")
    return passed(tray)


@domain_check("preflight.tools", "tool-missing", passes="programs were found, counted on each tray")
def tools(run: Context, domain: Domain) -> CheckOutput:
    """The programs that load the racks are on every tray, or in the site's container."""
    for name, in_container, trays in (("programs", False, domain.trays), ("load-programs", True, run.held_in(domain))):
        programs = programs_due(run, in_container)
        argv = partial(_find_argv, tuple(programs))
        probe = Probe(name, argv, system.parse_found, in_container=in_container, slow=10 if in_container else 1)
        found = read(run, probe, domain, hosts=trays if programs else ())
        yield from found.gaps
        for tray, there in found.values.items():
            for program, key in programs.items():
                own = any(key == table.name for table in run.plan.site.checks)
                setting = f"the command of {key}" if own else f"tools.{key}"
                fix = f"{program} was not found; install it, or set {setting} in the site file to its path"
                yield passed(tray) if program in there.found else Finding(Status.ERROR, tray, fix, tool=program)
