"""Real OpenSSH servers on loopback addresses, standing in for trays, switch trays and login nodes."""

import os
import pwd
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import bcrypt
import pytest

from tests.support.programs import require

SOCKETS_PER_SSHD = 16
"""The most that one sshd listens on."""


@dataclass(frozen=True)
class Lab:
    folder: Path
    port: int
    addresses: dict[str, str]
    password: str
    """That of `admin` on the switch trays."""
    servers: list[int] = field(default_factory=list)

    def sessions(self):
        """The processes that serve the open connections."""
        return [
            int(pid) for own in self.servers for pid in Path(f"/proc/{own}/task/{own}/children").read_text().split()
        ]

    @property
    def config(self):
        """`ssh -F config HOST` works with it."""
        return self.folder / "ssh_config"

    @property
    def bin(self):
        """First on the remote PATH."""
        return self.folder / "bin"

    @property
    def known_hosts(self):
        return self.folder / "known_hosts"

    @property
    def client_key(self):
        return self.folder / "client_key"

    @property
    def host_key(self):
        return self.folder / "host_key"

    def label(self, host):
        """The host's name in known_hosts."""
        return f"[{self.addresses[host]}]:{self.port}"

    def log(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("sshd-*.log")))

    def connections(self, host):
        """How many connections the host has taken so far."""
        return self.log().count(f" on {self.addresses[host]} port {self.port}")


def make_key(path, kind="ed25519", passphrase=""):
    subprocess.run([require("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path], check=True)
    return path


def public_key(path):
    """`ssh-ed25519 AAAA...`, given the private key's path."""
    return Path(f"{path}.pub").read_text().strip()


def wait_until(condition, limit_s=30):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


@contextmanager
def sshd_lab(folder, hosts, env=None, *, host_env=None, dead=(), switches=(), interactive=False, settings=""):
    """Serves `hosts` to the calling user's key, and `switches` to `admin` with `Lab.password` only.

    Every session has TRAY (the name dialled), `env` and `host_env[name]`. Hosts in `dead` refuse connections.
    `interactive` makes the switches ask by keyboard-interactive. `settings` are sshd_config lines that override ours.
    """
    require("sshd")
    folder = Path(folder).resolve()
    for name in ("bin", "home"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # As root, sshd does not start without it.
    with ExitStack() as stack:
        # Holding the port on 127.0.0.1 keeps it from labs that run beside this one.
        reserved = stack.enter_context(socket.socket())
        reserved.bind(("127.0.0.1", 0))
        names = dict.fromkeys((*hosts, *switches, *dead))
        addresses = {name: f"127.1.{index // 250}.{index % 250 + 1}" for index, name in enumerate(names)}
        lab = Lab(folder, reserved.getsockname()[1], addresses, secrets.token_hex(12))
        _write_client_files(lab)
        shared = {"PATH": f"{lab.bin}:{os.environ['PATH']}", "HOME": folder / "home", **(env or {})}
        variables = {name: {**shared, "TRAY": name, **(host_env or {}).get(name, {})} for name in names}
        kinds = [(hosts, [], "AuthenticationMethods publickey")]
        if switches:
            method = "keyboard-interactive\nUsePAM yes" if interactive else "password"
            other = "Password" if interactive else "KbdInteractive"
            login = f"AuthenticationMethods {method}\n{other}Authentication no\nAllowUsers admin"
            kinds.append((switches, _with_admin_account(lab), login))
        servers = []
        for members, prefix, login in kinds:
            alive = [name for name in members if name not in dead]
            for start in range(0, len(alive), SOCKETS_PER_SSHD):
                served = {name: variables[name] for name in alive[start : start + SOCKETS_PER_SSHD]}
                stem = folder / f"sshd-{len(servers)}"
                process = stack.enter_context(_sshd(lab, stem, served, prefix, f"{settings}\n{login}"))
                servers.append((process, stem.with_suffix(".log"), len(served)))
        for server in servers:
            _wait_for_sockets(*server)
            lab.servers.append(server[0].pid)
        yield lab


def _write_client_files(lab):
    for key in (lab.client_key, lab.host_key):
        if not key.exists():
            make_key(key)
    host_key = public_key(lab.host_key)
    lab.known_hosts.write_text("".join(f"{lab.label(name)} {host_key}\n" for name in lab.addresses))
    lab.config.write_text(
        "".join(f"Host {name}\n  HostName {address}\n" for name, address in lab.addresses.items())
        + f"""Host *
  # A name that is not in the lab is refused here, and never looked up.
  HostName 127.0.0.1
  Port {lab.port}
  IdentityFile "{lab.client_key}"
  IdentityAgent none
  UserKnownHostsFile "{lab.known_hosts}"
  GlobalKnownHostsFile none
  BatchMode yes
"""
    )


def _with_admin_account(lab):
    """A command prefix under which `admin` exists. Its account files are seen only in a private mount namespace."""
    unshare = [require("unshare"), "--mount"]
    if os.getuid() != 0 or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("password login needs root and a private mount namespace")
    etc = lab.folder / "etc"
    (etc / "pam.d").mkdir(parents=True, exist_ok=True)
    pam = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"
    (etc / "pam.d/sshd").write_text(pam)
    # admin has the caller's uid, so that it can reach a stand-in under pytest's private folder.
    privsep = ":".join(map(str, pwd.getpwnam("sshd")))
    (etc / "passwd").write_text(f"admin:x:0:0::{lab.folder / 'home'}:/bin/sh\n{privsep}\n")
    hashed = bcrypt.hashpw(lab.password.encode(), bcrypt.gensalt(4)).decode()
    (etc / "shadow").write_text(f"admin:{hashed}:::::::\n")
    script = 'for name in shadow pam.d passwd; do mount --bind "$0/$name" "/etc/$name" || exit; done; exec "$@"'
    return [*unshare, "sh", "-c", script, etc]


@contextmanager
def _sshd(lab, stem, served, prefix, settings):
    # Unlike other keys, MaxStartups takes its last line, and HostKey takes them all.
    lines = ["MaxStartups 1000", f'HostKey "{lab.host_key}"', settings, f'AuthorizedKeysFile "{lab.client_key}.pub"']
    lines += ["PidFile none", "StrictModes no", "PermitRootLogin yes", "PermitUserRC no", "LogLevel VERBOSE"]
    # From OpenSSH 9.8, one test's refused logins would shut out the next test, which has the same address.
    if (
        "persourcepenalties"
        in subprocess.run([require("sshd"), "-G", "-f", "/dev/null"], capture_output=True, text=True).stdout
    ):
        lines.append("PerSourcePenalties no")
    lines += [f"ListenAddress {lab.addresses[name]}:{lab.port}" for name in served]
    for name, variables in served.items():
        words = (f"{key}={value}".replace("\\", "\\\\").replace('"', '\\"') for key, value in variables.items())
        lines += [f"Match LocalAddress {lab.addresses[name]}", "SetEnv " + " ".join(f'"{word}"' for word in words)]
    config, log = stem.with_suffix(".conf"), stem.with_suffix(".log")
    config.write_text("\n".join(lines) + "\n")
    log.write_text("")
    with log.open("a") as errors:
        argv = [*prefix, require("sshd"), "-D", "-f", config, "-E", log]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def _wait_for_sockets(process, log, count):
    # sshd carries on when only some of its addresses can be bound.
    wait_until(lambda: process.poll() is not None or log.read_text().count("Server listening") == count)
    assert process.poll() is None, log.read_text()
