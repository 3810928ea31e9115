"""The fabric's own tests: whole units, pairs across units, and the site. Each is due only in a run that covers it."""

from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.common.collective import figures
from rackcheck.checks.scale_out import pairing
from rackcheck.checks.scale_out.rack_pairs import (
    ALLTOALL,
    KNOWN_FAULTS,
    Trial,
    cleared,
    laid_to_fabric,
    measure_again,
    pair_trials,
    trial,
    with_begun,
)
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Phase, SkipReason, Status
from rackcheck.model.plan import Domain, by_unit
from rackcheck.model.site import FABRIC
from rackcheck.sdk import spans
from rackcheck.sdk.check import ACCEPTANCE, NIGHTLY, CheckOutput, Figure, Needs, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.spans import covered_units

HELD_BACK = "not every rack was fit for it"


def _due(run: Context) -> dict[str, list[Domain]]:
    # A retest that loads no pair again carries the fabric's findings too.
    return covered_units(run.plan) if run.loading(Phase.SCALE_OUT) else {}


def _held_back(run: Context, where: str, domains: list[Domain]) -> list[Finding]:
    unfit = [domain.name for domain, reason in cleared(run, ALLTOALL, domains).items() if reason]
    return (
        [Finding(Status.SKIPPED, where, f"{HELD_BACK} ({', '.join(unfit)})", racks=(), skip=SkipReason.RACKS_UNFIT)]
        if unfit
        else []
    )


def _laid(run: Context, one: Trial) -> Finding:
    """Assigns the blame for a low figure.

    With --keep-going a faulty rack takes part, and the fabric is not at fault.
    """
    faulty = [domain for domain in one.domains if run.known_faults(domain, KNOWN_FAULTS)]
    if not faulty or one.finding.status in (Status.PASS, Status.SKIPPED):
        return laid_to_fabric(one)
    return replace(one.finding, racks=faulty[0].racks, part=faulty[0].name, cause=one.finding.cause or "rack-rails")


def _whole(run: Context, name: str, where: str, domains: list[Domain]) -> CheckOutput:
    if held_back := _held_back(run, where, domains):
        yield from held_back
        return
    one = trial(run, name, ALLTOALL, domains, 1, where)
    yield from figures(run, name, one.series, where, one.limit)
    finding = _laid(run, one)
    yield replace(finding, part=FABRIC) if where == FABRIC and not finding.racks else finding


@site_check("scale-out.unit", "fabric-slow", needs=Needs.DOMAIN, profiles=ACCEPTANCE, optional=True)
def unit(run: Context) -> CheckOutput:
    """alltoall over each whole unit of more than two racks. Two are a pair, and are tested as one."""
    for name, members in _due(run).items():
        if len(members) > 2:
            yield from (_whole(run, "scale-out.unit", name, members))
    for name in by_unit(run.plan.domains).keys() - covered_units(run.plan).keys():
        yield Untested(
            f"the fabric of {'the site' if name == FABRIC else name} as a whole", "not all its racks are in this run"
        )


@site_check(
    "scale-out.across-units",
    "spine",
    needs=Needs.DOMAIN,
    profiles=ACCEPTANCE | NIGHTLY,
    optional=True,
    figures=[Figure("scale-out.across-units", measure_again)],
)
def across_units(run: Context) -> CheckOutput:
    """alltoall over pairs of racks in different units, all at once, allowing for the site's oversubscription."""
    units = by_unit(run.loading(Phase.SCALE_OUT)) if run.plan.policy.in_service else _due(run)
    domains = [domain for members in units.values() for domain in members]
    fit = [domain for domain, reason in cleared(run, ALLTOALL, domains).items() if not reason]
    if len(units) > 1 and not run.plan.policy.in_service:
        yield from (_held_back(run, "+".join(units), domains))
    pairs = with_begun(run, "scale-out.across-units", pairing.across_units(spans.in_turn(run.plan, fit)), fit)
    trials = pair_trials(run, "scale-out.across-units", pairs)
    for one in trials:
        yield from figures(run, "scale-out.across-units", one.series, one.finding.where, one.limit)
    yield from _blame(run, trials)


def _blame(run: Context, trials: list[Trial]) -> Iterator[Finding]:
    """Assigns the blame for a slow pair: the spine, if both racks are fine inside their units."""
    findings = [_laid(run, one) for one in trials]
    low_inside = {
        f.part: f for f in run.findings[""] if f.check == "scale-out.alltoall" and f.status is not Status.PASS
    }
    fine = {domain.unit for one in trials if one.finding.status is Status.PASS for domain in one.domains}
    for one, finding in zip(trials, findings, strict=True):
        units = [domain.unit for domain in one.domains]
        if finding.part is None or finding.racks:
            yield finding
        elif inside := next((low_inside[unit] for unit in units if unit in low_inside), None):
            yield replace(finding, part=inside.part, cause=inside.cause)
        else:
            suspects = [unit for unit in units if unit not in fine] or units
            yield replace(finding, part="+".join(sorted(suspects)), cause="spine")


@site_check("scale-out.site", "fabric-slow", needs=Needs.DOMAIN, profiles=ACCEPTANCE, optional=True)
def site(run: Context) -> CheckOutput:
    """alltoall over every rack of a site of several units."""
    units, every = _due(run), run.plan.all_domains
    if len(units) > 1 and sum(map(len, units.values())) == len(every) > 2:
        yield from _whole(run, "scale-out.site", FABRIC, list(every))
