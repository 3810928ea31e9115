"""Before an acceptance is signed: whether anything that the site has stored since takes it away."""

from pathlib import Path

from rackcheck.ledger.standing import fabric_standing, rack_standing, since_basis
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Status
from rackcheck.model.site import FABRIC
from rackcheck.store import settings
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.results import events_in, results_today
from rackcheck.workflows.sign import certificate
from rackcheck.workflows.site.ledger import open_history, open_ledger
from rackcheck.workflows.site.status import cited_runs, status_of


def refuse_if_overtaken(path: Path) -> bool:
    """Raises if a run or a certificate no longer stands. False where the site's other runs are out of reach."""
    is_certificate = (path / certificate.FILE).is_file()
    site_path = certificate.site_file(path) if is_certificate else RunFolder(path).site_file()
    if (site := _site_today(RunFolder(path), site_path)) is None:
        return False
    if reasons := _against_certificate(path, site) if is_certificate else _against_run(RunFolder(path), site):
        fix = "make a new certificate" if is_certificate else f"run rackcheck retest {path}, and sign that"
        raise InputError(f"{path}: it no longer stands ({'; '.join(reasons[:3])}); {fix}")
    return True


def _site_today(folder: RunFolder, path: Path | None) -> SiteFile | None:
    """The site file as it is now; or as the folder froze it, if that file is gone or only one is simulated."""
    if path is None:
        return None
    then = SiteFile(path, "", folder.site(), folder.criteria())
    site = settings.load_site(path) if path.is_file() else then
    same = (site.site.simulator is None) == (then.site.simulator is None)
    return next((each for each in ((site, then) if same else (then,)) if each.runs.is_dir()), None)


def _against_certificate(path: Path, site: SiteFile) -> list[str]:
    stored, now = certificate.stored_status(path), status_of(site)
    if now.obstacles:
        return list(now.obstacles)
    same = (cited_runs(now.racks, now.fabrics), now.lost_runs) == (
        cited_runs(stored.racks, stored.fabrics),
        stored.lost_runs,
    )
    return [] if same else ["the site now stands on other runs"]


def _against_run(folder: RunFolder, site: SiteFile) -> list[str]:
    results = results_today(folder)
    if any(finding.status is Status.FAIL for finding in results.findings):
        # Its verdict is not that of its own findings, which judging it again will say.
        return []
    own = events_in(folder, results)
    history = open_history(site)
    for run in history.lost():
        if run.reason is None and run.run != own.original:
            raise InputError(f"{folder.path}: it cannot be signed while a run is lost: {run.in_words}")
    ledger = open_ledger(site, history, own)
    fabric = fabric_standing(ledger, FABRIC)
    standings = [
        rack_standing(ledger, rack, fabric.basis, own)
        for rack in site.site.racks
        if rack.name in own.racks and not rack.planned
    ]
    if FABRIC in own.fabrics and len(ledger.domains) > 1:
        standings.append(fabric_standing(ledger, FABRIC, own))
    return [f"{each.name}: {reason}" for each in standings for reason in since_basis(ledger, each)]
