"""The command line of the GEMM probe in gemm_probe.py, and what it prints."""

import json
from dataclasses import dataclass, field
from typing import Any

from rackcheck.model.site import Site
from rackcheck.tools.script import python_text
from rackcheck.tools.text import Problems, number, unrecognised

TYPICAL_S = 120
"""Start-up, the bursts, three sustained stretches of 20 s, and three votes of 10 s."""
PRECISIONS = ("bf16", "fp8", "fp32")
"""Those of the products that are voted on."""
_LABEL = "rackcheck-probe"


def argv(site: Site, gpus: int) -> tuple[str, ...]:
    return (
        site.tools.python,
        "-c",
        python_text("gemm_probe.py"),
        _LABEL,
        "--gpus",
        str(gpus),
        "--nvidia-smi",
        site.tools.nvidia_smi,
    )


def trial_argv(site: Site) -> tuple[str, ...]:
    """The probe with no GPUs to test, which only shows whether PyTorch can be used."""
    return argv(site, 0)


@dataclass(frozen=True, slots=True)
class Vote:
    digest: str
    """Of the first result."""
    repeats: int
    differing: int
    """The repeats whose result was not the first's."""


@dataclass(frozen=True, slots=True)
class GpuResult:
    name: str
    sms: float | None
    values: dict[str, float]
    """`burst`, `bf16` and `fp8` in TFLOP/s; and, where nvidia-smi gave them, `sm_mhz`, `watts` and `celsius`."""
    votes: dict[str, Vote]
    error: str = ""


@dataclass(frozen=True, slots=True)
class Probed:
    software: str = ""
    gpus: dict[int, GpuResult] = field(default_factory=dict)
    unavailable: str = ""
    """Why this Python cannot run the probe, if it cannot."""
    problems: Problems = ()
    burst_of: str = ""
    """The data of its bursts, if that was not random."""


def parse(text: str) -> Probed:
    """Reads `rackcheck-probe {"software": "PyTorch 2.9.0, ...", "gpus": [{"index": 0, "tflop_s": {...}}]}`."""
    try:
        _, result = text.split(f"{_LABEL} ")
        printed = json.JSONDecoder().raw_decode(result)[0]
        if "unavailable" in printed:
            return Probed(unavailable=str(printed["unavailable"]))
        gpus = {int(gpu["index"]): _gpu(gpu) for gpu in printed["gpus"]}
        return Probed(str(printed["software"]), gpus, burst_of=str(printed.get("burst_of", "")))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return Probed(problems=unrecognised(text, "the probe's result"))


def _gpu(printed: dict[str, Any]) -> GpuResult:
    given = printed["tflop_s"] | {name: printed.get(name) for name in ("sm_mhz", "watts", "celsius")}
    return GpuResult(
        str(printed["name"]),
        number(printed.get("sms")),
        {name: value for name, text in given.items() if (value := number(text)) is not None},
        {
            name: Vote(str(vote["digest"]), int(vote["repeats"]), int(vote["differing"]))
            for name, vote in printed["votes"].items()
        },
        str(printed.get("error", "")),
    )
