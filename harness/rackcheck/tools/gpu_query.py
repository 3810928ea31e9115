"""`nvidia-smi -q -x`: each GPU's identity, state, settings and wear."""

import re
from dataclasses import dataclass, field
from functools import partial
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from rackcheck.model.site import Site
from rackcheck.tools.text import Code, Problem, Problems, lacking, number, tells_of_a_fault, unrecognised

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


def element_under(parent: Element, *tags: str) -> Element | None:
    """Finding one tag at a time is ten times as quick as finding a path."""
    element: Element | None = parent
    for tag in tags:
        element = None if element is None else element.find(tag)
    return element


def text_under(parent: Element, *tags: str) -> str:
    """The text under these nested tags, or ""."""
    element = element_under(parent, *tags)
    return "" if element is None else (element.text or "").strip()


def parse_settings(gpu: Element) -> GpuSettings:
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


LINES_OF_STATE = (
    "<gpu id|correctable|remap|repair|lost|threshold_exceeded|recovery_action|replay_counter|current_link_width"
    "|current_power_limit|<(state|status|summary|bandwidth|route_.*|access_timeout_recovery|incorrect_configuration)>"
)
"""As an extended regular expression: the lines that change only when something is wrong."""
MAX_DEPTH = 32
_LOST = "GPU is lost"
_UNKNOWN = ("", "N/A", _LOST)
# The one good value of each health field. N/A is neutral: healthy trays print it.
_HEALTHY = {
    "summary": "Healthy",
    "bandwidth": "Full",
    "route_recovery_in_progress": "False",
    "route_unhealthy": "False",
    "access_timeout_recovery": "False",
    "incorrect_configuration": "None",
    "partition_assigned": "True",
    "gfm_state": "Connected",
}
_NEEDS_REPAIR = (
    "remapped_rows/remapped_row_pending",
    "remapped_rows/remapped_row_failure",
    "remapped_banks/bank_remapper_pending",
    "ecc_errors/aggregate/sram_threshold_exceeded",
    "ecc_errors/channel_repair_pending",
    "ecc_errors/tpc_repair_pending",
    "ecc_errors/unrepairable_memory",
)
_SOUGHT = (
    # Every driver that runs these GPUs has them, though one may read N/A.
    *("uuid", "gpu_recovery_action", "c2c_mode", "mig_mode/current_mig", "ecc_mode/current_ecc", "max_clocks/sm_clock"),
    *(
        "remapped_rows/remapped_row_pending",
        "remapped_rows/remapped_row_failure",
        "gpu_power_readings/current_power_limit",
    ),
    *("ecc_errors/volatile/dram_uncorrectable", "ecc_errors/volatile/sram_uncorrectable_parity"),
    *("ecc_errors/aggregate/dram_correctable", "ecc_errors/aggregate/sram_threshold_exceeded"),
    *("fabric/health/bandwidth", "fabric/health/route_unhealthy"),
    *("pci/replay_counter", "pci/pci_gpu_link_info/link_widths/current_link_width"),
)
_POSITION = {"chassis": "chassis_serial_number", "slot": "slot_number", "tray": "tray_index", "module": "module_id"}
_SLOWDOWNS = ("sw_therm_slowdown", "hw_therm_slowdown", "hw_power_brake")


def argv(site: Site) -> tuple[str, ...]:
    return (site.tools.nvidia_smi, "-q", "-x")


@dataclass(frozen=True, slots=True)
class Gpu:
    bus: str
    """As the kernel writes it, without the function: `0008:06:00`."""
    name: str
    device_id: str
    serial: str
    memory_mib: int | None
    lost: bool
    recovery_action: str
    position: dict[str, str]
    versions: dict[str, str]
    fabric_faults: tuple[str, ...]
    domain: str | None
    """ClusterUUID with CliqueId. Neither names a domain alone."""
    ecc_enabled: bool | None
    uncorrectable_since_boot: int | None
    uncorrectable_ever: int | None
    rows_remapped: int | None
    needs_repair: tuple[str, ...]
    slowdown_us: dict[str, int]
    temperature_c: float | None = None
    power_w: float | None = None
    settings: GpuSettings = field(default_factory=GpuSettings)
    uuid: str = ""
    part_number: str = ""
    """The board's, which is what a vendor replaces."""
    fabric_unknown: tuple[str, ...] = ()
    """The elements of its fabric that are missing, or that hold a word which is neither good nor bad."""
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GpuQuery:
    gpus: tuple[Gpu, ...] = ()
    problems: Problems = ()
    too_deep: bool = False

    def summary(self) -> dict[str, object]:
        return {
            "gpus": len(self.gpus),
            "fabric_ready": sum(not (gpu.fabric_faults or gpu.fabric_unknown) for gpu in self.gpus),
        }


def parse(text: str) -> GpuQuery:
    """Reads each `<gpu id="00000008:06:00.0">` element."""
    # Starting at the root leaves out a shell prompt, and the DOCTYPE with any entities that it defines.
    start, end = text.find("<nvidia_smi_log>"), text.find("</nvidia_smi_log>")
    if start < 0:
        return GpuQuery(problems=unrecognised(text, "the XML of nvidia-smi -q -x"))
    if end < start:
        return GpuQuery(problems=(Problem(Code.INCOMPLETE, "the XML stops before its closing tag"),))
    if "<nvidia_smi_log>" in text[end:]:
        return GpuQuery(problems=(Problem(Code.UNRECOGNISED, "two XML documents; keep one tray's output to a file"),))
    try:
        root = ElementTree.fromstring(text[start:end] + "</nvidia_smi_log>")
    except (ElementTree.ParseError, ValueError) as error:
        return GpuQuery(problems=(Problem(Code.TOOL_ERROR, f"the XML is not well formed: {error}"),))
    if root.find("/".join("*" * MAX_DEPTH)) is not None:
        return GpuQuery(
            problems=(Problem(Code.UNRECOGNISED, f"the XML is nested more than {MAX_DEPTH} deep"),), too_deep=True
        )
    if root.find("gpu") is None and _text(root, "attached_gpus") != "0":
        return GpuQuery(problems=lacking("<gpu> element"))
    driver = _text(root, "driver_version") or _text(root, "kmd_version")
    return GpuQuery(tuple(_gpu(element, driver) for element in root.findall("gpu")))


def _gpu(gpu: Element, driver: str) -> Gpu:
    uuid, clique = _text(gpu, "fabric/clusterUuid"), _text(gpu, "fabric/cliqueId")
    has_domain = re.fullmatch(r"[0-9a-fA-F-]{32,36}", uuid) and uuid.strip("0-") and clique.isdecimal()
    versions = {
        "driver": driver,
        "vbios": _text(gpu, "vbios_version"),
        "gsp_firmware": _text(gpu, "gsp_firmware_version"),
    }
    fabric_faults, fabric_unknown = _fabric(gpu)
    counters = "clocks_event_reasons_counters/clocks_event_reasons_counters_"
    return Gpu(
        bus=gpu.get("id", "").lower().partition(".")[0][-10:],
        name=_text(gpu, "product_name"),
        device_id=_text(gpu, "pci/pci_device_id")[:4].lower(),
        serial=_text(gpu, "serial"),
        uuid=_text(gpu, "uuid"),
        part_number=_text(gpu, "board_part_number"),
        memory_mib=_count(_text(gpu, "fb_memory_usage/total")),
        lost=any(_LOST in gpu.findtext(path, "") for path in ("serial", "fb_memory_usage/total", "fabric/state")),
        recovery_action=_text(gpu, "gpu_recovery_action"),
        position={name: value for name, tag in _POSITION.items() if (value := _text(gpu, f"platformInfo/{tag}"))},
        versions={name: value for name, value in versions.items() if value},
        fabric_faults=fabric_faults,
        fabric_unknown=fabric_unknown,
        lacks=tuple(f"<{path}>" for path in _SOUGHT if element_under(gpu, *path.split("/")) is None),
        domain=f"{uuid.lower()}.{clique}" if has_domain else None,
        ecc_enabled={"Enabled": True, "Disabled": False}.get(_text(gpu, "ecc_mode/current_ecc")),
        uncorrectable_since_boot=_uncorrectable(gpu, "volatile"),
        uncorrectable_ever=_uncorrectable(gpu, "aggregate"),
        rows_remapped=_count(_text(gpu, "remapped_rows/remapped_row_unc")),
        needs_repair=tuple(path.rpartition("/")[2] for path in _NEEDS_REPAIR if _text(gpu, path) == "Yes"),
        slowdown_us={name: us for name in _SLOWDOWNS if (us := _count(_text(gpu, counters + name))) is not None},
        temperature_c=number(_text(gpu, "temperature/gpu_temp").removesuffix(" C")),
        power_w=_power_w(gpu),
        settings=parse_settings(gpu),
    )


def _power_w(gpu: Element) -> float | None:
    """Reads `<average_power_draw>180.36 W`. Driver 555 has only `power_draw`."""
    texts = (_text(gpu, f"gpu_power_readings/{kind}power_draw") for kind in ("average_", "instant_", ""))
    return number(next(filter(None, texts), "").removesuffix(" W"))


def _fabric(gpu: Element) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its faults, and what is not understood."""
    absent = [name for name in ("state", "status", "cliqueId", "clusterUuid") if gpu.find(f"fabric/{name}") is None]
    # The status means nothing until the state is Completed.
    for name, good in (("state", "Completed"), ("status", "Success")):
        if name not in absent and (value := _text(gpu, f"fabric/{name}") or "N/A") != good:
            said = (f"{name} {value}",)
            return (said, ()) if tells_of_a_fault(value) else ((), said)
    faults: list[str] = []
    unknown = [f"no <fabric/{name}>" for name in absent]
    for element in gpu.findall("fabric/health/*"):
        name, value = element.tag, (element.text or "").strip()
        if value in (*_UNKNOWN, _HEALTHY.get(name)):
            continue
        if name in _HEALTHY:
            (faults if tells_of_a_fault(value) or value in ("True", "False") else unknown).append(f"{name} {value}")
        elif tells_of_a_fault(value) and not value.startswith("Not Supported"):
            unknown.append(f"{name} {value}")
    return tuple(faults), tuple(unknown)


def _uncorrectable(gpu: Element, period: str) -> int | None:
    values = [
        (item.text or "").strip() for item in gpu.findall(f"ecc_errors/{period}/*") if "uncorrectable" in item.tag
    ]
    counts = [_count(value) for value in values if value not in _UNKNOWN]
    total = sum(filter(None, counts))
    # A count that cannot be read hides no error in another.
    return None if not total and (not counts or None in counts) else total


def _text(element: Element, path: str) -> str:
    value = text_under(element, *path.split("/"))
    return "" if value in _UNKNOWN else value


def _count(text: str) -> int | None:
    found = re.fullmatch(r"(\d{1,20})(?: MiB| us)?", text)
    return int(found[1]) if found else None
