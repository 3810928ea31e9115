"""Runs a command on this machine."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import IO

from rackcheck.launch.private_env import CARRIER
from rackcheck.model.site import PASSWORD_VARIABLE
from rackcheck.model.step import Exit, ExitReason, Output

_POLL_S = 0.25
_GRACE_S = 15
# Slurm's commands take options from their environment. Those of an enclosing job must not shape ours.
_JOB_VARIABLES = ("SLURM_", "SRUN_", "SINFO_", "SQUEUE_", "SCANCEL_")
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")


class LocalShell:
    def __init__(self, secret: str | None = None, passwords: Sequence[str] = ()) -> None:
        """`secret` and `passwords` name variables that srun must not hand on, as it must not the switches' password."""
        self._withheld = {secret, PASSWORD_VARIABLE, *passwords}

    def run(
        self, argv: Sequence[str], limit_s: float, stop: Event, stdin: str | None = None, *, private: str | None = None
    ) -> Output:
        env = {
            name: value
            for name, value in os.environ.items()
            if name not in self._withheld
            and (not name.startswith(_JOB_VARIABLES) or name.startswith(_CLUSTER_VARIABLES))
        }
        if private:
            env[CARRIER] = private
        with tempfile.TemporaryFile() if stdin else Path(os.devnull).open("rb") as source:
            if stdin:
                source.write(stdin.encode())
                source.seek(0)
            return _run(argv, source, env, limit_s, stop)


def _run(argv: Sequence[str], source: IO[bytes], env: dict[str, str], limit_s: float, stop: Event) -> Output:
    try:
        # In a session of its own, Ctrl-C reaches only the harness: srun would merely print its tasks' state.
        process = subprocess.Popen(
            argv,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        fix = "run rackcheck on a login node, set slurm.login_node, or use --profile bringup"
        fix = "install it, and put it on the PATH" if argv[0] == "kubectl" else fix
        return Output(Exit(ExitReason.NOT_STARTED, note=f"{argv[0]} cannot be run here ({error.strerror}); {fix}"))
    deadline, cut_short = time.monotonic() + limit_s, None
    while True:
        try:
            stdout, stderr = process.communicate(timeout=_POLL_S)
        except subprocess.TimeoutExpired:
            overdue = time.monotonic() > deadline
            if cut_short and overdue:
                # Only srun itself: its helper child then cleans up, which a kill of the group would prevent.
                process.kill()
                process.wait()
                return Output(cut_short)
            if not cut_short and (overdue or stop.is_set()):
                cut_short = timed_out(limit_s) if overdue else Exit(ExitReason.INTERRUPTED, note="the run was stopped")
                deadline = time.monotonic() + _GRACE_S
                process.terminate()
        else:
            end = cut_short or Exit(ExitReason.EXITED, process.returncode)
            return Output(end, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def timed_out(limit_s: float) -> Exit:
    return Exit(ExitReason.TIMED_OUT, note=f"it had not ended at its time limit of {limit_s:g} s")
