"""NCCL's debug lines: what they say about the path that the data took."""

import re
from dataclasses import dataclass, field

_HOST = re.compile(r"([A-Za-z0-9][\w.-]{0,127}+):\d+:\d+ \[\d+\] ")
_COMM = re.compile(r" nRanks (\d{1,7}) nNodes (\d{1,7}) .{0,200}MNNVL (\d)")
_FABRIC = re.compile(r"fabric UUID (\S+) cliqueId (\S+) state (\d)")
_SETTING = re.compile(r"INFO (NCCL_\w+) set by environment to (.*)")
_SENT = re.compile(
    r"rackcheck-sent (before|after) (\S+) ([0-9a-f:.]++)/infiniband/([^/\s]++)/(\S+):(\d{1,24})[^\S\n]*$", re.M
)
_VIA = re.compile(r" via (P2P|SHM|NET/[^/\n]{1,80}|COLLNET)")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is ([\w;-]+)(?:.{0,80}\(found (\d{1,4}) nics\))?")
_KEYWORDS = (
    "rackcheck-sent",
    "NET/OFI Selected",
    "NCCL WARN",
    "nNodes",
    "fabric UUID",
    "set by environment",
    "NCCL version",
    "nvls channels",
)
"""Each line that `Debug.read` takes anything from has one of these, or else says only `via` some transport."""
_FABRIC_COMPLETED = "3"
_MAX_WARNINGS = 20


@dataclass
class Debug:
    transports: set[str] = field(default_factory=set)
    """`P2P`, `SHM` or `NET/<plugin>`, from `via` lines. `Using network` lines prove nothing, and are ignored."""
    socket_hosts: set[str] = field(default_factory=set)
    communicators: set[tuple[int, int, bool]] = field(default_factory=set)
    """Ranks, nodes, and whether multi-node NVLink was on. With it on, a node is a whole domain."""
    domains: dict[str, str] = field(default_factory=dict)
    unready_hosts: set[str] = field(default_factory=set)
    settings: dict[str, str] = field(default_factory=dict)
    version: str = ""
    nvls_channels: int | None = None
    warnings: list[str] = field(default_factory=list)
    sent_words: dict[tuple[str, str, str], dict[str, int]] = field(default_factory=dict)
    """By tray, PCI function and device: `port_xmit_data` before and after."""
    providers: set[tuple[str, int | None]] = field(default_factory=set)
    """The libfabric provider that each rank chose, and how many NICs it found, where it says."""

    @property
    def networks(self) -> list[str]:
        return sorted(name for name in self.transports if name.startswith("NET/"))

    def sent_bytes(self) -> dict[tuple[str, str], int]:
        """The bytes that each tray's PCI functions sent. Plane devices repeat their port's count, in 4-byte words."""
        sent: dict[tuple[str, str], int] = {}
        for (tray, pci, device), words in self.sent_words.items():
            if len(words) == 2 and not device.startswith("smi"):
                sent[tray, pci] = sent.get((tray, pci), 0) + 4 * (words["after"] - words["before"])
        return sent

    def read_sent(self, text: str) -> None:
        """Reads lines like `rackcheck-sent after n1 0000:03:00.0/infiniband/mlx5_0/ports/1/.../port_xmit_data:7`."""
        for when, tray, pci, device, path, count in _SENT.findall(text):
            # EFA counts bytes.
            words = int(count) // 4 if path.endswith("/tx_bytes") else int(count)
            self.sent_words.setdefault((tray, pci, device), {})[when] = words

    def read(self, line: str) -> None:
        """Reads one line like `host:12:12 [0] NCCL INFO comm 0x1 rank 0 nRanks 72 nNodes 1 ... MNNVL 1`."""
        if "rackcheck-sent" in line and _SENT.search(line):
            self.read_sent(line)
        elif "NET/OFI" in line and (chosen := _PROVIDER.search(line)):
            self.providers.add((chosen[1], int(chosen[2]) if chosen[2] else None))
        elif via := _VIA.search(line):
            self.transports.add(via[1])
            if via[1] == "NET/Socket" and (host := _HOST.search(line)):
                self.socket_hosts.add(host[1])
        elif "NCCL WARN" in line:
            if len(self.warnings) < _MAX_WARNINGS:
                self.warnings.append(line.partition("NCCL WARN")[2].strip()[:300])
        elif comm := _COMM.search(line):
            self.communicators.add((int(comm[1]), int(comm[2]), comm[3] == "1"))
        elif (fabric := _FABRIC.search(line)) and (host := _HOST.search(line)):
            if fabric[3] == _FABRIC_COMPLETED and fabric[1].strip("0."):
                self.domains[host[1]] = f"{fabric[1]}/{fabric[2]}"
            else:
                self.unready_hosts.add(host[1])
        elif setting := _SETTING.search(line):
            self.settings[setting[1]] = setting[2].rstrip().removesuffix(".")
        elif version := re.search(r"NCCL version (\d+\.\d+\.\d+)", line):
            self.version = version[1]
        elif nvls := re.search(r" (\d{1,4}) nvls channels", line):
            self.nvls_channels = int(nvls[1])


def lines_worth_reading(text: str) -> list[str]:
    """The debug lines that tell `Debug` something, in order. Of those that name one transport, the first is enough."""
    found = set()
    transports = set(_VIA.findall(text))
    for transport in transports:
        # The name of one plugin can begin with that of another, as NET/IBext does with NET/IB.
        found.add(next(via.start() for via in _VIA.finditer(text) if via[1] == transport))
    # Every line that went over TCP names a host that is at fault.
    for keyword in (*_KEYWORDS, *transports & {"NET/Socket"}):
        at = text.find(keyword)
        while at >= 0:
            found.add(at)
            at = text.find(keyword, at + len(keyword))
    starts = sorted({text.rfind("\n", 0, at) + 1 for at in found})
    return [text[start : text.index("\n", start)] for start in starts]
