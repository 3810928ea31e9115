"""The site certificate's folder."""

import shutil
from pathlib import Path

from harness.campaign.site_status import Past, cited_runs, roll_up
from harness.model.site_status import SiteStatus
from harness.store import files, seal, settings
from harness.store.history import History
from harness.store.run_folder import RunFolder, refuse_if_used
from harness.store.settings import SiteFile

FILE = "certificate.json"


def write(site: SiteFile, status: SiteStatus, folder: Path) -> None:
    """With a copy of each signed run, so that it can be verified anywhere. The caller adds the page."""
    history = History(site)
    sources = {run: history.open(run).path for run in cited_runs(status.racks, status.fabrics)}
    for path in sources.values():
        seal.refuse_if_changed(path)
    refuse_if_used(folder)
    for run, path in sources.items():
        shutil.copytree(path, folder / "runs" / run)
    files.write(folder / "site.toml", site.text)
    files.write(folder / "criteria.toml", settings.criteria_text(site.criteria))
    files.write(folder / FILE, files.to_json(status))


def runs_in(folder: Path) -> list[RunFolder]:
    return [RunFolder(path) for path in sorted((folder / "runs").glob("*"))]


def roll_up_again(folder: Path) -> SiteStatus:
    site = RunFolder(folder).site()
    runs = [Past.of(run) for run in runs_in(folder)]
    return roll_up(site, settings.load_criteria(folder / "criteria.toml"), runs)
