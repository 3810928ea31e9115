"""`dcgmi diag`, as in DCGM 4."""

import getopt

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
_FAULTY = {"warning": "Found 12 faulty memory elements", "error_id": 58, "error_category": 10, "error_severity": 2}


def dcgmi(world: World, call: Call) -> Reply:
    try:
        options, rest = getopt.getopt(list(call.argv[2:]), "r:jp:")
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
        code=226 if any(test["test_summary"] == {"status": "Fail"} for test in tests) else 0,
        seconds=BURN_SECONDS if chosen == "3" else _START_UP_S + seconds,
    )


def _test(world: World, call: Call, name: str, parameters: dict[str, str]) -> dict[str, object]:
    unknown_gpu = Trait.DCGM_UNKNOWN_GPU in world.traits or world.site.generation == "rubin"
    outcome: dict[str, object] = {"status": "Pass"}
    if name in _STRESS_SECONDS and unknown_gpu and parameters.get(f"{name}.is_allowed") != "true":
        outcome = {"status": "Skip"}
    elif name in _BUSY and world.fault("dcgm-busy", call.host):
        outcome = {"status": "Fail", "warnings": [_BUSY[name]]}
    results = [{"entity_group": "GPU", "entity_id": index} | outcome for index in range(len(world.gpus(call.host)))]
    for index, gpu in enumerate(world.gpus(call.host)):
        # The trial before the soak is too short to meet it.
        if (
            name == "diagnostic"
            and world.fault("burn-fails", f"{call.host}/gpu{gpu}")
            and parameters.get("diagnostic.test_duration") != "10"
        ):
            outcome = {"status": "Fail", "warnings": [_FAULTY]}
            results[index] |= outcome
    return {"name": name, "results": results, "test_summary": {"status": outcome["status"]}}
