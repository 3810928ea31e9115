"""fio, reading each NVMe drive of a tray. It never writes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rackcheck.model.site import Site
from rackcheck.tools import sections
from rackcheck.tools.script import SYSFS, as_root, script
from rackcheck.tools.sections import Sections
from rackcheck.tools.text import first_object, lacking, last_words, number, table

# Each drive's first namespace is read, all at once. With multipath, sysfs calls that of /dev/nvme1n1 `nvme1c0n1`.
_EACH_DRIVE = f"""
out=$(mktemp -d) || exit 1; trap 'kill $loads 2>/dev/null' TERM HUP;
for d in {SYSFS}/class/nvme/*; do grep -qs pcie "$d/transport" || continue;
  namespace=$(ls "$d" | sed -nE 's/^(nvme[0-9]+)(c[0-9]+)?(n[0-9]+)$/\\1\\3/p' | head -1);
  [ -n "$namespace" ] || continue;
  "$@" "--filename=${{RACKCHECK_DEV:-/dev}}/$namespace" >"$out/$namespace" 2>&1 & loads="$loads $!";
  echo "$! $(cat "$d/address") $namespace" >>"$out/drives"; done;
touch "$out/drives";
while read -r load pci namespace; do wait "$load"; code=$?;
  echo "== $pci"; cat "$out/$namespace"; echo; echo "== exit $code"; done <"$out/drives";
rm -rf "$out"; echo end
"""
_READ_ONLY = ("--readonly", "--allow_file_create=0", "--rw=read")
_AT_FULL_RATE = ("--bs=1M", "--iodepth=32", "--direct=1", "--ioengine=libaio", "--time_based")
MARK = r'"fio version"\s*:'
SOUGHT = '"error", "bw_bytes" or "runtime" of a job'
_OF_THE_DRIVE = re.compile(r"io_u error on file \S+: (?!Invalid argument|Permission denied|Operation not).{0,200}")


def argv(site: Site, seconds: int) -> tuple[str, ...]:
    options = ("--name=read", *_READ_ONLY, *_AT_FULL_RATE, f"--runtime={seconds}", "--output-format=json")
    return script("drive-load", _EACH_DRIVE, *as_root(site, site.tools.fio, *options))


def seconds_in(argv: Sequence[str]) -> int:
    return next(int(word.removeprefix("--runtime=")) for word in argv if word.startswith("--runtime="))


@dataclass(frozen=True, slots=True)
class Read:
    gbyte_s: float
    seconds: float
    error: int
    """The errno that ended it, or 0."""
    failed_read: str
    """fio's words, if the drive failed a read."""
    complaint: str
    """What it printed before its JSON."""


Reads = Sections[Read | None]


def parse_one(text: str) -> Read | None:
    """Reads `{"jobs": [{"error": 0, "read": {"bw_bytes": 2535323798, "runtime": 2003}}]}`. Errors come before it."""
    jobs = (first_object(text) or {}).get("jobs")
    job = table(jobs[0]) if isinstance(jobs, list) and jobs else {}
    read = table(job, "read")
    error, rate, milliseconds = number(job.get("error")), number(read.get("bw_bytes")), number(read.get("runtime"))
    if error is None or rate is None or milliseconds is None:
        return None
    return Read(
        rate / 1e9,
        milliseconds / 1000,
        int(error),
        "".join(_OF_THE_DRIVE.findall(text)[:1]),
        last_words(text.partition("{")[0]),
    )


def parse(text: str) -> Reads:
    """By each drive's PCI address."""
    if text.strip() == "end":
        return Sections({})
    reads = sections.parse(text, parse_one)
    if reads.problems or text.rstrip().endswith("\nend"):
        return reads
    return replace(reads, problems=lacking('last line, "end"'))
