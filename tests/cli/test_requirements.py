"""A pin covers all that decides a verdict, and a requirement that changes makes its check due."""

import pytest
import tomlkit

from rackcheck.model.errors import InputError
from rackcheck.store import criteria_file
from rackcheck.store.settings import load_site
from tests.support.cli import open_items, rackcheck, results_of
from tests.support.site_life import SiteLife
from tests.support.sites import write_small_site

READ = {
    "name": "inventory.scratch-read",
    "command": ["read-speed"],
    "pattern": "read: (?P<value>[0-9.]+)",
    "at_least": 4,
    "simulated_output": "read: 5",
}


def edit(path, **keys):
    path.write_text(tomlkit.dumps(tomlkit.parse(path.read_text()).unwrap() | keys))


def limit(name, fail, **keys):
    return {name: {"fail": fail, "source": "Schedule B", "basis": "contract", **keys}}


@pytest.fixture
def pinned(tmp_path):
    site = write_small_site(tmp_path, 1, checks=[READ], skip={"inventory.clock": "We use PTP"})
    rackcheck("criteria", "--site", site, "--pin")
    return site


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"skip": {"inventory.clock": "We use PTP", "soak": "No time"}}, "skip.soak"),
        ({"fabric": {"nic_gbit_s": 400}}, "fabric.nic_gbit_s"),
        ({"fabric": {"oversubscription": 2}}, "fabric.oversubscription"),
        ({"fabric": {"nic_profile": "azure"}}, "fabric.nic_profile"),
        ({"fabric": {"guest": True}}, "fabric.guest"),
        ({"checks": [READ | {"at_least": 1}]}, "inventory.scratch-read.at_least"),
        ({"checks": [READ | {"profiles": ["nightly"]}]}, "inventory.scratch-read.profiles"),
        ({"checks": []}, "inventory.scratch-read"),
        ({"gpu_power_cap_watts": 700}, "gpu_power_cap_watts"),
        ({"tools": {"burn": ["true"]}}, "tools.burn"),
        ({"risks": {"unwatched_leaks": "Later"}}, "risks.unwatched_leaks"),
        ({"env": {"NCCL_ALGO": "Tree"}}, "env.NCCL_ALGO"),
    ],
)
def test_a_change_after_pinning_is_refused_by_name(pinned, keys, named):
    edit(pinned, **keys)
    assert named in rackcheck("run", "--site", pinned, code=2).stderr
    assert named in rackcheck("status", "--site", pinned).stdout
    rackcheck("criteria", "--site", pinned, "--pin")
    rackcheck("plan", "--site", pinned, "--summary")


def test_how_the_racks_are_reached_is_not_pinned(pinned):
    keys = {"sudo": True, "slurm": {"partition": "new"}, "env": {"LD_LIBRARY_PATH": "/opt", "HF_TOKEN": "rotated"}}
    edit(pinned, skip={"inventory.clock": "Reworded"}, checks=[READ | {"action": "Call them"}], **keys)
    rackcheck("plan", "--site", pinned, "--summary")


def test_a_pin_file_that_is_edited_or_gone_is_named(pinned):
    file = pinned.with_name("site.pinned.toml")
    text = file.read_text()
    file.write_bytes(b"\xef\xbb\xbf# A note\r\n" + text.replace("\n", "\r\n").encode())
    rackcheck("plan", "--site", pinned, "--summary")
    file.write_text(text.replace("fail = 830", "fail = 83"))
    assert "has been edited" in rackcheck("plan", "--site", pinned, code=2).stderr
    file.unlink()
    assert "site.pinned.toml: cannot be read" in rackcheck("plan", "--site", pinned, code=2).stderr


@pytest.fixture
def upgrade(monkeypatch):
    """Gives rackcheck other shipped limits."""

    def apply(**limits):
        usual = criteria_file.shipped_tables
        changed = {"limits": limits}
        monkeypatch.setattr(criteria_file, "shipped_tables", lambda *name: criteria_file.merged(usual(*name), changed))
        criteria_file.shipped_criteria.cache_clear()

    yield apply
    criteria_file.shipped_criteria.cache_clear()


def test_an_upgrade_adds_its_new_limits_to_a_pinned_site_and_moves_none(pinned, upgrade):
    upgrade(**limit("scale-up.all-reduce", 900), **limit("inventory.new", 1, unit="errors"))
    limits = load_site(pinned).criteria.limits
    assert (limits["scale-up.all-reduce"].fail, limits["inventory.new"].fail) == (830, 1)
    assert "inventory.new" in rackcheck("plan", "--site", pinned, "--summary").stdout


def test_a_new_limit_unsigns_no_rack(tmp_path, upgrade):
    life = SiteLife(tmp_path, racks=1)
    life.accept()
    upgrade(**limit("inventory.new", 1, unit="errors"))
    life.certify()


def test_an_acceptance_with_no_soak_says_so_first(tmp_path):
    life = SiteLife(tmp_path, racks=1, skip={"soak": "No time"})
    run = life.accept()
    assert "no soak" in life.said.stdout.partition("Verdict:")[2]
    first_screen = (run / "report.html").read_text().partition("</header>")[0]
    assert "No soak" in first_screen and "The site left out soak" in first_screen
    assert "meets the criteria" not in first_screen and "short soak" not in first_screen
    assert "No soak" in (life.certify() / "report.html").read_text()
    life.now(skip={})
    assert life.stages() == ["incomplete"]
    assert results_of(life.retest(run))["retest"]["redone"] == {"r01": ["soak"]}


@pytest.mark.parametrize("before", [[], [READ]], ids=["added", "tightened"])
def test_a_site_check_that_is_added_or_tightened_is_due(tmp_path, before):
    life = SiteLife(tmp_path, racks=1, checks=before)
    run = life.accept()
    life.now(checks=[READ | {"at_least": 10}]).certify(code=3)
    assert "inventory.scratch-read" in life.said.stdout
    results = results_of(life.retest(run, code=1))
    assert (open_items(results), results["retest"]["redone"]) == ([("r01", "inventory.scratch-read")], {"r01": []})


def test_a_rate_that_is_lowered_to_pass_and_then_put_back_is_due_again(tmp_path):
    life = SiteLife(tmp_path, racks=1, fabric={"nic_gbit_s": 400})
    run = life.accept()
    life.now(fabric={}).certify(code=3)
    assert "fabric.nic_gbit_s has changed" in life.said.stdout
    assert results_of(life.retest(run))["retest"]["redone"] == {"r01": ["links", "scale-out", "soak"]}


@pytest.mark.parametrize(("floor", "code", "stage"), [(835, 0, "accepted"), (1000, 1, "rejected")])
def test_a_changed_limit_judges_the_stored_evidence_before_anything_is_loaded(tmp_path, floor, code, stage):
    life = SiteLife(tmp_path, racks=1)
    run = life.accept()
    edit(tmp_path / "small.toml", limits=limit("scale-up.all-reduce", floor))
    life.certify(code=3)
    assert 'limits."scale-up.all-reduce"' in life.said.stdout
    again = results_of(life.retest(run, code=code))
    assert (bool(again["retest"]["redone"]["r01"]), life.stages()) == (bool(code), [stage])


@pytest.mark.parametrize("settled_by", ["skip", "waiver"])
def test_what_a_site_lacks_is_settled_with_no_test_repeated(tmp_path, settled_by):
    life = SiteLife(tmp_path).now("pytorch-broken:r02")
    run = life.run(code=3)
    assert '"compute.corruption" = "REASON"' in life.said.stdout.partition("r02: compute")[0]
    assert life.stages() == ["accepted", "incomplete"]
    if settled_by == "waiver":
        life.waive(run, "r02", code=0)
    else:
        life.now(
            "pytorch-broken:r02",
            skip=dict.fromkeys(("compute.gemm-*", "compute.corruption", "training", "soak.training"), "No PyTorch"),
        )
        run = life.retest(run)
        assert results_of(run)["retest"]["redone"] == {"r01": [], "r02": []}
    life.signers.sign(run)
    life.certify()


def test_supplying_what_was_lacking_repeats_only_its_phases(tmp_path):
    life = SiteLife(tmp_path).now("pytorch-broken:r02")
    run = life.run(code=3)
    results = results_of(life.now("bit-flips:r02-t01/gpu0").retest(run, code=1))
    assert (results["retest"]["redone"], open_items(results)) == (
        {"r01": [], "r02": ["compute", "training", "soak"]},
        [("r02-t01/gpu0", "wrong-values")],
    )


@pytest.mark.parametrize(
    ("name", "fail", "unit", "reference", "scaled"),
    [
        ("links.bandwidth", 760, "Gb/s", "Gb/s", 760),
        ("links.bandwidth", 95, "GB/s", "Gb/s", 760),
        ("scale-out.rail-split", 720, "Gb/s", "GB/s", 90),
        ("scale-up.all-reduce", 6.88, "Tb/s", "GB/s", 860),
    ],
)
def test_a_contract_gives_a_rate_in_any_unit(tmp_path, name, fail, unit, reference, scaled):
    site = write_small_site(tmp_path, 1)
    edit(tmp_path / "small.toml", limits=limit(name, fail, unit=unit))
    own = load_site(site).criteria.limits[name].scaled(1, reference)
    assert (own.fail, own.unit, own.basis) == (scaled, reference, "contract")


@pytest.mark.parametrize(
    ("name", "fail", "unit"),
    [
        ("links.bandwidth", 760, "GB/s"),
        ("links.bandwidth", 801, "Gb/s"),
        ("links.bandwidth", 101, "% of line rate"),
        ("scale-out.rail-split", 720, "GB/s"),
        ("scale-out.alltoall", 120, "% of bound"),
        ("scale-up.alltoall", 1000, "GB/s"),
        ("scale-up.all-reduce", 6880, "GB/s"),
        ("nvlink.link-rate", 400, "GB/s"),
    ],
)
def test_a_floor_above_the_physical_rate_is_refused(tmp_path, name, fail, unit):
    site = write_small_site(tmp_path, 1)
    edit(tmp_path / "small.toml", limits=limit(name, fail, unit=unit))
    with pytest.raises(InputError, match="no rack can reach"):
        load_site(site)
    assert "no rack can reach" in rackcheck("criteria", tmp_path / "small.toml", code=2).stderr
