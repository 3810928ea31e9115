"""`nvidia-imex-ctl -N`."""

import re
from dataclasses import dataclass

from rackcheck.model.site import Site
from rackcheck.tools.script import as_root
from rackcheck.tools.text import Code, Problem, Problems, tells_of_a_fault, unrecognised

_NODE = re.compile(r"^[ \t]*Node #(\d{1,5})\s*[-*]\s+(\S+)[\s*]+- +([\w]+(?: [A-Z_]+)*)", re.M)
_ROW = re.compile(r"^[ \t]*(\d{1,5})((?:[ \t]+\*?(?:[A-Z]|![A-Z]!)\*?)+)[ \t]*$", re.M)
MEANINGS = {
    "N": "never connected",
    "I": "unreachable",
    "R": "recovering",
    "D": "disconnected",
    "A": "authenticating",
    "!V!": "version mismatch",
    "!M!": "node list mismatch",
    "!A!": "authentication error",
}


def argv(site: Site) -> tuple[str, ...]:
    return as_root(site, site.tools.imex_ctl, "-N", *(("-c", site.tools.imex_config) if site.tools.imex_config else ()))


@dataclass(frozen=True, slots=True)
class Imex:
    addresses: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    broken: tuple[tuple[int, int, str], ...] = ()
    """From, to, and the cell, for each cell that is not C."""
    domain_state: str = ""
    problems: Problems = ()

    def summary(self) -> dict[str, object]:
        return {
            "nodes": len(self.addresses),
            "ready": self.states.count("READY"),
            "broken_connections": len(self.broken),
            "domain_state": self.domain_state,
        }


def parse(text: str) -> Imex:
    """Reads `Node #0 - 192.0.2.11 - READY - Version: 580.173.02` and the From/To matrix."""
    nodes = _NODE.findall(text)
    if not nodes:
        return Imex(problems=unrecognised(text, "the node list of nvidia-imex-ctl -N"))
    rows = [cells.replace("*", "").split() for _, cells in _ROW.findall(text)]
    state = re.search(r"Domain State: *(\w+)", text)
    whole = state and len(rows) == len(nodes) and all(len(row) == len(nodes) for row in rows)
    problems = (
        ()
        if whole
        else (Problem(Code.INCOMPLETE, "the connection matrix or the domain state is cut short", "Domain State"),)
    )
    for word, good in (*((node[2], "READY") for node in nodes), (state[1] if state else "UP", "UP")):
        if word != good and not tells_of_a_fault(word) and word not in ("UNKNOWN", "INVALID", "WAITING FOR CONFIG"):
            problems = problems or (Problem(Code.UNRECOGNISED, f"it has {word} in place of {good}", good),)
    return Imex(
        addresses=tuple(node[1] for node in nodes),
        states=tuple(node[2] for node in nodes),
        broken=tuple((a, b, cell) for a, row in enumerate(rows) for b, cell in enumerate(row) if cell != "C"),
        domain_state=state[1] if state else "",
        problems=problems,
    )
