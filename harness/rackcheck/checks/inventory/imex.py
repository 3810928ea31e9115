"""IMEX, without which GPUs on different trays cannot map each other's memory.

Some sites run it all the time, with one rack's trays in its list. Others start it in each job's prolog, with all the
job's trays in its list, so that an idle tray has none.
"""

from collections import Counter
from collections.abc import Iterator

from rackcheck.checks.common.programs import IDENTITY, IMEX, JOB_STEP
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, Requires, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import commonest, passed
from rackcheck.sdk.readings import Readings, read
from rackcheck.tools.imex import MEANINGS, Imex

_IN_JOB = "-in-job"


def _members(views: Readings[Imex]) -> frozenset[str]:
    """The node list of most of the trays on which IMEX is running."""
    running = (view for view in views.values.values() if "READY" in view.states)
    return commonest(frozenset(view.addresses) for view in running) or frozenset()


def _trays_by_address(run: Context, domain: Domain, members: frozenset[str]) -> dict[str, str]:
    identities = read(run, IDENTITY, domain).values
    trays = {address: tray for tray, identity in identities.items() for address in identity.addresses}
    trays |= {hosts.short(tray): tray for tray in domain.trays}
    return {address: tray for address in members if (tray := trays.get(address) or trays.get(hosts.short(address)))}


def _lists_the_domain(run: Context, domain: Domain, members: frozenset[str]) -> bool:
    known = read(run, IDENTITY, domain).values.keys()
    return len(members) >= len(domain.trays) and known <= set(_trays_by_address(run, domain, members).values())


@domain_check(
    "inventory.imex",
    "imex",
    passes="trays are in one IMEX domain, all ready and connected",
    requires=[Requires.IMEX_DAEMON],
)
def imex(run: Context, domain: Domain) -> CheckOutput:
    """IMEX lists every tray of the domain, each is ready, and every connection between them is up."""
    views = read(run, IMEX, domain)
    answered = not any(gap.status is Status.SKIPPED for gap in views.gaps)
    if answered and not _lists_the_domain(run, domain, _members(views)) and not run.plan.scope.imported:
        if run.plan.uses_slurm and (run.holds(domain) or run.evidence.attempts(f"{domain.name}/imex{_IN_JOB}")):
            views = _in_job(run, domain) or views
        elif run.plan.uses_slurm or not _members(views):
            yield from (gap for gap in views.gaps if gap.cause in ("tool-missing", "needs-root", "damaged-evidence"))
            yield Untested("IMEX", "no job holds the whole rack, and IMEX is not running across it", domain.racks)
            return
    yield from views.gaps
    yield from dict.fromkeys(_judge(run, domain, views)) or (passed(tray) for tray in views.values)


def _in_job(run: Context, domain: Domain) -> Readings[Imex] | None:
    """The trays' views once a step has run, since a prolog runs only before a job's first step."""
    if any(gap.status is Status.SKIPPED for gap in read(run, JOB_STEP, domain).gaps):
        return None
    views = read(run, IMEX, domain, _IN_JOB)
    return None if any(gap.status is Status.SKIPPED for gap in views.gaps) else views


def _judge(run: Context, domain: Domain, views: Readings[Imex]) -> Iterator[Finding]:
    members = _members(views) or commonest(frozenset(view.addresses) for view in views.values.values()) or frozenset()
    named, identities = _trays_by_address(run, domain, members), read(run, IDENTITY, domain).values
    if 0 < len(members) < len(domain.trays):
        message = f"IMEX lists {len(members)} nodes, and the domain has {len(domain.trays)} trays"
        yield Finding(Status.FAIL, domain.name, message, len(members), len(domain.trays), "nodes")
    for tray, view in views.values.items():
        if frozenset(view.addresses) != members:
            yield Finding(Status.FAIL, tray, "its IMEX node list differs from the other trays'")
        elif tray in identities and tray not in named.values():
            yield Finding(Status.FAIL, tray, "none of its addresses is in the IMEX node list")
        else:
            yield from _faults(view, named, domain)


def _faults(view: Imex, named: dict[str, str], domain: Domain) -> Iterator[Finding]:
    def blame(node: int, message: str) -> Finding:
        address = view.addresses[node]
        return Finding(Status.FAIL, named.get(address, domain.name), f"IMEX node {address} {message}")

    # Nodes of other racks are theirs to answer for. They can be told only when every tray of this one is known.
    all_known = set(named.values()) == set(domain.trays)
    own = {node for node, address in enumerate(view.addresses) if address in named or not all_known}
    unready = {node for node in own if view.states[node] != "READY"}
    yield from (blame(node, f"is {view.states[node]}") for node in sorted(unready))
    ready = own - unready
    broken = [link for link in view.broken if ready.issuperset(link[:2])]
    if not unready and not broken and len(own) == len(view.addresses) and view.domain_state != "UP":
        yield Finding(Status.FAIL, domain.name, f"the IMEX domain is {view.domain_state}")
    while broken:
        [(node, _)] = Counter(node for link in broken for node in link[:2]).most_common(1)
        cell = next(link[2] for link in broken if node in link[:2])
        yield blame(node, f"has connections that are not up: {MEANINGS.get(cell, cell)}")
        broken = [link for link in broken if node not in link[:2]]


@domain_check("inventory.imex-channel", "imex-channel", passes="trays have an IMEX channel device")
def channel(run: Context, domain: Domain) -> CheckOutput:
    """There is a device under /dev/nvidia-caps-imex-channels, on the host or inside a step."""
    identities = read(run, IDENTITY, domain)
    yield from identities.gaps
    counts = {tray: identity.imex_channels for tray, identity in identities.values.items()}
    # Under Slurm's switch/nvidia_imex the host's folder is empty, and only a step has a channel.
    if counts and not any(counts.values()):
        in_step = read(run, JOB_STEP, domain, hosts=run.held_in(domain) if run.plan.uses_slurm else ())
        yield from in_step.gaps
        counts = {tray: step.imex_channels for tray, step in in_step.values.items()}
        if not counts and not in_step.gaps:
            yield Untested("IMEX channels", "the hosts have none, and no job holds the rack to look in", domain.racks)
    for tray, count in counts.items():
        message = "there is no device under /dev/nvidia-caps-imex-channels"
        yield passed(tray) if count else Finding(Status.ERROR, tray, message)
