"""What the ledger takes from one run."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rackcheck.model.artifacts import Asset
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Conditions
from rackcheck.model.finding import (
    SOAK_LOAD,
    Diagnosis,
    Finding,
    Phase,
    Place,
    SkipReason,
    Status,
    Verdict,
    host_of,
    is_cartridge,
    is_within,
)
from rackcheck.model.plan import Repaired
from rackcheck.model.profile import POLICIES
from rackcheck.model.requirements import Requirements
from rackcheck.model.results import Results, Signer, missing_roles
from rackcheck.model.site import FABRIC, Site
from rackcheck.model.waiver import Waiver, missing_trays

_MEASURED = (Status.PASS, Status.WARN, Status.WAIVED, Status.FAIL)


@dataclass(frozen=True)
class Catalogue:
    """What the ledger needs to know of the checks and their causes."""

    load_checks: frozenset[str]
    usual_repairs: Mapping[str, RepairKind]
    compute_trays: frozenset[str] = frozenset()
    clears: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    comparing: frozenset[str] = frozenset()
    of_every_visit: frozenset[str] = frozenset()
    """These three are as the checks declare them."""
    doubting: frozenset[str] = frozenset()
    """The causes of errors that cast doubt on the hardware, if a load brings them about."""
    among_trays: frozenset[str] = frozenset()
    """The checks that judge a tray by the other trays of its rack."""

    def usual_repair(self, item: Diagnosis) -> Repaired:
        """A fault that no rack is blamed for must not cost every rack a soak. A swapped part shows by its serial."""
        kind = self.usual_repairs.get(item.code, RepairKind.SET_UP)
        if item.is_leak and host_of(item.part) in self.compute_trays:
            kind = RepairKind.TRAY
        return Repaired(item.part, kind if item.racks or kind is RepairKind.SET_UP else RepairKind.CABLE)


@dataclass(frozen=True, slots=True)
class ObservedFault:
    """The findings of one check that belong to one punch-list item."""

    item: Diagnosis
    findings: tuple[Finding, ...]
    serials: tuple[str, ...] = ()
    under_load: bool = False
    """It is an error that casts doubt on the hardware, and that no check saw before the load."""
    gpu_serials: tuple[str, ...] = ()

    @property
    def is_unavailable(self) -> bool:
        return all(finding.unavailable for finding in self.findings)


@dataclass(frozen=True, slots=True)
class Observed:
    """What some checks showed of some racks, or of the fabric."""

    at: datetime
    """In the ledger's time: when a pass began, or when a fault was seen."""
    subjects: tuple[str, ...]
    checks: tuple[str, ...]
    conditions: Conditions = field(default_factory=Conditions)
    faults: tuple[ObservedFault, ...] = ()
    measured: bool = True
    complete: bool = True
    """Nothing that was due is left unmeasured."""
    carried: bool = False
    unread: tuple[str, ...] = ()
    """Hosts of which it says nothing."""
    unloaded: tuple[str, ...] = ()
    """Hosts and domains that a nightly run read, but did not load."""
    spans: tuple[str, ...] = ()
    """For the fabric: the domains, units and switches that took part."""
    absent: tuple[str, ...] = ()
    """Trays that it did without, since they are waived as missing."""


@dataclass(frozen=True, slots=True)
class PartsSeen:
    rack: str
    assets: tuple[Asset, ...]
    boots: dict[str, str]
    """By tray: the id of its current boot."""


@dataclass(frozen=True, slots=True)
class RackInRun:
    trays: tuple[str, ...]
    unit: str
    verdict: Verdict
    ended: datetime
    """When the run was done with it, in the ledger's time."""
    soak_hours: float | None = None
    """What a retest owed, if that was a soak."""
    held_hours: float = 0


@dataclass(frozen=True, kw_only=True)
class RunEvents:
    """Times are the ledger's: the run's clock, moved past everything that the site had stored when it ran."""

    run: str
    original: str
    started: datetime
    ended: datetime
    dated: datetime
    """When it started, by its own clock."""
    criteria_digest: str
    verdict: Verdict
    racks: dict[str, RackInRun]
    observed: tuple[Observed, ...] = ()
    parts: tuple[PartsSeen, ...] = ()
    stated: tuple[Repaired, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    can_accept: bool = False
    in_service: bool = False
    imported: bool = False
    own_criteria: bool = True
    """False for a copy that was scored by other criteria than it ran under."""
    site_checks: dict[str, str] = field(default_factory=dict)
    """The digest of each of the site file's own checks."""
    fabrics: dict[str, str] = field(default_factory=dict)
    """The units, and the site, whose fabric it tested whole: the `layout_of` each."""
    signers: tuple[Signer, ...] = ()
    missing_roles: tuple[str, ...] = ()
    folder: str = ""
    requirements: Requirements | None = None
    """What its site asked then. A run that was pruned, or that a certificate only sums up, may not have them."""
    partners: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The trays of each rack that was not under test, and in which it found a fault."""
    serviced: tuple[str, ...] = ()
    """The repaired trays that it tested in service."""
    baseline_moves: dict[str, datetime] = field(default_factory=dict)
    fabric_verdict: Verdict | None = None
    format: int = 2

    @property
    def is_signed(self) -> bool:
        return bool(self.signers) and not self.missing_roles


def layout_of(site: Site, name: str) -> str:
    """A digest of the racks that a unit's fabric, or the site's, joins."""
    racks = sorted((rack.name, rack.trays, rack.unit) for rack in site.racks if name in (rack.unit, FABRIC))
    return hashlib.sha256(repr(racks).encode()).hexdigest()[:16]


def events_of(
    results: Results,
    site: Site,
    catalogue: Catalogue,
    signers: Sequence[Signer] = (),
    folder: str = "",
    requirements: Requirements | None = None,
) -> RunEvents:
    """`site` is the site as it was for that run."""
    reader = _Reader(results, catalogue)
    of_partners = list(reader.faults_of_partners(site))
    partners = {name for each in of_partners for name in each.subjects}
    owed = results.retest.soak_hours if results.retest else {}
    return RunEvents(
        run=results.run,
        original=results.original,
        started=reader.started,
        ended=reader.ended,
        dated=results.started,
        criteria_digest=results.criteria_digest,
        verdict=results.verdict,
        racks={
            name: RackInRun(
                rack.trays,
                rack.unit,
                rack.verdict,
                reader.done_with[name],
                owed.get(rack.domain) or None,
                rack.held_hours,
            )
            for name, rack in results.racks.items()
        },
        observed=_merged((*reader.observations(), *of_partners)),
        partners={rack.name: rack.trays for rack in site.racks if rack.name in partners},
        parts=tuple(reader.parts()),
        stated=results.stated or (results.retest.stated if results.retest else ()),
        waivers=results.waivers,
        can_accept=results.can_accept,
        in_service=reader.policy.in_service,
        imported=results.imported,
        own_criteria=not results.rescored or results.rescored.criteria_digest == results.criteria_digest,
        site_checks={check.name: check.digest for check in site.checks},
        fabrics={
            name: layout_of(site, name)
            for name in results.fabric.covers
            if Phase.LINKS in results.phases and not results.imported
        },
        signers=tuple(signers),
        missing_roles=missing_roles(site.signoff.roles, signers),
        folder=folder,
        requirements=requirements,
        serviced=results.serviced,
        baseline_moves=results.baseline_moves,
        fabric_verdict=results.fabric.verdict,
    )


def _merged(observations: Iterable[Observed]) -> tuple[Observed, ...]:
    """Plain passes of the same hour become one event at the earliest of their times, to keep years of runs small."""
    kept, checks = [], defaultdict(list)
    for each in observations:
        if each.faults:
            kept.append(each)
        else:
            checks[replace(each, at=each.at.replace(minute=0, second=0, microsecond=0), checks=())].append(each)
    subjects: dict[Observed, list[Observed]] = defaultdict(list)
    for alike, group in checks.items():
        names = tuple(name for each in group for name in each.checks)
        subjects[replace(alike, subjects=(), checks=names)] += group
    for alike, group in subjects.items():
        names = tuple(dict.fromkeys(name for each in group for name in each.subjects))
        kept.append(replace(alike, at=min(each.at for each in group), subjects=names))
    return tuple(kept)


class _Reader:
    """Reads the observations out of a run's results."""

    def __init__(self, results: Results, catalogue: Catalogue) -> None:
        self.results, self.catalogue, self.policy = results, catalogue, POLICIES[results.profile]
        self.started = self.ended = results.started + timedelta(seconds=results.offset_s)
        self.done_with = dict.fromkeys(results.racks, self.started)
        self._taken: dict[str, tuple[datetime, datetime]] = {}
        for step in results.steps:
            began = max(step.started + timedelta(seconds=step.offset_s), self.started)
            ended = began + min(timedelta(seconds=step.seconds), results.ended - step.started)
            self._taken |= dict.fromkeys(step.evidence, (began, ended))
            self.ended = max(self.ended, ended)
            if step.purpose not in catalogue.of_every_visit:
                self.done_with |= {rack: max(self.done_with.get(rack, ended), ended) for rack in step.racks}
        self._item_of = {index: item for item in results.diagnoses for index in item.findings}
        self._rack_of = {
            host: name for name, rack in results.racks.items() for host in (*rack.trays, *rack.switch_trays)
        }
        self._assets: dict[str, list[Asset]] = defaultdict(list)
        for asset in results.assets:
            self._assets[host_of(asset.where)].append(asset)
        self._loaded = {
            (name, figure.name.partition(".")[0])
            for figure in results.figures
            for name in Place.of(figure.where).members
        }
        self._failed_figures: dict[tuple[str, Phase], set[str]] = defaultdict(set)
        for f in (f for f in results.findings if f.status is Status.FAIL and f.value is not None and not f.earlier):
            for rack in f.racks or ():
                self._failed_figures[rack, f.phase].add(f.check)
        self._drained = {item.part for item in results.diagnoses if item.code == "known-issue"}
        self._absent = missing_trays(results.waivers)
        soaks = [f for f in results.findings if f.check == SOAK_LOAD and not f.earlier]
        self._soaked = {rack: 0.0 for f in soaks for rack in f.racks or ()}
        self._soaked |= {rack: f.value or 0 for f in soaks if f.unit == "h" for rack in f.racks or ()}

    def parts(self) -> Iterator[PartsSeen]:
        boots = {counts.where: counts.boot for counts in self.results.counts}
        for name, rack in self.results.racks.items():
            assets = (asset for host in (*rack.trays, *rack.switch_trays) for asset in self._assets.get(host, ()))
            yield PartsSeen(name, tuple(assets), {tray: boots[tray] for tray in rack.trays if tray in boots})

    def observations(self) -> Iterator[Observed]:
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        by_check: dict[str, list[Finding]] = defaultdict(list)
        for index, finding in enumerate(self.results.findings):
            if not finding.earlier and finding.skip is not SkipReason.RACKS_UNFIT:
                by_check[finding.check].append(finding)
                groups[FABRIC, finding.check] += [] if finding.racks else [index]
                for rack in finding.racks or self._racks_in(finding):
                    # A pass of the fabric's is also one of each rack that took part.
                    groups[rack, finding.check] += [index] if finding.racks or finding.status is Status.PASS else []
        for (subject, check), indexes in groups.items():
            if subject == FABRIC:
                observed = self._of_the_fabric(indexes, by_check[check])
            elif subject not in self.results.racks:
                continue
            elif indexes:
                observed = self._of_a_rack(subject, indexes)
            else:
                # It took part in a test that is the fabric's to answer for, and that a repair would disturb.
                observed = Observed(self.started, (subject,), (check,), measured=False)
            # Nobody knows when an imported log was written, and a partial run is no test of a rack.
            can_only_fail = self.results.imported or (self.results.is_partial and not self.results.serviced)
            observed = replace(observed, measured=False) if can_only_fail else observed
            if observed.faults or observed.measured or not (self.policy.in_service or can_only_fail):
                yield observed
            has_passed = observed.measured and observed.complete and not observed.faults
            if self.policy.full_repeats and not self.results.serviced and has_passed and check in self.catalogue.clears:
                yield replace(observed, checks=self.catalogue.clears[check])

    def faults_of_partners(self, site: Site) -> Iterator[Observed]:
        """A partner is not under test, so a run can clear it of nothing. A fault that is laid to it still counts."""
        rack_of = {host: rack.name for rack in site.racks for host in (rack.name, *rack.trays, *rack.switch_trays)}
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index, finding in enumerate(self.results.findings):
            if finding.status is Status.FAIL and not finding.earlier and index in self._item_of:
                rack = rack_of.get(host_of(self._item_of[index].part))
                if rack and rack not in self.results.racks:
                    groups[rack, finding.check].append(index)
        for (rack, _), indexes in groups.items():
            observed = self._observed(rack, indexes, [self.results.findings[index] for index in indexes])
            yield replace(observed, measured=False)

    def _racks_in(self, finding: Finding) -> list[str]:
        members = Place.of(finding.where).members
        return [
            name
            for name, rack in self.results.racks.items()
            if not {rack.domain, rack.unit, FABRIC}.isdisjoint(members)
        ]

    def _of_a_rack(self, name: str, indexes: list[int]) -> Observed:
        rack, findings = self.results.racks[name], [self.results.findings[index] for index in indexes]
        observed, phase = self._observed(name, indexes, findings), findings[0].phase
        hosts = (*rack.trays, *rack.switch_trays)
        gaps = {host_of(f.where) for f in findings if f.status not in _MEASURED}
        observed = replace(observed, measured=observed.measured and gaps.issubset(hosts), unread=tuple(sorted(gaps)))
        if findings[0].check in self.catalogue.load_checks:
            observed = replace(observed, absent=tuple(tray for tray in rack.trays if tray in self._absent))
        if self._is_overshadowed(name, findings[0]):
            observed = replace(observed, measured=False)
        chosen = set(rack.trays).intersection(self.results.chosen_trays or rack.trays)
        beside_trays = not chosen.issubset(self.results.serviced)
        observed = replace(observed, conditions=replace(observed.conditions, beside_trays=beside_trays))
        if self.results.serviced:
            others = (*(tray for tray in rack.trays if tray not in self.results.chosen_trays), name, rack.domain)
            observed = replace(observed, unread=tuple(sorted({*gaps, *others})), unloaded=others)
        if phase is Phase.SOAK and name in self._soaked:
            conditions = replace(observed.conditions, soak_hours=self._soaked[name])
            return replace(observed, conditions=conditions, complete=observed.complete and bool(self._soaked[name]))
        if not self.policy.in_service:
            return observed
        # A nightly run passes over busy trays without a finding, and only warns of drained ones.
        unread = [
            tray for tray in rack.trays if all(Place.of(each.where).gpu is None for each in self._assets.get(tray, ()))
        ]
        unread = [*(unread if len(unread) < len(rack.trays) else ()), *self._drained.intersection(hosts)]
        idle = [tray for tray in rack.trays if (tray, phase) not in self._loaded]
        if (rack.domain, phase) not in self._loaded:
            idle += [rack.domain, name]
        elif len(idle) == len(rack.trays):
            idle = []
        return replace(observed, unread=tuple(sorted({*gaps, *unread})), unloaded=tuple(idle))

    def _is_overshadowed(self, rack: str, finding: Finding) -> bool:
        """A comparison passes over a figure that another check has failed, so it then clears nothing of that rack."""
        compares = finding.check in self.catalogue.comparing or finding.check.endswith("-peers")
        return compares and any(check != finding.check for check in self._failed_figures.get((rack, finding.phase), ()))

    def _of_the_fabric(self, indexes: list[int], findings: list[Finding]) -> Observed:
        measured = [f for f in findings if f.status in _MEASURED]
        spanning = [f for f in measured if not f.racks or Place.of(f.where).is_joint] or measured
        observed = self._observed(FABRIC, indexes, spanning or findings)
        spans = {name for f in spanning if not f.carried for name in Place.of(f.where).members}
        if findings[0].check.startswith("regression."):
            # A pair that is level with its baseline is reported under its first rack alone.
            pairs = [Place.of(each.where) for each in self.results.figures if Place.of(each.where).is_joint]
            spans |= {name for pair in pairs if pair.members[0] in spans for name in pair.members}
            spans |= self._units_joined_by(pair for pair in pairs if pair.members[0] in spans)
            observed = replace(observed, conditions=replace(observed.conditions, across_racks=bool(pairs)))
        if findings[0].phase is Phase.SCALE_OUT:
            spans |= self._units_joined_by(Place.of(f.where) for f in spanning if not f.carried)
        if findings[0].phase is Phase.SOAK:
            hours = [self._soaked.get(rack, 0) for finding in spanning for rack in self._racks_in(finding)]
            observed = replace(observed, conditions=replace(observed.conditions, soak_hours=max(hours, default=0)))
        return replace(observed, spans=tuple(sorted(spans)))

    def _units_joined_by(self, pairs: Iterable[Place]) -> set[str]:
        """A pair inside one unit says nothing of that unit's uplinks."""
        unit_of = {rack.domain: rack.unit for rack in self.results.racks.values()}
        joined = [{unit_of[name] for name in pair.members if name in unit_of} for pair in pairs]
        return {unit for units in joined if len(units) > 1 for unit in units}

    def _observed(self, subject: str, indexes: list[int], findings: list[Finding]) -> Observed:
        """`indexes` are the subject's own findings, and `findings` those that show how hard the test was."""
        measured = [f for f in findings if f.status in _MEASURED]
        by_item: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index in indexes:
            item = self._item_of.get(index)
            finding = self.results.findings[index]
            if (
                item
                and self._counts_against(finding)
                and not self._is_a_partners(item, subject)
                and not self._only_follows(finding, item)
            ):
                by_item[item.part, item.code].append(index)
        faults = tuple(map(self._fault, by_item.values()))
        times = [self._taken[path] for f in findings for path in f.evidence if path in self._taken]
        failed = [
            self._taken.get(path) for own in by_item.values() for i in own for path in self.results.findings[i].evidence
        ]
        return Observed(
            max(each[1] for each in failed if each) if any(failed) else min(times, default=(self.started,))[0],
            (subject,),
            (findings[0].check,),
            Conditions(
                full_repeats=self.policy.full_repeats and not (self.results.imported or self.results.is_partial),
                across_racks=any(Place.of(f.where).is_joint or not f.racks for f in measured),
                against_peers=findings[0].check in self.catalogue.comparing
                and any(f.value is not None for f in measured)
                and all(f.status is not Status.WARN for f in measured),
            ),
            faults,
            measured=bool(measured),
            complete=all(self.results.findings[index].status in _MEASURED for index in indexes),
            carried=all(f.carried for f in findings),
        )

    def _is_a_partners(self, item: Diagnosis, subject: str) -> bool:
        """A pair's figure that was waived for a part of one rack stands in the other rack's results too."""
        return item.status is Status.WAIVED and subject not in (FABRIC, self._rack_of.get(host_of(item.part), subject))

    def _only_follows(self, finding: Finding, item: Diagnosis) -> bool:
        """An error of a nightly load, on a tray that the readings had already found down. Those will show it back."""
        first = self.results.findings[item.findings[0]]
        is_of_a_load = finding.check in self.catalogue.load_checks and first.check not in self.catalogue.load_checks
        return self.policy.in_service and finding.status is Status.ERROR and is_of_a_load

    def _counts_against(self, finding: Finding) -> bool:
        """A failure, waived or not; or an error that casts doubt on the rack, and not only on the run."""
        if finding.status in (Status.FAIL, Status.WAIVED):
            return True
        of_the_run = finding.cause == "interrupted" or (
            finding.phase is Phase.PREFLIGHT and finding.cause != "unreachable"
        )
        return finding.status in (Status.ERROR, Status.INVALID) and not of_the_run and not self.results.imported

    def _remembered(self, finding: Finding, item: Diagnosis) -> Finding:
        """In a test of serviced trays, the domain is only those trays. What lies at it is theirs to pass again."""
        own = [tray for tray in self.results.serviced if self._rack_of[tray] in (finding.racks or ())]
        if own and self.results.kind_of(finding.where) == "domain":
            finding = replace(finding, where=item.part if host_of(item.part) in self.results.chosen_trays else own[0])
        return replace(finding, evidence=(), proofs=())

    def _fault(self, indexes: list[int]) -> ObservedFault:
        item = self._item_of[indexes[0]]
        device = str(Place.of(item.part).device)
        # Every tray of a rack reads the same cartridges.
        there = [asset for asset in self._assets.get(host_of(device), ()) if is_within(asset.where, device)]
        own = [asset for asset in there if asset.identity and (asset.where == device or not is_cartridge(asset.where))]
        checks = {self.results.findings[index].check for index in item.findings}
        return ObservedFault(
            item,
            tuple(self._remembered(self.results.findings[index], item) for index in indexes),
            tuple(dict.fromkeys(asset.identity for asset in own)),
            under_load=item.code in self.catalogue.doubting and checks <= self.catalogue.load_checks,
            gpu_serials=tuple(dict.fromkeys(asset.identity for asset in own if Place.of(asset.where).gpu is not None)),
        )
