"""Measures each GPU's GEMM rate, and prints a digest of seeded products. It needs only Python 3.8 and PyTorch.

rackcheck sends this file to the trays as the text of `python3 -c`, so it imports nothing of rackcheck's. It has no
apostrophe, which a shell would have to quote.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import importlib
import json
import os
import statistics
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

SEED = 72
BATCH = 96
"""Products between two waits for the GPU."""
BURSTS, BURST_BATCH = 9, 20
"""A burst multiplies ones for about 10 ms. It stays under the power limit, at which healthy chips differ most."""
SAMPLED = {"sm_mhz": "clocks.sm", "watts": "power.draw", "celsius": "temperature.gpu"}


class Worker(threading.Thread):
    """Loads one GPU. PyTorch lets go of the interpreter in each operation, so all the GPUs run at once."""

    def __init__(self, torch: Any, index: int, inputs: list[Any], options: argparse.Namespace) -> None:
        super().__init__()
        self.torch, self.index, self.inputs, self.options = torch, index, inputs, options
        self.on_gpu, self.stage = options.device == "cuda", ""
        self.result: dict[str, Any] = {"index": index, "name": options.device, "tflop_s": {}, "votes": {}}
        self.samples: list[list[float]] = []

    def run(self) -> None:
        try:
            self.measure()
        except Exception as error:
            self.result["error"] = f"{type(error).__name__}: {error}"[:400]

    def measure(self) -> None:
        torch, seconds, rates = self.torch, self.options.seconds, self.result["tflop_s"]
        if self.on_gpu:
            torch.cuda.set_device(self.index)
            properties = torch.cuda.get_device_properties(self.index)
            self.result.update(name=properties.name, sms=properties.multi_processor_count)
        products = self.products(torch.device("cuda", self.index) if self.on_gpu else torch.device("cpu"))
        bursts, ones = [], torch.ones_like(products["bf16"]())
        for _ in range(BURSTS):
            bursts.append(self.rate(lambda: torch.mm(ones, ones.t()), 0, BURST_BATCH))
            time.sleep(seconds / 40)
        rates["burst"] = statistics.median(bursts)
        # The first stretch only heats the GPU, and lets it settle at its power limit.
        for self.stage, precision in (("heat", "bf16"), ("bf16", "bf16"), ("fp8", "fp8")):
            rates[self.stage] = self.rate(products[precision], seconds)
        self.stage = "vote"
        repeated = {name: self.repeat(product, seconds / 2) for name, product in products.items()}
        # Hashing leaves the GPU idle, so it comes last.
        for name, (first, repeats, differing) in repeated.items():
            self.result["votes"][name] = {"digest": digest(first), "repeats": repeats, "differing": differing}

    def products(self, device: Any) -> dict[str, Any]:
        torch = self.torch
        a32, b32 = (each.to(device) for each in self.inputs)
        a16, b16 = a32.to(torch.bfloat16), b32.to(torch.bfloat16)
        a8, b8 = a32.to(torch.float8_e4m3fn), b32.to(torch.float8_e4m3fn)
        one = torch.ones((), dtype=torch.float32, device=device)
        # FP8 needs its second operand in column order, and sides that are multiples of 16.
        return {
            "bf16": lambda: torch.mm(a16, b16.t()),
            "fp8": lambda: torch._scaled_mm(a8, b8.t(), scale_a=one, scale_b=one, out_dtype=torch.bfloat16),
            "fp32": lambda: torch.mm(a32, b32.t()),
        }

    def rate(self, product: Any, seconds: float, batch: int = BATCH) -> float:
        """TFLOP/s over at least one batch, and at least this long."""
        until, batches = time.monotonic() + seconds, [self.time_batch(product, batch)]
        while time.monotonic() < until:
            batches.append(self.time_batch(product, batch))
        return float(2 * self.options.size**3 * batch / statistics.fmean(batches) / 1e12)

    def time_batch(self, product: Any, batch: int) -> float:
        # One product is queued first, so that the clock starts on a busy GPU.
        product()
        start = self.mark()
        for _ in range(batch):
            product()
        end = self.mark()
        if not self.on_gpu:
            return float(end - start)
        end.synchronize()
        return float(start.elapsed_time(end) / 1000)

    def mark(self) -> Any:
        if not self.on_gpu:
            return time.perf_counter()
        event = self.torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def repeat(self, product: Any, seconds: float) -> tuple[Any, int, int]:
        """The first result, how often it was computed again, and how many of those differ from it in any bit."""
        first, until, repeats, differing = product().view(self.torch.int16), time.monotonic() + seconds, 0, 0
        while not repeats or time.monotonic() < until:
            differs = [(product().view(self.torch.int16) != first).any() for _ in range(16)]
            repeats, differing = repeats + len(differs), differing + int(self.torch.stack(differs).sum())
        return first, repeats, differing


def digest(tensor: Any) -> str:
    """Of its bytes, which are read directly since NumPy may be absent."""
    own = tensor.cpu().contiguous()
    return hashlib.sha256(ctypes.string_at(own.data_ptr(), own.numel() * own.element_size())).hexdigest()[:16]


def sample(nvidia_smi: str, workers: list[Worker]) -> None:
    """Notes the clock, power and temperature of each GPU that is in its sustained BF16 stretch."""
    query = "--query-gpu=" + ",".join(SAMPLED.values())
    try:
        done = subprocess.run([nvidia_smi, query, "--format=csv,noheader,nounits"], capture_output=True, timeout=20)
        for index, line in enumerate(done.stdout.decode().splitlines()[: len(workers)]):
            values = [float(cell) for cell in line.split(",")]
            if workers[index].stage == "bf16" and len(values) == len(SAMPLED):
                workers[index].samples.append(values)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        pass


def software(torch: Any) -> str:
    """What decides the bits of a product. The cuBLAS that was loaded is known by its size, since names repeat."""
    maps = Path("/proc/self/maps")
    loaded = {line.split()[-1] for line in maps.read_text().splitlines()} if maps.exists() else set()
    sizes = sorted(Path(path).stat().st_size for path in loaded if "/libcublas" in path and Path(path).exists())
    return f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, cuBLAS of {sum(sizes)} bytes"


def probe(options: argparse.Namespace) -> dict[str, Any]:
    # The first makes cuBLAS repeatable. The second numbers the GPUs as nvidia-smi does.
    os.environ.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    # NGC's images set this, and the FP32 product would then run on the tensor cores and never meet the FP32 units.
    os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        return {"unavailable": f"PyTorch cannot be imported: {error}"[:400]}
    if options.device == "cuda" and not torch.version.cuda:
        return {"unavailable": f"PyTorch {torch.__version__} was built without CUDA"}
    if not options.gpus:
        return {"software": software(torch), "gpus": []}
    torch.set_float32_matmul_precision("highest")
    generator = torch.Generator().manual_seed(SEED)
    inputs = [torch.randn(options.size, options.size, generator=generator) for _ in range(2)]
    if options.device == "cuda":
        torch.cuda.init()
    workers = [Worker(torch, index, inputs, options) for index in range(options.gpus)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        time.sleep(options.seconds / 10)
        if any(worker.stage == "bf16" for worker in workers):
            sample(options.nvidia_smi, workers)
    if all("no kernel image" in worker.result.get("error", "") for worker in workers):
        return {"unavailable": f"PyTorch {torch.__version__} was not built for these GPUs"}
    for worker in workers:
        for column, name in enumerate(SAMPLED if worker.samples else ()):
            worker.result[name] = statistics.median(values[column] for values in worker.samples)
    return {"software": software(torch), "burst_of": "ones", "gpus": [worker.result for worker in workers]}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("label", help="printed before the result")
    parser.add_argument("--gpus", type=int, default=4)
    parser.add_argument("--size", type=int, default=8192, help="the side of each matrix")
    parser.add_argument("--seconds", type=float, default=20, help="the length of each sustained stretch")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--nvidia-smi", default="nvidia-smi")
    options = parser.parse_args()
    # In short lines, since srun breaks a long one.
    print(options.label, json.dumps(probe(options), indent=0), flush=True)


if __name__ == "__main__":
    main()
