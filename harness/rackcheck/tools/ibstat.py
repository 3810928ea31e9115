"""`ibstat`. It names no PCI address, so `inspect` reads it but a run relies on sysfs."""

import re
from dataclasses import dataclass

from rackcheck.tools.text import Code, Problem, Problems, last_words, unrecognised


@dataclass(frozen=True, slots=True)
class Ibstat:
    states: dict[str, str]
    """By `device/port`."""
    problems: Problems = ()

    def summary(self) -> dict[str, object]:
        down = {port: state for port, state in self.states.items() if state != "Active"}
        return {"ports": len(self.states), "active": len(self.states) - len(down), "not_active": down}


def parse(text: str) -> Ibstat:
    """Reads `Port 1:` and `State: Active` under each `CA 'mlx5_0'`."""
    parts = re.split(r"^[ \t]*CA '([^'\n]+)'", text, flags=re.M)
    states = {
        f"{device}/{port}": state
        for device, block in zip(parts[1::2], parts[2::2], strict=True)
        for port, state in re.findall(r"Port (\d+):\s+State: (\w+)", block)
    }
    if panic := re.search(r"ibpanic: .*", text):
        return Ibstat(states, (Problem(Code.TOOL_ERROR, last_words(panic[0])),))
    return Ibstat(states, () if states else unrecognised(text, "the output of ibstat"))
