"""The BMC client against real HTTPS servers on loopback. Their resources are the simulator's, unless a test says."""

import json
import os
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest
import tomlkit

from rackcheck.engine.judge import judge
from rackcheck.launch.local import LocalShell
from rackcheck.model.errors import InputError
from rackcheck.model.profile import Profile
from rackcheck.sim import bmc
from rackcheck.sim.world import World
from rackcheck.store.memory import MemoryStore
from rackcheck.workflows.run.launchers import Access, cluster_launcher, refuse_without_bmc_password
from tests.support.redfish_server import PASSWORD, ROOT, Bmcs, self_signed
from tests.support.simulation import collect, plan_for, punch_list, small_plan

LEAKS = ("preflight.bmc-leak",)
# All but the check of identity, which also asks the hosts.
READINGS = (
    *LEAKS,
    "preflight.bmc-shut-off",
    *(f"inventory.{name}" for name in ("cartridges", "bmc-firmware", "bmc-health", "bmc-sensors")),
)
DETECTORS = f"{ROOT}/Chassis/Chassis_0/ThermalSubsystem/LeakDetection/LeakDetectors"
WET = {"DetectorState": "Critical", "Status": {"Health": "Critical", "State": "Enabled"}}
CAPTURES = Path(__file__).parents[3] / "shared/corpus/redfish"


class Rack:
    """Tray tN has its BMC at 127.0.0.N."""

    def __init__(self, folder, servers):
        self.folder, self.servers, self.store = folder, servers, None

    def serve(self, *maps, count=0):
        world = World(small_plan(1, bmcs=True))
        maps = maps or [bmc.resources(world, f"r01-t0{number}") for number in range(1, count + 1)]
        return [self.servers.serve(f"127.0.0.{number}", own) for number, own in enumerate(maps, 1)]

    def plan(self, checks=LEAKS, **keys):
        count = len(self.servers)
        rack = {"name": "r01", "nodes": f"t[1-{count}]", "bmcs": f"127.0.0.[1-{count}]"}
        site = {"name": "test", "generation": "gb300", "bmc": {"port": self.servers.port, **keys}, "racks": [rack]}
        return plan_for(tomlkit.dumps(site), checks, profile=Profile.BRINGUP)

    def run(self, checks=LEAKS, **keys):
        plan, self.store = self.plan(checks, **keys), MemoryStore()
        with closing(cluster_launcher(plan, self.folder / "site.toml", Access())) as launcher:
            return judge(collect(plan, launcher, self.store))


@pytest.fixture
def rack(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKCHECK_BMC_PASSWORD", PASSWORD)
    with closing(Bmcs(tmp_path)) as servers:
        yield Rack(tmp_path, servers)


def test_healthy_bmcs_pass_and_are_left_as_they_were_and_no_secret_is_stored(rack):
    first, second = rack.serve(count=2)
    first.before_get = lambda path: first.resources[f"{ROOT}/Chassis/CBC_0"].update(Echo=[PASSWORD, *first.tokens[-1:]])
    second.has_sessions = False
    results = rack.run(READINGS)
    assert (results.verdict, results.diagnoses) == ("passed", ())
    assert (first.statuses("POST"), first.statuses("DELETE"), first.sessions) == ([201, 201], [200, 200], {})
    stored = repr((rack.store.texts, results))
    assert '"Echo":["[removed]","[removed]"]' in stored
    assert not any(secret in stored for secret in (PASSWORD, *first.tokens))


def test_a_wrong_password_is_tried_on_two_bmcs_and_never_again(rack, monkeypatch):
    servers = rack.serve(count=4)
    monkeypatch.setenv("RACKCHECK_BMC_PASSWORD", "wrong-horse")
    results = rack.run(READINGS)
    assert sorted(server.statuses("POST") for server in servers) == [[], [], [401], [401]]
    assert (results.verdict, punch_list(results)) == ("incomplete", [("r01", "bmc-unreachable")])
    assert "wrong-horse" not in repr((rack.store.texts, results))


def test_one_bmc_with_another_password_stops_no_other(rack):
    odd, *_ = rack.serve(count=3)
    odd.password = "its-own"
    assert punch_list(rack.run(READINGS)) == [("t1", "bmc-unreachable")]
    assert odd.statuses("POST") == [401]


def test_a_bmc_whose_certificate_has_changed_gets_no_request(rack, tmp_path):
    _, changed, _ = rack.serve(count=3)
    assert rack.run().verdict == "passed"
    changed.tls, changed.requests = self_signed(tmp_path), []
    [item] = rack.run().diagnoses
    assert (item.part, changed.requests) == ("t2", [])
    assert f"delete its line from {tmp_path / 'known_bmcs'}" in item.detail
    kept = [line for line in (tmp_path / "known_bmcs").read_text().splitlines() if not line.startswith("127.0.0.2:")]
    (tmp_path / "known_bmcs").write_text("\n".join(kept))
    assert rack.run().verdict == "passed"
    assert len((tmp_path / "known_bmcs").read_text().splitlines()) == 3


def test_a_leak_on_the_last_page_is_found_though_the_pages_go_round(rack):
    [server] = rack.serve(count=1)
    members = server.resources[DETECTORS]["Members"]
    for index, member in enumerate(members):
        page = {"Members": [member], "Members@odata.nextLink": f"{DETECTORS}?$skip={index % 3 + 1}"}
        server.resources[f"{DETECTORS}?$skip={index}" if index else DETECTORS] = page
    assert rack.run().verdict == "passed"
    server.resources[members[-1]["@odata.id"]] = WET
    assert punch_list(rack.run()) == [("t1", "leak")]


def test_a_bmc_that_hangs_delays_no_other(rack):
    """It hangs until the others have closed their sessions, which they could not do if they waited for it."""
    slow, *others = rack.serve(count=3)
    saw_them_finish = []

    def hang(path):
        for _ in range(2000):
            if all(server.statuses("DELETE") for server in others) or rack.servers.closing.wait(0.01):
                saw_them_finish.append(True)
                return

    slow.before_get = hang
    assert rack.run(request_seconds=60).verdict == "passed"
    assert saw_them_finish[0]
    assert len(saw_them_finish) == len(slow.statuses("GET"))


def test_a_resource_that_never_comes_is_an_error_and_hides_no_leak(rack):
    [server] = rack.serve(count=1)
    hung, wet, *_ = (member["@odata.id"] for member in server.resources[DETECTORS]["Members"])
    server.resources[wet] = WET
    server.before_get = lambda path: path == hung and rack.servers.closing.wait()
    results = rack.run(request_seconds=1)
    assert punch_list(results) == [("t1", "leak"), ("t1", "bmc-unreachable")]
    assert "no answer in time" in results.diagnoses[1].detail
    assert server.sessions == {}


def test_a_500_is_asked_for_once_more_and_is_then_an_error(rack):
    broken, _, _ = rack.serve(count=3)
    broken.resources[f"{ROOT}/UpdateService/FirmwareInventory/FW_BMC_0"] = 500
    results = rack.run(READINGS)
    assert (results.verdict, punch_list(results)) == ("incomplete", [("t1", "bmc-unreachable")])
    assert broken.statuses("GET").count(500) == 2


@pytest.mark.parametrize("form", ["https://{}", "//{}", "redirect"])
def test_a_link_to_another_host_is_not_followed(rack, form):
    [server] = rack.serve(count=1)
    plan, elsewhere = rack.plan(), rack.servers.serve("127.0.0.9", server.resources)
    rack.plan = lambda checks: plan
    member = server.resources[DETECTORS]["Members"][0]
    there = f"127.0.0.9:{rack.servers.port}{member['@odata.id']}"
    if form == "redirect":
        server.resources[member["@odata.id"]] = f"https://{there}"
    else:
        member["@odata.id"] = form.format(there)
    [item] = rack.run().diagnoses
    assert (item.status, "not followed" in item.detail, elsewhere.requests) == ("error", True, [])


def test_the_password_must_be_set_and_is_kept_from_slurm(rack, monkeypatch):
    rack.serve(count=1)
    shown = LocalShell(passwords=["RACKCHECK_BMC_PASSWORD"]).run(["env"], 10, Event()).stdout
    assert os.environ["PATH"] in shown
    assert PASSWORD not in shown
    monkeypatch.delenv("RACKCHECK_BMC_PASSWORD")
    with pytest.raises(InputError, match="RACKCHECK_BMC_PASSWORD is not set"):
        refuse_without_bmc_password(rack.plan())


# The captures of real trays are not ours to ship.
if CAPTURES.is_dir():

    def test_the_capture_of_a_healthy_gb300_tray_fails_nothing(rack):
        rack.serve(json.loads((CAPTURES / "gb300-compute-tray.json").read_text()))
        results = rack.run(READINGS)
        assert (results.verdict, [item.code for item in results.diagnoses]) == ("passed", ["leak-policy"])

    def test_the_capture_of_a_faulty_gb200_tray_gives_its_faults(rack):
        rack.serve(json.loads((CAPTURES / "gb200-compute-tray-faulty.json").read_text()))
        results = rack.run(READINGS)
        said = [f"{each.status} {each.where} {each.message}" for each in results.findings]
        said += [f"{each.what} {each.reason}" for each in results.not_tested]
        for words in (
            ("fail t1/HGX_CPU_0", "CPU_EC_STRAP_MISMATCH"),
            ("fail t1/HGX_CPU_1", "CPU_EC_STRAP_MISMATCH"),
            ("fail t1 HGX_FW_GPU_1 97.00.72.00.00",),
            ("warn", "HGX_FW_GPU_3", "Absent and Critical"),
            ("warn", "no sensors for HGX_GPU_0"),
            ("HGX_GPU_0_Energy_0", "stale"),
            ("IO_Board_0_CX7_0_Port_0_Temp", "no reading"),
            ("fail", "LeakDetector_1_ColdPlate", "faulty"),
        ):
            assert any(all(word in line for word in words) for line in said), words
        assert not any(item.is_leak for item in results.diagnoses)
