"""A Kubernetes site with no cluster: rehearsals, plans, and what is made of kubectl's answers."""

import json
import tomllib

import pytest
import yaml

from rackcheck.launch.kubernetes.manifests import Manifests, Role, dns_label
from rackcheck.launch.kubernetes.transport import parse_pods
from rackcheck.model.site import Kubernetes
from rackcheck.schedulers.interface import TrayState
from rackcheck.schedulers.kubernetes import KubernetesScheduler
from rackcheck.tools.kubernetes import parse_cluster
from tests.support.cli import rackcheck
from tests.support.simulation import punch_list, small_plan, small_run
from tests.support.sites import write_small_site

TABLE = {"namespace": "tests", "image": "example.com/tests:1"}


def test_a_rehearsal_without_the_host_is_incomplete_and_lists_what_it_could_not_read():
    results = small_run(1, kubernetes=TABLE)
    assert (results.verdict, [item.code for item in results.diagnoses]) == ("incomplete", ["no-host"])
    assert "the kernel logs, and so Xids and reboots" in {gap.what for gap in results.not_tested}
    assert not any(word in step.launched for step in results.steps for word in ("srun", "salloc", "dmesg", "mlxlink"))


def test_a_rehearsal_gives_slurm_s_punch_list():
    faults = ("nvlink-down:r01-t02/gpu2/link11", "nic-ber:r02-t03/nic1", "nvme-failing:r02-t01")
    on_kubernetes = punch_list(small_run(2, *faults, kubernetes=TABLE | {"host": "pod"}, profile="quick"))
    assert on_kubernetes == punch_list(small_run(2, *faults, profile="quick")) and len(on_kubernetes) == 3


def test_the_soak_watches_the_kernel_log_on_the_host():
    steps = small_run(1, kubernetes=TABLE | {"host": "pod"}, phases=["soak"]).steps
    watching = [
        step.launched for step in steps if "rackcheck-fingerprint" in step.launched and "dmesg" in step.launched
    ]
    assert watching and all("chroot /run/host" in line for line in watching)


@pytest.mark.parametrize("host", ["none", "pod"])
def test_a_nightly_run_loads_only_free_nodes_and_raises_no_alarm_over_the_rest(host):
    faults = ("busy:r01-t02", "drained:r02-t01", "busy:r03")
    results = small_run(4, *faults, kubernetes=TABLE | {"host": host}, profile="nightly")
    assert (results.verdict, punch_list(results)) == ("passed", [])
    assert [step.hosts for step in results.steps if "create --filename" in step.launched] == [
        "r04-t[01-04]",
        "r01-t[01,03-04]",
        "r02-t[02-04]",
    ]


def test_plan_prints_the_manifests(tmp_path):
    text = rackcheck("plan", "--site", write_small_site(tmp_path, 2, kubernetes=TABLE), "--profile", "quick").stdout
    objects = list(yaml.safe_load_all(text.partition("<<'MANIFESTS'\n")[2].partition("\nMANIFESTS")[0]))
    assert [each["kind"] for each in objects] == ["ComputeDomain"] * 2 + ["Pod"] * 8
    assert "mpirun" in text and "srun" not in text and "scancel" not in text
    assert "\njob_step_sh=" in text and '"$job_step_sh"' in text


def test_a_site_adds_to_the_pods_and_cannot_take_their_deadline_away():
    pod = {"spec": {"activeDeadlineSeconds": 1, "hostNetwork": True, "imagePullSecrets": [{"name": "key"}]}}
    plan = small_plan(1, kubernetes=TABLE | {"pod": pod, "container": {"env": [{"name": "A", "value": "b"}]}})
    worker, host = (Manifests(plan, plan.kubernetes).objects(["r01-t01"], role, 600, 0)[-1]["spec"] for role in Role)
    assert (worker["activeDeadlineSeconds"], worker["hostNetwork"]) == (600, True)
    assert {"A", "RACKCHECK_HOST"} <= {each["name"] for each in worker["containers"][0]["env"]}
    assert host["imagePullSecrets"] == [{"name": "key"}] and "limits" not in host["containers"][0]["resources"]


def test_nodes_named_by_their_addresses_get_host_names_that_differ():
    labels = {dns_label(name) for name in ("10.1.2.3", "10.1.2-3", "10-1-2-3", "a" * 60 + "1", "a" * 60 + "2")}
    assert len(labels) == 5 and all(len(label) < 40 and "." not in label for label in labels)


def taint(key):
    return json.dumps([{"key": key, "effect": "NoSchedule"}])


@pytest.mark.parametrize(
    ("node", "pod", "state"),
    [
        (f"True||4|c|p|{taint('nvidia.com/gpu')}||", "0|", TrayState.FREE),
        ("True||4|c|p|||", "0 1|", TrayState.BUSY),
        ("True||4|c|p|||", "|gpus", TrayState.BUSY),
        ("True|true|4|c|p|||", "|", TrayState.DRAINED),
        (f"True||4|c|p|{taint('example.com/repair')}||", "|", TrayState.DRAINED),
        (f"Unknown||4|c|p|{taint('node.kubernetes.io/unreachable')}||", "|", TrayState.DEAD),
        ("True||3|c|p|||", "|", TrayState.UNUSABLE),
        ("True||4|c|p|||rackcheck: NVLink is down", "|", TrayState.DRAINED),
        ("True|true|4|c|p||rackcheck-return-a|", "|", TrayState.BUSY),
        ("True||4|c|p|||", "4||0", TrayState.BUSY),
        ("True||4|c|p|||", "4||-1", TrayState.FREE),
        ("True||4|c|p|||", "4|imex|-1", TrayState.BUSY),
    ],
)
def test_a_node_s_state(node, pod, state):
    query = KubernetesScheduler(Kubernetes(**TABLE)).list_trays(("a",))
    assert query.parse(f"node|a|{node}\npod|a|{pod}\nend\n").trays["a"].state is state


@pytest.mark.parametrize(
    ("text", "words"), [("node|a|True||4|c|p|||\n", "whole listing"), ("no-compute-domains\nend", "DRA driver")]
)
def test_a_listing_that_is_cut_or_lacks_the_api_is_a_problem(text, words):
    assert words in KubernetesScheduler(Kubernetes(**TABLE)).list_trays(("a",)).parse(text).problems[0].message


def test_a_pod_whose_image_lacks_a_program_has_ended_and_says_so():
    state = {"terminated": {"reason": "Error", "message": "the image has no sshd\n"}}
    item = {"metadata": {"name": "a"}, "status": {"phase": "Failed", "containerStatuses": [{"state": state}]}}
    pod = parse_pods(json.dumps({"items": [item]}))["a"]
    assert (pod.ended, pod.ready, pod.words) == (True, False, "Error: the image has no sshd")


def test_discover_adds_the_trays_that_share_a_clique(tmp_path):
    site = write_small_site(tmp_path, 2, "fabric-unready:r01-t02", planned=["r02"], kubernetes=TABLE)
    assert "r01-t02: no clique label" in " ".join(rackcheck("discover", "--site", site).stdout.split())
    assert not any(rack.get("planned") for rack in tomllib.loads(site.read_text())["racks"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"kubernetes": TABLE, "slurm": {"partition": "a"}}, "both a [slurm] and a [kubernetes]"),
        ({"kubernetes": TABLE | {"namespace": "--all"}}, "namespace"),
        ({"kubernetes": TABLE, "nightly": {"max_racks": 1}}, "leave out max_racks"),
    ],
)
def test_bad_settings_are_refused(tmp_path, keys, words):
    assert words in rackcheck("plan", "--site", write_small_site(tmp_path, 1, **keys), code=2).stderr


def worker_objects(**keys):
    plan = small_plan(1, kubernetes=TABLE | keys)
    return Manifests(plan, plan.site.kubernetes).objects(plan.domains[0].trays, Role.WORKER, 60, 0)


@pytest.mark.parametrize(("imex", "sizes"), [("compute-domain", [0]), ("counted-compute-domain", [4]), ("cluster", [])])
def test_a_compute_domain_suits_the_cluster_s_driver(imex, sizes):
    objects = worker_objects(imex=imex)
    assert [each["spec"]["numNodes"] for each in objects if each["kind"] == "ComputeDomain"] == sizes
    assert ("resourceClaims" in objects[-1]["spec"]) == bool(sizes)


def test_a_worker_requests_a_little_of_whatever_the_site_does_not_limit():
    [container] = worker_objects(resources={"cpu": 100})[-1]["spec"]["containers"]
    assert list(container["resources"]["requests"]) == ["memory"]


def test_the_host_s_mounts_follow_the_host():
    plan = small_plan(1, kubernetes=TABLE | {"host": "pod"})
    [pod] = Manifests(plan, plan.site.kubernetes).objects(["r01-t01"], Role.HOST, 60, 0)
    assert pod["spec"]["containers"][0]["volumeMounts"][-1]["mountPropagation"] == "HostToContainer"


def test_nccl_starts_up_over_the_site_s_interface():
    steps = small_run(1, kubernetes=TABLE | {"interface": "net1"}, phases=["scale-up"], profile="quick").steps
    assert "NCCL_SOCKET_IFNAME=net1" in next(step.launched for step in steps if step.key == "r01/all_reduce-1.1")


def test_a_cloud_s_own_label_names_a_node_s_domain():
    [node] = parse_cluster("node|a|True||4|;;b7;;||||\nend\n").nodes.values()
    assert node.domains == {"cloud.google.com/gce-topology-subblock": "b7"}


def test_nodes_that_are_named_by_their_addresses_pass():
    racks = [{"name": "r01", "nodes": "10.0.3.[1-4]", "switches": "r01-sw[1-9]"}]
    results = small_run(1, racks=racks, kubernetes=TABLE | {"host": "pod"}, profile="quick")
    assert (results.verdict, punch_list(results)) == ("passed", [])
