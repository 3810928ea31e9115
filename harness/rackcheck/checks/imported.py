"""Judges imported measurements, which no step of the plan asked for, by what their own content says they are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rackcheck.checks.common import collective
from rackcheck.checks.common.collective import Series
from rackcheck.checks.common.path import Contradiction, Test, domains_of, tray_names
from rackcheck.checks.compute import rates
from rackcheck.checks.links import ber, nic_bandwidth
from rackcheck.checks.nvlink.link_status import gpu_gbyte_s
from rackcheck.checks.scale_out import rack_pairs
from rackcheck.checks.scale_up import collectives, single_tray
from rackcheck.checks.scale_up import nvbandwidth as copies
from rackcheck.checks.soak import burn
from rackcheck.model import hosts
from rackcheck.model.artifacts import Artifact
from rackcheck.model.errors import InputError
from rackcheck.model.finding import SOAK_LOAD, DataPath, Finding, Status
from rackcheck.model.plan import Plan
from rackcheck.model.site import FABRIC
from rackcheck.model.step import JOB, Origin, Record
from rackcheck.sdk import spans
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, bandwidth_limit
from rackcheck.sdk.readings import fault_of, finding_of
from rackcheck.tools import dcgm, detect, ibstat, mlxlink, nccl_run, nvbandwidth, perftest, signatures, training_logs
from rackcheck.tools.nccl import REQUIRED, Collective
from rackcheck.tools.signatures import ToolError

_FILLS_A_LINK = 65536
"""The smallest message size, in bytes, at which perftest reaches the line rate. It is the default."""
_COPY_CHECKS = {
    "device_to_device_memcpy_read_ce": "scale-up.pair-one-way",
    "device_to_device_memcpy_write_ce": "scale-up.pair-one-way",
    "device_to_device_bidirectional_memcpy_read_ce_total": "scale-up.pair-both-ways",
    "device_to_device_bidirectional_memcpy_write_ce_total": "scale-up.pair-both-ways",
    "bisect_write_ce": "scale-up.bisect",
    nvbandwidth.HOST_TO_GPU: "scale-up.host-to-gpu",
    nvbandwidth.GPU_TO_HOST: "scale-up.gpu-to-host",
}


@dataclass(frozen=True)
class Judged:
    check: str
    items: tuple[Finding | Artifact, ...]
    trays: tuple[str, ...] = ()


class Unplaced(Exception):
    """The output does not say which of the site's trays it ran on."""


def place(plan: Plan, printed: list[str], whole: bool, declared: tuple[str, ...], fits: bool) -> tuple[str, ...]:
    """The trays of a job, from the hosts that it printed if they are all there, or else from `--nodes`."""
    names = {hosts.short(tray): tray for rack in plan.site.racks for tray in rack.trays}
    if strangers := sorted({host for host in printed if hosts.short(host) not in names}):
        raise Unplaced(f"it ran on {', '.join(strangers[:3])}, which the site file does not list")
    own = {names[hosts.short(host)] for host in printed}
    if declared and (missing := own - set(declared)):
        raise InputError(f"it ran on {hosts.fold(missing)}, which --nodes does not hold")
    if not whole and not declared:
        raise Unplaced("it does not list all its hosts; import it again with --nodes")
    if not whole and not fits:
        raise InputError(
            f"its ranks do not fit the {len(declared)} trays of --nodes; give exactly the trays that it ran on"
        )
    return tuple(tray for tray in names.values() if tray in (own if whole else declared))


def place_collective(plan: Plan, log: nccl_run.Run, declared: tuple[str, ...]) -> tuple[tuple[str, ...], bool]:
    """The trays of an imported collective, and whether they came from `--nodes`."""
    whole = log.rank_count == len(log.ranks)
    count = len(declared) * plan.criteria.hardware.gpus_per_tray
    fits = count > max(log.ranks, default=0) and log.misfit(count // log.groups) < nccl_run.MISFIT_LIMIT
    fits &= log.rank_count in (None, count) or log.misfit(count) < log.misfit(log.rank_count or 1)
    return place(
        plan, [rank.host for rank in log.ranks.values()], whole, declared, fits or bool(collective.fault_in(log))
    ), not whole


def judge(run: Context, record: Record, origin: Origin) -> Iterator[Judged]:
    if record.step.purpose == "nccl":
        parsed = run.evidence.imported_log(record)
        for log in parsed.value.runs:
            yield _collective(run, log, origin)
        if not parsed.value.runs:
            yield _unread("scale-up.all-reduce", parsed.exit_error or parsed.value.problems[0].message)
    elif record.step.purpose == "nvbandwidth":
        yield from _copies(run, record, origin)
    elif record.step.purpose == detect.DCGM.name:
        yield _diagnostic(run, record, origin)
    elif record.step.purpose == detect.TRAINING.name:
        yield _training(run, record, origin)
    elif record.step.purpose == detect.ERROR_OUTPUT.name:
        parsed_error = run.evidence.parsed(record, signatures.parse)[JOB]
        if failure := parsed_error.value.failure:
            yield _failed(run, "preflight.tools", failure, failure.quote, origin)
        else:
            yield _unread("preflight.tools", parsed_error.exit_error or parsed_error.value.problems[0].message)
    else:
        yield _one_port(run, record, origin)


def _unread(check: str, message: str) -> Judged:
    return Judged(check, (Finding(Status.ERROR, FABRIC, message, cause="not-placed"),))


def _failed(run: Context, check: str, failure: ToolError, message: str, origin: Origin) -> Judged:
    """The finding for imported output that holds a known error.

    It lies where the error's line says, or else where the job was declared to run.
    """
    everywhere = {hosts.short(tray): tray for domain in run.plan.domains for tray in domain.trays}
    named = tuple(everywhere[name] for name in map(hosts.short, failure.hosts) if name in everywhere)
    trays = origin.declared or named
    finding = finding_of(failure, FABRIC, message, {hosts.short(tray): tray for tray in (*trays, *named)})
    if finding.part and (origin.declared or failure.blames_host):
        return Judged(check, (replace(finding, where=finding.part),))
    domains = domains_of(run, trays) or list(run.plan.domains)
    return Judged(check, (replace(finding, where=domains[0].name if len(domains) == 1 else FABRIC, part=None),))


def _collective(run: Context, log: nccl_run.Run, origin: Origin) -> Judged:
    fault, kind = collective.fault_in(log), log.collective
    try:
        placed, declared = place_collective(run.plan, log, origin.declared)
    except Unplaced as unplaced:
        if fault and fault.status is Status.ERROR and log.failure:
            return _failed(run, "scale-up.all-reduce", log.failure, fault.message, origin)
        own = (replace(fault, where=FABRIC),) if fault else ()
        return Judged("scale-up.all-reduce", (*own, *_unread("", str(unplaced)).items))
    domains = domains_of(run, placed)
    where = placed[0] if len(placed) == 1 else spans.name_of(domains)
    racks = None if len(domains) == 1 else ()
    if kind not in REQUIRED:
        if fault and fault.status is Status.ERROR and log.failure:
            return _failed(run, "scale-up.all-reduce", log.failure, fault.message, replace(origin, declared=placed))
        unjudged = Finding(
            Status.SKIPPED, where, f"{kind or 'its collective'} has no limit; import all_reduce or alltoall"
        )
        return Judged("scale-up.all-reduce", (replace(fault or unjudged, where=where, racks=racks),))
    name, test = _purpose(log, Collective(kind), len(placed), len(domains))
    series = Series(test, placed, (collective.assess(run, log, test, placed, declared),))
    inside = test.path is DataPath.SCALE_UP
    limit = collectives.limit_for(run, name, domains[0], placed) if inside else rack_pairs.limit_for(run, test, placed)
    finding = collective.judge(series, where, limit)
    if origin.expect and origin.expect != test.path and not series.faulty:
        message = f"it was meant to measure {origin.expect}, but its path is {test.path}: {finding.message}"
        return Judged(
            name,
            (replace(finding, status=Status.INVALID, message=message, cause="wrong-path", limit=None, racks=racks),),
        )
    if inside:
        [finding] = collectives.explain(run, domains[0], series, finding)
    if len(domains) > 1 and not finding.part:
        one = rack_pairs.Trial(tuple(domains), series, limit, finding)
        mine = tuple(rack for domain in domains for rack in domain.racks)
        finding = replace(finding, racks=mine) if finding.status.good else rack_pairs.laid_to_fabric(one)
    elif len(domains) > 1:
        finding = replace(finding, racks=run.plan.racks_at(str(finding.part)))
    return Judged(name, (finding, *collective.figures(run, name, series, where, limit)), placed if limit else ())


def _purpose(log: nccl_run.Run, kind: Collective, tray_count: int, domains: int) -> tuple[str, Test]:
    suffix = kind.replace("_", "-")
    if log.groups > 1 and kind is Collective.ALL_REDUCE:
        return "scale-out.rail-split", rack_pairs.RAIL_SPLIT
    # NVLink between trays that went off by itself is a fault; turned off on purpose, it makes another test.
    by_nic = tray_count > 1 and log.debug.settings.get("NCCL_MNNVL_ENABLE") == "0"
    if domains == 1 and not by_nic:
        return f"scale-up.{suffix}", Test(kind, DataPath.SCALE_UP)
    path = DataPath.SCALE_OUT if kind is Collective.ALLTOALL else DataPath.MIXED
    return f"scale-out.{suffix}", Test(kind, path, nvlink_between_trays=not by_nic)


def place_copies(
    plan: Plan, output: nvbandwidth.Bandwidths, table: nvbandwidth.Table, declared: tuple[str, ...]
) -> tuple[str, ...]:
    printed = [host for host, _ in output.ranks]
    if not table.name.startswith("multinode"):
        # Under MPI, a single-node testcase describes rank 0's tray.
        return place(plan, printed[:1], bool(printed), declared, len(declared) == 1)
    return place(
        plan, printed, bool(printed), declared, len(table.rows) == len(declared) * plan.criteria.hardware.gpus_per_tray
    )


def _listed(plan: Plan, printed: list[str]) -> tuple[str, ...]:
    names = set(map(hosts.short, printed))
    return tuple(tray for rack in plan.site.racks for tray in rack.trays if hosts.short(tray) in names)


def _copies(run: Context, record: Record, origin: Origin) -> Iterator[Judged]:
    parsed = run.evidence.parsed(record, nvbandwidth.parse)[JOB]
    tables = {
        table: name
        for table in parsed.value.tables
        if (name := _COPY_CHECKS.get(table.name.removeprefix("multinode_")))
    }
    ran_on = origin.declared or _listed(run.plan, [host for host, _ in parsed.value.ranks])
    domains = domains_of(run, ran_on)
    within = domains[0].name if len(domains) == 1 else FABRIC
    if fault := copies.fabric_fault(parsed.value, within, tray_names(run, ran_on)):
        yield Judged("scale-up.pair-one-way", (fault,))
        return
    if parsed.failure:
        message = f"nvbandwidth: {parsed.complaint}"
        yield _failed(run, "scale-up.pair-one-way", parsed.failure, message, replace(origin, declared=ran_on))
        return
    if fault := copies.fault_in(parsed, origin.declared[0] if len(origin.declared) == 1 else FABRIC):
        yield Judged("scale-up.pair-one-way", (fault,))
        return
    if local := rates.local_copies(parsed.value):
        yield _local_copies(run, parsed.value, local, origin)
    elif not tables:
        yield _unread("scale-up.pair-one-way", "none of its testcases has a limit")
    for table, name in tables.items():
        try:
            placed = place_copies(run.plan, parsed.value, table, origin.declared)
            domain, *others = domains_of(run, placed)
            where = placed[0] if len(placed) == 1 else domain.name
            if others or origin.expect == DataPath.SCALE_OUT:
                raise Contradiction("nvbandwidth measures NVLink inside one domain, and nothing between racks")
            proven = copies.prove(run, parsed.value, table, placed, declared=not parsed.value.ranks)
        except Unplaced as unplaced:
            yield _unread(name, str(unplaced))
            continue
        except Contradiction as contradiction:
            yield Judged(name, (Finding(Status.INVALID, where, str(contradiction), cause=contradiction.cause),))
            continue
        limit = bandwidth_limit(run.plan, name, gpu_gbyte_s(run, domain))
        if name in single_tray.TESTCASES:
            yield Judged(name, tuple(single_tray.judge_host_copies([proven], limit)), placed)
        elif table.targets:
            yield Judged(name, tuple(copies.judge_bisect(run, where, [proven], limit)), placed)
        else:
            yield Judged(name, tuple(copies.judge_matrix(run, where, proven, limit, None)), placed)


def _local_copies(run: Context, output: nvbandwidth.Bandwidths, cells: list[float], origin: Origin) -> Judged:
    """One launch on one tray has no peers to speak of, so only the floor judges it."""
    name, trays = rates.BANDWIDTH.name, origin.declared or _listed(run.plan, [host for host, _ in output.ranks[:1]])
    if len(trays) != 1:
        return _unread(name, "it does not name its tray; import it again with --nodes")
    if foreign := [each for each in output.gpu_names if not any(map(each.count, run.plan.criteria.hardware.gpu_names))]:
        message = f"it ran on {foreign[0]}, not on {run.plan.site.generation} GPUs"
        return Judged(name, (Finding(Status.INVALID, trays[0], message, cause="wrong-gpu"),))
    floor, what = run.plan.limit(name), rates.BANDWIDTH.what
    return Judged(name, tuple(at_least(cell, floor, f"{trays[0]}/gpu{gpu}", what) for gpu, cell in enumerate(cells)))


def _diagnostic(run: Context, record: Record, origin: Origin) -> Judged:
    """DCGM's output says neither how long it ran nor at what power, so it can fail a tray but never pass its soak."""
    if len(origin.declared) != 1:
        return _unread(SOAK_LOAD, "it does not name its tray; import it again with --nodes")
    [tray] = origin.declared
    diagnostic = run.evidence.parsed(record, dcgm.parse)[JOB].value
    findings = [burn.finding_for(tray, error) for error in diagnostic.errors]
    findings += [Finding(Status.ERROR, tray, problem.message, cause="burn-setup") for problem in diagnostic.problems]
    clean = Finding(Status.SKIPPED, tray, "dcgmi diag found no fault, but it does not stand for a soak")
    return Judged(SOAK_LOAD, tuple(findings or [clean]))


def _training(run: Context, record: Record, origin: Origin) -> Judged:
    """A job's log proves no path and has no peer, so it can cast doubt on its racks but never pass them."""
    check, parsed = "training.rack", run.evidence.parsed(record, training_logs.parse)[JOB]
    log, domains = parsed.value, domains_of(run, origin.declared)
    failure = run.evidence.parsed(record, signatures.parse)[JOB].value.failure
    if failure and failure.proves_fault:
        return _failed(run, check, failure, failure.quote, origin)
    where = spans.name_of(domains) or FABRIC
    if log.nan:
        trays = {hosts.short(tray): tray for domain in run.plan.domains for tray in domain.trays}
        tray = trays.get(hosts.short(log.nan_host))
        where = f"{tray}/gpu{log.nan_gpu}" if tray else where
        return Judged(check, (Finding(Status.INVALID, where, log.problems[0].message, cause="training-nan"),))
    message = f"{log.in_words}; a job's own log does not stand for the training phase"
    return Judged(check, (Finding(Status.SKIPPED, where, message),))


def _one_port(run: Context, record: Record, origin: Origin) -> Judged:
    """Judges output that names no rail. It can fail its tray, but never passes all the tray's rails."""
    check = {"mlxlink": "links.physical", "perftest": nic_bandwidth.NAME, "ibstat": "links.state"}[record.step.purpose]
    if len(origin.declared) != 1:
        return _unread(check, "it does not name its tray; import it again with --nodes")
    [tray] = origin.declared
    if record.step.purpose == "mlxlink":
        link = run.evidence.parsed(record, mlxlink.parse)[JOB].value
        problems, findings = link.problems, list(ber.judge_port(run, tray, link)) if link.state else []
        findings += [
            Finding(Status.FAIL, tray, f"counted: {name} {n:,}", n, 0, "errors", cause="nic-ber")
            for name, n in link.faults
            if n
        ]
    elif record.step.purpose == "perftest":
        parsed = run.evidence.parsed(record, perftest.parse)[JOB]
        judged = [_perftest_run(run, tray, table) for table in parsed.value.tables]
        if fault := fault_of("ib_write_bw", parsed, tray):
            # A run that aborted gives no figure, but it must not hide a slow NIC among the file's other runs.
            others = judged[:-1] if len({table.device for table in parsed.value.tables}) > 1 else []
            return Judged(check, (fault, *(each for each in others if each.status is Status.FAIL)))
        problems, findings = (), judged
    else:
        ports = run.evidence.parsed(record, ibstat.parse)[JOB].value
        down = {name: state for name, state in ports.states.items() if state != "Active"}
        problems = ports.problems
        findings = [
            Finding(Status.WARN, tray, f"{name} is {state}; ibstat does not say if it is a rail")
            for name, state in down.items()
        ] or [Finding(Status.SKIPPED, tray, f"all {len(ports.states)} ports are active; ibstat names no rail")]
    return Judged(
        check,
        (Finding(Status.ERROR, tray, problems[0].message, cause="not-measured"),) if problems else tuple(findings),
    )


def _perftest_run(run: Context, tray: str, table: perftest.Table) -> Finding:
    limit, name = nic_bandwidth.nic_limit(run), table.device or "its last row"
    finding = at_least(
        table.gbit_s / table.flows,
        limit,
        tray,
        f"{name}, for each flow," if table.flows > 1 else name,
        DataPath.SCALE_OUT,
    )
    if table.size < _FILLS_A_LINK:
        reason = f"messages of {table.size:,} bytes are too small to fill a link; use -s 1048576"
    elif table.flows > 1 and (table.parts_shown or finding.status is not Status.FAIL):
        reason = f"{table.gbit_s:g} Gb/s is the sum of {table.flows} flows, which can hide a slow one; run it one way"
    elif nic_bandwidth.is_impossible(run, table.gbit_s / table.flows):
        reason = f"{table.gbit_s:g} Gb/s is above the line rate"
    else:
        return finding
    return Finding(Status.INVALID, tray, f"{name}: {reason}", cause="wrong-path")
