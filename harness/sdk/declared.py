"""The `check` decorator: a function gives the values, and everything else follows from its declaration."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from harness.model import hosts
from harness.model.criteria import Limit
from harness.model.finding import Basis, Phase, phase_of
from harness.model.plan import Domain
from harness.model.profile import Profile
from harness.model.site_check import check_name
from harness.sdk import gates
from harness.sdk.cause import Cause
from harness.sdk.check import EVERY, WITH_SLURM, Check, Figure, Lacks, Needs, Requires, Traits, domain_check, site_check
from harness.sdk.context import Context
from harness.sdk.judging import Declared, Each, Function
from harness.sdk.tool import Tool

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
