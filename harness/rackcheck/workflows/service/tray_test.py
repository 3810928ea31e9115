"""Tests the repaired trays of racks that are in service, beside idle trays, and touches no busy one."""

from collections.abc import Sequence
from dataclasses import replace

from rackcheck.engine.catalogue import registry_for
from rackcheck.engine.planner import Options
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.standing import Standing, standings
from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.finding import host_of
from rackcheck.model.plan import Plan
from rackcheck.model.profile import Profile
from rackcheck.schedulers import scheduler_of
from rackcheck.schedulers.interface import ListedTray, TrayState
from rackcheck.sim import system
from rackcheck.sim.world import Call, World
from rackcheck.store.history import History
from rackcheck.store.settings import SiteFile
from rackcheck.tools import slurm
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.run.launchers import Access
from rackcheck.workflows.run.plan import plan_for
from rackcheck.workflows.run.retest_plan import stated_repairs
from rackcheck.workflows.service.drain import is_our_drain, scheduler_link
from rackcheck.workflows.site import baselines

_PARTNERS = 2
"""With three trays, a comparison can tell which is the slow one."""


def plan_tray_test(
    site: SiteFile,
    history: History,
    ledger: Ledger,
    racks: Sequence[str],
    repairs: Sequence[str],
    nodes: Sequence[str],
    access: Access,
    observer: Observer,
    takes_drained: bool,
) -> Plan | None:
    """None if no tray of these racks is due. Those that are named come alone; otherwise every tray that is due does."""
    flagged = [rack for rack in site.site.racks if rack.name in racks and rack.in_service]
    if not flagged and not nodes:
        return None
    by_name = {each.name: each for each in standings(ledger)[0]}
    for rack in (rack for rack in flagged if not by_name[rack.name].in_service):
        raise InputError(f"racks: {rack.name} is in_service, and has no signed acceptance; remove the key until it has")
    trays = [tray for rack in flagged for tray in rack.trays]
    if strangers := [tray for tray in nodes if tray not in trays]:
        raise InputError(f"--nodes: {strangers[0]} is no tray of a rack that is in_service; leave out --nodes")
    whole = plan_for(site, Options(), history.last_ended())
    stated, listed = stated_repairs(whole, repairs), _listing(whole, site, access)
    named = {*nodes, *(host_of(repair.part) for repair in stated)}
    due = named or {place for rack in flagged for place in _due(by_name[rack.name])}
    if takes_drained and not named:
        due |= {tray for tray, own in listed.items() if is_our_drain(own)}
    tested = [tray for tray in trays if tray in due]
    if not tested:
        return None
    busy = [tray for tray in tested if tray in listed and listed[tray].state is TrayState.BUSY and not access.job]
    if busy == tested:
        raise InputError(f"{hosts.fold(busy)} runs a job, and is not touched; drain it, and retest it with --return")
    if busy:
        observer.warn(f"{hosts.fold(busy)} runs a job, so its test is still owed")
    tested = [tray for tray in tested if tray not in busy]
    idle = {tray for tray, own in listed.items() if own.state is TrayState.FREE}
    idle -= {place for standing in by_name.values() for place in _due(standing)}
    options = _with_partners(whole, tested, idle, {name for name, each in by_name.items() if each.is_accepted})
    plan = plan_for(site, options, history.last_ended())
    needs = [
        each.needs.soak_hours
        for name in plan.scope.racks
        for each in by_name[name].open_failures
        if host_of(each.item.part) in tested
    ]
    scope = replace(
        plan.scope,
        stated=tuple(repair for repair in stated if host_of(repair.part) not in busy),
        serviced=tuple(tested),
        service_hours=max([site.site.service.soak_hours, *needs]),
    )
    return baselines.with_earlier(replace(plan, scope=scope), history, ledger)


def _due(standing: Standing) -> list[str]:
    """The places that owe a test, or that have a failure which no test since their repair has answered."""
    return [*(each.part for each in standing.owed), *(host_of(each.item.part) for each in standing.unanswered)]


def _listing(plan: Plan, site: SiteFile, access: Access) -> dict[str, ListedTray]:
    trays = tuple(tray for domain in plan.domains for tray in domain.trays)
    if plan.simulated:
        query = scheduler_of(plan.site.model_copy(update={"kubernetes": None})).list_trays(trays)
        world = World(plan, registry_for(plan.site).tools)
        return query.parse(system.sinfo(world, Call(slurm.nodes_argv(trays, None), (), "")).stdout).trays
    with scheduler_link(plan, site.path, access) as link:
        return link.ask(scheduler_of(plan.site).list_trays(trays)).trays


def _with_partners(whole: Plan, tested: Sequence[str], idle: set[str], accepted: set[str]) -> Options:
    """A tray that is alone in its rack borrows trays of another rack, for its NICs."""
    trays, lone = list(tested), []
    domains = list(dict.fromkeys(whole.domain_of[tray] for tray in tested))
    for domain in domains:
        beside = [tray for tray in domain.trays if tray in idle and tray not in tested][:_PARTNERS]
        trays += beside
        if len(set(trays).intersection(domain.trays)) == 1:
            lone.append(domain)
    others = [each for each in whole.domains if each not in domains and accepted.issuperset(each.racks)]
    others.sort(key=lambda each: all(each.unit != own.unit for own in lone))
    borrowed = [tray for domain in others for tray in domain.trays if tray in idle][: _PARTNERS if lone else 0]
    partners = list(dict.fromkeys(whole.site.rack_of[tray].name for tray in borrowed))
    return Options(Profile.SERVICE, trays=[*trays, *borrowed], partners=partners)
