"""Tells this judge from any other, so that results which another made are judged again before they count."""

import hashlib
from functools import cache
from pathlib import Path

from harness import __version__


@cache
def judge_digest() -> str:
    """A digest of rackcheck's own code. A version number alone would miss a correction made between releases."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(package.rglob("*.py"), key=str):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
