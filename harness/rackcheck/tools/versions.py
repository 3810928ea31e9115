"""The programs' versions: those that they print with their results, and those that they give when asked."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.script import script
from rackcheck.tools.text import Problems, unrecognised

_ASK = """
for words in "$@"; do eval "set -- $words"; name=$1; shift;
  echo "version of $name: $(timeout 20 "$@" 2>&1 | grep -m1 '[0-9]\\.[0-9]')"; done; echo end
"""
_ANSWER = re.compile(r"^version of (\S+): (.*)$", re.M)
_NUMBER = re.compile(r"(?<![\w.])v?(\d{1,9}(?:\.\d{1,9}){1,3}[\w.+-]{0,30})")
_PRINTED = {
    "nvidia-smi": r"<(?:driver|kmd)_version>([\d.]+)<",
    "nvbandwidth": r"nvbandwidth Version: (\S+)",
    "nccl-tests": r"nccl-tests version (\S+)",
    "python": r'"software":\s*"(PyTorch [^\s,"]+)',
    "stressapptest": r"Stats: SAT revision ([\d.]+)",
    "nvidia-imex-ctl": r"- Version: ([\d.]+)",
}


def argv(site: Site, programs: Iterable[str]) -> tuple[str, ...]:
    tools = site.tools
    commands = {
        "dcgmi": (tools.dcgmi, "--version"),
        "ib_write_bw": (tools.ib_write_bw, "--version"),
        "mlxlink": (tools.mlxlink, "--version"),
        "ibnetdiscover": (tools.ibnetdiscover, "--version"),
        "lldpctl": (tools.lldpctl, "-v"),
        "nvme": (tools.nvme, "version"),
        "chronyc": (tools.chronyc, "--version"),
        "fio": (tools.fio, "--version"),
        "dmesg": ("dmesg", "--version"),
        "sysfs": ("uname", "-r"),
    }
    return script("versions", _ASK, *(shlex.join((name, *commands[name])) for name in programs))


@dataclass(frozen=True, slots=True)
class Versions:
    by_program: dict[str, str]
    problems: Problems = ()


def parse(text: str) -> Versions:
    """Reads `version of nvme: nvme version 2.8 (git 2.8)`. A program that is not there has no number."""
    answers = _ANSWER.findall(text)
    known = {name: found[1] for name, said in answers if (found := _NUMBER.search(said))}
    return Versions(known, () if answers else unrecognised(text, "a list of versions"))


def printed_in(text: str) -> Versions:
    """Reads `nvbandwidth Version: v0.9`, and the like."""
    return Versions({name: found[1] for name, pattern in _PRINTED.items() if (found := re.search(pattern, text))})
