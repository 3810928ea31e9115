"""What differs between kinds of scale-out network."""

from rackcheck.model.plan import Plan
from rackcheck.networks.interface import Network
from rackcheck.networks.kinds import Efa, Ethernet, InfiniBand, Roce

_NETWORKS: tuple[Network, ...] = (InfiniBand(), Ethernet(), Roce(), Efa())


def network_of(plan: Plan) -> Network:
    return next(network for network in _NETWORKS if network.name == plan.nics.network)
