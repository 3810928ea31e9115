"""Where the test programs are looked for, which image each runs in, and the scripts around them in a real shell."""

import subprocess

import pytest
import tomlkit

from rackcheck.model.site import Site
from rackcheck.tools import burn, perftest, published
from rackcheck.workflows.setup.programs import Found, write_tools
from tests.support.simulation import small_run, small_site
from tests.support.stand_ins import write_files


def run_with(folder, programs, argv, **env):
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    env |= {"PATH": f"{folder}:/usr/bin:/bin"}
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60).stdout


def test_a_build_with_mpi_is_preferred_and_one_that_will_not_serve_is_marked(tmp_path):
    programs = {
        "all_reduce_perf": ":",
        "all_reduce_perf_mpi": ":",
        "nvbandwidth": ":",
        "ib_write_bw": "echo --use_cuda",
    }
    keys = ("all_reduce_perf", "alltoall_perf", "nvbandwidth", "ib_write_bw")
    located = published.parse(run_with(tmp_path, programs, published.locate_argv(keys)))
    assert located.paths == {key: key for key in keys[2:]} | {"all_reduce_perf": "all_reduce_perf_mpi"}
    assert located.unfit == {"nvbandwidth"}


def test_only_paths_that_differ_from_the_defaults_are_written_and_the_rest_is_explained():
    document = tomlkit.document()
    found = {
        "all_reduce_perf": Found("all_reduce_perf_mpi", "on the trays", lacking=("r01-t03",)),
        "dcgmi": Found("dcgmi", "on the trays"),
        "nvbandwidth": Found("nvbandwidth", "on the trays", is_unfit=True),
    }
    notes = "\n".join(write_tools(document, found))
    assert document.unwrap() == {"tools": {"all_reduce_perf": "all_reduce_perf_mpi"}}
    assert "r01-t03 lack all_reduce_perf_mpi" in notes
    assert "k8s-samples" in notes


def test_each_program_runs_and_is_looked_for_in_its_own_image():
    images = {"nvbandwidth": "copies.sqsh", "ib_write_bw": "rdma.sqsh"}
    results = small_run(1, slurm={"container": "rest.sqsh", "containers": images}, profile="quick")
    lines = {step.key: step.launched for step in results.steps}
    for step, image in {"bisect-1": "copies", "nic-bandwidth-1": "rdma", "all_reduce-1": "rest"}.items():
        assert f"--container-image={image}.sqsh" in lines[f"r01/{step}.1"]
    assert "--container-image=rdma.sqsh" in lines["r01/programs-in-image-2.1"]
    assert "ib_write_bw" not in lines["r01/programs.1"]
    assert results.verdict == "passed"


def test_an_image_for_an_unknown_program_is_refused():
    with pytest.raises(ValueError, match="nccl_tests"):
        Site.model_validate(small_site(1, slurm={"containers": {"nccl": "a.sqsh"}}))


def test_each_nic_takes_the_gid_of_an_interface_that_it_has(tmp_path):
    gids = {
        1: ("RoCE v2", "fe80:0000:0000:0000:0000:0000:0000:0001", "own"),
        3: ("RoCE v2", "0000:0000:0000:0000:0000:ffff:0a00:0001", "of-the-host"),
        6: ("IB/RoCE v1", "fd00:0000:0000:0000:0000:0000:0000:0002", "own"),
        7: ("RoCE v2", "fd00:0000:0000:0000:0000:0000:0000:0002", "own"),
    }
    files = {"class/net/own/mtu": 9000, "bus/pci/devices/0000:03:00.0/infiniband/mlx5_0/ports/1/state": "4: ACTIVE"}
    for index, values in gids.items():
        names = ("gid_attrs/types", "gids", "gid_attrs/ndevs")
        files |= {
            f"class/infiniband/mlx5_0/ports/1/{name}/{index}": own for name, own in zip(names, values, strict=True)
        }
    write_files(tmp_path / "sys", files)
    site = Site.model_validate(small_site(1))
    argv = perftest.ring_argv(site, {"a": "b"}, {"0000:03:00.0": 2}, (perftest.OWN_GID,))
    said = run_with(tmp_path, {"ib_write_bw": 'echo "$@"'}, argv, RACKCHECK_SYSFS=tmp_path / "sys", RACKCHECK_HOST="a")
    assert said.count("--use_cuda=2 --gid-index=7 -d mlx5_0") == 2


@pytest.mark.parametrize(("watts", "still_loaded"), [("1390.5", {1: 1390.5}), ("180.2", {}), ("[N/A]", {})])
def test_the_burn_reads_whether_its_load_has_ended(tmp_path, watts, still_loaded):
    site = Site.model_validate(small_site(1, tools={"burn": ["true"]}))
    programs = {"nvidia-smi": f"echo '0, 170.0, 1400.00'; echo '1, {watts}, 1400.00'", "sleep": ":"}
    assert burn.parse(run_with(tmp_path, programs, burn.burn_argv(site, 600, None))).still_loaded_w == still_loaded
