"""The one exception that reaches a user."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad usage or input. The message says what is wrong, where, and what to do; the exit code is 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The suggested fix for a name that is not among `choices`."""
    names = list(map(str, choices))
    if close := get_close_matches(word.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}"
