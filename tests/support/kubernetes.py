"""A real Kubernetes control plane on loopback, with stand-in nodes that run real sshd and Open MPI."""

import json
import os
import secrets
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import yaml

from rackcheck.model import hosts
from tests.support.cluster import Cluster
from tests.support.kubelet import DOMAINS, PODS, Kubelet
from tests.support.programs import require, require_kubernetes
from tests.support.real_programs import start_through_mpi
from tests.support.sshd import sshd_lab, wait_until
from tests.support.stand_ins import stand_ins

ROOT = Path(__file__).parents[2]
_REAL_SCHEMA = ROOT.parent / "shared/corpus/kubernetes/computedomain-crd.yaml"
_ANY_FIELDS = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_ANY_SCHEMA = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "computedomains.resource.nvidia.com"},
    "spec": {
        "group": "resource.nvidia.com",
        "scope": "Namespaced",
        "names": {"kind": "ComputeDomain", "plural": "computedomains"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": _ANY_FIELDS}],
    },
}
_QUIET_MPI = {"HWLOC_SYNTHETIC": "pu:4", "HWLOC_PLUGINS_PATH": "/dev/null", "OMPI_MCA_mpi_yield_when_idle": "1"}


@dataclass
class Kubernetes(Cluster):
    kubelet: Kubelet
    folder: Path

    @property
    def env(self):
        """Only the shipped Role's rights, and no kubeconfig but this cluster's."""
        return _kubectl_env(self.folder, "rackcheck")

    def site(self, folder, *faults, kubernetes=None, **keys):
        settings = {"namespace": "rackcheck", "image": "example.com/tests:1", "interface": "lo", "wait_seconds": 30}
        settings["ssh_port"] = self.ssh.port
        return super().site(folder, *faults, kubernetes=settings | (kubernetes or {}), **keys)

    def admin(self, *arguments, stdin=None):
        return _admin(self.folder, *arguments, stdin=stdin)

    def objects(self):
        return [
            each["metadata"]["name"] for kind in (PODS, DOMAINS) for each in self.kubelet.api.get(kind).json()["items"]
        ]


def _kubectl_env(folder, user):
    path = f"{Path(require_kubernetes('kubectl')).parent}:/usr/bin:/bin"
    return {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(folder / f"{user}.kubeconfig")}


def _admin(folder, *arguments, stdin=None):
    argv = [require_kubernetes("kubectl"), "--namespace=rackcheck", *map(str, arguments)]
    done = subprocess.run(
        argv, env=_kubectl_env(folder, "admin"), input=stdin, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def _write_kubeconfig(folder, user, url, token):
    config = {
        "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority": str(folder / "tls.crt")}}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        "current-context": "lab",
    }
    (folder / f"{user}.kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def _server(folder, program, *arguments):
    with (folder / f"{program}.log").open("w") as log:
        argv = [require_kubernetes(program), *arguments]
        process = subprocess.Popen(argv, cwd=folder, env={}, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def _thread(work, stop):
    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


def _answers(api, path):
    with suppress(httpx.TransportError):
        return api.get(path).is_success
    return False


@contextmanager
def _control_plane(folder):
    """Gives an administrator's client. One key serves the API server, the kubelet and the accounts' tokens."""
    (client, peer, port), token = _free_ports(3), secrets.token_hex(16)
    url, store = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{client}"
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=lab -addext"
    subprocess.run(
        [require("openssl"), *certificate.split(), "subjectAltName=IP:127.0.0.1"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    _write_kubeconfig(folder, "admin", url, token)
    etcd = f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls=http://127.0.0.1:{peer}"
    server = f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --tls-cert-file=tls.crt --tls-private-key-file=tls.key --allow-privileged
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=tls.key
        --service-account-signing-key-file=tls.key --service-account-issuer=https://localhost
        --service-cluster-ip-range=10.0.0.0/24 --kubelet-preferred-address-types=InternalIP
        --kubelet-certificate-authority=tls.crt --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
        --feature-gates=TranslateStreamCloseWebsocketRequests=false"""
    alone = ("--kubeconfig=admin.kubeconfig", "--leader-elect=false", "--secure-port=0")
    with ExitStack() as stack:
        stack.enter_context(_server(folder, "etcd", "--data-dir=etcd", "--unsafe-no-fsync", *etcd.split()))
        stack.enter_context(_server(folder, "kube-apiserver", *server.split()))
        trust, login = ssl.create_default_context(cafile=folder / "tls.crt"), {"Authorization": f"Bearer {token}"}
        api = stack.enter_context(httpx.Client(base_url=url, verify=trust, headers=login, trust_env=False, timeout=30))
        wait_until(lambda: threading.Event().wait(0.2) or _answers(api, "/readyz"), 120)
        stack.enter_context(_server(folder, "kube-scheduler", *alone))
        stack.enter_context(
            _server(
                folder, "kube-controller-manager", *alone, "--controllers=resourceclaim-controller,daemonset-controller"
            )
        )
        schema = _REAL_SCHEMA.read_text() if _REAL_SCHEMA.exists() else yaml.safe_dump(_ANY_SCHEMA)
        _admin(folder, "create", "-f", ROOT / "deploy/rbac.yaml", "-f", "-", stdin=schema)
        wait_until(lambda: _answers(api, DOMAINS))
        _write_kubeconfig(folder, "rackcheck", url, _admin(folder, "create", "token", "rackcheck").strip())
        yield api


@contextmanager
def kubernetes_cluster(folder, racks, trays):
    for program in ("etcd", "kube-apiserver", "kubectl"):
        require_kubernetes(program)
    require("mpirun")
    if (
        os.getuid()
        or subprocess.run([require("unshare"), "--uts", "--pid", "--fork", "--mount-proc", "true"]).returncode
    ):
        pytest.skip("the stand-in pods need root and namespaces of their own")
    names = [f"r{number:02}" for number in range(1, racks + 1)]
    listed = [{"name": name, "nodes": f"{name}-t[01-{trays:02}]", "switches": f"{name}-sw[1-9]"} for name in names]
    preload = folder / "loopback.so"
    subprocess.run(
        [require("gcc"), "-shared", "-fPIC", "-o", preload, ROOT / "tests/real_programs/loopback.c"], check=True
    )
    with ExitStack() as stack:
        tools = stack.enter_context(stand_ins(folder))
        start_through_mpi(tools)
        nodes = {tray: rack["name"] for rack in listed for tray in hosts.expand(rack["nodes"])}
        switches = [switch for rack in listed for switch in hosts.expand(rack["switches"])]
        ssh = stack.enter_context(
            sshd_lab(folder, [*nodes, *switches], host_env={tray: tools.env_of(tray) for tray in nodes})
        )
        api = stack.enter_context(_control_plane(folder))
        image = _QUIET_MPI | {
            "PATH": f"{tools.bin}:/usr/bin:/bin:/usr/sbin",
            "LD_PRELOAD": str(preload),
            "HOME": str(folder / "home"),
            "TMPDIR": "/run",
        }
        kubelet = stack.enter_context(
            Kubelet(
                api,
                folder,
                folder / "tls.crt",
                folder / "tls.key",
                lambda node: image | tools.env_of(node) | {"TRAY": node},
            )
        )
        for tray, rack in nodes.items():
            kubelet.add_node(
                tray, {"nvidia.com/gpu.clique": f"{rack}-uuid.32766", "nvidia.com/gpu.product": "NVIDIA-GB300"}
            )
        stack.enter_context(_thread(kubelet.serve_forever, kubelet.shutdown))
        stack.enter_context(_thread(kubelet.keep_pods, kubelet.stopping.set))
        yield Kubernetes(listed, tools, None, ssh, kubelet, folder)
