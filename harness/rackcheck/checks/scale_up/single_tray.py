"""Bandwidth inside each tray. It needs no MPI and no whole domain, so it also serves bring-up and idle trays."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, median

from rackcheck.checks.common import collective
from rackcheck.checks.common.collective import Launch, Series, setup_of
from rackcheck.checks.common.path import Test
from rackcheck.checks.common.programs import ALL_REDUCE_PERF, NVBANDWIDTH, left_out, loadable_trays
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.checks.nvlink.link_status import gpu_gbyte_s
from rackcheck.checks.scale_up import nvbandwidth as copies
from rackcheck.checks.scale_up.nvbandwidth import Copies
from rackcheck.comparison.compare import Fresh
from rackcheck.comparison.rule import Rule
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import DataPath, Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.profile import Profile
from rackcheck.model.step import Command, ExitReason, Record, StepKind
from rackcheck.sdk import gates
from rackcheck.sdk.check import EVERY, Check, CheckOutput, Figure, Needs, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, bandwidth_limit
from rackcheck.tools import nvbandwidth
from rackcheck.tools.nccl import Collective

ALL_REDUCE = Test(Collective.ALL_REDUCE, DataPath.SCALE_UP)
_ALL_REDUCE_CHECK = "scale-up.tray-all-reduce"
TESTCASES = {
    "scale-up.host-to-gpu": nvbandwidth.HOST_TO_GPU,
    "scale-up.gpu-to-host": nvbandwidth.GPU_TO_HOST,
    "scale-up.tray-pairs": nvbandwidth.TRAY_PAIRS,
}


@dataclass
class TrayResults:
    """The launches of one test on each tray. A tray leaves the series at its first fault."""

    launches: dict[str, list[Copies | Launch]] = field(default_factory=dict)
    faults: list[Finding] = field(default_factory=list)

    def samples(self, tray: str) -> tuple[float, ...]:
        return tuple(round(each.typical if isinstance(each, Copies) else each.busbw, 2) for each in self.launches[tray])


@dataclass(frozen=True, slots=True)
class TrayLaunch:
    """What one step gave on one tray. Tables and faults are by check: one launch of nvbandwidth serves three."""

    goes_on: bool
    """Whether the tray takes part in the next launch, which must not depend on any one check."""
    faults: dict[str, Finding]
    tables: dict[str, Copies] = field(default_factory=dict)
    all_reduce: Launch | None = None

    def result(self, check: str) -> Copies | Launch | Finding:
        return self.faults.get(check) or self.all_reduce or self.tables[check]


def _copies_in(run: Context, record: Record) -> dict[str, TrayLaunch]:
    launches = {}
    for tray, parsed in copies.outputs_in(run, record).items():
        results = {name: copies.table_of(run, parsed, testcase, (tray,), tray) for name, testcase in TESTCASES.items()}
        launches[tray] = TrayLaunch(
            goes_on=not copies.fault_in(parsed, tray),
            faults={name: each for name, each in results.items() if isinstance(each, Finding)},
            tables={name: each for name, each in results.items() if isinstance(each, Copies)},
        )
    return launches


def _all_reduces_in(run: Context, record: Record) -> dict[str, TrayLaunch]:
    launches = {}
    for tray, parsed in collective.logs_in(run, record).items():
        measured = collective.assess_step(run, parsed, ALL_REDUCE, (tray,))
        fault = collective.judge(Series(ALL_REDUCE, (tray,), (measured,)), tray, None) if measured.fault else None
        if fault and parsed.exit.ending is ExitReason.NOT_STARTED and not run.plan.uses_slurm:
            fault = replace(fault, cause="unreachable")
        launches[tray] = TrayLaunch(not fault, {_ALL_REDUCE_CHECK: fault} if fault else {}, all_reduce=measured)
    return launches


def _command(run: Context, domain: Domain, name: str, sweep: bool) -> Command:
    site, criteria = run.plan.site, run.plan.criteria
    if name in TESTCASES:
        argv = nvbandwidth.argv(site, *TESTCASES.values())
        return Command(argv, criteria.method.collective_seconds, 10, site.tuning, in_container=True)
    return collective.command_for(run, ALL_REDUCE, domain.trays[:1], sweep=sweep, gpus=criteria.hardware.gpus_per_tray)


def measure(run: Context, domain: Domain, name: str, trays: tuple[str, ...], label: str, count: int) -> TrayResults:
    step, launches_in = ("tray-copies", _copies_in) if name in TESTCASES else ("tray-all_reduce", _all_reduces_in)
    results, going_on = TrayResults({tray: [] for tray in trays}), trays
    for number in range(1, count + 1):
        command = _command(run, domain, name, sweep=number == 1 and not label)
        record = run.need(f"{domain.name}/{step}{label}-{number}", StepKind.LOAD, going_on, command)
        launches = run.remember(("tray launches", record.step.key), partial(launches_in, run, record)) if record else {}
        for tray in tuple(results.launches):
            result = launches[tray].result(name) if record else run.skipped(tray)
            if isinstance(result, Finding):
                results.faults.append(result)
                del results.launches[tray]
            else:
                results.launches[tray].append(result)
        going_on = tuple(tray for tray in going_on if not record or launches[tray].goes_on)
    return results


def limit_for(run: Context, domain: Domain, name: str) -> Limit:
    return bandwidth_limit(
        run.plan, "scale-up.pair-one-way" if name == "scale-up.tray-pairs" else name, gpu_gbyte_s(run, domain)
    )


def judge_host_copies(launches: list[Copies], limit: Limit) -> Iterator[Finding]:
    for gpu, cells in zip(launches[0].gpus, zip(*(each.table.cells for each in launches), strict=True), strict=True):
        finding = at_least(round(fmean(cells), 2), limit, gpu, launches[0].table.name, DataPath.SCALE_UP)
        yield replace(finding, proofs=("one tray, between its CPUs and GPUs",))


def _measure_again(run: Context, figure: Measurement, count: int) -> Fresh:
    """One step measures every tray of the domain. The domain's own figure is that of its median tray."""
    domain = run.plan.domain_of[figure.where]
    results = measure(run, domain, figure.name, run.held_in(domain), "-confirm", count)
    if faults := [fault for fault in results.faults if figure.where in (domain.name, host_of(fault.where))]:
        return Fresh(faults=(faults[0],))
    return Fresh(medians(results) if figure.where == domain.name else results.samples(figure.where))


def _copy_check(name: str, about: str, profiles: frozenset[Profile], tray_cause: str = "host-link") -> Check:
    @domain_check(
        name,
        "host-link",
        passes="GPUs clear the floor",
        needs=Needs.TRAYS,
        profiles=profiles,
        gate=gates.tray_load,
        tools=[NVBANDWIDTH],
        # A launch's rate depends on which CPU it happened to get.
        figures=[Figure(name, _measure_again, Rule(is_steady=False), tray_cause=tray_cause)],
        about=about,
    )
    def check(run: Context, domain: Domain) -> CheckOutput:
        results = measure(run, domain, name, loadable_trays(run, domain), "", run.plan.repeats)
        yield from (*results.faults, *left_out(run, domain))
        limit, software = limit_for(run, domain, name), f"driver {driver_of(run, domain)}"
        for tray, launches in results.launches.items():
            tables = [each for each in launches if isinstance(each, Copies)]
            if name == "scale-up.tray-pairs":
                judged = copies.judge_matrix(run, tray, tables[0], limit, tables[1] if len(tables) > 1 else None)
                yield from (replace(each, cause="gpu-slow") for each in judged if isinstance(each, Finding))
            else:
                yield from judge_host_copies(tables, limit)
            samples = results.samples(tray)
            yield Measurement(
                name,
                tray,
                run.plan.racks_at(tray),
                DataPath.SCALE_UP,
                samples,
                setup_of(run, (tray,)),
                software,
                limit.fail,
            )
        launched = (each for launches in results.launches.values() for each in launches)
        yield from copies.gpu_gauges(name, (each for each in launched if isinstance(each, Copies)))
        if len(results.launches) == len(domain.trays):
            setup = setup_of(run, domain.trays)
            yield Measurement(
                name, domain.name, domain.racks, DataPath.SCALE_UP, medians(results), setup, software, limit.fail
            )

    return check


def medians(results: TrayResults) -> tuple[float, ...]:
    """The median tray of each launch."""
    return tuple(round(median(launch), 2) for launch in zip(*map(results.samples, results.launches), strict=True))


host_to_gpu = _copy_check("scale-up.host-to-gpu", "Copies from each tray's CPU memory to each of its GPUs.", EVERY)
gpu_to_host = _copy_check("scale-up.gpu-to-host", "Copies from each GPU to its tray's CPU memory.", EVERY)
pairs = _copy_check(
    "scale-up.tray-pairs", "Copies between the GPUs of each tray.", frozenset({Profile.BRINGUP}), "gpu-slow"
)


@domain_check(
    _ALL_REDUCE_CHECK,
    "tray-slow",
    passes="trays run all_reduce alone, correctly and on NVLink",
    needs=Needs.TRAYS,
    gate=gates.tray_load,
    tools=[ALL_REDUCE_PERF],
    figures=[Figure(_ALL_REDUCE_CHECK, _measure_again, tray_cause="tray-slow")],
)
def all_reduce(run: Context, domain: Domain) -> CheckOutput:
    """all_reduce on each tray's own GPUs. It has no floor: trays are compared with each other, and with their past."""
    results = measure(run, domain, _ALL_REDUCE_CHECK, loadable_trays(run, domain), "", run.plan.repeats)
    yield from (*results.faults, *left_out(run, domain))
    for tray, launches in results.launches.items():
        series = Series(ALL_REDUCE, (tray,), tuple(each for each in launches if isinstance(each, Launch)))
        finding = collective.judge(series, tray, None)
        yield replace(finding, message="") if finding.status is Status.PASS else finding
        yield from collective.figures(run, _ALL_REDUCE_CHECK, series, tray, None)
