"""The simulated hardware: what is there, what is broken, and how much load it has seen."""

import hashlib
import json
import uuid
from collections import Counter
from dataclasses import dataclass, field
from statistics import NormalDist, fmean

from harness.model.plan import Domain, Plan
from harness.model.site import Simulator
from harness.sim.faults import parse_fault

_RACK_SIGMA = 0.005
_STANDARD = NormalDist()
GPUS = 4


@dataclass(frozen=True)
class Model:
    """Published figures in GB/s, kept apart from the criteria so that the two cannot agree by construction."""

    name: str
    device_id: str
    memory_mib: int
    buses: tuple[str, ...]
    links: int
    link_gbyte_s: float
    all_reduce: float
    alltoall: float
    tray_all_reduce: float
    two_rack_all_reduce: float
    pair: float
    host_to_gpu: float
    gpu_to_host: float
    watts: float
    driver: str
    adapter: str


_GRACE_BUSES = ("0008:06:00", "0009:06:00", "0018:06:00", "0019:06:00")
_VERA_BUSES = ("0002:81:00", "0002:C1:00", "000A:81:00", "000A:C1:00")
MODELS = {
    "gb200": Model(
        name="NVIDIA GB200",
        device_id="2941",
        memory_mib=189471,
        buses=_GRACE_BUSES,
        links=18,
        link_gbyte_s=53.125,
        all_reduce=877,
        alltoall=627,
        tray_all_reduce=683,
        two_rack_all_reduce=810,
        pair=798,
        host_to_gpu=201,
        gpu_to_host=193,
        watts=1200,
        driver="580.126.20",
        adapter="0x1021",
    ),
    "gb300": Model(
        name="NVIDIA GB300",
        device_id="31C2",
        memory_mib=284208,
        buses=_GRACE_BUSES,
        links=18,
        link_gbyte_s=53.125,
        all_reduce=927,
        alltoall=655,
        tray_all_reduce=687,
        two_rack_all_reduce=837,
        pair=798,
        host_to_gpu=211,
        gpu_to_host=193,
        watts=1400,
        driver="580.173.02",
        adapter="0x1023",
    ),
    # Rubin's collectives follow bring-up reports from two trays; its copies and two-rack figure are assumptions.
    "rubin": Model(
        name="NVIDIA Graphics Device",
        device_id="3041",
        memory_mib=286524,
        buses=_VERA_BUSES,
        links=36,
        link_gbyte_s=41,
        all_reduce=1485,
        alltoall=1100,
        tray_all_reduce=1080,
        two_rack_all_reduce=1300,
        pair=1230,
        host_to_gpu=400,
        gpu_to_host=385,
        watts=2300,
        driver="615.71.09",
        adapter="0x1025",
    ),
}


@dataclass(frozen=True)
class Call:
    """One program started on one tray, or as one job on several."""

    argv: tuple[str, ...]
    trays: tuple[str, ...]
    key: str
    """What the noise is drawn from: the step's id and attempt."""
    env: dict[str, str] = field(default_factory=dict)
    tasks: int = 1

    @property
    def host(self) -> str:
        return self.trays[0]


@dataclass(frozen=True)
class Reply:
    stdout: str = ""
    stderr: str = ""
    code: int = 0
    seconds: float = 1
    """Infinite if it hangs."""
    debug: str = ""
    """What NCCL writes to its debug file."""


class World:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.site = plan, plan.site
        self.settings = plan.site.simulator or Simulator()
        self.model = MODELS[plan.site.generation]
        self.faults = {
            (fault.kind, fault.target): fault.amount
            for fault in (parse_fault(text, plan) for text in self.settings.faults)
        }
        self.load_seconds: Counter[str] = Counter()
        self.sent_bytes: Counter[tuple[str, int]] = Counter()
        self._links: dict[str, list[list[float]]] = {}

    def fault(self, kind: str, *targets: str) -> float:
        """The amount of the fault on any of the targets, or 0."""
        return max((self.faults.get((kind, target), 0) for target in targets), default=0) if self.faults else 0

    def rack(self, host: str) -> str:
        return self.site.rack_of[host].name

    def number(self, *names: object) -> int:
        """A lasting number for a thing."""
        return int.from_bytes(hashlib.blake2b(repr((self.site.name, *names)).encode(), digest_size=8).digest())

    def serial(self, where: str) -> int:
        swaps = sum(where == part or where.startswith(f"{part}/") for part in self.settings.replaced)
        return self.number("serial", where, swaps)

    def noise(self, *names: object, sigma: float | None = None) -> float:
        """A factor near 1, the same whenever the seed and the names are."""
        draw = int.from_bytes(hashlib.blake2b(repr((self.settings.seed, *names)).encode(), digest_size=8).digest())
        return 1 + (self.settings.noise if sigma is None else sigma) * _normal(draw)

    def offset(self, trays: tuple[str, ...]) -> float:
        return fmean(
            1 + _RACK_SIGMA * _normal(self.number("offset", rack)) for rack in {self.rack(tray) for tray in trays}
        )

    def domain(self, tray: str) -> Domain:
        """The domain that it is really in. One listed under the wrong rack is in the next, or in a stranger."""
        listed, every = self.plan.domain_of[tray], self.plan.all_domains
        if not self.fault("wrong-domain", tray):
            return listed
        return (
            every[(every.index(listed) + 1) % len(every)]
            if len(every) > 1
            else Domain("unlisted", (), (tray,), (), listed.unit)
        )

    def cluster_uuid(self, tray: str) -> str:
        return str(uuid.UUID(int=self.number("cluster", self.domain(tray).name) * (2**64 + 1)))

    def address(self, tray: str) -> str:
        rack = self.site.rack_of[tray]
        index = self.site.racks.index(rack)
        return f"10.{64 + index // 256}.{index % 256}.{rack.trays.index(tray) + 1}"

    @property
    def driver(self) -> str:
        return self.settings.driver or self.model.driver

    def gpus(self, tray: str) -> list[int]:
        return [gpu for gpu in range(GPUS) if not self.fault("gpu-missing", f"{tray}/gpu{gpu}")]

    def switch_of(self, tray: str, link: int) -> str | None:
        """This wiring is made up, and scrambled so that nothing can come to rely on it."""
        switches = self.site.rack_of[tray].switch_trays
        return switches[(link * 4 + 3) % len(switches)] if switches else None

    def links(self, tray: str) -> list[list[float]]:
        """Each link's share of its rate, by GPU."""
        if tray not in self._links:
            self._links[tray] = [
                [self._link(tray, gpu, link) for link in range(self.model.links)] for gpu in range(GPUS)
            ]
        return self._links[tray]

    def _link(self, tray: str, gpu: int, link: int) -> float:
        where = f"{tray}/gpu{gpu}/link{link}"
        if self.faults and (
            self.fault("nvlink-down", where) or self.fault("switch-down", self.switch_of(tray, link) or "")
        ):
            return 0
        return 0.5 if self.fault("nvlink-slow", where) else 1

    def link_share(self, tray: str, gpu: int) -> float:
        return sum(self.links(tray)[gpu]) / self.model.links

    def nic_share(self, tray: str, nic: int) -> float:
        where = f"{tray}/nic{nic}"
        if self.fault("nic-down", where):
            return 0
        return (1 - self.fault("nic-slow", where, tray)) * (0.5 if self.fault("nic-half-rate", where, tray) else 1)


def as_json(document: object) -> str:
    """In short lines, as the real tools print it."""
    return json.dumps(document, separators=(",\n", ": ")) + "\n"


def _normal(draw: int) -> float:
    return _STANDARD.inv_cdf(((draw >> 12) + 0.5) / 2**52)
