"""The commands that only read and the programs that load, where several checks share them."""

from collections import Counter

from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain, Plan
from rackcheck.networks import network_of
from rackcheck.sdk.check import Lack, Tool
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import Probe, read
from rackcheck.tools import gpu_query, imex, kernel_log, lldp, mlxlink, nic_pairing, nics, nvlink, system
from rackcheck.tools.nccl import REQUIRED, Collective


def rail_functions(plan: Plan) -> dict[str, int]:
    """The NIC's number for each PCI function that the profile counts as a rail."""
    return {pci: number for number, nic in enumerate(plan.nics.nics) for pci in plan.nics.functions(nic)}


IDENTITY = Probe("identity", lambda plan: system.identity_argv(), system.parse_identity)
JOB_STEP = Probe("job-step", lambda plan: system.job_step_argv(), system.parse_job_step, in_container=True, slow=10)
GPU_QUERY = Probe("gpu-query", lambda plan: gpu_query.argv(plan.site), gpu_query.parse, program="nvidia-smi")
LINK_STATUS = Probe(
    "nvlink-status", lambda plan: nvlink.status_argv(plan.site), nvlink.parse_status, program="nvidia-smi"
)
LINK_ERRORS = Probe(
    "nvlink-errors", lambda plan: nvlink.errors_argv(plan.site), nvlink.parse_errors, program="nvidia-smi"
)
IMEX = Probe("imex", lambda plan: imex.argv(plan.site), imex.parse, program="nvidia-imex-ctl")
KERNEL_LOG = Probe(
    "kernel-log", lambda plan: kernel_log.argv(plan.site), kernel_log.parse, on_host=True, program="dmesg"
)
NICS = Probe(
    "nics", lambda plan: nics.argv(network_of(plan).vendor, network_of(plan).retry_limits), nics.parse, program="sysfs"
)
NIC_PAIRING = Probe("nic-pairing", lambda plan: nic_pairing.argv(plan.site), nic_pairing.parse, on_host=True)
MLXLINK = Probe(
    "mlxlink",
    lambda plan: mlxlink.argv(plan.site, list(rail_functions(plan))),
    mlxlink.parse_each,
    slow=2,
    on_host=True,
)
LLDP = Probe("lldp", lambda plan: lldp.argv(plan.site), lldp.parse, on_host=True, program="lldpctl")


NVIDIA_SMI = Tool("nvidia_smi")
NVBANDWIDTH = Tool("nvbandwidth", in_container=True)
NCCL_TESTS = {collective: Tool(f"{collective}_perf", in_container=True) for collective in REQUIRED}
ALL_REDUCE_PERF, ALLTOALL_PERF = NCCL_TESTS[Collective.ALL_REDUCE], NCCL_TESTS[Collective.ALLTOALL]
IB_WRITE_BW = Tool("ib_write_bw")
BURN = Tool("dcgmi", replaced_by=lambda site: next(iter(site.tools.burn), None))


def gating_tool(collective: Collective) -> Tool:
    """The program that preflight must find usable. The optional ones are built with all_reduce_perf, and go by it."""
    return NCCL_TESTS.get(collective, ALL_REDUCE_PERF)


def _find_argv(plan: Plan) -> tuple[str, ...]:
    return system.find_argv(
        tuple(plan.site.tools.program(f"{each}_perf") for each in Collective if each not in REQUIRED)
    )


_FIND = Probe("optional-programs", _find_argv, system.parse_found, in_container=True, slow=10)


def not_installed(collective: Collective, run: Context, domain: Domain) -> list[Lack]:
    """What a domain lacks if no tray has the program. One that the site names, or has on some trays, is expected."""
    key = f"{collective}_perf"
    program = run.plan.site.tools.program(key)
    if collective in REQUIRED or run.plan.site.tools.path_of(key):
        return []
    trays = read(run, _FIND, domain, hosts=run.held_in(domain)).values
    if not trays or any(program in own.found for own in trays.values()):
        return []
    pattern = f"*.{collective.replace('_', '-')}"
    return [Lack(collective, f"{program} was not found", f"install it, or set tools.{key}", (pattern,), "no-nccl-test")]


def addresses_of(run: Context, domain: Domain) -> dict[str, str]:
    return run.remember(("addresses", domain.name), lambda: _addresses(run, domain), cite=True)


def _addresses(run: Context, domain: Domain) -> dict[str, str]:
    """An IPv4 address of each tray, since the site's name for it need not resolve on another tray.

    One that several trays have, such as a container bridge's or the BMC link's, leads nowhere.
    """
    identities = read(run, IDENTITY, domain).values
    holders = Counter(address for identity in identities.values() for address in identity.addresses)
    return {
        tray: address
        for tray, identity in identities.items()
        for address in reversed(identity.addresses)
        if holders[address] == 1 and ":" not in address and not address.startswith("169.254.")
    }


def loadable_trays(run: Context, domain: Domain) -> tuple[str, ...]:
    """The trays that the run holds, less any that is known to hang or to lack a GPU."""
    failures = run.failures(domain, ("hang", "gpu-missing")) if run.gated else ()
    hopeless = {host_of(finding.part or finding.where) for finding in failures}
    return tuple(tray for tray in run.held_in(domain) if tray not in hopeless)


def left_out(run: Context, domain: Domain) -> list[Finding]:
    """A skipped finding for each other tray. A nightly run is not expected to load them all."""
    tested = loadable_trays(run, domain)
    if run.plan.policy.in_service and tested:
        return []
    reason = run.gate_reason or "the tray could not be loaded"
    return [Finding(Status.SKIPPED, tray, reason) for tray in domain.trays if tray not in tested]
