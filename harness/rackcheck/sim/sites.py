"""Site files for simulated sites, as `demo`, the tests and the benchmarks use them."""

from collections.abc import Sequence

import tomlkit

from rackcheck.sim.faults import BMC_KINDS

_RACKS_PER_UNIT = 8


def simulated_site(
    racks: int,
    generation: str = "gb300",
    faults: Sequence[str] = (),
    *,
    name: str = "demo",
    seed: int = 7,
    per_unit: int | None = None,
    noise: float = 0.01,
    bmcs: bool = False,
) -> str:
    """From four racks up there are at least two units, so that the tests between units have something to do.

    The racks list their BMCs if asked to, or if a fault needs them.
    """
    per_unit = per_unit or (min(_RACKS_PER_UNIT, -(-racks // 2)) if racks > 3 else racks)
    names = [f"r{number:02}" for number in range(1, racks + 1)]
    listed = [
        {"name": rack, "nodes": f"{rack}-t[01-18]", "switches": f"{rack}-sw[1-9]", "unit": f"su{index // per_unit + 1}"}
        for index, rack in enumerate(names)
    ]
    if bmcs or any(fault.strip().partition(":")[0].lower() in BMC_KINDS for fault in faults):
        ranges = {"bmcs": "bmc[01-18]", "switch_bmcs": "swbmc[1-9]", "power_shelves": "ps[1-8]"}
        listed = [rack | {key: f"{rack['name']}-{own}" for key, own in ranges.items()} for rack in listed]
    return tomlkit.dumps(
        {
            "name": name,
            "generation": generation,
            "simulator": {"seed": seed, "noise": noise, "faults": list(faults)},
            "racks": listed,
        }
    )
