"""A site's past: its runs, each domain's trends, and the moves of its baselines."""

import getpass
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from harness.model import hosts
from harness.model.errors import InputError, suggest
from harness.model.site_status import RunEntry
from harness.store.history import Move
from harness.store.run_folder import RunFolder
from harness.store.settings import SiteFile
from harness.workflows.site_ledger import open_history
from harness.workflows.todays_results import results_today

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SiteHistory:
    runs: list[RunEntry]
    trends: "pd.DataFrame"
    moves: list[Move]


def _racks(names: Sequence[str], known: list[str]) -> list[str]:
    named = [name for text in names for name in hosts.expand(text)]
    for name in (name for name in named if name not in known):
        raise InputError(f"--rack: there is no {name} here; {suggest(name, known)}")
    return named or known


def history_of(site: SiteFile, racks: Sequence[str]) -> SiteHistory:
    """Of the racks named, or else of all."""
    from harness.workflows import frames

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
