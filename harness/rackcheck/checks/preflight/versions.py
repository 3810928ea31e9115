"""Which version of each program the site has, for the report and for output that is not understood."""

from rackcheck.model.artifacts import ProgramVersion
from rackcheck.model.plan import Domain, Plan
from rackcheck.sdk.check import CheckOutput, CheckStage, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, read
from rackcheck.tools import versions

_USED_BY = {
    "dcgmi": "preflight.burn",
    "ib_write_bw": "links.bandwidth",
    "mlxlink": "links.physical",
    "ibnetdiscover": "links.rails",
    "lldpctl": "links.rails",
    "nvme": "inventory.drive-health",
    "chronyc": "inventory.clock",
    "dmesg": "inventory.xids",
}
_PRINTING_THEIR_OWN = ("gpu-query", "imex", "testcases", "mpi-all_reduce", "pytorch")


def _argv(plan: Plan) -> tuple[str, ...]:
    return versions.argv(
        plan.site, ["sysfs", *(name for name, check in _USED_BY.items() if check in plan.scope.checks)]
    )


_ASKED = Probe("versions", _argv, versions.parse, slow=4, on_host=True)


@domain_check("preflight.versions", "not-measured", optional=True, stage=CheckStage.AFTER_READINGS)
def program_versions(run: Context, domain: Domain) -> CheckOutput:
    """The version of each program is noted, from one tray. Nothing is judged by it."""
    if run.plan.scope.imported:
        return
    silent = {each.where for each in run.found(domain) if each.cause == "unreachable"}
    answering = tuple(tray for tray in domain.trays if tray not in silent and tray not in run.busy)
    asked = read(run, _ASKED, domain, hosts=answering[:1] if domain.name not in silent else ())
    found = list(asked.values.values())
    for name in _PRINTING_THEIR_OWN:
        for record in run.evidence.attempts(f"{domain.name}/{name}")[:1]:
            found += [each.value for each in run.evidence.parsed(record, versions.printed_in).values()][:1]
    for each in found:
        yield from (ProgramVersion(name, version, domain.racks) for name, version in each.by_program.items())
