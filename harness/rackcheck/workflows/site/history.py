"""A site's past: its runs, each domain's trends, the moves of its baselines, and each part's history."""

import getpass
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rackcheck.ledger.failure_history import earlier_failures
from rackcheck.model import hosts
from rackcheck.model.earlier import EarlierFailure, Source
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import Place, host_of, is_within
from rackcheck.model.site import FABRIC
from rackcheck.model.site_status import RunEntry
from rackcheck.store.history import Move
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.results import results_today
from rackcheck.workflows.site.ledger import open_history, open_ledger

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SiteHistory:
    runs: list[RunEntry]
    trends: "pd.DataFrame"
    moves: list[Move]


def _racks(names: Sequence[str], known: list[str]) -> list[str]:
    named = [name for text in names for name in hosts.expand(text)]
    for name in named:
        if name not in known:
            raise InputError(f"--rack: there is no {name} here; {suggest(name, known)}")
    return named or known


def history_of(site: SiteFile, racks: Sequence[str]) -> SiteHistory:
    """The history of the racks named, or else of all."""
    from rackcheck.workflows.site import frames

    history = open_history(site)
    chosen = _racks(racks, [rack.name for rack in site.site.racks])
    domains = {rack.domain or rack.name for rack in site.site.racks if rack.name in chosen}
    trends = frames.trends(history, site.site.simulator is not None)
    return SiteHistory(
        [entry for entry in history.runs() if entry.racks.keys() & chosen],
        trends[trends["where"].isin(domains)].reset_index(drop=True),
        [move for move in history.moves() if move.site == site.site.name],
    )


def move_baseline(site: SiteFile, path: Path, racks: Sequence[str], reason: str) -> Move:
    history, results = open_history(site), results_today(RunFolder.open(path))
    runs = history.runs()
    if results.imported or all(entry.run != results.run for entry in runs):
        raise InputError(f"{path}: not one of this site's own runs; rackcheck history lists them")
    measured = [name for name in results.racks if any(name in figure.racks for figure in results.figures)]
    if not (chosen := tuple(_racks(racks, measured))):
        raise InputError(f"{path}: it measured no bandwidth, so it cannot be a baseline")
    now = datetime.now(UTC)
    move = Move(site.site.name, results.run, chosen, reason.strip(), getpass.getuser(), now, runs[-1].order)
    history.move_baseline(move)
    return move


@dataclass(frozen=True)
class Stay:
    """One serial in one place, from the first run that saw it there to the last."""

    serial: str
    where: str
    first_seen: datetime
    last_seen: datetime


@dataclass(frozen=True)
class Work:
    part: str
    what: str
    run: str
    dated: datetime


@dataclass(frozen=True)
class PartHistory:
    part: str
    simulated: bool
    stays: tuple[Stay, ...]
    failures: tuple[EarlierFailure, ...]
    work: tuple[Work, ...]
    """Stated repairs, new serials and new firmware."""


def history_of_part(site: SiteFile, part: str) -> PartHistory:
    """`part` is a place, such as `r02-t07/gpu2`, or a serial."""
    ledger, part = open_ledger(site, open_history(site)), part.strip()
    places = {FABRIC, *ledger.policy.domains_and_units, *site.site.rack_of}
    places.update(shelf for rack in site.site.racks for shelf in rack.shelves)
    is_place = places.issuperset(Place.of(part).members)
    racks = ledger.racks_at(part) if host_of(part) in ledger.policy.domains_and_units else []

    def is_at(where: str) -> bool:
        return is_place and (is_within(where, part) or is_within(part, where))

    stays: dict[tuple[str, str], Stay] = {}
    for run in (run for run in ledger.runs if not run.imported):
        for asset in (asset for seen in run.parts for asset in seen.assets if asset.identity):
            if is_at(asset.where) or part.lower() in (asset.serial.lower(), asset.uuid.lower()):
                first = stays.get((asset.identity, asset.where))
                stays[asset.identity, asset.where] = Stay(
                    asset.identity, asset.where, first.first_seen if first else run.dated, run.dated
                )
    if not is_place and not stays:
        raise InputError(
            f"--part: {part} is no place of this site, and no serial that a run has seen; "
            f"{suggest(host_of(part), places)}"
        )
    serials, dated = {stay.serial for stay in stays.values()}, {run.run: run.dated for run in ledger.runs}
    subjects = [rack.name for rack in site.site.racks]
    failures = [
        each
        for subject in (*subjects, FABRIC)
        for each in ledger.failures(subject)
        if is_at(each.item.part)
        or subject in racks
        or subject == part
        or (serials.intersection(each.serials) and (not is_place or host_of(each.item.part) != host_of(part)))
    ]
    work = {
        Work(each.change.part, each.change.words, each.change.run, dated[each.change.run]): None
        for rack in subjects
        for each in ledger.changes(rack)
        if each.change.source in (Source.STATED, Source.SERIAL, Source.FIRMWARE)
        and (is_at(each.change.part) or rack in racks)
    }
    return PartHistory(
        part,
        site.site.simulator is not None,
        tuple(stays.values()),
        earlier_failures(failures, ledger.policy.waivers),
        tuple(work),
    )
