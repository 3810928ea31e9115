"""What a run takes from the site's earlier runs: failures, peers and baselines. It is copied into the run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from rackcheck.model.artifacts import Agreed, Asset, Counts, ErrorHistory, Measurement
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import WRONG_VALUES, Diagnosis, FaultKind, Finding, Phase, Place, Status, host_of

_REPLACEMENTS = (RepairKind.TRAY, RepairKind.SWITCH_TRAY, RepairKind.NIC, RepairKind.CABLE)


@dataclass(frozen=True, slots=True)
class Conditions:
    """How hard a test was."""

    full_repeats: bool = False
    across_racks: bool = False
    against_peers: bool = False
    soak_hours: float = 0
    beside_trays: bool = False
    """Other trays of the rack were there to compare with."""

    def raised_to(self, other: "Conditions") -> "Conditions":
        """The easiest conditions that are as hard as both."""
        return Conditions(
            self.full_repeats or other.full_repeats,
            self.across_racks or other.across_racks,
            self.against_peers or other.against_peers,
            max(self.soak_hours, other.soak_hours),
            self.beside_trays or other.beside_trays,
        )

    def at_least(self, other: "Conditions") -> bool:
        return self.raised_to(other) == self


class Source(StrEnum):
    """How a change is known."""

    STATED = "stated"
    SERIAL = "serial"
    FIRMWARE = "firmware"
    SITE_FILE = "site-file"
    PRESUMED = "presumed"
    """A failure is taken to have had its usual repair. Nobody has said so."""
    POSSIBLE = "possible"
    """The readings cannot rule out a swap."""


@dataclass(frozen=True, slots=True)
class Change:
    """Something done to a rack, after which some of its tests are due again."""

    part: str
    source: Source
    words: str
    kind: RepairKind | None = None
    run: str = ""
    phases: tuple[Phase, ...] = ()
    """Those that it disturbs."""
    soak_hours: float = 0

    @property
    def is_repair(self) -> bool:
        """Whether somebody stated it, or a serial shows it."""
        return self.source in (Source.STATED, Source.SERIAL)


class FailureOutcome(StrEnum):
    STANDS = "stands"
    CLEARED = "cleared"
    FAILED_AGAIN = "failed-again"
    """A later failure of the same part has taken its place."""


@dataclass(frozen=True, slots=True)
class Failure:
    """One punch-list item as one check found it, from the first run that did to the pass that clears it."""

    check: str
    subject: str
    """A rack, or the fabric."""
    item: Diagnosis
    findings: tuple[Finding, ...]
    runs: tuple[str, ...]
    seen: datetime
    """When the last of those runs began, by its own clock."""
    needs: Conditions
    """What a pass must have to clear it."""
    criteria_digest: str
    """With that of its check, where that is one of the site file's own."""
    serials: tuple[str, ...] = ()
    """Of what was in that place then."""
    came_back: bool = False
    changes: tuple[Change, ...] = ()
    passed_in: str | None = None
    """The first run since that tested it as hard, and did not find it."""
    outcome: FailureOutcome = FailureOutcome.STANDS
    passed_other_limits: bool = False
    """The pass was judged by other limits than the failure."""
    site_terms: str = ""
    """A digest of the site's rates and caps that its check was judged by."""
    under_load: bool = False
    """It is an error that a load brought about, as when a tray dies. Such an error has a history, as a failure has."""
    was_absent: bool = False
    """It was cleared by a run that did without its tray, under a waiver."""
    gpu_serials: tuple[str, ...] = ()
    """Those of `serials` that are GPUs'."""

    at_new_level: bool = False
    """It was cleared against a baseline that had been moved since."""
    is_wide: bool = False
    """It is narrowed no further than a rack, a pair or the fabric. Work on any part might fix it, or might not."""

    @property
    def awaits_a_night(self) -> bool:
        """Whether it has had its repair, and lacks only a test that a nightly run has. None has a soak."""
        places = [host_of(name) for name in Place.of(self.item.part).members]
        own = [each for each in self.changes if not self.is_wide or host_of(each.part) in places]
        return self.findings[0].phase is not Phase.SOAK and any(map(self._could_fix_it, own))

    @property
    def is_remembered(self) -> bool:
        return self.under_load or not self.is_error

    @property
    def key(self) -> tuple[str, str]:
        return self.item.part, self.item.code

    @property
    def stands(self) -> bool:
        return self.outcome is FailureOutcome.STANDS

    @property
    def is_error(self) -> bool:
        """The test went wrong, which leaves the rack in doubt and proves no fault."""
        return all(each.status in (Status.ERROR, Status.INVALID) or each.unavailable for each in self.findings)

    @property
    def in_words(self) -> str:
        return f"{self.runs[-1]} {'could not test' if self.is_error else 'failed'} {self.item.part} ({self.item.cause})"

    @property
    def is_on_the_nics(self) -> bool:
        return Place.of(self.item.part).nic is not None or self.findings[0].phase in (Phase.LINKS, Phase.SCALE_OUT)

    @property
    def is_corruption(self) -> bool:
        return any(finding.cause == WRONG_VALUES for finding in self.findings)

    @property
    def awaits_repair(self) -> bool:
        """Whether no pass can clear it yet."""
        return (self.came_back or self.is_corruption) and not any(map(self._could_fix_it, self.changes))

    def _could_fix_it(self, change: Change) -> bool:
        """A change of settings fixes no hardware. Only a new part fixes corruption."""
        if not self.is_corruption:
            return change.is_repair and (self.item.kind is FaultKind.SET_UP or change.kind is not RepairKind.SET_UP)
        if self.gpu_serials:
            return change.source is Source.SERIAL and change.kind is RepairKind.TRAY
        # No serial is known of the part, or nothing narrower than a rack was blamed.
        return change.is_repair and change.kind in _REPLACEMENTS and self.findings[0].phase in change.phases


def own_serial(serials: Sequence[str]) -> str:
    """The serial of a part that failed. Where a whole tray was blamed, those of its GPUs and NICs are not it."""
    return serials[0] if len(serials) == 1 else ""


@dataclass(frozen=True, slots=True)
class EarlierFailure:
    """One line of a rack's history, for the report and the certificate."""

    part: str
    cause: str
    code: str
    racks: tuple[str, ...]
    detail: str
    runs: tuple[str, ...]
    seen: datetime
    serials: tuple[str, ...]
    changes: tuple[Change, ...]
    outcome: FailureOutcome
    waived: bool
    since: str
    """What has changed since, and how it ended, in words."""
    passed_in: str | None = None
    """The first run that tested it as hard, and did not find it."""

    @property
    def serial(self) -> str:
        return own_serial(self.serials)

    @property
    def is_open(self) -> bool:
        return self.outcome is FailureOutcome.STANDS and not self.waived


@dataclass(frozen=True, slots=True)
class Owing:
    """A test that a rack in service, or one of its trays, is still to have."""

    part: str
    what: str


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
    """As last read, for the racks that have had a failure or whose trays are serviced."""
    error_histories: tuple[ErrorHistory, ...] = ()
    votes: tuple[Agreed, ...] = ()
    """Those of the accepted racks."""
    first_name: str = ""
    """The name that the site had in its first run, if that was another."""
    owed: tuple[Owing, ...] = ()
    last_measured: dict[str, dict[str, datetime]] = field(default_factory=dict)
    """By figure, and then by domain."""
    baseline_moves: dict[str, datetime] = field(default_factory=dict)
    """By rack: the start of the site's latest run when its baseline was last moved."""
    nights_so_far: int = 0


def configuration_of(assets: Iterable[Asset]) -> dict[str, dict[str, str]]:
    """Each host's versions, and the serial of each of its parts."""
    hosts: dict[str, dict[str, str]] = {}
    for asset in assets:
        host, _, part = asset.where.partition("/")
        hosts.setdefault(host, {}).update(asset.versions | ({f"{part} serial": asset.serial} if asset.serial else {}))
    return hosts
