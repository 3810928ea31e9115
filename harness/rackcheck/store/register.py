"""The list of every run that a site has stored, which is how a run that vanishes is noticed.

Each run has one small file in `.register/`, so that runs on several login nodes never write the same file.
"""

import gzip
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from rackcheck.ledger.events import RunEvents
from rackcheck.model.errors import InputError
from rackcheck.store import files


@dataclass(frozen=True)
class Registered:
    run: str
    """The run that collected the evidence. Its re-scored copies share its entry."""
    site: str
    simulated: bool
    folder: str
    ended: datetime | None = None
    """Its last evidence so far, in the ledger's time."""
    rejected: tuple[str, ...] = ()
    pruned: bool = False
    reason: str | None = None
    """Why it was set aside."""
    by: str | None = None
    recorded: datetime | None = None
    format: int = 2
    site_file: str = ""
    """Its path, by which a site is still known when its name has been changed."""


class Register:
    def __init__(self, runs: Path, site: str, simulated: bool, site_file: Path) -> None:
        self._folder, self._key, self._site_file = runs / ".register", (site, simulated), str(site_file.resolve())

    def all_sites(self) -> dict[str, Registered]:
        """Every entry, by run. A damaged one is left out, and is written again if its run can be read."""
        found = {}
        for path in sorted(self._folder.glob("*.json")):
            with suppress(InputError):
                found[path.stem] = files.read_json(path, Registered)
        return found

    def names_of_its_file(self) -> set[str]:
        """The names that the site's file has had."""
        return {each.site for each in self.all_sites().values() if each.site_file == self._site_file}

    def entries(self, names: Collection[str]) -> dict[str, Registered]:
        """Those of the site under any of its names."""
        return {
            run: each for run, each in self.all_sites().items() if each.site in names and each.simulated == self._key[1]
        }

    def new(self, run: str, folder: str) -> Registered:
        return Registered(run, *self._key, folder, site_file=self._site_file)

    def write(self, entry: Registered) -> None:
        files.write(self._folder / f"{entry.run}.json", files.to_json(replace(entry, format=Registered.format)))

    def prune(self, events: RunEvents) -> None:
        """Keeps what the ledger took from a run whose folder is about to be removed."""
        files.write(self._folder / f"{events.original}.events.gz", gzip.compress(files.to_json(events, None)))
        self.write(replace(self.new(events.original, events.folder), ended=events.ended, pruned=True))

    def pruned_events(self, entry: Registered) -> RunEvents:
        path = self._folder / f"{entry.run}.events.gz"
        try:
            return files.from_json(gzip.decompress(path.read_bytes()), RunEvents)
        except (OSError, EOFError, ValueError) as error:
            raise InputError(f"{path}: missing or damaged") from error
