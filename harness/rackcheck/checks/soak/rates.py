"""The rates over a soak: against their own start, cycle by cycle, and against other racks'."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from rackcheck.checks.common.collective import setup_of
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.checks.peers.racks import figures_named
from rackcheck.checks.scale_up.collectives import TESTS
from rackcheck.checks.soak import host
from rackcheck.checks.soak.state import TRAINING, Soak
from rackcheck.checks.training import stragglers
from rackcheck.comparison import statistics
from rackcheck.comparison.compare import compare
from rackcheck.comparison.references import Part
from rackcheck.comparison.rule import Limits, Rule
from rackcheck.model.artifacts import Measurement, Trained
from rackcheck.model.finding import Finding, Phase, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import Figure
from rackcheck.sdk.comparing import accepted_peers
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most

_SIGMAS = 5.5
"""More than the method's, since no cycle can be measured again to confirm a gap."""
_NAMES = {test.collective: f"soak.mean-{name.partition('.')[2]}" for name, test in TESTS.items()}
_TRAINING = "soak.mean-training"
_LIMITS = dict.fromkeys(_NAMES.values(), "consistency.rack") | {_TRAINING: stragglers.RACK_LIMIT}
_CAUSES = {load.check: load.cause for load in host.LOADS}
_LIMITS |= dict.fromkeys(_CAUSES, host.LIMIT)
FIGURES = tuple(Figure(name, None, Rule(sigmas=_SIGMAS), limit) for name, limit in _LIMITS.items())


def figures(run: Context, domain: Domain, soak: Soak) -> Iterator[Measurement]:
    """Each load's cycles. A rack with a known fault that slows one, waived or not, is compared with no other in it."""
    for check, own in soak.host_rates.items():
        for part, medians in own.medians.items():
            setup = setup_of(run, domain.trays, part)
            yield Measurement(check, domain.name, domain.racks, None, medians, setup, channel=part)
    slowing = (each for each in run.found(domain) if each.phase in (Phase.NVLINK, Phase.SCALE_UP))
    if any(each.status in (Status.FAIL, Status.WAIVED) for each in slowing):
        return
    setup, software = setup_of(run, run.trays_of(domain)), f"driver {driver_of(run, domain)}"
    for collective, name in _NAMES.items():
        if values := soak.busbw.get(collective):
            samples = tuple(round(value, 2) for value in values)
            yield Measurement(name, domain.name, domain.racks, None, samples, setup, software)
    trained = [each for each in run.artifacts if isinstance(each, Trained) and each.where == domain.name]
    if soak.tflop_s and trained and not stragglers.slowing_faults(run, domain) and not soak.found_by(TRAINING):
        yield Measurement(
            _TRAINING, domain.name, domain.racks, None, soak.tflop_s, setup, trained[0].software, unit="TFLOP/s"
        )


def against_peers(run: Context, domain: Domain) -> Iterator[Finding]:
    """The racks soak apart, so the whole comparison is made when the last has ended."""
    every = figures_named(run, [figure.name for figure in FIGURES])
    for own in (figure for figure in every if figure.where == domain.name):
        declared = run.registry.figures[own.name]
        others = [each for each in every if (each.name, each.setup) == (own.name, own.setup) and each is not own]
        parts = [Part(own), *(Part(each, is_judged=False, can_repeat=False) for each in others)]
        limits = Limits(run.plan.criteria.method, run.plan.limit(declared.limit))
        finding = compare([*parts, *accepted_peers(run, own)], declared.rule, limits)[0].finding
        if finding and finding.status is not Status.PASS:
            yield replace(finding, cause=_CAUSES.get(own.name, "rack-slow"))


def against_its_start(
    run: Context, domain: Domain, collective: str, values: Sequence[float], limit_name: str = "soak.drift"
) -> Finding:
    """The later thirds against the first, and the slowest cycle against the others."""
    method, limit, noise = run.plan.criteria.method, run.plan.limit(limit_name), _launch_noise(run)
    third = max(len(values) // 3, 1)
    later = min(fmean(part) for part in (values[third:-third], values[-third:]) if part)
    gap = statistics.percent_behind(later, fmean(values[:third]))
    edge = statistics.widened(limit.fail or 0, statistics.gap_by_chance(method, noise, third, third))
    drift = at_most(
        gap, limit.model_copy(update={"fail": edge}), domain.name, f"the drop in {collective} over the soak"
    )
    slowest, *others = sorted(values)
    by_chance = statistics.gap_by_chance(method.model_copy(update={"sigmas": _SIGMAS}), noise, 1, len(others))
    one_cycle = at_most(
        statistics.percent_behind(slowest, median(others)),
        limit.model_copy(update={"fail": max(statistics.BEYOND_DOUBT * (limit.fail or 0), by_chance)}),
        domain.name,
        f"the gap between the slowest cycle of {collective} and the others",
    )
    finding = one_cycle if drift.status is Status.PASS and one_cycle.message else drift
    return replace(
        finding, message=finding.message or f"{collective} moved by {-gap:+.1f}% over the soak", metric=collective
    )


def _launch_noise(run: Context) -> float:
    variances = []
    for figure in run.figures(Phase.SCALE_UP):
        if figure.name in TESTS and (variance := statistics.relative_variance(figure.samples)) is not None:
            variances.append(variance)
    return statistics.pooled_noise(variances, run.plan.criteria.method.assumed_noise_percent)
