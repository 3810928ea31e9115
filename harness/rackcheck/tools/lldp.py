"""`lldpctl -f json`, whose shape changes with the number of neighbours, and the uniform `-f json0`."""

from dataclasses import dataclass
from typing import Any

from rackcheck.model.site import Site
from rackcheck.tools.script import as_root
from rackcheck.tools.text import Problems, first_object, table, unrecognised


def argv(site: Site) -> tuple[str, ...]:
    return as_root(site, site.tools.lldpctl, "-f", "json")


@dataclass(frozen=True, slots=True)
class Neighbour:
    interface: str
    system: str
    port: str


@dataclass(frozen=True, slots=True)
class Neighbours:
    neighbours: tuple[Neighbour, ...]
    problems: Problems = ()

    def summary(self) -> dict[str, object]:
        return {"neighbours": len(self.neighbours)}


def parse(text: str) -> Neighbours:
    """Reads `{"lldp": {"interface": [{"eth0": {"chassis": {"leaf-1": {...}}, "port": {"id": {"value": "swp5"`."""
    document = first_object(text)
    if not document or "lldp" not in document:
        return Neighbours((), unrecognised(text, "lldpctl's JSON"))
    listed = _one(document["lldp"]).get("interface")
    neighbours = []
    for entry in map(table, listed if isinstance(listed, list) else [listed]):
        interfaces = {entry["name"]: entry} if isinstance(entry.get("name"), str) else entry
        for name, seen in interfaces.items():
            chassis = _one(table(seen).get("chassis"))
            # The chassis is keyed by its system name, unless it has none.
            system = _one(chassis.get("name") or chassis.get("id")).get("value") or next(iter(chassis), "")
            port = _one(_one(table(seen).get("port")).get("id")).get("value", "")
            neighbours.append(Neighbour(name, str(system), str(port)))
    return Neighbours(tuple(neighbours))


def _one(value: object) -> dict[str, Any]:
    return table(value[0] if isinstance(value, list) and value else value)
