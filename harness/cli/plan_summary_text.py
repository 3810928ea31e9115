"""A plan on one screen."""

from collections.abc import Sequence

from harness.cli import terminal
from harness.cli.plan_text import since_the_pin
from harness.model import hosts
from harness.model.finding import Basis
from harness.model.plan import Plan
from harness.model.plan_summary import PlanSummary
from harness.report import markup, plan_page
from harness.report import summary as tables
from harness.report.progress_page import duration


def show(plan: Plan, summary: PlanSummary, unpinned: Sequence[str]) -> None:
    say, phases, limits = terminal.say, summary.phases, plan_page.limits_of(plan, summary)
    partners = f", paired with {hosts.fold(summary.partners)}" if summary.partners else ""
    say(
        f"{summary.site}{' (SIMULATED)' * summary.simulated}: {summary.profile} of {hosts.fold(summary.racks)} "
        f"({markup.count(len(summary.racks), 'rack')} of {summary.generation}){partners}\n"
    )
    rows = [[each.phase, len(each.checks), duration(each.hours), f"{each.rack_hours:.1f}"] for each in phases]
    total = ["In all", sum(len(each.checks) for each in phases), duration(summary.hours), f"{summary.rack_hours:.1f}"]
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
        say(f"Not tested: {'; '.join(each.what for each in summary.not_tested)}")
