"""The list of a site's runs."""

from collections.abc import Sequence

from harness.model.site_status import RunEntry
from harness.report import markup


def render(site: str, simulated: bool, entries: Sequence[RunEntry], page_suffix: str = "") -> str:
    newest_first = sorted(entries, key=lambda entry: (entry.started, entry.run), reverse=True)
    return markup.fill("index.html", site=site, simulated=simulated, entries=newest_first, page_suffix=page_suffix)
