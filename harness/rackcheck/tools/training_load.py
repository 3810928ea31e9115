"""Trains a seeded transformer with experts, one task a GPU, and checks every result. It needs only PyTorch.

rackcheck sends this file to the trays as the text of `python3 -c`, so it imports nothing of rackcheck's.

Each rank plays a role, which decides its data, its shard of the dense weights and its expert in every layer. Shards and
tokens are exchanged inside the rack, and gradients between the racks. The collectives only move bytes. Every sum is
taken on one GPU, in the order of the roles, so the bits do not depend on which GPU plays which role.

A pass trains from the seed for a few steps, and takes a digest of all that each role sends and receives. A round is
three passes with the roles on different GPUs. Where they first differ, the odd one out has computed wrongly.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import os
import shlex
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

# The first makes cuBLAS repeatable. The second numbers the GPUs as nvidia-smi does. Both must precede the import.
os.environ.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", CUDA_DEVICE_ORDER="PCI_BUS_ID")
torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")
functional: Any = torch.nn.functional

SEED = 72
PASSES = 3
HEAD_WIDTH = 128
MEMORY_SHARE = 0.8
"""Of the GPU memory. The rest is for NCCL, and for the tensors that live only within one layer."""
LEARNING_RATE = 0.2
"""It is divided by the width."""
STUCK_EXIT = 3
SAMPLE_SECONDS = 30


def say(kind: str, **fields: Any) -> None:
    """One write of one short line, since srun mixes the pieces of a long one."""
    sys.stdout.write(f"rackcheck-training {kind} {json.dumps(fields)}\n")
    sys.stdout.flush()


def from_launcher(open_mpi: str, slurm: str, default: int) -> int:
    """Open MPI comes first, since its tasks can inherit the variables of Slurm."""
    return int(os.environ.get(f"OMPI_COMM_WORLD_{open_mpi}") or os.environ.get(f"SLURM_{slurm}") or default)


def rounded_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


class Clock:
    """Marks moments in the work of one rank. The host runs ahead of a GPU, so there they are CUDA events."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu

    def mark(self) -> Any:
        if not self.on_gpu:
            # CPU time, since ranks on the CPU share cores.
            return time.process_time()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def is_past(self, mark: Any) -> bool:
        return not self.on_gpu or bool(mark.query())

    def seconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end) / 1000 if self.on_gpu else end - start)

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()


class Exchange:
    """The collectives of one rank, with a mark and a digest on each side of every one."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.rank, self.ranks = from_launcher("RANK", "PROCID", 0), from_launcher("SIZE", "NTASKS", 1)
        self.local_rank = from_launcher("LOCAL_RANK", "LOCALID", 0)
        self.racks, self.roles = options.racks, self.ranks // options.racks
        self.rack, self.seat = divmod(self.rank, self.roles)
        self.clock = Clock(options.device == "cuda")
        self.device = torch.device("cuda", self.local_rank) if self.clock.on_gpu else torch.device("cpu")
        self.shift = 0
        self.marks: list[Any] = []
        """Two for each collective: one before it and one after."""
        self.digests: list[tuple[str, Any]] = []

    def connect(self, options: argparse.Namespace) -> None:
        # The watchdog speaks first, since the time-out of PyTorch names nobody.
        limit = timedelta(seconds=3 * options.patience)
        backend = "nccl" if self.clock.on_gpu else "gloo"
        address = f"tcp://{options.master}:{options.port}"
        dist.init_process_group(backend, address, limit, self.ranks, self.rank)
        racks = [list(range(first, first + self.roles)) for first in range(0, self.ranks, self.roles)]
        rails = [list(range(seat, self.ranks, self.roles)) for seat in range(self.roles)]
        self.in_rack = [dist.new_group(members, limit) for members in racks][self.rack]
        self.on_rail = [dist.new_group(members, limit) for members in rails][self.seat]

    @property
    def role(self) -> int:
        return int((self.seat + self.shift) % self.roles)

    def note(self, what: str, tensor: Any) -> None:
        """The digest is the sum of the bits as integers, which any one flipped bit changes."""
        self.digests.append((what, tensor.detach().view(-1).view(torch.int64).sum()))

    def collective(self, function: Any, *tensors: Any, **settings: Any) -> None:
        self.marks.append(self.clock.mark())
        function(*tensors, **settings)
        self.marks.append(self.clock.mark())

    def swap(self, what: str, parts: Any, between_racks: bool = False) -> Any:
        """Sends row N to role N, or to rack N, and gives the rows that came, in the same order."""
        self.note(f"sent {what}", parts)
        shift, group = (0, self.on_rail) if between_racks else (self.shift, self.in_rack)
        by_seat = parts.roll(-shift, 0)
        received = torch.empty_like(by_seat)
        self.collective(dist.all_to_all_single, received, by_seat, group=group)
        self.note(f"received {what}", received)
        return received.roll(shift, 0)

    def gather(self, what: str, shard: Any, between_racks: bool = False) -> Any:
        """Every shard, in the order of the roles or of the racks."""
        self.note(f"sent {what}", shard)
        shift, group = (0, self.on_rail) if between_racks else (self.shift, self.in_rack)
        received = self.gathered(shard, group)
        self.note(f"received {what}", received)
        return received.roll(shift, 0).view(-1)

    def gathered(self, own: Any, group: Any) -> Any:
        rows = own.new_empty((dist.get_world_size(group), own.numel()))
        # PyTorch 2.13 renames this function.
        function = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        self.collective(function, rows.view(-1), own, group=group)
        return rows

    def sum_over_racks(self, what: str, gradient: Any) -> Any:
        if self.racks == 1:
            return gradient
        parts = self.swap(f"{what} between racks", gradient.view(self.racks, -1), between_racks=True)
        return self.gather(f"summed {what} between racks", parts.sum(0), between_racks=True)

    def least(self, number: int) -> int:
        """The lowest number that any rank gives."""
        own = torch.tensor([number], device=self.device)
        self.collective(dist.all_reduce, own, op=dist.ReduceOp.MIN)
        return int(own)


class Gathered(torch.autograd.Function):  # type: ignore[misc]
    """Whole dense weights from their shards. Backwards, each role sums the gradients of its own shard."""

    @staticmethod
    def forward(context: Any, shard: Any, exchange: Exchange, name: str) -> Any:
        context.exchange, context.what = exchange, f"gradients of {name}"
        return exchange.gather(f"weights of {name}", shard)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        parts = gradient.contiguous().view(context.exchange.roles, -1)
        return context.exchange.swap(context.what, parts).sum(0), None, None


class Swapped(torch.autograd.Function):  # type: ignore[misc]
    """Tokens on their way to the experts, or back. The routing is fixed: each expert takes an equal share."""

    @staticmethod
    def forward(context: Any, tokens: Any, exchange: Exchange, what: str) -> Any:
        context.exchange, context.what = exchange, f"gradients of {what}"
        return exchange.swap(what, tokens)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return context.exchange.swap(context.what, gradient.contiguous()), None, None


class Weights:
    """The part of one layer that a role owns, with the state of Adam for it."""

    def __init__(self, name: str, count: int, device: Any) -> None:
        self.name = name
        self.exact, self.mean, self.square = (torch.empty(count, device=device) for _ in range(3))

    def reset(self, generator: Any, deviation: float, precision: Any) -> None:
        self.exact.normal_(0, deviation, generator=generator)
        self.mean.zero_()
        self.square.zero_()
        self.working = self.exact.to(precision, copy=True).requires_grad_()

    def update(self, exchange: Exchange, step: int, rate: float) -> None:
        gradient = exchange.sum_over_racks(f"gradients of {self.name}", self.working.grad).float()
        self.working.grad = None
        self.mean.lerp_(gradient, 0.1)
        self.square.mul_(0.95).addcmul_(gradient, gradient, value=0.05)
        unbiased = math.sqrt(1 - 0.95**step) / (1 - 0.9**step)
        self.exact.addcdiv_(self.mean, self.square.sqrt().add_(1e-12), value=-rate * unbiased)
        self.working.detach().copy_(self.exact)
        exchange.note(f"updated {self.name}", self.exact)


class Model:
    def __init__(self, exchange: Exchange, options: argparse.Namespace) -> None:
        self.exchange, self.width, self.length = exchange, options.width, options.sequence_length
        self.tokens, self.vocabulary = options.sequences * self.length, 2 * self.width
        self.precision = torch.bfloat16 if exchange.clock.on_gpu else torch.float32
        self.generator = torch.Generator(exchange.device)
        self.layers = options.layers or exchange.least(self.layers_that_fit())
        square = self.width**2
        self.embedding = self.owned("the embedding", self.vocabulary * self.width / exchange.roles)
        self.head = self.owned("the head", self.vocabulary * self.width / exchange.roles)
        self.attention = [self.owned(f"attention {n}", 4 * square / exchange.roles) for n in range(self.layers)]
        self.experts = [self.owned(f"expert {n}", 8 * square) for n in range(self.layers)]
        self.weights = [self.embedding, self.head, *self.attention, *self.experts]

    def owned(self, name: str, count: float) -> Weights:
        """It is padded, so that it parts evenly among the racks and every matrix in it stays aligned."""
        return Weights(name, rounded_up(math.ceil(count), 64 * self.exchange.racks), self.exchange.device)

    def layers_that_fit(self) -> int:
        """An owned weight takes 14 bytes. A token keeps 17 BF16 values of the width in each layer, and 14 outside."""
        square, activations = self.width**2, 2 * self.tokens * self.width
        layer_bytes = 14 * (8 + 4 / self.exchange.roles) * square + 2 * 4 * square + 17 * activations
        memory_bytes = torch.cuda.get_device_properties(self.exchange.device).total_memory
        return max(int((MEMORY_SHARE * memory_bytes - 14 * activations) / layer_bytes), 1)

    @property
    def step_flop(self) -> float:
        """For one GPU. A weight costs 6 for each token, and causal attention half of the full product."""
        weights = self.layers * 12 * self.width**2 + self.vocabulary * self.width
        return float(6 * self.tokens * (weights + self.layers * self.length * self.width))

    def reset(self) -> None:
        """The weights depend on the role alone, so that every rack has the same model."""
        self.generator.manual_seed(SEED + self.exchange.role)
        for each in self.weights:
            deviation = 1 if each is self.embedding else 0.3 / math.sqrt(self.width)
            each.reset(self.generator, deviation, self.precision)
        self.generator.manual_seed(SEED + (self.exchange.rack + 1) * self.exchange.roles + self.exchange.role)

    def whole(self, weights: Weights, *row_counts: int) -> Any:
        """The matrices that all the shards make up."""
        flat = Gathered.apply(weights.working, self.exchange, weights.name)
        sizes = [rows * self.width for rows in row_counts]
        pieces = flat.split([*sizes, flat.numel() - sum(sizes)])
        return [piece.view(-1, self.width) for piece in pieces[:-1]]

    def attend(self, state: Any, weights: Weights) -> Any:
        matrices = self.whole(weights, *[self.width] * 4)
        normal = functional.layer_norm(state, (self.width,))
        shape = (self.tokens // self.length, self.length, -1, min(HEAD_WIDTH, self.width))
        query, key, value = (functional.linear(normal, each).view(shape).transpose(1, 2) for each in matrices[:3])
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return functional.linear(mixed.transpose(1, 2).reshape(-1, self.width), matrices[3])

    def consult(self, state: Any, expert: Weights) -> Any:
        roles, size = self.exchange.roles, 4 * self.width**2
        up, down, _ = expert.working.split([size, size, expert.working.numel() - 2 * size])
        padding = rounded_up(self.tokens, 8 * roles) - self.tokens
        normal = functional.pad(functional.layer_norm(state, (self.width,)), (0, 0, 0, padding))
        own = Swapped.apply(normal.view(roles, -1, self.width), self.exchange, f"tokens for {expert.name}")
        hidden = functional.gelu(functional.linear(own, up.view(-1, self.width)))
        answers = functional.linear(hidden, down.view(self.width, -1))
        returned = Swapped.apply(answers, self.exchange, f"tokens from {expert.name}")
        return returned.view(-1, self.width)[: self.tokens]

    def train(self, step: int) -> Any:
        """One step, which gives its loss. Low tokens are the commonest, and each decides its target."""
        chance = torch.rand(self.tokens, generator=self.generator, device=self.exchange.device)
        tokens = (chance**4 * (self.vocabulary - 1)).long()
        state = functional.embedding(tokens, *self.whole(self.embedding, self.vocabulary))
        for layer in range(self.layers):
            state = state + self.attend(state, self.attention[layer])
            state = state + self.consult(state, self.experts[layer])
        scores = functional.linear(functional.layer_norm(state, (self.width,)), *self.whole(self.head, self.vocabulary))
        loss = functional.cross_entropy(scores.float(), (7 * tokens + 1) % self.vocabulary)
        loss.backward()
        for each in self.weights:
            each.update(self.exchange, step, LEARNING_RATE / self.width)
        return loss.detach()


def watch(exchange: Exchange, patience_s: float) -> None:
    """Ends a rank that makes no progress. The others wait inside a collective, so the one that hangs is outside."""
    progress, since = None, time.monotonic()
    while time.monotonic() - since < patience_s:
        time.sleep(min(patience_s / 10, 2))
        marks = exchange.marks
        passed = len(marks)
        while passed and not exchange.clock.is_past(marks[passed - 1]):
            passed -= 1
        if progress != marks[passed - 1 : passed]:
            progress, since = marks[passed - 1 : passed], time.monotonic()
    say("stuck", rank=exchange.rank, in_collective=passed % 2 == 1, seconds=patience_s)
    # The first rank to exit ends the job, so the others are given time to speak.
    time.sleep(patience_s / 4)
    os._exit(STUCK_EXIT)


def sample(rank: int, argv: list[str]) -> None:
    """Prints the power, temperature and slowdowns of the GPUs of this tray, for as long as the process lives."""
    while True:
        time.sleep(SAMPLE_SECONDS)
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=20)
            say("sample", rank=rank, rows=done.stdout.splitlines()[:8])


def one_pass(model: Model, steps: int) -> tuple[Any, list[float], dict[str, float]]:
    """The digests of the rack by role, the time that this rank computed in each step, and the figures of the pass."""
    exchange, clock = model.exchange, model.exchange.clock
    model.reset()
    exchange.digests, losses, step_s, busy_s = [], [], [], []
    for step in range(1, steps + 1):
        clock.wait()
        exchange.marks, began, first = [], time.perf_counter(), clock.mark()
        losses.append(model.train(step))
        marks = [first, *exchange.marks, clock.mark()]
        clock.wait()
        step_s.append(time.perf_counter() - began)
        busy_s.append(sum(clock.seconds(marks[n], marks[n + 1]) for n in range(0, len(marks), 2)))
    own = torch.stack([digest for _, digest in exchange.digests])
    by_role = exchange.gathered(own, exchange.in_rack).roll(exchange.shift, 0).cpu()
    figures = {"step_s": statistics.median(step_s), "first_loss": float(losses[0]), "last_loss": float(losses[-1])}
    return by_role, busy_s, figures


def differs(exchange: Exchange, tables: list[Any], shifts: list[int]) -> bool:
    """Whether the passes differ in any rack. All that follows a difference is spoilt, so only the first is printed."""
    unequal = (torch.stack(tables) != tables[0]).any(0)
    positions, count = unequal.any(0).nonzero(), unequal.shape[1]
    first = exchange.least(int(positions[0]) if len(positions) else count)
    if first < count and unequal[exchange.seat, first]:
        holders = [exchange.rack * exchange.roles + (exchange.seat - shift) % exchange.roles for shift in shifts]
        digests = [f"{int(table[exchange.seat, first]) % 2**64:016x}" for table in tables]
        side, _, what = exchange.digests[first][0].partition(" ")
        say("difference", side=side, what=what, ranks=holders, digests=digests)
    return bool(first < count)


def train(options: argparse.Namespace) -> None:
    exchange, began = Exchange(options), time.monotonic()
    name, sms = "cpu", 0
    if exchange.clock.on_gpu:
        torch.cuda.set_device(exchange.device)
        properties = torch.cuda.get_device_properties(exchange.device)
        name, sms = properties.name, properties.multi_processor_count
    software = f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}"
    place = {"rank": exchange.rank, "host": socket.gethostname(), "gpu": exchange.local_rank}
    say("rank", **place, name=name, sms=sms, software=software)
    # The public function does the same, and takes seconds to import the compiler.
    torch._C._set_deterministic_algorithms(True)
    torch._C._set_deterministic_fill_uninitialized_memory(False)
    exchange.connect(options)
    threading.Thread(target=watch, args=(exchange, options.patience), daemon=True).start()
    if options.sampler and exchange.local_rank == 0:
        threading.Thread(target=sample, args=(exchange.rank, shlex.split(options.sampler)), daemon=True).start()
    model = Model(exchange, options)
    if exchange.rank == 0:
        sizes = {"layers": model.layers, "width": model.width, "tokens": model.tokens, "step_flop": model.step_flop}
        say("model", ranks=exchange.ranks, racks=exchange.racks, steps=options.steps, **sizes)
    busy_s, rounds, goes_on = [], 0, True
    while goes_on:
        # The three holders of a role are a third of the rack apart, so that one bad tray cannot outvote the rest.
        shifts = [(rounds + n * max(exchange.roles // PASSES, 1)) % exchange.roles for n in range(PASSES)]
        tables = []
        for exchange.shift in shifts:
            by_role, own_busy_s, figures = one_pass(model, options.steps)
            tables.append(by_role)
            busy_s += own_busy_s
            if exchange.rank == 0:
                say("pass", **figures, digest=f"{int(by_role.sum()) % 2**64:016x}")
        rounds += 1
        is_wrong = differs(exchange, tables, shifts)
        goes_on = bool(exchange.least(int(time.monotonic() - began < options.seconds))) and not is_wrong
    peak_bytes = torch.cuda.max_memory_allocated() if exchange.clock.on_gpu else 0
    say("done", rank=exchange.rank, rounds=rounds, busy_s=statistics.median(busy_s), peak_bytes=peak_bytes)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("label", help="it marks the command as that of the training load")
    parser.add_argument("--master", default="127.0.0.1", help="the host of rank 0")
    parser.add_argument("--port", type=int, default=29572)
    parser.add_argument("--racks", type=int, default=1, help="each has an equal run of the ranks")
    parser.add_argument("--seconds", type=float, default=0, help="rounds are begun for this long")
    parser.add_argument("--patience", type=float, default=120, help="seconds without progress that are a hang")
    parser.add_argument("--sampler", default="", help="a command that prints one row for each GPU")
    parser.add_argument("--steps", type=int, default=8, help="in each pass")
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=0, help="by default, as many as fill the GPU")
    parser.add_argument("--sequences", type=int, default=16, help="for each GPU in each step")
    parser.add_argument("--sequence-length", type=int, default=1024)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    train(parser.parse_args())


if __name__ == "__main__":
    main()
