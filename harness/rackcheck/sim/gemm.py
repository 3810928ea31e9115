"""A Python with PyTorch, running rackcheck's GEMM probe or its training load."""

from rackcheck.sim import start_up, training
from rackcheck.sim.faults import Trait
from rackcheck.sim.world import Call, Reply, World, as_json

_SOFTWARE = "PyTorch 2.9.0+cu130, CUDA 13.0, cuBLAS of 595773576 bytes"
_REPEATS = {"bf16": 15840, "fp8": 26400, "fp32": 640}
# How much healthy GPUs differ for good, and how much a launch differs as a share of the site's noise. A burst's noise
# and the default `simulator.gpu_spread` give the 0.4% published for one rack. The sustained ones are assumptions.
_BURST_NOISE = 0.2
_SUSTAINED_SPREAD, _SUSTAINED_NOISE = 0.015, 0.5


def python(world: World, call: Call) -> Reply:
    if "rackcheck-training" in call.argv:
        return training.train(world, call)
    if call.argv[1:2] + call.argv[3:5] != ("-c", "rackcheck-probe", "--gpus"):
        return Reply(stderr="python3: only rackcheck's probe is simulated\n", code=2)
    if Trait.NO_PYTORCH in world.traits or world.fault("pytorch-broken", world.site.rack_of[call.host].name):
        return _printed({"unavailable": "PyTorch cannot be imported: No module named 'torch'"}, 1)
    if call.argv[5] == "0":
        return _printed({"software": _SOFTWARE, "gpus": []}, 5)
    if broken := start_up.cuda_error(world, call):
        return Reply(stderr=f"Traceback (most recent call last):\nRuntimeError: CUDA error: {broken[2]}\n", code=1)
    present, rack = world.gpus(call.host), world.offset(call.trays)
    absent = {"name": "cuda", "tflop_s": {}, "votes": {}, "error": "RuntimeError: CUDA error: invalid device ordinal"}
    gpus = [
        {"index": index} | (_gpu(world, call, present[index], rack) if index < len(present) else absent)
        for index in range(int(call.argv[5]))
    ]
    return _printed({"software": _SOFTWARE, "burst_of": "ones", "gpus": gpus}, 110)


def _printed(result: object, seconds: float) -> Reply:
    return Reply(f"rackcheck-probe {as_json(result)}", seconds=seconds)


def _gpu(world: World, call: Call, gpu: int, rack: float) -> dict[str, object]:
    model, where, watts = world.model, f"{call.host}/gpu{gpu}", world.power_limit_watts(call.host, gpu)
    by_power = world.speed_by_power(call.host, gpu)
    speed = rack * by_power * (1 - world.fault("gpu-slow-math", where))
    chip = world.own_share(where, "sustained", _SUSTAINED_SPREAD)

    def noise(name: str, share: float) -> float:
        return world.noise(call.key, where, name, sigma=share * world.settings.noise)

    burst = (
        model.burst_tflop_s * world.own_share(where, "burst", world.settings.gpu_spread) * noise("burst", _BURST_NOISE)
    )
    rates = {
        "burst": burst,
        "bf16": model.bf16_tflop_s * chip * noise("bf16", _SUSTAINED_NOISE),
        "fp8": model.fp8_tflop_s * chip * noise("fp8", _SUSTAINED_NOISE),
    }
    flips = world.fault("bit-flips", where)
    return {
        "name": model.name,
        "sms": 152,
        "tflop_s": {name: round(speed * rate, 2) for name, rate in rates.items()},
        "votes": {
            name: {
                "digest": f"{repeats**5 % 2**64:016x}",
                "repeats": repeats,
                "differing": 3 if flips and name == "bf16" else 0,
            }
            for name, repeats in _REPEATS.items()
        },
        "sm_mhz": round(0.8 * model.sm_mhz * chip * by_power),
        "watts": round(0.99 * watts, 2),
        "celsius": 66 + world.number(call.host, gpu) % 6,
    }
