"""Which trays Slurm will give the run, and taking them."""

import math
from collections.abc import Callable, Iterator
from datetime import timedelta

from harness.checks.check import NIGHTLY, WITH_SLURM, Yield, site_check
from harness.checks.limits import passed
from harness.checks.readings import Readings, T
from harness.checks.run import Run
from harness.model import hosts
from harness.model.exhibits import Untested
from harness.model.finding import Finding, Phase, Status
from harness.model.plan import Domain
from harness.model.site import FABRIC
from harness.model.step import JOB, Command, Via
from harness.tools import slurm

_HOURS_BEFORE_SOAK = 4
"""Asked of Slurm for everything but the soak, with room for hangs and follow-up tests."""
_SOAK_MARGIN = 1.25


def _ask(run: Run, name: str, argv: tuple[str, ...], parse: Callable[[str], T]) -> Readings[T]:
    """A query of Slurm. Each visit asks again."""
    command = Command(argv, run.plan.criteria.method.reading_seconds)
    record = run.need(f"slurm/{name}-{run.evidence.visit.number}", Via.LOGIN, (JOB,), command)
    readings: Readings[T] = Readings()
    if record:
        readings.take(JOB, argv[0], run.evidence.parsed(record, parse)[JOB], cause="slurm")
    else:
        readings.gaps.append(run.skipped(JOB))
    return readings


def _for_every_domain(run: Run, findings: list[Finding]) -> Iterator[Finding]:
    for domain in run.plan.domains:
        yield from (Finding(f.status, domain.name, f.message, cause=f.cause, part="slurm") for f in findings)


def _trays(run: Run) -> tuple[str, ...]:
    return tuple(tray for domain in (*run.plan.domains, *run.plan.partners) for tray in domain.trays)


def _nodes(run: Run) -> Readings[slurm.Nodes]:
    return _ask(run, "nodes", slurm.nodes_argv(_trays(run), run.plan.site.slurm.partition), slurm.parse_nodes)


def _free(run: Run) -> set[str]:
    if run.foreseen:
        return set(_trays(run))
    nodes = _nodes(run).values.get(JOB, slurm.Nodes({})).nodes
    if job := run.evidence.visit.job:
        mine = _ask(run, "job", slurm.job_argv(job), slurm.parse_job).values.get(JOB, slurm.Job())
        return {tray for tray in mine.nodes if tray in nodes and nodes[tray].is_busy and mine.state == "RUNNING"}
    return {tray for tray, node in nodes.items() if node.is_free(bool(run.plan.site.slurm.reservation))}


@site_check("preflight.nodes", "slurm-node", passes="trays are usable in Slurm", profiles=WITH_SLURM)
def nodes(run: Run) -> Yield:
    """Every tray is known to Slurm and free, or in the allocation that the user holds."""
    listed = _nodes(run)
    free = _free(run)
    yield from _for_every_domain(run, listed.gaps)
    if listed.gaps:
        return
    job = run.evidence.visit.job
    for domain in (*run.plan.domains, *run.plan.partners):
        # On a later visit it may have nothing left to do. Whatever it has is reported as skipped.
        spare = run.nightly or run.evidence.visit.number > 1 or all(run.carries(domain, phase) for phase in Phase)
        racks = None if domain in run.plan.domains else ()
        for tray in domain.trays:
            node = listed.values[JOB].nodes.get(tray)
            if tray in free:
                yield from [passed(tray)] if racks is None else []
            elif node is None:
                place = f"partition {run.plan.site.slurm.partition}" if run.plan.site.slurm.partition else "Slurm"
                yield Finding(Status.ERROR, tray, f"not a node of {place}; check the site's node list", racks=racks)
            elif node.is_busy and spare:
                run.busy.add(tray)
                yield passed(tray)
            elif run.nightly and "drain" in node.state:
                run.known_issues[tray] = node.reason or node.state
                yield Finding(Status.WARN, tray, f"{node.state} in Slurm", cause="known-issue")
            else:
                state = (
                    f"not in job {job}" if job and (node.is_busy or node.is_free(True)) else f"{node.state} in Slurm"
                )
                dead = node.state.endswith("*") or node.state == "down"
                message = f"{state} ({node.reason})" if node.reason else state
                yield Finding(Status.ERROR, tray, message, cause="unreachable" if dead else None, racks=racks)


def _wanted_seconds(run: Run) -> float:
    if run.nightly:
        return 60 * run.plan.site.nightly.budget_minutes + 2 * run.plan.criteria.method.collective_seconds
    # In a retest too, since a new tray shows only once the trays are read. The job ends when the run does.
    soak = run.plan.soak_hours * _SOAK_MARGIN if any(name.startswith("soak.") for name in run.plan.scope.checks) else 0
    return 3600 * (_HOURS_BEFORE_SOAK + soak)


def _time_limits(run: Run) -> dict[str, float]:
    """The seconds that each of Slurm's limits leaves. One that cannot be read is left to salloc to enforce."""
    settings, visit = run.plan.site.slurm, run.evidence.visit
    limits: dict[str, float | None] = {}
    if visit.job:
        for job in _ask(run, "job", slurm.job_argv(visit.job), slurm.parse_job).values.values():
            limits[f"job {visit.job}"] = job.seconds_left
    else:
        for limit in _ask(
            run, "partition", slurm.partition_argv(settings.partition), slurm.parse_partition
        ).values.values():
            limits["the partition's time limit"] = limit.seconds
        if name := settings.reservation:
            for end in _ask(run, "reservation", slurm.reservation_argv(name), slurm.parse_reservation).values.values():
                limits[f"reservation {name}"] = (
                    (end.seconds or 0) - visit.started.timestamp() - 2 * settings.wait_seconds
                )
    return {name: seconds for name, seconds in limits.items() if seconds is not None}


@site_check("preflight.time-limit", "time-limit", profiles=WITH_SLURM, optional=True)
def time_limit(run: Run) -> Yield:
    """The partition's time limit and the reservation's end leave room for the soak."""
    hours = max(run.soak_hours(domain) for domain in run.plan.domains)
    for name, seconds in _time_limits(run).items():
        if hours and Phase.SOAK in run.plan.scope.phases and seconds < 3600 * (hours + 1):
            message = (
                f"{name} leaves {max(seconds, 0) / 3600:.1f} h, and the soak alone takes {hours:g} h; "
                "when the allocation ends, go on with rackcheck resume"
            )
            yield from _for_every_domain(run, [Finding(Status.WARN, JOB, message)])


def _age(run: Run, name: str) -> timedelta | None:
    tested = run.plan.earlier.last_tested.get(name)
    return run.plan.scope.started - tested if tested else None


def _is_overdue(run: Run, domain: Domain) -> bool:
    # A rack that was never loaded has been waiting since the site's first run.
    age = _age(run, domain.name) or _age(run, FABRIC)
    return age is not None and age > timedelta(days=run.plan.site.nightly.overdue_days)


def _requests(run: Run, free: set[str]) -> Iterator[tuple[str, tuple[str, ...], tuple[str, ...], float]]:
    """The name, trays, salloc options and patience of each allocation."""
    wait_s, night = run.plan.site.slurm.wait_seconds, run.plan.site.nightly
    if not run.nightly:
        yield "allocate", tuple(tray for tray in _trays(run) if tray in free), (), wait_s
        return
    turn = sorted(run.plan.domains, key=lambda domain: _age(run, domain.name) or timedelta.max, reverse=True)
    turn = [domain for domain in turn if free.intersection(domain.trays) or _is_overdue(run, domain)][: night.max_racks]
    whole = [domain for domain in turn if free.issuperset(domain.trays)]
    yield "allocate", tuple(tray for domain in whole for tray in domain.trays), (), wait_s
    # Under topology/block, Slurm refuses one job made of parts of several racks.
    for domain in (domain for domain in turn if domain not in whole):
        only_busy = (free | run.busy).issuperset(domain.trays)
        if only_busy and _is_overdue(run, domain) and night.when_overdue != "report":
            option = "--nice=10000" if night.when_overdue == "queue" else f"--reservation={night.reservation}"
            yield f"allocate-{domain.name}", domain.trays, (option,), 30 * night.budget_minutes
        else:
            yield f"allocate-{domain.name}", tuple(tray for tray in domain.trays if tray in free), (), wait_s


@site_check("preflight.allocation", "slurm", passes="trays are allocated", profiles=WITH_SLURM, optional=True)
def allocation(run: Run) -> Yield:
    """Slurm grants the usable trays as one allocation, in which every test is a step."""
    free = _free(run)
    minutes = math.floor(min([_wanted_seconds(run), *_time_limits(run).values()]) / 60)
    for name, trays, options, wait_s in _requests(run, free):
        command = Command((f"--time={max(minutes, 1)}", *options), wait_s)
        record = run.need(f"slurm/{name}-{run.evidence.visit.number}", Via.ALLOCATE, trays, command)
        trouble = run.evidence.parsed(record, str)[JOB].trouble if record else None
        if run.foreseen or (record and not trouble):
            run.held.update(trays)
            yield from (passed(tray) for tray in trays if run.plan.domain_of[tray] in run.plan.domains)
        elif run.nightly and record and "busy" in str(trouble):
            # A user's job got there first.
            run.busy.update(trays)
        elif trays:
            gap = Finding(Status.ERROR, JOB, f"salloc: {trouble}") if record else run.skipped(JOB)
            yield from _for_every_domain(run, [gap])


@site_check("preflight.coverage", "overdue", profiles=NIGHTLY, optional=True)
def coverage(run: Run) -> Yield:
    """A rack that is not loaded tonight is listed with its age, and is a finding once it is overdue."""
    for domain in run.plan.domains:
        if run.holds(domain):
            continue
        age = _age(run, domain.name)
        since = f"last tested whole {age / timedelta(days=1):.1f} days ago" if age is not None else "never tested whole"
        taken = [tray for tray in domain.trays if tray in run.busy or tray in run.known_issues]
        reason = f"{hosts.fold(taken)} busy or drained" if taken else "not its turn tonight"
        yield Untested("whole-rack load tests", f"{reason}; {since}", domain.racks)
        if _is_overdue(run, domain) and not run.known_issues.keys() & set(domain.trays):
            yield Finding(
                Status.ERROR, domain.name, f"{since}; the site allows {run.plan.site.nightly.overdue_days:g} days"
            )
