"""What a rack in service owes after a change. Its signed acceptance stays, and short tests stand in for a new one."""

from collections import defaultdict
from collections.abc import Iterator

from rackcheck.ledger.events import RunEvents
from rackcheck.ledger.failure_history import one_for_each_swap
from rackcheck.ledger.ledger import NOW, Ledger
from rackcheck.ledger.state import Changed
from rackcheck.model import hosts
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Owing, Source
from rackcheck.model.finding import host_of
from rackcheck.model.plan import is_skipped
from rackcheck.model.site import Rack

_OF_THE_WHOLE_RACK = ("scale-up.all-reduce", "scale-up.alltoall", "links.bandwidth", "training.rack")
_INSIDE_A_TRAY = (RepairKind.TRAY, RepairKind.RESEAT, RepairKind.NIC)


def _changes_since(ledger: Ledger, rack: Rack, basis: RunEvents) -> list[Changed]:
    changes = (each for each in ledger.changes(rack.name) if basis.started < each.at < NOW)
    return [each for each in changes if each.change.kind not in (None, RepairKind.SET_UP)]


def owed(ledger: Ledger, rack: Rack, basis: RunEvents) -> tuple[Owing, ...]:
    """A repaired tray owes its own test. Every change owes one short test of the whole rack."""
    tray_passed = {
        tray: run.started
        for run in ledger.runs
        if rack.name in run.racks and not run.racks[rack.name].verdict.exit_code
        for tray in run.serviced
    }
    rack_passed = _last_whole_test(ledger, rack, basis)
    trays, changed = dict[str, Owing](), defaultdict(list)
    for each in _changes_since(ledger, rack, basis):
        host, kind = host_of(each.change.part), each.change.kind
        if kind in _INSIDE_A_TRAY and host in rack.trays and tray_passed.get(host, basis.started) < each.at:
            trays.setdefault(host, Owing(host, f"its own test, since {each.change.words}"))
        if rack_passed.started < each.at:
            changed["new software or firmware" if kind is RepairKind.FIRMWARE else "a repair"].append(host)
    reasons = " and ".join(f"{what} in {_folded(places)}" for what, places in changed.items())
    whole = [Owing(rack.name, f"a short test of the whole rack, after {reasons}")] if changed else []
    return (*trays.values(), *whole)


def _folded(places: list[str]) -> str:
    return hosts.fold(places) if all(map(hosts.NAME.fullmatch, places)) else ", ".join(dict.fromkeys(places))


def _last_whole_test(ledger: Ledger, rack: Rack, basis: RunEvents) -> RunEvents:
    """The run since which each of the whole rack's tests has passed."""
    latest = {check: basis for check in _OF_THE_WHOLE_RACK if not is_skipped(ledger.site.skip, check)}
    for seen in ledger.observations(rack.name):
        own = seen.observed
        is_whole = own.measured and own.complete and not own.carried and rack.name not in own.unloaded
        if is_whole and not any(not f.status.good for fault in own.faults for f in fault.findings):
            latest |= {check: seen.run for check in own.checks if check in latest and seen.run.started > basis.started}
    return min(latest.values(), key=lambda run: run.started, default=basis)


def since_signing(ledger: Ledger, rack: Rack, basis: RunEvents) -> Iterator[str]:
    """Its repairs, upgrades and tests of single trays, oldest first."""
    changes = [each.change for each in _changes_since(ledger, rack, basis)]
    for run in (run for run in ledger.runs if run.started > basis.started):
        own = [each for each in changes if each.run == run.run]
        said = [f"{each.part}: {each.words}" for each in one_for_each_swap(each for each in own if each.is_repair)]
        upgraded = defaultdict(list)
        for change in (each for each in own if each.source is Source.FIRMWARE):
            upgraded[change.words].append(change.part)
        said += [f"{_folded(places)}: {words}" for words, places in upgraded.items()]
        if tested := [tray for tray in run.serviced if tray in rack.trays]:
            said.append(f"{hosts.fold(tested)}: its test ended as {run.racks[rack.name].verdict}")
        yield from (f"{run.dated:%Y-%m-%d} {each}" for each in said)
