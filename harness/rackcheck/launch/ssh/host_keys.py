"""Whether a host is who it says it is, by OpenSSH's known_hosts files.

paramiko's own reader has no wildcards, and one `@cert-authority` or `@revoked` line makes it refuse the whole file.
"""

import hmac
import re
import time
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import HostKeys, PKey

from rackcheck.launch.ssh.config import SshError, Target

HOST_KEY_CHANGED = "host key is not the known one"

_AUTHORITY, _REVOKED = "@cert-authority", "@revoked"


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
class _Entry:
    marker: str
    kind: str
    key: bytes
    path: str


class _File:
    """Lines such as `@revoked r01-*,[10.0.0.1]:2222 ssh-ed25519 AAAA...`, indexed for thousands of look-ups."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._named: dict[str, list[_Entry]] = defaultdict(list)
        self._patterned: list[tuple[Patterns, _Entry]] = []
        self._hashed: list[tuple[hmac.HMAC, bytes, _Entry]] = []
        try:
            text = Path(path).read_text(errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            # Taking it as empty would make a changed key look like a new one.
            raise SshError(f"cannot read {path} ({error.strerror}); make it readable") from None
        for line in text.splitlines():
            with suppress(ValueError):  # OpenSSH also passes over a line that it cannot read.
                self.add(line)

    def add(self, line: str) -> None:
        words = line.split()
        if not words or words[0].startswith("#"):
            return
        marker = words.pop(0) if words[0].startswith("@") else ""
        names, kind, key = words[:3]
        entry = _Entry(marker, kind, b64decode(key), self._path)
        if names.startswith("|1|"):
            salt, digest = map(b64decode, names[3:].split("|"))
            self._hashed.append((hmac.new(salt, digestmod="sha1"), digest, entry))
        elif set(names).isdisjoint("*?!"):
            for name in names.lower().split(","):
                self._named[name].append(entry)
        else:
            self._patterned.append((Patterns(names.lower().split(",")), entry))

    def find(self, name: str) -> list[_Entry]:
        found = [*self._named.get(name, ()), *(entry for patterns, entry in self._patterned if name in patterns)]
        for salted, digest, entry in self._hashed:
            attempt = salted.copy()
            attempt.update(name.encode())
            if attempt.digest() == digest:
                found.append(entry)
        return found


class KnownHosts:
    def __init__(self, *, trust_new: bool) -> None:
        self._trust_new = trust_new
        self._lock = Lock()
        self._files: dict[str, _File] = {}
        self._found: dict[tuple[str, str], list[_Entry]] = {}

    def algorithms(self, target: Target, supported: Sequence[str]) -> tuple[str, ...]:
        """The key types to ask for, known ones first, so that a host with several does not seem to have changed."""
        with self._lock:
            entries = self._entries(target, _label(target))
        certified = any(entry.marker == _AUTHORITY for entry in entries)
        kinds = {entry.kind for entry in entries if not entry.marker}

        def rank(algorithm: str) -> int:
            if "-cert-" in algorithm:
                return 0 if certified else 3
            return 1 if ("ssh-rsa" if algorithm.startswith("rsa-") else algorithm) in kinds else 2

        return tuple(sorted(supported, key=rank))

    def check(self, target: Target, key: PKey) -> None:
        """Raises SshError unless the key is known, certified, or new and to be trusted."""
        label, shown = _label(target), key.asbytes()
        with self._lock:
            entries = self._entries(target, label)
            if label != _name(target) and all(entry.marker for entry in entries):
                # OpenSSH lets a line with no port vouch for a host on any port, but not contradict it.
                entries += [e for e in self._entries(target, _name(target)) if e.marker or e.key == shown]
            certificate, signer = _certificate(key)
            for entry in entries:
                if entry.marker == _REVOKED and entry.key in (shown, signer):
                    raise SshError(
                        f"{target.name}: the {HOST_KEY_CHANGED}: it is revoked in {entry.path}; give the host a new key"
                    )
            fault = ""
            if certificate and any(entry.marker == _AUTHORITY and entry.key == signer for entry in entries):
                if not (fault := _fault(certificate, _name(target))):
                    return
                fault = f" and its certificate {fault}"
            known = [entry for entry in entries if not entry.marker]
            if any(entry.key == shown for entry in known):
                return
            if known:
                raise SshError(
                    f"{target.name}: the {HOST_KEY_CHANGED} (it shows {key.fingerprint}){fault}; if the host was "
                    f"replaced or reinstalled, run: ssh-keygen -R '{label}' -f {known[0].path}"
                )
            if not self._trust_new:
                raise SshError(
                    f"the host key of {target.name} is unknown ({key.fingerprint}){fault}; "
                    "add it to known_hosts or pass --trust-new-hosts"
                )
            self._record(target, label, key)

    def _entries(self, target: Target, label: str) -> list[_Entry]:
        entries = []
        for path in (*target.user_known_hosts, *target.global_known_hosts):
            if path not in self._files:
                self._files[path] = _File(path)
            if (path, label) not in self._found:
                self._found[path, label] = self._files[path].find(label)
            entries += self._found[path, label]
        return entries

    def _record(self, target: Target, label: str, key: PKey) -> None:
        if not target.user_known_hosts:
            raise SshError(f"there is nowhere to record the host key of {target.name}; set UserKnownHostsFile")
        path = target.user_known_hosts[0]
        line = f"{HostKeys.hash_host(label) if target.hash_known_hosts else label} {key.get_name()} {key.get_base64()}"
        try:
            Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with Path(path).open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                lead = "" if file.read(1) in (b"", b"\n") else "\n"
                file.write(f"{lead}{line}\n".encode())
        except OSError as error:
            raise SshError(
                f"cannot record the host key of {target.name} in {path} ({error.strerror}); make it writable"
            ) from None
        self._found[path, label].append(_Entry("", key.get_name(), key.asbytes(), path))


def _name(target: Target) -> str:
    return target.key_alias or target.hostname


def _label(target: Target) -> str:
    return _name(target) if target.key_alias or target.port == 22 else f"[{target.hostname}]:{target.port}"


def _certificate(key: PKey) -> tuple[serialization.SSHCertificate | None, bytes | None]:
    """The certificate that came with a key, and the key that claims to have signed it."""
    if blob := key.public_blob:
        with suppress(ValueError, UnsupportedAlgorithm):
            found = serialization.load_ssh_public_identity(blob.key_type.encode() + b" " + b64encode(blob.key_blob))
            if isinstance(found, serialization.SSHCertificate):
                form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
                return found, b64decode(found.signature_key().public_bytes(*form).split()[1])
    return None, None


def _fault(certificate: serialization.SSHCertificate, name: str) -> str:
    try:
        certificate.verify_cert_signature()
    except InvalidSignature:
        return "has a bad signature"
    if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
        return "is not a plain host certificate"
    if not certificate.valid_after <= time.time() < certificate.valid_before:
        return "has expired or is not yet valid"
    if name.encode() not in certificate.valid_principals:
        return f"does not name {name}"
    return ""
