"""What a clean soak does and does not prove, for faults that come at a constant rate."""

import math

from harness.model.finding import SOAK_LOAD, Status
from harness.model.results import Results


def sentences(results: Results) -> list[str]:
    """For the shortest of the soaks that ran to their end."""
    hours = min(
        (f.value for f in results.findings if f.check == SOAK_LOAD and f.status is Status.PASS and f.value), default=0
    )
    if not hours:
        return []
    daily, weekly = (1 - math.exp(-hours / every) for every in (24, 168))
    return [
        f"A clean soak of {hours:.3g} h shows, with 95% confidence, a mean time between failures above "
        f"{hours / 3:.3g} h.",
        f"It catches {daily:.0%} of faults that come once a day, and {weekly:.0%} of those that come once a week.",
        "It says nothing of wear, or of the uplinks between racks, which the soak does not load.",
    ]
