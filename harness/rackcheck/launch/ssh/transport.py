"""One SSH connection, on which no wait is endless. What leans on paramiko's internals for that is kept here."""

import logging
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import paramiko
from paramiko import Channel, Message
from paramiko.common import MSG_CHANNEL_REQUEST, cMSG_CHANNEL_REQUEST, cMSG_GLOBAL_REQUEST

from rackcheck.launch.ssh.config import SshError, Target, helper_environment

# paramiko logs a traceback for each failed connection, and Python prints it when logging has not been set up.
logging.getLogger("paramiko").setLevel(logging.CRITICAL + 1)

_SHORTEST_WAIT_S = 0.05
_PROXY_EXIT_S = 0.5
_UNANSWERED_PINGS = 5
_READ_BYTES = 1 << 16


class Wire:
    """The socket as paramiko sees it. When a read here fails, paramiko wakes everything that waits on the link."""

    def __init__(self, stream: socket.socket | Channel, patience_s: float) -> None:
        self.proxy: subprocess.Popen[bytes] | None = None
        self.ping: Callable[[], None] | None = None
        """Until it is set, the peer has `patience_s` from `restart_clock` to finish."""
        self.greeted = self.timed_out = self._closed = False
        self._stream = stream
        self._patience_s = patience_s
        self._unread = b""
        self._pings = 0
        self.restart_clock()
        stream.settimeout(patience_s)

    def restart_clock(self) -> None:
        self._due = time.monotonic() + self._patience_s

    def settimeout(self, timeout: float) -> None:
        """Ignored: paramiko's 0.1 s would keep a core busy with a few hundred idle connections."""

    def recv(self, size: int) -> bytes:
        while not self._unread:
            if time.monotonic() > self._due:
                if self.ping is None or self._pings == _UNANSWERED_PINGS:
                    self.timed_out = True
                    return b""
                self._pings += 1
                self.restart_clock()
                self.ping()
            self._stream.settimeout(max(self._due - time.monotonic(), _SHORTEST_WAIT_S))
            if not (arrived := self._stream.recv(_READ_BYTES)):
                return b""
            self._unread, self._pings = arrived, 0
            self.greeted = self.greeted or b"SSH-" in arrived
            if self.ping:
                self.restart_clock()
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def send(self, data: bytes) -> int:
        return self._stream.send(data)

    def close(self) -> None:
        self._closed = True
        with suppress(OSError, EOFError, paramiko.SSHException):
            if isinstance(self._stream, socket.socket):
                with suppress(OSError):
                    self._stream.shutdown(socket.SHUT_RDWR)  # close alone does not wake the thread that reads.
            self._stream.close()
        if self.proxy:
            self.proxy.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.proxy.wait(_PROXY_EXIT_S)


def dial(target: Target, patience_s: float) -> Wire:
    if target.proxy_command:
        # paramiko's ProxyCommand runs no shell, and spins when the program ends.
        ours, theirs = socket.socketpair()
        with theirs:
            wire = Wire(ours, patience_s)
            wire.proxy = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {target.proxy_command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=helper_environment(),
                start_new_session=True,  # After Ctrl-C the link is still needed, to cancel jobs.
            )
        return wire
    try:
        stream = socket.create_connection((target.hostname, target.port), patience_s)
    except OSError as error:
        raise SshError(
            f"cannot connect to {target.name} at {target.hostname} port {target.port} ({error.strerror or error}); "
            "check that it is powered on and on the network"
        ) from None
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Wire(stream, patience_s)


def _on_request(channel: Channel, request: Message) -> None:
    """paramiko drops `exit-signal`, so a crash would look like a lost link. Report it as a shell does."""
    peek = Message(request.get_remainder())
    if peek.get_text() == "exit-signal":
        peek.get_boolean()
        channel.exit_status = 128 + getattr(signal, f"SIG{peek.get_text()}", 127)
    channel._handle_request(request)  # type: ignore[attr-defined]


class Transport(paramiko.Transport):
    # GCM first: with the others, paramiko checks each packet's MAC byte by byte in Python.
    _preferred_ciphers = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes192-ctr", "aes256-ctr")
    _channel_handler_table: ClassVar[dict[int, Any]] = {
        **paramiko.Transport._channel_handler_table,  # type: ignore[attr-defined]
        MSG_CHANNEL_REQUEST: _on_request,
    }

    def __init__(self, wire: Wire, order: Callable[[Sequence[str]], Sequence[str]]) -> None:
        super().__init__(wire)  # type: ignore[arg-type]
        self.wire = wire
        self._host_key_algorithms = order(super().preferred_keys)
        # The wire keeps the time. These must only not fire first.
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = 3600

    @property
    def preferred_keys(self) -> Sequence[str]:
        return self._host_key_algorithms

    def keep_watch(self) -> None:
        """From now on, silence is met with pings. paramiko's keep-alive asks for no answer, so it notices nothing."""
        self.wire.restart_clock()
        self.wire.ping = self._ping

    def start_command(self, channel: Channel, line: str) -> None:
        """`exec_command` without its wait, which has no limit. A refusal closes the channel."""
        self._request(cMSG_CHANNEL_REQUEST, channel.remote_chanid, "exec", True, line)

    def close(self) -> None:
        super().close()
        self.wire.close()

    def _ping(self) -> None:
        # This runs in the thread that would have to finish a key exchange, so it must not wait for one.
        if self.clear_to_send.is_set():
            self._request(cMSG_GLOBAL_REQUEST, "keepalive@openssh.com", True)

    def _request(self, kind: bytes, *fields: int | str | bool) -> None:
        message = Message()
        message.add_byte(kind)
        for field in fields:
            if type(field) is int:
                message.add_int(field)
            else:
                message.add(field)
        self._send_user_message(message)  # type: ignore[attr-defined]
