"""A stored step as a command that can be pasted into a shell on the login node."""

import shlex
from dataclasses import replace

from rackcheck.launch.commands import Commands
from rackcheck.model import hosts
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.plan import Plan
from rackcheck.model.step import Record, Step, StepKind
from rackcheck.store.run_folder import RunFolder
from rackcheck.tools.commands import unwrapped

_SHORT = 600
_OF_THE_SCRIPT = ("RACKCHECK_", "NCCL_DEBUG_FILE")


def find(folder: RunFolder, name: str) -> Record:
    """`name` is a step's key, its id, or the path of one of its files."""
    records = {record.step.key: record for record in folder.records()}
    wanted = name.rpartition("evidence/")[2].removesuffix(".json").removesuffix(".out.gz").removesuffix(".err.gz")
    found = records.get(wanted) or records.get(f"{wanted}.1")
    if found is None:
        raise InputError(f"{folder.path}: it has no step {name!r}; {suggest(wanted, records)}")
    return found


def own_command(step: Step) -> str:
    """What runs on each host."""
    env = [f"{name}={value}" for name, value in step.command.env.items() if not name.startswith(_OF_THE_SCRIPT)]
    is_bare = unwrapped(step.command.argv) != step.command.argv
    env = env if is_bare else [f"{name}={value}" for name, value in step.command.env.items()]
    return shlex.join([*(["env", *env] if env else []), *unwrapped(step.command.argv)])


def short_command(plan: Plan, record: Record, folder: RunFolder) -> str:
    step, site, commands = record.step, plan.site, Commands(plan)
    if step.kind is StepKind.BMCS or step.kind.changes_allocation or not step.command.argv:
        return record.launched if step.command.argv or step.kind.changes_allocation else f"# {record.launched}"
    own = own_command(step)
    from_the_run = f'"$({shlex.join(["rackcheck", "show", str(folder.path), step.key, "--bare"])})"'
    in_place = own if len(own) <= _SHORT else f"sh -c {from_the_run}"
    if step.kind is StepKind.LOGIN:
        return in_place
    if commands.uses_ssh(step):
        user = site.ssh.switch_user if step.kind is StepKind.SWITCHES else site.ssh.user
        ssh = ["ssh", *(["-F", site.ssh.config] if site.ssh.config else []), *(["-l", user] if user else [])]
        return f"{shlex.join([*ssh, step.hosts[0]])} {shlex.quote(own) if len(own) <= _SHORT else from_the_run}"
    if plan.kubernetes:
        return f"# In a pod of {plan.kubernetes.image} on {hosts.fold(step.hosts)}, {step.tasks} a tray:\n{in_place}"
    # The ends of a NIC's flow find each other by the name of their tray.
    if step.kind is StepKind.LOAD and len(own) > _SHORT:
        in_place = f"""sh -c 'RACKCHECK_HOST=$SLURMD_NODENAME sh -c "$0"' {from_the_run}"""
    alone = step if step.kind.is_load else replace(step, hosts=step.hosts[:1])
    return f"{shlex.join(commands.srun_alone(alone))} {in_place}"
