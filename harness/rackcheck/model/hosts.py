"""Host names and Slurm-style host ranges."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from rackcheck.model.errors import InputError

MAX_HOSTS = 100_000
# Names become file names and words of a command line, so they may not start with a dash or a dot.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")


@lru_cache(maxsize=4096)
def expand(ranges: str) -> tuple[str, ...]:
    """`r01-t[01-03]` as its host names, in natural order. Commas, spaces or new lines separate ranges."""
    pattern = re.sub(r"(\[[^\]]*+\]?)|\s+", lambda found: "".join((found[1] or ",").split()), ranges)
    pattern = re.sub(",+", ",", pattern).strip(",")
    if stray := re.search(r"[^A-Za-z0-9._,\[\]-]", pattern):
        raise InputError(f"{ranges!r} is not a host range: it holds {stray[0]!r}; write it like r01-t[01-18]")
    if _size(pattern) > MAX_HOSTS:
        raise InputError(f"{ranges!r} names more than {MAX_HOSTS:,} hosts; check the range")
    try:
        hosts = tuple(NodeSet(pattern, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise InputError(f"{ranges!r} is not a host range ({error}); write it like r01-t[01-18]") from error
    if not hosts or not all(NAME.fullmatch(host) for host in hosts):
        raise InputError(f"{ranges!r} is not a host range; write it like r01-t[01-18]")
    return hosts


@lru_cache(maxsize=4096)
def as_written(ranges: str | None) -> tuple[str, ...]:
    """Like `expand`, but each range stays where it was written, so that two lists can be paired."""
    parts = re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", ranges or "")
    return tuple(dict.fromkeys(host for part in parts for host in expand(part)))


def _size(pattern: str) -> int:
    """An upper bound on the hosts in a pattern, found without listing them."""

    def members(group: str) -> int:
        spans = re.findall(r"(\d{1,30})(?:-(\d{1,30}))?", group)
        return sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)

    parts = re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", pattern)
    return sum(math.prod(members(group) for group in re.findall(r"\[([^\]]*)", part)) for part in parts)


def fold(hosts: Iterable[str]) -> str:
    """Host names as the shortest range."""
    return _fold(tuple(hosts))


@lru_cache(maxsize=4096)
def _fold(hosts: tuple[str, ...]) -> str:
    return str(NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP))


def short(host: str) -> str:
    """A host name as nccl-tests prints it: cut at the first dot. A node that is named by its address keeps it."""
    return host if _ADDRESS.fullmatch(host) else host.partition(".")[0].lower()
