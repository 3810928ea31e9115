"""Command lines for the scripts that run on trays, where nothing may be installed."""

import json
import re
from functools import cache
from importlib import resources

from rackcheck.model.site import Site

_FOR_READERS = re.compile(r'^ *(?:""".*?"""|#[^\n]*|)\n', re.M | re.S)
SYSFS = '"${RACKCHECK_SYSFS:-/sys}"'

# A shell function that prints the RDMA device of a PCI function, if its port is active. In switchdev mode the usable
# device is on the first virtual function. smiN devices only manage the port's planes.
RDMA_DEVICE = f"""
rdma_device() {{ d={SYSFS}/bus/pci/devices/$1;
  grep -ls ACTIVE "$d"/infiniband/*/ports/1/state "$d"/virtfn0/infiniband/*/ports/1/state |
  sed -n '/infiniband.smi/d; s,/ports/1/state$,,; s,.*/,,; p; q'; }};
"""


def script(name: str, text: str, *arguments: object) -> tuple[str, ...]:
    """The arguments stay words of the argv: they are never pasted into the script's text."""
    one_line = " ".join(line.strip() for line in text.strip().splitlines())
    return ("sh", "-c", one_line, f"rackcheck-{name}", *map(str, arguments))


@cache
def python_text(file: str) -> str:
    """A program of this package for `python3 -c`. It has no comments and one line, as logs and Slurm keep a command."""
    source = resources.files("rackcheck.tools").joinpath(file).read_text(encoding="utf-8")
    return f"exec({json.dumps(_FOR_READERS.sub('', source).replace('    ', ' '))})"


def as_root(site: Site, *argv: str) -> tuple[str, ...]:
    return ("sudo", "-n", *argv) if site.sudo else argv
