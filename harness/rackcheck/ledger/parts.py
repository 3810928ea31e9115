"""What serials and versions show to have changed, and which racks a change disturbs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from rackcheck.model.artifacts import Asset
from rackcheck.model.criteria import Criteria, RepairKind
from rackcheck.model.earlier import Change, Source
from rackcheck.model.finding import Phase, Place, host_of, is_cartridge
from rackcheck.model.plan import Domain
from rackcheck.model.site import Version, Versions, allowed


def changes_between(known: Mapping[str, Asset], seen: Iterable[Asset]) -> Iterator[Change]:
    """Compares each part with what was last known of its place."""
    firmware: dict[str, Change] = {}
    for now in seen:
        was, host, kind = known.get(now.where), host_of(now.where), _replacing(now.where)
        if was is None and not _shows_a_swap_alone(now.where):
            continue
        if was is None:
            yield Change(now.where, Source.POSSIBLE, "no earlier run saw it", kind)
        elif was.serial and now.serial and was.serial != now.serial:
            yield Change(now.where, Source.SERIAL, f"serial {was.serial} is now {now.serial}", kind)
        elif was.uuid and now.uuid and was.uuid != now.uuid:
            yield Change(now.where, Source.SERIAL, f"UUID {was.uuid} is now {now.uuid}", kind)
        elif bool(was.serial) != bool(now.serial) and _shows_a_swap_alone(now.where) and not (was.uuid and now.uuid):
            yield Change(now.where, Source.POSSIBLE, "one of two runs could not read its serial", kind)
        elif said := [
            f"{name} {was.versions[name]} is now {value}"
            for name, value in now.versions.items()
            if was.versions.get(name, value) != value
        ]:
            firmware.setdefault(host, Change(host, Source.FIRMWARE, ", ".join(said), RepairKind.FIRMWARE))
    yield from firmware.values()


def _shows_a_swap_alone(part: str) -> bool:
    """A GPU, NIC or switch tray. What a BMC lists is replaced with GPUs, which would show it."""
    place = Place.of(part)
    return not place.inside or place.gpu is not None or place.nic is not None


def _replacing(part: str) -> RepairKind:
    place = Place.of(part)
    if not place.inside:
        return RepairKind.SWITCH_TRAY
    if is_cartridge(part):
        return RepairKind.RESEAT
    return RepairKind.TRAY if place.nic is None else RepairKind.NIC


def updated(known: Mapping[str, Asset], seen: Iterable[Asset]) -> dict[str, Asset]:
    """What is known after a reading. A serial or a version that could not be read stays as it was last read."""
    parts = dict(known)
    for now in seen:
        was = parts.get(now.where, now)
        parts[now.where] = replace(
            now, serial=now.serial or was.serial, uuid=now.uuid or was.uuid, versions=was.versions | now.versions
        )
    return parts


def came_back(tray: str) -> Change:
    return Change(
        tray, Source.POSSIBLE, "it was waived as missing, and the rack was loaded without it", RepairKind.TRAY
    )


def has_rebooted(before: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """Whether any tray has, or has come up for the first time. No part is swapped without that."""
    return bool(before) and any(before.get(tray) != boot for tray, boot in now.items())


def off_baseline(parts: Iterable[Asset], baseline: Versions) -> Iterator[Change]:
    """The versions, as last read, that are not those which the site file now asks for."""
    for part in parts:
        _, due = baseline_of(part, baseline)
        for name, version in part.versions.items():
            if (listed := allowed(due.get(name))) and version.lower() not in map(str.lower, listed):
                words = f"{name} was {version} when last read, and the site's baseline is now {' or '.join(listed)}"
                yield Change(host_of(part.where), Source.SITE_FILE, words, phases=(Phase.PREFLIGHT,))


def baseline_of(part: Asset, baseline: Versions) -> tuple[str, Mapping[str, Version | None]]:
    """The table of the site file that holds a part's versions: its name, and what it asks for."""
    tables = {(): "switch_firmware", ("tray",): "bmc_firmware", ("bmc",): "switch_bmc_firmware"}
    if table := tables.get(Place.of(part.where).inside):
        return f"versions.{table}", getattr(baseline, table)
    return "versions", {name: getattr(baseline, name) for name in ("driver", "vbios", "gsp_firmware", "nic_firmware")}


def with_cost(change: Change, criteria: Criteria, whole_soak_hours: float) -> Change:
    """Fills in the phases that a repair disturbs. A simulated site's short soak shortens its hours in proportion."""
    if change.kind is None:
        return change
    repair = criteria.repairs[change.kind]
    hours = min(repair.soak_hours / criteria.method.soak_hours, 1) * whole_soak_hours
    phases = tuple(phase for phase in Phase if phase in repair.disturbs)
    return replace(change, phases=phases, soak_hours=hours if Phase.SOAK in phases else 0)


def domains_at(part: str, domains: Iterable[Domain]) -> list[Domain]:
    """The domains that a place lies in or joins. A part of the fabric joins its unit's, or else all."""
    names, every = set(Place.of(part).members), list(domains)
    named = [each for each in every if not names.isdisjoint((each.name, *each.racks, *each.trays, *each.switch_trays))]
    return named or [each for each in every if each.unit in names] or every
