"""What a rack's soak has shown so far."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from rackcheck.checks.common import after_load
from rackcheck.checks.soak.host import HostRates
from rackcheck.checks.soak.timeline import Reading
from rackcheck.checks.soak.watch import Watch
from rackcheck.ledger.state import CLEAN_HOURS_PER_HOUR
from rackcheck.model.artifacts import SoakPoint
from rackcheck.model.finding import LEAK, Finding, Status
from rackcheck.sdk.context import Context

STALLS, THERMAL, TRAINING = "soak.stalls", "soak.thermal", "soak.training"


@dataclass(frozen=True, slots=True)
class Stalls:
    """Those of one collective."""

    hours: float
    count: int
    lost_s: float
    step_id: str


@dataclass(frozen=True, slots=True)
class Slowdown:
    """The first time that a GPU throttled."""

    message: str
    hours: float
    step_id: str


def last_load(run: Context, name_part: str = "") -> str:
    """The id of the last load that the check has read, of the soak's own whose name holds this."""
    loads = (each.step for each in reversed(list(run.cited.values())) if each.step.kind.is_load)
    named = (
        step for step in loads if not name_part or (step.ref.name.startswith("soak-") and name_part in step.ref.name)
    )
    return next((step.id for step in named), "")


@dataclass(frozen=True)
class Soak:
    cycles: int = 0
    joint_cycles: int = 0
    """The first of them, which it spent in one job with other racks."""
    burns: int = 0
    seconds: float = 0
    """Of load alone: start-up and the gaps between steps do not count."""
    elapsed_s: float = 0
    """How long its loads have run, whatever came of them. A fault's time is told by this."""
    powered_s: float = 0
    """With every GPU near its own power limit."""
    collective_s: float = 0
    trained_s: float = 0
    combined_s: float = 0
    """Of training, with the NICs loaded too."""
    joint_s: float = 0
    tflop_s: tuple[float, ...] = ()
    """Of each cycle's training alone."""
    host_rates: Mapping[str, HostRates] = field(default_factory=dict)
    """By check."""
    nic_loads: int = 0
    points: tuple[SoakPoint, ...] = ()
    timeline: tuple[Reading, ...] = ()
    busbw: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By collective."""
    stalls: tuple[Stalls, ...] = ()
    hottest_c: Mapping[str, float] = field(default_factory=dict)
    hottest_memory_c: Mapping[str, float] = field(default_factory=dict)
    peak_w: Mapping[str, float] = field(default_factory=dict)
    slowdowns: Mapping[str, Slowdown] = field(default_factory=dict)
    """These four are by GPU."""
    faults: tuple[Finding, ...] = ()
    """Each fault once, at its worst and with its first time, under the name of the check that reports it."""
    watched: Watch = field(default_factory=Watch)
    is_ended: bool = False
    """By a fault."""
    lacks_steps: bool = False

    @property
    def hours(self) -> float:
        return round(self.elapsed_s / 3600, 3)

    @property
    def own_cycles(self) -> int:
        return self.cycles - self.joint_cycles

    def alerts(self) -> list[Finding]:
        checks = dict.fromkeys(each.check for each in self.faults if each.status is Status.FAIL)
        return [each for check in checks for each in self.found_by(check) if each.status is Status.FAIL]

    def found_by(self, check: str) -> list[Finding]:
        own = (finding for finding in self.faults if finding.check == check)
        return [after_load.at_hour(each, each.soak_hours) if each.soak_hours else each for each in own]

    def with_faults(self, run: Context, findings: Iterable[Finding], check: str = "", ends: bool = False) -> "Soak":
        """`ends` is for the faults of a load that failed, which cannot count or be repeated."""
        findings = [
            replace(each, check=each.check or check, shown_in=each.shown_in or last_load(run)) for each in findings
        ]
        if not findings:
            return self
        faults, is_ended = list(self.faults), self.is_ended or ends
        for finding in findings:
            known = [index for index, each in enumerate(faults) if _is_same_fault(each, finding)]
            if finding.status is Status.SKIPPED:
                faults.append(finding)
            elif known:
                first = faults[known[0]]
                finding = faults[known[0]] = replace(after_load.merged(first, finding), soak_hours=first.soak_hours)
            else:
                faults.append(replace(finding, soak_hours=self.hours))
            is_ended = is_ended or self._is_voided_by(run, finding)
        return replace(self, faults=tuple(faults), is_ended=is_ended)

    def _is_voided_by(self, run: Context, finding: Finding) -> bool:
        """Whether going on would be dangerous, or would only add hours that must be done again."""
        if finding.cause in (LEAK, "rebooted", "unreachable"):
            return True
        if finding.status is not Status.FAIL or run.is_waived(finding) or not run.gated:
            return False
        owes_it_all = CLEAN_HOURS_PER_HOUR * (finding.soak_hours or self.hours) >= run.plan.soak_hours
        return owes_it_all or run.repair_voids_soak(finding.cause or run.registry.checks[finding.check].cause)


def _is_same_fault(one: Finding, other: Finding) -> bool:
    return one.check == other.check and after_load.same_fault(one) == after_load.same_fault(other)
