"""Findings say what was measured and where; diagnoses say what to fix."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Place:
    """A rack, tray, switch tray, unit or the fabric; a GPU, link, NIC or port inside one; or several joined.

    It prints as it is stored: `r02`, `r02-t07/gpu2/link11`, `r02-sw4/acp9`, `r01+r02`.
    """

    members: tuple[str, ...]
    """One name, or the domains or units of a test that spans several."""
    inside: tuple[str, ...] = ()

    @staticmethod
    @lru_cache(maxsize=1 << 16)
    def of(where: str) -> "Place":
        outer, *inside = where.split("/")
        return Place(tuple(outer.split("+")), tuple(inside))

    def __str__(self) -> str:
        return "/".join(("+".join(self.members), *self.inside))

    @property
    def is_joint(self) -> bool:
        """Whether it spans several domains or units, as a pair of racks does."""
        return len(self.members) > 1

    @property
    def device(self) -> "Place":
        """The GPU, NIC or port that it lies in, or else itself."""
        return Place(self.members, self.inside[:1])

    @property
    def gpu(self) -> int | None:
        return self._number("gpu")

    @property
    def link(self) -> int | None:
        return self._number("link")

    @property
    def nic(self) -> int | None:
        return self._number("nic")

    def _number(self, kind: str) -> int | None:
        numbers = (part.removeprefix(kind) for part in self.inside if part.startswith(kind))
        return next((int(number) for number in numbers if number.isdecimal()), None)


LEAK = "leak"
"""The cause of a coolant leak."""
LEAKS_UNWATCHED = "leaks-unwatched"
"""The cause for a rack whose leak sensors cannot be read or understood."""
SOAK_LOAD = "soak.load"
"""The check that launches every step of the soak."""
NOT_UNDERSTOOD = "not-understood"
UNREAD = frozenset({"not-measured", NOT_UNDERSTOOD})
"""The causes of output from which nothing could be told."""
SILENT = frozenset({"gpu-missing", "unreachable", *UNREAD})
"""The causes that leave a part with no reading, which is not a reading of zero."""
IN_THE_HOST = {"drive": "drive", "drive-slow": "drive", "host-memory": "host-memory"}
"""The causes that are laid to a tray, and lie in none of its GPUs or NICs; each with its kind of part."""
WRONG_VALUES = "wrong-values"
"""The cause of corrupted data, which no clean retry clears."""


class Phase(StrEnum):
    PREFLIGHT = "preflight"
    INVENTORY = "inventory"
    NVLINK = "nvlink"
    COMPUTE = "compute"
    SCALE_UP = "scale-up"
    LINKS = "links"
    SCALE_OUT = "scale-out"
    TRAINING = "training"
    SOAK = "soak"


def phase_of(name: str) -> Phase:
    """The phase of a check or a figure, with which its name begins."""
    return Phase(name.removeprefix("regression.").partition(".")[0])


class Status(StrEnum):
    """The outcome of a finding, from best to worst."""

    PASS = "pass"
    WARN = "warn"
    WAIVED = "waived"
    SKIPPED = "skipped"
    ERROR = "error"
    INVALID = "invalid"
    FAIL = "fail"

    @property
    def good(self) -> bool:
        """Whether a rack can be accepted with it."""
        return self in (Status.PASS, Status.WARN, Status.WAIVED)

    @property
    def severity(self) -> int:
        return _SEVERITY[self]


_SEVERITY = {status: rank for rank, status in enumerate(Status)}


class DataPath(StrEnum):
    SCALE_UP = "scale-up"
    SCALE_OUT = "scale-out"
    MIXED = "mixed"


class SkipReason(StrEnum):
    """Why a skipped finding was not measured, where something depends on it."""

    NOT_IMPORTED = "not-imported"
    RACKS_UNFIT = "racks-unfit"
    """A test of the fabric that was held back, because a rack was not fit to take part."""


class Basis(StrEnum):
    CONTRACT = "contract"
    PUBLISHED = "published"
    DERIVED = "derived"
    PROVISIONAL = "provisional"


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    ACCEPTED_WITH_WAIVERS = "accepted-with-waivers"
    PASSED = "passed"
    INCOMPLETE = "incomplete"
    REJECTED = "rejected"

    @property
    def is_acceptance(self) -> bool:
        return self in (Verdict.ACCEPTED, Verdict.ACCEPTED_WITH_WAIVERS)

    @property
    def exit_code(self) -> int:
        return {Verdict.REJECTED: 1, Verdict.INCOMPLETE: 3}.get(self, 0)


@dataclass(frozen=True, slots=True)
class Finding:
    """One judgement of one place. A check gives the first fields; the engine fills in what it leaves out."""

    status: Status
    where: str
    message: str = ""
    value: float | None = None
    limit: float | None = None
    unit: str | None = None
    basis: Basis | None = None
    weight: float = 0
    path: DataPath | None = None
    proofs: tuple[str, ...] = ()
    cause: str | None = None
    part: str | None = None
    """The part to blame, where that is narrower than `where`."""
    racks: tuple[str, ...] | None = None
    """The racks whose verdict it counts toward. Empty: the fabric's."""
    check: str = ""
    phase: Phase = Phase.PREFLIGHT
    evidence: tuple[str, ...] = ()
    carried: bool = False
    tool: str | None = None
    """The program that this finding shows to be unusable, so that no test is started with it."""

    metric: str = ""
    """What was measured or seen, where the check and the place do not say it: a figure's name, an Xid, a version."""
    skip: SkipReason | None = None
    soak_hours: float | None = None
    """How many hours into the soak a fault first showed."""
    earlier: str | None = None
    """The earlier run that found this failure, where it still stands and this run did not find it."""
    criterion: str = ""
    """The name of the limit that judged it, if that is one of the criteria's."""
    measured_at: str = ""
    """In a pass that stands for many parts: the one nearest its limit, whose value this is."""
    unchanged: bool = False
    """A figure has dropped, and no version or serial that the run reads has changed since its baseline."""
    unavailable: bool = False
    """The check lacked a program, a right or an access. That says nothing of the rack."""
    program: str = ""
    """The one whose output was not understood."""
    shown_in: str = field(default="", compare=False)
    """The id of the step that shows it, where a check reads many. The engine puts that first in `evidence`."""


class Confidence(StrEnum):
    CERTAIN = "certain"
    LIKELY = "likely"
    NARROWED = "narrowed"


class FaultKind(StrEnum):
    HARDWARE = "hardware"
    SET_UP = "set-up"


@dataclass(frozen=True, slots=True)
class CableMove:
    cable: str
    """Its near end."""
    found: str
    due: str


@dataclass(frozen=True, slots=True)
class RetestCost:
    """What the retest owes in one item's racks, once all their items have had the usual repair."""

    phases: tuple[Phase, ...]
    soak_hours: float
    rack_hours: float | None = None
    """How long it keeps a rack if every test passes. A nightly run does not know."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One item of the punch list."""

    part: str
    cause: str
    runbook: str
    status: Status
    kind: FaultKind
    confidence: Confidence
    position: str
    detail: str
    action: str
    racks: tuple[str, ...]
    evidence: tuple[str, ...]
    findings: tuple[int, ...]
    """Indexes into the results' findings: the cause first, then its consequences."""
    code: str
    """The cause's fixed name, for programs."""
    history: str = ""
    """That the same part has failed like this before, and what was changed in between."""
    far_end: str = ""
    """The switch port at the other end of its link, as far as the run knows it."""
    moves: tuple[CableMove, ...] = ()
    repair: str = ""
    """The kind of its usual repair, as `--repair` takes it."""
    cost: RetestCost | None = None
    is_common: bool = False
    """It stands for nearly every part of its racks."""

    @property
    def is_leak(self) -> bool:
        """Whether it is a coolant leak, which comes first on every list."""
        return self.code == LEAK


def host_of(where: str) -> str:
    """The host or rack in a place: `r02-t07` of `r02-t07/gpu2/link11`."""
    return where.partition("/")[0]


def is_cartridge(where: str) -> bool:
    """Whether a place is one of the rack's cable cartridges, as a tray reads it."""
    return where.partition("/")[2].startswith("cartridge")


def is_within(where: str, part: str) -> bool:
    return where == part or where.startswith(part + "/")
