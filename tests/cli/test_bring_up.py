"""Eight racks in four deliveries, from the first run to the site certificate."""

import json
import shutil

import pytest

from tests.support.cli import findings_of, open_items, rackcheck, results_of
from tests.support.sites import Signers, write_small_site

RACKS = [f"r{number:02}" for number in range(1, 9)]
LINK, GPU = "r03-t02/gpu2/link11", "r06-t03/gpu1"


class Campaign:
    def __init__(self, folder):
        self.folder, self.signers, self.site = folder, Signers(folder), folder / "site.toml"

    def state(self, arrived, *faults, replaced=()):
        keys = {"name": "hall-a", "per_unit": 4, "simulator": {"replaced": list(replaced)}}
        write_small_site(self.folder, 8, *faults, planned=RACKS[arrived:], **keys)

    def run(self, name, *arguments, code=0):
        command = ("retest", self.folder / arguments[0]) if arguments[0] in ("second", "third") else ("run", *arguments)
        rackcheck(*command, "--site", self.site, "--out", self.folder / name, code=code)
        return results_of(self.folder / name)

    def accept(self, name, *arguments):
        results = self.run(name, *arguments)
        self.signers.sign(self.folder / name, "customer")
        return results

    def stages(self):
        status = json.loads(rackcheck("status", "--site", self.site, "--json").stdout)
        return [rack["stage"] for rack in status["racks"]], [fabric["stage"] for fabric in status["fabrics"]]


@pytest.fixture
def campaign(tmp_path):
    return Campaign(tmp_path)


def loaded(results, phase):
    return {
        rack
        for step in results["steps"]
        if step["purpose"].startswith(phase) and "srun" in step["launched"]
        for rack in step["racks"]
    }


def test_it_ends_in_a_certificate_that_verifies(campaign, tmp_path):
    campaign.state(2, "old-counters:r01")
    first = campaign.accept("first", "--rack", "r01,r02")
    assert [item["code"] for item in first["diagnoses"]] == ["old-counters"]

    campaign.state(4, f"nvlink-down:{LINK}")
    assert open_items(campaign.run("second", "--rack", "r[03-04]", "--partner", "r01", code=1)) == [
        (LINK, "nvlink-down")
    ]
    assert campaign.stages()[0] == ["signed", "signed", "rejected", "accepted", *["planned"] * 4]
    campaign.state(4)
    retest = campaign.accept("second-retest", "second")
    assert (retest["verdict"], retest["retest"]["repairs"]) == ("accepted", [{"part": LINK, "kind": "reseat"}])
    assert loaded(retest, "scale-up") == loaded(retest, "soak.load") == {"r03"}
    [carried] = findings_of(retest, check="soak.load", where="r04")
    assert carried["carried"]
    assert all((tmp_path / "second-retest" / path).is_file() for path in carried["evidence"])

    campaign.state(6, f"thermal:{GPU}")
    assert open_items(campaign.run("third", "--rack", "r05,r06", code=1)) == [(GPU, "thermal")]
    campaign.state(6, replaced=[GPU])
    retest = campaign.accept("third-retest", "third")
    assert "counted as a tray repair" in findings_of(retest, check="inventory.changes", where=GPU)[0]["message"]
    assert loaded(retest, "soak.load") == {"r06"}

    campaign.state(8, replaced=[GPU])
    campaign.accept("fourth", "--rack", "r07,r08")
    refused = rackcheck("status", "--site", campaign.site, "--certificate", tmp_path / "early", code=3)
    assert "the fabric of the whole site: untested" in refused.stdout
    assert campaign.accept("fabric", "--phase", "links", "--phase", "scale-out")["fabric"]["covers"] == [
        "su1",
        "su2",
        "fabric",
    ]
    assert campaign.stages() == (["signed"] * 8, ["signed"] * 3)

    rackcheck("status", "--site", campaign.site, "--certificate", tmp_path / "certificate")
    campaign.signers.sign(tmp_path / "certificate", "engineer")
    elsewhere = shutil.move(tmp_path / "certificate", tmp_path / "at the customer")
    assert "site certificate of hall-a is accepted (SIMULATED)" in campaign.signers.verify(elsewhere)
    evidence = next(elsewhere.glob("runs/*/evidence/r01/gpu-query.1.out.gz"))
    evidence.write_bytes(b"")
    assert f"{evidence.relative_to(elsewhere)}: changed" in campaign.signers.verify(elsewhere, code=1)


def test_a_slow_rack_of_the_first_delivery_is_caught_at_the_end(campaign, tmp_path):
    for delivery in range(1, 5):
        campaign.state(2 * delivery, "rack-slow:r02:0.05")
        campaign.accept(f"delivery-{delivery}", "--rack", ",".join(RACKS[2 * delivery - 2 : 2 * delivery]))
    campaign.accept("fabric", "--phase", "links", "--phase", "scale-out")
    said = rackcheck("status", "--site", campaign.site, "--certificate", tmp_path / "certificate", code=1).stdout
    obstacles = said.partition("Before the site can be certified")[2].partition("Page:")[0].strip().splitlines()
    assert {line.partition(":")[0].strip() for line in obstacles} == {"r02"}
    assert not (tmp_path / "certificate").exists()


def test_a_part_that_was_swapped_unasked_voids_what_was_carried(tmp_path):
    site = write_small_site(tmp_path, 2, "rail-crossed:r02-t03")
    rackcheck("run", "--site", site, "--out", tmp_path / "run", code=1)
    write_small_site(tmp_path, 2, simulator={"replaced": ["r01-t04/nic2"]})
    assert "Retest of " in rackcheck("retest", tmp_path / "run", "--site", site, "--out", tmp_path / "retest").stdout
    redone = results_of(tmp_path / "retest")["retest"]["redone"]
    assert redone == {"r01": ["links", "scale-out", "training", "soak"], "r02": ["links", "scale-out", "training"]}


def test_a_retest_without_the_repair_is_still_rejected(tmp_path):
    site = write_small_site(tmp_path, 1, "nvlink-errors:r01-t03/gpu0/link2")
    rackcheck("run", "--site", site, "--out", tmp_path / "run", code=1)
    rackcheck(
        "retest", tmp_path / "run", "--site", site, "--repair", "r01-t03=set-up", "--out", tmp_path / "retest", code=1
    )
    assert open_items(results_of(tmp_path / "retest")) == [("r01-t03/gpu0/link2", "nvlink-errors")]


def test_a_partner_must_have_been_accepted_and_a_planned_rack_cannot_be_run(tmp_path):
    site = write_small_site(tmp_path, 3, planned=["r03"])
    assert "has accepted r01" in rackcheck("run", "--site", site, "--rack", "r02", "--partner", "r01", code=2).stderr
    assert "only planned" in rackcheck("run", "--site", site, "--rack", "r03", code=2).stderr
