"""What a site can lack for running a check: a program, a right or an access."""

from dataclasses import dataclass

from harness.model.artifacts import Untested
from harness.model.finding import Finding, Status
from harness.model.plan import Domain, Plan
from harness.model.profile import Profile


@dataclass(frozen=True, slots=True)
class Lack:
    what: str
    """What goes unexamined."""
    reason: str
    fix: str
    skip: tuple[str, ...]
    """The keys under [skip] with which the site can go without."""
    cause: str

    @property
    def in_words(self) -> str:
        lines = " and ".join(f'"{key}" = "REASON"' for key in self.skip)
        return (
            f"{self.what} cannot be examined: {self.reason}. To fix it, {self.fix}. To go without, add [skip] {lines}"
        )

    def reported(self, plan: Plan, domain: Domain) -> list[Finding | Untested]:
        """It is listed in every profile. Only the site can narrow an acceptance, so there it is also an error."""
        listed = Untested(self.what, f"{self.reason}; {self.fix}", domain.racks)
        if plan.scope.profile is not Profile.ACCEPTANCE or plan.scope.imported:
            return [listed]
        return [Finding(Status.ERROR, domain.name, self.in_words, cause=self.cause), listed]
