"""One tray's soak, hour by hour."""

from collections.abc import Iterator, Sequence

from rackcheck.model.artifacts import SoakSeries
from rackcheck.model.finding import Finding, host_of
from rackcheck.report.html.plots import Plot, Series, lay_out
from rackcheck.report.html.trends import fault_hours, hour_ticks


def tray_plots(tray: str, of_its_domain: Sequence[SoakSeries], findings: Sequence[Finding]) -> Iterator[Plot]:
    """`findings` are the tray's own. The plots share their axis of hours, so that they can be read together."""
    moments, last_hour = fault_hours(findings), max((max(each.hours) for each in of_its_domain), default=0)
    ticks = hour_ticks(max([last_hour, *(hour for hour, _ in moments)]))
    for each in of_its_domain:
        lines = []
        for place, values in each.rows.items():
            if host_of(place) == tray:
                points = [(hour, value) for hour, value in zip(each.hours, values, strict=True) if value is not None]
                lines += [Series(place.partition("/")[2] or "tray", _steps(each, points, last_hour))] if points else []
        if lines:
            rules = [("floor" if each.is_floor else "limit", each.limit)]
            yield lay_out(each.title, each.unit, lines, ticks, rules, moments=moments)


def _steps(series: SoakSeries, points: Sequence[tuple[float, int]], last_hour: float) -> Sequence[tuple[float, int]]:
    """A count stays level between the readings at which it grew."""
    if series.unit != "errors":
        return points
    ends = [*(hour for hour, _ in points[1:]), last_hour]
    return [point for (hour, count), end in zip(points, ends, strict=True) for point in ((hour, count), (end, count))]
