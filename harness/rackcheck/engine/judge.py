"""The one function from a run's contents to its results. Live runs, imports, re-scoring and verifying all call it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from rackcheck import __version__
from rackcheck.engine import repair_cards, stored_findings, trial
from rackcheck.engine.carrying import CheckResult
from rackcheck.engine.catalogue import catalogue_for, registry_for
from rackcheck.engine.diagnosis import diagnose
from rackcheck.engine.earlier_failures import (
    failures_after,
    found_now,
    ledger_of_run,
    not_measured_lately,
    open_tonight,
    since_last_night,
    still_standing,
    trend_baselines,
    with_history,
)
from rackcheck.engine.evaluator import Evaluator
from rackcheck.engine.normalize import normalize
from rackcheck.engine.planner import added_since
from rackcheck.engine.repair_cards import with_costs
from rackcheck.engine.rollout import rollout_of
from rackcheck.engine.stored_findings import judge_digest
from rackcheck.engine.unplanned_evidence import judge_unplanned
from rackcheck.engine.verdict import fabric_verdict, hours_of, score, scored_tests, verdict_of, waived_unmeasured, worst
from rackcheck.ledger import parts
from rackcheck.ledger.events import events_of
from rackcheck.ledger.failure_history import earlier_failures
from rackcheck.model import hosts
from rackcheck.model.artifacts import (
    LEFT_OUT,
    Agreed,
    Asset,
    Cable,
    Counts,
    ErrorHistory,
    FreshFigure,
    Gauges,
    GpuFigure,
    LinkMap,
    Matrix,
    Measurement,
    ProgramVersion,
    SoakSeries,
    SoakTrace,
    Trained,
    Transceiver,
    Untested,
    fleet_of,
    without_failed_pairs,
)
from rackcheck.model.criteria import Criteria
from rackcheck.model.finding import (
    SOAK_LOAD,
    Basis,
    DataPath,
    Diagnosis,
    Finding,
    Phase,
    Place,
    SkipReason,
    Status,
    host_of,
)
from rackcheck.model.plan import Plan, RetestScope
from rackcheck.model.profile import Profile
from rackcheck.model.results import Attachment, FabricResult, RackResult, Results, Retest, Soaked, StepResult
from rackcheck.model.site import FABRIC
from rackcheck.model.step import ExitReason, Record, Visit
from rackcheck.model.waiver import missing_trays
from rackcheck.model.wording import listed, some_of
from rackcheck.sdk import unavailable_checks
from rackcheck.sdk.context import NOT_IMPORTED
from rackcheck.sdk.evidence import Evidence
from rackcheck.sdk.spans import covered_units
from rackcheck.store.criteria_file import published_figures
from rackcheck.store.memory import MemoryStore

T = TypeVar("T")
_FIRMWARE_OF = {"the BMC": "BMC", "NVOS": ""}


@dataclass(frozen=True)
class Contents:
    """Everything in a run folder that judging reads."""

    plan: Plan
    evidence: Evidence
    parent: "Contents | None" = None
    attachments: tuple[Attachment, ...] = ()
    stored: Results | None = None
    """What an earlier judge made of it, for the findings that cannot be made again."""

    @property
    def chain(self) -> list["Contents"]:
        """The run, its parent, and so on."""
        return [self, *self.parent.chain] if self.parent else [self]

    def under(self, criteria: Criteria) -> "Contents":
        """The same, to be judged by other criteria."""
        parent = self.parent and self.parent.under(criteria)
        return replace(self, plan=replace(self.plan, criteria=criteria), parent=parent)

    def beside(self, stored: Results | None) -> "Contents":
        """The same, to be judged as far as today's checks can, and otherwise as in `stored`."""
        parent = self.parent and self.parent.beside(None)
        return replace(self, plan=stored_findings.without_unknown_checks(self.plan), parent=parent, stored=stored)


def judge(contents: Contents) -> Results:
    return judge_with_work_left(contents)[0]


def judge_with_work_left(contents: Contents) -> tuple[Results, bool]:
    """The results, and whether `resume` would have anything to run."""
    results, _, work_left = _judge(contents)
    return with_costs(contents.plan, results, foresee_retest), work_left


def start_evaluator(contents: Contents) -> Evaluator:
    return _start(contents)[0]


def foresee_retest(plan: Plan) -> Evaluator:
    """An evaluator that lists the steps of a healthy retest."""
    return Evaluator(
        plan, Evidence(MemoryStore(), [], [Visit(1, plan.scope.started)]), RetestScope.owed_by(plan), dry_run=True
    )


def _start(contents: Contents) -> tuple[Evaluator, Results | None]:
    if contents.parent is None:
        return Evaluator(contents.plan, contents.evidence), None
    parent, parent_evaluator, _ = _judge(contents.parent)
    earlier = parent_evaluator.state.retest
    boots = {counts.where: counts.boot for counts in parent.counts}
    retest = replace(
        RetestScope.owed_by(contents.plan),
        # A part that the parent could not read is compared with the last run that could.
        parent_assets=parts.updated(earlier.parent_assets if earlier else {}, parent.assets),
        parent_boots={**boots, **(earlier.parent_boots if earlier else {})},
        parent_missing=missing_trays(parent.waivers),
    )
    return Evaluator(contents.plan, contents.evidence, retest, parent_evaluator.results.values()), parent


def _judge(contents: Contents) -> tuple[Results, Evaluator, bool]:
    plan, (evaluator, parent) = contents.plan, _start(contents)
    work_left = evaluator.can_resume(evaluator.finish())
    judge_unplanned(evaluator)
    _report_what_is_out_of_reach(evaluator)
    findings = [finding for result in evaluator.results.values() for finding in result.findings]
    findings = [_with_version(each, evaluator.state.artifacts) if each.program else each for each in findings]
    if stored := contents.stored:
        findings += stored_findings.kept_findings(plan, stored, findings, set(contents.evidence.records))
        evaluator.state.artifacts += stored_findings.kept_figures(plan, stored)
    by_rack = _by_rack(findings)
    findings += [gap for rack in plan.scope.racks for gap in waived_unmeasured(by_rack[rack], rack)]
    results = _results(contents, evaluator, parent, findings)
    if not plan.earlier.failures and not plan.policy.in_service:
        return results, evaluator, work_left
    ledger = ledger_of_run(plan, events_of(results, plan.site, catalogue_for(plan.site)))
    failures = failures_after(plan, ledger)
    is_whole = plan.scope.profile is Profile.ACCEPTANCE and not plan.scope.is_partial
    standing = list(still_standing(plan, failures, findings)) if is_whole or plan.scope.serviced else []
    if plan.policy.in_service:
        standing = list(open_tonight(plan, failures, findings, evaluator.state.known_issues))
    if standing:
        results = _results(contents, evaluator, parent, [*findings, *dict.fromkeys(standing)])
    return (
        replace(
            results,
            diagnoses=tuple(with_history(item, failures, plan.scope.id) for item in results.diagnoses),
            earlier_failures=earlier_failures(failures, plan.waivers, found_now(plan, ledger)),
            changes=since_last_night(plan, results, ledger, failures) if plan.policy.in_service else None,
        ),
        evaluator,
        work_left,
    )


def _with_version(finding: Finding, artifacts: Sequence[object]) -> Finding:
    """Says which version printed the output that was not understood. A BMC's or a switch tray's is its firmware."""
    host = host_of(finding.where)
    of_programs = (each for each in artifacts if isinstance(each, ProgramVersion) and each.program == finding.program)
    known = [each.version for each in of_programs if not set(each.racks).isdisjoint(finding.racks or each.racks)]
    if finding.program in _FIRMWARE_OF:
        assets = (each for each in artifacts if isinstance(each, Asset) and each.where in (host, f"{host}/tray"))
        versions = (item for each in assets for item in each.versions.items())
        known = [f"{name} {version}" for name, version in versions if _FIRMWARE_OF[finding.program] in name]
    version = f"{finding.program} {known[0]}" if known else f"the version of {finding.program} is not known"
    return replace(finding, message=f"{finding.message} ({version})")


def _report_what_is_out_of_reach(evaluator: Evaluator) -> None:
    """The planner has left these checks out, though the site did not ask for that."""
    plan = evaluator.plan
    of_its_phases = (check for check in evaluator.registry.checks.values() if check.phase in plan.scope.phases)
    for check, lack in unavailable_checks.undeclared(plan, of_its_phases):
        items = [item for domain in plan.domains for item in lack.reported(plan, domain)]
        findings = normalize(evaluator.state.context(check), [item for item in items if isinstance(item, Finding)])
        listed = tuple(item for item in items if isinstance(item, Untested))
        evaluator.keep(CheckResult(check.name, None, tuple(findings), listed))


def _results(contents: Contents, evaluator: Evaluator, parent: Results | None, findings: list[Finding]) -> Results:
    plan, records = contents.plan, sorted(contents.evidence.records.values(), key=lambda r: (r.started, r.step.key))
    by_rack, offsets = _by_rack(findings), {visit.number: visit.offset_s for visit in contents.evidence.visits}

    def artifacts(kind: type[T]) -> tuple[T, ...]:
        return tuple(item for item in evaluator.state.artifacts if isinstance(item, kind))

    causes = evaluator.registry.causes
    if contents.stored:
        causes = stored_findings.with_stored_causes(causes, contents.stored)
    retest, items = evaluator.state.retest, diagnose(plan, causes, findings, artifacts(Asset))
    parent_assets = retest.parent_assets if retest else {}
    diagnoses = repair_cards.complete(plan, items, findings, evaluator.state.artifacts, parent_assets, records)
    racks, soaked_hours = {}, {trace.where: trace.hours for trace in artifacts(SoakTrace)}
    for name, (held, loaded) in hours_of(plan, records).items():
        rack = _rack(plan, name, by_rack, diagnoses)
        soaks = parent.racks[name].soaks if parent and name in parent.racks else ()
        if (hours := soaked_hours.get(rack.domain)) and not evaluator.view.carries(plan.domain_of[name], Phase.SOAK):
            soaks += (Soaked(plan.scope.id, hours, rack.phases[Phase.SOAK].good),)
        racks[name] = replace(rack, held_hours=held, loaded_hours=loaded, soaks=soaks)
    of_whole_racks = (each for each in artifacts(Measurement) if host_of(each.where) not in plan.site.rack_of)
    covers = _covers(evaluator, parent)
    waived = [f for f in findings if f.status is Status.WAIVED]
    return Results(
        verdict=verdict_of(plan, findings),
        simulated=plan.simulated,
        run=plan.scope.id,
        site=plan.site.name,
        generation=plan.site.generation,
        shape=plan.site.shape,
        profile=plan.scope.profile,
        phases=plan.scope.phases,
        started=plan.scope.started,
        ended=max((record.ended for record in records), default=plan.scope.started),
        version=plan.scope.version,
        keep_going=plan.scope.keep_going,
        imported=plan.scope.imported,
        criteria_digest=plan.criteria.digest,
        provisional=tuple(sorted({f.check for f in findings if f.basis is Basis.PROVISIONAL and f.limit is not None})),
        rescored=plan.scope.rescored,
        racks=racks,
        fabric=FabricResult(fabric_verdict(plan, findings, covers), covers),
        diagnoses=diagnoses,
        not_tested=_not_tested(
            plan, findings, (*artifacts(Untested), *not_measured_lately(plan, artifacts(Measurement)))
        ),
        waivers=tuple(waiver.with_keys_among(waived) for waiver in plan.waivers if any(map(waiver.excuses, waived))),
        findings=tuple(findings),
        retest=_retest(plan, parent, evaluator.state.retest) if parent and evaluator.state.retest else None,
        figures=artifacts(Measurement),
        fresh_figures=artifacts(FreshFigure),
        gpu_figures=artifacts(GpuFigure),
        matrices=artifacts(Matrix),
        link_maps=artifacts(LinkMap),
        assets=artifacts(Asset),
        counts=tuple({(each.where, each.source): each for each in artifacts(Counts)}.values()),
        cables=artifacts(Cable),
        soak=artifacts(SoakTrace),
        soak_series=artifacts(SoakSeries),
        fleet=fleet_of((*without_failed_pairs(of_whole_racks, findings), *plan.earlier.peers)),
        published=published_figures(plan.site.generation) if plan.shape.published else {},
        training=artifacts(Trained),
        gauges=artifacts(Gauges),
        attachments=contents.attachments,
        limits=plan.limits,
        judged_by=__version__,
        judge=judge_digest(),
        can_accept=plan.is_acceptance and not plan.scope.imported,
        runbooks={item.runbook: steps for item in diagnoses if (steps := causes[item.code].steps)},
        steps=tuple(_steps(plan, records, offsets)),
        offset_s=offsets.get(1, 0),
        stated=plan.scope.stated,
        required_roles=plan.site.signoff.roles,
        transceivers=artifacts(Transceiver),
        first_counts=_first_counts(artifacts(Counts), {host_of(item.part) for item in diagnoses}),
        error_histories=artifacts(ErrorHistory),
        baselines=trend_baselines(plan, artifacts(Measurement)),
        planned_soak_hours=_planned_soak_hours(plan),
        criteria_soak_hours=plan.criteria.method.soak_hours,
        in_runs_folder=plan.scope.in_runs_folder,
        page_suffix=plan.scope.page_suffix,
        votes=artifacts(Agreed),
        programs=artifacts(ProgramVersion),
        is_partial=plan.scope.is_partial,
        chosen_trays=plan.scope.trays,
        serviced=plan.scope.serviced,
        rollout=rollout_of(plan, artifacts(Asset), artifacts(Measurement)) if plan.policy.in_service else None,
        baseline_moves=plan.earlier.baseline_moves,
        trial=tuple(trial.table_of(plan, records, findings, artifacts(ProgramVersion))) if plan.policy.is_trial else (),
    )


def _planned_soak_hours(plan: Plan) -> float | None:
    """The soak's hours: None where the run does not have the phase, and 0 where the site skips its soak."""
    if Phase.SOAK not in plan.scope.phases:
        return None
    return plan.soak_hours if SOAK_LOAD in plan.scope.checks else 0


def _first_counts(readings: Sequence[Counts], trays: set[str]) -> tuple[Counts, ...]:
    by_source = defaultdict(list)
    for each in (each for each in readings if each.where in trays):
        by_source[each.where, each.source].append(each)
    return tuple(own[0] for own in by_source.values() if len(own) > 1)


def _retest(plan: Plan, parent: Results, retest: RetestScope) -> Retest:
    redone = {name: tuple(phase for phase in plan.scope.phases if phase in own) for name, own in retest.phases.items()}
    scope, repairs = plan.scope, tuple(dict.fromkeys(retest.repairs))
    detected = {(each.part, each.kind) for each in retest.repairs[len(scope.repairs) :]}
    unproven = tuple(each for each in scope.assumed if (host_of(each.part), each.kind) not in detected)
    earlier = (*parent.retest.earlier_repairs, *parent.retest.made) if parent.retest else ()
    return Retest(parent.run, parent.diagnoses, repairs, redone, retest.soak_hours, scope.stated, unproven, earlier)


def _covers(evaluator: Evaluator, parent: Results | None) -> tuple[str, ...]:
    plan = evaluator.plan
    if "scale-out.unit" not in plan.scope.checks or plan.scope.is_partial:
        return ()
    whole = len(plan.domains) + len(plan.partners) == len(plan.all_domains)
    covers = dict.fromkeys((*covered_units(plan), *([FABRIC] if whole else [])))
    # A retest that loads no pair again covers no more than its parent did.
    carried = parent and not evaluator.loads(Phase.SCALE_OUT)
    return tuple(name for name in covers if not (parent and carried) or name in parent.fabric.covers)


def _by_rack(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    by_rack = defaultdict(list)
    for finding in findings:
        for rack in finding.racks or [""]:
            by_rack[rack].append(finding)
    return by_rack


def _rack(plan: Plan, name: str, by_rack: dict[str, list[Finding]], diagnoses: Sequence[Diagnosis]) -> RackResult:
    own, domain = by_rack[name], plan.domain_of[name]
    rack = next(rack for rack in plan.site.racks if rack.name == name)
    # A low alltoall is the fabric's fault, and still this rack's score.
    scored = own + [
        finding
        for finding in by_rack[""]
        if finding.check == "scale-out.alltoall" and domain.name in Place.of(finding.where).members
    ]
    unusable: set[str] = set()
    for item in diagnoses:
        if name in item.racks and (not item.status.good or item.code == "known-issue"):
            host = host_of(item.part)
            whole = item.status is Status.FAIL
            unusable.update([host] if host in domain.trays else rack.trays if whole else [])
    return RackResult(
        verdict_of(plan, own),
        {phase: worst(f for f in own if f.phase is phase) for phase in Phase if any(f.phase is phase for f in own)},
        score(scored, DataPath.SCALE_UP),
        score(scored, DataPath.SCALE_OUT),
        domain.name,
        domain.unit,
        rack.trays,
        rack.switch_trays,
        tuple(tray for tray in rack.trays if tray in unusable),
        scale_up_tests=tuple(scored_tests(scored, DataPath.SCALE_UP)),
        scale_out_tests=tuple(scored_tests(scored, DataPath.SCALE_OUT)),
    )


def _for_want_of_trays(plan: Plan) -> Iterator[Untested]:
    for domain in filter(plan.has_only_serviced_trays, plan.domains):
        what = "how its host, cabling and pace in training compare with the other trays'"
        yield Untested(what, "no other tray of its rack was idle; nightly runs compare them", domain.racks)
        if plan.has_one_serviced_tray(domain):
            yield Untested("copies between trays, and the NICs in the soak", "it was tested alone", domain.racks)


def _not_tested(plan: Plan, findings: Sequence[Finding], artifacts: Iterable[Untested]) -> tuple[Untested, ...]:
    left_out = [
        Untested(pattern, f"{LEFT_OUT}: {reason}", left_out=True)
        for pattern, reason in plan.site.skip.items()
        if any(check.phase in plan.scope.phases for check in registry_for(plan.site).named(pattern))
    ]
    left_out += unavailable_checks.untested(plan, registry_for(plan.site).checks.values())
    other_phases = [phase for phase in Phase if phase not in plan.scope.phases]
    if other_phases and not plan.is_acceptance:
        left_out.append(Untested(", ".join(other_phases), "not among the phases of this run"))
    if plan.scope.serviced:
        reason = "the first nightly run that finds the rack idle tests it"
        left_out.append(Untested("the rack as a whole", reason, plan.scope.racks))
        left_out += _for_want_of_trays(plan)
    elif plan.scope.trays:
        left_out.append(Untested("the other trays", f"--nodes chose {hosts.fold(plan.scope.trays)}"))
    if plan.scope.named_checks:
        left_out.append(Untested("the other checks", f"--check chose {', '.join(plan.scope.named_checks)}"))
    if added := added_since(plan):
        reason = f"rackcheck has gained these since the run was planned: {', '.join(added)}"
        left_out.append(Untested(f"newer checks, such as {some_of(added)}", reason, plan.scope.racks, added_since=True))
    measured = {finding.check for finding in findings if finding.status is not Status.SKIPPED}
    skipped: dict[tuple[str, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
    for finding in (finding for finding in findings if finding.status is Status.SKIPPED and not finding.earlier):
        reason = NOT_IMPORTED if finding.skip is SkipReason.NOT_IMPORTED else finding.message
        of_fabric = f"part of {finding.check}" if finding.check in measured else finding.check
        skipped[reason, finding.racks or ()][finding.phase if finding.racks else of_fabric] = None
    gaps = []
    for (reason, racks), what in skipped.items():
        of_phases = f"tests of the {listed(list(what))} phase{'s' if len(what) > 1 else ''}"
        gaps.append(Untested(of_phases if racks else ", ".join(what), reason, racks))
    merged: dict[Untested, dict[str, None]] = defaultdict(dict)
    for item in (*gaps, *(replace(each, unavailable=not each.added_since) for each in artifacts)):
        merged[replace(item, racks=())] |= dict.fromkeys(item.racks)
    return (*left_out, *(replace(item, racks=tuple(racks)) for item, racks in merged.items()))


def _steps(plan: Plan, records: Sequence[Record], offsets: Mapping[int, float]) -> Iterator[StepResult]:
    """A soak gives the same long command lines hundreds of times, so its later steps name the first."""
    first: dict[str, str] = {}
    rack_of = {host: rack.name for host, rack in plan.site.rack_of.items()}
    for record in records:
        step, named = record.step, tuple(filter(None, record.step.hosts))
        same = first.setdefault(record.launched, step.key) if step.purpose == SOAK_LOAD else step.key
        endings = {(end.ending, end.code) for end in record.exits.values()}
        yield StepResult(
            step.key,
            step.purpose,
            hosts.fold(named),
            tuple(dict.fromkeys(rack_of[host] for host in named if host in rack_of)),
            record.launched if same == step.key else f"# as {same}",
            record.started,
            round(record.seconds, 1),
            ", ".join(sorted({f"exit {code}" if how is ExitReason.EXITED else str(how) for how, code in endings})),
            record.files,
            offsets.get(record.visit, 0),
        )
