"""The soak's first hours, which the racks of a unit spend in one job, so that their uplinks are loaded too.

Each round is a cycle of every rack in it: alltoall, training, and the rack's own readings. A rack that fails drops out.
Where a round goes wrong and names no part, each rack runs the same loads alone. If all pass, the fabric is at fault.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rackcheck.checks.common.collective import Launch, Series, judge, launch, operation_seconds
from rackcheck.checks.common.programs import ALLTOALL_PERF
from rackcheck.checks.scale_out import rack_pairs
from rackcheck.checks.soak import loads
from rackcheck.checks.soak.allocation import gate
from rackcheck.checks.soak.state import STALLS, Soak
from rackcheck.checks.training import launch as training
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import SOAK_LOAD, WRONG_VALUES, Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain, by_unit
from rackcheck.model.site import FABRIC
from rackcheck.sdk import gates, spans
from rackcheck.sdk.check import ACCEPTANCE, CheckOutput, Needs, site_check
from rackcheck.sdk.context import NOT_RUN, Context
from rackcheck.sdk.facts import Alert
from rackcheck.sdk.limits import at_most

CHECK = "soak.together"
SHARE_OF_THE_SOAK = 1 / 18
"""Four hours of 72."""
_MOST_RACKS = 32
"""In one job. Whatever ends it costs all of them that round."""


@dataclass(frozen=True)
class Group:
    unit: str
    """Racks that are alone in their units are grouped under the fabric's name."""
    domains: tuple[Domain, ...]

    def step_id(self, cycle: int, load: str) -> str:
        return f"{self.unit}/soak-{cycle}-{self.domains[0].name}-{load}"


@dataclass(frozen=True)
class Joint:
    soaks: Mapping[Domain, Soak] = field(default_factory=dict)
    """Of each rack that has taken part."""
    members: tuple[Domain, ...] = ()
    """Those that go on to the next round."""
    last_members: tuple[Domain, ...] = ()
    """Those of the last clean round."""
    rounds: int = 0
    seconds: float = 0
    stalls: int = 0
    faults: tuple[Finding, ...] = ()
    """The fabric's."""


def _groups(run: Context) -> list[Group]:
    """They follow from the plan alone, so that a resumed run finds the same ones."""
    checks = run.plan.scope.checks
    if CHECK not in checks or SOAK_LOAD not in checks or not spans.tests_between_racks(run):
        return []
    units = by_unit(run.loading(Phase.SOAK))
    pools = {unit: members for unit, members in units.items() if len(members) > 1}
    pools[FABRIC] = [*pools.get(FABRIC, ()), *(members[0] for members in units.values() if len(members) == 1)]
    most, groups = min(run.plan.site.soak.max_burning_racks or _MOST_RACKS, _MOST_RACKS), []
    for unit, members in pools.items():
        count = math.ceil(len(members) / most)
        groups += [Group(unit, tuple(members[first::count])) for first in range(count)]
    return [group for group in groups if len(group.domains) > 1]


def soak_of(run: Context, domain: Domain) -> Soak | None:
    """A rack's soak at the end of its hours with other racks, if it had any."""
    group = next((group for group in _groups(run) if domain in group.domains), None)
    return _joint(run, group).soaks.get(domain) if group else None


def _hours_due(run: Context, group: Group) -> float:
    """A fault of the fabric is looked for again for as long as a rack's would be."""
    owed = [each.needs.soak_hours for each in run.plan.earlier.failures if each.check == CHECK and each.stands]
    return min(max([SHARE_OF_THE_SOAK * run.plan.soak_hours, *owed]), *map(run.soak_hours, group.domains))


def _joint(run: Context, group: Group) -> Joint:
    # The steps are the racks' own soak, whichever check asks for them.
    run = replace(run, check=run.registry.checks[SOAK_LOAD])

    def fold() -> Joint:
        return run.fold(
            ("together so far", group),
            begin=lambda: Joint(members=group.domains),
            advance=lambda joint: _round(run, group, joint),
            is_done=lambda joint: len(joint.members) < 2 or joint.seconds >= 3600 * _hours_due(run, group),
        )

    return run.remember(("together", group), fold, cite=True)


def _is_fit(run: Context, domain: Domain, cycle: int) -> bool:
    """A rack with a known fault would only slow the others. One that has gone on alone does not come back."""
    own_first_steps = (f"{domain.name}/soak-memory", f"{domain.name}/soak-{cycle}-all_reduce")
    return not (
        any(map(run.evidence.attempts, own_first_steps))
        or gate(run, domain)
        or gates.scale_out(run, domain, ALLTOALL_PERF.program(run.plan.site))
        or rack_pairs.has_a_bad_rail(run, domain)
        or run.known_faults(domain, rack_pairs.KNOWN_FAULTS)
        or not loads.trains(run, domain)
    )


def _taking_part(run: Context, step_id: str, candidates: Iterable[Domain], cycle: int) -> list[Domain]:
    """Those of the stored step, or else those that are fit now."""
    stored = [each for each in run.evidence.attempts(step_id) if not run.is_retried(each)]
    if stored:
        ran_on = dict.fromkeys(run.plan.domain_of[tray] for tray in stored[0].step.hosts)
        return list(ran_on) if set(ran_on).issubset(candidates) else []
    ready = []
    for domain in (each for each in candidates if _is_fit(run, each, cycle)):
        with run.behind_gate(None):
            loads.hold_if_rebooted(run, domain, step_id)
            ready += [] if run.gate_reason not in (None, NOT_RUN) else [domain]
    return ready


def _begin(run: Context, step_id: str, members: Sequence[Domain]) -> dict[Domain, Soak]:
    soaks = {}
    for domain in members:
        with run.behind_gate(None):
            soak = loads.begin(run, domain)
            if run.evidence.attempts(step_id) or not run.gate_reason:
                soaks[domain] = soak
    return soaks


def _round(run: Context, group: Group, before: Joint) -> Joint:
    cycle, misses = before.rounds + 1, run.misses

    def is_waiting() -> bool:
        return run.misses != misses and not run.dry_run

    first_step, last_step = group.step_id(cycle, "alltoall"), group.step_id(cycle, "training")
    members = _taking_part(run, first_step, before.members, cycle)
    begun = before.soaks or (_begin(run, first_step, members) if len(members) > 1 else {})
    members = [domain for domain in members if domain in begun]
    if is_waiting():
        return replace(before, soaks=begun)
    if len(members) < 2:
        return replace(before, members=())
    soaks = {domain: replace(begun[domain], cycles=cycle, joint_cycles=cycle) for domain in members}
    trouble, stalls, seconds = _alltoall(run, first_step, soaks)
    if not is_waiting() and (run.dry_run or not trouble):
        trouble, trained_s = _train(run, last_step, soaks, cycle)
        seconds += trained_s
    if not is_waiting():
        soaks = _each(run, soaks, lambda domain, soak: loads.read_after(run, domain, soak, first_step))
    trouble = [] if run.dry_run else _lay_on_racks(run, soaks, trouble)
    hours = max(soak.hours for soak in soaks.values())
    if trouble and not is_waiting() and not any(_has_failed(soaks[each], begun[each]) for each in members):
        soaks = _each(run, soaks, lambda domain, soak: _alone(run, domain, soak))
    after = replace(before, soaks={**begun, **soaks}, rounds=cycle)
    if is_waiting():
        return after
    healthy = tuple(domain for domain in members if not _has_failed(soaks[domain], begun[domain]))
    if trouble and len(healthy) == len(members):
        return replace(after, members=(), faults=tuple(_of_the_fabric(each, members, hours) for each in trouble))
    if trouble or len(healthy) < len(members):
        return replace(after, members=healthy)
    return replace(
        after, members=healthy, last_members=healthy, seconds=before.seconds + seconds, stalls=before.stalls + stalls
    )


def _each(run: Context, soaks: Mapping[Domain, Soak], advance: Callable[[Domain, Soak], Soak]) -> dict[Domain, Soak]:
    """A gate that one rack closes is its own."""
    advanced = {}
    for domain, soak in soaks.items():
        with run.behind_gate(None):
            advanced[domain] = advance(domain, soak)
    return advanced


def _has_failed(now: Soak, before: Soak) -> bool:
    def count(soak: Soak) -> int:
        return len(soak.stalls) + sum(not each.status.good for each in soak.faults)

    return now.is_ended or count(now) > count(before)


def _alltoall(run: Context, step_id: str, soaks: dict[Domain, Soak]) -> tuple[list[Finding], int, float]:
    """What went wrong, the stalls, and the time that counts. It adds that time to each soak."""
    members, test = list(soaks), rack_pairs.ALLTOALL
    trays, where = tuple(tray for domain in members for tray in run.trays_of(domain)), spans.name_of(members)
    operations = math.ceil(loads.seconds_of_each(run, members[0])[0] / operation_seconds(run, test))
    measured = launch(run, step_id, test, trays, cycles=max(operations, 2))
    for domain, soak in soaks.items():
        soaks[domain] = loads.after_step(run, soak, step_id)
    # A fabric that is known to be slow needs no second failure, which would cost every rack a soak.
    is_slow = any(
        each.status in (Status.FAIL, Status.WAIVED) for each in run.findings[""] if each.phase is not Phase.SOAK
    )
    limit = None if is_slow else rack_pairs.limit_for(run, test, trays)
    if (proven := measured.proven) is None:
        return [judge(Series(test, trays, (measured,)), where, limit)], 0, 0
    timing = proven.timing
    rate = judge(Series(test, trays, (Launch(proven=replace(proven, busbw=timing.busbw_by_time)),)), where, limit)
    lost = at_most(round(100 * timing.stalled_s / timing.loaded_s, 1), run.plan.limit(STALLS), where, "")
    if lost.status is Status.FAIL and timing.stalls > 1:
        message = f"alltoall stalled {timing.stalls:,} times, which cost {lost.value:g}% of its time"
        return [replace(lost, message=message)], timing.stalls, 0
    if not rate.status.good:
        return [replace(rate, weight=0, path=None, cause="fabric-slow")], timing.stalls, 0
    for domain, soak in soaks.items():
        soaks[domain] = replace(soak, seconds=soak.seconds + timing.loaded_s, joint_s=soak.joint_s + timing.loaded_s)
    return [], timing.stalls, timing.loaded_s


def _train(run: Context, step_id: str, soaks: dict[Domain, Soak], cycle: int) -> tuple[list[Finding], float]:
    """What went wrong, and the time that counts. It adds that time to each soak."""
    members = _taking_part(run, step_id, soaks, cycle)
    if len(members) < 2:
        return [], 0
    launched = training.launch(run, step_id, members, loads.seconds_of_each(run, members[0])[1])
    trained_on = set(training.trays_of(run, members))
    for domain in members:
        soak = loads.after_step(run, soaks[domain], step_id)
        # A tray that sat out, because another rack is a tray short, must still have all its own hours.
        if launched.trained and trained_on.issuperset(run.trays_of(domain)):
            soak = loads.after_training(run, domain, soak, launched)
            seconds = launched.checked_s
            soak = replace(soak, combined_s=soak.combined_s + seconds, joint_s=soak.joint_s + seconds)
        soaks[domain] = soak
    return list(launched.faults), launched.checked_s


def _lay_on_racks(run: Context, soaks: dict[Domain, Soak], trouble: Iterable[Finding]) -> list[Finding]:
    """Adds each fault that names a part, or that says nothing of the hardware, to its racks. It gives the others."""
    unexplained = []
    for fault in trouble:
        named = run.plan.domain_of.get(host_of(fault.part or fault.where))
        if fault.status is Status.SKIPPED or (fault.cause == "interrupted" and not named):
            for domain, soak in soaks.items():
                soaks[domain] = soak.with_faults(run, [replace(fault, where=domain.name)], SOAK_LOAD, ends=True)
        elif named in soaks and fault.cause != "network-path":
            own = replace(fault, where=fault.part or fault.where)
            soaks[named] = soaks[named].with_faults(run, [own], SOAK_LOAD, ends=True)
        else:
            unexplained.append(fault)
    return unexplained


def _alone(run: Context, domain: Domain, soak: Soak) -> Soak:
    misses = run.misses
    soak = loads.named_collective(run, domain, soak, "scale-up.alltoall", f"{domain.name}/soak-{soak.cycles}-alone")
    for load in (loads.nic_ring, loads.train):
        if run.misses == misses and not soak.is_ended:
            soak = load(run, domain, soak)
    return soak


def _of_the_fabric(fault: Finding, members: Sequence[Domain], hours: float) -> Finding:
    """An error of the set-up keeps its cause."""
    message = f"{fault.message}, {hours:.3g} h into the soak; each of its racks runs the same loads well alone"
    units = "+".join(dict.fromkeys(domain.unit for domain in members))
    placed = replace(fault, where=spans.name_of(members), part=units, racks=(), soak_hours=hours, message=message)
    if fault.cause in (None, "hang", "network-path", WRONG_VALUES):
        return replace(placed, status=Status.FAIL, cause="uplink-flap")
    return placed


@site_check(CHECK, "uplink-flap", needs=Needs.DOMAIN, profiles=ACCEPTANCE, optional=True, limits={STALLS: None})
def together(run: Context) -> CheckOutput:
    """The racks of a unit spend the soak's first hours in one job, on alltoall and training across their uplinks."""
    tested = set[Domain]()
    for group in _groups(run):
        misses = run.misses
        joint = _joint(run, group)
        yield from joint.faults
        yield from (Alert(each) for soak in joint.soaks.values() for each in soak.alerts())
        where, hours = spans.name_of(joint.last_members or group.domains), joint.seconds / 3600
        if joint.faults:
            tested.update(joint.soaks)
        elif run.misses != misses or any(_was_cut_short(soak) for soak in joint.soaks.values()):
            tested.update(group.domains)
            yield Finding(Status.SKIPPED, where, "the racks' hours together have not ended", racks=())
        elif hours >= _hours_due(run, group):
            tested.update(joint.last_members)
            message = f"{len(joint.last_members)} racks ran alltoall and training together for {hours:.2f} h"
            if joint.stalls:
                yield Finding(Status.WARN, where, f"{message}, with {joint.stalls:,} stalls", racks=())
            else:
                yield Finding(Status.PASS, where, message, round(hours, 3), unit="h", racks=())
    alone = [domain for domain in run.loading(Phase.SOAK) if domain not in tested and not gate(run, domain)]
    if alone and SOAK_LOAD in run.plan.scope.checks:
        reason = "that takes two healthy racks that train, in the same run and within soak.max_burning_racks"
        yield Untested("the uplinks under hours of load", reason, tuple(rack for each in alone for rack in each.racks))


def _was_cut_short(soak: Soak) -> bool:
    return any(each.cause == "interrupted" for each in soak.faults)
