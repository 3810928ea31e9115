"""Which GPU a ConnectX-8 serves, from the PCI functions' vital product data (VPD).

Each such NIC has a Data Direct function in its GPU's PCI domain, and the two carry the same `V3` field. Neither the
order of the addresses nor `nvidia-smi topo -m` shows the pairing.
"""

import re
from dataclasses import dataclass, field

from rackcheck.model.site import Site
from rackcheck.tools.script import SYSFS, script
from rackcheck.tools.text import Problems, unrecognised

# Only root may read VPD. The arguments are what to put before `cat`.
_READ = f"""
cd {SYSFS}/bus/pci/devices || exit 1;
for vendor in $(grep -l 0x15b3 */vendor); do d=${{vendor%/vendor}};
  id=$("$@" cat "$PWD/$d/vpd" 2>/dev/null | LC_ALL=C tr -c '[:alnum:]' ' ' |
    grep -o 'V3 *[0-9a-f]\\{{32\\}}' | tail -c 33);
  echo "$d $(cat "$d/device") $id";
done; echo end
"""
_LINE = re.compile(r"^([0-9a-f]{4}):(\S+) (0x[0-9a-f]{4}) ([0-9a-f]{32})$", re.M)
_DATA_DIRECT = "0x2100"


def argv(site: Site) -> tuple[str, ...]:
    return script("nic-pairing", _READ, *(("sudo", "-n") if site.sudo else ()))


@dataclass(frozen=True, slots=True)
class Pairing:
    gpu_domains: dict[str, str] = field(default_factory=dict)
    """By NIC: the PCI domain of its GPU, such as `0009`."""
    problems: Problems = ()


def parse(text: str) -> Pairing:
    """Reads `0009:03:00.0 0x2100 5f1c...`: the address, the device id and the V3 field."""
    if not text.rstrip().endswith("end"):
        return Pairing(problems=unrecognised(text, "a whole listing of the NICs' product data"))
    functions = _LINE.findall(text)
    direct = {chip: domain for domain, _, device, chip in functions if device == _DATA_DIRECT}
    return Pairing(
        {
            f"{domain}:{rest}": direct[chip]
            for domain, rest, device, chip in functions
            if device != _DATA_DIRECT and chip in direct
        }
    )
