"""Two small racks under a real API server, scheduler, kubectl, sshd and Open MPI, with the shipped Role's rights."""

import re
import shlex
import signal
import threading
import tomllib

import pytest
import tomlkit

from rackcheck.engine.catalogue import CHECKS
from tests.support import private_variables
from tests.support.cli import findings_of, open_items, rackcheck, results_of
from tests.support.cluster import cluster
from tests.support.kubelet import DOMAINS, PODS
from tests.support.kubernetes import ROOT, kubernetes_cluster
from tests.support.sites import Signers
from tests.support.sshd import wait_until

TRAY, LINK = "r01-t02", "nvlink-down:r01-t02/gpu2/link11"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with kubernetes_cluster(tmp_path_factory.mktemp("lab"), racks=2, trays=2) as kubernetes:
        yield kubernetes


@pytest.fixture
def lab(started):
    yield started
    started.kubelet.stuck, started.kubelet.cuts = {}, lambda argv: False
    assert started.objects() == []


def run(lab, site, *arguments, code):
    lab.rackcheck("run", "--site", site, "--out", site.with_name("run"), *arguments, code=code)
    return results_of(site.with_name("run"))


def follow_the_page(lab, folder, key):
    """Gives the commands of docs/kubernetes.md, on its own site file with what this small cluster needs besides."""
    page = (ROOT / "docs/kubernetes.md").read_text()
    own, site = tomllib.loads(lab.site(folder).read_text()), tomllib.loads(re.search("(?s)```toml(.*?)```", page)[1])
    site |= {"criteria": own["criteria"], "kubernetes": own["kubernetes"] | site["kubernetes"]}
    (folder / "site.toml").write_text(tomlkit.dumps(site))
    for line in re.search("(?s)```sh\n(.*?)```", page)[1].replace("~/.ssh/id_ed25519", str(key)).splitlines():
        rackcheck(*shlex.split(line, comments=True)[1:], cwd=folder, env=lab.env)
    return folder / "runs/first"


def test_the_page_leads_healthy_racks_to_a_signed_report_though_a_stream_breaks(lab, tmp_path):
    cut, signers = [], Signers(tmp_path)
    lab.kubelet.cuts = lambda argv: "alltoall_perf" in argv and "mpirun" in argv and not cut and not cut.append(argv)
    accepted = follow_the_page(lab, tmp_path, signers.keys["engineer"])
    signers.allowed.write_text(signers.allowed.read_text().replace("engineer@", "you@"))
    assert "Verified" in signers.verify(accepted)
    results, runs = results_of(accepted), [results_of(each.parent) for each in tmp_path.glob("runs/*/results.json")]
    assert (results["verdict"], results["simulated"], results["diagnoses"]) == ("accepted", False, [])
    [split] = findings_of(results, check="scale-out.rail-split")
    assert {"Group column: 8 groups", "NIC byte counters: all 16 NICs sent"} <= set(split["proofs"])
    assert findings_of(results, check="inventory.xids", status="pass")
    assert not any("rackcheck-" in finding["message"] + finding["where"] for finding in results["findings"])
    # The step whose stream broke was started once.
    steps = [
        step
        for each in runs
        for step in each["steps"]
        if "mpirun" in step["launched"] and " alltoall_perf " in step["launched"]
    ]
    assert cut and sum(call.argv[0] == "alltoall_perf" for call in lab.tools.calls) == len(steps)
    for pod in lab.kubelet.started:
        assert pod["metadata"]["labels"]["rackcheck/run"] in {each["run"] for each in runs}
        assert pod["spec"]["activeDeadlineSeconds"]


def test_a_faulty_site_has_the_same_punch_list_as_on_a_real_slurm(lab, tmp_path, tmp_path_factory):
    faults = (LINK, "hbm-slow:r02-t01/gpu1:0.3", "nic-slow:r02-t02/nic1", "gpu-capped:r02-t01/gpu3")

    def items(on, folder, **keys):
        folder.mkdir()
        results = run(on, on.site(folder, *faults, **keys), "--profile", "quick", code=1)
        return [(each["part"], each["code"], each["status"], each["action"]) for each in results["diagnoses"]]

    with cluster(tmp_path_factory.mktemp("slurm"), racks=2, trays=2) as slurm:
        on_slurm = items(slurm, tmp_path / "slurm")
    assert {code for _, code, *_ in on_slurm} == {"nvlink-down", "hbm-slow", "nic-slow", "power-cap"}
    assert items(lab, tmp_path / "kubernetes", kubernetes={"host": "pod"}) == on_slurm


def brief(lab, folder, *faults, **keys):
    """A site that keeps only the checks of the GPUs' links and of one collective, since each step costs a kubectl a
    tray.
    """
    kept = ("nvlink.link-state", "scale-up.all-reduce", "preflight.reach", "inventory.xids")
    return lab.site(folder, *faults, skip={name: "quicker" for name in CHECKS if name not in kept}, **keys)


def test_a_faulty_node_is_drained_and_returned(lab, tmp_path):
    def marks():
        return lab.admin(
            "get", "node", TRAY, "--output=jsonpath={.spec.taints[*].key}{.spec.unschedulable} {.metadata.annotations}"
        )

    lab.admin("create", "-f", ROOT / "deploy/rbac-drain.yaml")
    results = run(lab, brief(lab, tmp_path, LINK), "--rack", "r01", "--phase", "nvlink", "--drain", code=1)
    assert open_items(results) == [(f"{TRAY}/gpu2/link11", "nvlink-down")]
    assert marks() == f'true {{"rackcheck/drained":"rackcheck: NVLink is down ({TRAY}/gpu2/link11)"}}'
    # A plugin's pod is made anew after a reboot, as it is for a new DaemonSet.
    labels = {"app": "device-plugin"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "plugin", "image": "example.com/plugin"}]}}
    plugin = {"metadata": {"name": "plugin"}, "spec": {"selector": {"matchLabels": labels}, "template": pod}}
    lab.kubelet.api.post("/apis/apps/v1/namespaces/default/daemonsets", json=plugin).raise_for_status()
    wait_until(
        lambda: TRAY in lab.admin("get", "pods", "-n", "default", "-o", "jsonpath={.items[*].spec.nodeName}"), 60
    )
    # As release 0.2.0 left a drained node.
    lab.admin("taint", "node", TRAY, "rackcheck/drained:NoSchedule")
    fixed = lab.rackcheck(
        "retest", tmp_path / "run", "--site", brief(lab, tmp_path), "--return", "--repair", f"{TRAY}=reseat"
    )
    assert f"Returned {TRAY} to service" in fixed.stdout and not marks().strip()
    lab.admin("delete", "-f", ROOT / "deploy/rbac-drain.yaml")


def test_a_refused_right_is_named_and_nothing_is_created(lab, tmp_path):
    before = len(lab.kubelet.started)
    results = run(lab, brief(lab, tmp_path, kubernetes={"namespace": "default", "host": "pod"}), code=3)
    assert {code for _, code in open_items(results)} == {"kubernetes"} and len(lab.kubelet.started) == before
    assert "you may not create pods" in findings_of(results, check="preflight.nodes")[0]["message"]


def test_a_pod_that_never_starts_is_explained_and_the_other_rack_is_tested(lab, tmp_path):
    # What a killed run left long ago is swept up on the way.
    old = {"name": "old", "labels": {"rackcheck/expires": "1000"}}
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "old"}}}
    domain = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomain", "metadata": old, "spec": spec}
    lab.kubelet.api.post(DOMAINS, json=domain).raise_for_status()
    lab.kubelet.stuck = {TRAY: {"reason": "FailedPrepareDynamicResources", "message": "channel 0 already allocated"}}
    results = run(
        lab, brief(lab, tmp_path, kubernetes={"wait_seconds": 10, "host": "ssh"}), "--phase", "inventory", code=3
    )
    assert open_items(results) == [(TRAY, "kubernetes-node")]
    assert "channel 0 already allocated" in findings_of(results, check="preflight.allocation", where=TRAY)[0]["message"]
    assert [rack["verdict"] for rack in results["racks"].values()] == ["incomplete", "passed"]
    # Over SSH, the kernel log is read even where there is no pod.
    logs = [step for step in results["steps"] if step["purpose"] == "inventory.xids" and "kernel-log" in step["key"]]
    assert [step["ending"] for step in logs] == ["exit 0"] * 2 and "ssh -n" in logs[0]["launched"]


def test_an_eviction_a_kill_and_a_ctrl_c_during_a_load_give_no_pass_until_it_is_resumed(lab, tmp_path):
    loading, out = threading.Event(), tmp_path / "run"

    def hang(call):
        return loading.set() or "exec sleep 600" if call.argv[0] == "all_reduce_perf" else None

    def until_loaded(*arguments):
        loading.clear()
        process = lab.start(*arguments)
        wait_until(lambda: loading.is_set() or process.poll() is not None, 90)
        assert loading.is_set(), process.communicate()[0]
        return process

    site = brief(lab, tmp_path, intercept=hang)
    with until_loaded("run", "--site", site, "--out", out, "--rack", "r01", "--phase", "scale-up") as killed:
        killed.kill()
    left = lab.objects()
    assert len(left) == 3 and not (out / "results.json").exists()

    with until_loaded("resume", out) as evicted:
        assert not set(left) & set(lab.objects())
        [pod] = (name for name in lab.objects() if name.endswith(TRAY))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        lab.kubelet.api.post(f"{PODS}/{pod}/eviction", json=eviction).raise_for_status()
        evicted.communicate()
    [finding] = findings_of(results_of(out), check="scale-up.all-reduce")
    assert (evicted.returncode, finding["cause"], lab.objects()) == (3, "interrupted", [])
    assert f"the pod on {TRAY} has gone" in finding["message"]

    with until_loaded("resume", out) as stopped:
        stopped.send_signal(signal.SIGINT)
        stopped.communicate()
    assert (results_of(out)["verdict"], lab.objects()) == ("incomplete", [])

    brief(lab, tmp_path)
    lab.rackcheck("resume", out)


def test_discover_finds_the_racks_and_the_server_takes_the_cronjob(lab, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('[kubernetes]\nnamespace = "rackcheck"\nimage = "example.com/tests:1"\n')
    lab.rackcheck("discover", "--site", site)
    written = tomllib.loads(site.read_text())
    assert (written["generation"], [rack["nodes"] for rack in written["racks"]]) == (
        "gb300",
        ["r01-t[01-02]", "r02-t[01-02]"],
    )
    manifest = rackcheck("schedule", "--site", site, "--kind", "cronjob", "--image", "a", "--claim", "b").stdout
    assert "cronjob.batch/rackcheck-nightly-site" in lab.admin("create", "--dry-run=server", "-f", "-", stdin=manifest)


def test_private_variables_reach_the_pods_on_no_command_line(lab, tmp_path):
    checks = [
        private_variables.check("compute.on-each-tray"),
        private_variables.check("compute.as-one-job", on="rack", tasks_per_tray=1),
    ]
    site = lab.site(tmp_path, checks=checks, skip={"compute.[bcgmrx]*": "Tested elsewhere"}, **private_variables.KEYS)
    options = ("--rack", "r01", "--phase", "compute", "--out", tmp_path / "run")
    lab.rackcheck("run", "--site", site, *options, env=private_variables.ENVIRONMENT)
    private_variables.assert_passed_and_not_stored(tmp_path / "run", checks)
