"""A program that follows a release's user docs keeps working. The keys of its JSON are in test_stored_runs.py."""

import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import rackcheck
import rackcheck.testing
from tests.release import stored
from tests.release.commands import flags_of

FLAGS = {
    (release.version, command): flags
    for release in stored.RELEASES
    for command, *flags in map(str.split, release.lines_of("flags.txt"))
}
# What docs/api.md and docs/writing-checks.md of 0.2.0 show each to take.
VISIT = ("progress", "stop", "access")
ARGUMENTS = {
    rackcheck.run: ("site", "profile", "racks", "phases", "partners", "keep_going", "out", *VISIT),
    rackcheck.resume: ("run", "plugins", *VISIT),
    rackcheck.retest: ("run", "site", "repairs", "racks", "partners", "out", *VISIT),
    rackcheck.attach: ("run", "file", "about"),
    rackcheck.history: ("site", "racks"),
    rackcheck.Access: ("job", "trust_new_hosts", "switch_password", "drain"),
    rackcheck.check: ("cause", "tools", "each", "loads", "unit", "limit", "within_percent_of_peers", "profiles"),
    rackcheck.Tool: ("default", "arguments", "parse", "simulate", "step"),
    rackcheck.Cause: ("steps",),
    rackcheck.AtLeast: ("basis",),
    rackcheck.testing.Recorded: ("stderr", "code"),
}


@pytest.mark.parametrize(("version", "command"), FLAGS)
def test_every_command_keeps_its_flags(version, command):
    assert set(FLAGS[version, command]) - set(flags_of(command)) == set()


def test_every_name_of_the_api_is_there():
    assert [name for name in stored.SECOND.lines_of("names.txt") if not hasattr(rackcheck, name)] == []


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_the_api_keeps_its_arguments(function):
    assert set(ARGUMENTS[function]) - inspect.signature(function).parameters.keys() == set()


def test_only_the_migrations_know_a_release_or_an_edition():
    package = Path(rackcheck.__file__).parent
    sources = [path for path in package.rglob("*.py") if "migrations" not in path.parts]
    asks = re.compile(r"edition|\b0\.[12]\.0\b|\.(?:version|judged_by) (?:[=!]=|[<>])", re.IGNORECASE)
    assert len(sources) > 100
    assert [str(path) for path in sources if asks.search(path.read_text())] == []


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("rackcheck", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_a_users_own_harness_module_does_not_get_in_the_way(tmp_path):
    (tmp_path / "harness.py").write_text("raise SystemExit('the wrong module')\n")
    subprocess.run([sys.executable, "-c", "import rackcheck; rackcheck.load_site"], cwd=tmp_path, check=True)
