"""Changes the stored output of every kind of step, as a new version of its program might, and judges the run again.

    python -m benchmarks.changed_output [KIND ...] [--workers 2]

The run is a healthy acceptance of two small simulated racks with BMCs. A change is made in every step of one kind, on
every host. No change may blame the hardware, and none that leaves nothing to read may end in an acceptance.
"""

import argparse
import random
import re
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

from rackcheck.engine.judge import Contents, judge
from rackcheck.sdk.evidence import Evidence
from tests.support.simulation import collect, small_plan

ALL_WORDS, CUT, NOTHING = DESTROYING = ("all words", "a cut", "nothing")
_NO_VERDICT_RESTS_ON = (
    # These only add a note or a warning.
    *("versions", "partition", "config", "adaptive-routing"),
    # These only look ahead to steps that are judged themselves.
    *("pytorch", "stressapptest", "fio", "optional-programs", "nic-bandwidth-trial"),
)
_WORD = re.compile(r"(?<![\w-])[A-Za-z][A-Za-z_]{2,}(?!\w)")
_LABEL = re.compile(r"-(?:closing|before-soak|after-[a-z-]*[a-z]|burn-soak|soak)\b|-\d+\b|(?<=soak-)last-")


@dataclass(frozen=True)
class Change:
    kind: str
    """Of step."""
    what: str
    """One of `DESTROYING`, or the word that is renamed."""

    def of(self, text):
        if self.what in (CUT, NOTHING):
            return text[: len(text) // 2] if self.what == CUT else ""
        return _WORD.sub(lambda word: _renamed(word[0]) if self.what in (ALL_WORDS, word[0]) else word[0], text)


def _renamed(word):
    return f"{word[0]}zq{word[2:]}"


def kind_of(record):
    return _LABEL.sub("", record.step.id.partition("/")[2])


class _Changed:
    """A run's stored output, as seen through a change."""

    def __init__(self, source, change):
        self.source, self.change, self.digest = source, change, source.digest

    def outputs(self, record):
        outputs = self.source.outputs(record)
        if kind_of(record) != self.change.kind:
            return outputs
        return {
            host: replace(own, stdout=self.change.of(own.stdout), stderr=self.change.of(own.stderr))
            for host, own in outputs.items()
        }


@cache
def healthy_run():
    return collect(small_plan(2, bmcs=True, simulator={"soak_hours": 0.1}))


def changes():
    evidence, words = healthy_run().evidence, defaultdict(dict)
    for record in evidence.records.values():
        # Whether the scheduler gave or took back the trays is told by its exit code alone.
        if not record.step.kind.changes_allocation:
            for output in evidence.source.outputs(record).values():
                words[kind_of(record)] |= dict.fromkeys(_WORD.findall(f"{output.stdout} {output.stderr}"))
    return [Change(kind, what) for kind, own in words.items() for what in (*DESTROYING, *own)]


def sample(seed=0):
    """For every kind of step: one renamed word, and the destroying changes in turn."""
    draw, by_kind = random.Random(seed), defaultdict(list)
    for change in changes():
        by_kind[change.kind].append(change)
    destroying, chosen = len(DESTROYING), []
    for index, own in enumerate(by_kind.values()):
        chosen += [own[(index + seed) % destroying], *draw.sample(own[destroying:], min(1, len(own) - destroying))]
    return chosen


def judged(change):
    run = healthy_run()
    evidence = Evidence(_Changed(run.evidence.source, change), run.evidence.records.values(), run.evidence.visits)
    # The other steps have not changed, so their summaries are not made again.
    fresh, known = evidence.summaries.get, run.evidence.summaries.get
    evidence.summaries.get = lambda record, *rest: (fresh if kind_of(record) == change.kind else known)(record, *rest)
    return judge(Contents(run.plan, evidence))


def wrong_with(change):
    """What is wrong with the verdict after a change, if anything is."""
    results = judged(change)
    for item in results.diagnoses:
        if item.status == "fail" or item.kind == "hardware":
            return f"it blames {item.part}: {item.status}, {item.code}, {item.kind}: {item.detail}"
    if change.what in DESTROYING and change.kind not in _NO_VERDICT_RESTS_ON and results.verdict.is_acceptance:
        return "it is accepted"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    every, counts = [each for each in changes() if each.kind in (arguments.kinds or [each.kind])], Counter()
    with ProcessPoolExecutor(arguments.workers) as pool:
        for change, wrong in zip(every, pool.map(wrong_with, every, chunksize=8), strict=True):
            counts["wrong" if wrong else "right"] += 1
            if wrong:
                print(f"{change.kind}, {change.what}: {wrong}", flush=True)
    print(f"SIMULATED: {len(every)} changes to {len({each.kind for each in every})} kinds of step: {dict(counts)}")
    sys.exit(bool(counts["wrong"]))


if __name__ == "__main__":
    main()
