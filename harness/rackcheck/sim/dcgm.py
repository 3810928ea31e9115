"""`dcgmi diag`, as in DCGM 4."""

import getopt
from typing import Any

from rackcheck.sim.faults import Trait
from rackcheck.sim.world import Call, Reply, World, as_json

BURN_SECONDS = 1200
_STRESS_SECONDS = {"diagnostic": 180, "targeted_stress": 30, "targeted_power": 120}
_LEVEL_3 = ("memory", "pcie", "nvbandwidth", *_STRESS_SECONDS)
_START_UP_S = 10
_BUSY = {
    "nvbandwidth": {
        "warning": "The memory copy utilization for the GPU: 0 is greater than 10%.",
        "error_id": 38,
        "error_category": 10,
        "error_severity": 2,
    },
    "memory": {"warning": "Unable to create a CUDA context", "error_id": 64, "error_category": 6, "error_severity": 4},
}
_LOW_POWER = {"warning": "Max power of 330.0 is too low", "error_id": 63, "error_category": 14, "error_severity": 4}
_SLOWED = {
    "warning": "There were thermal violations totaling 0.0 seconds",
    "error_id": 40,
    "error_category": 9,
    "error_severity": 1,
}
_FAULTY = {"warning": "Found 12 faulty memory elements", "error_id": 52, "error_category": 10, "error_severity": 2}


def dcgmi(world: World, call: Call) -> Reply:
    try:
        options, rest = getopt.getopt(list(call.argv[2:]), "r:jp:", ["enable-heartbeat"])
    except getopt.GetoptError:
        options, rest = [], []
    chosen = dict(options).get("-r", "")
    names = _LEVEL_3 if chosen == "3" else tuple(chosen.split(","))
    if call.argv[1:2] != ("diag",) or rest or not set(names) <= set(_LEVEL_3):
        return Reply(stderr="PARSE ERROR: Couldn't find match for argument\n", code=1)
    parameters = dict(each.split("=") for option, text in options if option == "-p" for each in text.split(";"))
    tests = [_test(world, call, name, parameters) for name in ("software", *names)]
    seconds = sum(float(parameters.get(f"{name}.test_duration", _STRESS_SECONDS.get(name, 0))) for name in names)
    return Reply(
        as_json({"DCGM Diagnostic": {"test_categories": [{"category": "Hardware", "tests": tests}]}}),
        code=226 if any(test["test_summary"]["status"] == "Fail" for test in tests) else 0,
        seconds=BURN_SECONDS if chosen == "3" else _START_UP_S + seconds,
    )


def _test(world: World, call: Call, name: str, parameters: dict[str, str]) -> dict[str, Any]:
    gpus = world.gpus(call.host)
    unknown_gpu = Trait.DCGM_UNKNOWN_GPU in world.traits or world.site.generation == "rubin"
    status, errors = "Pass", {}
    if name in _STRESS_SECONDS and unknown_gpu and parameters.get(f"{name}.is_allowed") != "true":
        status = "Skip"
    elif name in _BUSY and world.fault("dcgm-busy", call.host):
        # One GPU has the reason, and all are marked as failed.
        status, errors = "Fail", {0: _BUSY[name]}
    elif name == "targeted_power" and unknown_gpu and parameters.get(f"{name}.target_power_min_ratio") != "0":
        errors = dict.fromkeys(range(len(gpus)), _LOW_POWER)
    # The trial before the soak is too short to meet these.
    elif name == "diagnostic" and parameters.get("diagnostic.test_duration") != "10":
        errors = {0: _SLOWED} if Trait.COOL_THERMAL_COUNTER in world.traits else {}
        errors |= {
            index: _FAULTY for index, gpu in enumerate(gpus) if world.fault("burn-fails", f"{call.host}/gpu{gpu}")
        }
    results = [{"entity_group": "GPU", "entity_id": index, "status": status} for index in range(len(gpus))]
    for index, error in errors.items():
        results[index] |= {"status": "Fail", "warnings": [error]}
    summary = {"status": "Fail", "warnings": list(errors.values())} if errors else {"status": status}
    return {"name": name, "results": results, "test_summary": summary}
