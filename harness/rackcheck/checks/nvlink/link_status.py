"""The NVLinks, as the GPUs see them."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from rackcheck.checks.common import counters
from rackcheck.checks.common.programs import LINK_STATUS
from rackcheck.model.artifacts import LinkMap
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, commonest
from rackcheck.sdk.readings import not_understood, read
from rackcheck.tools.nvlink import GpuLinks, LinkStatus


def _rates(statuses: dict[str, LinkStatus]) -> list[float]:
    return [
        rate for status in statuses.values() for gpu in status.gpus.values() for rate in gpu.gbyte_s.values() if rate
    ]


def gpu_gbyte_s(run: Context, domain: Domain) -> float:
    """One GPU's links times their rate, one way. Slow links do not lower the limits that follow from it."""
    hardware = run.plan.criteria.hardware
    reported = run.remember(
        (LINK_STATUS, domain.name), lambda: median(_rates(read(run, LINK_STATUS, domain).values) or [0])
    )
    return hardware.links_per_gpu * max(hardware.link_gbyte_s, reported)


@domain_check("nvlink.link-state", "nvlink-down", passes="GPUs have every link up at rate", essential=True)
def link_state(run: Context, domain: Domain) -> CheckOutput:
    """Every link that the generation has is up, at the floor or above, and as fast as the rest."""
    hardware = run.plan.criteria.hardware
    statuses = read(run, LINK_STATUS, domain)
    yield from statuses.gaps
    usual = commonest(_rates(statuses.values)) or 0
    for tray, status in statuses.values.items():
        if sorted(status.gpus) != list(range(hardware.gpus_per_tray)):
            message = f"nvidia-smi nvlink lists {len(status.gpus)} of {hardware.gpus_per_tray} GPUs"
            # A lost GPU keeps its number, and is left out. Without such a gap, the output may only have been cut.
            lost = [index for index in range(max(status.gpus)) if index not in status.gpus][: hardware.gpus_per_tray]
            yield from [Finding(Status.FAIL, f"{tray}/gpu{index}", message, cause="gpu-missing") for index in lost] or [
                Finding(Status.ERROR, tray, message, cause="not-measured")
            ]
        rows = ["?" * hardware.links_per_gpu] * hardware.gpus_per_tray
        for index, gpu in status.gpus.items():
            marks = list("?" * hardware.links_per_gpu)
            yield from _judge_gpu(run, f"{tray}/gpu{index}", gpu, usual, marks)
            rows[index : index + 1] = ["".join(marks)] if index < len(rows) else []
        yield LinkMap(tray, tuple(rows))


def _judge_gpu(run: Context, where: str, gpu: GpuLinks, usual: float, marks: list[str]) -> Iterator[Finding]:
    limit = run.plan.limit("nvlink.link-rate")
    if gpu.all_inactive:
        marks[:] = "x" * len(marks)
        yield replace(at_least(0, limit, where, ""), status=Status.FAIL, message="every link is inactive")
        return
    for link in range(len(marks)):
        if (rate := gpu.gbyte_s.get(link)) is None:
            continue
        marks[link] = "x" if not rate else "s" if rate < max(limit.fail or 0, usual) else "."
        if marks[link] != ".":
            state = f"runs at {rate:g} GB/s, where the others run at {usual:g}" if rate and usual > rate else None
            message = f"the link {state or (f'runs at {rate:g} GB/s' if rate else 'is inactive')}"
            finding = at_least(rate, limit, f"{where}/link{link}", "")
            yield replace(finding, status=Status.FAIL, message=message, cause="nvlink-slow" if rate else None)
    if unknown := marks.count("?"):
        message = f"the state of {unknown} of {len(marks)} links is not known{f': {gpu.note}' if gpu.note else ''}"
        yield not_understood(where, LINK_STATUS.program, message)
    elif set(marks) == {"."}:
        yield at_least(min(filter(None, gpu.gbyte_s.values())), limit, where, "its slowest link")


@domain_check("nvlink.total", "nvlink-down", optional=True)
def total(run: Context, domain: Domain) -> CheckOutput:
    """The sum of the link rates, both ways, beside the nominal figure. It is shown, never judged."""
    hardware = run.plan.criteria.hardware
    statuses = read(run, LINK_STATUS, domain)
    if statuses.gaps or not (rates := _rates(statuses.values)):
        return
    gpus = len(domain.trays) * hardware.gpus_per_tray
    # Vendors round it: 72 x 1.8 is sold as 130.
    nominal = round(gpus * hardware.nominal_gpu_tbyte_s / 5) * 5
    tbyte_s = round(2 * sum(rates) / 1000, 1)
    links = f"{len(rates):,} of {gpus * hardware.links_per_gpu:,} links are up"
    message = f"{links}: {tbyte_s:g} TB/s at the rates that they print, beside a nominal {nominal} TB/s (not judged)"
    yield Finding(Status.PASS, domain.name, message, tbyte_s, unit="TB/s")


@domain_check("nvlink.error-counters", "nvlink-errors", passes="trays show no NVLink error")
def error_counters(run: Context, domain: Domain) -> CheckOutput:
    """No NVLink fault counter is above zero before the load. Old counts warn; growth is judged after each load."""
    return counters.before_load(run, domain, counters.NVLINK)
