"""Which connections are open, and when one is made, reused or closed."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from threading import Event, Lock

from paramiko import Channel, SSHException

from rackcheck.launch.ssh.config import SshError, Target
from rackcheck.launch.ssh.host_keys import KnownHosts
from rackcheck.launch.ssh.login import Credentials, PasswordRefusedError
from rackcheck.launch.ssh.transport import Transport, Wire, dial

MAX_IDLE = 256
"""Each costs a thread and a file."""

LINK_ERRORS = (SSHException, OSError, EOFError)

_SESSIONS = 8
"""Under sshd's default MaxSessions of 10, as a closed session takes a moment to be freed."""

_BACK_OFF_S = (0.1, 0.3, 0.9, 2.7)
"""Past MaxStartups, sshd drops new connections at random before it has said anything."""


class StoppedError(Exception):
    """The caller no longer wants the session."""


@dataclass(eq=False, slots=True)
class _Host:
    connecting: Lock = field(default_factory=Lock)
    links: "list[_Link]" = field(default_factory=list)
    failure: str = ""
    failed_until: float = 0


@dataclass(eq=False, slots=True)
class _Link:
    host: _Host
    transport: Transport
    sessions: int = 1
    room: int = _SESSIONS


@dataclass(frozen=True, slots=True)
class Session:
    name: str
    channel: Channel
    link: _Link


class Connections:
    def __init__(self, known: KnownHosts, credentials: Credentials, patience_s: float) -> None:
        self._known = known
        self._credentials = credentials
        self._patience_s = patience_s
        self._lock = Lock()
        self._hosts: dict[tuple[Target, bool], _Host] = defaultdict(_Host)
        self._jumps: dict[Target, _Host] = defaultdict(_Host)
        self._idle: dict[_Link, None] = {}
        """Least recently used first."""
        self._closed = False

    def open(self, target: Target, stop: Event, *, switch: bool, retry_after_s: float) -> Session:
        """A session, on a new connection only if the host's others are full or dead. It must be released."""
        with self._lock:
            host = self._hosts[target, switch]
        while True:
            with host.connecting:
                if stop.is_set() or self._closed:
                    raise StoppedError
                if (link := self._claim(host)) is None:
                    return self._open_first(host, target, switch, retry_after_s)
            try:
                return Session(target.name, link.transport.open_session(timeout=self._patience_s), link)
            except LINK_ERRORS:
                # A low MaxSessions, or a link that died while idle. Commands that run on it are left to finish.
                with self._lock:
                    link.room = min(link.room, link.sessions) - 1
                self._release(link)

    def release(self, session: Session) -> None:
        try:
            session.channel.close()
        except LINK_ERRORS:
            session.link.room = 0
        self._release(session.link)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            links = [link for host in (*self._hosts.values(), *self._jumps.values()) for link in host.links]
        for link in links:
            link.transport.close()

    def _claim(self, host: _Host) -> _Link | None:
        """A dead link is claimed like any other: it fails at once, and is dropped on release."""
        with self._lock:
            link = next((link for link in host.links if link.sessions < link.room), None)
            if link:
                link.sessions += 1
                self._idle.pop(link, None)
            return link

    def _release(self, link: _Link) -> None:
        with self._lock:
            link.sessions -= 1
            if link.sessions:
                return
            if link.room > 0 and link.transport.is_active():
                self._idle[link] = None
                if len(self._idle) <= MAX_IDLE:
                    return
                link = next(iter(self._idle))
                del self._idle[link]
            link.host.links.remove(link)
        link.transport.close()

    def _open_first(self, host: _Host, target: Target, switch: bool, retry_after_s: float) -> Session:
        link = self._add_link(host, target, switch, retry_after_s)
        try:
            return Session(target.name, link.transport.open_session(timeout=self._patience_s), link)
        except LINK_ERRORS:
            link.room = 0
            self._release(link)
            host.failure = f"{target.name} accepts the login but opens no session; try `ssh {target.name} true`"
            host.failed_until = time.monotonic() + retry_after_s
            raise SshError(host.failure) from None

    def _add_link(self, host: _Host, target: Target, switch: bool, retry_after_s: float) -> _Link:
        if time.monotonic() < host.failed_until:
            raise SshError(host.failure)
        try:
            link = _Link(host, self._connect(target, switch, retry_after_s))
        except SshError as error:
            host.failure = str(error)
            host.failed_until = (
                math.inf if isinstance(error, PasswordRefusedError) else time.monotonic() + retry_after_s
            )
            raise
        with self._lock:
            if not self._closed:
                host.links.append(link)
                return link
        link.transport.close()
        raise StoppedError

    def _connect(self, target: Target, switch: bool, retry_after_s: float) -> Transport:
        transport = self._greet(target, retry_after_s)
        try:
            self._known.check(target, transport.get_remote_server_key())
            transport.wire.restart_clock()
            self._credentials.log_in(transport, target, switch=switch)
        except Exception as error:
            transport.close()  # Left open, it would count against the server's MaxStartups.
            if transport.wire.timed_out or isinstance(error, LINK_ERRORS):
                raise SshError(
                    f"{target.name} stopped answering during the login; check the host, or raise ssh.connect_seconds"
                ) from None
            raise
        transport.keep_watch()
        return transport

    def _greet(self, target: Target, retry_after_s: float) -> Transport:
        pauses = iter(_BACK_OFF_S)
        while True:
            wire = self._tunnel(target, target.jump, retry_after_s) if target.jump else dial(target, self._patience_s)
            try:
                transport = Transport(wire, partial(self._known.algorithms, target))
                transport.start_client()
                return transport
            except Exception as error:
                wire.close()
                if not isinstance(error, LINK_ERRORS):
                    raise
                pause = None if wire.timed_out or wire.greeted else next(pauses, None)
                if pause is None:
                    raise SshError(self._no_greeting(target, wire, error)) from None
            time.sleep(pause)

    def _no_greeting(self, target: Target, wire: Wire, error: Exception) -> str:
        if wire.timed_out:
            return (
                f"{target.name} did not answer SSH within {self._patience_s:g} s; "
                "check the host, or raise ssh.connect_seconds"
            )
        reason = str(error) if wire.greeted and str(error) else "the connection was closed"
        suspect = "its ProxyCommand" if target.proxy_command else "its sshd"
        return f"no SSH handshake with {target.name} ({reason}); check {suspect} with `ssh -v {target.name}`"

    def _tunnel(self, target: Target, jump: Target, retry_after_s: float) -> Wire:
        """All hosts behind a jump host share one connection to it, which its MaxSessions does not limit."""
        with self._lock:
            host = self._jumps[jump]
        with host.connecting:
            link = next((link for link in host.links if link.transport.is_active()), None)
            try:
                link = link or self._add_link(host, jump, False, retry_after_s)
            except SshError as error:
                raise SshError(f"cannot reach {target.name} through its jump host: {error}") from None
        try:
            address = (target.hostname, target.port)
            channel = link.transport.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=self._patience_s)
        except LINK_ERRORS:
            raise SshError(
                f"the jump host {jump.name} cannot connect to {target.name} at {target.hostname} port {target.port}; "
                "check that it is powered on, and that the jump host allows TCP forwarding"
            ) from None
        return Wire(channel, self._patience_s)
