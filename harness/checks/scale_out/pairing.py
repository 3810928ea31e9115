"""Chooses pairs of domains so that they run side by side, in a few turns whatever their number."""

from collections.abc import Sequence
from itertools import count

from harness.model.plan import Domain, by_unit

Pair = tuple[Domain, Domain]


def name_of(domains: Sequence[Domain]) -> str:
    return "+".join(domain.name for domain in domains)


def trays_of(domains: Sequence[Domain]) -> tuple[str, ...]:
    """The trays of a pair in rack order, as many of each as the shorter has, so that every GPU has a twin."""
    fewest = min(len(domain.trays) for domain in domains)
    return tuple(tray for domain in domains for tray in domain.trays[:fewest])


def within_units(domains: Sequence[Domain], partners: Sequence[Domain]) -> list[Pair]:
    """Pairs each domain with another of its unit. One left over takes a partner, or a second turn with another."""
    pairs: list[Pair] = []
    alone = []
    for members in by_unit(domains).values():
        pairs += zip(members[::2], members[1::2], strict=False)
        if len(members) % 2:
            near = [other for other in (*partners, *members[:-1]) if other.unit == members[0].unit]
            pairs += [(near[0], members[-1])] if near else []
            alone += [] if near else [members[-1]]
    pairs += zip(alone[::2], alone[1::2], strict=False)
    if len(alone) % 2 and (others := [other for other in (*partners, *domains) if other != alone[-1]]):
        pairs.append((min(others, key=lambda other: sum(other in pair for pair in pairs)), alone[-1]))
    return pairs


def across_units(domains: Sequence[Domain]) -> list[Pair]:
    """Pairs half of each unit with the next unit and half with the one before, so that a slow unit shows twice."""
    units = list(by_unit(domains).values())
    pairs: dict[frozenset[Domain], Pair] = {}
    for unit, following in zip(units, units[1:] + units[:1], strict=True) if len(units) > 1 else ():
        for pair in zip(unit[len(unit) // 2 :], following[: max(len(following) // 2, 1)], strict=False):
            pairs.setdefault(frozenset(pair), pair)
    return _turn_by_turn(list(pairs.values()))


def _turn_by_turn(pairs: list[Pair]) -> list[Pair]:
    """The pairs that can run together first. Units of one rack make a ring, in which each would wait for the last."""
    turns: dict[Pair, int] = {}
    for pair in pairs:
        taken = {turn for other, turn in turns.items() if not set(other).isdisjoint(pair)}
        turns[pair] = next(turn for turn in count() if turn not in taken)
    return sorted(pairs, key=turns.__getitem__)


def new_partners(domains: Sequence[Domain], healthy: Sequence[Domain], tried: Sequence[Pair]) -> list[Pair]:
    """A healthy partner for each domain: one that it has not met, of its own unit and not yet taken, where possible."""
    pairs: list[Pair] = []
    for domain in domains:
        taken = [partner for partner, _ in pairs]
        fresh = [
            other for other in healthy if other != domain and not any({other, domain} == set(pair) for pair in tried)
        ]
        if fresh:
            pairs.append((min(fresh, key=lambda other: (other.unit != domain.unit, taken.count(other))), domain))
    return pairs
