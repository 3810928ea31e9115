"""Compares parts with their peers and their baselines, and confirms each gap with fresh launches.

A part that is behind is a suspect. It is measured again beside a few healthy peers, its witnesses, and the verdict
rests on those fresh figures. The witnesses cannot excuse it by being slow themselves: each must still meet its floor,
and a suspect that is level only because they have slowed stays in doubt.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from rackcheck.comparison.references import Gap, Part, Peers, Scale, peers_of, value_of, worst
from rackcheck.comparison.rule import EVERY_PEER, Limits, Rule
from rackcheck.comparison.statistics import BEYOND_DOUBT
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Method
from rackcheck.model.finding import Finding, Status
from rackcheck.model.wording import amount, counted


@dataclass(frozen=True)
class Fresh:
    """What measuring a part again gave: the value of each launch, or else what went wrong."""

    samples: tuple[float, ...] = ()
    faults: tuple[Finding, ...] = ()


MeasureAgain = Callable[[Measurement], Fresh]


@dataclass(frozen=True)
class Compared:
    """The outcome for one part."""

    part: Part
    finding: Finding | None
    """None for a part that is not judged, or that has neither a peer nor a baseline."""
    first_gap: Gap | None
    gap: Gap | None
    """The gap that decided."""
    fresh: Measurement | None
    faults: tuple[Finding, ...]
    """What went wrong when it was measured again."""
    has_peers: bool

    @property
    def has_software_of_its_own(self) -> bool:
        """Whether the level that it was compared with came mostly from peers with other software."""
        peers = self.gap.peers if self.gap else ()
        others = [peer for peer in peers if peer.figure.software != self.part.figure.software]
        return 2 * len(others) > len(peers)


def compare(
    parts: Sequence[Part], rule: Rule, limits: Limits, measure_again: MeasureAgain | None = None, what: str = ""
) -> list[Compared]:
    """The parts' figures are of one test and setup. Without `measure_again`, the first figures are final.

    `what` names the figure in messages, where its own name will not do.
    """
    comparison = _Comparison(parts, rule, limits, what)
    if measure_again:
        comparison.confirm(measure_again)
    return [comparison.outcome(part, is_final=measure_again is None) for part in parts]


def launch_under_the_floor(figure: Measurement, method: Method) -> float | None:
    """Its slowest launch, if that is further under the floor than one launch's noise explains."""
    slowest, within_noise = min(figure.samples), 1 - method.sigmas * method.assumed_noise_percent / 100
    if figure.floor is not None and slowest < figure.floor * within_noise:
        return slowest
    return None


class _Comparison:
    def __init__(self, parts: Sequence[Part], rule: Rule, limits: Limits, what: str) -> None:
        self.parts, self.rule, self.limits, self.what = parts, rule, limits, what
        self.first = self.latest = Scale({part: part.figure for part in parts}, rule, limits)
        self.peers = {part: peers_of(part, parts, rule, limits) for part in parts if part.is_judged or part.can_repeat}
        self.first_gaps = {part: self._first_gaps(part) for part in self.peers}
        self.behind = {part for part, gaps in self.first_gaps.items() if any(gap.is_suspicious for gap in gaps)}
        self.asked: dict[Part, Fresh] = {}
        self.fresh: dict[Part, Measurement] = {}

    def _first_gaps(self, part: Part) -> list[Gap]:
        gaps = [self.first.behind_peers(part, part.figure, peers) for peers in self.peers[part]]
        return gaps + self.first.behind_baselines(part)

    def confirm(self, measure_again: MeasureAgain) -> None:
        suspects = [part for part in self.parts if part in self.behind and part.is_judged and part.can_repeat]
        if not suspects:
            return
        count = self.limits.method.confirming_peers if self.rule.witnesses is None else self.rule.witnesses
        is_behind_peers = any(gap.peers and gap.is_suspicious for part in suspects for gap in self.first_gaps[part])
        candidates = self._candidate_witnesses() if is_behind_peers or count == EVERY_PEER else []
        witnesses, reserve = candidates[:count], candidates[count:][:count]
        self._measure([*suspects, *witnesses], measure_again)
        # If every witness has slowed, further ones tell whether that is their own fault or the whole site's.
        if witnesses and all(part in self.fresh and self._behind_the_first_level(part) for part in witnesses):
            self._measure(reserve, measure_again)

    def _candidate_witnesses(self) -> list[Part]:
        """The healthy parts that can be measured again, the most typical first."""
        healthy = [part for part in self.parts if part.can_repeat and part not in self.behind]
        typical = median(self.first.values.values())
        return sorted(healthy, key=lambda part: abs(self.first.values[part] - typical))

    def _measure(self, parts: Sequence[Part], measure_again: MeasureAgain) -> None:
        for part in parts:
            self.asked[part] = measured = measure_again(part.figure)
            if measured.samples:
                self.fresh[part] = replace(part.figure, samples=measured.samples)
        self.latest = Scale({part: self.fresh.get(part, part.figure) for part in self.parts}, self.rule, self.limits)

    def _behind_the_first_level(self, part: Part) -> Gap | None:
        """The gap of its fresh figure, if that is behind the level that the first figures agreed on."""
        for peers in self.peers[part][:1]:
            gap = self.first.behind_peers(part, self.fresh[part], peers, two_must_agree=True)
            if gap.status is not Status.PASS:
                return gap
        return None

    def _fresh_gaps(self, part: Part) -> list[Gap]:
        gaps = [
            self.latest.behind_peers(part, self.fresh[part], self._measured_beside(each)) for each in self.peers[part]
        ]
        then = self._behind_the_first_level(part)
        if part in self.behind:
            if then and worst(gaps).status is Status.PASS:
                beyond_doubt = BEYOND_DOUBT * (then.limit.fail or 0)
                gaps.append(replace(then, fails_from_percent=max(then.fails_from_percent, beyond_doubt)))
        elif then is None:
            # A witness that has kept its level is not to blame if another was lucky.
            gaps = [gap for gap in self.first_gaps[part] if gap.peers]
        return gaps + self.latest.behind_baselines(part)

    def _measured_beside(self, peers: Peers) -> Peers:
        """The peers that were measured again, if a witness is among them. Otherwise all, by their latest figures."""
        fresh = tuple(peer for peer in peers.parts if peer in self.fresh)
        return peers if self.behind.issuperset(fresh) else replace(peers, parts=fresh)

    def outcome(self, part: Part, is_final: bool) -> Compared:
        first_gaps = self.first_gaps[part] if part.is_judged else []
        first_gap = worst(first_gaps) if first_gaps else None
        fresh, gap, finding = self.fresh.get(part), first_gap, None
        if first_gap and fresh:
            gap = worst(self._fresh_gaps(part))
            finding = self._finding(part, gap, part.figure if gap in first_gaps else fresh)
            if finding.status is Status.FAIL and part not in self.behind and not self.rule.witnesses_can_fail:
                finding = replace(finding, status=Status.WARN)
            if finding.status is not Status.FAIL:
                finding = self._under_the_floor(part, fresh) or finding
        elif first_gap:
            finding = self._finding(part, first_gap, part.figure)
            if finding.status is Status.FAIL and not is_final:
                message = f"{finding.message}; it could not be measured again to confirm that"
                finding = replace(finding, status=Status.WARN, message=message)
        return Compared(part, finding, first_gap, gap, fresh, self._faults(part, first_gap), bool(self.peers.get(part)))

    def _faults(self, part: Part, first_gap: Gap | None) -> tuple[Finding, ...]:
        """Fresh launches that have not been made are owed only by a part that has enough peers to fail it."""
        measured = self.asked.get(part)
        if measured is None:
            return ()
        if not measured.samples and not measured.faults:
            message = f"{part.figure.name} gave no figure when run again"
            return (Finding(Status.ERROR, part.figure.where, message, cause="not-measured"),)
        if first_gap and first_gap.status is Status.FAIL and not first_gap.fails_from_percent:
            return measured.faults
        return tuple(fault for fault in measured.faults if fault.status is not Status.SKIPPED)

    def _under_the_floor(self, part: Part, fresh: Measurement) -> Finding | None:
        """A failure of the fresh launches. A first figure under the floor has been reported by its own check."""
        if fresh.floor is None or part.figure.value < fresh.floor:
            return None
        value, how = fresh.value, f"in {counted(len(fresh.samples), 'fresh measurement')}"
        if value >= fresh.floor:
            slowest = launch_under_the_floor(fresh, self.limits.method) if self.rule.is_steady else None
            if slowest is None:
                return None
            value, how = slowest, "in one fresh measurement"
        message = (
            f"{self.what or fresh.name} is {amount(*fresh.as_shown(value))} {how}, "
            f"under the limit of {amount(*fresh.as_shown(fresh.floor))}"
        )
        return Finding(Status.FAIL, fresh.where, message, round(value, 3), fresh.floor, fresh.unit, metric=fresh.name)

    def _finding(self, part: Part, gap: Gap, figure: Measurement) -> Finding:
        value = value_of(figure, self.rule)
        message = f"{self.what or figure.name} is {amount(*figure.as_shown(value))}"
        if figure is not part.figure:
            message += f" in {counted(len(figure.samples), 'fresh measurement')}"
        side = "below" if value < gap.level else "above"
        source = gap.baseline.origin if gap.baseline else counted(len(gap.peers), "peer")
        message += f", {abs(gap.percent):.1f}% {side} the {amount(*figure.as_shown(gap.level))} of {source}"
        if other_software := sorted({peer.figure.software for peer in gap.peers} - {figure.software}):
            message += f"; it has {figure.software}, and some of them have {other_software[0]}"
        if gap.edge_percent > (gap.limit.fail or 0):
            message += f"; with this much noise, only a gap over {gap.edge_percent:.1f}% can be told"
        return Finding(
            gap.status,
            figure.where,
            message,
            value=gap.percent,
            limit=gap.edge_percent,
            unit="%",
            basis=gap.limit.basis,
            cause="regression" if gap.baseline else None,
            criterion=gap.limit.name,
            metric=figure.name,
        )
