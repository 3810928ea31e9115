"""What the checks ask of a kind of scale-out network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from rackcheck.model.plan import Domain, Plan
from rackcheck.tools.nccl_debug import Debug
from rackcheck.tools.nics import MELLANOX, Port


@dataclass(frozen=True, slots=True)
class LeafPort:
    """The leaf port that one rail is cabled to."""

    tray: str
    where: str
    rail: str
    names: tuple[str, ...]
    """What a cabling plan may call the tray's port."""
    leaf: str
    port: str
    lid: int | None = None


@dataclass(frozen=True, slots=True)
class RoutingQuery:
    tray: str
    argv: tuple[str, ...]
    source: str
    """What it asks, in words."""


class WrongTransport(Exception):
    """NCCL's lines show that the data did not take this network as it should."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


class Network(Protocol):
    name: str
    shows_switches: bool
    """Whether one tray can list every switch and cable. Otherwise each hears only its own leaves, by LLDP."""
    shows_links: bool = True
    """Whether a tray can read its ports' rates and physical layer, and hear its leaves."""
    vendor: str = MELLANOX
    retry_limits: Mapping[str, str] = {}
    """The limit of each hardware counter that shows packets being sent again."""

    def perftest_args(self, plan: Plan) -> tuple[str, ...]:
        """What ib_write_bw needs on this network. The profile's own arguments follow these."""
        return ()

    def nccl_env(self, plan: Plan) -> dict[str, str]:
        """What NCCL needs on this network, unless the site's [env] says otherwise."""
        return {}

    def transport_proofs(self, plan: Plan, debug: Debug) -> list[str]:
        """What NCCL's lines prove of a job that used the network. It raises `WrongTransport`."""
        return []

    def carries(self, port: Port) -> bool:
        """Whether the port is in this network's mode."""

    def routing_query(self, plan: Plan, domain: Domain, rails: Sequence[LeafPort]) -> RoutingQuery | None:
        """How to ask whether adaptive routing is on, if a tray can."""
