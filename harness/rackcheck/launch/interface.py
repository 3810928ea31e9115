"""What the campaign asks of a launcher, and what a launcher asks of a machine."""

from collections.abc import Sequence
from datetime import datetime
from threading import Event
from typing import Protocol

from rackcheck.model.step import Outcome, Output, Step


class Launcher(Protocol):
    def submit(self, step: Step) -> None:
        """Start a step without waiting for it."""

    def wait(self) -> list[Outcome]:
        """The steps that have ended. It may return none, so that the caller can look around."""

    def now(self) -> datetime: ...

    def stop(self) -> None:
        """End the running steps soon. Their outcomes still come from `wait`."""

    def end(self, step: Step, why: str) -> None:
        """End one running load soon. Its outcome still comes from `wait`, as interrupted for this reason."""

    def close(self) -> str | None:
        """Give back every allocation and connection. If one may be left, say what to do about it."""


class Shell(Protocol):
    def run(self, argv: Sequence[str], limit_s: float, stop: Event, *, private: str | None = None) -> Output:
        """Run a command with no input, and end it when `limit_s` has passed or `stop` is set. It never raises.

        The command finds `private` in its environment, under the name `private_env.CARRIER`.
        """
