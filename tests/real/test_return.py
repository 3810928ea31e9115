"""Out of service and back, on a real Slurm."""

import gzip
import tarfile

import pytest

from tests.support.cli import results_of
from tests.support.cluster import cluster
from tests.support.sites import Signers
from tests.support.sshd import wait_until

TRAY, LINK = "r01-t02", "nvlink-down:r01-t02/gpu2/link11"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("lab"), racks=1, trays=2) as started:
        yield started


@pytest.fixture
def rack(lab):
    yield lab
    lab.slurm.reset()


def out_of_service(rack):
    listed = rack.slurm.run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N|%E")
    return dict(line.split("|") for line in listed.splitlines())


def holds(rack):
    return rack.slurm.run("scontrol", "--oneliner", "show", "reservation").count("ReservationName=")


def run(rack, site, out):
    return rack.rackcheck("run", "--site", site, "--phase", "nvlink", "--out", out, "--drain", code=1)


def test_a_tray_is_returned_only_once_it_passes(rack, tmp_path):
    site = rack.site(tmp_path, LINK)
    run(rack, site, tmp_path / "first")
    drained = {TRAY: f"rackcheck: NVLink is down ({TRAY}/gpu2/link11)"}
    assert out_of_service(rack) == drained

    again = rack.rackcheck("retest", tmp_path / "first", "--site", site, "--return", "--out", tmp_path / "b", code=1)
    assert f"Drained {TRAY} again: r01 is rejected" in again.stdout
    assert (out_of_service(rack), holds(rack)) == (drained, 0)
    assert "--return" in rack.rackcheck("resume", tmp_path / "b", code=2).stderr

    held = []
    site = rack.site(tmp_path, intercept=lambda call: None if held else held.append(holds(rack)))
    repaired = ("--repair", f"{TRAY}=reseat", "--out", tmp_path / "c")
    rack.rackcheck("retest", tmp_path / "b", "--site", site, "--return", "--detach", *repaired)
    rack.rackcheck("wait", tmp_path / "c")
    wait_until(lambda: not holds(rack), 60)
    assert held == [1]
    assert (out_of_service(rack), holds(rack), rack.slurm.jobs()) == ({}, 0, [])
    [taken] = [step for step in results_of(tmp_path / "c")["steps"] if step["launched"].startswith("salloc")]
    assert (taken["hosts"], taken["ending"]) == ("r01-t[01-02]", "exit 0")


def test_a_bundle_collects_the_drivers_report_from_a_drained_tray(rack, tmp_path):
    program = tmp_path / "bug-report"
    program.write_text("#!/bin/sh\necho working; echo the driver state | gzip > nvidia-bug-report.log.gz\n")
    program.chmod(0o755)
    site = rack.site(tmp_path, LINK, tools={"nvidia_bug_report": str(program)})
    run(rack, site, tmp_path / "first")
    case = ("report", tmp_path / "first", "--bundle", TRAY, "--site", site, "--bug-report", "--out", tmp_path / "c.tgz")
    rack.rackcheck(*case)
    with tarfile.open(tmp_path / "c.tgz") as archive:
        assert gzip.decompress(archive.extractfile(f"{TRAY}/nvidia-bug-report.log.gz").read()) == b"the driver state\n"
    program.write_text("#!/bin/sh\necho Please run as root >&2; exit 1\n")
    assert "Please run as root" in rack.rackcheck(*case, code=2).stderr


def test_the_drain_of_someone_else_is_neither_replaced_nor_resumed(rack, tmp_path):
    rack.slurm.run("scontrol", "update", f"NodeName={TRAY}", "State=DRAIN", "Reason=fan")
    assert "keeps its reason: fan" in run(rack, rack.site(tmp_path, LINK), tmp_path / "first").stdout
    done = rack.rackcheck("retest", tmp_path / "first", "--site", rack.site(tmp_path), "--return", code=3)
    assert "drained by someone else (fan)" in done.stderr
    assert (out_of_service(rack), holds(rack)) == ({TRAY: "fan"}, 0)


def test_in_service_a_tray_is_returned_beside_anothers_job_and_a_bad_replacement_stays_out(rack, tmp_path):
    rack.rackcheck("run", "--site", rack.site(tmp_path), "--out", tmp_path / "runs/accepted")
    Signers(tmp_path).sign(tmp_path / "runs/accepted")
    serving = {"racks": [each | {"in_service": True} for each in rack.racks], "service": {"soak_hours": 0.0005}}
    job = rack.slurm.run("sbatch", "--parsable", "--nodelist=r01-t01", "--output=/dev/null", "--wrap=sleep 900").strip()
    wait_until(lambda: rack.slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T").strip() == "RUNNING", 60)
    started = rack.slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T %S")
    site = rack.site(tmp_path, LINK, **serving)
    rack.rackcheck("run", "--site", site, "--profile", "nightly", "--phase", "nvlink", "--drain", code=1)
    assert list(out_of_service(rack)) == [TRAY]

    site = rack.site(tmp_path, f"gpu-capped:{TRAY}/gpu1", **serving)
    again = rack.rackcheck("retest", "--site", site, "--return", "--repair", f"{TRAY}=tray", code=1)
    assert (f"Drained {TRAY} again" in again.stdout, list(out_of_service(rack))) == (True, [TRAY])

    done = rack.rackcheck("retest", "--site", rack.site(tmp_path, **serving), "--return", "--repair", f"{TRAY}=tray")
    assert (f"Returned {TRAY} to service" in done.stdout, out_of_service(rack), holds(rack)) == (True, {}, 0)
    assert {call.host for call in rack.tools.calls if call.host.startswith("r01-t")} == {TRAY}
    assert rack.slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T %S") == started
