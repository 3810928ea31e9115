"""What has become of earlier failures, and which of them still await a repair."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from rackcheck.ledger import parts
from rackcheck.ledger.ledger import names_in, stated
from rackcheck.ledger.state import after_change, is_excused
from rackcheck.model.artifacts import Asset
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Change, EarlierFailure, Failure, FailureOutcome, Source
from rackcheck.model.finding import FaultKind, Place, host_of, is_cartridge
from rackcheck.model.plan import Plan
from rackcheck.model.waiver import Waiver

_CHANGES_NAMED = 3


def earlier_failures(
    failures: Iterable[Failure], waivers: Sequence[Waiver], found_now: Collection[tuple[str, str]] = ()
) -> tuple[EarlierFailure, ...]:
    """One line for each punch-list item, however many checks found it. Oldest first.

    `found_now` are the part and the cause of each failure of the run that the lines are for.
    """
    by_item: dict[tuple[str, str], list[list[Failure]]] = defaultdict(list)
    # Checks that found one fault can have begun to in different runs.
    for failure in sorted(failures, key=lambda each: -len(each.runs)):
        own = by_item[failure.key]
        if same := next((group for group in own if not set(group[0].runs).isdisjoint(failure.runs)), None):
            same.append(failure)
        else:
            own.append([failure])
    lines = []
    for key, groups in by_item.items():
        # A fault can come back under another check, or in a test that ended too soon to take the first one's place.
        latest = max(groups, key=lambda group: group[0].seen)
        for group in groups:
            if group is latest or not all(map(_only_changed_its_status, group)):
                lines.append(_line(group, waivers, group is not latest or key in found_now))
    return tuple(sorted(lines, key=lambda each: (each.seen, each.part)))


def _only_changed_its_status(failure: Failure) -> bool:
    """With no repair and no pass between, as when it was waived. The later line tells all of it."""
    return failure.outcome is FailureOutcome.FAILED_AGAIN and not (failure.changes or failure.passed_in)


def _line(group: list[Failure], waivers: Sequence[Waiver], has_recurred: bool) -> EarlierFailure:
    first, standing = max(group, key=lambda each: len(each.runs)), [each for each in group if each.stands]
    has_recurred |= any(each.outcome is FailureOutcome.FAILED_AGAIN for each in group)
    waived = bool(standing) and all(is_excused(each.findings, waivers) for each in standing)
    changes = one_for_each_swap(change for each in group for change in each.changes)
    changed = _in_words(changes) or "no repair is recorded"
    if any(each.passed_other_limits for each in group):
        changed += ", and the limits were changed"
    outcome = FailureOutcome.FAILED_AGAIN if has_recurred else FailureOutcome.CLEARED
    if waived:
        then = "it is waived"
    elif has_recurred:
        then = "it failed again"
    elif any(each.was_absent for each in group):
        then = "it has not been tested since, as its tray is waived as missing"
    elif not standing and any(each.at_new_level for each in group):
        then = "it was accepted at a new level"
    elif not standing:
        then = "it has passed since"
    elif all(each.passed_in and each.awaits_repair for each in standing):
        then = "it has passed since, and stands until it is repaired"
    else:
        then = "it has not been tested as hard since"
    outcome, since = FailureOutcome.STANDS if standing else outcome, f"{changed}; {then}"
    item = first.item
    return EarlierFailure(
        item.part,
        item.cause,
        item.code,
        item.racks,
        item.detail,
        first.runs,
        first.seen,
        first.serials,
        changes,
        outcome,
        waived,
        since,
        max((each.passed_in for each in group if each.passed_in), default=None),
    )


def one_for_each_swap(changes: Iterable[Change]) -> tuple[Change, ...]:
    """The changes, with all the new serials that one run read in one tray as a single change of that tray."""
    groups: dict[object, list[Change]] = defaultdict(list)
    for change in dict.fromkeys(changes):
        groups[(host_of(change.part), change.run) if change.source is Source.SERIAL else change].append(change)
    swaps = []
    for first, *others in groups.values():
        if others:
            kind = RepairKind.TRAY if any(each.kind is RepairKind.TRAY for each in others) else first.kind
            words = f"{len(others) + 1} parts are new; in {first.part}, {first.words}"
            first = replace(first, part=host_of(first.part), words=words, kind=kind)
        swaps.append(first)
    return tuple(swaps)


def _in_words(changes: Sequence[Change]) -> str:
    lead = {Source.SERIAL: "a new serial in ", Source.FIRMWARE: "new firmware in "}
    said = [
        f"a {each.kind} repair of {each.part} was stated"
        if each.source is Source.STATED
        else f"{lead[each.source]}{each.part} ({each.words})"
        for each in changes
    ]
    more = [f"and {len(said) - _CHANGES_NAMED} more changes"] if len(said) > _CHANGES_NAMED else []
    return ", ".join([*said[:_CHANGES_NAMED], *more])


def moved_parts(failures: Iterable[Failure], assets: Iterable[Asset]) -> Iterator[tuple[Asset, Failure]]:
    """Each part that failed in one slot and is now in another, with its last such failure."""
    of_hardware = (each for each in failures if each.item.kind is FaultKind.HARDWARE or each.under_load)
    failed = {serial: each for each in of_hardware for serial in each.serials}
    for asset in assets:
        failure = failed.get(asset.identity)
        if failure and host_of(failure.item.part) != host_of(asset.where) and not is_cartridge(asset.where):
            yield asset, failure


def corrupting_gpus(failures: Iterable[Failure], assets: Iterable[Asset]) -> Iterator[tuple[Asset, Failure]]:
    """Each GPU that has corrupted data, and that has since been moved, or taken out and put back."""
    gpus = [asset for asset in assets if Place.of(asset.where).gpu is not None]
    for failure in (each for each in failures if each.is_corruption):
        found = [gpu for gpu in gpus if gpu.identity in failure.gpu_serials]
        # Where a whole tray was blamed and one of its boards was replaced, the other stays.
        is_back = not failure.awaits_repair and {gpu.identity for gpu in found} == set(failure.gpu_serials)
        for gpu in found:
            if is_back or host_of(gpu.where) != host_of(failure.item.part):
                yield gpu, failure


def awaiting_repair(plan: Plan, assets: Iterable[Asset] = ()) -> list[Failure]:
    """Earlier failures that need a repair, and have had neither a stated one nor a new part among `assets`."""
    waiting = [
        failure
        for failure in plan.earlier.failures
        if failure.stands and failure.awaits_repair and failure.subject in plan.scope.racks
        if not is_excused(failure.findings, plan.waivers)
    ]
    if not waiting:
        return []
    policy = names_in(plan.site)
    known = {asset.where: asset for asset in plan.earlier.parts}
    for change in (*map(stated, plan.scope.stated), *parts.changes_between(known, assets)):
        racks = {rack for domain in parts.domains_at(change.part, plan.all_domains) for rack in domain.racks}
        change = parts.with_cost(change, plan.criteria, plan.soak_hours)
        waiting = [after_change(each, change, policy) if each.subject in racks else each for each in waiting]
    return [failure for failure in waiting if failure.awaits_repair]
