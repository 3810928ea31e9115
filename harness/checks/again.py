"""Fresh measurements of a figure that looks low, and the statistics that say whether it is."""

import math
from collections.abc import Iterable
from statistics import fmean, variance

from harness.checks import collective, copies, nic_bandwidth, scale_out, scale_up, trays
from harness.checks.collective import Series
from harness.checks.run import Run
from harness.model.criteria import Criteria
from harness.model.exhibits import Figure
from harness.model.finding import Finding, Status, host_of
from harness.model.plan import Domain

_SLOW_TO_MEASURE = 2
"""A matrix of every pair takes minutes, so it is measured again only this often, and its threshold is wider."""


def domains_in(run: Run, figure: Figure) -> list[Domain]:
    return [run.plan.domain_of[name] for name in figure.where.split("+")]


def is_tray(run: Run, figure: Figure) -> bool:
    return figure.where in run.plan.site.rack_of


def can_repeat(run: Run, figure: Figure) -> bool:
    return figure.where in run.held if is_tray(run, figure) else all(map(run.holds, domains_in(run, figure)))


def series_of(run: Run, figure: Figure) -> Series:
    domains, count = domains_in(run, figure), run.plan.criteria.method.confirmations
    if test := scale_up.TESTS.get(figure.name):
        return collective.repeat(
            run, f"{figure.where}/{test.collective}-confirm", test, domains[0].trays, count, sweep=False
        )
    return scale_out.trial(
        run, figure.name, scale_out.TESTS[figure.name], domains, count, label="-confirm", sweep=False
    ).series


def measure_again(run: Run, figure: Figure) -> tuple[float, ...] | Finding:
    """The new samples, or whatever went wrong on the way: a retry hides nothing."""
    domain, count = domains_in(run, figure)[0], run.plan.criteria.method.confirmations
    if figure.name in scale_up.TESTS or figure.name in scale_out.TESTS:
        series = series_of(run, figure)
        return collective.judge(series, figure.where, None) if series.faulty else series.samples
    if figure.name in copies.TESTCASES:
        launches = copies.repeat(
            run, domain, figure.name, "confirm-", count if "bisect" in figure.name else _SLOW_TO_MEASURE
        )
        return launches if isinstance(launches, Finding) else tuple(each.typical for each in launches)
    if figure.name == nic_bandwidth.NAME:
        rings = [nic_bandwidth.ring(run, domain, f"confirm-{number}", 1 + number % 2) for number in range(count)]
        samples = [nic_bandwidth.figures_of(ring, domain).get(figure.where) for ring in rings]
        lost = Finding(Status.ERROR, figure.where, "ib_write_bw gave no figure when run again", cause="not-measured")
        return (
            tuple(filter(None, samples)) if all(samples) else next((gap for ring in rings for gap in ring.gaps), lost)
        )
    results = trays.measure(run, domain, figure.name, run.held_in(domain), "-confirm", count)
    faults = [fault for fault in results.faults if figure.where in (domain.name, host_of(fault.where))]
    if faults:
        return faults[0]
    return trays.medians(results) if figure.where == domain.name else results.samples(figure.where)


def noise_of(criteria: Criteria, figures: Iterable[Figure]) -> float:
    """The spread between launches, as a share of the mean, pooled over figures."""
    spreads = [variance(each.samples) / each.value**2 for each in figures if len(each.samples) > 1 and each.value]
    return math.sqrt(fmean(spreads)) if spreads else criteria.method.assumed_noise_percent / 100


def threshold(criteria: Criteria, percent: float | None, noise: float, samples: int, reference_samples: int) -> float:
    """The limit in percent, widened until noise alone would seldom cross it."""
    standard_error = noise * math.sqrt(1 / samples + 1 / reference_samples)
    return round(max(percent or 0, 100 * criteria.method.sigmas * standard_error), 2)


def percent_below(value: float, reference: float) -> float:
    return round(100 * (1 - value / reference), 2) if reference else 0
