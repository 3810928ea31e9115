"""The launcher for real hardware: it sends each step through Slurm, Kubernetes or SSH."""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import UTC, datetime
from threading import Event
from typing import TYPE_CHECKING

from rackcheck.launch.commands import TIMEOUT_CODES, Commands
from rackcheck.launch.kubernetes.transport import Pods
from rackcheck.launch.local import LocalShell, timed_out
from rackcheck.launch.private_env import PrivateEnv
from rackcheck.launch.slurm import Slurm
from rackcheck.launch.ssh.pool import HOST_KEY_CHANGED, SshPool
from rackcheck.model.bmc import Role
from rackcheck.model.plan import Plan
from rackcheck.model.step import JOB, WIND_DOWN_S, Exit, ExitReason, Outcome, Output, Step, StepKind

if TYPE_CHECKING:
    from rackcheck.launch.redfish.client import BmcClient

_ROLL_CALL_S = 20
_SSH_MARGIN_S = WIND_DOWN_S + 5
"""Lets `timeout` on the tray end a command first, so that it is not left running there."""


class ClusterLauncher:
    def __init__(
        self,
        plan: Plan,
        ssh: SshPool,
        held_job: str | None = None,
        bmcs: "BmcClient | None" = None,
        private: PrivateEnv | None = None,
    ) -> None:
        self._private = private or PrivateEnv()
        self._plan, self._ssh, self._commands, self._stop = plan, ssh, Commands(plan), Event()
        self._bmcs, login_node = bmcs, plan.site.slurm.login_node
        passwords = [plan.site.bmc.login_for(role)[1] for role in Role]
        passwords += filter(None, [plan.site.outputs.webhook_variable])
        local = LocalShell(plan.site.nightly.webhook_variable, passwords)
        shell, statement = ssh.shell(login_node) if login_node else local, self._private.statement
        self.slurm = Slurm(self._commands, shell, self._stop, held_job, statement)
        self._pods = Pods(plan, plan.kubernetes, local, self._stop, statement) if plan.kubernetes else None
        self.scheduler = self._pods or self.slurm
        # The campaign bounds how many steps run at once, and threads start only as they are needed.
        self._threads = ThreadPoolExecutor(1024, "step")
        self._running: set[Future[Outcome]] = set()
        self._refuse_ssh: set[str] = set()
        self._ended_early: dict[str, str] = {}
        self._next_roll_call = 0.0

    def submit(self, step: Step) -> None:
        self._running.add(self._threads.submit(self._outcome, step))

    def wait(self) -> list[Outcome]:
        if time.monotonic() > self._next_roll_call:
            self._next_roll_call = time.monotonic() + _ROLL_CALL_S
            self._threads.submit(self.slurm.end_steps_on_lost_trays)
        done, self._running = wait(self._running, 0.25, FIRST_COMPLETED)
        return [future.result() for future in done]

    def now(self) -> datetime:
        return datetime.now(UTC)

    def stop(self) -> None:
        self.slurm.stop()

    def end(self, step: Step, why: str) -> None:
        self._ended_early[step.key] = why
        self._threads.submit(self.scheduler.end, step)

    def close(self) -> str | None:
        self.stop()
        self._threads.shutdown()
        try:
            return self.scheduler.clean_up()
        finally:
            self._ssh.close()

    def _outcome(self, step: Step) -> Outcome:
        started = self.now()
        launched, outputs = self._run(step)
        outputs = {host: self._private.hidden_in(output) for host, output in outputs.items()}
        if why := self._ended_early.get(step.key):
            outputs = {host: replace(own, exit=Exit(ExitReason.INTERRUPTED, note=why)) for host, own in outputs.items()}
        return Outcome(step, launched, started, self.now(), outputs)

    def _run(self, step: Step) -> tuple[str, dict[str, Output]]:
        if self._bmcs and step.kind is StepKind.BMCS:
            return self._commands.shown(step, ""), self._bmcs.read(step, self._stop)
        if step.kind is StepKind.LOGIN:
            return self._commands.shown(step, ""), {JOB: self.scheduler.query(step.command.argv, step.command.limit_s)}
        if step.kind.changes_allocation:
            operations = {StepKind.ALLOCATE: self.scheduler.allocate, StepKind.RELEASE: self.scheduler.release}
            line, output = operations.get(step.kind, self.slurm.shrink)(step)
            return line, {JOB: output}
        if not self._commands.uses_ssh(step):
            return self._pods.run(step) if self._pods else self.slurm.run(step, step.hosts)
        direct = tuple(host for host in step.hosts if host not in self._refuse_ssh or not self.slurm.holds(host))
        outputs = self._over_ssh(step, direct)
        if self._plan.site.ssh.trays == "auto":
            # A changed host key is something to hear of, not to go around.
            refused = (host for host, output in outputs.items() if output.exit.ending is ExitReason.NOT_STARTED)
            self._refuse_ssh.update(host for host in refused if HOST_KEY_CHANGED not in outputs[host].exit.note)
        by_srun = tuple(host for host in step.hosts if host in self._refuse_ssh and self.slurm.holds(host))
        by_ssh = tuple(host for host in direct if host not in by_srun)
        launched = [self._commands.shown(replace(step, hosts=by_ssh), "")] if by_ssh else []
        if by_srun:
            line, through_slurm = self.slurm.run(step, by_srun)
            launched, outputs = [*launched, line], outputs | through_slurm
        unasked = tuple(host for host in step.hosts if host not in outputs)
        outputs |= self._over_ssh(step, unasked)
        return "; ".join(launched), {host: outputs[host] for host in step.hosts}

    def _over_ssh(self, step: Step, hosts: tuple[str, ...]) -> dict[str, Output]:
        switches = step.kind is StepKind.SWITCHES
        lines = {host: self._commands.over_ssh(step, host) for host in hosts}
        limit_s = step.command.limit_s + (0 if switches else _SSH_MARGIN_S)
        private = self._private.statement if step.runs_a_test_program else None
        outputs = self._ssh.run_each(
            lines, limit_s, self._stop, switches=switches, together=step.kind is StepKind.LOAD, private=private
        )
        overdue = timed_out(step.command.limit_s)
        return {
            host: replace(own, exit=overdue) if own.exit.code in TIMEOUT_CODES else own for host, own in outputs.items()
        }
