"""The objects that hold a run's trays, and the command lines that reach into them."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import yaml

from rackcheck.launch import private_env
from rackcheck.launch.kubernetes import scripts
from rackcheck.model.plan import Plan
from rackcheck.model.site import COMPUTE_DOMAINS, GPU, Kubernetes
from rackcheck.model.step import WIND_DOWN_S, Step, StepKind

Manifest = dict[str, Any]
RUN, EXPIRES = "rackcheck/run", "rackcheck/expires"
"""Labels. The second is the deadline in seconds since the epoch, after which any run may delete the object."""
CONTAINER = "rackcheck"
_CLAIM = "imex-channel"
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
"""A quota refuses a pod with no requests, and such a pod is the first to be evicted."""


class Role(StrEnum):
    WORKER = "worker"
    """Holds the tray's GPUs."""
    HOST = "host"
    """Privileged, and holds nothing."""


def dns_label(name: str) -> str:
    """The name itself if it is a short DNS label, and otherwise one that still differs from every other name's."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower())[:32].strip("-")
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def merged(theirs: Any, ours: Any) -> Any:
    """Tables are merged and lists joined. Otherwise ours wins, so a site cannot take a label or a deadline away."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return ours | theirs | {key: merged(theirs.get(key), value) for key, value in ours.items()}
    return ours + theirs if isinstance(theirs, list) and isinstance(ours, list) else ours


@dataclass(frozen=True)
class Manifests:
    plan: Plan
    settings: Kubernetes
    token: str = "plan"
    """In every name. Each visit has its own, since a dead node's pod can take long to go."""
    public_key: str = "(a new key for each visit)"

    @property
    def selector(self) -> str:
        return f"{RUN}={self.plan.scope.id}"

    def pod_name(self, tray: str, role: Role) -> str:
        return f"rackcheck-{self.token}-{role}-{dns_label(tray)}"

    def domain_name(self, tray: str) -> str:
        return f"rackcheck-{self.token}-{dns_label(self.plan.domain_of[tray].name)}"

    def role_for(self, step: Step) -> Role:
        return Role.HOST if step.command.on_host and self.settings.host == "pod" else Role.WORKER

    def objects(self, trays: Iterable[str], role: Role, seconds: int, now: float) -> list[Manifest]:
        """A pod for each tray and, for workers, a ComputeDomain for each NVLink domain."""
        labels = {RUN: self.plan.scope.id, EXPIRES: str(int(now) + seconds)}
        pods = {tray: self._pod(tray, role, seconds, labels) for tray in trays}
        has_domains = role is Role.WORKER and COMPUTE_DOMAINS in self.settings.kinds
        sizes = Counter(map(self.domain_name, pods) if has_domains else ())
        return [*(self._domain(name, size, labels) for name, size in sizes.items()), *pods.values()]

    def _domain(self, name: str, trays: int, labels: dict[str, str]) -> Manifest:
        # Before v25.8.0, the DRA driver starts IMEX only once that many nodes have joined.
        nodes = trays if self.settings.imex == "counted-compute-domain" else 0
        return {
            "apiVersion": "resource.nvidia.com/v1beta1",
            "kind": "ComputeDomain",
            "metadata": {"name": name, "labels": dict(labels)},
            "spec": {"numNodes": nodes, "channel": {"resourceClaimTemplate": {"name": name}}},
        }

    def _pod(self, tray: str, role: Role, seconds: int, labels: dict[str, str]) -> Manifest:
        # Not nodeName, which passes the scheduler by: it must allocate the claim.
        pinned = {
            "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [tray]}]}]
        }
        container = {
            "name": CONTAINER,
            "image": self.settings.image,
            "env": [{"name": "RACKCHECK_HOST", "value": tray}],
            "volumeMounts": [{"name": "work", "mountPath": scripts.WORK}],
            "startupProbe": {
                "exec": {"command": ["test", "-e", f"{scripts.WORK}/ready"]},
                "periodSeconds": 2,
                "failureThreshold": 60,
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        spec = {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pinned}},
            "volumes": [{"name": "work", "emptyDir": {}}],
        }
        more_spec, more_container = self._worker(tray) if role is Role.WORKER else self._host()
        container = merged(self.settings.container if role is Role.WORKER else {}, merged(more_container, container))
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.pod_name(tray, role), "labels": dict(labels)},
            "spec": merged(more_spec, spec) | {"containers": [container]},
        }
        # A host pod must not take the site's NICs, and still has to pull the image.
        own = self.settings.pod.get("spec")
        pulling = (
            {key: value for key, value in own.items() if key == "imagePullSecrets"} if isinstance(own, dict) else {}
        )
        return dict(merged(self.settings.pod if role is Role.WORKER else {"spec": pulling}, pod))

    def _worker(self, tray: str) -> tuple[Manifest, Manifest]:
        settings = self.settings
        spec = {
            "hostname": dns_label(tray),
            "tolerations": [{"key": key, "operator": "Exists"} for key in settings.tolerated],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        }
        limits = settings.resources | {GPU: self.plan.criteria.hardware.gpus_per_tray}
        resources: Manifest = {"limits": limits, "requests": self._worker_requests()}
        if COMPUTE_DOMAINS in settings.kinds:
            spec["resourceClaims"] = [{"name": _CLAIM, "resourceClaimTemplateName": self.domain_name(tray)}]
            resources["claims"] = [{"name": _CLAIM}]
        container = {
            "command": _command(scripts.WORKER, str(settings.ssh_port), settings.mpirun[0]),
            "env": [
                {"name": "RACKCHECK_KEY", "value": self.public_key},
                {"name": "RACKCHECK_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            ],
            "resources": resources,
            # RDMA locks memory, and sshd confines itself with chroot.
            "securityContext": {"runAsUser": 0, "capabilities": {"add": ["IPC_LOCK", "SYS_CHROOT"]}},
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        }
        return spec, container

    def _worker_requests(self) -> dict[str, str]:
        """The small requests, for whatever the site neither requests nor limits itself."""
        own = self.settings.container.get("resources")
        tables = [self.settings.resources, *(own.values() if isinstance(own, dict) else ())]
        named = {name for table in tables if isinstance(table, dict) for name in table}
        return {name: amount for name, amount in _REQUESTS.items() if name not in named}

    def _host(self) -> tuple[Manifest, Manifest]:
        spec = {
            "hostNetwork": True,
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        }
        container = {
            "command": _command(scripts.HOST),
            "securityContext": {"runAsUser": 0, "privileged": True},
            "resources": {"requests": dict(_REQUESTS)},
            # Mounted privately, the root would keep other pods' volumes mounted for as long as this pod runs.
            "volumeMounts": [{"name": "host", "mountPath": scripts.HOST_ROOT, "mountPropagation": "HostToContainer"}],
        }
        return spec, container

    def in_pod(self, step: Step, addresses: Iterable[str] = ()) -> list[str]:
        """What a pod runs for a step. An MPI job starts in its first tray's pod, and is given every pod's address."""
        # Left alone, NCCL starts up over any ib* interface, or else over the first that it finds.
        defaults = {"NCCL_SOCKET_IFNAME": self.settings.interface} if step.kind is StepKind.MPI else {}
        env = [f"{name}={value}" for name, value in (defaults | step.command.env).items()]
        argv = [*(["env", *env] if env else []), *step.command.argv]
        if private_env.is_for(step, self.plan.site):
            argv = ["sh", "-c", scripts.WITH_PRIVATE_ENV, "rackcheck-env", *argv]
        if step.kind is StepKind.MPI:
            argv = [*self._mpirun(step, addresses), *argv]
        elif self.role_for(step) is Role.HOST:
            argv = ["sh", "-c", scripts.ON_HOST, "rackcheck-on-host", *argv]
        return ["timeout", "-k", str(WIND_DOWN_S), f"{step.command.limit_s:.0f}", *argv]

    def _mpirun(self, step: Step, addresses: Iterable[str]) -> list[str]:
        agent, interface = f"{scripts.WORK}/agent", self.settings.interface
        # Variables, since Open MPI 4 and 5 each pass over the other's. Only the first pod has the private key.
        settings = [
            *(f"OMPI_MCA_plm_rsh_{each}" for each in (f"agent={agent}", "no_tree_spawn=1", "num_concurrent=4096")),
            *(f"PRTE_MCA_plm_ssh_{each}" for each in (f"agent={agent}", "no_tree_spawn=1", "num_concurrent=4096")),
            *(f"{prefix}_tcp_if_include={interface}" for prefix in ("OMPI_MCA_oob", "PRTE_MCA_oob", "OMPI_MCA_btl")),
            *("OMPI_MCA_pml=ob1", "OMPI_MCA_btl=tcp,self"),
        ]
        return [
            *("env", *settings, *self.settings.mpirun, "--allow-run-as-root", "--bind-to", "none"),
            *("--host", ",".join(f"{address}:{step.tasks}" for address in addresses)),
            *("-np", str(len(step.hosts) * step.tasks), "--map-by", "slot"),
        ]

    def exec_argv(self, pod: str, *, stdin: bool = False) -> list[str]:
        return [*self.settings.kubectl, "exec", *["--stdin"] * stdin, f"--container={CONTAINER}", pod, "--"]

    def delete_argv(self, kind: str, *which: str) -> list[str]:
        return [*self.settings.kubectl, "delete", kind, "--ignore-not-found", *which]

    @property
    def clean_up_line(self) -> str:
        return shlex.join(self.delete_argv(",".join(self.settings.kinds), f"--selector={self.selector}"))

    def shown(self, step: Step) -> str:
        """The step as a line for a shell, less the script by which it outlives its stream."""
        role = self.role_for(step)
        pods = [self.pod_name(tray, role) for tray in step.hosts]
        if step.kind is StepKind.ALLOCATE:
            domains = "a ComputeDomain a rack, and " if COMPUTE_DOMAINS in self.settings.kinds else ""
            return f"{shlex.join(self.settings.kubectl)} create --filename=-  # {domains}a pod a tray"
        if step.kind.changes_allocation:
            return shlex.join(self.delete_argv("pods", *pods))
        if step.kind is StepKind.MPI:
            return shlex.join([*self.exec_argv(pods[0]), *self.in_pod(step, (f"IP-OF-{tray}" for tray in step.hosts))])
        line = shlex.join([*self.exec_argv("@POD@"), *self.in_pod(step)]).replace("@POD@", '"$pod"', 1)
        return f"for pod in {' '.join(pods)}; do {line}{' & done; wait' if step.kind is StepKind.LOAD else '; done'}"

    def as_yaml(self, step: Step) -> str:
        """What an allocation creates."""
        seconds, now = 60 * int(step.command.argv[0]), self.plan.scope.started.timestamp()
        roles = (Role.WORKER, Role.HOST) if self.settings.host == "pod" else (Role.WORKER,)
        objects = [each for role in roles for each in self.objects(step.hosts, role, seconds, now)]
        return yaml.safe_dump_all(objects, sort_keys=False, width=120)


def _command(script: str, *arguments: str) -> list[str]:
    # The kubelet would expand $(NAME), and turns $$ into $.
    return ["sh", "-c", script.replace("$(", "$$("), "rackcheck-pod", *arguments]
