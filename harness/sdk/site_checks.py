"""Makes a check of a [[checks]] table in the site file."""

import re
from dataclasses import replace
from statistics import fmean

from harness.model.finding import Basis, Status, phase_of
from harness.model.site_check import READING_PHASES, SiteCheck
from harness.sdk.cause import Cause
from harness.sdk.check import Check
from harness.sdk.declared import AtLeast, AtMost, check
from harness.sdk.judging import Each
from harness.sdk.measuring import Measuring, Unmeasured
from harness.sdk.tool import Tool
from harness.tools.text import number

_COULD_NOT_START = (126, 127)
_LAUNCH_FAULTS = ("mpi-launch", "container", "tool-missing")
_SOURCE = "The site file"


def check_of(table: SiteCheck) -> Check:
    def value_in(text: str) -> float | bool:
        if table.pattern is None:
            return True
        if not (found := [match["value"] for match in re.finditer(table.pattern, text, re.M)]):
            raise ValueError("nothing matches the pattern")
        values = [value for each in found if (value := number(each)) is not None]
        if len(values) < len(found):
            raise ValueError(f"{next(each for each in found if number(each) is None)!r:.60} is not a number")
        # With a line for each disk or rank, a good one must not hide a bad one.
        return (
            min(values) if table.at_least is not None else max(values) if table.at_most is not None else fmean(values)
        )

    on_rack = table.on == "rack"
    tool = Tool(
        table.name,
        table.command[0],
        table.command[1:],
        value_in,
        seconds=table.seconds,
        in_container=on_rack,
        tasks_per_tray=table.tasks_per_tray,
        with_stderr=True,
    )

    def measure(measuring: Measuring, on: str) -> float | bool:
        try:
            value: float | bool = measuring.run(tool, on)
        except Unmeasured as unmeasured:
            started = not (on_rack and unmeasured.finding.cause in _LAUNCH_FAULTS)
            if table.pattern is None and started and unmeasured.exit_code not in (None, 0, *_COULD_NOT_START):
                failed = replace(unmeasured.finding, status=Status.FAIL, cause=None, part=None)
                raise Unmeasured(replace(failed, metric=f"exit code {unmeasured.exit_code}")) from None
            raise
        return value

    limit: AtLeast | AtMost | None = None
    if table.at_least is not None:
        limit = AtLeast(table.at_least)
    elif table.at_most is not None:
        limit = AtMost(table.at_most)
    declared = check(
        table.name,
        cause=Cause(f"The site's check {table.name} failed", table.action, table.repair, runbook="site-check"),
        tools=[tool],
        each=Each.RACK if on_rack else Each.TRAY,
        loads=Each.RACK if on_rack else None if phase_of(table.name) in READING_PHASES else Each.TRAY,
        unit=table.unit,
        limit=limit,
        within_percent_of_peers=table.within_percent_of_peers,
        profiles=table.profiles,
        about=f"The site's own: {' '.join(table.command)}",
    )(measure)
    from_site = {"source": _SOURCE, "basis": Basis.PUBLISHED}
    return replace(
        declared, limits={name: own and own.model_copy(update=from_site) for name, own in declared.limits.items()}
    )
