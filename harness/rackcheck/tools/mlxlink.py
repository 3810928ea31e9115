"""`mlxlink -m -c --json`: a port's physical layer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools import sections
from rackcheck.tools.script import as_root
from rackcheck.tools.text import (
    Code,
    Problem,
    Problems,
    bit_error_rate,
    first_object,
    number,
    table,
    tells_of_a_fault,
    unrecognised,
)

_LANE_GBIT_S = {"IB-EDR": 25, "IB-HDR": 50, "IB-NDR": 100, "IB-XDR": 200}
_COUNTERS = ("Effective Physical Errors", "Symbol Errors", "Link Down Counter", "Link Error Recovery Counter")
NEVER_RESENT = _COUNTERS[1:]
"""The counters that stay at zero on every healthy link."""
BAD_SIGNAL = 15
_NOT_YET_UP = ("Physical LinkUp", "Close port", "Signal detect", "Receiver ready", "Sync peer", "SubFSM active", "Idle")
_RANGED = ("Temperature [C]", "Voltage [mV]", "Bias Current [mA]")
_MODULE = ("Vendor Name", "Vendor Part Number", "Vendor Serial Number")


def argv(site: Site, functions: list[str]) -> tuple[str, ...]:
    return sections.each_argv(functions, *as_root(site, site.tools.mlxlink, "-m", "-c", "--json", "-d"))


@dataclass(frozen=True, slots=True)
class Power:
    direction: str
    lanes_dbm: tuple[float, ...]
    low_dbm: float
    high_dbm: float


@dataclass(frozen=True, slots=True)
class Link:
    state: str = ""
    speed: str = ""
    gbit_s: float | None = None
    standard_fec: bool = False
    raw_ber: float | None = None
    effective_ber: float | None = None
    symbol_ber: float | None = None
    minutes: float | None = None
    errors: tuple[tuple[str, int], ...] = ()
    power: tuple[Power, ...] = ()
    problems: Problems = ()
    retransmits: bool = False
    """With InfiniBand's physical layer retransmission (PLR), what FEC cannot correct is sent again."""
    module: tuple[str, ...] = ("", "", "")
    """The transceiver's vendor, part number and serial."""
    opcode: float | None = None
    recommendation: str = ""
    """The firmware's own verdict on the link. Opcode 0 is no issue."""
    out_of_range: tuple[str, ...] = ()
    """The transceiver's temperature, voltage or bias current, where it is outside the range that it gives itself."""

    @property
    def is_down(self) -> bool:
        return tells_of_a_fault(self.state) or self.state in _NOT_YET_UP

    @property
    def lacks(self) -> tuple[str, ...]:
        sought = (_COUNTERS[0], _COUNTERS[2]) if self.state == "Active" else ()
        return tuple(f'"{name}"' for name in sought if name not in dict(self.errors))

    @property
    def faults(self) -> tuple[tuple[str, int], ...]:
        """The error counts that must stay at zero. With retransmission, effective errors are judged by their BER."""
        return tuple(each for each in self.errors if not (self.retransmits and each[0] == _COUNTERS[0]))

    def summary(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("state", "speed", "raw_ber", "effective_ber", "symbol_ber")}


def parse(text: str) -> Link:
    """Reads `{"result": {"output": {"Operational Info": {"State": "Active", ...`. An absent field is unknown."""
    document = first_object(text)
    output, status = table(document, "result", "output"), table(document, "status")
    info, counters = table(output, "Operational Info"), table(output, "Physical Counters and BER Info")
    if not isinstance(info.get("State"), str):
        message = status.get("message")
        return Link(
            problems=(Problem(Code.TOOL_ERROR, str(message)),) if message else unrecognised(text, "mlxlink's JSON")
        )
    speed, width, fec = (str(info.get(name, "")).strip() for name in ("Speed", "Width", "FEC"))
    lanes = number(width.removesuffix("x"))
    counts = ((name, number(counters.get(name))) for name in _COUNTERS)
    powers = (
        _power(way, table(output, "Module Info").get(f"{way} Power Current [dBm]"), lanes) for way in ("Rx", "Tx")
    )
    verdict = table(output, "Troubleshooting Info")
    return Link(
        opcode=number(verdict.get("Status Opcode")),
        recommendation=str(verdict.get("Recommendation", "")).strip(),
        out_of_range=tuple(_out_of_range(table(output, "Module Info"), lanes)),
        state=info["State"].strip(),
        speed=f"{speed} {width}".strip(),
        # InfiniBand's speed names say nothing of the width.
        gbit_s=_LANE_GBIT_S[speed] * lanes if speed in _LANE_GBIT_S and lanes else number(speed.partition("G")[0]),
        standard_fec="standard" in fec.lower() and "PLR" not in fec,
        raw_ber=bit_error_rate(counters.get("Raw Physical BER")),
        effective_ber=bit_error_rate(counters.get("Effective Physical BER")),
        symbol_ber=bit_error_rate(counters.get("Symbol BER")),
        minutes=number(counters.get("Time Since Last Clear [Min]")),
        errors=tuple((name, int(count)) for name, count in counts if count is not None),
        power=tuple(power for power in powers if power),
        problems=(Problem(Code.TOOL_ERROR, str(status.get("message"))),) if status.get("code") else (),
        retransmits=speed.startswith("IB") and "PLR" in fec,
        module=tuple(str(table(output, "Module Info").get(name, "")).strip().replace("N/A", "") for name in _MODULE),
    )


def parse_each(text: str) -> sections.Sections[Link]:
    return sections.parse(text, parse)


def _out_of_range(module: dict[str, object], lanes: float | None) -> Iterator[str]:
    for name in _RANGED:
        # They are written as the power is. A copper cable gives zeros, with no range.
        own = _power(name, module.get(name), lanes)
        if (
            own
            and own.low_dbm < own.high_dbm
            and not all(own.low_dbm <= each <= own.high_dbm for each in own.lanes_dbm)
        ):
            yield f"{name} {module[name]}"


def _power(direction: str, text: object, lanes: float | None) -> Power | None:
    """Reads `3.583,3.253,3.233,2.658 [-9.914..6.999]`. Copper has none."""
    found = re.fullmatch(r"([-\d.,]+) *\[(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)\]\s*", str(text))
    if not found:
        return None
    values = tuple(value for value in map(number, found[1].split(",")) if value is not None)
    return Power(direction, values[: int(lanes)] if lanes else values, float(found[2]), float(found[3]))
