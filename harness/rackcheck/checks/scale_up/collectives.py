"""Collectives inside one NVLink domain."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rackcheck.checks.common.collective import Series, as_fresh, figures, judge, repeat, repeats_of
from rackcheck.checks.common.localise import localise
from rackcheck.checks.common.path import Test
from rackcheck.checks.common.programs import gating_tool, not_installed
from rackcheck.checks.nvlink.link_status import gpu_gbyte_s
from rackcheck.comparison.compare import Fresh
from rackcheck.comparison.rule import Rule
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import DataPath, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk import gates
from rackcheck.sdk.check import (
    ACCEPTANCE,
    WITH_SLURM,
    Check,
    CheckOutput,
    Figure,
    HoldsBack,
    Needs,
    Traits,
    domain_check,
)
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import bandwidth_limit
from rackcheck.tools.nccl import Collective

TESTS = {
    "scale-up.all-reduce": Test(Collective.ALL_REDUCE, DataPath.SCALE_UP),
    "scale-up.alltoall": Test(Collective.ALLTOALL, DataPath.SCALE_UP),
}
"""Those that every site must have the programs for. The soak repeats them."""
ALL_TESTS = TESTS | {
    "scale-up.all-gather": Test(Collective.ALL_GATHER, DataPath.SCALE_UP),
    "scale-up.reduce-scatter": Test(Collective.REDUCE_SCATTER, DataPath.SCALE_UP),
    "scale-up.sendrecv": Test(Collective.SENDRECV, DataPath.SCALE_UP),
}


def limit_for(run: Context, name: str, domain: Domain, trays: tuple[str, ...]) -> Limit | None:
    """The floor for a collective, or None on too few trays for a rack's floor to apply."""
    if len(trays) < run.plan.shape.floors_from_trays:
        return None
    return bandwidth_limit(run.plan, name, gpu_gbyte_s(run, domain))


def explain(run: Context, domain: Domain, series: Series, finding: Finding) -> Iterator[Finding]:
    """A bad finding with its cause: what NCCL's own lines show, or else what follow-up tests find."""
    first = series.launches[0].proven
    slow = finding.status is Status.FAIL and finding.value is not None
    if slow and first and first.nvls_channels == 0 and series.test.collective is Collective.ALL_REDUCE:
        yield replace(finding, cause="nvls-off", message=f"{finding.message}; NCCL set up no NVLS channel")
    elif finding.status.good or series.pending:
        yield finding
    else:
        yield from localise(run, domain, f"{domain.name}/{series.test.collective}", series.test, finding)


def _fresh_series(run: Context, figure: Measurement, count: int) -> Series:
    test, trays = ALL_TESTS[figure.name], run.plan.domain_of[figure.where].trays
    return repeat(run, f"{figure.where}/{test.collective}-confirm", test, trays, count, sweep=False)


def _measure_again(run: Context, figure: Measurement, count: int) -> Fresh:
    return as_fresh(_fresh_series(run, figure, count), figure.where)


def _explain_gap(run: Context, figure: Measurement, finding: Finding) -> Iterator[Finding]:
    series = _fresh_series(run, figure, run.plan.criteria.method.confirmations)
    return explain(run, run.plan.domain_of[figure.where], series, finding)


def _collective_check(name: str) -> Check:
    test = ALL_TESTS[name]
    traits = Traits(needs=Needs.DOMAIN, gate=gates.scale_up, tools=[gating_tool(test.collective)])
    if name in TESTS:
        # An error in a copy test is a side matter. A collective that was never measured is not.
        traits |= Traits(profiles=WITH_SLURM, essential=True, holds_back=HoldsBack.LATER_PHASES_UNLESS_PASSED)
    else:
        traits |= Traits(profiles=ACCEPTANCE, limits={name: None}, lacks=partial(not_installed, test.collective))
    if test.collective is Collective.ALL_REDUCE:
        traits["clears"] = ["regression.scale-up"]
    traits["figures"] = [Figure(name, _measure_again, Rule(one_can_lead=True), explain=_explain_gap)]
    about = f"{test.collective} on every GPU of the domain, proven to stay on NVLink."

    @domain_check(name, "rack-slow", about=about, **traits)
    def check(run: Context, domain: Domain) -> CheckOutput:
        if absent := not_installed(test.collective, run, domain):
            yield from absent[0].reported(run.plan, domain)
        elif run.wanted and not run.dry_run:
            # It waits to hear whether the program is there.
            yield run.skipped(domain.name)
        else:
            trays = run.held_in(domain) or domain.trays
            series = repeat(run, f"{domain.name}/{test.collective}", test, trays, repeats_of(run, test))
            limit = limit_for(run, name, domain, trays)
            yield from figures(run, name, series, domain.name, limit)
            yield from explain(run, domain, series, judge(series, domain.name, limit))

    return check


all_reduce, alltoall, all_gather, reduce_scatter, sendrecv = map(_collective_check, ALL_TESTS)
