"""Draws up a rack's one page from the run that judged it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rackcheck.model import coverage
from rackcheck.model.artifacts import Asset, FleetFigure
from rackcheck.model.finding import Finding, Place, Status, host_of
from rackcheck.model.rack_sheet import Headline, RackSheet, TraySerials
from rackcheck.model.results import Results, Signer, missing_roles

_SCALE_UP, _SCALE_OUT = "Scale-up: NVLink, inside the rack", "Scale-out: the NICs and the fabric between racks"
_TRAINING, _COMPUTE = "Training", "Compute: each GPU alone"
HEADLINES = {
    "scale-up.all-reduce": Headline(_SCALE_UP, "all_reduce, busbw"),
    "scale-up.alltoall": Headline(_SCALE_UP, "alltoall, busbw"),
    "scale-up.pair-one-way": Headline(_SCALE_UP, "GPU to GPU, one way"),
    "scale-up.host-to-gpu": Headline(_SCALE_UP, "Host to GPU"),
    "links.bandwidth": Headline(_SCALE_OUT, "One NIC"),
    "scale-out.rail-split": Headline(_SCALE_OUT, "all_reduce on the NICs alone, busbw"),
    "scale-out.alltoall": Headline(_SCALE_OUT, "alltoall on two racks, busbw"),
    "training.rack": Headline(_TRAINING, "The rack alone, for each GPU"),
    "training.pairs": Headline(_TRAINING, "Kept of that on two racks"),
    "compute.gemm-bf16": Headline(_COMPUTE, "BF16 GEMM, sustained"),
    "compute.gemm-fp8": Headline(_COMPUTE, "FP8 GEMM, sustained"),
    "compute.memory-bandwidth": Headline(_COMPUTE, "Memory copy"),
}
"""By the name of each figure."""


def sheet_of(
    results: Results,
    name: str,
    signers: Sequence[Signer],
    fleet: Sequence[FleetFigure] | None = None,
    fabric: Results | None = None,
    not_examined: Iterable[coverage.NotExamined] | None = None,
    parts_today: Sequence[Asset] = (),
) -> RackSheet:
    """A site's certificate gives its own fleet, its fabric's run, what it leaves unexamined, and today's parts."""
    rack, fleet = results.racks[name], results.fleet if fleet is None else fleet
    headlines = []
    for figure, blank in HEADLINES.items():
        found = (_headline(run, name, figure, fleet) for run in (results, fabric) if run and name in run.racks)
        headlines.append(next(filter(None, found), replace(blank, published=results.published.get(figure))))
    hosts = {*rack.trays, *rack.switch_trays}
    assets = [asset for asset in results.assets if host_of(asset.where) in hosts]
    places = {(finding.check, finding.where) for finding in results.findings if name in (finding.racks or ())}
    every_gap = coverage.of_rack(results, name) if not_examined is None else not_examined
    gaps = [each for each in every_gap if each.why is not coverage.Omission.BEYOND and name in (each.racks or [name])]
    cautions = {
        "Leaks were not watched.": any(each.leaves_leaks_unwatched for each in gaps),
        "Later phases ran even where an earlier one had failed.": results.keep_going,
        "Its logs were imported, and not collected by rackcheck.": results.imported,
        "It was re-scored under other criteria than it ran under.": results.rescored is not None
        and results.rescored.criteria_digest != results.criteria_digest,
    }
    serials = {host: _serials(host, parts_today or assets) for host in (*rack.trays, *rack.switch_trays)}
    in_the_run = [_serials(host, assets) for host in serials]
    earlier = (each for each in results.earlier_failures if name in each.racks)
    return RackSheet(
        rack=name,
        unit=rack.unit,
        verdict=rack.verdict,
        run=results.run,
        ended=results.ended,
        headlines=tuple(headlines),
        chassis=tuple(dict.fromkeys(asset.position["chassis"] for asset in assets if "chassis" in asset.position)),
        trays=tuple(serials[tray] for tray in rack.trays),
        switch_trays=tuple(serials[tray] for tray in rack.switch_trays),
        soaks=rack.soaks,
        waivers=tuple(each for each in results.waivers if any(cover[:2] in places for cover in each.covers)),
        signers=tuple(signers),
        missing_roles=missing_roles(results.required_roles, signers),
        cautions=tuple(words for words, holds in cautions.items() if holds),
        to_fix=tuple(f"{d.part}: {d.cause}" for d in results.diagnoses if name in d.racks and not d.status.good),
        earlier_failures=tuple(dict.fromkeys(f"{each.part}: {each.cause}" for each in earlier)),
        not_examined=tuple(each.what for each in gaps),
        replaced=tuple(then.host for then in in_the_run if then.serials and then.serials != serials[then.host].serials),
    )


def _headline(results: Results, rack: str, name: str, fleet: Sequence[FleetFigure]) -> Headline | None:
    """Of a figure that was measured with several partners, it gives the lowest that is not the partner's fault."""
    domain = results.racks[rack].domain
    of_the_check = [finding for finding in results.findings if finding.check == name and not finding.earlier]
    judged = [finding for finding in of_the_check if _bears_on(finding, rack, domain)]
    of_partners = {finding.where for finding in of_the_check} - {finding.where for finding in judged} - {domain}
    own = [f for f in results.figures if f.name == name and f.samples and domain in Place.of(f.where).members]
    figure = min((each for each in own if each.where not in of_partners), key=lambda each: each.value, default=None)
    status = max((finding.status for finding in judged), key=lambda status: status.severity, default=None)
    headline = replace(HEADLINES[name], status=status, published=results.published.get(name))
    if figure is None:
        return _from_findings(results, rack, headline, judged)
    value, unit = figure.as_shown(figure.value)
    partners = tuple(other for other in figure.racks if other != rack)
    headline = replace(headline, unit=unit, value=round(value, 1), partners=partners)
    valued = [finding for finding in judged if finding.unit == unit and finding.value is not None]
    if Place.of(figure.where).is_joint:
        valued = [finding for finding in valued if finding.where == figure.where]
    if valued:
        lowest = min(valued, key=lambda finding: finding.value or 0)
        is_of_a_part = bool(lowest.measured_at) or lowest.where != figure.where
        slowest = round(lowest.value or 0, 1) if is_of_a_part else None
        headline = replace(headline, slowest=slowest, limit=lowest.limit, basis=lowest.basis)
    # A GPU that is behind its peers has a finding in percent, which does not hold its rate.
    of_gpus = [each for each in results.gpu_figures if (each.name, each.where) == (name, domain)]
    if rates := [rate for each in of_gpus for rate in each.values if rate is not None]:
        gaps = (finding.limit for finding in judged if finding.unit == "%" and finding.status is not Status.PASS)
        headline = replace(headline, slowest=round(min(rates), 1), within_percent=next(gaps, None))
    for typical in (each for each in fleet if (each.name, each.setup) == (name, figure.setup)):
        if typical.racks > len(figure.racks):
            median = round(figure.as_shown(typical.median)[0], 1)
            headline = replace(headline, fleet_median=median, fleet_racks=typical.racks)
    return headline


def _from_findings(results: Results, rack: str, headline: Headline, judged: Sequence[Finding]) -> Headline | None:
    """A rack with a fault gives no figure for others to be compared with, and a retest carries none of a pair."""
    valued = [finding for finding in judged if finding.value is not None and finding.unit not in (None, "%")]
    if not valued:
        return None
    lowest = min(valued, key=lambda finding: finding.value or 0)
    value, place = round(lowest.value or 0, 1), Place.of(lowest.where)
    is_of_a_part = bool(lowest.measured_at) or host_of(lowest.where) in results.rack_of
    partners = tuple(name for name in place.members if place.is_joint and name != results.racks[rack].domain)
    slowest = value if is_of_a_part else None
    headline = replace(headline, unit=lowest.unit or "", value=value, slowest=slowest, partners=partners)
    return replace(headline, limit=lowest.limit, basis=lowest.basis)


def _bears_on(finding: Finding, rack: str, domain: str) -> bool:
    """A pair's figure that counts toward the fabric's verdict is still this rack's."""
    return rack in finding.racks if finding.racks else domain in Place.of(finding.where).members


def _serials(host: str, assets: Sequence[Asset]) -> TraySerials:
    own = [asset for asset in assets if host_of(asset.where) == host]
    whole = [asset for asset in own if asset.where in (host, f"{host}/tray") and asset.serial]
    gpus = [asset for asset in own if Place.of(asset.where).gpu is not None and asset.identity]
    slot = next((asset.position["slot"] for asset in own if "slot" in asset.position), "")
    return TraySerials(host, slot, tuple(dict.fromkeys(asset.serial or asset.uuid[:12] for asset in whole or gpus)))
