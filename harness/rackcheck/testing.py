"""Tests a check from a table of recorded outputs and expected findings, with no campaign and no racks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from rackcheck import __version__
from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.engine.run_state import RunState
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Plan, Scope
from rackcheck.model.profile import Profile
from rackcheck.model.site import Site
from rackcheck.model.step import JOB, Exit, ExitReason, Outcome, Output, Step, Visit
from rackcheck.sdk.check import Check
from rackcheck.sdk.evidence import Evidence
from rackcheck.store.criteria_file import shipped_criteria
from rackcheck.store.memory import MemoryStore

_START = datetime(2027, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Recorded:
    """What a program printed, and its exit code."""

    stdout: str = ""
    stderr: str = ""
    code: int = 0


Outputs = Mapping[str, str | Recorded | Mapping[str, str | Recorded]]
"""By tray, by rack, or under "*" for the rest. For a check of several tools, each is a table by `step` or key."""


@dataclass(frozen=True)
class Case:
    """One row of a check's table. The racks are r01, r02, ... and their trays r01-t01, r01-t02, ..."""

    name: str
    outputs: Outputs
    expected: Mapping[str, str] = field(default_factory=dict)
    """The status of each place that does not pass."""
    racks: int = 1
    trays: int = 4
    generation: str = "gb300"


def assert_case(check: Check, case: Case) -> None:
    """Raises AssertionError unless the places that do not pass are just those that the case expects."""
    findings = findings_of(check, case)
    worst_last = sorted(findings, key=lambda finding: finding.status.severity)
    found = {each.where: str(each.status) for each in worst_last if each.status is not Status.PASS}
    if not findings or found != case.expected:
        lines = [f"  {each.status} {each.where}: {each.message}" for each in worst_last if each.where in found]
        got = "\n".join(lines) or ("  passes only" if findings else "  no finding")
        raise AssertionError(f"{check.name}, {case.name}: expected {dict(case.expected)}, and got\n{got}")


def findings_of(check: Check, case: Case) -> list[Finding]:
    """The check's findings for each place, before passes are rolled up."""
    plan, store = _plan(check, case), MemoryStore()
    evidence = Evidence(store, [], [Visit(1, _START)])
    state = RunState(plan, evidence, BUILT_IN, allocated={tray for domain in plan.domains for tray in domain.trays})
    findings: list[Finding] = []
    for domain in [None] if check.of_site else plan.domains:
        while True:
            run = state.context(check, domain)
            items = list(check.judge(run, domain))
            if not run.wanted:
                break
            for step in {step.key: step for step in run.wanted}.values():
                evidence.add(store.record(_outcome(plan, check, step, case.outputs), 1))
        findings += (item for item in items if isinstance(item, Finding))
    return [
        replace(
            each,
            check=check.name,
            phase=check.phase,
            cause=None if each.status in (Status.PASS, Status.SKIPPED) else each.cause or check.cause,
        )
        for each in findings
    ]


def _plan(check: Check, case: Case) -> Plan:
    names = tuple(f"r{number:02}" for number in range(1, case.racks + 1))
    racks = [{"name": name, "nodes": f"{name}-t[01-{case.trays:02}]"} for name in names]
    site = Site.model_validate({"name": "test", "generation": case.generation, "racks": racks})
    limits = {name: limit for name, limit in check.limits.items() if limit}
    scope = Scope("test", _START, __version__, Profile.ACCEPTANCE, (check.phase,), (check.name,), names, limits=limits)
    return Plan(site, shipped_criteria(site.generation), scope)


def _outcome(plan: Plan, check: Check, step: Step, outputs: Outputs) -> Outcome:
    tools = [tool.step or tool.key for tool in check.tools if tool.argv(plan.site) == step.command.argv]

    def output(host: str) -> Output:
        rack = plan.domain_of[host or step.hosts[0]].name
        given = next((outputs[name] for name in (host, rack, "*") if name in outputs), None)
        if isinstance(given, Mapping):
            given = given.get(tools[0] if tools else step.ref.name)
        if given is None:
            raise AssertionError(f"the case has no output of {step.id} for {host or rack}")
        recorded = Recorded(given) if isinstance(given, str) else given
        return Output(Exit(ExitReason.EXITED, recorded.code), recorded.stdout, recorded.stderr)

    return Outcome(
        step, "", _START, _START, {host: output(host) for host in (step.hosts if step.kind.is_per_host else [JOB])}
    )
