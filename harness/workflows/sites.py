"""Opens a site file for a workflow."""

from pathlib import Path

from harness.engine import plugins
from harness.engine.plugins import load as load_plugins
from harness.store import settings
from harness.store.settings import SiteFile

__all__ = ["load_plugins", "open_site"]


def open_site(path: Path, text: str | None = None) -> SiteFile:
    """The site with its criteria, and with the plugins that it names loaded."""
    site = settings.load_site(path, text)
    plugins.load(site.site.plugins)
    return site
