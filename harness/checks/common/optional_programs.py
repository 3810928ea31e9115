"""The nccl-tests programs besides all_reduce_perf and alltoall_perf. The other tests run without them."""

from harness.model.plan import Domain, Plan
from harness.sdk.context import Context
from harness.sdk.lacks import Lack
from harness.sdk.readings import Probe, read
from harness.tools import nccl, system
from harness.tools.nccl import REQUIRED, Collective


def _find_argv(plan: Plan) -> tuple[str, ...]:
    return system.find_argv(tuple(nccl.program(plan.site, each) for each in Collective if each not in REQUIRED))


_FIND = Probe("optional-programs", _find_argv, system.parse_found, in_container=True, slow=10)


def not_installed(collective: Collective, run: Context, domain: Domain) -> list[Lack]:
    """What a domain lacks if no tray has the program. One that the site names, or has on some trays, is expected."""
    key, program = f"{collective}_perf", nccl.program(run.plan.site, collective)
    if collective in REQUIRED or run.plan.site.tools.path_of(key):
        return []
    trays = read(run, _FIND, domain, hosts=run.held_in(domain)).values
    if not trays or any(program in own.found for own in trays.values()):
        return []
    pattern = f"*.{collective.replace('_', '-')}"
    return [Lack(collective, f"{program} was not found", f"install it, or set tools.{key}", (pattern,), "no-nccl-test")]
