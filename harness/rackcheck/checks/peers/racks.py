"""Each rack against its peers, each tray against its rack, and each launch against the other launches of its test."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from rackcheck.checks.scale_out import rack_pairs
from rackcheck.comparison.compare import Compared, Fresh, compare, launch_under_the_floor
from rackcheck.comparison.references import Part
from rackcheck.comparison.rule import Limits
from rackcheck.comparison.statistics import percent_behind
from rackcheck.model.artifacts import Measurement, Untested
from rackcheck.model.finding import Finding, Phase, Place, Status
from rackcheck.model.wording import amount
from rackcheck.sdk.check import EVERY, WITH_SLURM, Check, CheckOutput, CheckStage, Needs, site_check
from rackcheck.sdk.comparing import accepted_peers, baselines_of, domains_in, is_of_a_tray, notes_on, part_of
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most

_SLOWS_A_PAIR = (*rack_pairs.KNOWN_FAULTS, "nvlink-slow", "gpu-slow")
_FAILED = (Status.FAIL, Status.WAIVED)
_STILL_IN_DOUBT = "it was slower than its peers; retest it beside two racks with the same software and settings"


def measure_again(run: Context, figure: Measurement) -> Fresh:
    """Fresh launches of a figure, as its check declares them."""
    declared = run.registry.figures[figure.name]
    assert declared.again
    return declared.again(run, figure, declared.fresh_launches or run.plan.criteria.method.confirmations)


def _groups(run: Context, figures: Iterable[Measurement], of_trays: bool) -> list[list[Part]]:
    """The figures of each test and setup that this run judges. One that has already failed is no use as a peer."""
    failed, racks_at_fault = set(), set()
    for rack, findings in run.findings.items():
        for finding in findings:
            if finding.status in _FAILED:
                failed.add((finding.check, finding.where))
                if finding.cause in _SLOWS_A_PAIR:
                    racks_at_fault.add(rack)
    groups = defaultdict(list)
    for figure in figures:
        place = Place.of(figure.where)
        if figure.name not in run.registry.figures or is_of_a_tray(run, figure) != of_trays:
            continue
        if (figure.name, figure.where) in failed or (place.is_joint and racks_at_fault.intersection(figure.racks)):
            continue
        if all(name in run.plan.domain_of for name in place.members):
            within = run.plan.domain_of[figure.where].name if of_trays else ""
            groups[figure.name, figure.setup, within].append(part_of(run, figure))
    return [group for group in groups.values() if any(part.is_judged for part in group)]


def _tray_check(phase: Phase) -> Check:
    @site_check(
        f"{phase}.tray-peers",
        "host-link",
        passes="tray figures are level with the rest of the rack",
        needs=Needs.TRAYS,
        profiles=EVERY if phase is Phase.SCALE_UP else WITH_SLURM,
        optional=True,
        stage=CheckStage.COMPARE,
        about=f"No tray's {phase} figure is below the rest of its rack, confirmed by fresh measurements.",
        among_trays=True,
    )
    def check(run: Context) -> CheckOutput:
        limits = Limits(run.plan.criteria.method, run.plan.limit("consistency.tray"))
        for group in _groups(run, run.figures(phase), of_trays=True):
            declared = run.registry.figures[group[0].figure.name]
            rule = replace(declared.rule, one_can_lead=False)
            outcomes = compare(group, rule, limits, lambda figure: measure_again(run, figure))
            yield from notes_on(outcomes, run)
            for outcome in outcomes:
                for fault in outcome.faults:
                    yield replace(fault, cause=fault.cause or declared.tray_cause)
                if outcome.finding and outcome.finding.status is Status.PASS:
                    yield replace(outcome.finding, message="")
                elif outcome.finding:
                    yield replace(outcome.finding, cause=declared.tray_cause)

    return check


def compare_racks(run: Context, what: str, figures: Iterable[Measurement], with_baselines: bool = False) -> CheckOutput:
    """Compares racks, or pairs of them, with the others of this run and with those that the site has accepted."""
    measured, compared, in_doubt = set[str](), set[str](), set[str]()
    for group in _groups(run, figures, of_trays=False):
        declared = run.registry.figures[group[0].figure.name]
        limit = run.plan.limit(declared.limit)
        limits = Limits(run.plan.criteria.method, limit, limit)
        if with_baselines:
            group = [replace(part, baselines=baselines_of(run, part.figure)) for part in group]
        parts = [*group, *accepted_peers(run, group[0].figure)]
        outcomes = compare(parts, declared.rule, limits, lambda figure: measure_again(run, figure))
        yield from notes_on(outcomes, run)
        for outcome in outcomes:
            racks = outcome.part.figure.racks
            yield from _findings(run, outcome, outcomes)
            if outcome.part.is_judged:
                measured.update(racks)
            if outcome.finding:
                compared.update(racks)
                if outcome.finding.status is Status.WARN or not outcome.has_peers:
                    in_doubt.update(racks)
    if alone := tuple(sorted((measured - compared).intersection(run.plan.scope.racks))):
        yield Untested(f"{what} against peers", "no other rack has comparable figures", alone)
    for name, phase in run.plan.scope.owed.comparisons:
        is_cleared = (compared - in_doubt).issuperset(run.plan.domain_of[name].racks)
        if phase is run.check.phase and run.plan.policy.full_repeats and not is_cleared:
            yield Finding(Status.SKIPPED, name, _STILL_IN_DOUBT)


def figures_named(run: Context, names: Collection[str]) -> list[Measurement]:
    return [item for item in run.artifacts if isinstance(item, Measurement) and item.name in names]


def _findings(run: Context, outcome: Compared, outcomes: Sequence[Compared]) -> Iterator[Finding]:
    for fault in outcome.faults:
        yield from _attributed(run, outcome.part.figure, fault, outcomes)
    if finding := outcome.finding:
        if finding.status is Status.PASS and run.check.passes:
            yield replace(finding, message="")
        else:
            yield from _attributed(run, outcome.fresh or outcome.part.figure, finding, outcomes)


def _attributed(run: Context, figure: Measurement, finding: Finding, outcomes: Sequence[Compared]) -> Iterable[Finding]:
    """The finding, blamed on a tray, a rack or the fabric."""
    domains, declared = domains_in(run, figure), run.registry.figures[figure.name]
    if finding.status.good or finding.status is Status.SKIPPED:
        subjects = tuple(rack for domain in domains if domain in run.plan.domains for rack in domain.racks)
        return [replace(finding, racks=subjects)]
    if declared.explain:
        return declared.explain(run, figure, finding)
    if len(domains) == 1:
        return [finding]
    if rack_pairs.TESTS[figure.name] == rack_pairs.ALLTOALL or finding.value is None:
        return [replace(finding, racks=(), cause=finding.cause or "fabric-slow")]
    return _swap_partners(run, figure, finding, [each.part for each in outcomes])


def _swap_partners(run: Context, figure: Measurement, finding: Finding, parts: Sequence[Part]) -> Iterator[Finding]:
    """A slow pair swaps partners with the best other pair. The rack that is slow again takes the blame."""
    others = [part.figure for part in parts if part.can_repeat and set(part.figure.racks).isdisjoint(figure.racks)]
    blamed = []
    if best := max(others, key=lambda other: other.value, default=None):
        for domain, partner in zip(domains_in(run, figure), domains_in(run, best), strict=False):
            fresh = measure_again(run, replace(figure, where=f"{partner.name}+{domain.name}"))
            for fault in fresh.faults:
                yield replace(fault, racks=domain.racks if fault.status is Status.SKIPPED else ())
            if fresh.samples and fmean(fresh.samples) < (figure.value + best.value) / 2:
                blamed.append(domain)
    if len(blamed) == 1 and blamed[0] in run.plan.domains:
        message = f"{finding.message}; with new partners, {blamed[0].name} is slow again"
        yield replace(finding, racks=blamed[0].racks, part=blamed[0].name, message=message)
    else:
        yield replace(finding, racks=(), cause="fabric-slow")


def _rack_check(phase: Phase) -> Check:
    @site_check(
        f"{phase}.rack-peers",
        "rack-slow" if phase is Phase.SCALE_UP else "rack-rails",
        needs=Needs.DOMAIN,
        profiles=WITH_SLURM,
        optional=True,
        stage=CheckStage.COMPARE,
        about=f"No rack's {phase} figure is below comparable racks', confirmed by fresh measurements.",
        compares=True,
    )
    def check(run: Context) -> CheckOutput:
        return compare_racks(run, phase, run.figures(phase))

    return check


CHECKS = (
    *map(_tray_check, (Phase.SCALE_UP, Phase.LINKS)),
    *map(_rack_check, (Phase.SCALE_UP, Phase.LINKS, Phase.SCALE_OUT)),
)


_LAUNCH_LIMIT = "consistency.launch"


def _judge_launches(run: Context, figure: Measurement, status: Status) -> Finding:
    """`status` is that of a launch that is far behind the others, and still clears the floor."""
    slowest, *others = sorted(figure.samples)
    gap = percent_behind(slowest, median(others))
    said = f"one of {len(figure.samples)} launches of {figure.name} gave {amount(*figure.as_shown(slowest))}"
    finding = replace(at_most(gap, run.plan.limit(_LAUNCH_LIMIT), figure.where, ""), metric=figure.name)
    is_steady = run.registry.figures[figure.name].rule.is_steady
    # A mean under the floor has failed already. In service, users' jobs share the fabric.
    floor_counts = figure.value >= (figure.floor or 0) and (status is Status.FAIL or not run.plan.policy.in_service)
    if is_steady and floor_counts and launch_under_the_floor(figure, run.plan.criteria.method) is not None:
        message = f"{said}, under the limit of {amount(*figure.as_shown(figure.floor or 0))}"
        return Finding(Status.FAIL, figure.where, message, slowest, figure.floor, figure.unit, metric=figure.name)
    if finding.status is Status.PASS:
        return finding
    return replace(finding, status=status if is_steady else Status.WARN, message=f"{said}, {gap:.0f}% below the others")


def _launch_check(phase: Phase, status: Status, about: str) -> Check:
    @site_check(
        f"{phase}.launches",
        "unsteady",
        passes="figures are steady from launch to launch",
        needs=Needs.TRAYS,
        profiles=EVERY if phase is Phase.SCALE_UP else WITH_SLURM,
        optional=True,
        limits={_LAUNCH_LIMIT: None},
        stage=CheckStage.COMPARE,
        about=about,
    )
    def check(run: Context) -> CheckOutput:
        for figure in run.figures(phase):
            if len(figure.samples) < 2 or figure.name not in run.registry.figures:
                continue
            due = [
                each for each in domains_in(run, figure) if each in run.plan.domains and not run.carries(each, phase)
            ]
            if not due:
                continue
            finding = _judge_launches(run, figure, status)
            if finding.status is Status.PASS:
                yield replace(finding, where=due[0].name, metric="")
            else:
                yield replace(finding, racks=() if Place.of(figure.where).is_joint else None)

    return check


LAUNCH_CHECKS = (
    _launch_check(
        Phase.SCALE_UP, Status.FAIL, "No launch of a scale-up test is under the floor, or far behind the others."
    ),
    _launch_check(
        Phase.SCALE_OUT, Status.WARN, "The same between racks, where a launch that clears the floor only warns."
    ),
)
