"""What the user's ssh configuration says about a host. OpenSSH itself reads it, through `ssh -G`."""

import getpass
import os
import re
import socket
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from rackcheck.model.site import BMC_PASSWORD_VARIABLE, PASSWORD_VARIABLE

_MOST_HOPS = 16
_TIMEOUT_S = 30

Options = dict[str, list[str]]


class SshError(Exception):
    """Why a host cannot be used, in words for the user."""


def helper_environment() -> dict[str, str]:
    """The environment of programs that the ssh configuration names. They have no use for the passwords."""
    return {name: value for name, value in os.environ.items() if name not in (PASSWORD_VARIABLE, BMC_PASSWORD_VARIABLE)}


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    hostname: str
    port: int
    user: str
    identity_files: tuple[str, ...]
    certificate_files: tuple[str, ...]
    identities_only: bool
    agent: str | None
    key_alias: str | None
    user_known_hosts: tuple[str, ...]
    global_known_hosts: tuple[str, ...]
    hash_known_hosts: bool
    proxy_command: str | None
    jump: "Target | None" = None


class SshConfig:
    def __init__(self, path: str | None) -> None:
        self._path = os.path.expanduser(path) if path else None  # noqa: PTH111 - Path raises for an unknown ~user
        self._local_user = getpass.getuser()
        if self._path and not os.access(self._path, os.R_OK):
            raise SshError(f"cannot read the ssh configuration {self._path}; check ssh.config")

    def resolve(self, name: str, user: str | None = None, default_user: str | None = None) -> Target:
        """`user` overrides the configuration, and `default_user` stands in when that names nobody."""
        try:
            target = self._target(name, {"user": user} if user else {}, 0)
            if default_user and not user and target.user == self._local_user and not self._names_a_user(name):
                return self._target(name, {"user": default_user}, 0)
        except ValueError as error:
            raise SshError(f"the ssh configuration of {name} is not valid ({error}); correct it") from None
        return target

    def _names_a_user(self, name: str) -> bool:
        """`ssh -G` prints the local user where nobody is named. A last line that names another tells the two apart."""
        files = [Path(self._path).absolute()] if self._path else ["~/.ssh/config", "/etc/ssh/ssh_config"]
        text = "".join(f'Include "{file}"\n' for file in files) + "Host *\nUser rackcheck-nobody\n"
        try:
            return _ask_openssh(name, {}, "/dev/stdin", text)["user"] == [self._local_user]
        except ValueError:
            return False

    def _target(self, name: str, given: Mapping[str, str], depth: int) -> Target:
        if depth > _MOST_HOPS:
            raise ValueError("ProxyJump goes round in a loop")
        options = _ask_openssh(name, given, self._path)
        one = {key: words[0] for key, words in options.items() if words}
        user, hostname, port, alias = one["user"], one["hostname"], one["port"], one.get("hostkeyalias")
        local = socket.gethostname()
        tokens = {"h": hostname, "n": name, "p": port, "r": user, "k": alias or name, "u": self._local_user}
        tokens |= {"d": str(Path.home()), "i": str(os.getuid()), "l": local, "L": local.partition(".")[0]}

        def paths(words: Iterable[str]) -> tuple[str, ...]:
            return tuple(os.path.expandvars(_expand(os.path.expanduser(word), tokens)) for word in words)  # noqa: PTH111

        agent = options.get("identityagent", ["SSH_AUTH_SOCK"])
        jump = None
        for hop in _expand(one["proxyjump"], tokens).split(",") if "proxyjump" in one else ():
            # As in OpenSSH, only the first hop of a chain uses a proxy of its own.
            found = self._target(*_hop(hop, direct=jump is not None), depth + 1)
            jump = replace(found, jump=jump) if jump else found
        return Target(
            name=name,
            hostname=hostname,
            port=int(port),
            user=user,
            identity_files=paths(options.get("identityfile", ())),
            certificate_files=paths(options.get("certificatefile", ())),
            identities_only=one.get("identitiesonly", "").lower() in ("yes", "true"),
            agent=os.environ.get("SSH_AUTH_SOCK") if agent == ["SSH_AUTH_SOCK"] else next(iter(paths(agent)), None),
            key_alias=alias.lower() if alias else None,
            user_known_hosts=paths(options["userknownhostsfile"]),
            global_known_hosts=paths(options["globalknownhostsfile"]),
            hash_known_hosts=one.get("hashknownhosts", "").lower() in ("yes", "true"),
            proxy_command=_expand(one["proxycommand"], tokens) if "proxycommand" in one else None,
            jump=jump,
        )


def _ask_openssh(name: str, given: Mapping[str, str], path: str | None, text: str = "") -> Options:
    """Reads lines like `port 22`. It raises ValueError with OpenSSH's own words for a configuration that is wrong."""
    argv = ["ssh", "-G", *(f"-o{key}={value}" for key, value in given.items())]
    if path:
        argv += ["-F", path]
    try:
        done = subprocess.run(
            [*argv, "--", name],
            input=text,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S,
            env=helper_environment(),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SshError(f"`ssh -G` could not read the ssh configuration ({error}); install OpenSSH's client") from None
    if done.returncode:
        raise ValueError(" ".join(done.stderr.split()))
    options: Options = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        words = value.split() if key.endswith("knownhostsfile") else [value]
        options.setdefault(key, []).extend(word for word in words if word != "none")
    return options


def _expand(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub("%(.)", lambda token: "%" if token[1] == "%" else tokens.get(token[1], token[0]), text)


def _hop(text: str, *, direct: bool) -> tuple[str, dict[str, str]]:
    """One hop of ProxyJump: `ops@bastion:2222`."""
    url = urlsplit(f"//{text.removeprefix('ssh://')}")
    # url.hostname is in lower case, and Host patterns are not.
    name = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")
    given = {"user": url.username, "port": url.port, "proxyjump": "none" if direct else None}
    return name, {key: str(value) for key, value in given.items() if value}
