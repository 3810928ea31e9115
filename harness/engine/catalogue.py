"""The built-in checks, and with them those of a site."""

from functools import lru_cache

import harness.checks
from harness.checks.causes import CAUSES
from harness.engine import plugins
from harness.ledger.book import Catalogue
from harness.model.site import Site
from harness.model.site_check import SiteCheck
from harness.sdk.check import Needs
from harness.sdk.registry import Registry, checks_in
from harness.sdk.site_checks import check_of

_FIRST_SET_UP_CAUSE = "tool-missing"

BUILT_IN = Registry({}, CAUSES).plus(checks_in(harness.checks), _FIRST_SET_UP_CAUSE)
CHECKS = BUILT_IN.checks


def registry_for(site: Site) -> Registry:
    """With the site file's own checks, and those of its plugins that have been loaded."""
    return _extended(site.checks, plugins.loaded(site.plugins)) if site.checks or site.plugins else BUILT_IN


@lru_cache(maxsize=16)
def _extended(tables: tuple[SiteCheck, ...], names: tuple[str, ...]) -> Registry:
    checks = (*(check for name in names for check in plugins.checks_of(name)), *map(check_of, tables))
    return BUILT_IN.plus(checks, _FIRST_SET_UP_CAUSE)


def catalogue_for(site: Site) -> Catalogue:
    registry = registry_for(site)
    return Catalogue(
        frozenset(name for name, check in registry.checks.items() if check.needs is not Needs.READING),
        {code: cause.repair for code, cause in registry.causes.items()},
        frozenset(tray for rack in site.racks for tray in rack.trays),
    )
