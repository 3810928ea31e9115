"""A generation's hardware, methods and limits."""

import hashlib
import json
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from rackcheck.model.finding import Basis, Phase
from rackcheck.model.schema import AnyCase, Table

Generation = Annotated[Literal["gb200", "gb300", "rubin"], AnyCase]
Network = Annotated[Literal["infiniband", "ethernet", "roce", "efa"], AnyCase]
Optics = Annotated[Literal["pluggable", "co-packaged"], AnyCase]
PciAddress = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$"), AnyCase]

GIGABYTES_IN = {"GB/s": 1, "Gb/s": 1 / 8, "TB/s": 1000, "Tb/s": 1000 / 8}
"""The units in which a rate may be given."""


class Limit(Table):
    """A limit whose unit begins `% of` is a share of a rate that the check supplies."""

    unit: str
    fail: float | None = Field(None, ge=0)
    warn: float | None = Field(None, ge=0)
    weight: float = Field(0, ge=0)
    source: str = Field(min_length=1)
    basis: Annotated[Basis, AnyCase]
    name: str = Field("", exclude=True)
    """Its key among the limits. `Plan.limit` fills it in, so that a finding can say what judged it."""
    is_floor: bool | None = None
    """It is set for one that a check declares itself. limit_uses.py has the shipped ones."""

    @property
    def is_share(self) -> bool:
        return self.unit.startswith("% of")

    def scaled(self, reference: float, unit: str = "GB/s") -> "Limit":
        """This limit in `unit`, where `reference` is the rate that a share refers to."""
        if self.is_share:
            return self._times(reference / 100, unit)
        if self.unit != unit and {self.unit, unit} <= GIGABYTES_IN.keys():
            return self._times(GIGABYTES_IN[self.unit] / GIGABYTES_IN[unit], unit)
        return self

    def _times(self, factor: float, unit: str) -> "Limit":
        fail, warn = (None if value is None else round(value * factor, 2) for value in (self.fail, self.warn))
        return self.model_copy(update={"unit": unit, "fail": fail, "warn": warn})


class Published(Table):
    """A figure that others have measured."""

    low: float
    high: float | None = None
    unit: str
    source: str


class Hardware(Table):
    gpus_per_tray: int = Field(ge=1)
    gpu_device_ids: tuple[str, ...]
    gpu_names: tuple[str, ...]
    memory_mib: int | None = None
    links_per_gpu: int = Field(ge=1)
    link_gbyte_s: float = Field(gt=0)
    nominal_gpu_tbyte_s: float
    nic_gbit_s: float = Field(gt=0)
    nic_profile: str
    optics: Optics


class Shape(Table):
    racks: int = Field(ge=1)
    trays_per_rack: int = Field(ge=1)
    switch_trays_per_rack: int = Field(ge=1)
    leaders: int = Field(ge=1)
    floors_from_trays: int = Field(ge=1)
    published: bool


class Nic(Table):
    pci: PciAddress
    gpu: int = Field(ge=0)


class NicProfile(Table):
    network: Network
    nics: tuple[Nic, ...] = Field(min_length=1)
    planes: int = Field(1, ge=1, le=8)
    perftest_args: tuple[str, ...] = ()
    nic_gbit_s: float | None = Field(None, gt=0)
    """The scale-out rate of one GPU, where it is not the generation's."""
    gid_index: int | None = Field(None, ge=0, le=255)
    traffic_class: int | None = Field(None, ge=0, le=255)
    guest: bool = False
    """The trays are a cloud's guests, which see neither their links' physical layer nor their leaves."""
    provisional: tuple[str, ...] = ()
    """The limits that no public figure backs on such trays."""
    source: str

    def functions(self, nic: Nic) -> tuple[str, ...]:
        """The PCI functions of a NIC: one for each plane."""
        return tuple(f"{nic.pci[:-1]}{int(nic.pci[-1]) + plane}" for plane in range(self.planes))


class Method(Table):
    scored_gib: float = Field(gt=0)
    repeats: int = Field(ge=1)
    short_repeats: int = Field(ge=1)
    confirmations: int = Field(ge=1)
    confirming_peers: int = Field(ge=2)
    racks_to_compare: int = Field(ge=2)
    assumed_noise_percent: float = Field(gt=0)
    sigmas: float = Field(gt=0)
    ceiling_allowance_percent: float = Field(ge=0)
    alltoall_floor_to_domains: int = Field(ge=2)
    old_counters: Annotated[Literal["warn", "fail"], AnyCase]
    soak_hours: float = Field(gt=0)
    soak_step_minutes: float = Field(gt=0)
    baseline_nights: int = Field(ge=1)
    collective_seconds: int = Field(ge=1)
    reading_seconds: int = Field(ge=1)
    stop_when_clear: bool = False


class RepairKind(StrEnum):
    SET_UP = "set-up"
    CABLE = "cable"
    NIC = "nic"
    FIRMWARE = "firmware"
    RESEAT = "reseat"
    TRAY = "tray"
    SWITCH_TRAY = "switch-tray"


class Repair(Table):
    """What a kind of repair could have disturbed."""

    phases: tuple[Phase, ...]
    soak_hours: float = Field(ge=0)

    @property
    def disturbs(self) -> set[Phase]:
        """Training uses both NVLink and the NICs, so it goes with either's phase."""
        phases = {phase for phase in self.phases if phase is not Phase.SOAK or self.soak_hours}
        return phases | {Phase.TRAINING} if phases & {Phase.SCALE_UP, Phase.SCALE_OUT} else phases


class Criteria(Table):
    format: Literal[1, 2] = 2
    generation: Generation
    hardware: Hardware
    method: Method
    shapes: dict[str, Shape]
    nic_profiles: dict[str, NicProfile]
    repairs: dict[RepairKind, Repair]
    limits: dict[str, Limit]

    def power_limit_for(self, device_id: str) -> str:
        """The name of a model's power limit. A variant of the generation's GPU has one of its own."""
        own = f"inventory.power-limit-{device_id}"
        return own if own in self.limits else "inventory.power-limit"

    def has_gpu(self, device_id: str | None) -> bool:
        """Whether a PCI device is the generation's GPU, or a variant of it."""
        return device_id in self.hardware.gpu_device_ids or f"inventory.power-limit-{device_id}" in self.limits

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content: comments, key order and `extends` make no difference."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
