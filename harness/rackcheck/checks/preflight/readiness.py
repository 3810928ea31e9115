"""Whether a rack is dry, and its trays answer and have the programs, rights and access that the run needs."""

from collections.abc import Iterator
from functools import partial

from rackcheck.checks.bmc.readings import LEAK_CHECK, STATE, TRAYS, read_bmcs, visit_label
from rackcheck.checks.common import leak_sensors
from rackcheck.checks.common.programs import IDENTITY, NVIDIA_SMI
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import LEAK, Finding, Phase, Status
from rackcheck.model.plan import Domain, Plan, is_skipped
from rackcheck.sdk import unavailable_checks
from rackcheck.sdk.check import ACCEPTANCE, Check, CheckOutput, CheckStage, Needs, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.declared import check
from rackcheck.sdk.judging import Measuring
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import Probe, Readings, read
from rackcheck.tools import system


@site_check(
    "preflight.leak", LEAK, passes="switch trays report no leak", optional=True, never_skipped=True, watches_leaks=True
)
def leak(run: Context) -> CheckOutput:
    """No switch tray reports a leak, a partner's included, and every leak sensor that the site lists can be read.

    It is asked at each start and resume, and cannot be skipped.
    """
    for domain in (*run.plan.domains, *run.plan.partners):
        yield from _judge(run, domain)


def _judge(run: Context, domain: Domain) -> CheckOutput:
    now = run.evidence.visit.number
    leaks: list[Finding] = []
    unread: list[str] = []
    for visit in range(1, now + 1):
        label = visit_label(visit)
        if visit < now and not _was_read(run, domain, label):
            continue
        switches = leak_sensors.switch_health(run, domain, label)
        has_bmcs = run.plan.scope.was_due(LEAK_CHECK, visit)
        bmcs = read_bmcs(run, STATE, domain, label, TRAYS) if has_bmcs else Readings()
        # A leak stands though a later visit finds the sensor dry. preflight.bmc-leak reports those that a BMC shows.
        leaks += leak_sensors.sensors_in(run, domain, switches, Readings()).leaks
        if visit == now or _was_loaded(run, domain, visit):
            unread += leak_sensors.sensors_in(run, domain, switches, bmcs).unread
    yield from dict.fromkeys(leaks)
    if not leaks and domain in run.plan.domains:
        yield from (passed(tray) for tray in switches.values if tray not in unread)
    if run.plan.scope.imported:
        return
    yield from leak_sensors.unwatched(run, domain, tuple(dict.fromkeys(unread)))
    if not leak_sensors.has_sensors(run, domain):
        yield leak_sensors.not_watched(domain, "the site file lists neither switch trays nor BMCs")
    elif not domain.switch_trays:
        yield Untested("the switch trays' leak sensors", "no switch trays are listed", domain.racks)


def _was_read(run: Context, domain: Domain, label: str) -> bool:
    names = ("switch-system-health", STATE.name)
    return any(run.evidence.attempts(f"{domain.name}/{name}{label}") for name in names)


def _was_loaded(run: Context, domain: Domain, visit: int) -> bool:
    return any(visit in run.evidence.visits_with_load.get(tray, ()) for tray in domain.trays)


def programs_due(run: Context, in_container: bool) -> dict[str, str]:
    """The key under [tools] of each program that the due checks declare, on the host or in the container."""
    declared = (tool for name in run.plan.scope.checks for tool in run.registry.checks[name].tools)
    tools = (tool for tool in (NVIDIA_SMI, *declared) if tool.in_container == in_container)
    return {tool.program(run.plan.site): tool.key for tool in tools}


def _find_argv(programs: tuple[str, ...], plan: Plan) -> tuple[str, ...]:
    return system.find_argv(programs)


@check("preflight.reach", cause="unreachable", passes="trays answer")
def reach(measuring: Measuring, tray: str) -> Finding:
    """Every tray answers, over SSH or through srun, under a host name of its own."""
    name = measuring.read(IDENTITY, tray).hostname
    # The programs cut a name at its first dot, even if it is an address.
    names = [identity.hostname.lower().partition(".")[0] for identity in measuring.read_all(IDENTITY).values()]
    if names.count(name.lower().partition(".")[0]) > 1:
        message = f"several trays call themselves {name}; the test programs pick GPUs by host name"
        return Finding(Status.ERROR, tray, message, cause="host-names")
    return passed(tray)


def _places(run: Context) -> Iterator[tuple[str, bool, dict[str, str]]]:
    """The step that looks in each place, whether that is a container, and the programs that should be there."""
    on_host, in_container = programs_due(run, in_container=False), programs_due(run, in_container=True)
    image_of = run.plan.site.image_of
    yield "programs", False, {program: key for program, key in on_host.items() if program not in image_of}
    yield "load-programs", True, {program: key for program, key in in_container.items() if program not in image_of}
    for number, image in enumerate(dict.fromkeys(image_of.values()), 1):
        own = {program: key for program, key in (on_host | in_container).items() if image_of.get(program) == image}
        yield f"programs-in-image-{number}", True, own


@domain_check("preflight.tools", "tool-missing", passes="programs were found, counted on each tray")
def tools(run: Context, domain: Domain) -> CheckOutput:
    """The programs that load the racks are on every tray, or in the site's container."""
    for name, in_container, programs in _places(run):
        trays = run.held_in(domain) if in_container else domain.trays
        argv = partial(_find_argv, tuple(programs))
        probe = Probe(name, argv, system.parse_found, in_container=in_container, slow=10 if in_container else 1)
        found = read(run, probe, domain, hosts=trays if programs else ())
        yield from found.gaps
        for tray, there in found.values.items():
            for program, key in programs.items():
                own = any(key == table.name for table in run.plan.site.checks)
                setting = f"the command of {key}" if own else f"tools.{key}"
                fix = f"{program} was not found; install it, or set {setting} in the site file to its path"
                yield passed(tray) if program in there.found else Finding(Status.ERROR, tray, fix, tool=program)


@domain_check("preflight.lacks", "tool-missing", profiles=ACCEPTANCE, optional=True, stage=CheckStage.AFTER_READINGS)
def lacks(run: Context, domain: Domain) -> CheckOutput:
    """The site has every program, right and access that the run's checks need, or names those checks under [skip].

    It only warns. The check that cannot run is what leaves the rack incomplete, so skipping or waiving that settles it.
    """
    to_come = _to_come(run, domain)
    found = [lack for _, lack in unavailable_checks.undeclared(run.plan, to_come)]
    for later in to_come:
        if later.lacks and unavailable_checks.unavailable(run.plan).isdisjoint(later.requires):
            found += later.lacks(run, domain)
    for lack in dict.fromkeys(found):
        yield Finding(Status.WARN, domain.name, lack.in_words, cause=lack.cause)


def _to_come(run: Context, domain: Domain) -> list[Check]:
    """A run of preflight alone looks ahead to a whole acceptance."""
    plan = run.plan
    if plan.scope.imported or plan.scope.named_checks:
        return []
    phases = tuple(Phase) if plan.scope.phases == (Phase.PREFLIGHT,) else plan.scope.phases
    return [
        check
        for check in run.registry.checks.values()
        if check.phase in phases and check.is_in(plan.scope.profile)
        if not is_skipped(plan.site.skip, check.name)
        if check.needs is Needs.READING or not run.carries(domain, check.phase)
    ]
