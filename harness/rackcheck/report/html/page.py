"""A run's report: one HTML file that needs no script and asks for nothing outside itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rackcheck.model import capacity, coverage
from rackcheck.model.finding import DataPath, Finding, Phase, Status, Verdict, host_of
from rackcheck.model.results import NAMESPACE, Results, Signer
from rackcheck.report import limits, terminal
from rackcheck.report.html import bandwidth, commands, figures, markup, one_rack, racks, trends

_FINDINGS_SHOWN = 2500
"""Shared among the racks: one dead switch tray in each makes more findings than a page can hold."""
_FEW_RACKS = 8
"""Up to this many, every rack's section starts open and every step links to its output."""
_RACKS_WITH_STEPS = 32
"""Beyond this, the racks' lists of steps would be a quarter of the page, so each links to its evidence instead."""
_TRAYS_IN_FULL = 64
"""In a larger site, only trays with an item or an earlier failure are shown in full, and only this many."""


def render(
    results: Results,
    runbooks: Mapping[str, str],
    signers: Sequence[Signer] = (),
    rack: str | None = None,
    base: str | None = None,
) -> str:
    """The report's HTML. `base` leads from the page to the run folder, which by default holds it or its signoff/."""
    whole, runbooks = results, {**runbooks, **results.runbooks}
    results = whole if rack is None else one_rack.only(whole, rack)
    shown = {(figure.name, figure.where) for figure in results.figures}
    peers = [f for f in whole.figures if (f.name, f.where) not in shown and rack not in f.racks and f.samples]
    punch_list = racks.numbered(results)
    by_verdict = defaultdict(list)
    for name, each in results.racks.items():
        by_verdict[each.verdict].append(name)
    few = len(results.racks) <= _FEW_RACKS
    notable = [item.part for _, item in punch_list] + [each.part for each in results.earlier_failures]
    in_full = set(results.rack_of if few else list(dict.fromkeys(map(host_of, notable)))[:_TRAYS_IN_FULL])
    return markup.fill(
        "report.html",
        r=results,
        simulated=results.simulated,
        rack=rack,
        most_rows=_FINDINGS_SHOWN // max(1, len(results.racks)),
        base=("../" if signers else "") if base is None else base,
        few=few,
        in_full=in_full,
        lists_steps=len(results.racks) <= _RACKS_WITH_STEPS,
        trays=racks.tray_views(results, in_full),
        criteria=limits.rows(results),
        criterion_of=limits.criterion_of,
        lanes=trends.lanes(results),
        short_soaks=_short_soaks(results),
        signers=signers,
        namespace=NAMESPACE,
        by_verdict={verdict: by_verdict[verdict] for verdict in reversed(Verdict) if verdict in by_verdict},
        punch_list=punch_list,
        to_fix=[(number, item) for number, item in punch_list if not item.status.good],
        runbooks={item.runbook: runbooks[item.runbook] for _, item in punch_list if item.runbook in runbooks},
        not_examined=coverage.of_run(results),
        compute=figures.section(results, Phase.COMPUTE),
        pace=figures.section(results, Phase.TRAINING),
        training_faults=[f for f in results.findings if f.phase is Phase.TRAINING and f.status is not Status.PASS],
        sections={path.value: bandwidth.section(results, path, peers) for path in DataPath},
        other_figures=figures.tables(results),
        racks=racks.rack_views(results, punch_list),
        fabric_findings=[finding for finding in results.findings if not finding.racks and finding.path is None],
        waived=_waived(results),
        versions=racks.versions(results.assets),
        reached=trends.reached(results),
        soak_proof=terminal.sentences(results),
        soak_plots=list(trends.soak_plots(results)),
        night_plots=list(trends.night_plots(results, with_capacity=rack is None)),
        capacity=capacity.of_run(results) if rack is None and results.racks and not results.imported else None,
        catalogue=commands.catalogue(results.steps),
    )


def _short_soaks(results: Results) -> dict[float, list[str]]:
    """The domains that this run was to soak for less than the criteria's time, by their hours."""
    short, retest = defaultdict(list), results.retest
    for domain in dict.fromkeys(rack.domain for rack in results.racks.values()):
        hours = results.planned_soak_hours
        if retest and Phase.SOAK in retest.redone.get(domain, ()):
            hours = retest.soak_hours.get(domain, hours)
        if hours and hours < (results.criteria_soak_hours or 0):
            short[hours].append(domain)
    return dict(short)


def _waived(results: Results) -> list[list[Finding]]:
    """For each waiver, the findings that it covers."""
    waived = [finding for finding in results.findings if finding.status is Status.WAIVED]
    covers = [{cover[:2] for cover in waiver.covers} for waiver in results.waivers]
    return [[finding for finding in waived if (finding.check, finding.where) in own] for own in covers]
