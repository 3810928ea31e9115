"""What differs between InfiniBand, Spectrum-X, RoCE and EFA."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from rackcheck.model.plan import Domain, Plan
from rackcheck.networks.interface import LeafPort, Network, RoutingQuery, WrongTransport
from rackcheck.tools import adaptive_routing, perftest
from rackcheck.tools.nccl_debug import Debug
from rackcheck.tools.nics import AMAZON, Port


class InfiniBand(Network):
    name = "infiniband"
    shows_switches = True

    def carries(self, port: Port) -> bool:
        return port.infiniband

    def routing_query(self, plan: Plan, domain: Domain, rails: Sequence[LeafPort]) -> RoutingQuery | None:
        if not rails or not (lid := rails[0].lid):
            return None
        return RoutingQuery(
            rails[0].tray, adaptive_routing.switch_argv(plan.site, lid, rails[0].names[0]), rails[0].leaf
        )


class Ethernet(Network):
    name = "ethernet"
    shows_switches = False

    def carries(self, port: Port) -> bool:
        return not (port.infiniband or port.efa)

    def routing_query(self, plan: Plan, domain: Domain, rails: Sequence[LeafPort]) -> RoutingQuery | None:
        return RoutingQuery(domain.trays[0], adaptive_routing.nic_argv(plan.site, plan.nics.nics[0].pci), "a NIC")


class Roce(Ethernet):
    name = "roce"
    retry_limits: Mapping[str, str] = MappingProxyType(
        {"local_ack_timeout_err": "links.ack-timeouts", "roce_slow_restart": "links.slow-restarts"}
    )

    def perftest_args(self, plan: Plan) -> tuple[str, ...]:
        index, traffic_class = plan.nics.gid_index, plan.nics.traffic_class
        gid = perftest.OWN_GID if index is None else f"--gid-index={index}"
        return (gid,) if traffic_class is None else (gid, f"--tclass={traffic_class}")

    def nccl_env(self, plan: Plan) -> dict[str, str]:
        settings = {"NCCL_IB_GID_INDEX": plan.nics.gid_index, "NCCL_IB_TC": plan.nics.traffic_class}
        return {name: str(value) for name, value in settings.items() if value is not None}

    def routing_query(self, plan: Plan, domain: Domain, rails: Sequence[LeafPort]) -> RoutingQuery | None:
        return None


_EVENTS = ("retrans_timeout_events", "unresponsive_remote_events", "impaired_remote_conn_events")


class Efa(Network):
    name = "efa"
    shows_switches = False
    shows_links = False
    vendor = AMAZON
    retry_limits: Mapping[str, str] = MappingProxyType(dict.fromkeys(_EVENTS, "links.efa-events"))

    def carries(self, port: Port) -> bool:
        return port.efa

    def perftest_args(self, plan: Plan) -> tuple[str, ...]:
        # EFA has no reliable connections, which are perftest's default.
        return "--connection=SRD", "--gid-index=0"

    def transport_proofs(self, plan: Plan, debug: Debug) -> list[str]:
        if others := [name for name in debug.networks if "Libfabric" not in name]:
            raise WrongTransport(f"NCCL connected via {', '.join(others)}, not through libfabric and EFA", "wrong-path")
        if foreign := sorted({provider for provider, _ in debug.providers} - {"efa"}):
            raise WrongTransport(f"libfabric chose its {foreign[0]} provider, not efa", "socket-fallback")
        counts, due = [count for _, count in debug.providers if count is not None], len(plan.nics.nics)
        if counts and min(counts) < due:
            raise WrongTransport(f"libfabric found {min(counts)} of a tray's {due} EFA devices", "rdma-missing")
        found = f", with {min(counts)} NICs a tray" if counts else ""
        return [f"libfabric's provider is efa{found}"] if debug.providers else []

    def routing_query(self, plan: Plan, domain: Domain, rails: Sequence[LeafPort]) -> RoutingQuery | None:
        return None
