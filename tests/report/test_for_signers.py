"""The pages that a customer signs and a manager reads, as the commands leave them, on a phone, a desktop and paper."""

import json
import re
import subprocess
import tarfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest

import rackcheck as api
from rackcheck.model.progress import Fault, RackProgress, RunProgress, RunState
from rackcheck.report.html import page, pages
from rackcheck.report.rack_sheet import sheet_of
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.pages import write_pages
from rackcheck.workflows.sign import certificate
from tests.report.samples import SIGNER, replicated, waived
from tests.report.test_repair_pages import visit
from tests.support.cli import rackcheck
from tests.support.programs import require
from tests.support.site_life import SiteLife

HOT, SUPPLY = "r01-t02/gpu1", "r02-ps1/psu3"
ROLES = ("engineer", "customer")


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    """Two deliveries. In the first a GPU throttles and is replaced, and a supply is waived."""
    life = SiteLife(tmp_path_factory.mktemp("site"), 3, bmcs=True, signoff={"roles": list(ROLES)})
    soak, life.pages = {"soak_hours": 1}, {}
    life.first = life.now(f"thermal:{HOT}@0.5", "psu-dead:r02", simulator=soak).run("--rack", "r[01-02]", code=1)
    life.first_said, life.pages["rejected"] = life.said.stdout, (life.runs / "status.html").read_text()
    life.fixed = life.now("psu-dead:r02", simulator=soak | {"replaced": ["r01-t02"]}).retest(life.first, code=1)
    life.waive(life.fixed, SUPPLY)
    life.pages["waived"] = (life.runs / "status.html").read_text()
    life.third = life.run("--rack", "r03")
    life.third_said = life.said.stdout
    life.fabric = life.run("--phase", "links,scale-out,training")
    for run in (life.fixed, life.third, life.fabric):
        for role in ROLES:
            life.signers.sign(run, role)
    life.pages["signed"] = (life.runs / "status.html").read_text()
    life.certificate = life.certify()
    life.signers.sign(life.certificate)
    return life


def sheets_of_paper(tab, paper):
    text = subprocess.run(
        [require("pdftotext"), "-", "-"], input=tab.pdf(format=paper), capture_output=True, check=True
    )
    return text.stdout.decode().split("\f")[:-1]


def files_linked_from(path):
    links = (
        unquote(link).partition("#")[0] for link in set(re.findall(r'<a [^>]*href="([^"#][^"]*)"', path.read_text()))
    )
    return {(path.parent / link).resolve() for link in links}


def test_a_racks_page_has_each_figure_with_its_limit_the_fleet_and_what_is_published(tab, life):
    rackcheck("report", life.fixed, "--rack", "r01", "--out", life.folder / "r01.html")
    sheet = visit(tab, life.folder / "r01.html").locator("main > :first-child")
    results = RunFolder(life.fixed).results()
    [measured] = [f.value for f in results.figures if (f.name, f.where) == ("scale-up.all-reduce", "r01")]
    cells = sheet.locator("tr", has_text="all_reduce, busbw").locator("td").all_text_contents()
    assert [cell.strip() for cell in cells[1:3]] == [f"{round(measured, 1):g} GB/s", "at least 830"]
    assert "of 2" in cells[3] and cells[4].startswith("881 to 932")
    assert [each.partition(":")[0].strip() for each in sheet.locator(".group").all_inner_texts()][:3] == [
        "Scale-up",
        "Scale-out",
        "Training",
    ]
    [tray] = [asset.serial for asset in results.assets if asset.where == "r01-t02/tray"]
    for words in (tray, "with a fault, then", "customer@example.com", "Oracle", HOT):
        assert words in sheet.inner_text()
    hours = [RunFolder(run).results().soak[0].hours for run in (life.first, life.fixed)]
    assert [each.hours for each in results.racks["r01"].soaks] == hours


def headline(results, rack, title):
    return next(each for each in sheet_of(results, rack, ()).headlines if each.title.startswith(title))


def test_a_racks_page_has_the_figures_that_judged_it_and_not_its_partners(tmp_path):
    life = SiteLife(tmp_path, 3).now("nic-slow:r03-t01/nic1", "hbm-slow:r02-t03/gpu2:0.1")
    results = RunFolder(life.run("--phase", "compute,links,scale-out", "--keep-going", code=1)).results()
    rails = headline(results, "r01", "all_reduce on the NICs")
    assert (rails.status, rails.partners, rails.value > rails.limit) == ("pass", ("r02",), True)
    assert rails.fleet_median is None
    nic = headline(results, "r03", "One NIC")
    assert (nic.status, nic.limit, 350 < nic.slowest < 420) == ("fail", 720, True)
    memory = headline(results, "r02", "Memory copy")
    assert (round(memory.slowest / memory.value, 1), memory.within_percent) == (0.9, 2.5)
    carried = headline(replace(results, figures=()), "r01", "all_reduce on the NICs")
    assert (carried.value, carried.partners) == (rails.value, ("r02",))


def test_late_faults_are_plotted_linked_and_sent_to_the_vendor_as_what_they_are(tmp_path):
    faults = ("nic-slow:r01-t02/nic0@0.3", "drive-slow:r02-t01", "gpu-missing:r03-t02/gpu1@0.5")
    life = SiteLife(tmp_path, 3).now(*faults, simulator={"soak_hours": 1}, soak={"max_burning_racks": 1})
    run = life.run(code=1)
    results = RunFolder(run).results()
    [flows] = [each for each in results.soak_series if (each.where, each.title[-15:]) == ("r01", "beside training")]
    assert min(flows.rows["r01-t02/nic0"]) < 420
    ports = [each for each in results.findings if each.cause == "switch-port"]
    assert ports and all("switch-interface" in each.evidence[0] for each in ports)
    trained = [each for each in results.findings if each.check == "soak.training" and each.unit == "%"]
    assert trained and not any("nic-bandwidth" in each.evidence[0] for each in trained)
    view = (run / "report.html").read_text().split('id="tray-r03-t02"')[1].partition("<dl>")[0]
    assert "could not all be read" in view
    rackcheck("report", run, "--bundle", "r02-t01", "--site", life.site, "--out", tmp_path / "case.tar.gz")
    with tarfile.open(tmp_path / "case.tar.gz") as case:
        text = case.extractfile("r02-t01/summary.txt").read().decode()
    assert "its serial is" in text and "r02-t01/gpu" not in text
    assert re.search(r"see commands.txt, r02/soak-\S+-drive-load", text)


def test_a_contracts_limit_does_not_replace_what_is_published(tmp_path):
    life = SiteLife(tmp_path, 1)
    with (tmp_path / "small.toml").open("a") as criteria:
        criteria.write('\n[limits."scale-up.all-reduce"]\nfail = 777\nsource = "Contract 4.2"\nbasis = "contract"\n')
    results = RunFolder(life.run("--phase", "scale-up")).results()
    row = sheet_of(results, "r01", ()).headlines[0]
    assert (row.limit, row.basis, row.published.low, row.fleet_median) == (777, "contract", 881, None)


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_full_racks_page_is_one_sheet_and_a_certificate_of_8_racks_at_most_12(show, life, faulty, runbooks, paper):
    results = waived(faulty)
    results = replace(
        results, waivers=tuple(replace(results.waivers[0], reason="A spare is due. " * 20) for _ in range(9))
    )
    signers = [SIGNER, replace(SIGNER, role="engineer"), replace(SIGNER, role="vendor")]
    tab = show(page.render(results, runbooks, signers, rack="r02"))
    [sheet] = sheets_of_paper(tab, paper)
    assert "r02-t18" in sheet and "Not examined" in sheet
    tab.check("#print-all")
    assert len(sheets_of_paper(tab, paper)) > 1
    status, full = certificate.stored_status(life.certificate), sheet_of(faulty, "r01", signers)
    names = [f"r{number:02}" for number in range(1, 9)]
    status = replace(
        status,
        racks=tuple(replace(status.racks[0], name=name) for name in names),
        sheets=tuple(replace(full, rack=name) for name in names),
    )
    sheets = sheets_of_paper(show(pages.render_status(status, signers, certificate=True)), paper)
    assert len(sheets) <= 12 and all("GB/s" in each and "Serials" in each for each in sheets[-8:])


def test_the_certificate_knows_what_its_fabric_run_tested(tab, life):
    text = visit(tab, life.certificate / "signoff/01-engineer.html").inner_text("main")
    assert "the rack was tested alone" in (life.third / "report.html").read_text()
    assert "tested alone" not in text and "training across racks" not in text and "record only" not in text
    assert "the uplinks under hours of load" in text and "Not yet signed by the customer" in text
    alltoall = tab.locator("#sheet-r03 tr", has_text="alltoall on two racks").inner_text()
    assert "GB/s" in alltoall and "with r0" in alltoall
    assert "level with their peers" in text and "Below peers" not in text


def test_every_link_of_a_certificate_and_of_its_runs_leads_to_a_file_inside_it(life):
    for path in life.certificate.rglob("*.html"):
        for target in files_linked_from(path):
            assert target.exists() and target.is_relative_to(life.certificate), (path, target)


def test_a_signed_report_says_what_was_waived_and_why_and_who_has_yet_to_sign(tab, life):
    visit(tab, life.fixed / "report.html").click("text=the signed copy")
    assert tab.url == (life.fixed / "signoff/01-engineer.html").as_uri()
    for words in (f"Waived: {SUPPLY}, Power supply is not working. agreed", "Not yet signed by the customer"):
        box = tab.locator(".marks li", has_text=words).bounding_box()
        assert box["y"] + box["height"] < 2 * tab.viewport_size["height"]
    assert "Not yet signed" not in visit(tab, life.fixed / "signoff/02-customer.html").inner_text("header")


def test_a_signature_that_fails_leaves_no_link_to_a_signed_copy(tmp_path):
    life = SiteLife(tmp_path, 1)
    run = life.run("--phase", "inventory")
    subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", tmp_path / "key"], check=True)
    (tmp_path / "key").unlink()
    rackcheck("sign", run, "--key", tmp_path / "key.pub", "--as", "a@example.com", "--role", "engineer", code=2)
    assert "signoff/01" not in (run / "report.html").read_text()


def test_the_status_page_follows_the_paperwork_and_counts_an_open_fault_once(life):
    assert HOT in life.pages["rejected"] and "earlier failure" not in life.pages["rejected"]
    assert f"Waived: {SUPPLY}" in life.pages["waived"] and "2 earlier failures" in life.pages["waived"]
    assert "can now be made" in life.pages["signed"] and "can now be made" not in life.pages["waived"]


def test_the_summary_counts_each_failure_once_for_the_site_and_each_delivery(tab, life):
    summary = json.loads(rackcheck("status", "--site", life.site, "--summary", "--json").stdout)
    assert summary == life.status()["summary"]
    assert [(each["racks"], each["first_pass_yield"]) for each in summary["deliveries"]] == [
        (["r01", "r02"], 0),
        (["r03"], 1),
    ]
    assert (summary["first_pass_yield"], summary["accepted"]) == (0.3333, 3)
    assert summary["failures_by_part_kind"] == {"gpu": 1, "power-supply": 1}
    held = [rack.held_hours for run in life.runs.glob("run-*") for rack in RunFolder(run).results().racks.values()]
    assert summary["rack_hours"] == pytest.approx(sum(held), abs=0.01)
    assert summary["longest_hours_to_accept"] > summary["deliveries"][1]["median_hours_to_accept"] > 1
    rows = api.failures(life.site)[["part", "code", "rack", "runs", "state"]].values.tolist()
    assert rows == [[HOT, "thermal", "r01", 1, "fixed"], [SUPPLY, "power-supply", "r02", 2, "waived"]]
    assert "33% (1 of 3)" in visit(tab, life.runs / "status.html").inner_text("#summary + div")
    assert "33% (1 of 3)" in rackcheck("status", "--site", life.site, "--summary").stdout


def test_a_fault_is_a_new_failure_only_once_it_was_cleared_or_its_part_replaced(tmp_path):
    life, down, phase = SiteLife(tmp_path, 1), "nvlink-down:r01-t02/gpu1/link3", ("--phase", "nvlink")
    assert len(api.failures(life.site)) == 0 and life.status()["summary"]["first_pass_yield"] is None
    life.now(down).run(*phase, code=1)
    life.run(*phase, code=1)
    life.now().run(*phase)
    life.now(down).run(*phase, code=1)
    assert api.failures(life.site)[["part_kind", "runs", "state"]].values.tolist() == [
        ["nvlink", 2, "fixed"],
        ["nvlink", 1, "open"],
    ]
    assert life.status()["summary"]["first_pass_yield"] == 0


def test_a_card_leads_to_its_trays_soak_with_the_limit_and_the_faults_hour(tab, life):
    card = visit(tab, life.first / "report.html").locator(".item", has_text=HOT).first
    [finding] = [f for f in RunFolder(life.first).results().findings if f.cause == "thermal"]
    assert finding.limit is None and re.search(r"soak-\d+-(burn|training|r01-training)\.1\.out", finding.evidence[0])
    card.locator("text=its parts, readings and soak").click()
    tab.wait_for_selector("#tray-r01-t02", state="visible")
    plot = tab.locator("#tray-r01-t02 figure", has_text="Highest temperature")
    assert "limit 89" in plot.text_content() and f"fault at {finding.soak_hours:.3g} h" in plot.text_content()
    last_heights = [
        float(line.get_attribute("points").split()[-1]) for line in plot.locator("svg[role=img] polyline").all()
    ]
    assert last_heights.index(min(last_heights)) == 1 and len(last_heights) == 4
    view = tab.inner_text("#tray-r01-t02")
    assert "Highest power" in view and "No error counter" in view
    assert "fault at" not in tab.locator("#tray-r02-t01").text_content()
    assert tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]


def test_in_a_large_run_each_tray_has_its_view_in_its_racks_file(tab, life, tmp_path):
    results = replicated(RunFolder(life.first).results(), 10)
    write_pages(tmp_path, results)
    visit(tab, tmp_path / "report.html").locator(".item", has_text="r009-t02/gpu1").locator(
        "text=its parts, readings"
    ).click()
    assert tab.url == (tmp_path / "racks/r009.html").as_uri() + "#tray-r009-t02"
    tab.wait_for_selector("#tray-r009-t02", state="visible")
    assert "fault at" in tab.inner_text("#tray-r009-t02")
    assert len(list((tmp_path / "racks").iterdir())) == 10
    tab.click("#tray-r009-t02 >> text=Item")
    assert "r009-t02/gpu1" in tab.inner_text(":target")


def test_the_words_are_sentences_and_a_soak_proves_nothing_of_a_rack_without_one(life):
    assert "acceptance of 1 GB300 rack, in" in life.third_said
    assert "Not examined" in life.first_said and "r01: tests of the soak phase: " in life.first_said
    assert "This holds for r02. There was no clean soak of r01." in life.first_said
    assert "bay 3" in life.first_said
    assert "A clean soak" not in page.render(RunFolder(life.first).results(), {}, rack="r01")


def test_a_supplys_case_and_a_racks_name_their_serials_and_their_faults(life):
    def summary(part):
        rackcheck("report", life.first, "--bundle", part, "--site", life.site, "--out", life.folder / "case.tar.gz")
        with tarfile.open(life.folder / "case.tar.gz") as case:
            return (
                case.extractfile(next(name for name in case.getnames() if name.endswith("summary.txt"))).read().decode()
            )

    assert re.search(r"the supply with serial \d+", summary(SUPPLY))
    of_the_rack = summary("r01")
    assert re.search(r"chassis serial \d+", of_the_rack) and "Findings\n  fail  soak.thermal" in of_the_rack


def test_a_missing_gpus_case_has_neither_clean_counters_nor_its_successors_serial(tmp_path):
    life, inventory = SiteLife(tmp_path, 1), ("--phase", "inventory,nvlink")
    [old] = [asset.serial for asset in RunFolder(life.run(*inventory)).results().assets if asset.where == HOT]
    lost = life.now(f"gpu-missing:{HOT}").run(*inventory, code=1)
    life.now(simulator={"replaced": ["r01-t02"]}).run(*inventory)
    rackcheck("report", lost, "--bundle", HOT, "--site", life.site, "--out", tmp_path / "case.tar.gz")
    with tarfile.open(tmp_path / "case.tar.gz") as case:
        text = case.extractfile("r01-t02-gpu1/summary.txt").read().decode()
    assert set(re.findall(r"last known serial (\d+)", text)) == {old}
    assert "fitted since this run" in text and "could not be read" in text and "none above zero" not in text


def progress_written(ago, *faults):
    now = datetime.now(UTC)
    racks = (RackProgress("r01", "soak.load", 40, len(faults), 30, 72),)
    keys = {
        "run": "a",
        "site": "test",
        "profile": "acceptance",
        "simulated": False,
        "started": now - timedelta(hours=30),
    }
    return RunProgress(**keys, state=RunState.RUNNING, clock=now, written=now - ago, racks=racks, faults=faults)


def test_the_progress_page_itself_shows_that_it_is_stale_and_has_a_leak_on_its_banner(tab, tmp_path):
    leak = Fault("soak.health", "r01-sw4", "leak", "fail", "wet", ("r01",), datetime.now(UTC), 30)
    seen = {}
    for minutes in (1, 4):
        (tmp_path / "progress.html").write_text(
            pages.render_progress(progress_written(timedelta(minutes=minutes), leak))
        )
        seen[minutes] = visit(tab, tmp_path / "progress.html").inner_text("main")
        assert "COOLANT LEAK at r01-sw4" in tab.inner_text(".verdict.bad:visible")
    assert "RUNNING" in seen[1] and "40 h 00 min" in seen[1] and "STALE" not in seen[1]
    assert "RUNNING" not in seen[4] and "40 h 00 min" not in seen[4] and "STALE" in seen[4]
