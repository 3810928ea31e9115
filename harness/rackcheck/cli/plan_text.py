"""What `rackcheck plan` prints: a script that can be pasted into a shell, one screen of phases, or JSON."""

import json
import shlex
from collections.abc import Sequence

from rackcheck.cli import terminal
from rackcheck.launch.commands import Commands
from rackcheck.launch.kubernetes.manifests import Manifests
from rackcheck.model import hosts
from rackcheck.model.finding import SOAK_LOAD, Basis, Phase, phase_of
from rackcheck.model.plan import Plan, PlanSummary
from rackcheck.model.step import Step, StepKind
from rackcheck.model.wording import counted, simulated_mark
from rackcheck.report import terminal as tables
from rackcheck.report.html import pages
from rackcheck.report.html.pages import duration

_JOB = "@JOB@"


def rounds(steps: list[Step]) -> int:
    """The longest chain of load tests in which each must wait for the one before, because they share a tray."""
    depth: dict[str, int] = {}
    for step in (step for step in steps if step.kind.is_load):
        depth |= dict.fromkeys(step.hosts, 1 + max(depth.get(host, 0) for host in step.hosts))
    return max(depth.values(), default=0)


def _minutes_before_soak(timed: list[tuple[Step, float]]) -> float:
    ends = (start + step.command.typical_s for step, start in timed if phase_of(step.purpose) is not Phase.SOAK)
    return max(ends, default=0) / 60


def since_the_pin(limits: Sequence[str]) -> str:
    return f"These limits are new since the site was pinned, and have their shipped values: {', '.join(limits)}."


def document(plan: Plan, timed: list[tuple[Step, float]], job: str | None, unpinned: Sequence[str] = ()) -> str:
    """The plan as JSON."""
    commands = Commands(plan)
    steps = [
        {
            "id": step.id,
            "check": step.purpose,
            "hosts": [host for host in step.hosts if host],
            "loads": step.kind.is_load,
            "start_s": round(start),
            "typical_s": round(step.command.typical_s),
            "command": commands.shown(step, job or "JOB"),
        }
        for step, start in timed
    ]
    planned = {
        "site": plan.site.name,
        "generation": plan.site.generation,
        "profile": plan.scope.profile,
        "racks": plan.scope.racks,
        "partners": plan.scope.partners,
        "limits_since_the_pin": unpinned,
        "checks": plan.scope.checks,
        "rounds": rounds([step for step, _ in timed]),
        "minutes_before_soak": round(_minutes_before_soak(timed), 1),
        "soak_hours": plan.soak_hours if SOAK_LOAD in plan.scope.checks else 0,
        "steps": steps,
    }
    return json.dumps(planned, indent=1)


def script(plan: Plan, timed: list[tuple[Step, float]], job: str | None, unpinned: Sequence[str] = ()) -> str:
    commands, steps, minutes = Commands(plan), [step for step, _ in timed], _minutes_before_soak(timed)
    soak = f", then {plan.soak_hours:g} h of soak (its first cycle is shown)" if SOAK_LOAD in plan.scope.checks else ""
    lines = [
        f"# {' '.join(plan.site.name.split())}: {plan.scope.profile} of {hosts.fold(plan.scope.racks)} "
        f"({plan.site.generation}). Nothing has been run.",
        f"# {len(steps)} steps, in {rounds(steps)} rounds of load. About {minutes:.0f} minutes if all is well{soak}.",
        "# Steps on different racks run side by side. A fault adds follow-up tests, and closes gates.",
    ]
    if plan.site.slurm.login_node:
        lines.append(f"# Slurm's commands run on {plan.site.slurm.login_node}.")
    if unpinned:
        lines.append(f"# {since_the_pin(unpinned)}")
    manifests = Manifests(plan, plan.kubernetes) if plan.kubernetes else None
    lines += ["# A run also gives mpirun its pods' addresses and a key, so its lines cannot be pasted."] * bool(
        manifests
    )
    # Each script is written once, and then named.
    scripts = {
        argv[index + 1]: argv[index + 2].removeprefix("rackcheck-").replace("-", "_") + "_sh"
        for step in steps
        if not commands.uses_ssh(step) and (step.kind.is_per_host or step.kind is StepKind.MPI)
        for argv in [manifests.in_pod(step) if manifests else commands.srun(step, step.hosts[:1], _JOB)]
        for index in range(len(argv) - 2)
        if argv[index] == "-c" and argv[index + 2].startswith("rackcheck-")
    }
    lines += ["", *(f"{name}={shlex.quote(text)}" for text, name in scripts.items())]
    purpose = ""
    for step in steps:
        if step.purpose != purpose:
            lines += ["", f"# {step.purpose}"]
        purpose, line = step.purpose, commands.shown(step, _JOB).replace(_JOB, '"$job"')
        for text, name in scripts.items():
            line = line.replace(shlex.quote(text), f'"${name}"')
        if step.kind is StepKind.ALLOCATE and manifests:
            line = f"{line.partition('  #')[0]} <<'MANIFESTS'\n{manifests.as_yaml(step)}MANIFESTS"
        elif step.kind is StepKind.ALLOCATE:
            line = (
                f"job={shlex.quote(job)}"
                if job
                else f"{line}\njob=$(squeue --noheader --name={commands.job_name} --format=%i)"
            )
        lines.append(line)
    ending = manifests.clean_up_line if manifests else f"scancel --name={commands.job_name}"
    if plan.uses_slurm and not job:
        lines += ["", ending]
    return "\n".join(lines)


def show(plan: Plan, summary: PlanSummary, unpinned: Sequence[str]) -> None:
    say, phases, limits = terminal.say, summary.phases, pages.limits_of(plan, summary)
    partners = f", paired with {hosts.fold(summary.partners)}" if summary.partners else ""
    say(
        f"{summary.site}{simulated_mark(summary.simulated)}: {summary.profile} of {hosts.fold(summary.racks)} "
        f"({counted(len(summary.racks), f'{summary.generation.upper()} rack')}){partners}\n"
    )
    rows = [
        [each.phase, len(summary.checks_of(each)), duration(each.hours), f"{each.rack_hours:.1f}"] for each in phases
    ]
    total = ["In all", len(summary.limits_by_check), duration(summary.hours), f"{summary.rack_hours:.1f}"]
    table = tables.table(["Phase", "Checks", "Takes", "Rack-hours"], [*rows, total])
    for column in table.columns[1:]:
        column.justify = "right"
    terminal.console().print(table)
    say("\nRacks run side by side. These are a healthy run's times; nothing has been run.")
    say(
        f"Criteria: digest {summary.criteria_digest[:12]}; {len(limits)} limits, "
        f"{sum(each.basis is Basis.PROVISIONAL for each in limits)} of them provisional."
    )
    if unpinned:
        say(since_the_pin(unpinned))
    if not summary.can_accept:
        say("This run can pass, but it cannot accept a rack.")
    if summary.not_tested:
        say(f"Not examined: {'; '.join(each.what for each in summary.not_tested)}")
