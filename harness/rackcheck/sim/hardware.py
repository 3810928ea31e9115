"""What each simulated generation is built of. Nothing here comes from the criteria, which are under test."""

from dataclasses import dataclass, replace

from rackcheck.model.plan import Plan

GPUS = 4


@dataclass(frozen=True)
class Model:
    """Published figures in GB/s, kept apart from the criteria so that the two cannot agree by construction."""

    name: str
    device_id: str
    memory_mib: int
    buses: tuple[str, ...]
    links: int
    link_gbyte_s: float
    all_reduce: float
    alltoall: float
    tray_all_reduce: float
    two_rack_all_reduce: float
    pair: float
    host_to_gpu: float
    gpu_to_host: float
    watts: float
    driver: str
    adapter: str
    nic_layout: str = "connectx-8"
    board_watts: float = 2900
    sm_mhz: int = 2070
    pcie_generation: int = 6
    local_copy: float = 3312
    burst_tflop_s: float = 2280
    bf16_tflop_s: float = 1850
    fp8_tflop_s: float = 3500


_GRACE_BUSES = ("0008:06:00", "0009:06:00", "0018:06:00", "0019:06:00")
_VERA_BUSES = ("0002:81:00", "0002:C1:00", "000A:81:00", "000A:C1:00")
MODELS = {
    "gb200": Model(
        name="NVIDIA GB200",
        device_id="2941",
        memory_mib=189471,
        buses=_GRACE_BUSES,
        links=18,
        link_gbyte_s=53.125,
        all_reduce=877,
        alltoall=627,
        tray_all_reduce=683,
        two_rack_all_reduce=810,
        pair=798,
        host_to_gpu=201,
        gpu_to_host=193,
        watts=1200,
        driver="580.126.20",
        adapter="0x1021",
        nic_layout="connectx-7",
        board_watts=2500,
        sm_mhz=2062,
        pcie_generation=5,
        local_copy=3274,
        burst_tflop_s=1822,
        bf16_tflop_s=1550,
        fp8_tflop_s=2877,
    ),
    "gb300": Model(
        name="NVIDIA GB300",
        device_id="31C2",
        memory_mib=284208,
        buses=_GRACE_BUSES,
        links=18,
        link_gbyte_s=53.125,
        all_reduce=927,
        alltoall=655,
        tray_all_reduce=687,
        two_rack_all_reduce=837,
        pair=798,
        host_to_gpu=211,
        gpu_to_host=193,
        watts=1400,
        driver="580.173.02",
        adapter="0x1023",
        nic_layout="connectx-8",
    ),
    # Rubin's collectives follow bring-up reports from two trays; its other figures are assumptions.
    "rubin": Model(
        name="NVIDIA Graphics Device",
        device_id="3041",
        memory_mib=286524,
        buses=_VERA_BUSES,
        links=36,
        link_gbyte_s=41,
        all_reduce=1485,
        alltoall=1100,
        tray_all_reduce=1080,
        two_rack_all_reduce=1300,
        pair=1230,
        host_to_gpu=400,
        gpu_to_host=385,
        watts=2300,
        driver="615.71.09",
        adapter="0x1025",
        nic_layout="connectx-9",
        board_watts=5000,
        local_copy=8000,
        burst_tflop_s=3600,
        bf16_tflop_s=3000,
        fp8_tflop_s=11000,
    ),
}


@dataclass(frozen=True)
class NicLayout:
    gpus: dict[str, int]
    """The GPU that the NIC at each PCI address serves."""
    gpu_gbit_s: float
    infiniband: bool
    planes: int = 1
    efa: bool = False

    @property
    def port_gbit_s(self) -> float:
        return self.gpu_gbit_s * GPUS / len(self.gpus) / self.planes


_IN_ORDER = {"0000:03:00.0": 0, "0002:03:00.0": 1, "0010:03:00.0": 2, "0012:03:00.0": 3}
_DATA_DIRECT = {"0000:03:00.0": 1, "0002:03:00.0": 0, "0010:03:00.0": 3, "0012:03:00.0": 2}
_AZURE = {f"010{gpu + 1}:00:00.0": gpu for gpu in range(GPUS)}
_AWS = {f"0000:{bus:02x}:00.0": number // 2 for number, bus in enumerate((39, 40, 61, 62, 154, 155, 176, 177))}
_VERA = {
    f"{bus}:00.0": number // 2
    for number, bus in enumerate(
        ("0001:03", "0003:01", "0004:03", "0006:01", "0009:03", "000b:01", "000c:03", "000e:01")
    )
}
_LAYOUTS = {
    ("gb200", "connectx-7"): NicLayout(_IN_ORDER, 400, infiniband=True),
    ("gb200", "azure"): NicLayout(_AZURE, 400, infiniband=True),
    ("gb200", "oracle-v3"): NicLayout(_DATA_DIRECT, 800, infiniband=False, planes=2),
    ("gb200", "google-a4x"): NicLayout(_IN_ORDER, 400, infiniband=False),
    ("gb200", "aws"): NicLayout(dict(list(_AWS.items())[::2]), 400, infiniband=False, efa=True),
    ("gb200", "aws-8"): NicLayout(_AWS, 400, infiniband=False, efa=True),
    ("gb300", "oracle"): NicLayout(_DATA_DIRECT, 800, infiniband=False, planes=2),
    ("gb300", "google-a4x-max"): NicLayout(_DATA_DIRECT, 800, infiniband=False, planes=2),
    ("gb300", "connectx-8"): NicLayout(_DATA_DIRECT, 800, infiniband=True),
    ("gb300", "connectx-8-planes"): NicLayout(_DATA_DIRECT, 800, infiniband=False, planes=4),
    ("gb300", "azure"): NicLayout(_AZURE, 800, infiniband=True),
    ("rubin", "connectx-9"): NicLayout(_VERA, 1600, infiniband=False),
    ("rubin", "connectx-9-planes"): NicLayout(_VERA, 1600, infiniband=False, planes=4),
    ("rubin", "connectx-9-200g"): NicLayout(_VERA, 400, infiniband=False),
}


def nic_layout(plan: Plan) -> NicLayout:
    """The kind of tray that the site file names, with whatever it says of its own NICs."""
    fabric, generation = plan.site.fabric, plan.site.generation
    layout = _LAYOUTS.get((generation, fabric.nic_profile or MODELS[generation].nic_layout))
    if layout is None:
        # A profile that the site wrote is the only description there is of its trays.
        own = plan.nics
        layout = NicLayout(
            {nic.pci: nic.gpu for nic in own.nics},
            plan.nic_gbit_s,
            own.network == "infiniband",
            own.planes,
            own.network == "efa",
        )
    return replace(
        layout,
        gpus={nic.pci: nic.gpu for nic in fabric.nics} or layout.gpus,
        gpu_gbit_s=fabric.nic_gbit_s or layout.gpu_gbit_s,
        infiniband=fabric.network == "infiniband" if fabric.network else layout.infiniband,
        planes=fabric.planes or layout.planes,
        efa=fabric.network == "efa" if fabric.network else layout.efa,
    )
