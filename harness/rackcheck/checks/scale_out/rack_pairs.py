"""Collectives between pairs of domains. A failure is laid to a rack only once that rack has been singled out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

from rackcheck.checks.common.collective import Series, as_fresh, figures, judge, repeat, repeats_of
from rackcheck.checks.common.localise import localise
from rackcheck.checks.common.path import Test, alltoall_bound, domains_of
from rackcheck.checks.common.programs import ALL_REDUCE_PERF, ALLTOALL_PERF, gating_tool, not_installed
from rackcheck.checks.links.attachments import read_routing
from rackcheck.checks.nvlink.link_status import gpu_gbyte_s
from rackcheck.checks.scale_out import pairing
from rackcheck.comparison.compare import Fresh
from rackcheck.model.artifacts import Measurement, Untested
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import DataPath, Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk import gates, spans
from rackcheck.sdk.check import ACCEPTANCE, WITH_SLURM, Check, CheckOutput, Figure, HoldsBack, Needs, Traits, site_check
from rackcheck.sdk.comparing import domains_in
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import bandwidth_limit
from rackcheck.tools.nccl import Collective

RAIL_SPLIT = Test(Collective.ALL_REDUCE, DataPath.SCALE_OUT, split=True)
ALLTOALL = Test(Collective.ALLTOALL, DataPath.SCALE_OUT)
TESTS = {
    "scale-out.rail-split": RAIL_SPLIT,
    "scale-out.all-reduce": Test(Collective.ALL_REDUCE, DataPath.MIXED),
    "scale-out.all-gather": Test(Collective.ALL_GATHER, DataPath.MIXED),
    "scale-out.alltoall": ALLTOALL,
    "scale-out.across-units": ALLTOALL,
}
KNOWN_FAULTS = (
    *gates.BREAKS_DOMAIN,
    "nic-down",
    "nic-rate",
    "nic-slow",
    "gpu-direct",
    "tray-slow",
    "hang",
    "wrong-values",
)


@dataclass(frozen=True)
class Trial:
    domains: tuple[Domain, ...]
    series: Series
    limit: Limit | None
    finding: Finding
    routing_off: bool = False

    @property
    def slow(self) -> bool:
        return self.finding.status is Status.FAIL and self.finding.value is not None


def limit_for(run: Context, test: Test, trays: tuple[str, ...]) -> Limit | None:
    plan, domains = run.plan, domains_of(run, trays)
    if test.split:
        across = len({domain.unit for domain in domains}) > 1
        return bandwidth_limit(
            plan, "scale-out.rail-split", plan.nic_gbit_s / 8 / (plan.site.fabric.oversubscription if across else 1)
        )
    if len(domains) < 2 or len(trays) < len(domains) * plan.shape.floors_from_trays:
        return None
    if test.collective is Collective.ALL_GATHER:
        return bandwidth_limit(plan, "scale-out.mixed-all-gather", gpu_gbyte_s(run, domains[0]))
    if test.collective is Collective.ALL_REDUCE:
        judged = len(domains) == 2 and test.nvlink_between_trays
        return bandwidth_limit(plan, "scale-out.mixed-all-reduce", gpu_gbyte_s(run, domains[0])) if judged else None
    name = "scale-out.alltoall" if len({domain.unit for domain in domains}) == 1 else "scale-out.alltoall-across-units"
    if len(domains) > plan.criteria.method.alltoall_floor_to_domains:
        name = "scale-out.alltoall-large"
    return bandwidth_limit(
        plan, name, alltoall_bound(run, trays, test.nvlink_between_trays, plan.site.fabric.oversubscription)
    )


def trial(
    run: Context,
    name: str,
    test: Test,
    domains: Sequence[Domain],
    count: int,
    where: str = "",
    label: str = "",
    sweep: bool = True,
    fewest: int | None = None,
) -> Trial:
    """Launches a test `count` times, or only `fewest` times if those launches are clear of its limits."""
    where = where or spans.name_of(domains)
    present = [replace(domain, trays=run.trays_of(domain)) for domain in domains]
    trays = pairing.trays_of(present) if test.split else tuple(tray for domain in present for tray in domain.trays)
    step, limit = f"{where}/{name.partition('.')[2]}{label}", limit_for(run, test, trays)
    # Every launch that has been made counts.
    made = (number for number in range(count, 0, -1) if run.evidence.attempts(f"{step}-{number}"))
    first = max(fewest, next(made, 0)) if fewest else count
    series = repeat(run, step, test, trays, first, sweep=sweep)
    if first < count and pairing.needs_more(run, series, limit):
        series = repeat(run, step, test, trays, count, sweep=sweep)
    finding = judge(series, where, limit)
    state = None
    if test == ALLTOALL and finding.value is not None:
        state = read_routing(run, domains[0])
        finding = replace(finding, message=f"{finding.message}; adaptive routing: {state}")
    return Trial(tuple(domains), series, limit, finding, routing_off=state is not None and state.enabled is False)


def laid_to_fabric(one: Trial) -> Finding:
    """The finding, blamed on the fabric: a low figure over healthy rails is not a rack's fault."""
    units = "+".join(dict.fromkeys(domain.unit for domain in one.domains))
    if (
        one.finding.value is None
        or one.finding.status not in (Status.FAIL, Status.WARN)
        or one.finding.cause == "caveat"
    ):
        return replace(one.finding, racks=())
    cause = "adaptive-routing" if one.routing_off else "fabric-slow"
    return replace(one.finding, racks=(), part=units, cause=cause)


def cleared(run: Context, test: Test, domains: Sequence[Domain]) -> dict[Domain, str | None]:
    """For each domain, the reason that it is kept out of the pair tests, or None."""
    program = gating_tool(test.collective).program(run.plan.site)
    return {domain: gates.scale_out(run, domain, program) for domain in domains}


def has_a_bad_rail(run: Context, domain: Domain) -> bool:
    """Whether it has a fault, waived or not, that slows it toward other racks."""
    of_the_rails = (each for each in run.found(domain) if each.phase in (Phase.LINKS, Phase.SCALE_OUT))
    return any(each.status in (Status.FAIL, Status.WAIVED) for each in of_the_rails)


def _begun(run: Context, name: str) -> list[tuple[str, ...]]:
    """The names of the racks in each pair on which a check has been launched."""
    first = f"/{name.partition('.')[2]}-1"
    scopes = {record.step.ref.scope for record in run.evidence.records.values() if record.step.id.endswith(first)}
    return sorted(scope.members for scope in scopes if len(scope.members) == 2)


def with_begun(run: Context, name: str, pairs: list[spans.Pair], fit: Sequence[Domain]) -> list[spans.Pair]:
    """The pairs, keeping those already begun. Otherwise a rack that became fit later could make a failure drop out."""
    by_name = {domain.name: domain for domain in fit}
    begun = [(by_name[one], by_name[other]) for one, other in _begun(run, name) if {one, other} <= by_name.keys()]
    chosen = dict.fromkeys((*pairs, *begun))
    again = (pair for pair in spans.failed_pairs(run.plan, name, fit) if pair[::-1] not in chosen)
    return list(dict.fromkeys((*chosen, *again)))


def pair_trials(run: Context, name: str, pairs: list[spans.Pair]) -> list[Trial]:
    test, count = TESTS[name], repeats_of(run, TESTS[name])
    every = [*_begun(run, name), *((one.name, other.name) for one, other in pairs)]
    return [trial(run, name, test, pair, count, fewest=pairing.fewest(run, name, pair, every, count)) for pair in pairs]


def _in_pairs(run: Context, name: str) -> CheckOutput:
    test, due = TESTS[name], run.loading(Phase.SCALE_OUT)
    reasons = cleared(run, test, (*run.plan.domains, *run.plan.partners))
    subjects = [domain for domain in due if not reasons[domain]]
    partners = [domain for domain, reason in reasons.items() if not reason and domain not in due]
    lone = len(due if run.plan.policy.in_service else reasons) == 1
    yield from (
        Finding(Status.SKIPPED, domain.name, str(reasons[domain]))
        for domain in due
        if reasons[domain] and (test.split or not lone)
    )
    pairs = with_begun(
        run, name, spans.within_units(spans.in_turn(run.plan, subjects), partners), (*subjects, *partners)
    )
    if subjects and not pairs:
        yield from _alone(run, name, subjects[0], lone)
        return
    trials = pair_trials(run, name, pairs)
    if any(one.series.pending for one in trials):
        yield from (finding for one in trials for finding in _unsettled(one, subjects))
    else:
        yield from _settle(run, name, trials, subjects, partners)


def _unsettled(one: Trial, subjects: list[Domain]) -> Iterator[Finding]:
    """A pair's failure with neither rack blamed, while other pairs are still to run."""
    own = replace(one.finding, racks=_racks(one.domains, subjects))
    if own.status is Status.FAIL:
        yield laid_to_fabric(one)
        own = Finding(Status.SKIPPED, own.where, "the pair failed, and no rack has been singled out", racks=own.racks)
    yield own


def _alone(run: Context, name: str, domain: Domain, lone: bool) -> CheckOutput:
    """Tests one rack tray to tray with multi-node NVLink off, which loads every NIC but no uplink."""
    if TESTS[name].split:
        solo = trial(run, name, RAIL_SPLIT, [domain], run.plan.repeats)
        yield from figures(run, name, solo.series, domain.name, solo.limit)
        yield from _in_rack(run, solo)
    if not lone:
        yield Finding(Status.SKIPPED, domain.name, "no other rack was fit to pair it with")
    elif TESTS[name].split:
        fix = (
            "; name an accepted rack with --partner"
            if len(run.plan.all_domains) > 1 and not run.plan.policy.in_service
            else ""
        )
        yield Untested("the uplinks, and every test between racks", f"the rack was tested alone{fix}", domain.racks)


def _in_rack(run: Context, solo: Trial) -> Iterator[Finding]:
    [domain] = solo.domains
    if solo.finding.status.good or solo.series.pending or run.known_faults(domain, KNOWN_FAULTS):
        yield solo.finding
    else:
        yield from localise(run, domain, f"{domain.name}/rail-split", RAIL_SPLIT, solo.finding, "tray-rails")


def _racks(domains: Sequence[Domain], among: Sequence[Domain]) -> tuple[str, ...]:
    return tuple(rack for domain in domains if domain in among for rack in domain.racks)


def _settle(
    run: Context, name: str, trials: list[Trial], subjects: list[Domain], partners: list[Domain]
) -> CheckOutput:
    """Reports the pairs. To blame one rack, it tries earlier findings, each rack alone, then new partners."""
    test, bad = TESTS[name], []
    for one in trials:
        yield from figures(run, name, one.series, one.finding.where, one.limit)
        explained = any(run.known_faults(domain, KNOWN_FAULTS) for domain in one.domains)
        low = one.slow or (one.finding.status is Status.WARN and one.finding.cause is None)
        if test == ALLTOALL and low and not explained:
            yield laid_to_fabric(one)
        elif one.finding.status.good or one.finding.cause == "interrupted":
            yield replace(one.finding, racks=_racks(one.domains, subjects))
        else:
            bad.append(one)
    healthy = [domain for one in trials if one.finding.status.good for domain in one.domains] + partners
    culprits = {domain for one in bad for domain in _named(run, one)}
    unexplained = [domain for one in bad if not culprits.intersection(one.domains) for domain in one.domains]
    solos = [
        trial(run, name, RAIL_SPLIT, [domain], 1, label="-alone", sweep=False)
        for domain in dict.fromkeys(unexplained)
        if domain not in healthy
    ]
    for solo in (solo for solo in solos if not solo.finding.status.good):
        yield from _in_rack(run, solo)
        if not solo.series.pending:
            culprits.update(solo.domains)
    unproven = [
        domain
        for domain in subjects
        if domain not in (*healthy, *culprits) and any(domain in one.domains for one in bad)
    ]
    healthy = [domain for domain in healthy if domain not in culprits]
    waiting = any(solo.series.pending for solo in solos)
    tried = [(one.domains[0], one.domains[1]) for one in bad]
    again = (
        []
        if waiting
        else pairing.new_partners(unproven, healthy, tried)
        or [pair for pair in spans.within_units(unproven, []) if pair not in tried]
    )
    for second in [trial(run, name, test, pair, repeats_of(run, test), label="-again") for pair in again]:
        partner, domain = second.domains
        yield from figures(run, name, second.series, second.finding.where, second.limit)
        if second.finding.status.good or second.series.pending:
            yield replace(second.finding, racks=_racks(second.domains, unproven))
        elif partner in healthy and partner.unit == domain.unit:
            culprits.add(domain)
            yield replace(second.finding, racks=domain.racks, part=second.finding.part or domain.name)
        else:
            yield laid_to_fabric(second)
            continue
        unproven = [each for each in unproven if each not in second.domains]
    for one in bad:
        blamed = [domain for domain in one.domains if domain in culprits]
        racks = _racks(blamed, subjects)
        finding = replace(one.finding, racks=racks, part=one.finding.part or spans.name_of(blamed))
        if blamed and run.is_waived(finding):
            # With no other partner to be had, the figure that was waived for one rack is the other's too.
            others = [domain for domain in one.domains if domain in unproven]
            finding = replace(finding, racks=(*racks, *_racks(others, subjects)))
            unproven = [domain for domain in unproven if domain not in others]
        yield finding if blamed else laid_to_fabric(one)
    yield from (
        Finding(Status.SKIPPED, domain.name, "it has not passed with any partner, and is not shown to be at fault")
        for domain in unproven
    )


def _named(run: Context, one: Trial) -> list[Domain]:
    """The racks of a failed pair that its own evidence or earlier findings single out."""
    suspects = (
        {run.plan.domain_of[host_of(part)] for part in one.series.faulty.suspects} if one.series.faulty else set()
    )
    return (
        list(suspects)
        if len(suspects) == 1
        else [domain for domain in one.domains if run.known_faults(domain, KNOWN_FAULTS)]
    )


def measure_again(run: Context, figure: Measurement, count: int) -> Fresh:
    fresh = trial(run, figure.name, TESTS[figure.name], domains_in(run, figure), count, label="-confirm", sweep=False)
    return as_fresh(fresh.series, figure.where)


def _pair_check(name: str, **traits: Unpack[Traits]) -> Callable[[Callable[[Context], CheckOutput]], Check]:
    traits |= Traits(needs=Needs.DOMAIN, figures=[Figure(name, measure_again)])
    return site_check(name, "rack-rails", **traits)


@_pair_check(
    "scale-out.rail-split",
    profiles=WITH_SLURM,
    tools=[ALL_REDUCE_PERF],
    clears=["regression.scale-out"],
    holds_back=HoldsBack.OTHER_PAIR_TESTS,
)
def rail_split(run: Context) -> CheckOutput:
    """Each GPU with its twin in another rack, over its own NIC, with NVLink off. The slowest group counts."""
    return _in_pairs(run, "scale-out.rail-split")


@_pair_check("scale-out.all-reduce", profiles=ACCEPTANCE, optional=True, tools=[ALL_REDUCE_PERF])
def all_reduce(run: Context) -> CheckOutput:
    """all_reduce over two racks. It is mostly NVLink, so its path is `mixed` and it proves nothing of the fabric."""
    return _in_pairs(run, "scale-out.all-reduce")


@_pair_check("scale-out.alltoall", profiles=WITH_SLURM, optional=True, tools=[ALLTOALL_PERF])
def alltoall(run: Context) -> CheckOutput:
    """alltoall over two racks of a unit, against what the NICs can carry."""
    return _in_pairs(run, "scale-out.alltoall")


@_pair_check("scale-out.all-gather", profiles=ACCEPTANCE, optional=True, limits={"scale-out.mixed-all-gather": None})
def all_gather(run: Context) -> CheckOutput:
    """all_gather over two racks. Its path is `mixed`, but it has shown a dead rail that all_reduce hid."""
    domains = [domain for domain in (*run.plan.domains, *run.plan.partners) if run.holds(domain)]
    paired = domains if len(domains) > 1 else []
    absent = [lack for domain in paired for lack in not_installed(Collective.ALL_GATHER, run, domain)]
    if absent:
        return [
            item for domain in domains if domain in run.plan.domains for item in absent[0].reported(run.plan, domain)
        ]
    if run.wanted and not run.dry_run:
        return [run.skipped(domain.name) for domain in run.loading(Phase.SCALE_OUT)]
    return _in_pairs(run, "scale-out.all-gather")
