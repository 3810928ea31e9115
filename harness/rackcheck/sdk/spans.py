"""Which racks a job between racks runs on: pairs, units or the site."""

import hashlib
from collections.abc import Collection, Sequence
from enum import StrEnum

from rackcheck.model.finding import Place
from rackcheck.model.plan import Domain, Plan, by_unit, is_skipped
from rackcheck.model.site import FABRIC
from rackcheck.sdk.context import Context

Pair = tuple[Domain, Domain]


class Span(StrEnum):
    PAIR = "pair"
    UNIT = "unit"
    SITE = "site"


def name_of(domains: Sequence[Domain]) -> str:
    return "+".join(domain.name for domain in domains)


def in_turn(plan: Plan, domains: Sequence[Domain]) -> list[Domain]:
    """The order in which racks are paired. It is another on each night, so that in time every pair meets."""
    order = list(domains)
    if plan.policy.in_service and plan.earlier.nights_so_far:
        order.sort(key=lambda domain: hashlib.sha256(f"{plan.earlier.nights_so_far} {domain.name}".encode()).digest())
    return order


def failed_pairs(plan: Plan, check: str, fit: Sequence[Domain]) -> list[Pair]:
    """In a nightly run: the pairs whose failure is still open, and that can meet again."""
    by_name = {domain.name: domain for domain in fit}
    failures = [each for each in plan.earlier.failures if each.stands and plan.policy.in_service]
    places = {Place.of(f.where).members for each in failures for f in each.findings if check in (f.check, f.metric)}
    return [
        (by_name[own[0]], by_name[own[1]]) for own in sorted(places) if len(own) == 2 and set(own) <= by_name.keys()
    ]


def tests_between_racks(run: Context) -> bool:
    """A site that has no fabric yet skips the scale-out phase."""
    return not is_skipped(run.plan.site.skip, "scale-out.alltoall")


def within_units(domains: Sequence[Domain], partners: Sequence[Domain]) -> list[Pair]:
    """Pairs each domain with another of its unit. One left over takes a partner, or a second turn with another."""
    pairs: list[Pair] = []
    alone = []
    for members in by_unit(domains).values():
        pairs += zip(members[::2], members[1::2], strict=False)
        if len(members) % 2:
            near = [other for other in (*partners, *members[:-1]) if other.unit == members[0].unit]
            if near:
                pairs.append((near[0], members[-1]))
            if not near:
                alone.append(members[-1])
    pairs += zip(alone[::2], alone[1::2], strict=False)
    if len(alone) % 2 and (others := [other for other in (*partners, *domains) if other != alone[-1]]):
        pairs.append((min(others, key=lambda other: sum(other in pair for pair in pairs)), alone[-1]))
    return pairs


def covered_units(plan: Plan) -> dict[str, list[Domain]]:
    """The units whose every rack is in the run, under test or as a partner."""
    present = {*plan.domains, *plan.partners}
    return {unit: members for unit, members in by_unit(plan.all_domains).items() if present.issuperset(members)}


def _whole_groups(plan: Plan, span: Span) -> dict[str, list[Domain]]:
    """The units, or the site, that the run has whole and that have more than one rack."""
    groups = covered_units(plan)
    if span is Span.SITE:
        every = [domain for members in groups.values() for domain in members]
        groups = {FABRIC: list(plan.all_domains)} if len(every) == len(plan.all_domains) else {}
    return {name: members for name, members in groups.items() if len(members) > 1}


Groups = dict[str, list[Domain]]


def groups_of(plan: Plan, span: Span, due: Sequence[Domain], unfit: Collection[Domain]) -> tuple[Groups, Groups]:
    """By name: the groups to run on, and the unfit racks of each group that is held back."""
    if span is Span.PAIR:
        partners = [each for each in (*plan.domains, *plan.partners) if each not in due]
        groups = {name_of(pair): list(pair) for pair in within_units(due, partners)}
    else:
        groups = {name: own for name, own in _whole_groups(plan, span).items() if not set(own).isdisjoint(due)}
    held_back = {name: bad for name, own in groups.items() if (bad := [each for each in own if each in unfit])}
    return {name: own for name, own in groups.items() if name not in held_back}, held_back


def domains_named(plan: Plan, where: str) -> list[Domain]:
    """Those of a pair, a unit or the site."""
    names = set(Place.of(where).members)
    return [each for each in plan.all_domains if names & {each.name, each.unit, FABRIC}]
