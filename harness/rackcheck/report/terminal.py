"""A run's verdicts and punch list for a terminal, and what its soak proves."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rackcheck.model import coverage, hosts
from rackcheck.model.campaign import CampaignSummary
from rackcheck.model.earlier import EarlierFailure
from rackcheck.model.finding import Diagnosis, Phase, Status, Verdict
from rackcheck.model.plan import Repaired
from rackcheck.model.results import Results, Rollout, Tried
from rackcheck.model.site import FABRIC
from rackcheck.model.site_status import SiteStatus
from rackcheck.model.wording import amount, counted, simulated_mark
from rackcheck.report import campaign
from rackcheck.report.scores import scores_among


def sentences(results: Results) -> list[str]:
    """What the shortest of the clean soaks proves."""
    clean = {
        name: rack.soaks[-1].hours for name, rack in results.racks.items() if rack.soaks and rack.soaks[-1].is_clean
    }
    if not clean or results.is_partial:
        return []
    hours, others = min(clean.values()), [name for name in results.racks if name not in clean]
    whose = [f"This holds for {hosts.fold(clean)}. There was no clean soak of {hosts.fold(others)}."] if others else []
    joint = min((each.joint_hours or 0 for each in results.soak), default=0)
    since = f" after its first {joint:.2g} h" if joint else ""
    daily, weekly = (1 - math.exp(-hours / every) for every in (24, 168))
    return [
        f"A clean soak of {hours:.3g} h shows, with 95% confidence, a mean time between failures above "
        f"{hours / 3:.3g} h.",
        f"It catches {daily:.0%} of faults that come once a day, and {weekly:.0%} of those that come once a week.",
        f"It says nothing of wear, or of the uplinks between racks{since}.",
        *whose,
    ]


_STYLES = {
    "green": (Status.PASS, Verdict.ACCEPTED, Verdict.PASSED, "signed"),
    "yellow": (Status.WARN, Status.WAIVED, Verdict.ACCEPTED_WITH_WAIVERS),
    "bold red": (Status.FAIL, Verdict.REJECTED),
    "magenta": (Status.ERROR, Status.INVALID, Verdict.INCOMPLETE),
}
_ITEMS_SHOWN = 25


def printable(text: str) -> str:
    """Text without the control characters by which a tool's output could steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def styled(word: str) -> Text:
    return Text(word, next((style for style, words in _STYLES.items() if word in words), "dim"))


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    built = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        built.add_row(
            *(cell if isinstance(cell, Text) else Text("-" if cell is None else printable(str(cell))) for cell in row)
        )
    return built


def _tried(each: Tried) -> list[object]:
    figure, understood = each.figure, {True: "yes", False: "NO", None: "it failed to run"}[each.is_understood]
    measured = figure and figure.value is not None and f"{amount(figure.value, figure.unit)} in {figure.check}"
    limit = figure and figure.limit is not None and f"{amount(figure.limit, figure.unit)}: {figure.status}"
    limit = limit or (figure and "none at this size")
    planned = each.planned_s and f"{each.planned_s:.0f} s"
    return [each.program, each.version or None, understood, measured or None, limit, f"{each.seconds:.0f} s", planned]


def show(console: Console, results: Results) -> None:
    phases = [phase for phase in Phase if phase in results.phases]
    rows: list[list[object]] = [
        [
            name,
            styled(rack.verdict),
            *(styled(rack.phases.get(phase, "-")) for phase in phases),
            *scores_among(rack, list(results.racks.values())),
        ]
        for name, rack in results.racks.items()
    ]
    if results.fabric.verdict:
        rows.append(["fabric", styled(results.fabric.verdict)])
    narrow = console.width < 110
    columns = ["Rack", "Verdict", *phases, "Scale-up score", "Scale-out score"]
    console.print()
    console.print(
        table(
            [*columns[:2], *columns[-2:]] if narrow else columns,
            [[*row[:2], *row[2:][-2:]] if narrow else row for row in rows],
        )
    )
    if results.trial:
        console.print()
        columns = ["Program", "Version", "Understood", "Figure", "Limit", "Took", "Planned"]
        console.print(table(columns, map(_tried, results.trial)))
    if results.imported:
        figures = [f for f in results.findings if f.path and f.value is not None]
        _section(
            console,
            "Figures",
            [f"{f.status:<5} {f.path:<9} {f.where}: {f.message} [{'; '.join(f.proofs)}]" for f in figures],
        )
    _punch_list(console, "To fix", [item for item in results.diagnoses if not item.status.good], full=True)
    _punch_list(console, "Warnings and waivers", [item for item in results.diagnoses if item.status.good], full=False)
    if retest := results.retest:
        _section(
            console,
            f"Retest of {retest.parent}",
            retest_lines(retest.repairs, retest.redone, retest.soak_hours, retest.assumed),
        )
    earlier = [failure_line(each) for each in reversed(results.recent_failures)]
    if older := len(results.earlier_failures) - len(earlier):
        earlier.append(f"{older} closed or waived before this run; the report lists them")
    _section(console, "Earlier failures", earlier)
    if changes := results.changes:
        _section(
            console,
            "Since the last nightly run",
            [
                f"{word.capitalize()}: {item.part}, {item.cause}"
                for word, own in changes.by_word.items()
                for item in own
            ],
        )
        _section(console, "Waivers that end soon", [f"{each.part}: on {each.expires}" for each in changes.expiring])
    if results.rollout:
        _rollout(console, results.rollout)
    gaps = [
        f"{f'{hosts.fold(each.racks)}: ' if each.racks else ''}{each.what}: {each.reason}"
        for each in coverage.of_run(results)
        if each.why is not coverage.Omission.BEYOND
    ]
    _section(console, "Not examined", gaps)
    if results.verdict.is_acceptance:
        never = "; ".join(each.what for each in coverage.BEYOND)
        _section(console, "Beyond rackcheck", [never])
    _section(console, "What the soak proves", sentences(results))
    marks = [
        mark
        for mark, holds in (
            ("SIMULATED", results.simulated),
            ("gates lifted", results.keep_going),
            ("re-scored", results.rescored),
            ("no soak", results.planned_soak_hours == 0),
            ("leaks were not watched", any(each.leaves_leaks_unwatched for each in results.not_tested)),
        )
        if holds
    ]
    if results.verdict is Verdict.PASSED:
        marks.append("not an acceptance")
    if results.still_open:
        marks.append(f"{counted(len(results.still_open), 'item')} of earlier runs still open")
    console.print()
    console.print(Text.assemble("Verdict: ", styled(results.verdict), f" ({', '.join(marks)})" if marks else ""))


def _rollout(console: Console, rollout: Rollout) -> None:
    def signed(percent: float | None) -> str | None:
        return None if percent is None else f"{percent:+.1f}%"

    _section(console, "Rollout", [f"{hosts.fold(rollout.upgraded)}: {'; '.join(rollout.changes)}"])
    rows = [
        [row.where, row.figure, amount(row.value, row.unit), signed(row.past_percent), signed(row.rest_percent)]
        for row in rollout.rows
    ]
    if rows:
        console.print(table(["Rack", "Figure", "Now", "Beside its past", "Beside the rest"], rows))


def retest_lines(
    repairs: Iterable[Repaired],
    redone: Mapping[str, Sequence[Phase]],
    soak_hours: Mapping[str, float],
    assumed: Sequence[Repaired] = (),
) -> list[str]:
    alike = defaultdict(list)
    for name, phases in redone.items():
        loads = (f"{soak_hours[name]:.3g} h of soak" if phase is Phase.SOAK else phase for phase in phases)
        alike[", ".join(loads)].append(name)
    return [
        *(
            f"{repair.part}: no repair was stated; tested as after a {repair.kind} repair"
            if repair in assumed
            else f"{repair.part}: counted as a {repair.kind} repair"
            for repair in repairs
        ),
        *(f"{hosts.fold(names)}: {loads or 'no load, only readings'}" for loads, names in alike.items()),
    ]


def failure_line(failure: EarlierFailure) -> str:
    runs = f"run {failure.runs[-1]}" + (f" and {len(failure.runs) - 1} before it" if len(failure.runs) > 1 else "")
    return f"{failure.seen:%Y-%m-%d %H:%M} {failure.part}: {failure.cause} ({runs}). Since then: {failure.since}"


def _punch_list(console: Console, title: str, items: list[Diagnosis], full: bool) -> None:
    if items:
        console.print(f"\n{title}", style="bold")
    for item in items[:_ITEMS_SHOWN]:
        folded = f", {len(item.findings)} findings" if len(item.findings) > 1 else ""
        console.print(
            Text.assemble(
                "  ",
                styled(item.status),
                " ",
                (printable(item.part), "bold"),
                f": {item.cause} ({item.kind}, {item.confidence}{folded})",
            )
        )
        for line in filter(None, _card_lines(item) if full else (item.detail,)):
            console.print(Padding(Text(printable(line)), (0, 0, 0, 6), expand=False))
    if len(items) > _ITEMS_SHOWN:
        console.print(f"  and {len(items) - _ITEMS_SHOWN} more, in the report")


def _card_lines(item: Diagnosis) -> list[str]:
    moves = (f"{move.cable}: from {move.found} to {move.due}" for move in item.moves)
    return [item.detail, item.history, item.position, item.far_end and f"far end: {item.far_end}", item.action, *moves]


def _section(console: Console, title: str, lines: list[str]) -> None:
    if lines:
        console.print(f"\n{title}", style="bold")
    for line in lines[:_ITEMS_SHOWN] + (
        [f"and {len(lines) - _ITEMS_SHOWN} more, in the report"] if len(lines) > _ITEMS_SHOWN else []
    ):
        console.print(Padding(Text(printable(line)), (0, 0, 0, 2), expand=False))


def show_status(console: Console, status: SiteStatus) -> None:
    names = {FABRIC: "site fabric"} | {
        each.name: f"{each.name} fabric" for each in status.fabrics if each.name != FABRIC
    }
    rows = [
        [
            names.get(each.name, each.name),
            styled(each.stage),
            each.folder,
            ", ".join(item.part for item in each.open_items[:3])
            + (f" and {len(each.open_items) - 3} more" if len(each.open_items) > 3 else "")
            or None,
            ", ".join(f"{s.identity} ({s.role}{', record only' * each.is_only_recorded(s)})" for s in each.signers)
            or None,
        ]
        for each in sorted((*status.racks, *status.fabrics), key=lambda each: not each.leaks)
    ]
    console.print(printable(f"{status.site}{simulated_mark(status.simulated)}"), style="bold")
    console.print(table(["", "Stage", "Run", "Open items", "Signed by"], rows))
    unsure = [finding for finding in status.consistency if finding.status is Status.WARN]
    behind = [f"{f.where}: {f.message}" for f in unsure if f.value is not None]
    _section(console, "Behind its peers, which are too few to be sure", behind)
    if alone := {rack for finding in unsure if finding.value is None for rack in finding.racks or ()}:
        _section(console, "Not compared", [f"{hosts.fold(alone)}: some figures have no peer with the same settings"])
    _section(console, "Waivers", [f"{each.part}: until {each.expires}, {each.reason}" for each in status.waivers])
    _section(console, "Waivers that end soon", [f"{each.part}: on {each.expires}" for each in status.expiring])
    since = [f"{each.name}: {line}" for each in status.racks for line in each.since_signing]
    _section(console, "In service, since signing", since[::-1])
    _section(console, "Earlier failures", [failure_line(each) for each in reversed(status.past_failures)])
    _section(console, "Set aside", [f"{each.run}: {each.reason}" for each in status.lost_runs if each.reason])
    _section(console, "Before the site can be certified", list(status.obstacles))
    console.print()


def show_summary(console: Console, summary: CampaignSummary) -> None:
    console.print(printable(f"{summary.site}{simulated_mark(summary.simulated)}"), style="bold")
    console.print(table(campaign.COLUMNS, campaign.rows(summary)))
    for by_cause in (True, False) if summary.failures else ():
        console.print()
        console.print(table(campaign.failure_columns(summary, by_cause), campaign.failure_rows(summary, by_cause)))
    console.print()
