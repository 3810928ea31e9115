"""`nvidia-smi nvlink --status` and `nvidia-smi nvlink -e`."""

import re
from collections import Counter
from dataclasses import dataclass, field

from rackcheck.model.site import Site
from rackcheck.tools.text import Code, Problem, Problems, bit_error_rate, last_words, number, unrecognised

# People cut the UUID out before they share a log.
GPU_LINE = r"GPU (\d{1,4}): (?:NVIDIA |Tesla |[^\n]{0,200}\(UUID)"
_GPU = re.compile(rf"{GPU_LINE}[^\n]*")
_STATE = re.compile(r"^[ \t]*Link (\d{1,4}): *+([^:\n]*+)$", re.M)
# Whatever is not known to be harmless counts as a fault counter, so that a new driver's new name is not missed.
HARMLESS = "[TR]x packets|[TR]x bytes|PLR|Raw|FEC|Total link recovery"
_COUNTER = re.compile(rf"Link (\d{{1,4}}): ++(?!{HARMLESS})([^:\n]++): *(\S+)")
_KNOWN = re.compile(r"Malformed|overrun|Rx |integrity|discards|[Rr]ecovery|Effective|Symbol|Replay|CRC|ECC")
_ALL_INACTIVE = "all links are inactive"
_FAULT = re.compile(r"error|discard|recover|fail|drop|BER", re.I)


def status_argv(site: Site) -> tuple[str, ...]:
    return (site.tools.nvidia_smi, "nvlink", "--status")


def errors_argv(site: Site) -> tuple[str, ...]:
    return (site.tools.nvidia_smi, "nvlink", "-e")


@dataclass(frozen=True, slots=True)
class GpuLinks:
    gbyte_s: dict[int, float | None]
    """By link: 0 if inactive, None if its state is a word that we do not know."""
    all_inactive: bool
    note: str


@dataclass(frozen=True, slots=True)
class LinkStatus:
    gpus: dict[int, GpuLinks]
    problems: Problems = ()

    def summary(self) -> dict[str, object]:
        active = sum(1 for gpu in self.gpus.values() for rate in gpu.gbyte_s.values() if rate)
        return {"gpus": len(self.gpus), "active_links": active}


def parse_status(text: str) -> LinkStatus:
    """Reads `Link 3: 53.125 GB/s` and `Link 4: <inactive>` under each `GPU 0: ... (UUID: ...)`."""
    blocks, problems = _gpu_blocks(text)
    gpus = {}
    for gpu, block in blocks.items():
        lines = _STATE.findall(block)
        rates = {int(link): _rate(state.strip()) for link, state in lines}
        if len(rates) < len(lines):
            # The later line would hide the earlier, which may be a dead link.
            problems = problems or (Problem(Code.UNRECOGNISED, f"GPU {gpu} lists a link twice; a GPU's line is lost"),)
        gpus[gpu] = GpuLinks(rates, _ALL_INACTIVE in block.lower(), "" if rates else last_words(block))
    return LinkStatus(gpus, problems)


def _rate(state: str) -> float | None:
    if "inactive" in state.lower():
        return 0.0
    return number(state.removesuffix("GB/s")) if state.endswith("GB/s") else None


@dataclass(frozen=True, slots=True)
class LinkErrors:
    readable: dict[int, dict[int, int]]
    """By GPU and link: how many fault counters held a number."""
    counts: dict[tuple[int, int, str], int]
    """The non-zero fault counters, by GPU, link and name."""
    rates: dict[tuple[int, int, str], float]
    """Likewise the non-zero bit error rates after FEC."""
    problems: Problems = ()
    listed: dict[int, frozenset[int]] = field(default_factory=dict)
    """By GPU: the links that have any line."""
    all_inactive: frozenset[int] = frozenset()
    lacks: tuple[str, ...] = ()

    def leaves_out(self, gpu: int, link: int) -> bool:
        """Whether the output goes on past this link with no line for it. At the very end, it may have been cut."""
        listed = self.listed.get(gpu, frozenset())
        goes_on = bool(listed) and (link < max(listed) or gpu < max(self.listed))
        return gpu in self.all_inactive or (link not in listed and goes_on)

    def summary(self) -> dict[str, object]:
        return {
            "gpus": len(self.readable),
            "links": sum(map(len, self.readable.values())),
            "links_with_errors": len({key[:2] for key in (*self.counts, *self.rates)}),
        }


def parse_errors(text: str) -> LinkErrors:
    """Reads `Link 11: Symbol Errors: 9` and `Link 11: Symbol BER: 15e-255`, or Hopper's `Link 0: CRC Errors: 0`."""
    blocks, problems = _gpu_blocks(text)
    readable: dict[int, dict[int, int]] = {}
    counts, rates, listed, names = {}, {}, {}, set[str]()
    for gpu, block in blocks.items():
        lines = _COUNTER.findall(block) or _COUNTER.findall(_flatten(block))
        listed[gpu] = frozenset(map(int, {line[0] for line in lines}))
        faults = {name for name in {line[1] for line in lines} if _FAULT.search(name)}
        names |= faults
        tally: dict[str, int] = {}
        for link, name, value in lines:
            if name not in faults:
                continue
            if value != "0" and value != "15e-255":
                if (amount := bit_error_rate(value)) is None:
                    continue
                if amount and "BER" in name:
                    rates[gpu, int(link), name] = amount
                elif amount:
                    counts[gpu, int(link), name] = int(amount)
            tally[link] = tally.get(link, 0) + 1
        readable[gpu] = {int(link): count for link, count in tally.items()}
    inactive = frozenset(gpu for gpu, block in blocks.items() if not listed[gpu] and _ALL_INACTIVE in block.lower())
    # A healthy link counts some errors all the time. A new name that most links count under is likely one of those.
    counting = Counter(name for *_, name in (*counts, *rates) if not _KNOWN.search(name))
    most = max(sum(map(len, listed.values())) / 2, 2)
    if new := [name for name, links in counting.items() if links > most]:
        problems += (Problem(Code.UNRECOGNISED, f"most links count {new[0]}, which is not a known counter", new[0]),)
    lacks = ("counter of Errors",) if names and not any("rror" in name for name in names) else ()
    return LinkErrors(readable, counts, rates, problems, listed, inactive, lacks)


def _flatten(block: str) -> str:
    """Counters nested under a bare `Link 3:` line, in the usual one-line form."""
    parts = re.split(r"(Link \d{1,4}:)[ \t]*\n", block)
    nested = zip(parts[1::2], parts[2::2], strict=True)
    return "\n".join(f"{link} {line.strip()}" for link, lines in nested for line in lines.splitlines())


def _gpu_blocks(text: str) -> tuple[dict[int, str], Problems]:
    parts = _GPU.split(text)
    blocks = dict(zip(map(int, parts[1::2]), parts[2::2], strict=True))
    if not blocks:
        return {}, unrecognised(text, "the output of nvidia-smi nvlink")
    if len(blocks) < len(parts) // 2:
        return blocks, (Problem(Code.UNRECOGNISED, "a GPU is listed twice; keep to one tray and one command a file"),)
    return blocks, ()
