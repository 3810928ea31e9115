"""Loads a site file with its criteria."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rackcheck.model.criteria import Criteria
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.plan import domains_of, nic_gbit_s_of, nic_profile_of
from rackcheck.model.site import Site
from rackcheck.store import criteria_file, files, pin_file
from rackcheck.store.criteria_file import refuse_floors_out_of_reach
from rackcheck.store.migrations import pins as old_pins
from rackcheck.store.migrations import settings as migrations
from rackcheck.store.pin_file import Pin
from rackcheck.store.site_file import parse_site


@dataclass(frozen=True)
class SiteFile:
    path: Path
    text: str = field(repr=False)
    site: Site
    criteria: Criteria
    pin: Pin | None = None
    pin_fault: str | None = None
    """Why the site's pin cannot be read, or does not stand for its criteria."""

    def beside(self, relative: str) -> Path:
        return self.path.absolute().parent / Path(relative).expanduser()

    @property
    def runs(self) -> Path:
        return self.beside(self.site.runs)


def load_site(path: Path, text: str | None = None) -> SiteFile:
    text = files.read_text(path, files.MAX_SETTINGS_BYTES) if text is None else text
    site = parse_site(text, path)
    loaded = SiteFile(path, text, site, criteria_of(site, path))
    if site.pins.criteria or site.pins.file:
        loaded = _with_pin(loaded)
    check_fit(site, loaded.criteria, path)
    return loaded


def own_criteria_file(site: Site, path: Path) -> Path | None:
    return path.parent / Path(site.criteria).expanduser() if site.criteria else None


def criteria_of(site: Site, path: Path) -> Criteria:
    """Today's shipped criteria, with what the site's own file changes."""
    own = own_criteria_file(site, path)
    return criteria_file.load_criteria(own) if own else criteria_file.shipped_criteria(site.generation)


def own_criteria(site: SiteFile) -> dict[str, Any]:
    """What the site's own criteria file says today."""
    own = own_criteria_file(site.site, site.path)
    return criteria_file.own_tables(own) if own else {}


def _with_pin(site: SiteFile) -> SiteFile:
    """The site with its pinned values, unless it has changed its criteria since. A new run is then refused."""
    pins, own = site.site.pins, own_criteria(site)
    if pins.file:
        try:
            pin = pin_file.read(site.beside(pins.file), pins.terms)
        except InputError as error:
            return replace(site, pin_fault=f"pins.file: {error}")
    elif tables := old_pins.pinned_tables(site.site, own_criteria_file(site.site, site.path)):
        pin = Pin(migrations.own_tables(migrations.with_compute_repeated(tables)), own, None)
    elif site.criteria.digest == pins.criteria:
        pin = Pin(criteria_file.tables_of(site.criteria), own, None)
    else:
        return replace(site, pin_fault="pins.criteria: the criteria are not the pinned ones")
    if pin.own_criteria != own or pin.criteria["generation"] != site.site.generation:
        return replace(site, pin=pin)
    return replace(site, pin=pin, criteria=criteria_file.completed(pin.criteria, site.path))


def check_fit(site: Site, criteria: Criteria, path: Path) -> None:
    """Refuses a site file that does not agree with its criteria."""
    if criteria.generation != site.generation:
        raise InputError(
            f"{path}: the criteria are for {criteria.generation}, and the site is {site.generation}; "
            "use that generation's"
        )
    if site.shape not in criteria.shapes:
        raise InputError(f"{path}: shape: unknown shape {site.shape!r}; {suggest(site.shape, criteria.shapes)}")
    if (profile := site.fabric.nic_profile) and profile not in criteria.nic_profiles:
        raise InputError(
            f"{path}: fabric.nic_profile: unknown profile {profile!r}; {suggest(profile, criteria.nic_profiles)}"
        )
    nics = nic_profile_of(site, criteria)
    if nics.network != "roce" and (site.fabric.gid_index, site.fabric.traffic_class) != (None, None):
        raise InputError(f'{path}: fabric: gid_index and traffic_class are for RoCE; set network = "roce"')
    if not site.switch_access and (listed := [rack.name for rack in site.racks if rack.switches]):
        raise InputError(f"{path}: switch_access is false, and {listed[0]} lists `switches`; remove one of the two")
    served = sorted(nic.gpu for nic in nics.nics)
    gpus = criteria.hardware.gpus_per_tray
    if served != sorted(list(range(gpus)) * (len(served) // gpus)):
        raise InputError(f"{path}: fabric.nics: give each of GPUs 0 to {gpus - 1} the same number of NICs")
    refuse_floors_out_of_reach(criteria, nic_gbit_s_of(site, criteria), len(served) / gpus, path)
    if site.nightly.when_overdue == "reservation" and not site.nightly.reservation:
        raise InputError(f"{path}: nightly.reservation: name the reservation that overdue racks may use")
    racks = {rack.name: rack for rack in site.racks}
    for domain in domains_of(site):
        if len({(racks[name].unit, racks[name].planned) for name in domain.racks}) > 1:
            raise InputError(f"{path}: racks: give the racks of domain {domain.name} the same `unit` and `planned`")
