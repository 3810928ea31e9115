"""Runs one command in some pods, so that it outlives a broken stream, and fetches its output from files."""

import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event, Semaphore

from rackcheck.launch.commands import TIMEOUT_CODES
from rackcheck.launch.kubernetes import scripts
from rackcheck.launch.kubernetes.manifests import Manifests
from rackcheck.launch.local import LocalShell, timed_out
from rackcheck.model.step import Exit, ExitReason, Output

_BRIEF_S, _WATCH_S = 2, 60
"""How long one call waits in the pod: when every pod is asked, and when one is watched for all."""
_CALL_S = 60
_OVERDUE_S = 120
_ENDED = re.compile(rf"\n{scripts.END} (\d+)\n\Z")
_STOPPED = Exit(ExitReason.INTERRUPTED, note="the run was stopped")


def last_line(output: Output) -> str:
    """What kubectl said of a failure."""
    return output.exit.note or (output.stderr.strip().splitlines() or [f"kubectl exited {output.exit.code}"])[-1][:500]


@dataclass
class Execution:
    manifests: Manifests
    shell: LocalShell
    stop: Event
    bursts: Semaphore
    """Bounds how many steps call all their pods at once, since each call is a process."""
    lost: Callable[[Iterable[str]], dict[str, Exit]]
    """Which of some pods have gone, and how."""
    argv: list[str]
    limit_s: float
    _name: str = field(default_factory=lambda: secrets.token_hex(8))
    _broken: dict[str, tuple[float, str]] = field(default_factory=dict)
    """Since when each pod has not answered, and what kubectl said."""

    def run(self, pods: Iterable[str]) -> dict[str, Output]:
        outputs: dict[str, Output] = {}
        pending, deadline = list(pods), None
        while pending:
            with self.bursts, ThreadPoolExecutor(len(pending)) as threads:
                answers = dict(zip(pending, threads.map(lambda pod: self._ask(pod, _BRIEF_S), pending), strict=True))
            deadline = deadline or time.monotonic() + self.limit_s + _OVERDUE_S
            outputs |= {pod: output for pod, output in answers.items() if output}
            outputs |= self._given_up([pod for pod in pending if pod not in outputs], deadline)
            pending = [pod for pod in pending if pod not in outputs]
            # The pods end at about the same time, so one stream is enough to wait on.
            while (
                pending and not self._broken.keys() & pending and not self.stop.is_set() and time.monotonic() < deadline
            ):
                if output := self._ask(pending[0], _WATCH_S):
                    outputs[pending.pop(0)] = output
                    break
        return outputs

    def end(self, pods: Iterable[str]) -> None:
        """Sends the command a TERM in each pod. `run` still fetches its output."""
        for pod in pods:
            words = ["sh", "-c", scripts.END_STEP, "rackcheck-end-step", self._name]
            self.shell.run([*self.manifests.exec_argv(pod), *words], _CALL_S, self.stop)

    def _given_up(self, pods: list[str], deadline: float) -> dict[str, Output]:
        if self.stop.is_set():
            return dict.fromkeys(pods, Output(_STOPPED))
        broken, now = {pod: self._broken[pod] for pod in pods if pod in self._broken}, time.monotonic()
        ends = self.lost(broken) if broken else {}
        for pod, (since, said) in broken.items():
            if now > min(since + self.manifests.settings.wait_seconds, deadline):
                ends.setdefault(pod, Exit(ExitReason.INTERRUPTED, note=f"its pod does not answer: {said}"))
        if now > deadline:
            ends = dict.fromkeys(pods, timed_out(self.limit_s)) | ends
        if broken.keys() - ends.keys():
            self.stop.wait(1)
        return {pod: Output(end) for pod, end in ends.items()}

    def _ask(self, pod: str, wait_s: int) -> Output | None:
        """The output, once the command has ended and both its streams have come whole."""
        words = ["sh", "-c", scripts.STEP, "rackcheck-step", self._name, str(wait_s)]
        command = f"set -- {shlex.join(self.argv)}; whole=yes"
        got = self.shell.run([*self.manifests.exec_argv(pod, stdin=True), *words], wait_s + _CALL_S, self.stop, command)
        ended, (stderr, whole, _) = _ENDED.search(got.stdout), got.stderr.rpartition(f"\n{scripts.END}\n")
        if ended and whole:
            code = int(ended[1])
            end = timed_out(self.limit_s) if code in TIMEOUT_CODES else Exit(ExitReason.EXITED, code)
            return Output(end, got.stdout[: ended.start()], stderr)
        if got.stdout == f"{scripts.END} running\n":
            self._broken.pop(pod, None)
        else:
            self._broken[pod] = self._broken.get(pod, (time.monotonic(),))[0], last_line(got).replace(pod, "")
        return None
