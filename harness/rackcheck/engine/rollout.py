"""Compares the racks that have had an upgrade with their own past, and with the racks that have not."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from rackcheck.model.artifacts import Asset, Measurement
from rackcheck.model.earlier import configuration_of
from rackcheck.model.plan import Domain, Plan
from rackcheck.model.results import Rollout, RolloutRow

_FIGURES = (
    *("compute.gemm-bf16", "compute.memory-bandwidth", "scale-up.all-reduce", "scale-up.alltoall"),
    *("links.bandwidth", "training.rack"),
)


def _upgrades(domain: Domain, before: dict[str, dict[str, str]], now: dict[str, dict[str, str]]) -> list[str]:
    """The versions that have changed on most of its trays, or of its switch trays. One new tray is no upgrade."""
    upgrades = []
    for group in (domain.trays, domain.switch_trays):
        changes = Counter(
            f"{name} {before[host][name]} to {version}"
            for host in group
            for name, version in now.get(host, {}).items()
            if before.get(host, {}).get(name, version) != version and not name.endswith("serial")
        )
        upgrades += [change for change, count in changes.items() if 2 * count > len(group)]
    return upgrades


def rollout_of(plan: Plan, assets: Sequence[Asset], figures: Sequence[Measurement]) -> Rollout | None:
    now = configuration_of(assets)
    upgrades = {
        domain.name: own for domain in plan.domains if (own := _upgrades(domain, plan.earlier.configuration, now))
    }
    if not upgrades:
        return None
    past = {
        (each.figure.name, each.figure.setup, each.figure.where): each.figure
        for each in plan.earlier.baselines
        if not each.recent
    }
    # A rack that was busy tonight stands among the rest by its baseline.
    latest = past | {(each.name, each.setup, each.where): each for each in figures}
    rest = defaultdict(list)
    for (name, setup, where), figure in latest.items():
        if where not in upgrades and any(where == domain.name for domain in plan.domains):
            rest[name, setup].append(figure.value)

    def percent(value: float, level: float | None) -> float | None:
        return round(100 * (value / level - 1), 1) if level else None

    rows = []
    for figure in (each for each in figures if each.where in upgrades and each.name in _FIGURES):
        before, others = past.get((figure.name, figure.setup, figure.where)), rest[figure.name, figure.setup]
        beside_its_past = percent(figure.value, before.value if before else None)
        beside_the_rest = percent(figure.value, median(others) if others else None)
        value, unit = figure.as_shown(figure.value)
        rows.append(RolloutRow(figure.where, figure.name, round(value, 1), unit, beside_its_past, beside_the_rest))
    changes = tuple(dict.fromkeys(change for own in upgrades.values() for change in own))
    return Rollout(changes, tuple(upgrades), tuple(sorted(rows, key=lambda row: row.where)))
