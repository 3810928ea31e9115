"""A site after its certificate: swaps, rollouts, and nights that can be believed."""

import json
import shutil
from datetime import date, timedelta

import pytest
import tomlkit

from rackcheck import failures
from tests.support.cli import findings_of, open_items, rackcheck, results_of
from tests.support.site_life import SiteLife

TRAY, GPU = "r02-t03", "r02-t03/gpu2"
OTHERS = ("busy:r02-t01", "busy:r02-t02", "busy:r02-t04")
NEW = {"replaced": [TRAY]}


class InService(SiteLife):
    in_service = False

    def now(self, *faults, **keys):
        super().now(*faults, **{"service": {"soak_hours": 0.1}} | keys)
        site = tomlkit.parse(self.site.read_text()).unwrap()
        site["racks"] = [rack | {"in_service": self.in_service} for rack in site["racks"]]
        self.site.write_text(tomlkit.dumps(site))
        return self

    def repaired(self, *arguments, code=0):
        return results_of(self.command("retest", *arguments, code=code))

    def rack(self, name):
        return next(rack for rack in self.status()["racks"] if rack["name"] == name)


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    life = InService(tmp_path_factory.mktemp("signed"), 4, per_unit=2)
    life.accept()
    return life


@pytest.fixture
def life(signed, tmp_path):
    shutil.copytree(signed.runs, tmp_path / "runs")
    life = InService(tmp_path, 4, per_unit=2)
    life.in_service, life.signers = True, signed.signers
    return life.now()


def hosts_of(results):
    return {step["hosts"] for step in results["steps"] if "-t" in step["hosts"]}


def changes(run):
    own = results_of(run)["changes"]
    return {
        word: [item["part"] for item in own[word]] for word in ("new", "still_open", "fixed", "accepted") if own[word]
    }


def test_a_corrupting_gpu_keeps_its_card_until_its_new_tray_passes_beside_a_busy_rack(life):
    life.now(f"bit-flips:{GPU}").night(code=1)
    for faults in ((), ("busy:r02",)):
        night = life.now(*faults).night(code=1)
        assert (open_items(results_of(night)), changes(night)) == ([(GPU, "wrong-values")], {"still_open": [GPU]})
        assert "Nothing to fix" not in (night / "report.html").read_text()
    assert life.stages()[1] == "rejected"

    results = life.now(*OTHERS, simulator=NEW).repaired()
    assert (results["profile"], results["serviced"], results["verdict"]) == ("service", [TRAY], "passed")
    assert hosts_of(results) == {TRAY, "r01-t[01-02]", "r01-t[01-02],r02-t03"}
    assert findings_of(results, check="links.bandwidth", status="pass")
    assert results["fabric"]["verdict"] is None
    assert any("the NICs in the soak" in gap["what"] for gap in results["not_tested"])
    new_serial = next(asset["serial"] for asset in results["assets"] if asset["where"] == GPU)
    rack = life.rack("r02")
    assert (rack["stage"], rack["run"], [each["part"] for each in rack["owed"]]) == (
        "signed",
        life.rack("r01")["run"],
        ["r02"],
    )
    assert "its test ended as passed" in rack["since_signing"][-1]
    life.certify(code=3)

    busy = life.night()
    assert any("is owed" in gap["reason"] for gap in results_of(busy)["not_tested"])
    assert changes(busy) == {"fixed": [GPU]}
    life.now(simulator=NEW, nightly={"max_racks": 1}).night()
    assert life.rack("r02")["owed"] == []
    certificate = life.certify()
    page = (certificate / "report.html").read_text().split('id="sheet-r02"')[1].partition("</section>")[0]
    assert new_serial in page and f"Replaced since<dd><b>{TRAY}" in page
    life.signers.sign(certificate)
    life.signers.verify(certificate)


@pytest.mark.parametrize(
    "fault",
    [
        f"nvlink-down:{GPU}/link3",
        f"nic-slow:{TRAY}/nic1",
        f"tray-slow:{TRAY}:0.1",
        f"burn-fails:{GPU}",
        f"straggler:{GPU}:0.1",
    ],
)
@pytest.mark.parametrize("busy", [(), OTHERS], ids=["beside idle trays", "alone"])
def test_a_bad_replacement_fails(life, fault, busy):
    results = life.now(fault, *busy, simulator=NEW).repaired("--repair", f"{TRAY}=tray", code=1)
    assert {part.partition("/")[0] for part, _ in open_items(results)} == {TRAY}


def on_every_gpu(kind, share):
    return [f"{kind}:{TRAY}/gpu{index}:{share}" for index in range(4)]


@pytest.mark.parametrize(
    ("faults", "cause", "code"),
    [
        (on_every_gpu("gpu-slow-math", 0.1), "gemm-slow", 1),
        (on_every_gpu("hbm-slow", 0.08), "hbm-slow", 1),
        ([f"version-skew:{TRAY}"], "version-skew", 1),
        ([f"drive-slow:{TRAY}"], "drive-slow", 1),
        ([f"bit-flips:{GPU}", "pytorch-broken:r02"], "no-pytorch", 3),
    ],
)
def test_a_lone_tray_is_held_to_what_is_known_of_its_rack(life, faults, cause, code):
    results = life.now(*faults, *OTHERS, simulator=NEW).repaired("--nodes", TRAY, code=code)
    assert {own for _, own in open_items(results)} == {cause}
    assert TRAY in [each["part"] for each in life.rack("r02")["owed"]]


def test_a_lone_tray_is_not_cleared_of_what_only_other_trays_can_show(life):
    faults = (*on_every_gpu("straggler", 0.25), f"rail-crossed:{TRAY}")
    life.now(*faults).night("--rack", "r02", code=1)
    life.now(*faults, *OTHERS).repaired(code=3)
    assert f"--repair {TRAY}=KIND" in life.said.stdout
    assert life.rack("r02")["stage"] == "rejected"
    life.repaired("--repair", f"{TRAY}=reseat")
    assert "fixed" not in changes(life.night("--rack", "r02", code=1))


def test_a_tray_whose_nic_has_failed_waits_for_a_partner(life):
    life.now(f"nic-slow:{TRAY}/nic1").night("--rack", "r02", "--phase", "links", code=1)
    life.now(*OTHERS, "busy:r01", "busy:r03", "busy:r04").repaired("--repair", f"{TRAY}=reseat", code=3)
    assert life.rack("r02")["stage"] == "rejected"


def test_work_on_a_tray_is_no_repair_of_the_spine_or_of_a_slow_rack(life):
    life.now("spine-slow:su1").night("--phase", "scale-out", code=1)
    life.now("rack-slow:r02:0.25").night("--rack", "r02", "--phase", "scale-up", code=1)
    life.now(*OTHERS, simulator=NEW).repaired("--repair", f"{TRAY}=tray")
    night = life.now("busy:r02", "busy:r03", "busy:r04", simulator=NEW).night("--phase", "inventory", code=1)
    assert {code for _, code in open_items(results_of(night))} == {"spine", "regression"}
    assert any("--profile nightly --rack r02" in each for each in life.status()["obstacles"])


@pytest.mark.parametrize("fault", ["bit-flips:r02-t01/gpu0", "gpu-missing:r02-t01/gpu1", "unreachable:r02-t01"])
def test_a_good_replacement_passes_while_a_neighbour_awaits_its_spare(life, fault):
    life.now(fault).night("--rack", "r02", "--phase", "inventory", "--phase", "compute", code=1)
    life.now(fault, "drained:r02-t01", simulator=NEW).repaired("--nodes", TRAY)


def test_a_borrowed_partners_slow_nic_is_not_laid_to_the_tray(life):
    life.now("nic-slow:r01-t01/nic1", *OTHERS, simulator=NEW).repaired("--nodes", TRAY)


def test_four_hours_of_load_take_under_five_and_the_policy_unsigns_nothing(life):
    rackcheck("criteria", "--site", life.now().site, "--pin")
    site = tomlkit.parse(life.site.read_text())
    del site["service"]
    life.site.write_text(tomlkit.dumps(site))
    assert "4 h of load" in rackcheck("retest", "--site", life.site, "--nodes", TRAY, "--dry-run").stdout
    results = life.repaired("--nodes", TRAY)
    assert 4 <= results["soak"][0]["hours"] < results["racks"]["r02"]["held_hours"] < 5
    assert (len(results["chosen_trays"]), set(life.stages())) == (3, {"signed"})


def test_a_tray_with_no_idle_partner_anywhere_passes_and_says_what_is_left(life):
    results = life.now(*OTHERS, "busy:r01", "busy:r03", "busy:r04").repaired("--nodes", TRAY)
    assert (hosts_of(results), "the NICs' rates" in {gap["what"] for gap in results["not_tested"]}) == ({TRAY}, True)
    life.now("busy:r02").command("retest", "--nodes", TRAY, code=2)
    assert "runs a job" in life.said.stderr


def test_retest_finds_the_acceptance_of_a_rack_that_is_not_in_service(tmp_path):
    life = InService(tmp_path).now(f"nic-ber:{TRAY}/nic1")
    first = results_of(life.run(code=1))
    life.in_service = True
    life.now().command("retest", code=2)
    assert "has no signed acceptance" in life.said.stderr
    life.in_service = False
    assert life.now().repaired()["retest"]["parent"] == first["run"]


def test_a_rollout_keeps_every_signature_and_its_first_rack_shows_a_bad_driver(life):
    old = results_of(life.runs / "run-001")["assets"][0]["versions"]["driver"]
    keys = {"versions": {"driver": [old, "610.10"]}, "simulator": {"drivers": {"r01": "610.10"}}}
    life.now("busy:r01", **keys).night()
    assert (set(life.stages()), [each["part"] for each in life.rack("r01")["owed"]]) == ({"signed"}, ["r01"])
    night = life.now("rack-slow:r01:0.06", **keys).night(code=1)
    [row] = [row for row in results_of(night)["rollout"]["rows"] if row["figure"] == "scale-up.all-reduce"]
    assert (row["where"], -8 < row["past_percent"] < -4, -8 < row["rest_percent"] < -4) == ("r01", True, True)
    assert "Beside the rest" in life.said.stdout and 'id="rollout"' in (night / "report.html").read_text()
    life.now(**keys).night()
    assert (set(life.stages()), life.rack("r01")["owed"]) == ({"signed"}, [])
    life.now(**keys | {"simulator": {"drivers": {"r01": "611.0"}}}).night("--phase", "inventory", code=1)
    assert f"the baseline is {old} or 610.10" in " ".join(life.said.stdout.split())


def test_nights_cross_the_spine_with_other_pairs_and_give_the_age_of_what_they_left_out(life):
    def pairs(run):
        return {f["where"] for f in findings_of(results_of(run), check="scale-out.across-units")}

    fabric = ("--phase", "scale-out")
    met = {frozenset(where.split("+")) for _ in range(3) for where in pairs(life.now().night(*fabric))}
    assert len(met) > 2
    slow = life.now("spine-slow:su1", "busy:r01", "busy:r03").night(*fabric, code=1)
    assert [code for _, code in open_items(results_of(slow))] == ["spine"]
    unseen = life.now("busy:r03", "busy:r04").night(*fabric, code=1)
    [gap] = [gap for gap in results_of(unseen)["not_tested"] if gap["what"] == "the spine"]
    assert (gap["reason"], list(changes(unseen))) == ("last measured 0 days ago", ["still_open"])
    assert list(changes(life.now("busy:r02", "busy:r04").night(*fabric))) == ["fixed"]


def test_a_slow_rack_is_not_fixed_by_a_second_fault_or_by_moving_its_baseline(life):
    scale_up = ("--phase", "scale-up")
    everywhere = [f"rack-slow:r0{number}:0.04" for number in range(1, 5)]
    first = life.now(*everywhere).night(*scale_up, code=1)
    assert "fixed" not in changes(life.now(*everywhere, "nvls-off:r01", f"tray-slow:{TRAY}").night(*scale_up, code=1))
    rackcheck("history", "--site", life.site, "--set-baseline", first, "--reason", "agreed")
    night = life.now(*everywhere).night(*scale_up)
    assert {"r01", "r02", "r03", "r04"} <= set(changes(night)["accepted"])
    assert "Accepted at a new level" in life.said.stdout
    assert set(failures(life.site).query("part == 'r03'")["state"]) == {"accepted"}


def test_a_tray_that_was_down_for_a_night_is_fixed_when_it_answers_though_its_rack_is_busy(life):
    life.now(f"unreachable:{TRAY}").night(code=1)
    assert changes(life.now("busy:r02").night()) == {"fixed": [TRAY]}
    assert set(life.stages()) == {"signed"}


def test_the_index_has_a_dead_runs_leak_and_says_what_is_open_above_a_clean_run(life):
    dead = life.now("leak:r02-sw4").run("--profile", "quick", "--rack", "r02", "--phase", "inventory", code=1)
    (dead / "results.json").unlink()
    quick = life.now().run("--profile", "quick", "--rack", "r01", "--phase", "inventory")
    index = (life.runs / "index.html").read_text()
    above, rows = index.split('<ol class="runs">')
    assert "r02-sw4" in above and "Nothing is open" not in index
    assert "has not ended" in rows and "r02-sw4: " in rows and results_of(quick)["run"] in rows


def test_a_signed_retest_keeps_a_scale_out_baseline_for_every_rack(tmp_path):
    life = InService(tmp_path, 4, per_unit=4).now(f"burn-fails:{GPU}")
    first = life.run(code=1)
    life.signers.sign(life.now(simulator=NEW).retest(first))
    baselines = results_of(life.night("--phase", "scale-out"))["baselines"]
    for name in ("scale-out.rail-split", "scale-out.alltoall"):
        assert {each["where"] for each in baselines if each["name"] == name} == {"r01", "r02", "r03", "r04"}


def test_a_trend_dates_the_figure_of_a_rack_that_was_not_measured(life):
    life.night("--phase", "scale-up")
    html = (life.now("busy:r02").night("--phase", "scale-up") / "report.html").read_text()
    assert {
        lane[: lane.index("<")]
        for lane in html.split('<div class="lane"><b>')[1:]
        if ", of " in lane[:600].partition("</div>")[0]
    } == {"r02"}


def test_a_waiver_gives_a_weeks_notice_and_can_be_withdrawn_from_a_signed_run(tmp_path):
    life = InService(tmp_path, 1).now("nvme-failing:r01-t03")
    run = life.run(code=1)
    ends = date.today() + timedelta(days=5)
    life.waive(run, "r01-t03", expires=str(ends))
    rackcheck("resume", run)
    life.signers.sign(run)
    assert [each["part"] for each in life.status()["expiring"]] == ["r01-t03"]
    assert f"ends on {ends}" in (life.night("--phase", "inventory") / "report.html").read_text()
    rackcheck("waive", run, "--part", "r01-t03", "--withdraw", "--reason", "the vendor has the part")
    assert life.stages() == ["rejected"]
    assert "was withdrawn" in json.dumps(life.status()["obstacles"])
    life.night("--phase", "inventory", code=1)
    life.signers.verify(run)
    assert "no waiver of" in rackcheck("waive", run, "--part", "r01-t03", "--withdraw", "--reason", "-", code=2).stderr
