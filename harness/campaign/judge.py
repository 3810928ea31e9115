"""The one function from a run's contents to its results. Live runs, imports, re-scoring and verifying all call it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from harness.campaign import nightly
from harness.campaign.diagnose import diagnose
from harness.campaign.loose import judge_loose
from harness.campaign.redo import redo_after
from harness.campaign.verdict import fabric_verdict, score, verdict_of, waived_unmeasured, worst
from harness.campaign.walk import Walk
from harness.checks.catalogue import CHECKS, is_named
from harness.checks.evidence import Evidence
from harness.checks.run import NOT_IMPORTED, Redo
from harness.checks.units import covered_units
from harness.model import hosts
from harness.model.exhibits import LEFT_OUT, Asset, Cable, Counts, Figure, LinkMap, Matrix, SoakTrace, Untested
from harness.model.finding import Basis, DataPath, Diagnosis, FaultKind, Finding, Phase, Status, host_of
from harness.model.plan import Plan
from harness.model.results import FabricResult, RackResult, Results, Retest, StepResult
from harness.model.site import FABRIC
from harness.model.step import Ending, Record

T = TypeVar("T")


@dataclass(frozen=True)
class Contents:
    """Everything in a run folder that judging reads."""

    plan: Plan
    evidence: Evidence
    parent: "Contents | None" = None


def judge(contents: Contents) -> Results:
    return _judge(contents)[0]


def start_walk(contents: Contents) -> Walk:
    return _start(contents)[0]


def _start(contents: Contents) -> tuple[Walk, Results | None]:
    if contents.parent is None:
        return Walk(contents.plan, contents.evidence), None
    parent, parent_walk = _judge(contents.parent)
    redo = redo_after(contents.plan, contents.parent.plan, parent)
    if earlier := parent_walk.run.redo:
        # A part that the parent could not read is held against the last run that could.
        redo.parent_assets = earlier.parent_assets | redo.parent_assets
    return Walk(contents.plan, contents.evidence, redo, parent_walk.pieces.values()), parent


def _judge(contents: Contents) -> tuple[Results, Walk]:
    plan, records = contents.plan, sorted(contents.evidence.records.values(), key=lambda r: (r.started, r.step.key))
    walk, parent = _start(contents)
    walk.finish()
    judge_loose(walk)
    findings = [finding for piece in walk.pieces.values() for finding in piece.findings]
    by_rack = _by_rack(findings)
    findings += [gap for rack in plan.scope.racks for gap in waived_unmeasured(by_rack[rack], rack)]
    by_rack = _by_rack(findings)

    def exhibits(kind: type[T]) -> tuple[T, ...]:
        return tuple(item for item in walk.run.exhibits if isinstance(item, kind))

    diagnoses = diagnose(plan, findings, exhibits(Asset))
    racks = {rack: _rack(plan, rack, by_rack, diagnoses) for rack in plan.scope.racks}
    covers = _covers(walk, parent)
    waived = {f.gist for f in findings if f.status is Status.WAIVED}
    results = Results(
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
        not_tested=_not_tested(plan, findings, exhibits(Untested)),
        waivers=tuple(waiver for waiver in plan.waivers if not waived.isdisjoint(waiver.covers)),
        findings=tuple(findings),
        retest=_retest(plan, parent, walk.run.redo) if parent and walk.run.redo else None,
        changes=nightly.changes(plan, findings, diagnoses, exhibits(Figure), racks) if walk.run.nightly else None,
        figures=exhibits(Figure),
        matrices=exhibits(Matrix),
        link_maps=exhibits(LinkMap),
        assets=exhibits(Asset),
        counts=tuple({(each.where, each.source): each for each in exhibits(Counts)}.values()),
        cables=exhibits(Cable),
        soak=exhibits(SoakTrace),
        limits=plan.criteria.limits,
        steps=tuple(_step(plan, record) for record in records),
    )
    return results, walk


def _retest(plan: Plan, parent: Results, redo: Redo) -> Retest:
    redone = {name: tuple(phase for phase in plan.scope.phases if phase in own) for name, own in redo.phases.items()}
    return Retest(
        parent.run, parent.diagnoses, tuple(dict.fromkeys(redo.repairs)), redone, redo.soak_hours, plan.scope.stated
    )


def _covers(walk: Walk, parent: Results | None) -> tuple[str, ...]:
    plan = walk.run.plan
    if "scale-out.unit" not in plan.scope.checks:
        return ()
    whole = len(plan.domains) + len(plan.partners) == len(plan.all_domains)
    covers = dict.fromkeys((*covered_units(plan), *([FABRIC] if whole else [])))
    # A retest that loads no pair again covers no more than its parent did.
    carried = parent and not walk.run.loading(Phase.SCALE_OUT)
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
        if finding.check == "scale-out.alltoall" and domain.name in finding.where.split("+")
    ]
    unusable: set[str] = set()
    for item in diagnoses:
        if name in item.racks and (not item.status.good or item.code == "known-issue"):
            host = host_of(item.part)
            whole = item.status is Status.FAIL and item.kind is FaultKind.HARDWARE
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
    )


def _not_tested(plan: Plan, findings: Sequence[Finding], exhibits: Iterable[Untested]) -> tuple[Untested, ...]:
    left_out = [
        Untested(pattern, f"{LEFT_OUT}: {reason}")
        for pattern, reason in plan.site.skip.items()
        if any(is_named(name, pattern) and check.phase in plan.scope.phases for name, check in CHECKS.items())
    ]
    if other := [phase for phase in Phase if phase not in plan.scope.phases]:
        left_out.append(Untested(", ".join(other), "not among the phases of this run"))
    skipped: dict[tuple[str, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
    for finding in (finding for finding in findings if finding.status is Status.SKIPPED):
        reason = NOT_IMPORTED if NOT_IMPORTED in finding.message else finding.message
        skipped[reason, finding.racks or ()][finding.phase if finding.racks else finding.check] = None
    gaps = [
        Untested("some of " * bool(racks) + ", ".join(what), reason, racks) for (reason, racks), what in skipped.items()
    ]
    merged: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for item in (*gaps, *exhibits):
        merged[item.what, item.reason] |= dict.fromkeys(item.racks)
    return (*left_out, *(Untested(what, reason, tuple(racks)) for (what, reason), racks in merged.items()))


def _step(plan: Plan, record: Record) -> StepResult:
    endings = {f"exit {end.code}" if end.ending is Ending.EXITED else str(end.ending) for end in record.exits.values()}
    named = [host for host in record.step.hosts if host]
    racks = tuple(dict.fromkeys(plan.site.rack_of[host].name for host in named if host in plan.site.rack_of))
    return StepResult(
        record.step.key,
        record.step.purpose,
        hosts.fold(named),
        racks,
        record.launched,
        record.started,
        round(record.seconds, 1),
        ", ".join(sorted(endings)),
        record.files,
    )
