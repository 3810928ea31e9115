"""Which figures may clear a rack that an earlier run found slower than its peers."""

from harness.model.artifacts import Measurement
from harness.model.finding import Phase, Status
from harness.model.place import Place
from harness.sdk.context import Context

STILL_IN_DOUBT = "it was slower than its peers; retest it beside two racks with the same software and settings"


def was_slow(run: Context, figure: Measurement) -> bool:
    return any((name, run.check.phase) in run.plan.scope.owed.comparisons for name in Place.of(figure.where).members)


def can_be_peer(run: Context, figure: Measurement, other: Measurement, is_stored: bool) -> bool:
    """A rack that was slow is cleared neither by another that was, nor by one that a fault slows in this run."""
    return not (was_slow(run, figure) and (was_slow(run, other) or (not is_stored and _is_impaired(run, other))))


def _is_impaired(run: Context, figure: Measurement) -> bool:
    """Whether its rack has a fault, waived or not, that lowers such figures."""
    found = (f for rack in figure.racks for f in run.findings[rack] if f.status in (Status.FAIL, Status.WAIVED))
    return any(f.phase in (Phase.NVLINK, run.check.phase) for f in found)
