"""The first screen and the certificate say what was skipped, what was unavailable, and what is beyond rackcheck."""

from dataclasses import replace

import pytest

from rackcheck.model import coverage
from rackcheck.model.coverage import Omission
from rackcheck.model.site_status import SiteStatus
from rackcheck.report.html import page, pages
from tests.support.simulation import small_run

KINDS = {
    Omission.SKIPPED: "inventory.clock",
    Omission.UNAVAILABLE: "scale-up against peers",
    Omission.BEYOND: "FP4 and FP64 rates",
}


@pytest.fixture(scope="module")
def accepted():
    return small_run(1, bmcs=True, skip={"inventory.clock": "we use PTP"})


def first_screen(results):
    return page.render(results, {}).partition("</header>")[0]


def test_each_omission_has_its_kind_and_is_on_the_first_screen(accepted):
    assert accepted.verdict == "accepted"
    assert set(KINDS.items()) <= {(each.why, each.what) for each in coverage.of_run(accepted)}
    assert all(words in first_screen(accepted) for words in (*KINDS, *KINDS.values()))


def test_a_run_that_lacked_nothing_still_says_what_rackcheck_does_not_examine(accepted):
    whole = replace(accepted, not_tested=())
    assert "FP4 and FP64 rates" in first_screen(whole)


def test_the_certificate_names_the_racks_that_an_omission_holds_for(accepted):
    entries = coverage.of_site({"r01": accepted, "r02": replace(accepted, not_tested=())})
    racks = {each.what: each.racks for each in entries}
    assert [racks[what] for what in KINDS.values()] == [("r01",), ("r01",), ()]
    status = SiteStatus("hall", "gb300", True, accepted.verdict, "0" * 64, *[()] * 7, not_examined=entries)
    assert all(words in pages.render_status(status, certificate=True) for words in (*KINDS, *KINDS.values()))
