"""The `check` decorator, and the site file's [[checks]] tables, which use it. All else follows from a declaration."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import regex

from rackcheck.model import hosts
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import Basis, Phase, Status, phase_of
from rackcheck.model.plan import Domain
from rackcheck.model.profile import Profile
from rackcheck.model.site_check import READING_PHASES, SiteCheck, check_name
from rackcheck.sdk import gates
from rackcheck.sdk.check import (
    EVERY,
    WITH_SLURM,
    Cause,
    Check,
    Figure,
    Lacks,
    Needs,
    Requires,
    Tool,
    Traits,
    domain_check,
    site_check,
)
from rackcheck.sdk.context import Context
from rackcheck.sdk.judging import Declared, Each, Function, Measuring, Unmeasured
from rackcheck.tools.text import number

_OWN = "The check's own"
_PASSES = {Each.GPU: "GPUs pass", Each.NIC: "NICs pass", Each.TRAY: "trays pass", Each.RACK: "rack passes"}


@dataclass(frozen=True)
class AtLeast:
    """A floor: a number, or the name of a limit in the criteria."""

    limit: float | str
    source: str = _OWN
    basis: Basis = Basis.PROVISIONAL


@dataclass(frozen=True)
class AtMost:
    """A ceiling: a number, or the name of a limit in the criteria."""

    limit: float | str
    source: str = _OWN
    basis: Basis = Basis.PROVISIONAL


def check(
    name: str,
    *,
    cause: str | Cause,
    tools: Sequence[Tool] = (),
    each: Each = Each.TRAY,
    loads: Each | None = None,
    unit: str = "",
    limit: AtLeast | AtMost | None = None,
    within_percent_of_peers: float | str | None = None,
    profiles: Iterable[Profile] = (),
    about: str = "",
    passes: str = "",
    lacks: Lacks | None = None,
    requires: Collection[Requires] = (),
) -> Callable[[Function], Check]:
    """Declares a check from a function that gives the value of a tray, of each of its GPUs or NICs, or of a rack.

    The value is a number, or True or False for a check with no limit. Every place that `each` names is due, and one
    with no value is an error. `loads` is None for a check that only reads, `Each.TRAY` for one that loads each tray
    alone, and `Each.RACK` for one MPI job on the rack.
    """
    phase, each, loads = phase_of(check_name(name)), Each(each), Each(loads) if loads else None
    if (each is Each.RACK) != (loads is Each.RACK) or loads in (Each.GPU, Each.NIC):
        raise ValueError(f"{name}: `loads` is None or Each.TRAY, or else both it and `each` are Each.RACK")
    allowed = WITH_SLURM if loads is Each.RACK else EVERY
    if not (chosen := frozenset(map(Profile, profiles)) or allowed) <= allowed:
        raise ValueError(f"{name}: an MPI job needs the scheduler, which the bringup profile does not use")
    limits: dict[str, Limit | None] = {}

    def declare(key: str, value: float | str | None, its_unit: str, source: str, basis: Basis) -> str | None:
        """Adds a limit, and gives its name."""
        if value is None:
            return None
        if isinstance(value, str):
            limits[value] = None
            return value
        limits[key] = Limit(unit=its_unit, fail=value, source=source, basis=basis)
        return key

    bound = declare(name, limit.limit, unit, limit.source, limit.basis) if limit else None
    peers = declare(f"{name}.peers", within_percent_of_peers, "%", _OWN, Basis.DERIVED)
    gate = partial(_gate, phase, loads, tools) if loads else None
    traits = Traits(
        needs={None: Needs.READING, Each.TRAY: Needs.TRAYS, Each.RACK: Needs.DOMAIN}[loads],
        profiles=chosen,
        passes=passes or _PASSES[each],
        requires=requires,
        tools=tools,
        limits=limits,
    )
    if gate:
        traits["gate"] = gate
    if lacks:
        traits["lacks"] = lacks

    def decorate(function: Function) -> Check:
        declared = Declared(name, function, each, unit, bound, isinstance(limit, AtMost), peers, gate)
        words = about or function.__doc__ or name
        # Only a comparison of racks has to wait for the other racks.
        if each is Each.RACK and peers:
            traits["figures"] = [Figure(name, None, declared.rule, peers)]
            return site_check(name, cause, about=words, **traits)(declared.judge_site)
        return domain_check(name, cause, about=words, **traits)(declared.judge_domain)

    return decorate


def _gate(phase: Phase, loads: Each, tools: Sequence[Tool], run: Context, domain: Domain) -> str | None:
    """Why the domain may not be loaded. By the soak, a rack that will not soak has been given back."""
    gate = gates.beyond_scale_up if phase is Phase.SOAK else gates.scale_up if loads is Each.RACK else gates.tray_load
    for program in [tool.program(run.plan.site) for tool in tools] or [""]:
        if reason := gate(run, domain, program):
            return reason
    if loads is Each.RACK and not run.holds(domain):
        return f"{hosts.fold(set(domain.trays) - run.allocated)} could not be allocated"
    return None


_COULD_NOT_START = (126, 127)
_LAUNCH_FAULTS = ("mpi-launch", "container", "tool-missing")
_SOURCE = "The site file"


_PATTERN_SECONDS = 1
"""For one output, and again for each megabyte of it."""
_too_slow: set[str] = set()


def _matches(pattern: str, text: str) -> list[str]:
    """A pattern that has run out of time once is not tried again, since thousands of trays may print the same."""
    if pattern not in _too_slow:
        with suppress(TimeoutError):
            seconds = _PATTERN_SECONDS * (1 + len(text) / 2**20)
            return [match["value"] for match in regex.finditer(pattern, text, regex.M, timeout=seconds)]
    _too_slow.add(pattern)
    raise ValueError("the pattern takes too long to search it; avoid a repeat inside a repeat, such as (.*)+")


def check_of(table: SiteCheck) -> Check:
    def value_in(text: str) -> float | bool:
        if table.pattern is None:
            return True
        if not (found := _matches(table.pattern, text)):
            raise ValueError("nothing matches the pattern")
        values = [value for each in found if (value := number(each)) is not None]
        if len(values) < len(found):
            raise ValueError(f"{next(each for each in found if number(each) is None)!r:.60} is not a number")
        # With a line for each disk or rank, a good one must not hide a bad one.
        return (
            min(values) if table.at_least is not None else max(values) if table.at_most is not None else fmean(values)
        )

    on_rack = table.on == "rack"
    tool = Tool(
        table.name,
        table.command[0],
        table.command[1:],
        value_in,
        seconds=table.seconds,
        in_container=on_rack,
        tasks_per_tray=table.tasks_per_tray,
        with_stderr=True,
    )

    def measure(measuring: Measuring, on: str) -> float | bool:
        try:
            value: float | bool = measuring.run(tool, on)
        except Unmeasured as unmeasured:
            started = not (on_rack and unmeasured.finding.cause in _LAUNCH_FAULTS)
            if table.pattern is None and started and unmeasured.exit_code not in (None, 0, *_COULD_NOT_START):
                failed = replace(unmeasured.finding, status=Status.FAIL, cause=None, part=None)
                raise Unmeasured(replace(failed, metric=f"exit code {unmeasured.exit_code}")) from None
            raise
        return value

    limit: AtLeast | AtMost | None = None
    if table.at_least is not None:
        limit = AtLeast(table.at_least)
    elif table.at_most is not None:
        limit = AtMost(table.at_most)
    declared = check(
        table.name,
        cause=Cause(f"The site's check {table.name} failed", table.action, table.repair, runbook="site-check"),
        tools=[tool],
        each=Each.RACK if on_rack else Each.TRAY,
        loads=Each.RACK if on_rack else None if phase_of(table.name) in READING_PHASES else Each.TRAY,
        unit=table.unit,
        limit=limit,
        within_percent_of_peers=table.within_percent_of_peers,
        profiles=table.profiles,
        about=f"The site's own: {' '.join(table.command)}",
    )(measure)
    from_site = {"source": _SOURCE, "basis": Basis.PUBLISHED}
    return replace(
        declared, limits={name: own and own.model_copy(update=from_site) for name, own in declared.limits.items()}
    )
