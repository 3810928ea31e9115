"""Compares the parts with earlier runs: what has been swapped, and what has failed in another slot."""

from rackcheck.ledger import parts
from rackcheck.ledger.failure_history import corrupting_gpus, moved_parts
from rackcheck.model.artifacts import Asset, Counts
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Change, Source
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Disturbed, Domain, Plan, Repaired, RetestScope
from rackcheck.model.waiver import is_missing
from rackcheck.sdk.check import CheckOutput, CheckStage, site_check
from rackcheck.sdk.context import Context


def disturbed_by(plan: Plan, repaired: Repaired) -> list[Domain]:
    """The domains under test that this repair could have disturbed."""
    return [domain for domain in parts.domains_at(repaired.part, plan.all_domains) if domain in plan.domains]


def _disturbed(plan: Plan, repaired: Repaired) -> Disturbed:
    cost = parts.with_cost(Change(repaired.part, Source.STATED, "", repaired.kind), plan.criteria, plan.soak_hours)
    domains = tuple(domain.name for domain in disturbed_by(plan, repaired))
    return Disturbed(repaired, domains, frozenset(cost.phases).intersection(plan.scope.phases), cost.soak_hours)


def _is_ruled_out(run: Context, retest: RetestScope, change: Change) -> bool:
    """A switch tray whose serial was not read is the one that carried the load, if no tray has rebooted since."""
    if change.source is not Source.POSSIBLE or change.kind is not RepairKind.SWITCH_TRAY:
        return False
    trays = run.plan.domain_of[change.part].trays
    boots = {item.where: item.boot for item in run.artifacts if isinstance(item, Counts) and item.where in trays}
    return not parts.has_rebooted(retest.parent_boots, boots)


@site_check("inventory.changes", "not-measured", optional=True, stage=CheckStage.AFTER_READINGS, never_skipped=True)
def changes(run: Context) -> CheckOutput:
    """A changed serial or firmware voids what a retest would carry. A part's failures follow it to any slot."""
    assets = [item for item in run.artifacts if isinstance(item, Asset)]
    failures = run.plan.earlier.failures
    corrupting = {gpu.where: (gpu, failure) for gpu, failure in corrupting_gpus(failures, assets)}
    moved = {asset.where: (asset, failure) for asset, failure in moved_parts(failures, assets)}
    for where, (asset, failure) in (moved | corrupting).items():
        message = (
            f"serial {asset.identity} failed in {failure.item.part} in run {failure.runs[-1]}: {failure.item.cause}"
        )
        if where in corrupting:
            yield Finding(Status.FAIL, where, message, cause="corrupting-part", metric=asset.identity)
        else:
            yield Finding(Status.WARN, where, message, cause="failed-elsewhere")
    if any(failure.is_corruption for failure in failures):
        for domain in run.plan.domains:
            own = [asset.where for asset in assets if host_of(asset.where) in domain.trays]
            if own and corrupting.keys().isdisjoint(own):
                yield Finding(Status.PASS, domain.name, "no GPU that has corrupted data has been moved here")
    if run.retest is None:
        return
    gone = {host_of(f.part or f.where) for domain in run.plan.domains for f in run.found(domain) if is_missing(f)}
    back = [
        parts.came_back(tray)
        for domain in run.plan.domains
        for tray in domain.trays
        if tray in run.retest.parent_missing - gone
    ]
    for change in (*back, *parts.changes_between(run.retest.parent_assets, assets)):
        if change.kind and not _is_ruled_out(run, run.retest, change):
            yield _disturbed(run.plan, Repaired(host_of(change.part), change.kind))
            yield Finding(Status.PASS, change.part, f"{change.words}; counted as a {change.kind} repair")
