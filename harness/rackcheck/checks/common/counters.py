"""Error counters: what they held before the run, and what they gained between two readings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rackcheck.checks.common.programs import (
    GPU_QUERY,
    IDENTITY,
    LINK_ERRORS,
    LINK_STATUS,
    MLXLINK,
    NICS,
    rail_functions,
)
from rackcheck.checks.inventory.gpu_state import gpus_of, read_gpus
from rackcheck.checks.links.ber import judge_ber, ports_of
from rackcheck.model.artifacts import Counts
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most, passed
from rackcheck.sdk.readings import Probe, read
from rackcheck.tools.nvlink import LinkErrors

_ECC_RATE, _PCIE_RATE = "soak.correctable-errors", "soak.pcie-errors"
_CORRECTABLE = {_ECC_RATE: ("correctable ECC errors", "memory-wear"), _PCIE_RATE: ("PCIe replays", "pcie-link")}
"""What each limit on a rate counts, and its cause."""


@dataclass
class Snapshot:
    counts: dict[str, dict[tuple[str, str], int]] = field(default_factory=dict)
    """For each tray that was read: its non-zero counters, by place and name."""
    gaps: list[Finding] = field(default_factory=list)
    rates: list[Finding] = field(default_factory=list)
    """Bit error rates that are over their limit."""
    correctable: dict[tuple[str, str], int] = field(default_factory=dict)
    """The counts that may grow slowly, by place and by the name of the limit on their rate."""
    other_probe: dict[str, str] = field(default_factory=dict)
    """By place: the reading that shows its errors, where that is not the counters' own."""


@dataclass(frozen=True)
class Counters:
    name: str
    limit: str
    cause: str
    probe: Probe[Any]
    read: Callable[[Context, Domain, str], Snapshot]
    also_judged_by: tuple[str, ...] = ()
    """The checks that need no other reading. They judge each later one as they did the first."""

    def snapshot(self, run: Context, domain: Domain, label: str) -> Snapshot:
        return run.remember(
            ("counters", self.name, domain.name, label), lambda: self.read(run, domain, label), cite=True
        )


def _nvlink(run: Context, domain: Domain, label: str) -> Snapshot:
    readings = read(run, LINK_ERRORS, domain, label)
    snapshot = Snapshot(gaps=readings.gaps)
    for tray, errors in readings.values.items():
        snapshot.gaps += _unread_links(run, domain, tray, errors)
        snapshot.counts[tray] = {
            (f"{tray}/gpu{gpu}/link{link}", name): n for (gpu, link, name), n in errors.counts.items()
        }
        for (gpu, link, name), rate in errors.rates.items():
            # Any symbol error shows in its own counter.
            if name == "Effective BER":
                finding = at_most(rate, run.plan.limit("nvlink.effective-ber"), f"{tray}/gpu{gpu}/link{link}", name)
                if finding.status is not Status.PASS:
                    snapshot.rates.append(finding)
    return snapshot


def _unread_links(run: Context, domain: Domain, tray: str, errors: LinkErrors) -> Iterator[Finding]:
    """The links that `nvlink -e` skipped. It omits an inactive link in silence, so these are down."""
    hardware = run.plan.criteria.hardware
    links = [(gpu, link) for gpu in range(hardware.gpus_per_tray) for link in range(hardware.links_per_gpu)]
    counts = {(gpu, link): errors.readable.get(gpu, {}).get(link, 0) for gpu, link in links}
    most = max(*counts.values(), 1)
    if not (lacking := [place for place, count in counts.items() if count < most]):
        return
    status = read(run, LINK_STATUS, domain).values.get(tray)
    unread = 0
    for gpu, link in lacking:
        state = status.gpus.get(gpu) if status else None
        if state and (state.all_inactive or state.gbyte_s.get(link) == 0):
            continue
        if errors.leaves_out(gpu, link):
            message = "nvidia-smi nvlink -e leaves the link out, as it does one that is inactive"
            yield Finding(Status.FAIL, f"{tray}/gpu{gpu}/link{link}", message, cause="nvlink-down")
        else:
            unread += 1
    if unread:
        message = f"the error counters of {unread} of {len(links)} links are missing or unreadable"
        yield Finding(Status.ERROR, tray, message, cause="not-measured")


def _nic(run: Context, domain: Domain, label: str) -> Snapshot:
    functions, readings = rail_functions(run.plan), read(run, NICS, domain, label)
    snapshot = Snapshot(gaps=readings.gaps)
    physical = "links.physical" in run.plan.scope.checks
    # A gap in mlxlink's first reading is links.physical's to report, and is not asked for again.
    first = run.remember(("ports", domain.name), lambda: ports_of(run, domain)[0], cite=True) if physical else {}
    trays = tuple(dict.fromkeys(host_of(where) for where, _ in first))
    ports, gaps = ports_of(run, domain, label, trays) if label and physical else (first, [])
    snapshot.gaps += gaps
    for tray, nics in readings.values.items():
        rails = {pci: port for pci, port in nics.ports.items() if pci in functions}
        if tray not in trays and not any(port.errors for port in rails.values()):
            message = "neither sysfs nor mlxlink gives the NICs' error counters"
            snapshot.gaps.append(Finding(Status.ERROR, tray, message, cause="not-measured"))
        snapshot.counts[tray] = {
            (f"{tray}/nic{functions[pci]}", f"{name} ({pci})"): count
            for pci, port in rails.items()
            for name, count in port.errors.items()
            if count
        }
    for (where, pci), link in ports.items():
        counts = snapshot.counts.get(host_of(where), {})
        counts |= {(where, f"{name} ({pci})"): count for name, count in link.faults if count}
        if link.effective_ber or link.symbol_ber or any(count for _, count in link.faults):
            snapshot.other_probe[where] = MLXLINK.name
        if label and (link.effective_ber or link.symbol_ber):
            snapshot.rates += [finding for finding in judge_ber(run, where, link) if finding.status is Status.FAIL]
    return snapshot


def _memory(run: Context, domain: Domain, label: str) -> Snapshot:
    after = read_gpus(run, domain, label)
    snapshot = Snapshot({tray: {} for tray in after.trays}, [*after.gaps])
    for where in (where for where in gpus_of(run, domain) if host_of(where) in snapshot.counts):
        gpu = after.gpus.get(where)
        if gpu is None or gpu.lost:
            snapshot.gaps.append(Finding(Status.FAIL, where, "the GPU is gone after the load", cause="gpu-missing"))
            continue
        if gpu.uncorrectable_since_boot is None:
            snapshot.gaps.append(Finding(Status.ERROR, where, "the ECC counts cannot be read", cause="not-measured"))
        counts = {"uncorrectable ECC errors": gpu.uncorrectable_since_boot, "remapped rows": gpu.rows_remapped}
        counts |= dict.fromkeys(gpu.needs_repair, 1)
        snapshot.counts[host_of(where)] |= {(where, name): count for name, count in counts.items() if count}
        correctable = {_ECC_RATE: gpu.settings.correctable_errors, _PCIE_RATE: gpu.settings.pcie_replays}
        snapshot.correctable |= {(where, name): int(count) for name, count in correctable.items() if count is not None}
    return snapshot


_OF_THE_GPUS = tuple(
    f"inventory.{name}"
    for name in ("gpus", "fabric", "memory-errors", "memory-wear", "power-limit", "gpu-modes", "gpu-clocks", "gpu-pcie")
)
NVLINK = Counters("nvlink", "nvlink.errors", "nvlink-errors", LINK_ERRORS, _nvlink)
NIC = Counters("nic", "links.errors", "nic-ber", NICS, _nic, ("links.state", "links.physical"))
MEMORY = Counters("memory", "inventory.ecc", "ecc", GPU_QUERY, _memory, _OF_THE_GPUS)


def _judge(run: Context, counters: Counters, counts: dict[tuple[str, str], int], when: str) -> Iterator[Finding]:
    by_place: dict[str, dict[str, int]] = {}
    for (where, name), count in counts.items():
        by_place.setdefault(where, {})[name] = count
    for where, named in by_place.items():
        finding = at_most(sum(named.values()), run.plan.limit(counters.limit), where, "")
        if finding.status is not Status.PASS:
            message = f"{when}: {', '.join(f'{name} {count:,}' for name, count in named.items())}"
            yield replace(finding, message=message, cause=counters.cause, metric=", ".join(named))


def gained(before: dict[tuple[str, str], int], after: dict[tuple[str, str], int]) -> dict[tuple[str, str], int]:
    """How much a counter grew. One that fell was reset in between, so all that it now holds is new."""
    gains = {key: count - before.get(key, 0) if count >= before.get(key, 0) else count for key, count in after.items()}
    return {key: gain for key, gain in gains.items() if gain}


def kept(run: Context, domain: Domain, counters: Counters, snapshot: Snapshot) -> Iterator[Counts]:
    """The non-zero counters, stored for the next nightly run to start from."""
    identities = read(run, IDENTITY, domain).values
    for tray, counts in snapshot.counts.items():
        if tray in identities:
            yield Counts(tray, counters.name, identities[tray].boot, {" ".join(key): n for key, n in counts.items()})


def before_load(run: Context, domain: Domain, counters: Counters) -> CheckOutput:
    snapshot = counters.snapshot(run, domain, "")
    yield from snapshot.gaps
    yield from (replace(finding, cause=counters.cause) for finding in snapshot.rates)
    now = {counts.where: counts for counts in kept(run, domain, counters, snapshot)}
    yield from now.values()
    earlier = run.remember("counts", lambda: {(each.where, each.source): each for each in run.plan.earlier.counts})
    old_ones_fail = run.plan.scope.imported or run.plan.criteria.method.old_counters == "fail"
    for tray, counts in snapshot.counts.items():
        last = earlier.get((tray, counters.name))
        # A boot resets the counters, and training the links again can leave a few counts.
        if last and tray in now and last.boot == now[tray].boot:
            before = {key: last.counts.get(" ".join(key), 0) for key in counts}
            findings = list(_judge(run, counters, gained(before, counts), "gained since the last run"))
        else:
            findings = list(
                _judge(run, counters, counts, "counted" if run.plan.scope.imported else "from before the run")
            )
            if not old_ones_fail:
                findings = [replace(finding, status=Status.WARN, cause="old-counters") for finding in findings]
        yield from findings or _passed_unless_unread(tray, snapshot)


def growth(run: Context, counters: Counters, before: Snapshot, after: Snapshot) -> Iterator[Finding]:
    yield from (*before.gaps, *after.gaps)
    known = {finding.where for finding in before.rates}
    yield from (replace(finding, cause=counters.cause) for finding in after.rates if finding.where not in known)
    for tray, counts in after.counts.items():
        if tray not in before.counts:
            continue
        findings = list(_judge(run, counters, gained(before.counts[tray], counts), "gained under load"))
        if any(counts.get(key, 0) < count for key, count in before.counts[tray].items()):
            message = f"its {counters.name} error counters fell, so they were reset and may have hidden errors"
            findings.append(Finding(Status.WARN, tray, message, cause="old-counters"))
        yield from findings or _passed_unless_unread(tray, after)


def hours_between(run: Context, domain: Domain, probe: Probe[Any], *labels: str) -> float:
    """The time between two readings. It is at least an hour, so that a few errors in a minute are no high rate."""
    before, after = (run.evidence.attempts(f"{domain.name}/{probe.name}{label}") for label in labels)
    seconds = (after[0].ended - before[0].ended).total_seconds() if before and after else 0
    return max(seconds / 3600, 1)


def correctable_rates(run: Context, before: Snapshot, after: Snapshot, hours: float) -> Iterator[Finding]:
    for (where, name), count in gained(before.correctable, after.correctable).items():
        counted, cause = _CORRECTABLE[name]
        finding = at_most(count / hours, run.plan.limit(name), where, f"the rate of its {count:,} new {counted}")
        if finding.message and (where, name) in before.correctable:
            yield replace(finding, cause=cause, metric=counted)


def _passed_unless_unread(tray: str, snapshot: Snapshot) -> list[Finding]:
    return (
        [] if any(host_of(finding.where) == tray for finding in (*snapshot.gaps, *snapshot.rates)) else [passed(tray)]
    )
