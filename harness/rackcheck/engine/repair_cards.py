"""Adds to each punch-list item what a technician needs: the far end, the cables to move, and the retest's cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from rackcheck.engine.catalogue import catalogue_for
from rackcheck.engine.earlier_failures import ledger_of_run
from rackcheck.engine.evaluator import Evaluator
from rackcheck.engine.planner import rack_hours
from rackcheck.ledger import parts
from rackcheck.ledger.events import events_of
from rackcheck.ledger.ledger import presumed
from rackcheck.ledger.retest_scope import debt_of
from rackcheck.model.artifacts import Artifact, Asset, Cable, FarEnd
from rackcheck.model.finding import CableMove, Diagnosis, Finding, Phase, Place, RetestCost, Status, host_of
from rackcheck.model.plan import Owed, Plan
from rackcheck.model.results import Results
from rackcheck.model.site import FABRIC
from rackcheck.model.step import Record

_CABLING = ("rail-crossed", "miscabled", "port-order")
_DEAD_OR_SLOW = ("nvlink-down", "nvlink-slow")
_CABLING_STEPS = ("ibnetdiscover", "lldp")
_PORTS_NAMED = 6


def complete(
    plan: Plan,
    items: Sequence[Diagnosis],
    findings: Sequence[Finding],
    artifacts: Sequence[Artifact],
    parent_assets: Mapping[str, Asset],
    records: Iterable[Record],
) -> tuple[Diagnosis, ...]:
    if not items:
        return ()
    ends: dict[str, list[FarEnd]] = defaultdict(list)
    cables: dict[str, list[Cable]] = defaultdict(list)
    for each in artifacts:
        if isinstance(each, FarEnd):
            ends[each.where].append(each)
        elif isinstance(each, Cable) and each.status not in (Status.PASS, Status.SKIPPED):
            cables[each.where.partition(" ")[0]].append(each)
    of_links: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in (each for each in findings if each.cause in (*_DEAD_OR_SLOW, "switch-port")):
        of_links[finding.racks or ()].append(finding)
    identified = {each.where for each in artifacts if isinstance(each, Asset) and each.identity}
    dumps = [record for record in records if record.step.ref.name in _CABLING_STEPS]
    earlier = _earlier_serials(plan, parent_assets)

    def completed(item: Diagnosis) -> Diagnosis:
        place, own = Place.of(item.part), [findings[index] for index in item.findings]
        if item.code in _CABLING:
            return replace(item, moves=_moves(own, cables), evidence=_naming_leaves(plan, item, dumps) or item.evidence)
        if item.code in _DEAD_OR_SLOW and place.gpu is not None:
            item = replace(item, far_end=_switch_ports(item, of_links[own[0].racks or ()]))
        elif place.nic is not None:
            item = replace(item, far_end=_leaf_ports(plan, place, ends))
        device = str(place.device)
        if place.gpu is not None and device not in identified and device in earlier:
            item = replace(item, position=f"{item.position}, last known serial {earlier[device]}")
        return item

    return tuple(map(completed, items))


def _earlier_serials(plan: Plan, parent_assets: Mapping[str, Asset]) -> dict[str, str]:
    """The serials that a nightly run's baseline, the ledger's parts or a retest's parent had."""
    of_baseline = {
        f"{host}/{name.removesuffix(' serial')}": value
        for host, own in plan.earlier.configuration.items()
        for name, value in own.items()
        if name.endswith(" serial")
    }
    return of_baseline | {
        each.where: each.serial for each in (*parent_assets.values(), *plan.earlier.parts) if each.serial
    }


def _naming_leaves(plan: Plan, item: Diagnosis, dumps: Iterable[Record]) -> tuple[str, ...]:
    """The output that shows the cabling. A tray's other readings name no leaf."""
    scopes = {FABRIC, *(plan.domain_of[rack].name for rack in item.racks)}
    return tuple(path for record in dumps if record.step.ref.scope.members[0] in scopes for path in record.files)


def _moves(findings: Iterable[Finding], cables: Mapping[str, list[Cable]]) -> tuple[CableMove, ...]:
    """A tray may have one item for its wrong cables, and another that only warns."""
    ends = dict.fromkeys(
        (host_of(each.where), each.status is Status.WARN) for each in findings if each.cause in _CABLING
    )
    return tuple(
        CableMove(cable.where, cable.found, cable.expected)
        for host, warns in ends
        for cable in cables.get(host, ())
        if (cable.status is Status.WARN) == warns
    )


def _switch_ports(item: Diagnosis, of_rack: Sequence[Finding]) -> str:
    """No tool maps a GPU's link to a switch port. The ports that are down in the same rack are all that is known."""
    ports = list(dict.fromkeys(each.where for each in of_rack if each.cause == "switch-port" and "/" in each.where))
    named = "; ".join(port.replace("/", " port ") for port in ports[:_PORTS_NAMED])
    if len(ports) > _PORTS_NAMED:
        named += f"; and {len(ports) - _PORTS_NAMED} more"
    links = {each.where for each in of_rack if each.cause in _DEAD_OR_SLOW}
    if len(ports) == 1 and links == {item.part}:
        return f"{named}, the rack's only switch port that is not up at rate"
    return named and f"probably among the rack's switch ports that are not up at rate: {named}"


def _leaf_ports(plan: Plan, nic: Place, ends: Mapping[str, list[FarEnd]]) -> str:
    if seen := ends.get(str(nic.device)):
        return "; ".join(f"{each.switch} port {each.port}" for each in seen)
    rack = plan.site.rack_of.get(nic.members[0])
    others = [each.switch for tray in (rack.trays if rack else ()) for each in ends.get(f"{tray}/{nic.inside[0]}", ())]
    if len(set(others)) == 1:
        return f"probably {others[0]}, which the rack's other trays use for this rail; its own link was not seen"
    return ""


def with_costs(plan: Plan, results: Results, foresee: Callable[[Plan], Evaluator]) -> Results:
    """`foresee` gives the dry run of a retest's plan."""
    if plan.scope.imported or all(item.status.good for item in results.diagnoses):
        return results
    catalogue = catalogue_for(plan.site)
    cost_of = _in_service(plan) if plan.policy.in_service else _owed(plan, results, foresee)
    items = (
        item if item.status.good else replace(item, repair=catalogue.usual_repair(item).kind, cost=cost_of(item))
        for item in results.diagnoses
    )
    return replace(results, diagnoses=tuple(items))


def _in_service(plan: Plan) -> Callable[[Diagnosis], RetestCost]:
    """The retest cost of a fault from a nightly run: the phases that its repair disturbs."""
    catalogue = catalogue_for(plan.site)

    def cost_of(item: Diagnosis) -> RetestCost:
        change = parts.with_cost(presumed(catalogue.usual_repair(item)), plan.criteria, plan.soak_hours)
        return RetestCost(change.phases, round(change.soak_hours, 3))

    return cost_of


def _owed(plan: Plan, results: Results, foresee: Callable[[Plan], Evaluator]) -> Callable[[Diagnosis], RetestCost]:
    events = events_of(results, plan.site, catalogue_for(plan.site))
    debt = debt_of(ledger_of_run(plan, events), plan, events, ())
    # Racks that owe the same take as long, so two of them stand for a site of any size.
    sample = plan.domains[:2]
    racks = tuple(rack for domain in sample for rack in domain.racks)

    @cache
    def hours(phases: tuple[Phase, ...], soak_hours: float) -> float:
        owed = Owed(tuple((sample[0].name, phase) for phase in phases), {sample[0].name: soak_hours})
        retest = replace(plan, scope=replace(plan.scope, racks=racks, owed=owed, repairs=()))
        return round(rack_hours(retest, foresee(retest))[sample[0].name], 2)

    def cost_of(item: Diagnosis) -> RetestCost:
        names = {plan.domain_of[rack].name for rack in item.racks} & debt.soak_hours.keys()
        names = names or {domain.name for domain in parts.domains_at(item.part, plan.domains)}
        phases = tuple(phase for phase in Phase if any((name, phase) in debt.reasons for name in names))
        soak_hours = max(debt.soak_hours[name] for name in names)
        return RetestCost(phases, round(soak_hours, 3), hours(phases, soak_hours))

    return cost_of
