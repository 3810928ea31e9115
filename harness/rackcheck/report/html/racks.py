"""What the page shows of each rack and tray: its elevation, its maps, its findings and its parts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rackcheck.model.artifacts import Asset, Cable, Measurement, SoakSeries, Transceiver, as_shown
from rackcheck.model.earlier import EarlierFailure
from rackcheck.model.finding import SILENT, Diagnosis, FaultKind, Finding, Status, host_of
from rackcheck.model.results import RackResult, Results
from rackcheck.report.html import plots
from rackcheck.report.html.tray_plots import tray_plots

_TRAYS_BELOW_THE_SWITCHES = {"nvl72": 8}

_PLOTTED = ("soak.gpu-temperature", "soak.gpu-power")

Item = tuple[int, Diagnosis]
"""With its number on the punch list."""


@dataclass(frozen=True)
class Slot:
    name: str
    is_switch: bool
    items: list[Item]


@dataclass(frozen=True)
class RackView:
    name: str
    result: RackResult
    items: list[Item]
    elevation: list[Slot]
    """From the top down."""
    link_map: plots.Grid | None
    heat_maps: list[plots.Grid]
    findings: list[Finding]
    assets: dict[str, list[Asset]]
    """By host."""


def rack_views(results: Results, punch_list: list[Item]) -> list[RackView]:
    findings, assets, items = defaultdict(list), defaultdict(list), defaultdict(list)
    for finding in results.findings:
        for rack in finding.racks or ():
            findings[rack].append(finding)
    for asset in results.assets:
        assets[host_of(asset.where)].append(asset)
    for item in punch_list:
        for rack in item[1].racks:
            items[rack].append(item)
    link_maps = {each.where: each for each in results.link_maps}
    return [
        RackView(
            name,
            rack,
            items[name],
            elevation(results.shape, rack, items[name]),
            plots.link_map(rack.trays, link_maps),
            [plots.heat_map(matrix) for matrix in results.matrices if matrix.where in (name, rack.domain)],
            findings[name],
            {host: assets[host] for host in (*rack.trays, *rack.switch_trays) if host in assets},
        )
        for name, rack in results.racks.items()
    ]


def elevation(shape: str, rack: RackResult, items: list[Item]) -> list[Slot]:
    below = _TRAYS_BELOW_THE_SWITCHES.get(shape, len(rack.trays) // 2)
    upward = (*rack.trays[:below], *rack.switch_trays, *rack.trays[below:])
    return [
        Slot(host, host in rack.switch_trays, [item for item in items if host_of(item[1].part) == host])
        for host in reversed(upward)
    ]


def versions(assets: Iterable[Asset]) -> Mapping[str, list[tuple[str, list[str]]]]:
    """By component: each version and its hosts, the commonest first."""
    found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for asset in assets:
        for component, version in asset.versions.items():
            found[component][version][host_of(asset.where)] = None
    return {
        component: sorted(((version, list(own)) for version, own in each.items()), key=lambda pair: -len(pair[1]))
        for component, each in found.items()
    }


def numbered(results: Results) -> list[Item]:
    """The punch list in the order of the page and of the CSV: leaks, hardware, set-up, then warnings and waivers."""
    ordered = sorted(
        results.diagnoses, key=lambda item: (not item.is_leak, item.status.good, item.kind is not FaultKind.HARDWARE)
    )
    return list(enumerate(ordered, 1))


@dataclass
class TrayView:
    name: str
    assets: list[Asset] = field(default_factory=list)
    transceivers: list[Transceiver] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Those that did not pass. Passes are summed up for the rack."""
    figures: list[Measurement] = field(default_factory=list)
    readings: dict[tuple[str, str], list[tuple[str, float]]] = field(default_factory=dict)
    """By quantity and unit: each part, and its value."""
    counts: dict[str, int] = field(default_factory=dict)
    cables: list[Cable] = field(default_factory=list)
    earlier: list[EarlierFailure] = field(default_factory=list)
    soak: Sequence[SoakSeries] = ()
    """Of its whole domain."""

    @property
    def soak_plots(self) -> list[plots.Plot]:
        return list(tray_plots(self.name, self.soak, self.findings))

    @property
    def fell_silent(self) -> bool:
        return any(finding.cause in SILENT for finding in self.findings)

    @property
    def slot(self) -> str:
        return next((asset.position["slot"] for asset in self.assets if "slot" in asset.position), "")


def tray_views(results: Results, in_full: bool) -> dict[str, TrayView]:
    """By host. Unless they are `in_full`, they have only their parts."""
    trays = {host: TrayView(host) for rack in results.racks.values() for host in (*rack.trays, *rack.switch_trays)}
    full, soak_series = trays if in_full else {}, defaultdict(list)
    for series in results.soak_series:
        soak_series[series.where].append(series)
    for rack in results.racks.values():
        for tray in rack.trays:
            trays[tray].soak = soak_series[rack.domain]

    def at(where: str, among: dict[str, TrayView] = full) -> TrayView:
        return among.get(host_of(where)) or TrayView("")

    for asset in results.assets:
        at(asset.where, trays).assets.append(asset)
    for module in results.transceivers:
        at(module.where).transceivers.append(module)
    for finding in (each for each in results.findings if each.status is not Status.PASS):
        at(finding.part or finding.where).findings.append(finding)
    for figure in (each for each in results.figures if each.samples):
        at(figure.where).figures.append(figure)
    for counts in results.counts:
        at(counts.where).counts.update(counts.counts)
    for cable in results.cables:
        at(cable.where.partition(" ")[0]).cables.append(cable)
    for failure in results.earlier_failures:
        at(failure.part).earlier.append(failure)
    for gauge in results.gauges:
        # The soak's plots show its peaks.
        for host in gauge.rows.keys() & full.keys() if gauge.name not in _PLOTTED else ():
            samples = defaultdict(list)
            for part, value in zip(gauge.columns, gauge.rows[host], strict=True):
                if value is not None:
                    samples[part].append(value)
            factor, unit = as_shown(gauge.name, 1, gauge.unit)
            full[host].readings[gauge.name, unit] = [(part, factor * fmean(values)) for part, values in samples.items()]
    for each in results.gpu_figures:
        per_tray = len(each.values) // max(len(each.trays), 1)
        for index, host in enumerate(each.trays):
            values = enumerate(each.values[index * per_tray : (index + 1) * per_tray])
            own = [(f"gpu{gpu}", value) for gpu, value in values if value is not None]
            at(host).readings.setdefault((each.name, each.unit), own)
    return trays
