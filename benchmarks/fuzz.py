"""Fuzzes every parser with atheris, which must be installed first. A parser may find problems, but never raise.

python -m benchmarks.fuzz -max_total_time=120
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rackcheck.tools"]):
    from rackcheck.tools import detect, text
    from tests.support.samples import PARSERS, samples

NAMES = list(PARSERS)


def parse(data):
    if data:
        content = text.clean(data[1:].decode(errors="replace"))
        reading = PARSERS[NAMES[data[0] % len(NAMES)]](content)
        getattr(reading, "summary", dict)()
        text.by_label(text.without_margin(content))
        if not detect.kind_of(content):
            detect.why_unknown(content)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        for index, name in enumerate(NAMES):
            Path(seeds, name).write_bytes(bytes([index]) + samples()[name].encode()[:9000])
        atheris.Setup([*sys.argv, "-timeout=5", seeds], parse)
        atheris.Fuzz()
