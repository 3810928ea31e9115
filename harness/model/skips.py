"""What a site's [skip] table names."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from harness.model.finding import phase_of


def names_check(pattern: str, check: str) -> bool:
    """A key of [skip] names a check, a phase, or checks by a pattern."""
    return fnmatchcase(check, pattern.lower()) or phase_of(check) == pattern.lower()


def is_skipped(patterns: Iterable[str], check: str) -> bool:
    return any(names_check(pattern, check) for pattern in patterns)
