"""Where each rack and the fabric stand: the worst state of their requirements."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rackcheck.ledger import service
from rackcheck.ledger.events import RunEvents, layout_of
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.state import Level, State, is_excused
from rackcheck.model import hosts
from rackcheck.model.earlier import Failure, Owing, Source
from rackcheck.model.finding import host_of
from rackcheck.model.requirements import ChangedRequirement
from rackcheck.model.site import FABRIC, Rack
from rackcheck.model.site_status import Stage


@dataclass(frozen=True)
class Standing:
    name: str
    stage: Stage
    basis: RunEvents | None = None
    """Its latest acceptance; or, if it never had one, the latest run that came nearest."""
    states: tuple[State, ...] = ()
    was_accepted: bool = False
    """By the basis, whatever has happened since."""
    changed_requirements: tuple[ChangedRequirement, ...] = ()
    in_service: bool = False
    owed: tuple[Owing, ...] = ()

    @property
    def unanswered(self) -> list[Failure]:
        """The open failures, less those whose repaired tray has passed its own test, and waits for the whole rack's."""
        owing = {each.part for each in self.owed}
        return [
            each
            for each in self.open_failures
            if not (self.in_service and each.awaits_a_night and host_of(each.item.part) not in owing)
        ]

    @property
    def is_accepted(self) -> bool:
        return self.stage in (Stage.ACCEPTED, Stage.SIGNED)

    @property
    def open_failures(self) -> list[Failure]:
        return [failure for state in self.states for failure in state.open_failures]


def rack_standing(
    ledger: Ledger, rack: Rack, fabric: RunEvents | None = None, basis: RunEvents | None = None
) -> Standing:
    """Where a rack stands. Only a whole acceptance run can accept it, and any run can take that away."""
    if rack.planned:
        return Standing(rack.name, Stage.PLANNED)
    trays = rack.trays
    own = [run for run in ledger.runs if rack.name in run.racks and run.racks[rack.name].trays == trays]
    own = [run for run in own if not run.imported and not run.in_service]
    whole = [run for run in own if run.can_accept]
    accepting = [run for run in whole if run.racks[rack.name].verdict.is_acceptance]
    signed_runs = [run for run in accepting if rack.in_service and _is_signed_for(run)]
    in_service = bool(signed_runs) and basis is None
    basis = basis or next(reversed(signed_runs or accepting or whole or own), None)
    supporting = [fabric] if fabric and not fabric.verdict.exit_code else []
    states = tuple(ledger.states(rack.name, ledger.basis(basis, rack.name, supporting) if basis else None))
    if basis is None or not basis.can_accept:
        return Standing(rack.name, Stage.BRING_UP if basis else Stage.UNTESTED, basis, states)
    accepted = basis.racks[rack.name].verdict.is_acceptance
    changed = tuple(ledger.changed_requirements(basis, rack.name))
    stage = _stage(states, accepted and not changed, _is_signed_for(basis))
    standing = Standing(rack.name, stage, basis, states, accepted, changed)
    return _in_service(standing, service.owed(ledger, rack, basis)) if in_service else standing


def _is_signed_for(run: RunEvents) -> bool:
    return run.is_signed and any(signer.acceptance for signer in run.signers)


def _in_service(standing: Standing, owed: tuple[Owing, ...]) -> Standing:
    """Work on the rack makes short tests owed, and takes nothing from its acceptance. An open failure still does."""
    standing = replace(standing, in_service=True, owed=owed)
    unanswered, states = standing.unanswered, []
    for state in standing.states:
        disturbed = tuple(each for each in state.disturbed_by if each.kind is None)
        is_open = any(each in unanswered for each in state.open_failures)
        level = state.level if is_open else Level.DUE if disturbed or state.unmet else Level.MET
        states.append(replace(state, level=level, disturbed_by=disturbed))
    stage = _stage(tuple(states), not standing.changed_requirements, signed=True)
    return replace(standing, stage=stage, states=tuple(states))


def fabric_standing(ledger: Ledger, name: str, basis: RunEvents | None = None) -> Standing:
    """Where a unit's fabric stands, or the site's. A test of it says nothing of racks that were added afterwards."""
    layout = layout_of(ledger.site, name)
    whole = [run for run in ledger.runs if run.fabrics.get(name) == layout]
    # Pairs of racks are tests of the fabric too, so the racks must have passed in that run as well.
    passing = [run for run in whole if not run.verdict.exit_code]
    basis = basis or next(reversed(passing or whole), None)
    if basis is None:
        return Standing(name, Stage.UNTESTED)
    racks = set(ledger.racks_at(name))
    states = ledger.states(FABRIC, ledger.basis(basis, FABRIC))
    own = tuple(
        state
        for state in states
        if not state.open_failures
        or any(racks.intersection(ledger.racks_at(each.item.part)) for each in state.open_failures)
    )
    passed = not basis.verdict.exit_code
    changed = tuple(ledger.changed_requirements(basis, FABRIC))
    # A run in which a rack failed may accept the fabric, but is signed only as a record.
    is_accepted = passed or (basis.fabric_verdict is not None and not basis.fabric_verdict.exit_code)
    stage = _stage(own, is_accepted and not changed, passed and basis.is_signed)
    return Standing(name, stage, basis, own, passed, changed)


def _stage(states: tuple[State, ...], accepted: bool, signed: bool) -> Stage:
    worst = max((state.level for state in states), default=Level.MET)
    if worst is Level.FAILED:
        return Stage.REJECTED
    if worst is Level.DUE or not accepted:
        return Stage.INCOMPLETE
    return Stage.SIGNED if signed else Stage.ACCEPTED


def standings(ledger: Ledger) -> tuple[list[Standing], list[Standing]]:
    """Where each rack stands; and where each unit's fabric does, with the site's last."""
    names = dict.fromkeys((*(rack.unit for rack in ledger.site.racks if rack.unit != FABRIC), FABRIC))
    fabrics = [fabric_standing(ledger, name) for name in names] if len(ledger.domains) > 1 else []
    return [rack_standing(ledger, rack, fabrics[-1].basis if fabrics else None) for rack in ledger.site.racks], fabrics


def since_basis(ledger: Ledger, standing: Standing) -> list[str]:
    """What has happened since the basis that takes its acceptance away, in words."""
    return list(dict.fromkeys((*_failures(ledger, standing), *_changes(standing))))


def _failures(ledger: Ledger, standing: Standing) -> Iterator[str]:
    for failure in standing.open_failures:
        item, policy = failure.item, ledger.policy
        lapsed = [each for each in ledger.expired if any(map(each.excuses, failure.findings))]
        if is_excused(failure.findings, policy.waivers):
            yield f"the waiver of {item.part} is not part of its acceptance"
        elif withdrawn := [each for each in ledger.withdrawn if any(map(each.excuses, failure.findings))]:
            yield f"the waiver of {withdrawn[-1].part} was withdrawn"
        elif lapsed:
            yield f"the waiver of {lapsed[-1].part} expired on {lapsed[-1].expires}"
        else:
            yield f"run {failure.in_words}"


def _changes(standing: Standing) -> Iterator[str]:
    changed: dict[Source | str, dict[str, None]] = defaultdict(dict)
    failing = {failure.item.part for failure in standing.open_failures}
    for change in (change for state in standing.states for change in state.disturbed_by):
        if change.source in (Source.SITE_FILE, Source.PRESUMED):
            changed[change.words] |= {} if change.part in failing else {change.part: None}
        else:
            changed[Source.POSSIBLE if change.source is Source.POSSIBLE else Source.SERIAL][host_of(change.part)] = None
    for what, names in changed.items():
        folded = hosts.fold(names) if all(map(hosts.NAME.fullmatch, names)) else ", ".join(names)
        if names and isinstance(what, Source):
            yield f"{folded} {'may have changed' if what is Source.POSSIBLE else 'changed'} after its acceptance"
        elif names:
            yield f"{folded}: {what}"
