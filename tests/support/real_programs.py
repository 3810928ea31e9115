"""Real programs in place of the stand-ins, as far as each runs without hardware. The facts are still the simulator's.

Open MPI starts the MPI programs and tells them their placement. perftest's parser judges each ib_write_bw command
line. nvidia-smi prints what a stand-in NVML tells it, and ibnetdiscover walks a fabric in ibsim.
"""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from shlex import quote
from xml.etree import ElementTree

import pytest

from rackcheck.sim.programs import answer
from tests.support.programs import require, require_built
from tests.support.sshd import wait_until
from tests.support.stand_ins import MPI_PROGRAMS

# TCP on loopback, and no search for hardware that is not there. A rank that starts alone starts no daemon.
_OPEN_MPI = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_osc": "pt2pt",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_ess_singleton_isolated": "1",
    "HWLOC_SYNTHETIC": "pu:4",
    "HWLOC_PLUGINS_PATH": "/dev/null",
}
# The bits of nvmlClocksEventReasons.
_SLOWDOWNS = {"sw_thermal_slowdown": 0x20, "hw_thermal_slowdown": 0x40, "hw_power_brake_slowdown": 0x80}
_SAMPLED = ("temperature.gpu", "power.draw", *(f"clocks_event_reasons.{name}" for name in _SLOWDOWNS))
_GPU_TAGS = {
    "name": "product_name",
    "serial": "serial",
    "uuid": "uuid",
    "vbios": "vbios_version",
    "gsp": "gsp_firmware_version",
    "bus": "pci/pci_bus_id",
    "clique": "fabric/cliqueId",
}


class RealPrograms:
    """Takes over from a cluster's stand-ins."""

    def __init__(self, tools):
        self.nvidia_smi, self.ib_write_bw, self.opensm = map(require_built, ("nvidia-smi", "ib_write_bw", "opensm"))
        self.ibsim, self.ibnetdiscover = require("ibsim"), require("ibnetdiscover")
        self.umad2sim = next(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"), None)
        if self.umad2sim is None:
            pytest.skip("libumad2sim.so is not installed")
        self.gpu_faults = {}
        """By place, such as `r01-t01/gpu2`: `lost` or `no-handle`."""
        start_through_mpi(tools)
        tools.answer = self.answer

    def answer(self, world, call):
        real = {"nvidia-smi": self._nvidia_smi, "ib_write_bw": self._ib_write_bw, "ibnetdiscover": self._ibnetdiscover}
        return real.get(call.argv[0], answer)(world, call)

    def parse_perftest(self, arguments):
        """It exits 0 where the whole program would go on to open the device."""
        return _run([self.ib_write_bw, *arguments])

    def _ib_write_bw(self, world, call):
        parsed, reply = self.parse_perftest(call.argv[1:]), answer(world, call)
        if parsed.returncode:
            return _as_reply(reply, parsed)
        return replace(reply, stdout=parsed.stdout + reply.stdout, stderr=parsed.stderr + reply.stderr)

    def _nvidia_smi(self, world, call):
        env = _nvml_facts(world, call, self.gpu_faults) | {"LD_LIBRARY_PATH": self.nvidia_smi.parent}
        reply = _as_reply(answer(world, call), _run([self.nvidia_smi, *call.argv[1:]], env=env))
        return replace(reply, stdout=_with_blackwells_elements(reply.stdout))

    def _ibnetdiscover(self, world, call):
        reply = answer(world, call)
        if reply.code or "--version" in call.argv:
            return reply
        # ibsim has one device for each process, with a name of its own.
        arguments = [
            "ibsim0" if before == "-C" else word for before, word in zip(call.argv, call.argv[1:], strict=False)
        ]
        with tempfile.TemporaryDirectory(prefix="ibsim") as scratch:
            folder, env = Path(scratch), {"IBSIM_SOCKNAME": Path(scratch).name}
            (folder / "fabric").write_text(_ibsim_fabric(reply.stdout))
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            ibsim = subprocess.Popen([self.ibsim, "-s", "-n", "fabric"], cwd=folder, env=env, **quiet)
            try:
                wait_until(lambda: f"@{folder.name}:ctl" in Path("/proc/net/unix").read_text())
                env |= {"LD_PRELOAD": self.umad2sim, "OSM_TMP_DIR": folder, "OSM_CACHE_DIR": folder}
                _run([self.opensm, "--once", "--log_file", "opensm.log"], cwd=folder, env=env, check=True)
                return _as_reply(reply, _run([self.ibnetdiscover, *arguments], cwd=folder, env=env))
            finally:
                ibsim.kill()
                ibsim.wait()


def _run(argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60, **options)


def _with_blackwells_elements(xml):
    """Debian's nvidia-smi is older than Blackwell, and lacks two elements that a Blackwell driver prints."""
    xml = xml.replace("</health>", "<route_unhealthy>False</route_unhealthy></health>")
    return xml.replace("</gpu>", "<gpu_recovery_action>None</gpu_recovery_action></gpu>")


def _as_reply(simulated, done):
    return replace(simulated, stdout=done.stdout, stderr=done.stderr, code=done.returncode)


def start_through_mpi(tools):
    rank, inner = require_built("mpi-rank"), tools.folder / "after-mpi-init"
    settings = " ".join(f"{name}={value}" for name, value in _OPEN_MPI.items())
    inner.mkdir()
    for name in MPI_PROGRAMS:
        stand_in = (tools.bin / name).rename(inner / name)
        (tools.bin / name).write_text(
            # Open MPI keeps a folder for each host name under TMPDIR.
            f"#!/bin/sh\nexport {settings} TMPDIR={quote(str(inner))}\n"
            f'exec {quote(str(rank))} {quote(str(stand_in))} "$@"\n'
        )
        (tools.bin / name).chmod(0o755)


def _nvml_facts(world, call, faults):
    """The environment that nvml.c reads, from what the simulator's nvidia-smi says of the tray."""

    def simulated(*arguments):
        return answer(world, replace(call, argv=("nvidia-smi", *arguments))).stdout

    query = ElementTree.fromstring(simulated("-q", "-x"))
    links = re.split(r"GPU \d+:", simulated("nvlink", "--status"))[1:]
    samples = simulated(f"--query-gpu={','.join(_SAMPLED)}", "--format=csv,noheader,nounits").splitlines()
    env = {"DRIVER": query.findtext("driver_version"), "GPUS": str(len(links))}
    for index, (gpu, lines, sample) in enumerate(zip(query.findall("gpu"), links, samples, strict=True)):
        celsius, watts, *slowed = sample.split(", ")
        rates = re.findall(r"Link \d+: ([\d.]*)", lines)
        facts = {name: gpu.findtext(tag) for name, tag in _GPU_TAGS.items()} | {
            "device_id": f"0x{gpu.findtext('pci/pci_device_id')}",
            "memory_mib": gpu.findtext("fb_memory_usage/total").removesuffix(" MiB"),
            "ecc": int(gpu.findtext("ecc_mode/current_ecc") == "Enabled"),
            "cluster": gpu.findtext("fabric/clusterUuid").replace("-", "").replace("N/A", ""),
            "degraded": int(gpu.findtext("fabric/health/bandwidth") == "Degraded"),
            "celsius": celsius,
            "milliwatts": round(float(watts) * 1000),
            "slowdowns": sum(bit for bit, state in zip(_SLOWDOWNS.values(), slowed, strict=True) if state == "Active"),
            "links": len(rates),
            "fault": faults.get(f"{call.host}/gpu{index}", ""),
        }
        facts |= {f"link{link}_mbyte_s": round(float(rate or 0) * 1000) for link, rate in enumerate(rates)}
        env |= {f"GPU{index}_{name}": str(value) for name, value in facts.items()}
    return env


def _ibsim_fabric(dump):
    """ibsim's description of the cabling in the simulator's dump."""
    switches = re.findall(r'^Switch\s+(\d+) "S-(\w+)"\s+# "([^"]+)".*\n((?:\[.*\n)*)', dump, re.M)
    adapters, records = [], []
    for ports, guid, switch, lines in switches:
        record = f'switchguid=0x{guid}\nSwitch {ports} "S-{guid}" # "{switch}"\n'
        for port, kind, far_guid, far_port, far in re.findall(r'\[(\d+)\]\s+"(.)-(\w+)"\[(\d+)\].*# "([^"]+)"', lines):
            record += f'[{port}] "{kind}-{far_guid}"[{far_port}]\n'
            if kind == "H":
                # ibsim gives a port its node's GUID plus one, and it is the port's that must match the tray's.
                node = int(far_guid, 16) - 1
                adapters.append(f'caguid={node:#x}\nHca 1 "H-{far_guid}" # "{far}"\n[1] "S-{guid}"[{port}]\n')
        records.append(record)
    # Programs attach at the first port in the file.
    return "\n".join((*adapters, *records))
