"""The trays answer, and the programs that the run will need are there and fit for it."""

from collections import Counter

from harness.checks.check import WITH_SLURM, Yield, domain_check
from harness.checks.collective import logs_in
from harness.checks.limits import passed
from harness.checks.probes import IDENTITY
from harness.checks.readings import Probe, cause_of, read
from harness.checks.run import Run
from harness.model import hosts
from harness.model.finding import Finding, Phase, Status
from harness.model.plan import Domain, Plan, Profile
from harness.model.step import JOB, Via
from harness.tools import nccl, nvbandwidth, system
from harness.tools.nccl import Collective
from harness.tools.text import Code


def _load_programs(plan: Plan) -> dict[str, str]:
    """The key in the site's [tools] of each program that the run's load tests call."""
    users = {
        "nvbandwidth": ("scale-up.host-to-gpu", "scale-up.bisect"),
        "all_reduce_perf": ("scale-up.tray-all-reduce", "scale-up.all-reduce", "scale-out.rail-split", "soak.load"),
        "alltoall_perf": ("scale-up.alltoall", "scale-out.alltoall"),
    }
    return {getattr(plan.site.tools, key): key for key, checks in users.items() if set(checks) & set(plan.scope.checks)}


def _host_programs(plan: Plan) -> dict[str, str]:
    tools, due = plan.site.tools, plan.scope.checks
    programs = {tools.nvidia_smi: "nvidia_smi"}
    if "links.bandwidth" in due:
        programs[tools.ib_write_bw] = "ib_write_bw"
    if "soak.load" in due:
        programs |= {tools.burn[0]: "burn"} if tools.burn else {tools.dcgmi: "dcgmi"}
    return programs


_ON_HOST = Probe("programs", lambda plan: system.find_argv(tuple(_host_programs(plan))), system.parse_found)
_FOR_LOAD = Probe(
    "load-programs",
    lambda plan: system.find_argv(tuple(_load_programs(plan))),
    system.parse_found,
    in_container=True,
    slow=10,
)
_TESTCASES = Probe(
    "testcases", lambda plan: nvbandwidth.list_argv(plan.site), nvbandwidth.parse_list, in_container=True, slow=10
)


@domain_check("preflight.reach", "unreachable", passes="trays answer")
def reach(run: Run, domain: Domain) -> Yield:
    """Every tray answers, over SSH or through srun, under a host name of its own."""
    identities = read(run, IDENTITY, domain)
    yield from identities.gaps
    names = Counter(hosts.short(identity.hostname) for identity in identities.values.values())
    for tray, identity in identities.values.items():
        if names[hosts.short(identity.hostname)] > 1:
            message = f"several trays call themselves {identity.hostname}; the test programs pick GPUs by host name"
            yield Finding(Status.ERROR, tray, message, cause="host-names")
        else:
            yield passed(tray)


@domain_check("preflight.tools", "tool-missing", passes="programs were found, counted on each tray")
def tools(run: Run, domain: Domain) -> Yield:
    """The programs that load the racks are on every tray, or in the site's container."""
    for probe, programs, trays in (
        (_ON_HOST, _host_programs(run.plan), domain.trays),
        (_FOR_LOAD, _load_programs(run.plan), run.held_in(domain)),
    ):
        found = read(run, probe, domain, hosts=trays if programs else ())
        yield from found.gaps
        for tray, there in found.values.items():
            for program, key in programs.items():
                mend = f"{program} was not found; install it, or set tools.{key} in the site file to its path"
                yield passed(tray) if program in there.found else Finding(Status.ERROR, tray, mend)


def _usable_tray(run: Run, domain: Domain, program: str) -> tuple[str, ...]:
    """One tray to try a program on, if the run needs it and has not already missed it."""
    errors = [
        finding for finding in run.found(domain) if finding.phase is Phase.PREFLIGHT and finding.status is Status.ERROR
    ]
    if program not in _load_programs(run.plan) or any(error.message.startswith(f"{program} ") for error in errors):
        return ()
    return tuple(tray for tray in run.held_in(domain) if all(error.where != tray for error in errors))[:1]


@domain_check("preflight.nvbandwidth", "tool-build", optional=True)
def testcases(run: Run, domain: Domain) -> Yield:
    """nvbandwidth lists the testcases needed. Asked for one that it lacks, it would exit 0."""
    program = run.plan.site.tools.nvbandwidth
    needed = {nvbandwidth.HOST_TO_GPU, nvbandwidth.GPU_TO_HOST, nvbandwidth.TRAY_PAIRS}
    if run.plan.scope.profile is not Profile.BRINGUP:
        needed |= {nvbandwidth.PAIR_ONE_WAY, nvbandwidth.PAIR_BOTH_WAYS, nvbandwidth.BISECT}
    listed = read(run, _TESTCASES, domain, hosts=_usable_tray(run, domain, program))
    yield from listed.gaps
    for cases in listed.values.values():
        if missing := sorted(needed - cases.names):
            message = f"{program} lacks {', '.join(missing)}; build v0.7 or newer with cmake -DMULTINODE=1"
            yield Finding(Status.ERROR, domain.name, message)
        else:
            yield Finding(Status.PASS, domain.name, f"{program} lists the {len(needed)} testcases needed")


@domain_check("preflight.mpi", "tool-build", profiles=WITH_SLURM, optional=True)
def mpi(run: Run, domain: Domain) -> Yield:
    """nccl-tests was built with MPI, and Slurm's MPI plugin joins its tasks into one job."""
    site = run.plan.site
    for collective, program in zip(Collective, (site.tools.all_reduce_perf, site.tools.alltoall_perf), strict=True):
        if not (tray := _usable_tray(run, domain, program)):
            continue
        limit_s = 2 * run.plan.criteria.method.reading_seconds
        command = nccl.command(site, collective, limit_s=limit_s, typical_s=10, size="1M")
        record = run.need(f"{domain.name}/mpi-{collective}", Via.MPI, tray, command, tasks=2)
        if record is None:
            yield run.skipped(domain.name)
            continue
        parsed = logs_in(run, record)[JOB]
        runs = parsed.value.runs
        if any(problem.code is Code.WRONG_VALUES for problem in parsed.value.problems):
            yield Finding(Status.FAIL, tray[0], f"{program} gave wrong values on this tray alone", cause="wrong-values")
        # The rank lines come before NCCL starts, so a hardware fault does not look like a bad build.
        if len(runs) == 1 and set(runs[0].ranks) == {0, 1} and not runs[0].interleaved:
            yield Finding(Status.PASS, domain.name, f"{program} ran two tasks as one MPI job")
        elif runs and all(set(each.ranks) == {0} for each in runs):
            mend = f"build nccl-tests with MPI=1, and check that slurm.mpi ({site.slurm.mpi}) suits its MPI"
            yield Finding(Status.ERROR, domain.name, f"{program} ran each task as a job of its own; {mend}")
        else:
            cause = cause_of(parsed.exit) if parsed.exit.ending.is_retried else "tool-build"
            trouble = parsed.trouble or "it printed no ranks"
            yield Finding(Status.ERROR, domain.name, f"{program} did not start as an MPI job: {trouble}", cause=cause)
