"""One connection to a BMC, whose certificate is pinned on first use."""

import hashlib
import json
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Event, Lock
from typing import Any

import httpx

from rackcheck.launch.redfish.walk import ROOT, Body, link_in
from rackcheck.model.bmc import FAILED


class BmcError(Exception):
    """Why a BMC cannot be read, in words for the user."""


class Certificates:
    """A file of lines such as `r01-bmc07:443 sha256:9f86d0...`."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, Lock()
        self._known: dict[str, str] | None = None

    def check(self, name: str, certificate: bytes) -> None:
        """Records a BMC that is new, and raises BmcError for one that shows another certificate than before."""
        shown = f"sha256:{hashlib.sha256(certificate).hexdigest()}"
        try:
            with self._lock:
                known = self._known = self._load() if self._known is None else self._known
                if name not in known:
                    self._append(f"{name} {shown}")
                    known[name] = shown
        except (OSError, UnicodeError) as error:
            # Going on without the file would make a changed certificate look like a new one.
            raise BmcError(f"cannot use {self._path} ({error}); fix it, or set bmc.certificates") from None
        if known[name] != shown:
            raise BmcError(
                f"the certificate of {name} is not the pinned one (it shows {shown}), so no password was sent; "
                f"if the BMC was replaced or reflashed, delete its line from {self._path}"
            )

    def _load(self) -> dict[str, str]:
        text = self._path.read_text("utf-8-sig") if self._path.exists() else ""
        return {words[0]: "".join(words[1:2]) for words in map(str.split, text.lower().splitlines()) if words}

    def _append(self, line: str) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            lead = "" if file.read(1) in (b"", b"\n") else "\n"
            file.write(f"{lead}{line}\n".encode())


LANES = 4
"""Requests to one BMC at once. NVIDIA's own collector allows itself ten."""
_MAX_BYTES = 32 << 20
_SILENCES = 2 * LANES
"""After this many requests in a row with no answer, the rest are not sent."""
_RETRY_PAUSE_S = 0.5
_NO_SESSIONS = (404, 405, 501)
_REFUSALS = (401, 403)


class Refused(BmcError):
    """The BMC refused the user and password."""


@dataclass(frozen=True, slots=True)
class _Answer:
    status: int
    headers: httpx.Headers
    content: bytes


@cache
def _tls() -> ssl.SSLContext:
    """No authority is asked. `Connection._on_event` checks the pin before anything is sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class Connection:
    def __init__(
        self, address: str, port: int, certificates: Certificates, patience_s: float, limit_s: float, stop: Event
    ) -> None:
        """`patience_s` bounds each wait for the BMC, and `limit_s` the whole reading."""
        self.name = f"{address.lower()}:{port}"
        self.token = ""
        self._base, self._certificates, self._stop = httpx.URL(f"https://{self.name}"), certificates, stop
        self._patience_s, self._deadline = patience_s, time.monotonic() + limit_s
        # Without trust_env, no proxy or .netrc from the environment takes part.
        self._http = httpx.Client(
            verify=_tls(), trust_env=False, timeout=patience_s, headers={"Accept": "application/json"}
        )
        self._session: str | None = None
        self._silences = 0
        self._ended: str | None = None

    def root(self) -> Body:
        """The service root, which needs no login."""
        try:
            body = _body_of(self._get(f"{ROOT}/"))
        except httpx.HTTPError as error:
            raise BmcError(f"cannot reach the BMC at {self.name} ({_reason(error)})") from None
        if FAILED in body:
            raise BmcError(f"{self.name} has no Redfish service at {ROOT} ({body[FAILED]})")
        return body

    def log_in(self, root: Body, user: str, password: str) -> None:
        """Sends the password once. A BMC without sessions gets it with each request, once it has accepted it."""
        sessions = link_in(root, "Links", "Sessions") or f"{ROOT}/SessionService/Sessions"
        try:
            answer = self._send("POST", sessions, {"UserName": user, "Password": password})
            if answer.status in _NO_SESSIONS:
                self._http.auth = httpx.BasicAuth(user, password)
                answer = self._send("GET", link_in(root, "Chassis") or f"{ROOT}/Chassis")
            elif answer.status < 300:
                self._session = answer.headers.get("Location") or link_in(_body_of(answer))
                self.token = self._http.headers["X-Auth-Token"] = answer.headers.get("X-Auth-Token", "")
        except httpx.HTTPError as error:
            raise BmcError(f"the BMC at {self.name} did not answer the login ({_reason(error)})") from None
        if answer.status in _REFUSALS:
            raise Refused(f"the BMC at {self.name} refused the login of {user}")
        if answer.status >= 300:
            raise BmcError(f"the BMC at {self.name} answered the login with HTTP {answer.status}")

    def fetch(self, link: str) -> Body:
        """A resource, or why there is none. A request that gets a 5xx or no answer is made once more."""
        body: Body = {}
        for is_retry in (False, True):
            if is_retry:
                self._stop.wait(_RETRY_PAUSE_S)
            if reason := self._reason_to_end():
                return body or {FAILED: f"not read: {reason}"}
            try:
                answer = self._get(link)
            except BmcError as error:
                return {FAILED: str(error)}
            except httpx.HTTPError as error:
                self._silences += 1
                body = {FAILED: _reason(error)}
                continue
            self._silences, body = 0, _body_of(answer)
            if answer.status == 401:
                # Each further request could count as a failed login.
                self._ended = "the BMC no longer accepts the login"
            if answer.status < 500:
                break
        return body

    def close(self) -> None:
        """Ends the session, after a stop or the time limit too: a BMC allows only so many."""
        with suppress(BmcError, httpx.HTTPError):
            if self._session:
                self._send("DELETE", self._session)
        self._http.close()

    def _reason_to_end(self) -> str | None:
        if self._stop.is_set():
            return "the run was stopped"
        if time.monotonic() > self._deadline:
            return "the reading's time limit had passed"
        return "the BMC had stopped answering" if self._silences >= _SILENCES else self._ended

    def _get(self, link: str) -> _Answer:
        answer = self._send("GET", link)
        # Some BMCs redirect to the same path with or without its last slash.
        if 300 <= answer.status < 400 and "Location" in answer.headers:
            return self._send("GET", answer.headers["Location"])
        return answer

    def _send(self, method: str, link: str, document: Body | None = None) -> _Answer:
        url, content, due = self._own(link), bytearray(), time.monotonic() + 3 * self._patience_s
        with self._http.stream(method, url, json=document, extensions={"trace": self._on_event}) as response:
            for piece in response.iter_bytes():
                content += piece
                if len(content) > _MAX_BYTES or time.monotonic() > due:
                    raise httpx.ReadError("its answer did not end")
        return _Answer(response.status_code, response.headers, bytes(content))

    def _own(self, link: str) -> httpx.URL:
        """The link as a URL of this BMC's Redfish service. The session's token goes nowhere else."""
        with suppress(httpx.InvalidURL, ValueError):
            url = self._base.join(link)
            is_here = (url.scheme, url.netloc, url.userinfo) == ("https", self._base.netloc, b"")
            if is_here and url.path.startswith("/redfish/"):
                return url
        raise BmcError(f"not followed: {link!r:.120} leads away from the Redfish service of {self.name}")

    def _on_event(self, event: str, details: dict[str, Any]) -> None:
        """httpx calls this as each new connection finishes its handshake, before a request is written to it."""
        if event == "connection.start_tls.complete":
            stream = details["return_value"]
            try:
                self._certificates.check(self.name, stream.get_extra_info("ssl_object").getpeercert(True) or b"")
            except BmcError as error:
                stream.close()
                self._ended = str(error)
                raise


def _body_of(answer: _Answer) -> Body:
    if answer.status >= 300:
        return {FAILED: f"HTTP {answer.status}"}
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(answer.content), dict):
            return body
    return {FAILED: "its answer is not a JSON object"}


def _reason(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "no answer in time"
    # A protocol error quotes the line that it could not read or send, which may hold a token.
    return (
        "it hung up, or its answer is not HTTP"
        if isinstance(error, httpx.ProtocolError)
        else str(error) or type(error).__name__
    )
