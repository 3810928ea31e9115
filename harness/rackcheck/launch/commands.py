"""The command lines that carry a step to its hosts. `plan` prints the very ones that a run uses."""

import shlex
from dataclasses import dataclass

from rackcheck.launch import private_env
from rackcheck.launch.kubernetes.manifests import Manifests
from rackcheck.model import hosts
from rackcheck.model.bmc import subjects_in
from rackcheck.model.plan import Plan
from rackcheck.model.step import WIND_DOWN_S, Step, StepKind

TIMEOUT_CODES = (124, 137)
"""What `timeout` exits with when its TERM, or then its KILL, ended the command."""
_LEAST_MINUTES = 60
"""Room for everything before the soak."""
# One srun serves a whole rack, so each task says which tray it is on and how its command ended. A program that is
# built with MPI and finds a step's variables would wait for other ranks, so they are removed. After a TERM, the task
# waits for its command, since Slurm kills whatever a task leaves behind.
_EACH_TRAY = (
    'trap "exit 143" TERM; '
    'export RACKCHECK_HOST=$SLURMD_NODENAME; echo "rackcheck-host $RACKCHECK_HOST" >&2; '
    "unset SLURM_JOBID SLURM_JOB_ID SLURM_STEPID SLURM_STEP_ID SLURM_NODELIST; "
    f'timeout --foreground -k {WIND_DOWN_S} "$@"; echo "rackcheck-exit $?" >&2'
)


@dataclass(frozen=True)
class Commands:
    plan: Plan

    @property
    def job_name(self) -> str:
        return f"rackcheck-{self.plan.scope.id}"

    @property
    def _gpus(self) -> list[str]:
        # Every task must see all the tray's GPUs, since the test programs choose among them by local rank.
        return [f"--gpus-per-node={self.plan.criteria.hardware.gpus_per_tray}"] if self.plan.site.slurm.gres else []

    @property
    def _charged_to(self) -> list[str]:
        named = {name: getattr(self.plan.site.slurm, name) for name in ("partition", "account", "qos", "reservation")}
        return [f"--{name}={value}" for name, value in named.items() if value]

    def srun_alone(self, step: Step) -> list[str]:
        """The srun that a person would put before a step's program. It makes its own job."""
        slurm, image = self.plan.site.slurm, self.image_of(step)
        argv = ["srun", f"--nodes={len(step.hosts)}", f"--nodelist={hosts.fold(step.hosts)}", *self._charged_to]
        argv += [f"--ntasks-per-node={step.tasks}", *self._gpus, "--exclusive", "--cpu-bind=none", "--propagate=NONE"]
        argv += [f"--mpi={slurm.mpi}" if step.kind is StepKind.MPI else "--label"]
        argv += [f"--container-image={image}"] if image else []
        argv += [f"--container-mounts={','.join(slurm.container_mounts)}"] if image and slurm.container_mounts else []
        return [*argv, *slurm.srun_args]

    def salloc(self, step: Step) -> list[str]:
        slurm = self.plan.site.slurm
        return [
            "salloc",
            "--no-shell",
            # One tray that fails must not end the other racks' tests.
            "--no-kill",
            "--exclusive",
            "--mem=0",
            f"--job-name={self.job_name}",
            f"--immediate={step.command.limit_s:.0f}",
            f"--nodes={len(step.hosts)}",
            f"--nodelist={hosts.fold(step.hosts)}",
            *self._gpus,
            *self._charged_to,
            *slurm.salloc_args,
            *step.command.argv,
        ]

    def least_time(self, step: Step) -> str:
        """The option with which Slurm may shorten a job, to fit before maintenance or under a QOS's limit."""
        minutes = next(int(word.removeprefix("--time=")) for word in step.command.argv if word.startswith("--time="))
        return f"--time-min={min(minutes, _LEAST_MINUTES)}"

    def shrink(self, step: Step, job: str) -> list[str]:
        # scontrol leaves two scripts in its working directory.
        script = 'd=$(mktemp -d) && cd "$d" && scontrol update "$@"; code=$?; rm -rf "$d"; exit $code'
        return ["sh", "-c", script, "rackcheck-shrink", f"JobId={job}", f"NodeList={hosts.fold(step.hosts)}"]

    def image_of(self, step: Step) -> str | None:
        """The pyxis image that a step runs in: its program's own, or the one for all the test programs."""
        site = self.plan.site
        if not step.runs_a_test_program:
            return None
        own = next((image for program, image in site.image_of.items() if program in step.command.argv), None)
        return own or (site.slurm.container if step.command.in_container else None)

    def _container_name(self, image: str) -> str:
        own = list(self.plan.site.slurm.containers.values())
        return f"{self.job_name}-{own.index(image) + 1}" if image in own else self.job_name

    def remove_container(self, trays: tuple[str, ...], job: str) -> list[str]:
        """pyxis keeps a named container's unpacked image on each tray, unless the site scopes containers to jobs."""
        slurm = self.plan.site.slurm
        images = filter(None, dict.fromkeys((slurm.container, *slurm.containers.values())))
        names = [f"pyxis_{self._container_name(image)}" for image in images]
        script = 'for name; do enroot remove -f "$name" 2>/dev/null; done; true'
        return [
            *("srun", f"--jobid={job}", "--overlap", "--mem=0", "--input=none", "--mpi=none", "--wait=0"),
            *(f"--nodes={len(trays)}", f"--ntasks={len(trays)}", f"--nodelist={hosts.fold(trays)}"),
            *("sh", "-c", script, "rackcheck-remove", *names),
        ]

    def srun(self, step: Step, trays: tuple[str, ...], job: str) -> list[str]:
        slurm = self.plan.site.slurm
        argv = [
            "srun",
            f"--jobid={job}",
            f"--job-name={self.job_name}",
            "--overlap",
            "--mem=0",
            # Otherwise srun reads on in whatever was pasted after it.
            "--input=none",
            # Otherwise the tasks get the login node's limit on locked memory, and RDMA cannot register its buffers.
            "--propagate=NONE",
            # A site's WaitTime would kill the other trays' tasks soon after the first tray has finished.
            "--wait=0",
            f"--ntasks={len(trays) * step.tasks}",
        ]
        if step.ordered:
            # Otherwise ranks follow Slurm's node order, whatever the order of the list.
            argv += [
                "--distribution=arbitrary",
                "--nodelist=" + ",".join(tray for tray in trays for _ in range(step.tasks)),
            ]
        else:
            argv += [f"--nodes={len(trays)}", f"--ntasks-per-node={step.tasks}", f"--nodelist={hosts.fold(trays)}"]
        argv += [*self._gpus, "--cpu-bind=none", "--export=ALL"]
        argv += (
            [f"--mpi={slurm.mpi}", "--kill-on-bad-exit=1"] if step.kind is StepKind.MPI else ["--mpi=none", "--label"]
        )
        if image := self.image_of(step):
            # The name saves unpacking the image for each step. Without no_exec, a step would join one that has hung.
            argv += [f"--container-image={image}", f"--container-name={self._container_name(image)}:no_exec"]
            if slurm.container_mounts:
                argv.append(f"--container-mounts={','.join(slurm.container_mounts)}")
        wrapper = (
            []
            if step.kind is StepKind.MPI
            else ["sh", "-c", _EACH_TRAY, "rackcheck-tray", f"{step.command.limit_s:.0f}"]
        )
        return [*argv, *slurm.srun_args, *wrapper, *self._with_env(step, {})]

    def over_ssh(self, step: Step, host: str) -> str:
        if step.kind is StepKind.SWITCHES:
            # An NVOS login may allow nothing but `nv`.
            return shlex.join(step.command.argv)
        argv = self._with_env(step, {"RACKCHECK_HOST": host} if step.kind is StepKind.LOAD else {})
        return shlex.join(["timeout", "-k", str(WIND_DOWN_S), f"{step.command.limit_s:.0f}", *argv])

    def uses_ssh(self, step: Step) -> bool:
        """Whether SSH is the first choice."""
        if step.kind is StepKind.BMCS:
            return False
        if step.kind is StepKind.SWITCHES or (step.kind.is_per_host and not self.plan.uses_slurm):
            return True
        if self.plan.kubernetes:
            return step.command.on_host and self.plan.kubernetes.host == "ssh"
        return step.kind is StepKind.TRAYS and not step.command.in_container and self.plan.site.ssh.trays != "srun"

    def shown(self, step: Step, job: str) -> str:
        """The step as a line for a shell."""
        if step.kind is StepKind.BMCS:
            site, subjects = self.plan.site, " and ".join(subjects_in(step.command.argv))
            addresses = hosts.fold(site.bmc_of[host].address for host in step.hosts)
            return f"# Redfish GETs of {subjects}, from {addresses} on port {site.bmc.port}"
        if self.uses_ssh(step):
            config = ["-F", self.plan.site.ssh.config] if self.plan.site.ssh.config else []
            user = self.plan.site.ssh.switch_user if step.kind is StepKind.SWITCHES else self.plan.site.ssh.user
            ssh = shlex.join(["ssh", "-n", *config, *(["-l", user] if user else [])])
            line = shlex.quote(self.over_ssh(step, "@HOST@")).replace("@HOST@", "'\"$host\"'")
            ending = "& done; wait" if step.kind is StepKind.LOAD else "; done"
            return f'for host in {" ".join(step.hosts)}; do {ssh} "$host" {line}{ending}'
        if step.kind is StepKind.LOGIN:
            return shlex.join(step.command.argv)
        if self.plan.kubernetes:
            return Manifests(self.plan, self.plan.kubernetes).shown(step)
        if step.kind is StepKind.ALLOCATE:
            return shlex.join(self.salloc(step))
        if step.kind is StepKind.RELEASE:
            return f"# scontrol update takes {hosts.fold(step.hosts)} out of job {job}"
        return shlex.join(self.shrink(step, job) if step.kind is StepKind.SHRINK else self.srun(step, step.hosts, job))

    def _with_env(self, step: Step, more: dict[str, str]) -> list[str]:
        """The argv behind `env`, since --export cuts values at commas, and a container's variables beat the job's."""
        env, argv = step.command.env | more, list(step.command.argv)
        if env:
            argv = ["env", *(f"{name}={value}" for name, value in env.items()), *argv]
        return private_env.unpacking(argv) if private_env.is_for(step, self.plan.site) else argv
