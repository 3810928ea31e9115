"""A launcher that is only an event queue, on a virtual clock."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from rackcheck.launch.commands import Commands
from rackcheck.launch.local import timed_out
from rackcheck.launch.redfish.walk import ROOT, Layout, Walk, as_text
from rackcheck.model.bmc import FAILED, NOT_FOUND, delay_in, subjects_in
from rackcheck.model.finding import SOAK_LOAD
from rackcheck.model.plan import Plan
from rackcheck.model.step import JOB, Exit, ExitReason, Outcome, Output, Record, Step, StepKind
from rackcheck.sdk.check import Tool
from rackcheck.sim import bmc, system
from rackcheck.sim.faults import Trait
from rackcheck.sim.jobs import Jobs
from rackcheck.sim.programs import answer
from rackcheck.sim.world import Call, Reply, World

_JOB_ID = "1"
_GET_SECONDS = 0.05
_ENDING_S = 5


class SimulatedLauncher:
    def __init__(self, plan: Plan, earlier: Iterable[Record] = (), tools: Sequence[Tool] = ()) -> None:
        """`earlier` is what the run has already done, from which the counters and the clock go on."""
        self.world, self._commands = World(plan, tools), Commands(plan)
        self._now = plan.scope.started
        self._queue: list[Outcome] = []
        self._soaked_s: dict[str, float] = defaultdict(float)
        self._allocated: tuple[str, ...] = ()
        self._jobs = Jobs(self.world)
        self._layouts: dict[str, Layout] = defaultdict(Layout)
        for record in earlier:
            self._wear(record.step, record.seconds)
            self._now = max(self._now, record.ended)

    def submit(self, step: Step) -> None:
        # A fault that begins during a load shows in that load.
        self._soak_for(step, step.command.typical_s, counted=False)
        groups = {host: (host,) for host in step.hosts} if step.kind.is_per_host else {JOB: step.hosts}
        by_srun = (step.kind.is_per_host or step.kind is StepKind.MPI) and not self._commands.uses_ssh(step)
        by_srun &= step.kind is not StepKind.BMCS
        srun = tuple(self._commands.srun(step, step.hosts, _JOB_ID)) if by_srun else ()
        if step.kind is StepKind.ALLOCATE:
            self._allocated += step.hosts
        elif srun:
            self.world.job_trays = self._allocated
        if srun and (refusal := self._jobs.start_step(step.hosts, self._now)):
            results = dict.fromkeys(groups, (Output(Exit(ExitReason.NOT_STARTED, note=refusal)), 1.0))
        else:
            results = {name: self._run(step, trays, srun) for name, trays in groups.items()}
        if (
            Trait.SLURM_WAIT_TIME in self.world.traits
            and srun
            and step.kind is StepKind.LOAD
            and "--wait=0" not in srun
        ):
            results[step.hosts[-1]] = Output(Exit(ExitReason.INTERRUPTED, note="its task was killed")), 1
        seconds = max(seconds for _, seconds in results.values())
        self._wear(step, seconds)
        outputs = {name: output for name, (output, _) in results.items()}
        launched = self._commands.shown(step, _JOB_ID)
        self._queue.append(Outcome(step, launched, self._now, self._now + timedelta(seconds=seconds), outputs))

    def _wear(self, step: Step, seconds: float) -> None:
        if step.kind.is_load and not step.command.beside:
            self.world.load_seconds.update(dict.fromkeys(step.hosts, round(seconds)))
        self._soak_for(step, seconds, counted=True)

    def _soak_for(self, step: Step, seconds: float, counted: bool) -> None:
        if step.kind.is_load and step.purpose == SOAK_LOAD and not step.command.beside:
            for domain in dict.fromkeys(self.world.plan.domain_of[tray] for tray in step.hosts):
                self.world.reach_hour(domain, (self._soaked_s[domain.name] + seconds) / 3600)
                self._soaked_s[domain.name] += seconds * counted

    def _run(self, step: Step, trays: tuple[str, ...], srun: tuple[str, ...]) -> tuple[Output, float]:
        if step.kind is StepKind.BMCS:
            return self._read_bmc(step, trays[0])
        if srun and self._lacks_pod(step, trays):
            return Output(Exit(ExitReason.NOT_STARTED, note="the run has no pod on it")), 0
        if step.kind.changes_allocation:
            # A job that waits its turn, or has a reservation, gets busy trays in the end.
            taken = len(step.command.argv) == 1 and any(
                system.node_state(self.world, tray)[0] != "idle" for tray in trays
            )
            said = (
                "error: Unable to allocate resources: Requested nodes are busy"
                if taken
                else f"Granted job allocation {_JOB_ID}"
            )
            by_salloc = step.kind is StepKind.ALLOCATE and not self.world.plan.kubernetes
            reply = Reply(stderr=f"salloc: {said}\n" * by_salloc, code=int(taken))
            if by_salloc and not taken:
                reply = replace(reply, stdout=self._jobs.allocate(trays, self._now))
            elif step.kind is StepKind.RELEASE:
                self._jobs.release(trays)
        elif dead := [
            host for host in trays if self.world.fault("unreachable", host) or self.world.fault("switch-down", host)
        ]:
            return Output(
                Exit(ExitReason.NOT_STARTED, note=f"cannot connect to {dead[0]}: no answer", lost=(dead[0],))
            ), 10
        else:
            reply = answer(self.world, Call(step.command.argv, trays, step.key, step.command.env, step.tasks, srun))
        hung = reply.seconds > step.command.limit_s
        end = timed_out(step.command.limit_s) if hung else Exit(ExitReason.EXITED, reply.code)
        return Output(end, reply.stdout, reply.stderr), min(reply.seconds, step.command.limit_s)

    def _lacks_pod(self, step: Step, trays: tuple[str, ...]) -> bool:
        """On Kubernetes, only a host pod reaches a tray that the run does not hold."""
        settings = self.world.plan.kubernetes
        if settings is None or (step.command.on_host and settings.host == "pod"):
            return False
        return not set(trays).issubset(self._allocated)

    def _read_bmc(self, step: Step, host: str) -> tuple[Output, float]:
        """The real client's walk, over simulated resources. A BMC answers though its host is down."""
        # A reading is delayed only so that it falls within a load.
        delay_s = delay_in(step.command.argv)
        served = bmc.resources(self.world, host, delay_s > 0)
        walk = Walk(
            lambda links: [served.get(link, {FAILED: NOT_FOUND}) for link in links], served[ROOT], self._layouts[host]
        )
        read = walk.read(self.world.site.bmc_of[host].role, subjects_in(step.command.argv))
        return Output(Exit(ExitReason.EXITED, 0), as_text(read)), delay_s + _GET_SECONDS * len(read)

    def wait(self) -> list[Outcome]:
        self._now = min((outcome.ended for outcome in self._queue), default=self._now)
        ended = [outcome for outcome in self._queue if outcome.ended <= self._now]
        self._queue = [outcome for outcome in self._queue if outcome.ended > self._now]
        return ended

    def now(self) -> datetime:
        return self._now

    def stop(self) -> None:
        """Its steps take no real time, so they are left to end."""

    def end(self, step: Step, why: str) -> None:
        for index, outcome in enumerate(self._queue):
            if outcome.step.key == step.key:
                outputs = dict.fromkeys(outcome.outputs, Output(Exit(ExitReason.INTERRUPTED, note=why)))
                self._queue[index] = replace(outcome, ended=self._now + timedelta(seconds=_ENDING_S), outputs=outputs)

    def close(self) -> None:
        """It holds nothing."""
