"""What a webhook is told of a run: as fields for a program, and as text for a chat room."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from rackcheck.model import hosts
from rackcheck.model.earlier import OpenItem
from rackcheck.model.finding import Verdict
from rackcheck.model.plan import Plan
from rackcheck.model.progress import Fault
from rackcheck.model.results import Results
from rackcheck.model.wording import simulated_mark

_ITEMS_SHOWN = 10
_LINE_LENGTH = 200
NIGHTS_PER_POST = 6
"""Slack cuts a message at 40,000 characters, and one nightly run takes up to 5,000."""


def message(results: Results, before: Verdict | None, with_notices: bool = True) -> str | None:
    """The message, or None where nothing changed.

    `before` is the last verdict; a first run reports only if it is bad. A waiver's notice alone makes a message
    only `with_notices`.
    """
    changes = results.changes
    new, fixed, still_open = (changes.new, changes.fixed, changes.still_open) if changes else ((), (), ())
    turned = results.verdict is not before if before else results.verdict.exit_code != 0
    accepted, expiring = (changes.accepted, changes.expiring) if changes else ((), ())
    if not (new or fixed or accepted or turned or (expiring and with_notices)):
        return None
    site = f"{line(results.site)}{' (SIMULATED)' if results.simulated else ''}"
    was = f" (was {before})" if before and turned else ""
    lines = [f"rackcheck {site}, night of {results.started:%Y-%m-%d}: {results.verdict}{was}"]
    lines += [*_listed("New", new), *_listed("Fixed", fixed), *_listed("Accepted at a new level", accepted)]
    lines += [f"The waiver of {line(each.part)} ends on {each.expires}" for each in expiring]
    if still_open:
        lines.append(f"Still open: {len(still_open)}")
    return "\n".join([*lines, f"Run: {results.run}"])


def _listed(title: str, items: Sequence[OpenItem]) -> list[str]:
    lines = [f"• {line(f'{item.part}: {item.cause}')}" for item in items[:_ITEMS_SHOWN]]
    if len(items) > _ITEMS_SHOWN:
        lines.append(f"and {len(items) - _ITEMS_SHOWN} more")
    return [f"{title}:", *lines] if items else []


def line(text: str) -> str:
    return " ".join(text.split())[:_LINE_LENGTH]


def payload(messages: Sequence[str]) -> str:
    """The JSON to post. Slack reads <!channel> and <URL|text> anywhere, so its three control characters are escaped."""
    text = "\n\n".join(messages).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return json.dumps({"text": text, "mrkdwn": False})


FAULTS_PER_POST = 100

Event = dict[str, object]


def body(event: Event, kind: str) -> str:
    """The JSON to post, for a `webhook_format`."""
    return json.dumps(event, default=datetime.isoformat) if kind == "json" else payload([str(event["text"])])


def of_faults(plan: Plan, folder: Path, faults: Sequence[Fault]) -> Event:
    items = [
        f"{each.where}{'' if each.soak_hours is None else f' at hour {each.soak_hours:.1f} of the soak'}: "
        f"{each.message} ({each.check})"
        for each in faults
    ]
    racks = hosts.fold(rack for each in faults for rack in each.racks) or "the fabric"
    fields = _of_plan("fault", plan, folder, f"a fault in {racks}", _listed_items(items))
    return fields | {"faults": [asdict(each) for each in faults]}


def of_crash(plan: Plan, folder: Path) -> Event:
    return _of_plan("crashed", plan, folder, "the controller has failed", [f"Go on with: rackcheck resume {folder}"])


def of_end(results: Results, folder: Path, stopped: bool = False) -> Event:
    to_fix = [item for item in results.diagnoses if not item.status.good]
    by_verdict = {each: [name for name, rack in results.racks.items() if rack.verdict is each] for each in Verdict}
    lines = [f"{verdict}: {hosts.fold(names)}" for verdict, names in by_verdict.items() if names]
    lines += _listed_items([f"{item.part}: {item.cause}" for item in to_fix])
    news = f"{results.verdict} (it was stopped)" if stopped else str(results.verdict)
    fields = _event("ended", results.site, results.simulated, results.profile, results.run, folder, news, lines)
    names = ("part", "code", "cause", "status", "action", "racks")
    return fields | {
        "verdict": results.verdict,
        "stopped": stopped,
        "racks": {name: rack.verdict for name, rack in results.racks.items()},
        "to_fix": [{name: getattr(item, name) for name in names} for item in to_fix],
    }


def of_change(results: Results, folder: Path, text: str) -> Event:
    """The end of a nightly run that changed something. `text` is its message."""
    changes = results.changes
    groups = {"new": changes.new, "fixed": changes.fixed, "accepted": changes.accepted} if changes else {}
    listed = {name: [{"part": each.part, "cause": each.cause} for each in own] for name, own in groups.items()}
    return of_end(results, folder) | {"text": text} | listed


def _of_plan(kind: str, plan: Plan, folder: Path, news: str, lines: list[str]) -> Event:
    return _event(kind, plan.site.name, plan.simulated, plan.scope.profile, plan.scope.id, folder, news, lines)


def _event(
    kind: str, site: str, simulated: bool, profile: str, run: str, folder: Path, news: str, lines: list[str]
) -> Event:
    heading = f"rackcheck {line(site)}{simulated_mark(simulated)}, {profile} run: {news}"
    return {
        "format": 1,
        "event": kind,
        "site": site,
        "simulated": simulated,
        "profile": profile,
        "run": run,
        "folder": str(folder),
        "text": "\n".join([heading, *lines, f"Run: {run}"]),
    }


def _listed_items(items: list[str]) -> list[str]:
    more = [f"and {len(items) - _ITEMS_SHOWN} more"] if len(items) > _ITEMS_SHOWN else []
    return [*(f"• {line(item)}" for item in items[:_ITEMS_SHOWN]), *more]
