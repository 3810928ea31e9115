"""Slurm's jobs, as far as they limit a run: their step manager, their count of steps, and their end."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rackcheck.sim.faults import Trait
from rackcheck.sim.world import Reply, World

_DEFAULT_MAX_STEPS, _LOW_MAX_STEPS = 40_000, 700
_UNTIL_MAINTENANCE = timedelta(hours=6)


def _max_steps(world: World) -> int:
    return _LOW_MAX_STEPS if Trait.SLURM_STEP_LIMIT in world.traits else _DEFAULT_MAX_STEPS


def config(world: World) -> Reply:
    parameters = "enable_stepmgr" if Trait.SLURM_STEPMGR in world.traits else "(null)"
    return Reply(f"MaxStepCount            = {_max_steps(world)}\nSlurmctldParameters     = {parameters}\n")


@dataclass
class _Job:
    first_tray: str
    ends: datetime | None
    steps: int = 0


class Jobs:
    def __init__(self, world: World) -> None:
        self._world = world
        self._job_of: dict[str, _Job] = {}
        self._maintenance: datetime | None = None

    def allocate(self, trays: tuple[str, ...], now: datetime) -> str:
        """Starts a job. If Slurm has shortened it, it gives the time left as squeue prints it."""
        if Trait.SLURM_MAINTENANCE_SOON in self._world.traits:
            self._maintenance = self._maintenance or now + _UNTIL_MAINTENANCE
        self._job_of |= dict.fromkeys(trays, _Job(trays[0], self._maintenance))
        return f"{timedelta(seconds=(self._maintenance - now).seconds)}\n" if self._maintenance else ""

    def release(self, trays: tuple[str, ...]) -> None:
        for tray in trays:
            self._job_of.pop(tray, None)

    def start_step(self, trays: tuple[str, ...], now: datetime) -> str | None:
        """Counts a step, or gives srun's refusal."""
        job = self._job_of.get(trays[0])
        if job is None:
            return None
        if job.ends and now >= job.ends:
            return "the job reached its time limit"
        if Trait.SLURM_STEPMGR in self._world.traits and self._job_of.get(job.first_tray) is not job:
            return "srun: Unable to create step: Invalid job id specified"
        if job.steps >= _max_steps(self._world):
            return "srun: Unable to create step: Step limit reached for this job"
        job.steps += 1
        return None
