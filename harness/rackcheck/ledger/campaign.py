"""Counts a site's failures once each, and sums up its acceptance, for the site and for each delivery."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from rackcheck.ledger.events import RunEvents
from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.state import is_excused
from rackcheck.model.campaign import CampaignSummary, Delivery, FailureState, SiteFailure, Tally
from rackcheck.model.earlier import Failure, FailureOutcome, own_serial
from rackcheck.model.finding import IN_THE_HOST, Diagnosis, FaultKind, Place, Verdict, host_of, is_cartridge

_KIND_BY_CAUSE = {
    **IN_THE_HOST,
    **dict.fromkeys(("rail-crossed", "miscabled", "port-order"), "cable"),
    "power-supply": "power-supply",
}
"""For the faults that are laid to a tray or a shelf, though they lie in one of its parts."""


def failures_of(ledger: Ledger) -> list[SiteFailure]:
    """Oldest first. A fault is a new one once it has been cleared, or its part has been replaced."""
    runs, by_item = {run.run: run for run in ledger.runs}, defaultdict(list)
    for subject in ledger.subjects:
        for failure in ledger.failures(subject):
            by_item[failure.key].append(failure)
    groups: list[list[Failure]] = []
    for own in by_item.values():
        own.sort(key=lambda failure: runs[failure.runs[0]].started)
        groups.append(own[:1])
        for failure in own[1:]:
            if _goes_on(groups[-1], failure):
                groups[-1].append(failure)
            else:
                groups.append([failure])
    found = []
    for group in groups:
        names = {name for each in group for name in each.runs}
        seen_in = sorted((runs[name] for name in names), key=lambda run: run.started)
        found.append(_counted_once(ledger, group, seen_in))
    return sorted(found, key=lambda each: (each.first_seen, each.part))


def _goes_on(group: Sequence[Failure], later: Failure) -> bool:
    if any(not set(each.runs).isdisjoint(later.runs) for each in group):
        return True
    is_another_part = bool(group[-1].serials and later.serials) and set(group[-1].serials).isdisjoint(later.serials)
    return not is_another_part and any(each.outcome is not FailureOutcome.CLEARED for each in group)


def _counted_once(ledger: Ledger, group: Sequence[Failure], seen_in: Sequence[RunEvents]) -> SiteFailure:
    item, standing, state = group[0].item, [each for each in group if each.stands], FailureState.FIXED
    if standing:
        is_waived = all(is_excused(each.findings, ledger.policy.waivers) for each in standing)
        state = FailureState.WAIVED if is_waived else FailureState.OPEN
    elif any(each.at_new_level for each in group):
        state = FailureState.ACCEPTED
    names = {rack.name for rack in ledger.site.racks}
    return SiteFailure(
        part=item.part,
        part_kind=_kind_of_part(ledger, item),
        racks=tuple(dict.fromkeys(each.subject for each in group if each.subject in names)),
        code=item.code,
        cause=item.cause,
        kind=item.kind,
        serial=own_serial(group[0].serials),
        runs=tuple(run.run for run in seen_in),
        first_seen=seen_in[0].dated,
        last_seen=seen_in[-1].dated,
        state=state,
        in_service=seen_in[0].in_service or bool(seen_in[0].serviced),
    )


def _kind_of_part(ledger: Ledger, item: Diagnosis) -> str:
    place, host = Place.of(item.part), host_of(item.part)
    if item.code in _KIND_BY_CAUSE:
        return _KIND_BY_CAUSE[item.code]
    if place.link is not None:
        return "nvlink"
    if place.gpu is not None or place.nic is not None:
        return "gpu" if place.nic is None else "nic"
    if is_cartridge(item.part):
        return "cartridge"
    if host in ledger.policy.switch_trays:
        return "switch-tray"
    if host in ledger.site.rack_of:
        return "tray"
    if any(host in rack.shelves for rack in ledger.site.racks):
        return "power-shelf"
    return "rack" if item.racks else "fabric"


def summary_of(ledger: Ledger) -> CampaignSummary:
    failures = [each for each in failures_of(ledger) if not each.in_service]
    runs_of: dict[str, list[tuple[RunEvents, str]]] = {rack.name: [] for rack in ledger.site.racks if not rack.planned}
    for run in (run for run in ledger.runs if not (run.imported or run.in_service or run.serviced)):
        for then in run.racks:
            for name in set(ledger.names_today(run, then)) & runs_of.keys():
                runs_of[name].append((run, then))
    first_acceptances: dict[str, list[str]] = defaultdict(list)
    for name, own in runs_of.items():
        if first := next((run for run, _ in own if run.can_accept), None):
            first_acceptances[first.run].append(name)
    deliveries = []
    for run in (run for run in ledger.runs if run.run in first_acceptances):
        racks = first_acceptances[run.run]
        own_failures = [each for each in failures if not set(each.racks).isdisjoint(racks)]
        tally = _tally({name: runs_of[name] for name in racks}, own_failures)
        deliveries.append(Delivery(run=run.run, started=run.dated, **tally.as_keys()))
    return CampaignSummary(
        site=ledger.site.name,
        simulated=ledger.site.simulator is not None,
        deliveries=tuple(deliveries),
        causes={each.code: each.cause for each in failures},
        **_tally(runs_of, failures).as_keys(),
    )


def _tally(runs_of: dict[str, list[tuple[RunEvents, str]]], failures: Sequence[SiteFailure]) -> Tally:
    """`runs_of` gives each rack's runs, with the name that it had in each."""
    hours, first_passes = [], []
    for name, own in runs_of.items():
        accepting = [run.racks[then] for run, then in own if run.racks[then].verdict.is_acceptance]
        if accepting:
            hours.append((accepting[0].ended - own[0][0].started).total_seconds() / 3600)
        first_passes.append(_passed_first_time(own, [each for each in failures if name in each.racks]))
    passed, failed = first_passes.count(True), first_passes.count(False)
    return Tally(
        racks=tuple(runs_of),
        accepted=len(hours),
        first_pass_yield=round(passed / (passed + failed), 4) if passed + failed else None,
        passed_first_time=passed,
        failed_first_time=failed,
        median_hours_to_accept=round(median(hours), 2) if hours else None,
        longest_hours_to_accept=round(max(hours), 2) if hours else None,
        rack_hours=round(sum(run.racks[then].held_hours for own in runs_of.values() for run, then in own), 2),
        failures=len(failures),
        failures_by_cause=dict(Counter(each.code for each in failures).most_common()),
        failures_by_part_kind=dict(Counter(each.part_kind for each in failures).most_common()),
    )


def _passed_first_time(runs: Sequence[tuple[RunEvents, str]], failures: Sequence[SiteFailure]) -> bool | None:
    """None until that is known. A set-up that is put right before the acceptance is no failure of the rack."""
    for run, name in runs:
        found = [each for each in failures if run.run in each.runs]
        if any(run.can_accept or each.kind is FaultKind.HARDWARE for each in found):
            return False
        if run.racks[name].verdict.is_acceptance:
            return run.racks[name].verdict is Verdict.ACCEPTED
    return None
