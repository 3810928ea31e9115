"""Small commands that ask a tray about itself."""

import re
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.script import as_root, script
from rackcheck.tools.text import Problems, unrecognised

_IDENTITY = """
echo "hostname $(hostname)"; echo "boot $(cat /proc/sys/kernel/random/boot_id)";
echo "imex-channels $(ls "${RACKCHECK_DEV:-/dev}"/nvidia-caps-imex-channels 2>/dev/null | wc -l)";
echo "addresses $(hostname -I)"
"""
_JOB_STEP = """
echo "imex-channels $(ls "${RACKCHECK_DEV:-/dev}"/nvidia-caps-imex-channels 2>/dev/null | wc -l)";
echo "locked-memory $(ulimit -l)"
"""
_FIND = 'for tool; do if command -v "$tool" >/dev/null; then echo "found $tool"; else echo "missing $tool"; fi; done'


@dataclass(frozen=True, slots=True)
class Identity:
    hostname: str = ""
    boot: str = ""
    imex_channels: int = 0
    addresses: tuple[str, ...] = ()
    problems: Problems = ()


def identity_argv() -> tuple[str, ...]:
    return script("identity", _IDENTITY)


def parse_identity(text: str) -> Identity:
    found = re.search(r"^hostname (\S+)\nboot (\S*)\nimex-channels +(\d{1,9})\naddresses(.*)", text, re.M)
    if not found:
        return Identity(problems=unrecognised(text, "the tray's name and boot id"))
    return Identity(found[1], found[2], int(found[3]), tuple(found[4].split()))


@dataclass(frozen=True, slots=True)
class JobStep:
    """What a task sees inside a step, which can differ from what a login sees."""

    imex_channels: int = 0
    locked_memory_kib: int | None = None
    """None where there is no limit."""
    problems: Problems = ()


def job_step_argv() -> tuple[str, ...]:
    return script("job-step", _JOB_STEP)


def parse_job_step(text: str) -> JobStep:
    """Reads `imex-channels 1` and `locked-memory unlimited`."""
    found = re.search(r"^imex-channels +(\d{1,9})\nlocked-memory (\d{1,20}|unlimited)$", text, re.M)
    if not found:
        return JobStep(problems=unrecognised(text, "a step's IMEX channels and locked memory limit"))
    return JobStep(int(found[1]), int(found[2]) if found[2].isdecimal() else None)


@dataclass(frozen=True, slots=True)
class Programs:
    found: frozenset[str]
    problems: Problems = ()


def find_argv(programs: tuple[str, ...]) -> tuple[str, ...]:
    return script("find", _FIND, *programs)


def parse_found(text: str) -> Programs:
    lines = re.findall(r"^(found|missing) (.+)$", text, re.M)
    found = frozenset(name for state, name in lines if state == "found")
    return Programs(found, () if lines else unrecognised(text, "a list of programs"))


FILE = "nvidia-bug-report.log.gz"
LIMIT_S = 3600


def argv(site: Site) -> tuple[str, ...]:
    """Prints the report in base64, and leaves nothing on the tray."""
    text = f"""d=$(mktemp -d) || exit; trap 'rm -rf "$d"' EXIT;
        cd "$d" && timeout {LIMIT_S} "$@" >&2 && base64 {FILE}"""
    return script("bug-report", text, *as_root(site, site.tools.nvidia_bug_report))
