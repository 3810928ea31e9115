"""What the user's ssh configuration says about a host.

paramiko's reader ignores Include, and `ssh -G` costs as much CPU as a whole connection. So the common directives are
read here, and `ssh -G` is asked only when the configuration does what OpenSSH alone can, such as `Match exec`.
"""

import getpass
import glob
import os
import re
import shlex
import socket
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from harness.model.site import BMC_PASSWORD_VARIABLE, PASSWORD_VARIABLE

_DIRECTIVE = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*\S)")
_MAX_DEPTH = 16
_REPEATABLE = ("identityfile", "certificatefile")
_PROXIES = ("proxyjump", "proxycommand")
_MATCHABLE = ("host", "originalhost", "user", "localuser")
_DEFAULTS = {
    "identityfile": ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"],
    "userknownhostsfile": ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"],
}

Options = dict[str, list[str]]


class SshError(Exception):
    """Why a host cannot be used, in words for the user."""


def helper_environment() -> dict[str, str]:
    """The environment of programs that the ssh configuration names. They have no use for the passwords."""
    return {name: value for name, value in os.environ.items() if name not in (PASSWORD_VARIABLE, BMC_PASSWORD_VARIABLE)}


class Patterns:
    """OpenSSH's pattern list, such as `r01-t*` and `!r01-t07`. Brackets are literal, unlike in fnmatch."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._wanted: list[re.Pattern[str]] = []
        self._refused: list[re.Pattern[str]] = []
        for pattern in patterns:
            if set(pattern).isdisjoint("*?!"):
                self._names.add(pattern)
            else:
                regex = re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", ".")
                (self._refused if pattern.startswith("!") else self._wanted).append(re.compile(regex))

    def __contains__(self, name: str) -> bool:
        if self._refused and any(regex.fullmatch(name) for regex in self._refused):
            return False
        return name in self._names or (bool(self._wanted) and any(regex.fullmatch(name) for regex in self._wanted))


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


@dataclass(slots=True)
class _Block:
    """A Host or Match section. A test is (what is compared, with what, whether it must match)."""

    tests: list[tuple[str, Patterns, bool]] = field(default_factory=list)
    lines: "list[tuple[str, list[str]] | _Block]" = field(default_factory=list)


class SshConfig:
    def __init__(self, path: str | None) -> None:
        self._path = os.path.expanduser(path) if path else None  # noqa: PTH111 - Path raises for an unknown ~user
        self._local_user = getpass.getuser()
        self._names_local_user = False
        self.needs_openssh = False
        own = Path.home() / ".ssh"
        if self._path:
            self._root = self._read(Path(self._path), own)
        else:
            files = ((own / "config", own), (Path("/etc/ssh/ssh_config"), Path("/etc/ssh")))
            self._root = _Block(lines=[self._read(file, base) for file, base in files if os.access(file, os.R_OK)])

    def resolve(self, name: str, user: str | None = None, default_user: str | None = None) -> Target:
        """`user` overrides the configuration, and `default_user` stands in when that names nobody."""
        try:
            return self._target(name, {"user": [user]} if user else {}, default_user, 0)
        except ValueError as error:
            raise SshError(f"the ssh configuration of {name} is not valid ({error}); correct it") from None

    def _read(self, path: Path, base: Path, depth: int = 0) -> _Block:
        if depth > _MAX_DEPTH:
            raise SshError(f"the ssh configuration {path} includes itself; remove that Include")
        try:
            text = path.read_text(errors="replace")
        except OSError as error:
            raise SshError(f"cannot read the ssh configuration {path} ({error.strerror}); check ssh.config") from None
        whole = block = _Block()
        for number, line in enumerate(text.splitlines(), 1):
            if not (found := _DIRECTIVE.match(line)):
                continue
            key = found[1].lower()
            try:
                words = [found[2]] if key == "proxycommand" else _words(found[2])
            except ValueError as error:
                raise SshError(f"{path}, line {number}: {error}; correct the ssh configuration") from None
            if key in ("host", "match"):
                block = _Block([("name", Patterns(words), True)] if key == "host" else self._tests(words))
                whole.lines.append(block)
            elif key == "include":
                for word in words:
                    files = sorted(glob.glob(str(base / os.path.expanduser(word))))  # noqa: PTH111, PTH207
                    block.lines += [self._read(Path(file), base, depth + 1) for file in files if Path(file).is_file()]
                    self.needs_openssh |= "%" in word or "${" in word
            else:
                block.lines.append((key, words))
                self.needs_openssh |= key == "canonicalizehostname" and words[0].lower() not in ("no", "false")
                self._names_local_user |= (key, words) == ("user", [self._local_user])
        return whole

    def _tests(self, words: list[str]) -> list[tuple[str, Patterns, bool]]:
        tests = []
        rest = iter(words)
        for word in rest:
            subject = word.lower().removeprefix("!")
            if subject in _MATCHABLE:
                patterns = next(rest, "")
                patterns = patterns.lower() if subject.endswith("host") else patterns
                tests.append((subject, Patterns(patterns.split(",")), not word.startswith("!")))
            elif word.lower() != "all":
                self.needs_openssh = True
        return tests

    def _apply(self, block: _Block, name: str, options: Options) -> None:
        for subject, patterns, wanted in block.tests:
            if ((name if subject == "name" else self._subject(subject, name, options)) in patterns) != wanted:
                return
        for line in block.lines:
            if isinstance(line, _Block):
                self._apply(line, name, options)
            elif line[0] in _REPEATABLE:
                options[line[0]] = [*options.get(line[0], ()), *line[1]]
            elif line[0] not in _PROXIES or options.keys().isdisjoint(_PROXIES):
                options.setdefault(*line)

    def _subject(self, subject: str, name: str, options: Options) -> str:
        if subject == "host":
            return _hostname(name, options)
        if subject == "user":
            return options.get("user", [self._local_user])[0]
        return name.lower() if subject == "originalhost" else self._local_user

    def _ask_openssh(self, name: str, given: Options) -> Options:
        argv = ["ssh", "-G", *(["-F", self._path] if self._path else [])]
        argv += [*(f"-o{key}={words[0]}" for key, words in given.items()), "--", name]
        try:
            done = subprocess.run(argv, input="", capture_output=True, text=True, timeout=30, env=helper_environment())
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SshError(f"only OpenSSH can read this ssh configuration; make `ssh -G` work ({error})") from None
        if done.returncode:
            raise ValueError(" ".join(done.stderr.split()))
        options: Options = {}
        for key, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
            options.setdefault(key, []).extend(value.split() if key.endswith("knownhostsfile") else [value])
        # ssh -G prints the local user where the configuration names none.
        if options.get("user") == [self._local_user] and not self._names_local_user:
            del options["user"]
        return options | given

    def _target(self, name: str, given: Options, default_user: str | None, depth: int) -> Target:
        if depth > _MAX_DEPTH:
            raise ValueError("ProxyJump goes round in a loop")
        if self.needs_openssh:
            options = self._ask_openssh(name, given)
        else:
            self._apply(self._root, name, options := dict(given))
        options = {key: [word for word in words if word != "none"] for key, words in (_DEFAULTS | options).items()}
        one = {key: words[0] for key, words in options.items() if words}
        user = one.get("user", default_user or self._local_user)
        hostname, port, alias = _hostname(name, options), one.get("port", "22"), one.get("hostkeyalias")
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"{port} is not a port")
        local = socket.gethostname()
        tokens = {"h": hostname, "n": name, "p": port, "r": user, "k": alias or name, "u": self._local_user}
        tokens |= {"d": str(Path.home()), "i": str(os.getuid()), "l": local, "L": local.partition(".")[0]}

        def paths(words: Iterable[str]) -> tuple[str, ...]:
            return tuple(os.path.expandvars(_expand(os.path.expanduser(word), tokens)) for word in words)  # noqa: PTH111

        agent = options.get("identityagent", ["SSH_AUTH_SOCK"])
        jump = None
        for hop in _expand(one["proxyjump"], tokens).split(",") if "proxyjump" in one else ():
            # As in OpenSSH, only the first hop of a chain uses a proxy of its own.
            found = self._target(*_hop(hop, direct=jump is not None), None, depth + 1)
            jump = replace(found, jump=jump) if jump else found
        return Target(
            name=name,
            hostname=hostname,
            port=int(port),
            user=user,
            identity_files=paths(options["identityfile"]),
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


def _words(text: str) -> list[str]:
    words = text.split() if set(text).isdisjoint("\"'\\#") else shlex.split(re.sub(r"(^|\s)#[^\"]*$", "", text))
    if not words:
        raise ValueError("the value is missing")
    return words


def _hostname(name: str, options: Options) -> str:
    return _expand((options.get("hostname") or ["%h"])[0], {"h": name}).lower()


def _expand(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub("%(.)", lambda token: "%" if token[1] == "%" else tokens.get(token[1], token[0]), text)


def _hop(text: str, *, direct: bool) -> tuple[str, Options]:
    """One hop of ProxyJump: `ops@bastion:2222`."""
    url = urlsplit(f"//{text.removeprefix('ssh://')}")
    # url.hostname is in lower case, and Host patterns are not.
    name = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")
    given = {"user": url.username, "port": url.port, "proxyjump": "none" if direct else None}
    return name, {key: [str(value)] for key, value in given.items() if value}
