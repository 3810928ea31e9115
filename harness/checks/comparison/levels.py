"""Compares racks' figures that have limits of their own, such as a latency, with other racks and with their past."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, median_high, median_low

from harness.checks.comparison.slow_racks import STILL_IN_DOUBT, can_be_peer
from harness.model.artifacts import Measurement, Untested
from harness.model.finding import Finding, Status
from harness.model.plan import Domain
from harness.sdk.check import CheckOutput
from harness.sdk.context import Context
from harness.sdk.limits import amount
from harness.sdk.statistics import percent_below

_BEYOND_DOUBT = 3
"""A gap of this many times the limit fails even beside one peer: no fault makes a rack that much faster."""


@dataclass(frozen=True, slots=True)
class _Reference:
    level: float
    words: str
    decisive: bool
    cause: str | None = None
    witness: Domain | None = None
    """The peer whose figure the level is, if this run can measure it again."""


@dataclass(frozen=True)
class Comparison:
    what: str
    limits: Mapping[str, str]
    """The name of each figure's limit, by the figure's name."""
    again: Callable[[Context, Domain, str], Iterable[Measurement | Finding]]
    """Measures the named figure afresh. It gives the figure, or what went wrong."""
    lower_is_better: bool = False

    def judge(self, run: Context) -> CheckOutput:
        figures = [item for item in run.artifacts if isinstance(item, Measurement) and item.name in self.limits]
        owed = {name for name, phase in run.plan.scope.owed.comparisons if phase is run.check.phase}
        alike: dict[tuple[str, str, str], list[Measurement]] = defaultdict(list)
        for figure in figures:
            alike[figure.name, figure.setup, figure.software].append(figure)
        due = {domain.name: domain for domain in run.plan.domains if not run.carries(domain, run.check.phase)}
        alone, settled = dict[str, None](), dict[str, bool]()
        for figure in (figure for figure in figures if figure.where in due):
            group = alike[figure.name, figure.setup, figure.software]
            peers = self._peers(run, figure, group, figure.where in owed, due.values())
            references = [*peers, *self._baselines(run, figure)]
            findings = list(self._compare(run, due[figure.where], figure, references))
            yield from findings
            alone |= {} if references else dict.fromkeys(figure.racks)
            in_doubt = not peers or any(finding.status is Status.WARN for finding in findings)
            settled[figure.where] = settled.get(figure.where, True) and not in_doubt
        if alone:
            yield Untested(f"{self.what} against peers", "no other rack has comparable figures", tuple(alone))
        for name in sorted(
            name for name in owed & due.keys() if not settled.get(name) and run.plan.policy.full_repeats
        ):
            yield Finding(Status.SKIPPED, name, STILL_IN_DOUBT)

    def _peers(
        self, run: Context, figure: Measurement, group: Sequence[Measurement], owed: bool, due: Iterable[Domain]
    ) -> list[_Reference]:
        """Figures from other runs only warn, unless the rack is being retested because it was slow."""
        enough, kind = run.plan.criteria.method.racks_to_compare, (figure.name, figure.setup, figure.software)
        earlier = run.plan.earlier.peers if len(group) < enough or owed else ()
        stored = [peer for peer in earlier if (peer.name, peer.setup, peer.software) == kind]
        peers = [
            peer
            for index, peer in enumerate((*group, *stored))
            if peer.where != figure.where and can_be_peer(run, figure, peer, is_stored=index >= len(group))
        ]
        if not (values := [peer.value for peer in peers]):
            return []
        # Of two middle values it takes the better, so that two slow racks in three do not hide each other.
        level = median_low(values) if self.lower_is_better else median_high(values)
        decisive = len(group) + owed * len(stored) >= enough
        at_level = {peer.where for peer in peers if peer.value == level and peer in group}
        witness = next((each for each in due if each.name in at_level and run.holds(each)), None)
        return [_Reference(level, f"{len(values)} peer{'s' * (len(values) > 1)}", decisive, witness=witness)]

    def _baselines(self, run: Context, figure: Measurement) -> list[_Reference]:
        def index() -> dict[tuple[str, str, str], list[_Reference]]:
            known = defaultdict(list)
            for each in (each for each in run.plan.earlier.baselines if each.figure.name in self.limits):
                reference = _Reference(median(each.figure.samples), each.origin, True, "regression")
                known[each.figure.name, each.figure.setup, each.figure.where].append(reference)
            return known

        return run.remember(("levels", self.what), index).get((figure.name, figure.setup, figure.where), [])

    def _gap(self, value: float, reference: _Reference) -> float:
        return percent_below(value, reference.level) * (-1 if self.lower_is_better else 1)

    def _with_fresh_level(self, run: Context, reference: _Reference, name: str) -> Generator[Finding, None, _Reference]:
        """Measures the peer again, since its one lucky measurement must not reject the others. Yields its faults."""
        for item in self.again(run, reference.witness, name) if reference.witness else ():
            if isinstance(item, Measurement):
                reference = replace(reference, level=median(item.samples))
            elif item.status is not Status.SKIPPED:
                yield item
        return reference

    def _compare(
        self, run: Context, domain: Domain, figure: Measurement, references: list[_Reference]
    ) -> Iterator[Finding]:
        limit, value, count = run.plan.limit(self.limits[figure.name]), figure.value, 0
        if not references or limit.fail is None:
            return
        if any(self._gap(value, reference) > limit.fail for reference in references):
            fresh = list(self.again(run, domain, figure.name))
            yield from (item for item in fresh if isinstance(item, Finding))
            for again in (item for item in fresh if isinstance(item, Measurement)):
                value, count = median(again.samples), len(again.samples)
        gaps = []
        for reference in references:
            if count and limit.fail < self._gap(value, reference) <= _BEYOND_DOUBT * limit.fail:
                reference = yield from self._with_fresh_level(run, reference, figure.name)
            gaps.append((self._gap(value, reference), reference))
        finding = Finding(
            Status.PASS,
            domain.name,
            "",
            max(gap for gap, _ in gaps),
            limit.fail,
            "%",
            limit.basis,
            criterion=limit.name,
        )
        behind = []
        for gap, reference in ((gap, reference) for gap, reference in gaps if gap > limit.fail):
            certain = count and (reference.decisive or gap > _BEYOND_DOUBT * limit.fail)
            message = (
                f"{figure.name} is {amount(value, figure.unit)}{f' in {count} fresh measurements' * bool(count)}, "
                f"{gap:.0f}% {'above' if self.lower_is_better else 'below'} the "
                f"{amount(reference.level, figure.unit)} of {reference.words}"
            )
            status = Status.FAIL if certain else Status.WARN
            behind.append(
                replace(finding, status=status, message=message, value=gap, cause=reference.cause, metric=figure.name)
            )
        yield max(behind, key=lambda each: each.status.severity, default=finding)
