"""Holds Slurm's topology, and a job's placement, against the NVLink domains."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rackcheck.model import hosts
from rackcheck.model.plan import Domain
from rackcheck.tools.topology import Group, Kind, Topology


@dataclass(frozen=True, slots=True)
class Mismatch:
    code: str
    """`no-topology`, `missing`, `split`, `mixed`, `listed-twice` or `block-size`."""
    where: str
    message: str


@dataclass(frozen=True, slots=True)
class Comparison:
    name: str
    kind: Kind
    mismatches: tuple[Mismatch, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Span:
    trays: dict[str, int]
    """How many of the nodes each domain holds."""
    domains: int
    fewest: int
    others: tuple[str, ...]
    """Nodes that are not trays of the site."""


def default_of(topologies: Sequence[Topology]) -> Topology:
    return next((each for each in topologies if each.default), topologies[0])


def compare(topologies: Sequence[Topology], domains: Sequence[Domain], in_use: str | None = None) -> Comparison:
    """Judges the topology named `in_use`. Where that is not known, a block one is taken to be meant for the trays."""
    trays = {tray for domain in domains for tray in domain.trays}
    default = default_of(topologies)
    blocks = [each for each in (default, *topologies) if each.kind is Kind.BLOCK and trays & _nodes(each)]
    block = max(blocks, key=lambda each: len(trays & _nodes(each)), default=None)
    judged = next((each for each in topologies if each.name == in_use), block or default)
    notes = []
    if block and default.kind is not Kind.BLOCK:
        kind = "a tree" if default.kind is Kind.TREE else "not a block one"
        notes.append(
            f"The default topology, {default.name}, is {kind}. The block topology {block.name} applies only to "
            f"partitions that have Topology={block.name} in slurm.conf."
        )
    if judged.kind is Kind.OTHER:
        message = "there is no block or tree topology, so Slurm places jobs without regard to the domains"
        return Comparison(judged.name, judged.kind, (Mismatch("no-topology", judged.name, message),), tuple(notes))
    mismatches = tuple(_mismatches(judged, domains))
    return Comparison(judged.name, judged.kind, mismatches, (*notes, *_notes(judged, trays)))


def _nodes(topology: Topology) -> set[str]:
    return {node for group in topology.groups for node in group.nodes}


def _mismatches(topology: Topology, domains: Sequence[Domain]) -> Iterator[Mismatch]:
    domain_of = {tray: domain.name for domain in domains for tray in domain.trays}
    # Placeholders and other nodes are not trays, so they neither mix a block nor fill it.
    held = {group: frozenset(domain_of.keys() & group.nodes) for group in topology.groups}
    lowest = [group for group in topology.groups if not group.children]
    is_block = topology.kind is Kind.BLOCK
    one, several = ("block", "blocks") if is_block else ("leaf switch", "leaf switches")
    for domain in domains:
        shares = {group: share for group in lowest if (share := held[group].intersection(domain.trays))}
        listed = Counter(tray for share in shares.values() for tray in share)
        if missing := [tray for tray in domain.trays if tray not in listed]:
            yield Mismatch("missing", domain.name, f"no {one} holds {hosts.fold(missing)} of domain {domain.name}")
        # A rail-optimised tree lists a tray under each of its leaves, and a switch of any level can stand for a domain.
        if is_block and (twice := [tray for tray, count in listed.items() if count > 1]):
            yield Mismatch("listed-twice", domain.name, f"more than one block holds {hosts.fold(twice)}")
        if len(set(shares.values())) > 1 and (is_block or frozenset(listed) not in held.values()):
            parts = "; ".join(f"{group.name} has {hosts.fold(share)}" for group, share in shares.items())
            yield Mismatch("split", domain.name, f"domain {domain.name} is split over {len(shares)} {several}: {parts}")
    for group in lowest:
        members: dict[str, list[str]] = {}
        for tray in (node for node in group.nodes if node in domain_of):
            members.setdefault(domain_of[tray], []).append(tray)
        if len(members) > 1:
            parts = "; ".join(f"{hosts.fold(own)} in {name}" for name, own in members.items())
            yield Mismatch("mixed", group.name, f"{one} {group.name} mixes {len(members)} domains: {parts}")
    yield from _block_size(topology, [group for group in lowest if held[group]], domains)


def _block_size(topology: Topology, blocks: Sequence[Group], domains: Sequence[Domain]) -> Iterator[Mismatch]:
    largest = max((*(len(block.nodes) for block in blocks), *(len(domain.trays) for domain in domains)))
    if topology.base_size and topology.base_size > largest:
        message = f"the base block size is {topology.base_size}, but no block or domain has more than {largest} nodes"
        yield Mismatch("block-size", topology.name, message)
    elif topology.base_size and not topology.running:
        for block in (block for block in topology.groups if 0 < len(block.nodes) < topology.base_size):
            message = (
                f"block {block.name} has {len(block.nodes)} nodes, fewer than the base size of {topology.base_size}, "
                "which stops slurmctld 24.11 from starting; add placeholder nodes, or lower the size"
            )
            yield Mismatch("block-size", block.name, message)


def _notes(topology: Topology, trays: set[str]) -> Iterator[str]:
    beside = [
        node
        for group in topology.groups
        if not group.children and not trays.isdisjoint(group.nodes)
        for node in group.nodes
        if node not in trays
    ]
    if beside:
        yield f"Listed beside trays but not in the site file, and taken for placeholders: {hosts.fold(beside)}."
    listed = trays & _nodes(topology)
    if topology.kind is Kind.TREE and not any(listed.issubset(group.nodes) for group in topology.groups):
        yield "No switch is above all the trays, so no job can span them all."
    fullest = max((len(trays.intersection(group.nodes)) for group in topology.groups), default=0)
    if topology.base_size and topology.base_size < fullest:
        yield (
            f"The base block size is {topology.base_size}, so a job of more nodes may span domains "
            f"although a block holds {fullest} trays."
        )


def span(nodes: Collection[str], domains: Sequence[Domain]) -> Span:
    """The domains that the nodes lie in, against the fewest that could hold as many trays."""
    domain_of = {tray: domain.name for domain in domains for tray in domain.trays}
    trays = Counter(domain_of[node] for node in nodes if node in domain_of)
    room = accumulate(sorted((len(domain.trays) for domain in domains), reverse=True), initial=0)
    fewest = next(count for count, total in enumerate(room) if total >= trays.total())
    return Span(dict(trays), len(trays), fewest, tuple(node for node in nodes if node not in domain_of))
