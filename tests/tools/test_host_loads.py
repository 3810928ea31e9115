"""The real stressapptest and fio, inside rackcheck's own scripts."""

import hashlib
import os
import subprocess
import time

import pytest

from rackcheck.tools import fio, stressapptest
from rackcheck.tools.text import Code
from tests.support.programs import require
from tests.support.simulation import small_plan
from tests.support.stand_ins import write_files

SITE = small_plan(1).site


@pytest.fixture
def env(tmp_path):
    nodes = {"node0/cpulist": "0-1", "node0/meminfo": "Node 0 MemFree: 102400 kB"}
    nodes |= {"node2/cpulist": "", "node2/meminfo": "Node 2 MemFree: 190000000 kB"}
    write_files(tmp_path / "sys/devices/system/node", nodes)
    drives = {"nvme0": ("pcie", "nvme0n1"), "nvme1": ("pcie", "nvme7c1n1"), "nvme2": ("tcp", "nvme2n1")}
    for number, (name, (transport, namespace)) in enumerate(drives.items()):
        own = {"transport": transport, "address": f"000{number}:01:00.0", f"{namespace}/size": 1}
        write_files(tmp_path / "sys/class/nvme" / name, own)
    (tmp_path / "dev").mkdir()
    return os.environ | {"RACKCHECK_SYSFS": str(tmp_path / "sys"), "RACKCHECK_DEV": str(tmp_path / "dev")}


def printed(argv, env):
    return subprocess.run(argv, env=env, capture_output=True, text=True).stdout


def test_stressapptest_takes_its_size_from_the_nodes_that_have_cpus(env):
    require("stressapptest")
    text = printed(stressapptest.argv(SITE, 1), env)
    assert "Starting SAT, 70M" in text
    test = stressapptest.parse(text)
    assert (test.problems, test.incidents, test.gbyte_s > 0) == ((), 0, True)


def test_its_forced_errors_are_incidents(env):
    require("stressapptest")
    test = stressapptest.parse(printed((*stressapptest.argv(SITE, 3), "--force_errors"), env))
    assert test.incidents > 0
    assert "miscompare" in test.first_incident


def test_its_success_after_a_term_is_no_pass(env):
    require("stressapptest")
    with subprocess.Popen(stressapptest.argv(SITE, 600), env=env, stdout=subprocess.PIPE, text=True) as process:
        text = ""
        while "Region mask" not in text:
            text += process.stdout.readline() or "Region mask"
        time.sleep(0.5)
        process.terminate()
        text += process.stdout.read()
    assert (process.returncode, "Status: PASS" in text) == (0, True)
    assert [each.code for each in stressapptest.parse(text).problems] == [Code.INCOMPLETE]


def test_fio_reads_each_local_drive_and_changes_or_makes_no_file(env, tmp_path):
    require("fio")
    content = os.urandom(2**22)
    (tmp_path / "dev/nvme0n1").write_bytes(content)
    # Not every file system that holds a scratch file has direct I/O.
    drives = fio.parse(printed((*fio.argv(SITE, 1), "--direct=0"), env)).sections
    assert list(drives) == ["0000:01:00.0", "0001:01:00.0"]
    read, absent = drives.values()
    assert (read.code, read.value.error, read.value.gbyte_s > 0, read.value.seconds >= 1) == (0, 0, True, True)
    assert absent.code != 0
    assert not (absent.value and absent.value.failed_read)
    assert {path.name: hashlib.sha256(path.read_bytes()).digest() for path in (tmp_path / "dev").iterdir()} == {
        "nvme0n1": hashlib.sha256(content).digest()
    }


def test_fio_refuses_to_write_under_rackchecks_options(env, tmp_path):
    require("fio")
    (tmp_path / "dev/nvme0n1").write_bytes(bytes(2**22))
    assert fio.parse(printed((*fio.argv(SITE, 1), "--rw=write"), env)).sections["0000:01:00.0"].code
    assert (tmp_path / "dev/nvme0n1").read_bytes() == bytes(2**22)


def test_a_failed_read_is_told_from_a_refused_one():
    job = '{"jobs": [{"error": 5, "read": {"bw_bytes": 1, "runtime": 9}}]}'
    line = "fio: io_u error on file /dev/nvme0n1: {}: read offset=0, buflen=1048576\n"
    assert "Input/output error" in fio.parse_one(line.format("Input/output error") + job).failed_read
    assert not fio.parse_one(line.format("Invalid argument") + job).failed_read
