"""Run folders of format 1, which releases 0.1.0 and 0.2.0 both wrote."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rackcheck.model.artifacts import Measurement, Untested
from rackcheck.model.earlier import Earlier
from rackcheck.model.finding import Diagnosis, Finding, Phase, SkipReason, Status, host_of
from rackcheck.model.plan import Plan
from rackcheck.model.results import Results, Retest
from rackcheck.model.site import Site
from rackcheck.model.step import Record
from rackcheck.model.variables import is_tuning, settings_label
from rackcheck.store.migrations.waivers import waivers

_FIRST_RELEASE = "0.1.0"


def plan_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """The keys of plan.json."""
    if stored.get("format", 1) != 1:
        return stored
    # No edition had a training phase, and edition 1 had no compute phase.
    # A re-scored copy has other criteria, so the edition shows only in the checks.
    is_edition_1 = "preflight.bmc-leak" not in stored["checks"]
    phases = set(Phase) - ({Phase.COMPUTE, Phase.TRAINING} if is_edition_1 else {Phase.TRAINING})
    assumed = stored.get("assumed")
    if assumed is None:
        assumed = [each for each in stored.get("repairs", ()) if each not in stored.get("stated", ())]
    essential = ["inventory.gpus", "nvlink.link-state", "scale-up.all-reduce", "scale-up.alltoall"]
    has_every_phase = phases <= set(stored["phases"])
    return stored | {"format": 2, "has_every_phase": has_every_phase, "assumed": assumed, "essential": essential}


def earlier(stored: Earlier, site: Site) -> Earlier:
    """Figures were told apart by all of [env], and are now told apart by its tuning variables."""
    if stored.format > 1:
        return stored
    was, now = settings_label(site.env), settings_label(site.tuning)

    def relabelled(figure: Measurement) -> Measurement:
        parts = (now if part == was else part for part in figure.setup.split(", "))
        return replace(figure, setup=", ".join(filter(None, parts)))

    return replace(
        stored,
        format=2,
        peers=tuple(map(relabelled, stored.peers)),
        baselines=tuple(replace(each, figure=relabelled(each.figure)) for each in stored.baselines),
    )


def record(stored: Record) -> Record:
    """Older records hold all of [env], and name the trays whose loss ended a step only in its note."""
    step = stored.step
    if private := {name: value for name, value in step.command.env.items() if not is_tuning(name)}:
        tuning = {name: value for name, value in step.command.env.items() if name not in private}
        step = replace(step, command=replace(step.command, env=tuning))
        stored = replace(stored, step=step, launched=_without(private, stored.launched))
    exits = {
        host: replace(end, lost=lost)
        for host, end in stored.exits.items()
        if end.note and not end.lost and re.match("Slurm (?:lost|took) |cannot connect to ", end.note)
        if (lost := tuple(tray for tray in step.hosts if tray in re.split(r"[ ,:]+", end.note)))
    }
    return replace(stored, exits=stored.exits | exits) if exits else stored


def _without(private: Mapping[str, str], line: str) -> str:
    """A command line with these variables' values taken out, however many shells it was quoted for."""
    for name, value in private.items():
        for _ in range(4):
            line = line.replace(f"{name}={value}", f"{name}=(withheld)")
            value = value.replace("'", shlex.quote("'")[1:-1])
    return line


def results(stored: Results, read_plan: Callable[[], Plan]) -> Results:
    """Stored results in today's form, for showing. What counts in the ledger is made again from the evidence."""
    if stored.format > 1:
        return replace(stored, waivers=waivers(stored.waivers))
    plan = read_plan()
    private = plan.site.private_env
    stored = replace(
        stored,
        format=2,
        can_accept=plan.is_acceptance and not stored.imported,
        waivers=waivers(stored.waivers),
        steps=tuple(replace(step, launched=_without(private, step.launched)) for step in stored.steps),
    )
    return stored if stored.judged_by else _of_the_first_release(stored)


def _of_the_first_release(stored: Results) -> Results:
    """Fills in the fields that it did not store, from the wording that it used."""
    skipped = {finding.message for finding in stored.findings if finding.status is Status.SKIPPED}
    return replace(
        stored,
        judged_by=_FIRST_RELEASE,
        findings=tuple(map(_finding, stored.findings)),
        diagnoses=tuple(map(_item, stored.diagnoses)),
        retest=stored.retest and _retest(stored.retest, stored.findings),
        not_tested=tuple(_gap(gap, skipped) for gap in stored.not_tested),
    )


def _item(stored: Diagnosis) -> Diagnosis:
    """Corrects an item's position, which was stored as `slot 7, tray 6` with nvidia-smi's tray index from 0."""
    position = re.sub(r", tray (\d+)(?=,|$)", r" (nvidia-smi's tray index \1, from 0)", stored.position)
    return replace(stored, position=position)


def _gap(stored: Untested, skipped: set[str]) -> Untested:
    left_out = stored.reason.startswith("left out by the site")
    not_run = stored.reason in (*skipped, "not among the phases of this run", "nothing was imported for it")
    return replace(stored, left_out=left_out, unavailable=not left_out and not not_run)


def _retest(stored: Retest, findings: tuple[Finding, ...]) -> Retest:
    changed = {host_of(each.where) for each in findings if each.check == "inventory.changes"}
    unproven = (each for each in stored.repairs if each not in stored.stated and host_of(each.part) not in changed)
    return replace(stored, assumed=tuple(unproven), found=tuple(map(_item, stored.found)))


def _finding(stored: Finding) -> Finding:
    if stored.message.startswith("not every rack was fit for it"):
        return replace(stored, skip=SkipReason.RACKS_UNFIT)
    compares = stored.check.endswith("-peers") or stored.check.startswith("regression.")
    figure = re.match(r"[a-z-]+\.[a-z-]+(?= is )", stored.message)
    return replace(stored, metric=figure[0]) if compares and figure else stored
