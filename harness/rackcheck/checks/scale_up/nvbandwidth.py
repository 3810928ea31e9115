"""nvbandwidth across a domain: every pair of GPUs in turn, and all at once."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median

from rackcheck.checks.common.collective import setup_of
from rackcheck.checks.common.path import Contradiction, Proof, prove_domains, tray_names
from rackcheck.checks.common.programs import NVBANDWIDTH
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.checks.nvlink.link_status import gpu_gbyte_s
from rackcheck.comparison.compare import Fresh
from rackcheck.comparison.rule import Rule
from rackcheck.model import hosts
from rackcheck.model.artifacts import BANDS, Gauges, Matrix, Measurement
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import DataPath, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import JOB, Command, ExitReason, Record, StepKind
from rackcheck.model.wording import amount
from rackcheck.sdk import gates
from rackcheck.sdk.check import ACCEPTANCE, WITH_SLURM, Check, CheckOutput, Figure, HoldsBack, Needs, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, at_most, bandwidth_limit, commonest, gauges
from rackcheck.sdk.readings import cause_of, fault_of, finding_of
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools import nvbandwidth
from rackcheck.tools.nccl_debug import Debug
from rackcheck.tools.nvbandwidth import Bandwidths, Table
from rackcheck.tools.text import Code

TESTCASES = {
    "scale-up.pair-one-way": nvbandwidth.PAIR_ONE_WAY,
    "scale-up.pair-both-ways": nvbandwidth.PAIR_BOTH_WAYS,
    "scale-up.bisect": nvbandwidth.BISECT,
}
COPY_TRIAL, PAIR_TRIAL = "copy-trial", "pair-trial"
_LEAST_SECONDS_A_PAIR, _MARGIN = 1, 2


@dataclass(frozen=True)
class Copies:
    """A table whose place and path are proven."""

    table: Table
    gpus: tuple[str, ...]
    proofs: tuple[str, ...]

    @cached_property
    def typical(self) -> float:
        return median(self.table.cells)

    def by_gpu(self) -> Iterator[tuple[str, float]]:
        """Each GPU's own cell or, of a matrix of pairs, the median of its row."""
        if len(self.table.cells) == len(self.gpus):
            rates: Iterable[float] = self.table.cells
        else:
            rates = (median(cell for cell in row if cell is not None) for row in self.table.rows)
        return zip(self.gpus, (round(rate, 2) for rate in rates), strict=True)


def gpu_gauges(name: str, launches: Iterable[Copies]) -> Iterator[Gauges]:
    return gauges(name, "GB/s", (rate for each in launches for rate in each.by_gpu()), DataPath.SCALE_UP)


def fault_in(parsed: Parsed[Bandwidths], where: str, trays: Mapping[str, str] | None = None) -> Finding | None:
    """What went wrong with a launch.

    `trays` gives the tray of each host name, to name the one that printed the error.
    """
    problems, ending = parsed.value.problems, parsed.exit.ending
    if parsed.failure and parsed.failure.cause == "wrong-values":
        return finding_of(parsed.failure, where, f"nvbandwidth: {parsed.complaint}", trays or {})
    if ending is not ExitReason.EXITED:
        cause = "interrupted" if ending.is_retried and where not in parsed.exit.lost else cause_of(parsed.exit)
        return Finding(Status.ERROR, where, f"nvbandwidth: {parsed.exit_error}", cause=cause)
    if problems and problems[0].code is Code.RANKS_ALONE:
        return Finding(Status.INVALID, where, f"nvbandwidth: {problems[0].message}", cause="tool-build")
    if in_the_fabric := fabric_fault(parsed.value, where, trays or {}):
        return in_the_fabric
    fault = fault_of("nvbandwidth", parsed, where, trays or {})
    return replace(fault, cause="crash") if fault and parsed.exit_error and fault.cause == "not-measured" else fault


def fabric_fault(output: Bandwidths, where: str, trays: Mapping[str, str]) -> Finding | None:
    """nvbandwidth's own verdict on the fabric. It blames what differs from rank 0, but here the majority decides."""
    usual = commonest(each.clique for each in output.fabric if each.has_joined)
    causes = {
        "fabric-unready": [each for each in output.fabric if not each.has_joined],
        "wrong-domain": [each for each in output.fabric if each.clique != usual],
        "fabric-degraded": [each for each in output.fabric if each.is_unhealthy],
    }
    for cause, odd in causes.items():
        if odd:
            names = list(dict.fromkeys(trays.get(hosts.short(each.host), each.host) for each in odd))
            part = f"{names[0]}/gpu{odd[0].device}" if len(odd) == 1 else names[0]
            said = f"{odd[0].clique}, where the others have {usual}" if cause == "wrong-domain" else odd[0].state
            message = f"nvbandwidth says of {hosts.fold(names)}: {said}"
            is_placed = len(names) == 1 and names[0] in trays.values()
            return Finding(Status.FAIL, where, message, cause=cause, part=part if is_placed else None)
    return None


def prove(run: Context, output: Bandwidths, table: Table, trays: tuple[str, ...], declared: bool = False) -> Copies:
    """Raises Contradiction unless the table is one of these trays' GPUs, whole, and physically possible."""
    hardware, names, proof = run.plan.criteria.hardware, tray_names(run, trays), Proof()
    due = tuple(f"{tray}/gpu{index}" for tray in trays for index in range(hardware.gpus_per_tray))
    if foreign := {name for name in output.gpu_names if not any(known in name for known in hardware.gpu_names)}:
        raise Contradiction(f"it ran on {min(foreign)}, not on {run.plan.site.generation} GPUs", "wrong-gpu")
    if len(trays) == 1 and not table.name.startswith("multinode"):
        gpus = due
    elif declared:
        # --nodes has no order, so a rank cannot be laid to a tray.
        gpus = tuple(f"{run.plan.domain_of[trays[0]].name}/rank{rank}" for rank in range(len(due)))
        proof.proofs.append(f"placement declared: {len(due)} ranks on {len(trays)} trays")
    else:
        gpus = tuple(f"{names.get(hosts.short(host))}/gpu{device}" for host, device in output.ranks)
        if sorted(gpus) != sorted(due):
            raise Contradiction(f"its Process lines do not show one rank on each of the {len(due)} GPUs")
        proof.proofs.append(f"Process lines: {len(due)} ranks on {len(trays)} trays")
    if len(trays) > 1:
        prove_domains(run, trays, Debug(), proof)
    cells = len(due) if table.targets or len(table.rows) == 1 else len(due) * (len(due) - 1)
    if len(table.cells) != cells or len(table.rows) not in (1, len(due)) or max(table.targets, default=0) >= len(due):
        raise Contradiction(
            f"{table.name} has {len(table.cells)} of {cells} cells; N/A means that a pair has no peer access"
        )
    ceiling = gpu_gbyte_s(run, run.plan.domain_of[trays[0]]) * (2 if table.name.endswith("_total") else 1)
    if max(table.cells) > ceiling * (1 + run.plan.criteria.method.ceiling_allowance_percent / 100):
        raise Contradiction(
            f"a cell of {max(table.cells):g} GB/s is above the {ceiling:.0f} GB/s that NVLink can carry"
        )
    return Copies(table, gpus, (*proof.proofs, f"every cell under the ceiling of {ceiling:.0f} GB/s"))


def table_of(
    run: Context, parsed: Parsed[Bandwidths], testcase: str, trays: tuple[str, ...], where: str
) -> Copies | Finding:
    if fault := fault_in(parsed, where, tray_names(run, trays)):
        return fault
    table = next((each for each in parsed.value.tables if each.name in (testcase, f"{testcase}_total")), None)
    if table is None:
        return Finding(Status.ERROR, where, f"nvbandwidth waived {testcase}, or does not have it", cause="not-measured")
    try:
        return prove(run, parsed.value, table, trays)
    except Contradiction as contradiction:
        return Finding(Status.INVALID, where, f"nvbandwidth: {contradiction}", cause=contradiction.cause)


def trial_seconds_a_pair(run: Context, domain: Domain) -> float | None:
    """What one pair cost in preflight's matrix of two trays, less the start-up that its other trial took."""
    matrices, start_ups = (run.evidence.attempts(f"{domain.name}/{name}") for name in (PAIR_TRIAL, COPY_TRIAL))
    if not matrices or not start_ups or any(each[-1].exits[JOB].code != 0 for each in (matrices, start_ups)):
        return None
    gpus = len(matrices[-1].step.hosts) * matrices[-1].step.tasks
    return max(matrices[-1].seconds - start_ups[-1].seconds, 0) / (gpus * (gpus - 1))


def _seconds_allowed_a_pair(run: Context, domain: Domain, trays: int) -> float:
    """Every rank maps each pair's buffers, so at worst what a pair costs beyond its copying grows with the ranks."""
    beyond_copying_s = (trial_seconds_a_pair(run, domain) or 0) - nvbandwidth.SECONDS_PER_PAIR
    return max(_LEAST_SECONDS_A_PAIR, _MARGIN * beyond_copying_s * trays / 2)


def measure(run: Context, domain: Domain, name: str, label: str) -> Copies | Finding:
    trays, per_tray = run.held_in(domain) or domain.trays, run.plan.criteria.hardware.gpus_per_tray
    testcase = TESTCASES[name]
    pairs = 0 if testcase == nvbandwidth.BISECT else (len(trays) * per_tray) ** 2
    typical_s = 20 + nvbandwidth.SECONDS_PER_PAIR * pairs
    allowed_s = 100 + pairs * _seconds_allowed_a_pair(run, domain, len(trays))
    limit_s = run.plan.criteria.method.collective_seconds + round(allowed_s)
    command = Command(
        nvbandwidth.argv(run.plan.site, testcase), limit_s, typical_s, run.plan.site.tuning, in_container=True
    )
    record = run.need(f"{domain.name}/{name.partition('.')[2]}-{label}", StepKind.MPI, trays, command, per_tray)
    if record is None:
        return run.skipped(domain.name)
    result = run.remember(
        ("copies", record.step.key), lambda: table_of(run, outputs_in(run, record)[JOB], testcase, trays, domain.name)
    )
    if isinstance(result, Copies) and (buffer_mib := nvbandwidth.buffer_in(record.step.command.argv)):
        return replace(result, proofs=(*result.proofs, f"buffer of {buffer_mib} MiB"))
    return result


def outputs_in(run: Context, record: Record) -> dict[str, Parsed[Bandwidths]]:
    return run.evidence.parsed(record, nvbandwidth.parse, with_stderr=True)


def slow_lines(run: Context, copies: Copies) -> dict[int, Finding]:
    """The GPUs whose row or column is below the matrix's median, by rank."""
    typical, rows = copies.typical, copies.table.rows
    slow = {}
    for rank, (row, column) in enumerate(zip(rows, zip(*rows, strict=True), strict=True)):
        value, line = min(
            (median([cell for cell in cells if cell is not None]), line)
            for cells, line in ((row, "row"), (column, "column"))
        )
        finding = at_most(
            100 * (1 - value / typical) if typical else 0, run.plan.limit("scale-up.matrix-line"), copies.gpus[rank], ""
        )
        if finding.status is not Status.PASS:
            message = (
                f"its {line} of {copies.table.name} is {value:.0f} GB/s, "
                f"{finding.value:.1f}% below the median of {typical:.0f}"
            )
            slow[rank] = replace(
                finding, message=message, cause="gpu-slow", path=DataPath.SCALE_UP, proofs=copies.proofs
            )
    return slow


def low_cells(run: Context, copies: Copies, limit: Limit | None) -> dict[tuple[str, str], float]:
    """The low cells that no slow row or column accounts for, and that are not just part of a slow matrix."""
    slow, typical = slow_lines(run, copies), copies.typical
    edge = typical * (1 - (run.plan.limit("scale-up.matrix-line").fail or 0) / 100)
    if limit and limit.fail and typical >= limit.fail:
        edge = max(edge, limit.fail)
    return {
        (copies.gpus[a], copies.gpus[b]): cell
        for a, row in enumerate(copies.table.rows)
        for b, cell in enumerate(row)
        if cell is not None and cell < edge and a not in slow and b not in slow
    }


def judge_level(where: str, copies: Copies, value: float, limit: Limit | None, what: str) -> Finding:
    what = f"the {what} of {copies.table.name} on {len(copies.gpus)} GPUs"
    if limit is None:
        finding = Finding(Status.PASS, where, "", round(value, 2), unit="GB/s", path=DataPath.SCALE_UP)
    else:
        finding = at_least(round(value, 2), limit, where, what, DataPath.SCALE_UP)
    return replace(finding, message=finding.message or f"{what} is {amount(value, 'GB/s')}", proofs=copies.proofs)


def judge_matrix(
    run: Context, where: str, copies: Copies, limit: Limit | None, again: Copies | None
) -> Iterator[Finding | Matrix]:
    """Judges a matrix. A lone low cell fails if it is low `again`; with no second matrix, only under the floor."""
    typical = copies.typical
    bands = tuple(
        "".join(" " if cell is None else str(bisect_right(BANDS, 100 - 100 * cell / (typical or 1))) for cell in row)
        for row in copies.table.rows
    )
    yield Matrix(where, copies.table.name, copies.gpus, round(typical, 2), bands)
    yield judge_level(where, copies, typical, limit, "median pair")
    yield from slow_lines(run, copies).values()
    floor = limit.fail if limit else None
    low_again = low_cells(run, again, limit) if again else {}
    if again:
        yield from (slow_lines(run, again).values())
    for pair, cell in low_cells(run, copies, limit).items():
        failed = pair in low_again if again else floor is not None and cell < floor
        second = f", and {'as low' if failed else 'normal'} when measured again" if again else ""
        message = f"with {pair[1]} it gives {cell:g} GB/s against a median of {typical:.0f}{second}"
        status = Status.FAIL if failed else Status.WARN
        yield Finding(
            status,
            pair[0],
            message,
            cell,
            floor,
            "GB/s",
            path=DataPath.SCALE_UP,
            proofs=copies.proofs,
            cause="gpu-slow",
        )


def judge_bisect(run: Context, where: str, launches: list[Copies], limit: Limit | None) -> Iterator[Finding]:
    first = launches[0]
    flows = [fmean(cells) for cells in zip(*(each.table.cells for each in launches), strict=True)]
    yield judge_level(where, first, min(flows), limit, "slowest flow")
    for rank, (flow, target) in enumerate(zip(flows, first.table.targets, strict=True)):
        below = 100 * (1 - flow / (median(flows) or 1))
        if at_most(below, run.plan.limit("scale-up.matrix-line"), where, "").status is not Status.PASS:
            # It cannot tell the writer from its target, and no figure says how even the flows should be.
            message = (
                f"{first.gpus[rank]} writes to {first.gpus[target]} {below:.1f}% below the median when all write at "
                "once"
            )
            yield Finding(
                Status.WARN, where, message, round(flow, 2), unit="GB/s", path=DataPath.SCALE_UP, proofs=first.proofs
            )


def _figure(run: Context, domain: Domain, name: str, launches: list[Copies], limit: Limit) -> Measurement:
    samples = tuple(round(each.typical, 2) for each in launches)
    setup, software = setup_of(run, run.held_in(domain)), f"driver {driver_of(run, domain)}"
    return Measurement(name, domain.name, domain.racks, DataPath.SCALE_UP, samples, setup, software, limit.fail)


def _measure_again(run: Context, figure: Measurement, count: int) -> Fresh:
    launches = repeat(run, run.plan.domain_of[figure.where], figure.name, "confirm-", count)
    if isinstance(launches, Finding):
        return Fresh(faults=(launches,))
    return Fresh(tuple(each.typical for each in launches))


def _pair_check(name: str, about: str, clears: tuple[str, ...] = ()) -> Check:
    @domain_check(
        name,
        "rack-slow",
        needs=Needs.DOMAIN,
        profiles=ACCEPTANCE,
        gate=gates.scale_up,
        tools=[NVBANDWIDTH],
        # A matrix of every pair takes minutes.
        figures=[Figure(name, _measure_again, Rule(one_can_lead=True), fresh_launches=2)],
        about=about,
        clears=clears,
        holds_back=HoldsBack.LATER_PHASES_IF_FAILED,
    )
    def check(run: Context, domain: Domain) -> CheckOutput:
        copies = measure(run, domain, name, "1")
        if isinstance(copies, Finding):
            yield copies
            return
        limit = bandwidth_limit(run.plan, name, gpu_gbyte_s(run, domain))
        again = measure(run, domain, name, "2") if low_cells(run, copies, limit) else None
        if isinstance(again, Finding):
            yield (again)
        yield _figure(run, domain, name, [copies], limit)
        yield from gpu_gauges(name, [copies, again] if isinstance(again, Copies) else [copies])
        yield from judge_matrix(run, domain.name, copies, limit, again if isinstance(again, Copies) else None)

    return check


def repeat(run: Context, domain: Domain, name: str, label: str, count: int) -> list[Copies] | Finding:
    results = []
    for number in range(1, count + 1):
        results.append(result := measure(run, domain, name, f"{label}{number}"))
        if isinstance(result, Finding) and result.status is not Status.SKIPPED:
            return result
    return next(
        (each for each in results if isinstance(each, Finding)), [each for each in results if isinstance(each, Copies)]
    )


one_way = _pair_check(
    "scale-up.pair-one-way", "Copies between every pair of GPUs, naming a slow row or column.", ("scale-up.tray-pairs",)
)
both_ways = _pair_check("scale-up.pair-both-ways", "The same in both directions at once.")


@domain_check(
    "scale-up.bisect",
    "rack-slow",
    needs=Needs.DOMAIN,
    profiles=WITH_SLURM,
    gate=gates.scale_up,
    tools=[NVBANDWIDTH],
    figures=[Figure("scale-up.bisect", _measure_again, Rule(one_can_lead=True))],
    holds_back=HoldsBack.LATER_PHASES_IF_FAILED,
)
def bisect(run: Context, domain: Domain) -> CheckOutput:
    """Every GPU writes to one in the other half of the domain, all at once."""
    launches = repeat(run, domain, "scale-up.bisect", "", run.plan.repeats)
    if isinstance(launches, Finding):
        yield launches
        return
    limit = bandwidth_limit(run.plan, "scale-up.bisect", gpu_gbyte_s(run, domain))
    yield _figure(run, domain, "scale-up.bisect", launches, limit)
    yield from gpu_gauges("scale-up.bisect", launches)
    yield from judge_bisect(run, domain.name, launches, limit)
