"""Waivers of release 0.1.0, which name their findings in words. Those are fixed, however messages are worded today."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

from rackcheck.model.finding import Finding, Status
from rackcheck.model.waiver import Waiver, WaiverKey, cover_of

_NUMBER = r"(?<![\w.,-])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?"
_MEASURED = re.compile(rf"(?:\bis|runs at|it has) {_NUMBER}(?![\w-]{{2}})|\d%")
_TOOL_ERROR = (
    r"^(?!.*(?:hung|device handle)).*"
    r"(?:exit code \d|cannot be read|unreadable|lists \d+ of|gives no|printed nothing|is reported|is not "
    r"(?:known|given))"
)
_WORDS_OF_CAUSE = {
    "hang": r"\bhung\b",
    "wrong-values": r"wrong values|did not arrive as sent",
    "gpu-missing": r"device handle|is lost|is gone|lists \d+ of",
    "wrong-gpu": r"is not a \w+ GPU",
    "ecc-off": "ECC is off",
    "thermal": "throttled",
    "crash": _TOOL_ERROR,
    "not-measured": _TOOL_ERROR,
}
"""The causes that share a check and a place with others, and have no value or metric to tell them apart."""


@dataclass(frozen=True)
class _WordedWaiver(Waiver):
    """It is matched by its words until a run has been judged with it. The results then hold it with keys."""

    def excuses(self, finding: Finding) -> bool:
        for check, where, words in self.covers:
            if (check, where) == (finding.check, finding.where) and _describes(words, finding):
                return True
        return cover_of(finding) in self.covers

    def with_keys_among(self, findings: Iterable[Finding]) -> Waiver:
        covered = [each for each in findings if each.status is Status.WAIVED and self.excuses(each)]
        keys = tuple(map(WaiverKey.of, covered))
        return replace(_as(Waiver, self), covers=tuple(map(cover_of, covered)), keys=keys)


def waivers(stored: Iterable[Waiver]) -> tuple[Waiver, ...]:
    return tuple(each if each.keys else _as(_WordedWaiver, each) for each in stored)


def _as(kind: type[Waiver], waiver: Waiver) -> Waiver:
    return kind(**{field.name: getattr(waiver, field.name) for field in fields(waiver)})


def _describes(words: str, finding: Finding) -> bool:
    """Whether words stored for this check and place are about this finding. It reads only the finding's fields."""
    if not set(re.findall(r"\w+", finding.metric)) <= set(re.findall(r"\w+", words)):
        return False
    if finding.value is not None:
        return _gives_value(words, finding.value, finding.unit)
    if finding.metric and finding.status is Status.FAIL:
        return True
    if own := _WORDS_OF_CAUSE.get(finding.cause or ""):
        return bool(re.search(own, words))
    return finding.status is Status.FAIL and not _MEASURED.search(words) and not _names_a_cause(words)


def _names_a_cause(words: str) -> bool:
    return any(re.search(pattern, words) for pattern in _WORDS_OF_CAUSE.values())


def _gives_value(words: str, value: float, unit: str | None) -> bool:
    if unit == "errors":
        # `gained under load: Replay errors 12, CRC errors 1,024`
        return sum(_numbers(rf"({_NUMBER})(?:, |$| after )", words)) == value
    # Those messages give a percentage to one decimal, a BER to one digit, and other values to two decimals.
    rounding = 0.051 if unit == "%" else 0.5 * value if unit == "BER" else 0.006
    stated = _numbers(rf"({_NUMBER})(?: of {_NUMBER})? ?{re.escape(unit or '')}", words) if unit else []
    if not stated and not value:
        # A link that was down was stored with its state in place of a rate.
        return bool(re.search(r" is [A-Za-z, ]+$|(?<![\w.,:])0(?![\w.,:])", words)) and not _names_a_cause(words)
    # Of the numbers in its unit, the first is the measured one. A count has none: `3 of 4 GPUs`.
    is_rate = unit == "GB/s" or (stated and unit in ("Gb/s", "%"))
    numbers = stated[:1] if is_rate else _numbers(f"({_NUMBER})", words)
    return any(abs(abs(each) - abs(value)) <= rounding for each in numbers)


def _numbers(pattern: str, words: str) -> list[float]:
    return [float(each.replace(",", "")) for each in re.findall(pattern, words)]
