"""nvme-cli's `smart-log`, for each drive of a tray."""

import json
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools import sections
from rackcheck.tools.script import SYSFS, as_root, script
from rackcheck.tools.sections import Sections
from rackcheck.tools.text import number

_EACH_DRIVE = f"""
for d in {SYSFS}/class/nvme/*; do grep -qs pcie "$d/transport" || continue;
  echo "== ${{d##*/}}"; "$@" smart-log "/dev/${{d##*/}}" -o json 2>&1; code=$?; echo; echo "== exit $code"; done;
echo end
"""
# The bits of the Critical Warning byte, in the NVMe base specification's order.
_WARNINGS = (
    "spare capacity is under its threshold",
    "temperature is out of range",
    "reliability is degraded",
    "the media is read-only",
    "the backup of its volatile memory has failed",
    "its persistent memory is read-only",
)


def argv(site: Site) -> tuple[str, ...]:
    return script("drives", _EACH_DRIVE, *as_root(site, site.tools.nvme))


@dataclass(frozen=True, slots=True)
class Health:
    critical_warning: int
    media_errors: float
    percent_used: float

    @property
    def warnings(self) -> list[str]:
        named = [words for bit, words in enumerate(_WARNINGS) if self.critical_warning >> bit & 1]
        return named or [f"critical warning {self.critical_warning:#x}"] * bool(self.critical_warning)


SOUGHT = '"critical_warning", "media_errors" or "percent_used"'


def parse_one(text: str) -> Health | None:
    """Reads `{"critical_warning":0,"percent_used":1,"media_errors":0}`."""
    try:
        # srun breaks a long line anywhere.
        log = json.loads(text[text.find("{") : text.rfind("}") + 1].replace("\n", ""))
    except (ValueError, RecursionError):
        return None
    # Some releases give the warning as a table with its value, and counts of 128 bits as strings.
    warning = log.get("critical_warning")
    bits = number(warning.get("value") if isinstance(warning, dict) else warning)
    errors, used = number(log.get("media_errors")), number(log.get("percent_used"))
    return None if bits is None or errors is None or used is None else Health(int(bits), errors, used)


def parse(text: str) -> Sections[Health | None]:
    return Sections({}) if text.strip() == "end" else sections.parse(text, parse_one)
