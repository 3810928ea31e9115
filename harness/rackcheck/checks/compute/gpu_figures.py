"""Judges a figure that every GPU has: beside the rack's other GPUs first, and then by its floor."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import median

from rackcheck.checks.common.collective import setup_of
from rackcheck.checks.common.programs import left_out
from rackcheck.comparison.compare import Compared, Fresh, compare
from rackcheck.comparison.references import Gap, Part
from rackcheck.comparison.rule import EVERY_PEER, Limits, Noise, Rule
from rackcheck.comparison.statistics import BEYOND_DOUBT
from rackcheck.model.artifacts import GpuFigure, Measurement, Untested
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import Basis, Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, Figure
from rackcheck.sdk.comparing import baselines_of, notes_on
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, at_most, commonest

CONFIRMATIONS = ("confirm-1", "confirm-2")
"""The labels of the fresh launches. Each loads the whole rack, since a GPU's rate depends on the heat around it."""
_WORTH_LISTING = 1.6
"""A limit that is widened by more than this no longer catches the slow GPU that it is set for."""
_AMONG_GPUS = Rule(noise=Noise.PARTS, witnesses=EVERY_PEER)
AMONG_RACKS = Rule(noise=Noise.NONE, witnesses=1, one_can_lead=True)


@dataclass
class Launched:
    """What one launch on a domain's trays gave."""

    values: dict[str, float] = field(default_factory=dict)
    """By GPU."""
    software: dict[str, str] = field(default_factory=dict)
    """By tray."""
    gaps: list[Finding | Untested] = field(default_factory=list)
    method: str = ""
    """Sets its figures apart from those that were taken in another way."""


@dataclass(frozen=True)
class GpuRate:
    """A rate that one launch measures on every GPU of a domain."""

    name: str
    """That of its check, and of its floor in the criteria."""
    what: str
    unit: str
    peers_limit: str
    launch: Callable[[Context, Domain, str], Launched]
    """It is given the launch's label."""
    follows_power: bool = False
    racks_limit: str = ""
    """For a rate that the coolant's temperature moves. Otherwise a whole rack is held to what one GPU is."""
    has_floor: bool = True
    is_of_one_gpu: bool = True
    """It is the same however many trays take part."""

    @property
    def of_the_rack(self) -> Figure:
        """The rack's median GPU, which is compared with other racks'."""
        return Figure(
            self.name, self._measure_rack_again, AMONG_RACKS, self.racks_limit or self.peers_limit, len(CONFIRMATIONS)
        )

    def _measure_rack_again(self, run: Context, figure: Measurement, count: int) -> Fresh:
        domain = run.plan.domain_of[figure.where]
        launches = [self.launch(run, domain, label) for label in CONFIRMATIONS[:count]]
        return Fresh(_median_gpus(domain, launches), _faults_in(launches))


def _faults_in(launches: list[Launched]) -> tuple[Finding, ...]:
    return tuple(gap for each in launches for gap in each.gaps if isinstance(gap, Finding))


def judge(run: Context, domain: Domain, rate: GpuRate) -> CheckOutput:
    first = rate.launch(run, domain, "1")
    yield from first.gaps
    yield from left_out(run, domain)
    if not first.values:
        return
    floor = run.plan.limit(rate.name) if rate.has_floor else Limit(unit=rate.unit, source="None", basis=Basis.DERIVED)
    if rate.follows_power and run.plan.site.gpu_power_cap_watts:
        floor = floor.model_copy(update={"fail": None, "warn": None})
        yield Untested("the GEMM floors", "the site caps the GPUs' power, so only peers judge them", domain.racks)
    outcomes = _compare_gpus(run, domain, rate, first, floor.fail)
    yield from notes_on(outcomes, run)
    yield from dict.fromkeys(fault for outcome in outcomes for fault in outcome.faults)
    for outcome in outcomes:
        figure = outcome.part.figure
        against_floor = at_least(figure.value, floor, figure.where, rate.what)
        against_peers = _against_peers(run, rate, outcome)
        if against_peers and against_peers.status.severity >= against_floor.status.severity:
            yield against_peers
        else:
            yield against_floor
    gaps = [outcome.first_gap for outcome in outcomes if outcome.first_gap]
    widest = max(gaps, key=lambda gap: gap.edge_percent, default=None)
    drawn = picture(run, domain, rate.name, rate.unit, first.values)
    if widest:
        yield from _too_wide(domain, rate, widest)
        drawn = replace(drawn, edge_percent=widest.edge_percent, level=median(gap.level for gap in gaps))
    yield drawn
    if samples := _median_gpus(domain, [first]):
        yield _of_the_rack(run, domain, rate, first, samples)
    if rate.is_of_one_gpu and run.plan.has_only_serviced_trays(domain):
        yield from _against_the_racks_past(run, domain, rate, first)


def _of_the_rack(
    run: Context, domain: Domain, rate: GpuRate, first: Launched, samples: tuple[float, ...]
) -> Measurement:
    cap = run.plan.site.gpu_power_cap_watts
    setup = setup_of(run, domain.trays, ", ".join(filter(None, (first.method, f"capped at {cap:g} W" if cap else ""))))
    software = commonest(first.software.values()) or ""
    return Measurement(rate.name, domain.name, domain.racks, None, samples, setup, software, unit=rate.unit)


def _against_the_racks_past(run: Context, domain: Domain, rate: GpuRate, first: Launched) -> CheckOutput:
    """A tray whose four GPUs are all slow agrees with itself. So its median GPU must be level with its rack's."""

    def medians(tray: str, launches: list[Launched]) -> tuple[float, ...]:
        rates = [[value for where, value in each.values.items() if host_of(where) == tray] for each in launches]
        return tuple(map(median, rates)) if all(rates) else ()

    def measure_again(figure: Measurement) -> Fresh:
        launches = [rate.launch(run, domain, label) for label in CONFIRMATIONS]
        return Fresh(medians(figure.where, launches), _faults_in(launches))

    whole = _of_the_rack(run, replace(domain, trays=run.plan.all_trays_of(domain)), rate, first, ())
    if not (baselines := baselines_of(run, whole)):
        yield Untested(f"{rate.name} against its rack", "no signed run has the same setup", domain.racks)
        return
    figures = (replace(whole, where=tray, samples=medians(tray, [first])) for tray in domain.trays)
    parts = [Part(figure, baselines=baselines) for figure in figures if figure.samples]
    limits = Limits(run.plan.criteria.method, baselines=run.plan.limit(rate.of_the_rack.limit))
    for outcome in compare(parts, AMONG_RACKS, limits, measure_again, f"in its median GPU, {rate.what}"):
        yield from outcome.faults
        if outcome.finding and outcome.finding.status is not Status.PASS:
            yield replace(outcome.finding, cause=None)


def _compare_gpus(run: Context, domain: Domain, rate: GpuRate, first: Launched, floor: float | None) -> list[Compared]:
    @cache
    def fresh_launches() -> list[Launched]:
        return [rate.launch(run, domain, label) for label in CONFIRMATIONS]

    def measure_again(figure: Measurement) -> Fresh:
        launches = fresh_launches()
        if all(figure.where in each.values for each in launches):
            return Fresh(tuple(each.values[figure.where] for each in launches))
        places = (figure.where, host_of(figure.where), domain.name)
        return Fresh(faults=tuple(gap for gap in _faults_in(launches) if gap.where in places))

    parts = []
    for where, value in first.values.items():
        software = first.software[host_of(where)]
        parts.append(
            Part(Measurement(rate.name, where, domain.racks, None, (value,), "", software, floor, unit=rate.unit))
        )
    limits = Limits(run.plan.criteria.method, run.plan.limit(rate.peers_limit))
    return compare(parts, _AMONG_GPUS, limits, measure_again, rate.what)


def _against_peers(run: Context, rate: GpuRate, outcome: Compared) -> Finding | None:
    """What the comparison has against a GPU. One that was far behind once fails, whatever it gave afterwards."""
    finding, first_gap = outcome.finding, outcome.first_gap
    if finding is None or first_gap is None:
        return None
    once = at_most(first_gap.percent, run.plan.limit("consistency.launch"), finding.where, "")
    if once.status is Status.FAIL and finding.status is not Status.FAIL:
        message = f"{rate.what} was {first_gap.percent:.1f}% below the other GPUs' in one launch"
        return replace(once, message=message, metric=rate.name)
    return None if finding.status is Status.PASS else finding


def _too_wide(domain: Domain, rate: GpuRate, gap: Gap) -> Iterator[Finding | Untested]:
    """What the rack's own spread hides. Only one that widens the limit as far as it can go is itself suspect."""
    limit_percent = gap.limit.fail or 0
    if gap.edge_percent >= BEYOND_DOUBT * limit_percent > 0:
        message = f"{rate.what} differs so much between its GPUs that only a gap over {gap.edge_percent:g}% can be told"
        yield Finding(Status.WARN, domain.name, message, cause="caveat", criterion=gap.limit.name)
    if gap.edge_percent > _WORTH_LISTING * limit_percent > 0:
        what = f"a GPU that is less than {gap.edge_percent:.1f}% behind in {rate.name}"
        yield Untested(what, "the rack's healthy GPUs differ that much", domain.racks)


def picture(run: Context, domain: Domain, name: str, unit: str, values: Mapping[str, float]) -> GpuFigure:
    gpus = range(run.plan.criteria.hardware.gpus_per_tray)
    in_order = (values.get(f"{tray}/gpu{index}") for tray in domain.trays for index in gpus)
    rounded = tuple(None if value is None else float(f"{value:.5g}") for value in in_order)
    return GpuFigure(name, domain.name, unit, domain.trays, rounded)


def _median_gpus(domain: Domain, launches: list[Launched]) -> tuple[float, ...]:
    """The median GPU of each launch. It stands for the rack only if most of the trays took part."""
    for launched in launches:
        if 2 * len(set(map(host_of, launched.values))) <= len(domain.trays):
            return ()
    return tuple(float(f"{median(launched.values.values()):.5g}") for launched in launches)
