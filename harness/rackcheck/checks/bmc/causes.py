"""The causes that the BMCs show."""

from rackcheck.checks.common.causes import UNWATCHED
from rackcheck.model.criteria import RepairKind
from rackcheck.model.finding import Confidence
from rackcheck.sdk.check import Cause

CAUSES = {
    "wrong-bmc": Cause(
        "BMC is not that of the tray",
        "Correct the order of the rack's BMCs in the site file, or the BMC's address.",
        on_tray={"cartridge"},
        rank=80,
    ),
    "leak-detector": Cause(
        "Leak detector is missing or faulty",
        "Inspect the tray for coolant, then have the detector replaced.",
        RepairKind.RESEAT,
        in_domain=UNWATCHED,
        rank=90,
    ),
    "power-supply": Cause(
        "Power supply is not working",
        "Check its feed and its seating; replace it if it stays out.",
        hardware=True,
        rank=100,
    ),
    "bmc-health": Cause(
        "BMC reports a faulty part",
        "Follow the BMC's resolution; otherwise return the tray.",
        RepairKind.TRAY,
        rank=110,
    ),
    "bmc-sensor": Cause(
        "Sensor is past its threshold, or missing",
        "Check the cooling or the power that it measures.",
        RepairKind.RESEAT,
        runbook="bmc-health",
        rank=120,
    ),
    "bmc-event": Cause(
        "BMC logged an event under load",
        "Fix the part that the event names.",
        RepairKind.RESEAT,
        runbook="bmc-health",
        rank=130,
    ),
    "cartridge": Cause(
        "Tray misreads its cable cartridges",
        "Check that it is listed under the right rack, then reseat it; then suspect the cartridge.",
        RepairKind.RESEAT,
        confidence=Confidence.NARROWED,
        rank=140,
    ),
    "bmc-unreachable": Cause(
        "BMC cannot be read",
        "Check its network, its login and its pinned certificate.",
        in_domain=UNWATCHED,
        confidence=Confidence.NARROWED,
        rank=150,
    ),
    "leak-policy": Cause(
        "Tray stays on when it leaks",
        "Enable its leak policy, unless the site cuts the power centrally.",
        runbook="leak-detector",
        rank=160,
    ),
}
