"""Which evidence, limit and words a page shows for a finding."""

import json
import re
from dataclasses import replace

import pytest

from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.engine.judge import judge
from rackcheck.model import coverage
from rackcheck.model.artifacts import Untested
from rackcheck.model.limit_uses import USES, Side
from rackcheck.model.plan import is_skipped
from rackcheck.report.html import page, pages
from rackcheck.report.scores import scores_among
from rackcheck.store.criteria_file import GENERATIONS, shipped_criteria
from rackcheck.workflows.run.plan import summary_of
from tests.support.cli import rackcheck
from tests.support.simulation import collect, punch_list, small_plan, small_run
from tests.support.site_life import SiteLife


@pytest.fixture(scope="module")
def plan():
    return small_plan(4, per_unit=2, bmcs=True, simulator={"soak_hours": 0.5})


@pytest.fixture(scope="module")
def results(plan):
    return judge(collect(plan))


def step_of(finding):
    return finding.evidence[0].rpartition("/")[2]


def test_a_figures_first_evidence_is_the_load_that_measured_it(results):
    loads = {path: step for step in results.steps for path in step.evidence}
    figures = [f for f in results.findings if f.path and f.value is not None]
    assert {"fabric", "r01", "r01+r02"} <= {f.where for f in figures}
    for finding in figures:
        assert re.search(r"_perf|nvbandwidth|ib_write_bw|rackcheck-training", loads[finding.evidence[0]].launched), (
            finding
        )
    shown = {f.check: step_of(f) for f in results.findings if f.racks == ("r01",) and f.evidence}
    due = {
        "soak.thermal": "-burn.",
        "soak.nics": "nic-bandwidth-soak",
        "soak.drives": "drive-load",
        "soak.xids": "kernel-log-after-soak",
    }
    assert {check: word for check, word in due.items() if word not in shown[check]} == {}


def test_the_link_that_a_page_shows_is_to_the_output_and_not_to_the_error_stream(tmp_path):
    html = (SiteLife(tmp_path, 2).run("--phase", "links,scale-out") / "report.html").read_text()
    shown = re.findall(r'<td class="screen"><a href="(evidence/(?!slurm)[^"]*)"', html)
    assert len(shown) > 20 and not [path for path in shown if path.endswith(".err.gz")]


def test_a_soaks_errors_link_to_the_reading_that_showed_them_and_are_drawn_from_their_hour():
    results = small_run(1, "nvlink-errors:r01-t02/gpu1/link3@0.5", simulator={"soak_hours": 2})
    [finding] = [f for f in results.findings if f.check == "soak.error-growth" and f.status == "fail"]
    assert re.match(r"nvlink-errors-soak-\d", step_of(finding))
    [errors] = [each for each in results.soak_series if each.unit == "errors"]
    assert list(errors.rows) == ["r01-t02/gpu1"] and errors.hours[1] == finding.soak_hours
    assert errors.rows["r01-t02/gpu1"][0] == 0 < errors.rows["r01-t02/gpu1"][1]
    assert page.render(results, {}).count("<figcaption>Errors so far") == 1


def test_a_leak_in_the_soak_is_one_card():
    results = small_run(1, "leak:r01-sw4@0.3", bmcs=True, simulator={"soak_hours": 1})
    assert punch_list(results) == [("r01-sw4", "leak")]


def test_a_nic_is_only_ever_in_gigabits():
    results = small_run(3, "nic-slow:r01-t02/nic1:0.08", phases=["links"])
    html = re.sub(r"<style>.*</style>|<h2 id=\"criteria\">.*", "", page.render(results, {}), flags=re.S)
    assert "Gb/s" in html and not re.findall(r"links\.bandwidth[^<]*GB/s", html)


def test_scores_from_other_tests_are_not_set_beside_the_rest(results):
    racks = list(results.racks.values())
    alone = replace(racks[0], scale_out_tests=("links.bandwidth",), scale_out_score=106.4)
    assert scores_among(alone, [alone, *racks]) == (f"{alone.scale_up_score:.1f}", "(106.4 on other tests)")
    assert scores_among(racks[1], [alone, *racks])[1] == f"{racks[1].scale_out_score:.1f}"


def test_a_gap_that_each_rack_has_with_its_own_numbers_is_one_entry(results):
    gaps = [Untested("whole-rack load tests", f"r0{n}-t0{n} busy; {n}.5 days ago", (f"r0{n}",)) for n in (1, 2, 3)]
    gaps += [
        Untested(f"a GPU 9% behind in compute.gemm-{kind}", "noise", (rack,))
        for kind, rack in (("bf16", "r01"), ("fp8", "r02"))
    ]
    first, *others = coverage.of_run(replace(results, not_tested=tuple(gaps)))[: -len(coverage.BEYOND)]
    assert (first.racks, len(first.alike), len(others)) == (("r01", "r02", "r03"), 2, 2)
    assert "r03-t03 busy; 3.5 days ago" in first.alike[1]


def test_an_earlier_failure_is_in_full_only_in_the_run_that_clears_it_and_has_no_healthy_serials(tmp_path):
    life, inventory = SiteLife(tmp_path, 1), ("--phase", "inventory")
    life.now("nvme-failing:r01-t02").run(*inventory, code=1)
    cleared = (
        (life.now().run(*inventory) / "report.html").read_text().partition('<h2 id="earlier">')[2].partition("<h2")[0]
    )
    assert "<dt>Found" in cleared and cleared.count("serial") == 1 and "Since then" in life.said.stdout
    later = (life.run(*inventory) / "report.html").read_text().partition('<h2 id="earlier">')[2].partition("<h2")[0]
    assert "<dt>Found" not in later and "r01-t02" in later and "Since then" not in life.said.stdout


def test_the_status_neither_heads_a_healthy_rack_slow_nor_denies_a_runs_verdict_on_the_fabric(tmp_path):
    life = SiteLife(tmp_path, 2)
    run = life.now("thermal:r02-t01/gpu0").run(code=1)
    assert json.loads((run / "results.json").read_text())["fabric"]["verdict"] == "accepted"
    life.signers.sign(run)
    assert life.status()["fabrics"][-1]["stage"] == "accepted"
    life.certify(code=1)
    life.now(env={"NCCL_MIN_CTAS": "32"}).run("--rack", "r02")
    said = rackcheck("status", "--site", life.site).stdout
    assert "Not compared" in said and "Slow" not in said and "Behind" not in said


def test_every_shipped_limit_has_a_side_and_a_check():
    assert set(USES) == {name for generation in GENERATIONS for name in shipped_criteria(generation).limits}
    for name, use in USES.items():
        assert all(any(is_skipped([pattern], check) for check in BUILT_IN.checks) for pattern in use.checks), name


def test_the_test_plan_has_each_limit_that_a_run_applies_with_its_check_and_on_the_right_side(plan, results):
    by_check = summary_of(plan).limits_by_check
    assert {finding.check for finding in results.findings} <= by_check.keys()
    for finding in (each for each in results.findings if each.criterion and each.status == "pass"):
        if finding.check != "compute.rack-peers":
            assert finding.criterion in by_check[finding.check]
        if finding.limit is not None and finding.value != finding.limit:
            assert USES[finding.criterion].side is (Side.AT_LEAST if finding.value > finding.limit else Side.AT_MOST)


def test_the_test_plan_leaves_out_what_the_site_will_not_run_and_says_what_is_not_examined(show):
    plan = small_plan(1)
    tab = show(pages.render_plan(plan, summary_of(plan)))
    power = tab.inner_text('[id="check-soak.power"]')
    assert "at least 500 W" in power and "A setting: A GPU counts as loaded from" in power
    assert "at most 89 C" in tab.inner_text('[id="check-soak.thermal"]')
    listed = tab.locator(".plan td:first-child").all_inner_texts()
    assert not [name for name in listed if "bmc" in name or name in ("scale-out.alltoall", "scale-up.rack-peers")]
    for words in ("lists no BMCs", "tested alone", "FP4"):
        assert words in tab.inner_text("#not-examined + ul")
    tab.set_viewport_size({"width": 390, "height": 844})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
