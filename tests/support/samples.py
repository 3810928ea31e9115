"""Every parser, and one simulated output for each."""

from functools import cache

from rackcheck.launch.redfish.walk import as_text
from rackcheck.sim import bmc
from rackcheck.sim.programs import answer
from rackcheck.sim.sites import simulated_site
from rackcheck.sim.world import Call, World
from rackcheck.tools import (
    adaptive_routing,
    burn,
    chrony,
    fio,
    gemm,
    gpu_query,
    host,
    ibnetdiscover,
    ibstat,
    imex,
    kernel_log,
    lldp,
    mlxlink,
    nccl,
    nccl_log,
    nics,
    nvbandwidth,
    nvlink,
    nvme,
    nvos,
    perftest,
    redfish,
    slurm,
    stressapptest,
    system,
    training,
    training_logs,
)
from tests.support.simulation import plan_for

_PLAN = plan_for(simulated_site(1, faults=["nvlink-down:r01-t01/gpu2/link11"], bmcs=True))
_SITE, _TRAY, _SWITCH, _PCI = _PLAN.site, ("r01-t01",), ("r01-sw1",), "0000:03:00.0"
_COMMANDS = {
    "gpu-query": (gpu_query.parse, gpu_query.argv(_SITE), _TRAY),
    "nvlink-status": (nvlink.parse_status, nvlink.status_argv(_SITE), _TRAY),
    "nvlink-errors": (nvlink.parse_errors, nvlink.errors_argv(_SITE), _TRAY),
    "nvbandwidth": (nvbandwidth.parse, nvbandwidth.argv(_SITE, nvbandwidth.HOST_TO_GPU, nvbandwidth.TRAY_PAIRS), _TRAY),
    "testcases": (nvbandwidth.parse_list, nvbandwidth.list_argv(_SITE), _TRAY),
    "nccl": (
        nccl_log.parse_text,
        nccl.command(_SITE, nccl.Collective.ALL_REDUCE, limit_s=1, typical_s=1, sweep=True, gpus=4).argv,
        _TRAY,
    ),
    "imex": (imex.parse, imex.argv(_SITE), _TRAY),
    "kernel-log": (kernel_log.parse, kernel_log.argv(_SITE), _TRAY),
    "identity": (system.parse_identity, system.identity_argv(), _TRAY),
    "gemm": (gemm.parse, gemm.argv(_SITE, 4), _TRAY),
    "training-load": (training.parse, training.command(_SITE, "r01-t01", 1, 1, 1, 60, 1, ()).argv, _TRAY),
    "stressapptest": (stressapptest.parse, stressapptest.argv(_SITE, 60), _TRAY),
    "fio": (fio.parse, fio.argv(_SITE, 60), _TRAY),
    "host": (host.parse, host.argv(), _TRAY),
    "drives": (nvme.parse, nvme.argv(_SITE), _TRAY),
    "clock": (chrony.parse, chrony.argv(_SITE), _TRAY),
    "nics": (nics.parse, nics.argv(), _TRAY),
    "mlxlink": (mlxlink.parse, ("mlxlink", "-d", _PCI), _TRAY),
    "mlxlink-each": (mlxlink.parse_each, mlxlink.argv(_SITE, [_PCI]), _TRAY),
    "perftest": (perftest.parse, ("ib_write_bw", "-d", "mlx5_0", "r01-t02"), _TRAY),
    "ibnetdiscover": (ibnetdiscover.parse, ibnetdiscover.argv(_SITE, ""), _TRAY),
    "lldp": (lldp.parse, lldp.argv(_SITE), _TRAY),
    "routing": (adaptive_routing.parse, adaptive_routing.nic_argv(_SITE, _PCI), _TRAY),
    "burn": (burn.parse, burn.burn_argv(_SITE, 1200, None), _TRAY),
    "nodes": (slurm.parse_nodes, slurm.nodes_argv((), None), _TRAY),
    "partition": (slurm.parse_partition, slurm.partition_argv(None), _TRAY),
    "cluster": (nvos.parse_cluster, nvos.argv("cluster"), _SWITCH),
    "apps": (nvos.parse_apps, nvos.argv("cluster", "apps"), _SWITCH),
    "health": (nvos.parse_health, nvos.argv("system", "health"), _SWITCH),
    "partitions": (nvos.parse_partitions, nvos.argv("sdn", "partition"), _SWITCH),
    "ports": (nvos.parse_ports, nvos.argv("interface"), _SWITCH),
    "serial": (nvos.parse_serial, nvos.argv("platform"), _SWITCH),
    "firmware": (nvos.parse_firmware, nvos.argv("platform", "firmware"), _SWITCH),
}
PARSERS = {name: parse for name, (parse, _, _) in _COMMANDS.items()} | {"ibstat": ibstat.parse, "job": slurm.parse_job}
PARSERS |= {"redfish": redfish.parse, "training": training_logs.parse}


@cache
def samples():
    world = World(_PLAN)
    replies = {name: answer(world, Call(argv, hosts, name)) for name, (_, argv, hosts) in _COMMANDS.items()}
    written = {
        "redfish": as_text(bmc.resources(world, "r01-t01")),
        "dcgm": answer(world, Call(burn.trial_argv(_SITE), _TRAY, "dcgm")).stdout,
        "ibstat": "CA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\n\t\tRate: 800\n",
        "training": "".join(f"step: {step}  loss: {9 - step}.5  tflops: 900\n" for step in (1, 2, 3)),
        "job": "RUNNING|r01-t[01-18]|9:59\n",
    }
    return {name: reply.stdout + reply.debug for name, reply in replies.items()} | written
