"""Refuses a floor that no rack could reach, such as one in Gb/s that was written as GB/s."""

from pathlib import Path

from harness.model.criteria import Criteria
from harness.model.errors import InputError

_ON_NVLINK = {
    **dict.fromkeys(("scale-up.alltoall", "scale-up.all-gather", "scale-up.reduce-scatter", "scale-up.sendrecv"), 1),
    **dict.fromkeys(("scale-up.pair-one-way", "scale-up.bisect", "scale-out.mixed-all-gather"), 1),
    # With reduction in the switches, all_reduce's busbw can come near twice the rate of the links.
    **dict.fromkeys(("scale-up.all-reduce", "scale-out.mixed-all-reduce", "scale-up.pair-both-ways"), 2),
}
"""The most that each figure can be, as a multiple of the rate of one GPU's links."""
_ON_THE_NICS = {
    "scale-out.rail-split": 1,
    # Between two racks, half of what a GPU sends stays on NVLink.
    **dict.fromkeys(("scale-out.alltoall", "scale-out.alltoall-across-units", "scale-out.alltoall-large"), 2),
}
"""The same, as a multiple of one GPU's scale-out rate."""


def refuse_floors_out_of_reach(criteria: Criteria, nic_gbit_s: float, nics_per_gpu: float, path: Path) -> None:
    hardware = criteria.hardware
    links_gbyte_s, nics_gbyte_s = hardware.links_per_gpu * hardware.link_gbyte_s, nic_gbit_s / 8
    of_links, of_nics = "hardware.link_gbyte_s", "fabric.nic_gbit_s"

    def refuse(name: str, most_gbyte_s: float, whole_gbyte_s: float, rate_key: str) -> None:
        """`whole_gbyte_s` is the rate that a share of 100% stands for."""
        limit = criteria.limits.get(name)
        if limit is None or limit.fail is None:
            return
        floor_gbyte_s = limit.scaled(whole_gbyte_s).fail or 0
        if floor_gbyte_s > round(most_gbyte_s, 2):
            raise InputError(
                f'{path}: limits."{name}": no rack can reach a floor of {limit.fail:g} {limit.unit}, since the '
                f"hardware carries at most {most_gbyte_s:g} GB/s, which is {8 * most_gbyte_s:g} Gb/s. Check its "
                f"unit; or if the hardware is faster, set {rate_key}"
            )

    refuse("nvlink.link-rate", hardware.link_gbyte_s, hardware.link_gbyte_s, of_links)
    refuse("links.bandwidth", nics_gbyte_s / nics_per_gpu, nics_gbyte_s / nics_per_gpu, of_nics)
    for name, times in _ON_NVLINK.items():
        refuse(name, times * links_gbyte_s, links_gbyte_s, of_links)
    for name, times in _ON_THE_NICS.items():
        refuse(name, times * nics_gbyte_s, times * nics_gbyte_s, of_nics)
