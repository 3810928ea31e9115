"""Rolls a site's runs into its status: where each rack stands, and what is in the certificate's way."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.campaign.site_consistency import compare_all
from harness.model import hosts
from harness.model.criteria import Criteria
from harness.model.earlier import OpenItem
from harness.model.exhibits import LEFT_OUT
from harness.model.finding import Phase, Status, Verdict, host_of
from harness.model.plan import Profile, domains_of
from harness.model.results import FabricResult, Results
from harness.model.signoff import Signer
from harness.model.site import FABRIC, Rack, Site
from harness.model.site_status import SiteStatus, Stage, Standing
from harness.store import seal
from harness.store.history import History
from harness.store.run_folder import RunFolder
from harness.store.settings import SiteFile


@dataclass(frozen=True)
class Past:
    results: Results
    signers: tuple[Signer, ...]
    site: Site
    """As it was then."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Past":
        return cls(folder.results(), seal.signers(folder.path), folder.site())


def status_of(site: SiteFile) -> SiteStatus:
    history = History(site)
    nights = _telling_nights(history)
    runs = [
        nights.get(entry.run) or Past.of(history.open(entry.run))
        for entry in history.runs()
        if entry.run in nights or entry.profile not in ("import", Profile.NIGHTLY)
    ]
    return roll_up(site.site, site.criteria, runs)


def _telling_nights(history: History) -> dict[str, Past]:
    """The last night, and the last to reject each rack, or the fabric, that still has an open item."""
    nights = [entry for entry in history.runs() if entry.profile == Profile.NIGHTLY]
    if not nights or not (changes := history.digest(nights[-1].run).changes):
        return {}
    items = (*changes.new, *changes.still_open)
    last_to_reject = {
        rack: entry.run
        for entry in nights
        for rack, verdict in (entry.racks | {FABRIC: entry.verdict}).items()
        if verdict is Verdict.REJECTED
    }
    runs = {last_to_reject.get(rack) for item in items for rack in item.racks or (FABRIC,)}
    return {run: _less_fixed(Past.of(history.open(run)), items) for run in filter(None, {*runs, nights[-1].run})}


def _less_fixed(night: Past, items: Sequence[OpenItem]) -> Past:
    """A night rejects a rack only until a later one finds the fault fixed."""
    results, still_open = night.results, {(item.part, item.cause) for item in items}
    left = tuple(item for item in results.diagnoses if (item.part, item.cause) in still_open)
    failed = {rack for item in left if item.status is Status.FAIL for rack in item.racks or (FABRIC,)}
    racks = {
        name: rack if name in failed else replace(rack, verdict=Verdict.PASSED) for name, rack in results.racks.items()
    }
    fabric = results.fabric if FABRIC in failed else FabricResult(None, ())
    return replace(night, results=replace(results, racks=racks, fabric=fabric, diagnoses=left))


def roll_up(site: Site, criteria: Criteria, runs: Sequence[Past]) -> SiteStatus:
    """`runs` are oldest first: a later one takes the place of an earlier, for better or worse."""
    results = {run.results.run: run.results for run in runs}
    racks = [_rack(rack, runs) for rack in site.racks]
    accepted = {
        each.name: results[each.run] for each in racks if each.run and each.stage in (Stage.ACCEPTED, Stage.SIGNED)
    }
    replaced = {rack: parts for rack, own in accepted.items() if (parts := _replaced(rack, own, runs))}
    racks = [replace(each, stage=Stage.INCOMPLETE) if each.name in replaced else each for each in racks]
    names = dict.fromkeys((*(rack.unit for rack in site.racks), FABRIC)) if len(domains_of(site)) > 1 else {}
    fabrics = [_fabric(site, name, runs) for name in names]
    used = list({each.run: results[each.run] for each in (*racks, *fabrics) if each.run}.values())
    consistency = tuple(compare_all(criteria, accepted))
    slow = {finding.where: finding for finding in reversed(consistency) if finding.status is Status.FAIL}
    obstacles = (
        *(f"{where}: {finding.message}" for where, finding in sorted(slow.items())),
        *(
            f"{rack}: {', '.join(parts)} changed after its acceptance; retest {accepted[rack].run}"
            for rack, parts in replaced.items()
        ),
        *_unsigned(racks, fabrics),
        *(
            f"{own.run} was judged by other criteria than the site's; re-score and sign it"
            for own in used
            if own.criteria_digest != criteria.digest
        ),
    )
    waivers = tuple(dict.fromkeys(waiver for own in used for waiver in own.waivers))
    if slow or any(each.stage is Stage.REJECTED for each in (*racks, *fabrics)):
        verdict = Verdict.REJECTED
    elif obstacles:
        verdict = Verdict.INCOMPLETE
    else:
        verdict = Verdict.ACCEPTED_WITH_WAIVERS if waivers else Verdict.ACCEPTED
    left_out = (each for own in used for each in own.not_tested if each.reason.startswith(LEFT_OUT))
    return SiteStatus(
        site=site.name,
        generation=site.generation,
        simulated=site.simulator is not None,
        verdict=verdict,
        criteria_digest=criteria.digest,
        racks=tuple(racks),
        fabrics=tuple(fabrics),
        consistency=consistency,
        obstacles=obstacles,
        provisional=tuple(sorted({name for own in used for name in own.provisional})),
        waivers=waivers,
        not_tested=tuple(dict.fromkeys(f"{each.what}: {each.reason}" for each in left_out)),
    )


def _unsigned(racks: Sequence[Standing], fabrics: Sequence[Standing]) -> Iterator[str]:
    behind = defaultdict(list)
    for each in (each for each in racks if each.stage is not Stage.SIGNED):
        behind[each.stage].append(each.name)
    yield from (f"{hosts.fold(names)}: {stage}, not signed" for stage, names in behind.items())
    for each in fabrics:
        if each.name == FABRIC and each.stage is not Stage.SIGNED:
            yield f"the fabric of the whole site: {each.stage}, not signed"
        # The site's own run covers every unit, so a unit needs no signature.
        elif each.stage in (Stage.REJECTED, Stage.INCOMPLETE):
            yield f"the fabric of {each.name}: {each.stage}"


def _replaced(rack: str, accepted: Results, runs: Sequence[Past]) -> list[str]:
    """The trays and switch trays in which a later run last saw another serial. An acceptance is of the parts it saw."""
    inside = {*accepted.racks[rack].trays, *accepted.racks[rack].switch_trays}
    later = (run.results for run in runs if rack in run.results.racks and run.results.started > accepted.started)
    now = {asset.where: asset.serial for results in later for asset in results.assets if asset.serial}
    changed = (asset.where for asset in accepted.assets if now.get(asset.where, asset.serial) != asset.serial)
    return sorted(inside.intersection(map(host_of, changed)))


def _stage(verdict: Verdict, signed: bool) -> Stage:
    if verdict.exit_code:
        return Stage(verdict.value)
    return Stage.SIGNED if signed else Stage.ACCEPTED


def _rack(rack: Rack, runs: Sequence[Past]) -> Standing:
    # A run of other trays under the same name says nothing of this rack.
    own = [run for run in runs if rack.name in run.results.racks and run.results.racks[rack.name].trays == rack.trays]
    if rack.planned or not own:
        return Standing(rack.name, rack.unit, Stage.PLANNED if rack.planned else Stage.UNTESTED)
    # Any later run can take an acceptance away; only a whole acceptance run can give one.
    telling = [run for run in own if run.results.can_accept or run.results.racks[rack.name].verdict is Verdict.REJECTED]
    run = (telling or own)[-1]
    results, result = run.results, run.results.racks[rack.name]
    stage = (
        _stage(result.verdict, any(signer.acceptance for signer in run.signers))
        if any(each.results.can_accept for each in own)
        else Stage.BRING_UP
    )
    items = tuple(
        item
        for item in (own[-1] if stage is Stage.BRING_UP else run).results.diagnoses
        if rack.name in item.racks and not item.status.good
    )
    return Standing(
        rack.name,
        rack.unit,
        stage,
        results.run,
        results.ended,
        items,
        run.signers,
        result.scale_up_score,
        result.scale_out_score,
    )


def _spanned(site: Site, name: str) -> set[tuple[str, tuple[str, ...], str]]:
    return {(rack.name, rack.trays, rack.unit) for rack in site.racks if name in (rack.unit, FABRIC)}


def _fabric(site: Site, name: str, runs: Sequence[Past]) -> Standing:
    own: list[Past] = []
    for run in runs:
        fabric = run.results.fabric
        # A test of the whole site says nothing of the racks that were added after it.
        covers = name in fabric.covers and _spanned(run.site, name) == _spanned(site, name)
        # As with a rack, any later run can take the acceptance away.
        takes_away = own and fabric.verdict is Verdict.REJECTED and name in (*fabric.covers, FABRIC)
        own += [run] if (covers and Phase.LINKS in run.results.phases) or takes_away else []
    if not own:
        return Standing(name, name, Stage.UNTESTED)
    results, signers = own[-1].results, own[-1].signers
    # Pairs of racks are tests of the fabric too, so the racks must have passed in that run as well.
    verdict = Verdict.INCOMPLETE if results.verdict.exit_code else results.verdict
    if results.fabric.verdict is Verdict.REJECTED:
        verdict = Verdict.REJECTED
    items = tuple(item for item in results.diagnoses if not item.racks and not item.status.good)
    return Standing(name, name, _stage(verdict, bool(signers)), results.run, results.ended, items, signers)
