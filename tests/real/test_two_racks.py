"""Two whole racks through every phase, on a real Slurm of 36 nodes."""

import gzip

import pytest

from tests.support.cli import findings_of, results_of
from tests.support.cluster import cluster


@pytest.fixture(scope="module")
def racks(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("lab"), racks=2, trays=18) as lab:
        yield lab


def test_healthy_racks_are_accepted(racks, tmp_path):
    site = racks.site(
        tmp_path, ssh={"trays": "srun"}, slurm={"partition": "racks"}, env={"NCCL_IB_HCA": "mlx5_0,mlx5_1"}
    )
    racks.rackcheck("run", "--site", site, "--out", tmp_path / "run", env={"API_TOKEN": "hunter2"})
    results = results_of(tmp_path / "run")
    assert (results["verdict"], results["simulated"]) == ("accepted", False)
    assert [
        (gap["what"], gap["reason"], gap["racks"]) for gap in results["not_tested"] if "BMCs" not in gap["reason"]
    ] == [("scale-out against peers", "no other rack has comparable figures", ["r01", "r02"])]
    for rack in results["racks"].values():
        assert list(rack["phases"]) == [
            "preflight",
            "inventory",
            "nvlink",
            "compute",
            "scale-up",
            "links",
            "scale-out",
            "training",
            "soak",
        ]
    [rail_split] = findings_of(results, check="scale-out.rail-split")
    assert rail_split["path"] == "scale-out"
    assert {"Group column: 72 groups", "NIC byte counters: all 144 NICs sent"} <= set(rail_split["proofs"])
    assert findings_of(results, check="scale-out.all-reduce")[0]["path"] == "mixed"
    assert racks.slurm.jobs() == []

    # A value with a comma reaches the tasks whole.
    assert {call.env["NCCL_IB_HCA"] for call in racks.tools.calls if call.argv[0] == "alltoall_perf"} == {
        "mlx5_0,mlx5_1"
    }
    table, debug = (
        gzip.decompress((tmp_path / "run" / path).read_bytes()).decode() for path in rail_split["evidence"][-2:]
    )
    assert "NCCL INFO" not in table
    assert debug.count(" via ") == 144
    stored = [
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in (tmp_path / "run").rglob("*.*")
        if path.is_file()
    ]
    assert not any(b"hunter2" in content for content in stored)
