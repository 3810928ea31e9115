"""A tray's NICs: sysfs, mlxlink, mlxreg and ib_write_bw."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rackcheck.sim.faults import Trait
from rackcheck.sim.world import Call, Reply, World, as_json

_FIRMWARE = {"0x1021": "28.47.1088", "0x1023": "40.47.3576", "0x1025": "82.48.4222"}
_CHOOSE_GPU = {"--use_cuda", "--use_cuda_bus_id"}
_THROUGH_THE_CPU_GBIT_S = 500
_BROKEN_GPU_DIRECT_GBIT_S = 141
_IB_SPEEDS = {100: "NDR", 200: "XDR"}


@dataclass(frozen=True)
class Function:
    nic: int
    plane: int
    pci: str
    device: str
    interface: str
    guid: str
    up: bool
    gbit_s: float


def functions(world: World, tray: str) -> tuple[Function, ...]:
    return _functions_after(world, tray, len(world.faults))


@lru_cache(maxsize=4096)
def _functions_after(world: World, tray: str, faults_begun: int) -> tuple[Function, ...]:
    return tuple(_functions(world, tray))


def _functions(world: World, tray: str) -> Iterator[Function]:
    layout = world.nics
    for number, address in enumerate(layout.gpus):
        where = f"{tray}/nic{number}"
        gbit_s = layout.port_gbit_s / (2 if world.fault("nic-half-rate", where, tray) else 1)
        for plane in range(layout.planes):
            pci = f"{address[:-1]}{int(address[-1]) + plane}"
            guid = f"{world.serial(where) >> 4 << 4 | plane:016x}"
            yield Function(
                number,
                plane,
                pci,
                f"rdmap{int(pci[5:7], 16)}s0" if layout.efa else f"mlx5_{number * layout.planes + plane}",
                f"eth_r{number}_p{plane}",
                guid,
                not world.fault("nic-down", where),
                gbit_s,
            )


def is_four_plane(world: World) -> bool:
    """Such an InfiniBand port is managed through a device of its own, smiN."""
    return world.nics.infiniband and world.nics.port_gbit_s > 400


def _errors(world: World, tray: str, nic: int) -> int:
    return 40 + int(world.load_seconds[tray]) if world.fault("nic-ber", f"{tray}/nic{nic}") else 0


def _grouped(guid: str) -> str:
    return ":".join(guid[start : start + 4] for start in range(0, 16, 4))


def sent_words(world: World, tray: str) -> dict[str, str]:
    name, unit = ("hw_counters/tx_bytes", 1) if world.nics.efa else ("counters/port_xmit_data", 4)
    return {
        f"{each.pci}/infiniband/{each.device}/ports/1/{name}": str(
            world.sent_bytes[tray, each.nic] // unit // world.nics.planes
        )
        for each in functions(world, tray)
    }


def _hardware_counters(world: World, tray: str, nic: int) -> dict[str, str]:
    retries = 100 * world.load_seconds[tray] if world.fault("nic-retries", f"{tray}/nic{nic}") else 0
    counts = (
        {
            "retrans_timeout_events": retries,
            "unresponsive_remote_events": 0,
            "rdma_write_wr_err": _errors(world, tray, nic),
        }
        if world.nics.efa
        else {"local_ack_timeout_err": 2 + retries, "roce_slow_restart": 17, "rnr_nak_retry_err": 0}
    )
    return {f"hw_counters/{name}": str(count) for name, count in counts.items()}


def _efa_files(world: World, tray: str, each: Function) -> dict[str, str]:
    """An EFA has no network interface and no InfiniBand counters, and an older driver prints one rate for all."""
    port = {"state": "4: ACTIVE" if each.up else "1: DOWN", "rate": "100 Gb/sec (4X EDR)", "link_layer": "Unknown"}
    port |= _hardware_counters(world, tray, each.nic)
    own = {"vendor": "0x1d0f", "device": "0xefa2", f"infiniband/{each.device}/fw_ver": "0.0.0.0"}
    own |= {f"infiniband/{each.device}/ports/1/{name}": value for name, value in port.items()}
    return {f"{each.pci}/{name}": value for name, value in own.items()}


def sysfs(world: World, tray: str) -> dict[str, str]:
    """The files under /sys/bus/pci/devices, less the byte counters. Front-end and plane devices are decoys."""
    infiniband = world.nics.infiniband
    files: dict[str, str] = {}
    for each in functions(world, tray):
        if world.nics.efa:
            files |= _efa_files(world, tray, each)
            continue
        port = {
            "state": "4: ACTIVE" if each.up else "1: DOWN",
            "phys_state": "5: LinkUp" if each.up else "2: Polling",
            "rate": f"{each.gbit_s if each.up else 10:g} Gb/sec (4X)",
            "link_layer": "InfiniBand" if infiniband else "Ethernet",
            "gids/0": f"fe80:0000:0000:0000:{_grouped(each.guid)}",
            "cap_mask": "0xa751ec48" if is_four_plane(world) else "0xa751e848",
            "counters/symbol_error": str(_errors(world, tray, each.nic)),
            "counters/link_downed": "0",
            "counters/port_rcv_errors": "0",
            "counters/port_rcv_switch_relay_errors": "3",
        }
        if world.plan.nics.network == "roce":
            port |= _hardware_counters(world, tray, each.nic)
        own = {
            "vendor": "0x15b3",
            "device": world.model.adapter,
            "numa_node": str(2 * each.nic // len(world.nics.gpus)),
        }
        own |= {
            f"infiniband/{each.device}/fw_ver": _FIRMWARE[world.model.adapter],
            f"infiniband/{each.device}/node_guid": _grouped(each.guid),
        }
        own |= {f"infiniband/{each.device}/ports/1/{name}": value for name, value in port.items()}
        if is_four_plane(world) and Trait.NO_SMI_DEVICE not in world.traits:
            own |= {
                f"infiniband/smi{each.nic}/ports/1/{name}": value
                for name, value in (port | {"rate": "200 Gb/sec (1X XDR)", "cap_mask": "0xa750e848"}).items()
            }
        if not infiniband:
            state = {
                "operstate": "up" if each.up else "down",
                "speed": f"{each.gbit_s * 1000 if each.up else -1:.0f}",
                "phys_port_name": f"p{each.plane}",
            }
            own |= {f"net/{each.interface}/{name}": value for name, value in state.items()}
        files |= {f"{each.pci}/{name}": value for name, value in own.items()}
    front = {
        "vendor": "0x15b3",
        "device": "0xa2dc",
        "numa_node": "1",
        "net/front0/operstate": "up",
        "net/front0/speed": "200000",
    }
    if Trait.STORAGE_NICS_ACTIVE in world.traits:
        port = {
            "state": "4: ACTIVE",
            "phys_state": "5: LinkUp",
            "rate": "400 Gb/sec (4X NDR)",
            "link_layer": "Ethernet",
        }
        front |= {f"infiniband/mlx5_storage/ports/1/{name}": value for name, value in port.items()}
    return files | {f"0016:01:00.0/{name}": value for name, value in front.items()}


def product_data(world: World, tray: str) -> list[tuple[str, str, str]]:
    """Each function's address, device id and V3 field. A ConnectX-8 has a second function beside its GPU."""
    rows = []
    for number, (pci, gpu) in enumerate(world.nics.gpus.items()):
        chip = f"{world.serial(f'{tray}/nic{number}'):032x}"
        rows.append((pci, world.model.adapter, chip))
        if world.model.adapter == "0x1023":
            rows.append((f"{world.model.buses[gpu][:4]}:03:00.0", "0x2100", chip))
    return rows


def _function(world: World, call: Call) -> Function | None:
    named = call.argv[call.argv.index("-d") + 1] if "-d" in call.argv[:-1] else ""
    return next((each for each in functions(world, call.host) if named in (each.pci, each.device)), None)


def mlxlink(world: World, call: Call) -> Reply:
    if (port := _function(world, call)) is None:
        return Reply(stderr="-E- Failed to open device\n", code=1)
    infiniband, errors = world.nics.infiniband, _errors(world, call.host, port.nic)
    lane = world.nics.port_gbit_s / 4
    speed = f"IB-{_IB_SPEEDS.get(round(lane), 'HDR')}" if infiniband else f"{port.gbit_s:g}G"
    info = {
        "State": "Active",
        "Physical state": "N/A",
        "Speed": speed,
        "Width": f"{port.gbit_s / lane:g}x",
        "FEC": "RS-FEC - (544,514) + PLR",
    }
    resent = 1 + int(world.load_seconds[call.host]) // 20 if infiniband and Trait.PLR_RETRIES in world.traits else 0
    counters = {
        "Time Since Last Clear [Min]": "2718.1",
        "Effective Physical Errors": str(errors + resent),
        "Effective Physical BER": "3E-10" if errors else "5E-18" if resent else "15E-255",
        "Raw Physical BER": "2E-5" if errors else "4E-9",
        "Link Down Counter": "0",
        "Link Error Recovery Counter": "0",
    } | ({"Symbol Errors": "0", "Symbol BER": "15E-255"} if infiniband else {})
    module = {
        "Rx Power Current [dBm]": "1.402,1.118,1.731,0.964 [-8.2..5.5]",
        "Tx Power Current [dBm]": "1.610,1.842,1.507,1.733 [-5.9..5.5]",
        "Vendor Name": "SIMULATED",
        "Vendor Part Number": "SIM-OSFP-DR4",
        "Vendor Serial Number": f"S{world.number('module', call.host, port.nic) % 10**10:010}",
    }
    if not port.up:
        info, counters = dict.fromkeys(info, "N/A") | {"State": "Polling"}, dict.fromkeys(counters, "N/A")
    output = {"Module Info": module, "Operational Info": info, "Physical Counters and BER Info": counters}
    return Reply(as_json({"result": {"output": output}, "status": {"code": 0, "message": "success"}}), seconds=0.8)


def mlxreg(world: World, call: Call) -> Reply:
    forced = not world.fault("adaptive-routing-off", world.plan.domain_of[call.host].unit)
    return Reply(f"Field Name                 | Data\n{'=' * 40}\nadaptive_routing_forced_en | 0x{forced:08x}\n")


def _refusal(arguments: Sequence[str]) -> str | None:
    """perftest judges each option as it reads it, so their order matters."""
    seen: set[str] = set()
    for option in (word.partition("=")[0] for word in arguments):
        if option == "--use_cuda_dmabuf" and not seen & _CHOOSE_GPU:
            return "CUDA DMA-BUF cannot be used without CUDA"
        if option in _CHOOSE_GPU and seen & _CHOOSE_GPU:
            return " Can't use multiple memory types"
        seen.add(option)
    if "--use_data_direct" in seen and "--use_cuda_dmabuf" not in seen:
        return " DMABUF must be enabled in order to use Data Direct "
    return None


def ib_write_bw(world: World, call: Call) -> Reply:
    """As a client if its last word is neither an option nor an option's value, and otherwise as a server."""
    port, rule = _function(world, call), "-" * 87 + "\n"
    if refusal := _refusal(call.argv[1:]):
        return Reply(stderr=f"{refusal}\n Parser function exited with Error\n", code=1)
    if port is None or not port.up:
        return Reply(stderr=" Couldn't get context for the device\n", code=1)
    if world.nics.efa and "--connection=SRD" not in call.argv:
        return Reply(stderr="Unable to create QP.\nFailed to create QP.\n", code=1)
    if not world.can_lock_memory(call):
        return Reply(stderr="Couldn't allocate MR with error=12\nfailed to create mr\nFailed to create MR\n", code=1)
    if call.argv[-1].startswith("-") or re.fullmatch(r"-[a-zA-EG-Z]", call.argv[-2]):
        return Reply(f"* Waiting for client to connect... *\n{rule}", seconds=15)
    peer = world.tray_at(call.argv[-1])
    if peer is None or world.fault("unreachable", peer) or not world.nic_share(peer, port.nic):
        said = f"Couldn't connect to {call.argv[-1]}:18515\nUnable to init the socket connection\n"
        return Reply(stderr=said, code=1, seconds=5)
    share = min(world.nic_share(call.host, port.nic), world.nic_share(peer, port.nic))
    level = min(0.965 * world.offset(call.trays) * world.noise(call.key, call.host, port.pci), 0.995)
    gbit_s = level * min(world.nics.port_gbit_s * share, _memory_gbit_s(world, call, port, peer) / world.nics.planes)
    columns = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
    row = f" 1048576    {gbit_s * 715:<14.0f} 0.00               {gbit_s:<20.2f} {gbit_s / 8389:.6f}\n"
    return Reply(
        f"{rule}                    RDMA_Write BW Test\n Device         : {port.device}\n{rule}{columns}{row}{rule}",
        "Warning: Failed to migrate memory to node 0\n" * (Trait.PERFTEST_WARNINGS in world.traits),
        seconds=15,
    )


def _memory_gbit_s(world: World, call: Call, port: Function, peer: str) -> float:
    """What the path between the NIC and its buffer carries. A ConnectX-8 has a fast path only to its own GPU."""
    gpu = next((word.partition("=")[2] for word in call.argv if word.startswith("--use_cuda=")), None)
    if gpu and world.fault("gpu-direct-slow", *(f"{tray}/nic{port.nic}" for tray in (call.host, peer))):
        return _BROKEN_GPU_DIRECT_GBIT_S
    own = gpu == str(list(world.nics.gpus.values())[port.nic])
    return _THROUGH_THE_CPU_GBIT_S if world.model.adapter == "0x1023" and not own else math.inf
