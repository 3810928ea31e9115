"""The two pages in a site's runs folder. They link to each other, so they are written together."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.model.errors import InputError
from harness.model.site_status import SiteStatus
from harness.report import index_page, site_page
from harness.store import files
from harness.store.settings import SiteFile
from harness.workflows.site_ledger import open_history
from harness.workflows.status import status_of

_OWNER = ".pages.json"


@dataclass(frozen=True)
class _Owner:
    """The site whose pages are status.html and index.html."""

    site: str
    simulated: bool
    site_file: str
    format: int = 1


def page_suffix(site: SiteFile) -> str:
    """Nothing for the first site to use a runs folder. The pages of any other that shares it bear its name."""
    path = site.runs / _OWNER
    own = _Owner(site.site.name, site.site.simulator is not None, str(site.path.resolve()))
    try:
        owner = files.read_json(path, _Owner)
    except InputError:
        owner = None
    # A site that is renamed keeps its file, and one that is moved keeps its name.
    if owner is None or owner.site_file == own.site_file or (owner.site, owner.simulated) == (own.site, own.simulated):
        if owner != own:
            with suppress(OSError):
                files.write(path, files.to_json(own))
        return ""
    name = re.sub(r"[^a-z0-9]+", "-", own.site.lower()).strip("-")[:40]
    return f"-{name}-{hashlib.sha256(repr((own.site, own.simulated)).encode()).hexdigest()[:6]}"


def write(site: SiteFile) -> tuple[SiteStatus, Path]:
    """Gives the status, and where its page is."""
    status, suffix = status_of(site), page_suffix(site)
    page = site.runs / f"status{suffix}.html"
    files.write(page, site_page.render(status, page_suffix=suffix))
    index = index_page.render(status.site, status.simulated, open_history(site).runs(), suffix)
    files.write(site.runs / f"index{suffix}.html", index)
    return status, page
