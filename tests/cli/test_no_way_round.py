"""No command gets round a failure, and none forgets one."""

import json
import shutil

import pytest

from tests.support.cli import findings_of, open_items, rackcheck, results_of
from tests.support.site_life import SiteLife, earlier

LINK, NIC, TRAY = "r02-t03/gpu2/link11", "r02-t03/nic1", "r02-t03"
DOWN, CORRUPT = f"nvlink-down:{LINK}", f"wrong-values:{TRAY}"
PASSED_SINCE = "no repair is recorded; it has passed since"
READ = ("--profile", "quick", "--phase", "inventory", "--phase", "nvlink")


@pytest.fixture(scope="module")
def signed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    SiteLife(folder).accept()
    return folder


@pytest.fixture
def signed(signed_once, tmp_path):
    """Two racks, accepted and signed in run-001."""
    shutil.copytree(signed_once / "runs", tmp_path / "runs")
    return SiteLife(tmp_path)


def alone(tmp_path):
    return SiteLife(tmp_path, 1)


def test_a_slow_rack_is_not_accepted_alone_nor_with_other_settings(tmp_path):
    life, slow = SiteLife(tmp_path, 3), "rack-slow:r03:0.06"
    life.now(slow).run(code=1)
    assert open_items(results_of(life.run("--rack", "r03", code=1))) == [("r03", "rack-slow")]
    life.now(slow, env={"NCCL_BUFFSIZE": "8388608"}).run("--rack", "r03", code=3)
    assert life.stages() == ["accepted", "accepted", "rejected"]
    life.now().run("--rack", "r03", "--partner", "r01")
    assert life.stages() == ["accepted"] * 3


@pytest.mark.parametrize("damage", ["emptied", "deleted", "moved"])
def test_a_rejection_that_is_lost_blocks_the_certificate(signed, damage):
    run = signed.now(DOWN).run(*READ, code=1)
    name = results_of(run)["run"]
    if damage == "emptied":
        (run / "results.json").write_text("")
    else:
        shutil.rmtree(run) if damage == "deleted" else run.rename(signed.folder / "elsewhere")
    signed.certify(code=3)
    assert f"run {name}: " in signed.said.stdout
    aside = ("history", "--site", signed.site, "--set-aside", name, "--reason", "the disk <failed>")
    if damage == "deleted":
        rackcheck(*aside)
        certificate = signed.certify()
        page = (certificate / "report.html").read_text()
        assert "the disk &lt;failed&gt;" in page and "It had rejected<dd><b>r02" in page
        return
    if damage == "emptied":
        assert "its evidence is whole" in rackcheck(*aside, code=2).stderr
    rackcheck("score", run if damage == "emptied" else signed.folder / "elsewhere", code=1)
    assert (signed.stages(), signed.status()["lost_runs"]) == (["signed", "rejected"], [])
    assert "always counts" in rackcheck(*aside, code=2).stderr


def test_a_rejection_that_is_deleted_blocks_the_signature_of_a_later_run(tmp_path):
    life = alone(tmp_path)
    shutil.rmtree(life.now("wrong-values:r01-t03").run(code=1))
    assert "while a run is lost" in life.signers.sign(life.now().run(), code=2).stderr


def test_a_site_that_is_renamed_keeps_its_rejection(tmp_path):
    life = alone(tmp_path)
    life.now("wrong-values:r01-t03").run(code=1)
    life.now(name="hall b").run(code=1)
    assert life.stages() == ["rejected"]


def test_a_signed_rack_that_leaks_while_it_is_a_partner_is_rejected(signed):
    signed.now("leak:r02-sw1").run("--rack", "r01", "--partner", "r02", code=None)
    assert signed.stages()[1] == "rejected"


def test_a_tray_that_dies_under_the_burn_twice_needs_a_repair_which_the_certificate_names(tmp_path):
    life = alone(tmp_path)
    for _ in range(2):
        life.now("unreachable:r01-t03@0.05").run(code=1)
    third = life.now().run(code=3)
    life.signers.sign(life.retest(third, "--repair", "r01-t03=reseat"))
    assert "a reseat repair of r01-t03 was stated" in (life.certify() / "report.html").read_text()


def test_a_swap_in_the_first_of_two_retests_is_one_repair_on_the_last_report_and_the_certificate(tmp_path):
    life, swapped = SiteLife(tmp_path, 1, bmcs=True), {"replaced": ["r01-t03"]}
    first = life.now("nvlink-down:r01-t03/gpu2/link11").run(code=1)
    second = life.now("nic-ber:r01-t01/nic1", simulator=swapped).retest(first, code=1)
    last = life.now(simulator=swapped).retest(second)
    assert results_of(last)["diagnoses"] == []
    assert [each["part"] for each in results_of(last)["retest"]["earlier_repairs"]] == ["r01-t03"]
    life.signers.sign(last)
    assert [each["part"] for each in life.status()["repairs"]] == ["r01-t03"]
    assert "a new serial in r01-t03" in (life.certify() / "report.html").read_text()


def test_a_renamed_rejection_still_counts_and_so_does_one_of_a_renamed_rack(signed):
    signed.now(DOWN).run(*READ, code=1).rename(signed.runs / "old")
    assert signed.stages() == ["signed", "rejected"]
    signed.site.write_text(signed.site.read_text().replace('name = "r02"', 'name = "r2b"').replace(f'"{DOWN}"', ""))
    assert [each["part"] for each in signed.status()["racks"][1]["open_items"]] == [LINK]


def test_a_waiver_holds_in_every_profile_for_nothing_worse_and_until_it_expires(tmp_path):
    life, slow = SiteLife(tmp_path), f"nic-slow:{NIC}:0.15"
    run = life.now(slow).run(code=1)
    assert "rackcheck resume" in life.waive(run, NIC, "2098-01-01").stdout
    rackcheck("resume", run)
    assert results_of(run)["verdict"] == "accepted-with-waivers"
    life.signers.sign(run)
    night = results_of(life.now(slow).night())
    assert ([each["part"] for each in night["waivers"]], night["changes"]["new"]) == ([NIC], [])
    certificate = life.certify()
    life.signers.sign(certificate)

    life.now(slow, simulator={"start": "2098-01-02T00:00:00Z"}).certify(code=1)
    assert f"r02: the waiver of {NIC} expired on 2098-01-01" in life.said.stdout
    life.signers.verify(certificate)

    life.now(f"nic-slow:{NIC}:0.9").run("--phase", "links", code=1)
    life.certify(code=1)
    life.retest(run, code=1)


def test_corruption_stands_until_a_serial_shows_a_new_part(tmp_path):
    life, tray = alone(tmp_path), "r01-t03"
    first = life.now(f"wrong-values:{tray}").run(code=1)
    life.run(code=1)
    retest = life.now().retest(first, code=1)
    assert "a new serial must show that" in life.said.stderr
    assert open_items(results_of(retest)) == [(tray, "wrong-values")]
    assert earlier(retest) == [(tray, f"{PASSED_SINCE}, and stands until it is repaired")]
    assert len(results_of(retest)["earlier_failures"][0]["runs"]) == 2
    assert "Repaired" not in (retest / "report.html").read_text()
    life.retest(retest, "--repair", "r01-sw1=firmware", code=1)
    moved = life.now(simulator={"replaced": [tray], "moved": {"r01-t01": tray}}).run(code=1)
    assert "corrupting-part" in dict(open_items(results_of(moved))).values()

    repaired = life.now(simulator={"replaced": [tray, "r01-t01"]}).run()
    assert earlier(repaired)[0][1].startswith("a new serial in r01-t03 (")
    life.signers.sign(repaired)
    assert "Data is corrupted" in (life.certify() / "report.html").read_text()


def test_an_ordinary_fault_clears_with_a_plain_retest_once_and_needs_a_repair_when_it_comes_back(tmp_path):
    life, link = alone(tmp_path), "r01-t03/gpu2/link11"
    first = life.now(f"nvlink-down:{link}").run(code=1)
    retest = life.now().retest(first)
    assert earlier(retest) == [(link, PASSED_SINCE)]
    life.now(f"nvlink-down:{link}").run(*READ, code=1)
    life.now().retest(retest, code=1)
    stated = life.retest(retest, "--repair", "r01-t03=reseat")
    assert earlier(stated)[-1] == (link, "a reseat repair of r01-t03 was stated; it has passed since")


def test_a_link_that_fails_again_in_a_new_tray_points_to_the_cartridge_and_the_old_tray_is_flagged(signed):
    signed.now(DOWN).night("--phase", "inventory", "--phase", "nvlink", code=1)
    moved = {"replaced": [TRAY], "moved": {"r01-t01": TRAY}}
    again = results_of(signed.now(DOWN, simulator=moved).run(*READ, code=1))
    item, flag = again["diagnoses"]
    assert "again after its tray was replaced" in item["history"] and "cartridge" in item["action"]
    assert (flag["part"], flag["code"], flag["status"]) == ("r01-t01/gpu2", "failed-elsewhere", "warn")

    def history(part, code=0):
        return rackcheck("history", "--site", signed.site, "--part", part, "--json", code=code)

    slot = json.loads(history(LINK).stdout)
    assert [each["outcome"] for each in slot["failures"]] == ["failed-again", "stands"]
    serial = json.loads(history(slot["stays"][0]["serial"]).stdout)
    assert [each["where"] for each in serial["stays"]] == ["r02-t03/gpu2", "r01-t01/gpu2"]
    assert [each["outcome"] for each in serial["failures"]] == ["failed-again"]
    assert "did you mean" in history("r02-t3", code=2).stderr


def test_what_a_later_run_has_rejected_cannot_be_signed_or_be_a_partner(tmp_path):
    life = SiteLife(tmp_path)
    run = life.accept()
    certificate = life.certify()
    life.now(DOWN).run(*READ, code=1)
    for folder in (run, certificate):
        assert f"failed {LINK}" in life.signers.sign(folder, "customer", code=2).stderr
    life.run("--rack", "r01", "--partner", "r02", code=2)
    assert "r02 is rejected" in life.said.stderr
    life.now().run(*READ)
    assert life.stages() == ["signed", "incomplete"]
    life.signers.sign(life.retest(run))
    assert "other runs" in life.signers.sign(certificate, code=2).stderr
    life.signers.sign(life.certify())


@pytest.mark.parametrize("skipped", ["inventory.gpus", "nvlink", "scale-up.all*"])
def test_a_run_without_the_gpus_their_links_or_the_collectives_only_passes(tmp_path, skipped):
    others = dict.fromkeys(("compute", "links", "scale-out", "soak", "scale-up.pair*", skipped), "agreed")
    life = alone(tmp_path).now(skip=others)
    assert results_of(life.run())["verdict"] == "passed"
    assert life.stages() == ["bring-up"]


def test_another_driver_or_baseline_takes_the_acceptance_away(signed):
    assert signed.now(versions={"driver": "580.173.02"}).stages() == ["signed"] * 2
    signed.now(versions={"driver": "590.48.01"}).certify(code=3)
    assert "the site's baseline is now 590.48.01" in signed.said.stdout
    signed.now(simulator={"driver": "590.48.01"}).run(*READ)
    assert signed.stages() == ["incomplete"] * 2


def test_an_imported_xid_takes_it_away_and_an_imported_pass_gives_nothing_back(signed):
    log = signed.folder / "dmesg.txt"
    log.write_text("[  81.2] NVRM: Xid (PCI:0008:06:00): 79, pid=1, name=a, GPU has fallen off the bus.\n")
    arguments = ("import", log, "--site", signed.site, "--nodes", TRAY)
    rackcheck(*arguments, "--out", signed.folder / "imported", code=1)
    log.write_text("[    0.000000] Booting Linux on physical CPU 0x0000000000 [0x410fd4f0]\n")
    rackcheck(*arguments, code=None)
    assert signed.stages() == ["signed", "rejected"]


def test_a_clock_that_was_ahead_hides_no_later_rejection(tmp_path):
    life = alone(tmp_path)
    run = life.now(simulator={"start": "2036-01-01T00:00:00Z"}).accept()
    today = {"start": "2026-01-01T00:00:00Z"}
    life.now("nvls-off:r01", simulator=today).run("--profile", "quick", "--phase", "scale-up", code=1)
    assert life.stages() == ["rejected"]
    life.now(simulator=today).retest(run)
    assert life.stages() == ["accepted"]


def test_an_emptied_signature_is_none(signed):
    assert signed.stages() == ["signed"] * 2
    (signed.runs / "run-001/signoff/01-engineer.json.sig").write_text("")
    assert signed.stages() == ["accepted"] * 2


def test_each_required_role_signs_with_its_own_key(tmp_path):
    life = SiteLife(tmp_path, 1, signoff={"roles": ["engineer", "Customer"]})
    run = life.accept()
    assert life.status()["obstacles"] == ["r01: accepted, not signed by customer"]
    assert "lacks the signature of the customer" in life.signers.verify(run, code=1)
    same_key = ("--key", life.signers.keys["engineer"], "--as", "engineer@example.com", "--accept-provisional")
    assert "a key of its own" in rackcheck("sign", run, *same_key, "--role", "customer", code=2).stderr
    life.signers.sign(run, "customer")
    life.signers.verify(run)
    assert life.now(signoff={}).stages() == ["signed"]
    for path in run.glob("signoff/02-*"):
        path.unlink()
    life.signers.verify(run, code=1)
    assert life.stages() == ["accepted"]


def test_a_run_that_was_abandoned_or_found_the_racks_busy_takes_nothing_away(signed):
    signed.now("busy:r02").run("--rack", "r02", code=3)
    run = signed.now().run("--phase", "inventory")
    for path in (run / "results.json", *run.glob("evidence/r02/*")):
        path.unlink()
    assert signed.stages() == ["signed"] * 2


def test_pruning_hides_no_swap_and_loses_no_run(signed):
    def night(day, **simulator):
        start = {"start": f"2099-01-{day:02}T02:00:00Z"}
        signed.now(simulator=start | simulator, nightly={"keep_days": 1})
        rackcheck("run", "--site", signed.site, "--profile", "nightly", "--phase", "inventory")

    night(1, replaced=[TRAY])
    night(5)
    assert len(list(signed.runs.glob("*nightly*"))) == 1
    assert (signed.stages(), signed.status()["lost_runs"]) == (["signed", "incomplete"], [])


def test_a_dry_run_says_what_is_owed_and_touches_nothing(signed):
    def files():
        return {path: path.stat().st_mtime_ns for path in signed.folder.rglob("*")}

    signed.now(f"nic-ber:{NIC}").run("--profile", "quick", "--phase", "links", code=1)
    before = files()
    said = rackcheck(
        "retest", signed.runs / "run-001", "--site", signed.site, "--dry-run", "--repair", "r01-t01=tray"
    ).stdout
    assert files() == before
    first, second = said.split("r02: ")
    assert "soak, 0.1 h: r01-t01: a tray repair was stated" in first
    assert f"failed {NIC}" in second and "soak" not in second and "rack-hours" in second
    retest = results_of(signed.now().retest(signed.runs / "run-001", "--repair", "r01-t01=tray"))
    assert retest["retest"]["redone"]["r02"] == ["links", "scale-out", "training"]
    assert not findings_of(retest, check="soak.load", where="r01")[0]["carried"]


def test_one_fault_is_one_earlier_failure_and_leaves_no_warning_once_it_is_repaired(tmp_path):
    life = SiteLife(tmp_path, 1).now("nic-ber:r01-t02/nic1")
    first = life.run("--profile", "bringup", "--phase", "links", code=1)
    life.run("--profile", "quick", code=1)
    rejected = life.run(code=1)
    assert f"first in {results_of(first)['run']}" in results_of(rejected)["diagnoses"][0]["history"]
    fixed = life.now().retest(rejected)
    assert (len(earlier(fixed)), results_of(fixed)["diagnoses"]) == (1, [])


def test_a_first_delivery_that_later_ones_show_slow_is_rejected_until_a_retest_finds_it_level(tmp_path):
    life = SiteLife(tmp_path, 3)
    first = life.now("latency-high:r01").run("--rack", "r01")
    life.run("--rack", "r[02-03]")
    assert life.stages() == ["rejected", "accepted", "accepted"]
    again = life.retest(first, code=1)
    assert open_items(results_of(again)) == [("r01", "curve")]
    life.now().retest(again)
    assert life.stages() == ["accepted"] * 3
