"""Judges the values of a declared check: against its limit, its peers and its baselines."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import median

from harness.model.artifacts import Measurement, Untested
from harness.model.criteria import Limit
from harness.model.finding import Finding, Status, host_of
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput
from harness.sdk.context import Context
from harness.sdk.limits import amount, at_least, at_most, passed
from harness.sdk.measuring import Measuring, Unmeasured
from harness.sdk.statistics import noise_of, threshold

_CONFIRMATIONS = 3


class Each(StrEnum):
    GPU = "gpu"
    NIC = "nic"
    TRAY = "tray"
    RACK = "rack"


Function = Callable[[Measuring, str], float | bool | Mapping[int, float]]
_Values = dict[str, float | Finding]
"""By place: its number, or else the finding that stands for it."""
_Figures = Mapping[str, Measurement]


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

    def _judge(self, run: Context, domains: Sequence[Domain]) -> CheckOutput:
        values = self._measure(run, domains, "")
        figures = {
            where: self._figure(run, where, (value,)) for where, value in values.items() if isinstance(value, float)
        }
        yield from figures.values()
        yield from (value for value in values.values() if isinstance(value, Finding))
        judged = {where: self._against_bound(run, figure) for where, figure in figures.items()}
        # A figure that has already failed is no use as a peer.
        within = {where: figure for where, figure in figures.items() if judged[where].status.good}
        if suspects := [where for where in within if self._comparisons(run, within[where], within)]:
            fresh, faults = self._confirm(run, domains, within)
            yield from faults
            for where, figure in fresh.items():
                gaps = self._comparisons(run, figure, fresh)
                # Among many parts, one that is off only the second time can be so by chance.
                gaps = gaps if where in suspects else [replace(gap, status=Status.WARN) for gap in gaps]
                found = (judged[where], self._against_bound(run, figure), *gaps)
                judged[where] = max(found, key=lambda finding: finding.status.severity)
            for where in (where for where in suspects if where not in fresh):
                judged[where] = replace(run.skipped(where), message="it looks off, and was not measured again")
        for where, figure in within.items() if self.peers else ():
            if not self._peers_of(run, figure, within):
                yield Untested(f"{self.name} against peers", "it has no peer with a value", figure.racks)
                if not self.bound and not self._baselines(run, figure):
                    # Nothing has judged it, so it has not passed.
                    del judged[where]
        yield from judged.values()

    def _confirm(self, run: Context, domains: Sequence[Domain], first: _Figures) -> tuple[_Figures, list[Finding]]:
        """Fresh figures of these places, and whatever went wrong while they were taken."""
        if run.wanted:
            return {}, []
        rounds = [self._measure(run, domains, f"-confirm-{number}") for number in range(1, _CONFIRMATIONS + 1)]
        fresh, faults = {}, []
        for where in first:
            # A tray that gave nothing at all has one finding for all its GPUs.
            again = [each.get(where, each.get(host_of(where))) for each in rounds]
            faults += [each for each in again if isinstance(each, Finding) and each.status is not Status.SKIPPED]
            if len(samples := tuple(each for each in again if isinstance(each, float))) == len(rounds):
                fresh[where] = self._figure(run, where, samples)
        return fresh, list(dict.fromkeys(faults))

    def _measure(self, run: Context, domains: Sequence[Domain], label: str) -> _Values:
        values: _Values = {}
        for domain in domains:
            if run.check.of_site and self.gate:
                run.gate_reason = self.gate(run, domain)
            measuring = Measuring(run, domain, label)
            for on in (domain.name,) if self.each is Each.RACK else domain.trays:
                own = self._values_on(measuring, on)
                values |= {} if self._is_out_of_reach(measuring, on, own.get(on)) else own
        if run.check.of_site:
            run.gate_reason = None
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
        run, plan = measuring.context, measuring.plan
        if self.each in (Each.TRAY, Each.RACK):
            return {on: self._value(run, on, result)}
        count = plan.criteria.hardware.gpus_per_tray if self.each is Each.GPU else len(plan.nics.nics)
        given = result if isinstance(result, Mapping) else {}
        places = {index: f"{on}/{self.each}{index}" for index in range(count)}
        return {where: self._value(run, where, given.get(index)) for index, where in places.items()}

    def _value(self, run: Context, where: str, value: object) -> float | Finding:
        """A check with a limit must give a number, and one with none must give True or False."""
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

    def _peers_of(self, run: Context, figure: Measurement, figures: _Figures) -> list[Measurement]:
        """The others of its rack. For a rack: the other racks, with those that a retest carries or were accepted."""
        peers = {**self._earlier_racks(run), **figures} if self.each is Each.RACK else figures
        return [peer for where, peer in peers.items() if where != figure.where and peer.setup == figure.setup]

    def _earlier_racks(self, run: Context) -> _Figures:
        def find() -> _Figures:
            loaded = {domain.name for domain in run.loading(run.check.phase)}
            own = (each for each in (*run.plan.earlier.peers, *run.parent_figures) if each.name == self.name)
            return {
                each.where: each
                for each in own
                if each.where not in loaded and self._against_bound(run, each).status.good
            }

        return run.remember(("earlier racks", self.name), find)

    def _baselines(self, run: Context, figure: Measurement) -> list[tuple[Measurement, str]]:
        def index() -> dict[str, list[tuple[Measurement, str]]]:
            by_place: dict[str, list[tuple[Measurement, str]]] = {}
            for each in (each for each in run.plan.earlier.baselines if each.figure.name == self.name):
                by_place.setdefault(each.figure.where, []).append((each.figure, each.origin))
            return by_place

        known = run.remember(("baselines", self.name), index).get(figure.where, ())
        return [(base, origin) for base, origin in known if (base.setup, base.unit) == (figure.setup, figure.unit)]

    def _comparisons(self, run: Context, figure: Measurement, figures: _Figures) -> list[Finding]:
        """The findings against a figure from its peers and its baselines."""
        found: list[Finding] = []
        limit = run.plan.limit("regression.rack" if self.each is Each.RACK else "regression.tray")
        if self.peers:
            own = run.plan.limit(self.peers)
            found += self._against_peers(run, figure, self._peers_of(run, figure, figures), own)
            limit = max(limit, own, key=lambda each: each.fail or 0)
        for base, origin in self._baselines(run, figure):
            gaps = self._gap(run, figure, base.value, limit, len(base.samples), (figure, base), origin)
            found += (replace(gap, cause="regression") for gap in gaps)
        return found

    def _against_peers(
        self, run: Context, figure: Measurement, peers: Sequence[Measurement], limit: Limit
    ) -> Iterator[Finding]:
        if not peers:
            return
        # Among too few, none can be told to be the odd one.
        enough = len(peers) + 1 >= run.plan.criteria.method.racks_to_compare
        # Where a gap either way counts, one odd peer must not pull the median away from a healthy figure.
        level = median(each.value for each in (*peers, *([figure] if enough and not self.bound else [])))
        # The noise is the peers' alone, so that an erratic part cannot widen its own limit.
        samples, against = sum(len(peer.samples) for peer in peers), f"{len(peers)} peer{'s' * (len(peers) > 1)}"
        for gap in self._gap(run, figure, level, limit, samples, peers, against):
            yield gap if enough else replace(gap, status=Status.WARN)

    def _gap(
        self,
        run: Context,
        figure: Measurement,
        level: float,
        limit: Limit,
        level_samples: int,
        noisy: Iterable[Measurement],
        against: str,
    ) -> Iterator[Finding]:
        """A failure, if the figure is worse than `level` by more than the limit and the noise allow."""
        below = round(100 * (level - figure.value) / (abs(level) or abs(figure.value) or 1), 2)
        # With no floor or ceiling to say which way is worse, either is.
        worse = -below if self.lower_is_better else below if self.bound else abs(below)
        count, edge = len(figure.samples), limit.fail or 0
        if count > 1 and worse > edge:
            edge = threshold(run.plan.criteria, edge, noise_of(run.plan.criteria, noisy), count, level_samples)
        if worse > edge:
            message = (
                f"{self.name} is {amount(figure.value, self.unit or None)} in {count} fresh measurements, "
                f"{abs(below):.1f}% {'below' if below > 0 else 'above'} {against}"
            )
            yield Finding(
                Status.FAIL,
                figure.where,
                message,
                worse,
                edge,
                "%",
                limit.basis,
                criterion=limit.name,
                metric=self.name,
            )
