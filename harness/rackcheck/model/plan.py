"""What a run is to do: its racks and domains, the checks that are due, and what a retest measures again."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property

from rackcheck.model.artifacts import Asset, Untested
from rackcheck.model.criteria import Criteria, Limit, NicProfile, RepairKind, Shape
from rackcheck.model.earlier import Earlier
from rackcheck.model.finding import Basis, Phase, Place, host_of, phase_of
from rackcheck.model.profile import POLICIES, Policy, Profile
from rackcheck.model.site import FABRIC, Kubernetes, Rack, Site
from rackcheck.model.waiver import Waiver

_TRIAL_SOAK_HOURS = 0.04
"""It sizes the steps of a trial's one cycle."""


def names_check(pattern: str, check: str) -> bool:
    """A key of [skip] names a check, a phase, or checks by a pattern."""
    return fnmatchcase(check, pattern.lower()) or phase_of(check) == pattern.lower()


def is_skipped(patterns: Iterable[str], check: str) -> bool:
    return any(names_check(pattern, check) for pattern in patterns)


@dataclass(frozen=True)
class Domain:
    """The trays that share one NVLink fabric: one rack in an NVL72."""

    name: str
    racks: tuple[str, ...]
    trays: tuple[str, ...]
    switch_trays: tuple[str, ...]
    unit: str


@dataclass(frozen=True, slots=True)
class PlannedCable:
    a_node: str
    a_port: str
    z_node: str
    z_port: str


@dataclass(frozen=True, slots=True)
class Repaired:
    part: str
    kind: RepairKind


@dataclass(frozen=True, slots=True)
class Owed:
    """What earlier runs leave for this one to show, by domain. It is fixed when the run is planned."""

    phases: tuple[tuple[str, Phase], ...] = ()
    soak_hours: dict[str, float] = field(default_factory=dict)
    pairs: tuple[str, ...] = ()
    """They failed in a pair, so passing alone does not clear them."""
    comparisons: tuple[tuple[str, Phase], ...] = ()
    """They were slower than their peers, so having none does not clear them."""


@dataclass(frozen=True, slots=True)
class Rescored:
    run: str
    criteria_digest: str


@dataclass(frozen=True)
class Scope:
    id: str
    started: datetime
    version: str
    profile: Profile
    phases: tuple[Phase, ...]
    checks: tuple[str, ...]
    racks: tuple[str, ...]
    partners: tuple[str, ...] = ()
    keep_going: bool = False
    imported: bool = False
    cabling: tuple[PlannedCable, ...] = ()
    rescored: Rescored | None = None
    repairs: tuple[Repaired, ...] = ()
    stated: tuple[Repaired, ...] = ()
    """Those of the repairs that were given with --repair."""
    owed: Owed = field(default_factory=Owed)
    format: int = 2
    limits: dict[str, Limit] = field(default_factory=dict)
    """Those that checks declare for themselves, as they stood when the run started."""
    essential: tuple[str, ...] = ()
    """The checks without which it cannot accept a rack."""
    has_every_phase: bool = False
    """No phase that rackcheck had when the run was planned was left out with --phase."""
    added_in_visit: dict[str, int] = field(default_factory=dict)
    """The checks that the run gained when it was resumed, each with the first visit that it covers."""
    in_runs_folder: bool = False
    """Its folder was made beside the site's index and status page."""
    page_suffix: str = ""
    """What the names of those two pages end in, where several sites share a runs folder."""
    assumed: tuple[Repaired, ...] = ()
    """Those of the repairs that nobody stated and no serial shows."""

    trays: tuple[str, ...] = ()
    """Those given with --nodes. Without any, the run has its racks' every tray."""
    named_checks: tuple[str, ...] = ()
    """Those given with --check."""
    serviced: tuple[str, ...] = ()
    """The repaired trays of racks in service. The rest of `trays` are their partners."""
    service_hours: float = 0

    @property
    def is_partial(self) -> bool:
        """It can fail a rack, and cannot accept it. Only a test of serviced trays clears anything."""
        return bool(self.trays or self.named_checks) or self.profile is Profile.TRIAL

    def was_due(self, check: str, visit: int) -> bool:
        return check in self.checks and visit >= self.added_in_visit.get(check, 1)


@dataclass(frozen=True)
class Plan:
    site: Site
    criteria: Criteria
    scope: Scope
    earlier: Earlier = field(default_factory=Earlier)
    waivers: tuple[Waiver, ...] = ()
    newer_limits: dict[str, Limit] = field(default_factory=dict)
    """The shipped limits that a stored run's criteria lack, since today's reading of its evidence may need one."""

    @property
    def simulated(self) -> bool:
        return self.site.simulator is not None

    @property
    def is_acceptance(self) -> bool:
        is_whole = self.scope.has_every_phase and not self.scope.is_partial and not self.skips_an_essential
        return self.scope.profile is Profile.ACCEPTANCE and is_whole

    @property
    def skips_an_essential(self) -> bool:
        return any(is_skipped(self.site.skip, check) for check in self.scope.essential)

    @property
    def policy(self) -> Policy:
        return POLICIES[self.scope.profile]

    @property
    def uses_slurm(self) -> bool:
        return self.policy.uses_scheduler

    @property
    def kubernetes(self) -> Kubernetes | None:
        """The site's table, unless the profile uses no scheduler."""
        return self.site.kubernetes if self.policy.uses_scheduler else None

    @property
    def shape(self) -> Shape:
        return self.criteria.shapes[self.site.shape]

    @property
    def repeats(self) -> int:
        method = self.criteria.method
        if self.policy.is_trial:
            return 1
        return method.repeats if self.policy.full_repeats else method.short_repeats

    @property
    def soak_hours(self) -> float:
        if self.scope.profile is Profile.SERVICE:
            return self.scope.service_hours or self.site.service.soak_hours
        return _TRIAL_SOAK_HOURS if self.policy.is_trial else whole_soak_hours(self.site, self.criteria)

    def limit(self, name: str) -> Limit:
        return self._named_limits[name]

    @cached_property
    def _named_limits(self) -> dict[str, Limit]:
        limits = self.newer_limits | self.limits
        return {name: limit.model_copy(update={"name": name}) for name, limit in limits.items()}

    @cached_property
    def limits(self) -> dict[str, Limit]:
        limits = self.criteria.limits | self.scope.limits
        unbacked = (name for name in self.nics.provisional if name in limits)
        return limits | {
            name: limits[name].model_copy(update={"basis": Basis.PROVISIONAL})
            for name in unbacked
            if limits[name].basis in (Basis.PUBLISHED, Basis.DERIVED)
        }

    @cached_property
    def all_domains(self) -> tuple[Domain, ...]:
        """Of a domain in which the run has chosen trays, only those."""
        return tuple(
            replace(domain, trays=tuple(tray for tray in domain.trays if tray in self.scope.trays) or domain.trays)
            for domain in domains_of(self.site)
        )

    def all_trays_of(self, domain: Domain) -> tuple[str, ...]:
        """With those that the run has not chosen."""
        if not self.scope.trays:
            return domain.trays
        return tuple(tray for rack in self.site.racks if rack.name in domain.racks for tray in rack.trays)

    def has_only_serviced_trays(self, domain: Domain) -> bool:
        """Whether the rest of the rack is busy, so that the trays under test have no known good one beside them."""
        return set(domain.trays).issubset(self.scope.serviced)

    def has_one_serviced_tray(self, domain: Domain) -> bool:
        """Whether a repaired tray is tested with no other tray of its rack at all."""
        return bool(self.scope.serviced) and len(domain.trays) == 1

    def trays_in_use(self, domain: Domain) -> set[str]:
        """Those that a test of serviced trays leaves alone. It cannot tell which of them are down."""
        return set(self.all_trays_of(domain)) - set(domain.trays) if self.scope.serviced else set()

    @cached_property
    def domains(self) -> tuple[Domain, ...]:
        """The domains under test."""
        return tuple(domain for domain in self.all_domains if domain.racks[0] in self.scope.racks)

    @cached_property
    def partners(self) -> tuple[Domain, ...]:
        return tuple(domain for domain in self.all_domains if domain.racks[0] in self.scope.partners)

    @cached_property
    def domain_of(self) -> dict[str, Domain]:
        """The domain of each host, power shelf, rack and domain name."""
        known = {
            name: domain
            for domain in self.all_domains
            for name in (domain.name, *domain.racks, *self.all_trays_of(domain), *domain.switch_trays)
        }
        return known | {shelf: known[rack.name] for rack in self.site.racks for shelf in rack.shelves}

    def racks_at(self, where: str) -> tuple[str, ...]:
        """The racks that a place lies in; none for a unit, a leaf switch or the fabric."""
        name = host_of(where)
        if rack := self.site.rack_of.get(name):
            return (rack.name,)
        domain = self.domain_of.get(name)
        return () if domain is None else (name,) if name in domain.racks else domain.racks

    def reaches_outside(self, where: str) -> bool:
        """Whether a pair, a unit or the fabric takes in racks that this run does not have."""
        absent = set(self.all_domains) - {*self.domains, *self.partners}
        return any(name in (domain.name, domain.unit, FABRIC) for domain in absent for name in Place.of(where).members)

    @cached_property
    def nics(self) -> NicProfile:
        return nic_profile_of(self.site, self.criteria)

    @property
    def nic_gbit_s(self) -> float:
        """The scale-out rate of one GPU."""
        return nic_gbit_s_of(self.site, self.criteria)

    @property
    def port_gbit_s(self) -> float:
        """The rate of one plane of one NIC."""
        return self.nic_gbit_s * self.criteria.hardware.gpus_per_tray / len(self.nics.nics) / self.nics.planes


def whole_soak_hours(site: Site, criteria: Criteria) -> float:
    return site.simulator.soak_hours if site.simulator else criteria.method.soak_hours


def domains_of(site: Site) -> tuple[Domain, ...]:
    members: dict[str, list[Rack]] = {}
    for rack in site.racks:
        members.setdefault(rack.domain or rack.name, []).append(rack)
    return tuple(
        Domain(
            name,
            racks=tuple(rack.name for rack in racks),
            trays=tuple(tray for rack in racks for tray in rack.trays),
            switch_trays=tuple(switch for rack in racks for switch in rack.switch_trays),
            unit=racks[0].unit,
        )
        for name, racks in members.items()
    )


def by_unit(domains: Iterable[Domain]) -> dict[str, list[Domain]]:
    units: dict[str, list[Domain]] = {}
    for domain in domains:
        units.setdefault(domain.unit, []).append(domain)
    return units


def nic_profile_of(site: Site, criteria: Criteria) -> NicProfile:
    """The named profile, with whatever the site gives of its own."""
    fabric = site.fabric
    keys = ("network", "planes", "perftest_args", "gid_index", "traffic_class", "guest")
    own = {name: value for name in keys if (value := getattr(fabric, name)) is not None}
    if fabric.nics:
        own["nics"] = fabric.nics
    return criteria.nic_profiles[fabric.nic_profile or criteria.hardware.nic_profile].model_copy(update=own)


def nic_gbit_s_of(site: Site, criteria: Criteria) -> float:
    """The scale-out rate of one GPU."""
    return site.fabric.nic_gbit_s or nic_profile_of(site, criteria).nic_gbit_s or criteria.hardware.nic_gbit_s


@dataclass(frozen=True, slots=True)
class PhaseSummary:
    phase: Phase
    checks: dict[str, str]
    """What must hold, by the name of each check."""
    hours: float
    """For the rack that takes longest. Racks run side by side."""
    rack_hours: float


@dataclass(frozen=True, kw_only=True)
class PlanSummary:
    format: int = 2
    site: str
    simulated: bool
    generation: str
    profile: str
    can_accept: bool
    racks: tuple[str, ...]
    partners: tuple[str, ...]
    criteria_digest: str
    phases: tuple[PhaseSummary, ...]
    hours: float
    rack_hours: float
    limits: tuple[str, ...]
    """The names of those that will judge it."""
    limits_by_check: dict[str, tuple[str, ...]]
    """It has only the checks that will find something to judge at this site."""
    not_tested: tuple[Untested, ...]
    """What is already known to be left out. A run may find more that the site lacks."""

    def checks_of(self, phase: PhaseSummary) -> dict[str, str]:
        """Those that this site will run."""
        return {name: about for name, about in phase.checks.items() if name in self.limits_by_check}


@dataclass(frozen=True, slots=True)
class Disturbed:
    """A repair that the retest's own readings show, and what it makes due in some domains."""

    repair: Repaired
    domains: tuple[str, ...]
    phases: frozenset[Phase]
    soak_hours: float


@dataclass(frozen=True)
class RetestScope:
    phases: Mapping[str, Set[Phase]]
    """By domain: those that are not carried over from the parent."""
    soak_hours: dict[str, float]
    repairs: tuple[Repaired, ...]
    parent_assets: Mapping[str, Asset] = field(default_factory=dict)
    parent_boots: Mapping[str, str] = field(default_factory=dict)
    """By tray: its boot when the first run of the chain read it."""
    parent_missing: Set[str] = frozenset()
    """The trays that the parent was loaded without."""

    @classmethod
    def owed_by(cls, plan: Plan) -> "RetestScope":
        """What was fixed when the retest was planned."""
        owed, names = plan.scope.owed, [domain.name for domain in plan.domains]
        phases = {name: {phase for domain, phase in owed.phases if domain == name} for name in names}
        hours = {name: min(owed.soak_hours.get(name, 0), plan.soak_hours) for name in names}
        return cls(phases, hours, plan.scope.repairs)

    def after(self, disturbed: Disturbed) -> "RetestScope":
        phases, hours = dict(self.phases), dict(self.soak_hours)
        for name in disturbed.domains:
            phases[name] = {*phases[name], *disturbed.phases}
            hours[name] = max(hours[name], disturbed.soak_hours)
        return replace(self, phases=phases, soak_hours=hours, repairs=(*self.repairs, disturbed.repair))
