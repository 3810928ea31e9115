"""Each program that the run will use, launched once and small with its real arguments, across two trays.

No trial waits for another to pass, so that one run lists every set-up fault in its first minutes.
"""

from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.common import collective
from rackcheck.checks.common.path import Contradiction, Test, prove, tray_names
from rackcheck.checks.common.programs import BURN, JOB_STEP
from rackcheck.checks.links import nic_bandwidth
from rackcheck.checks.preflight.readiness import programs_due
from rackcheck.checks.scale_out.rack_pairs import RAIL_SPLIT
from rackcheck.checks.scale_up import nvbandwidth as copies
from rackcheck.checks.soak.burn import diagnostic_faults
from rackcheck.model import hosts
from rackcheck.model.finding import SOAK_LOAD, DataPath, Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.step import JOB, Command, ExitReason, Record, StepKind
from rackcheck.schedulers import scheduler_of
from rackcheck.sdk import gates
from rackcheck.sdk.check import ACCEPTANCE, WITH_SLURM, CheckOutput, CheckStage, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, fault_of, read
from rackcheck.tools import burn, nvbandwidth
from rackcheck.tools.nccl import REQUIRED

_MAKES_UNUSABLE = ("tool-missing", "tool-build", "tool-arguments", "mpi-launch", "container")
_SMALL_BUFFER_MIB = 16
_RDMA_SECONDS = 4
_ON_THE_NEXT_TRAYS = ("mpi-alltoall", "rail-split-trial")
"""The second trial of a check, which so runs beside the first."""
_TESTCASES = Probe(
    "testcases",
    lambda plan: nvbandwidth.list_argv(plan.site),
    nvbandwidth.parse_list,
    in_container=True,
    slow=10,
    program="nvbandwidth",
)


def trial_trays(run: Context, domain: Domain, program: str, step: str) -> tuple[str, ...]:
    """Two trays with no known fault to try a program on, or those on which an earlier visit did.

    None if it is missing.
    """
    if earlier := [each for each in run.evidence.attempts(f"{domain.name}/{step}") if not run.is_retried(each)]:
        return earlier[0].step.hosts
    if gates.tray_load(run, domain, program):
        return ()
    faulty = {host_of(f.part) for f in run.found(domain) if f.part and not f.status.good and not f.tool}
    trays = tuple(tray for tray in run.held_in(domain) if tray not in faulty)
    return trays[2:4] if step in _ON_THE_NEXT_TRAYS and len(trays) >= 4 else trays[:2]


def as_trial_fault(fault: Finding, domain: Domain, program: str) -> Finding:
    """A fault as preflight reports it. A hang is only an error here: the full test finds the tray to blame."""
    status = Status.ERROR if fault.cause == "hang" or fault.status is Status.INVALID else fault.status
    tool = program if fault.cause in _MAKES_UNUSABLE else None
    return replace(fault, status=status, where=domain.name, tool=tool)


def _limit_s(run: Context) -> int:
    method = run.plan.criteria.method
    return min(2 * method.reading_seconds, method.collective_seconds)


@domain_check("preflight.nvbandwidth", "tool-build", optional=True, stage=CheckStage.AFTER_READINGS)
def testcases(run: Context, domain: Domain) -> CheckOutput:
    """nvbandwidth lists the testcases needed. Asked for one that it lacks, it would exit 0."""
    program = run.plan.site.tools.nvbandwidth
    if program not in programs_due(run, in_container=True) or not (
        trays := trial_trays(run, domain, program, _TESTCASES.name)[:1]
    ):
        return
    needed = {nvbandwidth.HOST_TO_GPU, nvbandwidth.GPU_TO_HOST, nvbandwidth.TRAY_PAIRS}
    if run.plan.uses_slurm:
        needed |= set(copies.TESTCASES.values())
    listed = read(run, _TESTCASES, domain, hosts=trays)
    yield from listed.gaps
    for cases in listed.values.values():
        missing = needed - cases.names
        if missing and run.plan.uses_slurm:
            command = Command(nvbandwidth.list_argv(run.plan.site), _limit_s(run), 5, run.plan.site.tuning, True)
            if (
                record := run.need(f"{domain.name}/testcases-two-tasks", StepKind.MPI, trays, command, tasks=2)
            ) is None:
                yield run.skipped(domain.name)
                return
            parsed = run.evidence.parsed(record, nvbandwidth.parse_list)[JOB]
            if fault := fault_of(program, parsed, domain.name, tray_names(run, trays)):
                yield as_trial_fault(fault, domain, program)
                return
            missing -= parsed.value.names
        if missing:
            fix = "build v0.7 or newer with cmake -DMULTINODE=1"
            if run.plan.uses_slurm:
                fix += f", and check that {scheduler_of(run.plan.site).mpi_setting} suits its MPI"
            yield Finding(
                Status.ERROR, domain.name, f"{program} lacks {', '.join(sorted(missing))}; {fix}", tool=program
            )
        else:
            yield Finding(Status.PASS, domain.name, f"{program} lists the {len(needed)} testcases needed")


def _launch(run: Context, domain: Domain, step: str, test: Test, trays: tuple[str, ...]) -> Record | None:
    command = collective.command_for(run, test, trays, sweep=False, size="1M", limit_s=_limit_s(run))
    gpus = run.plan.criteria.hardware.gpus_per_tray
    return run.need(f"{domain.name}/{step}", StepKind.MPI, trays, command, gpus, ordered=test.split)


@domain_check("preflight.mpi", "mpi-launch", profiles=WITH_SLURM, optional=True, stage=CheckStage.AFTER_READINGS)
def mpi(run: Context, domain: Domain) -> CheckOutput:
    """nccl-tests runs as one MPI job across two trays."""
    site = run.plan.site
    for kind, program in zip(REQUIRED, (site.tools.all_reduce_perf, site.tools.alltoall_perf), strict=True):
        if program not in programs_due(run, in_container=True) or not (
            trays := trial_trays(run, domain, program, f"mpi-{kind}")
        ):
            continue
        if (record := _launch(run, domain, f"mpi-{kind}", Test(kind, DataPath.SCALE_UP), trays)) is None:
            yield run.skipped(domain.name)
            continue
        parsed, tasks = collective.logs_in(run, record)[JOB], len(trays) * record.step.tasks
        runs, failed = parsed.value.runs, collective.launch_fault(run, parsed, trays)
        if runs and all(set(each.ranks) == {0} for each in runs):
            fix = f"build nccl-tests with MPI=1, and check that {scheduler_of(site).mpi_setting} suits its MPI"
            yield Finding(
                Status.ERROR, domain.name, f"{program} ran each task as a job of its own; {fix}", tool=program
            )
        elif fault := (failed.fault if failed else collective.fault_in(runs[0])):
            message = f"{program} on {hosts.fold(trays)}: {fault.message}"
            yield as_trial_fault(replace(fault, message=message), domain, program)
        elif len(runs[0].ranks) != tasks:
            message = f"{program} joined {len(runs[0].ranks)} of {tasks} tasks; check {scheduler_of(site).mpi_setting}"
            yield Finding(Status.ERROR, domain.name, message, tool=program)
        else:
            yield Finding(
                Status.PASS, domain.name, f"{program} ran {tasks} tasks on {hosts.fold(trays)} as one MPI job"
            )


@domain_check("preflight.copy", "crash", profiles=WITH_SLURM, optional=True, stage=CheckStage.AFTER_READINGS)
def copy(run: Context, domain: Domain) -> CheckOutput:
    """nvbandwidth copies between two trays."""
    if "scale-up.bisect" in run.plan.scope.checks:
        argv = nvbandwidth.argv(run.plan.site, nvbandwidth.BISECT, buffer_mib=_SMALL_BUFFER_MIB)
        yield from _copy_between_two_trays(run, domain, copies.COPY_TRIAL, argv)


@domain_check("preflight.pair-time", "crash", profiles=ACCEPTANCE, optional=True, stage=CheckStage.AFTER_READINGS)
def pair_time(run: Context, domain: Domain) -> CheckOutput:
    """A matrix of two trays' GPUs is timed, and the time limit of the whole rack's matrices follows from it."""
    has_copied = any(each.check == copy.name and each.status is Status.PASS for each in run.found(domain))
    if "scale-up.pair-one-way" not in run.plan.scope.checks or not (has_copied or run.dry_run):
        return
    argv = nvbandwidth.argv(run.plan.site, nvbandwidth.PAIR_ONE_WAY)
    for finding in _copy_between_two_trays(run, domain, copies.PAIR_TRIAL, argv):
        if finding.status is Status.PASS:
            seconds = copies.trial_seconds_a_pair(run, domain) or 0
            yield replace(finding, message=f"{finding.message} in {seconds:.2f} s for each pair of GPUs")
        else:
            yield finding


def _copy_between_two_trays(run: Context, domain: Domain, step: str, argv: tuple[str, ...]) -> Iterator[Finding]:
    program, testcase = argv[0], argv[-1]
    if len(trays := trial_trays(run, domain, program, step)) < 2:
        return
    limit_s = _limit_s(run) if testcase == nvbandwidth.BISECT else run.plan.criteria.method.collective_seconds
    command, gpus = Command(argv, limit_s, 10, run.plan.site.tuning, True), run.plan.criteria.hardware.gpus_per_tray
    if (record := run.need(f"{domain.name}/{step}", StepKind.MPI, trays, command, gpus)) is None:
        yield run.skipped(domain.name)
        return
    result = copies.table_of(run, copies.outputs_in(run, record)[JOB], testcase, trays, domain.name)
    if isinstance(result, Finding):
        yield as_trial_fault(result, domain, program)
    else:
        yield Finding(Status.PASS, domain.name, f"{program} copied between {hosts.fold(trays)}")


@domain_check("preflight.rdma", "rdma-missing", profiles=WITH_SLURM, optional=True, stage=CheckStage.AFTER_READINGS)
def rdma(run: Context, domain: Domain) -> CheckOutput:
    """ib_write_bw and NCCL send from GPU memory over the NICs of two trays. It shows a step's locked memory limit."""
    due = run.plan.scope.checks
    findings = [
        *(_perftest(run, domain) if nic_bandwidth.NAME in due else ()),
        *(_rail_split(run, domain) if "scale-out.rail-split" in due else ()),
    ]
    steps = read(run, JOB_STEP, domain, hosts=run.held_in(domain) if findings else ())
    yield from steps.gaps
    limits = [step.locked_memory_kib for step in steps.values.values() if step.locked_memory_kib is not None]
    shown = f"; a step may lock {f'{min(limits):,} KiB of' if limits else 'unlimited'} memory" if steps.values else ""
    for finding in findings:
        telling = finding.status is Status.PASS or finding.cause == "memlock"
        yield replace(finding, message=finding.message + shown) if telling else finding


def _perftest(run: Context, domain: Domain) -> Iterator[Finding]:
    """One flow shows that the program works. Each NIC is judged by links.bandwidth."""
    program = run.plan.site.tools.ib_write_bw
    if len(trays := trial_trays(run, domain, program, "nic-bandwidth-trial")) < 2:
        return
    ring = nic_bandwidth.ring(run, domain, "trial", trays=trays, seconds=_RDMA_SECONDS)
    if ring.sent:
        yield Finding(Status.PASS, domain.name, f"{program} wrote between {hosts.fold(trays)}")
    elif ring.complaints:
        nic, complaint = next(iter(ring.complaints.items()))
        fault = Finding(Status.ERROR, nic, f"{program} on {nic}: {complaint}", cause=ring.causes.get(nic, "crash"))
        yield as_trial_fault(fault, domain, program)
    else:
        yield from ring.gaps


def _rail_split(run: Context, domain: Domain) -> Iterator[Finding]:
    program = run.plan.site.tools.all_reduce_perf
    if len(trays := trial_trays(run, domain, program, "rail-split-trial")) < 2:
        return
    if (record := _launch(run, domain, "rail-split-trial", RAIL_SPLIT, trays)) is None:
        yield run.skipped(domain.name)
        return
    parsed, what = collective.logs_in(run, record)[JOB], f"rail-split {program} on {hosts.fold(trays)}"
    failed = collective.launch_fault(run, parsed, trays)
    fault = failed.fault if failed else collective.fault_in(parsed.value.runs[0])
    try:
        if fault is None:
            prove(run, parsed.value.runs[0], RAIL_SPLIT, trays, declared=False)
    except Contradiction as contradiction:
        fault = Finding(Status.INVALID, JOB, str(contradiction), cause=contradiction.cause)
    if fault:
        # The same program still serves the tests that need no NIC.
        yield replace(as_trial_fault(fault, domain, program), message=f"{what}: {fault.message}", tool=None)
    else:
        yield Finding(Status.PASS, domain.name, f"{what} used the NICs")


@domain_check("preflight.burn", "burn-setup", profiles=ACCEPTANCE, optional=True, stage=CheckStage.AFTER_READINGS)
def brief_burn(run: Context, domain: Domain) -> CheckOutput:
    """The soak's burn runs for a few seconds."""
    site = run.plan.site
    program = BURN.program(site)
    if SOAK_LOAD not in run.plan.scope.checks or not (trays := trial_trays(run, domain, program, "burn-trial")):
        return
    # A site's own burn cannot be told to be brief, so it is stopped. To be still running then is to have started well.
    limit_s = 2 * burn.TRIAL_SECONDS if site.tools.burn else 4 * run.plan.criteria.method.reading_seconds
    command = Command(burn.trial_argv(site), limit_s, 2 * burn.TRIAL_SECONDS, site.tuning)
    if (record := run.need(f"{domain.name}/burn-trial", StepKind.LOAD, trays, command)) is None:
        yield run.skipped(domain.name)
        return
    faults = [
        fault
        for tray, parsed in run.evidence.parsed(record, burn.parse).items()
        if not (site.tools.burn and parsed.exit.ending is ExitReason.TIMED_OUT)
        for fault in diagnostic_faults(run, tray, parsed)
    ]
    yield from faults or [Finding(Status.PASS, domain.name, f"{program} ran on {hosts.fold(trays)}")]
