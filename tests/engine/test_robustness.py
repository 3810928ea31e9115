"""Nothing collected is lost, and nothing is passed by accident."""

import gzip
import random
import resource
import shutil
import subprocess
from dataclasses import replace

import pytest

from rackcheck.engine.judge import Contents, judge
from rackcheck.sdk.evidence import Evidence
from rackcheck.sim.sites import simulated_site
from rackcheck.store.memory import MemoryStore
from rackcheck.store.run_folder import RunFolder
from rackcheck.workflows.results import judge_folder
from tests.support.cli import RACKCHECK, rackcheck, results_of
from tests.support.simulation import collect, plan_for
from tests.support.sites import write_small_site
from tests.support.sshd import wait_until

# Each shows in as few steps as a fault can, so that the least is needed to hide it.
FAULTS = [
    "leak:r01-sw2",
    "thermal:r01-t01/gpu1",
    "nvlink-errors:r01-t02/gpu0/link1",
    "wrong-values:r01-t02",
    "version-skew:r01-t02",
]


def small_site(folder, *faults):
    """A rack of three trays that counts as whole, so that a run takes a moment."""
    (folder / "small.toml").write_text(
        'extends = "gb300"\nmethod.repeats = 2\n[shapes.nvl72]\ntrays_per_rack = 3\nfloors_from_trays = 3'
    )
    return f'criteria = "{folder}/small.toml"\n' + simulated_site(1, faults=faults).replace("[01-18]", "[01-03]")


def telling_steps(contents):
    """The steps that the failures rest on."""
    cited = {path for finding in judge(contents).findings if finding.status == "fail" for path in finding.evidence}
    assert cited
    return [key for key, record in contents.evidence.records.items() if cited.intersection(record.files)]


def without(contents, key=None, texts=None):
    store = MemoryStore()
    store.texts = contents.evidence.source.texts | (texts or {})
    records = [record for own, record in contents.evidence.records.items() if own != key]
    return judge(Contents(contents.plan, Evidence(store, records, contents.evidence.visits))).verdict


@pytest.mark.parametrize("fault", FAULTS)
def test_dropping_a_step_never_turns_a_bad_run_good(tmp_path, fault):
    contents = collect(plan_for(small_site(tmp_path, fault)))
    telling = telling_steps(contents)
    others = random.Random(fault).sample(sorted(contents.evidence.records), 10)
    assert not [key for key in (*telling, *others) if not without(contents, key).exit_code]


def test_a_healthy_run_needs_every_one_of_its_measurements(tmp_path):
    contents = collect(plan_for(small_site(tmp_path)))
    assert judge(contents).verdict == "accepted"
    spare = [key for key in contents.evidence.records if not without(contents, key).exit_code]
    # The partition's time limit, the trial of PyTorch and the versions only inform.
    assert spare == ["slurm/partition-1.1", "slurm/config-1.1", "r01/versions.1"]


@pytest.mark.parametrize("fault", FAULTS)
def test_output_that_a_tool_cut_short_never_turns_a_bad_run_good(tmp_path, fault):
    contents, draw = collect(plan_for(small_site(tmp_path, fault))), random.Random(fault)
    texts = contents.evidence.source.texts
    telling = telling_steps(contents)
    for _ in range(10):
        share = draw.random()
        cut = {
            key: {
                host: replace(own, stdout=own.stdout[: int(share * len(own.stdout))])
                for host, own in texts[key].items()
            }
            for key in telling
        }
        assert without(contents, texts=cut).exit_code


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    (folder / "site.toml").write_text(small_site(folder, "version-skew:r01-t02"))
    rackcheck("run", "--site", folder / "site.toml", "--out", folder / "run", code=1)
    return folder / "run"


def test_cutting_any_evidence_file_never_turns_a_bad_run_good(stored, tmp_path):
    run, draw = shutil.copytree(stored, tmp_path / "run"), random.Random(7)
    files = sorted(path for path in (run / "evidence").rglob("*") if path.is_file())
    for path in [*run.glob("evidence/r01/gpu-query.1.*")] * 4 + draw.sample(files, 15):
        whole = path.read_bytes()
        plain = gzip.decompress(whole) if path.suffix == ".gz" and draw.random() < 0.5 else None
        path.write_bytes(
            gzip.compress(plain[: draw.randrange(len(plain))]) if plain else whole[: draw.randrange(len(whole))]
        )
        assert judge_folder(RunFolder(run)).verdict.exit_code
        path.write_bytes(whole)


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda packed: packed[:-4], id="cut in its trailer"),
        pytest.param(lambda packed: packed[:-8] + bytes(4) + packed[-4:], id="another checksum"),
        pytest.param(lambda packed: packed + gzip.compress(b"r01-t01: more\n"), id="added to"),
        pytest.param(lambda packed: gzip.compress(gzip.decompress(packed) + b"\n"), id="longer"),
        pytest.param(gzip.decompress, id="unpacked"),
    ],
)
def test_output_that_is_not_what_was_stored_counts_as_damaged(stored, tmp_path, spoil):
    folder = RunFolder(shutil.copytree(stored, tmp_path / "copy"))
    [record] = (each for each in folder.records() if each.step.key == "r01/gpu-query.1")
    path = folder.path / "evidence/r01/gpu-query.1.out.gz"
    assert {each.exit.ending for each in folder.outputs(record).values()} == {"exited"}
    path.write_bytes(spoil(path.read_bytes()))
    assert {each.exit.ending for each in folder.outputs(record).values()} == {"damaged"}


def test_results_are_a_function_of_the_folder_alone_which_zcat_can_read(stored, tmp_path):
    moved = shutil.copytree(stored, tmp_path / "moved")
    (stored.parent / "small.toml").unlink()
    rackcheck("score", moved, code=1)
    assert (moved / "results.json").read_bytes() == (stored / "results.json").read_bytes()
    lines = subprocess.run(
        ["zcat", moved / "evidence/r01/nvlink-status.1.out.gz"], capture_output=True, text=True
    ).stdout
    assert "r01-t02: \t Link 17: 53.125 GB/s\n" in lines


def decided(run):
    results = results_of(run)
    return results["verdict"], [(item["part"], item["code"]) for item in results["diagnoses"]]


def test_a_run_that_is_killed_again_and_again_ends_like_an_undisturbed_one(tmp_path):
    site, run = (
        write_small_site(tmp_path, 2, "nvlink-errors:r01-t02/gpu0/link1", "tray-slow:r02-t03:0.2"),
        tmp_path / "run",
    )
    rackcheck("run", "--site", site, "--out", tmp_path / "undisturbed", code=1)
    finished = {}
    for kill, count in enumerate(sorted(random.Random(3).sample(range(1, 120), 6))):
        with subprocess.Popen(
            [RACKCHECK, *(("resume", run) if kill else ("run", "--site", site, "--out", run))],
            stdout=subprocess.DEVNULL,
        ) as process:
            wait_until(lambda count=count: len(list(run.glob("evidence/*/*.json"))) >= count, 120)
            process.kill()
        finished = {path: path.read_bytes() for path in run.glob("evidence/*/*.json")} | finished
    rackcheck("resume", run, code=1)
    assert decided(run) == decided(tmp_path / "undisturbed")
    assert all(path.read_bytes() == content for path, content in finished.items())
    assert not list(run.glob("evidence/*/*.2.json"))


def test_a_full_disk_is_named_and_the_run_can_be_resumed(tmp_path):
    def fill():
        # The kernel refuses to let a file grow, as it does when the disk or the quota is full.
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = rackcheck("run", "--site", write_small_site(tmp_path, 1), "--out", tmp_path / "run", code=3, preexec_fn=fill)
    assert "the disk is full" in done.stderr
    rackcheck("resume", tmp_path / "run")
