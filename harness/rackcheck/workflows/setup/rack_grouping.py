"""Groups trays into racks by what they say of themselves, and writes that into a site file."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from rackcheck.model import hosts
from rackcheck.model.criteria import Criteria, Nic
from rackcheck.model.site import Site
from rackcheck.sdk.limits import commonest
from rackcheck.tools.gpu_query import GpuQuery
from rackcheck.tools.nic_pairing import Pairing
from rackcheck.tools.nics import Nics


@dataclass(frozen=True)
class Tray:
    device_id: str
    domain: str | None
    chassis: str | None

    @classmethod
    def of(cls, query: GpuQuery) -> "Tray":
        gpus = query.gpus
        return cls(
            commonest(gpu.device_id for gpu in gpus) or "",
            commonest(gpu.domain for gpu in gpus if gpu.domain),
            commonest(gpu.position["chassis"] for gpu in gpus if "chassis" in gpu.position),
        )


@dataclass
class Grouping:
    domains: list[list[list[str]]] = field(default_factory=list)
    """The racks of each domain, and the trays of each rack."""
    notes: list[str] = field(default_factory=list)


def group(trays: Mapping[str, Tray], criteria: Criteria, shape: str) -> Grouping:
    """Groups trays by NVLink domain. A tray whose fabric is not up joins those that share its chassis serial."""
    result, members = Grouping(), defaultdict(list)
    by_chassis = {
        chassis: commonest(t.domain for t in trays.values() if t.chassis == chassis and t.domain)
        for chassis in {t.chassis for t in trays.values()}
        if chassis
    }
    for name, tray in trays.items():
        key = tray.domain or by_chassis.get(tray.chassis or "") or tray.chassis
        if not criteria.has_gpu(tray.device_id):
            result.notes.append(f"stray: {name} has no {criteria.generation} GPU")
        elif key is None:
            result.notes.append(f"stray: {name} reports neither an NVLink domain nor a chassis serial")
        else:
            members[key].append(name)
    if unjoined := [name for own in members.values() for name in own if not trays[name].domain]:
        result.notes.append(f"grouped by chassis serial, since their fabric is not up: {hosts.fold(unjoined)}")
    for own in members.values():
        if len(own) == 1 and len(trays) > 1:
            result.notes.append(f"stray: {own[0]} shares its NVLink domain or chassis with no other tray")
            continue
        racks: dict[str | None, list[str]] = defaultdict(list)
        for name in own:
            # One NVL72 can report two chassis serials, so they part racks only where the shape has several.
            racks[trays[name].chassis if criteria.shapes[shape].racks > 1 else None].append(name)
        result.domains.append(list(racks.values()))
    return result


def _name_for(trays: list[str], taken: set[str]) -> str:
    """`r01` for r01-t01 to r01-t18, where the host names carry one."""
    stem = re.sub(r"[-_.][A-Za-z]*\d*$", "", prefix := hosts.fold(trays).partition("[")[0])
    if stem != prefix and hosts.NAME.fullmatch(stem) and re.search(r"\d", stem) and stem not in taken:
        return stem
    return next(name for number in range(1, len(taken) + 2) if (name := f"r{number:02}") not in taken)


def add_racks(document: tomlkit.TOMLDocument, site: Site | None, grouping: Grouping, trays_per_rack: int) -> list[str]:
    """Adds new racks, and new trays to listed racks. Gives what it did, and what the engineer should look at."""
    listed: Any = document.setdefault(key_in(document, "racks"), tomlkit.aot())
    known = {rack.name: (rack, table) for rack, table in zip(site.racks if site else (), listed, strict=False)}
    rack_of = site.rack_of if site else {}
    taken, notes = {*known, *rack_of}, []
    for racks in grouping.domains:
        domain = ""
        for trays in racks:
            name = commonest(rack_of[tray].name for tray in trays if tray in rack_of)
            for tray in (tray for tray in trays if tray in rack_of and rack_of[tray].name != name):
                notes.append(f"stray: {tray} is listed under {rack_of[tray].name}, but is in {name}; move it")
            new = [tray for tray in trays if tray not in rack_of]
            if name:
                rack, table = known[name]
                count = len(rack.trays) + len(new)
                if new:
                    table[key_in(table, "nodes")] = hosts.fold((*rack.trays, *new))
                    notes.append(f"{name}: added {hosts.fold(new)}")
                if rack.planned:
                    del table[key_in(table, "planned")]
                    notes.append(f"{name}: it has arrived, and is no longer planned")
            else:
                name, count = _name_for(trays, taken), len(trays)
                domain = domain or f"{name}-domain"
                listed.append(
                    {"name": name, "nodes": hosts.fold(trays)} | ({"domain": domain} if len(racks) > 1 else {})
                )
                notes.append(f"{name}: {hosts.fold(trays)}; add its `switches`, and its `unit` if the site has several")
            taken.add(name)
            if count != trays_per_rack:
                notes.append(
                    f"{'short rack' if count < trays_per_rack else 'too large for the shape'}: "
                    f"{name} has {count} of {trays_per_rack} trays"
                )
    return notes


def key_in(table: Mapping[str, object], name: str) -> str:
    return next((key for key in table if key.lower() == name), name)


def gpus_served(pairings: Mapping[str, Pairing], queries: Mapping[str, GpuQuery]) -> dict[str, int]:
    """The GPU of each NIC, as most trays show it. It is empty where they do not."""

    def on(tray: str) -> tuple[tuple[str, int], ...]:
        index = {gpu.bus[:4]: number for number, gpu in enumerate(queries[tray].gpus)}
        return tuple(sorted((pci, index[own]) for pci, own in pairings[tray].gpu_domains.items() if own in index))

    return dict(commonest(filter(None, map(on, pairings.keys() & queries.keys()))) or ())


def propose_nics(
    seen: Mapping[str, Nics], criteria: Criteria, served: Mapping[str, int] | None = None
) -> tuple[dict[str, Any], str]:
    """The [fabric] keys that fit most trays, and a note. The newest ConnectX is the rails', not the front end's."""

    def layout(nics: Nics) -> tuple[tuple[tuple[str, str], ...], bool, float]:
        newest = max((port.adapter or "" for port in nics.ports.values()), default="")
        ports = {pci: port for pci, port in nics.ports.items() if newest and port.adapter == newest}
        return (
            tuple(sorted((port.socket, pci) for pci, port in ports.items())),
            any(port.infiniband for port in ports.values()),
            max((port.gbit_s or 0 for port in ports.values() if port.up), default=0),
        )

    functions, infiniband, port_gbit_s = commonest(map(layout, seen.values())) or ((), False, 0)
    firsts = [pci for _, pci in functions if pci.endswith(".0")]
    gpus, network = criteria.hardware.gpus_per_tray, "infiniband" if infiniband else "ethernet"
    if not firsts or len(firsts) % gpus or len(functions) % len(firsts):
        return {}, f"no NIC profile can be proposed: {len(firsts)} ConnectX NICs cannot serve {gpus} GPUs evenly"
    planes = len(functions) // len(firsts)
    read = {pci: served[pci] for pci in firsts} if served and served.keys() >= set(firsts) else {}
    fitting = {
        name: profile
        for name, profile in criteria.nic_profiles.items()
        if {nic.pci for nic in profile.nics} == set(firsts) and profile.planes == planes
    }
    keys: dict[str, Any] = {"network": network}
    if name := next(iter(fitting), None):
        keys["network"] = network = "roce" if fitting[name].network == "roce" and not infiniband else network
        keys, note = {"nic_profile": name} | keys, f"NICs: the shipped profile {name} fits, on {network}"
        clouds = [other for other, own in fitting.items() if other != name and own.network == "roce"]
        if clouds and not infiniband:
            note += f" (so does {' or '.join(clouds)}: in that cloud, name it instead)"
        pairs = {nic.pci: nic.gpu for nic in fitting[name].nics}
    else:
        keys, note = keys | {"planes": planes}, "NICs: no shipped profile fits, so the site gets its own"
        pairs = dict(zip(firsts, _usual_order(criteria, len(firsts)), strict=True))
    if not name or read not in ({}, pairs):
        keys["nics"] = [Nic(pci=pci, gpu=gpu).model_dump() for pci, gpu in (read or pairs).items()]
    note += (
        "; the trays show which GPU each NIC serves"
        if read
        else "; which of its socket's GPUs a NIC serves is assumed (a ConnectX-8 shows it, with sudo = true)"
    )
    gbit_s, due = (
        port_gbit_s * len(functions) / gpus,
        (name and fitting[name].nic_gbit_s) or criteria.hardware.nic_gbit_s,
    )
    if gbit_s and gbit_s != due:
        # Ports that all came up slow look just the same, so this is never written unasked.
        note += (
            f". Each GPU has {gbit_s:g} Gb/s, not {due:g}: if that is the design, set fabric.nic_gbit_s = {gbit_s:g}"
        )
    return keys, note


def _usual_order(criteria: Criteria, count: int) -> list[int]:
    """The GPU of each NIC in address order, as on the generation's reference tray."""
    usual = sorted(criteria.nic_profiles[criteria.hardware.nic_profile].nics, key=lambda nic: nic.pci)
    order = list(dict.fromkeys(nic.gpu for nic in usual))
    return [order[index * len(order) // count] for index in range(count)]
