"""Reads many BMCs side by side, without locking anyone's account."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Condition, Event, Semaphore
from time import monotonic
from typing import Any

from rackcheck.launch.redfish.connection import LANES, BmcError, Certificates, Connection, Refused
from rackcheck.launch.redfish.walk import Body, Layout, Walk, as_text
from rackcheck.model.bmc import Controller, Role, delay_in, subjects_in
from rackcheck.model.site import Site
from rackcheck.model.step import Exit, ExitReason, Output, Step

_REFUSALS_TO_STOP = 2
"""One refusal may be that BMC's own fault. A second, with no login accepted, means that the password is wrong."""
_TURN_S = 3
"""How long a login that gets no answer keeps the other BMCs waiting."""
_SHORTEST_SECRET = 6
"""A shorter password would be found by chance in names and serials."""


class _Trial:
    """Lets the BMCs of one kind log in one at a time, until one has accepted the password."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._accepted, self._refusals = False, 0
        self._turn_ends = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            while not self._accepted and (left := self._turn_ends - monotonic()) > 0:
                self._changed.wait(left)
            if not self._accepted and self._refusals >= _REFUSALS_TO_STOP:
                raise BmcError("the login was not tried, since the first BMCs refused it; check [bmc] and the password")
            own = self._turn_ends = monotonic() + _TURN_S
        accepted = refused = False
        try:
            yield
            accepted = True
        except Refused:
            refused = True
            raise
        finally:
            with self._changed:
                self._accepted |= accepted
                self._refusals += refused
                self._turn_ends = 0 if self._turn_ends == own else self._turn_ends
                self._changed.notify_all()


class BmcClient:
    def __init__(self, site: Site, certificates: Path) -> None:
        self._site, self._certificates = site, Certificates(certificates)
        self._slots = Semaphore(site.bmc.fan_out)
        self._trials = {role: _Trial() for role in Role}
        self._refused: dict[str, str] = {}
        self._layouts: dict[str, Layout] = defaultdict(Layout)

    def read(self, step: Step, stop: Event) -> dict[str, Output]:
        """The reading of each of the step's trays, switch trays and power shelves. It never raises."""

        def output(host: str) -> Output:
            try:
                text = self._read(self._site.bmc_of[host], step, stop)
                end = Exit(ExitReason.EXITED, 0)
            except BmcError as error:
                text, end = "", Exit(ExitReason.NOT_STARTED, note=str(error))
            finally:
                self._slots.release()
            return Output(Exit(ExitReason.INTERRUPTED, note="the run was stopped") if stop.is_set() else end, text)

        stop.wait(delay_in(step.command.argv))
        with ThreadPoolExecutor(len(step.hosts), "bmc") as threads:
            futures = {}
            for host in step.hosts:
                # Taken here, so that a large site does not start a thread for every BMC at once.
                self._slots.acquire()
                futures[host] = threads.submit(output, host)
        return {host: future.result() for host, future in futures.items()}

    def _read(self, bmc: Controller, step: Step, stop: Event) -> str:
        settings = self._site.bmc
        user, variable = settings.login_for(bmc.role)
        if not (password := os.environ.get(variable)):
            raise BmcError(f"{variable} is not set; put the password of the BMCs in it")
        if stop.is_set() or bmc.address in self._refused:
            raise BmcError(self._refused.get(bmc.address, "the run was stopped"))
        patience_s, limit_s = settings.request_seconds, step.command.limit_s
        with closing(Connection(bmc.address, settings.port, self._certificates, patience_s, limit_s, stop)) as link:
            root = link.root()
            try:
                with self._trials[bmc.role].turn():
                    link.log_in(root, user, password)
            except Refused as error:
                # Ten failures lock a switch tray's account.
                self._refused[bmc.address] = f"{error}, which is not tried again in this run; check {variable}"
                raise BmcError(self._refused[bmc.address]) from None
            with ThreadPoolExecutor(LANES, "get") as lanes:
                walk = Walk(lambda links: lanes.map(link.fetch, links), root, self._layouts[bmc.address])
                resources = walk.read(bmc.role, subjects_in(step.command.argv))
        secrets = [secret for secret in (password, link.token) if len(secret) >= _SHORTEST_SECRET]
        try:
            return as_text(_without(secrets, resources))
        except RecursionError:
            raise BmcError(f"the BMC at {link.name} gave JSON that is nested too deep to store") from None


def _without(secrets: list[str], resources: dict[str, Body]) -> dict[str, Body]:
    """No BMC should repeat a password or a token, but a run folder is sent to others."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {cleaned(key): cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value]
        for secret in secrets if isinstance(value, str) else ():
            value = value.replace(secret, "[removed]")
        return value

    return dict(cleaned(resources))
