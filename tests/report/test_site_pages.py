from dataclasses import replace
from datetime import timedelta

import pytest

from rackcheck.model.finding import Finding, Status, Verdict
from rackcheck.model.site_status import RackStatus, RunEntry, SiteStatus, Stage
from rackcheck.report.html import pages
from tests.report.samples import HOSTILE, SIGNER, WHEN, poisoned, waived


@pytest.fixture
def status(faulty):
    racks = (
        RackStatus("r01", "su1", Stage.SIGNED, "first", WHEN, (), (SIGNER,), 112.0, 129.0),
        RackStatus("r02", "su1", Stage.REJECTED, "second", WHEN, faulty.diagnoses[:1]),
        RackStatus("r03", "su1", Stage.PLANNED),
    )
    fabrics = (RackStatus("fabric", "fabric", Stage.UNTESTED),)
    slow = (Finding(Status.FAIL, "r01", "5.1% below 7 peers", 5.1, 2.5, "%", check="scale-up.all-reduce"),)
    obstacles, waivers = ("r02: rejected, not signed",), waived(faulty).waivers
    return SiteStatus(
        "hall", "gb300", True, Verdict.REJECTED, "0" * 64, racks, fabrics, slow, obstacles, (), waivers, ()
    )


def test_the_status_page_says_what_is_in_the_way(show, status):
    text = show(pages.render_status(status)).inner_text("body")
    for words in ("SIMULATED", "1 of 3 racks signed", "r02: rejected, not signed", "NVLink is down", "5.1% below"):
        assert words in text


@pytest.mark.parametrize(
    ("certificate", "signers", "base"), [(False, (), ""), (True, (), "runs/"), (True, (SIGNER,), "../runs/")]
)
def test_each_copy_links_to_its_runs(status, certificate, signers, base):
    html = pages.render_status(status, signers, certificate)
    assert f'href="{base}first/signoff/01-customer.html"' in html
    assert f'href="{base}second/report.html"' in html
    assert ("ssh-keygen" in html) == certificate


def test_outside_text_stays_text_in_a_certificate(show, status):
    tab = show(pages.render_status(poisoned(status), [poisoned(SIGNER)], certificate=True))
    assert tab.locator("script, img").count() == 0
    assert HOSTILE in tab.inner_text("h1")


def test_the_index_lists_the_newest_run_first(show, status):
    racks = {"r01": Verdict.PASSED, "r02": Verdict.PASSED, "r03": Verdict.REJECTED}
    old = RunEntry("old", "old #1", "nightly", WHEN, WHEN, Verdict.REJECTED, racks, 1, False)
    new = replace(old, run="new", folder="new", started=WHEN + timedelta(1))
    tab = show(pages.render_index(replace(status, site=HOSTILE, simulated=False), [old, new]))
    assert [a.get_attribute("href") for a in tab.locator(".runs a").all()] == [
        "new/report.html",
        "old%20%231/report.html",
    ]
    assert "r[01-02] passed; r03 rejected" in tab.inner_text(".runs")
    assert HOSTILE in tab.inner_text("h1") and "SIMULATED" not in tab.inner_text("body")


def test_the_status_page_links_to_a_run_by_its_folder(status):
    moved = replace(status, racks=(replace(status.racks[1], folder="delivery-2"),))
    assert 'href="delivery-2/report.html"' in pages.render_status(moved)
    assert 'href="runs/second/report.html"' in pages.render_status(moved, certificate=True)
