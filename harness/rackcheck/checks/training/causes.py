"""The causes that only training shows."""

from rackcheck.checks.common.causes import SLOW
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import Cause

CAUSES = {
    "straggler": Cause(
        "GPU holds back training",
        "Compare its clock, power and temperature with its neighbours', and look for other work on its host; "
        "then replace the tray.",
        RepairKind.TRAY,
        in_domain=SLOW,
        confidence=Confidence.LIKELY,
        rank=870,
    ),
    "training-nan": Cause(
        "Training gave a NaN",
        "Run the same job on other racks. If it stays finite there, run the training phase on these.",
        confidence=Confidence.NARROWED,
        rank=1105,
    ),
}
