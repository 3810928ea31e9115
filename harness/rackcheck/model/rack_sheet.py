"""The one page of a rack that a customer signs: its headline figures, its parts, and what it was accepted with."""

from dataclasses import dataclass
from datetime import datetime

from rackcheck.model.criteria import Published
from rackcheck.model.finding import Basis, Status, Verdict
from rackcheck.model.results import Signer, Soaked
from rackcheck.model.waiver import Waiver


@dataclass(frozen=True, slots=True)
class Headline:
    section: str
    title: str
    unit: str = ""
    value: float | None = None
    """None if not measured. Where each GPU or NIC has one, it is the typical one's, or else the slowest's."""
    slowest: float | None = None
    """That of the slowest GPU or NIC, which the limit judged."""
    partners: tuple[str, ...] = ()
    status: Status | None = None
    limit: float | None = None
    basis: Basis | None = None
    within_percent: float | None = None
    """The gap to its peers that was allowed, where a GPU was further behind."""
    fleet_median: float | None = None
    fleet_racks: int = 0
    published: Published | None = None


@dataclass(frozen=True, slots=True)
class TraySerials:
    host: str
    slot: str
    serials: tuple[str, ...]
    """The tray's own, or else those of its GPUs. For a GPU with none, it is the start of its UUID."""


@dataclass(frozen=True, kw_only=True)
class RackSheet:
    rack: str
    unit: str
    verdict: Verdict
    run: str
    ended: datetime
    headlines: tuple[Headline, ...]
    chassis: tuple[str, ...]
    trays: tuple[TraySerials, ...]
    switch_trays: tuple[TraySerials, ...]
    soaks: tuple[Soaked, ...]
    waivers: tuple[Waiver, ...]
    signers: tuple[Signer, ...]
    missing_roles: tuple[str, ...]
    cautions: tuple[str, ...]
    """What a signer must know of how the run was made."""
    to_fix: tuple[str, ...]
    earlier_failures: tuple[str, ...]
    not_examined: tuple[str, ...]
    replaced: tuple[str, ...] = ()
    """The hosts whose serials are no longer those of the run. The page gives today's."""
