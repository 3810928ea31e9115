"""The pages beside a run's report: test plan, progress and work order; the site's index, status and certificate."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from markupsafe import Markup

from rackcheck.model import coverage
from rackcheck.model.finding import Basis
from rackcheck.model.plan import Plan, PlanSummary
from rackcheck.model.progress import SILENCE, Fault, RackProgress, RunProgress, RunState
from rackcheck.model.results import NAMESPACE, Results, Signer, missing_roles
from rackcheck.model.site import FABRIC
from rackcheck.model.site_status import RunEntry, SiteStatus, Stage
from rackcheck.model.wording import counted, some_of
from rackcheck.report import campaign
from rackcheck.report.html import markup, one_rack, racks
from rackcheck.report.limits import LimitRow, limit_rows
from rackcheck.report.scores import scores_among

_STALE_SCRIPT = Markup(
    'const stale = document.getElementById("stale");'
    'if (Date.now() > Number(stale.dataset.at)) { stale.hidden = false; document.body.className = "is-stale"; }'
)
"""Only the reader's clock can tell that nothing has written the page since, and only a script can read that."""


def render_progress(progress: RunProgress) -> str:
    return markup.fill(
        "progress.html",
        p=progress,
        simulated=progress.simulated,
        headline=headline(progress),
        rows=[(rack, cells(rack, progress.state)) for rack in progress.racks],
        soak_time=soak_time,
        script=_STALE_SCRIPT,
        script_sha256=base64.b64encode(hashlib.sha256(_STALE_SCRIPT.encode()).digest()).decode(),
        stale_at=round(1000 * (progress.written + SILENCE).timestamp()),
    )


def duration(hours: float) -> str:
    minutes = round(hours * 60)
    return f"{minutes // 60} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes} min" if minutes else "< 1 min"


def headline(progress: RunProgress) -> str:
    leaks = f"COOLANT LEAK at {some_of(progress.leaks)}: follow the site's leak procedure. " if progress.leaks else ""
    return leaks + _how_far(progress)


def _how_far(progress: RunProgress) -> str:
    if progress.state is RunState.DEAD:
        return "Its controller died before the run ended, and jobs may still hold the racks."
    spent = duration(max((progress.clock - progress.started).total_seconds(), 0) / 3600)
    if progress.state is RunState.ENDED:
        return f"It {'was stopped' if progress.stopped else 'ended'} after {spent}."
    if progress.stopped:
        return f"It is stopping, after {spent}."
    left = f", about {duration(progress.hours_left)} left if nothing more fails" if progress.hours_left else ""
    return f"{spent} so far{left}; {counted(progress.fault_count, 'fault')}."


def cells(rack: RackProgress, state: RunState) -> tuple[str, str, str]:
    """What the rack is doing, how far its soak has come, and its time left."""
    soak = f"{rack.soaked_hours:.1f} of {rack.soak_hours:.3g} h" if rack.soak_hours else "-"
    known = state is RunState.RUNNING and rack.hours_left is not None and rack.doing != "done"
    doing = f"was at: {rack.doing}" if state is RunState.DEAD else rack.doing
    return doing, soak, duration(rack.hours_left or 0) if known else "-"


def soak_time(fault: Fault) -> str:
    return "" if fault.soak_hours is None else f"hour {fault.soak_hours:.1f} of the soak"


def limits_of(plan: Plan, summary: PlanSummary) -> list[LimitRow]:
    return limit_rows({name: plan.limit(name) for name in summary.limits}, plan.criteria, plan.site)


def render_plan(plan: Plan, summary: PlanSummary) -> str:
    limits = limits_of(plan, summary)
    return markup.fill(
        "test_plan.html",
        s=summary,
        plan=plan,
        simulated=summary.simulated,
        limits={each.name: each for each in limits},
        beyond=coverage.BEYOND,
        provisional=sum(each.basis is Basis.PROVISIONAL for each in limits),
        roles=plan.site.signoff.roles or ("engineer", "customer"),
        duration=duration,
    )


def render_work_order(
    results: Results, runbooks: Mapping[str, str], rack: str | None = None, run: str = "RUN", site: str = "SITE"
) -> str:
    """`run` and `site` are the paths for the retest's command. Items keep the numbers of the whole run's report."""
    if rack is not None:
        one_rack.refuse_unknown(results, rack)
    items = [
        (number, item)
        for number, item in racks.numbered(results)
        if not item.status.good and rack in (None, *item.racks)
    ]
    books = {**runbooks, **results.runbooks}
    return markup.fill(
        "work_order.html",
        r=results,
        simulated=results.simulated,
        rack=rack,
        items=items,
        runbooks={item.runbook: books[item.runbook] for _, item in items if item.runbook in books},
        run=run,
        site=site,
    )


def render_index(status: SiteStatus, entries: Sequence[RunEntry], page_suffix: str = "") -> str:
    """What is open is the ledger's answer, and not the latest run's."""
    newest_first = sorted(entries, key=lambda entry: (entry.started, entry.run), reverse=True)
    items = {(item.part, item.cause): item for each in (*status.racks, *status.fabrics) for item in each.open_items}
    return markup.fill(
        "index.html",
        site=status.site,
        simulated=status.simulated,
        entries=newest_first,
        open_items=sorted(items.values(), key=lambda item: not item.is_leak),
        page_suffix=page_suffix,
    )


def render_status(
    status: SiteStatus,
    signers: Sequence[Signer] = (),
    certificate: bool = False,
    page_suffix: str = "",
    signed_copy: str = "",
) -> str:
    by_stage = defaultdict(list)
    for rack in status.racks:
        by_stage[rack.stage].append(rack.name)
    # A signed copy lies in signoff/, one level down.
    base = ("../runs/" if signers else "runs/") if certificate else ""
    return markup.fill(
        "site.html",
        s=status,
        simulated=status.simulated,
        certificate=certificate,
        base=base,
        page_suffix=page_suffix,
        not_examined=status.not_examined,
        signers=signers,
        signed_copy=signed_copy,
        missing_roles=missing_roles(status.required_roles, signers),
        campaign=campaign,
        scores_among=scores_among,
        namespace=NAMESPACE,
        whole_fabric=FABRIC,
        by_stage={stage: by_stage[stage] for stage in reversed(Stage) if stage in by_stage},
    )
