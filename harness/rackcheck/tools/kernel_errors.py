"""Hardware errors in the kernel log that carry no Xid, as Linux and NVIDIA's open driver word them.

Errors that the hardware corrected are kept apart: a healthy tray logs a few of them too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum


class Fault(StrEnum):
    """What went wrong. Each value is the name of a cause."""

    GPU_OFF_BUS = "gpu-off-bus"
    GPU_RESET = "gpu-reset"
    NVLINK_DISCOVERY = "nvlink-discovery"
    MACHINE_CHECK = "machine-check"
    HOST_MEMORY = "host-memory"
    PCIE = "pcie-error"
    NIC = "nic-fatal"
    NVME = "nvme-dead"
    DRIVE = "drive"
    OPTICS = "nic-optics"
    HOST_STUCK = "host-stuck"

    @property
    def is_of_gpu(self) -> bool:
        return self in (Fault.GPU_OFF_BUS, Fault.GPU_RESET, Fault.NVLINK_DISCOVERY)


class Harm(IntEnum):
    MINOR = 1
    """The part went on working, or the error dates from an earlier boot."""
    FATAL = 2
    LASTING = 3
    """Fatal, and the part is still bad: lost memory, or a drive that the kernel gave up on."""


@dataclass(frozen=True, slots=True)
class KernelError:
    fault: Fault
    harm: Harm
    line: str
    """With its timestamp, which tells one error from the next."""
    words: str
    """The kernel's own words, to quote."""
    pci: str | None = None


_ADDRESS = r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?"
_PCI = re.compile(rf"\b{_ADDRESS}\b", re.I)
_DEVICE = rf"(?:[\w-]{{1,40}} {_ADDRESS}: +)?"
_NVRM = r"NVRM: .*"
_MLX5 = rf"mlx5_core {_ADDRESS}.*"
_NVME = r"nvme nvme\d+: .*"
_DISK = r"(?:nvme\d|md\d|dm-\d)\w*"
_SMMU = r"(?:arm-smmu-v3|tegra241[_-]cmdqv).*"
_AER = rf"{_DEVICE}(?:AER: (?:Multiple )?|(?:AER: )?PCIe Bus Error: severity=)Uncorrect(?:ed|able) "

# The first row that matches decides. A pattern begins where the quotation should.
_SIGNATURES = (
    (Fault.GPU_OFF_BUS, Harm.FATAL, rf"{_NVRM}(?:fallen off the bus|\[NV_ERR_GPU_IS_LOST\])"),
    (Fault.GPU_RESET, Harm.FATAL, rf"{_NVRM}(?:\[NV_ERR_RESET_REQUIRED\]|GPU likely needs to be reset)"),
    # 0x62 is the number of NV_ERR_RESET_REQUIRED.
    (Fault.GPU_RESET, Harm.FATAL, rf"{_NVRM}(?:GspRm\w+ failed: .*\bstatus=0x00000062|RmInitAdapter failed!)"),
    (Fault.NVLINK_DISCOVERY, Harm.FATAL, rf"{_NVRM}(?:postRxDetLinkMask failed|Failed to update Rx Detect Link mask)"),
    (Fault.HOST_MEMORY, Harm.LASTING, r"EDAC \w+: \d+ UE |Memory failure: 0x[0-9a-f]+: "),
    (Fault.HOST_MEMORY, Harm.LASTING, r"Uncorrected (?:hardware )?memory error in "),
    # Bit 61 of a bank's status says that the error was not corrected.
    (Fault.MACHINE_CHECK, Harm.FATAL, r"CPU \d+: Machine Check(?: Exception|: \w+ Bank \d+: [2367abef][0-9a-f]{15})"),
    (Fault.MACHINE_CHECK, Harm.FATAL, r"\[Hardware Error\]: (?:Machine check: |.*synchronous unrecoverable error)"),
    (Fault.MACHINE_CHECK, Harm.FATAL, r"Kernel panic - not syncing: .*(?i:machine check|hardware error|SError)"),
    (Fault.MACHINE_CHECK, Harm.FATAL, r"SError Interrupt on CPU|Internal error: synchronous external abort"),
    # This line does not say whether they were corrected.
    (Fault.MACHINE_CHECK, Harm.MINOR, r"\[Hardware Error\]: Machine check events logged"),
    (Fault.PCIE, Harm.FATAL, rf"{_AER}\(Fatal\)|{_DEVICE}DPC:? containment event"),
    # Recovery also fails after a non-fatal error, if the device's driver has no handler for it.
    (Fault.PCIE, Harm.MINOR, rf"{_AER}\(Non-Fatal\)|{_DEVICE}AER: [Dd]evice recovery failed"),
    (Fault.NIC, Harm.FATAL, rf"{_MLX5}(?:Fatal error \d+ detected|health compromised|PCI slot is unavailable)"),
    (Fault.NIC, Harm.FATAL, rf"{_MLX5}(?:health recovery (?:failed|flow aborted)|Driver is in error state)"),
    (Fault.NIC, Harm.FATAL, rf"{_MLX5}(?:Firmware over \d+ MS in .* aborting|mlx5_init_one failed)"),
    # The firmware rates its own report as syslog does: 3 is an error, 4 a warning.
    (Fault.NIC, Harm.FATAL, rf"{_MLX5}Health issue observed, .*severity\([0-3]\)"),
    (Fault.NIC, Harm.MINOR, rf"{_MLX5}Health issue observed, .*severity\(4\)"),
    # A report's own syndrome line, for where the line with its rating is missing.
    (Fault.NIC, Harm.FATAL, rf"{_MLX5} synd 0x\w+: (?:unrecoverable hardware|HW fatal|irisc not responding)"),
    (Fault.NIC, Harm.MINOR, rf"{_MLX5}(?: synd 0x\w+: firmware internal error|High temperature on sensors)"),
    (Fault.NIC, Harm.MINOR, rf"{_MLX5}timeout\. Will cause a leak of a command resource"),
    (Fault.OPTICS, Harm.FATAL, rf"{_MLX5}Port module event\[error\]: "),
    (Fault.NVME, Harm.LASTING, rf"{_NVME}(?:Disabling device after reset failure|Removing after probe failure)"),
    (Fault.NVME, Harm.FATAL, rf"{_NVME}(?:controller is down|Device not ready; aborting (?:reset|initiali))"),
    (Fault.NVME, Harm.FATAL, rf"{_NVME}resetting controller due to persistent internal error"),
    (Fault.NVME, Harm.MINOR, rf"{_NVME}QID \d+ timeout, (?:reset|disable) controller"),
    # A BMC's virtual media and loop devices give I/O errors on healthy trays, so only the drives' own count.
    (Fault.DRIVE, Harm.LASTING, r"critical (?:medium|target) error, dev nvme|Disk failure on nvme"),
    (Fault.DRIVE, Harm.LASTING, r"nvme\d+n\d+: .*\(sct 0x2 / sc 0x8[0-4]\)"),
    (Fault.DRIVE, Harm.FATAL, rf"(?:I/O|timeout|protection) error(?:, | on )dev(?:ice)? {_DISK}"),
    (Fault.DRIVE, Harm.FATAL, rf"XFS \({_DISK}\): .*(?:I/O [Ee]rror|[Ss]hut(?:ting)? down|[Cc]orruption)"),
    (Fault.DRIVE, Harm.FATAL, rf"(?:EXT4-fs|BTRFS) error \(device {_DISK}|EXT4-fs \({_DISK}\): Remounting .*read-only"),
    (Fault.HOST_STUCK, Harm.FATAL, rf"{_SMMU}(?:(?:CMD_SYNC|CMDQ) timeout|CMDQ error|Service Failure Mode)"),
    (Fault.HOST_STUCK, Harm.FATAL, rf"{_SMMU}unexpected (?:global )?error|Watchdog detected hard LOCKUP"),
    # A driver or a file server can cause these as well as the hardware can.
    (
        Fault.HOST_STUCK,
        Harm.MINOR,
        r"BUG: (?:soft|workqueue) lockup|rcu_\w+ (?:self-)?detected (?:expedited )?stalls? on",
    ),
    (Fault.HOST_STUCK, Harm.MINOR, r"INFO: task .* blocked for more than|Unable to handle kernel|Internal error: Oops"),
    (Fault.HOST_STUCK, Harm.MINOR, r"kernel BUG at |Kernel panic - not syncing"),
)
_COMPILED = tuple((fault, harm, re.compile(pattern)) for fault, harm, pattern in _SIGNATURES)
# Every line that is read holds one of these, and few other lines do. It spares a long log most of the patterns.
_HINT = re.compile(
    r"NVRM: |mlx5_core|nvme nvme| UE |Memory failure|Uncorrect|Hardware Error|Machine Check|Kernel panic|SError"
    r"|external abort|containment event|recovery failed|previous boot|nvme\d|(?:md|dm-)\d|smmu|cmdqv|lockup|LOCKUP"
    r"|stalls? on|blocked for more|Unable to handle kernel|Oops|kernel BUG"
)
STORM = 100
"""So many corrected errors of one kind, in one place, are no longer chance."""
_LONGEST = 1400
"""The kernel cuts a message at 1,024 characters, and a logger adds its prefix."""

_CORRECTED = {
    Fault.HOST_MEMORY: re.compile(r"EDAC \w+: \d+ CE |\[Hardware Error\]: +error_type: \d+, single-"),
    Fault.PCIE: re.compile(rf"{_DEVICE}(?:AER: )?PCIe Bus Error: severity=Correct(?:ed|able)"),
    Fault.MACHINE_CHECK: re.compile(r"\[Hardware Error\]: event severity: corrected"),
}
_FIRMWARE_LINE = re.compile(r"(\{\d+\})?\[Hardware Error\]: +(.*)")
_UNCORRECTED = ("fatal", "recoverable")


def read_errors(lines: list[str]) -> tuple[KernelError, ...]:
    """Reads `mlx5_core 0002:03:00.0: poll_health:785:(pid 0): Fatal error 1 detected`, behind any prefix."""
    likely = [line[:_LONGEST].strip() for line in lines if _HINT.search(line) and "NVRM: Xid" not in line]
    return (*_by_signature(_joined(likely)), *_reported_by_firmware(likely))


def read_corrected(lines: list[str]) -> tuple[KernelError, ...]:
    """Reads `EDAC MC0: 1 CE single-bit ECC on unknown memory`. A line that counts several stands for each."""
    errors: list[KernelError] = []
    for line in (line[:_LONGEST] for line in lines if " CE " in line or "orrect" in line or "single-" in line):
        for fault, pattern in _CORRECTED.items():
            if found := pattern.search(line):
                words, counted = line[found.start() :], re.search(r": (\d{1,9}) CE ", line)
                pci = next((each.lower() for each in _PCI.findall(words)), None)
                errors += [KernelError(fault, Harm.MINOR, line, words, pci)] * min(
                    int(counted[1]) if counted else 1, STORM
                )
                break
    return tuple(errors)


def _joined(lines: list[str]) -> Iterator[str]:
    """The driver's three lines on a GPU that was off the bus when it loaded, as one. Only the first has the address."""
    begun = ""
    for line in lines:
        if "NVRM: The NVIDIA GPU " in line and "fallen off" not in line:
            begun = line
        elif begun and ("NVRM: (PCI ID" in line or "NVRM: fallen off" in line):
            begun = f"{begun} {line.partition('NVRM: ')[2]}"[:_LONGEST]
            if "fallen off" in line:
                yield begun
                begun = ""
        else:
            yield line


def _by_signature(lines: Iterator[str]) -> Iterator[KernelError]:
    for line in lines:
        for fault, harm, pattern in _COMPILED:
            if found := pattern.search(line):
                words = line[found.start() :]
                # A root port reports `error message received from` the device, so the last address is the part's.
                addresses = _PCI.findall(words)
                yield KernelError(fault, harm, line, words, addresses[-1].lower() if addresses else None)
                break


def _reported_by_firmware(lines: list[str]) -> list[KernelError]:
    """APEI records, which is how Grace reports errors. A record has a severity, and then sections with their own.

    {1}[Hardware Error]: event severity: recoverable
    {1}[Hardware Error]:  Error 0, type: recoverable
    {1}[Hardware Error]:   section_type: memory error
    """
    errors: list[KernelError] = []
    severity, unexplained, replaying = "", False, False
    for line in lines:
        replaying |= "Error records from previous boot" in line
        if not (found := _FIRMWARE_LINE.search(line)):
            continue
        name, _, value = found[2].partition(": ")
        # What the firmware kept from an earlier boot is printed without a record number.
        earlier = replaying and not found[1]
        if name == "event severity" or re.fullmatch(r"Error \d+, type", name):
            severity = value
            unexplained &= name != "event severity"
            if severity in _UNCORRECTED and not unexplained:
                errors.append(KernelError(Fault.MACHINE_CHECK, Harm.MINOR if earlier else Harm.FATAL, line, found[0]))
                unexplained = True
        elif severity not in _UNCORRECTED:
            continue
        elif name in ("section_type", "section type") and unexplained:
            fault, harm = _of_section(value, severity)
            words = f"{errors[-1].words}; {found[2]}" + (" (from the previous boot)" if earlier else "")
            errors[-1] = replace(errors[-1], fault=fault, harm=Harm.MINOR if earlier else harm, words=words)
            unexplained = False
        elif name == "device_id" and _PCI.fullmatch(value):
            errors[-1] = replace(errors[-1], pci=value.lower())
    return errors


def _of_section(section: str, severity: str) -> tuple[Fault, Harm]:
    if section == "memory error":
        return Fault.HOST_MEMORY, Harm.LASTING
    if section == "PCIe error":
        # Recoverable is the firmware's word for what AER calls non-fatal.
        return Fault.PCIE, Harm.FATAL if severity == "fatal" else Harm.MINOR
    return Fault.MACHINE_CHECK, Harm.FATAL
