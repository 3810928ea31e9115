"""Each GPU's rate of matrix products: in a burst, and sustained at its power limit."""

from dataclasses import replace
from functools import partial

from harness.checks.compute import gpu_figures, probe
from harness.checks.compute.gpu_figures import GpuRate, Launched
from harness.model.criteria import RepairKind
from harness.model.finding import Confidence, Finding, Status
from harness.model.plan import Domain
from harness.sdk import gates
from harness.sdk.cause import Cause
from harness.sdk.check import Check, CheckOutput, Needs, domain_check
from harness.sdk.context import Context

SLOW_MATH = Cause(
    "GPU computes slowly",
    "Compare its clock, power and temperature with its neighbours'; then replace the tray.",
    RepairKind.TRAY,
    confidence=Confidence.LIKELY,
    code="gemm-slow",
)
_CONDITIONS = {"sm_mhz": ("sm-clock", "MHz"), "watts": ("power", "W"), "celsius": ("temperature", "°C")}


def _launch(key: str, run: Context, domain: Domain, label: str) -> Launched:
    results = probe.launch(run, domain, label)
    return Launched({where: gpu.values[key] for where, gpu in results.gpus.items()}, results.software, results.gaps)


def _figure(key: str, what: str, peers_limit: str) -> GpuRate:
    return GpuRate(f"compute.gemm-{key}", what, "TFLOP/s", peers_limit, partial(_launch, key), follows_power=True)


# Sustained, each chip settles at the clock that its power allows, so healthy GPUs differ more than in a burst.
BURST = _figure("burst", "its BF16 rate in a burst", "compute.gpu-peers")
BF16 = _figure("bf16", "its sustained BF16 rate", "compute.sustained-peers")
FP8 = _figure("fp8", "its sustained FP8 rate", "compute.sustained-peers")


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
                item = replace(item, message=item.message + f"; under load it had {said}" * bool(said))
            yield item
        for key, (name, unit) in _CONDITIONS.items() if figure is BF16 else ():
            if values := {where: gpu.values[key] for where, gpu in gpus.items() if key in gpu.values}:
                yield gpu_figures.picture(run, domain, f"compute.{name}", unit, values)

    return check


CHECKS = (
    _check(BURST, "Each GPU's BF16 GEMM rate over 50 ms is level with the rack's other GPUs. It needs PyTorch."),
    _check(BF16, "The same, sustained while hot. Clocks, power and temperature are noted."),
    _check(FP8, "The same, sustained in FP8."),
)
