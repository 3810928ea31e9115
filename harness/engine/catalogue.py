"""The built-in checks, and with them those of a site."""

from collections.abc import Iterable
from functools import lru_cache

import harness.checks
from harness.checks.causes import CAUSES
from harness.engine import plugins
from harness.ledger.book import Catalogue
from harness.model.errors import InputError
from harness.model.finding import Finding, Status
from harness.model.plan import Plan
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


def refuse_if_redefined(plan: Plan, parent: Plan, findings: Iterable[Finding]) -> None:
    """A retest must not clear a failure, or carry a pass, by another definition of a site's own check.

    A check that has measured nothing may change, so that a wrong path or pattern can be fixed.
    """

    def definition(of: Plan, name: str) -> object:
        tables = [table.digest for table in of.site.checks if table.name == name]
        return tables, [limit.fail if (limit := of.scope.limits.get(key)) else None for key in (name, f"{name}.peers")]

    measured = {f.check for f in findings if f.status.good or f.status is Status.FAIL}
    for name in (name for name in parent.scope.checks if name not in BUILT_IN.checks):
        if any(check.name == name for text in plan.site.skip for check in registry_for(plan.site).named(text)):
            continue
        if name not in plan.scope.checks:
            raise InputError(f"{parent.scope.id} had the check {name}; put it back, and give a reason under [skip]")
        if name in measured and definition(plan, name) != definition(parent, name):
            raise InputError(f"the check {name} has changed since {parent.scope.id}; undo that, or use rackcheck run")


def catalogue_for(site: Site) -> Catalogue:
    registry = registry_for(site)
    return Catalogue(
        frozenset(name for name, check in registry.checks.items() if check.needs is not Needs.READING),
        {code: cause.repair for code, cause in registry.causes.items()},
        frozenset(tray for rack in site.racks for tray in rack.trays),
    )
