"""`ibnetdiscover`: every link of an InfiniBand fabric that is up."""

import re
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.script import as_root
from rackcheck.tools.text import Code, Problem, Problems, unrecognised

_SWITCH = re.compile(r'Switch\s+\d+\s+"S-(\w+)"\s+#\s+"([^"]*)"(?:.* lid (\d{1,6}))?')
_LINK = re.compile(
    r'\[(\d{1,4})\](?:\[ext \d+\])?\s+"([HS])-(\w+)"\[(\d{1,4})\](?:\[ext \d+\])?(?:\((\w+)\))?\s+#\s+"([^"]*)"'
)


def argv(site: Site, device: str) -> tuple[str, ...]:
    return as_root(site, site.tools.ibnetdiscover, *(("-C", device) if device else ()))


def add_device_command(device: str) -> str:
    """What gives a four-plane adapter the subnet management interface that ibnetdiscover needs."""
    return f"sudo rdma dev add smi0 type SMI parent {device}"


@dataclass(frozen=True, slots=True)
class Switch:
    name: str
    lid: int | None
    neighbours: list[str]
    """The GUID at the far end of each link to another switch."""


@dataclass(frozen=True, slots=True)
class Adapter:
    guid: str
    description: str
    switch: str
    port: int


@dataclass(frozen=True, slots=True)
class Topology:
    switches: dict[str, Switch]
    adapters: tuple[Adapter, ...]
    trunks: tuple[tuple[str, int, str, int], ...]
    """Switch and port at each end of the links between switches, once from each side."""
    problems: Problems = ()

    def summary(self) -> dict[str, object]:
        return {"switches": len(self.switches), "adapters": len(self.adapters)}


def parse(text: str) -> Topology:
    """Reads `[1] "H-e09d7303007a4bd8"[1](e09d7303007a4bd8) # "tray mlx5_5" lid 647 4xNDR` under each `Switch` line."""
    switches: dict[str, Switch] = {}
    adapters, trunks = [], []
    guid = ""
    for line in map(str.strip, text.splitlines()):
        if switch := _SWITCH.match(line):
            guid = switch[1]
            name = re.sub(r"^MF0;|:[^:]*$", "", switch[2]) if switch[2].startswith("MF0;") else f"{switch[2]} {guid}"
            switches[guid] = Switch(name, int(switch[3]) if switch[3] else None, [])
        elif line.startswith(("Ca", "Rt")):
            guid = ""
        elif guid and (link := _LINK.match(line)):
            if link[2] == "S":
                switches[guid].neighbours.append(link[3])
                trunks.append((guid, int(link[1]), link[3], int(link[4])))
            elif "Aggregation Node" not in link[6]:
                adapters.append(Adapter((link[5] or link[3]).lower().zfill(16), link[6], guid, int(link[1])))
    problems: Problems = ()
    if not switches:
        tidy = "Topology file" in text
        problems = (Problem(Code.INCOMPLETE, "no switch was found"),) if tidy else unrecognised(text, "a topology")
    elif any(far not in switches for _, _, far, _ in trunks):
        problems = (Problem(Code.INCOMPLETE, "links lead to switches that the file does not list; it is cut short"),)
    return Topology(switches, tuple(adapters), tuple(trunks), problems)
