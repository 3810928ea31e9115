"""`discover` reads which GPU each NIC serves, and says so where it can only assume it."""

import os
import subprocess

from rackcheck.sim.programs import answer
from rackcheck.sim.world import Call, World
from rackcheck.tools import gpu_query, nic_pairing, nics
from rackcheck.workflows.setup.rack_grouping import gpus_served, propose_nics
from tests.support.simulation import small_plan

ADDRESSES = [f"020{number}:00:00.0" for number in range(4)]


def read(plan, argv, parse):
    return {"r01-t01": parse(answer(World(plan), Call(argv, ("r01-t01",), "")).stdout)}


def proposed(plan):
    pairings = read(plan, nic_pairing.argv(plan.site), nic_pairing.parse)
    served = gpus_served(pairings, read(plan, gpu_query.argv(plan.site), gpu_query.parse))
    return propose_nics(read(plan, nics.argv(), nics.parse), plan.criteria, served)


def test_the_script_joins_a_nic_to_its_data_direct_function(tmp_path):
    for pci, device, chip in (
        ("0000:03:00.0", "0x1023", "a"),
        ("0008:03:00.0", "0x2100", "b"),
        ("0009:03:00.0", "0x2100", "a"),
    ):
        folder = tmp_path / "bus/pci/devices" / pci
        folder.mkdir(parents=True)
        (folder / "vendor").write_text("0x15b3\n")
        (folder / "device").write_text(f"{device}\n")
        (folder / "vpd").write_bytes(
            b"\x82\x04\x00name\x90\xff\x00PN\x03900V3\x20" + chip.encode() * 32 + b"VA\x02ok\x78"
        )
    env = os.environ | {"RACKCHECK_SYSFS": str(tmp_path)}
    said = subprocess.run(nic_pairing.argv(small_plan(1).site), env=env, capture_output=True, text=True).stdout
    assert nic_pairing.parse(said).gpu_domains == {"0000:03:00.0": "0009"}


def test_the_pairing_is_read_as_root_and_otherwise_assumed():
    fabric = {"nics": [{"pci": pci, "gpu": gpu} for pci, gpu in zip(ADDRESSES, (0, 1, 3, 2), strict=True)]}
    keys, note = proposed(small_plan(1, fabric=fabric, sudo=True))
    assert (keys["nics"], "assumed" in note) == (fabric["nics"], False)
    keys, note = proposed(small_plan(1, fabric=fabric))
    assert ([nic["gpu"] for nic in keys["nics"]], "assumed" in note) == ([1, 0, 3, 2], True)


def test_slow_ports_are_pointed_out_and_never_written_as_the_design():
    keys, note = proposed(small_plan(1, generation="rubin", fabric={"nic_profile": "connectx-9-200g"}))
    assert keys == {"nic_profile": "connectx-9", "network": "ethernet"}
    assert "fabric.nic_gbit_s = 400" in note
