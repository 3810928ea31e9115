"""The causes that slow a rack on NVLink."""

from rackcheck.checks.common.causes import NO_RESULT, SLOW, SLOW_ON_NVLINK
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import Cause

CAUSES = {
    "gpu-slow": Cause(
        "GPU copies slowly",
        "Reseat the tray; replace it if the GPU stays slow.",
        RepairKind.RESEAT,
        on_tray={"tray-slow"},
        in_domain=SLOW_ON_NVLINK,
        confidence=Confidence.LIKELY,
        rank=550,
    ),
    "tray-slow": Cause(
        "Tray slows every collective",
        "Compare its clocks and power limit with a neighbour's; then replace it.",
        RepairKind.TRAY,
        on_tray={"regression", "tray-rails"},
        in_domain=SLOW_ON_NVLINK,
        confidence=Confidence.LIKELY,
        rank=560,
    ),
    "host-link": Cause(
        "Copies between CPU and GPU are slow",
        "Check what else runs on the tray; then replace it.",
        RepairKind.TRAY,
        on_tray={"regression"},
        confidence=Confidence.LIKELY,
        rank=570,
    ),
    "nvls-setup": Cause(
        "NVLS multicast could not be set up",
        "Check the fabric manager. If it was restarted, reset the GPUs.",
        in_domain=NO_RESULT,
        confidence=Confidence.LIKELY,
        runbook="nvls-off",
        rank=580,
    ),
    "nvls-off": Cause(
        "No reduction in the switches (NVLS)",
        "Find out why NCCL set up no NVLS channel.",
        in_domain=SLOW_ON_NVLINK,
        confidence=Confidence.LIKELY,
        rank=590,
    ),
    "nic-fallback": Cause(
        "NCCL left NVLink",
        "Check every tray's fabric state, and NCCL's settings.",
        in_domain=SLOW,
        runbook="wrong-path",
        rank=750,
    ),
    "rack-slow": Cause(
        "Rack is slow, and no tray stands out",
        "Compare its power limits, cooling and switch firmware with a healthy rack's.",
        RepairKind.SWITCH_TRAY,
        in_domain={"rack-rails", "drift", "curve"},
        confidence=Confidence.NARROWED,
        rank=800,
    ),
}
