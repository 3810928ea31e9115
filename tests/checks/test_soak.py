"""Hours count toward the soak only if the rack was really loaded, and held up."""

import tracemalloc

import pytest

from rackcheck.engine.judge import Contents, judge
from rackcheck.sdk import summaries
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.sites import simulated_site
from rackcheck.tools import burn
from tests.support.simulation import collect, plan_for
from tests.support.tampering import ALWAYS, judged, scaled, swap


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (swap(r'(?s)("name": "(?:diagnostic|targeted_\w+)".*?)"Pass"', r'\1"Skip"'), "no stress test"),
        (swap(r"(rackcheck-sample 2,[^,]*),[^,]*", r"\1, 150.0"), "highest power"),
    ],
)
def test_a_stored_level_3_burn_that_left_a_gpu_idle_is_an_error(edit, words, monkeypatch):
    usual = burn.burn_argv

    def level_3(site, seconds, watts):
        return (*usual(site, seconds, watts)[:5], "dcgmi", "diag", "-r", "3", "-j")

    monkeypatch.setattr(burn, "burn_argv", level_3)
    monkeypatch.setattr("rackcheck.checks.soak.burn._OVERRUN_S", 3600)
    [finding] = [f for f in judged("soak.load", "burn", edit, "r01-t03") if f.status != "skipped"]
    assert (finding.status, finding.where, words in finding.message) == ("error", "r01-t03", True)


def test_collectives_that_are_slow_throughout_the_soak_fail():
    assert "fail" in {finding.status for finding in judged("soak.load", r"soak-\d+-all", scaled(0.5))}


@pytest.mark.parametrize(
    "edit",
    [swap(r"^<4>\[ *", "[99999"), swap(r"^.*NVRM.*\n", ""), swap(r"^<4>\[.*?\] ", "")],
    ids=["wrapped", "cut short", "no times"],
)
def test_a_kernel_log_that_does_not_follow_the_last_cannot_show_that_there_was_no_xid(edit):
    [finding] = judged(("soak.load", "soak.xids"), "kernel-log-after", edit, "r01-t03")
    assert (finding.status, finding.where, "wrapped" in finding.message) == ("error", "r01-t03", True)


def test_a_long_soak_keeps_little_of_each_cycle(monkeypatch):
    monkeypatch.setattr(summaries, "MEMORY_BYTES", 0)

    def kept(hours):
        plan = plan_for(simulated_site(1).replace("seed", f"soak_hours = {hours}\nseed"), (*ALWAYS, "soak.load"))
        collected = collect(plan).evidence
        evidence = Evidence(collected.source, collected.records.values(), collected.visits)
        tracemalloc.start()
        [trace] = judge(Contents(plan, evidence)).soak
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size, len(trace.points)

    (short, few), (long, many) = kept(1), kept(4)
    assert (long - short) / (many - few) < 10_000
