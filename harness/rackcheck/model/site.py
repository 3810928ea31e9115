"""A site file, as typed data."""

from collections import Counter
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, StringConstraints, model_validator

from rackcheck.model import hosts
from rackcheck.model.bmc import Controller, Role
from rackcheck.model.criteria import Generation, Network, Nic, Optics
from rackcheck.model.schema import AnyCase, HostRange, Name, Table
from rackcheck.model.site_check import SiteCheck
from rackcheck.model.variables import is_tuning

GPU = "nvidia.com/gpu"
COMPUTE_DOMAINS = "computedomains.resource.nvidia.com"
DRAINED, HELD = "rackcheck/drained", "rackcheck/held"
"""Each is a taint, and an annotation that holds the reason or the name of the hold."""

DnsLabel = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
Word = Annotated[str, StringConstraints(pattern=r"^[^\s-]\S*$")]


class Kubernetes(Table):
    namespace: DnsLabel
    image: Word
    context: Annotated[str, StringConstraints(min_length=1)] | None = None
    host: Annotated[Literal["none", "pod", "ssh"], AnyCase] = "none"
    wait_seconds: int = Field(600, ge=1)
    tolerations: tuple[Word, ...] = ()
    resources: dict[Word, int | str] = Field(default_factory=dict)
    interface: Word = "eth0"
    ssh_port: int = Field(2222, ge=1, le=65535)
    mpirun: tuple[str, ...] = Field(("mpirun",), min_length=1)
    pod: dict[str, JsonValue] = Field(default_factory=dict)
    container: dict[str, JsonValue] = Field(default_factory=dict)
    hold: str | None = None
    imex: Annotated[Literal["compute-domain", "counted-compute-domain", "cluster"], AnyCase] = "compute-domain"

    @property
    def kinds(self) -> tuple[str, ...]:
        """What a run creates, in the order of its deletion: a ComputeDomain does not go while a pod claims it."""
        return ("pods",) if self.imex == "cluster" else ("pods", COMPUTE_DOMAINS)

    @property
    def kubectl(self) -> tuple[str, ...]:
        return "kubectl", *([f"--context={self.context}"] if self.context else []), f"--namespace={self.namespace}"

    @property
    def tolerated(self) -> tuple[str, ...]:
        """The keys of the taints that a worker pod may land on. The first two are usual on Arm nodes with GPUs."""
        return (
            GPU,
            "kubernetes.io/arch",
            *self.tolerations,
            *(["node.kubernetes.io/unschedulable"] if self.hold else []),
        )


FABRIC = "fabric"
"""The place of what belongs to no rack, and the unit of racks that name none."""

PASSWORD_VARIABLE = "RACKCHECK_SWITCH_PASSWORD"
BMC_PASSWORD_VARIABLE = "RACKCHECK_BMC_PASSWORD"

Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
SignerRole = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\s*[A-Za-z0-9][\w-]*\s*$")
]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Setting = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Rack(Table):
    name: Name
    nodes: HostRange
    switches: HostRange | None = None
    unit: Name = FABRIC
    domain: Name | None = None
    planned: bool = False
    in_service: bool = False
    bmcs: HostRange | None = None
    switch_bmcs: HostRange | None = None
    power_shelves: HostRange | None = None
    serials: dict[Name, Setting] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _each_tray_has_one_bmc(self) -> Self:
        for key, own, trays in (("bmcs", self.bmcs, "nodes"), ("switch_bmcs", self.switch_bmcs, "switches")):
            listed, due = len(hosts.as_written(own)), len(hosts.as_written(getattr(self, trays)))
            if listed not in (0, due):
                raise ValueError(
                    f"{self.name}: `{key}` names {listed} hosts and `{trays}` names {due}; "
                    "give one BMC for each tray, in the same order"
                )
        if strangers := self.serials.keys() - {*self.trays, *self.switch_trays}:
            raise ValueError(f"{self.name}: `serials` names {hosts.fold(strangers)}, which the rack does not have")
        return self

    @property
    def shelves(self) -> tuple[str, ...]:
        return hosts.as_written(self.power_shelves)

    @cached_property
    def controllers(self) -> dict[str, Controller]:
        """The listed BMC of each tray and switch tray. A power shelf goes by the name of its own."""
        lists = ((Role.TRAY, self.nodes, self.bmcs), (Role.SWITCH, self.switches, self.switch_bmcs))
        return {
            host: Controller(address, role)
            for role, trays, bmcs in (*lists, (Role.SHELF, self.power_shelves, self.power_shelves))
            if bmcs
            for host, address in zip(hosts.as_written(trays), hosts.as_written(bmcs), strict=True)
        }

    @property
    def trays(self) -> tuple[str, ...]:
        return hosts.expand(self.nodes)

    @property
    def switch_trays(self) -> tuple[str, ...]:
        return hosts.expand(self.switches) if self.switches else ()


_PROGRAMS_WITH_AN_IMAGE = ("nccl_tests", "nvbandwidth", "python", "ib_write_bw", "dcgmi")
_NCCL_TESTS = ("all_reduce_perf", "alltoall_perf", "all_gather_perf", "reduce_scatter_perf", "sendrecv_perf")


class Slurm(Table):
    partition: str | None = None
    account: str | None = None
    reservation: str | None = None
    qos: str | None = None
    mpi: str = "pmix"
    login_node: Name | None = None
    container: str | None = None
    containers: dict[Word, Word] = Field(default_factory=dict)
    container_mounts: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()
    salloc_args: tuple[str, ...] = ()
    gres: bool = True
    wait_seconds: int = Field(60, ge=1)


class Ssh(Table):
    trays: Annotated[Literal["auto", "ssh", "srun"], AnyCase] = "auto"
    config: str | None = None
    user: str | None = None
    switch_user: str | None = None
    fan_out: int = Field(64, ge=1, le=512)
    connect_seconds: float = Field(10, gt=0)


class Bmc(Table):
    user: Reason = "root"
    password_variable: Variable = BMC_PASSWORD_VARIABLE
    switch_user: Reason | None = None
    switch_password_variable: Variable | None = None
    shelf_user: Reason | None = None
    shelf_password_variable: Variable | None = None
    port: int = Field(443, ge=1, le=65535)
    certificates: str = "known_bmcs"
    request_seconds: float = Field(10, gt=0)
    fan_out: int = Field(64, ge=1, le=512)

    def login_for(self, role: Role) -> tuple[str, str]:
        """The user, and the name of the variable that holds the password."""
        user, variable = {
            Role.SWITCH: (self.switch_user, self.switch_password_variable),
            Role.SHELF: (self.shelf_user, self.shelf_password_variable),
        }.get(role, (None, None))
        return user or self.user, variable or self.password_variable


class Tools(Table):
    nvidia_smi: str = "nvidia-smi"
    nvbandwidth: str = "nvbandwidth"
    all_reduce_perf: str = "all_reduce_perf"
    alltoall_perf: str = "alltoall_perf"
    all_gather_perf: str = ""
    reduce_scatter_perf: str = ""
    sendrecv_perf: str = ""
    """These three are by default beside all_reduce_perf."""
    imex_ctl: str = "nvidia-imex-ctl"
    imex_config: str | None = None
    mlxlink: str = "mlxlink"
    mlxreg: str = "mlxreg"
    ib_write_bw: str = "ib_write_bw"
    ibnetdiscover: str = "ibnetdiscover"
    smparquery: str = "smparquery"
    lldpctl: str = "lldpctl"
    dcgmi: str = "dcgmi"
    python: str = "python3"
    nvme: str = "nvme"
    chronyc: str = "chronyc"
    stressapptest: str = "stressapptest"
    fio: str = "fio"
    nvidia_bug_report: str = "nvidia-bug-report.sh"
    burn: tuple[str, ...] = ()
    others: dict[str, str] = Field(default_factory=dict)
    """The paths of programs that checks declare for themselves. They are written like the rest."""

    @model_validator(mode="before")
    @classmethod
    def _set_others_apart(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        # A slip in one of the keys above is still refused at once. The rest are checked when the plan is made.
        others = {key: table[key] for key in table if not get_close_matches(key.lower(), cls.model_fields, cutoff=0.8)}
        own = {key: value for key, value in table.items() if key not in others}
        return own | {"others": {key.lower(): value for key, value in others.items()}} if others else table

    def path_of(self, key: str) -> str | None:
        """What the site gives for a program, or the default of one of the keys above."""
        return str(getattr(self, key)) if key in type(self).model_fields else self.others.get(key)

    def program(self, key: str) -> str:
        """The same, but one of nccl-tests with no path of its own is beside all_reduce_perf."""
        before, found, after = self.all_reduce_perf.rpartition("all_reduce_perf")
        return self.path_of(key) or (before + key + after if found else key)


class Fabric(Table):
    network: Network | None = None
    nic_profile: str | None = None
    nics: tuple[Nic, ...] = ()
    planes: int | None = Field(None, ge=1, le=8)
    nic_gbit_s: float | None = Field(None, gt=0)
    optics: Optics | None = None
    oversubscription: float = Field(1, ge=1)
    unit_tier: int | None = Field(None, ge=1)
    cabling_plan: str | None = None
    cage_labels: dict[Reason, Word] = Field(default_factory=dict)
    perftest_args: tuple[str, ...] | None = None
    gid_index: int | None = Field(None, ge=0, le=255)
    traffic_class: int | None = Field(None, ge=0, le=255)
    guest: bool | None = None


Version = str | Annotated[tuple[str, ...], Field(min_length=1)]
"""A list names each version that a rack may have, as during a rollout."""


def allowed(version: Version | None) -> tuple[str, ...]:
    return tuple(filter(None, version if isinstance(version, tuple) else (version,)))


class Versions(Table):
    driver: Version | None = None
    vbios: Version | None = None
    gsp_firmware: Version | None = None
    nic_firmware: Version | None = None
    switch_firmware: dict[str, Version] = Field(default_factory=dict)
    bmc_firmware: dict[str, Version] = Field(default_factory=dict)
    switch_bmc_firmware: dict[str, Version] = Field(default_factory=dict)


class Service(Table):
    """For the racks that are in service. It is no part of the criteria, or of a pin."""

    soak_hours: float = Field(4, gt=0)


class Nightly(Table):
    budget_minutes: float = Field(60, gt=0)
    max_racks: int | None = Field(None, ge=1)
    overdue_days: float = Field(7, gt=0)
    when_overdue: Annotated[Literal["report", "queue", "reservation"], AnyCase] = "report"
    reservation: str | None = None
    keep_days: float | None = Field(None, gt=0)
    junit: str | None = None
    prometheus: str | None = None
    webhook_variable: Variable | None = None


class Drain(Table):
    max_percent: float = Field(10, gt=0, le=100)


class Outputs(Table):
    """For runs of every profile. In a nightly run, a key of the same name under [nightly] takes its place."""

    junit: str | None = None
    prometheus: str | None = None
    webhook_variable: Variable | None = None
    webhook_format: Annotated[Literal["slack", "json"], AnyCase] = "slack"


class Pins(Table):
    criteria: str | None = None
    file: str | None = None
    terms: str | None = None
    """The digest of that file, which holds all that was agreed."""
    racks: dict[str, str] = Field(default_factory=dict)


class Risks(Table):
    """Dangers that the site takes on knowingly, each with its reason."""

    unwatched_leaks: Reason | None = None


class Soak(Table):
    max_burning_racks: int | None = Field(None, ge=1)


class Signoff(Table):
    roles: tuple[SignerRole, ...] = ()


class Simulator(Table):
    seed: int = 0
    start: datetime | None = None
    faults: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    moved: dict[str, str] = Field(default_factory=dict)
    """By slot: the slot whose first tray is now there."""
    noise: float = Field(0.01, ge=0, le=0.2)
    gpu_spread: float = Field(0.0035, ge=0, le=0.2)
    driver: str | None = None
    drivers: dict[str, str] = Field(default_factory=dict)
    """By rack, in place of `driver`."""
    soak_hours: float = Field(1, gt=0)


class Site(Table):
    format: Literal[2] = 2
    name: Reason
    generation: Generation
    shape: Annotated[str, AnyCase] = "nvl72"
    runs: str = "runs"
    criteria: str | None = None
    sudo: bool = False
    switch_access: bool = True
    gpu_power_cap_watts: float | None = Field(None, gt=0)
    racks: tuple[Rack, ...] = Field(min_length=1)
    slurm: Slurm = Field(default_factory=Slurm)
    kubernetes: Kubernetes | None = None
    ssh: Ssh = Field(default_factory=Ssh)
    bmc: Bmc = Field(default_factory=Bmc)
    tools: Tools = Field(default_factory=Tools)
    env: dict[Variable, Setting] = Field(default_factory=dict, repr=False)
    pass_env: tuple[Variable, ...] = ()
    fabric: Fabric = Field(default_factory=Fabric)
    versions: Versions = Field(default_factory=Versions)
    skip: dict[str, Reason] = Field(default_factory=dict)
    risks: Risks = Field(default_factory=Risks)
    nightly: Nightly = Field(default_factory=Nightly)
    service: Service = Field(default_factory=Service)
    drain: Drain = Field(default_factory=Drain)
    outputs: Outputs = Field(default_factory=Outputs)
    pins: Pins = Field(default_factory=Pins)
    soak: Soak = Field(default_factory=Soak)
    signoff: Signoff = Field(default_factory=Signoff)
    simulator: Simulator | None = None
    checks: tuple[SiteCheck, ...] = ()
    plugins: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        names = [name for rack in self.racks for name in (rack.name, *rack.trays, *rack.switch_trays)]
        names += [each.address for rack in self.racks for each in rack.controllers.values()]
        names += {rack.unit for rack in self.racks} | {FABRIC}
        names += {rack.domain for rack in self.racks if rack.domain and rack.domain != rack.name}
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"racks: {hosts.fold(twice)} is named twice; give each rack, unit and host its own name")
        return self

    @model_validator(mode="after")
    def _has_one_scheduler(self) -> Self:
        if self.kubernetes and self.slurm != Slurm():
            raise ValueError("there is both a [slurm] and a [kubernetes] table; keep the one that runs the racks")
        if self.kubernetes and (self.nightly.max_racks or self.nightly.when_overdue == "reservation"):
            raise ValueError(
                "nightly: Kubernetes has no reservations, and a rack that waits its turn has no pod to be read in; "
                'leave out max_racks and when_overdue = "reservation"'
            )
        return self

    @model_validator(mode="after")
    def _variables_have_one_source(self) -> Self:
        if both := sorted(self.env.keys() & set(self.pass_env)):
            raise ValueError(f"pass_env: {both[0]} is under [env] too; keep one of the two")
        return self

    @model_validator(mode="after")
    def _containers_name_programs(self) -> Self:
        if unknown := sorted(self.slurm.containers.keys() - set(_PROGRAMS_WITH_AN_IMAGE)):
            raise ValueError(f"slurm.containers: {unknown[0]} is not one of {', '.join(_PROGRAMS_WITH_AN_IMAGE)}")
        return self

    @cached_property
    def image_of(self) -> dict[str, str]:
        """The image of each program that has its own, by the program's path."""
        images: dict[str, str] = {}
        for name, image in self.slurm.containers.items():
            keys = _NCCL_TESTS if name == "nccl_tests" else (name,)
            images |= {self.tools.program(key): image for key in keys}
        return images

    @cached_property
    def tuning(self) -> dict[str, str]:
        """The variables of [env] that may be stored and shown."""
        return {name: value for name, value in self.env.items() if is_tuning(name)}

    @cached_property
    def private_env(self) -> dict[str, str]:
        """The rest of [env]. The test programs get these as they get those of `pass_env`."""
        return {name: value for name, value in self.env.items() if not is_tuning(name)}

    @cached_property
    def bmc_of(self) -> dict[str, Controller]:
        """The BMC of each tray, switch tray and power shelf that has one listed."""
        return {host: each for rack in self.racks for host, each in rack.controllers.items()}

    @cached_property
    def rack_of(self) -> dict[str, Rack]:
        """The rack of each tray and switch tray."""
        return {host: rack for rack in self.racks for host in (*rack.trays, *rack.switch_trays)}
