"""Tonight's figures against the rack's own past, which shows what comparing racks cannot: all slowing alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from rackcheck.checks.peers.racks import measure_again
from rackcheck.comparison.compare import Compared, compare
from rackcheck.comparison.references import Part
from rackcheck.comparison.rule import Limits
from rackcheck.model.artifacts import Asset, Measurement, Untested
from rackcheck.model.earlier import Baseline, configuration_of
from rackcheck.model.finding import Finding, Phase, Place, Status
from rackcheck.sdk.check import NIGHTLY, Check, CheckOutput, CheckStage, Needs, site_check
from rackcheck.sdk.comparing import baselines_of, domains_in, is_of_a_tray
from rackcheck.sdk.context import Context

_NOTHING_CHANGED = "no driver, NCCL, firmware or serial has changed"
_CHANGES_SHOWN = 6


def _changes(run: Context, figure: Measurement, baseline: Baseline) -> list[str]:
    """The versions and serials that differ from those of the baseline, in words."""
    assets = (item for item in run.artifacts if isinstance(item, Asset))
    now = run.remember("configuration", lambda: configuration_of(assets))
    trays = [tray for domain in domains_in(run, figure) for tray in domain.trays]
    changed: dict[str, list[str]] = defaultdict(list)
    for tray in [figure.where] if is_of_a_tray(run, figure) else trays:
        before = run.plan.earlier.configuration.get(tray, {})
        for name, value in now.get(tray, {}).items():
            if before.get(name, value) != value:
                changed[f"{name} {before[name]} to {value}"].append(tray)
    said = []
    for change, where in changed.items():
        said.append(f"{change} on {where[0]}" if len(where) == 1 else f"{change} on {len(where)} trays")
    nccl_then, nccl_now = (each.software.partition("NCCL ")[2] for each in (baseline.figure, figure))
    if nccl_then != nccl_now:
        said.append(f"NCCL {nccl_then} to {nccl_now}")
    return said


def _findings(run: Context, outcome: Compared) -> Iterator[Finding]:
    figure, finding = outcome.part.figure, outcome.finding
    place = Place.of(figure.where)
    for fault in outcome.faults:
        yield replace(fault, racks=figure.racks if fault.status is Status.SKIPPED else None)
    if finding is None or outcome.faults:
        return
    if finding.status is Status.PASS:
        yield replace(finding, where=place.members[0], message="")
        return
    changed = _changes(run, figure, outcome.part.baselines[0])
    since = f"changed since: {'; '.join(changed[:_CHANGES_SHOWN])}" if changed else _NOTHING_CHANGED
    # One nightly run cannot tell which rack of a pair has decayed.
    racks = () if place.is_joint else None
    for other in run.findings[""]:
        if (other.check, other.where, other.status) == (figure.name, figure.where, Status.FAIL):
            finding = replace(finding, cause=other.cause, part=other.part)
    yield replace(finding, message=f"{finding.message}; {since}", unchanged=not changed, racks=racks)


def _attributed(run: Context, outcomes: Sequence[Compared]) -> Iterator[Finding]:
    """The regressions with their parts: the slow tray of a slow rack, or the rack if all its trays slowed."""
    drops = defaultdict(list)
    for outcome in outcomes:
        if outcome.gap:
            drops[domains_in(run, outcome.part.figure)[0]].append(outcome.gap.percent)
    rack_limit = run.plan.limit("regression.rack").fail or 0
    for outcome in outcomes:
        figure = outcome.part.figure
        domain, explain = domains_in(run, figure)[0], run.registry.figures[figure.name].explain
        for finding in _findings(run, outcome):
            if finding.status is not Status.FAIL or finding.value is None:
                yield finding
            elif explain:
                yield from explain(run, figure, finding)
            elif is_of_a_tray(run, figure) and len(drops[domain]) > 2 and median(drops[domain]) > rack_limit:
                yield replace(finding, part=domain.name)
            else:
                yield finding


def _check(phase: Phase) -> Check:
    @site_check(
        f"regression.{phase}",
        "regression",
        passes="figures are level with their baselines",
        needs=Needs.TRAYS,
        profiles=NIGHTLY,
        optional=True,
        stage=CheckStage.COMPARE,
        about=(
            f"No {phase} figure is below its fixed baseline or its recent nightly runs, confirmed by fresh "
            "measurements."
        ),
    )
    def check(run: Context) -> CheckOutput:
        by_test = defaultdict(list)
        for figure in run.figures(phase):
            if figure.name in run.registry.figures:
                by_test[figure.name, is_of_a_tray(run, figure)].append(
                    Part(figure, baselines=baselines_of(run, figure))
                )
        measured, judged = set[str](), set[str]()
        for (name, of_trays), parts in by_test.items():
            limit = run.plan.limit("regression.tray" if of_trays else "regression.rack")
            limits = Limits(run.plan.criteria.method, baselines=limit)
            outcomes = compare(
                parts, run.registry.figures[name].rule, limits, lambda figure: measure_again(run, figure)
            )
            yield from _attributed(run, outcomes)
            for outcome in outcomes:
                measured.update(outcome.part.figure.racks)
                if outcome.finding:
                    judged.update(outcome.part.figure.racks)
        if new := tuple(sorted(measured - judged)):
            nights = run.plan.criteria.method.baseline_nights
            reason = f"there is no signed run of the same setup, nor {nights} good nightly runs"
            yield Untested(f"{phase} against its past", reason, new)

    return check


CHECKS = tuple(map(_check, (Phase.SCALE_UP, Phase.LINKS, Phase.SCALE_OUT)))
