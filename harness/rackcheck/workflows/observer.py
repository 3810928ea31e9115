"""How a workflow tells its caller what is happening. This base hears everything and does nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from rackcheck.engine.carrying import CheckResult as CheckResult
from rackcheck.engine.runner import Progress as Progress
from rackcheck.model.plan import Plan
from rackcheck.model.results import Results
from rackcheck.store.run_folder import RunFolder


class Observer:
    def note(self, text: str) -> None:
        """Something was done that the user should know of."""

    def warn(self, text: str) -> None:
        """Something went wrong that changes no result."""

    def working(self, what: str, share: float) -> None:
        """How far a long piece of judging or hashing has come, from 0 to 1."""

    def retest_planned(self, plan: Plan, parent: Results) -> None:
        """Before a retest takes any rack."""

    @contextmanager
    def progress(self, plan: Plan, folder: RunFolder, now: Callable[[], datetime]) -> Iterator[Progress | None]:
        """Around each visit to the racks."""
        yield None


SILENT = Observer()
