"""What a run takes from the site's earlier runs. It is copied in, so that judging reads no history."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from harness.model.artifacts import Asset, Counts, ErrorHistory, Measurement
from harness.model.failure import Failure


@dataclass(frozen=True, slots=True)
class Baseline:
    figure: Measurement
    origin: str
    """Where it comes from, in words."""
    recent: bool = False
    """Whether it moves with the latest nightly runs. Otherwise it is fixed."""


@dataclass(frozen=True, slots=True)
class OpenItem:
    part: str
    cause: str
    since: datetime
    racks: tuple[str, ...]
    checks: tuple[str, ...]
    failed_in: str | None = None
    """The last nightly run in which it was a failure."""


@dataclass(frozen=True, slots=True)
class Night:
    """One point of the trend plots."""

    run: str
    started: datetime
    values: dict[str, dict[str, float]]
    """By figure name, then by domain."""
    usable_trays: int


@dataclass(frozen=True, slots=True)
class TrendBaseline:
    """The level that a nightly run compared one domain's figure with."""

    name: str
    where: str
    value: float
    origin: str
    recent: bool


@dataclass(frozen=True)
class Earlier:
    peers: tuple[Measurement, ...] = ()
    """Figures of accepted racks that are not in this run."""
    baselines: tuple[Baseline, ...] = ()
    configuration: dict[str, dict[str, str]] = field(default_factory=dict)
    """By tray: its serials and versions when its baseline was taken."""
    last_tested: dict[str, datetime] = field(default_factory=dict)
    counts: tuple[Counts, ...] = ()
    open_items: tuple[OpenItem, ...] = ()
    nights: tuple[Night, ...] = ()
    sources: tuple[str, ...] = ()
    """The nightly runs that the baselines come from, which pruning must keep."""
    format: int = 2
    failures: tuple[Failure, ...] = ()
    """Every failure that its racks and their fabric have had, and each of a part that might turn up in them."""
    parts: tuple[Asset, ...] = ()
    """As last read, for the racks that have had a failure."""
    error_histories: tuple[ErrorHistory, ...] = ()


def configuration_of(assets: Iterable[Asset]) -> dict[str, dict[str, str]]:
    """Each host's versions, and the serial of each of its parts."""
    hosts: dict[str, dict[str, str]] = {}
    for asset in assets:
        host, _, part = asset.where.partition("/")
        hosts.setdefault(host, {}).update(asset.versions | ({f"{part} serial": asset.serial} if asset.serial else {}))
    return hosts
