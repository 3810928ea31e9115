"""What a retest measures again, and what it knows of its parent run."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from harness.model.artifacts import Asset
from harness.model.finding import Phase
from harness.model.plan import Plan, Repaired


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
