"""The firmware that the BMCs list is the same on every tray, and the same as the site's baseline."""

import re
from collections import defaultdict
from collections.abc import Iterator

from harness.checks.bmc.readings import INVENTORY, not_served, read_bmcs, some, unanswered, untested
from harness.checks.inventory.versions import agree
from harness.model.bmc import Role
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput, domain_check
from harness.sdk.context import Context
from harness.sdk.limits import commonest

# Only these run one image. FW_CPLD_0 and FW_CPLD_2, for example, are different parts.
_ALIKE = re.compile(r"(\w*FW_(?:GPU|CPU|NVSwitch))_\d+")


@domain_check(
    "inventory.bmc-firmware",
    "version-skew",
    passes="trays and switch trays have the same firmware in every component",
    optional=True,
)
def firmware(run: Context, domain: Domain) -> CheckOutput:
    """Each component that the BMCs list has one version across the trays, and the baseline's if there is one."""
    site = run.plan.site.versions
    for role, baseline in ((Role.TRAY, site.bmc_firmware), (Role.SWITCH, site.switch_bmc_firmware)):
        readings = read_bmcs(run, INVENTORY, domain, roles=[role])
        yield from readings.gaps
        versions, unknown, faults = {}, {}, []
        for host, bmc in readings.values.items():
            versions[host] = {name: each.version for name, each in bmc.firmware.items() if each.version}
            unknown[host] = {*bmc.firmware, *not_served(bmc, "UpdateService/FirmwareInventory/.*")}
            faults += [*unanswered(host, bmc, "UpdateService.*"), *_within_tray(host, versions[host])]
        yield from faults
        # A NIC or a DPU is listed only while it has power. Only a baseline makes such a component due.
        components, faulty = {name for own in versions.values() for name in own}, {each.where for each in faults}
        for finding in agree(versions, baseline, optional=components - baseline.keys()):
            if finding.status is Status.FAIL or finding.where not in faulty:
                yield finding
        lacking = {host: sorted((components | own) - versions[host].keys()) for host, own in unknown.items()}
        yield from untested(domain, "firmware", "the BMC gives no version", lacking)


def _within_tray(host: str, versions: dict[str, str]) -> Iterator[Finding]:
    """A tray's GPUs must agree with each other, though every tray has the same odd one. So must its CPUs."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for name, version in versions.items():
        if match := _ALIKE.fullmatch(name):
            kinds[match[1]][name] = version
    for alike in kinds.values():
        usual = commonest(alike.values())
        if odd := [f"{name} {version}" for name, version in alike.items() if version != usual]:
            yield Finding(Status.FAIL, host, f"{some(odd)}, where the tray's others have {usual}", metric=" ".join(odd))
