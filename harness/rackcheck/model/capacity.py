"""How many nodes one large job can use, when it takes them in segments that each lie within one NVLink domain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rackcheck.model.errors import InputError
from rackcheck.model.finding import host_of
from rackcheck.model.results import Results

CAVEAT = "This is the capacity for one large job. It is not training speed: smaller jobs can use the nodes left over."


@dataclass(frozen=True)
class Segment:
    size: int
    usable_nodes: int
    best_repair: str | None = None
    """The one tray, or the one fault of a whole rack, whose repair adds the most."""
    gain: int = 0


@dataclass(frozen=True)
class Capacity:
    nodes: int
    available_nodes: int
    segments: tuple[Segment, ...]
    note: str = CAVEAT


def _sizes(asked: Sequence[int], trays: int) -> Sequence[int]:
    if wrong := [size for size in asked if not 0 < size <= trays]:
        raise InputError(f"--segment: a segment lies in one NVLink domain, so give 1 to {trays} nodes, not {wrong[0]}")
    return asked or sorted({size for size in (1, 2, 4, 8, 16, 32, 64, 128, trays // 2, trays) if 0 < size <= trays})


def of_run(results: Results, sizes: Sequence[int] = ()) -> Capacity:
    trays: dict[str, list[str]] = {}
    unusable: dict[str, set[str]] = {}
    for rack in results.racks.values():
        trays.setdefault(rack.domain, []).extend(rack.trays)
        unusable.setdefault(rack.domain, set()).update(rack.unusable)
    healthy = {domain: len(trays[domain]) - len(unusable[domain]) for domain in trays}
    repairs = []
    for domain, out in unusable.items():
        parts = [
            item.part
            for item in results.diagnoses
            if any(results.racks[r].domain == domain for r in item.racks if r in results.racks) and not item.status.good
        ]
        blamed = {host_of(part) for part in parts} & out
        whole = [part for part in parts if host_of(part) not in trays[domain]]
        # A tray's repair adds nothing while its whole rack is out.
        if out and not healthy[domain] and whole:
            repairs.append((domain, whole[0], len(out - blamed)))
        elif out:
            repairs.append((domain, min(out), 1))

    def segment(size: int) -> Segment:
        gains = {
            part: (healthy[domain] + back) // size * size - healthy[domain] // size * size
            for domain, part, back in repairs
        }
        best = max(gains, key=lambda part: gains[part]) if any(gains.values()) else None
        return Segment(size, sum(count // size * size for count in healthy.values()), best, gains[best] if best else 0)

    largest = max(map(len, trays.values()))
    return Capacity(sum(map(len, trays.values())), sum(healthy.values()), tuple(map(segment, _sizes(sizes, largest))))


def of_model(domains: int, trays: int, unavailable: float, sizes: Sequence[int] = ()) -> Capacity:
    """The expected value, where each node is unavailable independently."""
    chances = [math.comb(trays, up) * (1 - unavailable) ** up * unavailable ** (trays - up) for up in range(trays + 1)]
    segments = (
        Segment(size, round(domains * sum(chance * (up // size * size) for up, chance in enumerate(chances))))
        for size in _sizes(sizes, trays)
    )
    return Capacity(domains * trays, round(domains * trays * (1 - unavailable)), tuple(segments))
