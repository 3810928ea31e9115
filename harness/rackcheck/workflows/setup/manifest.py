"""Puts a manifest's BMCs and serials into the racks of a site file."""

from collections.abc import Sequence

import tomlkit

from rackcheck.model import hosts
from rackcheck.store.manifest import Listed


def add_to_racks(document: tomlkit.TOMLDocument, manifest: Sequence[Listed]) -> list[str]:
    """Gives the notes."""
    by_host, placed, notes = {hosts.short(each.host): each for each in manifest}, set[str](), []
    for rack in next(value for key, value in document.items() if key.lower() == "racks"):
        keys, serials = {key.lower(): key for key in rack}, dict[str, str]()
        for trays_key, bmcs_key in (("nodes", "bmcs"), ("switches", "switch_bmcs")):
            written = rack.get(keys.get(trays_key, ""), "")
            trays = hosts.as_written(written if isinstance(written, str) else ",".join(written))
            listed = {tray: by_host[hosts.short(tray)] for tray in trays if hosts.short(tray) in by_host}
            placed.update(map(hosts.short, listed))
            serials |= {tray: each.serial for tray, each in listed.items() if each.serial}
            bmcs = tuple(each.bmc for each in listed.values() if each.bmc)
            if bmcs and len(bmcs) == len(trays):
                is_a_range = hosts.as_written(hosts.fold(bmcs)) == bmcs
                rack[keys.get(bmcs_key, bmcs_key)] = hosts.fold(bmcs) if is_a_range else ", ".join(bmcs)
            elif bmcs:
                lacking = hosts.fold(tray for tray in trays if tray not in listed or not listed[tray].bmc)
                notes.append(f"manifest: it has no BMC for {lacking}, so that rack's `{bmcs_key}` was left as it is")
            if listed and (absent := [tray for tray in trays if tray not in serials]):
                notes.append(f"manifest: it has no serial for {hosts.fold(absent)}")
        if serials:
            key = keys.get("serials", "serials")
            rack[key] = {**rack.get(key, {}), **serials}
            notes.append(f"manifest: {len(serials)} serials of {rack[keys['name']]} will be checked by every run")
    if strays := [each.host for name, each in by_host.items() if name not in placed]:
        notes.append(f"manifest: no rack has {hosts.fold(strays)}; list a switch tray under `switches`, and run again")
    return notes
