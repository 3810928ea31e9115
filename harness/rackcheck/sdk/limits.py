"""Compares a value with a limit or with the rest of its rack, and packs the values that were read for results.json."""

from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

from rackcheck.model.artifacts import Gauges, Untested
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import Basis, DataPath, Finding, Status
from rackcheck.model.plan import Domain, Plan
from rackcheck.model.wording import amount

H = TypeVar("H", bound=Hashable)


def at_least(value: float, limit: Limit, where: str, what: str, path: DataPath | None = None) -> Finding:
    """A pass has no message, so that it is rolled up."""
    under = [(status, edge) for status, edge in _edges(limit) if value < edge]
    return _finding(value, limit, where, what, "under", under, path)


def at_most(value: float, limit: Limit, where: str, what: str) -> Finding:
    over = [(status, edge) for status, edge in _edges(limit) if value > edge]
    return _finding(value, limit, where, what, "over", over, None)


@lru_cache(maxsize=4096)
def passed(where: str) -> Finding:
    """Cached: a soak passes the same places in every cycle."""
    return Finding(Status.PASS, where)


def bandwidth_limit(plan: Plan, name: str, reference: float, unit: str = "GB/s") -> Limit:
    """A limit in absolute terms. What was derived on one shape is provisional on another."""
    limit = plan.limit(name).scaled(reference, unit)
    if plan.shape.published or limit.basis is not Basis.DERIVED:
        return limit
    return limit.model_copy(update={"basis": Basis.PROVISIONAL})


def commonest(values: Iterable[H]) -> H | None:
    counted = Counter(values).most_common(1)
    return counted[0][0] if counted else None


def _edges(limit: Limit) -> list[tuple[Status, float]]:
    return [
        (status, edge) for status, edge in ((Status.FAIL, limit.fail), (Status.WARN, limit.warn)) if edge is not None
    ]


def _finding(
    value: float,
    limit: Limit,
    where: str,
    what: str,
    side: str,
    crossed: list[tuple[Status, float]],
    path: DataPath | None,
) -> Finding:
    status, message = Status.PASS, ""
    if crossed:
        status, edge = crossed[0]
        kind = "limit" if status is Status.FAIL else "warning level"
        message = f"{what} is {amount(value, limit.unit)}, {side} the {kind} of {amount(edge, limit.unit)}"
    shown = limit.warn if limit.fail is None else limit.fail
    exact = value if limit.unit == "BER" else round(value, 3)
    return Finding(
        status, where, message, exact, shown, limit.unit, limit.basis, limit.weight, path, criterion=limit.name
    )


def gauges(
    name: str, unit: str, values: Iterable[tuple[str, float | None]], path: DataPath | None = None
) -> Iterator[Gauges]:
    """Packs places and their values. A place that is given again has a further sample, and None was not read."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    widths: dict[str, int] = {}
    for where, value in values:
        if value is not None:
            host, _, part = where.partition("/")
            samples[host][part].append(value)
            widths[part] = max(widths.get(part, 0), len(samples[host][part]))
    columns = [(part, sample) for part, width in widths.items() for sample in range(width)]
    rows = {
        host: tuple(own[part][sample] if sample < len(own[part]) else None for part, sample in columns)
        for host, own in samples.items()
    }
    if rows:
        yield Gauges(name, unit, path, tuple(part for part, _ in columns), rows)


T = TypeVar("T")


def given(
    domain: Domain, what: str, tool: str, values: Mapping[str, T | None]
) -> Generator[Finding | Untested, None, dict[str, T]]:
    """The values that are known, by place.

    One that no part gives is beyond the site's tool, and is listed as not tested. One that only some lack is an error.
    """
    known = {where: value for where, value in values.items() if value is not None}
    if values and not known:
        yield Untested(what, f"{tool} does not give it", domain.racks)
    elif len(known) < len(values):
        message = f"{tool} gives {what} for the others, but not here"
        yield from (
            Finding(Status.ERROR, where, message, cause="not-measured") for where in values if where not in known
        )
    return known


def usual(values: Iterable[float]) -> float:
    """The commonest value. Of two as common it is the higher, since faults take things away."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)
