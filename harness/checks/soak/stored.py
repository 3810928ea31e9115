"""A stored soak in pieces that can be read side by side, since what each step shows depends on no other cycle."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from harness.checks.common import after_load
from harness.checks.inventory.gpu_state import gpus_of
from harness.checks.soak import burn, cycles
from harness.model.finding import Phase
from harness.model.plan import Domain
from harness.sdk.context import Context

CYCLES_A_PIECE = 8


def pieces(run: Context, domain: Domain) -> Iterator[Callable[[], None]]:
    """Each piece leaves what it has read among the evidence's assessments, and judges nothing."""
    yield partial(_read_both_ends, run, domain)
    end = next(cycle for cycle in count(1) if not run.evidence.attempts(burn.cycle_step_id(domain, cycle)))
    for first in range(1, end, CYCLES_A_PIECE):
        yield partial(cycles.read_without_judging, run, domain, range(first, min(first + CYCLES_A_PIECE, end)))


def _read_both_ends(run: Context, domain: Domain) -> None:
    for label in (after_load.SOAK_START, *(f"-after-soak-{visit.number}" for visit in run.evidence.visits)):
        gpus_of(run, domain, label)
        for counters in after_load.counters_after(run, Phase.SOAK):
            counters.snapshot(run, domain, label)
