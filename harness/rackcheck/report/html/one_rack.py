"""Cuts a run's results down to what concerns one rack."""

from dataclasses import replace

from rackcheck.model import coverage
from rackcheck.model.earlier import Night, OpenItem
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import Basis, host_of
from rackcheck.model.results import FabricResult, Results
from rackcheck.model.site import FABRIC


def refuse_unknown(results: Results, name: str) -> None:
    if name not in results.racks:
        raise InputError(f"--rack: this run has no rack {name!r}; {suggest(name, results.racks)}")


def only(results: Results, name: str) -> Results:
    """The results of one rack. Another rack stays in them only as the partner in one of this rack's tests."""
    refuse_unknown(results, name)
    rack = results.racks[name]
    places = {name, rack.domain, *rack.trays, *rack.switch_trays}
    kept = [index for index, finding in enumerate(results.findings) if name in (finding.racks or ())]
    index_of = {old: new for new, old in enumerate(kept)}
    others = {path for step in results.steps if step.racks and name not in step.racks for path in step.evidence}
    findings = tuple(
        replace(finding, racks=(name,), evidence=tuple(path for path in finding.evidence if path not in others))
        for finding in (results.findings[index] for index in kept)
    )
    judged = {(finding.check, finding.where) for finding in findings}
    cited = {path for finding in findings for path in finding.evidence}

    def own(items: tuple[OpenItem, ...]) -> tuple[OpenItem, ...]:
        return tuple(item for item in items if name in item.racks)

    def own_values(night: Night) -> Night:
        values = {
            figure: {rack.domain: each[rack.domain]} for figure, each in night.values.items() if rack.domain in each
        }
        return replace(night, values=values)

    retest, changes = results.retest, results.changes
    return replace(
        results,
        verdict=rack.verdict,
        racks={name: rack},
        fabric=FabricResult(None, ()),
        findings=findings,
        provisional=tuple(
            check
            for check in results.provisional
            if any(finding.check == check and finding.basis is Basis.PROVISIONAL for finding in findings)
        ),
        diagnoses=tuple(
            replace(item, racks=(name,), findings=tuple(index_of[i] for i in item.findings if i in index_of))
            for item in results.diagnoses
            if name in item.racks
        ),
        not_tested=tuple(coverage.gaps_of_rack(results, name)),
        waivers=tuple(each for each in results.waivers if any(cover[:2] in judged for cover in each.covers)),
        retest=retest
        and replace(
            retest,
            found=tuple(item for item in retest.found if name in item.racks),
            repairs=tuple(repair for repair in retest.repairs if host_of(repair.part) in places),
            assumed=tuple(repair for repair in retest.assumed if host_of(repair.part) in places),
            redone={where: phases for where, phases in retest.redone.items() if where in places},
        ),
        changes=changes
        and replace(
            changes,
            new=own(changes.new),
            still_open=own(changes.still_open),
            fixed=own(changes.fixed),
            accepted=own(changes.accepted),
            nights=tuple(map(own_values, changes.nights)),
        ),
        earlier_failures=tuple(each for each in results.earlier_failures if name in each.racks),
        figures=tuple(
            each for each in results.figures if host_of(each.where) in places or (each.name, each.where) in judged
        ),
        gpu_figures=tuple(each for each in results.gpu_figures if each.where in places),
        matrices=tuple(each for each in results.matrices if each.where in places),
        link_maps=tuple(each for each in results.link_maps if each.where in places),
        assets=tuple(each for each in results.assets if host_of(each.where) in places),
        counts=tuple(each for each in results.counts if each.where in places),
        cables=tuple(each for each in results.cables if host_of(each.where.partition(" ")[0]) in places),
        soak=tuple(each for each in results.soak if each.where in places),
        soak_series=tuple(each for each in results.soak_series if each.where in places),
        training=tuple(each for each in results.training if name in each.racks and each.where != FABRIC),
        gauges=tuple(each for each in results.gauges if not places.isdisjoint(each.rows)),
        transceivers=tuple(each for each in results.transceivers if host_of(each.where) in places),
        baselines=tuple(each for each in results.baselines if each.where in places),
        in_runs_folder=False,
        attachments=(),
        steps=tuple(step for step in results.steps if step.racks == (name,) or cited.intersection(step.evidence)),
    )
