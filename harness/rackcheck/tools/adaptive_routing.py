"""Adaptive routing's state, as far as a host can read it."""

import re
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.script import as_root
from rackcheck.tools.text import Problems, unrecognised


def switch_argv(site: Site, lid: int, device: str = "") -> tuple[str, ...]:
    """InfiniBand: asks a switch. Without the device, it might ask the storage fabric, where that LID is another's."""
    return as_root(site, site.tools.smparquery, "ARInfo", str(lid), *(("-C", device) if device else ()))


def nic_argv(site: Site, pci: str) -> tuple[str, ...]:
    """Spectrum-X: asks the NIC, which says nothing of the switches."""
    return as_root(site, site.tools.mlxreg, "-d", pci, "--reg_name", "ROCE_ACCL", "--get")


@dataclass(frozen=True, slots=True)
class Routing:
    enabled: bool = False
    problems: Problems = ()


def parse(text: str) -> Routing:
    """Reads `AR Status.......Enabled` or `adaptive_routing_forced_en | 0x00000001`."""
    if status := re.search(r"AR Status\W+(enabled|disabled)", text, re.I):
        return Routing(status[1].lower() == "enabled")
    if register := re.search(r"adaptive_routing_forced_en\s*\|\s*0x([0-9a-fA-F]+)", text):
        return Routing(int(register[1], 16) != 0)
    return Routing(problems=unrecognised(text, "the state of adaptive routing"))
