"""The campaign's summary as rows of text, which the terminal and the status page share."""

from rackcheck.model import hosts
from rackcheck.model.campaign import CampaignSummary, Tally

COLUMNS = ("", "Racks", "Accepted", "First-pass yield", "Time to accept", "Rack-hours", "Failures")


def rows(summary: CampaignSummary) -> list[list[str]]:
    """One for each delivery, and the last for the site."""
    deliveries = [
        [f"Delivery {number}, {each.started:%Y-%m-%d}", *_cells(each)]
        for number, each in enumerate(summary.deliveries, 1)
    ]
    return [*deliveries, ["The site", *_cells(summary)]]


def _cells(tally: Tally) -> list[str]:
    decided, share, took = tally.passed_first_time + tally.failed_first_time, "—", "—"
    if tally.first_pass_yield is not None:
        share = f"{tally.first_pass_yield:.0%} ({tally.passed_first_time} of {decided})"
    if tally.median_hours_to_accept is not None and tally.longest_hours_to_accept is not None:
        took = f"{_time(tally.median_hours_to_accept)}; longest {_time(tally.longest_hours_to_accept)}"
    accepted = f"{tally.accepted} of {len(tally.racks)}"
    return [hosts.fold(tally.racks), accepted, share, took, f"{tally.rack_hours:,.1f}", str(tally.failures)]


def _time(hours: float) -> str:
    return f"{hours:.1f} h" if hours < 48 else f"{hours / 24:.1f} days"


def failure_rows(summary: CampaignSummary, by_cause: bool) -> list[list[str]]:
    """Each cause, or each kind of part, with its count at the site and then in each delivery."""
    counts = [
        each.failures_by_cause if by_cause else each.failures_by_part_kind for each in (summary, *summary.deliveries)
    ]
    titles = summary.causes if by_cause else {}
    return [[titles.get(key, key), *(str(own.get(key, "—")) for own in counts)] for key in counts[0]]


def failure_columns(summary: CampaignSummary, by_cause: bool) -> list[str]:
    return ["Cause" if by_cause else "Kind of part", "Site", *(hosts.fold(each.racks) for each in summary.deliveries)]
