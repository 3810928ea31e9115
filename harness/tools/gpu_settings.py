"""The settings and the wear of one GPU, from its element in `nvidia-smi -q -x`."""

import re
from dataclasses import dataclass
from functools import partial
from xml.etree.ElementTree import Element

_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)(?: W| MHz| bank\(s\)|x)?")


@dataclass(frozen=True, slots=True)
class PowerLimit:
    watts: float | None = None
    default_watts: float | None = None


@dataclass(frozen=True, slots=True)
class GpuSettings:
    """Each value is None, or empty, where nvidia-smi prints N/A or has no such element."""

    uuid: str = ""
    power: PowerLimit = PowerLimit()
    module_power: PowerLimit = PowerLimit()
    """That of the board, which two GPUs and their CPU share."""
    max_sm_mhz: float | None = None
    max_memory_mhz: float | None = None
    application_mhz: float | None = None
    default_application_mhz: float | None = None
    pcie_generation: float | None = None
    pcie_width: float | None = None
    pcie_max_width: float | None = None
    pcie_replays: float | None = None
    c2c: bool | None = None
    mig: bool | None = None
    """It is on, or will be after the next reset."""
    ecc_after_reset: bool | None = None
    correctable_errors: float | None = None
    """Over the GPU's life."""
    rows_remapped_for_correctable: float | None = None
    banks_without_spares: float | None = None


def text_under(parent: Element, *tags: str) -> str:
    """The text under these nested tags, or "". Finding one tag at a time is ten times as quick as finding a path."""
    element: Element | None = parent
    for tag in tags:
        element = None if element is None else element.find(tag)
    return "" if element is None else (element.text or "").strip()


def parse(gpu: Element) -> GpuSettings:
    """Reads elements like `<current_power_limit>1400.00 W</current_power_limit>`."""
    text = partial(text_under, gpu)

    def quantity(*tags: str) -> float | None:
        found = _QUANTITY.fullmatch(text(*tags))
        return float(found[1]) if found else None

    def switch(*tags: str) -> bool | None:
        return {"Enabled": True, "Disabled": False}.get(text(*tags))

    def power(tag: str) -> PowerLimit:
        return PowerLimit(quantity(tag, "current_power_limit"), quantity(tag, "default_power_limit"))

    link = ("pci", "pci_gpu_link_info")
    counts = [quantity("ecc_errors", "aggregate", f"{memory}_correctable") for memory in ("sram", "dram")]
    return GpuSettings(
        uuid=text("uuid") if text("uuid").startswith("GPU-") else "",
        power=power("gpu_power_readings"),
        module_power=power("module_power_readings"),
        max_sm_mhz=quantity("max_clocks", "sm_clock"),
        max_memory_mhz=quantity("max_clocks", "mem_clock"),
        application_mhz=quantity("applications_clocks", "graphics_clock"),
        default_application_mhz=quantity("default_applications_clocks", "graphics_clock"),
        pcie_generation=quantity(*link, "pcie_gen", "current_link_gen"),
        pcie_width=quantity(*link, "link_widths", "current_link_width"),
        pcie_max_width=quantity(*link, "link_widths", "max_link_width"),
        pcie_replays=quantity("pci", "replay_counter"),
        c2c=switch("c2c_mode"),
        mig=switch("mig_mode", "pending_mig") or switch("mig_mode", "current_mig"),
        ecc_after_reset=switch("ecc_mode", "pending_ecc"),
        correctable_errors=None if counts == [None, None] else sum(filter(None, counts)),
        rows_remapped_for_correctable=quantity("remapped_rows", "remapped_row_corr"),
        banks_without_spares=quantity("remapped_rows", "row_remapper_histogram", "row_remapper_histogram_none"),
    )
