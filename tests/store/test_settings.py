"""Site and criteria files: as people type them, and when they are wrong."""

import json

import pytest

from rackcheck.engine.planner import Options, make_plan
from rackcheck.model.errors import InputError
from rackcheck.store.criteria_file import GENERATIONS, criteria_text, load_criteria, shipped_criteria
from rackcheck.store.settings import load_site
from tests.support.cli import FIXTURES, rackcheck
from tests.support.simulation import START
from tests.support.sites import write_site, write_small_site

SITE = 'name = "hall"\ngeneration = "gb300"\n\n[[racks]]\nname = "r01"\nnodes = "r01-t[01-18]"\n'
FLOOR = '[limits."scale-up.all-reduce"]\nfail = 900\n'


def load(tmp_path, text):
    (tmp_path / "site.toml").write_text(text, newline="")
    return load_site(tmp_path / "site.toml")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SITE.replace("\n", "\r\n"),
        SITE.replace("generation", "Generation").replace("gb300", "GB300").replace("racks", "Racks"),
        SITE.replace('"r01-t[01-18]"', '"r01-t[01-09], r01-t[10-17] r01-t18"'),
        SITE.replace('"r01-t[01-18]"', '["r01-t[01-17]", "r01-t18"]'),
    ],
)
def test_a_site_file_as_people_type_it(tmp_path, text):
    site = load(tmp_path, text).site
    assert (site.generation, site.racks[0].trays) == ("gb300", tuple(f"r01-t{number:02}" for number in range(1, 19)))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (SITE.replace("nodes", "node"), "racks[1]: unknown key 'node'; did you mean 'nodes'?"),
        (SITE.replace("gb300", "h100"), "generation: it should be 'gb200', 'gb300' or 'rubin', not 'h100'"),
        (SITE.replace('name = "hall"\n', ""), "name: it is required"),
        (SITE.replace('"hall"', "hall"), "line 1"),
        (SITE.replace("r01-t[01-18]", "n[1-999999999]"), "more than 100,000 hosts"),
        (SITE.replace("r01-t[01-18]", "a[1-999]b[1-999]"), "more than 100,000 hosts"),
        (SITE.replace("r01-t[01-18]", "t1;reboot"), "is not a host range"),
        (SITE.replace("r01-t[01-18]", "-oProxyCommand"), "is not a host range"),
        (SITE.replace("[01-18]", "[01-18"), "is not a host range"),
        (SITE.replace('"r01"', '"../r01"'), "racks[1].name: '../r01' is not a name"),
        (SITE + '[[racks]]\nname = "r02"\nnodes = "r01-t18"', "r01-t18 is named twice"),
        ('shape = "nvl73"\n' + SITE, "did you mean 'nvl72'?"),
        ("format = 3\n" + SITE, "upgrade"),
        (SITE + '[skip]\nsoak = " "', "skip.soak"),
        (SITE + '[env]\n"A B" = "1"', "env.A B"),
        (SITE + '[fabric]\nnics = [{pci = "0000:03:00.0", gpu = 0}]', "fabric.nics: give each"),
    ],
)
def test_a_bad_site_file_names_the_file_the_key_and_the_mend(tmp_path, text, said):
    with pytest.raises(InputError) as refusal:
        load(tmp_path, text)
    assert str(refusal.value).startswith(f"{tmp_path}/site.toml: ")
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('extends = "gb200"', "the criteria are for gb200"),
        ('extends = "gb200"\ngeneration = "gb300"', "cannot extend gb200"),
        (FLOOR, "extends: name the generation"),
        ('extends = "gb300"\n' + FLOOR, "needs its own `source` and `basis`"),
        ('extends = "gb300"\n' + FLOOR.replace("all-", "all_"), "did you mean 'scale-up.all-reduce'?"),
        ('extends = "gb300"\n' + FLOOR + 'unit = "W"', "unit: use 'GB/s'"),
        ('extends = "gb300"\n' + FLOOR.replace("900", "nan") + 'source = "x"\nbasis = "derived"', "finite"),
    ],
)
def test_a_bad_criteria_file(tmp_path, text, said):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InputError, match=said.replace("?", r"\?")):
        load(tmp_path, 'criteria = "own.toml"\n' + SITE)


def test_bad_input_exits_2_with_no_traceback(tmp_path):
    assert "No such file" in rackcheck("plan", "--site", tmp_path / "none.toml", code=2).stderr
    site = FIXTURES / "sites/simulated.toml"
    assert "did you mean 'scale-up'?" in rackcheck("plan", "--site", site, "--phase", "scaleup", code=2).stderr
    assert "must be a link" in rackcheck("demo", "--fault", "nvlink-down:r02", code=2).stderr
    assert "already exists" in rackcheck("demo", "--out", FIXTURES, code=2).stderr


def test_a_skip_must_name_something(tmp_path):
    loaded = load(tmp_path, SITE + '[skip]\n"nvlink.swich-ports" = "no login"')
    with pytest.raises(InputError, match=r"did you mean 'nvlink\.switch-ports'"):
        make_plan(loaded.site, loaded.criteria, Options(), START)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_frozen_criteria_keep_their_digest(tmp_path, generation):
    (tmp_path / "frozen.toml").write_text(criteria_text(shipped_criteria(generation)))
    assert load_criteria(tmp_path / "frozen.toml").digest == shipped_criteria(generation).digest


def test_rubins_floors_are_provisional_shares_of_its_own_link_rate():
    line = next(
        line for line in rackcheck("criteria", "rubin").stdout.splitlines() if line.startswith("scale-up.all-reduce")
    )
    assert "87% of link rate (1,284 GB/s)" in line
    assert "provisional" in line


def test_a_run_under_changed_pins_is_refused(tmp_path):
    site = write_site(tmp_path, 2)
    rackcheck("criteria", "--site", site, "--pin")
    pinned = site.read_text()
    rackcheck("plan", "--site", site)
    site.write_text(pinned.replace("r02-t[01-18]", "r02-t[02-19]"))
    assert "node list of r02" in rackcheck("run", "--site", site, code=2).stderr
    (tmp_path / "own.toml").write_text('extends = "gb300"\nmethod.repeats = 1')
    site.write_text('criteria = "own.toml"\n' + pinned)
    assert "not the pinned ones" in rackcheck("run", "--site", site, code=2).stderr


def test_criteria_are_derived_from_a_reference_run_or_from_line_rates(tmp_path):
    rackcheck("run", "--site", write_small_site(tmp_path, 2, generation="rubin"), "--out", tmp_path / "run")
    (tmp_path / "derived.toml").write_text(rackcheck("criteria", "--derive", tmp_path / "run").stdout)
    limits = load_criteria(tmp_path / "derived.toml").limits
    assert 93 < limits["scale-up.all-reduce"].fail < 98
    assert 370 < limits["scale-up.host-to-gpu"].fail < 390
    # Simulated figures back nothing.
    assert (limits["scale-up.all-reduce"].basis, "SIMULATED" in limits["scale-up.all-reduce"].source) == (
        "provisional",
        True,
    )
    rackcheck("score", tmp_path / "run", "--criteria", tmp_path / "derived.toml", "--out", tmp_path / "again")

    (tmp_path / "faster.toml").write_text(rackcheck("criteria", "rubin", "--link-rate", 45).stdout)
    differences = json.loads(rackcheck("criteria", "rubin", "--compare", tmp_path / "faster.toml", "--json").stdout)
    assert {"key": "limits.nvlink.link-rate.fail", "first": 41, "second": 45} in differences
