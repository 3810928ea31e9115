"""Folds what a check yielded, and fills in what it left to the campaign: phase, racks, cause and evidence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rackcheck.model import hosts
from rackcheck.model.finding import Finding, Place, Status, host_of
from rackcheck.model.plan import Plan
from rackcheck.sdk.check import Check, CheckStage
from rackcheck.sdk.context import Context, is_supporting

_INDIRECT_FILES = 2


def normalize(run: Context, findings: list[Finding]) -> list[Finding]:
    plan, check, files = run.plan, run.check, _files_by_place(run)
    stamped = []
    if any(waiver.missing for waiver in plan.waivers):
        # A tray that is waived as missing was not loaded, so a load has nothing to say of it.
        absent = {tray for domain in plan.domains for tray in set(domain.trays) - set(run.trays_of(domain))}
        findings = [finding for finding in findings if host_of(finding.where) not in absent or _is_a_new_fault(finding)]
    for finding in _fold(plan, check, findings if check.passes else dict.fromkeys(findings)):
        bad = finding.status not in (Status.PASS, Status.SKIPPED)
        cause = (finding.cause or check.cause) if bad else None
        known = run.registry.causes.get(cause or "")
        filled = replace(
            finding,
            check=check.name,
            phase=check.phase,
            racks=plan.racks_at(finding.where) if finding.racks is None else finding.racks,
            cause=cause,
            unavailable=bool(known and known.unavailable) and finding.status is not Status.FAIL,
            part=(finding.part or finding.where) if bad else None,
            evidence=() if finding.status is Status.SKIPPED else _evidence(run, files, finding),
            shown_in="",
        )
        stamped.append(_excuse(run, filled))
    return stamped


def _is_a_new_fault(finding: Finding) -> bool:
    """Such as a leak, which its BMC reports whether or not the tray is used."""
    return finding.status is Status.FAIL and finding.cause != "gpu-missing"


def _files_by_place(run: Context) -> dict[str, list[str]]:
    """The evidence files of the steps that the check read, by host, domain and unit. The most telling come first."""
    records = list(run.cited.values())
    if run.check.stage is CheckStage.WATCH:
        # It is the later of two readings that shows what a load did.
        records.sort(key=lambda record: record.started, reverse=True)
    records.sort(key=lambda record: (is_supporting(record), not record.step.kind.is_load))
    files: dict[str, list[str]] = defaultdict(list)
    for record in records:
        named, own = record.step.hosts, record.files
        domains = (run.plan.domain_of[host].name for host in named if host in run.plan.domain_of)
        for place in {*named, *domains, str(record.step.ref.scope)}:
            files[place] += own
    return files


def _evidence(run: Context, files: dict[str, list[str]], finding: Finding) -> tuple[str, ...]:
    """The steps that ran there. Where none did, the last that ran elsewhere, such as a query of Slurm."""
    plan, attempts = run.plan, run.evidence.attempts(finding.shown_in) if finding.shown_in else ()
    showing = attempts[-1].files if attempts else ()
    first, *others = (
        plan.domain_of[name].name if name in plan.scope.racks else name for name in Place.of(finding.where).members
    )
    if own := [file for file in files.get(first, ()) if all(file in files.get(name, ()) for name in others)]:
        return tuple(dict.fromkeys((*showing, *own)))
    elsewhere = [record for record in run.cited.values() if record.step.ref.scope.members[0] != first]
    indirect = [file for record in elsewhere[-_INDIRECT_FILES:] for file in record.files][-_INDIRECT_FILES:]
    return showing or tuple(sorted(indirect, key=lambda file: file.endswith(".err.gz")))


def _excuse(run: Context, finding: Finding) -> Finding:
    if finding.status.good or finding.status is Status.SKIPPED:
        return finding
    if (reason := run.known_issues.get(host_of(finding.part or ""))) is not None:
        return replace(finding, status=Status.WARN, message=f"{finding.message} (already drained: {reason})")
    if any(waiver.excuses(finding) for waiver in run.plan.waivers):
        return replace(finding, status=Status.WAIVED)
    return finding


def _fold(plan: Plan, check: Check, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Passes without a message become one for the domain, as do gaps that a whole domain shares."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        domain = plan.domain_of.get(host_of(finding.where))
        if finding.status is Status.PASS and not finding.message and domain:
            groups[domain.name].append(finding)
        elif (
            finding.status in (Status.SKIPPED, Status.ERROR)
            and domain
            and finding.racks is None
            and finding.value is None
        ):
            groups[domain.name, finding.status, finding.message, finding.cause].append(finding)
        else:
            groups[finding] = [finding]
    for group in groups.values():
        first, places = group[0], {finding.where for finding in group}
        domain = plan.domain_of.get(host_of(first.where))
        if domain is None or (len(places) == 1 and first.message and first.status is not Status.SKIPPED):
            yield first
        elif first.status is Status.PASS:
            measured = [finding for finding in group if finding.value is not None]
            # The one nearest its limit speaks for the rest.
            nearest = min(measured, key=lambda f: abs((f.value or 0) - (f.limit or 0)), default=first)
            part = nearest.where if measured and nearest.where != domain.name else ""
            message = f"{len(group):,} {check.passes}"
            yield replace(nearest, where=domain.name, message=message, racks=None, measured_at=part)
        elif places in ({*domain.trays}, {*domain.switch_trays}, {domain.name}):
            yield replace(first, where=domain.name if first.racks is None else first.where)
        elif first.status is Status.SKIPPED and first.racks is None:
            yield replace(first, where=domain.name, message=f"{hosts.fold(map(host_of, places))}: {first.message}")
        else:
            yield from dict.fromkeys(group)
