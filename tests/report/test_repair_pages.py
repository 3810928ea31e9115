"""The pages that people act on, as a site's own commands leave them, on a phone and on a desktop."""

import io
import shlex
import subprocess
import tarfile

import pytest

from rackcheck.checks.scale_up.collectives import TESTS
from rackcheck.engine.judge import judge
from rackcheck.report.html import page
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.run import retest
from rackcheck.workflows.site.ledger import open_site
from tests.report.test_page import BROKEN_ANCHORS
from tests.support.cli import rackcheck
from tests.support.programs import require
from tests.support.simulation import collect, small_plan
from tests.support.site_life import SiteLife
from tests.support.sites import Signers, write_small_site
from tests.support.tampering import ALWAYS, swap

LINK = "r02-t03/gpu2/link11"
FAULTS = (f"nvlink-down:{LINK}", "rail-crossed:r02-t01", "nic-ber:r01-t02/nic1")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A rejected acceptance, its signed retest, a certificate, a good nightly run, and a bad one."""
    home = tmp_path_factory.mktemp("site")
    runs, signers = home / "runs", Signers(home)

    def site(day, *faults):
        return write_small_site(home, 2, *faults, simulator={"start": f"2027-01-{day:02}T02:00:00Z"}, runs="runs")

    rackcheck("run", "--site", site(1, *FAULTS), "--out", runs / "first", code=1)
    forecast = retest.forecast(runs / "first", open_site(site(2)), [], [], [])
    (home / "hours").write_text(str(forecast.rack_hours["r02"]))
    rackcheck("retest", runs / "first", "--site", site(2), "--repair", f"{LINK}=reseat", "--out", runs / "fixed")
    signers.sign(runs / "fixed")
    rackcheck("status", "--site", site(2), "--certificate", home / "certificate")
    nightly = ("--profile", "nightly", "--phase", "scale-up", "--phase", "inventory")
    rackcheck("run", "--site", site(3), *nightly, "--out", runs / "good")
    bad = site(4, "rack-slow:r01:0.06", "gpu-missing:r02-t02/gpu1")
    rackcheck("run", "--site", bad, *nightly, "--out", runs / "bad", code=1)
    rackcheck("report", runs / "first", "--work-order", "--rack", "r02", "--site", bad, "--out", home / "order.html")
    return home


def visit(tab, path):
    tab.goto(path.as_uri())
    assert tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]
    assert tab.evaluate(BROKEN_ANCHORS) == []
    return tab


def results_in(home, run):
    return RunFolder.open(home / "runs" / run).results()


def test_a_work_order_has_one_place_the_far_end_the_cables_and_the_retest(tab, home):
    found = {each.inner_text().split(":")[0]: each for each in visit(tab, home / "order.html").locator(".order").all()}
    assert set(found) == {LINK, "r02-t01"}
    link, cables = (found[part].inner_text() for part in (LINK, "r02-t01"))
    assert "slot 3, GPU 2" in link and "tray 2" not in link and "r02-sw3 port acp" in link
    assert "mlx5_1\nfrom leaf-r02-0 port 1\nto leaf-r02-1 port 1" in cables
    assert "mlx5_0\nfrom leaf-r02-1 port 1\nto leaf-r02-0 port 1" in cables
    for card in found.values():
        assert card.locator("dd").last.inner_text().startswith("rackcheck retest ")
        assert "busy for about" in card.inner_text() and "It also loads r01" in card.inner_text()
        assert tab.viewport_size["width"] > 390 or 800 < card.bounding_box()["height"] <= 844


def test_a_work_order_prints_one_card_to_a_page_and_its_command_works(show, home):
    tab = show((home / "order.html").read_text())
    text = subprocess.run([require("pdftotext"), "-", "-"], input=tab.pdf(), capture_output=True, check=True).stdout
    assert [each.count(b"Done by") for each in text.split(b"\f")[:2]] == [1, 1]
    rackcheck(*shlex.split(tab.locator(".retest pre").first.inner_text())[1:], "--dry-run")


def test_a_cards_cost_is_close_to_that_of_the_dry_run(home):
    [item] = [each for each in results_in(home, "first").diagnoses if each.part == LINK]
    assert item.cost.rack_hours == pytest.approx(float((home / "hours").read_text()), rel=0.1)


def test_the_report_leads_from_a_fault_to_its_tray_its_limit_and_its_evidence(tab, home):
    visit(tab, home / "runs/first/report.html")
    assert "leaf-r01-1 port 2" in tab.locator(".item", has_text="r01-t02/nic1").first.inner_text()
    dump = tab.locator(".item", has_text="Rails are crossed").first.locator("dl a[href^=evidence]").first
    assert dump.inner_text() in ("ibnetdiscover", "lldp")
    labels = tab.locator("a[href^='evidence/']").all_text_contents()
    assert labels and not any(label.isdigit() for label in labels)
    tab.click('.elevation a[href="#tray-r01-t02"]')
    tab.wait_for_selector("#tray-r01-t02", state="visible")
    for words in ("effective BER", "part number", "nic1 optics", "links.rx-power"):
        assert words in tab.inner_text("#tray-r01-t02")
    assert tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]


def test_tables_charts_and_criteria_agree(tab, home):
    visit(tab, home / "runs/fixed/report.html")
    first_screen = tab.inner_text("header")
    assert "A short soak" in first_screen and "Retest" in first_screen and "soak.drift" not in first_screen
    assert "nvlink.link-state" in tab.inner_text('[id="limit-nvlink.link-rate"]')
    assert tab.locator('[id="limit-scale-out.alltoall"] td').nth(4).inner_text().endswith("GB/s")
    table = tab.locator("#scale-out h4:text-is('links.bandwidth') + div").inner_text()
    assert "Gb/s" in table and "nearest the limit: r01-t0" in table
    chart = tab.locator("#scale-out figure", has_text="links.bandwidth").text_content()
    assert "Gb/s" in chart and "GB/s" not in chart and "slowest" in chart
    assert "No floor" not in tab.locator("#mixed figure", has_text="all-gather").first.text_content()
    assert "scale-up.all-reduce" in tab.locator(".own-figures").first.inner_text()


@pytest.fixture(scope="module")
def noisy_soak(tmp_path_factory):
    plan = small_plan(
        1, checks=(*ALWAYS, *TESTS, "soak.load", "soak.drift"), simulator={"noise": 0.02, "soak_hours": 3}
    )
    results, path = judge(collect(plan)), tmp_path_factory.mktemp("soak") / "report.html"
    path.write_text(page.render(results, {}))
    return results, path


def test_a_limit_that_noise_has_widened_shows_both_values(tab, noisy_soak):
    results, path = noisy_soak
    applied = max(finding.limit for finding in results.findings if finding.check == "soak.drift")
    link = visit(tab, path).locator('a[href="#limit-soak.drift"]').first
    assert applied > 4 and f"{applied:g}" in link.locator("xpath=ancestor::tr").text_content()
    cells = tab.locator('[id="limit-soak.drift"] td').all_inner_texts()
    assert (cells[1], cells[4].rstrip(" %").rpartition(" ")[2]) == ("at most 2.5", f"{applied:g}")


@pytest.fixture(scope="module")
def worsening(tmp_path_factory):
    """The last of four nightly runs, between which one port's raw BER climbs."""
    life, usual = SiteLife(tmp_path_factory.mktemp("nights"), 1), SimulatedLauncher._run
    for rate in ("4E-9", "2E-8", "9E-8", "6E-7"):

        def run(launcher, step, trays, srun, rate=rate):
            output, seconds = usual(launcher, step, trays, srun)
            return swap("4E-9", rate, 1)(output) if trays == ("r01-t02",) else output, seconds

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(SimulatedLauncher, "_run", run)
            last = life.night("--phase", "links")
    return last


def test_a_port_that_worsens_from_night_to_night_is_on_the_page_before_it_fails(tab, worsening):
    item = visit(tab, worsening / "report.html").locator(".item", has_text="r01-t02/nic0").first.inner_text()
    assert "has risen in 3 nightly runs in a row: 4e-09 to 2e-08 to 9e-08 to 6e-07" in item
    assert "new: r01-t02/nic0" in visit(tab, worsening.parent / "index.html").locator(".runs li").first.inner_text()


def test_a_bad_nightly_run_shows_its_baseline_a_first_step_and_the_lost_serial(tab, home):
    text = visit(tab, home / "runs/bad/report.html").inner_text("main")
    [serial] = [each.serial for each in results_in(home, "good").assets if each.where == "r02-t02/gpu1"]
    assert f"last known serial {serial}" in text
    assert "First compare its GPUs' clocks" in text and "Undo or accept" not in text
    plot = tab.locator("figure", has_text="r01: scale-up.all-reduce")
    assert plot.locator(".baseline").count() == 1 and "signed acceptance" in plot.inner_text()
    assert tab.locator(".lane .marked").count() and tab.locator(".lane .t0").count()
    assert results_in(home, "bad").changes.nights[-1].usable_trays == 3


def test_the_index_the_status_and_the_reports_lead_to_each_other(tab, home):
    visit(tab, home / "runs/bad/report.html").click("text=All runs")
    newest = visit(tab, home / "runs/index.html").locator(".runs li").first
    assert "rejected" in newest.inner_text() and "new: r01" in newest.inner_text()
    badge = newest.locator(".s").bounding_box()
    assert badge["x"] + badge["width"] < tab.viewport_size["width"]
    tab.locator(".runs li", has_text=", signed").locator("a").click()
    assert "engineer@example.com" in tab.inner_text("#signed")
    assert "Site status" not in tab.inner_text("nav")
    visit(tab, home / "runs/bad/report.html").click("text=Site status")
    assert tab.url == (home / "runs/status.html").as_uri()
    lapsed = visit(tab, home / "runs/status.html").locator(".lapsed").first.inner_text()
    for words in ("engineer@example.com", "Failing since\n2027-01-04", "retest RUNS/fixed"):
        assert words in lapsed
    assert "as of 2027-01-04" in tab.inner_text("main") and "when accepted" in tab.inner_text("main")
    assert "All runs" not in visit(tab, home / "certificate/report.html").inner_text("body")


@pytest.mark.parametrize("path", ["runs/first/progress.html", "runs/status.html", "certificate/report.html"])
def test_no_cell_of_a_table_of_racks_or_faults_is_out_of_view(tab, home, path):
    cells = visit(tab, home / path).locator("table.stack td").all()
    assert max(box["x"] + box["width"] for box in (cell.bounding_box() for cell in cells)) <= tab.viewport_size["width"]
    assert ("A short soak" in tab.inner_text("main")) == ("progress" not in path)


def summary_of(home, run, part, *flags):
    rackcheck("report", home / "runs" / run, "--bundle", part, *flags, "--out", home / "case.tar.gz")
    with tarfile.open(home / "case.tar.gz") as archive:
        [name] = [name for name in archive.getnames() if name.endswith("summary.txt")]
        return io.TextIOWrapper(archive.extractfile(name)).read()


def test_a_case_has_the_transceiver_the_counters_and_the_parts_history(home):
    optic = summary_of(home, "first", "r01-t02/nic1", "--site", home / "site.toml")
    for words in ("transceiver: serial S", " before, ", "Far end: leaf-r01-1", "Rail has bit errors;", "r01/mlxlink.1"):
        assert words in optic
    assert (
        "last known serial"
        in summary_of(home, "bad", "r02-t02/gpu1", "--site", home / "site.toml").partition("History")[2]
    )


def test_a_check_that_measured_something_is_not_listed_as_wholly_untested(faulty, runbooks):
    measured = {finding.check for finding in faulty.findings if finding.value is not None}
    assert not measured & {what for gap in faulty.not_tested for what in gap.what.split(", ")}
    assert "All runs" not in page.render(faulty, runbooks)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """A rack with a cabling plan and a waived NIC, whose link fails twice before its repair; and the certificate."""
    folder = tmp_path_factory.mktemp("chain")
    rows = [f"r01-t{tray:02},mlx5_{rail},leaf-r01-{rail},{tray}" for tray in range(1, 5) for rail in range(4)]
    (folder / "cables.csv").write_text("\n".join(["A-Node Name,A-Port,Z-Node Name,Z-Port", *rows]))
    life = SiteLife(folder, 1, fabric={"cabling_plan": "cables.csv"}, skip={"compute": "time", "scale-out": "time"})
    slow, down = "nic-slow:r01-t02/nic1:0.15", "nvlink-down:r01-t03/gpu2/link11"
    first = life.now(slow, down).run(code=1)
    life.waive(first, "r01-t02/nic1")
    second = life.retest(first, code=1)
    last = life.now(slow).retest(second, "--repair", "r01-t03=reseat")
    life.signers.sign(last)
    return last, life.certify()


def test_a_chain_of_retests_keeps_its_failures_waiver_and_cables_in_view(tab, chain):
    last, certificate = chain
    for path in (last / "report.html", certificate / "report.html"):
        earlier = "".join(visit(tab, path).locator("#earlier + div, #earlier + div + details").all_inner_texts())
        assert "and 1 run before it" in earlier and "a reseat repair of r01-t03 was stated" in earlier
        assert "agreed" in tab.locator("#waivers ~ article").first.inner_text()
    assert "leaf-r01-0" in visit(tab, last / "report.html").locator("#cables ~ *:has(table)").first.text_content()
