"""Each launch of a test beside its other launches. A mean hides one that was far slower than the rest."""

from statistics import median

from harness.checks.comparison import remeasure
from harness.checks.scale_up import single_tray
from harness.model.finding import Finding, Phase, Status
from harness.model.place import Place
from harness.sdk.check import EVERY, WITH_SLURM, Check, CheckOutput, Needs, Stage, site_check
from harness.sdk.context import Context
from harness.sdk.statistics import percent_below

_LIMIT = "consistency.launch"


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
        order=56,
        about=about,
    )
    def check(run: Context) -> CheckOutput:
        limit = run.plan.limit(_LIMIT)
        for figure in run.figures(phase):
            domains = remeasure.domains_in(run, figure) if len(figure.samples) > 1 else []
            due = [domain for domain in domains if domain in run.plan.domains and not run.carries(domain, phase)]
            if not due or limit.fail is None:
                continue
            slowest, *others = sorted(figure.samples)
            gap = percent_below(slowest, median(others))
            if gap <= limit.fail:
                yield Finding(Status.PASS, due[0].name, "", gap, limit.fail, "%", limit.basis, criterion=limit.name)
                continue
            message = (
                f"one of {len(figure.samples)} launches of {figure.name} gave {slowest:g} {figure.unit}, "
                f"{gap:.0f}% below the others"
            )
            # A copy to or from the host depends on which CPU the launch happened to get.
            own = Status.WARN if figure.name in single_tray.TESTCASES else status
            racks = () if Place.of(figure.where).is_joint else None
            yield Finding(
                own,
                figure.where,
                message,
                gap,
                limit.fail,
                "%",
                limit.basis,
                criterion=limit.name,
                racks=racks,
                metric=figure.name,
            )

    return check


CHECKS = (
    _check(Phase.SCALE_UP, Status.FAIL, "No launch of a scale-up test is far slower than its other launches."),
    _check(Phase.SCALE_OUT, Status.WARN, "The same between racks. It only warns, since other jobs share the fabric."),
)
