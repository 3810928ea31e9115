"""The GEMM probe's launches, and what each GPU gave in them."""

from dataclasses import dataclass, field

from rackcheck.checks.common.programs import loadable_trays
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.profile import Profile
from rackcheck.model.site import Tools
from rackcheck.model.step import Command, ExitReason, Record, StepKind
from rackcheck.sdk.check import EVERY, Lack
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, fault_of, not_understood, read
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools import gemm, signatures
from rackcheck.tools.gemm import GpuResult, Probed

PROFILES = EVERY - {Profile.QUICK}
_NOT_FOUND = 127
_NEEDING_PYTORCH = ("compute.gemm-*", "compute.corruption", "training", "soak.training")
_TRIAL = Probe("pytorch", lambda plan: gemm.trial_argv(plan.site), gemm.parse, in_container=True, slow=10)


@dataclass
class ProbeResults:
    gpus: dict[str, GpuResult] = field(default_factory=dict)
    """By place."""
    software: dict[str, str] = field(default_factory=dict)
    """By tray."""
    gaps: list[Finding | Untested] = field(default_factory=list)
    burst_of: str = ""


def step_id(domain: Domain, label: str) -> str:
    return f"{domain.name}/gemm-probe-{label}"


def launch(run: Context, domain: Domain, label: str) -> ProbeResults:
    site, criteria, trays = run.plan.site, run.plan.criteria, loadable_trays(run, domain)
    argv = gemm.argv(site, criteria.hardware.gpus_per_tray)
    command = Command(argv, criteria.method.collective_seconds, gemm.TYPICAL_S, site.tuning, in_container=True)
    record = run.need(step_id(domain, label), StepKind.LOAD, trays, command)
    return results_in(run, domain, record) if record else ProbeResults(gaps=[run.skipped(tray) for tray in trays])


def results_in(run: Context, domain: Domain, record: Record) -> ProbeResults:
    return run.remember(("probe", record.step.key), lambda: _read(run, domain, run.evidence.parsed(record, gemm.parse)))


def _lack(run: Context, parsed: Parsed[Probed]) -> str:
    """What a tray lacks for running the probe, if anything."""
    missing = parsed.exit.ending is ExitReason.EXITED and parsed.exit.code == _NOT_FOUND
    return f"{run.plan.site.tools.python} was not found" if missing else parsed.value.unavailable


def _no_pytorch(reason: str) -> Lack:
    fix = "use a container with PyTorch, or set tools.python"
    return Lack("the GEMM rates, silent data corruption and training", reason, fix, _NEEDING_PYTORCH, "no-pytorch")


def lacks_pytorch(run: Context, domain: Domain) -> list[Lack]:
    """Imports PyTorch on each tray, which takes seconds and loads nothing."""
    return run.remember(("lacks PyTorch", domain.name), lambda: _lacks_pytorch(run, domain))


def _lacks_pytorch(run: Context, domain: Domain) -> list[Lack]:
    read(run, _TRIAL, domain, hosts=run.held_in(domain))
    records = run.evidence.attempts(f"{domain.name}/{_TRIAL.name}")
    outputs = [parsed for record in records for parsed in run.evidence.parsed(record, gemm.parse).values()]
    return [_no_pytorch(reason) for parsed in outputs if (reason := _lack(run, parsed))][:1]


def _read(run: Context, domain: Domain, outputs: dict[str, Parsed[Probed]]) -> ProbeResults:
    results, hardware = ProbeResults(), run.plan.criteria.hardware
    lacks = {tray: lack for tray, parsed in outputs.items() if (lack := _lack(run, parsed))}
    # A site that names its Python, or has PyTorch on some trays, means the probe to run on all of them in any profile.
    is_expected = run.plan.site.tools.python != Tools().python or any(each.value.gpus for each in outputs.values())
    if lacks and not is_expected:
        results.gaps += _no_pytorch(next(iter(lacks.values()))).reported(run.plan, domain)
    for tray, parsed in outputs.items():
        if tray in lacks:
            if is_expected:
                results.gaps.append(
                    Finding(Status.ERROR, tray, _no_pytorch(lacks[tray]).in_words, cause="tool-missing")
                )
        elif fault := fault_of("the GEMM probe", parsed, tray):
            results.gaps.append(fault)
        else:
            results.burst_of = parsed.value.burst_of
            first = gpus_of(run, domain).get(f"{tray}/gpu0")
            results.software[tray] = (
                f"driver {first.versions.get('driver') if first else None}, {parsed.value.software}"
            )
            for index in range(hardware.gpus_per_tray):
                where, gpu = f"{tray}/gpu{index}", parsed.value.gpus.get(index)
                if fault := _gpu_fault(run, where, gpu):
                    results.gaps.append(fault)
                elif gpu:
                    results.gpus[where] = gpu
    return results


def _gpu_fault(run: Context, where: str, gpu: GpuResult | None) -> Finding | None:
    if gpu and gpu.error:
        failure = signatures.explain(gpu.error)
        status = Status.FAIL if failure and failure.proves_fault else Status.ERROR
        return Finding(status, where, f"the GEMM probe: {gpu.error}", cause=failure.cause if failure else "crash")
    voted = gpu and all(name in gpu.votes and gpu.votes[name].repeats > 0 for name in gemm.PRECISIONS)
    if not gpu or not voted or not all(gpu.values.get(name, 0) > 0 for name in ("burst", "bf16", "fp8")):
        return not_understood(where, "python", "the GEMM probe gave no whole result for it")
    if not any(name in gpu.name for name in run.plan.criteria.hardware.gpu_names):
        message = f"the GEMM probe ran on {gpu.name}, not on a {run.plan.site.generation} GPU"
        return Finding(Status.INVALID, where, message, cause="wrong-gpu")
    return None
