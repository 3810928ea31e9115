"""Plans a retest from its parent run."""

from collections.abc import Sequence
from dataclasses import replace

from harness.campaign import runs
from harness.campaign.planning import Options
from harness.campaign.redo import redo_after, voided
from harness.checks.causes import CAUSES
from harness.checks.repairs import disturbed_by
from harness.model.criteria import RepairKind
from harness.model.errors import InputError, suggest
from harness.model.finding import Finding, Phase, Status, host_of, is_within
from harness.model.plan import Owed, Plan, Profile, Repaired
from harness.model.results import Results
from harness.store.history import History


def options_for(parent: Plan, racks: Sequence[str], partners: Sequence[str]) -> Options:
    scope = parent.scope
    if scope.imported or scope.profile is Profile.NIGHTLY:
        raise InputError(f"{scope.id}: an imported or nightly run has no evidence to carry; use rackcheck run")
    return Options(scope.profile, scope.phases, racks or scope.racks, partners or scope.partners)


def later_runs(history: History, before: Results) -> list[Results]:
    """Those that went on after the parent began, less the nights that found nothing."""
    ended = (
        history.open(entry.run).results()
        for entry in history.runs()
        if entry.ended > before.started and (entry.verdict.exit_code or entry.profile != Profile.NIGHTLY)
    )
    return [run for run in (*ended, *map(runs.judge_folder, history.unfinished())) if run.original != before.original]


def plan_retest(
    plan: Plan, parent: Plan, before: Results, stated: Sequence[str], later: Sequence[Results] = ()
) -> Plan:
    """What went wrong in the `later` runs, or was repaired for them, cannot be carried."""
    if new := set(plan.scope.racks) - set(parent.scope.racks):
        raise InputError(f"--rack: {', '.join(sorted(new))} was not in the parent run; use rackcheck run for it")
    if plan.simulated != parent.simulated or (plan.site.name, plan.site.shape) != (parent.site.name, parent.site.shape):
        raise InputError(
            f"{before.run} is a run of another site, or only one of the two is simulated; give its own site file"
        )
    if plan.criteria.digest != parent.criteria.digest:
        raise InputError(
            f"the criteria have changed since {before.run}; retest the result of rackcheck score --criteria"
        )
    if (plan.nic_gbit_s, plan.site.fabric.oversubscription) != (parent.nic_gbit_s, parent.site.fabric.oversubscription):
        raise InputError(
            f"the fabric's rates have changed since {before.run}, so its figures cannot be carried; use rackcheck run"
        )
    owed = _owed(plan, parent, before, [f for run in later for f in run.findings if _voids(run, f, before)])
    if owed.pairs and len(plan.domains) + len(plan.partners) == 1:
        raise InputError("--rack: it failed a test between racks, which one rack cannot repeat; add --partner")
    own = [_repair(plan, text) for text in stated]
    since = [item for run in later for item in run.diagnoses if _voids(run, run.findings[item.findings[0]], before)]
    usual = [
        Repaired(item.part, CAUSES[item.code].repair)
        for item in (*before.diagnoses, *since)
        if item.status is Status.FAIL and (not item.racks or set(item.racks) & set(plan.scope.racks))
        if not any(is_within(item.part, repair.part) for repair in own)
    ]
    made = [
        repair
        for run in later
        if run.retest and run.started > before.started
        for repair in run.retest.repairs
        if disturbed_by(plan, repair)
    ]
    scope = replace(
        plan.scope,
        id=plan.scope.id.replace(plan.scope.profile, "retest"),
        repairs=tuple(dict.fromkeys((*own, *usual, *made))),
        owed=owed,
    )
    redo = redo_after(replace(plan, scope=scope), parent, before)
    phases = tuple((name, phase) for name, own in redo.phases.items() for phase in Phase if phase in own)
    owed = replace(owed, phases=phases, soak_hours=redo.soak_hours)
    return replace(plan, scope=replace(scope, owed=owed), waivers=parent.waivers)


def _voids(run: Results, finding: Finding, before: Results) -> bool:
    """Whether another run's finding speaks against what the parent found."""
    went_wrong = finding.status not in (Status.PASS, Status.WARN, Status.SKIPPED) and finding.cause != "interrupted"
    return went_wrong and not finding.carried and run.seen_at(finding) > before.started


def _owed(plan: Plan, parent: Plan, before: Results, since: list[Finding]) -> Owed:
    """For the later runs' findings, and for failures that only other racks can clear, until one retest has."""
    phases = [each for finding in since for each in voided(plan, finding)]
    failed = [f for f in (*before.findings, *since) if f.status in (Status.FAIL, Status.INVALID) and f.racks]
    pairs = [name for f in failed if "+" in f.where for name, _ in voided(plan, f)]
    comparisons = [each for f in failed if f.check.endswith(".rack-peers") for each in voided(plan, f)]
    still_open = {each for finding in before.findings if not finding.status.good for each in voided(plan, finding)}
    pairs += [name for name in parent.scope.owed.pairs if (name, Phase.SCALE_OUT) in still_open]
    comparisons += [each for each in parent.scope.owed.comparisons if each in still_open]
    return Owed(
        tuple(phases),
        {name: plan.soak_hours for name, phase in phases if phase is Phase.SOAK},
        tuple(dict.fromkeys(pairs)),
        tuple(dict.fromkeys(comparisons)),
    )


def _repair(plan: Plan, text: str) -> Repaired:
    part, _, kind = text.partition("=")
    if kind.lower() not in tuple(RepairKind):
        raise InputError(f"--repair {text}: write PART=KIND; for the kind, {suggest(kind, RepairKind)}")
    places = {*plan.domain_of, *(domain.unit for domain in plan.all_domains), "fabric"}
    if not set(host_of(part).split("+")) <= places:
        raise InputError(f"--repair {text}: the site has no {host_of(part)}; {suggest(host_of(part), sorted(places))}")
    return Repaired(part, RepairKind(kind.lower()))
