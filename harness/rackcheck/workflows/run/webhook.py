"""Tells the webhook of a leak or a failure in the soak as it happens, and of how the run ended.

A nightly run reports only what has changed, which `outputs` does. The URL is a secret, and httpx's errors can quote it,
so none of their words are passed on.
"""

import os
import ssl
from collections.abc import Iterable
from threading import Event, Thread

from rackcheck.model.errors import InputError
from rackcheck.model.finding import LEAK, Phase, phase_of
from rackcheck.model.plan import Plan
from rackcheck.model.progress import Fault
from rackcheck.model.results import Results
from rackcheck.report.exports import webhook
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.observer import Observer

TIMEOUT_S = 15.0


def url_in(variable: str) -> str:
    if not (url := os.environ.get(variable, "").strip()):
        raise InputError(f"${variable} is not set; set it to the webhook's URL")
    if not url.lower().startswith(("https://", "http://")) or len(url.split()) > 1:
        raise _unfit(variable)
    return url


def _unfit(variable: str) -> InputError:
    return InputError(f"${variable} is not an http or https URL; correct it")


def post(variable: str, body: str) -> None:
    """Sends JSON to the URL in an environment variable. Any failure is an InputError."""
    # It takes a tenth of a second to import, and most runs have no webhook.
    import httpx

    url, headers = url_in(variable), {"Content-Type": "application/json"}
    try:
        # The system's certificates count, since a site's own server is often signed by its own authority.
        trusted = ssl.create_default_context()
        with httpx.stream("POST", url, content=body, headers=headers, timeout=TIMEOUT_S, verify=trusted) as answer:
            if not answer.is_success:
                raise InputError(f"the server answered HTTP {answer.status_code}; check the URL in ${variable}")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        raise _unfit(variable) from None
    except (httpx.HTTPError, OSError) as error:
        raise InputError(f"no answer ({type(error).__name__}); check the network and the URL in ${variable}") from None


RETRY_S = 60.0
LAST_TRY_S = 2 * TIMEOUT_S
"""The longest that a run waits for the webhook, once its racks are given back and its results are written."""


class Alerts:
    """It posts from a thread of its own, so that a slow or dead server never holds up the runner."""

    def __init__(self, plan: Plan, folder: RunFolder, sent: Iterable[str], observer: Observer) -> None:
        self._plan, self._folder, self._observer = plan, folder.path.absolute(), observer
        self._variable = None if plan.policy.in_service else plan.site.outputs.webhook_variable
        self.sent = tuple(sent)
        """The keys of the faults that the server has taken."""
        self._waiting: list[Fault] = []
        self._last: webhook.Event | None = None
        self._trouble: str | None = None
        self._wake, self._thread = Event(), Thread(target=self._work, name="webhook", daemon=True)
        self._is_abandoned = False

    def check_setting(self) -> None:
        """Says at the start, and not first when it matters, that nobody would be told."""
        try:
            if self._variable:
                url_in(self._variable)
        except InputError as error:
            self._observer.warn(f"the webhook will hear nothing of this run: {error}")

    def add(self, faults: Iterable[Fault]) -> None:
        urgent = [each for each in faults if each.cause == LEAK or phase_of(each.check) is Phase.SOAK]
        if self._variable and (unsent := [each for each in urgent if each.key not in self.sent]):
            self._waiting += unsent
            self._send_soon()

    def close(self, results: Results | None, stopped: bool) -> None:
        """Sends what is still waiting, and the verdict. With no results, it says that the controller has failed."""
        if not self._variable:
            return
        plan, folder = self._plan, self._folder
        self._last = webhook.of_end(results, folder, stopped) if results else webhook.of_crash(plan, folder)
        self._send_soon()
        self._thread.join(LAST_TRY_S)
        self._is_abandoned = True
        if trouble := ("no answer in time" if self._thread.is_alive() else self._trouble):
            self._observer.warn(f"the webhook has not heard how this run ended: {trouble}")

    def _send_soon(self) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._wake.set()

    def _work(self) -> None:
        last = None
        while not last:
            self._wake.wait(RETRY_S if self._waiting else None)
            self._wake.clear()
            last = self._last
            try:
                while batch := self._waiting[: webhook.FAULTS_PER_POST]:
                    self._post(webhook.of_faults(self._plan, self._folder, batch))
                    self.sent += tuple(fault.key for fault in batch)
                    del self._waiting[: len(batch)]
                if last:
                    self._post(last)
                self._trouble = None
            except InputError as error:
                if not (self._trouble or last or self._is_abandoned):
                    self._observer.warn(f"the webhook failed, and is tried again each minute: {error}")
                self._trouble = str(error)

    def _post(self, event: webhook.Event) -> None:
        post(str(self._variable), webhook.body(event, self._plan.site.outputs.webhook_format))
