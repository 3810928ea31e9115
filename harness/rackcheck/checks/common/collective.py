"""Launches a collective, several times if need be, and turns what it printed into a proven figure or a fault."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from rackcheck.checks.common.path import Contradiction, Proof, Test, domains_of, prove, tray_names
from rackcheck.checks.common.programs import rail_functions
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.comparison.compare import Fresh
from rackcheck.model import hosts
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import DataPath, Finding, Status, host_of
from rackcheck.model.step import JOB, Command, ExitReason, Record, StepKind
from rackcheck.model.variables import settings_label
from rackcheck.model.wording import amount
from rackcheck.networks import network_of
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least
from rackcheck.sdk.readings import cause_of, finding_of, not_understood, parts_named
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools import nccl, nccl_log, nccl_run
from rackcheck.tools.signatures import ToolError
from rackcheck.tools.text import Code

_START_UP_S = 20
_ROUNDING = 0.999
"""alltoall rounds each peer's share down, so 8G prints as a little less."""


@dataclass(frozen=True, slots=True)
class Proven:
    """What is kept of a launch that ran correctly."""

    proof: Proof
    busbw: float
    size_gib: float
    curve: tuple[tuple[int, float], ...]
    gpus: int | None
    """Where the rank lines show them all."""
    timing: nccl_run.Timing
    nccl_version: str
    nvls_channels: int | None
    times: tuple[nccl_run.Row, ...] = ()
    """One row for each size, from the smallest."""

    @classmethod
    def of(cls, log: nccl_run.Run, proof: Proof) -> "Proven":
        timing, by_size = log.timing, {row.size: row for row in log.scored_rows}
        return cls(
            proof,
            busbw=timing.busbw,
            size_gib=log.largest[0].size / 2**30,
            curve=tuple((size, row.busbw) for size, row in by_size.items() if size),
            gpus=len(log.ranks) if len(log.ranks) == log.rank_count else None,
            timing=timing,
            nccl_version=log.debug.version,
            nvls_channels=0 if log.debug.settings.get("NCCL_NVLS_ENABLE") == "0" else log.debug.nvls_channels,
            times=tuple(by_size.values()),
        )


@dataclass(frozen=True, slots=True)
class Launch:
    """One launch: its fault, or else its figure."""

    fault: Finding | None = None
    suspects: tuple[str, ...] = ()
    """The parts that the evidence of a fault names."""
    proven: Proven | None = None

    @property
    def busbw(self) -> float:
        return self.proven.busbw if self.proven else 0


@dataclass(frozen=True)
class Series:
    """Launches of one test on the same trays, up to the first fault."""

    test: Test
    trays: tuple[str, ...]
    launches: tuple[Launch, ...]

    @property
    def samples(self) -> tuple[float, ...]:
        return tuple(launch.busbw for launch in self.launches if not launch.fault)

    @property
    def faulty(self) -> Launch | None:
        """The launch that went wrong, or else one that has not been run."""
        faults = [launch for launch in self.launches if launch.fault]
        return faults[-1] if faults else None

    @property
    def pending(self) -> bool:
        return bool(self.faulty and self.faulty.fault and self.faulty.fault.status is Status.SKIPPED)


def command_for(
    run: Context,
    test: Test,
    trays: tuple[str, ...],
    *,
    sweep: bool,
    gpus: int = 1,
    cycles: int = 1,
    size: str | None = None,
    limit_s: float | None = None,
) -> Command:
    per_tray, domains = run.plan.criteria.hardware.gpus_per_tray, len(domains_of(run, trays))
    split = (per_tray * len(trays) // domains if domains > 1 else per_tray) if test.split else None
    running_s = 0 if size else operation_seconds(run, test) * cycles * (2 if sweep else 1)
    # Start-up grows with the number of ranks.
    limit_s = limit_s or run.plan.criteria.method.collective_seconds * (1 + len(trays) // 256) + (
        3 * running_s if cycles > 1 else 0
    )
    command = nccl.command(
        run.plan.site,
        test.collective,
        limit_s=limit_s,
        typical_s=_START_UP_S + running_s,
        sweep=sweep,
        size=size,
        gpus=gpus,
        split=split,
        cycles=cycles,
        rails=rail_functions(run.plan) if len(trays) > 1 else (),
    )
    return replace(command, env=network_of(run.plan).nccl_env(run.plan) | command.env)


def operation_seconds(run: Context, test: Test) -> float:
    """Roughly how long one row of the largest size takes, in both halves."""
    hardware = run.plan.criteria.hardware
    algbw = (
        run.plan.nic_gbit_s / 8
        if test.path is DataPath.SCALE_OUT
        else hardware.links_per_gpu * hardware.link_gbyte_s / 2
    )
    return 2 * nccl.ITERATIONS * test.collective.largest_gib * 2**30 / 1e9 / algbw


def launch(
    run: Context, step_id: str, test: Test, trays: tuple[str, ...], *, sweep: bool = False, cycles: int = 1
) -> Launch:
    command = command_for(run, test, trays, sweep=sweep, cycles=cycles)
    record = run.need(
        step_id, StepKind.MPI, trays, command, run.plan.criteria.hardware.gpus_per_tray, ordered=test.split
    )
    if record is None:
        return Launch(run.skipped(JOB))
    return run.remember(("launch", record.step.key), lambda: assess_step(run, logs_in(run, record)[JOB], test, trays))


def logs_in(run: Context, record: Record) -> dict[str, Parsed[nccl_log.Log]]:
    return run.evidence.parsed(record, nccl_log.summarise, with_stderr=True)


def repeats_of(run: Context, test: Test) -> int:
    """How many launches are behind a figure. The collectives that no score rests on get the short count."""
    short = min(run.plan.repeats, run.plan.criteria.method.short_repeats)
    return run.plan.repeats if test.collective in nccl.REQUIRED else short


def repeat(run: Context, name: str, test: Test, trays: tuple[str, ...], count: int, *, sweep: bool = True) -> Series:
    """Launches the standard sweep, then the scored size alone several times. The first fault ends the series."""
    launches = []
    for number in range(1, count + 1):
        launches.append(launch(run, f"{name}-{number}", test, trays, sweep=sweep and number == 1))
        if (fault := launches[-1].fault) and fault.status is not Status.SKIPPED:
            break
    return Series(test, trays, tuple(launches))


def assess_step(run: Context, parsed: Parsed[nccl_log.Log], test: Test, trays: tuple[str, ...]) -> Launch:
    """The figure or the fault of a launch that rackcheck made itself, whose exit status is known."""
    return launch_fault(run, parsed, trays) or assess(run, parsed.value.runs[0], test, trays)


def launch_fault(run: Context, parsed: Parsed[nccl_log.Log], trays: tuple[str, ...]) -> Launch | None:
    """What kept a launch from running to its end as one job."""
    runs = parsed.value.runs
    log = runs[0] if runs else nccl_run.Run()
    if wrong := next((problem for problem in parsed.value.problems if problem.code is Code.WRONG_VALUES), None):
        return _fault(Status.FAIL, f"it gave {wrong.message}", "wrong-values")
    if parsed.exit.ending is ExitReason.TIMED_OUT:
        if "NET/Socket" in log.debug.transports:
            return None
        if parsed.failure and parsed.failure.cause not in ("crash", "hang", "needs-root"):
            return _explained(run, parsed.failure, str(parsed.exit_error), trays)
        if log.ranks:
            stage = f"after {len(log.rows)} rows" if log.rows else "before its first row"
            return _fault(Status.FAIL, f"it hung {stage}: {parsed.exit_error}", "hang")
        return _fault(Status.ERROR, f"it hung at start-up: {parsed.exit_error}", "hang")
    if parsed.exit.ending is not ExitReason.EXITED:
        lost = tuple(tray for tray in trays if tray in parsed.exit.lost)
        cause = "interrupted" if parsed.exit.ending.is_retried else cause_of(parsed.exit)
        part = lost[0] if len(lost) == 1 else None
        return Launch(Finding(Status.ERROR, JOB, str(parsed.exit_error), cause=cause, part=part), lost)
    if parsed.exit_error and parsed.failure:
        return _explained(run, parsed.failure, parsed.exit_error, trays)
    if len(runs) > 1:
        return _fault(Status.INVALID, "the tasks ran as separate jobs", "tool-build")
    if parsed.exit_error:
        return _fault(Status.ERROR, parsed.exit_error, "tool-missing" if parsed.exit.code == 127 else "crash")
    return None if runs else Launch(not_understood(JOB, "nccl-tests", parsed.value.problems[0].message))


def _explained(run: Context, failure: ToolError, message: str, trays: tuple[str, ...]) -> Launch:
    names = tray_names(run, trays)
    return Launch(finding_of(failure, JOB, message, names), parts_named(failure, names))


def assess(run: Context, log: nccl_run.Run, test: Test, trays: tuple[str, ...], declared: bool = False) -> Launch:
    if fault := fault_in(log):
        failure = log.failure if fault.status is Status.ERROR else None
        return _explained(run, failure, fault.message, trays) if failure else Launch(fault)
    try:
        proof = prove(run, log, test, trays, declared)
    except Contradiction as contradiction:
        finding = Finding(Status.INVALID, JOB, str(contradiction), cause=contradiction.cause)
        value = round(log.largest[0].busbw, 2) if log.rows else None
        return Launch(replace(finding, value=value, unit="GB/s" if log.rows else None), contradiction.parts)
    if not (row := log.largest[0]).is_standard:
        message = f"it ran {row.redop} on {row.datatype}; a figure counts for a sum of floats"
        return _fault(Status.INVALID, message, "wrong-path")
    size, due = log.largest[0].size, run.plan.criteria.method.scored_gib
    if size < due * 2**30 * _ROUNDING:
        return _fault(
            Status.INVALID,
            f"its largest size is {size / 2**30:.3g} GiB; a figure counts from {due:g} GiB",
            "wrong-path",
        )
    if not log.checked or not all(row.checked for row in log.rows):
        proof.warnings.append("it ran with checking off, so wrong values would have gone unseen")
    return Launch(proven=Proven.of(log, proof))


def fault_in(log: nccl_run.Run) -> Finding | None:
    """The fault that makes a run unusable wherever it ran. TCP fallback is left to the path proof."""
    verdicts = {
        Code.WRONG_VALUES: (Status.FAIL, "wrong-values"),
        Code.RANKS_ALONE: (Status.INVALID, "tool-build"),
        Code.TOOL_ERROR: (Status.ERROR, "crash"),
    }
    for problem in log.problems():
        if problem.code is Code.SOCKET_TRANSPORT:
            return None
        if problem.sought:
            return not_understood(JOB, "nccl-tests", f"{problem.message}; {problem.sought} was sought")
        status, cause = verdicts[problem.code]
        failure = log.failure if problem.code is Code.TOOL_ERROR else None
        return Finding(status, JOB, problem.message, cause=failure.cause if failure else cause)
    return None


def _fault(status: Status, message: str, cause: str) -> Launch:
    return Launch(Finding(status, JOB, message, cause=cause))


def judge(series: Series, where: str, limit: Limit | None) -> Finding:
    """The series' fault, or its mean compared with the limit. With no limit, a clean run on the right path passes."""
    test, faulty = series.test, series.faulty
    name = f"rail-split {test.collective}" if test.split else test.collective
    if faulty and faulty.fault:
        one_part = faulty.suspects[0] if len(faulty.suspects) == 1 else None
        one_tray = {host_of(part) for part in faulty.suspects}
        part = one_part or (one_tray.pop() if len(one_tray) == 1 else None)
        message = faulty.fault.message if series.pending else f"{name}: {faulty.fault.message}"
        return replace(faulty.fault, where=where, message=message, part=part)
    first, value = series.launches[0].proven, round(fmean(series.samples), 2)
    assert first
    what = f"{name} on {f'{first.gpus} GPUs' if first.gpus else hosts.fold(series.trays)} at {first.size_gib:.0f} GiB"
    warnings = [warning for launch in series.launches if launch.proven for warning in launch.proven.proof.warnings]
    if limit is None:
        finding = Finding(Status.PASS, where, "", value, unit="GB/s", path=test.path)
    else:
        finding = at_least(value, limit, where, what, test.path)
        if limit.fail is not None and min(series.samples) < limit.fail <= value:
            warnings.append(f"one launch gave {min(series.samples):g} GB/s, under the limit")
    said = [finding.message or f"{what} is {amount(value, 'GB/s')}"]
    if first.proof.bound and test.path is DataPath.SCALE_OUT:
        said.append(f"{value / first.proof.bound:.0%} of its bound")
    if len(series.samples) > 1:
        said.append(f"mean of {len(series.samples)} launches")
    if limit is None:
        said.append("no floor applies to a group of this size")
    if warnings and finding.status is Status.PASS:
        finding = replace(finding, status=Status.WARN, cause="caveat")
    return replace(finding, message="; ".join((*said, *dict.fromkeys(warnings))), proofs=tuple(first.proof.proofs))


def as_fresh(series: Series, where: str) -> Fresh:
    """A series of fresh launches, for the comparison."""
    return Fresh(faults=(judge(series, where, None),)) if series.faulty else Fresh(series.samples)


def figures(run: Context, name: str, series: Series, where: str, limit: Limit | None) -> Iterator[Measurement]:
    """The series as a measurement, if it gave one."""
    first = series.launches[0].proven
    if series.faulty or not first:
        return
    domains = domains_of(run, series.trays)
    drivers = "+".join(sorted({driver_of(run, domain) for domain in domains}))
    units = "one unit" if len({domain.unit for domain in domains}) == 1 else "across units"
    yield Measurement(
        name,
        where,
        racks=tuple(dict.fromkeys(run.plan.site.rack_of[tray].name for tray in series.trays)),
        path=series.test.path,
        samples=series.samples,
        setup=setup_of(run, series.trays, f"domains {len(domains)}, {units}, {first.size_gib:.0f} GiB"),
        software=f"driver {drivers}, NCCL {first.nccl_version}",
        floor=limit.fail if limit else None,
        bound=first.proof.bound,
        curve=first.curve if len(series.trays) > 1 or run.plan.scope.imported else (),
    )


def setup_of(run: Context, trays: tuple[str, ...], rest: str = "") -> str:
    site = run.plan.site
    settings = settings_label(site.tuning)
    return ", ".join(filter(None, (f"{site.generation} {site.shape}", f"trays {len(trays)}", rest, settings)))
