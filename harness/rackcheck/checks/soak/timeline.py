"""What each GPU and NIC read in each cycle of the soak, for the report's plots. It judges nothing."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from rackcheck.checks.links.nic_bandwidth import nic_limit
from rackcheck.checks.soak import burn
from rackcheck.model.artifacts import SoakSeries
from rackcheck.model.plan import Domain
from rackcheck.sdk.context import Context

_POINTS, _POINTS_IN_A_LARGE_RUN, _LARGE_RUN = 48, 18, 16


class Quantity(Enum):
    """Its title, its unit, the kind of part that has it, and whether a low value is the bad one."""

    POWER = "Highest power", "W", "gpu", False
    TEMPERATURE = "Highest temperature", "°C", "gpu", False
    NIC_RATE = "NIC bandwidth after each burn", "Gb/s", "nic", True
    NIC_RATE_IN_TRAINING = "NIC bandwidth beside training", "Gb/s", "nic", True
    PACE = "Training rate between collectives", "TFLOP/s", "gpu", True


@dataclass(frozen=True, slots=True)
class Reading:
    quantity: Quantity
    hours: float
    values: Sequence[float]
    """In the order of `_places`, and NaN where there is none. It is an array, since 128 racks have millions."""


def _places(run: Context, domain: Domain, quantity: Quantity) -> list[str]:
    part = quantity.value[2]
    count = len(run.plan.nics.nics) if part == "nic" else run.plan.criteria.hardware.gpus_per_tray
    return run.remember(
        ("places", domain.name, part), lambda: [f"{tray}/{part}{n}" for tray in domain.trays for n in range(count)]
    )


def reading(
    run: Context, domain: Domain, quantity: Quantity, hours: float, values: Mapping[str, float]
) -> tuple[Reading, ...]:
    """One reading, or an empty tuple where nothing was read."""
    if not values:
        return ()
    in_order = array("f", [values.get(place, math.nan) for place in _places(run, domain, quantity)])
    return (Reading(quantity, hours, in_order),)


def series(
    run: Context, domain: Domain, readings: Sequence[Reading], errors: Sequence[tuple[float, str, float]]
) -> Iterator[SoakSeries]:
    """`errors` are each an hour, a place and a count."""
    most = _POINTS if len(run.plan.domains) <= _LARGE_RUN else _POINTS_IN_A_LARGE_RUN
    limits = {
        Quantity.POWER: max(burn.power_limits(run, domain).values(), default=None) if readings else None,
        Quantity.TEMPERATURE: run.plan.limit("soak.temperature").fail,
        Quantity.NIC_RATE: nic_limit(run).fail,
    }
    for quantity in Quantity:
        if not (own := [each for each in readings if each.quantity is quantity]):
            continue
        title, unit, _, is_floor = quantity.value
        step = math.ceil(len(own) / most)
        stretches = [own[start : start + step] for start in range(0, len(own), step)]
        columns = [_worst_of(stretch, is_floor) for stretch in stretches]
        rows = dict(zip(_places(run, domain, quantity), zip(*columns, strict=True), strict=True))
        hours = tuple(round(stretch[-1].hours, 2) for stretch in stretches)
        yield SoakSeries(domain.name, title, unit, hours, rows, limits.get(quantity), is_floor)
    if errors:
        yield _error_counts(domain, errors)


def _worst_of(stretch: Sequence[Reading], is_floor: bool) -> list[int | None]:
    """Each place's worst value, so that no dip or peak is thinned away."""
    worst, values = min if is_floor else max, []
    for own in zip(*(each.values for each in stretch), strict=True):
        known = [value for value in own if not math.isnan(value)]
        values.append(round(worst(known)) if known else None)
    return values


def _error_counts(domain: Domain, errors: Sequence[tuple[float, str, float]]) -> SoakSeries:
    hours = (0.0, *sorted({hour for hour, _, _ in errors}))
    counted: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    for hour, place, count in errors:
        counted[place][hour] += count
    rows = {
        place: tuple(round(sum(count for at, count in own.items() if at <= hour)) for hour in hours)
        for place, own in counted.items()
    }
    return SoakSeries(domain.name, "Errors so far", "errors", hours, dict(rows), 0)
