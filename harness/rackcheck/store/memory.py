"""Evidence that is never written down, for plans, discovery and benchmarks."""

from collections.abc import Iterator

from rackcheck.model.step import JOB, Outcome, Output, Record


class MemoryStore:
    def __init__(self) -> None:
        self.texts: dict[str, dict[str, Output]] = {}

    def record(self, outcome: Outcome, visit: int) -> Record:
        self.texts[outcome.step.key] = outcome.outputs
        exits = {host: output.exit for host, output in outcome.outputs.items()}
        return Record(outcome.step, outcome.launched, outcome.started, outcome.ended, exits, visit)

    def outputs(self, record: Record) -> dict[str, Output]:
        return self.texts[record.step.key]

    def pieces(self, record: Record) -> Iterator[str]:
        yield self.texts[record.step.key][JOB].stdout

    def digest(self, record: Record) -> str:
        return ""
