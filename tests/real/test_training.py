"""The training load on real PyTorch for the CPU, under a real srun, as two racks of four ranks."""

import os
import sys
from importlib.util import find_spec

import pytest
import tomlkit

from tests.support.cli import findings_of, open_items, results_of
from tests.support.cluster import cluster

pytestmark = pytest.mark.skipif(not find_spec("torch") and not os.environ.get("CI"), reason="PyTorch is not installed")

# It stands for the site's Python: it shrinks the model, keeps every socket on loopback, and brings in the faults.
_PYTHON = """#!{python}
import os, socket, sys, time

if "rackcheck-training" not in sys.argv:
    print('rackcheck-probe {{"software": "PyTorch", "gpus": []}}')
    sys.exit()
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
socket.gethostname = lambda: os.environ["SLURMD_NODENAME"]
fault = {faults!r}.get(f"{{socket.gethostname()}}/gpu{{os.environ['SLURM_LOCALID']}}")
import torch
import torch.distributed as dist

def on_loopback(backend, address, limit, ranks, rank, real=dist.init_process_group):
    port = int(address.rpartition(":")[2])
    listening = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    store = dist.TCPStore("127.0.0.1", port, ranks, rank == 0, limit, master_listen_fd=listening)
    real(backend, store=store, timeout=limit, world_size=ranks, rank=rank)

calls = 0

def gelu(tensor, real=torch.nn.functional.gelu):
    global calls
    calls += 1
    result = real(tensor)
    if fault == "flip" and calls == 10:
        result.detach().view(-1).view(torch.int32)[5] ^= 1 << 20
    if fault == "hang" and calls == 10:
        time.sleep(600)
    until = time.process_time() + 0.03 * (fault == "slow")
    while time.process_time() < until:
        pass
    return result

dist.init_process_group, torch.nn.functional.gelu = on_loopback, gelu
torch.set_num_threads(1)
small = "--device=cpu --width=32 --layers=2 --sequences=2 --sequence-length=16 --steps=4"
small += " --sampler= --patience={patience}"
program, sys.argv[1:] = sys.argv[2], [*sys.argv[3:], *small.split()]
exec(program)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("lab"), racks=2, trays=2) as started:
        yield started


def train(lab, folder, checks, faults, *options, code, patience=120):
    (python := folder / "python").write_text(_PYTHON.format(python=sys.executable, faults=faults, patience=patience))
    python.chmod(0o755)
    site = lab.site(folder, tools={"python": str(python)})
    nics = [{"pci": pci, "gpu": gpu} for gpu, pci in enumerate(("0000:03:00.0", "0002:03:00.0"))]
    site.write_text(tomlkit.dumps(tomlkit.parse(site.read_text()).unwrap() | {"fabric": {"nics": nics}}))
    criteria = tomlkit.parse((folder / "criteria.toml").read_text())
    criteria["hardware"] = {"gpu_names": ["cpu"], "gpus_per_tray": 2}
    # Healthy ranks that share two cores differ far more than GPUs do.
    criteria["limits"] = {
        name: {"fail": 60, "source": "A test", "basis": "derived"}
        for name in ("training.gpu-peers", "consistency.launch")
    }
    (folder / "criteria.toml").write_text(tomlkit.dumps(criteria))
    lab.rackcheck("run", "--site", site, "--check", checks, *options, "--out", folder / "run", code=code)
    assert lab.slurm.jobs() == []
    return results_of(folder / "run")


def test_two_racks_train_alone_and_as_a_pair_and_the_loss_falls(lab, tmp_path):
    results = train(lab, tmp_path, "training.rack,training.pairs", {}, code=0)
    jobs = {each["where"]: each for each in results["training"]}
    assert {where: (each["gpus"], each["path"]) for where, each in jobs.items()} == {
        "r01": (4, "scale-up"),
        "r02": (4, "scale-up"),
        "r01+r02": (8, "mixed"),
    }
    assert all(each["last_loss"] < each["first_loss"] - 0.1 for each in jobs.values())
    assert jobs["r01"]["last_loss"] == jobs["r02"]["last_loss"]
    assert jobs["r01+r02"]["kept_percent"] > 0
    assert {step["launched"][:4] for step in results["steps"] if step["purpose"].startswith("training.")} >= {"srun"}


def test_a_flipped_bit_and_a_slow_rank_are_each_laid_to_their_gpu(lab, tmp_path):
    faults = {"r01-t02/gpu0": "flip", "r02-t01/gpu1": "slow"}
    results = train(lab, tmp_path, "training.stragglers,training.rack", faults, code=1)
    assert open_items(results) == [("r01-t02/gpu0", "wrong-values"), ("r02-t01/gpu1", "straggler")]
    assert "expert" in findings_of(results, check="training.rack", status="fail")[0]["message"]


def test_a_hung_rank_is_named(lab, tmp_path):
    results = train(lab, tmp_path, "training.rack", {"r01-t02/gpu1": "hang"}, "--rack", "r01", code=1, patience=8)
    assert open_items(results) == [("r01-t02/gpu1", "hang")]
