"""A site's events in order, for each rack and for the fabric."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from rackcheck.ledger import parts
from rackcheck.ledger.events import Catalogue, PartsSeen, RunEvents
from rackcheck.ledger.state import AcceptingRun, Changed, Event, Requirement, Rules, Seen, State, is_excused, state
from rackcheck.model.artifacts import Asset
from rackcheck.model.criteria import Criteria, RepairKind
from rackcheck.model.earlier import Change, Earlier, Failure, Source
from rackcheck.model.finding import Phase, Place, Status, host_of, is_within, phase_of
from rackcheck.model.plan import Domain, Repaired, domains_of, whole_soak_hours
from rackcheck.model.requirements import ChangedRequirement, Requirements
from rackcheck.model.site import FABRIC, Site
from rackcheck.model.waiver import Withdrawal, missing_trays

NOW = datetime.max.replace(tzinfo=UTC)
"""After everything that is stored."""
_JUST_AFTER = timedelta(microseconds=1)


def one_of_each(runs: Iterable[RunEvents], criteria_digest: str, prefer: str = "") -> list[RunEvents]:
    """The runs in order, with one of each run's copies. The copy with the most evidence always counts."""

    def rank(run: RunEvents) -> tuple[object, ...]:
        signed = run.is_signed and any(signer.acceptance for signer in run.signers)
        return (
            run.ended,
            run.run == prefer,
            run.criteria_digest == criteria_digest,
            run.own_criteria,
            signed,
            bool(run.waivers),
            bool(run.signers),
            run.run,
        )

    ranked = sorted(runs, key=rank)
    chosen = {run.run: run for run in {run.original: run for run in ranked}.values()}
    chosen |= {run.run: run for run in ranked if run.run == prefer and prefer not in chosen}
    return sorted(chosen.values(), key=lambda run: (run.started, run.run))


def names_in(site: Site) -> Rules:
    """A policy that knows only what kind of place each of the site's names is."""
    return Rules(
        switch_trays=frozenset(switch for rack in site.racks for switch in rack.switch_trays),
        domains_and_units=frozenset(
            name for rack in site.racks for name in (rack.name, rack.domain or rack.name, rack.unit)
        ),
    )


class Ledger:
    """Gives `state` the events of each rack of the site as it is today."""

    def __init__(
        self,
        runs: Iterable[RunEvents],
        site: Site,
        criteria: Criteria,
        catalogue: Catalogue,
        today: date = date.min,
        prefer: str = "",
        earlier: Earlier | None = None,
        requirements: Requirements | None = None,
        withdrawals: Sequence[Withdrawal] = (),
    ) -> None:
        """`prefer` names the copy of a run that is being signed or retested.

        `earlier` is what came before all the runs, and `requirements` are what the site asks today.
        """
        self.site, self.criteria, self.catalogue, self.today = site, criteria, catalogue, today
        self.requirements = requirements
        self.runs = one_of_each(self._with_todays_digest(list(runs)), criteria.digest, prefer)
        self.domains = domains_of(site)
        held = dict.fromkeys(waiver for run in self.runs for waiver in run.waivers)
        self.withdrawn = tuple(waiver for waiver in held if any(each.ends(waiver) for each in withdrawals))
        waivers = [waiver for waiver in held if waiver not in self.withdrawn]
        self.expired = tuple(waiver for waiver in waivers if waiver.expires < today)
        self.policy = replace(
            names_in(site),
            criteria_digest=criteria.digest,
            soak_hours=whole_soak_hours(site, criteria),
            load_checks=catalogue.load_checks,
            comparing=catalogue.comparing,
            among_trays=catalogue.among_trays,
            site_checks={check.name: check.digest for check in site.checks},
            waivers=tuple(waiver for waiver in waivers if waiver.expires >= today),
        )
        self._frozen, self._known = (earlier.failures, earlier.parts) if earlier else ((), ())
        self._located: dict[str, list[Domain]] = {}

    def _with_todays_digest(self, runs: list[RunEvents]) -> list[RunEvents]:
        """Criteria that agree with the site's limit by limit count as the site's, whatever their digest."""
        agreeing = {
            run.criteria_digest
            for run in runs
            if run.requirements and self.requirements and not self.requirements.criteria_changed_since(run.requirements)
        }
        today = self.criteria.digest
        return [replace(run, criteria_digest=today) if run.criteria_digest in agreeing else run for run in runs]

    def changed_requirements(self, basis: RunEvents, subject: str) -> list[ChangedRequirement]:
        """What the site asks today of a rack, or of the fabric, that it did not ask of this run."""
        if not (self.requirements and basis.requirements):
            return []
        changed = self.requirements.changed_since(basis.requirements, subject)
        if subject != FABRIC:
            return changed
        of_the_fabric = (Phase.LINKS, Phase.SCALE_OUT)
        return [each for each in changed if not each.checks or any(phase_of(c) in of_the_fabric for c in each.checks)]

    def racks_at(self, part: str) -> list[str]:
        """The racks that work at a place disturbs."""
        if part not in self._located:
            self._located[part] = parts.domains_at(part, self.domains)
        return [rack for domain in self._located[part] for rack in domain.racks]

    def basis(self, run: RunEvents, subject: str, supporting: Sequence[RunEvents] = ()) -> AcceptingRun:
        owed = run.racks[subject].soak_hours if subject in run.racks else None
        waivers = tuple(waiver for each in (run, *supporting) for waiver in each.waivers)
        return AcceptingRun(
            run.run, run.started, owed or self.policy.soak_hours, waivers, tuple(each.run for each in supporting)
        )

    def states(self, subject: str, basis: AcceptingRun | None = None, planned: Sequence[Change] = ()) -> list[State]:
        """The state of each check in the rack's accepting run, and of each that it has ever failed.

        `planned` are repairs that no run holds yet.
        """
        counted = (basis.run, *basis.supporting) if basis else ()
        failed = {each.check for each in self._frozen if each.subject == subject}
        failed |= {each.observed.checks[0] for each in self._seen[subject] if each.observed.faults}
        by_check: dict[str, list[Seen]] = {check: [] for check in sorted(failed)}
        required: set[str] = set()
        for seen in self._seen[subject]:
            checks = seen.observed.checks
            if basis and seen.run.run == basis.run:
                required.update(checks)
            for check in checks if seen.run.run in counted else failed.intersection(checks):
                by_check.setdefault(check, []).append(seen)
        changes = [*self._changes[subject], *(Changed(NOW, self.with_cost(change)) for change in planned)]
        since_basis = [each for each in changes if basis and each.at > basis.started]
        frozen: list[Event] = [failure for failure in self._frozen if failure.subject == subject]
        return [
            state(
                Requirement(check, subject, basis if check in required else None, basis.waivers if basis else None),
                frozen + _in_order(own, changes if check in failed else since_basis),
                self.policy,
            )
            for check, own in by_check.items()
        ]

    def failures(self, subject: str) -> list[Failure]:
        """All that the rack, or the fabric, has ever had."""
        return [failure for each in self.states(subject) for failure in each.failures if failure.is_remembered]

    def observations(self, subject: str) -> list[Seen]:
        return self._seen[subject]

    def with_cost(self, change: Change) -> Change:
        return parts.with_cost(change, self.criteria, self.policy.soak_hours)

    def changes(self, rack: str) -> list[Changed]:
        return sorted(self._changes[rack], key=lambda each: each.at)

    def parts_of(self, rack: str) -> list[Asset]:
        """The rack's parts, each as it was last read."""
        known: dict[str, Asset] = {}
        last = None
        for run, seen in self._readings[rack]:
            if seen is not last and not run.imported:
                known, last = parts.updated(known, seen.assets), seen
        return list(known.values())

    def names_today(self, run: RunEvents, rack: str) -> list[str]:
        """A rack is known by its trays, so that a new name leaves none of its failures behind."""
        trays = run.racks[rack].trays if rack in run.racks else run.partners[rack]
        if self._trays.get(rack) == trays:
            return [rack]
        names = list(dict.fromkeys(self.site.rack_of[tray].name for tray in trays if tray in self.site.rack_of))
        return names or [f"{rack} (former)"]

    @property
    def subjects(self) -> list[str]:
        """The racks and the fabric, and the racks whose host names are gone, since their parts may turn up again."""
        return list(dict.fromkeys((*self._trays, *self._seen, FABRIC)))

    @cached_property
    def _trays(self) -> dict[str, tuple[str, ...]]:
        return {rack.name: rack.trays for rack in self.site.racks}

    @cached_property
    def _seen(self) -> dict[str, list[Seen]]:
        seen: dict[str, list[Seen]] = defaultdict(list)
        for run in self.runs:
            names = {rack: self.names_today(run, rack) for rack in (*run.racks, *run.partners)} | {FABRIC: [FABRIC]}
            for each in (Seen(run, observed) for observed in run.observed):
                for name in (name for subject in each.observed.subjects for name in names[subject]):
                    seen[name].append(each)
        return seen

    @cached_property
    def _changes(self) -> dict[str, list[Changed]]:
        found: dict[str, list[Changed]] = defaultdict(list)
        for each in (*self._stated, *self._presumed(), *self._read(), *self._taken_out()):
            each = Changed(each.at, self.with_cost(each.change))
            for subject in (
                *self.racks_at(each.change.part),
                *([FABRIC] if each.change.source is Source.STATED else []),
            ):
                found[subject].append(each)
        return found

    @cached_property
    def _stated(self) -> list[Changed]:
        return [Changed(run.started, stated(repair, run.run)) for run in self.runs for repair in run.stated]

    def _presumed(self) -> Iterator[Changed]:
        """The usual repair of each failure of a rack, unless one was stated.

        A rack in service is trusted to its runs.
        """
        for run in (run for run in self.runs if not run.in_service):
            faults = {
                (fault.item, rack): observed.at
                for observed in run.observed
                for fault in observed.faults
                for rack in observed.subjects
                if rack != FABRIC and any(f.status in (Status.FAIL, Status.WAIVED) for f in fault.findings)
                if not is_excused(fault.findings, self.policy.waivers)
            }
            for (item, rack), seen_at in faults.items():
                at = max(run.racks[rack].ended if rack in run.racks else seen_at, seen_at) + _JUST_AFTER
                if not any(each.at >= at and is_within(item.part, each.change.part) for each in self._stated):
                    change, names = presumed(self.catalogue.usual_repair(item), run.run), self.names_today(run, rack)
                    # A rack that has another name today may have other host names too.
                    places = [item.part] if names == [rack] else [name for name in names if name in self._trays]
                    yield from (Changed(at, replace(change, part=part)) for part in places)

    @cached_property
    def _readings(self) -> dict[str, list[tuple[RunEvents, PartsSeen]]]:
        readings: dict[str, list[tuple[RunEvents, PartsSeen]]] = defaultdict(list)
        for run in self.runs:
            for seen in run.parts:
                for name in self.names_today(run, seen.rack):
                    readings[name].append((run, seen))
        return readings

    def _taken_out(self) -> Iterator[Changed]:
        """A GPU that turns up in another rack has left its own, though nobody has read that one since."""
        last: dict[str, tuple[str, str]] = {}
        read_at: dict[str, datetime] = {}
        moves: list[tuple[str, Changed]] = []
        for run in (run for run in self.runs if not run.imported):
            for seen in run.parts:
                rack = self.names_today(run, seen.rack)[0]
                read_at[rack] = run.started
                for asset in (asset for asset in seen.assets if asset.uuid):
                    then, where = last.get(asset.uuid, (rack, ""))
                    last[asset.uuid] = rack, asset.where
                    if then != rack and then in self._trays:
                        words = f"its GPU is now in {asset.where}"
                        change = Change(where, Source.POSSIBLE, words, RepairKind.TRAY, run.run)
                        moves.append((then, Changed(run.started, change)))
        return (move for rack, move in moves if read_at[rack] < move.at)

    def _read(self) -> Iterator[Changed]:
        """What each reading shows to have changed, and what the site file has changed since the last."""
        before = {asset.where: asset for asset in self._known}
        for rack in self.site.racks:
            known = {where: asset for where, asset in before.items() if self.site.rack_of.get(host_of(where)) is rack}
            boots: dict[str, str] = {}
            missing: set[str] = set()
            last, unit, rebooted_at = None, None, None
            for run, seen in self._readings[rack.name]:
                if run.imported:
                    # The log may be an old one: it cannot rule a swap out, and shows no repair.
                    sure = (
                        each for each in parts.changes_between(known, seen.assets) if each.source is not Source.POSSIBLE
                    )
                    yield from (
                        Changed(run.started, replace(each, source=Source.POSSIBLE, run=run.run)) for each in sure
                    )
                    continue
                if unit not in (None, run.racks[seen.rack].unit):
                    yield Changed(run.started, _regrouped(rack.name, run.racks[seen.rack].unit))
                unit = run.racks[seen.rack].unit
                read = (
                    {host_of(asset.where) for asset in seen.assets if Place.of(asset.where).gpu is not None}
                    if missing
                    else set()
                )
                back = (missing & read) - missing_trays(run.waivers)
                yield from (Changed(run.started, replace(parts.came_back(tray), run=run.run)) for tray in sorted(back))
                missing = (missing - back) | missing_trays(run.waivers).intersection(rack.trays)
                if seen is last:
                    continue
                rebooted_at = run.started if parts.has_rebooted(boots, seen.boots) else rebooted_at
                for change in parts.changes_between(known, seen.assets):
                    if at := rebooted_at if change.source is Source.POSSIBLE else run.started:
                        yield Changed(at, replace(change, run=run.run))
                known, boots, last = parts.updated(known, seen.assets), boots | seen.boots, seen
            if unit not in (None, rack.unit):
                yield (Changed(NOW, _regrouped(rack.name, rack.unit)))
            yield from (
                Changed(NOW, each) for each in dict.fromkeys(parts.off_baseline(known.values(), self.site.versions))
            )


def stated(repair: Repaired, run: str = "") -> Change:
    return Change(repair.part, Source.STATED, f"a {repair.kind} repair was stated", repair.kind, run)


def presumed(repair: Repaired, run: str = "") -> Change:
    words = f"it failed, and its usual fix is a {repair.kind} repair"
    return Change(repair.part, Source.PRESUMED, words, repair.kind, run)


def _regrouped(rack: str, unit: str) -> Change:
    return Change(rack, Source.SITE_FILE, f"it was moved to unit {unit}", phases=(Phase.SCALE_OUT,))


def _in_order(seen: Sequence[Seen], changes: Sequence[Changed]) -> list[Event]:
    """A change that a run found or was told of comes before that run's own results."""
    timed: list[tuple[datetime, int, Event]] = [(each.at, 0, each) for each in changes]
    timed += [(each.observed.at, 1, each) for each in seen]
    return [event for *_, event in sorted(timed, key=lambda each: each[:2])]
