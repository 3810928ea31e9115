"""Runs commands on trays, switch trays and a Slurm login node over SSH."""

import resource
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Lock
from typing import TypeVar

from rackcheck.launch.interface import Shell
from rackcheck.launch.ssh.command import POLL_S, STOPPED, run_all, tether
from rackcheck.launch.ssh.config import SshConfig, SshError, Target
from rackcheck.launch.ssh.connections import Connections, Session, StoppedError
from rackcheck.launch.ssh.host_keys import HOST_KEY_CHANGED, KnownHosts
from rackcheck.launch.ssh.login import Credentials
from rackcheck.model.site import PASSWORD_VARIABLE, Ssh
from rackcheck.model.step import Exit, ExitReason, Output

__all__ = ["HOST_KEY_CHANGED", "PASSWORD_VARIABLE", "SshPool"]

_Result = TypeVar("_Result")

_OPEN_FILES = 8192
"""A load on every rack at once holds a connection to every tray, and the usual soft limit is 1,024."""

_TRAY_RETRY = 6
"""After a failed connection, a tray is left alone for this many times `connect_seconds`."""


class SshPool:
    """Safe to use from many threads. A failure is reported in the host's Output, never raised."""

    def __init__(self, settings: Ssh, *, trust_new_hosts: bool = False, switch_password: str | None = None) -> None:
        self._settings = settings
        self._connections = Connections(
            KnownHosts(trust_new=trust_new_hosts),
            Credentials(switch_password, settings.connect_seconds),
            settings.connect_seconds,
        )
        self._workers = ThreadPoolExecutor(settings.fan_out, "ssh")
        self._lock = Lock()
        self._config: SshConfig | None = None
        self._targets: dict[tuple[str, bool], Target] = {}
        _allow_open_files()

    def run_each(
        self,
        commands: Mapping[str, str],
        limit_s: float,
        stop: Event,
        *,
        switches: bool = False,
        together: bool = False,
        private: str | None = None,
    ) -> dict[str, Output]:
        """Run each host's command line, `fan_out` at a time over all callers.

        With `together`, the commands start at once when every host has connected or failed to. They run under `sh`,
        and get SIGTERM if they are cut short, so that a stopped run leaves no load on the GPUs.
        Each finds `private` in its environment, as in `Shell.run`.
        """
        retry_after_s = _TRAY_RETRY * self._settings.connect_seconds

        def connect(host: str) -> Session | Output:
            return self._open(host, stop, switches, retry_after_s)

        tethered = together or private is not None
        lines = {host: tether(["sh", "-c", line], private) for host, line in commands.items()} if tethered else commands

        def connect_and_run(host: str) -> Output:
            return self._run({host: connect(host)}, lines, limit_s, stop, tethered, private)[host]

        if not together:
            return self._fan_out(connect_and_run, commands, stop)
        return self._run(self._fan_out(connect, commands, stop), lines, limit_s, stop, tethered, private)

    def shell(self, host: str) -> Shell:
        """A Slurm login node. Its commands do not count against `fan_out`."""
        return _LoginShell(self, host)

    def close(self) -> None:
        """Close every connection. Commands that still run, and later ones, end as interrupted."""
        self._connections.close()
        self._workers.shutdown(wait=False)

    def _fan_out(
        self, job: Callable[[str], _Result], commands: Mapping[str, str], stop: Event
    ) -> dict[str, _Result | Output]:
        futures: dict[str, Future[_Result]] = {}
        with suppress(RuntimeError):  # The pool is closed.
            for host in commands:
                futures[host] = self._workers.submit(job, host)
        pending = set(futures.values())
        while pending := wait(pending, POLL_S).not_done:
            if stop.is_set():
                pending = {future for future in pending if not future.cancel()}
        done = {host: future.result() for host, future in futures.items() if not future.cancelled()}
        return {host: done.get(host, Output(STOPPED)) for host in commands}

    def _open(self, host: str, stop: Event, switch: bool, retry_after_s: float) -> Session | Output:
        try:
            return self._connections.open(self._target(host, switch), stop, switch=switch, retry_after_s=retry_after_s)
        except StoppedError:
            return Output(STOPPED)
        except SshError as error:
            note = str(error)
        except Exception as error:  # paramiko passes on whatever a strange server provokes. It must cost one host only.
            note = f"cannot connect to {host} ({type(error).__name__}: {error}); try `ssh -v {host}`"
        return Output(Exit(ExitReason.NOT_STARTED, note=note))

    def _target(self, host: str, switch: bool) -> Target:
        if (host, switch) not in self._targets:
            with self._lock:
                config = self._config = self._config or SshConfig(self._settings.config)
            users = (self._settings.switch_user, "admin") if switch else (self._settings.user, None)
            self._targets[host, switch] = config.resolve(host, *users)
        return self._targets[host, switch]

    def _run(
        self,
        opened: Mapping[str, Session | Output],
        lines: Mapping[str, str],
        limit_s: float,
        stop: Event,
        tethered: bool,
        private: str | None,
    ) -> dict[str, Output]:
        sessions = {found: lines[host] for host, found in opened.items() if isinstance(found, Session)}
        try:
            ran = run_all(sessions, limit_s, stop, tethered=tethered, private=private)
        finally:
            for session in sessions:
                self._connections.release(session)
        return {host: ran[host] if isinstance(found, Session) else found for host, found in opened.items()}

    def _run_on_login_node(
        self, host: str, argv: Sequence[str], limit_s: float, stop: Event, private: str | None
    ) -> Output:
        # Everything depends on this host, so it is tried again sooner than a tray.
        opened = self._open(host, stop, False, self._settings.connect_seconds)
        return self._run({host: opened}, {host: tether(argv, private)}, limit_s, stop, True, private)[host]


@dataclass(frozen=True, slots=True)
class _LoginShell:
    pool: SshPool
    host: str

    def run(self, argv: Sequence[str], limit_s: float, stop: Event, *, private: str | None = None) -> Output:
        return self.pool._run_on_login_node(self.host, argv, limit_s, stop, private)


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
