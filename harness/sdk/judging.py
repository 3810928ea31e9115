"""Judges the values of a declared check: against its limit, its peers and its baselines."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

from harness.compare.comparison import Compared, Fresh, compare
from harness.compare.references import Part
from harness.compare.rule import EVERY_PEER, Limits, Noise, Rule, Worse
from harness.model.artifacts import Measurement, Untested
from harness.model.finding import Finding, Status, host_of
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput
from harness.sdk.comparing import baselines_of, notes_on
from harness.sdk.context import Context
from harness.sdk.limits import at_least, at_most, passed
from harness.sdk.measuring import Measuring, Unmeasured, Unread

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

    def judge_domain(self, run: Context, domain: Domain) -> CheckOutput:
        return self._judge(run, [domain])

    def judge_site(self, run: Context) -> CheckOutput:
        return self._judge(run, run.loading(run.check.phase))

    @property
    def rule(self) -> Rule:
        """With no floor or ceiling to say which way is worse, either is."""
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
        if self.each is Each.RACK and figures:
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
            with run.behind_gate(self.gate(run, domain) if self.gate and run.check.of_site else None):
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
        except Unread:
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
        return Measurement(
            self.name, where, run.plan.racks_at(where), None, samples, setup, floor=floor, unit=self.unit
        )

    def _against_bound(self, run: Context, figure: Measurement) -> Finding:
        if self.bound is None:
            return Finding(Status.PASS, figure.where, "", figure.value, unit=self.unit)
        compare = at_most if self.lower_is_better else at_least
        # Its scale is unknown, so the value is not rounded: a waiver must not take 0.0004 for 0.0001.
        return replace(compare(figure.value, run.plan.limit(self.bound), figure.where, self.name), value=figure.value)


def _lacks_a_gpu(run: Context, domain: Domain, tray: str) -> bool:
    """Whether an earlier check has reported that. Each later one need not say that the GPU has no value."""
    return any(each.cause == "gpu-missing" and host_of(each.where) == tray for each in run.found(domain))
