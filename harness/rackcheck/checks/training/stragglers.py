"""Finds the GPU that every other waits for, from each rank's time between collectives."""

from functools import partial

from rackcheck.checks.compute import gpu_figures, probe
from rackcheck.checks.compute.gpu_figures import GpuRate, Launched
from rackcheck.checks.training.launch import Launch, launch
from rackcheck.model.finding import Finding, Phase, Place, Status, is_within
from rackcheck.model.plan import Domain
from rackcheck.sdk import gates
from rackcheck.sdk.check import FOR_TRAINING, CheckOutput, Needs, domain_check
from rackcheck.sdk.context import Context

NAME, LIMIT, RACK_LIMIT = "training.stragglers", "training.gpu-peers", "training.rack-peers"
_SLOW_A_RACK = (Phase.NVLINK, Phase.COMPUTE, Phase.SCALE_UP, Phase.TRAINING)


def slowing_faults(run: Context, domain: Domain) -> list[Finding]:
    """The known faults, waived or not, that would make a rack train slowly."""
    faults = (each for each in run.found(domain) if each.status in (Status.FAIL, Status.WAIVED))
    return [each for each in faults if each.phase in _SLOW_A_RACK or Place.of(each.part or "").gpu is not None]


def step_id(domain: Domain, label: str) -> str:
    return f"{domain.name}/training-{label}"


def by_gpu(run: Context, domain: Domain, launched: Launch) -> Launched:
    """Without the GPUs that are known to be faulty, which need no second item."""
    if launched.trained is None:
        return Launched(gaps=list(launched.faults))
    faulty = [each.part or "" for each in slowing_faults(run, domain)]
    own = (where for where in launched.busy_tflop_s if where.partition("/")[0] in domain.trays)
    values = {where: launched.busy_tflop_s[where] for where in own if not any(map(partial(is_within, where), faulty))}
    return Launched(values, dict.fromkeys(domain.trays, launched.trained.software))


def _launch(run: Context, domain: Domain, label: str) -> Launched:
    return by_gpu(run, domain, launch(run, step_id(domain, label), [domain]))


RATE = GpuRate(
    NAME,
    "its rate between collectives",
    "TFLOP/s",
    LIMIT,
    _launch,
    racks_limit=RACK_LIMIT,
    has_floor=False,
    is_of_one_gpu=False,
)


@domain_check(
    NAME,
    "straggler",
    passes="GPUs keep pace with the rest in training",
    needs=Needs.DOMAIN,
    profiles=FOR_TRAINING,
    gate=gates.beyond_scale_up,
    limits={LIMIT: None, RACK_LIMIT: None},
    lacks=probe.lacks_pytorch,
    figures=[RATE.of_the_rack],
    among_trays=True,
)
def stragglers(run: Context, domain: Domain) -> CheckOutput:
    """In training, each GPU computes between collectives as fast as the rack's other GPUs. It needs PyTorch."""
    if lacks := probe.lacks_pytorch(run, domain):
        return lacks[0].reported(run.plan, domain)
    faults = _launch(run, domain, "1").gaps
    is_reported_next = "training.rack" in run.plan.scope.checks and not run.is_repeated
    for fault in faults if is_reported_next else ():
        if isinstance(fault, Finding) and fault.status is not Status.SKIPPED:
            return [Finding(Status.SKIPPED, domain.name, "the training load did not run to its end")]
    return gpu_figures.judge(run, domain, RATE)
