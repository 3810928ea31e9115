"""A run's results, as results.json holds them, and the signatures on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from rackcheck.model.artifacts import (
    Agreed,
    Asset,
    Cable,
    Counts,
    ErrorHistory,
    FleetFigure,
    FreshFigure,
    Gauges,
    GpuFigure,
    LinkMap,
    Matrix,
    Measurement,
    ProgramVersion,
    SoakSeries,
    SoakTrace,
    Trained,
    Transceiver,
    Untested,
)
from rackcheck.model.criteria import Limit, Published, RepairKind
from rackcheck.model.earlier import EarlierFailure, Night, OpenItem, TrendBaseline
from rackcheck.model.finding import Diagnosis, Finding, Phase, Place, Status, Verdict
from rackcheck.model.plan import Repaired, Rescored
from rackcheck.model.profile import Profile
from rackcheck.model.waiver import Waiver

NAMESPACE = "rackcheck"
"""Keeps these signatures from being taken for any other made with the same key."""


@dataclass(frozen=True)
class Signer:
    stem: str
    """Its files are signoff/<stem>.json, signoff/<stem>.json.sig and signoff/<stem>.html."""
    identity: str
    role: str
    signed: datetime
    acceptance: bool
    """False where the signature only puts a run on record."""
    accepted_provisional: tuple[str, ...]
    key: str = ""
    """The fingerprint of the key. It is read from the signature, and is empty in the statement."""


def missing_roles(roles: Sequence[str], signers: Sequence[Signer]) -> tuple[str, ...]:
    """The required roles that are left when as many as can be are filled, each with a different key."""

    def unfilled(left: Sequence[str], used: frozenset[str]) -> tuple[str, ...]:
        if not left:
            return ()
        keys = {each.key or each.identity for each in signers if each.role.lower() == left[0]} - used
        return min([*(unfilled(left[1:], used | {key}) for key in keys), (left[0], *unfilled(left[1:], used))], key=len)

    return unfilled(roles, frozenset())


@dataclass(frozen=True)
class Statement:
    signer: Signer
    subject: str
    site: str
    verdict: Verdict
    simulated: bool
    criteria_sha256: str
    seal_sha256: str
    """Of SHA256SUMS."""
    report_sha256: str
    """Of this signer's copy of the report."""
    earlier: dict[str, str]
    """SHA-256 of each file that was already in signoff/, so that no earlier signature can be taken away."""
    format: int = 1


@dataclass(frozen=True, slots=True)
class Attachment:
    """It is sealed with the run, and takes no part in the verdict."""

    path: str
    """Relative to the run folder."""
    about: str
    size_bytes: int
    sha256: str
    attached: datetime


@dataclass(frozen=True, slots=True)
class Soaked:
    run: str
    hours: float
    is_clean: bool
    """It ran to its end, and nothing that it found stands in the way."""


@dataclass(frozen=True, slots=True)
class RackResult:
    verdict: Verdict
    phases: dict[Phase, Status]
    scale_up_score: float | None
    scale_out_score: float | None
    domain: str
    unit: str
    trays: tuple[str, ...]
    switch_trays: tuple[str, ...]
    unusable: tuple[str, ...]
    """Trays that a large job cannot use: blamed, or unavailable in Slurm."""
    held_hours: float = 0
    """For how long this run kept it from others."""
    loaded_hours: float = 0
    soaks: tuple[Soaked, ...] = ()
    """Its soak in this run, and in each that this one retests, oldest first."""
    scale_up_tests: tuple[str, ...] = ()
    scale_out_tests: tuple[str, ...] = ()
    """The checks behind each score."""


@dataclass(frozen=True, slots=True)
class FabricResult:
    verdict: Verdict | None
    """None where nothing of the fabric's was due."""
    covers: tuple[str, ...]
    """The units that the run held whole, and `fabric` if it held the whole site."""


@dataclass(frozen=True, slots=True)
class StepResult:
    key: str
    purpose: str
    hosts: str
    racks: tuple[str, ...]
    launched: str
    started: datetime
    seconds: float
    ending: str
    evidence: tuple[str, ...]
    offset_s: float = 0
    """That of its visit."""


@dataclass(frozen=True, slots=True)
class Tried:
    """One program of a trial."""

    program: str
    version: str
    is_understood: bool | None
    """None if it did not run to its end."""
    figure: Finding | None
    seconds: float
    planned_s: float | None


@dataclass(frozen=True, slots=True)
class Retest:
    parent: str
    found: tuple[Diagnosis, ...]
    repairs: tuple[Repaired, ...]
    redone: dict[str, tuple[Phase, ...]]
    soak_hours: dict[str, float] = field(default_factory=dict)
    stated: tuple[Repaired, ...] = ()
    """Those of the repairs that were given with --repair."""
    assumed: tuple[Repaired, ...] = ()
    """Those that nobody stated and no serial shows. The rack was tested as if they had been made."""
    earlier_repairs: tuple[Repaired, ...] = ()
    """Those that were stated or seen in the retests before it, from which it carries results."""

    @property
    def made(self) -> tuple[Repaired, ...]:
        """The repairs that somebody stated, or that a serial or a version shows. A new tray is one, NICs and all."""
        known = [each for each in self.repairs if each not in self.assumed]
        trays = {each.part for each in known if each.kind is RepairKind.TRAY}
        with_a_tray = [each for each in known if each.part in trays and each.kind is not RepairKind.TRAY]
        return tuple(each for each in known if each in self.stated or each not in with_a_tray)


@dataclass(frozen=True, slots=True)
class Changes:
    """The punch list compared with the previous nightly run's."""

    new: tuple[OpenItem, ...]
    still_open: tuple[OpenItem, ...]
    fixed: tuple[OpenItem, ...]
    nights: tuple[Night, ...]
    accepted: tuple[OpenItem, ...] = ()
    """Those that are gone only because a baseline was moved."""
    expiring: tuple[Waiver, ...] = ()
    """The waivers that end within a week."""

    @property
    def by_word(self) -> dict[str, tuple[OpenItem, ...]]:
        moved = {"accepted at a new level": self.accepted} if self.accepted else {}
        return {"new": self.new, "still open": self.still_open, "fixed": self.fixed, **moved}


@dataclass(frozen=True, slots=True)
class RolloutRow:
    where: str
    figure: str
    value: float
    unit: str
    past_percent: float | None
    rest_percent: float | None
    """How far it is above its own baseline, and above the median of the racks that are not upgraded."""


@dataclass(frozen=True, slots=True)
class Rollout:
    changes: tuple[str, ...]
    upgraded: tuple[str, ...]
    rows: tuple[RolloutRow, ...]
    """For those that this run measured whole."""


@dataclass(frozen=True, kw_only=True)
class Results:
    format: int = 2
    verdict: Verdict
    simulated: bool
    run: str
    site: str
    generation: str
    shape: str
    profile: Profile
    phases: tuple[Phase, ...]
    started: datetime
    ended: datetime
    version: str
    keep_going: bool
    imported: bool
    criteria_digest: str
    provisional: tuple[str, ...]
    """The checks that were judged by a provisional limit."""
    rescored: Rescored | None
    racks: dict[str, RackResult]
    fabric: FabricResult
    diagnoses: tuple[Diagnosis, ...]
    not_tested: tuple[Untested, ...]
    waivers: tuple[Waiver, ...]
    findings: tuple[Finding, ...]
    retest: Retest | None = None
    changes: Changes | None = None
    figures: tuple[Measurement, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    link_maps: tuple[LinkMap, ...] = ()
    assets: tuple[Asset, ...] = ()
    counts: tuple[Counts, ...] = ()
    cables: tuple[Cable, ...] = ()
    soak: tuple[SoakTrace, ...] = ()
    limits: dict[str, Limit] = field(default_factory=dict)
    steps: tuple[StepResult, ...] = ()
    judged_by: str = ""
    """The version of rackcheck that made these results. `version` is the one that started the run."""
    judge: str = ""
    """A digest of the code that made these results. Results of any other judge are made again before they count."""
    can_accept: bool = False
    """Whether it was a whole acceptance run, whatever its verdict."""
    runbooks: dict[str, str] = field(default_factory=dict)
    """The Markdown of those on the punch list that are not shipped with rackcheck."""
    gauges: tuple[Gauges, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    fresh_figures: tuple[FreshFigure, ...] = ()
    gpu_figures: tuple[GpuFigure, ...] = ()

    offset_s: float = 0
    """That of its first visit."""
    stated: tuple[Repaired, ...] = ()
    """The repairs that were given with --repair."""
    earlier_failures: tuple[EarlierFailure, ...] = ()
    required_roles: tuple[str, ...] = ()
    transceivers: tuple[Transceiver, ...] = ()
    first_counts: tuple[Counts, ...] = ()
    """For the trays on the punch list whose counters were read again: the first reading. `counts` has the last."""
    error_histories: tuple[ErrorHistory, ...] = ()
    baselines: tuple[TrendBaseline, ...] = ()
    planned_soak_hours: float | None = None
    criteria_soak_hours: float | None = None
    in_runs_folder: bool = False
    page_suffix: str = ""
    training: tuple[Trained, ...] = ()
    votes: tuple[Agreed, ...] = ()
    programs: tuple[ProgramVersion, ...] = ()
    is_partial: bool = False
    """It is a trial, or had only chosen trays or checks."""
    trial: tuple[Tried, ...] = ()
    chosen_trays: tuple[str, ...] = ()
    serviced: tuple[str, ...] = ()
    """Those of the chosen trays that were repaired in service."""
    rollout: Rollout | None = None
    baseline_moves: dict[str, datetime] = field(default_factory=dict)
    soak_series: tuple[SoakSeries, ...] = ()
    fleet: tuple[FleetFigure, ...] = ()
    published: dict[str, Published] = field(default_factory=dict)

    @property
    def still_open(self) -> list[EarlierFailure]:
        """What earlier runs found in its racks, that still stands, and that is not on its own punch list."""
        own = {(item.part, item.code) for item in self.diagnoses if not item.status.good}
        return [each for each in self.earlier_failures if each.is_open and (each.part, each.code) not in own]

    @property
    def recent_failures(self) -> list[EarlierFailure]:
        """The earlier failures that this run bears on: those that stand, that it cleared, or that it found again."""
        own = {(item.part, item.code) for item in self.diagnoses}
        return [
            each
            for each in self.earlier_failures
            if each.is_open or each.passed_in == self.original or (each.part, each.code) in own
        ]

    @property
    def verdicts(self) -> dict[str, Verdict | None]:
        """The verdicts of the run, of the fabric and of each rack."""
        of_racks = {name: rack.verdict for name, rack in self.racks.items()}
        return {"the verdict": self.verdict, "the fabric": self.fabric.verdict, **of_racks}

    @property
    def original(self) -> str:
        """The run that collected its evidence."""
        return self.rescored.run if self.rescored else self.run

    @cached_property
    def rack_of(self) -> dict[str, str]:
        """The rack of each tray and switch tray, and of each rack itself."""
        return {host: name for name, rack in self.racks.items() for host in (name, *rack.trays, *rack.switch_trays)}

    def kind_of(self, where: str) -> str:
        """`gpu`, `nic`, `tray`, `switch-tray` or `domain` for a place at or inside one, and otherwise `group`."""
        place = Place.of(where)
        if place.gpu is not None or place.nic is not None:
            return "nic" if place.gpu is None else "gpu"
        return "group" if place.is_joint else self._kinds.get(place.members[0], "group")

    @cached_property
    def _kinds(self) -> dict[str, str]:
        kinds: dict[str, str] = {}
        for name, rack in self.racks.items():
            kinds |= dict.fromkeys((name, rack.domain), "domain") | dict.fromkeys(rack.trays, "tray")
            kinds |= dict.fromkeys(rack.switch_trays, "switch-tray")
        return kinds

    def seen_at(self, finding: Finding) -> datetime:
        """When its last evidence was taken. A run that was resumed can outlast others that began after it."""
        return max((self._taken.get(path, self.started) for path in finding.evidence), default=self.started)

    @cached_property
    def _taken(self) -> dict[str, datetime]:
        ends = ((step, min(step.started + timedelta(seconds=step.seconds), self.ended)) for step in self.steps)
        return {path: ended for step, ended in ends for path in step.evidence}
