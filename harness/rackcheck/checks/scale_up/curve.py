"""The whole all_reduce curve, and not only its largest size: small messages, the middle sizes, and in place."""

from statistics import geometric_mean, median

from rackcheck.checks.common import collective
from rackcheck.checks.common.collective import Proven, Series
from rackcheck.checks.peers.racks import compare_racks, figures_named
from rackcheck.checks.scale_up.collectives import TESTS
from rackcheck.comparison.compare import Fresh
from rackcheck.comparison.rule import Noise, Rule, Worse
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk import gates
from rackcheck.sdk.check import WITH_SLURM, Cause, CheckOutput, CheckStage, Figure, Needs, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most

_ALL_REDUCE = TESTS["scale-up.all-reduce"]
_LATENCY, _IN_PLACE = "scale-up.latency", "scale-up.in-place"
_BANDS = {
    _LATENCY: (8, 2**16),
    "scale-up.time-128k-2m": (2**17, 2**21),
    "scale-up.time-4m-32m": (2**22, 2**25),
    "scale-up.time-64m-512m": (2**26, 2**29),
    "scale-up.time-1g-4g": (2**30, 2**32),
}
"""The sizes in bytes, first and last, behind each figure. Healthy curves dip, so no band is compared with another."""
LIMITS = dict.fromkeys(_BANDS, "scale-up.middle-sizes-peers") | {
    _LATENCY: "scale-up.latency-peers",
    _IN_PLACE: "scale-up.in-place-peers",
}
_FRESH_SWEEPS = 3
_RULE = Rule(Worse.HIGHER, Noise.NONE, witnesses=1, one_can_lead=True)

SLOW_CURVE = Cause(
    "Collectives are slow at some sizes",
    "Compare its NCCL settings, CPU load and switch firmware with a healthy rack's.",
    RepairKind.SET_UP,
    confidence=Confidence.NARROWED,
    code="curve",
)


def values_of(launch: Proven) -> dict[str, float]:
    """Each band's typical time in microseconds, and the worst band's time in place as a percentage of that."""
    values, in_place = {}, []
    for name, (first, last) in _BANDS.items():
        rows = [row for row in launch.times if first <= row.size <= last and row.time_us and row.in_place_us]
        # Small sizes all take the same time, so a median drops a hiccup. Larger ones must each count.
        typical = median if name == _LATENCY else geometric_mean
        if rows:
            values[name] = typical([row.time_us for row in rows])
            in_place.append(100 * typical([row.in_place_us / row.time_us for row in rows]))
    largest = [100 * row.in_place_us / row.time_us for row in launch.times[-2:] if row.time_us]
    return values | ({_IN_PLACE: max(*in_place, *largest)} if in_place and largest else {})


def _figures(run: Context, domain: Domain, series: Series) -> dict[str, Measurement]:
    launches = [values_of(launch.proven) for launch in series.launches if launch.proven]
    return {
        name: Measurement(
            name,
            domain.name,
            domain.racks,
            None,
            tuple(round(values[name], 1) for values in launches),
            scored.setup,
            scored.software,
            unit="%" if name == _IN_PLACE else "µs",
        )
        for scored in collective.figures(run, "", series, domain.name, None)
        for name in LIMITS
        if all(name in values for values in launches)
    }


def _trays(run: Context, domain: Domain) -> tuple[str, ...]:
    return run.held_in(domain) or domain.trays


def _sweep_again(run: Context, figure: Measurement, count: int) -> Fresh:
    domain = run.plan.domain_of[figure.where]
    launches, trays = [], _trays(run, domain)
    for number in range(1, count + 1):
        launches.append(collective.launch(run, f"{domain.name}/curve-confirm-{number}", _ALL_REDUCE, trays, sweep=True))
        if (fault := launches[-1].fault) and fault.status is not Status.SKIPPED:
            break
    series = Series(_ALL_REDUCE, trays, tuple(launches))
    if series.faulty:
        return collective.as_fresh(series, domain.name)
    fresh = _figures(run, domain, series).get(figure.name)
    return Fresh(fresh.samples if fresh else ())


@domain_check(
    "scale-up.curve",
    SLOW_CURVE,
    passes="sweep has every size, and is about as fast in place as out of place",
    needs=Needs.DOMAIN,
    profiles=WITH_SLURM,
    gate=gates.scale_up,
    optional=True,
    limits={_IN_PLACE: None},
    figures=[Figure(name, _sweep_again, _RULE, limit, _FRESH_SWEEPS) for name, limit in LIMITS.items()],
)
def curve(run: Context, domain: Domain) -> CheckOutput:
    """all_reduce's sweep gives a time for every band of sizes, and is not much slower in place."""
    if "scale-up.all-reduce" not in run.plan.scope.checks or not run.evidence.attempts(f"{domain.name}/all_reduce-1"):
        return
    # It reads the sweep that scale-up.all-reduce launched, which also reports whatever went wrong with it.
    series = collective.repeat(run, f"{domain.name}/all_reduce", _ALL_REDUCE, _trays(run, domain), 1)
    if series.faulty:
        return
    figures = _figures(run, domain, series)
    yield from figures.values()
    if missing := [name for name in LIMITS if name not in figures]:
        yield Finding(Status.ERROR, domain.name, f"the sweep has no row for {missing[0]}", cause="not-measured")
    else:
        what = "all_reduce's time in place, as a share of that out of place,"
        yield at_most(figures[_IN_PLACE].value, run.plan.limit(_IN_PLACE), domain.name, what)


@site_check(
    "scale-up.curve-peers",
    SLOW_CURVE,
    passes="figures of the curve are level with other racks' and with the rack's past",
    needs=Needs.DOMAIN,
    profiles=WITH_SLURM,
    optional=True,
    limits=dict.fromkeys(LIMITS.values()),
    stage=CheckStage.COMPARE,
    compares=True,
)
def curve_peers(run: Context) -> CheckOutput:
    """No rack's all_reduce is slower than other racks', or than its past, at small or middle sizes or in place."""
    return compare_racks(run, "the all_reduce curve", figures_named(run, LIMITS), with_baselines=True)
