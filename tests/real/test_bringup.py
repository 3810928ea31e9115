"""Bare trays on day one: real OpenSSH servers, and no Slurm."""

import gzip

import pytest
import tomlkit

from tests.support.cli import findings_of, open_items, results_of
from tests.support.cluster import cluster
from tests.support.sshd import make_key, public_key

BRINGUP = ("--profile", "bringup")


@pytest.fixture(scope="module")
def racks(tmp_path_factory):
    with cluster(
        tmp_path_factory.mktemp("lab"), racks=2, trays=18, slurm=False, dead=["r02-t07"], with_passwords=True
    ) as lab:
        yield lab


def run(racks, tmp_path, *arguments, code=0, password=True, **keys):
    site = racks.site(tmp_path, **keys | {"ssh": {"switch_user": "admin"}})
    env = {"RACKCHECK_SWITCH_PASSWORD": racks.ssh.password} if password else {}
    done = racks.rackcheck("run", "--site", site, *BRINGUP, *arguments, "--out", tmp_path / "run", code=code, env=env)
    return results_of(tmp_path / "run"), done


def test_a_healthy_rack_passes_on_one_connection_a_host(racks, tmp_path):
    before = racks.ssh.connections("r01-t03"), racks.ssh.connections("r01-sw2")
    results, done = run(racks, tmp_path, "--rack", "r01")
    assert (results["verdict"], results["diagnoses"]) == ("passed", [])
    for check in (
        "nvlink.switch-ports",
        "inventory.imex",
        "inventory.xids",
        "links.physical",
        "links.rails",
        "scale-up.tray-pairs",
    ):
        assert findings_of(results, check=check, status="pass")
    assert (racks.ssh.connections("r01-t03"), racks.ssh.connections("r01-sw2")) == (before[0] + 1, before[1] + 1)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    stored = b"".join(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files
    )
    assert racks.ssh.password not in stored.decode(errors="replace") + done.stdout + done.stderr


def test_a_dead_tray_costs_only_its_own_findings(racks, tmp_path):
    results, _ = run(racks, tmp_path, "--rack", "r02", "--phase", "nvlink", code=3)
    assert open_items(results) == [("r02-t07", "unreachable")]
    assert findings_of(results, check="nvlink.link-state", status="pass")[0]["message"].startswith("68 GPUs")


def test_a_hung_command_and_a_flood_cost_only_their_trays(racks, tmp_path):
    def misbehave(call):
        if call.argv[1:] == ("nvlink", "--status"):
            return {
                "r01-t02": "exec sleep 600",
                "r01-t03": "yes out | head -c 4000000; yes err | head -c 4000000 >&2",
            }.get(call.host)
        return None

    results, _ = run(
        racks,
        tmp_path,
        "--rack",
        "r01",
        "--phase",
        "nvlink",
        code=3,
        intercept=misbehave,
        method={"reading_seconds": 8},
    )
    assert open_items(results) == [("r01-t02", "not-measured"), ("r01-t03", "not-understood")]
    assert "time limit" in results["diagnoses"][0]["detail"]
    assert findings_of(results, check="nvlink.link-state", status="pass")[0]["message"].startswith("64 GPUs")


def test_a_changed_host_key_is_refused_even_when_new_hosts_are_trusted(racks, tmp_path):
    known = racks.ssh.known_hosts.read_text()
    kept = [
        line
        for line in known.splitlines()
        if not line.startswith((racks.ssh.label("r01-t04"), racks.ssh.label("r01-t05")))
    ]
    racks.ssh.known_hosts.write_text(
        "\n".join((*kept, f"{racks.ssh.label('r01-t04')} {public_key(make_key(tmp_path / 'other'))}\n"))
    )
    try:
        results, _ = run(racks, tmp_path, "--rack", "r01", "--phase", "preflight", "--trust-new-hosts", code=3)
        assert racks.ssh.label("r01-t05") in racks.ssh.known_hosts.read_text()
    finally:
        racks.ssh.known_hosts.write_text(known)
    assert open_items(results) == [("r01-t04", "unreachable")]
    assert "key" in results["diagnoses"][0]["detail"]


def test_without_the_password_the_switch_trays_are_one_item(racks, tmp_path):
    results, _ = run(racks, tmp_path, "--rack", "r01", "--phase", "nvlink", code=3, password=False)
    assert open_items(results) == [("r01", "switch-unreachable")]
    assert "RACKCHECK_SWITCH_PASSWORD" in results["diagnoses"][0]["detail"]


def test_discover_writes_a_site_and_then_adds_a_delivery(racks, tmp_path):
    racks.site(tmp_path, "fabric-unready:r01-t09")
    found = tmp_path / "hall.toml"
    found.write_text(f'# Kept as typed.\n[ssh]\nconfig = "{racks.ssh.config}"\ntrays = "ssh"\n')
    said = racks.rackcheck("discover", "--nodes", "r01-t[01-18]", "--site", found).stdout
    assert "grouped by chassis serial, since their fabric is not up: r01-t09" in said
    said = racks.rackcheck("discover", "--nodes", "r02-t[01-18]", "--site", found).stdout
    assert "short rack: r02 has 17 of 18 trays" in said
    assert "stray: r02-t07 did not answer" in said
    assert [rack["nodes"] for rack in tomlkit.parse(found.read_text())["racks"]] == [
        "r01-t[01-18]",
        "r02-t[01-06,08-18]",
    ]
    assert "# Kept as typed." in found.read_text()
