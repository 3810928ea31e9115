"""Which resources a reading takes from one BMC. It follows links and pages, since ids differ by maker."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rackcheck.model.bmc import FAILED, NOT_FOUND, Role, Subject

Body = dict[str, Any]
Fetch = Callable[[Sequence[str]], Iterable[Body]]
"""From links to their bodies, in the same order. A request that fails gives `{FAILED: why}`."""

ROOT = "/redfish/v1"
MAX_RESOURCES = 3000
"""A GB300 tray needs about 300. The limit ends a collection whose pages never do."""

# Not the dumps, POST codes and flight recorder that are listed beside them.
_EVENT_LOG = re.compile(r"/(?:\w*Event\w*|SEL|Log\d*)$", re.I)
# Each Grace CPU has 72 of these, and none has a threshold.
_CORE_LOAD = re.compile(r"CoreUtil", re.I)
_TRAY_POWER = re.compile(r"TotalHSC_Power", re.I)
_SENSOR_REPORT = re.compile(r"PlatformEnvironmentMetrics", re.I)


@dataclass
class Layout:
    """Where a BMC keeps its leak detectors. Finding them takes over 100 requests, and reading them again about 10."""

    detector_lists: Sequence[str] = ()
    power_sensors: Sequence[str] = ()


def as_text(resources: Mapping[str, Body]) -> str:
    """A reading as it is stored: a JSON map from URI to body, one resource a line."""
    lines = (f"{json.dumps(uri)}:{json.dumps(body, separators=(',', ':'))}" for uri, body in resources.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def link_in(body: object, *keys: str) -> str | None:
    """The link under a path of keys."""
    for key in (*keys, "@odata.id"):
        body = body.get(key) if isinstance(body, dict) else None
    return body if isinstance(body, str) and body else None


class Walk:
    """One reading of one BMC. No resource is asked for twice."""

    def __init__(self, fetch: Fetch, root: Body, layout: Layout) -> None:
        self.resources: dict[str, Body] = {ROOT: root}
        self._fetch, self._root, self._layout = fetch, root, layout

    def read(self, role: Role, subjects: Iterable[Subject]) -> dict[str, Body]:
        if role is Role.SHELF:
            self._supplies()
            # A shelf's bus bar is hot only under load, so its few sensors are read every time.
            self._sensors()
            parts = {Subject.EVENTS: self._events}
        else:
            parts = {Subject.LEAKS: self._leaks, Subject.EVENTS: self._events, Subject.INVENTORY: self._inventory}
        for subject in subjects:
            if subject in parts:
                parts[subject]()
        return self.resources

    def _leaks(self) -> None:
        layout = self._layout
        if layout.detector_lists:
            self._members(self._get(layout.detector_lists))
            self._get(layout.power_sensors)
            return
        lists, owners = [], []
        chassis = self._top("Chassis")
        detection = self._follow(self._follow(chassis, "ThermalSubsystem"), "LeakDetection")
        # Many chassis have an empty list. A chassis may also link to its list directly.
        links = [link for each in (*detection, *chassis) if (link := link_in(each, "LeakDetectors"))]
        for link, listed in zip(links, self._get(links), strict=True):
            if self._members([listed]):
                lists.append(link)
                owners += [each for each in chassis if link.startswith(f"{link_in(each)}/")]
        self._members(self._follow(owners, "Oem", "Nvidia", "Policies"))
        sensors = [link for link in self._listed(self._follow(owners, "Sensors")) if _TRAY_POWER.search(link)]
        self._get(sensors)
        # A chassis that did not answer may hold more detectors, so the next reading searches again.
        if all(body.get(FAILED, NOT_FOUND) == NOT_FOUND for body in self.resources.values()):
            layout.detector_lists, layout.power_sensors = lists, sensors

    def _events(self) -> None:
        services = self._listed(self._follow([*self._top("Systems"), *self._top("Managers")], "LogServices"))
        logs = self._get(link for link in services if _EVENT_LOG.search(link.rstrip("/")))
        entries = self._items(self._follow(logs, "Entries"))
        # Entries nearly always come whole in their list.
        self._follow(entry for entry in entries if "Id" not in entry)

    def _inventory(self) -> None:
        self._top("Chassis")
        self._top("Managers")
        self._members(self._follow(self._top("Systems"), "Processors"))
        self._members(self._follow(self._follow([self._root], "UpdateService"), "FirmwareInventory"))
        self._sensors()
        reports = self._listed(self._follow(self._follow([self._root], "TelemetryService"), "MetricReports"))
        self._get(filter(_SENSOR_REPORT.search, reports))

    def _sensors(self) -> None:
        listed = self._listed(self._follow(self._top("Chassis"), "Sensors"))
        self._get(link for link in listed if not _CORE_LOAD.search(link))

    def _supplies(self) -> None:
        chassis = self._top("Chassis")
        supplies = self._members(self._follow(self._follow(chassis, "PowerSubsystem"), "PowerSupplies"))
        self._follow(supplies, "Metrics")
        # LiteOn gives its watts only in the older Power resource.
        self._follow(chassis, "Power")

    def _top(self, name: str) -> list[Body]:
        return self._members(self._follow([self._root], name))

    def _follow(self, bodies: Iterable[Body], *keys: str) -> list[Body]:
        return self._get(link for body in bodies if (link := link_in(body, *keys)))

    def _members(self, collections: list[Body]) -> list[Body]:
        return self._get(self._listed(collections))

    def _listed(self, collections: list[Body]) -> list[str]:
        return [link for item in self._items(collections) if (link := link_in(item))]

    def _items(self, pages: list[Body]) -> list[Body]:
        """The members of collections as they are listed, over all their pages."""
        items: list[Body] = []
        seen: set[str] = set()
        while pages:
            for page in pages:
                members = page.get("Members")
                if isinstance(members, list):
                    items += [each for each in members if isinstance(each, dict)]
            links = (page.get("Members@odata.nextLink") for page in pages)
            later = [link for link in links if isinstance(link, str) and link and link not in seen]
            seen.update(later)
            pages = self._get(later)
        return items

    def _get(self, links: Iterable[str]) -> list[Body]:
        links = list(links)
        new = [link for link in dict.fromkeys(links) if link not in self.resources]
        room = max(MAX_RESOURCES - len(self.resources), 0)
        self.resources.update(zip(new[:room], self._fetch(new[:room]), strict=True))
        self.resources.update({link: {FAILED: f"not read: past {MAX_RESOURCES} resources"} for link in new[room:]})
        return [self.resources[link] for link in links]
