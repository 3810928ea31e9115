"""The files through which a run's controller, the process that drives it, meets whoever watches or stops it.

They work from any machine that shares the run folder. All are written under the run's lock, so a seal covers them.
"""

import fcntl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rackcheck.model.errors import InputError
from rackcheck.model.progress import RunProgress
from rackcheck.store import files
from rackcheck.store.run_folder import RunFolder

LOG = "run.log"
PAGE = "progress.html"


@dataclass(frozen=True)
class _StopRequest:
    by: str
    format: int = 1


class ControllerFiles:
    def __init__(self, run: RunFolder) -> None:
        self._run = run.path
        self._progress, self._stop = run.path / "controller/progress.json", run.path / "controller/stop.json"

    def is_locked(self) -> bool:
        """Whether any rackcheck is working on the run. It needs no right to write."""
        with (self._run / "site.toml").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def has_results(self) -> bool:
        return _is_listed(self._run / "results.json")

    def progress(self) -> RunProgress | None:
        """The run's progress. None if it wrote none, or a power cut has spoiled the file."""
        with suppress(InputError):
            return files.read_json(self._progress, RunProgress) if _is_listed(self._progress) else None
        return None

    def write(self, progress: RunProgress, page: str) -> None:
        files.write(self._progress, files.to_json(progress), durable=False)
        files.write(self._run / PAGE, page, durable=False)

    def ask_to_stop(self, by: str) -> None:
        files.write(self._stop, files.to_json(_StopRequest(by)))

    def who_asked_to_stop(self) -> str | None:
        with suppress(InputError):
            return files.read_json(self._stop, _StopRequest).by if _is_listed(self._stop) else None
        return None

    def forget_stop(self) -> None:
        self._stop.unlink(missing_ok=True)


def _is_listed(path: Path) -> bool:
    """Opening the folder makes an NFS client ask the server. `exists` may answer from a cache a minute old."""
    try:
        return path in path.parent.iterdir()
    except FileNotFoundError:
        return False
