"""Holds Slurm allocations, and runs steps in them."""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from threading import Event, Lock

from rackcheck.launch.commands import TIMEOUT_CODES, Commands
from rackcheck.launch.interface import Shell
from rackcheck.launch.local import timed_out
from rackcheck.model import hosts
from rackcheck.model.step import JOB, WIND_DOWN_S, Exit, ExitReason, Output, Step, StepKind

_QUERY_S = 60
_LAUNCH_S = 300
"""What srun or salloc may take beyond its own time limit. A prolog that starts IMEX can take 95 s."""
_NO_CONTROLLER = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Connection refused"
    # What a restarted controller says of a step until the nodes have registered with it again.
    r"|Unable to create step for job \d+: Memory required by task is not available"
)
_NOT_LAUNCHED = re.compile(r"srun: error: (Unable to (?:create step|confirm allocation).*|Slurm job \d+ has expired)")
_TOO_LONG = re.compile(r"Reserved for maintenance|MaxWall|PartitionTimeLimit|time limit is invalid")
"""What Slurm says of a job that it would start if it were shorter."""
_SPANS_TOO_MANY_BLOCKS = re.compile(r"BadConstraints|topology configuration is not available")
"""Under topology/block, what it says of parts of several racks that would fit in fewer."""
_TASK_ENDED = re.compile(
    r"srun: error: \S+: tasks? [\d,-]+: (?:Exited with exit code (\d+)|(?!Terminated|Killed)[A-Z])"
)
_SIGNALLED = (137, 143)
_CUT_BYTES = 1024
_MPI_ABORT = re.compile(r"MPI_ABORT was invoked|called MPI_Abort|An error occurred in MPI_")
"""MPI aborts a job by having Slurm cancel the step, and every task may then be reported as killed."""


@dataclass
class _Srun:
    step: Step
    job: str
    trays: tuple[str, ...]
    end: Event = field(default_factory=Event)
    lost: tuple[str, ...] = ()
    """The trays that left its job while it ran."""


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
        self._running: dict[str, _Srun] = {}
        """By the step's key."""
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
        launched, output = self._take(step)
        parts = self._in_whole_blocks(step.hosts)
        if not (output.exit.code and _SPANS_TOO_MANY_BLOCKS.search(output.stderr) and len(parts) > 1):
            return launched, output
        taken = [self._take(replace(step, hosts=trays)) for trays in parts]
        refused = (own for _, own in taken if own.exit.code != 0)
        return "; ".join(line for line, _ in taken), next(refused, taken[0][1])

    def _in_whole_blocks(self, trays: tuple[str, ...]) -> list[tuple[str, ...]]:
        """The trays of all the whole domains together, and those of each other domain apart."""
        parts: dict[str | None, list[str]] = defaultdict(list)
        named = set(trays)
        for tray in trays:
            domain = self._commands.plan.domain_of.get(tray)
            parts[None if domain is None or named.issuperset(domain.trays) else domain.name].append(tray)
        return [tuple(own) for own in parts.values()]

    def _take(self, step: Step) -> tuple[str, Output]:
        argv = self._commands.salloc(step)
        output = self._request(argv, step)
        # A minimum is not given at first, since the backfill scheduler may then grant no more than that.
        if output.exit.code and _TOO_LONG.search(output.stderr):
            argv = [*argv, self._commands.least_time(step)]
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

    def release(self, step: Step) -> tuple[str, Output]:
        jobs = dict.fromkeys(job for tray in step.hosts if (job := self._job_of.get(tray)))
        if not jobs:
            return "", self._unallocated(step.hosts)
        released = [self._leave(job, step) for job in jobs]
        failed = (output for _, output in released if output.exit.code != 0)
        return "; ".join(line for line, _ in released), next(failed, released[0][1])

    def _leave(self, job: str, step: Step) -> tuple[str, Output]:
        """Takes the step's trays out of a job, or ends the job if they are its last."""
        with self._resizing:
            self._refresh(job)
            held = [tray for tray, own in list(self._job_of.items()) if own == job]
            if keep := tuple(tray for tray in held if tray not in step.hosts):
                return self.shrink(replace(step, hosts=keep))
            self._remove_container(self._with_container.intersection(held))
            output = self.query(["scancel", job])
            for tray in held if output.exit.code == 0 else ():
                self._job_of.pop(tray, None)
        if output.exit.code == 0:
            self._wait_for_epilog(job)
        return f"scancel {job}", output

    def _wait_for_epilog(self, job: str) -> None:
        """Until it has ended, the trays cannot be taken again."""
        began, listing = time.monotonic(), ["squeue", "--noheader", "--all", f"--jobs={job}", "--format=%i"]
        while (waited := time.monotonic() - began) < _LAUNCH_S and self.query(listing).stdout.strip():
            if self._stop.wait(min(0.2 + waited / 10, 5)):
                return

    def shrink(self, step: Step) -> tuple[str, Output]:
        job = self._job_of.get(step.hosts[0], "")
        leaving = {tray for tray, own in list(self._job_of.items()) if own == job and tray not in step.hosts}
        self._remove_container(self._with_container & leaving)
        argv = self._commands.shrink(step, job)
        output = self.query(argv) if all(map(self.holds, step.hosts)) else self._unallocated(step.hosts)
        for tray in leaving if output.exit.code == 0 else ():
            self._job_of.pop(tray, None)
        return shlex.join(argv), output

    def run(self, step: Step, trays: tuple[str, ...]) -> tuple[str, dict[str, Output]]:
        """One srun for the trays of each job. Only trays of partial racks can be in several."""
        held = tuple(filter(self.holds, trays))
        if step.kind is StepKind.MPI and held != trays:
            return "", {JOB: self._unallocated(trays)}
        if self._commands.image_of(step):
            self._with_container.update(held)
        outputs = {tray: self._unallocated((tray,)) for tray in trays if tray not in held}
        launched = []
        jobs = {tray: self._job_of.get(tray, "") for tray in held}
        for job in dict.fromkeys(jobs.values()):
            own = held if step.kind is StepKind.MPI else tuple(tray for tray in held if jobs[tray] == job)
            argv = self._commands.srun(step, own, job)
            launched.append(shlex.join(argv))
            limit_s = step.command.limit_s + (0 if step.kind is StepKind.MPI else _LAUNCH_S)
            output = self._srun(_Srun(step, job, own), argv, limit_s)
            if step.kind is StepKind.MPI:
                return launched[0], {JOB: output}
            outputs |= _by_tray(output, own, step)
        return "; ".join(launched), {tray: outputs[tray] for tray in trays}

    def _srun(self, srun: _Srun, argv: list[str], limit_s: float) -> Output:
        step = srun.step
        self._running[step.key] = srun
        if self._stop.is_set():
            srun.end.set()
        output = self.query(argv, limit_s, srun.end, self._private if step.runs_a_test_program else None)
        del self._running[step.key]
        if srun.lost:
            return replace(output, exit=_node_failure(srun.lost))
        return replace(output, exit=self._explain(output, step, srun.job))

    def end_steps_on_lost_trays(self) -> None:
        """Under `enable_stepmgr`, a step is not told that one of its nodes has gone down, and waits for it."""
        running = [each for each in list(self._running.values()) if each.step.kind is StepKind.MPI]
        if not running:
            return
        jobs = ",".join({each.job for each in running})
        listed = self.query(["squeue", "--noheader", f"--jobs={jobs}", "--states=RUNNING", "--format=%i %N"])
        nodes_of = dict(re.findall(r"^(\d+) (\S+)$", listed.stdout, re.M))
        for srun in (each for each in running if each.job in nodes_of):
            left = set(hosts.expand(nodes_of[srun.job]))
            if lost := tuple(tray for tray in srun.trays if tray not in left):
                self._refresh(srun.job)
                srun.lost = lost
                srun.end.set()

    def end(self, step: Step) -> None:
        """Ends one load early. The TERM goes to its tasks, since srun passes on only a KILL."""
        if srun := self._running.get(step.key):
            own = [name for name, trays in self._steps_of(srun.job).items() if not trays.isdisjoint(srun.trays)]
            if own:
                self.query(["scancel", "--signal=TERM", *own])

    def stop(self) -> None:
        """Lets the running loads end by themselves, and then ends every srun."""
        has_loads = any(each.step.kind is StepKind.LOAD for each in list(self._running.values()))
        if has_loads and not self._is_ending_loads:
            self._is_ending_loads = True
            self._wind_down()
        self._stop.set()
        for srun in list(self._running.values()):
            srun.end.set()

    def _wind_down(self) -> list[str]:
        """Sends a TERM to this run's steps, and gives those that it did not end."""
        if steps := self._own_steps():
            self.query(["scancel", "--signal=TERM", *steps], stop=Event())
        deadline = time.monotonic() + WIND_DOWN_S
        while steps and time.monotonic() < deadline:
            time.sleep(0.5)
            steps = self._own_steps()
        return steps

    def _own_steps(self) -> list[str]:
        listing = ["squeue", "--noheader", "--all", f"--name={self._commands.job_name}", "--format=%i"]
        jobs = self.query(listing, stop=Event()).stdout.split()
        return [step for job in filter(None, [*jobs, self._held_job]) for step in self._steps_of(job)]

    def _steps_of(self, job: str) -> dict[str, set[str]]:
        """The trays of each of this run's steps in a job. Under `enable_stepmgr`, squeue lists no steps."""
        shown = self.query(["scontrol", "--oneliner", "show", "step", job], stop=Event()).stdout
        name = re.escape(self._commands.job_name)
        steps = re.findall(rf"^StepId=(\d+\.\d+) .* NodeList=(\S+) .* Name={name} ", shown, re.M)
        return {step: set(hosts.expand(nodes)) for step, nodes in steps if nodes != "(null)"}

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
            return _node_failure(tuple(dict.fromkeys(failed)))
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


def _node_failure(lost: tuple[str, ...]) -> Exit:
    return Exit(ExitReason.NODE_FAILED, note=f"Slurm lost {', '.join(lost)} during the step", lost=lost)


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
