"""Each parser on a file in its program's format that the simulator had no part in."""

from dataclasses import asdict, is_dataclass

import pytest

from tests.support.cli import FIXTURES
from tests.support.samples import PARSERS

LEAF, SPINE, PORT_GUID = "02005e0000530100", "02005e0000530200", "02005e0000532a11"
# By parser: the value at each path into its reading. A path is field names, keys and indexes, joined by slashes.
EXPECTED = {
    "redfish": {
        "serials": {"tray": "1334025000417", "board1": "1644025000902", "cartridge0": "1821425000731"},
        "slots": (5,),
        "power_state": "On",
        "detectors/0/is_wet": True,
        "detectors/1/is_wet": False,
        "detectors/1/is_broken": True,
        "shuts_off_on_leak": False,
        "parts/HGX_CPU_0/conditions": (("Critical", "CPU_THERMAL_TRIP"),),
        "firmware/FW_BMC_0/version": "25.02-4",
        "firmware_members": 2,
        "tray_watts": 1204.5,
        "sensors/1/thresholds": {"UpperCaution": 40, "UpperFatal": 45},
        "stale": ("HGX_GPU_0_TEMP_0",),
        "unread/0/path": "UpdateService/FirmwareInventory/UEFI",
    },
    "gemm": {"gpus/0/values/bf16": 1542.25, "gpus/0/votes/fp8/differing": 3, "gpus/0/sms": 152},
    "training-load": {"model/layers": 24, "passes/0/step_s": 0.625, "stuck": {1: False}, "heat/0/0/peak_w": 1040.25},
    "training": {"steps": 1, "last_loss": 6.25, "step_s": 4.125, "tflop_s": 1010.5},
    "stressapptest": {"incidents": 3, "gbyte_s": None},
    "fio": {"sections/0007:01:00.0/value/gbyte_s": 6.5, "sections/0007:01:00.0/value/error": 0},
    "host": {
        "cpus": 144,
        "numa_nodes": 2,
        "memory_gib": 960,
        "os": "Ubuntu 24.04.2 LTS",
        "devices/0000:03:00.0/link/width": 8,
        "devices/0000:03:00.0/best_link/width": 16,
        "devices/0000:03:00.0/errors": {"correctable": 7},
        "drives/nvme0/pci": "0007:01:00.0",
    },
    "clock": {"sections/tracking/value": {"offset_s": -0.00004125, "synchronised": True, "is_own_source": False}},
    "drives": {"sections/nvme0/value": {"critical_warning": 1, "media_errors": 3, "percent_used": 12}},
    "gpu-query": {
        "gpus/0/bus": "0019:06:00",
        "gpus/0/device_id": "2941",
        "gpus/0/memory_mib": 189471,
        "gpus/0/position": {"chassis": "1821425000731", "slot": "5", "tray": "4", "module": "3"},
        "gpus/0/versions/driver": "580.105.08",
        "gpus/0/domain": "7d1c40be-52aa-4c19-9e03-6b8f21d4a5c7.32766",
        "gpus/0/fabric_faults": (),
        "gpus/0/uncorrectable_since_boot": 1,
        "gpus/0/uncorrectable_ever": 3,
        "gpus/0/needs_repair": ("remapped_row_pending",),
        "gpus/0/slowdown_us/sw_therm_slowdown": 4100250,
    },
    "nvlink-status": {"gpus/0/gbyte_s": {0: 53.125, 1: 0, 2: 53.125}, "gpus/1/all_inactive": True},
    "nvlink-errors": {
        "counts": {(0, 1, "Link recovery successful events"): 4, (0, 1, "Symbol Errors"): 27},
        "rates": {(0, 1, "Symbol BER"): 3e-14},
        "readable": {0: {0: 4, 1: 3}},
    },
    "nvbandwidth": {
        "tables/0/name": "host_to_device_memcpy_ce",
        "tables/0/rows": ((201.5, 199.25),),
        "tables/1/rows": ((None, 781.4), (779.1, None)),
        "gpu_names": {"NVIDIA GB200"},
    },
    "testcases": {"names": {"host_to_device_memcpy_ce", "multinode_bisect_write_ce"}},
    "nccl": {
        "runs/0/collective": "alltoall",
        "runs/0/rank_count": 4,
        "runs/0/ranks/2/host": "r04-t06",
        "runs/0/rows/0/busbw": 600,
        "runs/0/rows/1/size": 2**31,
        "runs/0/rows/1/busbw": 630,
        "runs/0/footer": True,
    },
    "imex": {
        "addresses": ("192.0.2.21", "192.0.2.22", "192.0.2.23"),
        "states": ("READY", "READY", "UNAVAILABLE"),
        "broken": ((0, 2, "N"), (1, 2, "D"), (2, 0, "I"), (2, 1, "I"), (2, 2, "I")),
        "domain_state": "DEGRADED",
    },
    "kernel-log": {
        "xids/0/number": 149,
        "xids/0/link": 12,
        "xids/0/severity": "fatal",
        "xids/1/severity": "echo",
        "errors/0/fault": "nic-fatal",
        "errors/0/pci": "0010:03:00.0",
        "span": (0, 9044.7812),
        "from_boot": True,
        "has_end": True,
    },
    "identity": {
        "hostname": "r04-t05.hall.example",
        "boot": "6f1d2c9a-83b4-4e57-a0c1-92d7e5b3f864",
        "imex_channels": 1,
        "addresses": ("192.0.2.21", "172.17.0.1", "2001:db8::21"),
    },
    "nics": {
        "ports/0002:03:00.0/adapter": "ConnectX-7",
        "ports/0002:03:00.0/device": "mlx5_1",
        "ports/0002:03:00.0/up": True,
        "ports/0002:03:00.0/gbit_s": 400,
        "ports/0002:03:00.0/guid": PORT_GUID,
        "ports/0002:03:00.0/errors": {"symbol_error": 0, "link_downed": 2},
    },
    "mlxlink": {
        "state": "Active",
        "gbit_s": 400,
        "standard_fec": True,
        "raw_ber": 7e-9,
        "effective_ber": 0,
        "symbol_ber": None,
        "minutes": 812.5,
        "errors/1": ("Link Down Counter", 1),
        "power/0": {"direction": "Rx", "lanes_dbm": (1.412, 1.096, -3.25, 1.377), "low_dbm": -8, "high_dbm": 6.5},
    },
    "mlxlink-each": {
        "sections/0000:03:00.0/value/gbit_s": 800,
        "sections/0002:03:00.0/code": 1,
        "sections/0002:03:00.0/value/problems/0/code": "tool-error",
    },
    "perftest": {"gbit_s": (390,)},
    "ibnetdiscover": {
        f"switches/{LEAF}": {"name": "leaf-b", "lid": 7, "neighbours": [SPINE]},
        "adapters/-1": {"guid": PORT_GUID, "description": "r04-t05 mlx5_1", "switch": LEAF, "port": 5},
        "trunks": ((LEAF, 33, SPINE, 2), (SPINE, 2, LEAF, 33)),
    },
    "lldp": {"neighbours/0": {"interface": "enP2p3s0np0", "system": "leaf-b", "port": "swp9s1"}},
    "routing": {"enabled": False},
    "burn": {
        "gpus/0/peak_w": 1174.62,
        "gpus/0/samples": 2,
        "gpus/1/hottest_c": 89,
        "gpus/1/slowdowns": {"sw_thermal_slowdown"},
        "diagnostic/results/0/status": "pass",
        "diagnostic/results/1": {"test": "targeted_power", "gpu": 1, "status": "fail"},
        "diagnostic/errors/0/message": "GPU 1 did not reach its target power",
    },
    "nodes": {
        "nodes/r04-t05": {"state": "idle", "reason": ""},
        "nodes/r04-t06": {"state": "drained", "reason": "fan 2 | ticket 4471"},
        "nodes/r04-t07/state": "down*",
    },
    "partition": {"seconds": 4 * 86400},
    "job": {"state": "RUNNING", "nodes": ("r04-t05", "r04-t06", "r04-t09"), "seconds_left": 93784},
    "ibstat": {"states": {"mlx5_0/1": "Down", "mlx5_1/1": "Active"}},
    "cluster": {"value": ("enabled", "down")},
    "apps": {
        "value": (
            "nmx-controller is not ok",
            "the control plane is CONTROL_PLANE_STATE_UNCONFIGURED",
            "GFM: UNINITIALIZED",
        )
    },
    "health": {"value": ("LEAKAGE-4: detected leakage", "ASIC2: temperature is too hot")},
    "partitions": {
        "value/0": {"name": "front", "gpus": 40, "health": "healthy"},
        "value/1": {"name": "back", "gpus": 32, "health": "degraded"},
    },
    "ports": {
        "value/acp17": {"faults": (), "gbit_s": 400},
        "value/acp18": {"faults": ("logical-state down", "physical-state polling"), "gbit_s": None},
    },
    "serial": {"value": "MT2519X04471"},
    "firmware": {"value": {"ASIC": "35.2014.2152", "BMC": "88.0002.1140"}},
}


def files_of(name):
    return list((FIXTURES / "output").glob(f"{name}.*"))


def value_at(value, path):
    for part in path.split("/"):
        if isinstance(value, dict):
            value = {str(key): each for key, each in value.items()}[part]
        else:
            value = value[int(part)] if isinstance(value, tuple | list) else getattr(value, part)
    return asdict(value) if is_dataclass(value) else value


def test_every_parser_has_one_fixture_and_its_values():
    assert [name for name in PARSERS if len(files_of(name)) != 1 or not EXPECTED.get(name)] == []


@pytest.mark.parametrize("name", EXPECTED)
def test_the_values_read_from_a_fixture(name):
    [file] = files_of(name)
    reading = PARSERS[name](file.read_text(encoding="utf-8"))
    assert reading.problems == ()
    assert {path: value_at(reading, path) for path in EXPECTED[name]} == EXPECTED[name]
