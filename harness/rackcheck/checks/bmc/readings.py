"""The steps that read a domain's BMCs, and what to say of whatever they could not read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.bmc import Role, Subject, argv_of
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain, Plan
from rackcheck.model.step import StepKind
from rackcheck.model.wording import some_of
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, Readings, read
from rackcheck.tools import redfish
from rackcheck.tools.redfish import Bmc
from rackcheck.tools.redfish_resources import name_of

LEAK_CHECK = "preflight.bmc-leak"
"""It takes the first reading, and cannot be skipped. A stored run that lacks it has read no BMC."""
IMPORTED = "redfish"
"""The name of the step that holds a domain's imported maps. It stands in for every reading."""
TRAYS = (Role.TRAY, Role.SWITCH)


def _probe(name: str, *subjects: Subject) -> Probe[Bmc]:
    return Probe(name, lambda plan: argv_of(subjects), redfish.parse, StepKind.BMCS, slow=2, program="the BMC")


STATE = _probe("bmc-state", Subject.LEAKS, Subject.EVENTS)
"""Read at each start and resume, and after each phase's load."""
INVENTORY = _probe("bmc-inventory", Subject.INVENTORY)
WATCH = _probe("bmc-watch", Subject.LEAKS)


def role_of(plan: Plan, host: str) -> Role:
    rack = plan.site.rack_of.get(host)
    return Role.SHELF if rack is None else Role.SWITCH if host in rack.switch_trays else Role.TRAY


def hosts_with_bmc(run: Context, domain: Domain) -> tuple[str, ...]:
    """The domain's trays, switch trays and power shelves whose BMC the site lists, or whose map was imported."""
    if LEAK_CHECK not in run.plan.scope.checks:
        return ()
    listed = (host for rack in run.plan.site.racks if rack.name in domain.racks for host in rack.controllers)
    imported = (host for record in run.evidence.attempts(f"{domain.name}/{IMPORTED}") for host in record.step.hosts)
    return tuple(dict.fromkeys((*listed, *imported)))


def read_bmcs(
    run: Context, probe: Probe[Bmc], domain: Domain, label: str = "", roles: Sequence[Role] = tuple(Role)
) -> Readings[Bmc]:
    """What the BMCs in these roles say. The step asks all the domain's, so that the checks share it."""
    if run.plan.scope.imported:
        probe, label = replace(probe, name=IMPORTED), ""
    readings = read(run, probe, domain, label, hosts_with_bmc(run, domain))
    return Readings(
        {host: bmc for host, bmc in readings.values.items() if role_of(run.plan, host) in roles},
        [
            replace(gap, cause="bmc-unreachable") if gap.cause == "unreachable" else gap
            for gap in readings.gaps
            if role_of(run.plan, gap.where) in roles
        ],
    )


def visit_label(visit: int) -> str:
    return f"-visit-{visit}" if visit > 1 else ""


def stored_state(run: Context, domain: Domain, label: str) -> dict[str, Bmc]:
    """What an earlier `STATE` reading holds, even one that was cut short. It is too late to ask again for the rest."""
    found: dict[str, Bmc] = {}
    for record in run.evidence.attempts(f"{domain.name}/{STATE.name}{label}"):
        parsed = run.evidence.parsed(record, redfish.parse)
        found |= {host: each.value for host, each in parsed.items() if not each.value.problems}
        if any(detector.is_wet for each in parsed.values() for detector in each.value.detectors):
            run.cite(record)
    return found


def unanswered(host: str, bmc: Bmc, pattern: str) -> list[Finding]:
    """An error, if the BMC failed to give a resource whose path fits the pattern. A 404 is an answer."""
    failed = [each for each in bmc.unread if not each.is_absent and re.fullmatch(pattern, each.path)]
    if not failed:
        return []
    more = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
    message = f"its BMC did not give {failed[0].path:.200}{more} ({failed[0].reason})"
    return [Finding(Status.ERROR, host, message, cause="bmc-unreachable")]


def not_served(bmc: Bmc, pattern: str) -> list[str]:
    """The ids of the resources that the BMC lists, and then says it does not have."""
    paths = (each.path for each in bmc.unread if each.is_absent and re.fullmatch(pattern, each.path))
    return [name_of(path) for path in paths]


def untested(domain: Domain, what: str, reason: str, names: Mapping[str, Iterable[str]]) -> Iterator[Untested]:
    """One line for all the hosts that lack the same things. `names` gives those of each host."""
    alike = defaultdict(list)
    for host, own in names.items():
        alike[tuple(own)].append(host)
    for own, same in alike.items():
        if own:
            yield Untested(f"{what} of {hosts.fold(same)}: {some_of(own)}", reason, domain.racks)
