"""Commands on open sessions, each with a deadline. paramiko's own timeout bounds a read, not a command."""

import base64
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from threading import Event

from rackcheck.launch.private_env import CARRIER
from rackcheck.launch.ssh.connections import LINK_ERRORS, Session
from rackcheck.model.step import Exit, ExitReason, Output

POLL_S = 0.1
"""How soon `stop` is noticed."""

STOPPED = Exit(ExitReason.INTERRUPTED, note="the run was stopped")

_GRACE_S = 5
_ALL = 1 << 30

# Closing a channel leaves its command running, and not every sshd passes signals on. But the command's input does end,
# whether we close it or the link drops, so a watcher turns that into SIGTERM. One line with no `!`, for csh.
_TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -TERM $$) >/dev/null 2>&1 & exec "$@" 3<&-'
_TAKE_PRIVATE = f'read -r {CARRIER}; {CARRIER}=$(echo "${CARRIER}" | base64 -d); export {CARRIER};'


def tether(argv: Sequence[str], private: str | None = None) -> str:
    """A command line under which `argv` has no input and gets SIGTERM when we let go of it.

    With `private`, it first reads that text from its input, where `run_all` must send it.
    """
    return shlex.join(["exec", "sh", "-c", f"{_TAKE_PRIVATE} {_TETHER}" if private else _TETHER, "sh", *argv])


class _Bell(Event):
    """Shared by many streams. paramiko clears a stream's event on emptying it, which would hide the others' news."""

    def clear(self) -> None:
        """Only `listen` clears it."""

    def listen(self) -> None:
        self.wait(POLL_S)
        super().clear()


class _Command:
    def __init__(
        self, session: Session, line: str, limit_s: float, bell: _Bell, tethered: bool, private: str | None
    ) -> None:
        self._session = session
        self._channel = session.channel
        self._limit_s = limit_s
        self._tethered = tethered
        self._stdout, self._stderr = bytearray(), bytearray()
        self._cut_short: Exit | None = None
        self._deadline = time.monotonic() + limit_s
        self._channel.in_buffer.set_event(bell)
        self._channel.in_stderr_buffer.set_event(bell)
        with suppress(*LINK_ERRORS):  # A broken link closes the channel, which `poll` reports.
            session.link.transport.start_command(self._channel, line)
            if private:
                self._channel.sendall(base64.b64encode(private.encode()) + b"\n")
            if not tethered:
                self._channel.shutdown_write()

    def poll(self, stop: Event) -> Output | None:
        """The output, once the command is over."""
        closed = self._channel.closed  # Before reading, so that nothing can arrive between the two.
        with suppress(*LINK_ERRORS):
            if self._channel.recv_ready():
                self._stdout += self._channel.recv(_ALL)
            if self._channel.recv_stderr_ready():
                self._stderr += self._channel.recv_stderr(_ALL)
        if closed:
            return self._output(self._cut_short or self._exit())
        late = time.monotonic() >= self._deadline
        if self._cut_short:
            return self._output(self._cut_short) if late else None
        if not late and not stop.is_set():
            return None
        self._cut_short = (
            Exit(ExitReason.TIMED_OUT, note=f"still running after {self._limit_s:g} s") if late else STOPPED
        )
        if not self._tethered:
            return self._output(self._cut_short)
        # Its last words are evidence, and the next step should not find it still there.
        self._deadline = time.monotonic() + _GRACE_S
        with suppress(*LINK_ERRORS):
            self._channel.shutdown_write()
        return None

    def _exit(self) -> Exit:
        # The status can overtake the output, so only the end of the output shows that all of it came.
        if self._channel.exit_status >= 0 and self._channel.eof_received:
            return Exit(ExitReason.EXITED, self._channel.exit_status)
        what = "stopped answering" if self._session.link.transport.wire.timed_out else "was lost"
        return Exit(
            ExitReason.INTERRUPTED,
            note=f"the connection to {self._session.name} {what} during the command; check the host and the network",
        )

    def _output(self, ended: Exit) -> Output:
        return Output(ended, self._stdout.decode(errors="replace"), self._stderr.decode(errors="replace"))


def run_all(
    lines: Mapping[Session, str], limit_s: float, stop: Event, *, tethered: bool, private: str | None = None
) -> dict[str, Output]:
    """Start every line, and read both streams of each in this one thread. A full stream would stall its command."""
    if stop.is_set():
        return {session.name: Output(STOPPED) for session in lines}
    bell = _Bell()
    running = {s.name: _Command(s, line, limit_s, bell, tethered, private) for s, line in lines.items()}
    outputs = {}
    while running:
        bell.listen()
        for name, command in list(running.items()):
            if output := command.poll(stop):
                outputs[name] = output
                del running[name]
    return outputs
