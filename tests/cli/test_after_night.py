import socket

import pytest
from junitparser import JUnitXml
from prometheus_client.parser import text_string_to_metric_families

from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.run import webhook
from tests.support.cli import rackcheck
from tests.support.sites import write_small_site
from tests.support.webhook import SECRET, webhook_server

FAULT = "nvlink-down:r01-t02/gpu2/link11"
HOOK = {"webhook_variable": "HOOK"}


@pytest.fixture
def night(tmp_path):
    """Runs one, and gives the finished command and its folder."""

    def run(settings, *faults, day=None):
        start = {"start": f"2027-01-{day:02}T02:00:00Z"} if day else {}
        site = write_small_site(tmp_path, 1, *faults, nightly=settings, simulator=start)
        before = set(tmp_path.glob("runs/*/plan.json"))
        done = rackcheck("run", "--site", site, "--profile", "nightly", code=1 if faults else 0)
        [made] = set(tmp_path.glob("runs/*/plan.json")) - before
        return done, made.parent

    return run


@pytest.fixture
def hook(monkeypatch):
    with webhook_server(monkeypatch) as server:
        yield server


def assert_secret_kept(tmp_path, said):
    assert SECRET not in said
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_files_are_written_beside_the_site_file(night, tmp_path):
    _, folder = night({"junit": "out/j.xml", "prometheus": "out/r.prom"}, FAULT)
    assert JUnitXml.fromfile(str(folder / "junit.xml")).failures
    assert (tmp_path / "out/j.xml").read_text() == (folder / "junit.xml").read_text()
    families = {each.name: each for each in text_string_to_metric_families((tmp_path / "out/r.prom").read_text())}
    assert families["rackcheck_usable_trays"].samples[0].value == 3
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["j.xml", "r.prom"]
    assert folder.name in (tmp_path / "runs/index.html").read_text()
    assert not (tmp_path / "runs/deliveries.log").exists()


def test_a_failed_delivery_stops_no_other(night, tmp_path):
    done, folder = night({"junit": "site.toml/j.xml", "prometheus": "r.prom"})
    assert "nightly.junit failed" in done.stderr
    assert f"{folder.name} nightly.junit failed" in (tmp_path / "runs/deliveries.log").read_text()
    assert (tmp_path / "r.prom").exists()


def test_the_webhook_hears_each_change_once(night, hook):
    night(HOOK)
    assert hook.heard == []
    _, folder = night(HOOK, FAULT)
    rackcheck("resume", folder, code=1)
    night(HOOK, FAULT)
    night(HOOK)
    rackcheck("resume", folder, code=1)
    broken, fixed = hook.heard
    assert "rejected (was passed)\nNew:\n• r01-t02/gpu2/link11" in broken
    assert "passed (was rejected)\nFixed:\n• r01-t02/gpu2/link11" in fixed


@pytest.mark.parametrize("trouble", [500, 302, "unset", "no scheme", "a space", "refused", "silent"])
def test_a_change_that_was_not_delivered_is_sent_later(night, hook, tmp_path, monkeypatch, trouble):
    with socket.socket() as deaf, monkeypatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        if trouble == "silent":
            deaf.listen()
            patch.setattr(webhook, "TIMEOUT_S", 0.1)
        dead = f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}"
        urls = {"unset": "", "no scheme": SECRET, "a space": f"{hook.url} x", "refused": dead, "silent": dead}
        patch.setenv("HOOK", urls.get(trouble, hook.url))
        patch.setattr(hook, "status", 200 if trouble in urls else trouble)
        first, _ = night(HOOK, FAULT)
    assert hook.heard == []
    assert "The change is kept" in (tmp_path / "runs/deliveries.log").read_text()
    second, _ = night(HOOK, FAULT)
    [message] = hook.heard
    assert "New:\n• r01-t02/gpu2/link11" in message
    assert_secret_kept(tmp_path, first.stdout + first.stderr + second.stdout + second.stderr)


def test_pruning_spares_recent_nights_and_baselines(night, tmp_path):
    _, baseline = night({}, day=1)
    _, old = night({}, FAULT, day=2)
    _, recent = night({}, FAULT, day=8)
    assert old.exists()
    _, tonight = night({"keep_days": 5}, FAULT, day=10)
    assert baseline.name in RunFolder(tonight).plan().earlier.sources
    assert [each.exists() for each in (baseline, old, recent, tonight)] == [True, False, True, True]
    assert old.name not in (tmp_path / "runs/index.html").read_text()
