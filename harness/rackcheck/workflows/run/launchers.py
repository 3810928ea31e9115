"""Chooses between the simulator and hardware."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rackcheck.engine.catalogue import registry_for
from rackcheck.launch.private_env import PrivateEnv
from rackcheck.model.errors import InputError
from rackcheck.model.plan import Plan
from rackcheck.model.site import Site
from rackcheck.model.step import Record
from rackcheck.model.variables import is_named_like_a_secret
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.store import files
from rackcheck.store.site_file import parse_site

if TYPE_CHECKING:
    from rackcheck.launch.cluster import ClusterLauncher
    from rackcheck.launch.redfish.client import BmcClient
    from rackcheck.launch.ssh.pool import SshPool


@dataclass(frozen=True)
class Access:
    """How to reach the racks, beyond what the site file says."""

    job: str | None = None
    """An allocation that the user holds."""
    trust_new_hosts: bool = False
    switch_password: str | None = field(default=None, repr=False)
    drain: bool = False


def simulated_launcher(plan: Plan, earlier: Iterable[Record] = ()) -> SimulatedLauncher:
    return SimulatedLauncher(plan, earlier, registry_for(plan.site).tools)


def cluster_launcher(
    plan: Plan, site_path: Path, access: Access, private: PrivateEnv | None = None
) -> "ClusterLauncher":
    from rackcheck.launch.cluster import ClusterLauncher

    pool = ssh_pool(plan.site, site_path, access)
    return ClusterLauncher(plan, pool, access.job, _bmc_client(plan, site_path) if plan.site.bmc_of else None, private)


def ssh_pool(site: Site, site_path: Path, access: Access) -> "SshPool":
    from rackcheck.launch.ssh.pool import PASSWORD_VARIABLE, SshPool

    ssh, password = site.ssh, access.switch_password or os.environ.get(PASSWORD_VARIABLE)
    if ssh.config:
        ssh = ssh.model_copy(update={"config": str(site_path.parent / Path(ssh.config).expanduser())})
    return SshPool(ssh, trust_new_hosts=access.trust_new_hosts, switch_password=password)


def _bmc_client(plan: Plan, site_path: Path) -> "BmcClient":
    from rackcheck.launch.redfish.client import BmcClient

    return BmcClient(plan.site, site_path.parent / Path(plan.site.bmc.certificates).expanduser())


def refuse_without_bmc_password(plan: Plan) -> None:
    """Refuses to start without the BMC password, since leaks could not be read."""
    if plan.simulated or "preflight.bmc-leak" not in plan.scope.checks:
        return
    racks = (rack for rack in plan.site.racks if rack.name in (*plan.scope.racks, *plan.scope.partners))
    for role in sorted({each.role for rack in racks for each in rack.controllers.values()}):
        if not os.environ.get(variable := plan.site.bmc.login_for(role)[1]):
            raise InputError(f"{variable} is not set; put the password of the {role} BMCs in it")


def passed_variables(plan: Plan, of_the_site_file: Mapping[str, str]) -> PrivateEnv:
    """The values that no run folder holds. They come from [env] in the site file itself, or from the environment."""
    values = dict(plan.site.private_env)
    secrets = set()
    for name in plan.site.pass_env:
        if name in of_the_site_file:
            values[name] = of_the_site_file[name]
        elif name in os.environ:
            values[name] = os.environ[name]
            secrets.add(name)
        elif not plan.simulated:
            raise InputError(f"{name} is not set, and the site passes it to the test programs; export it")
    return PrivateEnv(values, frozenset(secrets.union(filter(is_named_like_a_secret, values))))


def private_env_in(site_path: Path) -> dict[str, str]:
    """What the site file says today, if it is still there."""
    try:
        return parse_site(files.read_text(site_path, files.MAX_SETTINGS_BYTES), site_path).private_env
    except InputError:
        return {}
