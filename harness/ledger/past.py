"""A rack's earlier failures as people read them, with what has changed since."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from harness.ledger.state import is_excused
from harness.model.artifacts import Asset
from harness.model.failure import NOTHING_CHANGED, Change, EarlierFailure, Failure, Outcome, Source
from harness.model.finding import FaultKind, host_of
from harness.model.waiver import Waiver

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
    outcome = next(each for each in (Outcome.STANDS, Outcome.FAILED_AGAIN, Outcome.CLEARED) if each in outcomes)
    waived = bool(standing) and all(is_excused(each.findings, waivers) for each in standing)
    changes = tuple(dict.fromkeys(change for each in group for change in each.changes))
    changed = _in_words(changes)
    if any(each.passed_other_limits for each in group):
        changed = ", ".join(filter(None, (changed, "the limits were changed")))
    if outcome is Outcome.CLEARED:
        since = f"{changed}; it did not recur" if changed else NOTHING_CHANGED
    elif outcome is Outcome.FAILED_AGAIN:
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
