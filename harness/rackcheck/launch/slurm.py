"""Holds Slurm allocations, and runs steps in them."""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from threading import Event, Lock

from rackcheck.launch.commands import TIMEOUT_CODES, Commands
from rackcheck.launch.interface import Shell
from rackcheck.launch.local import timed_out
from rackcheck.model import hosts
from rackcheck.model.step import JOB, Exit, ExitReason, Output, Step, StepKind

_QUERY_S = 60
_LAUNCH_S = 300
"""What srun or salloc may take beyond its own time limit. A prolog that starts IMEX can take 95 s."""
_WIND_DOWN_S = 10
"""How long a load has to end by itself after a TERM."""
_NO_CONTROLLER = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Connection refused"
    # What a restarted controller says of a step until the nodes have registered with it again.
    r"|Unable to create step for job \d+: Memory required by task is not available"
)
_NOT_LAUNCHED = re.compile(r"srun: error: (Unable to (?:create step|confirm allocation).*|Slurm job \d+ has expired)")
_TOO_LONG = re.compile(r"Reserved for maintenance|MaxWall|PartitionTimeLimit|time limit is invalid")
"""What Slurm says of a job that it would start if it were shorter."""
_TASK_ENDED = re.compile(
    r"srun: error: \S+: tasks? [\d,-]+: (?:Exited with exit code (\d+)|(?!Terminated|Killed)[A-Z])"
)
_SIGNALLED = (137, 143)
_CUT_BYTES = 1024
_MPI_ABORT = re.compile(r"MPI_ABORT was invoked|called MPI_Abort|An error occurred in MPI_")
"""MPI aborts a job by having Slurm cancel the step, and every task may then be reported as killed."""


class Slurm:
    def __init__(
        self, commands: Commands, shell: Shell, stop: Event, held_job: str | None, private: str | None = None
    ) -> None:
        self._private = private
        self._commands, self._shell, self._stop, self._held_job = commands, shell, stop, held_job
        self._job_of: dict[str, str] = {}
        self._lost: dict[str, str] = {}
        """Why a tray that was allocated no longer is."""
        self._taken_out: set[str] = set()
        """Those of them that left a job which goes on."""
        self._touched = False
        self._resizing = Lock()
        self._with_container: set[str] = set()
        self._kept_to_manage: set[str] = set()
        """Trays that were given back, and stay in their job only to start its steps."""
        self._running_loads: set[str] = set()
        self._is_ending_loads = False

    def holds(self, tray: str) -> bool:
        return tray in self._job_of

    def query(
        self, argv: Sequence[str], limit_s: float = _QUERY_S, stop: Event | None = None, private: str | None = None
    ) -> Output:
        """A command that Slurm never received is tried again while the controller restarts."""
        stop = stop or self._stop
        patience = time.monotonic() + self._commands.plan.site.slurm.wait_seconds
        while True:
            output = self._shell.run(argv, limit_s, stop, private=private)
            unheard = (
                output.exit.code
                and not output.stdout
                and "rackcheck-" not in output.stderr
                and _NO_CONTROLLER.search(output.stderr)
            )
            if not unheard or time.monotonic() > patience or stop.wait(2):
                return output

    def allocate(self, step: Step) -> tuple[str, Output]:
        self._touched = True
        if self._held_job:
            self._job_of |= dict.fromkeys(step.hosts, self._held_job)
            return f"(inside job {self._held_job})", Output(Exit(ExitReason.EXITED, 0))
        argv = self._commands.salloc(step)
        output = self._request(argv, step)
        # A minimum is not given at first, since the backfill scheduler may then grant no more than that.
        if output.exit.code and _TOO_LONG.search(output.stderr):
            argv = self._commands.shorter_salloc(step)
            output = self._request(argv, step)
        if output.exit.code == 0 and (granted := re.search(r"Granted job allocation (\d+)", output.stderr)):
            self._job_of |= dict.fromkeys(step.hosts, granted[1])
            time_left = self.query(["squeue", "--noheader", f"--jobs={granted[1]}", "--format=%L"])
            output = replace(output, stdout=time_left.stdout)
        elif output.exit.code == 0:
            output = replace(
                output,
                exit=Exit(ExitReason.NOT_STARTED, note="salloc named no job; leave --quiet out of slurm.salloc_args"),
            )
        return shlex.join(argv), output

    def _request(self, salloc: list[str], step: Step) -> Output:
        """Runs salloc. If the job does not start, Slurm's reason is added: salloc only says that it timed out."""
        output = self.query(salloc, step.command.limit_s + _LAUNCH_S)
        if not output.exit.code or _NO_CONTROLLER.search(output.stderr):
            return output
        name = self._commands.job_name
        latest_first = ["squeue", "--noheader", "--all", "--states=all", f"--name={name}", "--sort=-i", "--format=%r"]
        reason = self.query(latest_first).stdout.partition("\n")[0].strip()
        if reason in ("", "None"):
            return output
        return replace(output, stderr=f"{output.stderr.rstrip()} (Slurm's reason: {reason})\n")

    def _step_manager(self, job: str) -> str | None:
        """The tray that starts the job's steps under `enable_stepmgr`. Without it, the job can start no more."""
        shown = self.query(["scontrol", "--oneliner", "show", "job", job]).stdout
        host = re.search(r" BatchHost=(\S+)", shown)
        return host[1] if host and " StepMgrEnabled=Yes" in shown else None

    def release(self, step: Step) -> tuple[str, Output]:
        """Takes the trays out of their job, or ends the job if they are its last."""
        with self._resizing:
            job = next((self._job_of[tray] for tray in step.hosts if self.holds(tray)), None)
            if job is None:
                return "", self._unallocated(step.hosts)
            self._refresh(job)
            keep = tuple(tray for tray, own in list(self._job_of.items()) if own == job and tray not in step.hosts)
            manager = self._step_manager(job)
            if manager in step.hosts:
                self._kept_to_manage.add(manager)
            if not self._kept_to_manage.issuperset(keep):
                return self.shrink(replace(step, hosts=(*keep, manager) if manager in step.hosts else keep))
            self._remove_container(self._with_container.intersection((*step.hosts, *keep)))
            output = self.query(["scancel", job])
            for tray in (*step.hosts, *keep) if output.exit.code == 0 else ():
                self._job_of.pop(tray, None)
                self._kept_to_manage.discard(tray)
            return f"scancel {job}", output

    def shrink(self, step: Step) -> tuple[str, Output]:
        self._remove_container(self._with_container - set(step.hosts))
        argv = self._commands.shrink(step, self._job_of.get(step.hosts[0], ""))
        output = self.query(argv) if all(map(self.holds, step.hosts)) else self._unallocated(step.hosts)
        if output.exit.code == 0:
            self._job_of = {tray: self._job_of[tray] for tray in step.hosts}
        return shlex.join(argv), output

    def run(self, step: Step, trays: tuple[str, ...]) -> tuple[str, dict[str, Output]]:
        """One srun for the trays of each job. Only a nightly run's partial racks have more than one job."""
        held = tuple(filter(self.holds, trays))
        if step.kind is StepKind.MPI and held != trays:
            return "", {JOB: self._unallocated(trays)}
        if self._commands.plan.site.slurm.container and step.command.in_container:
            self._with_container.update(held)
        outputs = {tray: self._unallocated((tray,)) for tray in trays if tray not in held}
        launched = []
        jobs = {tray: self._job_of.get(tray, "") for tray in held}
        for job in dict.fromkeys(jobs.values()):
            own = held if step.kind is StepKind.MPI else tuple(tray for tray in held if jobs[tray] == job)
            argv = self._commands.srun(step, own, job)
            launched.append(shlex.join(argv))
            limit_s = step.command.limit_s + (0 if step.kind is StepKind.MPI else _LAUNCH_S)
            if step.kind is StepKind.LOAD:
                self._running_loads.add(step.key)
            output = self.query(argv, limit_s, private=self._private if step.runs_a_test_program else None)
            self._running_loads.discard(step.key)
            output = replace(output, exit=self._explain(output, step, job))
            if step.kind is StepKind.MPI:
                return launched[0], {JOB: output}
            outputs |= _by_tray(output, own, step)
        return "; ".join(launched), {tray: outputs[tray] for tray in trays}

    def end_loads(self) -> None:
        """Lets the running loads end by themselves. Call it before ending srun, which passes on only a KILL."""
        if self._running_loads and not self._is_ending_loads:
            self._is_ending_loads = True
            self._wind_down()

    def _wind_down(self) -> list[str]:
        """Sends a TERM to this run's steps, and gives those that it did not end."""
        if steps := self._own_steps():
            self.query(["scancel", "--signal=TERM", *steps], stop=Event())
        deadline = time.monotonic() + _WIND_DOWN_S
        while steps and time.monotonic() < deadline:
            time.sleep(0.5)
            steps = self._own_steps()
        return steps

    def _own_steps(self) -> list[str]:
        """Each job is asked for its steps, since under `enable_stepmgr` squeue lists none."""
        name, never = self._commands.job_name, Event()
        jobs = self.query(["squeue", "--noheader", "--all", f"--name={name}", "--format=%i"], stop=never).stdout.split()
        steps = []
        for job in [*jobs, self._held_job] if self._held_job else jobs:
            shown = self.query(["scontrol", "--oneliner", "show", "step", job], stop=never).stdout
            steps += re.findall(rf"^StepId=(\d+\.\d+) .* Name={re.escape(name)} ", shown, re.M)
        return steps

    def _remove_container(self, trays: set[str]) -> None:
        """Removes the run's container before the trays are given back, since only a step can reach them."""
        jobs = {tray: job for tray, job in list(self._job_of.items()) if tray in trays}
        for job in set(jobs.values()):
            own = tuple(tray for tray in jobs if jobs[tray] == job)
            self.query(self._commands.remove_container(own, job), _LAUNCH_S, Event())
        self._with_container -= jobs.keys()

    def _unallocated(self, trays: tuple[str, ...]) -> Output:
        missing = next(tray for tray in trays if not self.holds(tray))
        note = self._lost.get(missing, "it is not in the run's allocation")
        return Output(Exit(ExitReason.NOT_STARTED, note=note, lost=(missing,) if missing in self._taken_out else ()))

    def _explain(self, output: Output, step: Step, job: str) -> Exit:
        """Why a step ended. srun exits 143 alike for a failed task, a time limit and a cancelled job."""
        said = output.stderr
        if output.exit.ending is not ExitReason.EXITED or (output.exit.code == 0 and "CANCELLED AT" not in said):
            return output.exit
        if self._is_ending_loads:
            return Exit(ExitReason.INTERRUPTED, note="the run was stopped")
        codes = [int(ended[1] or 139) for ended in _TASK_ENDED.finditer(said)]
        own = next((code for code in codes if code not in _SIGNALLED), None)
        if own is None and _MPI_ABORT.search(said):
            own = 1
        gone = self._refresh(job)
        if failed := re.findall(r"Node failure on (\S+)", said):
            lost = tuple(dict.fromkeys(failed))
            return Exit(ExitReason.NODE_FAILED, note=f"Slurm lost {', '.join(lost)} during the step", lost=lost)
        if refused := _NOT_LAUNCHED.search(said):
            return Exit(ExitReason.NOT_STARTED, note=gone or f"srun: {refused[1]}")
        if gone or (own is None and re.search("CANCELLED AT|Force Terminated|Job step aborted", said)):
            late = "DUE TO TIME LIMIT" in said
            return Exit(
                ExitReason.INTERRUPTED,
                note=f"job {job} reached its time limit" if late else gone or "the step was cancelled",
            )
        return (
            timed_out(step.command.limit_s)
            if own == TIMEOUT_CODES[0]
            else Exit(ExitReason.EXITED, own or output.exit.code)
        )

    def _refresh(self, job: str) -> str | None:
        """Forgets the trays that the job has lost. Gives the reason if it has ended altogether."""
        listed = self.query(["squeue", "--noheader", f"--jobs={job}", "--states=RUNNING", "--format=%N"])
        if listed.exit.code != 0 and "Invalid job id" not in listed.stderr:
            return None
        left = set(hosts.expand(listed.stdout)) if listed.stdout.strip() else set()
        reason = None if left else f"job {job} was cancelled, or reached its time limit"
        for tray in [tray for tray, own in list(self._job_of.items()) if own == job and tray not in left]:
            self._lost[tray] = reason or f"Slurm took {tray} out of job {job}"
            if not reason:
                self._taken_out.update((tray,))
            self._job_of.pop(tray, None)
        return reason

    def clean_up(self, always: bool = False) -> str | None:
        """Ends this run's jobs, and its steps in a job that the user holds. Gives what to do if that failed."""
        if not (self._touched or always):
            return None
        name, never = self._commands.job_name, Event()
        if steps := self._wind_down():
            self.query(["scancel", *steps], stop=never)
        self._remove_container(self._with_container)
        self.query(["scancel", f"--name={name}"], stop=never)
        for _ in range(150):
            left = self.query(["squeue", "--noheader", "--all", f"--name={name}", "--format=%i"], stop=never)
            if left.exit.code != 0 or not left.stdout.strip():
                break
            time.sleep(0.2)
        return (
            None
            if left.exit.code == 0 and not left.stdout.strip()
            else f"a job may be left behind: run scancel --name={name}"
        )


def _by_tray(output: Output, trays: tuple[str, ...], step: Step) -> dict[str, Output]:
    """Parts the lines of `srun --label` by task, and each task by the tray that it named."""
    out, err = (_by_task(text) for text in (output.stdout, output.stderr))
    outputs = {}
    for task, text in err.items():
        if named := re.search(r"^rackcheck-host (\S+)\n", text, re.M):
            ended = re.search(r"rackcheck-exit (\d+)\n", text)
            if ended and (int(ended[1]) not in _SIGNALLED or output.exit.ending is ExitReason.EXITED):
                code = int(ended[1])
                end = timed_out(step.command.limit_s) if code in TIMEOUT_CODES else Exit(ExitReason.EXITED, code)
            elif output.exit.ending is ExitReason.NODE_FAILED and named[1] not in output.exit.lost:
                end = replace(output.exit, ending=ExitReason.INTERRUPTED)
            else:
                end = output.exit if output.exit.code != 0 else Exit(ExitReason.INTERRUPTED, note="its task was killed")
            outputs[named[1]] = Output(end, out.get(task, ""), re.sub(r"rackcheck-(?:host|exit) \S+\n", "", text))
    silent = output.exit if output.exit.code != 0 else Exit(ExitReason.NOT_STARTED, note="srun started no task there")
    return {tray: outputs.get(tray) or Output(silent, "", err.get("", "")) for tray in trays}


def _by_task(text: str) -> dict[str, str]:
    lines: dict[str, list[str]] = {}
    for task, line in re.findall(r"^(?: *(\d+): )?(.*\n)", text, re.M):
        lines.setdefault(task, []).append(line[:-1] if task and _was_cut(line[:-1]) else line)
    return {task: "".join(own) for task, own in lines.items()}


def _was_cut(line: str) -> bool:
    """`--label` cuts a long line into several. Where that cuts a character, up to three bytes have been read as one."""
    size = len(line.encode()) - 2 * line.count("\ufffd")
    return _CUT_BYTES - 2 * line.endswith("\ufffd") <= size <= _CUT_BYTES
