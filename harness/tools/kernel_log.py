"""The kernel log: its Xids and other hardware errors, and how much of it was read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.model.site import Site
from harness.tools.kernel_errors import Harm, KernelError, read_errors
from harness.tools.kernel_log_forms import CUT, is_kernel_log
from harness.tools.script import as_root, script
from harness.tools.text import Code, Problem, Problems, last_words, unrecognised
from harness.tools.xid import Severity, Xid, read_xid

END = "rackcheck-end-of-kernel-log"
_READ = f'"$@" && echo {END}'
_UPTIME = re.compile(r"^[^\[\n]{0,200}+\[ {0,9}(\d{1,10}\.\d{1,9})\]", re.M)
_FIRST_WORDS = re.compile(r"Booting Linux on physical CPU|Linux version \d")
# Lines that the kernel never stops at: half of a timestamp or of an Xid, or the opening of a longer report.
_UNFINISHED = re.compile(
    r"^\[[^\]]*$|NVRM:(?: Xi?d?| Xid \([^)]*(?:\):? ?\d*,?)?)?$|NVRM: Xid \(.*\): 1(?:4[4-9]|50),[^)]*$"
    r"|NVRM: (?:GPU at PCI:\S+ GPU-|GPU Board Serial Number)"
    r"|NVRM: The NVIDIA GPU [\w:.]*$|installed in this system has$|Hardware error from APEI"
)
_TAIL = 1400


def argv(site: Site) -> tuple[str, ...]:
    """Only dmesg runs as root, so a site's sudo rule need not allow a shell."""
    return script("kernel-log", _READ, *as_root(site, "dmesg"))


def prints_end(recorded_argv: Sequence[str]) -> bool:
    """Whether a step was to end with the marker. Earlier releases ran dmesg alone, and an import runs nothing."""
    return "rackcheck-kernel-log" in recorded_argv


@dataclass(frozen=True, slots=True)
class KernelLog:
    xids: tuple[Xid, ...]
    problems: Problems = ()
    span: tuple[float, float] | None = None
    """The seconds since boot that it covers."""
    errors: tuple[KernelError, ...] = ()
    from_boot: bool = False
    has_end: bool = False
    """It holds the marker that follows a whole reading."""
    cut: bool = False
    """It visibly stops in the middle of a line or of a report. What it holds up to there still counts."""

    def follows(self, earlier: "KernelLog") -> bool:
        """Whether it takes in the end of `earlier`, so that nothing since can have been dropped or cleared."""
        return bool(self.span and earlier.span and self.span[0] <= earlier.span[1] <= self.span[1])

    def summary(self) -> dict[str, object]:
        errors = without_repeats_of(self.xids, self.errors)
        fatal = sum(xid.severity is Severity.FATAL for xid in self.xids) + sum(e.harm >= Harm.FATAL for e in errors)
        return {"xids": len(self.xids), "other_errors": len(errors), "fatal": fatal, "from_boot": self.from_boot}


def without_repeats_of(xids: Iterable[Xid], errors: Iterable[KernelError]) -> list[KernelError]:
    """The errors, less those in which the driver only says again what a fatal Xid of that GPU has said."""
    buses = tuple({xid.bus for xid in xids if xid.severity is Severity.FATAL})
    return [e for e in errors if not (buses and e.fault.is_of_gpu and (e.pci is None or e.pci.startswith(buses)))]


def parse(text: str) -> KernelLog:
    """Reads `[ 8411.9] NVRM: Xid (PCI:0018:06:00): 79, GPU has fallen off the bus.`, behind any timestamp or none."""
    printed = text.splitlines()
    lines = [line for line in printed if line.strip() and line not in (END, CUT)]
    times = [float(time) for time in _UPTIME.findall(text)]
    # A booted kernel has always said something, so a log with no line of its own was cleared or could not be read.
    if not times and not is_kernel_log(text):
        return KernelLog((), unrecognised("\n".join(lines), "the kernel log"))
    has_end, last = END in printed, lines[-1][-_TAIL:].strip()
    cut = CUT in printed or (not has_end and bool(_UNFINISHED.search(last)))
    problem = Problem(
        Code.INCOMPLETE,
        f"it is cut short, so errors may be lost; it stops at: {last_words(last)}. If a saved log is whole, end it "
        "with a newline",
    )
    return KernelLog(
        xids=tuple(xid for line in lines if "Xid" in line and (xid := read_xid(line))),
        problems=(problem,) if cut else (),
        span=(times[0], max(times)) if times else None,
        errors=read_errors(lines),
        from_boot=times[:1] == [0] or bool(_FIRST_WORDS.search(text)),
        has_end=has_end,
        cut=cut,
    )
