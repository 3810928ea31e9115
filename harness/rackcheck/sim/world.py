"""The simulated hardware: what is there, what is broken, and how much load it has seen."""

import hashlib
import json
import math
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import NormalDist, fmean

from rackcheck.model.plan import Domain, Plan
from rackcheck.model.site import Simulator
from rackcheck.sdk.check import Tool
from rackcheck.sim.faults import Trait, parse_fault, parse_traits
from rackcheck.sim.hardware import GPUS, MODELS, nic_layout

_RACK_SIGMA = 0.005
_RATE_BY_POWER = 0.7
"""A GPU's rate goes as its power limit to this power."""
_STANDARD = NormalDist()


@dataclass(frozen=True)
class Call:
    """One program started on one tray, or as one job on several."""

    argv: tuple[str, ...]
    trays: tuple[str, ...]
    key: str
    """What the noise is drawn from: the step's id and attempt."""
    env: dict[str, str] = field(default_factory=dict)
    tasks: int = 1
    srun: tuple[str, ...] = ()
    """The srun command line that started it, if one did."""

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
    def __init__(self, plan: Plan, tools: Sequence[Tool] = ()) -> None:
        """`tools` are those that the checks declare. Some bring their own simulated output."""
        plan = replace(plan, scope=replace(plan.scope, trays=()))
        self.plan, self.site = plan, plan.site
        self._name = plan.earlier.first_name or plan.site.name
        """A site that is renamed keeps its hardware."""
        self.settings = plan.site.simulator or Simulator()
        self.model = MODELS[plan.site.generation]
        of_tools = [kind for tool in tools for kind in tool.simulated_faults]
        faults = [parse_fault(text, plan, of_tools) for text in self.settings.faults]
        self.faults = {(fault.kind, fault.target): fault.amount for fault in faults if fault.hours is None}
        self._kinds = {fault.kind for fault in faults}
        self._to_come = [fault for fault in faults if fault.hours is not None]
        self.fingerprints: dict[tuple[str, tuple[str, ...]], tuple[object, str]] = {}
        self.traits, self.nics = parse_traits(self.settings.traits), nic_layout(plan)
        self.outputs: dict[tuple[str, ...], Callable[[str], str]] = {
            table.command: partial(_fixed, table.simulated_output) for table in plan.site.checks
        }
        """What other checks' programs print on a tray, by their command line."""
        self.outputs |= {tool.argv(plan.site): partial(self._output_of, tool) for tool in tools if tool.simulate}
        self.job_trays: tuple[str, ...] = ()
        """Those of the run's job, once its prolog has run."""
        self.load_seconds: Counter[str] = Counter()
        self.sent_bytes: Counter[tuple[str, int]] = Counter()
        self._links: dict[str, list[list[float]]] = {}

    def _output_of(self, tool: Tool, tray: str) -> str:
        faulty = [output for kind, output in tool.simulated_faults.items() if self.fault(kind, tray)]
        output = faulty[0] if faulty else tool.simulate
        return output(tray) if output else ""

    def fault(self, kind: str, *targets: str) -> float:
        """The amount of the fault on any of the targets, or 0."""
        if kind not in self._kinds:
            return 0
        return max((self.faults.get((kind, target), 0) for target in targets), default=0)

    def reach_hour(self, domain: Domain, hours: float) -> None:
        """Begins the faults that are due by this hour of a domain's soak."""
        for fault in [each for each in self._to_come if (each.hours or 0) <= hours]:
            if fault.target.partition("/")[0] in (*domain.racks, *domain.trays, *domain.switch_trays, domain.unit):
                self._to_come.remove(fault)
                self.faults[fault.kind, fault.target] = fault.amount
                self._links.clear()

    def can_lock_memory(self, call: Call) -> bool:
        """Slurm gives a task the limit of whoever called srun, unless it is told not to."""
        inherited = Trait.LOW_MEMLOCK in self.traits and call.srun and "--propagate=NONE" not in call.srun
        return not inherited and not self.fault("memlock-limited", *map(self.rack, call.trays))

    def tray_at(self, address: str) -> str | None:
        """The tray that another reaches under this name or address."""
        if address in self.site.rack_of:
            return None if Trait.UNRESOLVED_TRAY_NAMES in self.traits else address
        return self._by_address.get(address)

    @cached_property
    def _by_address(self) -> dict[str, str]:
        return {self.address(tray): tray for rack in self.site.racks for tray in rack.trays}

    def hostname(self, tray: str) -> str:
        """A pod's has no dots, though its node may be named by an address."""
        return tray.replace(".", "-") if self.plan.kubernetes else tray

    def rack(self, host: str) -> str:
        return self.site.rack_of[host].name

    def number(self, *names: object) -> int:
        """A lasting number for a thing."""
        return int.from_bytes(hashlib.blake2b(repr((self._name, *names)).encode(), digest_size=8).digest())

    def serial(self, where: str) -> int:
        host, slash, inside = where.partition("/")
        if origin := self.settings.moved.get(host):
            return self.number("serial", f"{origin}{slash}{inside}", 0)
        swaps = sum(where == part or where.startswith(f"{part}/") for part in self.settings.replaced)
        return self.number("serial", where, swaps)

    def slot(self, tray: str) -> int:
        """The switch trays take the nine slots above the eighth tray."""
        index = self.site.rack_of[tray].trays.index(tray)
        return index + (1 if index < 8 else 10)

    def chassis_serial(self, rack: str) -> str:
        return str(1820000000000 + self.number("chassis", rack) % 10**10)

    def switch_serial(self, switch: str) -> str:
        return f"MT2641X{self.serial(switch) % 10**5:05}"

    def vbios(self, tray: str) -> str:
        return "97.10.3E.00.05" if self.fault("version-skew", tray) else "97.10.4A.00.1A"

    def boot(self, tray: str) -> int:
        """A tray has rebooted if it was replaced, or a switch tray of its domain was."""
        return self.serial(tray) + sum(part in self.domain(tray).switch_trays for part in self.settings.replaced)

    def noise(self, *names: object, sigma: float | None = None) -> float:
        """A factor near 1, the same whenever the seed and the names are."""
        draw = int.from_bytes(hashlib.blake2b(repr((self.settings.seed, *names)).encode(), digest_size=8).digest())
        return 1 + (self.settings.noise if sigma is None else sigma) * _normal(draw)

    def own_share(self, where: str, figure: str, sigma: float) -> float:
        """A factor near 1 that a part keeps until it is replaced."""
        return 1 + sigma * _normal(self.number(figure, self.serial(where)))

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

    def driver(self, tray: str) -> str:
        return self.settings.drivers.get(self.rack(tray)) or self.settings.driver or self.model.driver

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
        lanes = 0.25 if self.fault("pcie-narrow", where) else 1
        rate = 0.5 if self.fault("nic-half-rate", where, tray) else 1
        return min(lanes, rate * (1 - self.fault("nic-slow", where, tray)))

    def power_limit_watts(self, tray: str, gpu: int) -> float:
        """A site that says it caps its GPUs has done so."""
        allowed = min(self.site.gpu_power_cap_watts or self.model.watts, self.model.watts)
        return allowed * (1 - self.fault("gpu-capped", f"{tray}/gpu{gpu}"))

    def speed_by_power(self, tray: str, gpu: int) -> float:
        return math.pow(self.power_limit_watts(tray, gpu) / self.model.watts, _RATE_BY_POWER)


def _fixed(output: str, tray: str) -> str:
    return f"{output}\n"


def as_json(document: object) -> str:
    """JSON in short lines, as the real tools print it."""
    return json.dumps(document, separators=(",\n", ": ")) + "\n"


def _normal(draw: int) -> float:
    return _STANDARD.inv_cdf(((draw >> 12) + 0.5) / 2**52)
