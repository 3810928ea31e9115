"""Each BMC is that of the tray which the site file says, and the trays agree on their rack's cable cartridges."""

from collections import defaultdict
from collections.abc import Iterator

from rackcheck.checks.bmc.readings import INVENTORY, TRAYS, read_bmcs, role_of, unanswered
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.checks.nvlink.switches import show
from rackcheck.model import hosts
from rackcheck.model.artifacts import Asset, Untested
from rackcheck.model.bmc import Role
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import commonest, passed
from rackcheck.sdk.readings import not_understood
from rackcheck.tools import nvos
from rackcheck.tools.gpu_query import Gpu
from rackcheck.tools.redfish import Bmc


def _cartridges(bmc: Bmc) -> dict[str, str]:
    return {part: serial for part, serial in bmc.serials.items() if part.startswith("cartridge")}


def _is_same_tray(bmc: Bmc, gpus: list[Gpu]) -> bool | None:
    """Whether these GPUs are behind this BMC, if that can be told.

    A GPU prints the serial of its board, and as its chassis the serial of a cartridge.
    """
    if {gpu.serial for gpu in gpus} & set(bmc.serials.values()):
        return True
    position = next((gpu.position for gpu in gpus if "slot" in gpu.position), None)
    if position is None or bmc.slot is None:
        return None
    chassis, cartridges = position.get("chassis"), _cartridges(bmc)
    in_rack = not chassis or "cartridge0" not in cartridges or chassis in cartridges.values()
    return position["slot"] == str(bmc.slot) and in_rack


def _owners(run: Context, domain: Domain, bmcs: dict[str, Bmc]) -> dict[str, str | None]:
    """The host that each BMC really belongs to, or None for a stranger. One that cannot be told is left out."""
    gpus: dict[str, list[Gpu]] = defaultdict(list)
    for where, gpu in gpus_of(run, domain).items():
        gpus[host_of(where)].append(gpu)
    switches: dict[str, str] = {}
    if "nvlink.switch-firmware" in run.plan.scope.checks:
        switches = {own.value: tray for tray, own in show(run, domain, "platform", nvos.parse_serial).values.items()}
    owners: dict[str, str | None] = {}
    for host, bmc in bmcs.items():
        role = role_of(run.plan, host)
        if bmc.role not in (None, role):
            owners[host] = None
        elif role is Role.SWITCH and bmc.serials.get("tray") in switches:
            owners[host] = switches[bmc.serials["tray"]]
        elif role is Role.TRAY and (same := _is_same_tray(bmc, gpus[host])) is not None:
            owners[host] = host if same else next((tray for tray in gpus if _is_same_tray(bmc, gpus[tray])), None)
    return owners


def _wrong_bmc(run: Context, host: str, bmc: Bmc, owner: str | None) -> Finding:
    listed = run.plan.site.bmc_of.get(host)
    stranger = f"a {bmc.role}" if bmc.role not in (None, role_of(run.plan, host)) else "another tray"
    slot = "" if bmc.slot is None else f", in slot {bmc.slot}"
    message = f"{listed.address if listed else 'the BMC given for it'} is the BMC of {owner or stranger}{slot}"
    return Finding(Status.FAIL, host, message, metric=owner or "")


def _assets(role: Role, host: str, bmc: Bmc) -> Iterator[Asset]:
    versions = {name: each.version for name, each in bmc.firmware.items() if each.version}
    if role is Role.SWITCH:
        # NVOS gives the switch tray's serial. Given twice, one swap would count as two repairs.
        yield Asset(f"{host}/bmc", versions=versions)
        return
    for part, serial in bmc.serials.items():
        if part == "tray":
            position = {"chassis": bmc.serials.get("cartridge0", ""), "slot": "" if bmc.slot is None else str(bmc.slot)}
            known = {name: own for name, own in position.items() if own}
            yield Asset(f"{host}/tray", serial, known, versions, part_number=bmc.part_number)
        else:
            yield Asset(f"{host}/{part}", serial)


@domain_check(
    "inventory.bmc-identity",
    "wrong-bmc",
    passes="BMCs belong to the trays that the site file says",
    optional=True,
)
def identity(run: Context, domain: Domain) -> CheckOutput:
    """Each BMC shows the serial, or the slot, that its own tray's host shows. No two are of the same tray."""
    readings = read_bmcs(run, INVENTORY, domain, roles=TRAYS)
    yield from readings.gaps
    if not (bmcs := readings.values):
        return
    owners, unmatched = _owners(run, domain, bmcs), []
    for host, bmc in bmcs.items():
        serial = bmc.serials.get("tray")
        twins = [other for other in bmcs if other != host and serial and bmcs[other].serials.get("tray") == serial]
        if owners.get(host, host) != host:
            yield _wrong_bmc(run, host, bmc, owners[host])
        elif twins and host not in owners:
            message = f"its BMC and that of {hosts.fold(twins)} give the same tray serial, {serial}"
            yield Finding(Status.FAIL, host, message, metric=serial or "")
        else:
            yield from _assets(role_of(run.plan, host), host, bmc)
            if host in owners:
                yield (passed(host))
            if host not in owners:
                unmatched.append(host)
    if unmatched:
        reason = "the host gave no serial or slot to compare"
        yield Untested(f"whether the BMCs listed for {hosts.fold(unmatched)} are their own", reason, domain.racks)


@domain_check(
    "inventory.cartridges",
    "cartridge",
    passes="trays have a slot of their own, and agree on the cartridges' serials",
    optional=True,
    limits={"bmc.cartridges": None},
    among_trays=True,
)
def cartridges(run: Context, domain: Domain) -> CheckOutput:
    """Each tray reads one slot number from its cable cartridges, no slot is taken twice, and the serials agree."""
    readings = read_bmcs(run, INVENTORY, domain, roles=[Role.TRAY])
    yield from readings.gaps
    for rack in domain.racks:
        bmcs = {tray: bmc for tray, bmc in readings.values.items() if run.plan.racks_at(tray) == (rack,)}
        blind = [tray for tray, bmc in bmcs.items() if not _cartridges(bmc)]
        if bmcs and len(blind) == len(bmcs):
            yield from (each for tray in blind for each in unanswered(tray, bmcs[tray], "Chassis(?:/CBC[^/]*)?"))
            yield Untested("cable cartridges", "the BMCs show none", (rack,))
            continue
        for tray in bmcs:
            yield from list(_judge_cartridges(run, tray, bmcs)) or [passed(tray)]


def _judge_cartridges(run: Context, tray: str, rack: dict[str, Bmc]) -> Iterator[Finding]:
    bmc, own = rack[tray], _cartridges(rack[tray])
    if len(own) < (due := run.plan.limit("bmc.cartridges").fail or 0):
        message = f"its BMC gives the serials of {len(own)} of {due:g} cartridges"
        short = Finding(Status.ERROR, tray, message, len(own), due, "cartridges")
        yield from unanswered(tray, bmc, "Chassis(?:/CBC[^/]*)?") or [short]
    if len(bmc.slots) > 1:
        slots = ", ".join(map(str, bmc.slots))
        yield Finding(Status.FAIL, tray, f"its cartridges and GPUs disagree on its slot: {slots}", metric=slots)
    elif bmc.slot is None:
        yield not_understood(tray, INVENTORY.program, "it has no ChassisPhysicalSlotNumber")
    elif others := [other for other in rack if other != tray and rack[other].slots == bmc.slots]:
        message = f"it reads slot {bmc.slot}, and so does {hosts.fold(others)}"
        yield Finding(Status.FAIL, tray, message, metric=f"slot {bmc.slot}")
    for part, serial in own.items():
        usual = commonest(other.serials[part] for other in rack.values() if part in other.serials)
        if serial != usual:
            message = f"it reads serial {serial}, where the rack's other trays read {usual}"
            yield Finding(Status.FAIL, f"{tray}/{part}", message, metric=serial)
