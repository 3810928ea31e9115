"""Results that would be slow or awkward to simulate."""

import re
from dataclasses import fields, is_dataclass, replace
from datetime import UTC, date, datetime

from rackcheck.model.finding import Status, Verdict
from rackcheck.model.results import Signer
from rackcheck.model.waiver import Waiver
from rackcheck.store import files

WHEN = datetime(2027, 1, 5, 9, tzinfo=UTC)
SIGNER = Signer("01-customer", "buyer@example.com", "customer", WHEN, True, ("soak.drift",))
HOSTILE = """</title></style></svg></pre>"'><img id=planted src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"""
_LISTS = ("findings", "diagnoses", "not_tested", "figures", "matrices", "link_maps", "assets", "soak", "steps")
_LISTS += ("transceivers", "gpu_figures", "soak_series")


def replicated(results, racks):
    """Copies of its racks under new names, up to that many."""
    text, size = files.to_json(results, None).decode(), len(results.racks)
    merged, by_name = {name: [] for name in _LISTS}, {}
    for first in range(0, racks, size):
        renamed = re.sub(r"\br(0\d)\b", lambda match, first=first: f"r{first + int(match[1]):03}", text)
        copy = files.from_json(renamed.encode(), type(results))
        offset = len(merged["findings"])
        moved = tuple(replace(item, findings=tuple(i + offset for i in item.findings)) for item in copy.diagnoses)
        for name in _LISTS:
            merged[name] += moved if name == "diagnoses" else getattr(copy, name)
        by_name |= copy.racks
    return replace(results, racks=by_name, **{name: tuple(own) for name, own in merged.items()})


def waived(results):
    """With its first punch-list item waived."""
    item = results.diagnoses[0]
    finding = results.findings[item.findings[0]]
    covers = ((finding.check, finding.where, finding.message),)
    return replace(
        results,
        verdict=Verdict.ACCEPTED_WITH_WAIVERS,
        waivers=(Waiver(item.part, None, "A spare is on order", "site lead", date(2027, 3, 1), WHEN, covers),),
        findings=tuple(replace(f, status=Status.WAIVED) if f is finding else f for f in results.findings),
        diagnoses=(replace(item, status=Status.WAIVED), *results.diagnoses[1:]),
    )


def poisoned(value, keep=("rows", "trays", "switch_trays", "racks", "domain", "gpus", "where", "part", "covers")):
    """With markup in every text, but for the names that tie its parts together."""
    if type(value) is str:
        return value + HOSTILE
    if isinstance(value, tuple):
        return tuple(map(poisoned, value))
    if isinstance(value, dict):
        return {key: poisoned(each) for key, each in value.items()}
    if is_dataclass(value):
        return replace(value, **{f.name: poisoned(getattr(value, f.name)) for f in fields(value) if f.name not in keep})
    return value
