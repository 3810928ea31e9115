"""Runs a declared check's tools, and judges its values: against its limit, its peers and its baselines."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any

from rackcheck.comparison.compare import Compared, Fresh, compare
from rackcheck.comparison.references import Part
from rackcheck.comparison.rule import EVERY_PEER, Limits, Noise, Rule, Worse
from rackcheck.model import hosts
from rackcheck.model.artifacts import Measurement, Untested
from rackcheck.model.finding import Finding, Phase, SkipReason, Status, host_of
from rackcheck.model.plan import Domain, Plan
from rackcheck.model.step import JOB, Command, ExitReason, Record, StepKind
from rackcheck.model.wording import amount
from rackcheck.sdk import spans
from rackcheck.sdk.check import CheckOutput, Needs, Tool
from rackcheck.sdk.comparing import baselines_of, notes_on
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, at_most, passed
from rackcheck.sdk.readings import Probe, Readings, T, fault_of, not_understood, read
from rackcheck.sdk.spans import Span
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools.text import last_words

_KINDS = {Needs.READING: StepKind.TRAYS, Needs.TRAYS: StepKind.LOAD, Needs.DOMAIN: StepKind.MPI}
_TYPICAL_S = 20
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
"""What a parser raises on text that it did not expect, such as TypeError from `re.search(...)[1]`."""


class Unmeasured(Exception):
    """A tool gave no value. The check's framework reports the finding."""

    def __init__(self, finding: Finding, exit_code: int | None = None) -> None:
        super().__init__(finding.message)
        self.finding, self.exit_code = finding, exit_code


class NoReading(Exception):
    """A tray gave no reading. `Measuring.gaps` says why."""


_Results = dict[str, Unmeasured | tuple[Any]]
"""By host, or under JOB: the parsed output in a tuple, or why there is none."""


@dataclass(frozen=True)
class Measuring:
    context: Context
    domain: Domain
    label: str = ""
    """Sets the steps of a confirmation apart from the first."""
    gaps: list[Finding] = field(default_factory=list)
    """What went wrong with the readings that it has given."""
    _readings: dict[str, Readings[Any]] = field(default_factory=dict)
    _results: dict[str, _Results] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return self.context.plan

    @property
    def trays(self) -> tuple[str, ...]:
        """The trays that the check can use. One that loads them, or runs in a step, needs them allocated."""
        check = self.context.check
        only_logs_in = check.needs is Needs.READING and not any(tool.in_container for tool in check.tools)
        return self.domain.trays if only_logs_in else self.context.held_in(self.domain)

    def read_all(self, probe: Probe[T]) -> dict[str, T]:
        """By tray: a reading that other checks share. Trays that gave none are reported for it."""
        if probe.name not in self._readings:
            self._readings[probe.name] = read(self.context, probe, self.domain)
            self.gaps.extend(self._readings[probe.name].gaps)
        return self._readings[probe.name].values

    def read(self, probe: Probe[T], on: str) -> T:
        if on not in self.read_all(probe):
            raise NoReading
        return self.read_all(probe)[on]

    def run(self, tool: Tool, on: str) -> Any:
        """The tool's parsed output on a tray, or on the rack for an MPI job. One step serves all the rack's trays."""
        check = self.context.check
        if tool not in check.tools:
            raise ValueError(f"{check.name} runs {tool.key}, which is not among its `tools`")
        step_id, kind = f"{self.domain.name}/{tool.step_in(check.phase)}{self.label}", _KINDS[check.needs]
        if step_id not in self._results:
            collect = self._as_one_job if kind is StepKind.MPI else self._on_each_tray
            self._results[step_id] = collect(tool, step_id, kind)
        result = self._results[step_id].get(JOB if kind is StepKind.MPI else on)
        if result is None:
            raise Unmeasured(self.context.skipped(on))
        if isinstance(result, Unmeasured):
            raise Unmeasured(replace(result.finding, where=on), result.exit_code)
        return result[0]

    def _as_one_job(self, tool: Tool, step_id: str, kind: StepKind) -> _Results:
        tasks = tool.tasks_per_tray or self.plan.criteria.hardware.gpus_per_tray
        record = self.context.need(step_id, kind, self.domain.trays, self._command(tool, kind), tasks)
        return self._read(tool, record) if record else {}

    def _on_each_tray(self, tool: Tool, step_id: str, kind: StepKind) -> _Results:
        """Each tray's first answer. `resume` asks again only the trays that gave none, so no failure is lost."""
        run, results = self.context, _Results()
        for record in run.evidence.attempts(run.stored_id(step_id)):
            answered = [tray for tray in record.exits if tray not in results and not run.is_retried(record, [tray])]
            if answered:
                run.cite(record)
                read = self._read(tool, record)
                results |= {tray: read[tray] for tray in answered}
        if missing := tuple(tray for tray in self.trays if tray not in results):
            run.need(step_id, kind, missing, self._command(tool, kind))
        return results

    def _command(self, tool: Tool, kind: StepKind) -> Command:
        site = self.plan.site
        typical_s = min(_TYPICAL_S if kind.is_load else 2, tool.seconds)
        env = site.tuning if kind.is_load or tool.in_container else {}
        return Command(tool.argv(site), tool.seconds, typical_s, env, tool.in_container)

    def _read(self, tool: Tool, record: Record) -> _Results:
        def values() -> _Results:
            outputs = self.context.evidence.parsed(record, str, tool.with_stderr)
            return {host: self._value(tool, parsed, host) for host, parsed in outputs.items()}

        return self.context.remember(("values", record.step.key), values)

    def _value(self, tool: Tool, parsed: Parsed[str], host: str) -> Unmeasured | tuple[Any]:
        program, end = tool.program(self.plan.site), parsed.exit
        trays = {hosts.short(tray): tray for tray in self.domain.trays} if host == JOB else None
        if fault := fault_of(program, parsed, host, trays):
            cause = "interrupted" if end.ending.is_retried and host == JOB else fault.cause
            return Unmeasured(replace(fault, cause=cause), end.code if end.ending is ExitReason.EXITED else None)
        try:
            return (tool.parse(parsed.value),)
        except _PARSE_ERRORS as error:
            said = last_words(parsed.value) or "it printed nothing"
            return Unmeasured(replace(not_understood(host, program, f"{error}: {said}"), metric=program))


_CONFIRMATIONS = 3


class Each(StrEnum):
    GPU = "gpu"
    NIC = "nic"
    TRAY = "tray"
    RACK = "rack"


Value = float | bool | Finding
"""A check that judges a place itself gives a finding. Its place is filled in."""
Function = Callable[[Measuring, str], Value | Mapping[int, Value]]
_Values = dict[str, float | Finding]
"""By place: its number, or else the finding that stands for it."""


@dataclass(frozen=True)
class Declared:
    name: str
    function: Function
    each: Each
    unit: str
    bound: str | None
    """The name of its floor or ceiling."""
    lower_is_better: bool
    peers: str | None
    """The name of its limit against peers."""
    gate: Callable[[Context, Domain], str | None] | None
    span: Span | None = None

    def judge_domain(self, run: Context, domain: Domain) -> CheckOutput:
        return self._judge(run, [domain])

    def judge_spans(self, run: Context) -> CheckOutput:
        """Each group of racks is measured as if it were one."""
        assert self.span and self.gate
        due, held = run.loading(run.check.phase), (*run.plan.domains, *run.plan.partners)
        unfit = {domain: reason for domain in held if (reason := self.gate(run, domain))}
        groups, held_back = spans.groups_of(run.plan, self.span, due, unfit)
        for where, domains in held_back.items():
            message = f"not every rack was fit for it ({', '.join(each.name for each in domains)})"
            yield Finding(Status.SKIPPED, where, message, racks=(), skip=SkipReason.RACKS_UNFIT)
        spanned = {domain for members in (*groups.values(), *held_back.values()) for domain in members}
        if not held_back and (others := [domain for domain in due if domain not in spanned]):
            reason = f"it needs a whole {self.span} of more than one rack in the run"
            yield Untested(self.name, reason, tuple(rack for domain in others for rack in domain.racks))
        for item in self._judge(run, [_as_one(run, name, members) for name, members in groups.items()]):
            if isinstance(item, Finding):
                # A program's error can name its tray.
                racks = tuple(rack for rack in run.plan.racks_at(item.part or "") if rack in run.plan.scope.racks)
                said = "it passes" if item.value is None else f"it gave {amount(item.value, item.unit or '')}"
                item = replace(item, racks=racks, message=item.message or said)
            yield item

    def judge_site(self, run: Context) -> CheckOutput:
        return self._judge(run, run.loading(run.check.phase))

    @property
    def rule(self) -> Rule:
        """How its values are compared. With no floor or ceiling to say which way is worse, either is."""
        worse = Worse.EITHER
        if self.bound:
            worse = Worse.HIGHER if self.lower_is_better else Worse.LOWER
        # Its noise is unknown, so one that is off only the second time can be so by chance.
        return Rule(worse, Noise.MEASURED_LAUNCHES, EVERY_PEER, witnesses_can_fail=False)

    def _judge(self, run: Context, domains: Sequence[Domain]) -> CheckOutput:
        for domain in domains:
            if run.check.lacks and (lacks := list(run.check.lacks(run, domain))):
                yield from lacks[0].reported(run.plan, domain)
                return
        if self.each is Each.RACK and not self.span and run.check.phase is Phase.SCALE_OUT:
            reason = 'it runs inside one rack, on NVLink; with on = "pair" it would cross the network'
            yield Untested(f"the network, by {self.name}", reason, tuple(r for each in domains for r in each.racks))
        within_bound, gaps = [], list[Finding]()
        values = self._measure(run, domains, "", gaps)
        yield from gaps
        for where, value in values.items():
            if isinstance(value, Finding):
                yield value
                continue
            figure = self._figure(run, where, (value,))
            yield figure
            finding = self._against_bound(run, figure)
            if finding.status.good:
                within_bound.append(figure)
            else:
                # A figure that has already failed is no use as a peer.
                yield finding
        outcomes = self._compare(run, domains, within_bound)
        yield from notes_on(outcomes, run)
        yield from dict.fromkeys(fault for outcome in outcomes for fault in outcome.faults)
        for outcome in outcomes:
            if outcome.part.is_judged:
                yield from self._findings(run, outcome)

    def _findings(self, run: Context, outcome: Compared) -> Iterator[Finding | Untested]:
        figure = outcome.part.figure
        if self.peers and not outcome.has_peers:
            yield Untested(f"{self.name} against peers", "it has no peer with a value", figure.racks)
        if not self.bound and not outcome.finding:
            # Nothing has judged it, so it has not passed.
            return
        findings = [self._against_bound(run, figure)]
        for sample in outcome.fresh.samples if outcome.fresh else ():
            findings.append(self._against_bound(run, replace(figure, samples=(sample,))))
        if outcome.finding:
            findings.append(outcome.finding)
        yield max(findings, key=lambda finding: finding.status.severity)

    def _compare(self, run: Context, domains: Sequence[Domain], figures: Sequence[Measurement]) -> list[Compared]:
        """A tray's peers are the others of its rack. A rack's are the other racks, with those of earlier runs."""
        is_waiting = bool(run.wanted)

        @cache
        def fresh_rounds() -> list[_Values]:
            return [self._measure(run, domains, f"-confirm-{number}", []) for number in range(1, _CONFIRMATIONS + 1)]

        def measure_again(figure: Measurement) -> Fresh:
            if is_waiting:
                return Fresh(faults=(run.skipped(figure.where),))
            # A tray that gave nothing at all has one finding for all its GPUs.
            values = [each.get(figure.where, each.get(host_of(figure.where))) for each in fresh_rounds()]
            samples = tuple(value for value in values if isinstance(value, float))
            if len(samples) == len(values):
                return Fresh(samples)
            return Fresh(faults=tuple(value for value in values if isinstance(value, Finding)))

        parts = [Part(figure, baselines=baselines_of(run, figure)) for figure in figures]
        if self.each is Each.RACK and figures and not self.span:
            parts += self._earlier_racks(run, figures[0])
        return compare(parts, self.rule, self._limits(run), measure_again)

    def _limits(self, run: Context) -> Limits:
        """Against its baselines it has the regression limit, or its limit against peers if that is wider."""
        peers = run.plan.limit(self.peers) if self.peers else None
        baselines = run.plan.limit("regression.rack" if self.each is Each.RACK else "regression.tray")
        if peers and (peers.fail or 0) > (baselines.fail or 0):
            baselines = peers
        return Limits(run.plan.criteria.method, peers, baselines.model_copy(update={"warn": None}))

    def _earlier_racks(self, run: Context, like: Measurement) -> list[Part]:
        """The racks that this run does not load: those that a retest carries, and those that have been accepted."""
        loaded = {domain.name for domain in run.loading(run.check.phase)}
        earlier = {}
        for figure in (*run.plan.earlier.peers, *run.parent_figures):
            is_alike = (figure.name, figure.setup) == (like.name, like.setup)
            if is_alike and figure.where not in loaded and self._against_bound(run, figure).status.good:
                earlier[figure.where] = Part(figure, is_judged=False, can_repeat=False)
        return list(earlier.values())

    def _measure(self, run: Context, domains: Sequence[Domain], label: str, gaps: list[Finding]) -> _Values:
        values: _Values = {}
        for domain in domains:
            measuring = Measuring(run, domain, label, gaps)
            with run.behind_gate(self.gate(run, domain) if self.gate and run.check.of_site and not self.span else None):
                for on in (domain.name,) if self.each is Each.RACK else domain.trays:
                    own = self._values_on(measuring, on)
                    if not self._is_out_of_reach(measuring, on, own.get(on)):
                        values |= own
        return values

    def _is_out_of_reach(self, measuring: Measuring, on: str, value: float | Finding | None) -> bool:
        """Whether a nightly run does without this tray, which runs a user's job and may not even allow a login."""
        run = measuring.context
        if not run.plan.policy.in_service or self.each is Each.RACK or not isinstance(value, Finding):
            return False
        not_held = value.status is Status.SKIPPED and on not in measuring.trays
        return not_held or (value.cause == "unreachable" and on in run.busy)

    def _values_on(self, measuring: Measuring, on: str) -> _Values:
        try:
            result = self.function(measuring, on)
        except Unmeasured as unmeasured:
            return {on: unmeasured.finding}
        except NoReading:
            return {}
        run, plan = measuring.context, measuring.plan
        if self.each in (Each.TRAY, Each.RACK):
            return {on: self._value(run, on, result)}
        count = plan.criteria.hardware.gpus_per_tray if self.each is Each.GPU else len(plan.nics.nics)
        given = result if isinstance(result, Mapping) else {}
        indexes = list(range(count))
        if self.each is Each.GPU and len(given) < count and _lacks_a_gpu(run, measuring.domain, on):
            indexes = sorted(given)
        places = {index: f"{on}/{self.each}{index}" for index in indexes}
        return {where: self._value(run, where, given.get(index)) for index, where in places.items()}

    def _value(self, run: Context, where: str, value: object) -> float | Finding:
        """A check with a limit must give a number, and one with none must give True or False."""
        if isinstance(value, Finding):
            return replace(value, where=where)
        if not (self.bound or self.peers):
            if isinstance(value, bool):
                return passed(where) if value else Finding(Status.FAIL, where, f"this is not so: {run.check.about}")
            due = "True or False, since it has no limit"
        elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            return float(value)
        else:
            due = "a number"
        message = "the check gave no value for it" if value is None else f"the check gave {value!r:.60}, not {due}"
        return Finding(Status.ERROR, where, message, cause="not-measured")

    def _figure(self, run: Context, where: str, samples: tuple[float, ...]) -> Measurement:
        site = run.plan.site
        floor = run.plan.limit(self.bound).fail if self.bound and not self.lower_is_better else None
        setup = " ".join((site.generation, site.shape, *(word for tool in run.check.tools for word in tool.argv(site))))
        racks = run.plan.racks_at(where)
        if self.span:
            members = spans.domains_named(run.plan, where)
            racks, setup = tuple(rack for each in members for rack in each.racks), f"{setup}, {len(members)} racks"
        return Measurement(self.name, where, racks, None, samples, setup, floor=floor, unit=self.unit)

    def _against_bound(self, run: Context, figure: Measurement) -> Finding:
        if self.bound is None:
            return Finding(Status.PASS, figure.where, "", figure.value, unit=self.unit)
        compare = at_most if self.lower_is_better else at_least
        # Its scale is unknown, so the value is not rounded: a waiver must not take 0.0004 for 0.0001.
        return replace(compare(figure.value, run.plan.limit(self.bound), figure.where, self.name), value=figure.value)


def _as_one(run: Context, name: str, members: Sequence[Domain]) -> Domain:
    racks = tuple(rack for each in members for rack in each.racks)
    return Domain(name, racks, tuple(tray for each in members for tray in run.trays_of(each)), (), members[0].unit)


def _lacks_a_gpu(run: Context, domain: Domain, tray: str) -> bool:
    """Whether an earlier check has reported that. Each later one need not say that the GPU has no value."""
    return any(each.cause == "gpu-missing" and host_of(each.where) == tray for each in run.found(domain))
