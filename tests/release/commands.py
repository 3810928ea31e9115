"""The rackcheck command, called in this process: starting Python for each call would take longer than the work."""

import gc
import json
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from tempfile import TemporaryFile
from unittest import mock

import tomlkit


@dataclass(frozen=True)
class Done:
    code: int
    stdout: str
    stderr: str


def rackcheck(*arguments, code=0):
    """`code` is the exit code that it must give, or None for any."""
    # Imported late, so that make.py can first put the release on the path.
    from rackcheck.cli import main

    argv, threshold, ended = ["rackcheck", *map(str, arguments)], gc.get_threshold(), 0
    # Real files, since the command asks its streams for their descriptors.
    with TemporaryFile("w+", encoding="utf-8") as out, TemporaryFile("w+", encoding="utf-8") as err:
        try:
            with mock.patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
                main()
        except SystemExit as leaving:
            ended = leaving.code or 0
        finally:
            gc.set_threshold(*threshold)
        out.seek(0)
        err.seek(0)
        done = Done(ended, out.read(), err.read())
    said = f"{' '.join(argv)}: exit {ended}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    assert "Traceback" not in done.stderr, said
    assert code in (None, ended), said
    return done


def printed_json(*arguments, code=0):
    return json.loads(rackcheck(*arguments, "--json", code=code).stdout)


def results_of(run):
    return json.loads((run / "results.json").read_text())


def command_names():
    return re.findall(r"^  ([a-z][\w-]*)(?: |$)", rackcheck("--help").stdout.partition("Commands:")[2], re.M)


def flags_of(*command):
    listed = rackcheck(*command, "--help").stdout.partition("Options:")[2]
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", listed, re.M)


def set_simulator(site_file, **keys):
    """Changes the simulated hardware or its clock between runs."""
    site = tomlkit.parse(site_file.read_text())
    site["simulator"].update(keys)
    site_file.write_text(tomlkit.dumps(site))


def sign(path, key, role, code=0):
    identity = f"{role}@example.com"
    return rackcheck("sign", path, "--key", key, "--as", identity, "--role", role, "--accept-provisional", code=code)
