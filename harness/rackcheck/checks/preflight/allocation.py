"""Which trays the scheduler will give the run, and taking them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from rackcheck.checks.common.programs import IDENTITY
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Phase, Status, phase_of
from rackcheck.model.plan import Domain, by_unit
from rackcheck.model.site import FABRIC
from rackcheck.model.step import JOB, Command, Record, StepKind
from rackcheck.schedulers import scheduler_of
from rackcheck.schedulers.interface import HeldJob, JobLimits, Listing, Query, TrayState
from rackcheck.sdk.check import ACCEPTANCE, NIGHTLY, WITH_SLURM, CheckOutput, CheckStage, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.facts import Allocated, Busy, Drained
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import Readings, T, read
from rackcheck.tools.slurm import DEFAULT_MAX_STEPS

LATE = "inventory.allocation"
_HOURS_BEFORE_SOAK = 4
"""Asked of Slurm for everything but the soak, with room for hangs and follow-up tests."""
_SOAK_MARGIN = 1.25
_SHORTENED_BY_MINUTES = 10
"""A job that has this much less time left than was asked for has been shortened, and has not just begun late."""
_JOB_LIMITS = "preflight.job-limits"
_STEPS_BEFORE_SOAK, _STEPS_AN_HOUR = 200, 13
"""For one rack, if its readings are steps too. They leave room for follow-up tests."""


def _ask(run: Context, query: Query[T], scope: str = "slurm") -> Readings[T]:
    """A query of the scheduler. Each visit asks again."""
    command = Command(query.argv, run.plan.criteria.method.reading_seconds)
    record = run.need(f"{scope}/{query.name}-{run.evidence.visit.number}", StepKind.LOGIN, (JOB,), command)
    readings: Readings[T] = Readings()
    if record:
        parsed, cause = run.evidence.parsed(record, query.parse)[JOB], scheduler_of(run.plan.site).code
        readings.take(JOB, query.program or query.argv[0], parsed, cause=cause)
    else:
        readings.gaps.append(run.skipped(JOB))
    return readings


def _for_every_domain(run: Context, findings: list[Finding]) -> Iterator[Finding]:
    part = scheduler_of(run.plan.site).code
    for domain in run.plan.domains:
        yield from (Finding(f.status, domain.name, f.message, cause=f.cause, part=part) for f in findings)


def _trays(run: Context) -> tuple[str, ...]:
    return tuple(tray for domain in (*run.plan.domains, *run.plan.partners) for tray in domain.trays)


def _listing(run: Context) -> Readings[Listing]:
    return _ask(run, scheduler_of(run.plan.site).list_trays(_trays(run), for_run=True))


def _free(run: Context) -> set[str]:
    if run.dry_run:
        return set(_trays(run))
    listed = _listing(run).values.get(JOB, Listing()).trays
    if job := run.evidence.visit.job:
        mine = _ask(run, scheduler_of(run.plan.site).held_job(job)).values.get(JOB, HeldJob())
        return {tray for tray in mine.trays if tray in listed and listed[tray].state is TrayState.BUSY}
    return {tray for tray, own in listed.items() if own.state is TrayState.FREE}


@site_check(
    "preflight.nodes", "slurm-node", passes="trays are usable in the scheduler", profiles=WITH_SLURM, never_skipped=True
)
def nodes(run: Context) -> CheckOutput:
    """Every tray is known to the scheduler and free, or in the allocation that the user holds."""
    scheduler, listing, free = scheduler_of(run.plan.site), _listing(run), _free(run)
    yield from _for_every_domain(run, listing.gaps)
    if listing.gaps:
        return
    job, in_service = run.evidence.visit.job, run.plan.policy.in_service
    for domain in (*run.plan.domains, *run.plan.partners):
        # On a later visit it may have nothing left to do. Whatever it has is reported as skipped.
        carried = all(run.carries(domain, phase) for phase in Phase)
        spare = in_service or run.evidence.visit.number > 1 or carried
        racks = None if domain in run.plan.domains else ()
        for tray in domain.trays:
            listed = listing.values[JOB].trays.get(tray)
            if tray in free:
                if racks is None:
                    yield (passed(tray))
            elif listed is None:
                message = f"not a node of {scheduler.pool}; check the site's node list"
                yield Finding(Status.ERROR, tray, message, cause=f"{scheduler.code}-node", racks=racks)
            elif listed.state is TrayState.BUSY and spare:
                yield from (Busy((tray,)), passed(tray))
            elif listed.state is TrayState.DRAINED and in_service:
                yield Drained(tray, listed.reason or listed.words)
                yield Finding(Status.WARN, tray, f"{listed.words} in {scheduler.name}", cause="known-issue")
            else:
                outside = job and listed.state in (TrayState.BUSY, TrayState.FREE)
                state = f"not in job {job}" if outside else f"{listed.words} in {scheduler.name}"
                cause = "unreachable" if listed.state is TrayState.DEAD else f"{scheduler.code}-node"
                message = f"{state} ({listed.reason})" if listed.reason else state
                yield Finding(Status.ERROR, tray, message, cause=cause, racks=racks)


def drained_meanwhile(run: Context, domain: Domain) -> Iterator[Finding]:
    """The trays that the site's own health checks, or its staff, have taken out of service while the run held them."""
    scheduler = scheduler_of(run.plan.site)
    listing = _ask(run, scheduler.list_trays(run.trays_of(domain), for_run=True), domain.name)
    yield from (replace(gap, where=domain.name) for gap in listing.gaps)
    for tray, listed in listing.values.get(JOB, Listing()).trays.items():
        if listed.state is TrayState.DRAINED:
            message = f"after the load, it is {listed.words} in {scheduler.name} ({listed.reason or 'with no reason'})"
            yield Finding(Status.ERROR, tray, message, cause=f"{scheduler.code}-node")


def _wanted_seconds(run: Context) -> float:
    if run.plan.policy.has_time_budget:
        return 60 * run.plan.site.nightly.budget_minutes + 2 * run.plan.criteria.method.collective_seconds
    # In a retest too, since a new tray shows only once the trays are read. The job ends when the run does.
    soak = run.plan.soak_hours * _SOAK_MARGIN if any(name.startswith("soak.") for name in run.plan.scope.checks) else 0
    turns = len(run.plan.domains) / (run.plan.site.soak.max_burning_racks or len(run.plan.domains))
    return 3600 * (_HOURS_BEFORE_SOAK + soak * max(turns, 1))


def _time_limits(run: Context) -> dict[str, float]:
    """The seconds that each of the scheduler's limits leaves. One that cannot be read is left to it to enforce."""
    queries = scheduler_of(run.plan.site).time_limits(run.evidence.visit)
    return {
        name: left.seconds
        for name, query in queries.items()
        for left in _ask(run, query).values.values()
        if left.seconds is not None
    }


@site_check("preflight.time-limit", "time-limit", profiles=WITH_SLURM, optional=True)
def time_limit(run: Context) -> CheckOutput:
    """The partition's time limit and the reservation's end leave room for the soak."""
    for name, seconds in _time_limits(run).items():
        yield from _if_too_short(run, name, seconds)


def _if_too_short(run: Context, name: str, seconds: float) -> Iterator[Finding]:
    hours = max(run.soak_hours(domain) for domain in run.plan.domains)
    if hours and Phase.SOAK in run.plan.scope.phases and seconds < 3600 * (hours + 1):
        message = (
            f"{name} leaves {max(seconds, 0) / 3600:.1f} h, and the soak alone takes {hours:g} h; "
            "when the allocation ends, go on with rackcheck resume"
        )
        yield from _for_every_domain(run, [Finding(Status.WARN, JOB, message, cause="time-limit")])


def _job_limits(run: Context) -> JobLimits:
    """Limits that cannot be read are taken to be Slurm's defaults, under which racks can share a job."""
    query = scheduler_of(run.plan.site).job_limits()
    if query is None or _JOB_LIMITS not in run.plan.scope.checks or Phase.SOAK not in run.plan.scope.phases:
        return JobLimits()
    return _ask(run, query).values.get(JOB, JobLimits(max_steps=DEFAULT_MAX_STEPS))


def _soak_steps(run: Context, domain: Domain) -> int:
    return math.ceil(_STEPS_AN_HOUR * run.soak_hours(domain))


@site_check(_JOB_LIMITS, "time-limit", profiles=ACCEPTANCE, optional=True)
def job_limits(run: Context) -> CheckOutput:
    """Slurm's MaxStepCount leaves room for one rack's soak. Its settings decide whether racks soak in one job."""
    most, steps = _job_limits(run).max_steps, max(_soak_steps(run, domain) for domain in run.plan.domains)
    if most is not None and most < steps:
        message = (
            f"MaxStepCount is {most}, and one rack's soak takes about {steps} steps; "
            "when they run out, go on with rackcheck resume"
        )
        yield from _for_every_domain(run, [Finding(Status.WARN, JOB, message)])


def must_soak_apart(run: Context, soaking: list[Domain]) -> bool:
    """Whether sharing a job would let one rack stop another.

    Where they can, the racks keep their job, since another user's could take a rack between two jobs.
    """
    limits, held = _job_limits(run), {run.plan.domain_of[tray] for tray in run.allocated}
    steps = _STEPS_BEFORE_SOAK * len(held) + sum(_soak_steps(run, domain) for domain in soaking)
    is_tied = limits.rests_on_one_tray or steps > (limits.max_steps or steps)
    return is_tied and not run.evidence.visit.job and not (len(held) == 1 and limits.rests_on_one_tray)


def soak_apart(run: Context, soaking: list[Domain]) -> list[Finding]:
    """Gives each domain a job of its own, and gives an error for each that was refused one."""
    if give_back(run, "slurm/release-to-part", _trays(run)) is None:
        return []
    scheduler, visit, refusals = scheduler_of(run.plan.site), run.evidence.visit.number, []
    command = scheduler.take(_minutes_to_ask(run), run.plan.site.slurm.wait_seconds)
    for domain in soaking:
        trays = tuple(tray for tray in domain.trays if tray in run.allocated)
        record = run.need(f"{domain.name}/allocate-soak-{visit}", StepKind.ALLOCATE, trays, command)
        if record and (refusal := run.evidence.parsed(record, str)[JOB].exit_error):
            message = f"{scheduler.name} did not give it a job of its own for the soak: {refusal}"
            refusals.append(Finding(Status.ERROR, domain.name, message, cause=scheduler.code))
    return refusals


def _age(run: Context, name: str) -> timedelta | None:
    tested = run.plan.earlier.last_tested.get(name)
    return run.plan.scope.started - tested if tested else None


def _is_overdue(run: Context, domain: Domain) -> bool:
    # A rack that was never loaded has been waiting since the site's first run.
    age = _age(run, domain.name) or _age(run, FABRIC)
    return age is not None and age > timedelta(days=run.plan.site.nightly.overdue_days)


def _to_load(run: Context) -> list[Domain]:
    """The tests between racks pair a rack with others, and load whole units, so they take every rack."""
    plan = run.plan
    own = (phase_of(each.name) for each in plan.site.checks if each.on not in ("tray", "rack"))
    if any(run.loading(phase) and phase in plan.scope.phases for phase in (Phase.SCALE_OUT, Phase.TRAINING, *own)):
        return [*plan.domains, *plan.partners]
    return [domain for domain in plan.domains if not all(run.carries(domain, phase) for phase in plan.scope.phases)]


def _left_alone(run: Context) -> set[str]:
    """The trays of a retest that it only reads, where they can be read without an allocation."""
    if run.retest is None or LATE not in run.plan.scope.checks or run.evidence.visit.job:
        return set()
    idle = [domain for domain in run.plan.domains if domain not in _to_load(run)]
    label, by_ssh = f"-unallocated-{run.evidence.visit.number}", scheduler_of(run.plan.site).reads_unallocated
    readable = [domain for domain in idle if by_ssh and (not read(run, IDENTITY, domain, label).gaps or run.dry_run)]
    unused = [domain for domain in run.plan.partners if domain not in _to_load(run)]
    return {tray for domain in (*readable, *unused) for tray in domain.trays}


def give_back(run: Context, name: str, trays: Iterable[str]) -> Record | None:
    """An allocation that the user holds is theirs to keep. If this fails, the trays go back when the run ends."""
    if run.evidence.visit.job:
        return None
    command = Command((), run.plan.criteria.method.reading_seconds)
    held = tuple(each for each in trays if each in run.allocated)
    return run.need(f"{name}-{run.evidence.visit.number}", StepKind.RELEASE, held, command)


def _in_turn(run: Context, oldest_first: list[Domain], free: set[str]) -> list[Domain]:
    """An idle rack that owes a test goes first. Then each unit has one idle rack before any has two."""
    owing = {each.part for each in run.plan.earlier.owed}
    idle = [domain for domain in oldest_first if free.issuperset(domain.trays)]
    first = [domain for domain in idle if owing.intersection(domain.racks)]
    first += [members[0] for members in by_unit(idle).values()] if len(by_unit(idle)) > 1 else []
    return list(dict.fromkeys((*first, *oldest_first)))


def _requests(run: Context, free: set[str]) -> Iterator[tuple[str, tuple[str, ...], bool, float]]:
    """The name and trays of each allocation, whether it is for an overdue rack, and how long to wait for it."""
    wait_s, night = run.plan.site.slurm.wait_seconds, run.plan.site.nightly
    if not run.plan.policy.in_service:
        yield "allocate", tuple(tray for tray in _trays(run) if tray in free - _left_alone(run)), False, wait_s
        return
    turn = sorted(run.plan.domains, key=lambda domain: _age(run, domain.name) or timedelta.max, reverse=True)
    turn = [domain for domain in turn if free.intersection(domain.trays) or _is_overdue(run, domain)]
    turn = _in_turn(run, turn, free)[: night.max_racks]
    whole = [domain for domain in turn if free.issuperset(domain.trays)]
    yield "allocate", tuple(tray for domain in whole for tray in domain.trays), False, wait_s
    # Under topology/block, Slurm refuses one job made of parts of several racks.
    for domain in (domain for domain in turn if domain not in whole):
        only_busy = (free | run.busy).issuperset(domain.trays)
        if only_busy and _is_overdue(run, domain) and night.when_overdue != "report":
            yield f"allocate-{domain.name}", domain.trays, True, 30 * night.budget_minutes
        else:
            yield f"allocate-{domain.name}", tuple(tray for tray in domain.trays if tray in free), False, wait_s


@site_check(
    "preflight.allocation",
    "slurm",
    passes="trays are allocated",
    profiles=WITH_SLURM,
    optional=True,
    never_skipped=True,
)
def allocation(run: Context) -> CheckOutput:
    """The scheduler grants the usable trays as one allocation, in which every test is a step."""
    misses, requests = run.misses, list(_requests(run, _free(run)))
    if run.retest and run.misses != misses and run.wanted and not run.dry_run:
        return _for_every_domain(run, [run.skipped(JOB)])
    return _allocate(run, requests)


@site_check(
    LATE,
    "slurm",
    passes="trays are allocated",
    profiles=WITH_SLURM,
    optional=True,
    stage=CheckStage.AFTER_READINGS,
    never_skipped=True,
    of_every_visit=True,
)
def late_allocation(run: Context) -> CheckOutput:
    """A retest takes a rack that it meant only to read, if a part in it has changed."""
    free = _free(run) if run.retest else set()
    due = {tray for domain in _to_load(run) for tray in domain.trays if tray in free}
    if due <= run.allocated or any(
        f.check == "preflight.allocation" and not f.status.good for own in run.findings.values() for f in own
    ):
        return ()
    # One step cannot span two jobs, so the trays that are held are asked for again with the rest.
    give_back(run, "slurm/release-to-add", _trays(run))
    trays = tuple(tray for tray in _trays(run) if tray in due or tray in run.allocated)
    return _allocate(run, [("allocate-more", trays, False, run.plan.site.slurm.wait_seconds)])


def _minutes_to_ask(run: Context) -> int:
    return max(math.floor(min([_wanted_seconds(run), *_time_limits(run).values()]) / 60), 1)


def _allocate(run: Context, requests: list[tuple[str, tuple[str, ...], bool, float]]) -> CheckOutput:
    minutes = _minutes_to_ask(run)
    scheduler = scheduler_of(run.plan.site)
    for name, trays, overdue, wait_s in requests:
        command = scheduler.take(minutes, wait_s, overdue)
        record = run.need(f"slurm/{name}-{run.evidence.visit.number}", StepKind.ALLOCATE, trays, command)
        exit_error = run.evidence.parsed(record, str)[JOB].exit_error if record else None
        if run.dry_run or (record and not exit_error):
            said = run.evidence.parsed(record, str)[JOB].value if record else ""
            left_out, seconds = scheduler.left_out(said), scheduler.granted_seconds(said)
            if seconds is not None and seconds < 60 * (minutes - _SHORTENED_BY_MINUTES):
                yield from _if_too_short(run, f"the time that {scheduler.name} granted", seconds)
            granted = tuple(tray for tray in trays if tray not in left_out)
            yield Allocated(granted)
            yield from (passed(tray) for tray in granted if run.plan.domain_of[tray] in run.plan.domains)
            for tray, reason in left_out.items():
                racks = None if run.plan.domain_of[tray] in run.plan.domains else ()
                refusal = Finding(Status.ERROR, tray, reason, cause=f"{scheduler.code}-node", racks=racks)
                yield Busy((tray,)) if run.plan.policy.in_service and scheduler.lost_race(reason) else refusal
        elif run.plan.policy.in_service and record and scheduler.lost_race(str(exit_error)):
            # A user's job got there first.
            yield Busy(trays)
        elif trays:
            gap = (
                Finding(
                    Status.ERROR, JOB, f"{scheduler.name} did not allocate them: {exit_error}", cause=scheduler.code
                )
                if record
                else run.skipped(JOB)
            )
            yield from _for_every_domain(run, [gap])


@site_check("preflight.coverage", "overdue", profiles=NIGHTLY, optional=True)
def coverage(run: Context) -> CheckOutput:
    """A rack that is not loaded tonight is listed with its age, and is a finding once it is overdue."""
    for domain in run.plan.domains:
        if run.holds(domain):
            continue
        age = _age(run, domain.name)
        since = f"last tested whole {age / timedelta(days=1):.1f} days ago" if age is not None else "never tested whole"
        taken = [tray for tray in domain.trays if tray in run.busy or tray in run.known_issues]
        reason = f"{hosts.fold(taken)} busy or drained" if taken else "not its turn tonight"
        yield Untested("whole-rack load tests", f"{reason}; {since}", domain.racks)
        for owed in (each for each in run.plan.earlier.owed if each.part in domain.racks):
            yield Untested(
                owed.what, "it is owed, and the first nightly run that finds the rack idle makes it", domain.racks
            )
        if _is_overdue(run, domain) and not run.known_issues.keys() & set(domain.trays):
            yield Finding(
                Status.ERROR, domain.name, f"{since}; the site allows {run.plan.site.nightly.overdue_days:g} days"
            )
