"""An Xid, the GPU driver's numbered error report, and its severity by NVIDIA's Xid catalogue."""

import re
from dataclasses import dataclass
from enum import StrEnum

_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9A-Fa-f:]++)[^)]{0,80}\): *(\d{1,4}),? *(.*)")
_BMC_XID = re.compile(r"\] XID (\d{1,4}) (.*)")
_UNIT_AND_WORDS = re.compile(
    r"\b([A-Z][A-Z_0-9]{2,30}) +(?:SECURE +)?Nonfatal\b[^(]{0,80}\(0x([0-9a-fA-F]{1,8}),? +0x([0-9a-fA-F]{1,8})\b"
)

_RESET_THE_GPU = {46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 150, 155, 156, 158}
_RESTART_THE_MACHINE = {79, 151}
# A double-bit memory error, no auxiliary power, an NVLink error. 173, a dead C2C link, is newer than the catalogue.
_SERVICE = {48, 54, 74, 173}
_FATAL = _RESET_THE_GPU | _RESTART_THE_MACHINE | _SERVICE
# The catalogue says to restart the application for many more, but those can be the hardware's fault too.
_APPLICATION = {13, 31, 43}
_DECODED = range(144, 151)
_NVLINK = {74, *_DECODED, 155}

# For each NVLink unit, the bits of the second hex word that call for a reset. The first word also gives the unit, but
# its layout changed with driver 575, and the printed name did not.
_RESET_BITS = {
    "SAW_MVB": 0x2 | 0x10,
    "RLW_REMAP": 0x40 | 0x80,
    "RLW_RSPCOL": 0x2,
    "RLW_SRC_TRACK": 0x1 | 0x10 | 0x20,
    "RLW_TAGSTATE": 0x2 | 0x20000 | 0x100000,
    "TLW_": 0x4,
}
_FIRMWARE_EVENTS_THAT_RESET = {1, 4, 5, 7}
_LINK_DOWN_REASONS_TO_IGNORE = {38, 40}


class Severity(StrEnum):
    FATAL = "fatal"
    ECHO = "echo"
    """It follows from another event."""
    APPLICATION = "application"
    MINOR = "minor"


@dataclass(frozen=True, slots=True)
class Xid:
    line: str
    bus: str
    number: int
    detail: str

    @property
    def link(self) -> int | None:
        found = re.search(r"\bLink (\d{1,3})\b", self.detail)
        return int(found[1]) if found and self.number in _NVLINK else None

    @property
    def severity(self) -> Severity:
        """A number for which the catalogue gives no action is minor, so it warns."""
        if self.number in _APPLICATION:
            return Severity.APPLICATION
        if self.number == 45:
            return Severity.ECHO
        if self.number == 154:
            return Severity.MINOR if re.search(r"to \S+ \(None\)", self.detail) else Severity.FATAL
        if self.number in _DECODED and re.search(r"(?<!\S)Fatal\b", self.detail):
            return Severity.FATAL
        fatal = self.number in _FATAL or (self.number in _DECODED and _calls_for_reset(self.detail))
        return Severity.FATAL if fatal else Severity.MINOR

    @property
    def may_echo(self) -> bool:
        """Whether it can follow from another GPU's fault: one dead link raises 149 there, and these elsewhere."""
        return self.number in (45, 145, 154)


def read_xid(line: str) -> Xid | None:
    """Reads `NVRM: Xid (PCI:0018:06:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 07 (0x0044e5c6 0x00000000 ...)`."""
    found = _XID.search(line)
    return Xid(line.strip(), found[1].lower()[-10:], int(found[2]), found[3]) if found else None


def read_bmc_xid(message: str) -> Xid | None:
    """Reads a BMC's `... errors of type '[Sat Mar 14 22:00:43 2026][61][0] XID 45 channel 0x22000004'.`"""
    found = _BMC_XID.search(message)
    return Xid(message, "", int(found[1]), found[2]) if found else None


def _calls_for_reset(detail: str) -> bool:
    """Whether the catalogue asks for a reset on the first two hex words of a `Nonfatal` NVLink event."""
    if not (found := _UNIT_AND_WORDS.search(detail)):
        return False
    unit, interrupt, status = found[1], int(found[2], 16), int(found[3], 16)
    if unit in ("NETIR_LINK_EVT", "NETIR_LINK_DOWN"):
        link_down = interrupt & 0x3FF == 0x1C6 or interrupt & 0x7F == 0x11  # Before driver 575, and from it.
        return link_down and (interrupt >> 20) & 0x3F not in _LINK_DOWN_REASONS_TO_IGNORE
    if unit == "NETIR_MFDE_EVENT":
        return status in _FIRMWARE_EVENTS_THAT_RESET
    if unit in ("NETIR", "NETIR_INT"):
        return True
    return any(unit.startswith(name) and status & bits for name, bits in _RESET_BITS.items())
