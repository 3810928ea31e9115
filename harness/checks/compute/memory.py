"""Each GPU's memory bandwidth, by nvbandwidth's copy from one of its buffers to another."""

from harness.checks.common.loadable import loadable_trays
from harness.checks.common.programs import NVBANDWIDTH
from harness.checks.compute import gpu_figures
from harness.checks.compute.gpu_figures import GpuRate, Launched
from harness.checks.inventory.versions import driver_of
from harness.checks.scale_up import nvbandwidth as copies
from harness.model.criteria import RepairKind
from harness.model.finding import Confidence, Finding, Status
from harness.model.plan import Domain
from harness.model.step import Command, Record, StepKind
from harness.sdk import gates
from harness.sdk.cause import Cause
from harness.sdk.check import CheckOutput, Needs, domain_check
from harness.sdk.context import Context
from harness.sdk.lacks import Lack
from harness.tools import nvbandwidth

SLOW_MEMORY = Cause(
    "GPU memory is slow",
    "Compare its memory clock and temperature with a neighbour's; then replace the tray.",
    RepairKind.TRAY,
    confidence=Confidence.LIKELY,
    code="hbm-slow",
)


def _rates_in(run: Context, record: Record) -> dict[str, list[float] | Finding]:
    rates: dict[str, list[float] | Finding] = {}
    for tray, parsed in copies.outputs_in(run, record).items():
        cells = [cell for table in parsed.value.tables if table.name == nvbandwidth.LOCAL_COPY for cell in table.cells]
        due = run.plan.criteria.hardware.gpus_per_tray
        message = f"nvbandwidth gave {nvbandwidth.LOCAL_COPY} for {len(cells)} of {due} GPUs"
        short = Finding(Status.ERROR, tray, message, cause="not-measured")
        rates[tray] = copies.fault_in(parsed, tray) or (cells if len(cells) == due else short)
    return rates


def _launch(run: Context, domain: Domain, label: str) -> Launched:
    site, trays, launched = run.plan.site, loadable_trays(run, domain), Launched()
    argv, limit_s = nvbandwidth.argv(site, nvbandwidth.LOCAL_COPY), run.plan.criteria.method.collective_seconds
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


def _old_nvbandwidth(run: Context, domain: Domain) -> list[Lack]:
    """What the domain lacks if the testcases that preflight listed are from before nvbandwidth's local copy."""
    records = run.evidence.attempts(f"{domain.name}/testcases")
    lists = [each.value for record in records for each in run.evidence.parsed(record, nvbandwidth.parse_list).values()]
    if all(not listed.names or nvbandwidth.LOCAL_COPY in listed.names for listed in lists):
        return []
    reason = f"this nvbandwidth has no {nvbandwidth.LOCAL_COPY}"
    return [Lack("the GPUs' memory bandwidth", reason, "upgrade it", (BANDWIDTH.name,), "old-nvbandwidth")]


BANDWIDTH = GpuRate("compute.memory-bandwidth", "its local copy rate", "GB/s", "compute.gpu-peers", _launch)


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
