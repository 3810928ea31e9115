"""Compares racks' figures that have limits of their own, such as a latency, with other racks and with their past."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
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


@dataclass(slots=True)
class _Figure:
    """A rack's figure, and the levels that it is compared with. Both change as racks are measured again."""

    latest: Measurement
    peers: Sequence[_Reference] = ()
    baselines: Sequence[_Reference] = ()
    was_asked_again: bool = False
    fresh_count: int = 0
    """How many fresh measurements `latest` is the median of."""

    @property
    def references(self) -> tuple[_Reference, ...]:
        return (*self.peers, *self.baselines)


@dataclass(frozen=True)
class Comparison:
    what: str
    limits: Mapping[str, str]
    """The name of each figure's limit, by the figure's name."""
    again: Callable[[Context, Domain, str], Iterable[Measurement | Finding]]
    """Measures the named figure afresh. It gives the figure, or what went wrong."""
    lower_is_better: bool = False

    def judge(self, run: Context) -> CheckOutput:
        owed = {name for name, phase in run.plan.scope.owed.comparisons if phase is run.check.phase}
        due = {domain.name: domain for domain in run.plan.domains if not run.carries(domain, run.check.phase)}
        figures = [
            _Figure(item) for item in run.artifacts if isinstance(item, Measurement) and item.name in self.limits
        ]
        yield from self._measure_until_sure(run, figures, due, owed)
        alone, settled = dict[str, None](), dict[str, bool]()
        for figure in (figure for figure in figures if figure.latest.where in due):
            where, findings = figure.latest.where, list(self._compare(run, figure))
            yield from findings
            alone |= {} if figure.references else dict.fromkeys(figure.latest.racks)
            in_doubt = not figure.peers or any(finding.status is Status.WARN for finding in findings)
            settled[where] = settled.get(where, True) and not in_doubt
        if alone:
            yield Untested(f"{self.what} against peers", "no other rack has comparable figures", tuple(alone))
        for name in sorted(
            name for name in owed & due.keys() if not settled.get(name) and run.plan.policy.full_repeats
        ):
            yield Finding(Status.SKIPPED, name, STILL_IN_DOUBT)

    def _measure_until_sure(
        self, run: Context, figures: Sequence[_Figure], due: Mapping[str, Domain], owed: Set[str]
    ) -> Iterator[Finding]:
        """Gives each figure its references, and yields what went wrong in measuring.

        A fresh figure replaces the first, as a peer too. That can move the level, so it goes round until no figure is
        in doubt. Each is measured again at most once.
        """
        own = {(each.latest.where, each.latest.name): each for each in figures if each.latest.where in due}
        while True:
            alike: dict[tuple[str, str, str], list[Measurement]] = defaultdict(list)
            for latest in (figure.latest for figure in figures):
                alike[latest.name, latest.setup, latest.software].append(latest)
            for (where, name), figure in own.items():
                group = alike[name, figure.latest.setup, figure.latest.software]
                figure.peers = self._peers(run, figure.latest, group, where in owed, due.values())
                figure.baselines = self._baselines(run, figure.latest)
            doubted = dict.fromkeys(
                (where, name)
                for (_, name), figure in own.items()
                for where in self._to_measure(run, figure)
                if not own[where, name].was_asked_again
            )
            # While a measurement is lacking, the level may yet move, and another rack be the one to measure.
            if not doubted or run.wanted:
                return
            for where, name in doubted:
                yield from self._measure(run, due[where], own[where, name])

    def _to_measure(self, run: Context, figure: _Figure) -> Iterator[str]:
        """A rack that is behind. If it stays behind, its peer too: one lucky measurement must not reject the others."""
        limit = run.plan.limit(self.limits[figure.latest.name]).fail
        for reference in figure.references:
            if limit is not None and (gap := self._gap(figure.latest.value, reference)) > limit:
                yield figure.latest.where
                if figure.fresh_count and reference.witness and gap <= _BEYOND_DOUBT * limit:
                    yield reference.witness.name

    def _measure(self, run: Context, domain: Domain, figure: _Figure) -> Iterator[Finding]:
        """Takes the figure afresh. A suspect must be measured; a peer that cannot be loaded keeps its first figure."""
        name, is_suspect = figure.latest.name, any(self._to_measure(run, figure))
        figure.was_asked_again = True
        if not (fresh := list(self.again(run, domain, name))):
            yield Finding(Status.ERROR, domain.name, f"{name} gave no figure when run again", cause="not-measured")
        for item in fresh:
            if isinstance(item, Measurement):
                figure.latest = replace(figure.latest, samples=(median(item.samples),))
                figure.fresh_count = len(item.samples)
            elif is_suspect or item.status is not Status.SKIPPED:
                yield item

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

    def _compare(self, run: Context, judged: _Figure) -> Iterator[Finding]:
        figure, value, count = judged.latest, judged.latest.value, judged.fresh_count
        limit = run.plan.limit(self.limits[figure.name])
        if not judged.references or limit.fail is None:
            return
        gaps = [(self._gap(value, reference), reference) for reference in judged.references]
        finding = Finding(
            Status.PASS,
            figure.where,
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
