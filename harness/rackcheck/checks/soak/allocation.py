"""Which racks soak, and giving each back to the scheduler when it has no more to do."""

from functools import partial

from rackcheck.checks.common.programs import ALL_REDUCE_PERF, BURN
from rackcheck.checks.preflight.allocation import give_back, must_soak_apart, soak_apart
from rackcheck.checks.soak import burn
from rackcheck.ledger.failure_history import awaiting_repair
from rackcheck.model.artifacts import Asset
from rackcheck.model.finding import Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk import gates
from rackcheck.sdk.check import ACCEPTANCE, CheckOutput, CheckStage, Needs, domain_check, site_check
from rackcheck.sdk.context import Context

_RELEASE, _PART = "slurm/release", "soak.part"


def gate(run: Context, domain: Domain) -> str | None:
    site = run.plan.site
    if any(each.check == _PART for each in run.found(domain)):
        return "it has no job to soak in"
    return (
        gates.beyond_scale_up(run, domain, ALL_REDUCE_PERF.program(site))
        or gates.tray_load(run, domain, BURN.program(site))
        or (run.gated and run.remember(("soak voided", domain.name), lambda: _voided(run, domain)))
        or None
    )


def _voided(run: Context, domain: Domain) -> str | None:
    """Why a soak now would have to be done again."""
    found = [each for each in run.found(domain) if each.phase is not Phase.SOAK]
    failed = run.diagnose(found) if any(each.status is Status.FAIL for each in found) else ()
    items = [item for item in failed if item.status is Status.FAIL and run.repair_voids_soak(item.code)]
    assets = (item for item in run.artifacts if isinstance(item, Asset))
    waiting = (each.item for each in awaiting_repair(run.plan, assets) if each.subject in domain.racks)
    items += [item for item in waiting if host_of(item.part) not in run.plan.trays_in_use(domain)]
    return f"the repair of {items[0].part} would void it; --keep-going soaks all the same" if items else None


_of_every_visit = partial(site_check, needs=Needs.DOMAIN, profiles=ACCEPTANCE, optional=True, of_every_visit=True)


def _soaking(run: Context) -> list[Domain]:
    return [domain for domain in run.loading(Phase.SOAK) if not gate(run, domain)]


def _parts(run: Context, soaking: list[Domain]) -> bool:
    return bool(soaking) and _PART in run.plan.scope.checks and must_soak_apart(run, soaking)


@_of_every_visit("soak.release", "slurm")
def release(run: Context) -> CheckOutput:
    """Partners, and racks that will not soak, go back to the scheduler, to be repaired and retested meanwhile."""
    if (soaking := _soaking(run)) and not _parts(run, soaking):
        others = (domain for domain in (*run.plan.domains, *run.plan.partners) if domain not in soaking)
        give_back(run, _RELEASE, [tray for domain in others for tray in domain.trays])
    return ()


@_of_every_visit(_PART, "slurm")
def part(run: Context) -> CheckOutput:
    """Where one job would tie the racks' fates together, each takes its own once their joint hours are over."""
    soaking = _soaking(run)
    return soak_apart(run, soaking) if _parts(run, soaking) else ()


@domain_check(
    "soak.give-back",
    "slurm",
    needs=Needs.DOMAIN,
    profiles=ACCEPTANCE,
    optional=True,
    stage=CheckStage.WATCH,
    of_every_visit=True,
)
def give_back_rack(run: Context, domain: Domain) -> CheckOutput:
    """A rack goes back to the scheduler when its own soak ends, while the others go on."""
    earlier = run.evidence.attempts(f"{_RELEASE}-{run.evidence.visit.number}")
    is_back = any(set(domain.trays).intersection(each.step.hosts) for each in earlier)
    is_loaded = any(each.cause == burn.STILL_LOADED for each in run.found(domain))
    if run.visits_that_loaded(domain, Phase.SOAK) and not (is_back or is_loaded) and len(run.plan.domains) > 1:
        give_back(run, f"{domain.name}/release", domain.trays)
    return ()
