"""Slurm as the scheduler."""

from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.model.step import Command, Visit
from rackcheck.schedulers.interface import HeldJob, Holds, JobLimits, ListedTray, Listing, Query, TimeLeft, TrayState
from rackcheck.tools import slurm


@dataclass
class SlurmScheduler:
    site: Site
    name: str = "Slurm"
    code: str = "slurm"
    steps_see_host: bool = True

    @property
    def mpi_setting(self) -> str:
        return f"slurm.mpi ({self.site.slurm.mpi})"

    @property
    def reads_unallocated(self) -> bool:
        return self.site.ssh.trays != "srun"

    @property
    def pool(self) -> str:
        return f"partition {self.site.slurm.partition}" if self.site.slurm.partition else self.name

    def list_trays(self, trays: tuple[str, ...], for_run: bool = False) -> Query[Listing]:
        def parse(text: str) -> Listing:
            nodes = slurm.parse_nodes(text).nodes
            return Listing({tray: ListedTray(self._state(own), own.state, own.reason) for tray, own in nodes.items()})

        return Query("nodes", slurm.nodes_argv(trays, self.site.slurm.partition), parse)

    def _state(self, node: slurm.Node) -> TrayState:
        if node.is_free(bool(self.site.slurm.reservation)):
            return TrayState.FREE
        if node.is_busy:
            return TrayState.BUSY
        if "drain" in node.state:
            return TrayState.DRAINED
        return TrayState.DEAD if node.state.endswith("*") or node.state == "down" else TrayState.UNUSABLE

    def held_job(self, job: str) -> Query[HeldJob]:
        def parse(text: str) -> HeldJob:
            found = slurm.parse_job(text)
            return HeldJob(found.nodes if found.state == "RUNNING" else (), found.problems)

        return Query("job", slurm.job_argv(job), parse)

    def time_limits(self, visit: Visit) -> dict[str, Query[TimeLeft]]:
        settings = self.site.slurm

        def of_job(text: str) -> TimeLeft:
            job = slurm.parse_job(text)
            return TimeLeft(job.seconds_left, job.problems)

        def of_partition(text: str) -> TimeLeft:
            limit = slurm.parse_partition(text)
            return TimeLeft(limit.seconds, limit.problems)

        def of_reservation(text: str) -> TimeLeft:
            end = slurm.parse_reservation(text)
            return TimeLeft((end.seconds or 0) - visit.started.timestamp() - 2 * settings.wait_seconds, end.problems)

        if visit.job:
            return {f"job {visit.job}": Query("job", slurm.job_argv(visit.job), of_job)}
        limits = {
            "the partition's time limit": Query("partition", slurm.partition_argv(settings.partition), of_partition)
        }
        if name := settings.reservation:
            limits[f"reservation {name}"] = Query("reservation", slurm.reservation_argv(name), of_reservation)
        return limits

    def job_limits(self) -> Query[JobLimits]:
        def parse(text: str) -> JobLimits:
            config = slurm.parse_config(text)
            has_manager = config.manages_steps_on_a_node or "--stepmgr" in self.site.slurm.salloc_args
            return JobLimits(has_manager, config.max_steps, config.problems)

        return Query("config", slurm.CONFIG_ARGV, parse, "scontrol")

    def take(self, minutes: int, wait_s: float, overdue: bool = False) -> Command:
        nightly = self.site.nightly
        turn = "--nice=10000" if nightly.when_overdue == "queue" else f"--reservation={nightly.reservation}"
        return Command((f"--time={minutes}", *([turn] if overdue else [])), wait_s)

    def granted_seconds(self, said: str) -> float | None:
        return slurm.seconds(said)

    def left_out(self, said: str) -> dict[str, str]:
        return {}

    def lost_race(self, complaint: str) -> bool:
        return "busy" in complaint

    def drain(self, tray: str, reason: str) -> tuple[str, ...]:
        return slurm.drain_argv(tray, reason)

    def resume(self, tray: str) -> tuple[str, ...]:
        return slurm.resume_argv(tray)

    def hold(self, name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
        # A job can name only one reservation, and the site's own already keeps users out.
        return () if self.hold_in_use else slurm.reserve_argv(name, trays)

    def release(self, name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
        return slurm.end_reservation_argv(name)

    def list_holds(self) -> Query[Holds]:
        return Query("reservations", slurm.RESERVATIONS_ARGV, lambda text: Holds(slurm.parse_reservations(text)))

    def settings_within(self, hold: str) -> dict[str, dict[str, object]]:
        return {"slurm": {"reservation": hold}}

    @property
    def hold_in_use(self) -> str | None:
        return self.site.slurm.reservation
