"""The GEMM probe on real PyTorch, with threads on the CPU in place of GPUs."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import tomlkit

from rackcheck.tools import gemm
from tests.support.cli import findings_of, open_items, results_of
from tests.support.cluster import cluster
from tests.support.simulation import small_plan

pytestmark = pytest.mark.skipif(not find_spec("torch") and not os.environ.get("CI"), reason="PyTorch is not installed")

# It stands for the site's Python. On one tray, one thread's FP8 products have the lowest bit of one element flipped.
_PYTHON = f"""#!{sys.executable}
import os, sys, threading, torch

def flipping(*arguments, real=torch._scaled_mm, **options):
    product = real(*arguments, **options)
    if threading.current_thread().index == 2:
        product.view(torch.int16)[5, 7] ^= 1
    return product

if os.environ.get("SLURMD_NODENAME") == "r01-t02":
    torch._scaled_mm = flipping
torch.set_num_threads(1)
program, sys.argv[1:] = sys.argv[2], [*sys.argv[3:], "--device", "cpu", "--size", "32", "--seconds", "0.01"]
exec(program)
"""


def test_under_srun_the_vote_finds_one_flipped_bit(tmp_path):
    (python := tmp_path / "python").write_text(_PYTHON)
    python.chmod(0o755)
    (tmp_path / "lab").mkdir()
    with cluster(tmp_path / "lab", racks=1, trays=2) as lab:
        # Rates on a busy CPU say nothing.
        site = lab.site(tmp_path, tools={"python": str(python)}, skip={"compute.gemm-*": "no GPU"})
        criteria = tomlkit.parse((tmp_path / "criteria.toml").read_text())
        criteria["hardware"] = {"gpu_names": ["GB300", "cpu"]}
        (tmp_path / "criteria.toml").write_text(tomlkit.dumps(criteria))
        lab.rackcheck("run", "--site", site, "--phase", "compute", "--out", tmp_path / "run", code=1)
    results = results_of(tmp_path / "run")
    assert open_items(results) == [("r01-t02/gpu2", "wrong-values")]
    assert "FP8 product" in findings_of(results, check="compute.corruption", status="fail")[0]["message"]
    assert findings_of(results, check="compute.corruption", status="pass")[0]["message"].startswith("7 GPUs")
    assert [step["launched"][:4] for step in results["steps"] if "probe" in step["key"]] == ["srun"]


def test_a_python_without_pytorch_says_so():
    _, *arguments = gemm.argv(small_plan(1).site, 4)
    done = subprocess.run([sys.executable, "-S", *arguments], capture_output=True, text=True, check=True)
    assert gemm.parse(done.stdout).unavailable == "PyTorch cannot be imported: No module named 'torch'"


def test_the_probe_is_one_short_line_that_needs_no_quoting_inside():
    program = gemm.argv(small_plan(1).site, 4)[2]
    assert len(program) < 8000
    assert not set(program) & set("'\n")


def test_the_fp32_product_is_not_handed_to_the_tensor_cores():
    argv = gemm.argv(small_plan(1).site, 1)
    program = argv[argv.index("-c") + 1]
    after = (
        "import atexit, os, sys, torch; torch.set_float32_matmul_precision('high'); "
        "atexit.register(lambda: print(torch.get_float32_matmul_precision(), "
        "'TORCH_ALLOW_TF32_CUBLAS_OVERRIDE' in os.environ)); exec(sys.argv.pop(1))"
    )
    small = ("label", "--gpus", "1", "--device", "cpu", "--size", "32", "--seconds", "0.01")
    env = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    done = subprocess.run([sys.executable, "-c", after, program, *small], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "highest False", done.stderr
