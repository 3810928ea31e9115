"""The way back for trays that rackcheck drained: hold them, resume them, test them, and return those that pass."""

import shlex
import time
from collections.abc import Callable
from functools import partial

import tomlkit

from rackcheck.model import hosts
from rackcheck.model.earlier import FailureOutcome
from rackcheck.model.errors import InputError
from rackcheck.model.finding import host_of
from rackcheck.model.plan import Plan
from rackcheck.model.results import Results
from rackcheck.schedulers import scheduler_of
from rackcheck.schedulers.interface import TrayState
from rackcheck.store import settings
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.run.visit import Concluded, Controls
from rackcheck.workflows.service.drain import (
    SchedulerLink,
    blamed_trays,
    is_anothers_drain,
    is_our_drain,
    scheduler_link,
)

_HOLD = "rackcheck-return-"


def with_trays_returned(
    plan: Plan, site: SiteFile, controls: Controls, test: Callable[[SiteFile], Concluded]
) -> Concluded:
    """Calls `test` with the site as it must be to reach the held trays. However it ends, no untested tray is free."""
    observer, scheduler = controls.observer, scheduler_of(plan.site)
    if plan.simulated:
        observer.note("--return: a simulated site has no scheduler, so no tray is resumed")
        return test(site)
    if not plan.uses_slurm or controls.access.job:
        raise InputError("--return takes the trays from the scheduler itself, so it suits no bringup run or --jobid")
    # No connection is kept through the test, which takes hours and may go on in a detached process.
    connect = partial(scheduler_link, plan, site.path, controls.access)
    with connect() as link:
        reasons = _our_drains(plan, link, observer)
    if not reasons:
        return test(site)
    trays = tuple(reasons)
    name = _HOLD + trays[0]
    if hold := scheduler.hold(name, trays):
        site = _with_settings(site, scheduler.settings_within(name))
        try:
            with connect() as link:
                link.do(hold)
        except InputError as error:
            raise InputError(f"--return: {scheduler.name} did not hold {hosts.fold(trays)}: {error}") from None

    def settle(results: Results | None) -> None:
        try:
            with connect() as link:
                _settle(plan, reasons, results, link, observer)
                if hold:
                    link.do(scheduler.release(name, trays))
        except InputError as error:
            kept = f"; {name} still keeps users off them" if hold else ""
            observer.warn(f"check {hosts.fold(trays)} by hand: {error}{kept}")

    try:
        with connect() as link:
            _resume(Plan(site.site, plan.criteria, plan.scope), trays, link)
        observer.note(f"Resumed for this retest alone: {hosts.fold(trays)}")
        done = test(site)
    # Not SystemExit: that is how --detach leaves the retest, and the trays, to another process.
    except (Exception, KeyboardInterrupt):
        settle(None)
        raise
    settle(done.results)
    return done


def refuse_to_resume(plan: Plan) -> None:
    if (scheduler_of(plan.site).hold_in_use or "").startswith(_HOLD):
        raise InputError(f"{plan.scope.id} held drained trays, and no longer does; retest it with --return")


def _our_drains(plan: Plan, link: SchedulerLink, observer: Observer) -> dict[str, str]:
    """The trays under test that rackcheck drained, with their reasons."""
    scheduler, trays = scheduler_of(plan.site), tuple(tray for domain in plan.domains for tray in domain.trays)
    for name, held in link.ask(scheduler.list_holds()).trays.items():
        if name.startswith(_HOLD) and set(held) & set(trays):
            raise InputError(
                f"--return: {name} holds {hosts.fold(held)}, so another retest has them or was killed. If none is "
                f"running, drain them with a reason that begins 'rackcheck: ', and run "
                f"{shlex.join(scheduler.release(name, held))}"
            )
    listed = link.ask(scheduler.list_trays(trays)).trays
    for tray in (tray for tray, own in listed.items() if is_anothers_drain(own)):
        observer.warn(f"{tray} was drained by someone else ({listed[tray].reason}), so it is not resumed")
    reasons = {tray: own.reason for tray, own in listed.items() if is_our_drain(own)}
    if not reasons:
        observer.note("--return: rackcheck has drained no tray of these racks")
    return reasons


def _with_settings(site: SiteFile, tables: dict[str, dict[str, object]]) -> SiteFile:
    """The site with these settings added. They go into the run's copy of its file, since judging depends on them."""
    document = tomlkit.parse(site.text).unwrap()
    for name, keys in tables.items():
        document[name] = document.get(name, {}) | keys
    return settings.load_site(site.path, tomlkit.dumps(document))


def _resume(plan: Plan, trays: tuple[str, ...], link: SchedulerLink) -> None:
    """A tray that was down is not usable until it has registered again. If it never does, the run says so."""
    scheduler, deadline = scheduler_of(plan.site), time.monotonic() + plan.site.slurm.wait_seconds
    for tray in trays:
        link.do(scheduler.resume(tray))
    while time.monotonic() < deadline:
        listed = link.ask(scheduler.list_trays(trays)).trays.values()
        if all(own.state in (TrayState.FREE, TrayState.BUSY) for own in listed):
            return
        time.sleep(1)


def why_it_stays_out(tray: str, results: Results | None) -> str | None:
    """A tray goes back only with its whole rack, since a fault elsewhere holds back the tests that would load it."""
    if results is None:
        return "the retest did not end"
    rack = results.rack_of[tray]
    if results.racks[rack].verdict.exit_code:
        return f"{rack} is {results.racks[rack].verdict}"
    if results.serviced:
        # What its verdict passes over has been repaired, and is left to a nightly run.
        return None
    for each in results.earlier_failures:
        if host_of(each.part) == tray and each.outcome is FailureOutcome.STANDS and not each.waived:
            return f"this retest does not clear {each.part} ({each.cause})"
    return None


def _settle(
    plan: Plan, reasons: dict[str, str], results: Results | None, link: SchedulerLink, observer: Observer
) -> None:
    scheduler = scheduler_of(plan.site)
    listed = link.ask(scheduler.list_trays(tuple(reasons))).trays
    blamed = blamed_trays(results) if results else {}
    for tray, reason in reasons.items():
        if tray in listed and is_anothers_drain(listed[tray]):
            observer.warn(f"{tray} stays out: someone else has drained it since ({listed[tray].reason})")
        elif why := why_it_stays_out(tray, results):
            link.do(scheduler.drain(tray, blamed.get(tray, reason)))
            observer.note(f"Drained {tray} again: {why}")
        else:
            observer.note(f"Returned {tray} to service")
