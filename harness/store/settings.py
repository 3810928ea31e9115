"""Loads a site file with its criteria, in the edition that the site keeps."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness.model.criteria import NEWEST_EDITION, Criteria
from harness.model.errors import InputError, suggest
from harness.model.plan import domains_of, nic_profile_of
from harness.model.site import Site
from harness.store import files
from harness.store.criteria_file import GENERATIONS as GENERATIONS
from harness.store.criteria_file import criteria_text as criteria_text
from harness.store.criteria_file import load_criteria, shipped_criteria
from harness.store.history import History
from harness.store.toml_tables import parse


@dataclass(frozen=True)
class SiteFile:
    path: Path
    text: str
    site: Site
    criteria: Criteria

    def beside(self, relative: str) -> Path:
        return self.path.absolute().parent / Path(relative).expanduser()

    @property
    def runs(self) -> Path:
        return self.beside(self.site.runs)


def load_site(path: Path, text: str | None = None) -> SiteFile:
    text = files.read_text(path, files.MAX_SETTINGS_BYTES) if text is None else text
    site = parse(Site, text, path)
    loaded = SiteFile(path, text, site, criteria_of(site, path, site.edition or NEWEST_EDITION))
    if site.edition is None:
        loaded = in_edition(loaded, _kept_edition(loaded))
    elif site.edition != loaded.criteria.edition:
        raise InputError(
            f"{path}: edition: it is {site.edition}, and {site.criteria} is of edition {loaded.criteria.edition}; "
            "make them agree"
        )
    check_fit(site, loaded.criteria, path)
    return loaded


def in_edition(site: SiteFile, edition: int) -> SiteFile:
    """The same site with its criteria in another edition."""
    if edition == site.criteria.edition:
        return site
    return replace(site, criteria=criteria_of(site.site, site.path, edition))


def criteria_of(site: Site, path: Path, edition: int) -> Criteria:
    if site.criteria:
        return load_criteria(path.parent / Path(site.criteria).expanduser(), edition)
    return shipped_criteria(site.generation, edition)


def _kept_edition(site: SiteFile) -> int:
    """The edition of the site's pins, or else of its latest acceptance, so that an upgrade asks nothing new of it."""
    if pinned := site.site.pins.criteria:
        for edition in range(NEWEST_EDITION, 0, -1):
            # A criteria file may set a limit that an earlier edition lacks.
            with suppress(InputError):
                if in_edition(site, edition).criteria.digest == pinned:
                    return edition
    return (History(site, read_only=True).accepted_edition() if site.runs.is_dir() else None) or NEWEST_EDITION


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
    if nics.network in ("roce", "efa") and criteria.edition < 2:
        raise InputError(f"{path}: fabric.network: the limits for {nics.network} are in edition 2; set edition = 2")
    if nics.network != "roce" and (site.fabric.gid_index, site.fabric.traffic_class) != (None, None):
        raise InputError(f'{path}: fabric: gid_index and traffic_class are for RoCE; set network = "roce"')
    if not site.switch_access and (listed := [rack.name for rack in site.racks if rack.switches]):
        raise InputError(f"{path}: switch_access is false, and {listed[0]} lists `switches`; remove one of the two")
    served = sorted(nic.gpu for nic in nics.nics)
    gpus = criteria.hardware.gpus_per_tray
    if served != sorted(list(range(gpus)) * (len(served) // gpus)):
        raise InputError(f"{path}: fabric.nics: give each of GPUs 0 to {gpus - 1} the same number of NICs")
    if site.nightly.when_overdue == "reservation" and not site.nightly.reservation:
        raise InputError(f"{path}: nightly.reservation: name the reservation that overdue racks may use")
    racks = {rack.name: rack for rack in site.racks}
    for domain in domains_of(site):
        if len({(racks[name].unit, racks[name].planned) for name in domain.racks}) > 1:
            raise InputError(f"{path}: racks: give the racks of domain {domain.name} the same `unit` and `planned`")
