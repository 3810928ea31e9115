"""The kinds of run, and how they differ."""

from dataclasses import dataclass
from enum import StrEnum


class Profile(StrEnum):
    ACCEPTANCE = "acceptance"
    BRINGUP = "bringup"
    NIGHTLY = "nightly"
    QUICK = "quick"
    TRIAL = "trial"
    SERVICE = "service"
    """The test that `retest` gives the repaired trays of a rack in service."""


@dataclass(frozen=True)
class Policy:
    uses_scheduler: bool = True
    full_repeats: bool = False
    in_service: bool = False
    """The racks run users' jobs. The run tests only what is free, and a drained tray is no alert."""
    has_time_budget: bool = False
    follows_history: bool = False
    """It compares its figures with their baselines."""
    follows_users: bool = False
    """Users' jobs have run on the trays, so an Xid that a program caused is no alert."""
    is_trial: bool = False
    """It launches each of an acceptance's programs once, shortened, and follows nothing up."""


POLICIES = {
    Profile.ACCEPTANCE: Policy(full_repeats=True),
    Profile.BRINGUP: Policy(uses_scheduler=False),
    Profile.NIGHTLY: Policy(in_service=True, has_time_budget=True, follows_history=True, follows_users=True),
    Profile.SERVICE: Policy(full_repeats=True, follows_history=True, follows_users=True),
    Profile.QUICK: Policy(),
    Profile.TRIAL: Policy(is_trial=True),
}
