"""The kernel log, in the forms that dmesg and the journal give it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.kernel_errors import Harm, KernelError, read_corrected, read_errors
from rackcheck.tools.script import as_root, script
from rackcheck.tools.text import Code, Problem, Problems, by_label, last_words, unrecognised, without_margin
from rackcheck.tools.xid import Severity, Xid, read_xid

CUT = "rackcheck-cut: the file ends in the middle of the line above"
"""Added to a saved log that has no final newline. Stored evidence always has one, which would hide the cut."""

_ADDRESS = r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d[: ]"
# Starts of lines that only the kernel prints.
_OWN = (
    rf"Linux version \d|Booting Linux on|(?:pci|pcieport|mlx5_core|nvidia|nvme) {_ADDRESS}|nvme nvme\d+: |EDAC \w+: "
    r"|Memory failure: 0x|(?:mce: |\{\d+\})?\[Hardware Error\]: |(?:EXT4-fs|XFS) \(|audit: type=|SError Interrupt"
)
# Any program's output can stand behind a clock, so there a line must also begin as the kernel's usually do.
_USUAL = (
    r"(?:perf|audit|IPv[46]|ACPI|PCI|NET|TCP|RPC|NFS|nfs|Lustre|LNet|mce|md|PM|bpf|capability|cgroup|clocksource"
    r"|hrtimer|overlayfs|workqueue|watchdog|random|rcu|tun|bridge|kauditd_printk_skb|systemd(?:-journald)?\[\d+\]"
    r"|nvidia-(?:uvm|nvlink|modeset)|(?:docker|eth|ib|bond|loop|cni|nvme)\d\w{0,12}|(?:veth|en[Pp]|ib[Pp])\w{1,15}): "
    rf"|\w{{1,30}} {_ADDRESS}|(?:usb|scsi|sd) \d|device \S{{1,15}} (?:entered|left) |Out of memory: |Kernel panic"
)
# The ends of the timestamps of dmesg -T and -H, of dmesg --time-format iso, and of /dev/kmsg.
_CLOCK = r":\d\d(?: \d{4})?\] |\[ *\+\d+\.\d{6}\] |:\d\d,\d{6}[-+]\d\d:?\d\d |,[-c];"
# The end of the timestamp of the journal or of syslog.
_LOGGED = r"(?::\d\d[\d.,:+Z-]{0,20}(?: [A-Z]{3,4})?|\.\d{6}\]) "
MARK = (
    rf"NVRM: |\[ *\d+\.\d{{6}}\] [\w{{\[]|{_LOGGED}(?:[\w.-]{{1,253}} )?kernel: "
    rf"|(?:\A|\n|: )(?:kernel: |{_OWN})|(?:{_CLOCK})(?:{_OWN}|{_USUAL})"
)
"""Found in a kernel log, and in no other program's output."""

_MARK = re.compile(MARK)
_LOGGED_BY = re.compile(rf"{_LOGGED}([A-Za-z][\w.-]{{0,252}}) kernel: ")
_NOT_HOSTS = {"", "kernel", "NVRM", "mce"}


def is_kernel_log(text: str) -> bool:
    return bool(_MARK.search(text))


def by_host(text: str) -> dict[str, str]:
    """Each host's lines, with their timestamps. A log that names no host comes back under ""."""
    if last := text.rpartition("\n")[2].strip():
        parts = by_host(f"{text}\n")
        # Pasting drops the final newline too. A line that ends as a sentence or a bracket does is taken to be whole.
        if re.search(r"(?:[a-z]\.|[)!])$", last) and last.count("(") == last.count(")"):
            return parts
        # Only the host that printed the last line was cut. If that cannot be told, any may have been.
        cut = [host for host, own in parts.items() if last.endswith(own[:-1].rpartition("\n")[2])] or list(parts)
        return {host: f"{own}{CUT}\n" if host in cut else own for host, own in parts.items()}
    # The kernel's own `audit: ` looks just like the label of clush, pdsh or srun. Taking it for one would lose lines.
    for parts in map(by_label, (text, without_margin(text))):
        if _NOT_HOSTS.isdisjoint(parts) and sum(map(_kernel_lines, parts.values())) >= _kernel_lines(text):
            return parts
    return _by_logged_name(text)


def _kernel_lines(text: str) -> int:
    return sum(map(is_kernel_log, text.splitlines()))


def _by_logged_name(text: str) -> dict[str, str]:
    """As in `Mar 09 02:11:07 r01-t02 kernel: `. Early in a boot the name can be `localhost` or the image's own."""
    names = [name for name in dict.fromkeys(_LOGGED_BY.findall(text)) if re.search(r"\d", name)]
    if len(names) <= 1:
        return {"".join(names): text}
    lines: dict[str, list[str]] = {}
    host = names[0]
    for line in text.splitlines(keepends=True):
        host = found[1] if (found := _LOGGED_BY.search(line)) else host
        lines.setdefault(host, []).append(line)
    return {name: "".join(own) for name, own in lines.items()}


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
# `dmesg -r` starts a line with eight times its facility, which is 0 for the kernel, plus its level.
_LEVEL = re.compile(r"^<\d{1,3}>(?=\[)", re.M)
_AT_ERROR_LEVEL = re.compile(r"^<[0-3]>(\[.*\S)", re.M)
_HARMLESS = re.compile(
    # An Xid has its own rules, and so has the rest of a report that the firmware or the PCIe driver makes.
    r"NVRM: (?:Xid|GPU at PCI|GPU Board Serial)|\[Hardware Error\]|AER: |device \[\w{4}:\w{4}\] error status"
    # A NIC logs each query that its firmware does not support, such as those of mlxlink.
    r"|mlx5_cmd_(?:out_err|check).*(?:bad parameter|bad operation)|insufficient power on the PCIe slot"
    # These are of containers, and of media that are not there.
    r"|\] (?:audit|kauditd|overlayfs|cgroup|SQUASHFS|squashfs|FAT-fs)\b|dev (?:loop|sr)\d|callbacks suppressed"
)


def shape_of(line: str) -> str:
    """A line without its time, addresses and counts, by which it is known on another tray."""
    return re.sub(r"\b(?:0x)?[0-9a-f]*\d[0-9a-f]*\b|\d+|\s+", "", line)


def argv(site: Site) -> tuple[str, ...]:
    """Only dmesg runs as root, so a site's sudo rule need not allow a shell. `-r` keeps each line's level."""
    return script("kernel-log", _READ, *as_root(site, "dmesg", "-r"))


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
    corrected: tuple[KernelError, ...] = ()
    unknown: tuple[str, ...] = ()
    """The kernel's lines at the level of an error or worse, less those that are read above or known to be harmless."""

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
    at_error_level = _AT_ERROR_LEVEL.findall(text)
    text = _LEVEL.sub("", text)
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
    errors, corrected = read_errors(lines), read_corrected(lines)
    known = {each.line for each in (*errors, *corrected)}
    return KernelLog(
        corrected=corrected,
        unknown=tuple(line[:_TAIL] for line in at_error_level if line not in known and not _HARMLESS.search(line)),
        xids=tuple(xid for line in lines if "Xid" in line and (xid := read_xid(line))),
        problems=(problem,) if cut else (),
        span=(times[0], max(times)) if times else None,
        errors=errors,
        from_boot=times[:1] == [0] or bool(_FIRST_WORDS.search(text)),
        has_end=has_end,
        cut=cut,
    )
