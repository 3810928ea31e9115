"""stressapptest, which copies and checks patterns in a host's memory."""

import re
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.script import SYSFS, script
from rackcheck.tools.text import Code, Problem, Problems, last_words, unrecognised

_FREE_PERCENT = 70
# A GPU's memory is a NUMA node too, so only the nodes that have CPUs count. The burn beside it must not be starved.
_LOAD = f"""
free=$(for node in {SYSFS}/devices/system/node/node*; do grep -qs '[0-9]' "$node/cpulist" && cat "$node/meminfo"; done |
  awk '/MemFree/ {{kib += $4}} END {{printf "%d", kib / 1024 * {_FREE_PERCENT} / 100}}');
[ "$free" -gt 0 ] || {{ echo "sysfs shows no free memory in a node with CPUs"; exit 1; }};
exec nice -n 19 "$@" -M "$free" -m $((($(nproc) + 1) / 2))
"""
MARK = r"Stats: SAT revision"
_COMPLETED = re.compile(
    r"Stats: Completed: [\d.]+M in ([\d.]{1,12})s ([\d.]{1,16})MB/s, "
    r"with (\d{1,12}) hardware incidents, (\d{1,12}) errors"
)
_ASKED = re.compile(r"Stats: Starting SAT, \d+M, (\d{1,9}) seconds")
_MISCOMPARE = re.compile(r"Hardware Error: .{0,200}")


def argv(site: Site, seconds: int) -> tuple[str, ...]:
    return script("host-memory", _LOAD, site.tools.stressapptest, "-s", seconds, "-W", "--max_errors", 100)


def trial_argv(site: Site) -> tuple[str, ...]:
    return (site.tools.stressapptest, "-s", "1", "-W", "-M", "64", "-m", "1")


@dataclass(frozen=True, slots=True)
class MemoryTest:
    gbyte_s: float | None = None
    incidents: int = 0
    first_incident: str = ""
    problems: Problems = ()


def parse(text: str) -> MemoryTest:
    """Reads `Stats: Completed: 13456.00M in 6.00s 2241.64MB/s, with 0 hardware incidents, 0 errors`."""
    completed, asked, miscompares = _COMPLETED.search(text), _ASKED.search(text), _MISCOMPARE.findall(text)
    incidents = max(int(completed[3]) if completed else 0, len(miscompares), int("discovered HW problems" in text))
    if incidents:
        return MemoryTest(None, incidents, "".join(miscompares[:1]))
    if "procedural errors" in text or (completed and int(completed[4])):
        return MemoryTest(problems=(Problem(Code.TOOL_ERROR, f"it could not run its test: {last_words(text)}"),))
    if not (completed and asked and "Status: PASS" in text):
        return MemoryTest(problems=unrecognised(text, "the `Starting SAT`, `Completed` and `Status` lines"))
    # After a TERM it prints PASS, and exits with 0. It counts whole seconds, from a moment inside the first.
    if "User exiting early" in text or float(completed[1]) < int(asked[1]) - 1:
        message = f"it was cut short after {float(completed[1]):.0f} of {asked[1]} s"
        return MemoryTest(problems=(Problem(Code.INCOMPLETE, message),))
    return MemoryTest(float(completed[2]) * 2**20 / 1e9)
