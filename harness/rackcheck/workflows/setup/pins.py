"""Pins a site to all that decides its verdicts, and refuses a run once any of that has changed."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import Any

import tomlkit

from rackcheck.engine.catalogue import BUILT_IN, registry_for
from rackcheck.model.errors import InputError
from rackcheck.model.plan import PlannedCable
from rackcheck.model.site import Rack, Site
from rackcheck.model.variables import settings_among
from rackcheck.model.wording import some_of
from rackcheck.store import criteria_file, files, pin_file, settings
from rackcheck.store.cabling_plan import cabling_of
from rackcheck.store.migrations import pins as old_pins
from rackcheck.store.pin_file import Pin
from rackcheck.store.settings import SiteFile

PIN_AGAIN = "undo the change or, if it was agreed, pin again with rackcheck criteria --site SITE --pin"
_DECIDING: dict[str, Any] = {
    **dict.fromkeys(("generation", "shape", "switch_access", "gpu_power_cap_watts", "plugins"), True),
    **dict.fromkeys(("fabric", "versions", "soak", "signoff"), True),
    "tools": {"burn"},
}
"""The keys of the site file that are pinned as they are written."""
_MAY_GROW = ("racks.", "plugin_limits.")
"""A rack that is new since the pin is refused only when it is run. A limit that is new takes its declared value."""


def pin(site: SiteFile) -> SiteFile:
    """Pins today's criteria and site file, whatever was pinned before."""
    criteria = settings.criteria_of(site.site, site.path)
    settings.check_fit(site.site, criteria, site.path)
    terms = _terms(site.site, cabling_of(site)) | {"plugin_limits": _plugin_limits(site.site)}
    agreed = Pin(criteria_file.tables_of(criteria), settings.own_criteria(site), terms)
    name = f"{site.path.stem}.pinned.toml"
    pin_file.write(site.beside(name), agreed, site.path)
    document = tomlkit.parse(site.text)
    key = next((key for key in document if key.lower() == "pins"), "pins")
    document[key] = {
        "criteria": criteria.digest,
        "file": name,
        "terms": agreed.digest,
        "racks": {rack.name: _node_list_digest(rack) for rack in site.site.racks},
    }
    files.rewrite(site.path, tomlkit.dumps(document))
    return settings.load_site(site.path)


def refuse_if_not_as_pinned(site: SiteFile, racks: Sequence[str]) -> None:
    pinned_racks = site.site.pins.racks
    faults = pin_faults(site)
    for rack in site.site.racks:
        if rack.name in racks and pinned_racks and pinned_racks.get(rack.name) != _node_list_digest(rack):
            faults.append(f"pins.racks: the node list of {rack.name} is not the pinned one")
    if faults:
        raise InputError(f"{faults[0]}; {PIN_AGAIN}")


def pin_faults(site: SiteFile) -> list[str]:
    """How the site's criteria and site file differ from what is pinned."""
    if site.pin is None:
        return [site.pin_fault] if site.pin_fault else []
    faults = []
    if keys := _differences(site.pin.own_criteria, settings.own_criteria(site)):
        faults.append(f"pins.criteria: the criteria are not the pinned ones ({some_of(keys)})")
    pinned = site.pin.site
    if pinned is None and (last := old_pins.last_run_under(site.site, site.runs)):
        pinned = _terms(last.site, last.scope.cabling)
    if pinned is not None:
        today = _terms(site.site, cabling_of(site)) | {"plugin_limits": _plugin_limits(site.site)}
        if keys := _differences(pinned, today):
            faults.append(f"pins: the site file is not as it was pinned ({some_of(keys)})")
    return faults


def limits_since_the_pin(site: SiteFile) -> list[str]:
    """The limits that rackcheck has gained since. They have their shipped values."""
    return [name for name in site.criteria.limits if site.pin and name not in site.pin.criteria["limits"]]


def _terms(site: Site, cabling: Iterable[PlannedCable]) -> dict[str, Any]:
    """A key that has its default is left out, so that one which rackcheck gains later breaks no pin."""
    terms = site.model_dump(mode="json", include=_DECIDING, exclude_defaults=True)
    fabric = terms.setdefault("fabric", {})
    # The optics only choose a runbook, and a cabling plan counts by its cables and not by its file's name.
    fabric.pop("optics", None)
    if fabric.pop("cabling_plan", None):
        fabric["cabling_plan"] = hashlib.sha256(repr(sorted(map(astuple, cabling))).encode()).hexdigest()
    # A reason can be reworded.
    terms["skip"] = dict.fromkeys((pattern.lower() for pattern in site.skip), True)
    terms["risks"] = dict.fromkeys(site.risks.model_dump(exclude_defaults=True), True)
    terms["env"] = settings_among(site.tuning)
    terms["checks"] = {
        check.name: check.model_dump(mode="json", exclude={"name", "action", "simulated_output"}, exclude_defaults=True)
        for check in site.checks
    }
    terms["racks"] = {rack.name: {"unit": rack.unit, "domain": rack.domain or rack.name} for rack in site.racks}
    return terms


def _plugin_limits(site: Site) -> dict[str, float]:
    of_others = {*BUILT_IN.checks, *(table.name for table in site.checks)}
    return {
        name: limit.fail
        for check in registry_for(site).checks.values()
        for name, limit in check.limits.items()
        if check.name not in of_others and limit and limit.fail is not None
    }


def _differences(pinned: dict[str, Any], today: dict[str, Any]) -> list[str]:
    was, now = criteria_file.flat(pinned), criteria_file.flat(today)
    return [key for key in was | now if was.get(key) != now.get(key) and (key in was or not key.startswith(_MAY_GROW))]


def _node_list_digest(rack: Rack) -> str:
    bmcs = (f"{host}={each.address}" for host, each in rack.controllers.items())
    return hashlib.sha256(" ".join((*rack.trays, "|", *rack.switch_trays, *bmcs)).encode()).hexdigest()
