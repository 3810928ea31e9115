"""A rack's median GPU beside other racks' and its own past, which shows what slows all its GPUs alike."""

from collections.abc import Iterator

from harness.checks.comparison.levels import Comparison
from harness.checks.compute.figures import CONFIRMATIONS, rack_figure
from harness.checks.compute.gemm import BF16, BURST, FP8, SLOW_MATH
from harness.checks.compute.memory import BANDWIDTH
from harness.model.artifacts import Measurement
from harness.model.finding import Finding
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput, Needs, Stage, site_check
from harness.sdk.context import Context

FIGURES = {figure.name: figure for figure in (BANDWIDTH, BURST, BF16, FP8)}
LIMIT = "compute.rack-peers"


def _again(run: Context, domain: Domain, name: str) -> Iterator[Measurement | Finding]:
    launches = [FIGURES[name].launch(run, domain, label) for label in CONFIRMATIONS]
    yield from (gap for each in launches for gap in each.gaps if isinstance(gap, Finding))
    yield from rack_figure(run, domain, FIGURES[name], launches)


@site_check(
    "compute.rack-peers",
    SLOW_MATH,
    passes="median figures are level with other racks' and with the rack's past",
    needs=Needs.TRAYS,
    optional=True,
    limits={LIMIT: None},
    stage=Stage.COMPARE,
)
def rack_peers(run: Context) -> CheckOutput:
    """No rack's median GPU is slower than other racks', or than its own baselines, confirmed by fresh measurements."""
    return Comparison("compute", dict.fromkeys(FIGURES, LIMIT), _again).judge(run)
