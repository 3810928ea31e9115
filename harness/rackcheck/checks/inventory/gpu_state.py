"""The GPUs are the ones that were bought, healthy, and joined into the domain that the site says."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from rackcheck.checks.common.programs import GPU_QUERY
from rackcheck.model.artifacts import Asset
from rackcheck.model.criteria import Limit
from rackcheck.model.finding import Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import CheckOutput, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.declared import check
from rackcheck.sdk.judging import Each, Measuring
from rackcheck.sdk.limits import at_most, commonest, gauges, passed
from rackcheck.sdk.readings import not_understood, read
from rackcheck.tools.gpu_query import Gpu, GpuQuery
from rackcheck.tools.text import tells_of_a_fault


def _usual_buses(run: Context, queries: dict[str, GpuQuery]) -> tuple[str, ...]:
    due = run.plan.criteria.hardware.gpus_per_tray
    return commonest(tuple(gpu.bus for gpu in query.gpus) for query in queries.values() if len(query.gpus) == due) or ()


@dataclass(frozen=True)
class GpuReading:
    gpus: dict[str, Gpu]
    """By place. A missing one leaves no gap in the indexes, so a short tray goes by its peers' buses."""
    trays: tuple[str, ...]
    """Those that answered."""
    gaps: tuple[Finding, ...]


def read_gpus(run: Context, domain: Domain, label: str = "") -> GpuReading:
    """A domain's GPUs as the inventory read them or, with a label such as `-before-soak`, as read at that point."""

    def reading() -> GpuReading:
        queries = read(run, GPU_QUERY, domain, label)
        return GpuReading(_numbered(run, queries.values), tuple(queries.values), tuple(queries.gaps))

    return run.remember(("gpus", domain.name, label), reading, cite=True)


def gpus_of(run: Context, domain: Domain, label: str = "") -> dict[str, Gpu]:
    return read_gpus(run, domain, label).gpus


def _numbered(run: Context, queries: dict[str, GpuQuery]) -> dict[str, Gpu]:
    usual = _usual_buses(run, queries)
    gpus: dict[str, Gpu] = {}
    for tray, query in queries.items():
        by_bus = len(query.gpus) < len(usual) and all(gpu.bus in usual for gpu in query.gpus)
        gpus |= {f"{tray}/gpu{usual.index(gpu.bus) if by_bus else index}": gpu for index, gpu in enumerate(query.gpus)}
    return gpus


def identities(run: Context, domain: Domain) -> dict[str, set[str | None]]:
    """The NVLink domains that each tray's GPUs report."""

    def reported() -> dict[str, set[str | None]]:
        queries = read(run, GPU_QUERY, domain).values
        return {tray: {gpu.domain for gpu in query.gpus if not gpu.lost} for tray, query in queries.items()}

    return run.remember(("identities", domain.name), reported)


def _gpus_on(measuring: Measuring, tray: str) -> dict[int, Gpu]:
    """The tray's GPUs by index, less any that is lost."""
    measuring.read(GPU_QUERY, tray)
    gpus = gpus_of(measuring.context, measuring.domain)
    places = {index: f"{tray}/gpu{index}" for index in range(measuring.plan.criteria.hardware.gpus_per_tray)}
    return {index: gpus[where] for index, where in places.items() if where in gpus and not gpus[where].lost}


@domain_check("inventory.rack-size", "short-rack")
def rack_size(run: Context, domain: Domain) -> CheckOutput:
    """The site lists as many racks and trays as the domain's shape has. Only a full rack can be accepted."""
    shape, name = run.plan.shape, run.plan.site.shape
    status = Status.ERROR if run.plan.is_acceptance else Status.WARN
    if len(domain.racks) != shape.racks:
        yield Finding(
            status, domain.name, f"the site lists {len(domain.racks)} racks; a {name} domain has {shape.racks}"
        )
    for rack, trays in Counter(run.plan.site.rack_of[tray].name for tray in run.plan.all_trays_of(domain)).items():
        message = f"the site lists {trays} trays; a {name} rack has {shape.trays_per_rack}"
        yield Finding(
            Status.PASS if trays == shape.trays_per_rack else status,
            rack,
            message,
            trays,
            shape.trays_per_rack,
            "trays",
        )


@domain_check("inventory.gpus", "gpu-missing", passes="GPUs are present, of the right kind and memory", essential=True)
def gpus(run: Context, domain: Domain) -> CheckOutput:
    """Every GPU is there, of the generation's kind, with its memory."""
    hardware = run.plan.criteria.hardware
    queries = read(run, GPU_QUERY, domain)
    yield from queries.gaps
    found, usual = gpus_of(run, domain), _usual_buses(run, queries.values)
    for tray, query in queries.values.items():
        if len(query.gpus) != hardware.gpus_per_tray:
            absent = [f"{tray}/gpu{index}" for index in range(len(usual)) if f"{tray}/gpu{index}" not in found]
            known = all(gpu.bus in usual for gpu in query.gpus)
            message = f"nvidia-smi lists {len(query.gpus)} of {hardware.gpus_per_tray} GPUs"
            for where in absent if absent and known else [tray]:
                yield Finding(Status.FAIL, where, message, len(query.gpus), hardware.gpus_per_tray, "GPUs")
    memory_mib = hardware.memory_mib or commonest(gpu.memory_mib for gpu in found.values() if gpu.memory_mib)
    allowance = (run.plan.limit("inventory.gpu-memory").fail or 0) / 100
    yield from gauges("inventory.gpu-temperature", "C", ((where, gpu.temperature_c) for where, gpu in found.items()))
    yield from gauges("inventory.gpu-power", "W", ((where, gpu.power_w) for where, gpu in found.items()))
    for where, gpu in found.items():
        yield Asset(where, gpu.serial, gpu.position, gpu.versions, gpu.uuid, gpu.part_number)
        if gpu.lost:
            yield Finding(Status.FAIL, where, "nvidia-smi says that the GPU is lost")
        elif not gpu.device_id or not gpu.memory_mib or not memory_mib:
            yield not_understood(where, GPU_QUERY.program, "it has no <pci_device_id>, or no <fb_memory_usage> total")
        elif not run.plan.criteria.has_gpu(gpu.device_id):
            message = f"{gpu.name} (device {gpu.device_id}) is not a {run.plan.site.generation} GPU"
            yield Finding(Status.FAIL, where, message, cause="wrong-gpu")
        elif abs(gpu.memory_mib / memory_mib - 1) > allowance:
            message = f"it has {gpu.memory_mib:,} MiB, not {memory_mib:,}"
            yield Finding(Status.FAIL, where, message, gpu.memory_mib, memory_mib, "MiB", cause="wrong-gpu")
        else:
            yield Finding(Status.PASS, where, "", gpu.memory_mib, memory_mib, "MiB")


@check(
    "inventory.fabric",
    cause="fabric-unready",
    each=Each.GPU,
    passes="GPUs report the fabric Completed, Success and healthy",
)
def fabric(measuring: Measuring, tray: str) -> dict[int, Finding]:
    """Each GPU has joined the NVLink fabric, and reports nothing unhealthy."""
    return {index: _fabric_of(gpu, tray) for index, gpu in _gpus_on(measuring, tray).items()}


def _fabric_of(gpu: Gpu, tray: str) -> Finding:
    faults = ", ".join(gpu.fabric_faults)
    if faults.startswith(("state", "status")):
        return Finding(Status.FAIL, tray, f"fabric {faults}", metric=faults)
    if faults:
        return Finding(Status.FAIL, tray, f"fabric health: {faults}", cause="fabric-degraded", metric=faults)
    if gpu.fabric_unknown:
        return not_understood(tray, GPU_QUERY.program, f"its fabric has {', '.join(gpu.fabric_unknown)}")
    if gpu.domain is None:
        return Finding(Status.FAIL, tray, "it has no ClusterUUID, so it is in no multi-node NVLink domain")
    return passed(tray)


@check(
    "inventory.memory-errors",
    cause="ecc",
    each=Each.GPU,
    passes="GPUs have ECC on, no uncorrectable error and no repair pending",
)
def memory_errors(measuring: Measuring, tray: str) -> dict[int, Finding]:
    """No uncorrectable ECC error since boot, and no remap pending or failed. Errors in a GPU's past warn."""
    limit = measuring.plan.limit("inventory.ecc")
    return {index: _memory_of(gpu, tray, limit) for index, gpu in _gpus_on(measuring, tray).items()}


def _memory_of(gpu: Gpu, tray: str, limit: Limit) -> Finding:
    if gpu.needs_repair:
        message = f"nvidia-smi reports {', '.join(gpu.needs_repair)}"
        return Finding(Status.FAIL, tray, message, metric=" ".join(gpu.needs_repair))
    if gpu.recovery_action not in ("", "None") and not tells_of_a_fault(gpu.recovery_action):
        return not_understood(tray, GPU_QUERY.program, f"its <gpu_recovery_action> is {gpu.recovery_action}")
    if gpu.recovery_action not in ("", "None"):
        message = f"the driver asks for a recovery action: {gpu.recovery_action}"
        return Finding(Status.FAIL, tray, message, metric=gpu.recovery_action)
    if gpu.ecc_enabled is False:
        return Finding(Status.FAIL, tray, "ECC is off", cause="ecc-off")
    finding = at_most(gpu.uncorrectable_since_boot or 0, limit, tray, "the uncorrectable count since boot")
    if finding.status is Status.PASS and None in (gpu.uncorrectable_since_boot, gpu.rows_remapped):
        return not_understood(tray, GPU_QUERY.program, "it has no count under <ecc_errors>, or in <remapped_row_unc>")
    if finding.status is Status.PASS and (gpu.uncorrectable_ever or gpu.rows_remapped):
        past = f"{gpu.uncorrectable_ever or 0} uncorrectable errors and {gpu.rows_remapped} rows remapped for them"
        return replace(finding, status=Status.WARN, message=f"before this boot: {past}")
    return finding


@site_check(
    "inventory.domain",
    "wrong-domain",
    passes="trays are in the rack's NVLink domain, which no other shares",
    among_trays=True,
)
def one_domain(run: Context) -> CheckOutput:
    """A rack's trays report one ClusterUUID and CliqueId, and no other rack reports the same."""
    reported = {domain: identities(run, domain) for domain in run.plan.domains}
    usual = {
        domain: commonest(name for names in trays.values() for name in names if name)
        for domain, trays in reported.items()
    }
    owners = defaultdict(list)
    for domain, name in usual.items():
        owners[name].append(domain.name)
    for domain, trays in reported.items():
        yield from read(run, GPU_QUERY, domain).gaps
        if usual[domain] and len(sharing := owners[usual[domain]]) > 1:
            message = f"{' and '.join(sharing)} report the same NVLink domain; if that is meant, set their `domain`"
            yield Finding(Status.FAIL, domain.name, message)
            continue
        for tray, names in trays.items():
            if others := sorted(name for name in names if name and name != usual[domain]):
                whose = f"that of {owners[others[0]][0]}" if others[0] in owners else others[0]
                yield Finding(Status.FAIL, tray, f"its NVLink domain is {whose}, not that of {domain.name}")
            elif names == {usual[domain]} and usual[domain]:
                yield passed(tray)
            else:
                yield Finding(Status.SKIPPED, tray, "it has not joined an NVLink domain")
