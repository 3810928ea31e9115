"""What a vendor asks for with a return, as text: a one-page summary, and the details behind it."""

from collections.abc import Iterator, Sequence

from harness.model.artifacts import Asset, Counts
from harness.model.finding import Diagnosis, host_of, is_within, phase_of
from harness.model.results import Results
from harness.report.markup import when

_STEPS_NAMED = 8


def _overlaps(where: str, part: str) -> bool:
    return is_within(where, part) or is_within(part, where)


def identity(asset: Asset) -> str:
    facts = {"serial": asset.serial, "part number": asset.part_number, "UUID": asset.uuid, **asset.position}
    # Beside the slot, nvidia-smi's tray index reads as a second place.
    named = {"tray index from 0" if name == "tray" else name: value for name, value in facts.items()} | asset.versions
    return f"  {asset.where}: " + ", ".join(f"{name} {value}" for name, value in named.items() if value)


def symptoms(results: Results, items: Sequence[Diagnosis]) -> Iterator[str]:
    for item in items:
        root = results.findings[item.findings[0]]
        yield from (
            "",
            f"{item.part}: {item.cause} ({item.status}, {item.kind}, {item.confidence})",
            f"  {item.detail}",
        )
        steps = [step for step in results.steps if set(step.evidence) & set(root.evidence)]
        # A check also rests on readings of earlier phases, such as the trays' names.
        keys = [step.key for step in [each for each in steps if phase_of(each.purpose) is root.phase] or steps]
        keys = [*keys[:_STEPS_NAMED], "and more"] if len(keys) > _STEPS_NAMED else keys
        facts = {
            "Seen": f"{when(results.seen_at(root))}, by {root.check}",
            "Command": f"see commands.txt, {', '.join(keys)}" if keys else "",
            "Position": item.position,
            "Far end": item.far_end,
            "History": item.history,
            "Action": item.action,
        }
        yield from (f"  {name}: {value}" for name, value in facts.items() if value)


def parts(results: Results, part: str, hosts: set[str]) -> Iterator[str]:
    """The part itself, and the tray that holds it."""
    of_trays = {f"{host}/tray" for host in hosts}
    yield from (identity(each) for each in results.assets if _overlaps(each.where, part) or each.where in of_trays)
    for each in (each for each in results.transceivers if _overlaps(each.where, part)):
        yield f"  {each.where} transceiver: serial {each.serial}, part number {each.part_number}, {each.vendor}"


def counters(results: Results, part: str, hosts: set[str]) -> Iterator[str]:
    """Only counters above zero are stored."""
    first: dict[tuple[str, str], Counts] = {(each.where, each.source): each for each in results.first_counts}
    for last in (each for each in results.counts if each.where in hosts):
        before = first.get((last.where, last.source))
        keys = dict.fromkeys((*(before.counts if before else ()), *last.counts))
        own = [key for key in keys if host_of(part) not in hosts or _overlaps(key.partition(" ")[0], part)]
        for key in own:
            now = last.counts.get(key, 0)
            yield f"  {key}: " + (
                f"{before.counts.get(key, 0):,} before, {now:,} after" if before else f"{now:,}, one reading"
            )
        if not own:
            yield f"  {last.where}, {last.source}: none above zero for this part{', before or after' * bool(before)}"


def earlier_failures(results: Results, part: str) -> list[str]:
    own = (each for each in results.earlier_failures if _overlaps(each.part, part) or part in each.racks)
    return [f"  In the run of {when(each.seen)}, {each.part}: {each.cause}; {each.since}" for each in own]
