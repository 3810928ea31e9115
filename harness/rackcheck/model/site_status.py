"""Where a whole bring-up stands. With nothing in its way, it is the content of the site certificate."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from rackcheck.model.campaign import CampaignSummary
from rackcheck.model.coverage import NotExamined
from rackcheck.model.earlier import Change, EarlierFailure, FailureOutcome, Owing
from rackcheck.model.finding import Diagnosis, Finding, Verdict
from rackcheck.model.rack_sheet import RackSheet
from rackcheck.model.results import Signer
from rackcheck.model.waiver import Waiver


class Stage(StrEnum):
    PLANNED = "planned"
    UNTESTED = "untested"
    BRING_UP = "bring-up"
    """It has only had runs that cannot accept it."""
    INCOMPLETE = "incomplete"
    REJECTED = "rejected"
    ACCEPTED = "accepted"
    SIGNED = "signed"


@dataclass(frozen=True)
class Lapsed:
    """An acceptance that no longer stands."""

    run: str
    folder: str
    accepted: datetime
    signers: tuple[Signer, ...]
    reasons: tuple[str, ...]
    failing_since: datetime | None
    """When the first run that found one of its open failures began."""


@dataclass(frozen=True)
class LostRun:
    """A run that cannot be read, or is gone. It blocks the certificate until it is set aside."""

    run: str
    folder: str
    problem: str
    rejected: tuple[str, ...] = ()
    """The racks that it is known to have rejected."""
    reason: str | None = None
    """Why it was set aside."""
    by: str | None = None
    recorded: datetime | None = None

    @property
    def in_words(self) -> str:
        command = f"rackcheck history --set-aside {self.run} --reason TEXT"
        return f"run {self.run}: {self.problem}, or set it aside with {command}"


@dataclass(frozen=True)
class RackStatus:
    """A rack, a unit's fabric, or the site's."""

    name: str
    unit: str
    stage: Stage
    run: str | None = None
    ended: datetime | None = None
    open_items: tuple[Diagnosis, ...] = ()
    signers: tuple[Signer, ...] = ()
    scale_up_score: float | None = None
    scale_out_score: float | None = None
    folder: str | None = None
    """The run's, relative to the site's runs folder. In a certificate it has the run's name."""
    missing_roles: tuple[str, ...] = ()
    lapsed: Lapsed | None = None
    in_service: bool = False
    owed: tuple[Owing, ...] = ()
    since_signing: tuple[str, ...] = ()
    scale_up_tests: tuple[str, ...] = ()
    scale_out_tests: tuple[str, ...] = ()

    def is_only_recorded(self, signer: Signer) -> bool:
        """A run that tests only the fabric accepts no rack, and its signatures still sign for the fabric."""
        return not signer.acceptance and self.stage is not Stage.SIGNED

    @property
    def leaks(self) -> bool:
        return any(item.is_leak for item in self.open_items)


@dataclass(frozen=True)
class SiteStatus:
    site: str
    generation: str
    simulated: bool
    verdict: Verdict
    criteria_digest: str
    racks: tuple[RackStatus, ...]
    fabrics: tuple[RackStatus, ...]
    consistency: tuple[Finding, ...]
    """Each accepted rack's figures against all the others'. `check` names the figure; `value` is percent below."""
    obstacles: tuple[str, ...]
    """Why there can be no certificate yet."""
    provisional: tuple[str, ...]
    waivers: tuple[Waiver, ...]
    not_tested: tuple[str, ...]
    format: int = 2
    judged_by: str = ""
    made: datetime | None = None
    """The time at which this was the status."""
    earlier_failures: tuple[EarlierFailure, ...] = ()
    lost_runs: tuple[LostRun, ...] = ()
    required_roles: tuple[str, ...] = ()
    not_examined: tuple[NotExamined, ...] = ()
    soak_hours: float = 0
    """Of a new rack at this site."""
    criteria_soak_hours: float = 0
    unsoaked: tuple[str, ...] = ()
    """The racks that were accepted with the soak under [skip]."""
    repairs: tuple[Change, ...] = ()
    """Each that was stated, or that a serial shows."""
    expiring: tuple[Waiver, ...] = ()
    """The waivers that end within a week."""
    summary: CampaignSummary | None = None
    sheets: tuple[RackSheet, ...] = ()
    """In a certificate: each rack's page."""

    @property
    def past_failures(self) -> list[EarlierFailure]:
        """The earlier failures, less those that are still an open item."""
        items = {(item.part, item.code) for each in (*self.racks, *self.fabrics) for item in each.open_items}
        standing = (each for each in self.earlier_failures if each.outcome is FailureOutcome.STANDS)
        still_open = [each for each in standing if (each.part, each.code) in items]
        return [each for each in self.earlier_failures if each not in still_open]


@dataclass(frozen=True)
class RunEntry:
    """One line of a site's list of runs."""

    run: str
    folder: str
    """Relative to the site's runs folder."""
    profile: str
    started: datetime
    ended: datetime
    verdict: Verdict
    racks: dict[str, Verdict]
    open_items: int
    signed: bool
    offset_s: float = 0
    signed_copy: str | None = None
    """The last signer's page, relative to the run's folder."""
    changes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """In a nightly run: the parts that are `new`, `still open` and `fixed`."""
    found: tuple[str, ...] = ()
    """The part and the cause of each open item, leaks first."""
    has_ended: bool = True
    """False for a run that is still going, or was killed."""

    @property
    def order(self) -> datetime:
        """The time by which runs are sorted: the start, corrected for clock skew."""
        return self.started + timedelta(seconds=self.offset_s)
