"""Proves which way a collective's data went, from its own output and the trays' NVLink identities."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from rackcheck.checks.common.programs import IDENTITY, rail_functions
from rackcheck.checks.inventory.gpu_state import identities
from rackcheck.checks.nvlink.link_status import gpu_gbyte_s
from rackcheck.model import hosts
from rackcheck.model.finding import DataPath, Status
from rackcheck.model.plan import Domain
from rackcheck.model.wording import counted
from rackcheck.networks import network_of
from rackcheck.networks.interface import WrongTransport
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least
from rackcheck.sdk.readings import read
from rackcheck.tools import nccl_run
from rackcheck.tools.nccl import Collective
from rackcheck.tools.nccl_debug import Debug


@dataclass(frozen=True)
class Test:
    """What a collective is meant to measure."""

    collective: Collective
    path: DataPath
    split: bool = False
    nvlink_between_trays: bool = True


@dataclass
class Proof:
    proofs: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    bound: float | None = None
    """The most busbw that the path can carry, where busbw has such a bound."""


class Contradiction(Exception):
    """The evidence contradicts the run's purpose."""

    def __init__(self, message: str, cause: str = "wrong-path", parts: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.cause, self.parts = cause, parts


def domains_of(run: Context, trays: tuple[str, ...]) -> list[Domain]:
    return list({(domain := run.plan.domain_of[tray]).name: domain for tray in trays}.values())


def tray_names(run: Context, trays: tuple[str, ...]) -> dict[str, str]:
    """The tray behind each name that a tool may print. Slurm's node name need not be the host name."""
    own: dict[str, str] = {}
    for domain in domains_of(run, trays):
        own |= run.remember((IDENTITY, domain.name), partial(_host_names, run, domain))
    return {hosts.short(tray): tray for tray in trays} | {own[tray]: tray for tray in trays if tray in own}


def _host_names(run: Context, domain: Domain) -> dict[str, str]:
    return {tray: hosts.short(identity.hostname) for tray, identity in read(run, IDENTITY, domain).values.items()}


def prove_domains(run: Context, trays: tuple[str, ...], debug: Debug, proof: Proof) -> None:
    """Proves that the trays share an NVLink domain exactly where the site file says that they do."""
    if len(trays) < 2:
        return
    domains, known = domains_of(run, trays), tray_names(run, trays)
    logged = {known[hosts.short(host)]: name for host, name in debug.domains.items() if hosts.short(host) in known}
    queried = {tray: names for domain in domains for tray, names in identities(run, domain).items()}
    if all(len(queried.get(tray, ())) == 1 and None not in queried[tray] for tray in trays):
        seen, source = {tray: str(*queried[tray]) for tray in trays}, "ClusterUUID and CliqueId"
    elif logged.keys() >= set(trays):
        seen, source = {tray: logged[tray] for tray in trays}, "NCCL's fabric UUID and clique"
    else:
        proof.proofs.append("domains as the site file lists them")
        return
    pairs = {(run.plan.domain_of[tray].name, identity) for tray, identity in seen.items()}
    if not len(pairs) == len(domains) == len(set(seen.values())):
        message = f"its trays are in {len(set(seen.values()))} NVLink domains by {source}; the site says {len(domains)}"
        raise Contradiction(message, "wrong-domain")
    proof.proofs.append(f"{counted(len(domains), 'NVLink domain')} by {source}")


def prove(run: Context, log: nccl_run.Run, test: Test, trays: tuple[str, ...], declared: bool) -> Proof:
    proof, names = Proof(), tray_names(run, trays)
    _prove_placement(run, log, test, trays, names, declared, proof)
    prove_domains(run, trays, log.debug, proof)
    prove_transport(run, log.debug, test, trays, names, proof)
    _prove_bytes(run, log, test, trays, proof)
    _prove_ceiling(run, log, test, trays, proof)
    return proof


def _prove_placement(
    run: Context,
    log: nccl_run.Run,
    test: Test,
    trays: tuple[str, ...],
    names: dict[str, str],
    declared: bool,
    proof: Proof,
) -> None:
    hardware = run.plan.criteria.hardware
    count = len(trays) * hardware.gpus_per_tray
    printed = {number: names.get(hosts.short(rank.host)) for number, rank in log.ranks.items()}
    if strangers := {rank.host for number, rank in log.ranks.items() if printed[number] is None}:
        raise Contradiction(f"it ran on {', '.join(sorted(strangers)[:3])}, which it was not meant to")
    if foreign := {
        r.gpu_name for r in log.ranks.values() if r.gpu_name and not any(n in r.gpu_name for n in hardware.gpu_names)
    }:
        raise Contradiction(f"it ran on {min(foreign)}, not on {run.plan.site.generation} GPUs", "wrong-gpu")
    if declared:
        proof.proofs.append(f"placement declared: {count} ranks on {len(trays)} trays")
    elif sorted(printed) != list(range(count)) or set(Counter(printed.values()).values()) != {hardware.gpus_per_tray}:
        shown = f"{len(printed)} ranks on {len(set(printed.values()))} trays"
        raise Contradiction(f"its rank lines show {shown}, not {count} on {len(trays)}")
    else:
        proof.proofs.append(f"rank lines: {count} ranks on {counted(len(trays), 'tray')}")
    if test.split and not declared:
        _prove_groups(run, log, trays, printed)
        proof.proofs.append(f"Group column: {log.groups} groups")
    elif not test.split and log.groups > 1:
        raise Contradiction(f"it was split into {log.groups} groups; unset NCCL_TESTS_SPLIT")
    misfit = log.misfit(count // log.groups)
    if misfit >= nccl_run.MISFIT_LIMIT:
        raise Contradiction(f"busbw over algbw does not fit a group of {count // log.groups} ranks")
    if misfit:
        proof.warnings.append(f"busbw over algbw is {misfit:.2%} off what {count // log.groups} ranks would print")


def _prove_groups(run: Context, log: nccl_run.Run, trays: tuple[str, ...], printed: dict[int, str | None]) -> None:
    """Proves that each group has one GPU in each domain or, within one domain, one on each tray."""
    across = len(domains_of(run, trays)) > 1
    members: dict[int, list[str]] = {}
    for number, rank in log.ranks.items():
        tray = str(printed[number])
        members.setdefault(rank.group, []).append(run.plan.domain_of[tray].name if across else tray)
    size = len({member for group in members.values() for member in group})
    if len(members) == 1:
        raise Contradiction(
            "the Group column shows no split; nccl-tests ignores NCCL_TESTS_SPLIT before 2025", "tool-build"
        )
    if size < 2 or any(len(group) != size or len(set(group)) != size for group in members.values()):
        raise Contradiction(f"its groups do not have one GPU in each {'rack' if across else 'tray'}")


def prove_transport(
    run: Context, debug: Debug, test: Test, trays: tuple[str, ...], names: dict[str, str], proof: Proof
) -> None:
    def known(printed: set[str]) -> tuple[str, ...]:
        return tuple(sorted(names[hosts.short(host)] for host in printed if hosts.short(host) in names))

    domains = len(domains_of(run, trays))
    if "NET/Socket" in debug.transports:
        raise Contradiction(
            "the data went over TCP (via NET/Socket), not RDMA", "socket-fallback", known(debug.socket_hosts)
        )
    nodes = {nodes for _, nodes, _ in debug.communicators}
    if test.split or not test.nvlink_between_trays:
        if any(on for _, _, on in debug.communicators) or 1 in nodes:
            raise Contradiction("it stayed on NVLink: NCCL reports multi-node NVLink on, or a single node")
    elif nodes and nodes != {domains}:
        if max(nodes) < domains:
            raise Contradiction(f"it stayed on NVLink: NCCL saw {max(nodes)} NVLink domain, not {domains}")
        message = f"it fell back to the NICs between trays: NCCL saw {max(nodes)} nodes, not {domains}"
        raise Contradiction(message, "nic-fallback", known(debug.unready_hosts))
    if test.path is DataPath.SCALE_UP and (others := sorted(debug.transports - {"P2P"})):
        raise Contradiction(f"it left NVLink: NCCL connected via {', '.join(others)}", "nic-fallback")
    if test.split and debug.transports and not debug.networks:
        raise Contradiction(f"it used no NIC: NCCL connected only via {', '.join(sorted(debug.transports))}")
    said = [f"nNodes {max(nodes)}"] if nodes else []
    if debug.transports:
        said.append(f"via {' and '.join(sorted(debug.transports))}")
    if said:
        proof.proofs.append(f"NCCL: {', '.join(said)}")
    try:
        if debug.networks:
            proof.proofs += network_of(run.plan).transport_proofs(run.plan, debug)
    except WrongTransport as wrong:
        raise Contradiction(str(wrong), wrong.cause) from None


def _prove_bytes(run: Context, log: nccl_run.Run, test: Test, trays: tuple[str, ...], proof: Proof) -> None:
    functions, own = rail_functions(run.plan), set(trays)
    sent: dict[str, int] = defaultdict(int)
    for (tray, pci), count in log.debug.sent_bytes().items():
        if pci in functions and tray in own:
            sent[f"{tray}/nic{functions[pci]}"] += count
    size, due = log.largest[0].size, len(trays) * len(run.plan.nics.nics)
    # Where the data goes through a virtual function, the port's own counter may see only stray packets.
    blind = sum(sent.values()) < size if log.debug.networks else not any(sent.values())
    if len(sent) < due or (test.path is not DataPath.SCALE_UP and blind):
        if test.split and not run.plan.scope.imported:
            proof.warnings.append("the NICs' byte counters could not be read")
    elif test.path is DataPath.SCALE_UP:
        # Storage may share the NICs, so traffic there contradicts nothing.
        if max(sent.values()) < size:
            proof.proofs.append("NIC byte counters: idle")
    elif sum(sent.values()) < size:
        raise Contradiction("it stayed on NVLink: the NICs sent less than one message")
    elif not test.split:
        proof.proofs.append(f"NIC byte counters: {sum(count >= size for count in sent.values())} of {due} NICs sent")
    else:
        share = run.plan.limit("scale-out.rail-bytes").scaled(max(median(sent.values()), size), "bytes")
        if idle := tuple(nic for nic, count in sent.items() if at_least(count, share, nic, "").status is Status.FAIL):
            message = f"{len(idle)} of {due} NICs carried little or none of it, so they were not tested"
            raise Contradiction(message, "nic-idle", idle)
        proof.proofs.append(f"NIC byte counters: all {due} NICs sent")


def alltoall_bound(
    run: Context, trays: tuple[str, ...], nvlink_between_trays: bool = True, oversubscription: float = 1
) -> float:
    """The most that alltoall can reach, B(N-1)/(N-G): each GPU sends what leaves its domain through its own NIC."""
    domains = [run.plan.domain_of[tray] for tray in trays]
    inside = min(Counter(domain.name for domain in domains).values()) if nvlink_between_trays else 1
    in_unit = min(Counter(domain.unit for domain in domains).values())
    gpus = run.plan.criteria.hardware.gpus_per_tray
    leaving = gpus * max(len(trays) - inside, oversubscription * (len(trays) - in_unit))
    return run.plan.nic_gbit_s / 8 * (gpus * len(trays) - 1) / leaving


def _prove_ceiling(run: Context, log: nccl_run.Run, test: Test, trays: tuple[str, ...], proof: Proof) -> None:
    links = min(gpu_gbyte_s(run, domain) for domain in domains_of(run, trays))
    peak, what = max(row.busbw for row in log.rows), "busbw"
    if test.split:
        ceiling = proof.bound = run.plan.nic_gbit_s / 8
    elif test.path is DataPath.SCALE_OUT:
        ceiling = proof.bound = alltoall_bound(run, trays, test.nvlink_between_trays)
    elif test.collective is Collective.ALL_REDUCE:
        # With reduction in the switches, busbw can exceed the link rate; algbw cannot.
        ceiling, peak, what = links, max(row.algbw for row in log.rows), "algbw"
    else:
        ceiling = proof.bound = links
    if peak > ceiling * (1 + run.plan.criteria.method.ceiling_allowance_percent / 100):
        carrier = "the NICs" if test.path is DataPath.SCALE_OUT else "NVLink"
        raise Contradiction(f"{what} of {peak:g} GB/s is above the {ceiling:.0f} GB/s that {carrier} can carry")
    proof.proofs.append(f"{what} under the ceiling of {ceiling:.0f} GB/s")
