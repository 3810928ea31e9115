"""Finds the trays behind a slow, wrong or hung collective, by testing disjoint pairs side by side."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from statistics import median

from rackcheck.checks.common.collective import Launch, launch
from rackcheck.checks.common.path import Test
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.context import Context
from rackcheck.sdk.gates import BREAKS_DOMAIN

ROUNDS = 3
_EXPLAINS = (*BREAKS_DOMAIN, "nvlink-slow", "gpu-slow")
_TRAY_FAULTS = ("hang", "wrong-values", "crash")


def localise(
    run: Context, domain: Domain, name: str, test: Test, finding: Finding, slow_cause: str = "tray-slow"
) -> Iterator[Finding]:
    """The finding, blamed on the trays that follow-up tests single out. It is unchanged if they single out none."""
    slow = finding.status is Status.FAIL and finding.value is not None
    cause = slow_cause if slow else finding.cause
    known = [f.part for f in run.found(domain) if f.cause == cause and f.part in domain.trays and not f.status.good]
    worth_it = (
        (slow or cause in _TRAY_FAULTS)
        and not finding.part
        and not (run.plan.scope.imported or run.plan.policy.is_trial)
    )
    if not worth_it or run.known_faults(domain, _EXPLAINS):
        yield finding
        return
    trays = run.held_in(domain)
    culprits = list(dict.fromkeys(filter(None, known))) or (yield from _search(run, name, test, trays, slow))
    if not culprits:
        note = "; no tray stands out in pairs" if culprits is not None else ""
        yield replace(finding, message=finding.message + note)
    for tray in culprits or ():
        yield replace(finding, part=tray, cause=cause, message=f"{finding.message}; tests in pairs single out {tray}")


def _search(
    run: Context, name: str, test: Test, trays: tuple[str, ...], slow: bool
) -> Generator[Finding, None, list[str] | None]:
    """Finds the faulty trays: it tests neighbours in pairs, then each suspect with two different healthy trays."""
    pairs = list(zip(trays[::2], trays[1::2], strict=False))
    suspects, healthy, floor = list(trays), list[str](), 0.0
    for number in range(1, ROUNDS + 1):
        # Wrong values can show at one size alone, so only a search for slowness skips the sweep.
        results = {
            pair: launch(
                run, f"{name}-find-{number}-{pair[0]}", test, tuple(sorted(pair, key=trays.index)), sweep=not slow
            )
            for pair in pairs
        }
        if any(_says_nothing(result) for result in results.values()):
            return None
        for pair, result in results.items():
            if slow and result.fault and result.fault.status is Status.FAIL:
                yield replace(result.fault, where=pair[0], message=f"with {pair[1]}: {result.fault.message}")
        if number == 1 and slow and (values := [result.busbw for result in results.values() if not result.fault]):
            floor = median(values) * (1 - (run.plan.limit("consistency.rack").fail or 0) / 100)
        good = [pair for pair, result in results.items() if not result.fault and result.busbw >= floor]
        healthy = healthy or [tray for pair in good for tray in pair]
        suspects = [tray for tray in suspects if all(tray not in pair for pair in good)]
        if not suspects or len(suspects) > len(healthy):
            return []
        partners = healthy[number:] + healthy[:number]
        pairs = list(zip(suspects, partners, strict=False))
    return suspects


def _says_nothing(result: Launch) -> bool:
    return result.fault is not None and (result.fault.status is Status.SKIPPED or result.fault.cause == "interrupted")
