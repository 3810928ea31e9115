"""A rack's median GPU beside other racks' and its own past, which shows what slows all its GPUs alike."""

from harness.checks.comparison.peers import compare_racks, figures_named
from harness.checks.compute.gemm import BF16, BURST, FP8, SLOW_MATH
from harness.checks.compute.gpu_figures import RACK_LIMIT
from harness.checks.compute.memory import BANDWIDTH
from harness.sdk.check import CheckOutput, Needs, Stage, site_check
from harness.sdk.context import Context


@site_check(
    "compute.rack-peers",
    SLOW_MATH,
    passes="median figures are level with other racks' and with the rack's past",
    needs=Needs.TRAYS,
    optional=True,
    limits={RACK_LIMIT: None},
    stage=Stage.COMPARE,
    compares=True,
)
def rack_peers(run: Context) -> CheckOutput:
    """No rack's median GPU is slower than other racks', or than its own baselines, confirmed by fresh measurements."""
    names = [rate.name for rate in (BANDWIDTH, BURST, BF16, FP8)]
    return compare_racks(run, "compute", figures_named(run, names), with_baselines=True)
