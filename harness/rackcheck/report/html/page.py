"""A run's report: one HTML file that needs no script and asks for nothing outside itself."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rackcheck.model import capacity, coverage
from rackcheck.model.finding import DataPath, Finding, Phase, Status, Verdict
from rackcheck.model.results import NAMESPACE, Results, Signer, missing_roles
from rackcheck.report import limits, terminal
from rackcheck.report.html import bandwidth, commands, figures, markup, one_rack, racks, trends
from rackcheck.report.rack_sheet import sheet_of
from rackcheck.report.scores import scores_among

_FINDINGS_SHOWN = 2500
"""Shared among the racks: one dead switch tray in each makes more findings than a page can hold."""
_FEW_RACKS = 8
"""Up to this many, every rack's section starts open and every step links to its output."""
_RACKS_WITH_STEPS = 32
"""Beyond this, the racks' lists of steps would be a quarter of the page, so each links to its evidence instead."""
RACK_FILES = "racks"
"""The folder of each rack's own file, which holds its trays' views if the run has more than a few racks."""


def render(
    results: Results,
    runbooks: Mapping[str, str],
    signers: Sequence[Signer] = (),
    rack: str | None = None,
    base: str | None = None,
    signed_copy: str = "",
    has_rack_files: bool = True,
) -> str:
    """The report's HTML. `base` leads from the page to the run folder, which by default holds it or its signoff/.

    A page that is signed, or sealed with a `signed_copy`, links to nothing outside the run.
    """
    whole, runbooks = results, {**runbooks, **results.runbooks}
    results = whole if rack is None else one_rack.only(whole, rack)
    shown = {(figure.name, figure.where) for figure in results.figures}
    peers = [f for f in whole.figures if (f.name, f.where) not in shown and rack not in f.racks and f.samples]
    punch_list = racks.numbered(results)
    by_verdict = defaultdict(list)
    for name, each in results.racks.items():
        by_verdict[each.verdict].append(name)
    few = len(results.racks) <= _FEW_RACKS
    base = ("../" if signers else "") if base is None else base

    def link_to(host: str) -> str:
        """The link to a tray's view, if it has one."""
        if host not in results.rack_of or host in results.racks or not (few or has_rack_files):
            return ""
        return f"{'' if few else markup.href(base + _rack_file(results.rack_of[host]))}#tray-{host}"

    return markup.fill(
        "report.html",
        r=results,
        simulated=results.simulated,
        rack=rack,
        most_rows=_FINDINGS_SHOWN // max(1, len(results.racks)),
        base=base,
        home="",
        sheet=rack and sheet_of(whole, rack, signers),
        signed_copy=signed_copy,
        missing_roles=missing_roles(results.required_roles, signers),
        link_to=link_to,
        scores={name: scores_among(each, list(results.racks.values())) for name, each in results.racks.items()},
        few=few,
        lists_steps=len(results.racks) <= _RACKS_WITH_STEPS,
        trays=racks.tray_views(results, in_full=few),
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


def _rack_file(rack: str) -> str:
    return f"{RACK_FILES}/{rack}.html"


def rack_files(results: Results) -> Iterator[tuple[str, str]]:
    """The path in the run folder, and the HTML, of each rack's file."""
    if len(results.racks) <= _FEW_RACKS:
        return
    trays, punch_list = racks.tray_views(results, in_full=True), racks.numbered(results)
    for name, rack in results.racks.items():
        items = [(number, item) for number, item in punch_list if name in item.racks]
        slots = racks.elevation(results.shape, rack, items)[::-1]
        links = {"base": "../", "home": "../report.html", "few": False, "criterion_of": limits.criterion_of}
        html = markup.fill(
            "rack_file.html", r=results, simulated=results.simulated, name=name, slots=slots, trays=trays, **links
        )
        yield _rack_file(name), html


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
