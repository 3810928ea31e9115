"""The last run in Prometheus's text format, for node_exporter's textfile collector."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from rackcheck.model.finding import Place, Status, Verdict
from rackcheck.model.results import Results

_Samples = list[tuple[dict[str, str], float]]


def render(results: Results, with_profile: bool = False) -> str:
    """The metrics file. No sample has a timestamp: the collector refuses a file that has one."""
    common = {"site": results.site, "simulated": str(results.simulated).lower()}
    if with_profile:
        common["profile"] = results.profile
    lines = []
    for name, meaning, samples in _gauges(results):
        lines += [f"# HELP rackcheck_{name} {meaning}", f"# TYPE rackcheck_{name} gauge"]
        lines += [f"rackcheck_{name}{{{_labels(common | labels)}}} {value:.15g}" for labels, value in samples]
    return "\n".join(lines) + "\n"


def _gauges(results: Results) -> Iterator[tuple[str, str, _Samples]]:
    racks = results.racks.items()
    yield "last_run_timestamp_seconds", "When the last run ended.", [({}, results.ended.timestamp())]
    yield "last_run_duration_seconds", "How long it took.", [({}, (results.ended - results.started).total_seconds())]
    yield "verdict", "1 for the run's verdict, 0 for the others.", _one_of(results.verdict, {})
    yield (
        "rack_verdict",
        "1 for the rack's verdict, 0 for the others.",
        [sample for name, rack in racks for sample in _one_of(rack.verdict, {"rack": name})],
    )
    if results.fabric.verdict:
        yield "fabric_verdict", "1 for the fabric's verdict, 0 for the others.", _one_of(results.fabric.verdict, {})
    statuses = Counter(finding.status for finding in results.findings)
    yield "findings", "Findings by status.", [({"status": status}, statuses[status]) for status in Status]
    items = _open_items(results)
    yield "open_items", "Items on the punch list, with those not looked at again.", [({}, len(items))]
    by_rack = Counter(rack for own in items for rack in set(own))
    yield "rack_open_items", "Open items that touch the rack.", [({"rack": name}, by_rack[name]) for name, _ in racks]
    yield "trays", "Trays in the rack.", [({"rack": name}, len(rack.trays)) for name, rack in racks]
    yield (
        "usable_trays",
        "Trays that are neither blamed nor unavailable in Slurm.",
        [({"rack": name}, len(rack.trays) - len(rack.unusable)) for name, rack in racks],
    )
    yield "bandwidth_bytes_per_second", "A domain's figure; absent if it was not tested.", _bandwidths(results)


def _one_of(verdict: Verdict, labels: dict[str, str]) -> _Samples:
    return [(labels | {"verdict": each}, int(each is verdict)) for each in Verdict]


def _open_items(results: Results) -> list[tuple[str, ...]]:
    """The racks of each open item."""
    if results.changes:
        return [item.racks for item in (*results.changes.new, *results.changes.still_open)]
    return [item.racks for item in results.diagnoses if not item.status.good]


def _bandwidths(results: Results) -> _Samples:
    """The bandwidth samples. A pair's figure goes under each of its domains, since the pairs change between runs."""
    domains = {rack.domain for rack in results.racks.values()}
    values: dict[tuple[str, str, str], list[float]] = {}
    for figure in (each for each in results.figures if each.path):
        for domain in (name for name in Place.of(figure.where).members if name in domains):
            values.setdefault((domain, figure.name, str(figure.path)), []).append(figure.value)
    return [
        ({"domain": domain, "figure": name, "path": path}, round(fmean(own) * 1e9))
        for (domain, name, path), own in values.items()
    ]


def _labels(labels: dict[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    return ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())
