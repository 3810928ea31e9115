"""Each GPU's memory bandwidth and GEMM rates, and each rack's median GPU beside other racks'."""

from dataclasses import replace
from functools import partial

from rackcheck.checks.common.programs import NVBANDWIDTH, loadable_trays
from rackcheck.checks.compute import gpu_figures, probe
from rackcheck.checks.compute.gpu_figures import GpuRate, Launched
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.checks.peers.racks import compare_racks, figures_named
from rackcheck.checks.scale_up import nvbandwidth as copies
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import Command, Record, StepKind
from rackcheck.sdk import gates
from rackcheck.sdk.check import Cause, Check, CheckOutput, CheckStage, Lack, Needs, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.tools import nvbandwidth

SLOW_MEMORY = Cause(
    "GPU memory is slow",
    "Compare its memory clock and temperature with a neighbour's; then replace the tray.",
    RepairKind.TRAY,
    confidence=Confidence.LIKELY,
    code="hbm-slow",
)


def local_copies(output: nvbandwidth.Bandwidths) -> list[float]:
    """Each GPU's rate, with every byte counted once."""
    cells = [cell for table in output.tables if table.name == nvbandwidth.LOCAL_COPY for cell in table.cells]
    return [cell / 2 for cell in cells] if output.doubles_local_copy else cells


def _rates_in(run: Context, record: Record) -> dict[str, list[float] | Finding]:
    rates: dict[str, list[float] | Finding] = {}
    for tray, parsed in copies.outputs_in(run, record).items():
        cells = local_copies(parsed.value)
        due = run.plan.criteria.hardware.gpus_per_tray
        message = f"nvbandwidth gave {nvbandwidth.LOCAL_COPY} for {len(cells)} of {due} GPUs"
        short = Finding(Status.ERROR, tray, message, cause="not-measured")
        rates[tray] = copies.fault_in(parsed, tray) or (cells if len(cells) == due else short)
    return rates


def _launch_copies(run: Context, domain: Domain, label: str) -> Launched:
    site, trays, launched = run.plan.site, loadable_trays(run, domain), Launched()
    argv, limit_s = nvbandwidth.local_copy_argv(site), run.plan.criteria.method.collective_seconds
    record = run.need(
        f"{domain.name}/local-copy-{label}", StepKind.LOAD, trays, Command(argv, limit_s, 10, site.tuning, True)
    )
    rates = run.remember(("local copies", record.step.key), lambda: _rates_in(run, record)) if record else {}
    for tray in trays:
        if isinstance(own := rates.get(tray) or run.skipped(tray), Finding):
            launched.gaps.append(own)
        else:
            launched.values |= {f"{tray}/gpu{index}": rate for index, rate in enumerate(own)}
            launched.software[tray] = f"driver {driver_of(run, domain)}"
    return launched


def _testcase_lists(run: Context, domain: Domain) -> list[nvbandwidth.Testcases]:
    """What nvbandwidth listed in preflight, in order."""
    records = run.evidence.attempts(f"{domain.name}/testcases")
    lists = [each.value for record in records for each in run.evidence.parsed(record, nvbandwidth.parse_list).values()]
    return [listed for listed in lists if listed.names]


def _old_nvbandwidth(run: Context, domain: Domain) -> list[Lack]:
    """What the domain lacks if the testcases that preflight listed are from before nvbandwidth's local copy."""
    if all(nvbandwidth.LOCAL_COPY in listed.names for listed in _testcase_lists(run, domain)):
        return []
    reason = f"this nvbandwidth has no {nvbandwidth.LOCAL_COPY}"
    return [Lack("the GPUs' memory bandwidth", reason, "upgrade it", (BANDWIDTH.name,), "old-nvbandwidth")]


BANDWIDTH = GpuRate("compute.memory-bandwidth", "its local copy rate", "GB/s", "compute.gpu-peers", _launch_copies)


@domain_check(
    BANDWIDTH.name,
    SLOW_MEMORY,
    passes="GPUs copy within their memory as fast as the rest",
    needs=Needs.TRAYS,
    gate=gates.tray_load,
    tools=[NVBANDWIDTH],
    limits={BANDWIDTH.name: None, BANDWIDTH.peers_limit: None},
    lacks=_old_nvbandwidth,
    figures=[BANDWIDTH.of_the_rack],
)
def bandwidth(run: Context, domain: Domain) -> CheckOutput:
    """Each GPU copies within its own memory as fast as the rack's other GPUs, and clears a floor."""
    if lacks := _old_nvbandwidth(run, domain):
        return lacks[0].reported(run.plan, domain)
    return gpu_figures.judge(run, domain, BANDWIDTH)


SLOW_MATH = Cause(
    "GPU computes slowly",
    "Compare its clock, power and temperature with its neighbours'; then replace the tray.",
    RepairKind.TRAY,
    confidence=Confidence.LIKELY,
    code="gemm-slow",
)
_CONDITIONS = {"sm_mhz": ("sm-clock", "MHz"), "watts": ("power", "W"), "celsius": ("temperature", "°C")}


def _launch_probe(key: str, run: Context, domain: Domain, label: str) -> Launched:
    results = probe.launch(run, domain, label)
    values = {where: gpu.values[key] for where, gpu in results.gpus.items()}
    method = f"of {results.burst_of}" if key == "burst" and results.burst_of else ""
    return Launched(values, results.software, results.gaps, method)


def _figure(key: str, what: str, peers_limit: str, racks_limit: str = "") -> GpuRate:
    launch = partial(_launch_probe, key)
    return GpuRate(f"compute.gemm-{key}", what, "TFLOP/s", peers_limit, launch, True, racks_limit)


# Sustained, each chip settles at the clock that its power allows, so healthy GPUs differ more than in a burst.
_RACK_LIMIT = "compute.rack-peers"
BURST = _figure("burst", "its BF16 rate in a burst", "compute.gpu-peers")
BF16 = _figure("bf16", "its sustained BF16 rate", "compute.sustained-peers", _RACK_LIMIT)
FP8 = _figure("fp8", "its sustained FP8 rate", "compute.sustained-peers", _RACK_LIMIT)


def _check(figure: GpuRate, about: str) -> Check:
    @domain_check(
        figure.name,
        SLOW_MATH,
        passes="GPUs compute as fast as the rest",
        needs=Needs.TRAYS,
        profiles=probe.PROFILES,
        gate=gates.tray_load,
        limits={figure.name: None, figure.peers_limit: None},
        lacks=probe.lacks_pytorch,
        figures=[figure.of_the_rack],
        about=about,
    )
    def check(run: Context, domain: Domain) -> CheckOutput:
        gpus = probe.launch(run, domain, "1").gpus
        for item in gpu_figures.judge(run, domain, figure):
            if isinstance(item, Finding) and item.status is Status.FAIL and item.where in gpus:
                own = gpus[item.where].values
                said = ", ".join(f"{own[key]:.0f} {unit}" for key, (_, unit) in _CONDITIONS.items() if key in own)
                if said:
                    item = replace(item, message=f"{item.message}; under load it had {said}")
            yield item
        for key, (name, unit) in _CONDITIONS.items() if figure is BF16 else ():
            if values := {where: gpu.values[key] for where, gpu in gpus.items() if key in gpu.values}:
                yield gpu_figures.picture(run, domain, f"compute.{name}", unit, values)

    return check


CHECKS = (
    _check(BURST, "Each GPU's BF16 GEMM rate over 10 ms is level with the rack's other GPUs. It needs PyTorch."),
    _check(BF16, "The same, sustained while hot. Clocks, power and temperature are noted."),
    _check(FP8, "The same, sustained in FP8."),
)


@site_check(
    "compute.rack-peers",
    SLOW_MATH,
    passes="median figures are level with other racks' and with the rack's past",
    needs=Needs.TRAYS,
    optional=True,
    limits={_RACK_LIMIT: None},
    stage=CheckStage.COMPARE,
    compares=True,
)
def rack_peers(run: Context) -> CheckOutput:
    """No rack's median GPU is slower than other racks', or than its own baselines, confirmed by fresh measurements."""
    names = [rate.name for rate in (BANDWIDTH, BURST, BF16, FP8)]
    return compare_racks(run, "compute", figures_named(run, names), with_baselines=True)
