"""The built-in checks, and with them those of a site's file and of its plugins.

Only a site file or the user names a plugin to load: a run folder never does.
"""

from collections.abc import Iterable
from functools import lru_cache
from importlib.metadata import entry_points

import rackcheck.checks
from rackcheck.checks.order import ORDER
from rackcheck.ledger.events import Catalogue
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import Phase
from rackcheck.model.site import Site
from rackcheck.model.site_check import SiteCheck
from rackcheck.sdk.check import Check, Needs
from rackcheck.sdk.declared import check_of
from rackcheck.sdk.registry import Registry, causes_in, checks_in

GROUP = "rackcheck.plugins"
_loaded: dict[str, tuple[Check, ...]] = {}


def load(names: Iterable[str]) -> None:
    for name in (name for name in names if name not in _loaded):
        installed = entry_points(group=GROUP)
        if name not in installed.names:
            choices = suggest(name, installed.names) if installed.names else "install it beside rackcheck"
            raise InputError(f"plugins: no installed package offers {name!r} as a {GROUP} entry point; {choices}")
        try:
            checks = tuple(checks_in(installed[name].load()))
        except Exception as error:
            raise InputError(f"plugins: {name} cannot be loaded: {type(error).__name__}: {error}") from error
        if not checks:
            raise InputError(f"plugins: {name} declares no check")
        _loaded[name] = checks


def loaded(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name in _loaded)


def checks_of(name: str) -> tuple[Check, ...]:
    return _loaded[name]


BUILT_IN = Registry({}, causes_in(rackcheck.checks), ORDER).plus(checks_in(rackcheck.checks))
CHECKS = BUILT_IN.checks


def registry_for(site: Site) -> Registry:
    """The built-in checks, the site file's own, and those of the site's plugins that have been loaded."""
    return _extended(site.checks, loaded(site.plugins)) if site.checks or site.plugins else BUILT_IN


@lru_cache(maxsize=16)
def _extended(tables: tuple[SiteCheck, ...], names: tuple[str, ...]) -> Registry:
    checks = (*(check for name in names for check in checks_of(name)), *map(check_of, tables))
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
        frozenset(code for code, cause in registry.causes.items() if cause.casts_doubt),
        frozenset(name for name, check in registry.checks.items() if check.among_trays),
    )
