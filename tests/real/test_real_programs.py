"""One small rack on a real Slurm, with Open MPI, perftest's parser, nvidia-smi and ibnetdiscover."""

import gzip

import pytest

from tests.support.cli import findings_of, open_items, results_of
from tests.support.cluster import cluster
from tests.support.real_programs import RealPrograms
from tests.support.sites import Signers
from tests.support.stand_ins import MPI_PROGRAMS

# The fewest among which one tray's crossed rails stand out.
TRAYS = ("r01-t01", "r01-t02", "r01-t03", "r01-t04")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("lab"), racks=1, trays=len(TRAYS)) as started:
        yield started


@pytest.fixture(scope="module")
def programs(lab):
    return RealPrograms(lab.tools)


@pytest.fixture
def run(lab, programs, tmp_path):
    def one_phase(phase, *faults, code, gpu_faults=None, profile="acceptance", **keys):
        programs.gpu_faults = gpu_faults or {}
        site = lab.site(tmp_path, *faults, **keys)
        lab.rackcheck(
            "run", "--site", site, "--profile", profile, "--phase", phase, "--out", tmp_path / "run", code=code
        )
        return results_of(tmp_path / "run")

    yield one_phase
    programs.gpu_faults = {}
    lab.slurm.reset()


@pytest.fixture(scope="module")
def healthy(lab, programs, tmp_path_factory):
    """The folder of a whole acceptance run, and every call that it made."""
    folder = tmp_path_factory.mktemp("healthy")
    site = lab.site(folder)
    lab.rackcheck("criteria", "--site", site, "--pin")
    lab.rackcheck("run", "--site", site, "--out", folder / "run", code=None)
    return folder / "run", list(lab.tools.calls)


def evidence_of(run, check):
    paths = {path for finding in findings_of(results_of(run), check=check) for path in finding["evidence"]}
    return "".join(gzip.decompress((run / path).read_bytes()).decode() for path in paths)


def test_a_healthy_rack_is_accepted_signed_and_certified(healthy, lab, tmp_path):
    run, signers, certificate = healthy[0], Signers(tmp_path), tmp_path / "certificate"
    results = results_of(run)
    assert (results["verdict"], results["simulated"], results["diagnoses"]) == ("accepted", False, [])
    signers.sign(run)
    assert "is accepted, and its evidence gives the same result" in signers.verify(run)
    lab.rackcheck("status", "--site", run.with_name("site.toml"), "--certificate", certificate)
    signers.sign(certificate, "customer")
    assert "Verified: site certificate" in signers.verify(certificate)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("inventory.gpus", "nvsmi_device_v12.dtd"),
        ("nvlink.error-counters", "Replay Errors"),
        ("links.rails", "Initiated from node"),
        ("links.bandwidth", "BW peak won't be measured"),
    ],
)
def test_the_evidence_has_words_that_only_the_real_program_prints(healthy, check, words):
    assert words in evidence_of(healthy[0], check)


def test_open_mpi_joins_the_ranks_of_every_tray(healthy):
    whole_rack = {call.argv[0] for call in healthy[1] if (call.trays, call.tasks) == (TRAYS, 4)}
    # Python runs the training load, whose ranks find each other without MPI.
    assert whole_rack == {*MPI_PROGRAMS, "python3"}


def test_perftest_takes_our_flags_in_our_order_only(healthy, programs):
    lines = [call.argv[1:] for call in healthy[1] if call.argv[0] == "ib_write_bw" and "--use_cuda_dmabuf" in call.argv]
    assert len(lines) >= 2 * 4 * len(TRAYS)
    for arguments in lines:
        parsed = programs.parse_perftest(arguments)
        assert parsed.returncode == 0, parsed.stderr
    swapped = programs.parse_perftest(sorted(lines[0], key=lambda word: word != "--use_cuda_dmabuf"))
    assert (swapped.returncode, swapped.stderr.splitlines()[0]) == (1, "CUDA DMA-BUF cannot be used without CUDA")


def test_a_dead_link_is_one_item(run):
    results = run("nvlink", "nvlink-down:r01-t02/gpu2/link11", code=1)
    assert open_items(results) == [("r01-t02/gpu2/link11", "nvlink-down")]


@pytest.mark.parametrize(
    ("fault", "words"), [("lost", "GPU is lost"), ("no-handle", "Unable to determine the device handle")]
)
def test_a_gpu_that_does_not_answer_is_missing(run, fault, words):
    results = run("inventory", gpu_faults={"r01-t02/gpu2": fault}, code=1)
    assert open_items(results) == [("r01-t02/gpu2", "gpu-missing")]
    assert words in results["diagnoses"][0]["detail"]


def test_crossed_rails_are_found_by_ibnetdiscover(run):
    results = run("links", "rail-crossed:r01-t03", profile="bringup", code=1)
    assert open_items(results) == [("r01-t03", "rail-crossed")]
    crossed = findings_of(results, check="links.rails", status="fail")
    assert sorted(finding["where"] for finding in crossed) == ["r01-t03/nic0", "r01-t03/nic1"]


def test_a_wrong_mpi_setting_is_named_in_preflight(run):
    results = run("scale-up", slurm={"mpi": "pmi2"}, code=3)
    assert open_items(results) == [("r01", "mpi-launch")]
    assert "OMPI was not built with SLURM's PMI support" in results["diagnoses"][0]["detail"]
    assert "slurm.mpi" in results["diagnoses"][0]["action"]
    assert findings_of(results, phase="preflight", status="error")
    assert not findings_of(results, phase="scale-up", status="pass")
