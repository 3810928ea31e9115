import re
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest

from rackcheck.model.artifacts import Cable, SoakPoint, SoakTrace
from rackcheck.model.criteria import RepairKind
from rackcheck.model.earlier import Night, OpenItem
from rackcheck.model.finding import Phase, Status, Verdict
from rackcheck.model.plan import Repaired, Rescored
from rackcheck.model.results import Changes, Retest
from rackcheck.report.html import page
from rackcheck.store import files
from tests.report.samples import HOSTILE, SIGNER, WHEN, poisoned, replicated, waived
from tests.support.programs import require

BROKEN_ANCHORS = """() => [...new Set([...document.querySelectorAll('a[href^="#"]')].map(a => a.getAttribute('href')))]
    .filter(href => !document.getElementById(href.slice(1)))"""


def nightly(results):
    def item(part, days):
        return OpenItem(part, f"cause of {part}", WHEN - timedelta(days), (part[:3],), ())

    values = {"scale-up.all-reduce": {"r01": 930.0, "r02": 925.0}, "scale-out.alltoall": {"r01": 171.0}}
    nights = tuple(Night(f"night-{day}", WHEN + timedelta(day), values, 54 - day) for day in range(9))
    return replace(
        results, changes=Changes((item("r01-t01", 0),), (item("r02-t07", 3),), (item("r03-t02", 5),), nights)
    )


def retested(results):
    repairs = (Repaired("r02-t07", RepairKind("tray")),)
    return replace(
        results,
        retest=Retest("the-parent", results.diagnoses, repairs, {"r02": (Phase.SCALE_UP, Phase.SOAK)}),
        findings=tuple(replace(each, carried=each.racks == ("r01",)) for each in results.findings),
    )


def cabled(results):
    wrong = Cable("r01-t01 mlx5_0", "leaf-1 port 1", "leaf-2 port 1", Status.FAIL)
    return replace(results, cables=(wrong, Cable("r02-t01 mlx5_0", "leaf-5 port 1", "leaf-5 port 1", Status.PASS)))


def test_a_healthy_run_is_accepted_and_unsigned(show, healthy, runbooks):
    tab = show(page.render(healthy, runbooks))
    assert tab.inner_text(".verdict > b") == "✓ ACCEPTED"
    assert "This copy is unsigned" in tab.inner_text("#signed")
    assert tab.locator("script, .item, .runbook").count() == 0
    assert tab.evaluate(BROKEN_ANCHORS) == []


def test_the_first_screen_answers_the_five_questions(show, faulty, runbooks):
    tab = show(page.render(faulty, runbooks, [replace(SIGNER, acceptance=False)]))
    box, text = tab.locator("header").bounding_box(), tab.inner_text("header")
    assert box["y"] + box["height"] <= 800
    for answer in ("REJECTED", "accepted r01", "r02-t07/gpu2/link11", "not whole", "buyer@example.com", "record only"):
        assert answer in text
    assert tab.evaluate(BROKEN_ANCHORS) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"verdict": Verdict.PASSED}, "This is not an acceptance"),
        ({"verdict": Verdict.INCOMPLETE}, "Not accepted"),
        ({"keep_going": True}, "Gates lifted"),
        ({"imported": True}, "did not collect them"),
        ({"rescored": Rescored("earlier", "0" * 64)}, "Re-scored under other criteria"),
        ({"provisional": ("soak.drift",)}, "Provisional limits"),
        ({"simulated": True}, "SIMULATED"),
    ],
)
def test_a_mark_shows_only_where_it_holds(healthy, runbooks, change, words):
    plain = replace(healthy, simulated=False, provisional=(), rescored=Rescored("earlier", healthy.criteria_digest))
    assert words not in page.render(plain, runbooks).partition("</header>")[0]
    assert words in page.render(replace(plain, **change), runbooks).partition("</header>")[0]


def test_results_read_back_from_json_give_the_same_page(faulty, runbooks):
    assert page.render(files.from_json(files.to_json(faulty), type(faulty)), runbooks) == page.render(faulty, runbooks)


def test_the_paths_are_kept_apart(show, healthy, runbooks):
    tab = show(page.render(healthy, runbooks))
    for path in ("scale-up", "scale-out", "mixed"):
        own = {finding.check for finding in healthy.findings if finding.path == path and finding.phase != "training"}
        assert set(tab.locator(f"#{path} h4").all_inner_texts()) == own
        plotted = {re.split("[ ,]", text)[0] for text in tab.locator(f"#{path} figcaption").all_inner_texts()}
        assert plotted and plotted <= own
    assert "proves nothing about the fabric" in tab.inner_text("#mixed .proofs")
    for words in ("floor 85", "bound 100", "85 GB/s", "provisional", "all 144 NICs sent"):
        assert words in tab.text_content("#scale-out")


def test_a_fault_is_marked_where_it_is(show, faulty, runbooks):
    tab = show(page.render(faulty, runbooks))
    upward = tab.locator("#rack-r02 .elevation li").all_inner_texts()[::-1]
    assert upward[6:9] == ["✕ slot 7 · r02-t07: fail, item 1", "slot 8 · r02-t08", "r02-sw1"]
    assert upward[16:18] == ["r02-sw9", "slot 18 · r02-t09"] and len(upward) == 27
    # The third GPU of the seventh tray is column 26.
    assert tab.get_attribute("#rack-r02 .cells .down", "d") == "m26 11h1"
    assert tab.locator("#runbook-nvlink-down").count() == 1


def test_a_waiver_keeps_the_measured_value_in_view(show, faulty, runbooks):
    text = show(page.render(waived(faulty), runbooks)).inner_text("#waivers + article")
    for words in ("A spare is on order", "site lead", "2027-03-01", "0 GB/s", "50 GB/s"):
        assert words in text


def test_a_night_leads_with_what_changed(show, faulty, runbooks):
    tab = show(page.render(nightly(faulty), runbooks))
    cards = tab.locator(".card").all_inner_texts()[:3]
    assert [card.split()[:2] for card in cards] == [["NEW:", "1"], ["STILL", "OPEN:"], ["FIXED:", "1"]]
    assert "r03-t02" in cards[2]
    plots = tab.locator(".lanes figcaption, .lanes + .plots figcaption").all_inner_texts()
    assert plots == ["scale-up.all-reduce", "scale-out.alltoall", "Usable capacity"]


def test_a_retest_says_what_was_found_repaired_and_carried(show, faulty, runbooks):
    tab = show(page.render(replace(retested(faulty), diagnoses=faulty.diagnoses[1:]), runbooks))
    text = tab.inner_text("main")
    for words in ("not found again; r02 is ✕ rejected", "r02-t07 (kind of repair: tray)", "r02: scale-up, soak"):
        assert words in text
    rows = tab.locator("#scale-up tr", has_text="carried").all_inner_texts()
    assert rows and all("r01" in row for row in rows)


def test_a_wrong_cable_is_in_view(show, faulty, runbooks):
    text = show(page.render(cabled(faulty), runbooks)).inner_text("#cables + div")
    assert "r01-t01 mlx5_0\tleaf-1 port 1\tleaf-2 port 1" in text


def test_a_long_soak_keeps_its_one_hot_reading(show, healthy, runbooks):
    points = tuple(SoakPoint(minute / 60, 95 if minute == 1234 else 70, 96) for minute in range(72 * 60))
    tab = show(page.render(replace(healthy, soak=(SoakTrace("r01", points),)), runbooks))
    line = tab.get_attribute("svg[aria-label^=Hottest] polyline", "points").split()
    assert len(line) < 300 and len(set(line[1::2])) == 2
    assert "96 kW" in tab.inner_text("#soak + p")


def test_outside_text_stays_text(show, faulty, runbooks):
    results = poisoned(nightly(retested(cabled(waived(faulty)))))
    evidence = ("javascript:alert(1)", "//example.invalid/x", HOSTILE)
    results = replace(results, diagnoses=tuple(replace(item, evidence=evidence) for item in results.diagnoses))
    books = {
        item.runbook: f"# A\n\n{HOSTILE}\n\n![x](x.png) [y](https://example.invalid)" for item in results.diagnoses
    }
    tab = show(page.render(results, books, [poisoned(SIGNER)], base=""))
    assert tab.locator("script, img, #planted, [onerror]").count() == 0
    for selector in ("h1", "#signed", "#item-1", "#waivers + article", ".runbook"):
        assert HOSTILE in tab.inner_text(selector)
    assert tab.evaluate("[...new Set([...document.links].map(a => a.protocol + a.host))]") == ["file:"]


def test_a_place_named_with_markup_stays_text_in_the_drawings(show, faulty, runbooks):
    figures = tuple(replace(each, where=each.where + HOSTILE) for each in faulty.figures if each.curve)
    tab = show(page.render(replace(faulty, figures=figures), runbooks))
    assert tab.locator("script, img").count() == 0
    assert f"r01{HOSTILE}" in tab.locator("svg title").all_text_contents()


def test_a_rack_certificate_holds_that_rack_alone(show, faulty, runbooks):
    html = page.render(nightly(cabled(waived(faulty))), runbooks, [SIGNER], rack="r01")
    tab = show(html)
    assert tab.inner_text(".verdict > b") == "✓ ACCEPTED"
    assert "r02" not in html
    assert "r03-t12" not in tab.inner_text("main") and "leaf-2 port 1" in html
    assert "its peers" in tab.text_content("#scale-up")
    assert tab.evaluate(BROKEN_ANCHORS) == []


def test_128_racks_fit_and_a_link_leads_into_a_folded_rack(show, faulty, runbooks):
    html = page.render(replicated(faulty, 128), runbooks)
    assert len(html.encode()) < 10_000_000
    assert html.count("log=$(mktemp)") == page.render(faulty, runbooks).count("log=$(mktemp)") > 0
    tab = show(html)
    assert tab.evaluate(BROKEN_ANCHORS) == []
    assert not tab.is_visible("#rack-r127")
    tab.click('.jump a[href="#rack-r127"]')
    tab.wait_for_selector("#rack-r127", state="visible")
    tab.set_viewport_size({"width": 390, "height": 844})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_a_narrow_window_does_not_scroll_sideways(show, faulty, runbooks):
    tab = show(page.render(nightly(retested(cabled(waived(faulty)))), runbooks, [SIGNER]))
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_print_marks_every_page_and_opens_what_matters(show, faulty, runbooks, paper):
    argv = [require("pdftotext"), "-", "-"]
    pdf = show(page.render(faulty, runbooks)).pdf(format=paper)
    pages = subprocess.run(argv, input=pdf, capture_output=True, check=True).stdout.decode().split("\f")[:-1]
    assert len(pages) > 1 and all("SIMULATED: no hardware" in each and faulty.run in each for each in pages)
    for words in ("r02-sw3/acp54", faulty.assets[0].serial, "echo VERIFIED"):
        assert words in "".join(pages)
