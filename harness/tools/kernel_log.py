"""Xid events in the kernel log."""

import re
from dataclasses import dataclass
from enum import StrEnum

from harness.model.site import Site
from harness.tools.script import as_root
from harness.tools.text import Problems, unrecognised

_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9A-Fa-f:]++)[^)]{0,80}\): *(\d{1,4}),? *(.*)")
_UPTIME = re.compile(r"^[^\[\n]{0,200}+\[ {0,9}(\d{1,10}\.\d{1,9})\]", re.M)
_APPLICATION = {13, 31, 43}
_FATAL = {48, 62, 64, 74, 79, 95, 109, 119, 120, 140, 143, 150, 155, 158, 173}
_NVLINK = {74, *range(144, 151), 155}


class Severity(StrEnum):
    FATAL = "fatal"
    ECHO = "echo"
    """It follows from another event."""
    APPLICATION = "application"
    MINOR = "minor"


def argv(site: Site) -> tuple[str, ...]:
    return as_root(site, "dmesg")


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
        """After NVIDIA's Xid catalog. A number that it does not list is minor, so it warns."""
        if self.number in _APPLICATION:
            return Severity.APPLICATION
        if self.number == 45:
            return Severity.ECHO
        if self.number == 154:
            return Severity.MINOR if re.search(r"to \S+ \(None\)", self.detail) else Severity.FATAL
        if self.number in _FATAL or (self.number in _NVLINK and re.search(r"(?<!\S)Fatal\b", self.detail)):
            return Severity.FATAL
        return Severity.MINOR

    @property
    def may_echo(self) -> bool:
        """One dead link raises 149 on its own GPU, and these on the rest of the domain."""
        return self.number in (45, 145, 154)


@dataclass(frozen=True, slots=True)
class KernelLog:
    xids: tuple[Xid, ...]
    problems: Problems = ()
    span: tuple[float, float] | None = None
    """The seconds since boot that it covers."""

    def follows(self, earlier: "KernelLog") -> bool:
        """Whether it takes in the end of `earlier`, so that nothing since can have been dropped or cleared."""
        return bool(self.span and earlier.span and self.span[0] <= earlier.span[1] <= self.span[1])

    def summary(self) -> dict[str, object]:
        return {"xids": len(self.xids), "fatal": sum(xid.severity is Severity.FATAL for xid in self.xids)}


def parse(text: str) -> KernelLog:
    """Reads `[ 8411.9] NVRM: Xid (PCI:0018:06:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 07 (0x0044e5c6 ...)`."""
    times = [float(time) for time in _UPTIME.findall(text)]
    # A booted kernel has always said something, so a log with no line of its own was cleared or could not be read.
    if not times and "NVRM: " not in text:
        return KernelLog((), unrecognised(text, "the kernel log"))
    events = ((line, _XID.search(line)) for line in text.splitlines() if "Xid" in line)
    xids = tuple(Xid(line.strip(), xid[1].lower()[-10:], int(xid[2]), xid[3]) for line, xid in events if xid)
    return KernelLog(xids, span=(times[0], max(times)) if times else None)
