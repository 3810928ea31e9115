"""A site's own checks through a real sshd and a real Slurm."""

import gzip
import json
import sys

import pytest

from tests.support import private_variables
from tests.support.cli import findings_of, open_items, results_of
from tests.support.cluster import LOGIN, cluster

WORDS = ["a b", "$(id)", "`id`", "it's", 'say "x"', "a;b|c", "*", "", "--nodes=9", "%j", "back\\slash", "é"]
LONG_LINE = "a line that srun cuts twice " * 80
"""Not for the tasks of one job: their lines have no labels, and srun may mix the pieces."""
ECHO = "import json, sys; print(json.dumps(sys.argv[1:])); print('read: 12.5 GB/s', file=sys.stderr)"
NOT_THE_SITES = ("inventory.[!o]*", "compute.[bcgmrx]*")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("lab"), racks=1, trays=2) as started:
        yield started


def test_each_way_of_running_a_command_keeps_its_words(lab, tmp_path):
    echo = {
        "command": [sys.executable, "-IS", "-c", ECHO, *WORDS],
        "pattern": "read: (?P<value>[0-9.]+)",
        "at_least": 10,
    }
    long = echo | {"command": [*echo["command"], LONG_LINE]}
    checks = [
        long | {"name": "inventory.over-ssh"},
        long | {"name": "compute.on-each-tray"},
        echo | {"name": "compute.as-one-job", "on": "rack", "tasks_per_tray": 1},
        {"name": "compute.exit-code", "command": ["sh", "-c", 'test "$RACKCHECK_HOST" != r01-t02']},
    ]
    site = lab.site(tmp_path, checks=checks, skip=dict.fromkeys(NOT_THE_SITES, "Tested elsewhere"))
    lab.rackcheck("run", "--site", site, "--phase", "inventory,compute", "--out", tmp_path / "run", code=1)
    assert lab.slurm.jobs() == []
    results = results_of(tmp_path / "run")
    assert open_items(results) == [("r01-t02", "compute.exit-code")]
    for table in checks[:3]:
        [finding] = findings_of(results, check=table["name"], status="pass", value=12.5)
        printed = gzip.decompress((tmp_path / "run" / finding["evidence"][0]).read_bytes()).decode()
        words = table["command"][table["command"].index(ECHO) + 1 :]
        assert [json.loads(line[line.index("[") :]) for line in printed.splitlines()] == [words, words]


@pytest.mark.parametrize("way", ["srun", "login node", "ssh"])
def test_private_variables_reach_the_programs_on_no_command_line(lab, tmp_path, way):
    checks = [private_variables.check("compute.on-each-tray")]
    if way != "ssh":
        checks.append(private_variables.check("compute.as-one-job", on="rack", tasks_per_tray=1))
    keys = {"slurm": {"login_node": LOGIN}} if way == "login node" else {}
    skip = dict.fromkeys(NOT_THE_SITES[1:], "Tested elsewhere")
    site = lab.site(tmp_path, checks=checks, skip=skip, **private_variables.KEYS, **keys)
    options = (
        "--profile",
        "bringup" if way == "ssh" else "acceptance",
        "--phase",
        "compute",
        "--out",
        tmp_path / "run",
    )
    lab.rackcheck("run", "--site", site, *options, env=private_variables.ENVIRONMENT)
    private_variables.assert_passed_and_not_stored(tmp_path / "run", checks)
