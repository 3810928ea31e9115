"""The trays that were delivered are the ones on the integrator's list."""

from collections import defaultdict

from rackcheck.model import hosts
from rackcheck.model.artifacts import Asset
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import Cause, CheckOutput, Lack, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed

_NAME = "inventory.manifest"
NOT_AS_LISTED = Cause(
    "Serial is not the manifest's",
    "Ask the integrator which is right. After an agreed swap, correct racks.serials in the site file.",
    code="wrong-serial",
)


def _plain(serial: str) -> str:
    """A spreadsheet drops leading zeros."""
    return serial.upper().lstrip("0")


@domain_check(_NAME, NOT_AS_LISTED, passes="serials are the manifest's", optional=True)
def manifest(run: Context, domain: Domain) -> CheckOutput:
    """Each tray and switch tray has the serial that `racks.serials` gives it."""
    listed = {host: serial for rack in run.plan.site.racks for host, serial in rack.serials.items()}
    due = {host: listed[host] for host in (*domain.trays, *domain.switch_trays) if host in listed}
    delivered: dict[str, dict[str, str]] = defaultdict(dict)
    for asset in (each for each in run.artifacts if due and isinstance(each, Asset) and each.serial):
        delivered[host_of(asset.where)][asset.where] = asset.serial
    unread = []
    for host, serial in due.items():
        own = delivered[host].get(f"{host}/tray") or delivered[host].get(host)
        if _plain(serial) in map(_plain, delivered[host].values()):
            yield passed(host)
        elif own:
            whose = [other for other in listed if _plain(listed[other]) == _plain(own)]
            elsewhere = f", which the manifest gives for {whose[0]}" if whose else ""
            yield Finding(Status.FAIL, host, f"it should have serial {serial}, and has {own}{elsewhere}", metric=own)
        else:
            unread.append(host)
    if unread and not run.plan.scope.imported:
        what, fix = f"the serials of {hosts.fold(unread)}", "list their BMCs, and make sure that those answer"
        yield from Lack(what, "nothing gave them", fix, (_NAME,), "no-serial").reported(run.plan, domain)
