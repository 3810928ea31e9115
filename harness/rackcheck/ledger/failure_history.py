"""What has become of earlier failures, and which of them still await a repair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rackcheck.ledger import parts
from rackcheck.ledger.ledger import names_in, stated
from rackcheck.ledger.state import after_change, is_excused
from rackcheck.model.artifacts import Asset
from rackcheck.model.earlier import NOTHING_CHANGED, Change, EarlierFailure, Failure, FailureOutcome, Source
from rackcheck.model.finding import FaultKind, host_of
from rackcheck.model.plan import Plan
from rackcheck.model.waiver import Waiver

_CHANGES_NAMED = 3


def earlier_failures(failures: Iterable[Failure], waivers: Sequence[Waiver]) -> tuple[EarlierFailure, ...]:
    """One line for each punch-list item, however many checks found it. Oldest first."""
    by_item: dict[tuple[str, str], list[list[Failure]]] = defaultdict(list)
    # Checks that found one fault can have begun to in different runs.
    for failure in sorted(failures, key=lambda each: -len(each.runs)):
        own = by_item[failure.key]
        if same := next((group for group in own if not set(group[0].runs).isdisjoint(failure.runs)), None):
            same.append(failure)
        else:
            own.append([failure])
    lines = (_line(group, waivers) for own in by_item.values() for group in own)
    return tuple(sorted(lines, key=lambda each: (each.seen, each.part)))


def _line(group: list[Failure], waivers: Sequence[Waiver]) -> EarlierFailure:
    first, standing = max(group, key=lambda each: len(each.runs)), [each for each in group if each.stands]
    outcomes = {each.outcome for each in group}
    outcome = next(
        each
        for each in (FailureOutcome.STANDS, FailureOutcome.FAILED_AGAIN, FailureOutcome.CLEARED)
        if each in outcomes
    )
    waived = bool(standing) and all(is_excused(each.findings, waivers) for each in standing)
    changes = tuple(dict.fromkeys(change for each in group for change in each.changes))
    changed = _in_words(changes)
    if any(each.passed_other_limits for each in group):
        changed = ", ".join(filter(None, (changed, "the limits were changed")))
    if outcome is FailureOutcome.CLEARED:
        since = f"{changed}; it did not recur" if changed else NOTHING_CHANGED
    elif outcome is FailureOutcome.FAILED_AGAIN:
        since = f"{changed or 'nothing was changed'}; it failed again"
    elif waived:
        since = f"{changed or 'nothing was changed'}; it is waived"
    elif all(each.passed_in and each.awaits_repair for each in standing):
        since = f"{f'{changed}; it did not recur' if changed else NOTHING_CHANGED}; it stands until it is repaired"
    else:
        since = f"{changed or 'nothing was changed'}; no test as hard has passed since"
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
    )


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
    failed = {serial: each for each in failures if each.item.kind is FaultKind.HARDWARE for serial in each.serials}
    for asset in assets:
        if (failure := failed.get(asset.identity)) and host_of(failure.item.part) != host_of(asset.where):
            yield asset, failure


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
