"""Gives the comparison a run's figures as parts, each with what the run and the site's past know of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from rackcheck.comparison.compare import Compared
from rackcheck.comparison.references import Part
from rackcheck.model import hosts
from rackcheck.model.artifacts import FreshFigure, Measurement, Untested
from rackcheck.model.earlier import Baseline
from rackcheck.model.finding import Phase, Place, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import Needs
from rackcheck.sdk.context import Context

_EARLIER_RUN = "earlier"


def domains_in(run: Context, figure: Measurement) -> list[Domain]:
    return [run.plan.domain_of[name] for name in Place.of(figure.where).members]


def is_of_a_tray(run: Context, figure: Measurement) -> bool:
    return host_of(figure.where) in run.plan.site.rack_of


def part_of(run: Context, figure: Measurement) -> Part:
    """A figure of this run. Those of partners, and those that a retest carries, serve only as peers."""
    domains, phase = domains_in(run, figure), run.check.phase
    is_judged = any(domain in run.plan.domains and not run.carries(domain, phase) for domain in domains)
    if is_of_a_tray(run, figure):
        return Part(figure, is_judged, can_repeat=figure.where in run.allocated)
    holds = run.holds if run.check.needs is Needs.DOMAIN else run.held_in
    return Part(
        figure,
        is_judged,
        can_repeat=all(holds(domain) for domain in domains),
        was_slow=_was_slow(run, figure),
        is_impaired=_is_impaired(run, figure),
    )


def accepted_peers(run: Context, figure: Measurement) -> list[Part]:
    """The same figure of the racks that the site has accepted in other runs."""
    return [
        Part(peer, is_judged=False, can_repeat=False, run=_EARLIER_RUN, was_slow=_was_slow(run, peer))
        for peer in run.plan.earlier.peers
        if (peer.name, peer.setup) == (figure.name, figure.setup)
    ]


def _was_slow(run: Context, figure: Measurement) -> bool:
    return any((name, run.check.phase) in run.plan.scope.owed.comparisons for name in Place.of(figure.where).members)


def _is_impaired(run: Context, figure: Measurement) -> bool:
    """Whether its rack has a fault, waived or not, that lowers such figures."""
    return any(
        finding.status in (Status.FAIL, Status.WAIVED) and finding.phase in (Phase.NVLINK, run.check.phase)
        for rack in figure.racks
        for finding in run.findings[rack]
    )


def baselines_of(run: Context, figure: Measurement) -> tuple[Baseline, ...]:
    """Its fixed baseline and its recent one. Partners change between runs, so a pair takes the mean of its racks'."""
    known = run.remember("baselines", lambda: _by_figure(run.plan.earlier.baselines))
    place, found = Place.of(figure.where), []
    names = place.members if place.is_joint else (figure.where,)
    for is_recent in (False, True):
        keys = [(figure.name, figure.setup, figure.unit, name, is_recent) for name in names]
        if all(key in known for key in keys):
            found.append(_mean_of([known[key] for key in keys]))
    return tuple(found)


def _by_figure(baselines: Iterable[Baseline]) -> dict[tuple[str, str, str, str, bool], Baseline]:
    return {
        (each.figure.name, each.figure.setup, each.figure.unit, each.figure.where, each.recent): each
        for each in baselines
    }


def _mean_of(baselines: Sequence[Baseline]) -> Baseline:
    """The first baseline's samples, scaled to the mean level of all."""
    first = baselines[0].figure
    if len(baselines) == 1 or not first.value:
        return baselines[0]
    factor = fmean(each.figure.value for each in baselines) / first.value
    return replace(baselines[0], figure=replace(first, samples=tuple(factor * sample for sample in first.samples)))


def notes_on(outcomes: Iterable[Compared], run: Context) -> Iterator[FreshFigure | Untested]:
    """What a comparison leaves in the results beside its findings."""
    with_own_software: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for outcome in outcomes:
        figure = outcome.part.figure
        if outcome.fresh and outcome.part.is_judged and not is_of_a_tray(run, figure):
            yield FreshFigure(figure.name, figure.where, figure.racks, outcome.fresh.samples)
        if outcome.has_software_of_its_own:
            with_own_software[figure.racks].add(host_of(figure.where))
    for racks, names in with_own_software.items():
        what = f"{run.check.phase} of {hosts.fold(names)} against peers with the same software"
        yield Untested(what, "its software differs, so it was compared with the rest as they are", racks)
