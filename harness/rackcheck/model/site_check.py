"""A site's own check, as its site file gives it under [[checks]]."""

import hashlib
import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rackcheck.model.criteria import RepairKind
from rackcheck.model.errors import suggest
from rackcheck.model.finding import Phase
from rackcheck.model.profile import Profile
from rackcheck.model.schema import AnyCase, Table

READING_PHASES = (Phase.PREFLIGHT, Phase.INVENTORY, Phase.NVLINK)
_NOT_PART_OF_THE_TEST = {"action", "repair", "profiles", "seconds", "simulated_output"}


def check_name(name: str) -> str:
    """Raises ValueError unless it is a phase, a dot and a name of the check's own."""
    phase, _, own = name.partition(".")
    if phase not in tuple(Phase):
        raise ValueError(f"{name!r} must begin with its phase, as in inventory.scratch-read; {suggest(phase, Phase)}")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", own):
        raise ValueError(f"{name!r}: after the phase and a dot, use small letters, digits, '_' and '-'")
    return name


class SiteCheck(Table):
    name: Annotated[str, AnyCase]
    command: tuple[str, ...] = Field(min_length=1)
    on: Annotated[Literal["tray", "rack", "pair", "unit", "site"], AnyCase] = "tray"
    kind: Annotated[Literal["training"], AnyCase] | None = None
    pattern: str | None = None
    unit: str = ""
    at_least: float | None = Field(None, ge=0)
    at_most: float | None = Field(None, ge=0)
    within_percent_of_peers: float | None = Field(None, gt=0)
    action: str = "Read the command's output in the evidence."
    repair: Annotated[RepairKind, AnyCase] = RepairKind.SET_UP
    profiles: tuple[Annotated[Profile, AnyCase], ...] = ()
    seconds: int = Field(600, ge=1)
    tasks_per_tray: int | None = Field(None, ge=1)
    simulated_output: str = ""

    @property
    def digest(self) -> str:
        """A digest of what the check runs and of how that is judged."""
        table = self.model_dump_json(exclude=_NOT_PART_OF_THE_TEST, exclude_defaults=True)
        return hashlib.sha256(table.encode()).hexdigest()[:16]

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        check_name(self.name)
        limited = (self.at_least, self.at_most, self.within_percent_of_peers) != (None, None, None)
        if self.on != "tray" and self.name.partition(".")[0] in READING_PHASES:
            raise ValueError(
                f'{self.name}: on = "{self.on}" loads whole racks, so name a phase that does, such as scale-up'
            )
        if self.on != "tray" and Profile.BRINGUP in self.profiles:
            raise ValueError(
                f'{self.name}: on = "{self.on}" needs Slurm, which bringup does not use; leave that profile out'
            )
        if self.on not in ("tray", "rack") and self.name.startswith(f"{Phase.SOAK}."):
            raise ValueError(f'{self.name}: racks part in the soak, so on = "{self.on}" needs an earlier phase')
        if self.on == "tray" and self.tasks_per_tray:
            raise ValueError(f"{self.name}: tasks_per_tray is for a job on a rack, pair, unit or site")
        # env would take such a first word as its own, and srun starts a second job at a lone colon.
        if not re.fullmatch(r"[^-=\s][^=\n]*", self.command[0]):
            raise ValueError(
                f"{self.name}: command: its first word must be the program; for a variable, begin with env"
            )
        if any(word == ":" or "\0" in word for word in self.command):
            raise ValueError(f"{self.name}: command: a word cannot be a lone ':' or hold a NUL; call it from a script")
        if self.at_least is not None and self.at_most is not None:
            raise ValueError(f"{self.name}: give at_least or at_most, not both; a second check can hold the other")
        if self.pattern is None:
            if limited and not self.kind:
                raise ValueError(f"{self.name}: a limit needs a `pattern` that finds the value")
            return self
        try:
            groups = re.compile(self.pattern).groupindex
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{self.name}: pattern: not a regular expression: {error}") from None
        if "value" not in groups:
            raise ValueError(f"{self.name}: pattern: mark the number with a group, as in (?P<value>[0-9.]+)")
        if not limited:
            raise ValueError(f"{self.name}: give at_least, at_most or within_percent_of_peers for the value")
        return self
