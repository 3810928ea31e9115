"""What checks collect for the report and for later runs, beside their findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean, median

from rackcheck.model.finding import DataPath, Finding, Place, Status


@dataclass(frozen=True, slots=True)
class Measurement:
    """A figure and every sample of it: a bandwidth with a proven path, or the value of a declared check."""

    name: str
    where: str
    racks: tuple[str, ...]
    path: DataPath | None
    samples: tuple[float, ...]
    setup: str
    """Generation, shape, tray count, size and settings: figures compare only where this is equal."""
    software: str = ""
    floor: float | None = None
    bound: float | None = None
    curve: tuple[tuple[int, float], ...] = ()
    """Message size in bytes, and busbw."""
    unit: str = "GB/s"
    channel: str = ""
    """What tells it from other figures of the same name and place, such as a drive's slot."""

    @property
    def value(self) -> float:
        return fmean(self.samples)

    def as_shown(self, value: float) -> tuple[float, str]:
        return as_shown(self.name, value, self.unit)


def as_shown(name: str, value: float, unit: str) -> tuple[float, str]:
    """A figure's value, with the unit in which people read it. A NIC is rated in Gb/s."""
    return (8 * value, "Gb/s") if (name, unit) == ("links.bandwidth", "GB/s") else (value, unit)


@dataclass(frozen=True, slots=True)
class FleetFigure:
    """A figure over the racks of a run and the site's accepted ones, where they had the same set-up."""

    name: str
    setup: str
    median: float
    racks: int


def without_failed_pairs(figures: Iterable[Measurement], findings: Iterable[Finding]) -> Iterator[Measurement]:
    """A pair with one faulty rack says nothing of what is usual."""
    failed = {(each.check, each.where) for each in findings if each.status in (Status.FAIL, Status.WAIVED)}
    return (each for each in figures if not (Place.of(each.where).is_joint and (each.name, each.where) in failed))


def fleet_of(figures: Iterable[Measurement]) -> tuple[FleetFigure, ...]:
    alike = defaultdict(list)
    for figure in (each for each in figures if each.samples):
        alike[figure.name, figure.setup].append(figure)
    return tuple(
        FleetFigure(name, setup, median(each.value for each in own), len({rack for each in own for rack in each.racks}))
        for (name, setup), own in alike.items()
    )


@dataclass(frozen=True, slots=True)
class FreshFigure:
    """The launches with which a comparison measured a domain's figure again."""

    name: str
    where: str
    racks: tuple[str, ...]
    samples: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Gauges:
    """One quantity as read of each GPU or port of a domain, for analysis. It is a grid, to keep results.json small."""

    name: str
    unit: str
    path: DataPath | None
    columns: tuple[str, ...]
    """Places inside a row's host, such as `gpu2` or `nic1/lane3`. One that comes again is a further sample."""
    rows: dict[str, tuple[float | None, ...]]
    """By host. None was not read."""

    def values(self) -> Iterator[tuple[str, str, int, float]]:
        """Each as its place, its channel within the GPU or NIC, its sample's number from 0, and the value."""
        seen: Counter[str] = Counter()
        columns = []
        for column in self.columns:
            device, _, channel = column.partition("/")
            columns.append((f"/{device}" if device else "", channel, seen[column]))
            seen[column] += 1
        for host, row in self.rows.items():
            for (device, channel, sample), value in zip(columns, row, strict=True):
                if value is not None:
                    yield host + device, channel, sample, value


@dataclass(frozen=True, slots=True)
class GpuFigure:
    """One figure of every GPU of a domain, tray by tray. None stands for a GPU that has no value."""

    name: str
    where: str
    unit: str
    trays: tuple[str, ...]
    values: tuple[float | None, ...]
    edge_percent: float | None = None
    """How far under the healthy level a GPU may be, if the figure is judged."""
    level: float | None = None
    """The median of the healthy GPUs."""


@dataclass(frozen=True, slots=True)
class ProgramVersion:
    program: str
    version: str
    racks: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Agreed:
    """The digest of one seeded product on which some GPUs of a rack agreed. It is their vote in later runs."""

    racks: tuple[str, ...]
    software: str
    precision: str
    digest: str
    gpus: int


@dataclass(frozen=True, slots=True)
class Trained:
    """A clean launch of the training load: on a rack, a pair or the site."""

    where: str
    racks: tuple[str, ...]
    path: DataPath
    gpus: int
    layers: int
    step_s: float
    tflop_s: float
    """Of one GPU."""
    first_loss: float
    last_loss: float
    pytorch: str
    driver: str
    proofs: tuple[str, ...]
    kept_percent: float | None = None
    """Across racks: its rate as a share of the slowest of them alone."""

    @property
    def software(self) -> str:
        return f"driver {self.driver}, {self.pytorch}"


@dataclass(frozen=True, slots=True)
class Matrix:
    """An nvbandwidth matrix, one character a cell: the index of its band in `BANDS`, or a space if unmeasured."""

    where: str
    name: str
    gpus: tuple[str, ...]
    median: float
    rows: tuple[str, ...]


BANDS = (1, 3, 6, 15)
"""Edges of the heat map's bands, in percent below the median."""


@dataclass(frozen=True, slots=True)
class LinkMap:
    """A tray's links, one row a GPU: `.` up, `s` slow, `x` down, `?` unknown."""

    where: str
    rows: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Asset:
    """A GPU, NIC or switch tray, as its tool prints it."""

    where: str
    serial: str = ""
    position: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    uuid: str = ""
    """A GPU has one even where its serial reads N/A."""
    part_number: str = ""

    @property
    def identity(self) -> str:
        return self.serial or self.uuid


@dataclass(frozen=True, slots=True)
class Counts:
    """A tray's non-zero error counters when last read, keyed `PLACE COUNTER`."""

    where: str
    source: str
    boot: str
    counts: dict[str, int]


@dataclass(frozen=True, slots=True)
class ErrorHistory:
    """A tray's error counts and bit error rates in the last few nightly runs, oldest first."""

    where: str
    source: str
    series: dict[str, tuple[float, ...]]
    """Keyed `PLACE QUANTITY`. Each reaches back only to where it last failed to rise."""


@dataclass(frozen=True, slots=True)
class Transceiver:
    """The module or cable end in a NIC's port. It is no `Asset`: a new one is a cable repair, not a new NIC."""

    where: str
    vendor: str
    part_number: str
    serial: str


@dataclass(frozen=True, slots=True)
class FarEnd:
    """The leaf port that a rail was found on."""

    where: str
    switch: str
    port: str


@dataclass(frozen=True, slots=True)
class Cable:
    where: str
    expected: str
    found: str
    status: Status


@dataclass(frozen=True, slots=True)
class SoakPoint:
    hours: float
    hottest_c: float | None = None
    power_kw: float | None = None
    busbw_gbyte_s: float | None = None


@dataclass(frozen=True, slots=True)
class SoakTrace:
    where: str
    points: tuple[SoakPoint, ...]
    hours: float | None = None
    powered_hours: float | None = None
    """With every GPU near its own power limit."""
    stalls: tuple[float, ...] = ()
    """The hours at which a collective stalled."""
    combined_hours: float | None = None
    """With GPUs, NVLink and NICs all loaded, by training whose results were checked."""
    joint_hours: float | None = None
    """In one job with other racks."""


@dataclass(frozen=True, slots=True)
class SoakSeries:
    """One quantity of each GPU or NIC of a domain, through its soak. A point is the worst since the one before."""

    where: str
    title: str
    unit: str
    hours: tuple[float, ...]
    rows: dict[str, tuple[int | None, ...]]
    """By place."""
    limit: float | None = None
    is_floor: bool = False


@dataclass(frozen=True, slots=True)
class Untested:
    """Something that the run did not cover, and did not have to."""

    what: str
    reason: str
    racks: tuple[str, ...] = ()
    left_out: bool = False
    """The site named it under [skip]."""
    unavailable: bool = False
    """A check found that the site lacks what it needs. It is set for every one that a check yields."""
    added_since: bool = False
    """rackcheck has gained these checks since the run was planned."""
    leaves_leaks_unwatched: bool = False
    """The racks were loaded with some of their leak sensors unread."""
    check: str = field(default="", compare=False)
    """The check that said so. The engine fills it in."""


LEFT_OUT = "left out by the site"
"""Begins the reason for what a site names under [skip]."""

Artifact = (
    Measurement
    | FreshFigure
    | Gauges
    | GpuFigure
    | Agreed
    | Trained
    | ProgramVersion
    | Matrix
    | LinkMap
    | Asset
    | Counts
    | Cable
    | SoakTrace
    | SoakSeries
    | Untested
    | ErrorHistory
    | Transceiver
    | FarEnd
)
