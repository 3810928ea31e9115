"""How a declared check is judged, from recorded output."""

import re

import pytest

from rackcheck import AtLeast, Cause, Each, Tool, check
from rackcheck.engine import catalogue
from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.model.errors import InputError
from rackcheck.model.profile import Profile
from rackcheck.model.site_check import SiteCheck
from rackcheck.sdk.declared import check_of
from rackcheck.testing import Case, Recorded, assert_case, findings_of
from tests.support.simulation import small_plan, small_run

FLOOR, CEILING, PEERS = {"at_least": 10}, {"at_most": 10}, {"within_percent_of_peers": 5}
RACK = {"name": "scale-up.job", "on": "rack"}
EXIT_CODE = {"pattern": None}
T2, ALL = "r01-t02", [f"r01-t0{number}" for number in range(1, 5)]


def one(usual, odd, status=None, **sizes):
    return Case(repr(odd), {"*": usual, T2: odd}, {T2: status} if status else {}, **sizes)


SITE_CHECKS = [
    (FLOOR, one("v=12", "v=10")),
    (FLOOR, one("v=12", "v=9.99", "fail")),
    (FLOOR, one("v=12", "v=3\nv=12", "fail")),
    (FLOOR, one("v=12", Recorded(stderr="v=12"))),
    (FLOOR, one("v=12", "", "error")),
    (FLOOR, one("v=12", "no such file", "error")),
    (FLOOR, one("v=12", "v=nan", "error")),
    (FLOOR, one("v=12", "v=1.2.3\nv=12", "error")),
    (FLOOR, one("v=12", Recorded("v=12", code=1), "error")),
    (CEILING, one("v=0", "v=11\nv=1", "fail")),
    (EXIT_CODE, one("", "anything")),
    (EXIT_CODE, one("", Recorded(stderr="Permission denied", code=1), "fail")),
    (EXIT_CODE, one("", Recorded(code=127), "error")),
    (PEERS, one("v=100", "v=96")),
    (PEERS, one("v=100", "v=90", "fail")),
    (PEERS, one("v=100", "v=110", "fail")),
    (PEERS, one("v=100", "v=50", "fail", trays=3)),
    (PEERS, one("v=0", "v=7", "fail")),
    (PEERS | FLOOR, one("v=100", "v=110")),
    (PEERS | FLOOR, one("v=100", "v=90", "warn", trays=2)),
    (PEERS | CEILING, one("v=5", "v=6", "fail")),
    (PEERS | CEILING, one("v=5", "v=4")),
    (RACK | FLOOR, Case("rack", {"*": "v=12", "r02": "v=9"}, {"r02": "fail"}, racks=2)),
    (RACK | PEERS, Case("racks", {"*": "v=100", "r02": "v=90"}, {"r02": "fail"}, racks=3)),
    (RACK | EXIT_CODE, Case("rack's exit", {"*": Recorded(code=3)}, {"r01": "fail"})),
    (
        RACK | EXIT_CODE,
        Case("no MPI", {"*": Recorded(stderr="srun: error: Invalid MPI type 'pmix'", code=1)}, {"r01": "error"}),
    ),
]


def site_check(keys):
    return check_of(SiteCheck(**{"name": "inventory.own", "command": ["own"], "pattern": r"v=(?P<value>\S+)"} | keys))


@pytest.mark.parametrize(("keys", "case"), SITE_CHECKS, ids=lambda each: getattr(each, "name", ""))
def test_a_site_check(keys, case):
    assert_case(site_check(keys), case)


def test_a_figure_that_nothing_judged_is_no_pass():
    assert findings_of(site_check(RACK | PEERS), Case("alone", {"*": "v=1"})) == []


def test_the_helper_fails_a_case_that_is_wrong():
    with pytest.raises(AssertionError, match=r"fail r01-t02: inventory\.own is 3"):
        assert_case(site_check(FLOOR), one("v=12", "v=3"))


@pytest.mark.parametrize(
    ("value", "limit", "status"),
    [
        (True, AtLeast(5), "error"),
        (float("nan"), AtLeast(5), "error"),
        ("7", AtLeast(5), "error"),
        (None, None, "error"),
        (0, None, "error"),
        (False, None, "fail"),
    ],
)
def test_a_value_of_the_wrong_kind_is_no_pass(value, limit, status):
    declared = check("inventory.own", cause="not-measured", limit=limit)(lambda measuring, tray: value)
    assert_case(declared, Case("", {}, dict.fromkeys(ALL, status)))


def test_a_parser_that_trips_costs_only_its_tray():
    tool = Tool("own", parse=lambda text: float(re.search(r"v=(\d+)", text)[1]))
    declared = check("inventory.own", cause="not-measured", tools=[tool], limit=AtLeast(5))(
        lambda m, on: m.run(tool, on)
    )
    assert_case(declared, Case("", {"*": "v=7", T2: "?", ALL[0]: "v=1"}, {T2: "error", ALL[0]: "fail"}))


def test_one_program_run_in_two_ways_gives_two_outputs():
    read, write = (Tool("disk", arguments=[way], parse=float, step=way) for way in ("read", "write"))

    @check("inventory.own", cause="not-measured", tools=[read, write], limit=AtLeast(5))
    def slower(measuring, tray):
        return min(measuring.run(read, tray), measuring.run(write, tray))

    assert_case(slower, Case("", {"*": "9", T2: {"read": "9", "write": "2"}}, {T2: "fail"}))


WHOLE = {"cause": "gpu-slow", "each": Each.GPU, "limit": AtLeast(1)}


@pytest.mark.parametrize(
    ("name", "keys", "said"),
    [
        ("scale-up.own", {"cause": "gpu-slo"}, "unknown cause 'gpu-slo'; did you mean 'gpu-slow'"),
        ("scale-up.own", {"limit": AtLeast("scale-up.bisec")}, "no limit 'scale-up.bisec'"),
        ("scale-up.own", {"within_percent_of_peers": "none"}, "no limit 'none'"),
        ("scale-up.own", {"cause": Cause("Slow", "Replace it.")}, "no runbook"),
        ("scale-up.own", {"cause": Cause("Slow", "Replace it.", code="xid", steps="1.")}, "another cause called xid"),
        ("scale-up.own", {"tools": [Tool("a", arguments=["1"]), Tool("a", arguments=["2"])]}, "two tools"),
        ("links.errors", {}, "the criteria have a limit called links.errors"),
        ("scale-up.bisect", {}, "declared twice"),
    ],
)
def test_an_incomplete_check_is_refused_when_the_plan_is_made(monkeypatch, name, keys, said):
    declared = check(name, **WHOLE | keys)(lambda measuring, tray: {})
    monkeypatch.setattr("rackcheck.engine.planner.registry_for", lambda site: BUILT_IN.plus([declared]))
    with pytest.raises(InputError, match=said):
        small_plan(1)


def test_a_check_runs_only_the_tools_that_it_declares():
    declared = check("inventory.own", cause="not-measured")(lambda measuring, tray: measuring.run(Tool("a"), tray))
    with pytest.raises(ValueError, match="not among its `tools`"):
        findings_of(declared, Case("", {"*": ""}))


def test_a_tools_simulated_fault_shows_on_its_tray(monkeypatch):
    tool = Tool("own", parse=float, simulate=lambda tray: "7", simulated_faults={"own-low": lambda tray: "1"})
    declared = check("inventory.own", cause="not-measured", tools=[tool], limit=AtLeast(5))(
        lambda m, on: m.run(tool, on)
    )
    monkeypatch.setattr(catalogue, "BUILT_IN", catalogue.BUILT_IN.plus([declared]))
    results = small_run(1, f"own-low:{T2}", checks=["inventory.own"], profile=Profile.BRINGUP)
    assert [(item.part, item.status) for item in results.diagnoses] == [(T2, "fail")]
