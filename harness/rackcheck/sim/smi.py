"""nvidia-smi."""

import uuid
from functools import cache

from rackcheck.sim.faults import Trait
from rackcheck.sim.hardware import GPUS, Model
from rackcheck.sim.world import Call, Reply, World

_MODULES = (2, 1, 4, 3)
_FAULT_COUNTERS = (
    "Malformed packet Errors",
    "Buffer overrun Errors",
    "Rx Errors",
    "Rx remote Errors",
    "Rx General Errors",
    "Local link integrity Errors",
    "Tx discards",
)


def nvidia_smi(world: World, call: Call) -> Reply:
    arguments, tray = call.argv[1:], call.host
    if world.fault("driver-mismatch", tray):
        return Reply("Failed to initialize NVML: Driver/library version mismatch\n", code=18)
    if silent := [gpu for gpu in range(GPUS) if world.fault("gpu-unresponsive", f"{tray}/gpu{gpu}")]:
        return Reply(f"Unable to determine the device handle for GPU{silent[0]}: Unknown Error\n", code=255)
    if arguments == ("-q", "-x"):
        return Reply(_query(world, tray), seconds=2)
    if arguments in (("nvlink", "--status"), ("nvlink", "-s")):
        return Reply(_by_gpu(world, tray, errors=False))
    if arguments == ("nvlink", "-e"):
        return Reply(_by_gpu(world, tray, errors=True), seconds=2)
    if (
        len(arguments) == 2
        and arguments[0].startswith("--query-gpu=")
        and arguments[1] == "--format=csv,noheader,nounits"
    ):
        return _sample(world, call, arguments[0].partition("=")[2].split(","))
    return Reply(f"ERROR: Option {' '.join(arguments)} is not recognized. Please run 'nvidia-smi -h'.\n", code=2)


def _uuid(world: World, tray: str, gpu: int) -> str:
    return f"GPU-{uuid.UUID(int=world.serial(f'{tray}/gpu{gpu}') * (2**64 + 3) % 2**128)}"


def _by_gpu(world: World, tray: str, errors: bool) -> str:
    lines = []
    for index, gpu in enumerate(world.gpus(tray)):
        lines.append(f"GPU {index}: {world.model.name} (UUID: {_uuid(world, tray, gpu)})\n")
        for link, share in enumerate(world.links(tray)[gpu]):
            rate = f"{world.model.link_gbyte_s * share:g} GB/s" if share else "<inactive>"
            # The counters of an inactive link are left out without a word.
            lines.append(_counters(world, tray, gpu, link) * bool(share) if errors else f"\t Link {link}: {rate}\n")
    return "".join(lines)


_COUNTERS = "".join(
    f"\t Link {{0}}: {line}\n"
    for line in (
        "Tx packets: {1}",
        "Tx bytes: {1}00",
        "Rx packets: {1}",
        "Rx bytes: {1}00",
        *(f"{name}: 0" for name in _FAULT_COUNTERS),
        "Link recovery successful events: {2}",
        "Link recovery failed events: 0",
        "Total link recovery events: {2}",
        "Effective Errors: 0",
        "Effective BER: 15e-255",
        "Symbol Errors: {3}",
        "Symbol BER: {4}",
        "PLR Xmit Blocks: {1}",
        "Raw Errors Lane 0: 29",
        "Raw Errors Lane 1: 12",
        "Raw BER Lane 0: 1549",
        "Raw BER Lane 1: 782",
        "Raw BER Total: 781",
        "FEC Errors - 0: {1}71",
        "FEC Errors - 1: 41",
        *(f"FEC Errors - {symbols}: 0" for symbols in range(2, 16)),
    )
)


def _counters(world: World, tray: str, gpu: int, link: int) -> str:
    load = int(world.load_seconds[tray])
    recoveries = symbols = 0
    if world.faults:
        rack = world.site.rack_of[tray]
        reseated = (
            world.fault("old-counters", rack.name)
            and tray == rack.trays[world.number("reseated", rack.name) % len(rack.trays)]
        )
        symbols = load // 5 if world.fault("nvlink-errors", f"{tray}/gpu{gpu}/link{link}") else 0
        recoveries = 1 + link % 2 if reseated else symbols // 20
    return (
        _COUNTERS.format(link, 40_000 + load * 190_000_000, recoveries, symbols, "4e-15" if symbols else "15e-255")
        + "\n"
    )


def _tags(**values: object) -> str:
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in values.items())


def _query(world: World, tray: str) -> str:
    gpus = "".join(_gpu(world, tray, gpu) for gpu in world.gpus(tray))
    head = _tags(driver_version=world.driver(tray), cuda_version="13.0", attached_gpus=len(world.gpus(tray)))
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">\n<nvidia_smi_log>\n'
        f"{head}{gpus}</nvidia_smi_log>\n"
    )


def _gpu(world: World, tray: str, gpu: int) -> str:
    model, index = world.model, world.site.rack_of[tray].trays.index(tray)
    chassis = (*world.domain(tray).racks, "unlisted")[0] if world.fault("wrong-domain", tray) else world.rack(tray)
    degraded = 0 in world.links(tray)[gpu]
    health = {"summary": "Limited Capacity" if degraded else "Healthy", "bandwidth": "Degraded" if degraded else "Full"}
    health |= dict.fromkeys(("route_recovery_in_progress", "route_unhealthy", "access_timeout_recovery"), "False")
    health |= {"incorrect_configuration": "None", "partition_assigned": "N/A"}
    fabric = _tags(
        state="Completed",
        status="Success",
        cliqueId=32766,
        clusterUuid=world.cluster_uuid(tray),
        health=_tags(**health),
    )
    if world.fault("fabric-unready", tray):
        fabric = _tags(
            state="In Progress",
            status="N/A",
            cliqueId="N/A",
            clusterUuid="N/A",
            health=_tags(**dict.fromkeys(health, "N/A")),
        )
    errors = _tags(
        sram_correctable=0,
        sram_uncorrectable_parity=0,
        sram_uncorrectable_secded=0,
        dram_correctable=0,
        dram_uncorrectable=0,
    )
    slowdowns = dict.fromkeys(("sw_power_cap", "sw_therm_slowdown", "hw_therm_slowdown", "hw_power_brake"), 0)
    if Trait.COOL_THERMAL_COUNTER in world.traits:
        slowdowns["sw_therm_slowdown"] = 3_000_000 + min(1000 * int(world.load_seconds[tray]), 4_000_000)
    idle_w = f"{0.13 * model.watts + world.number('idle', tray, gpu) % 1500 / 100:.2f} W"
    body = _tags(
        product_name=model.name,
        serial=1650000000000 + world.serial(f"{tray}/gpu{gpu}") % 10**10,
        uuid=_uuid(world, tray, gpu),
        board_part_number="SIM-BOARD-000",
        vbios_version=world.vbios(tray),
        platformInfo=_tags(
            chassis_serial_number=world.chassis_serial(chassis),
            slot_number=world.slot(tray),
            tray_index=index,
            peer_type="Switch Connected",
            module_id=_MODULES[gpu],
        ),
        c2c_mode="Enabled",
        gpu_recovery_action="None",
        gsp_firmware_version=world.driver(tray),
        pci=_tags(pci_device_id=f"{model.device_id}10DE", pci_bus_id=f"0000{model.buses[gpu]}.0") + _pcie_link(model),
        clocks_event_reasons_counters=_tags(
            **{f"clocks_event_reasons_counters_{name}": f"{us} us" for name, us in slowdowns.items()}
        ),
        fb_memory_usage=_tags(total=f"{model.memory_mib} MiB"),
        ecc_mode=_tags(current_ecc="Enabled", pending_ecc="Enabled"),
        ecc_errors=_tags(
            volatile=errors, aggregate=errors + _tags(sram_threshold_exceeded="No"), channel_repair_pending="No"
        ),
        remapped_rows=_tags(
            remapped_row_corr=0,
            remapped_row_unc=0,
            remapped_row_pending="No",
            remapped_row_failure="No",
            row_remapper_histogram=_tags(row_remapper_histogram_none="0 bank(s)"),
        ),
        temperature=_tags(gpu_temp=f"{30 + world.number(tray, gpu) % 6} C"),
        gpu_power_readings=_tags(average_power_draw=idle_w, instant_power_draw=idle_w)
        + _power_limit(world.power_limit_watts(tray, gpu), model.watts),
        fabric=fabric,
    )
    return f'<gpu id="0000{model.buses[gpu]}.0">\n{body}{_settings(model)}</gpu>\n'


@cache
def _pcie_link(model: Model) -> str:
    link = _tags(
        pcie_gen=_tags(max_link_gen=model.pcie_generation, current_link_gen=model.pcie_generation),
        link_widths=_tags(max_link_width="16x", current_link_width="16x"),
    )
    return _tags(pci_gpu_link_info=link, replay_counter=0)


def _power_limit(watts: float, default_watts: float) -> str:
    return _tags(current_power_limit=f"{watts:.2f} W", default_power_limit=f"{default_watts:.2f} W")


@cache
def _settings(model: Model) -> str:
    clock = f"{model.sm_mhz} MHz"
    return _tags(
        mig_mode=_tags(current_mig="Disabled", pending_mig="Disabled"),
        module_power_readings=_power_limit(model.board_watts, model.board_watts),
        applications_clocks=_tags(graphics_clock=clock),
        default_applications_clocks=_tags(graphics_clock=clock),
        max_clocks=_tags(sm_clock=clock, mem_clock="3996 MHz"),
    )


def _sample(world: World, call: Call, fields: list[str]) -> Reply:
    """A sample as under the burn, which is the only time that one is asked for."""
    lines = []
    for index, gpu in enumerate(world.gpus(call.host)):
        hot = world.fault("thermal", f"{call.host}/gpu{gpu}")
        share = 0.4 if world.fault("underpowered", f"{call.host}/gpu{gpu}") else 0.7 if hot else 0.95
        wobble = world.noise(call.key, call.host, gpu, sigma=0.01)
        values = {
            "index": index,
            "temperature.gpu": round((88 if hot else 66 + world.number(call.host, gpu) % 6) * wobble),
            "power.draw": f"{world.power_limit_watts(call.host, gpu) * share * wobble:.2f}",
            "clocks_event_reasons.sw_thermal_slowdown": "Active" if hot else "Not Active",
            "clocks_event_reasons.hw_thermal_slowdown": "Not Active",
            "clocks_event_reasons.hw_power_brake_slowdown": "Not Active",
            "temperature.memory": round((90 if hot else 72) * wobble),
            "clocks_event_reasons.sw_power_cap": "Active",
        }
        if unknown := [name for name in fields if name not in values]:
            return Reply(f'Field "{unknown[0]}" is not a valid field to query.\n', code=2)
        lines.append(", ".join(str(values[name]) for name in fields) + "\n")
    return Reply("".join(lines))
