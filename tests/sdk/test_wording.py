"""No decision depends on how a message is worded."""

import codecs
import json
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from rackcheck.model.artifacts import Untested
from rackcheck.model.finding import Finding, Status
from rackcheck.model.waiver import Waiver
from rackcheck.sdk.check import Check
from rackcheck.store.migrations.waivers import waivers
from tests.release import stored
from tests.support.cli import findings_of, rackcheck, results_of
from tests.support.sites import Signers, write_small_site

FAULTS = ("nvlink-down:r02-t03/gpu2/link11", "nic-slow:r02-t02/nic1", "rack-slow:r01:0.2")


def _scrambled(text):
    return codecs.encode(text, "rot13")[::-1].translate(str.maketrans("0123456789", "5678901234"))


@contextmanager
def scrambling():
    """Every check words its findings and gaps otherwise, before the engine or any later check sees them."""
    usual = Check.judge

    def judge(check, run, domain):
        for item in usual(check, run, domain):
            if isinstance(item, Finding):
                item = replace(item, message=_scrambled(item.message))
            elif isinstance(item, Untested):
                item = replace(item, what=_scrambled(item.what), reason=_scrambled(item.reason))
            yield item

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Check, "judge", judge)
        yield


@contextmanager
def as_usual():
    yield


def decided(run):
    results = results_of(run)
    return (
        results["verdict"],
        [(f["check"], f["where"], f["status"], f["cause"], f["part"], f["carried"]) for f in results["findings"]],
        [(item["part"], item["code"], item["status"], item["action"]) for item in results["diagnoses"]],
        [(step["key"], step["hosts"]) for step in results["steps"]],
        results["retest"] and results["retest"]["redone"],
    )


def campaign(folder, wording):
    """The waiver is always made in the usual words, as by an earlier rackcheck."""
    folder.mkdir()
    first, second = folder / "runs/first", folder / "runs/second"
    keys = {"simulator": {"start": datetime(2027, 1, 4, tzinfo=UTC)}, "skip": {"links.physical": "No root"}}
    site = write_small_site(folder, 2, *FAULTS, **keys)
    with wording():
        rackcheck("run", "--site", site, "--out", first, code=1)
    story, said = [decided(first)], {each["message"] for each in findings_of(results_of(first), status="fail")}
    rackcheck("waive", first, "--part", "r01", "--reason", "a", "--approver", "b", "--expires", "2099-01-01")
    with wording():
        rackcheck("resume", first, code=1)
        write_small_site(folder, 2, FAULTS[-1], **keys)
        rackcheck("retest", first, "--site", site, "--out", second)
        status = json.loads(rackcheck("status", "--site", site, "--json", code=None).stdout)
    return [*story, decided(first), decided(second), stored.stages(status), len(status["not_tested"])], said


def test_scrambled_messages_give_the_same_statuses_causes_and_next_steps(tmp_path):
    (usual, said), (scrambled, garbled) = campaign(tmp_path / "a", as_usual), campaign(tmp_path / "b", scrambling)
    assert said and said.isdisjoint(garbled)
    assert {"fail", "waived", "skipped"} <= {finding[2] for finding in usual[1][1]}
    assert scrambled == usual


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = stored.FIRST.unpack(tmp_path_factory.mktemp("release"), "hall/runs/waived", "allowed_signers")
    return folder / "hall/runs/waived", "--allowed-signers", folder / "allowed_signers"


def test_a_waived_run_of_the_first_release_verifies_when_messages_are_reworded(released):
    with scrambling():
        assert "accepted-with-waivers" in rackcheck("verify", *released).stdout


def judging_adds(monkeypatch, status):
    """Today's inventory.gpus says one thing more than the one that judged the run."""
    usual = Check.judge

    def judge(check, run, domain):
        yield from usual(check, run, domain)
        yield from [Finding(status, domain.trays[0], "new")] if check.name == "inventory.gpus" else ()

    monkeypatch.setattr(Check, "judge", judge)


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [(Status.WARN, 0, "Note: judged now: inventory.gpus of r01-t01 is warn"), (Status.FAIL, 1, "now: r01 is rejected")],
)
def test_an_earlier_release_s_run_verifies_unless_a_verdict_differs(released, monkeypatch, status, code, said):
    judging_adds(monkeypatch, status)
    assert said in rackcheck("verify", *released, code=code).stdout


def test_this_release_s_run_must_give_the_same_findings(tmp_path, monkeypatch):
    run, signers = tmp_path / "run", Signers(tmp_path)
    rackcheck("run", "--site", write_small_site(tmp_path, 1), "--phase", "inventory", "--out", run)
    signers.sign(run)
    judging_adds(monkeypatch, Status.WARN)
    assert "inventory.gpus of r01-t01 is warn" in signers.verify(run, code=1)


def failure(value=None, unit=None, cause=None, metric="", status=Status.FAIL):
    return Finding(status, "r01", "reworded", value, unit=unit, cause=cause, metric=metric, check="a.check")


COUNTERS = "Replay errors, CRC errors"
HUNG, WRONG = failure(cause="hang"), failure(cause="wrong-values")
BROKEN = failure(cause="not-measured", metric="mlxlink", status=Status.ERROR)
OLD_WAIVERS = {
    "all_reduce on 12 GPUs at 16 GiB is 815.31 GB/s; mean of 2 launches": failure(815.312, "GB/s"),
    "its best from GPU memory with 2 different partners is 708.06 Gb/s": failure(708.06, "Gb/s"),
    "mlx5_0 (0000:03:00.0) is DOWN, Polling": failure(0, "Gb/s", "nic-down"),
    "gained under load: Replay errors 12, CRC errors 1,024": failure(1036, "errors", metric=COUNTERS),
    "the effective BER is 3e-09": failure(3.2e-9, "BER"),
    "Xid 79 on 0008:01:00 under load: GPU has fallen off the bus": failure(cause="xid", metric="Xid 79"),
    "all_reduce: it hung after 1 GiB: no result in 300 s": HUNG,
    "all_reduce: it gave wrong values at 1024 bytes": WRONG,
    "nvbandwidth: a copy did not arrive as sent, in host_to_device_memcpy_ce": WRONG,
    "mlxlink: exit code 1: no such device": BROKEN,
    "0002:03:00.0 runs at 400 of 800 Gb/s; each GPU needs 800": failure(400, "Gb/s", "nic-rate"),
    "gpu-query: exit code 255: Unable to determine the device handle for GPU1": failure(cause="gpu-missing"),
    "ECC is off": failure(cause="ecc-off"),
}
OTHERS = [
    *(failure(value, "GB/s") for value in (815.2, 12, 16, 2)),
    failure(3e-6, "BER"),
    *(failure(count, "errors", metric=COUNTERS) for count in (12, 99999)),
    failure(cause="xid", metric="Xid 74"),
    failure(cause="wrong-path", status=Status.INVALID),
]


@pytest.mark.parametrize("words", OLD_WAIVERS)
def test_a_waiver_of_the_first_release_covers_its_finding_and_no_other(words):
    [waiver] = waivers([Waiver("r01", None, "a", "b", date.max, datetime.now(UTC), (("a.check", "r01", words),))])
    assert {each for each in (*OLD_WAIVERS.values(), *OTHERS) if waiver.excuses(each)} == {OLD_WAIVERS[words]}
    assert not waiver.excuses(replace(OLD_WAIVERS[words], where="r02"))


@pytest.mark.parametrize(
    ("words", "covered"), [("its NVLink domain is 306a84ea-84c2.32766", True), ("it runs at 200G", False)]
)
def test_a_finding_with_no_value_is_not_covered_by_the_waiver_of_a_figure(words, covered):
    [waiver] = waivers([Waiver("r01", None, "a", "b", date.max, datetime.now(UTC), (("a.check", "r01", words),))])
    assert waiver.excuses(failure(cause="wrong-domain")) is covered
