"""What a check declares: its place in a run, its cause, its tools and what it may lack."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from rackcheck.comparison.compare import Fresh
from rackcheck.comparison.rule import Rule
from rackcheck.model.artifacts import Artifact, Measurement, Untested
from rackcheck.model.criteria import Limit, RepairKind
from rackcheck.model.finding import Confidence, FaultKind, Finding, Phase, Status, phase_of
from rackcheck.model.plan import Domain, Plan, is_skipped
from rackcheck.model.profile import Profile
from rackcheck.model.site import Site
from rackcheck.model.site_check import check_name
from rackcheck.sdk.facts import Fact

if TYPE_CHECKING:
    from rackcheck.sdk.context import Context

ANY = frozenset({"*"})
OPTICS = "optics"
"""Stands for the runbook and the action that fit the site's optics."""


@dataclass(frozen=True)
class Cause:
    title: str
    action: str
    repair: RepairKind = RepairKind.SET_UP
    on_tray: Set[str] = frozenset()
    """The causes that it explains on its own tray."""
    in_domain: Set[str] = frozenset()
    """And anywhere in its domain."""
    confidence: Confidence = Confidence.CERTAIN
    runbook: str | None = None
    """By default it is the page that bears the cause's code."""
    hardware: bool | None = None
    code: str = ""
    """For a cause that a check declares: its fixed name. By default it is the check's."""
    steps: str = ""
    """A runbook in Markdown, for a cause that has none shipped with rackcheck."""
    unavailable: bool = False
    """It is the want of a program, a right or an access, which a skip or a waiver can settle."""
    casts_doubt: bool = False
    """As an error that a load brought about, it may well be the hardware's, so it is remembered as a failure is."""
    rank: int = 865
    """Where one cause explains another, the lower rank is the root. The default comes after the hardware's causes."""

    @property
    def kind(self) -> FaultKind:
        physical = (
            self.repair not in (RepairKind.SET_UP, RepairKind.FIRMWARE) if self.hardware is None else self.hardware
        )
        return FaultKind.HARDWARE if physical else FaultKind.SET_UP


@dataclass(frozen=True)
class Tool:
    key: str
    """Its key under [tools] in the site file."""
    default: str = ""
    """Its path, where the site gives none. By default it is the key."""
    arguments: Sequence[str] = ()
    parse: Callable[[str], Any] = str
    """From its standard output to a value. It raises ValueError for output that it cannot read."""
    simulate: Callable[[str], str] | None = None
    """Its output on a simulated tray of this name."""
    seconds: int = 600
    """Its time limit."""
    in_container: bool = False
    """It runs in a step, and in the site's container if there is one."""
    tasks_per_tray: int | None = None
    """For an MPI job. By default there is one task for each GPU."""
    replaced_by: Callable[[Site], str | None] = lambda site: None
    """Another program that a site may run in its place."""
    with_stderr: bool = False
    """`parse` is given standard error too, after standard output."""
    step: str = ""
    """The name of its steps, where one program is run in two ways. By default it is the key."""
    simulated_faults: Mapping[str, Callable[[str], str]] = field(default_factory=dict, hash=False)
    """By the name that `simulator.faults` gives it: its output on a simulated tray that has that fault."""

    def step_in(self, phase: Phase) -> str:
        """Its step's name. The dot keeps it apart from the steps of the checks that name their own."""
        return f"{phase}.{(self.step or self.key).removeprefix(f'{phase}.')}"

    def program(self, site: Site) -> str:
        return self.replaced_by(site) or site.tools.path_of(self.key) or self.default or self.key

    def argv(self, site: Site) -> tuple[str, ...]:
        return (self.program(site), *self.arguments)


@dataclass(frozen=True, slots=True)
class Lack:
    what: str
    """What goes unexamined."""
    reason: str
    fix: str
    skip: tuple[str, ...]
    """The keys under [skip] with which the site can go without."""
    cause: str

    @property
    def in_words(self) -> str:
        lines = " and ".join(f'"{key}" = "REASON"' for key in self.skip)
        return (
            f"{self.what} cannot be examined: {self.reason}. To fix it, {self.fix}. To go without, add [skip] {lines}"
        )

    def reported(self, plan: Plan, domain: Domain) -> list[Finding | Untested]:
        """What to say of the lack. Every profile lists it. Where it tests hardware for use, it is also an error."""
        listed = Untested(self.what, f"{self.reason}; {self.fix}", domain.racks)
        if plan.scope.profile not in (Profile.ACCEPTANCE, Profile.TRIAL, Profile.SERVICE) or plan.scope.imported:
            return [listed]
        return [Finding(Status.ERROR, domain.name, self.in_words, cause=self.cause), listed]


CheckOutput = Iterable[Finding | Artifact | Fact]
Gate = Callable[["Context", Domain], str | None]
FirstReadings = Callable[["Context", Domain], object]
Lacks = Callable[["Context", Domain], Iterable[Lack]]

EVERY = frozenset(Profile) - {Profile.TRIAL, Profile.SERVICE}
"""These two take their checks from those of an acceptance."""
WITH_SLURM = EVERY - {Profile.BRINGUP}
FOR_TRAINING = WITH_SLURM - {Profile.QUICK}
ACCEPTANCE = frozenset({Profile.ACCEPTANCE})
NIGHTLY = frozenset({Profile.NIGHTLY})
_NOT_IN_A_TRIAL = (
    *("scale-up.pair-*", "scale-up.curve", "scale-up.tray-*", "*.launches", "scale-out.all*", "scale-out.*unit*"),
    *("scale-out.site", "soak.figures", "soak.drift", "soak.inventory", "soak.training", "soak.together"),
    *("training.stragglers", "training.pairs", "training.site"),
)
"""These launch no program that another check does not."""
_NOT_FOR_A_TRAY = ("*scale-out*", "*.rack-peers", "scale-up.curve*", "training.pairs", "training.site", "soak.together")
_BETWEEN_TRAYS = ("scale-up.pair-*", "scale-up.bisect", "soak.nics")


class Needs(Enum):
    READING = auto()
    """It always runs, in a retest too."""
    TRAYS = auto()
    """It loads whichever trays the run holds."""
    DOMAIN = auto()
    """It loads whole domains."""


class Requires(Enum):
    """What a site may be without, by its network or its access. The planner then leaves the check out."""

    SWITCH_LOGIN = auto()
    IMEX_DAEMON = auto()
    KERNEL_LOG = auto()
    HOST_PROGRAMS = auto()
    PORT_COUNTERS = auto()
    CABLE_VIEW = auto()


class HoldsBack(Enum):
    """The later loads that would mean nothing unless this check has passed."""

    LATER_PHASES_IF_FAILED = auto()
    LATER_PHASES_UNLESS_PASSED = auto()
    OTHER_PAIR_TESTS = auto()


class CheckStage(IntEnum):
    """When a check runs. Every phase's readings come before any load, so one visit gives the whole punch list."""

    READ = auto()
    AFTER_READINGS = auto()
    LOAD = auto()
    COMPARE = auto()
    """After its phase's loads. It may load the racks again, to confirm a figure."""
    WATCH = auto()
    """Last in its phase, to see what the loads did."""


@dataclass(frozen=True)
class Figure:
    """How a figure that a check yields is compared with other racks' or trays', and with its own past."""

    name: str
    again: Callable[["Context", Measurement, int], Fresh] | None
    """Measures it afresh in so many launches. None where its own check compares it."""
    rule: Rule = field(default_factory=Rule)
    limit: str = "consistency.rack"
    """The name of its limit between racks."""
    fresh_launches: int | None = None
    """By default it is `method.confirmations`."""
    tray_cause: str | None = None
    """What a tray that is behind its rack points to."""
    explain: Callable[["Context", Measurement, Finding], Iterable[Finding]] | None = None
    """Looks for the part that makes a whole rack slow."""


@dataclass(frozen=True)
class Check:
    """A function from evidence and limits to findings. It asks its `Run` for the steps that it needs.

    A check of one domain runs beside those of other domains. A check of the site waits for all before it.
    """

    name: str
    phase: Phase
    about: str
    cause: str
    """What its failures point to, unless a finding says otherwise."""
    function: Callable[..., CheckOutput]
    of_site: bool
    needs: Needs = Needs.READING
    profiles: frozenset[Profile] = EVERY
    gate: Gate | None = None
    passes: str = ""
    """Passes with no message are rolled up into one finding for the domain, which reads `72 <passes>`."""
    optional: bool = False
    """It may have nothing to say. Any other check that is silent about a domain counts as skipped."""
    tools: Sequence[Tool] = ()
    """Preflight looks for these, and the check is skipped where one is not usable."""
    limits: Mapping[str, Limit | None] = field(default_factory=dict)
    """The limits that it uses, by name: each one's own value, or None for one that the criteria must have."""
    stage: CheckStage | None = None
    """By default it follows from `needs`."""
    own_cause: Cause | None = None
    first_readings: FirstReadings | None = None
    """Asks for the readings that it will compare with. They are taken before any load, whatever the run leaves out."""
    lacks: Lacks | None = None
    """Finds, before any load, what the site lacks for running it."""
    figures: Sequence[Figure] = ()
    """Those of its figures that are compared."""
    essential: bool = False
    """A run that leaves it out can pass, and cannot accept a rack."""
    never_skipped: bool = False
    watches_leaks: bool = False
    """A stored run that lacks it gains it before it loads anything again."""
    requires: Collection[Requires] = ()
    clears: Collection[str] = ()
    """The checks of other profiles whose failures its pass clears, since an acceptance never runs those."""
    compares: bool = False
    """It compares racks, so its failure is cleared only beside comparable peers."""
    among_trays: bool = False
    """It judges a tray by the others of its rack, so a tray that is tested alone is not cleared of its failure."""
    of_every_visit: bool = False
    """A resumed run takes its steps on every rack, whether or not it has work left there."""
    holds_back: HoldsBack | None = None

    @property
    def position(self) -> tuple[int, int, int]:
        """When it runs, before its place in its phase's list is counted."""
        stage = self.stage or (CheckStage.READ if self.needs is Needs.READING else CheckStage.LOAD)
        return min(stage, CheckStage.LOAD), list(Phase).index(self.phase), stage

    def is_in(self, profile: Profile) -> bool:
        if profile is Profile.TRIAL and Profile.ACCEPTANCE in self.profiles:
            return self.stage is not CheckStage.COMPARE and not is_skipped(_NOT_IN_A_TRIAL, self.name)
        if profile is Profile.SERVICE:
            is_of_an_acceptance = Profile.ACCEPTANCE in self.profiles or self.name.startswith("regression.")
            return is_of_an_acceptance and not is_skipped(_NOT_FOR_A_TRAY, self.name)
        return profile in self.profiles

    @property
    def takes_two_trays(self) -> bool:
        return is_skipped(_BETWEEN_TRAYS, self.name)

    @property
    def comes_after_readings(self) -> bool:
        return self.position[0] > CheckStage.READ

    def judge(self, run: "Context", domain: Domain | None) -> CheckOutput:
        return self.function(run) if self.of_site else self.function(run, domain)


class Traits(TypedDict, total=False):
    needs: Needs
    profiles: frozenset[Profile]
    gate: Gate
    passes: str
    optional: bool
    tools: Sequence[Tool]
    limits: Mapping[str, Limit | None]
    stage: CheckStage
    first_readings: FirstReadings
    lacks: Lacks
    figures: Sequence[Figure]
    essential: bool
    never_skipped: bool
    watches_leaks: bool
    requires: Collection[Requires]
    clears: Collection[str]
    compares: bool
    among_trays: bool
    of_every_visit: bool
    holds_back: HoldsBack


def domain_check(
    name: str, cause: str | Cause, *, about: str = "", **traits: Unpack[Traits]
) -> Callable[[Callable[["Context", Domain], CheckOutput]], Check]:
    """Declares a check of one domain. Its name begins with its phase, and `about` is by default its docstring."""
    return lambda function: _declared(name, cause, about, function, False, traits)


def site_check(
    name: str, cause: str | Cause, *, about: str = "", **traits: Unpack[Traits]
) -> Callable[[Callable[["Context"], CheckOutput]], Check]:
    """Declares a check that sees every domain at once."""
    return lambda function: _declared(name, cause, about, function, True, traits)


def _declared(
    name: str, cause: str | Cause, about: str, function: Callable[..., CheckOutput], of_site: bool, traits: Traits
) -> Check:
    if not name.startswith("regression."):
        check_name(name)
    code, own = (cause, None) if isinstance(cause, str) else (cause.code or name, cause)
    summary = " ".join((about or function.__doc__ or name).strip().partition("\n\n")[0].split())
    return Check(name, phase_of(name), summary, code, function, of_site, own_cause=own, **traits)
