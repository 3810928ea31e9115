"""Each NIC's bandwidth from GPU memory, all at once, around a ring of the domain's trays."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from rackcheck.checks.common.collective import setup_of
from rackcheck.checks.common.path import domains_of
from rackcheck.checks.common.programs import IB_WRITE_BW, addresses_of, rail_functions
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.comparison.compare import Fresh
from rackcheck.ledger.state import is_excused
from rackcheck.model.artifacts import Measurement, Untested
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import DataPath, Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.step import Command, Record, StepKind
from rackcheck.networks import network_of
from rackcheck.sdk import gates
from rackcheck.sdk.check import WITH_SLURM, CheckOutput, Figure, Needs, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, gauges
from rackcheck.sdk.readings import Readings
from rackcheck.tools import perftest
from rackcheck.tools.sections import Sections

NAME = "links.bandwidth"
_CLEARLY_FASTER = 1.1


@dataclass
class Ring:
    """One round of flows between neighbours. A slow NIC slows two flows; each neighbour's other flow clears it."""

    sent: dict[str, float] = field(default_factory=dict)
    received: dict[str, float] = field(default_factory=dict)
    """In Gb/s, by NIC."""
    complaints: dict[str, str] = field(default_factory=dict)
    gaps: list[Finding] = field(default_factory=list)
    causes: dict[str, str] = field(default_factory=dict)
    """Of the complaints that the table of signatures knows."""

    def error_of(self, nic: str) -> Finding:
        complaint = self.complaints.get(nic, "no flow to or from it finished")
        return Finding(Status.ERROR, nic, f"ib_write_bw: {complaint}", cause=self.causes.get(nic, "not-measured"))

    def tray_gbyte_s(self, tray: str) -> float | None:
        flows = [gbit_s for nic, gbit_s in self.sent.items() if host_of(nic) == tray]
        return round(fmean(flows) / 8, 2) if flows else None


def nic_limit(run: Context) -> Limit:
    return run.plan.limit(NAME).scaled(run.plan.port_gbit_s * run.plan.nics.planes, "Gb/s")


def is_impossible(run: Context, gbit_s: float) -> bool:
    return gbit_s > run.plan.port_gbit_s * run.plan.nics.planes * (
        1 + run.plan.criteria.method.ceiling_allowance_percent / 100
    )


def ring(
    run: Context,
    domain: Domain,
    label: str,
    stride: int = 1,
    from_gpu: bool = True,
    trays: tuple[str, ...] = (),
    seconds: int = perftest.SECONDS,
) -> Ring:
    if (record := ring_step(run, domain, label, stride, from_gpu, trays, seconds)) is None:
        return Ring(gaps=[run.skipped(domain.name)])
    return run.remember(("ring", record.step.key), lambda: ring_in(run, record, stride))


def _in_the_ring(run: Context, domain: Domain) -> tuple[str, ...]:
    """A serviced tray that is alone in its rack has trays of other racks for its partners."""
    own = run.held_in(domain)
    borrowed = [tray for partner in run.plan.partners for tray in run.held_in(partner)]
    return (*own, *borrowed) if run.plan.scope.serviced and len(own) == 1 else own


def _following(trays: tuple[str, ...], stride: int) -> dict[str, str]:
    return {tray: trays[(index + stride) % len(trays)] for index, tray in enumerate(trays)}


def ring_step(
    run: Context,
    domain: Domain,
    label: str,
    stride: int = 1,
    from_gpu: bool = True,
    trays: tuple[str, ...] = (),
    seconds: int = perftest.SECONDS,
    beside: str = "",
) -> Record | None:
    profile, trays = run.plan.nics, trays or _in_the_ring(run, domain) or domain.trays
    following = _following(trays, stride)
    addresses = {tray: own for each in domains_of(run, trays) for tray, own in addresses_of(run, each).items()}
    gpus = {pci: profile.nics[number].gpu if from_gpu else None for pci, number in rail_functions(run.plan).items()}
    peers = {tray: addresses.get(peer, peer) for tray, peer in following.items()}
    extra = (*network_of(run.plan).perftest_args(run.plan), *profile.perftest_args)
    argv = perftest.ring_argv(run.plan.site, peers, gpus, extra, seconds)
    limit_s = 3 * run.plan.criteria.method.reading_seconds + seconds
    command = Command(argv, limit_s, seconds + 10, run.plan.site.tuning, beside=beside)
    return run.need(f"{domain.name}/nic-bandwidth-{label}", StepKind.LOAD, trays, command)


def ring_in(run: Context, record: Record, stride: int = 1) -> Ring:
    functions, following = rail_functions(run.plan), _following(record.step.hosts, stride)
    readings: Readings[Sections[perftest.Perftest]] = Readings()
    for tray, parsed in run.evidence.parsed(record, perftest.parse_ring).items():
        readings.take(tray, "ib_write_bw", parsed, "interrupted" if parsed.exit.ending.is_retried else None)
    result, planes = Ring(gaps=readings.gaps), defaultdict(list)
    for tray, own in readings.values.items():
        far = readings.values.get(following[tray], Sections({})).sections
        for pci, number in functions.items():
            client, server = own.sections.get(f"{pci} client"), far.get(f"{pci} server")
            # A run can print a good row and then abort, so both ends must exit 0.
            if client and server and client.value.gbit_s and not (client.code or server.code):
                planes[tray, number].append(client.value.gbit_s[-1])
            elif client:
                nic, failure = f"{tray}/nic{number}", client.failure or (server.failure if server else None)
                result.complaints[nic] = failure.quote if failure else client.last_words
                if failure:
                    result.causes[nic] = failure.cause
    for (tray, number), rates in planes.items():
        if f"{tray}/nic{number}" not in result.complaints:
            result.sent[f"{tray}/nic{number}"] = result.received[f"{following[tray]}/nic{number}"] = sum(rates)
    return result


def _best(rings: list[Ring], nic: str) -> float | None:
    """A NIC's rate: the lower of its best flow out and its best flow in."""
    flows = (
        [each.sent[nic] for each in rings if nic in each.sent],
        [each.received[nic] for each in rings if nic in each.received],
    )
    return min(map(max, flows)) if all(flows) else None


def _gate(run: Context, domain: Domain) -> str | None:
    return gates.tray_load(run, domain) or ("it takes two trays" if len(_in_the_ring(run, domain)) < 2 else None)


def _measure_again(run: Context, figure: Measurement, count: int) -> Fresh:
    """The rings alternate between two partners, so that a slow neighbour does not decide a tray's figure."""
    domain = run.plan.domain_of[figure.where]
    rings = [ring(run, domain, f"confirm-{number}", stride=1 + number % 2) for number in range(count)]
    samples = [value for each in rings if (value := figures_of(each, domain).get(figure.where))]
    if len(samples) == count:
        return Fresh(tuple(samples))
    gaps = [gap for each in rings for gap in each.gaps]
    return Fresh(faults=tuple(gaps[:1]))


def _without_a_partner(run: Context, domain: Domain) -> CheckOutput:
    """The NICs can wait for the rack's next whole test, unless it is they that have failed."""
    standing = (each for each in run.plan.earlier.failures if each.stands and host_of(each.item.part) in domain.trays)
    for failure in standing:
        if failure.is_on_the_nics and not is_excused(failure.findings, run.plan.waivers):
            message = f"{failure.item.part} has failed, and no other tray is idle to test it with"
            yield Finding(Status.SKIPPED, domain.name, message)
            return
    yield Untested("the NICs' rates", "no other tray was idle; the next whole test of the rack has them", domain.racks)


@domain_check(
    NAME,
    "nic-slow",
    passes="NICs clear the floor from GPU memory",
    needs=Needs.DOMAIN,
    profiles=WITH_SLURM,
    gate=_gate,
    tools=[IB_WRITE_BW],
    figures=[Figure(NAME, _measure_again, tray_cause="nic-slow")],
    clears=["regression.links"],
)
def bandwidth(run: Context, domain: Domain) -> CheckOutput:
    """Each NIC writes from GPU memory to the same rail of the next tray. A slow flow is tried with other partners."""
    if run.plan.has_one_serviced_tray(domain) and not run.plan.partners:
        yield from _without_a_partner(run, domain)
        return
    limit, trays = nic_limit(run), run.held_in(domain)
    down = {finding.where for finding in run.known_faults(domain, ("nic-down",))}
    nics = [f"{tray}/nic{number}" for tray in trays for number in range(len(run.plan.nics.nics))]
    rings = [ring(run, domain, "1")]

    def doubtful() -> list[str]:
        return [nic for nic in nics if nic not in down and (_best(rings, nic) or 0) < (limit.fail or 0)]

    for stride in (2, 3):
        if rings[0].sent and doubtful() and stride < len(_in_the_ring(run, domain)):
            rings.append(ring(run, domain, f"stride-{stride}", stride))
    # The same from host memory tells a fault in the path to the GPU from one in the cable.
    from_host = ring(run, domain, "host-memory", from_gpu=False) if rings[0].sent and doubtful() else Ring()
    gaps = [gap for each in (*rings, from_host) for gap in each.gaps]
    yield from gaps
    if any(gap.status is Status.SKIPPED for gap in gaps):
        return
    yield from (
        Finding(Status.SKIPPED, tray, "the tray could not be loaded") for tray in domain.trays if tray not in trays
    )
    for nic in (nic for nic in nics if all(gap.where != host_of(nic) for gap in gaps)):
        yield (
            _judge(run, nic, rings, from_host, limit)
            if nic not in down
            else Finding(Status.SKIPPED, nic, "a rail is down")
        )
    flows = ((nic, round(gbit_s / 8, 2)) for each in rings for nic, gbit_s in each.sent.items())
    yield from gauges(NAME, "GB/s", (flow for flow in flows if not is_impossible(run, 8 * flow[1])), DataPath.SCALE_OUT)
    if len(rings) == 1 and rings[0].sent:
        software, floor = f"driver {driver_of(run, domain)}", limit.fail and limit.fail / 8
        for where, value in figures_of(rings[0], domain).items():
            setup = setup_of(run, trays if where == domain.name else (where,), "per NIC")
            yield Measurement(
                NAME, where, run.plan.racks_at(where), DataPath.SCALE_OUT, (value,), setup, software, floor
            )


def figures_of(one: Ring, domain: Domain) -> dict[str, float]:
    """The mean NIC of each tray, and the median tray of the domain, in GB/s."""
    values = {tray: value for tray in domain.trays if (value := one.tray_gbyte_s(tray))}
    return values | {domain.name: median(values.values())} if values else {}


def _judge(run: Context, nic: str, rings: list[Ring], from_host: Ring, limit: Limit) -> Finding:
    line_gbit_s = run.plan.port_gbit_s * run.plan.nics.planes
    if (best := _best(rings, nic)) is None:
        error = next((each for each in rings if nic in each.complaints), rings[0]).error_of(nic)
        return replace(error, cause=rings[0].error_of(nic).cause)
    if is_impossible(run, best):
        message = f"{best:g} Gb/s is above the line rate of {line_gbit_s:g}; check fabric.nic_gbit_s"
        return Finding(Status.INVALID, nic, message, best, line_gbit_s, "Gb/s", cause="wrong-path")
    finding = at_least(
        best, limit, nic, f"its best from GPU memory with {len(rings)} different partners", DataPath.SCALE_OUT
    )
    finding = replace(finding, proofs=("RDMA writes on a named NIC, to another tray", "under the line rate"))
    # A GB300 NIC's link to the CPU carries about 500 Gb/s, so host memory cannot be asked to reach the floor.
    host = _best([from_host], nic) or 0
    if finding.status is Status.FAIL and host >= min(limit.fail or 0, _CLEARLY_FASTER * best):
        return replace(
            finding, cause="gpu-direct", message=f"{finding.message}; from host memory it reaches {host:.0f}"
        )
    return finding
