"""Scores as they are shown side by side. One that rests on other tests than most does not compare with them."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol


class Scored(Protocol):
    @property
    def scale_up_score(self) -> float | None: ...
    @property
    def scale_out_score(self) -> float | None: ...
    @property
    def scale_up_tests(self) -> tuple[str, ...]: ...
    @property
    def scale_out_tests(self) -> tuple[str, ...]: ...


def scores_among(rack: Scored, racks: Sequence[Scored]) -> tuple[str, str]:
    """Its scale-up score and its scale-out score, in words."""
    return (
        _in_words(rack.scale_up_score, rack.scale_up_tests, [each.scale_up_tests for each in racks]),
        _in_words(rack.scale_out_score, rack.scale_out_tests, [each.scale_out_tests for each in racks]),
    )


def _in_words(score: float | None, tests: tuple[str, ...], of_each: Sequence[tuple[str, ...]]) -> str:
    if score is None:
        return "—"
    counts = Counter(frozenset(own) for own in of_each if own)
    usual = max(counts, key=lambda own: (counts[own], len(own)), default=frozenset())
    return f"{score:.1f}" if usual == frozenset(tests) else f"({score:.1f} on other tests)"
