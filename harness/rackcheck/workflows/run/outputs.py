"""Hands a finished run to the site's other systems, and tidies up. Nothing here can change its result."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from rackcheck.model.earlier import OpenItem
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Verdict
from rackcheck.model.profile import Profile
from rackcheck.model.results import Results
from rackcheck.model.site import Nightly, Outputs
from rackcheck.report.exports import junit, prometheus, webhook
from rackcheck.store import files
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.observer import SILENT, Observer
from rackcheck.workflows.results import JUNIT
from rackcheck.workflows.run.webhook import post, url_in
from rackcheck.workflows.site import status
from rackcheck.workflows.site.ledger import open_history


@dataclass(frozen=True)
class _Outbox:
    """What the webhook has yet to hear."""

    verdict: Verdict | None = None
    """The last night's."""
    run: str | None = None
    items: tuple[OpenItem, ...] = ()
    """What that run found new or fixed. Resuming it repeats no message unless these or its verdict change."""
    waiting: tuple[str, ...] = ()
    waiting_json: tuple[str, ...] = ()
    noticed: tuple[str, ...] = ()
    """The waivers whose coming end it has been told of."""
    format: int = 1


def deliver(site: SiteFile, folder: RunFolder, results: Results, observer: Observer = SILENT) -> None:
    """The webhook of a run that is not nightly is left to `alerts`."""
    is_nightly, outputs = results.profile is Profile.NIGHTLY, site.site.outputs
    nightly = site.site.nightly if is_nightly else Nightly()

    def attempt(what: str, action: Callable[[], object]) -> None:
        try:
            action()
        # Even a fault of rackcheck's own must not stop the other deliveries or replace the verdict's exit code.
        except Exception as error:
            _log(site, results, observer, f"{what} failed: {error}")

    def write(key: str, text: Callable[[], str]) -> None:
        if own := getattr(nightly, key):
            attempt(f"nightly.{key}", lambda: files.write(site.beside(own), text()))
        elif shared := getattr(outputs, key):
            path = site.beside(shared.replace("{profile}", results.profile))
            attempt(f"outputs.{key}", lambda: files.write(path, text()))

    as_junit = cache(lambda: junit.render(results))
    attempt(JUNIT, lambda: files.write(folder.path / JUNIT, as_junit()))
    # A nightly run that is resumed after a later one has run is no longer the site's state.
    with suppress(Exception):
        runs = open_history(site).runs() if is_nightly else []
        if any(entry.started > results.started for entry in runs if entry.profile == Profile.NIGHTLY):
            nightly, outputs = Nightly(), Outputs()
    write("junit", as_junit)
    write("prometheus", lambda: prometheus.render(results, with_profile=not nightly.prometheus))
    if is_nightly and (variable := nightly.webhook_variable or outputs.webhook_variable):
        as_json = outputs.webhook_format == "json" and not nightly.webhook_variable
        attempt("the webhook", lambda: _notify(site, folder, results, variable, as_json, observer))
    if days := nightly.keep_days:
        attempt("pruning", lambda: _prune(site, folder, results.started - timedelta(days=days), observer))
    if is_nightly or results.in_runs_folder:
        attempt("index.html and status.html", lambda: status.write(site))


def _log(site: SiteFile, results: Results, observer: Observer, text: str) -> None:
    observer.warn(text)
    with suppress(OSError), (site.runs / "deliveries.log").open("a", encoding="utf-8", errors="replace") as log:
        log.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {results.run} {' '.join(text.split())}\n")


def _prune(site: SiteFile, folder: RunFolder, before: datetime, observer: Observer) -> None:
    if pruned := open_history(site).prune(before, keep=folder.plan().earlier.sources):
        observer.note(f"Runs pruned, from before {before:%Y-%m-%d}: {len(pruned)}")


def _notify(
    site: SiteFile, folder: RunFolder, results: Results, variable: str, as_json: bool, observer: Observer
) -> None:
    # Sites may share a runs folder, and so may a site and its simulation.
    key = hashlib.sha256(repr((results.site, results.simulated)).encode()).hexdigest()[:12]
    path = site.runs / f".{key}.webhook.json"
    outbox = _open_outbox(site, results, path, observer)
    items = (*results.changes.new, *results.changes.fixed) if results.changes else ()
    noticed = tuple(f"{each.part} {each.expires}" for each in results.changes.expiring) if results.changes else ()
    tonight = _Outbox(results.verdict, results.run, items, outbox.waiting, outbox.waiting_json, noticed)
    message = (
        None if tonight == outbox else webhook.message(results, outbox.verdict, not set(noticed) <= set(outbox.noticed))
    )
    outbox = tonight
    if message and as_json:
        body = webhook.body(webhook.of_change(results, folder.path.absolute(), message), "json")
        outbox = replace(outbox, waiting_json=(*outbox.waiting_json, body))
    elif message:
        outbox = replace(outbox, waiting=(*outbox.waiting, message))
    try:
        # Before it is sent, so that a crash loses nothing. A full disk must not keep it from being sent.
        with suppress(OSError):
            files.write(path, files.to_json(outbox))
        # Said on quiet nights too, and not first on the night when it matters.
        url_in(variable)
        while outbox.waiting:
            post(variable, webhook.payload(outbox.waiting[: webhook.NIGHTS_PER_POST]))
            outbox = replace(outbox, waiting=outbox.waiting[webhook.NIGHTS_PER_POST :])
        while outbox.waiting_json:
            post(variable, outbox.waiting_json[0])
            outbox = replace(outbox, waiting_json=outbox.waiting_json[1:])
    except InputError as error:
        kept = ". The change is kept, and goes with the next night" if outbox.waiting or outbox.waiting_json else ""
        raise InputError(f"{error}{kept}") from None
    finally:
        files.write(path, files.to_json(outbox))


def _open_outbox(site: SiteFile, results: Results, path: Path, observer: Observer) -> _Outbox:
    if path.exists():
        try:
            return files.read_json(path, _Outbox)
        except InputError as error:
            _log(site, results, observer, f"the webhook's unsent changes, if there were any, are lost: {error}")
    nights = [
        entry for entry in open_history(site).runs() if entry.profile == Profile.NIGHTLY and entry.run != results.run
    ]
    return _Outbox(nights[-1].verdict if nights else None)
