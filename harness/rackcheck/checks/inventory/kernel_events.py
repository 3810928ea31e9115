"""Xids and other hardware errors in the kernel log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rackcheck.checks.common.programs import KERNEL_LOG, rail_functions
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.model import hosts
from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, Requires, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import read
from rackcheck.tools.kernel_errors import STORM, Fault, Harm, KernelError
from rackcheck.tools.kernel_log import KernelLog, prints_end, shape_of, without_repeats_of
from rackcheck.tools.xid import Severity, Xid

T = TypeVar("T")
_QUOTED = 300
_FEW = 0.25
"""Of a domain's trays."""


@dataclass
class Logs:
    """A domain's kernel logs. One that was cut short has a gap and a value: it can fail its tray, but not pass it."""

    values: dict[str, KernelLog]
    gaps: list[Finding]
    cut: set[str] = field(default_factory=set)


def read_logs(run: Context, domain: Domain, label: str = "") -> Logs:
    readings = read(run, KERNEL_LOG, domain, label)
    logs = Logs(readings.values, readings.gaps)
    in_error = {gap.where for gap in logs.gaps if gap.status is Status.ERROR}
    answered: set[str] = set()
    for record in run.evidence.attempts(f"{domain.name}/{KERNEL_LOG.name}{label}"):
        for tray, parsed in run.evidence.parsed(record, KERNEL_LOG.parse).items():
            if tray in answered or run.is_retried(record, [tray]):
                continue
            answered.add(tray)
            marked = prints_end(record.step.command.argv)
            lacks_end = marked and tray in logs.values and not parsed.value.has_end
            if lacks_end or parsed.value.cut:
                logs.values[tray] = parsed.value
                logs.cut.add(tray)
            if lacks_end and tray not in in_error:
                message = "kernel-log: it was cut short before its end marker, so errors may be lost"
                logs.gaps.append(Finding(Status.ERROR, tray, message, cause="not-measured"))
    return logs


def weighed(severity: Severity, fatal: Status = Status.FAIL) -> tuple[Status, str]:
    """The status and the cause of an Xid."""
    return (fatal, "xid") if severity is Severity.FATAL else (Status.WARN, "xid-minor")


def judge_xids(
    run: Context, domain: Domain, events: dict[str, list[Xid]], fatal: Status, when: str
) -> Iterator[Finding]:
    """One finding for each place and Xid number. What follows from a fatal event is marked as its echo."""
    places = {(host_of(where), gpu.bus): where for where, gpu in gpus_of(run, domain).items()}
    has_origin = any(xid.severity is Severity.FATAL and not xid.may_echo for xids in events.values() for xid in xids)
    for tray, xids in events.items():
        grouped: dict[tuple[str, int, Severity], list[Xid]] = {}
        # During a nightly run the trays run users' programs, whose own faults are no alert.
        ignored = (
            (Severity.APPLICATION, *(() if has_origin else (Severity.ECHO,))) if run.plan.policy.follows_users else ()
        )
        for xid in (xid for xid in xids if xid.severity not in ignored):
            gpu = places.get((tray, xid.bus))
            where = tray if gpu is None else gpu if xid.link is None else f"{gpu}/link{xid.link}"
            grouped.setdefault((where, xid.number, xid.severity), []).append(xid)
        for (where, number, severity), same in grouped.items():
            echo = has_origin and same[0].may_echo
            times = f" ({len(same)} times)" if len(same) > 1 else ""
            message = f"Xid {number} on {same[0].bus} {when}{times}: {same[0].detail[:120]}"
            status, cause = weighed(severity, fatal)
            yield Finding(status, where, message, cause="xid-echo" if echo else cause, metric=f"Xid {number}")
        if not grouped:
            yield passed(tray)


def _place(run: Context, domain: Domain, tray: str, pci: str | None) -> str:
    """The rail NIC or the GPU at a PCI address, or else the tray."""
    if pci is None:
        return tray
    if (nic := rail_functions(run.plan).get(pci)) is not None:
        return f"{tray}/nic{nic}"
    gpus = gpus_of(run, domain)
    on_bus = [where for where, gpu in gpus.items() if gpu.bus == pci.partition(".")[0]]
    # A GPU that is off the bus is not in its own tray's listing, so it takes the number that it has on other trays.
    by_peers = (f"{tray}/{where.partition('/')[2]}" for where in on_bus)
    own = (where for where in on_bus if host_of(where) == tray)
    return next(own, None) or next((where for where in by_peers if where not in gpus), tray)


def _judge_errors(
    run: Context, domain: Domain, tray: str, errors: list[KernelError], fails_from: Harm, when: str
) -> Iterator[Finding]:
    """One finding for each place and fault, which quotes the first of its worst lines."""
    places = {pci: _place(run, domain, tray, pci) for pci in {error.pci for error in errors}}
    grouped: dict[tuple[str, Fault], list[KernelError]] = {}
    for error in errors:
        grouped.setdefault((places[error.pci], error.fault), []).append(error)
    for (where, fault), same in grouped.items():
        worst = max(same, key=lambda error: error.harm)
        lines = f" ({len(same):,} lines)" if len(same) > 1 else ""
        yield Finding(
            Status.FAIL if worst.harm >= fails_from else Status.WARN,
            where,
            f"the kernel logged {when}{lines}: {worst.words[:_QUOTED]}",
            cause="kernel-minor" if worst.harm is Harm.MINOR and fault is not Fault.HOST_STUCK else fault.value,
        )


def _storms(run: Context, domain: Domain, tray: str, corrected: Sequence[KernelError], when: str) -> Iterator[Finding]:
    """The firmware and EDAC may each report the same errors, so a place gets one warning."""
    warned = set()
    for (pci, fault), count in Counter((each.pci, each.fault) for each in corrected).most_common():
        if count >= STORM and pci not in warned:
            warned.add(pci)
            words = next(each.words for each in corrected if (each.pci, each.fault) == (pci, fault))
            message = f"the kernel logged a storm of {count:,} corrected errors {when}: {words[:_QUOTED]}"
            yield Finding(Status.WARN, _place(run, domain, tray, pci), message, cause="kernel-minor", metric="storm")


def unknown_errors(logs: Mapping[str, KernelLog]) -> Iterator[Finding]:
    """Lines at the level of an error that few trays have logged under load. What most trays log is the site's way."""
    first: dict[str, dict[str, str]] = defaultdict(dict)
    for tray, log in logs.items():
        # The lines around a known error are its own.
        for line in () if log.xids or log.errors else log.unknown:
            first[shape_of(line)].setdefault(tray, line)
    rare: dict[str, list[str]] = defaultdict(list)
    for lines in (lines for lines in first.values() if len(lines) <= max(_FEW * len(logs), 1) < len(logs)):
        for tray, line in lines.items():
            rare[tray].append(line.partition("] ")[2][:_QUOTED])
    for tray, (quoted, *others) in rare.items():
        more = f" (and {len(others)} more kinds of line)" if others else ""
        message = f"under load its kernel logged an error that most trays did not: {quoted}{more}"
        yield Finding(Status.WARN, tray, message, cause="kernel-unknown")


def judge_logs(run: Context, domain: Domain, logs: Logs, fatal: Status, when: str) -> CheckOutput:
    """The Xids and the other errors of each tray. Lasting harm fails even where `fatal` is only a warning."""
    fails_from = Harm.FATAL if fatal is Status.FAIL else Harm.LASTING
    unproven, xids = set(logs.cut), {}
    for tray, log in logs.values.items():
        xids[tray] = list(log.xids)
        errors = without_repeats_of(log.xids, log.errors)
        if errors:
            unproven.add(tray)
            yield from _judge_errors(run, domain, tray, errors, fails_from, when)
        yield from _storms(run, domain, tray, log.corrected, when)
    findings = judge_xids(run, domain, xids, fatal, when)
    yield from (finding for finding in findings if finding.status is not Status.PASS or finding.where not in unproven)


def added(before: tuple[T, ...], after: tuple[T, ...]) -> list[T]:
    return list((Counter(after) - Counter(before)).elements())


def logged_between(before: KernelLog, after: KernelLog) -> KernelLog:
    return KernelLog(
        tuple(added(before.xids, after.xids)),
        errors=tuple(added(before.errors, after.errors)),
        corrected=tuple(added(before.corrected, after.corrected)),
        unknown=tuple(added(before.unknown, after.unknown)),
    )


@domain_check(
    "inventory.xids",
    "xid",
    passes="trays have no Xid or other hardware error in their kernel logs",
    requires=[Requires.KERNEL_LOG],
)
def since_boot(run: Context, domain: Domain) -> CheckOutput:
    """Earlier Xids and hardware errors warn, but bad host memory or a dead drive fails. Imported, fatal ones fail."""
    logs = read_logs(run, domain)
    yield from logs.gaps
    fatal = Status.FAIL if run.plan.scope.imported else Status.WARN
    yield from judge_logs(run, domain, logs, fatal, "since boot")
    if partial := [tray for tray, log in logs.values.items() if not log.from_boot]:
        which = "" if len(partial) == len(domain.trays) else f" of {hosts.fold(partial)}"
        reason = "the log does not reach back to boot, so earlier errors are unseen; read journalctl -k"
        racks = tuple(dict.fromkeys(run.plan.site.rack_of[tray].name for tray in partial))
        yield Untested(f"the start of the kernel log{which}", reason, racks)
