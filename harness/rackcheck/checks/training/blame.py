"""Which ranks are to blame for a hang or for wrong bits. It is worked out from a launch's output alone."""

from collections import Counter
from collections.abc import Sequence

from rackcheck.tools.training import Difference, Training

_PASSES_IN_A_ROUND = 3


def hung_ranks(training: Training) -> list[int]:
    """The others wait inside a collective. So the rank that hangs is outside one or, if its process froze, silent."""
    outside = [rank for rank, in_collective in training.stuck.items() if not in_collective]
    silent = [rank for rank in training.ranks if rank not in training.stuck and rank not in training.busy_s]
    suspects = outside or silent
    return sorted(suspects) if len(suspects) < len(training.ranks) else []


def odd_ranks(differences: Sequence[Difference]) -> dict[int, Difference]:
    """Each rank that gave other bits than the two which played its role in the other passes.

    Where three passes gave three results, no replay was clean, and nobody is blamed.
    """
    odd = {}
    for difference in differences:
        counts = Counter(difference.digests)
        if len(counts) == 2:
            for rank, digest in zip(difference.ranks, difference.digests, strict=False):
                if counts[digest] == 1:
                    odd[rank] = difference
    return odd


def has_replayed_cleanly(training: Training) -> bool:
    """Whether a whole round agreed. The launch ends with the first round that does not."""
    clean_passes = len(training.passes) - _PASSES_IN_A_ROUND * bool(training.differences)
    return clean_passes >= _PASSES_IN_A_ROUND and bool(training.differences or training.busy_s)
