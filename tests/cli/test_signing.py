"""Waivers, signatures and every kind of tampering, with real keys."""

import json
import os
import shutil
import subprocess

import pytest

from rackcheck.store import seal
from rackcheck.workflows.sign import signatures as signing
from rackcheck.workflows.sign import verify
from tests.support.cli import findings_of, rackcheck, results_of
from tests.support.programs import require
from tests.support.simulation import small_criteria
from tests.support.sites import Signers, write_small_site
from tests.support.sshd import make_key, wait_until

WAIVER = ("--reason", "cables are moved next week", "--approver", "the customer", "--expires", "2099-01-01")


@pytest.fixture(scope="module")
def signers(tmp_path_factory):
    return Signers(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def made(tmp_path_factory, signers):
    """A rejected run, and a copy of it that was waived and then signed twice."""
    folder = tmp_path_factory.mktemp("runs")
    rackcheck(
        "run", "--site", write_small_site(folder, 1, "rail-crossed:r01-t02"), "--out", folder / "rejected", code=1
    )
    shutil.copytree(folder / "rejected", folder / "signed")
    rackcheck("waive", folder / "signed", "--part", "r01-t02", *WAIVER)
    signers.sign(folder / "signed", "engineer")
    signers.sign(folder / "signed", "customer")
    return folder


@pytest.fixture
def signed(made, tmp_path):
    return shutil.copytree(made / "signed", tmp_path / "moved elsewhere")


@pytest.fixture
def rejected(made, tmp_path):
    return shutil.copytree(made / "rejected", tmp_path / "run")


def test_a_moved_copy_verifies_with_rackcheck(signed, signers):
    said = signers.verify(signed)
    assert said.count("Good signature") == 2
    assert "accepted-with-waivers (SIMULATED)" in said
    statement = json.loads((signed / "signoff/02-customer.json").read_text())
    assert (statement["verdict"], statement["simulated"]) == ("accepted-with-waivers", True)
    assert statement["criteria_sha256"] == results_of(signed)["criteria_digest"]
    assert "scale-out.rail-split" in statement["signer"]["accepted_provisional"]
    page = (signed / "signoff/02-customer.html").read_text()
    assert "engineer@example.com" in page
    assert "customer@example.com" in page


def test_it_verifies_with_only_sha256sum_and_ssh_keygen(signed, signers):
    script = """
        sha256sum --check --quiet SHA256SUMS
        for role in 01-engineer 02-customer; do
          ssh-keygen -Y verify -n rackcheck -f "$1" -I "${role#*-}@example.com" \\
            -s signoff/$role.json.sig < signoff/$role.json
          for file in SHA256SUMS signoff/$role.html; do
            grep -q "$(sha256sum < $file | cut -c1-64)" signoff/$role.json
          done
        done"""
    assert subprocess.run(["sh", "-ec", script, "sh", signers.allowed], cwd=signed, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "name",
    [
        "evidence/r01/nvlink-status.1.out.gz",
        "evidence/r01/nvlink-status.1.json",
        "site.toml",
        "criteria.toml",
        "plan.json",
        "waivers.json",
        "results.json",
        "report.html",
        "SHA256SUMS",
        "signoff/01-engineer.html",
        "signoff/01-engineer.json",
        "signoff/01-engineer.json.sig",
        "signoff/02-customer.html",
        "signoff/02-customer.json",
    ],
)
@pytest.mark.parametrize("how", ["changed", "removed"])
def test_any_change_or_removal_is_named(signed, signers, name, how):
    path = signed / name
    path.write_bytes(path.read_bytes() + b" ") if how == "changed" else path.unlink()
    assert any(name in fault for fault in signing.verify(signed, signers.allowed).tampering)


@pytest.mark.parametrize(
    "name",
    ["extra.txt", "evidence/r01/.hidden", "signoff/03-vendor.html", "signoff/02-customer.txt", "signoff/more/file"],
)
def test_an_added_file_is_named(signed, signers, name):
    (signed / name).parent.mkdir(exist_ok=True)
    (signed / name).write_text("x")
    assert signing.verify(signed, signers.allowed).tampering == [f"{name}: added"]


def test_resealing_changed_evidence_does_not_help(signed, signers):
    (signed / "results.json").write_text((signed / "results.json").read_text().replace("waived", "pass"))
    (signed / "SHA256SUMS").write_bytes(seal.sums(signed))
    assert "SHA256SUMS: changed since engineer@example.com signed" in signers.verify(signed, code=1)


def test_an_earlier_signature_cannot_be_taken_away(signed, signers):
    for path in signed.glob("signoff/01-*"):
        path.unlink()
    assert "signoff/01-engineer.json: removed" in signers.verify(signed, code=1)


def test_an_unknown_signer_fails(signed, signers, tmp_path):
    rackcheck(
        "sign",
        signed,
        "--key",
        make_key(tmp_path / "key"),
        "--as",
        "customer@example.com",
        "--role",
        "vendor",
        "--accept-provisional",
    )
    assert "03-vendor.json: unknown signer" in signers.verify(signed, code=1)


def test_a_different_judgement_is_told_apart_from_tampering(rejected, signers, monkeypatch):
    forged = results_of(rejected) | {"verdict": "accepted"}
    (rejected / "results.json").write_text(json.dumps(forged))
    assert "not those of its evidence" in signers.sign(rejected, code=2).stderr
    with monkeypatch.context() as forger:
        forger.setattr(verify, "_differences", lambda *_: [])
        signing.sign(rejected, signers.keys["engineer"], "engineer@example.com", "engineer", accept_provisional=True)
    said = signers.verify(rejected, code=1)
    assert "the seal and the signatures hold" in said
    assert "judged now: the verdict is rejected" in said


def test_a_rejected_run_is_signed_only_as_a_record(rejected, signers):
    assert "a record, not an acceptance" in signers.sign(rejected, flags=()).stdout
    assert "record only" in signers.verify(rejected)


def test_provisional_limits_must_be_accepted_and_a_refusal_seals_nothing(rejected, signers):
    rackcheck("waive", rejected, "--part", "r01-t02", *WAIVER)
    assert "--accept-provisional" in signers.sign(rejected, flags=(), code=2).stderr
    rackcheck("sign", rejected, "--key", signers.allowed, "--as", "x", "--role", "y", "--accept-provisional", code=2)
    assert "nothing here has been signed" in signers.verify(rejected, code=1)


def test_a_key_in_an_agent_signs(rejected, signers, tmp_path_factory):
    socket = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen([require("ssh-agent"), "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(socket.exists)
            env = os.environ | {"SSH_AUTH_SOCK": str(socket)}
            subprocess.run(["ssh-add", "-q", signers.keys["customer"]], env=env, check=True)
            public = shutil.copy(f"{signers.keys['customer']}.pub", socket.parent)
            rackcheck("sign", rejected, "--key", public, "--as", "customer@example.com", "--role", "customer", env=env)
        finally:
            agent.terminate()
    assert "Good signature" in signers.verify(rejected)


def test_no_command_changes_a_signed_run(signed, signers, tmp_path):
    rackcheck("waive", signed, "--part", "r01-t02", *WAIVER, code=2)
    rackcheck("resume", signed, code=2)
    rackcheck("score", signed, "--out", signed / "inside", code=2)
    rackcheck("report", signed)
    (tmp_path / "strict.toml").write_text(
        small_criteria() + '[limits."scale-up.all-reduce"]\nfail = 990\nsource = "contract"\nbasis = "published"'
    )
    rackcheck("score", signed, "--criteria", tmp_path / "strict.toml", "--out", tmp_path / "again", code=1)
    again = results_of(tmp_path / "again")
    assert again["rescored"]["criteria_digest"] == results_of(signed)["criteria_digest"] != again["criteria_digest"]
    assert not (tmp_path / "again/signoff").exists()
    signers.verify(signed)


def test_a_waiver_keeps_the_measurement_in_view_and_cannot_cover_what_was_not_tested(tmp_path):
    run, link = tmp_path / "run", "r01-t02/gpu2/link11"
    rackcheck("run", "--site", write_small_site(tmp_path, 1, f"nvlink-down:{link}"), "--out", run, code=1)
    assert (
        "cannot make it count as tested"
        in rackcheck("waive", run, "--part", "r01", "--check", "soak.load", *WAIVER, code=2).stderr
    )
    assert "already passed" in rackcheck("waive", run, "--part", link, *WAIVER[:-1], "2020-01-01", code=2).stderr
    assert "rackcheck resume" in rackcheck("waive", run, "--part", link, *WAIVER).stdout
    results = results_of(run)
    [waived] = findings_of(results, check="nvlink.link-state", where=link)
    assert (results["verdict"], waived["status"], waived["value"]) == ("incomplete", "waived", 0)
    # A waiver closes no gate. What the dead link then costs is a new finding, which it does not cover.
    rackcheck("resume", run, code=1)
    assert findings_of(results_of(run), check="scale-up.pair-one-way", where="r01-t02/gpu2", status="fail")


def test_an_error_is_waived_only_once_its_output_was_read_and_the_waiver_can_be_renewed(tmp_path):
    run, site = tmp_path / "run", write_small_site(tmp_path, 1, tools={"imex_ctl": "sinfo"})
    rackcheck("run", "--site", site, "--phase", "inventory", "--out", run, code=3)
    assert "--output-read" in rackcheck("waive", run, "--part", "r01", *WAIVER, code=2).stderr
    rackcheck("waive", run, "--part", "r01", *WAIVER, "--output-read")
    assert results_of(run)["verdict"] == "passed"
    rackcheck("waive", run, "--part", "r01", *WAIVER[:-1], "2099-01-01")
    assert [waiver["expires"] for waiver in results_of(run)["waivers"]] == ["2099-01-01"]
