"""After each phase that loads a domain, its counters and kernel logs are read again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from rackcheck.checks.common import again, counters
from rackcheck.checks.common.programs import IDENTITY, KERNEL_LOG
from rackcheck.checks.inventory.kernel_events import judge_logs, logged_between, read_logs, unknown_errors
from rackcheck.model.finding import Finding, Phase, Place, Status, is_within
from rackcheck.model.plan import Domain
from rackcheck.model.waiver import worst_covered
from rackcheck.sdk.check import (
    ACCEPTANCE,
    EVERY,
    FOR_TRAINING,
    WITH_SLURM,
    Check,
    CheckOutput,
    CheckStage,
    Needs,
    Requires,
    domain_check,
)
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, read

SOAK_START = "-before-soak"
KERNEL = "kernel"
_COUNTED = ("errors", "readings")
Between = Callable[[Context, Domain, str, str], CheckOutput]
"""Judges what happened between the readings of two labels."""
_COUNTERS = {
    Phase.SCALE_UP: (counters.NVLINK,),
    Phase.LINKS: (counters.NIC,),
    Phase.SCALE_OUT: (counters.NVLINK, counters.NIC),
    Phase.TRAINING: (counters.NVLINK, counters.NIC),
    Phase.SOAK: (counters.NVLINK, counters.NIC, counters.MEMORY),
}
_PROFILES = {Phase.COMPUTE: EVERY, Phase.SCALE_UP: EVERY, Phase.TRAINING: FOR_TRAINING, Phase.SOAK: ACCEPTANCE}
_WITH_XIDS = (Phase.COMPUTE, Phase.SCALE_UP, Phase.SCALE_OUT, Phase.TRAINING, Phase.SOAK)


def needs_after(phase: Phase) -> Needs:
    """What a check of a phase's load needs. Two phases can load some of a domain's trays without the rest."""
    return Needs.TRAYS if phase in (Phase.COMPUTE, Phase.SCALE_UP) else Needs.DOMAIN


def counters_after(run: Context, phase: Phase) -> list[counters.Counters]:
    """The counter checks to repeat after a load, less those that the site leaves out."""
    left_out = "links.error-counters" not in run.plan.scope.checks and Phase.LINKS in run.plan.scope.phases
    return [each for each in _COUNTERS[phase] if not (left_out and each is counters.NIC)]


def intervals(
    run: Context, domain: Domain, phase: Phase, phases: list[Phase], check: str, source: str = ""
) -> Iterator[tuple[str, str]]:
    """The labels of the readings on either side of this phase's load, and of those between a soak's cycles.

    Each reading is compared with the one before it, so that no stretch of the run goes unwatched. A visit that
    loads the domain again needs a reading of its own, since the earlier one came too soon to see that load.
    """
    readings: list[tuple[Phase, str]] = []
    for each in phases[: phases.index(phase) + 1]:
        visits = run.visits_that_loaded(domain, each)
        if visits and f"{each}.{check}" in run.plan.scope.checks:
            earlier = (f"-after-{each}-{visit}" for visit in range(1, max(visits)))
            between = [(at, label) for label in earlier if (at := _read_at(run, domain, f"{each}.{check}", label))]
            if each is Phase.SOAK:
                readings.append((each, SOAK_START))
                watched = run.watched.get(domain.name)
                between += [
                    (own.at, own.label) for own in (watched.readings if watched else ()) if own.source == source
                ]
            readings += [(each, label) for _, label in sorted(between)]
            readings.append((each, f"-after-{each}-{max(visits)}"))
    labels = ["", *(label for _, label in readings)]
    return ((labels[index], label) for index, (each, label) in enumerate(readings) if each is phase)


def _read_at(run: Context, domain: Domain, check: str, label: str) -> datetime | None:
    own = (
        each for each in run.evidence.records.values() if each.step.purpose == check and each.step.id.endswith(label)
    )
    return min((each.started for each in own if each.step.ref.scope.members == (domain.name,)), default=None)


def at_hour(finding: Finding, hours: float) -> Finding:
    """A finding of the soak, with the time by which it had shown."""
    return replace(finding, soak_hours=hours, message=f"{finding.message}; first seen {hours:.3g} h into the soak")


def same_fault(finding: Finding) -> tuple[object, ...]:
    """What tells one fault from another, over several readings. Which counters grew does not."""
    return finding.where, finding.cause, finding.status, "" if finding.unit == "errors" else finding.metric


def merged(first: Finding, again: Finding) -> Finding:
    """A fault that shows again: counts add up, and of measurements the worse stands."""
    if first.unit in _COUNTED or (first.value is None and first.status is Status.FAIL):
        total, unit = (first.value or 1) + (again.value or 1), first.unit or "readings"
        message = f"{again.message}; {total:,.0f} {unit} in all"
        return replace(first, value=total, limit=first.limit or 0, unit=unit, message=message)
    return max(first, again, key=lambda each: abs((each.value or 0) - (each.limit or 0)))


def is_known_bad(run: Context, domain: Domain, finding: Finding) -> bool:
    """Whether a NIC's fault in the soak is one from before it: its repair is owed already, or this much was waived."""
    if Place.of(finding.where).nic is None:
        return False
    for known in (f for f in run.found(domain) if f.phase is not Phase.SOAK and is_within(f.part or "", finding.where)):
        if known.status is Status.FAIL or (known.status is Status.WAIVED and known.cause == "nic-down"):
            return True
        if known.status is Status.WAIVED and known.unit == finding.unit == "Gb/s":
            return (finding.value or 0) >= worst_covered(known.value or 0, "Gb/s")
        if known.status is Status.WAIVED and known.cause == finding.cause:
            return True
    return False


def unless_known(run: Context, domain: Domain, finding: Finding) -> Finding:
    """A NIC that was known to be bad only warns."""
    if not is_known_bad(run, domain, finding):
        return finding
    return replace(finding, status=Status.WARN, message=f"{finding.message}; it was known to be bad before the soak")


def _over(run: Context, domain: Domain, labels: Iterable[tuple[str, str]], judge: Between) -> CheckOutput:
    """Judges each interval.

    In a soak, a fault that goes on is reported once: at its worst, with its first time.
    """
    watched = run.watched.get(domain.name) if run.check.phase is Phase.SOAK else None
    if watched is None:
        yield from (item for before, after in labels for item in judge(run, domain, before, after))
        return
    hours = {SOAK_START: 0} | {each.label: each.hours for each in watched.readings}
    first: dict[object, tuple[Finding, float]] = {}
    for before, after in labels:
        for item in judge(run, domain, before, after):
            if not isinstance(item, Finding) or item.status in (Status.PASS, Status.SKIPPED):
                yield item
                continue
            known = first.get(same_fault(item))
            first[same_fault(item)] = (
                (merged(known[0], item), known[1]) if known else (item, hours.get(after, watched.hours))
            )
    for finding, since in first.values():
        yield unless_known(run, domain, at_hour(finding, since) if since else finding)


def growth_between(each: counters.Counters, run: Context, domain: Domain, before: str, after: str) -> CheckOutput:
    snapshots = each.snapshot(run, domain, before), each.snapshot(run, domain, after)
    grown = list(counters.growth(run, each, *snapshots))
    grown += counters.correctable_rates(run, *snapshots, counters.hours_between(run, domain, each.probe, before, after))

    def with_its_reading(finding: Finding) -> Finding:
        if finding.status is Status.PASS:
            return finding
        probe = snapshots[1].other_probe.get(finding.where, each.probe.name)
        return replace(finding, shown_in=f"{domain.name}/{probe}{after}")

    yield from map(with_its_reading, grown)
    reported = {(finding.where, finding.cause, finding.status) for finding in grown}
    for finding in again.on_stored_readings(run, domain, again.due(run, each.also_judged_by), after):
        if (finding.where, finding.cause, finding.status) not in reported:
            yield with_its_reading(finding)
    if each is not counters.MEMORY:
        yield from (counters.kept(run, domain, each, snapshots[1]))


def logged_in(run: Context, domain: Domain, *labels: str) -> CheckOutput:
    """What the kernel logs gained between two readings."""
    before, after = (read_logs(run, domain, label) for label in labels)
    boots = [read(run, IDENTITY, domain, label) for label in labels]
    yield from (*before.gaps, *after.gaps, *boots[1].gaps)
    rebooted = [tray for tray, now in boots[1].values.items() if boots[0].values.get(tray, now).boot != now.boot]
    for tray in rebooted:
        message = "it rebooted during the run, which cleared its kernel log and its counters"
        yield Finding(Status.ERROR, tray, message, cause="rebooted")
    new = {}
    for tray, log in after.values.items():
        # Against a log that was cut short, an old error would look new. Its gap has been yielded.
        if tray not in before.values or tray in before.cut:
            continue
        if tray not in rebooted and not log.follows(before.values[tray]):
            if tray in after.cut:
                continue
            message = "its kernel log wrapped, or was cleared or cut, so Xids may be lost; read its journal"
            yield Finding(Status.ERROR, tray, message, cause="not-measured")
        new[tray] = logged_between(before.values[tray], log)
    logged = judge_logs(run, domain, replace(after, values=new), Status.FAIL, "during the run")
    for item in (*logged, *unknown_errors(new)):
        if isinstance(item, Finding) and item.status is not Status.PASS:
            item = replace(item, shown_in=f"{domain.name}/{KERNEL_LOG.name}{labels[1]}")
        yield item


def _rests_on_the_first_reading(labels: list[tuple[str, str]]) -> bool:
    """Whether a load is judged against the run's first reading. The soak takes one of its own when it starts."""
    return any(before == "" and after != SOAK_START for before, after in labels)


def _read_too_late(run: Context, domain: Domain, probe: Probe[Any]) -> Iterator[Finding]:
    """An error for each tray that was first read after this phase had loaded it. That reading can show no change."""
    phase = run.check.phase
    for record in run.evidence.attempts(f"{domain.name}/{probe.name}"):
        for tray in record.step.hosts:
            loaded = run.evidence.first_loaded.get((tray, phase))
            if loaded and loaded < (record.visit, record.started) and not run.is_retried(record, [tray]):
                message = f"{probe.name} was first read after the {phase} load, so what that load did cannot be told"
                yield Finding(Status.ERROR, tray, message, cause="not-measured", metric=probe.name)


def _unloaded(run: Context, domain: Domain, phase: Phase) -> list[Finding]:
    """A site may be without PyTorch, and the checks of training say so themselves."""
    if run.visits_that_loaded(domain, phase) or phase is Phase.TRAINING:
        return []
    if phase is Phase.LINKS and run.plan.has_one_serviced_tray(domain) and not run.plan.partners:
        return [Finding(Status.PASS, domain.name, "there was no partner to load its NICs with")]
    before = (finding for finding in run.found(domain) if finding.phase is phase and finding.status is Status.SKIPPED)
    first = next(before, Finding(Status.SKIPPED, domain.name, f"no {phase} test loaded it"))
    return [Finding(Status.SKIPPED, domain.name, first.message, skip=first.skip)]


def _growth_check(phase: Phase) -> Check:
    def judge(run: Context, domain: Domain) -> CheckOutput:
        yield from _unloaded(run, domain, phase)
        for each in counters_after(run, phase):
            phases = [other for other, watched in _COUNTERS.items() if each in watched]
            labels = list(intervals(run, domain, phase, phases, "error-growth", each.name))
            if _rests_on_the_first_reading(labels):
                yield from _read_too_late(run, domain, each.probe)
            yield from _over(run, domain, labels, partial(growth_between, each))

    def first_readings(run: Context, domain: Domain) -> list[counters.Snapshot]:
        return [each.snapshot(run, domain, "") for each in counters_after(run, phase)]

    names = " or ".join({"nvlink": "NVLink", "nic": "NIC", "memory": "ECC"}[each.name] for each in _COUNTERS[phase])
    return domain_check(
        f"{phase}.error-growth",
        _COUNTERS[phase][0].cause,
        passes=f"readings show no growth of a tray's {names} error counters",
        needs=needs_after(phase),
        profiles=_PROFILES.get(phase, WITH_SLURM),
        stage=CheckStage.WATCH,
        first_readings=first_readings,
        optional=phase is Phase.TRAINING,
        about=f"No {names} error counter grew during the {phase} load, and what is read with them still passes.",
    )(judge)


def _xid_check(phase: Phase) -> Check:
    def judge(run: Context, domain: Domain) -> CheckOutput:
        yield from _unloaded(run, domain, phase)
        labels = list(intervals(run, domain, phase, list(_WITH_XIDS), "xids", KERNEL))
        if _rests_on_the_first_reading(labels):
            yield from _read_too_late(run, domain, KERNEL_LOG)
        yield from _over(run, domain, labels, logged_in)

    return domain_check(
        f"{phase}.xids",
        "xid",
        passes="readings show no new Xid or other hardware error on a tray",
        needs=needs_after(phase),
        profiles=_PROFILES.get(phase, WITH_SLURM),
        stage=CheckStage.WATCH,
        first_readings=lambda run, domain: [read(run, probe, domain) for probe in (KERNEL_LOG, IDENTITY)],
        about=f"No tray logged a fatal Xid or hardware error, or rebooted, during the {phase} load.",
        requires=[Requires.KERNEL_LOG],
        optional=phase is Phase.TRAINING,
    )(judge)


CHECKS = (*map(_growth_check, _COUNTERS), *map(_xid_check, _WITH_XIDS))
