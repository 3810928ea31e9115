"""Compares a value with a limit."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import TypeVar

from harness.model.criteria import Limit
from harness.model.finding import Basis, DataPath, Finding, Status
from harness.model.plan import Plan
from harness.model.wording import amount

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
