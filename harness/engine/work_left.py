"""Whether another visit to the racks could add anything to a run."""

from collections.abc import Iterable

from harness.engine.evaluator import Evaluator
from harness.model.step import Step, StepKind


def could_add(evaluator: Evaluator, steps: Iterable[Step]) -> bool:
    """For an evaluator that has finished, and the steps that it found lacking."""
    evidence, lacking = evaluator.run.evidence, [step for step in steps if step.via is not StepKind.RELEASE]
    unavailable = (bool(evaluator.run.busy) and not evaluator.run.plan.policy.in_service) or any(
        not f.status.good
        for result in evaluator.results.values()
        if result.check in ("preflight.nodes", "preflight.allocation")
        for f in result.findings
    )
    latest = {
        record.step.id: record for record in sorted(evidence.records.values(), key=lambda record: record.step.attempt)
    }
    cut_short = any(
        end.ending.is_retried and not evaluator.run.is_too_late(record)
        for record in latest.values()
        if record.step.key in evaluator.run.used
        for end in record.exits.values()
    )
    return bool(lacking) or unavailable or cut_short or bool(evaluator.run.unwatched)
