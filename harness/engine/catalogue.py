"""The built-in checks, and with them those of a site."""

from functools import lru_cache

import harness.checks
from harness.checks.order import ORDER
from harness.engine import plugins
from harness.ledger.events import Catalogue
from harness.model.finding import Phase
from harness.model.site import Site
from harness.model.site_check import SiteCheck
from harness.sdk.check import Needs
from harness.sdk.registry import Registry, causes_in, checks_in
from harness.sdk.site_checks import check_of

BUILT_IN = Registry({}, causes_in(harness.checks), ORDER).plus(checks_in(harness.checks))
CHECKS = BUILT_IN.checks


def registry_for(site: Site) -> Registry:
    """With the site file's own checks, and those of its plugins that have been loaded."""
    return _extended(site.checks, plugins.loaded(site.plugins)) if site.checks or site.plugins else BUILT_IN


@lru_cache(maxsize=16)
def _extended(tables: tuple[SiteCheck, ...], names: tuple[str, ...]) -> Registry:
    checks = (*(check for name in names for check in plugins.checks_of(name)), *map(check_of, tables))
    return BUILT_IN.plus(checks)


def catalogue_for(site: Site) -> Catalogue:
    registry = registry_for(site)
    return Catalogue(
        frozenset(name for name, check in registry.checks.items() if check.needs is not Needs.READING),
        {code: cause.repair for code, cause in registry.causes.items()},
        frozenset(tray for rack in site.racks for tray in rack.trays),
        {name: tuple(check.clears) for name, check in registry.checks.items() if check.clears},
        frozenset(name for name, check in registry.checks.items() if check.compares),
        frozenset(
            name for name, check in registry.checks.items() if check.of_every_visit or check.phase is Phase.PREFLIGHT
        ),
    )
