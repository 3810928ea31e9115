"""How fast a collective runs, from its links, NICs, placement and settings."""

from collections import Counter
from dataclasses import dataclass

from rackcheck.sim.faults import Trait
from rackcheck.sim.hardware import GPUS
from rackcheck.sim.world import Call, World

_RING_EFFICIENCY = 0.95
_ALLTOALL_EFFICIENCY = 0.86
_WITHOUT_NVLS = 0.755
_WITHOUT_ADAPTIVE_ROUTING = 0.55
_ON_STORAGE_NICS = 0.25
_TCP_GBYTE_S = 2.3
_WITH_NO_LINK = 0.01
_BESIDE_ALLTOALL = {"all_gather": 1.07, "reduce_scatter": 1.09, "sendrecv": 1.05}
"""As published for one GB300 rack."""


@dataclass(frozen=True)
class Job:
    alltoall: bool
    ranks: tuple[tuple[str, int], ...]
    """Each rank's tray and GPU."""
    modulus: int
    """Ranks that are equal modulo this form a group."""
    mnnvl: bool
    nvls: bool
    nodes: int
    """As NCCL counts them in one group: NVLink domains with multi-node NVLink on, and hosts otherwise."""
    tcp: bool
    collective: str = "all_reduce"

    @property
    def group_size(self) -> int:
        return len(self.ranks) // self.modulus


def job_of(world: World, call: Call, alltoall: bool, gpus: int, collective: str = "") -> Job:
    ranks = tuple((tray, task * gpus + gpu) for tray in call.trays for task in range(call.tasks) for gpu in range(gpus))
    operation, _, operand = call.env.get("NCCL_TESTS_SPLIT", "").partition(" ")
    modulus = int(operand) if operation == "MOD" and operand.isdecimal() else 1
    # One rank whose fabric is not ready turns it off for all, without a word.
    mnnvl = call.env.get("NCCL_MNNVL_ENABLE") != "0" and not world.fault("fabric-unready", *call.trays)
    group = [tray for tray, _ in ranks[::modulus]]
    nodes = len({world.domain(tray).name for tray in set(group)} if mnnvl else set(group))
    racks = {world.rack(tray) for tray in call.trays}
    nvls = call.env.get("NCCL_NVLS_ENABLE") != "0" and not world.fault("nvls-off", *racks)
    tcp = nodes > 1 and bool(world.fault("socket-fallback", *racks))
    return Job(
        alltoall, ranks, modulus, mnnvl, nvls, nodes, tcp, collective or ("alltoall" if alltoall else "all_reduce")
    )


def takes_storage_nics(world: World, call: Call) -> bool:
    """NCCL chooses among every active port, unless NCCL_IB_HCA narrows them."""
    return Trait.STORAGE_NICS_ACTIVE in world.traits and not call.env.get("NCCL_IB_HCA")


def busbw(world: World, call: Call, job: Job) -> float:
    """At the largest standard size, before noise."""
    racks = {world.rack(tray) for tray in call.trays}
    speed = world.offset(call.trays) * (1 - world.fault("tray-slow", *call.trays))
    if job.tcp:
        return _TCP_GBYTE_S
    if job.nodes == 1:
        return speed * _on_nvlink(world, job) * (1 - world.fault("rack-slow", *racks))
    return speed * _over_nics(world, call, job)


def _on_nvlink(world: World, job: Job) -> float:
    model, share = world.model, max(min(world.link_share(tray, gpu) for tray, gpu in job.ranks), _WITH_NO_LINK)
    if job.alltoall:
        return share * model.alltoall
    if job.collective != "all_reduce":
        return share * model.alltoall * _BESIDE_ALLTOALL[job.collective]
    if len(job.ranks) <= GPUS:
        return share * model.tray_all_reduce
    return share * model.all_reduce * (_WITHOUT_NVLS if not job.nvls else 0.91 if len(job.ranks) <= 2 * GPUS else 1)


def _over_nics(world: World, call: Call, job: Job) -> float:
    plan, count = world.plan, len(job.ranks)
    rate = world.nics.gpu_gbit_s / 8 * (_ON_STORAGE_NICS if takes_storage_nics(world, call) else 1)
    served = [[number for number, own in enumerate(world.nics.gpus.values()) if own == gpu] for gpu in range(GPUS)]
    # A GPU whose NIC is down borrows a neighbour's, which halves them both.
    shares = (
        [sum(world.nic_share(tray, nic) for nic in served[gpu]) / len(served[gpu]) or 0.5 for tray, gpu in job.ranks]
        if world.faults
        else [1.0]
    )
    units = Counter(plan.domain_of[tray].unit for tray, _ in job.ranks)
    spine = plan.site.fabric.oversubscription / (1 - world.fault("spine-slow", *units)) if len(units) > 1 else 1
    if job.modulus > 1:
        return _RING_EFFICIENCY * rate * min(*shares, 1 / spine)
    inside = min(Counter(world.domain(tray).name if job.mnnvl else tray for tray, _ in job.ranks).values())
    if not job.alltoall:
        # A few NICs are enough, and NCCL leaves the rest idle: a slow one hardly shows.
        fabric = _RING_EFFICIENCY * rate * inside * sum(shares) / len(shares) / spine
        if job.collective != "all_reduce":
            # Its rings cross between the racks at full rate, so the slowest NIC holds them back.
            return min(fabric, _RING_EFFICIENCY * _on_nvlink(world, job)) * min(shares)
        return min(
            fabric, world.model.two_rack_all_reduce * min(world.link_share(tray, gpu) for tray, gpu in job.ranks)
        )
    leaving = max((count - inside) / min(shares), spine * (count - min(units.values())))
    routing = _WITHOUT_ADAPTIVE_ROUTING if world.fault("adaptive-routing-off", *units) else 1
    return _ALLTOALL_EFFICIENCY * routing * rate * (count - 1) / leaving
