"""Moves a run into the background, once its input has been checked."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NoReturn

from rackcheck.store.controller import LOG, PAGE
from rackcheck.store.run_folder import RunFolder


def fork(as_json: bool = False) -> Callable[[RunFolder, IO[str]], None]:
    """Returns only in a child, which still prints to the terminal until it calls the function that it is given.

    The parent waits for that call and exits 0, or else exits as the child did, so bad input is refused as ever.
    A fork has any typed password without a file or an argument. It has no other thread, so it must come before them.
    """
    sys.stdout.flush()
    hear, tell = os.pipe()
    if child := os.fork():
        os.close(tell)
        _wait_for_start(child, hear, as_json)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.setsid()
    os.close(hear)
    return partial(_leave_terminal, tell)


def _wait_for_start(child: int, hear: int, as_json: bool) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: os.kill(child, received))
    with os.fdopen(hear, "rb") as pipe:
        folder = os.fsdecode(pipe.read())
    if not folder:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sys.exit(code if code >= 0 else 128 - code)
    print(f"Running in the background. Its log is {Path(folder, LOG)}, beside {PAGE}.", file=sys.stderr)
    for command in ("watch", "wait", "stop"):
        print(f"  rackcheck {command} {shlex.quote(folder)}", file=sys.stderr)
    # Standard output gets the folder alone, for `run=$(rackcheck run --detach ...)`.
    print(json.dumps({"folder": folder}) if as_json else folder)
    sys.exit(0)


def _leave_terminal(tell: int, folder: RunFolder, lock: IO[str]) -> None:
    if os.environ.get("SSH_AUTH_SOCK") and os.environ.get("SSH_CONNECTION") and not folder.site().simulator:
        print("rackcheck: a forwarded SSH agent ends with this login; the run needs a key of its own", file=sys.stderr)
    if (job := os.environ.get("SLURM_JOB_ID")) and any(visit.job == job for visit in folder.visits()[-1:]):
        print(f"rackcheck: the run works inside job {job}, which may end with this shell", file=sys.stderr)
    with (folder.path / LOG).open("ab") as log, Path(os.devnull).open("rb") as nothing:
        for source, target in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(source.fileno(), target)
    # This copy holds the lock until the process ends, so that nobody seals a log that is still being written.
    os.dup(lock.fileno())
    with suppress(BrokenPipeError), os.fdopen(tell, "wb") as pipe:
        pipe.write(os.fsencode(folder.path))
