"""Kubernetes as the scheduler."""

import re
from dataclasses import dataclass

from rackcheck.model.errors import InputError
from rackcheck.model.site import DRAINED, GPU, HELD, Kubernetes
from rackcheck.model.step import Command, Visit
from rackcheck.schedulers.interface import HeldJob, Holds, ListedTray, Listing, Query, TimeLeft, TrayState
from rackcheck.tools import kubernetes

NO_JOBS = "--jobid names a Slurm job, and this site runs on Kubernetes; leave it out"
_GPUS_PER_TRAY = 4


@dataclass
class KubernetesScheduler:
    settings: Kubernetes
    name: str = "Kubernetes"
    code: str = "kubernetes"
    steps_see_host: bool = False

    @property
    def pool(self) -> str:
        return f"context {self.settings.context}" if self.settings.context else "kubectl's current context"

    @property
    def mpi_setting(self) -> str:
        return f"kubernetes.mpirun ({self.settings.mpirun[0]})"

    @property
    def reads_unallocated(self) -> bool:
        return False

    def list_trays(self, trays: tuple[str, ...], for_run: bool = False) -> Query[Listing]:
        def parse(text: str) -> Listing:
            cluster = kubernetes.parse_cluster(text)
            nodes = {tray: cluster.nodes[tray] for tray in trays if tray in cluster.nodes}
            return Listing(
                {tray: self._listed(own, tray in cluster.busy) for tray, own in nodes.items()}, cluster.problems
            )

        return Query("nodes", kubernetes.cluster_argv(self.settings, for_run), parse, "kubectl")

    def _listed(self, node: kubernetes.Node, busy: bool) -> ListedTray:
        # Kubernetes's own taints only repeat the node's conditions.
        others = [key for key in node.taints if key not in (*self.settings.tolerated, DRAINED, HELD)]
        foreign = [key for key in others if not key.startswith("node.kubernetes.io/")]
        if node.cordoned and not (node.drain_reason or node.hold):
            return ListedTray(TrayState.DRAINED, "cordoned")
        if foreign:
            return ListedTray(TrayState.DRAINED, "tainted", f"{', '.join(foreign)}: not in kubernetes.tolerations")
        # The annotation decides, since NVIDIA's driver manager may uncordon a node that has rebooted.
        if node.drain_reason:
            return ListedTray(TrayState.DRAINED, "drained", node.drain_reason)
        if not node.ready:
            return ListedTray(TrayState.DEAD, "not ready")
        if node.hold and node.hold != self.settings.hold:
            return ListedTray(TrayState.BUSY, "held", node.hold)
        if busy:
            return ListedTray(TrayState.BUSY, "in use")
        if others or node.gpus < _GPUS_PER_TRAY:
            return ListedTray(TrayState.UNUSABLE, "unusable", ", ".join(others) or f"it offers {node.gpus} of {GPU}")
        return ListedTray(TrayState.FREE, "free")

    def held_job(self, job: str) -> Query[HeldJob]:
        raise InputError(NO_JOBS)

    def time_limits(self, visit: Visit) -> dict[str, Query[TimeLeft]]:
        return {}

    def job_limits(self) -> None:
        return None

    def take(self, minutes: int, wait_s: float, overdue: bool = False) -> Command:
        # The usual wait suits a controller's answer, and pods must pull their image first.
        if overdue:
            return Command((str(minutes), "queue"), self.settings.wait_seconds + wait_s)
        return Command((str(minutes),), self.settings.wait_seconds)

    def granted_seconds(self, said: str) -> float | None:
        return None

    def left_out(self, said: str) -> dict[str, str]:
        return dict(re.findall(r"^not-started (\S+) (.*)$", said, re.M))

    def lost_race(self, complaint: str) -> bool:
        return f"Insufficient {GPU}" in complaint

    def drain(self, tray: str, reason: str) -> tuple[str, ...]:
        return kubernetes.mark_argv(self.settings, (tray,), DRAINED, reason)

    def resume(self, tray: str) -> tuple[str, ...]:
        return kubernetes.unmark_argv(self.settings, (tray,), DRAINED)

    def hold(self, name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
        return kubernetes.mark_argv(self.settings, trays, HELD, name)

    def release(self, name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
        return kubernetes.unmark_argv(self.settings, trays, HELD)

    def list_holds(self) -> Query[Holds]:
        def parse(text: str) -> Holds:
            held = {name: node.hold for name, node in kubernetes.parse_cluster(text).nodes.items() if node.hold}
            return Holds({hold: tuple(name for name in held if held[name] == hold) for hold in held.values()})

        return Query("holds", kubernetes.cluster_argv(self.settings), parse, "kubectl")

    def settings_within(self, hold: str) -> dict[str, dict[str, object]]:
        return {"kubernetes": {"hold": hold}}

    @property
    def hold_in_use(self) -> str | None:
        return self.settings.hold
