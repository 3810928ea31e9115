"""What can be added to a run before it is signed: waivers, and outside reports."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

from rackcheck.engine.catalogue import registry_for
from rackcheck.engine.judge import judge_with_work_left
from rackcheck.engine.stored_findings import judge_digest
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import LEAKS_UNWATCHED, Finding, Status, host_of, is_within
from rackcheck.model.plan import Plan
from rackcheck.model.results import Attachment, Results
from rackcheck.model.waiver import Waiver, WaiverKey, cover_of, is_missing
from rackcheck.store import attachments
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows import results as run_results
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.pages import write_pages

_NO_OUTPUT = (
    "unreachable",
    "switch-unreachable",
    "interrupted",
    "damaged-evidence",
    "slurm",
    "slurm-node",
    "kubernetes",
    "kubernetes-node",
    "tool-missing",
    "short-rack",
    LEAKS_UNWATCHED,
)


def waive(
    folder: RunFolder, part: str, check: str | None, reason: str, approver: str, expires: date, errors_read: bool
) -> Waiver:
    """Covers a part's findings as they now stand, in place of any earlier waiver. A later finding is not covered."""
    folder.refuse_if_sealed("rackcheck score makes a new run, in which it can be waived")
    if not reason.strip() or not approver.strip():
        raise InputError("a waiver needs a --reason and an --approver")
    now = datetime.now(UTC).replace(microsecond=0)
    if expires < now.date():
        raise InputError(f"--expires: {expires} has already passed; give a later date")
    results = _as_approved(folder)
    folded = {index for item in results.diagnoses if item.part == part for index in item.findings}
    in_common = (index for item in results.diagnoses if item.is_common for index in item.findings)
    folded |= {index for index in in_common if results.findings[index].racks == (part,)}
    there = [
        f
        for index, f in enumerate(results.findings)
        if (index in folded or is_within(f.where, part)) and check in (None, f.check)
    ]
    bad = [finding for finding in there if not finding.status.good]
    if carried := [finding for finding in bad if finding.carried]:
        raise InputError(f"{carried[0].check} of {part} was carried from the parent run; retest it")
    errors = [f for f in bad if f.status is Status.ERROR and f.evidence and f.cause not in _NO_OUTPUT]
    covered = [f for f in there if f.status in (Status.FAIL, Status.WAIVED) or f.earlier]
    # A check that lacked a program has no output to read. Where preflight misses one, other tests are held back too.
    covered += [f for f in bad if f.unavailable and not f.tool and f not in covered]
    if errors_read:
        covered += [f for f in errors if f not in covered]
    plan = folder.plan()
    missing = check is None and host_of(part) in plan.site.rack_of and any(is_missing(f) for f in there)
    if missing:
        _refuse_if_too_few_are_left(plan, host_of(part))
        covered += [
            f
            for f in bad
            if f.status is Status.ERROR and f not in covered and f.cause != LEAKS_UNWATCHED
            if is_within(f.where, host_of(part)) or errors_read
        ]
    if not covered:
        raise InputError(_why_not(folder, results, part, check, bad, errors))
    waiver = Waiver(
        part,
        check,
        reason.strip(),
        approver.strip(),
        expires,
        now,
        tuple(map(cover_of, covered)),
        tuple(map(WaiverKey.of, covered)),
        missing,
    )
    others = (_without(old.with_keys_among(results.findings), waiver) for old in plan.waivers)
    folder.write_waivers((*(old for old in others if old.covers), waiver))
    return waiver


def _as_approved(folder: RunFolder) -> Results:
    """The stored results, which are what the approver read. Another release may have named its findings otherwise."""
    # Where a plugin's check is not loaded, judging says so before any waiver is written.
    is_loaded = registry_for(folder.site()).checks.keys() >= set(folder.scope().checks)
    with suppress(InputError):
        if is_loaded and (stored := folder.results()).judge == judge_digest():
            return stored
    return run_results.judge_folder(folder)


def conclude(folder: RunFolder, observer: Observer) -> tuple[Results, bool]:
    """Judges the run with its new waiver, which can open gates. Also gives whether `resume` now has work to do."""
    contents = run_results.open_contents(folder, keeping_summaries=True)
    with run_results.on_every_core(contents, observer):
        results, work_left = judge_with_work_left(contents)
    run_results.write_out(folder, contents, results)
    return results, work_left


def _refuse_if_too_few_are_left(plan: Plan, tray: str) -> None:
    domain, least = plan.domain_of[tray], plan.shape.floors_from_trays
    left = set(domain.trays) - {tray, *(host_of(waiver.part) for waiver in plan.waivers if waiver.missing)}
    if len(left) < least:
        raise InputError(
            f"{tray}: without it {domain.name} has {len(left)} trays, and its floors need {least}; repair it"
        )


def _without(old: Waiver, new: Waiver) -> Waiver:
    """An earlier waiver, less the findings that the new one takes over."""
    taken = {replace(key, value=None) for key in new.keys}
    kept = [index for index, key in enumerate(old.keys) if replace(key, value=None) not in taken]
    return replace(
        old, covers=tuple(old.covers[index] for index in kept), keys=tuple(old.keys[index] for index in kept)
    )


def _why_not(
    folder: RunFolder, results: Results, part: str, check: str | None, bad: list[Finding], errors: list[Finding]
) -> str:
    if errors:
        return (
            f"{part} has only errors; have the approver read {folder.path / errors[0].evidence[0]}, "
            "then add --output-read"
        )
    if bad:
        return (
            f"{bad[0].check} of {part} is {bad[0].status}: it was not measured, "
            "and a waiver cannot make it count as tested"
        )
    parts = [item.part for item in results.diagnoses if not item.status.good]
    return f"nothing of {part}{f' in {check}' if check else ''} needs a waiver" + (
        f"; {suggest(part, parts)}" if parts else ""
    )


def attach(path: Path, source: Path, about: str) -> Attachment:
    """Nothing is judged again, so it needs no plugin and changes no verdict."""
    folder, about = RunFolder.open(path), " ".join(about.split())
    if not about or not about.isprintable():
        raise InputError("--about: say in plain text what the file is")
    if source.is_dir():
        raise InputError(f"{source}: it is a folder; pack it with tar, and attach that")
    if not source.is_file() or not os.access(source, os.R_OK):
        raise InputError(f"{source}: no such file, or it cannot be read")
    if not source.stat().st_size:
        raise InputError(f"{source}: it is empty")
    instead = f"copy it with rackcheck score {path} --out NEW, attach the file to NEW, and sign that"
    # Before the lock, since a signed run may be read-only, and under it, since it may have been signed meanwhile.
    folder.refuse_if_sealed(instead)
    with folder.locked():
        folder.refuse_if_sealed(instead)
        # A run that was killed has no results. It lists its attachments when it is resumed or scored.
        results = folder.results() if (path / "results.json").exists() else None
        attachment = attachments.add(path, source, about, datetime.now(UTC).replace(microsecond=0))
        if results:
            results = replace(results, attachments=attachments.listed(path))
            folder.write_results(results)
            write_pages(path, results)
    return attachment
