"""How trays are listed, taken and given back."""

from rackcheck.model.site import Site
from rackcheck.schedulers.interface import Scheduler
from rackcheck.schedulers.kubernetes import KubernetesScheduler
from rackcheck.schedulers.slurm import SlurmScheduler


def scheduler_of(site: Site) -> Scheduler:
    """The site's scheduler. A profile that uses none, such as bringup, takes every tray as allocated."""
    return KubernetesScheduler(site.kubernetes) if site.kubernetes else SlurmScheduler(site)
