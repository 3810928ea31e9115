"""Built-in checks of one tray at a time, each from a table of recorded output and the places that must not pass."""

import re

import pytest

from rackcheck.checks.order import ORDER
from rackcheck.engine.catalogue import CHECKS
from rackcheck.sdk.judging import Declared
from rackcheck.testing import Case, Recorded, assert_case
from tests.support.cli import FIXTURES

TRAY, GPU = "r01-t02", "r01-t02/gpu0"
ONE_GPU, CLOCK, IDENTITY = (
    (FIXTURES / "output" / name).read_text() for name in ("gpu-query.xml", "clock.txt", "identity.txt")
)
WORN = re.sub(
    r"(?s)<gpu id.*</gpu>",
    lambda gpu: "".join(gpu[0].replace("00000019:", f"000000{bus}:") for bus in ("08", "09", "18", "19")),
    ONE_GPU.replace("<attached_gpus>1", "<attached_gpus>4"),
)
QUERY = re.sub(r"(uncorrectable\w*|row_unc)>\d+", r"\1>0", WORN).replace("row_pending>Yes", "row_pending>No")
EVERY_GPU = [f"{TRAY}/gpu{index}" for index in range(4)]


def edited(name, healthy, pattern, new, expected, count=1):
    """A case in which one tray prints something else."""
    faulty, changes = re.subn(pattern, new, healthy, count=count, flags=re.S)
    assert changes, name
    return Case(name, {"*": healthy, TRAY: faulty}, expected)


def tag(name, value, expected):
    return edited(f"{name} is {value}", QUERY, rf"<{name}>[^<]*", f"<{name}>{value}", expected)


def named(*hosts):
    return {f"r01-t0{n}": re.sub(r"(?m)^(host\w*\W+)\S+", rf"\g<1>{host}", IDENTITY) for n, host in enumerate(hosts, 1)}


TABLES = {
    "preflight.reach": [
        Case("healthy", named("a", "b", "c", "d")),
        Case("one name twice", named("a", "b", "b.cluster", "d"), {TRAY: "error", "r01-t03": "error"}),
        Case("no answer", named("a", "b", "c", "d") | {TRAY: Recorded(code=255)}, {TRAY: "error"}),
    ],
    "inventory.fabric": [
        Case("healthy", {"*": QUERY}),
        edited("not joined", QUERY, "<state>Completed", "<state>In Progress", {GPU: "fail"}),
        edited("none joined", QUERY, "<state>Completed", "<state>Not Started", dict.fromkeys(EVERY_GPU, "fail"), 0),
        edited("a GPU is not listed", QUERY, r"(.*)<gpu id.*</gpu>", r"\1", {f"{TRAY}/gpu3": "error"}),
        Case("no output", {"*": QUERY, TRAY: ""}, {TRAY: "error"}),
    ],
    "inventory.memory-errors": [
        Case("healthy", {"*": QUERY}),
        Case("a worn tray", {"*": QUERY, TRAY: WORN}, dict.fromkeys(EVERY_GPU, "fail")),
        tag("current_ecc", "Disabled", {GPU: "fail"}),
        tag("dram_uncorrectable", "2", {GPU: "fail"}),
        tag("remapped_row_pending", "Yes", {GPU: "fail"}),
        tag("remapped_row_unc", "1", {GPU: "warn"}),
        tag("remapped_row_unc", "N/A", {GPU: "error"}),
    ],
    "inventory.clock": [
        Case("healthy", {"*": CLOCK}),
        edited("no source", CLOCK, "Normal", "Not synchronised", {TRAY: "warn"}),
        edited("far off", CLOCK, r"(,[\d.]{15,}),[^,]+", r"\1,-3.5", {TRAY: "warn"}),
        Case("no chrony", {"*": "== tracking\nchronyc: not found\n== exit 127\n"}, {"r01": "error"}),
    ],
}


@pytest.mark.parametrize(
    ("name", "case"),
    [(name, case) for name, cases in TABLES.items() for case in cases],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_check(name, case):
    assert_case(CHECKS[name], case)


def test_every_check_that_can_read_findings_has_its_place_in_its_phases_list():
    made_with_check = {
        name for name, each in CHECKS.items() if isinstance(getattr(each.function, "__self__", 0), Declared)
    }
    assert set(CHECKS) - made_with_check <= set(ORDER) <= set(CHECKS)
    assert len(ORDER) == len(set(ORDER))
