"""Fills in the fields that release 0.1.0 did not store, from the wording that it used. No stored file is changed."""

import re
from dataclasses import replace

from harness.model.artifacts import Untested
from harness.model.finding import Finding, SkipReason, Status, host_of
from harness.model.results import FIRST_RELEASE, Results, Retest
from harness.model.step import Record


def results(stored: Results) -> Results:
    if stored.judged_by != FIRST_RELEASE:
        return stored
    skipped = {finding.message for finding in stored.findings if finding.status is Status.SKIPPED}
    return replace(
        stored,
        findings=tuple(map(_finding, stored.findings)),
        retest=stored.retest and _retest(stored.retest, stored.findings),
        not_tested=tuple(_gap(gap, skipped) for gap in stored.not_tested),
    )


def _gap(stored: Untested, skipped: set[str]) -> Untested:
    left_out = stored.reason.startswith("left out by the site")
    not_run = stored.reason in (*skipped, "not among the phases of this run", "nothing was imported for it")
    return replace(stored, left_out=left_out, unavailable=not left_out and not not_run)


def _retest(stored: Retest, findings: tuple[Finding, ...]) -> Retest:
    changed = {host_of(each.where) for each in findings if each.check == "inventory.changes"}
    unproven = (each for each in stored.repairs if each not in stored.stated and host_of(each.part) not in changed)
    return replace(stored, assumed=tuple(unproven))


def _finding(stored: Finding) -> Finding:
    if stored.message.startswith("not every rack was fit for it"):
        return replace(stored, skip=SkipReason.RACKS_UNFIT)
    compares = stored.check.endswith("-peers") or stored.check.startswith("regression.")
    figure = re.match(r"[a-z-]+\.[a-z-]+(?= is )", stored.message)
    return replace(stored, metric=figure[0]) if compares and figure else stored


def record(stored: Record) -> Record:
    """The trays whose loss ended a step were named only in its note."""
    exits = {
        host: replace(end, lost=lost)
        for host, end in stored.exits.items()
        if end.note and not end.lost and re.match("Slurm (?:lost|took) |cannot connect to ", end.note)
        if (lost := tuple(tray for tray in stored.step.hosts if tray in re.split(r"[ ,:]+", end.note)))
    }
    return replace(stored, exits=stored.exits | exits) if exits else stored
