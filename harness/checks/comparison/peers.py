"""Each rack against its peers, and each tray against its rack: what clears every floor and is still slow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median, median_high

from harness.checks.comparison import remeasure
from harness.checks.comparison.slow_racks import STILL_IN_DOUBT, can_be_peer, was_slow
from harness.checks.scale_out import rack_pairs
from harness.checks.scale_up import collectives
from harness.model.artifacts import Measurement, Untested
from harness.model.finding import Finding, Phase, Status
from harness.model.place import Place
from harness.sdk.check import EVERY, WITH_SLURM, Check, CheckOutput, Needs, Stage, site_check
from harness.sdk.context import Context
from harness.sdk.statistics import noise_of, percent_below, threshold

_SLOWS_A_PAIR = (*rack_pairs.KNOWN_FAULTS, "nvlink-slow", "gpu-slow")
_FAILED = (Status.FAIL, Status.WAIVED)
_TRAY_CAUSES = {
    "scale-up.tray-all-reduce": "tray-slow",
    "links.bandwidth": "nic-slow",
    "scale-up.tray-pairs": "gpu-slow",
}


def comparable(run: Context, phase: Phase, of_trays: bool) -> Iterable[list[Measurement]]:
    """Groups of figures of the same test, setup and software. One that already failed is no use as a peer."""
    failed = {(f.check, f.where) for own in run.findings.values() for f in own if f.status in _FAILED}
    rejected = {
        rack for rack, own in run.findings.items() if any(f.status in _FAILED and f.cause in _SLOWS_A_PAIR for f in own)
    }
    groups = defaultdict(list)
    for figure in run.figures(phase):
        known = all(name in run.plan.domain_of for name in Place.of(figure.where).members)
        spoilt = (figure.name, figure.where) in failed or (
            Place.of(figure.where).is_joint and not rejected.isdisjoint(figure.racks)
        )
        if known and remeasure.is_tray(run, figure) == of_trays and not spoilt:
            within = run.plan.domain_of[figure.where].name if of_trays else ""
            groups[figure.name, figure.setup, figure.software, within].append(figure)
    return groups.values()


def compare(
    run: Context, group: list[Measurement], limit_name: str, noise: float, stored: Sequence[Measurement] = ()
) -> Iterator[tuple[Measurement, Finding]]:
    """Screens each figure against the median of the others, and measures a suspect and its peers afresh."""
    limit, method = run.plan.limit(limit_name), run.plan.criteria.method
    gaps = {}
    for figure in group:
        if peers := [
            other
            for index, other in enumerate((*group, *stored))
            if _are_apart(figure, other) and can_be_peer(run, figure, other, is_stored=index >= len(group))
        ]:
            edge = threshold(
                run.plan.criteria, limit.fail, noise, len(figure.samples), sum(len(peer.samples) for peer in peers)
            )
            gaps[figure] = percent_below(figure.value, median(peer.value for peer in peers)), edge, len(peers)
    suspects = [figure for figure, (gap, edge, _) in gaps.items() if gap > edge]
    # Figures from other runs only warn, unless the rack has been found slow before.
    owed = any(was_slow(run, figure) for figure in group)
    counted = [*group, *stored] if owed else group
    decisive = len(counted) >= method.racks_to_compare
    typical = median(figure.value for figure in group)
    healthy = [figure for figure in counted if figure not in suspects]
    witnesses = [figure for figure in healthy if figure in group and remeasure.can_repeat(run, figure)]
    witnesses = sorted(witnesses, key=lambda figure: abs(figure.value - typical))[: method.confirming_peers]
    to_confirm = [figure for figure in suspects if decisive and healthy and remeasure.can_repeat(run, figure)]
    fresh = {figure: remeasure.measure_again(run, figure) for figure in (*to_confirm, *witnesses)} if to_confirm else {}
    yield from ((figure, result) for figure, result in fresh.items() if isinstance(result, Finding))
    measured = {figure: result for figure, result in fresh.items() if isinstance(result, tuple)}
    turned = [figure for figure in witnesses if _has_turned_slow(run, figure, measured, limit.fail, noise)]
    suspects, witnesses = [*suspects, *turned], [figure for figure in witnesses if figure not in turned]
    reference = [measured[figure] for figure in witnesses if figure in measured]
    # A retest of one rack holds none of its peers.
    reference += [figure.samples for figure in healthy if not witnesses]
    for figure, (gap, edge, count) in gaps.items():
        status, how = Status.PASS, ""
        if figure in suspects and (samples := measured.get(figure)) and reference:
            gap = percent_below(fmean(samples), fmean(map(fmean, reference)))
            edge = threshold(run.plan.criteria, limit.fail, noise, len(samples), sum(map(len, reference)))
            status, count = Status.FAIL if gap > edge else Status.PASS, len(reference)
            how = f" in {len(samples)} fresh measurements"
        elif figure in suspects:
            status, how = Status.WARN, "; too few peers could be measured again to confirm it"
        peers_text = f"{count} peer{'s' * (count > 1)}"
        message = f"{figure.name} is {abs(gap):.1f}% {'below' if gap > 0 else 'above'} {peers_text}{how}"
        if edge > (limit.fail or 0):
            message += f"; at {noise:.1%} noise, only a gap over {edge:.1f}% can be told"
        yield (
            replace(figure, samples=measured[figure]) if figure in turned else figure,
            Finding(
                status,
                figure.where,
                message,
                gap,
                edge,
                "%",
                limit.basis,
                criterion=limit.name,
                racks=figure.racks,
                metric=figure.name,
            ),
        )


def _are_apart(one: Measurement, other: Measurement) -> bool:
    return set(Place.of(one.where).members).isdisjoint(Place.of(other.where).members)


def _has_turned_slow(
    run: Context,
    peer: Measurement,
    measured: Mapping[Measurement, tuple[float, ...]],
    limit_percent: float | None,
    noise: float,
) -> bool:
    """Whether a peer's fresh figure is behind both its first and the others' fresh ones."""
    others = [samples for other, samples in measured.items() if _are_apart(peer, other)]
    if peer not in measured or not others:
        return False
    level, samples = min(peer.value, median_high(map(fmean, others))), measured[peer]
    edge = threshold(run.plan.criteria, limit_percent, noise, len(samples), sum(map(len, others)))
    return percent_below(fmean(samples), level) > edge


def _judged(run: Context, phase: Phase, figure: Measurement) -> bool:
    """Whether this run judges the figure. Partners' figures and carried ones serve only as peers."""
    return any(
        domain in run.plan.domains and not run.carries(domain, phase) for domain in remeasure.domains_in(run, figure)
    )


def _tray_check(phase: Phase) -> Check:
    @site_check(
        f"{phase}.tray-peers",
        "host-link",
        passes="tray figures are level with the rest of the rack",
        needs=Needs.TRAYS,
        profiles=EVERY if phase is Phase.SCALE_UP else WITH_SLURM,
        optional=True,
        stage=Stage.COMPARE,
        about=f"No tray's {phase} figure is below the rest of its rack, confirmed by fresh measurements.",
    )
    def check(run: Context) -> CheckOutput:
        for group in comparable(run, phase, of_trays=True):
            results = (
                compare(run, group, "consistency.tray", noise_of(run.plan.criteria, group))
                if _judged(run, phase, group[0])
                else ()
            )
            for figure, finding in results:
                cause = finding.cause or _TRAY_CAUSES.get(figure.name)
                yield replace(finding, message="") if finding.status is Status.PASS else replace(finding, cause=cause)

    return check


def _rack_check(phase: Phase) -> Check:
    @site_check(
        f"{phase}.rack-peers",
        "rack-slow" if phase is Phase.SCALE_UP else "rack-rails",
        needs=Needs.DOMAIN,
        profiles=WITH_SLURM,
        optional=True,
        stage=Stage.COMPARE,
        about=f"No rack's {phase} figure is below comparable racks', confirmed by fresh measurements.",
    )
    def check(run: Context) -> CheckOutput:
        compared: set[str] = set()
        in_doubt: set[str] = set()
        groups = [
            group
            for group in comparable(run, phase, of_trays=False)
            if any(_judged(run, phase, each) for each in group)
        ]
        for group in groups:
            like = (group[0].name, group[0].setup, group[0].software)
            few = sum(not was_slow(run, each) for each in group) < run.plan.criteria.method.racks_to_compare
            stored = [peer for peer in run.plan.earlier.peers if few and (peer.name, peer.setup, peer.software) == like]
            for figure, finding in compare(run, group, "consistency.rack", noise_of(run.plan.criteria, group), stored):
                compared.update(figure.racks)
                in_doubt.update(figure.racks if finding.status is Status.WARN else ())
                if _judged(run, phase, figure) or finding.value is None:
                    yield from _attributed(run, figure, finding, group)
        if alone := tuple(sorted({rack for group in groups for figure in group for rack in figure.racks} - compared)):
            yield Untested(f"{phase} against peers", "no other rack has comparable figures", alone)
        for name, owed in run.plan.scope.owed.comparisons:
            if (
                owed is phase
                and run.plan.policy.full_repeats
                and not (compared - in_doubt).issuperset(run.plan.domain_of[name].racks)
            ):
                yield Finding(Status.SKIPPED, name, STILL_IN_DOUBT)

    return check


def _attributed(run: Context, figure: Measurement, finding: Finding, group: list[Measurement]) -> Iterator[Finding]:
    domains = remeasure.domains_in(run, figure)
    subjects = tuple(rack for domain in domains if domain in run.plan.domains for rack in domain.racks)
    if finding.status.good or finding.status is Status.SKIPPED:
        yield replace(finding, racks=subjects)
    elif figure.name in collectives.ALL_TESTS:
        yield from collectives.explain(run, domains[0], remeasure.series_of(run, figure), finding)
    elif len(domains) == 1:
        yield finding
    elif "alltoall" in figure.name or "across-units" in figure.name or finding.value is None:
        yield replace(finding, racks=(), cause=finding.cause or "fabric-slow")
    else:
        yield from _cross_over(run, figure, finding, group)


def _cross_over(run: Context, figure: Measurement, finding: Finding, group: list[Measurement]) -> Iterator[Finding]:
    """A slow pair swaps partners with the best other pair. The rack that is slow again takes the blame."""
    best = max(
        (other for other in group if not set(other.racks) & set(figure.racks) and remeasure.can_repeat(run, other)),
        key=lambda other: other.value,
    )
    blamed = []
    for domain, partner in zip(remeasure.domains_in(run, figure), remeasure.domains_in(run, best), strict=False):
        samples = remeasure.measure_again(run, replace(figure, where=f"{partner.name}+{domain.name}"))
        if isinstance(samples, Finding):
            yield replace(samples, racks=domain.racks if samples.status is Status.SKIPPED else ())
        elif fmean(samples) < (figure.value + best.value) / 2:
            blamed.append(domain)
    if len(blamed) == 1 and blamed[0] in run.plan.domains:
        message = f"{finding.message}; with new partners, {blamed[0].name} is slow again"
        yield replace(finding, racks=blamed[0].racks, part=blamed[0].name, message=message)
    else:
        yield replace(finding, racks=(), cause="fabric-slow")


CHECKS = (
    *map(_tray_check, (Phase.SCALE_UP, Phase.LINKS)),
    *map(_rack_check, (Phase.SCALE_UP, Phase.LINKS, Phase.SCALE_OUT)),
)
