"""kubectl's queries of nodes, and the commands that take one out of service."""

import json
from dataclasses import dataclass, field

from rackcheck.model.site import COMPUTE_DOMAINS, DRAINED, HELD, Kubernetes
from rackcheck.tools.script import script
from rackcheck.tools.text import Code, Problem, Problems, number, unrecognised

_VERBS = ("create", "get", "list", "watch", "delete")
DOMAIN_LABELS = (
    "nvidia.com/gpu.clique",
    "ds.coreweave.com/nvlink.domain",
    "cloud.google.com/gce-topology-subblock",
    "oci.oraclecloud.com/host.gpu_memory_fabric_id",
    "topology.k8s.aws/ultraserver-id",
)
"""The labels that name a node's NVLink domain: GPU Feature Discovery's, and then the clouds' own."""
_NODE_FIELDS = (
    ".metadata.name",
    '.status.conditions[?(@.type=="Ready")].status',
    ".spec.unschedulable",
    r".status.allocatable.nvidia\.com/gpu",
    "};{".join(".metadata.labels." + label.replace(".", r"\.") for label in DOMAIN_LABELS),
    r".metadata.labels.nvidia\.com/gpu\.product",
    ".spec.taints",
    f".metadata.annotations.{HELD}",
    f".metadata.annotations.{DRAINED}",
)
# Only these fields are asked for, since the answer is stored and others' pods may hold secrets.
_POD_FIELDS = (
    ".spec.nodeName",
    r".spec.containers[*].resources.limits.nvidia\.com/gpu",
    ".spec.resourceClaims[*].name",
    ".spec.priority",
)
# can-i exits 1 both for a refusal, when it prints `no`, and for a server that cannot be reached.
_LIST = f"""
rights=$1; nodes=$2; pods=$3; shift 3;
"$@" get nodes --output="$nodes" || exit;
"$@" get pods --all-namespaces --field-selector=status.phase!=Succeeded,status.phase!=Failed --output="$pods" || exit;
[ -n "$rights" ] || {{ echo end; exit; }};
case $rights in *{COMPUTE_DOMAINS}*) apis=$("$@" api-resources --api-group=resource.nvidia.com --output=name);
  case $apis in *{COMPUTE_DOMAINS}*) ;; *) echo no-compute-domains; rights=;; esac;; esac;
IFS=,; for right in $rights; do unset IFS; answer=$("$@" auth can-i $right);
  case $answer in yes*) ;; no*) echo "refused|$right";; *) exit 1;; esac; done; echo end
"""
_MARK = """
node=$1; key=$2; words=$3; shift 3; "$@" annotate node "$node" --overwrite "$key=$words" && "$@" cordon "$node"
"""
# A node may still have the taint by which an earlier release marked it.
_UNMARK = f"""
node=$1; key=$2; shift 2; "$@" taint node "$node" "$key:NoSchedule-" 2>/dev/null;
"$@" annotate node "$node" "$key-" || exit;
fields="{{.metadata.annotations.{DRAINED}}}{{.metadata.annotations.{HELD}}}";
marks=$("$@" get node "$node" --output="jsonpath=$fields") || exit;
[ -n "$marks" ] || "$@" uncordon "$node"
"""
_EACH = 'one=$1; nodes=$2; shift 2; for node in $nodes; do sh -c "$one" rackcheck-mark "$node" "$@" || exit; done'


@dataclass(frozen=True, slots=True)
class Node:
    ready: bool
    cordoned: bool
    gpus: int
    domains: dict[str, str]
    """The values of those of `DOMAIN_LABELS` that it has."""
    product: str
    taints: tuple[str, ...]
    """The keys of those that keep pods away."""
    hold: str
    drain_reason: str


@dataclass(frozen=True, slots=True)
class Cluster:
    nodes: dict[str, Node] = field(default_factory=dict)
    busy: frozenset[str] = frozenset()
    """The nodes on which a pod claims a device, or has GPUs that it would not give up."""
    problems: Problems = ()


def _lines(kind: str, fields: tuple[str, ...]) -> str:
    return "jsonpath={range .items[*]}" + "|".join((kind, *(f"{{{each}}}" for each in fields))) + '{"\\n"}{end}'


def cluster_argv(settings: Kubernetes, for_run: bool = False) -> tuple[str, ...]:
    """Lists the nodes and their use and, `for_run`, whatever a run would lack: the ComputeDomain API, or a right."""
    formats = _lines("node", _NODE_FIELDS), _lines("pod", _POD_FIELDS)
    rights = [f"{verb} {kind}" for kind in settings.kinds for verb in _VERBS]
    rights += ["create pods --subresource=exec", "list events"]
    return script("cluster", _LIST, ",".join(rights) * for_run, *formats, *settings.kubectl)


def parse_cluster(text: str) -> Cluster:
    """Reads `node|r01-t01|True||4|3f.1|NVIDIA-GB300|[{"effect":"NoSchedule","key":"a"}]||` and `pod|r01-t01|4|`."""
    lines = text.splitlines()
    try:
        if lines[-1:] != ["end"]:
            raise ValueError
        nodes = dict(_node(line) for line in lines if line.startswith("node|"))
        pods = (line.split("|")[1:] for line in lines if line.startswith("pod|"))
        busy = frozenset(node for node, *use in pods if _keeps_gpus(*use))
    except (ValueError, TypeError, KeyError):
        return Cluster(problems=unrecognised(text, "a whole listing of the nodes"))
    lacking = []
    if "no-compute-domains" in lines:
        lacking.append(
            "the cluster has no ComputeDomain API; install NVIDIA's DRA driver for GPUs or, if the cluster gives "
            'every pod an IMEX channel, set kubernetes.imex = "cluster"'
        )
    if refused := [line.removeprefix("refused|") for line in lines if line.startswith("refused|")]:
        lacking.append(
            f"you may not {', '.join(refused).replace(COMPUTE_DOMAINS, 'ComputeDomains')}; have the rackcheck Role "
            "bound to you in this namespace"
        )
    return Cluster(nodes, busy, tuple(Problem(Code.TOOL_ERROR, each) for each in lacking))


def _keeps_gpus(gpus: str, claims: str, priority: str = "") -> bool:
    """A worker preempts a pod of negative priority for its GPUs. The scheduler preempts nothing to free a claim."""
    return bool(claims) or (bool(gpus.strip("0 ")) and (number(priority) or 0) >= 0)


def _node(line: str) -> tuple[str, Node]:
    _, name, ready, cordoned, gpus, labels, product, taints, hold, reason = line.split("|", len(_NODE_FIELDS))
    keys = tuple(each["key"] for each in json.loads(taints or "[]") if each["effect"] != "PreferNoSchedule")
    domains = {label: value for label, value in zip(DOMAIN_LABELS, labels.split(";"), strict=False) if value}
    return name, Node(ready == "True", cordoned == "true", int(number(gpus) or 0), domains, product, keys, hold, reason)


def mark_argv(settings: Kubernetes, nodes: tuple[str, ...], key: str, words: str) -> tuple[str, ...]:
    """Cordons the nodes, and says why in an annotation. A taint would keep NVIDIA's own DaemonSets off them too."""
    return script("mark", _EACH, " ".join(_MARK.split()), " ".join(nodes), key, words, *settings.kubectl)


def unmark_argv(settings: Kubernetes, nodes: tuple[str, ...], key: str) -> tuple[str, ...]:
    """Removes the annotation. A node is uncordoned once it is neither drained nor held."""
    return script("unmark", _EACH, " ".join(_UNMARK.split()), " ".join(nodes), key, *settings.kubectl)
