"""Which of the test programs' environment variables may be stored and shown."""

import hashlib
import re
from collections.abc import Mapping

_LIBRARIES = (
    *("NCCL", "NVSHMEM", "SHARP", "HCOLL", "GLOO"),
    *("UCX", "UCC", "FI", "OFI", "MLX5", "IBV", "RDMAV", "GDRCOPY"),
    *("MPI", "OMPI", "OPAL", "PMI", "PMIX", "PRTE", "MPICH", "HYDRA", "I_MPI", "MV2"),
    *("CUDA", "CUBLAS", "NVIDIA", "DCGM", "TORCH", "PYTORCH", "OMP", "LD", "RACKCHECK"),
)
_TUNING = re.compile(rf"(?:{'|'.join(_LIBRARIES)})_.*|PATH|PYTHONPATH")
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|API_?KEY|(?<![A-Z])KEY(?![A-Z])", re.IGNORECASE)


def is_named_like_a_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def is_tuning(name: str) -> bool:
    """Whether a variable sets up NCCL, UCX, MPI, CUDA or the like, or says where programs are."""
    return bool(_TUNING.fullmatch(name)) and not is_named_like_a_secret(name)


def settings_among(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that can move a figure. A path says where the software is, and not how it is set."""
    return {name: value for name, value in sorted(env.items()) if not name.endswith("PATH")}


def settings_label(env: Mapping[str, str]) -> str:
    """What tells figures that were taken with these variables from others. It is empty where there are none."""
    settings = list(settings_among(env).items())
    return f"settings {hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}" if settings else ""
