"""The rails' physical layer, from mlxlink."""

from collections.abc import Iterator
from dataclasses import replace

from rackcheck.checks.common.programs import MLXLINK, rail_functions
from rackcheck.model.artifacts import Gauges, Transceiver
from rackcheck.model.finding import Basis, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import Exit, ExitReason
from rackcheck.sdk.check import CheckOutput, Requires, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_least, at_most, gauges
from rackcheck.sdk.readings import cause_of, not_understood, read
from rackcheck.tools import mlxlink

_FIXES = {
    "tool-missing": "install MFT, or set tools.mlxlink (mstflint calls it mstlink)",
    "needs-root": "it needs root: allow sudo -n for it, and set sudo = true in the site file",
}
_RAW_BER_OF_A_GOOD_SIGNAL, _RAW_BER_OF_A_BAD_SIGNAL = 1e-7, 1e-5
"""Oracle ignores the firmware's verdict under the first, and fails a link over the second."""
Ports = dict[tuple[str, str], mlxlink.Link]


def ports_of(
    run: Context, domain: Domain, label: str = "", trays: tuple[str, ...] | None = None
) -> tuple[Ports, list[Finding]]:
    """What mlxlink says of each place and PCI function, and a finding for each that it could not read."""
    readings = read(run, MLXLINK, domain, label, trays)
    ports: Ports = {}
    gaps, functions = dict.fromkeys(readings.gaps), rail_functions(run.plan)
    for tray, output in readings.values.items():
        for pci, number in functions.items():
            where, section = f"{tray}/nic{number}", output.sections.get(pci)
            link = section.value if section else None
            if link and link.state:
                ports[where, pci] = link
            if section and (section.code or not link or link.problems):
                cause = section.failure.cause if section.failure else cause_of(Exit(ExitReason.EXITED, section.code))
                said = link.problems[0].message if link and link.state and link.problems else section.last_words
                message = f"mlxlink: {_FIXES[cause]}" if cause in _FIXES else f"mlxlink on {pci}: {said}"
                gap = Finding(Status.ERROR, tray if cause in _FIXES else where, message, cause=cause)
                if not section.code and link and link.problems[0].sought:
                    gap = not_understood(where, "mlxlink", 'it has no "Operational Info" with a "State"')
                gaps[gap] = None
            elif not section:
                gaps[Finding(Status.ERROR, where, f"mlxlink printed nothing for {pci}", cause="not-measured")] = None
    return ports, list(gaps)


def judge_ber(run: Context, where: str, link: mlxlink.Link) -> Iterator[Finding]:
    effective = "links.effective-ber-standard-fec" if link.standard_fec else "links.effective-ber"
    beyond_table = run.plan.port_gbit_s > (run.plan.limit("links.ber-table-rate").warn or 0)
    # Only InfiniBand has a symbol BER.
    rates = [("effective BER", link.effective_ber, effective)]
    if link.speed.startswith("IB"):
        rates.append(("symbol BER", link.symbol_ber, "links.symbol-ber"))
    for what, rate, name in rates:
        if rate is None:
            yield not_understood(where, "mlxlink", f"it has no {what}")
        else:
            finding = at_most(rate, run.plan.limit(name), where, f"the {what}")
            provisional = beyond_table and finding.basis is Basis.PUBLISHED
            yield replace(
                finding, basis=Basis.PROVISIONAL if provisional else finding.basis, cause="nic-ber", metric=what
            )


def _own_verdict(where: str, link: mlxlink.Link) -> Iterator[Finding]:
    """What the NIC's firmware and the transceiver have against a link that is up."""
    for reading in link.out_of_range:
        message = f"its transceiver is outside its own range: {reading}"
        yield Finding(Status.FAIL, where, message, cause="nic-optics", metric=reading.partition(" [")[0])
    is_bad_signal, raw_ber = link.opcode == mlxlink.BAD_SIGNAL, link.raw_ber or 0
    if link.opcode and not (is_bad_signal and link.raw_ber is not None and raw_ber < _RAW_BER_OF_A_GOOD_SIGNAL):
        status = Status.FAIL if is_bad_signal and raw_ber > _RAW_BER_OF_A_BAD_SIGNAL else Status.WARN
        message = f'its firmware says "{link.recommendation}" (opcode {link.opcode:g}), at a raw BER of {raw_ber:g}'
        yield Finding(status, where, message, cause="nic-ber", metric=f"opcode {link.opcode:g}")


def judge_port(run: Context, where: str, link: mlxlink.Link) -> Iterator[Finding]:
    if link.state != "Active":
        down = Finding(Status.FAIL, where, f"mlxlink gives its state as {link.state}", cause="nic-down")
        yield down if link.is_down else not_understood(where, "mlxlink", f'its "State" is {link.state}')
        return
    yield from _own_verdict(where, link)
    due = run.plan.port_gbit_s
    if link.gbit_s is None:
        yield not_understood(where, "mlxlink", f'its "Speed" is {link.speed!r}')
    elif link.gbit_s < due:
        message = f"mlxlink gives {link.speed}, which is {link.gbit_s:g} of {due:g} Gb/s"
        yield Finding(Status.FAIL, where, message, link.gbit_s, due, "Gb/s", cause="nic-rate")
    for power in link.power:
        for lane, dbm in enumerate(power.lanes_dbm):
            if not power.low_dbm <= dbm <= power.high_dbm:
                span = f"the module's range of {power.low_dbm:g} to {power.high_dbm:g}"
                message = f"{power.direction} power on lane {lane} is {dbm:g} dBm, outside {span}"
                yield Finding(
                    Status.FAIL, where, message, dbm, power.low_dbm if dbm < power.low_dbm else power.high_dbm, "dBm"
                )
    proof = at_least(link.minutes or 0, run.plan.limit("links.ber-minutes"), where, "the time that its counters cover")
    if link.minutes is None:
        yield not_understood(where, "mlxlink", 'it has no "Time Since Last Clear [Min]"')
    elif proof.status is not Status.PASS:
        yield replace(proof, message=f"{proof.message}: too short to prove the BER limit", cause="ber-unproven")
    # One pass a port: its effective BER.
    findings = list(judge_ber(run, where, link))
    yield from [finding for finding in findings if finding.status is not Status.PASS] or findings[:1]


def port_gauges(run: Context, ports: Ports) -> Iterator[Gauges]:
    """Each port's bit error rates, and the light on each of its lanes. A NIC with several planes has a port on each."""
    functions = rail_functions(run.plan)
    planes = {pci: [other for other in functions if functions[other] == nic] for pci, nic in functions.items()}
    links = [
        (f"{where}/plane{planes[pci].index(pci)}" if len(planes[pci]) > 1 else where, link)
        for (where, pci), link in ports.items()
    ]
    yield from gauges("links.raw-ber", "BER", ((where, link.raw_ber) for where, link in links))
    yield from gauges("links.effective-ber", "BER", ((where, link.effective_ber) for where, link in links))
    yield from gauges("links.symbol-ber", "BER", ((where, link.symbol_ber) for where, link in links))
    for direction in ("Rx", "Tx"):
        lanes = (
            (f"{where}/lane{lane}", dbm)
            for where, link in links
            for power in link.power
            if power.direction == direction
            for lane, dbm in enumerate(power.lanes_dbm)
        )
        yield from gauges(f"links.{direction.lower()}-power", "dBm", lanes)


@domain_check(
    "links.physical",
    "nic-optics",
    passes="ports have their bit error rates within limits",
    requires=[Requires.PORT_COUNTERS],
)
def physical(run: Context, domain: Domain) -> CheckOutput:
    """Speed and width, effective and symbol BER, and optical power within the module's own range."""
    ports, gaps = ports_of(run, domain)
    yield from gaps
    yield from port_gauges(run, ports)
    # A NIC's planes may share one module.
    yield from dict.fromkeys(Transceiver(where, *link.module) for (where, _), link in ports.items() if any(link.module))
    for (where, _), link in ports.items():
        yield from judge_port(run, where, link)
