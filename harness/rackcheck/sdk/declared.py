"""The `check` decorator, and the site file's [[checks]] tables, which use it. All else follows from a declaration."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import regex

from rackcheck.model import hosts
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import Basis, Finding, Phase, Status, phase_of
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
from rackcheck.sdk.judging import Declared, Each, Function, Measuring, Unmeasured, Value
from rackcheck.sdk.spans import Span
from rackcheck.tools import training_logs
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
    span: Span | None = None,
) -> Callable[[Function], Check]:
    """Declares a check from a function that gives the value of a tray, of each of its GPUs or NICs, or of a rack.

    The value is a number, or True or False for a check with no limit. Every place that `each` names is due, and one
    with no value is an error. `loads` is None for a check that only reads, `Each.TRAY` for one that loads each tray
    alone, and `Each.RACK` for one MPI job on the rack. With a `span`, that job runs on each pair of racks, each unit
    or the site, and its result is the fabric's.
    """
    phase, each, loads = phase_of(check_name(name)), Each(each), Each(loads) if loads else None
    if (each is Each.RACK) != (loads is Each.RACK) or loads in (Each.GPU, Each.NIC):
        raise ValueError(f"{name}: `loads` is None or Each.TRAY, or else both it and `each` are Each.RACK")
    if span and loads is not Each.RACK:
        raise ValueError(f"{name}: `span` is for one job on whole racks, so `each` and `loads` are Each.RACK")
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
        is_floor = key == name and isinstance(limit, AtLeast)
        limits[key] = Limit(unit=its_unit, fail=value, source=source, basis=basis, is_floor=is_floor)
        return key

    bound = declare(name, limit.limit, unit, limit.source, limit.basis) if limit else None
    peers = declare(f"{name}.peers", within_percent_of_peers, "%", _OWN, Basis.DERIVED)
    gate = partial(_gate, phase, loads, tools, span) if loads else None
    traits = Traits(
        needs={None: Needs.READING, Each.TRAY: Needs.TRAYS, Each.RACK: Needs.DOMAIN}[loads],
        profiles=chosen,
        passes=passes or _PASSES[each],
        requires=requires,
        tools=tools,
        limits=limits,
        among_trays=bool(peers) and each is not Each.RACK,
    )
    if span:
        traits["optional"] = True
    elif gate:
        traits["gate"] = gate
    if lacks:
        traits["lacks"] = lacks

    def decorate(function: Function) -> Check:
        declared = Declared(name, function, each, unit, bound, isinstance(limit, AtMost), peers, gate, span)
        words = about or function.__doc__ or name
        # Only a comparison of racks has to wait for the other racks.
        if span:
            return site_check(name, cause, about=words, **traits)(declared.judge_spans)
        if each is Each.RACK and peers:
            traits["figures"] = [Figure(name, None, declared.rule, peers)]
            return site_check(name, cause, about=words, **traits)(declared.judge_site)
        return domain_check(name, cause, about=words, **traits)(declared.judge_domain)

    return decorate


def _gate(
    phase: Phase, loads: Each, tools: Sequence[Tool], span: Span | None, run: Context, domain: Domain
) -> str | None:
    """Why the domain may not be loaded. By the soak, a rack that will not soak has been given back."""
    gate = gates.beyond_scale_up if phase is Phase.SOAK else gates.scale_up if loads is Each.RACK else gates.tray_load
    if span:
        gate = gates.scale_out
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


def _unit_of(table: SiteCheck) -> str:
    """Without a pattern, a training job's floor is in TFLOP/s a GPU. Its other limits are on the time of a step."""
    if table.pattern or (table.at_least, table.at_most, table.within_percent_of_peers) == (None, None, None):
        return ""
    return "s" if table.at_least is None else "TFLOP/s"


def _figure_of(table: SiteCheck, log: training_logs.TrainingLog) -> Value:
    if not (unit := _unit_of(table)):
        return Finding(Status.PASS, "", log.in_words) if log.steps else True
    if (figure := log.step_s if unit == "s" else log.tflop_s) is None:
        raise ValueError(f"its steps give no figure in {unit}")
    return figure


def check_of(table: SiteCheck) -> Check:
    def value_in(text: str) -> Value:
        log = training_logs.parse(text)
        if log.nan:
            return Finding(Status.FAIL, "", log.problems[0].message, cause="training-nan")
        if table.kind and log.problems:
            raise ValueError("it logged no step of Megatron, NeMo or torchtitan")
        if table.pattern is None:
            return _figure_of(table, log)
        if not (found := _matches(table.pattern, text)):
            raise ValueError("nothing matches the pattern")
        values = [value for each in found if (value := number(each)) is not None]
        if len(values) < len(found):
            raise ValueError(f"{next(each for each in found if number(each) is None)!r:.60} is not a number")
        # With a line for each disk or rank, a good one must not hide a bad one.
        return (
            min(values) if table.at_least is not None else max(values) if table.at_most is not None else fmean(values)
        )

    on_rack = table.on != "tray"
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

    def measure(measuring: Measuring, on: str) -> Value:
        try:
            value: Value = measuring.run(tool, on)
        except Unmeasured as unmeasured:
            started = not (on_rack and unmeasured.finding.cause in _LAUNCH_FAULTS)
            if (
                table.pattern is None
                and not table.kind
                and started
                and unmeasured.exit_code not in (None, 0, *_COULD_NOT_START)
            ):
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
        unit=table.unit or _unit_of(table),
        limit=limit,
        within_percent_of_peers=table.within_percent_of_peers,
        profiles=table.profiles,
        span=None if table.on in ("tray", "rack") else Span(table.on),
        about=f"The site's own: {' '.join(table.command)}",
    )(measure)
    from_site = {"source": _SOURCE, "basis": Basis.PUBLISHED}
    return replace(
        declared, limits={name: own and own.model_copy(update=from_site) for name, own in declared.limits.items()}
    )
