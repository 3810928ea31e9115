"""A stand-in for every node's kubelet, and for the controller of NVIDIA's DRA driver.

A pod's own command runs for real, in namespaces that give it a host name, a process 1 and a /run of its own. Its image
is this machine, and its address is on loopback.
"""

import base64
import hashlib
import json
import os
import selectors
import ssl
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shlex import quote
from urllib.parse import parse_qs, urlsplit

PODS = "/api/v1/namespaces/rackcheck/pods"
DOMAINS = "/apis/resource.nvidia.com/v1beta1/namespaces/rackcheck/computedomains"
_TEMPLATES = "/apis/resource.k8s.io/v1/namespaces/rackcheck/resourceclaimtemplates"
_WEBSOCKET = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSED = 0, 1, 2, 3, 255


class Container:
    def __init__(self, pod, address, env, log):
        spec, [own] = pod["spec"], pod["spec"]["containers"]
        self.address, self.log, self.phase = address, log, "Pending"
        self.env = env | {each["name"]: each.get("value", address) for each in own["env"]}
        volumes = {each["name"]: each for each in spec["volumes"]}
        steps = [
            f"/bin/hostname {quote(spec.get('hostname', spec['nodeName']))}",
            "mount -t tmpfs -o mode=755 pod /run",
        ]
        for mount in own["volumeMounts"]:
            path, of_host = quote(mount["mountPath"]), volumes[mount["name"]].get("hostPath")
            steps.append(f"ln -s {quote(of_host['path'])} {path}" if of_host else f"mkdir -p {path}")
            if volumes[mount["name"]].get("emptyDir") == {"medium": "Memory"}:
                steps.append(f"mount -t tmpfs pod {path}")
        command = [word.replace("$$", "$") for word in own["command"]]
        self.probe = own["startupProbe"]["exec"]["command"]
        argv = ["unshare", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*argv, " && ".join([*steps, 'exec "$@"']), "pod", *command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def start(self, argv, **streams):
        [first] = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        return subprocess.Popen(
            ["nsenter", "--target", first, "--uts", "--mount", "--pid", *argv], env=self.env, **streams
        )

    def is_up(self):
        with suppress(ValueError, OSError):
            return self.start(self.probe, stderr=subprocess.DEVNULL).wait() == 0
        return False

    def end(self):
        self.process.kill()
        self.process.wait()


class Kubelet(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, api, folder, certificate, key, env_of):
        super().__init__(("127.0.0.1", 0), _Exec)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.api, self.folder, self.env_of = api, folder, env_of
        self.containers, self.started, self.templates, self.stopping = {}, [], set(), threading.Event()
        self.stuck = {}
        """The warning that keeps each node's pods from starting."""
        self.cuts = lambda argv: False
        """Whether to drop an exec's stream as soon as it has begun. It is given the words of the command and input."""

    def add_node(self, name, labels):
        room = {"nvidia.com/gpu": "4", "cpu": "144", "memory": "900Gi", "pods": "110", "rdma/ib": "1"}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_address[1]}},
        }
        self.api.post(
            "/api/v1/nodes", json={"metadata": {"name": name, "labels": labels}, "status": status}
        ).raise_for_status()

    def keep_pods(self):
        try:
            while not self.stopping.wait(0.15):
                pods = {pod["metadata"]["name"]: pod for pod in self.api.get(PODS).json()["items"]}
                for pod in pods.values():
                    self._keep(pod)
                for name in self.containers.keys() - pods.keys():
                    self.containers.pop(name).end()
                if any("nodeName" not in pod["spec"] for pod in pods.values()):
                    self._make_templates()
        finally:
            for container in self.containers.values():
                container.end()

    def _make_templates(self):
        for domain in self.api.get(DOMAINS).json()["items"]:
            if (name := domain["spec"]["channel"]["resourceClaimTemplate"]["name"]) not in self.templates:
                self.templates.add(name)
                self.api.post(_TEMPLATES, json={"metadata": {"name": name}, "spec": {"spec": {"devices": {}}}})

    def _keep(self, pod):
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        container = self.containers.get(name)
        if "deletionTimestamp" in pod["metadata"]:
            if container:
                self.containers.pop(name).end()
            self.api.delete(f"{PODS}/{name}", params={"gracePeriodSeconds": 0})
        elif node in self.stuck:
            if "containerStatuses" not in pod["status"]:
                self._report(name, "Pending", {"waiting": {"reason": "ContainerCreating"}})
                about = {"kind": "Pod", "name": name, "namespace": "rackcheck"}
                event = {"metadata": {"generateName": name}, "involvedObject": about, "type": "Warning"}
                event["lastTimestamp"] = f"{datetime.now(UTC):%FT%TZ}"
                self.api.post("/api/v1/namespaces/rackcheck/events", json=event | self.stuck[node])
        elif node and container is None:
            self.started.append(pod)
            address = f"127.2.{len(self.started) // 250}.{len(self.started) % 250 + 1}"
            self.containers[name] = Container(pod, address, self.env_of(node), self.folder / f"{name}.log")
        elif container and container.phase != "Failed" and container.process.poll() is not None:
            container.phase, said = "Failed", container.log.read_text()
            self._report(name, "Failed", {"terminated": {"exitCode": 1, "reason": "Error", "message": said}})
        elif container and container.phase == "Pending" and container.is_up():
            container.phase = "Running"
            self._report(name, "Running", {"running": {}}, podIP=container.address)

    def _report(self, name, phase, state, **more):
        ready = phase == "Running"
        own = {"name": "rackcheck", "state": state, "ready": ready, "restartCount": 0, "image": "", "imageID": ""}
        status = {"phase": phase, "containerStatuses": [own], "conditions": [{"type": "Ready", "status": str(ready)}]}
        patch = {"Content-Type": "application/strategic-merge-patch+json"}
        self.api.patch(f"{PODS}/{name}/status", json={"status": status | more}, headers=patch)


class _Exec(BaseHTTPRequestHandler):
    """`/exec/NAMESPACE/POD/CONTAINER`, as a WebSocket whose frames begin with their channel."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        url, self.close_connection = urlsplit(self.path), True
        query, container = (
            parse_qs(url.query, keep_blank_values=True),
            self.server.containers.get(url.path.split("/")[3]),
        )
        if container is None or container.process.poll() is not None:
            self.send_error(404, "container not found")
            return
        accept = base64.b64encode(hashlib.sha1(self.headers["Sec-WebSocket-Key"].encode() + _WEBSOCKET).digest())
        self.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Protocol: v5.channel.k8s.io\r\nSec-WebSocket-Accept: " + accept + b"\r\n\r\n"
        )
        with suppress(OSError, ValueError):
            given = b"".join(iter(self._input, None)) if "input" in query else b""
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            with container.start(query["command"], **pipes) as process:
                process.stdin.write(given)
                process.stdin.close()
                if not self.server.cuts([*query["command"], *given.decode().split()]):
                    self._relay(process)

    def _relay(self, process):
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, _STDOUT)
            selector.register(process.stderr, selectors.EVENT_READ, _STDERR)
            while selector.get_map():
                for key, _ in selector.select():
                    if data := os.read(key.fd, 60_000):
                        self._send(key.data, data)
                    else:
                        selector.unregister(key.fileobj)
        causes = [{"reason": "ExitCode", "message": str(process.wait() % 256)}]
        failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
        self._send(_STATUS, json.dumps(failure if process.returncode else {"status": "Success"}).encode())
        self.wfile.write(b"\x88\x02\x03\xe8")
        # Closing with the client's frames unread would reset the connection, and could lose ours.
        self.connection.settimeout(5)
        while self.rfile.read1():
            pass

    def _send(self, channel, data):
        size = len(data) + 1
        self.wfile.write(
            b"\x82" + (bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2)) + bytes([channel]) + data
        )

    def _input(self):
        """The next piece of stdin, or None at its end."""
        kind, size = self.rfile.read(2)
        size = int.from_bytes(self.rfile.read(2)) if size & 127 == 126 else size & 127
        mask = self.rfile.read(4)
        data = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(size)))
        if kind & 15 != 2:
            return b""
        return None if data[0] == _CLOSED else data[1:] * (data[0] == _STDIN)
