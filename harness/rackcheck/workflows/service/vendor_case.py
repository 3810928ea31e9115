"""What a case for the vendor takes from outside its run: the part's history, and the driver's own report."""

import base64
import gzip
import shlex
import zlib
from threading import Event

from rackcheck.model.errors import InputError
from rackcheck.model.finding import Place, host_of
from rackcheck.model.results import Results
from rackcheck.report.exports.vendor_case import lies_in_the_host
from rackcheck.report.html.markup import when
from rackcheck.store.settings import SiteFile
from rackcheck.tools import system
from rackcheck.workflows.run.launchers import Access, ssh_pool
from rackcheck.workflows.site.history import history_of_part


def history_lines(site: SiteFile, results: Results, part: str) -> list[str]:
    """The serials of a place come first, and the latest of them first: a missing GPU is known by it."""
    if (site.site.name, site.site.simulator is not None) != (results.site, results.simulated):
        raise InputError(f"--site: {site.path} is not the site of this run, {results.site}")
    past = history_of_part(site, part)
    read_now = {asset.where for asset in results.assets if asset.identity}
    # A part that was fitted after this run is not the one that failed in it.
    then = [stay for stay in past.stays if stay.first_seen <= results.started]
    lines = []
    stays = () if lies_in_the_host(results, part) else past.stays
    for stay in sorted(
        stays, key=lambda each: (each in then, each.where not in read_now, each.last_seen), reverse=True
    ):
        is_lost = stay in then and stay.where not in read_now and Place.of(stay.where).gpu is not None
        read_now.add(stay.where)
        kind = "last known serial" if is_lost else "serial" if stay in then else "fitted since this run, serial"
        seen = f"seen from {when(stay.first_seen)} to {when(stay.last_seen)}"
        lines.append(f"  {stay.where}: {kind} {stay.serial}, {seen}")
    lines += [f"  {when(each.seen)}  {each.part}: {each.cause}; {each.since}" for each in past.failures]
    return lines + [f"  {when(each.dated)}  {each.part}: {each.what}" for each in past.work]


def collect_bug_report(site: SiteFile, results: Results, part: str) -> dict[str, bytes]:
    """Runs nvidia-bug-report.sh on the part's tray, over SSH, which also reaches a drained one."""
    tray = host_of(part)
    if site.site.simulator is not None:
        raise InputError("--bug-report: a simulated site has no tray to collect it from")
    if not any(tray in rack.trays for rack in site.site.racks) or tray not in results.rack_of:
        raise InputError(f"--bug-report: {part} is not in a compute tray of this run; name one with --bundle")
    pool = ssh_pool(site.site, site.path, Access())
    try:
        output = pool.run_each({tray: shlex.join(system.argv(site.site))}, system.LIMIT_S + 60, Event())[tray]
    finally:
        pool.close()
    try:
        packed = base64.b64decode(output.stdout)
        if output.exit.code == 0 and gzip.decompress(packed):
            return {system.FILE: packed}
    except (ValueError, OSError, EOFError, zlib.error):
        pass
    said = output.stderr.strip().rpartition("\n")[2] or output.exit.note or "it gave no whole report"
    raise InputError(f"--bug-report: {tray}: {said}. It needs root (sudo = true); or leave out --bug-report")
