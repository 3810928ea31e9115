"""Which racks soak, and giving each back to the scheduler as soon as its own work ends."""

from harness.checks.common.programs import ALL_REDUCE_PERF, BURN
from harness.checks.preflight.allocation import give_back
from harness.ledger.unrepaired import awaiting_repair
from harness.model.artifacts import Asset
from harness.model.finding import Phase, Status
from harness.model.plan import Domain
from harness.sdk import gates
from harness.sdk.check import ACCEPTANCE, CheckOutput, Needs, Stage, domain_check, site_check
from harness.sdk.context import Context

_RELEASE = "slurm/release"


def gate(run: Context, domain: Domain) -> str | None:
    site = run.plan.site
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
    items += [each.item for each in awaiting_repair(run.plan, assets) if each.subject in domain.racks]
    return f"the repair of {items[0].part} would void it; --keep-going soaks all the same" if items else None


@site_check("soak.release", "slurm", needs=Needs.DOMAIN, profiles=ACCEPTANCE, optional=True, of_every_visit=True)
def release(run: Context) -> CheckOutput:
    """Partners, and racks that will not soak, go back to the scheduler, to be repaired and retested meanwhile."""
    if soaking := [domain for domain in run.loading(Phase.SOAK) if not gate(run, domain)]:
        others = (domain for domain in (*run.plan.domains, *run.plan.partners) if domain not in soaking)
        give_back(run, _RELEASE, [tray for domain in others for tray in domain.trays])
    return ()


@domain_check(
    "soak.give-back",
    "slurm",
    needs=Needs.DOMAIN,
    profiles=ACCEPTANCE,
    optional=True,
    stage=Stage.WATCH,
    of_every_visit=True,
)
def give_back_rack(run: Context, domain: Domain) -> CheckOutput:
    """A rack goes back to the scheduler when its own soak ends, while the others go on."""
    earlier = run.evidence.attempts(f"{_RELEASE}-{run.evidence.visit.number}")
    is_back = any(set(domain.trays).intersection(each.step.hosts) for each in earlier)
    if run.visits_that_loaded(domain, Phase.SOAK) and not is_back and len(run.plan.domains) > 1:
        give_back(run, f"{domain.name}/release", domain.trays)
    return ()
