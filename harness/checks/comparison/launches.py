"""Each launch of a test beside its other launches. A mean hides one that was far slower than the rest."""

from dataclasses import replace
from statistics import median

from harness.compare.comparison import launch_under_the_floor
from harness.compare.statistics import percent_behind
from harness.model.artifacts import Measurement
from harness.model.finding import Finding, Phase, Status
from harness.model.place import Place
from harness.model.wording import amount
from harness.sdk.check import EVERY, WITH_SLURM, Check, CheckOutput, Needs, Stage, site_check
from harness.sdk.comparing import domains_in
from harness.sdk.context import Context
from harness.sdk.limits import at_most

_LIMIT = "consistency.launch"


def _judge(run: Context, figure: Measurement, status: Status) -> Finding:
    """`status` is that of a launch that is far behind the others, and still clears the floor."""
    slowest, *others = sorted(figure.samples)
    gap = percent_behind(slowest, median(others))
    said = f"one of {len(figure.samples)} launches of {figure.name} gave {amount(slowest, figure.unit)}"
    finding = replace(at_most(gap, run.plan.limit(_LIMIT), figure.where, ""), metric=figure.name)
    is_steady = run.registry.figures[figure.name].rule.is_steady
    # A mean under the floor has failed already. In service, users' jobs share the fabric.
    floor_counts = figure.value >= (figure.floor or 0) and (status is Status.FAIL or not run.plan.policy.in_service)
    if is_steady and floor_counts and launch_under_the_floor(figure, run.plan.criteria.method) is not None:
        message = f"{said}, under the limit of {amount(figure.floor or 0, figure.unit)}"
        return Finding(Status.FAIL, figure.where, message, slowest, figure.floor, figure.unit, metric=figure.name)
    if finding.status is Status.PASS:
        return finding
    return replace(finding, status=status if is_steady else Status.WARN, message=f"{said}, {gap:.0f}% below the others")


def _check(phase: Phase, status: Status, about: str) -> Check:
    @site_check(
        f"{phase}.launches",
        "unsteady",
        passes="figures are steady from launch to launch",
        needs=Needs.TRAYS,
        profiles=EVERY if phase is Phase.SCALE_UP else WITH_SLURM,
        optional=True,
        limits={_LIMIT: None},
        stage=Stage.COMPARE,
        about=about,
    )
    def check(run: Context) -> CheckOutput:
        for figure in run.figures(phase):
            if len(figure.samples) < 2 or figure.name not in run.registry.figures:
                continue
            due = [
                each for each in domains_in(run, figure) if each in run.plan.domains and not run.carries(each, phase)
            ]
            if not due:
                continue
            finding = _judge(run, figure, status)
            if finding.status is Status.PASS:
                yield replace(finding, where=due[0].name, metric="")
            else:
                yield replace(finding, racks=() if Place.of(figure.where).is_joint else None)

    return check


CHECKS = (
    _check(Phase.SCALE_UP, Status.FAIL, "No launch of a scale-up test is under the floor, or far behind the others."),
    _check(Phase.SCALE_OUT, Status.WARN, "The same between racks, where a launch that clears the floor only warns."),
)
